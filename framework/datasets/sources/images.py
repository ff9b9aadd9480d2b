"""A folder of images, with a subfolder for each class."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.schema import Schema, with_class_numbers
from framework.datasets.sources.columns import Columns

_MODES = ("L", "RGB", "RGBA")
_SUFFIXES = {".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".pnm", ".ppm", ".tif", ".tiff"}
_SUFFIXES |= {".apng", ".avif", ".bmp", ".gif", ".png", ".tga", ".webp"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}
_PARTS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev", "eval"}
_MOST_LEVELS = 32
_MOST_NAMED = 5  # In a warning.
_WHITE = 255


class Images(Columns):
    """Labels, and images that are decoded when `[i]` reads them. `Dataset.from_images` describes the arguments."""

    def __init__(
        self,
        folder: PathLike,
        size: tuple[int, int] | None,
        mode: str | None,
        background: int | None,
        like: Schema | None,
    ) -> None:
        self.folder = Path(folder).expanduser()
        known = (like or {}).get("image", {})
        self.mode, self.resize = mode or known.get("mode", "RGB"), size or known.get("size")
        if self.mode not in _MODES:
            raise ValueError(f"mode is one of {', '.join(_MODES)}, not {mode!r}.")
        if self.resize is not None and (np.shape(self.resize) != (2,) or min(self.resize) < 1):
            raise ValueError(f"size is (height, width), not {size!r}.")
        # The schemas of release 0.1.0 have no background: their models saw the colours under transparent pixels.
        usual_background = known.get("background") if known else _WHITE
        self.background = usual_background if background is None else background
        if background not in (None, *range(256)):
            raise ValueError(f"background is a grey from 0 to 255, not {background!r}.")
        self.files = _image_files(self.folder)
        if "classes" not in (like or {}):
            _warn_of_parts(self.folder, self.files)
        loose = [file for file in self.files if len(file.parts) == 1]
        if 0 < len(loose) < len(self.files):
            raise ValueError(f"{self.folder / loose[0]} has no class. Move it into a class's subfolder, or out.")
        try:
            labels, schema = with_class_numbers({} if loose else {"y": [file.parts[0] for file in self.files]}, like)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None
        self.image_shape = self._decode(self.files[0]).shape
        super().__init__({"x": self} | labels)
        self.repeatable = True
        image: Schema = {"mode": self.mode, "size": self.resize and [int(length) for length in self.resize]}
        if self.background is not None:
            image["background"] = int(self.background)
        self.schema = (schema or {}) | {"image": image}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> np.ndarray:
        if (image := self._decode(self.files[row])).shape != self.image_shape:
            raise ValueError(
                f"{self.folder / self.files[row]} has the size {image.shape[:2]}, but {self.files[0]} has "
                f"{self.image_shape[:2]}. Pass size=(height, width) to resize them all."
            )
        return image

    def _decode(self, file: Path) -> np.ndarray:
        pillow, operations = (require(f"PIL.{name}", "Reading images", "Pillow") for name in ("Image", "ImageOps"))
        try:
            with pillow.open(self.folder / file) as opened:
                if opened.width * opened.height > (pillow.MAX_IMAGE_PIXELS or np.inf):
                    raise ValueError(f"it claims {opened.width} x {opened.height} pixels, over Pillow's limit")
                if opened.mode.startswith(("I", "F")):
                    raise ValueError("it has more than 8 bits a pixel, and would be clipped. Load it as an array")
                if getattr(opened, "is_animated", False) and opened.format != "MPO":  # A camera's preview is no frame.
                    warnings.warn(f"{self.folder / file} has several frames. Only the first is read.", stacklevel=2)
                image = self._as_seen(pillow, operations.exif_transpose(opened))
        except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the image {self.folder / file}: {error}.") from error
        if self.resize:
            image = image.resize(tuple(self.resize[::-1]), pillow.Resampling.BILINEAR)
        return np.asarray(image).reshape(image.height, image.width, -1)

    def _as_seen(self, pillow: Any, image: Any) -> Any:
        """The image in this mode, without the colours that lie under transparent pixels."""
        if self.background is None or not image.has_transparency_data:
            # Pillow warns unless a palette with transparency goes by way of RGBA.
            return (image.convert("RGBA") if image.mode == "P" else image).convert(self.mode)
        image, grey = image.convert("RGBA"), (int(self.background),) * 3
        if self.mode == "RGBA":
            is_visible = image.getchannel("A").point(lambda alpha: 255 * (alpha > 0))
            return pillow.composite(image, pillow.new("RGBA", image.size, (0, 0, 0, 0)), is_visible)
        return pillow.alpha_composite(pillow.new("RGBA", image.size, (*grey, 255)), image).convert(self.mode)


def _image_files(folder: Path) -> list[Path]:
    """The images' paths within `folder`, sorted."""
    files = sorted(_walk(folder, Path(), frozenset()))
    images = [file for file in files if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")]
    if not images:
        raise ValueError(f"The dataset is empty: {folder} holds no file that ends in {', '.join(sorted(_SUFFIXES))}.")
    if others := sorted(set(files) - set(images)):
        message = f"{folder}: left out {len(others)} files that are hidden or are not named as images: {_some(others)}."
        warnings.warn(message, stacklevel=4)
    used = {file.parts[0] for file in images}
    if empty := sorted(
        path for path in folder.iterdir() if path.is_dir() and not (path.name in used or _is_litter(path))
    ):
        warnings.warn(f"These folders hold no image, and so are no classes: {_some(empty)}.", stacklevel=4)
    return images


def _warn_of_parts(folder: Path, files: list[Path]) -> None:
    """`train` alone may be a class of vehicles. With a `test` beside it or with folders of its own, it hardly is."""
    classes = {file.parts[0] for file in files if len(file.parts) > 1}
    parts = sorted(name for name in classes if _PARTS.intersection(re.findall("[a-z]+", name.lower())))
    if len(parts) > 1 or (parts and all(len(file.parts) > 2 for file in files)):
        warnings.warn(
            f"{folder}: the folders {parts} were read as classes, but look like parts of a dataset. Read each on its "
            f"own, as in from_images({str(folder / parts[-1])!r}). If they are classes, list all in "
            "like={'classes': [...]}.",
            stacklevel=4,
        )


def _some(paths: list[Path]) -> str:
    return ", ".join(map(str, paths[:_MOST_NAMED])) + (" and others" if len(paths) > _MOST_NAMED else "")


def _is_litter(path: Path) -> bool:
    """What systems and tools leave behind. A hidden picture is not, unless it is one of macOS's ._ files."""
    is_picture = path.suffix.lower() in _SUFFIXES and not path.name.startswith("._")
    return path.name.lower() in _LITTER or (path.name.startswith(".") and not is_picture)


def _walk(root: Path, within: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, since datasets are often put together from them."""
    folder = (root / within).resolve()
    if folder in above:
        raise ValueError(f"{root / within} links back to a folder that holds it. Remove the link.")
    if len(above) > _MOST_LEVELS:
        raise ValueError(f"{root / within} lies more than {_MOST_LEVELS} folders deep. Move its images up.")
    for entry in list(os.scandir(folder)):
        if _is_litter(Path(entry.name)):
            continue
        if entry.is_dir():
            yield from _walk(root, within / entry.name, above | {folder})
        else:
            yield within / entry.name
