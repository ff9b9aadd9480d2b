"""A folder of images, with a subfolder for each class."""

from pathlib import Path

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike, expanded
from framework.datasets.schema import Schema, with_class_numbers
from framework.datasets.sources.columns import Column, Columns
from framework.datasets.sources.picture_files import picture_files, refuse_parts
from framework.pictures import WHITE, read_picture


class Images(Columns):
    """Labels, and images that are decoded when `[i]` reads them. `Dataset.from_images` describes the arguments."""

    def __init__(
        self,
        folder: PathLike,
        *,
        size: tuple[int, int] | None,
        mode: str | None,
        background: int | None,
        frame: int | None,
        like: Schema | None,
    ) -> None:
        # A schema of 0.1.0 may lack a background: its model saw the colours under transparent pixels.
        known = (like or {}).get("image") or {"background": WHITE}
        self.mode = mode or known.get("mode", "RGB")
        self.background = known.get("background") if background is None else background
        self.frame = known.get("frame") if frame is None else frame
        self.resize = known.get("size") if size is None else _checked_size(size)
        self.folder = expanded(folder)
        self.files = picture_files(self.folder)
        if "classes" not in (like or {}):
            refuse_parts(self.folder, self.files)
        try:
            labels, schema = with_class_numbers(self._labels(), like)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None
        self.image_shape = self._decode(self.files[0]).shape
        super().__init__({"x": self} | labels)
        self.repeatable = True
        self.schema = (schema or {}) | {"image": self._settings()}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, row: int) -> np.ndarray:
        image = self._decode(self.files[row])
        if image.shape != self.image_shape:
            raise ValueError(
                f"{self.folder / self.files[row]} has the size {image.shape[:2]}, but {self.files[0]} has "
                f"{self.image_shape[:2]}. Pass size=(height, width) to resize them all."
            )
        return image

    def _labels(self) -> dict[str, Column]:
        """The field "y", with the name of each file's subfolder, unless there are no subfolders."""
        loose = [file for file in self.files if len(file.parts) == 1]
        if len(loose) == len(self.files):
            return {}
        if loose:
            raise ValueError(f"{loose[0]} has no class. Move it into a class's subfolder, or out.")
        return {"y": [file.parts[0] for file in self.files]}

    def _settings(self) -> Schema:
        """What `like=` needs in order to read other pictures in the same way."""
        optional = {"background": self.background, "frame": self.frame}
        given = {name: int(value) for name, value in optional.items() if value is not None}
        return {"mode": self.mode, "size": self.resize} | given

    def _decode(self, file: Path) -> np.ndarray:
        image = read_picture(self.folder / file, mode=self.mode, background=self.background, frame=self.frame)
        if self.resize:
            height, width = self.resize
            image = image.resize((width, height), require("PIL.Image", "Resizing", "Pillow").Resampling.BILINEAR)
        return np.asarray(image).reshape(image.height, image.width, -1)


def _checked_size(size: tuple[int, int]) -> list[int]:
    lengths = np.asarray(size)
    if lengths.shape != (2,) or lengths.dtype.kind not in "iu" or lengths.min() < 1:
        raise ValueError(f"size is (height, width), not {size!r}.")
    return lengths.tolist()
