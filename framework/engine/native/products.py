"""Matrix products, alone or in batches, with either operand transposed where it lies."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import jax
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import DimShuffle

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.native.contraction import Grid, Product, contract, run, strides
from framework.engine.types import Tensor, Value
from framework.engine.windows import Ints

_FEW_ROWS, _MANY_ROWS = 8, 128
_LARGE = 1 << 14  # the entries of a matrix that the first-level cache cannot hold
_MOST_PACKED = 1 << 16  # and of one that stays in the second-level cache
_LEAST_ROUNDED_SIZE, _LEAST_ROUNDED_WORK = 48, 1 << 22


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


def operands(node: Apply, x: Value, y: Value) -> tuple[Operand, Operand]:
    """The values of a product's inputs, as they lie. A stack of matrices times one matrix becomes one product."""
    right = _untransposed(node.inputs[1], y)
    if x.ndim > 2 and y.ndim > 1 and prod(y.shape[:-2]) == 1 < prod(x.shape[:-2]):
        return Operand.of(x.reshape(prod(x.shape[:-1]), x.shape[-1])), _only_matrix(right)
    return _untransposed(node.inputs[0], x), right


def _untransposed(variable: Tensor, value: Value) -> Operand:
    """XLA cancels a transpose with its inverse, so that the kernel reads the array where it lies."""
    op = variable.owner and variable.owner.op
    if not isinstance(op, DimShuffle) or op.drop or len(op.new_order) != value.ndim:
        return Operand.of(value)
    # An added axis, as in `stack @ matrix.T`, stays in its place. The others were shuffled among the remaining places.
    places = [place for place, axis in enumerate(op.new_order) if axis != "x"]
    order = [place if axis == "x" else places[axis] for place, axis in enumerate(op.new_order)]
    return Operand(value.transpose(np.argsort(order)), order)


def _only_matrix(stack: Operand) -> Operand:
    """A stack of one matrix as that matrix, which still lies as it did."""
    rows, columns = stack.shape[-2:]
    if stack.order[-2] > stack.order[-1]:
        return Operand(stack.array.reshape(columns, rows), (1, 0))
    return Operand.of(stack.array.reshape(rows, columns))


def covers(trace: Trace, a: Operand, b: Operand) -> bool:
    if not len(a.shape) == len(b.shape) >= 2:
        return False
    # A product with a vector reads each entry once, and copying the entries to panels would cost as much again.
    gains = min(a.shape[-2], b.shape[-1]) > 1 or _is_thin(a, b)
    return gains and library.usable(trace, a.array, b.array, jax.ShapeDtypeStruct(_shape(a, b), np.float32))


def _is_thin(a: Operand, b: Operand) -> bool:
    """Whether a few rows meet one large matrix."""
    return prod(a.shape[:-1]) <= _FEW_ROWS and prod(b.shape[-2:]) == b.array.size >= _LARGE


def pays_in_pieces(a: Operand, b: Operand) -> bool:
    """Whether a task should compute the product, a few rows at a time. Each thread then packs all of a matrix of b."""
    rows, matrix = a.shape[-2], prod(b.shape[-2:])
    if min(rows, b.shape[-1]) == 1:  # most of a tile is wasted, so only the saving of calls counts
        return max(a.array.size, b.array.size) <= _LARGE
    return matrix <= _LARGE or (matrix <= _MOST_PACKED and prod(_shape(a, b)[:-1]) >= _MANY_ROWS)


def _multiply_thin(a: Operand, b: Operand) -> Value:
    (depth, columns), is_transposed = b.shape[-2:], b.order[-2] > b.order[-1] or b.shape[-1] == 1
    rows = a.array.transpose(a.order).reshape(-1, depth)
    matrix = b.array.reshape((columns, depth) if is_transposed else (depth, columns))
    handler = "thin_product_transposed" if is_transposed else "thin_product"
    return library.call(handler, [(len(rows), columns)], rows, matrix)[0]


def pays_in_bfloat16(trace: Trace, a: Operand, b: Operand) -> bool:
    """Whether the product may be rounded, and each entry is used often enough to make up for converting it."""
    sizes = (*a.shape[-2:], b.shape[-1])
    is_large = min(sizes) >= _LEAST_ROUNDED_SIZE and prod(sizes) >= _LEAST_ROUNDED_WORK
    return trace.is_bfloat16 and is_large and a.array.ndim - 1 in a.order[-2:] and library.has_fast_bfloat16()


def multiply(a: Operand, b: Operand, *, rounds: bool = False) -> Value:
    shape = _shape(a, b)
    if _is_thin(a, b):
        return _multiply_thin(a, b).reshape(shape)
    return contract(a.array, b.array, shape, [described(a, b)], rounds=rounds)


def described(a: Operand, b: Operand) -> Product:
    shape = _shape(a, b)
    (a_groups, a_rows, a_depth), (b_groups, b_depth, b_columns) = a.grids(shape[:-2]), b.grids(shape[:-2])
    c_groups, c_rows = Grid(shape[:-2], strides(shape)[:-2]), run(shape[-2], shape[-1])
    return Product(a_groups, b_groups, c_groups, a_rows, c_rows, a_depth, b_depth, b_columns)


def _shape(a: Operand, b: Operand) -> Ints:
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
