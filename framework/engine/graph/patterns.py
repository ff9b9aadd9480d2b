"""Recognising small pieces of maths in a graph, in the several ways that people spell them."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import walk
from pytensor.tensor import subtensor
from pytensor.tensor.basic import Alloc
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from framework.engine.authors import Author, author_of_class
from framework.engine.internals import GATHERS, SCATTERS
from framework.engine.types import Shared, Tensor

# The Ops that only pick or arrange the entries of their first input.
VIEWS = (DimShuffle, Reshape, SpecifyShape, subtensor.Subtensor, *GATHERS)
# No pattern has more. Without a bound, y = y * y would double the work of matching each time that it is repeated.
_MOST_FACTORS = 16


class PassesOn(Op):
    """An Op whose outputs are its first inputs, and which patterns may look through."""


def made_by(y: Variable, kind: type | tuple[type, ...]) -> bool:
    return y.owner is not None and isinstance(y.owner.op, kind)


def elementwise(y: Variable) -> tuple[S.ScalarOp | None, list[Tensor]]:
    """The scalar Op of PyTensor's that gives `y`, and its operands. None and none if `y` comes from another Op."""
    if made_by(y, Elemwise) and author_of_class(type(y.owner.op.scalar_op)) is Author.PYTENSOR:
        return y.owner.op.scalar_op, y.owner.inputs
    return None, []


def operand_of(y: Variable, kind: type) -> Tensor | None:
    """The first operand of the scalar Op that gives `y`, if the Op is of this kind."""
    op, operands = elementwise(y)
    return operands[0] if isinstance(op, kind) else None


def number(y: Variable) -> float:
    """The value of a real constant with one entry, or else NaN, which fails every comparison."""
    while made_by(y, DimShuffle):
        y = y.owner.inputs[0]
    if isinstance(y, Constant) and isinstance(y.type, T.TensorType) and y.data.size == 1 and y.data.dtype.kind != "c":
        return float(y.data.item())
    return np.nan


def is_float(y: Variable) -> bool:
    return isinstance(y.type, T.TensorType) and y.type.dtype.startswith("float")


def is_product(node: Apply) -> bool:
    """Whether a node multiplies matrices, as either `dot` or `@` writes it."""
    return isinstance(node.op.core_op if isinstance(node.op, Blockwise) else node.op, Dot)


def is_scatter(node: Apply) -> bool:
    """Whether a node adds its second input to some entries of its first, as the gradient of indexing does."""
    if not made_by(node.outputs[0], (subtensor.IncSubtensor, *SCATTERS)):
        return False
    return not node.op.set_instead_of_inc and not getattr(node.op, "ignore_duplicates", False)


def read_where_written(scatter: Apply, x: Tensor) -> Tensor:
    """The entries of `x` at the places to which a scatter adds."""
    kind = subtensor.Subtensor if isinstance(scatter.op, subtensor.IncSubtensor) else subtensor.AdvancedSubtensor
    return kind(scatter.op.idx_list)(x, *scatter.inputs[2:])


def summed_axes(reduction: Apply) -> tuple[int, ...]:
    return tuple(range(reduction.inputs[0].ndim) if reduction.op.axis is None else reduction.op.axis)


def reads_values(node: Apply, position: int) -> bool:
    """Whether a node needs more of one of its inputs than its shape."""
    is_fill = isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, S.Second)
    return not isinstance(node.op, Shape | Shape_i) and not (is_fill and position == 0)


def unfilled(y: Tensor) -> Tensor:
    """The value that an array has been filled with, as by `ones_like`, or else the array."""
    while operand_of(y, S.Second) is not None and y.owner.inputs[1].dtype == y.dtype:
        y = y.owner.inputs[1]
    return y


def broadcast_like(y: Tensor, others: Sequence[Tensor]) -> Tensor:
    """`y`, repeated along any axis that one of the others has and it lacks."""
    for other in others:
        y = T.atleast_Nd(y, n=other.ndim)
        if any(lacks and not is_one for lacks, is_one in zip(y.broadcastable, other.broadcastable, strict=True)):
            y = T.second(other, y)
    return y


class View(NamedTuple):
    """A variable as `base` after some steps that only pick, arrange or cast its entries."""

    base: Tensor
    steps: list[Apply]

    def of(self, other: Tensor) -> Tensor:
        """The same steps, taken from an array like `base`."""
        for node in self.steps:
            other = Apply(node.op, [other, *node.inputs[1:]], [node.out.type()]).out
        return other


def view_of(y: Tensor) -> View:
    steps = []
    while True:
        if made_by(y, PassesOn):
            y = y.owner.inputs[y.index]
        elif made_by(y, VIEWS) or (operand_of(y, S.Cast) is not None and is_float(y) and is_float(y.owner.inputs[0])):
            steps.append(y.owner)
            y = y.owner.inputs[0]
        else:
            return View(y, steps[::-1])


