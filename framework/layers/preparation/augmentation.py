"""Random changes to images (batch, height, width, channels), drawn for each image on the device, in training only."""

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import real
from framework.engine import PerAxis, Tensor, per_axis
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.inputs import require_shape


class RandomFlip(Layer):
    """In training, mirror each image with the probability 1/2.

    Args:
        horizontal: Whether to mirror left to right.
        vertical: Whether to mirror top to bottom, by a draw of its own.

    >>> images = T.tensor4(shape=(None, 8, 8, 3), dtype="uint8")
    >>> RandomFlip().trace(images, training=True).output.type
    TensorType(uint8, shape=(None, 8, 8, 3))
    """

    def __init__(self, *, horizontal: bool = True, vertical: bool = False) -> None:
        self.horizontal, self.vertical = horizontal, vertical

    def forward(self, x: Tensor) -> Tensor:
        """The images, some of them mirrored in training.

        Args:
            x: (batch, height, width, channels), of any dtype.
        """
        _check_images(self, x)
        for axis, wanted in ((2, self.horizontal), (1, self.vertical)):
            if wanted and self.training:
                x = T.switch(self.rng.uniform([x.shape[0], 1, 1, 1]) < 0.5, T.flip(x, axis), x)
        return x


class RandomShift(Layer):
    """In training, move each image by a random number of pixels along each axis.

    `RandomShift(4)` is the usual "pad by 4 and crop" of CIFAR-10.

    Args:
        pixels: The greatest move in either direction: one integer, or (down, across).
        fill: The value of the pixels that the move uncovers.

    >>> RandomShift(4).trace(T.tensor4(shape=(None, 32, 32, 3)), training=True).output.type.shape
    (None, 32, 32, 3)
    """

    def __init__(self, pixels: PerAxis, *, fill: float = 0) -> None:
        self.pixels = per_axis(pixels, 2, "RandomShift: pixels", least=0)
        self.fill = real(fill, "RandomShift: fill")

    def forward(self, x: Tensor) -> Tensor:
        """The images, moved in training.

        Args:
            x: (batch, height, width, channels), of any dtype.
        """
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
    """Cut a patch from each image: from a random place in training, and else from its centre.

    Args:
        size: The patch's size: one integer, or (height, width).

    >>> RandomCrop(24)(T.tensor4(shape=(None, 32, 32, 3))).type.shape
    (None, 24, 24, 3)
    """

    def __init__(self, size: PerAxis) -> None:
        self.size = per_axis(size, 2, "RandomCrop: size")

    def forward(self, x: Tensor) -> Tensor:
        """The patches, as (batch, *size, channels).

        Args:
            x: (batch, height, width, channels), with a known height and width.
        """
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


def _check_images(layer: Layer, x: Tensor) -> None:
    needed = "images of the shape (batch, height, width, channels)"
    require_shape(layer, x, x.ndim == 4, needed, "Grey images need a last axis of 1.")


def _offsets(layer: Layer, x: Tensor, choices: int) -> Tensor:
    """A column with one of 0 .. choices - 1 for each image."""
    return T.minimum((layer.rng.uniform([x.shape[0], 1]) * choices).astype("int64"), choices - 1)


def _pick(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image's own rows and columns."""
    return x[T.arange(x.shape[0])[:, None, None], rows[:, :, None], columns[:, None, :]]
