"""Matrix products, alone or in batches, with either operand transposed where it lies."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from framework.engine.compile.tracing import Trace
from framework.engine.native import library
from framework.engine.native.contraction import Grid, Product, contract, run, strides
from framework.engine.types import Value
from framework.engine.windows import Ints


class Operand(NamedTuple):
    """`array`, with its axes taken in `order`."""

    array: Value
    order: Sequence[int]

    @classmethod
    def of(cls, array: Value) -> "Operand":
        return cls(array, range(array.ndim))

    @property
    def shape(self) -> Ints:
        return tuple(self.array.shape[axis] for axis in self.order)

    def grids(self, batch: Ints) -> tuple[Grid, Grid, Grid]:
        """The offsets of its matrices, broadcast to `batch`, and of their rows and columns."""
        steps = [strides(self.array.shape)[axis] * (self.array.shape[axis] > 1) for axis in self.order]
        return Grid(batch, steps[:-2]), run(self.shape[-2], steps[-2]), run(self.shape[-1], steps[-1])


def covers(trace: Trace, a: Operand, b: Operand) -> bool:
    # A product with a vector reads each entry once, and copying the entries to panels would cost as much again.
    are_matrices = len(a.shape) == len(b.shape) >= 2 and min(a.shape[-2], b.shape[-1]) > 1
    return are_matrices and library.usable(trace, a.array, b.array, jax.ShapeDtypeStruct(_shape(a, b), np.float32))


def multiply(a: Operand, b: Operand) -> Value:
    shape = _shape(a, b)
    (a_groups, a_rows, a_depth), (b_groups, b_depth, b_columns) = a.grids(shape[:-2]), b.grids(shape[:-2])
    c_groups, c_rows = Grid(shape[:-2], strides(shape)[:-2]), run(shape[-2], shape[-1])
    product = Product(a_groups, b_groups, c_groups, a_rows, c_rows, a_depth, b_depth, b_columns)
    return contract(a.array, b.array, shape, [product])


def _shape(a: Operand, b: Operand) -> Ints:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
