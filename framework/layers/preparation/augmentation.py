"""Random changes to images (batch, height, width, channels), drawn for each image on the device, in training only."""

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count, real
from framework.engine.types import Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe


class RandomFlip(Layer):
    """In training, mirror half of the images left to right, and with `vertical` half of them top to bottom."""

    def __init__(self, *, horizontal: bool = True, vertical: bool = False) -> None:
        self.horizontal, self.vertical = horizontal, vertical

    def forward(self, x: Tensor) -> Tensor:
        _check_images(self, x)
        for axis, wanted in ((2, self.horizontal), (1, self.vertical)):
            if wanted and self.training:
                x = T.switch(self.rng.uniform([x.shape[0], 1, 1, 1]) < 0.5, T.flip(x, axis), x)
        return x


class RandomShift(Layer):
    """In training, move each image by up to `pixels` along each axis, and put `fill` in what is uncovered.

    `pixels` is a number, or (down, across). RandomShift(4) is the usual "pad by 4 and crop" of CIFAR-10.
    """

    def __init__(self, pixels: int | tuple[int, int], *, fill: float = 0) -> None:
        self.pixels, self.fill = _pair(pixels, "RandomShift: pixels", 0), real(fill, "RandomShift: fill")

    def forward(self, x: Tensor) -> Tensor:
        _check_images(self, x)
        fill = np.array(self.fill).astype(x.dtype)
        if fill.dtype.kind != "f" and fill != self.fill:
            raise ValueError(f"{describe(self)}: images of {x.dtype} cannot hold fill={self.fill:g}. Scale them first.")
        if not self.training:
            return x
        places, inside = [], []
        for axis, most in enumerate(self.pixels, 1):
            wanted = _offsets(self, x, 2 * most + 1) - most + T.arange(x.shape[axis])
            places.append(T.clip(wanted, 0, x.shape[axis] - 1))
            inside.append(T.eq(places[-1], wanted))
        kept = inside[0][:, :, None, None] & inside[1][:, None, :, None]
        return T.specify_shape(T.switch(kept, _pick(x, *places), fill), x.type.shape)


class RandomCrop(Layer):
    """Cut a patch of `size`, a number or (height, width), from each image: anywhere in training, else at its centre."""

    def __init__(self, size: int | tuple[int, int]) -> None:
        self.size = _pair(size, "RandomCrop: size", 1)

    def forward(self, x: Tensor) -> Tensor:
        _check_images(self, x)
        sizes = x.type.shape[1:3]
        if any(size is None or size < patch for size, patch in zip(sizes, self.size, strict=True)):
            raise ValueError(f"{describe(self)} needs images of a known size of {self.size} or more, not {sizes}.")
        spare = [(size - patch, patch) for size, patch in zip(sizes, self.size, strict=True)]
        if self.training:
            patches = _pick(x, *(_offsets(self, x, room + 1) + np.arange(patch) for room, patch in spare))
        else:
            patches = x[(slice(None), *(slice(room // 2, room // 2 + patch) for room, patch in spare))]
        return T.specify_shape(patches, (x.type.shape[0], *self.size, x.type.shape[3]))


def _pair(value: int | tuple[int, int], what: str, least: int) -> tuple[int, int]:
    parts = value if isinstance(value, tuple | list) else (value, value)
    if len(parts) != 2:
        raise ValueError(f"{what} must be one number or two, not {value!r}.")
    return count(parts[0], what, least=least), count(parts[1], what, least=least)


def _check_images(layer: Layer, x: Tensor) -> None:
    if x.ndim != 4:
        raise ValueError(
            f"{describe(layer)} needs images of the shape (batch, height, width, channels), not {x.type.shape}. "
            "Grey images need a last axis of 1."
        )


def _offsets(layer: Layer, x: Tensor, choices: int) -> Tensor:
    """A column with one of 0 .. choices - 1 for each image."""
    return T.minimum((layer.rng.uniform([x.shape[0], 1]) * choices).astype("int64"), choices - 1)


def _pick(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image's own rows and columns."""
    return x[T.arange(x.shape[0])[:, None, None], rows[:, :, None], columns[:, None, :]]
