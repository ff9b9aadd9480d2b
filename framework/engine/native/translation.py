"""Which nodes a native task can compute, and the terms that stand for them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import singledispatch
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.scalar as S
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax

from framework.engine.graph.patterns import added_rows, elementwise, is_product, made_by, summed_axes
from framework.engine.graph.tracing import Trace, is_static
from framework.engine.host.kernels import perform
from framework.engine.internals import SCATTERS
from framework.engine.native import library, products
from framework.engine.native.contraction import Grid, strides
from framework.engine.native.terms import Extent, Term
from framework.engine.types import Tensor, Value
from framework.engine.windows import Ints

_INSTRUCTIONS: dict[type, str] = {
    S.Add: "add",
    S.Sub: "subtract",
    S.Mul: "multiply",
    S.TrueDiv: "divide",
    type(S.maximum): "maximum",
    type(S.minimum): "minimum",
    S.Switch: "select",
    S.Sqr: "square",
    S.Sqrt: "sqrt",
    S.Abs: "abs",
    S.Neg: "negate",
    S.Exp: "exp",
    S.Expm1: "expm1",
    S.Log: "log",
    S.Tanh: "tanh",
    S.Sigmoid: "sigmoid",
    S.Softplus: "softplus",
}
_LOGICAL: dict[type, str] = {S.AND: "multiply", S.OR: "maximum"}
_COMPARISONS: dict[type, str] = {
    S.LT: "less",
    S.LE: "less_equal",
    S.GT: "greater",
    S.GE: "greater_equal",
    S.EQ: "equal",
    S.NEQ: "not_equal",
}
_EXACT = ("float32", "bool", "int8", "uint8", "int16", "uint16")  # float32 holds all their values
_MOST_EXACT = 2**24
_DEEPEST = 50  # compiling a term is recursive


class Lazy(NamedTuple):
    """A variable of this shape, whose value will be that of `result`.

    Args:
        shape: The variable's.
        result: A term of the same entries.
        spread: For the sums of rows, the term that has each row's sum in all of its entries.
    """

    shape: Ints
    result: Term
    spread: Term | None = None


class MustWaitError(Exception):
    """A node can join a task only once these of its inputs have been computed."""


class Values:
    """The variables of a graph that is being traced: those that have a value, and those that stand for terms."""

    def __init__(self, trace: Trace, known: dict[Variable, Value]) -> None:
        self.trace, self.known = trace, known
        self.lazy: dict[Variable, Lazy] = {}
        self._leaves: dict[Variable, dict[Ints, Term]] = defaultdict(dict)  # by the shape that they are read in
        self._constants: dict[tuple[int, Extent], Term] = {}

    def is_pending(self, x: Variable) -> bool:
        return x in self.lazy and x not in self.known

    def shape(self, x: Variable) -> Ints:
        return self.lazy[x].shape if self.is_pending(x) else self.trace.value(self.known, x).shape

    def stand_in(self, x: Variable) -> Value:
        """The value, or for a pending variable an array of its shape that takes no memory."""
        if self.is_pending(x):
            return np.broadcast_to(np.zeros((), self.trace.dtype(x)), self.shape(x))
        return self.trace.value(self.known, x)

    def arrays(self, *variables: Variable) -> list[Value]:
        """Their values, for a stage that reads them from memory."""
        if waiting := list(filter(self.is_pending, variables)):
            raise MustWaitError(*waiting)
        return [self.trace.value(self.known, x) for x in variables]

    def terms(self, variables: Sequence[Tensor], shape: Ints) -> list[Term]:
        """The variables, broadcast to `shape`."""
        found = [self._own_term(x, shape) for x in variables]
        self.arrays(*(x for x, term in zip(variables, found, strict=True) if term is None))
        return [term or self._leaf(x, shape) for x, term in zip(variables, found, strict=True)]

    def given(self, x: Variable) -> list[Term]:
        """The terms that read all of a variable from memory."""
        return [term for term in self._leaves[x].values() if term.value is not None]

    def constant(self, number: Any, extent: Extent) -> Term:
        bits = np.asarray(number, "float32").view("int32").item()
        return self._constants.setdefault((bits, extent), Term("constant", extent, numbers=(bits,)))

    def _own_term(self, x: Variable, shape: Ints) -> Term | None:
        if x not in self.lazy:
            return None
        own_shape, result, spread = self.lazy[x]
        if result.size is None:
            term = result if own_shape == shape else None
        else:
            term = spread if own_shape == (*shape[:-1], 1) else None
        if term is None or term.extent != Extent.of(shape):
            return None
        return term if term.is_ready or (self.is_pending(x) and term.depth < _DEEPEST) else None

    def _leaf(self, x: Tensor, shape: Ints) -> Term:
        value, extent = self.trace.value(self.known, x), Extent.of(shape)
        base = x
        while made_by(base, DimShuffle) and base.owner.inputs[0] in self.known:
            base = base.owner.inputs[0]
        entries = self.trace.value(self.known, base)
        if is_static(entries) and _is_uniform(entries):
            return self.constant(entries.flat[0], extent)
        if value.size == 1:
            x = base  # so that arrays of any rank share one argument
        if shape not in self._leaves[x]:
            self._leaves[x][shape] = _read(self.trace.value(self.known, x), shape)
        return self._leaves[x][shape]


def _is_uniform(array: np.ndarray) -> bool:
    bits = array.astype("float32").view("int32")
    return bool((bits == bits.flat[0]).all())


def _read(value: Value, shape: Ints) -> Term:
    array, extent = value.astype("float32"), Extent.of(shape)
    if value.size == 1:
        return Term("scalar", extent, arrays=(array,))
    if value.size == prod(shape):
        return Term("argument", extent, value=array)
    numbers = (value.shape[-1] > 1, *_rows_of(value.shape, shape).encoded())
    return Term("spread", extent, arrays=(array,), numbers=numbers)


def _rows_of(part: Ints, shape: Ints) -> Grid:
    """For each row of `shape`, its offset in an array that is broadcast to that."""
    part = (1,) * (len(shape) - len(part)) + part
    return Grid(shape[:-1], [step * (size > 1) for size, step in zip(part[:-1], strides(part), strict=False)])


@singledispatch
def translate(op: Op, node: Apply, values: Values) -> Lazy | None:
    """What stands for a node's only output, if a task can compute it. `translate.register(OpClass)` adds an Op."""
    return None


