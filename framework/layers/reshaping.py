"""Layers that change the shape of each example."""

import math
from collections.abc import Sequence

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe


class Reshape(Layer):
    """Give each example another shape.

    Args:
        shape: The sizes without the batch axis. One of them may be -1, for what the others leave.

    >>> Reshape((-1, 4, 2))(T.matrix(shape=(None, 24))).type.shape
    (None, 3, 4, 2)
    """

    def __init__(self, shape: int | Sequence[int]) -> None:
        sizes = shape if isinstance(shape, Sequence) else [shape]
        self.shape = tuple(count(size, "Reshape: each size (without the batch axis)", least=-1) for size in sizes)
        if self.shape.count(-1) > 1 or 0 in self.shape:
            raise ValueError(f"Reshape: the sizes must be above 0, with -1 for at most one of them, not {self.shape}.")

    def forward(self, x: Tensor) -> Tensor:
        """The entries of `x` in the same order, as (batch, *shape).

        Args:
            x: (batch, ...), with as many entries in each example as `shape` holds.
        """
        row, given = x.type.shape[1:], abs(math.prod(self.shape))
        entries = T.prod(x.shape[1:]) if None in row else math.prod(row)
        if None not in row and (entries % given if -1 in self.shape else entries != given):
            raise ValueError(f"{describe(self)} cannot turn rows of the shape {row} into {self.shape}.")
        sizes = [entries // given if size == -1 else size for size in self.shape]
        return x.reshape((x.shape[0], *sizes))


class Flatten(Reshape):
    """Make each example a vector, with the last axis (an image's channels) changing fastest.

    >>> Flatten()(T.tensor4(shape=(None, 4, 4, 3))).type.shape
    (None, 48)
    """

    def __init__(self) -> None:
        super().__init__(-1)
