"""Filters or samples, tiled into one picture."""

import math

import numpy as np
from numpy.typing import ArrayLike

from framework._support.arguments import count, real
from framework._support.extras import require
from framework._support.files import PathLike, replacing

__all__ = ["tile"]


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
    n, zoom, gap = len(stack), count(zoom, "tile: zoom"), count(gap, "tile: gap", least=0)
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
