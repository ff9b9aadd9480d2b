"""Reading a picture as it is shown, and tiling filters or samples into one."""

import math
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from framework._support.arguments import count, real
from framework._support.extras import require
from framework._support.files import PathLike, expanded, replacing

__all__ = ["read_picture", "tile"]

WHITE = 255
_MODES = ("L", "RGB", "RGBA")


def read_picture(picture: Any, *, mode: str = "RGB", background: int | None = WHITE, frame: int | None = None) -> Any:
    """Read a picture as a viewer shows it: upright, and without the colours that lie under transparent pixels.

    `Dataset.from_images` and `ImagePreparation` both read by this. It needs Pillow.

    Args:
        picture: A path, a Pillow image, or an array of uint8 with any channels last.
        mode: "RGB", "RGBA", or "L" for grey.
        background: The grey that shows through transparent pixels, from 0 to 255. In "RGBA", wholly transparent pixels
            are all zeros instead. With None, the colours under them are kept.
        frame: Which to take, counted from 0, of a file with several frames. By default such a file is refused.

    Returns:
        A Pillow image of that mode.

    >>> np.asarray(read_picture(np.uint8([[[9, 9, 9, 255], [9, 9, 9, 0]]]), mode="L")).tolist()
    [[9, 255]]
    """
    pillow = require("PIL.Image", "Reading pictures", "Pillow")
    if mode not in _MODES:
        raise ValueError(f"mode is one of {', '.join(_MODES)}, not {mode!r}.")
    if background not in (None, *range(256)):
        raise ValueError(f"background is a grey from 0 to 255, not {background!r}.")
    if frame is not None:
        frame = count(frame, "frame", least=0)
    is_path = isinstance(picture, str | os.PathLike)
    try:
        if is_path:
            with pillow.open(expanded(picture)) as opened:
                upright = _upright(opened, frame, pillow)
        else:
            image = picture if isinstance(picture, pillow.Image) else _of_array(picture, pillow)
            upright = _upright(image, frame, pillow)
        return _in_mode(upright, mode, background, pillow)
    except FileNotFoundError:
        raise
    # Pillow raises a SyntaxError for some damage.
    except (OSError, EOFError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise ValueError(f"Cannot read the image{f' {picture}' if is_path else ''}: {error}.") from error


def _of_array(picture: ArrayLike, pillow: Any) -> Any:
    pixels = np.asarray(picture)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.dtype != np.uint8 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise ValueError(f"it is {pixels.dtype} of shape {pixels.shape}. Scale it to uint8, with up to 4 channels last")
    return pillow.fromarray(pixels)


def _upright(image: Any, frame: int | None, pillow: Any) -> Any:
    """A copy of one frame, turned as its EXIF tag says."""
    if image.width * image.height > (pillow.MAX_IMAGE_PIXELS or math.inf):
        raise ValueError(f"it claims {image.width} x {image.height} pixels, over Pillow's limit")
    if getattr(image, "is_animated", False) and image.format != "MPO":  # A camera's preview is no frame.
        if frame is None:
            raise ValueError("it has several frames. Choose one with frame=0, in from_images or pictures.read_picture")
        image.seek(frame)
    if image.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits a pixel, and would be clipped. Load it as an array, and scale that")
    if image.format == "TIFF":
        _load_unmapped(image)
    return require("PIL.ImageOps", "Reading pictures", "Pillow").exif_transpose(image)


def _load_unmapped(image: Any) -> None:
    """Pillow scrambles an uncompressed TIFF that lies on its side if it maps the file, which it does by the name."""
    name = image.filename
    image.filename = ""
    try:
        image.load()
    finally:
        image.filename = name


def _in_mode(image: Any, mode: str, background: int | None, pillow: Any) -> Any:
    if image.mode == "P" or image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow warns unless a palette with transparency goes by way of this.
    if background is None or image.mode != "RGBA":
        return image.convert(mode)
    if mode == "RGBA":
        is_visible = image.getchannel("A").point(lambda alpha: 255 * (alpha > 0))
        return pillow.composite(image, pillow.new("RGBA", image.size, (0, 0, 0, 0)), is_visible)
    grey = int(background)
    return pillow.alpha_composite(pillow.new("RGBA", image.size, (grey, grey, grey, 255)), image).convert(mode)


def tile(
    images: ArrayLike,
    path: PathLike | None = None,
    *,
    columns: int | None = None,
    limits: tuple[float, float] | None = None,
    scale_each: bool = False,
    zoom: int = 1,
    gap: int = 1,
) -> np.ndarray:
    """Lay out images row by row as one picture, and save it if a path is given.

    For a kernel, pass `np.moveaxis(W, -1, 0)`; for a dense layer's weights, `W.T.reshape(-1, height, width)`.

    Args:
        images: (n, height, width), or (n, height, width, 1 or 3).
        path: A PNG file to write, which needs Pillow. `~` is expanded.
        columns: The number of images in a row. By default the grid is about square.
        limits: The values (low, high) that are shown as black and white. By default they are the least and the greatest
            of all the images.
        scale_each: Whether each image is scaled to its own least and greatest value. It cannot go with `limits`.
        zoom: How many times as large each pixel is drawn.
        gap: The number of grey pixels between the images and around them.

    Returns:
        The picture as uint8: (height, width) if it is grey, and else (height, width, 3).

    >>> tile(np.random.default_rng(0).random((6, 8, 8)), columns=3).shape
    (19, 28)
    """
    stack = _stack(images)
    n = len(stack)
    zoom = count(zoom, "tile: zoom")
    gap = count(gap, "tile: gap", least=0)
    columns = math.ceil(math.sqrt(n)) if columns is None else count(columns, "tile: columns")
    stack = _bytes(stack, limits, scale_each).repeat(zoom, axis=1).repeat(zoom, axis=2)
    height, width = stack.shape[1] + gap, stack.shape[2] + gap
    picture = np.full((math.ceil(n / columns) * height + gap, columns * width + gap, stack.shape[3]), 128, np.uint8)
    for index, image in enumerate(stack):
        row, column = divmod(index, columns)
        picture[row * height + gap : (row + 1) * height, column * width + gap : (column + 1) * width] = image
    result = picture[..., 0] if picture.shape[2] == 1 else picture
    if path is not None:
        if not str(path).lower().endswith(".png"):
            raise ValueError(f"tile writes PNG, so the file's name must end in .png: {path}")
        pillow = require("PIL.Image", "Saving a picture", "Pillow")
        with replacing(path) as temporary:
            pillow.fromarray(result).save(temporary, format="PNG")
    return result


def _stack(images: ArrayLike) -> np.ndarray:
    given = np.asarray(images, np.float64)
    stack = given[..., None] if given.ndim == 3 else given
    if stack.ndim != 4 or stack.shape[3] not in (1, 3) or not stack.size:
        raise ValueError(
            f"tile needs images of shape (n, height, width) or (n, height, width, 1 or 3), not {given.shape}. "
            "Reshape flat rows first, and choose among more channels."
        )
    if not (finite := np.isfinite(stack).all(axis=(1, 2, 3))).all():
        raise ValueError(f"tile: image {finite.argmin()} holds NaN or infinity.")
    return stack


def _bytes(stack: np.ndarray, limits: tuple[float, float] | None, scale_each: bool) -> np.ndarray:
    if limits is None:
        axes = (1, 2, 3) if scale_each else None
        low, high = stack.min(axis=axes, keepdims=True), stack.max(axis=axes, keepdims=True)
    elif scale_each:
        raise ValueError("tile: give limits or scale_each, not both.")
    else:
        low, high = (real(limit, "tile: each limit") for limit in limits)
        if low >= high:
            raise ValueError(f"tile: limits must be (low, high) with low below high, not {limits}.")
    shade = (stack - low) / np.where(high > low, high - low, 1)
    return np.rint(255 * shade.clip(0, 1)).astype(np.uint8)