class Product(NamedTuple):
    """The product of the factors `above`, over that of those `below`."""

    above: list[Tensor]
    below: list[Tensor]
    is_negated: bool

    def without(self, above: Sequence[Tensor], below: Sequence[Tensor]) -> "Product":
        rest = Product(list(self.above), list(self.below), self.is_negated)
        for x in above:
            rest.above.remove(x)
        for x in below:
            rest.below.remove(x)
        return rest

    def times(self, factor: Tensor) -> "Product":
        return self._replace(above=[*self.above, factor])

    def built(self, dtype: str) -> Tensor:
        first, *others = [x.astype(dtype) for x in self.above if number(x) != 1] or [T.constant(1, dtype=dtype)]
        result = T.mul(first, *others) if others else first
        for x in self.below:
            result /= x.astype(dtype)
        return -result if self.is_negated else result


def product_of(y: Tensor) -> Product:
    """`y` as a product, through the products, quotients, squares and negations of floats that it is made of."""
    sides: dict[bool, list[Tensor]] = {True: [], False: []}
    is_negated = False
    waiting = deque([(y, True)])
    for _ in range(2 * _MOST_FACTORS):
        if not waiting:
            break
        x, is_above = waiting.popleft()
        op, operands = elementwise(x) if is_float(x) else (None, [])
        if isinstance(op, S.Mul | S.Neg | S.Sqr):
            waiting += [(operand, is_above) for operand in operands * (2 if isinstance(op, S.Sqr) else 1)]
            is_negated ^= isinstance(op, S.Neg)
        elif isinstance(op, S.TrueDiv | S.Reciprocal):
            waiting += [*((operand, is_above) for operand in operands[:-1]), (operands[-1], not is_above)]
        else:
            sides[is_above].append(x)
    for x, is_above in waiting:
        sides[is_above].append(x)
    return Product(sides[True], sides[False], is_negated)


def squared(y: Tensor) -> Tensor | None:
    """The x of which `y` is the square."""
    op, inputs = elementwise(y)
    is_times_itself = isinstance(op, S.Mul) and len(inputs) == 2 and inputs[0] is inputs[1]
    return inputs[0] if isinstance(op, S.Sqr) or is_times_itself else None


class Scaling(NamedTuple):
    """`x` times `by`, or over it."""

    x: Tensor
    by: Tensor
    divides: bool

    def factor(self) -> Tensor:
        """Making nodes is slow, so ask only once the whole pattern has matched."""
        by = self.by.astype(self.x.dtype)
        return 1 / by if self.divides else by


def scaled(y: Tensor, whole: slice) -> Scaling | None:
    """y as x * s or x / s, where s is the same all along the axes `whole`, and x is like y."""
    op, inputs = elementwise(y)
    if not isinstance(op, S.Mul | S.TrueDiv) or len(inputs) != 2:
        return None
    for x, factor in [inputs, inputs[::-1]] if isinstance(op, S.Mul) else [inputs]:
        if is_like(x, y) and all(factor.type.broadcastable[whole]):
            return Scaling(x, factor, isinstance(op, S.TrueDiv))
    return None


class Factor(NamedTuple):
    base: Tensor
    power: float


def factors(y: Tensor) -> list[Factor]:
    """`y` as a product of powers, through its products, quotients and roots. Empty if it is negated."""
    product = product_of(y)
    if product.is_negated:
        return []
    return [*(_as_root(x, 1) for x in product.above), *(_as_root(x, -1) for x in product.below)]


def _as_root(y: Tensor, power: float) -> Factor:
    if (x := operand_of(y, S.Sqrt)) is not None:
        return Factor(x, power / 2)
    if made_by(y, DimShuffle) and (x := operand_of(y.owner.inputs[0], S.Sqrt)) is not None and not x.ndim:
        return Factor(x.dimshuffle(y.owner.op.new_order), power / 2)
    return Factor(y, power)


def is_learned(y: Tensor) -> bool:
    """Whether its values follow from those of a shared variable, which could be trained."""

    def sources(x: Tensor) -> list[Tensor]:
        return x.owner.inputs if x.owner and not made_by(x, (Shape, Shape_i)) else []

    return any(isinstance(x, Shared) for x in walk([y], sources))


def is_like(x: Tensor, y: Tensor) -> bool:
    """Whether `x` has the dtype of `y`, and is not broadcast to give it."""
    return x.dtype == y.dtype and x.type.broadcastable == y.type.broadcastable


def added_rows(y: Tensor) -> tuple[Tensor, Tensor] | None:
    """The row numbers and the rows that are added to zeros to give `y`, as in the gradient of `table[numbers]`."""
    if not made_by(y, SCATTERS) or not is_scatter(y.owner) or len(y.owner.inputs) != 3:
        return None
    op, (table, rows, numbers) = y.owner.op, y.owner.inputs
    is_first_axis = tuple(op.idx_list) == (0,) and numbers.dtype != "bool" and rows.ndim == numbers.ndim + y.ndim - 1
    return (numbers, rows) if is_first_axis and is_zeros(table) else None


def is_zeros(y: Tensor) -> bool:
    if made_by(y, Alloc):
        return is_zeros(y.owner.inputs[0])
    op, inputs = elementwise(y)
    if isinstance(op, S.Second):
        return is_zeros(inputs[1])
    return not y.data.any() if isinstance(y, Constant) else number(y) == 0