def is_floats(values: Values, x: Variable, shape: Ints) -> bool:
    """Whether a task can hold a variable of this shape, as several numbers of float32."""
    return prod(shape) > 1 and library.usable(values.trace, jax.ShapeDtypeStruct(shape, values.trace.dtype(x)))


@translate.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply, values: Values) -> Lazy | None:
    (y, *_), kind = node.outputs, type(elementwise(node.outputs[0])[0])
    operands = list(map(values.stand_in, node.inputs))
    is_constant = all(map(is_static, operands)) and not any(map(values.is_pending, node.inputs))
    shape = tuple(map(max, zip(*(x.shape for x in operands), strict=True)))
    if is_constant or not _broadcast_to(shape, node.inputs, operands):
        return None
    if y.dtype == "bool":
        name = _COMPARISONS.get(kind) if _compare_as_floats(node, values) else None
        name = name or (_LOGICAL.get(kind) if all(x.dtype == "bool" for x in node.inputs) else None)
        fits = prod(shape) > 1 and library.usable(values.trace, jax.ShapeDtypeStruct(shape, "float32"))
    else:
        name = _INSTRUCTIONS.get(kind)
        fits = is_floats(values, y, shape) and all(x.dtype.name in _EXACT or x.dtype.kind in "iu" for x in operands)
    if fits and kind is S.Cast and y.dtype != "bool" and values.is_pending(node.inputs[0]):
        return values.lazy[node.inputs[0]]
    if not fits or name is None or (len(operands) == 1 and kind in (S.Add, S.Mul)):
        return None
    first, *others = values.terms(node.inputs, shape)
    return Lazy(shape, _selected(first, *others) if name == "select" else first.apply(name, *others))


def _selected(test: Term, yes: Term, no: Term) -> Term:
    """ReLU and its gradient are each one instruction, and no mask is kept between them."""
    if test.name != "less_equal" or test.is_ready or not (yes.is_zero and test.operands[1].is_zero):
        return test.apply("select", yes, no)
    x, zero = test.operands
    if x is not no:
        return no.apply("pass_if_positive", x)
    # The output tells as well as the input where that was positive, and the next layer needs it anyway.
    rectified = x.apply("rectify")
    test.operands = (rectified, zero)
    x.users.remove(test)
    rectified.users.append(test)
    return rectified


def _broadcast_to(shape: Ints, variables: Sequence[Tensor], operands: Sequence[Value]) -> bool:
    """If not, the node's lowering has an error to raise."""
    return all(
        size == full or is_declared
        for x, operand in zip(variables, operands, strict=True)
        for size, full, is_declared in zip(operand.shape, shape, x.type.broadcastable, strict=True)
    )


