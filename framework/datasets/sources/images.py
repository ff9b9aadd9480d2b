"""A folder of images, with a subfolder for each class."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.schema import Schema, with_class_numbers
from framework.datasets.sources.columns import Columns

_MODES = ("L", "RGB", "RGBA")
_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp", ".avif"}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx"}


class Images(Columns):
    """Labels, and images that are decoded when `[i]` reads them. `Dataset.from_images` describes the arguments."""

    def __init__(self, folder: PathLike, size: tuple[int, int] | None, mode: str | None, like: Schema | None) -> None:
        self.folder = Path(folder).expanduser()
        known = (like or {}).get("image", {})
        self.mode, self.resize = mode or known.get("mode", "RGB"), size or known.get("size")
        if self.mode not in _MODES:
            raise ValueError(f"mode is one of {', '.join(_MODES)}, not {mode!r}.")
        if self.resize is not None and (np.shape(self.resize) != (2,) or min(self.resize) < 1):
            raise ValueError(f"size is (height, width), not {size!r}.")
        self.files = _image_files(self.folder)
        loose = [file for file in self.files if len(file.parts) == 1]
        if 0 < len(loose) < len(self.files):
            raise ValueError(f"{self.folder / loose[0]} has no class. Move it into a class's subfolder, or out.")
        try:
            labels, schema = with_class_numbers({} if loose else {"y": [file.parts[0] for file in self.files]}, like)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None
        self.image_shape = self._decode(self.files[0]).shape
        super().__init__({"x": self} | labels)
        image = {"mode": self.mode, "size": self.resize and [int(length) for length in self.resize]}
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

    def identity(self) -> bytes:
        return hashlib.sha256(b"\0".join(map(os.fsencode, self.files))).digest() + super().identity()

    def contents(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        files = [self.files[row] for row in rows]
        names = b"".join(os.fsencode(file.as_posix()) + b"\0" for file in files)
        sizes = [(self.folder / file).stat().st_size for file in files]
        return {"names": np.frombuffer(names, np.uint8), "sizes": np.array(sizes)} | super().contents(rows)

    def _decode(self, file: Path) -> np.ndarray:
        pillow, operations = (require(f"PIL.{name}", "Reading images", "Pillow") for name in ("Image", "ImageOps"))
        try:
            with pillow.open(self.folder / file) as opened:
                if opened.width * opened.height > (pillow.MAX_IMAGE_PIXELS or np.inf):
                    raise ValueError(f"it claims {opened.width} x {opened.height} pixels, over Pillow's limit")
                if opened.mode.startswith(("I", "F")):
                    raise ValueError("it has more than 8 bits a pixel, and would be clipped. Load it as an array")
                image = operations.exif_transpose(opened)
                # Pillow warns unless a palette with transparency goes by way of RGBA.
                image = (image.convert("RGBA") if image.mode == "P" else image).convert(self.mode)
        except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
            raise ValueError(f"Cannot read the image {self.folder / file}: {error}.") from error
        if self.resize:
            image = image.resize(tuple(self.resize[::-1]), pillow.Resampling.BILINEAR)
        return np.asarray(image).reshape(image.height, image.width, -1)


def _image_files(folder: Path) -> list[Path]:
    """The images' paths within `folder`, sorted."""
    files = sorted(_walk(folder, Path(), frozenset()))
    images = [file for file in files if file.suffix.lower() in _SUFFIXES]
    if not images:
        raise ValueError(f"The dataset is empty: {folder} holds no file that ends in {', '.join(sorted(_SUFFIXES))}.")
    if others := [file for file in files if file.suffix.lower() not in _SUFFIXES and len(file.parts) > 1]:
        warnings.warn(f"{folder}: left out {len(others)} files that are not images, such as {others[0]}.", stacklevel=4)
    return images


def _walk(root: Path, within: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Links are followed, since datasets are often put together from them."""
    folder = (root / within).resolve()
    if folder in above:
        raise ValueError(f"{root / within} links back to a folder that holds it. Remove the link.")
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name.lower() in _LITTER:
            continue
        if entry.is_dir():
            yield from _walk(root, within / entry.name, above | {folder})
        else:
            yield within / entry.name
