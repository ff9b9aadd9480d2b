"""Layers that corrupt their input in training."""

from collections.abc import Sequence

import pytensor.tensor as T
from numpy.lib.array_utils import normalize_axis_tuple

from framework._support.arguments import fraction, real
from framework.engine import Tensor
from framework.layers.core.layer import Layer
from framework.layers.inputs import floating


class Dropout(Layer):
    """In training, set entries to 0 at random (Srivastava et al., 2014).

    Args:
        drop_probability: The probability p that an entry is set to 0: at least 0 and below 1.
        inverted: If true, training divides the other entries by 1 - p, and testing changes nothing. If false, training
            leaves them as they are, and testing multiplies by 1 - p.
        shared_axes: The axes along which one draw serves all entries. (1,) drops the same features at every step of a
            sequence, and (1, 2) drops whole channels of an image.

    >>> Dropout(0.25, inverted=False)(T.constant([[4.0, 8.0]])).eval(mode="FAST_COMPILE").tolist()  # in testing
    [[3.0, 6.0]]
    """

    step_by_step = True

    def __init__(
        self, drop_probability: float = 0.5, *, inverted: bool = True, shared_axes: int | Sequence[int] = ()
    ) -> None:
        self.drop_probability = fraction(drop_probability, "Dropout: drop_probability")
        self.inverted, self.shared_axes = inverted, shared_axes

    def forward(self, x: Tensor) -> Tensor:
        """`x` as floats, with entries dropped in training.

        Args:
            x: A tensor of any shape.
        """
        shared = normalize_axis_tuple(self.shared_axes, x.ndim, "shared_axes")
        x, keep = floating(x, self.dtype), 1 - self.drop_probability
        if not self.drop_probability:
            return x
        if not self.training:
            return x if self.inverted else x * keep
        draws = self.rng.uniform([1 if axis in shared else x.shape[axis] for axis in range(x.ndim)])
        return T.switch(draws < keep, x * (1 / keep) if self.inverted else x, 0)


class GaussianNoise(Layer):
    """In training, add normal noise to each entry.

    Args:
        std: The standard deviation of the noise.

    >>> import pytensor.tensor as T
    >>> GaussianNoise(0.1)(T.constant([[4.0, 8.0]])).eval(mode="FAST_COMPILE").tolist()  # in testing
    [[4.0, 8.0]]
    """

    step_by_step = True

    def __init__(self, std: float) -> None:
        self.std = real(std, "GaussianNoise: std", least=0)

    def forward(self, x: Tensor) -> Tensor:
        """`x` as floats, with noise added in training.

        Args:
            x: A tensor of any shape.
        """
        x = floating(x, self.dtype)
        return x + self.rng.normal(x.shape, std=self.std) if self.training and self.std else x