def _compare_as_floats(node: Apply, values: Values) -> bool:
    """Rounding keeps the order of whole numbers, so it is enough that those on one side are exact."""
    operands = list(map(values.stand_in, node.inputs))
    if all(x.dtype.name in _EXACT for x in operands):
        return True
    are_whole = all(x.dtype.kind in "iu" for x in operands)
    return are_whole and any(is_static(x) and ((x > -_MOST_EXACT) & (x < _MOST_EXACT)).all() for x in operands)


@translate.register(DimShuffle)
@translate.register(Reshape)
@translate.register(SpecifyShape)
def _view(op: Op, node: Apply, values: Values) -> Lazy | None:
    x, *settings = node.inputs
    if not values.is_pending(x) or (isinstance(op, DimShuffle) and list(op.shuffle) != sorted(op.shuffle)):
        return None
    sizes = values.arrays(*settings)
    if not all(map(is_static, sizes)):
        return None
    try:
        shape = perform(node, [values.stand_in(x), *sizes])[0].shape
    except (AssertionError, ValueError):  # the node's lowering words the error
        return None
    return values.lazy[x]._replace(shape=shape)


@translate.register(Sum)
def _sum(op: Sum, node: Apply, values: Values) -> Lazy | None:
    (x,), axes = node.inputs, summed_axes(node)
    dtypes = {
        values.trace.dtype(x),
        values.trace.dtype(node.outputs[0]),
        values.trace.narrowed(op.acc_dtype or x.dtype),
    }
    if not values.is_pending(x) or dtypes != {np.dtype("float32")} or x.ndim < 2 or not axes:
        return None
    if axes != (x.ndim - 1,) and x.ndim - 1 in axes:
        return None
    shape = values.shape(x)
    kept = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    (term,) = values.terms([x], shape)
    if axes == (x.ndim - 1,):
        sums = term.apply("row_sum")
        return Lazy(kept, Term("first_column", term.extent, (sums,), size=prod(kept)), sums)
    grid = _rows_of(tuple(1 if axis in axes else size for axis, size in enumerate(shape)), shape)
    return Lazy(kept, Term("column_sums", term.extent, (term,), numbers=tuple(grid.encoded()), size=prod(kept)))


@translate.register(Softmax)
@translate.register(LogSoftmax)
def _softmax(op: Softmax | LogSoftmax, node: Apply, values: Values) -> Lazy | None:
    (x,), shape = node.inputs, values.shape(node.inputs[0])
    if x.ndim < 2 or np.ravel(op.axis).tolist() not in ([-1], [x.ndim - 1]) or not is_floats(values, x, shape):
        return None
    (logits,) = values.terms([x], shape)
    shifted = logits.apply("subtract", logits.apply("row_maximum"))
    powers = shifted.apply("exp")
    if isinstance(op, Softmax):
        return Lazy(shape, powers.apply("divide", powers.apply("row_sum")))
    return Lazy(shape, shifted.apply("subtract", powers.apply("row_sum").apply("log")))


@translate.register(Dot)
@translate.register(Blockwise)
def _product(op: Op, node: Apply, values: Values) -> Lazy | None:
    if not is_product(node) or any(x.ndim != node.outputs[0].ndim for x in node.inputs):
        return None
    x, y = values.arrays(*node.inputs)
    if x.ndim < 2 or x.shape[-1] != y.shape[-2] or not library.usable(values.trace, x, y):
        return None
    shape = (*np.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    a, b = products.operands(node, x, y)
    if not is_floats(values, node.outputs[0], shape) or not products.pays_in_pieces(a, b):
        return None
    if products.pays_in_bfloat16(values.trace, a, b):
        return None
    product = products.described(a, b)
    grids = product.a_groups, product.b_groups, product.a_rows, product.a_depth, product.b_depth, product.b_columns
    numbers = tuple(number for grid in grids for number in grid.encoded())
    return Lazy(shape, Term("product", Extent.of(shape), arrays=(a.array, b.array), numbers=numbers, work=x.shape[-1]))


def _added_rows(op: Op, node: Apply, values: Values) -> Lazy | None:
    """The gradient of an embedding stays as its rows, and no table of zeros is made."""
    found = added_rows(node.outputs[0])
    if found is None:
        return None
    table, numbers, rows = values.arrays(node.inputs[0], *found)
    if (
        table.ndim != 2
        or rows.shape != (*numbers.shape, table.shape[1])
        or not library.usable(values.trace, table, rows)
    ):
        return None
    values.trace.require((numbers >= -len(table)) & (numbers < len(table)))
    numbers = numbers.astype("int32")
    arrays = jnp.where(numbers < 0, numbers + len(table), numbers), rows
    return Lazy(table.shape, Term("added_rows", Extent.of(table.shape), arrays=arrays))


for _scatter in SCATTERS:
    translate.register(_scatter, _added_rows)
