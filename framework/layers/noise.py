"""Layers that corrupt their input in training."""

from collections.abc import Sequence

import pytensor.tensor as T
from numpy.lib.array_utils import normalize_axis_tuple

from framework._support.arguments import fraction, real
from framework.engine.types import Tensor
from framework.layers.core.layer import Layer


class Dropout(Layer):
    """In training, set each entry to 0 with the probability `drop_probability` (Srivastava et al., 2014).

    The rest are divided by 1 - drop_probability, and testing changes nothing. With `inverted=False` they stay as they
    are, and testing multiplies by 1 - drop_probability. Along `shared_axes` one draw serves all entries: (1,) drops
    the same features at every step of a sequence, and (1, 2) drops whole channels of an image.
    """

    def __init__(
        self, drop_probability: float = 0.5, *, inverted: bool = True, shared_axes: int | Sequence[int] = ()
    ) -> None:
        self.drop_probability = fraction(drop_probability, "Dropout: drop_probability")
        self.inverted, self.shared_axes = inverted, shared_axes

    def forward(self, x: Tensor) -> Tensor:
        shared = normalize_axis_tuple(self.shared_axes, x.ndim, "shared_axes")
        x, keep = floating(x, self.dtype), 1 - self.drop_probability
        if not self.drop_probability:
            return x
        if not self.training:
            return x if self.inverted else x * keep
        draws = self.rng.uniform([1 if axis in shared else x.shape[axis] for axis in range(x.ndim)])
        return T.switch(draws < keep, x * (1 / keep) if self.inverted else x, 0)


class GaussianNoise(Layer):
    """In training, add normal noise with the standard deviation `std` to each entry."""

    def __init__(self, std: float) -> None:
        self.std = real(std, "GaussianNoise: std", least=0)

    def forward(self, x: Tensor) -> Tensor:
        x = floating(x, self.dtype)
        return x + self.rng.normal(x.shape, std=self.std) if self.training and self.std else x


def floating(x: Tensor, dtype: str) -> Tensor:
    return x if x.dtype.startswith("float") else x.astype(dtype)
