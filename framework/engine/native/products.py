"""Matrix products, alone or in batches, with either operand transposed where it lies."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import jax
import numpy as np

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.native.contraction import Grid, Product, contract, run, strides
from framework.engine.types import Value
from framework.engine.windows import Ints

_FEW_ROWS = 8
_LARGE = 1 << 14  # the entries of a matrix that the first-level cache cannot hold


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
    if not len(a.shape) == len(b.shape) >= 2:
        return False
    # A product with a vector reads each entry once, and copying the entries to panels would cost as much again.
    gains = min(a.shape[-2], b.shape[-1]) > 1 or _is_thin(a, b)
    return gains and library.usable(trace, a.array, b.array, jax.ShapeDtypeStruct(_shape(a, b), np.float32))


def _is_thin(a: Operand, b: Operand) -> bool:
    """Whether a few rows meet one large matrix."""
    return prod(a.shape[:-1]) <= _FEW_ROWS and prod(b.shape[-2:]) == b.array.size >= _LARGE


def _multiply_thin(a: Operand, b: Operand) -> Value:
    (depth, columns), is_transposed = b.shape[-2:], b.order[-2] > b.order[-1] or b.shape[-1] == 1
    rows = a.array.transpose(a.order).reshape(-1, depth)
    matrix = b.array.reshape((columns, depth) if is_transposed else (depth, columns))
    handler = "thin_product_transposed" if is_transposed else "thin_product"
    return library.call(handler, [(len(rows), columns)], rows, matrix)[0]


def multiply(a: Operand, b: Operand) -> Value:
    shape = _shape(a, b)
    if _is_thin(a, b):
        return _multiply_thin(a, b).reshape(shape)
    (a_groups, a_rows, a_depth), (b_groups, b_depth, b_columns) = a.grids(shape[:-2]), b.grids(shape[:-2])
    c_groups, c_rows = Grid(shape[:-2], strides(shape)[:-2]), run(shape[-2], shape[-1])
    product = Product(a_groups, b_groups, c_groups, a_rows, c_rows, a_depth, b_depth, b_columns)
    return contract(a.array, b.array, shape, [product])


def _shape(a: Operand, b: Operand) -> Ints:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
