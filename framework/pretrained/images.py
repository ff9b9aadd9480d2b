"""What an image model expects of its input."""

import math
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np

from framework._support.extras import require
from framework.model import storable
from framework.pictures import read_picture
from framework.typing import Tensor


@storable
@dataclass(frozen=True)
class ImagePreparation:
    """How the images that a model was tested on were prepared: scaled, cropped at the centre, and normalised.

    Args:
        size: The (height, width) of the crop.
        mean: For each channel, what is subtracted from pixels that run from 0 to 1.
        std: What they are then divided by.
        crop: The share of the scaled image's side that the crop keeps.
        interpolation: The name of the filter that scales, such as "bicubic".
        fit: "crop", as timm does; "crop_floor", as transformers does, which rounds an odd margin down; or "stretch",
            which scales the whole image to `size`.

    >>> ImagePreparation((8, 8), mean=(0.5,), std=(0.25,)).normalize(np.array([[0], [255]])).tolist()
    [[-2.0], [2.0]]
    """

    size: tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop: float = 1.0
    interpolation: str = "bicubic"
    _: KW_ONLY
    fit: Literal["crop", "crop_floor", "stretch"] = "crop"

    def normalize(self, pixels: Any) -> Any:
        """The model's input, as float32.

        Args:
            pixels: An array or a tensor of values from 0 to 255, with the channels last.
        """
        mean, std = np.array(self.mean, "float32"), np.array(self.std, "float32")
        return (pixels.astype("float32") - 255 * mean) / (255 * std)

    def apply(self, images: Iterable[Any]) -> np.ndarray:
        """A batch for `predict`, from images of any sizes. It needs Pillow.

        Args:
            images: A list of paths, Pillow images or arrays of uint8. Each is read by `pictures.read_picture`.
        """
        pillow = require("PIL.Image", "Preparing images", "Pillow")
        if isinstance(images, str | os.PathLike | pillow.Image) or getattr(images, "ndim", 4) != 4:
            raise TypeError("ImagePreparation.apply takes a list of images. For one, write apply([image]).")
        mode = {1: "L", 4: "RGBA"}.get(len(self.mean), "RGB")
        crops = [self._cropped(read_picture(image, mode=mode), pillow) for image in images]
        return self.normalize(np.array(crops, "uint8").reshape(len(crops), *self.size, len(self.mean)))

    def _cropped(self, image: Any, pillow: Any) -> np.ndarray:
        """The centre of the image, once that is scaled in proportion until it just covers the size before the crop."""
        height, width = self.size
        resampling = pillow.Resampling[self.interpolation.upper()]
        if self.fit == "stretch":
            return np.asarray(image.resize((width, height), resampling))
        least_height = int(height / self.crop)
        least_width = int(width / self.crop)
        if image.height * least_width <= image.width * least_height:
            scaled = int(least_height * image.width / image.height), least_height
        else:
            scaled = least_width, int(least_width * image.height / image.width)
        image = image.resize(scaled, resampling)
        whole = round if self.fit == "crop" else math.floor
        left = whole((image.width - width) / 2)
        top = whole((image.height - height) / 2)
        return np.asarray(image.crop((left, top, left + width, top + height)))


def require_normalised(x: Tensor, model: str) -> None:
    if not x.dtype.startswith("float"):
        raise TypeError(f"{model} takes normalised images, not {x.dtype}. Pass model.preparation.normalize(pixels).")
