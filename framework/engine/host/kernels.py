"""For each Op, a function of NumPy arrays that costs little more than its arithmetic."""

from collections.abc import Callable, Sequence
from functools import partial, singledispatch
from math import prod
from operator import attrgetter, itemgetter
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i
from pytensor.tensor.special import LogSoftmax, Softmax

from framework.engine import internals
from framework.engine.authors import Author, author_of
from framework.engine.types import is_dense_array


class Kernel(NamedTuple):
    """`function` gives a node's value, or a sequence of them. It changes none of its arguments."""

    function: Callable[..., Any]
    is_new: bool = False
    """Whether what it gives shares memory with nothing else."""
    overwrites: tuple[int, ...] = ()
    """The positions of the arguments that may be given again as `out=`, to hold the result."""


@singledispatch
def kernel(op: Op, node: Apply) -> Kernel:
    """`kernel.register(OpClass)` adds an Op. Any other runs its own `perform`."""
    return performed(node)


def perform(node: Apply, inputs: Sequence[Any]) -> list[Any]:
    """Run one node's Python implementation."""
    node.op.prepare_node(node, None, None, "py")
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(inputs), cells)
    return [cell[0] for cell in cells]


def performed(node: Apply) -> Kernel:
    storage = {variable: [None] for variable in (*node.inputs, *node.outputs)}
    node.op.prepare_node(node, storage, None, "py")
    are_arrays = [is_dense_array(variable) for variable in node.inputs]
    dtypes = [output.type.dtype if is_dense_array(output) else None for output in node.outputs]

    def perform(*values: Any) -> Any:
        cells: list[list[Any]] = [[None] for _ in dtypes]
        node.op.perform(
            node, [np.asarray(x) if wanted else x for x, wanted in zip(values, are_arrays, strict=True)], cells
        )
        results = [np.asarray(cell[0], dtype) if dtype else cell[0] for cell, dtype in zip(cells, dtypes, strict=True)]
        return results[0] if len(results) == 1 else results

    return Kernel(perform)


def _sigmoid(x: Any, out: Any = None) -> Any:
    """In steps that NumPy vectorizes, which SciPy's `expit` is not."""
    result = np.negative(x, out=out)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def _second(shaped: Any, value: Any, dtype: str) -> np.ndarray:
    return np.full(shaped.shape if shaped.shape == value.shape else np.broadcast(shaped, value).shape, value, dtype)


def _folded(ufunc: np.ufunc, dtype: str) -> Callable[..., Any]:
    def fold(first: Any, second: Any, *rest: Any, out: Any = None) -> Any:
        result = ufunc(first, second, out=out, dtype=dtype)
        for value in rest:
            is_whole = result.ndim and (not value.ndim or value.shape == result.shape)
            result = ufunc(result, value, out=result if is_whole else None, dtype=dtype)
        return result

    return fold


def _ufunc(op: ps.ScalarOp) -> np.ufunc | None:
    """The function that one of PyTensor's own scalar Ops names as its equal."""
    name = getattr(op, "nfunc_spec", [None])[0]
    if name is None or author_of(op) is not Author.PYTENSOR:
        return None
    function = resolve_name(name if "." in name else f"numpy.{name}")
    return function if isinstance(function, np.ufunc) else None


def _scalar_kernel(op: ps.ScalarOp, node: Apply) -> Kernel:
    output, dtypes = node.outputs[0].type, [np.dtype(variable.type.dtype) for variable in node.inputs]
    dtype, everywhere = output.dtype, tuple(range(len(dtypes)))
    if isinstance(op, ps.Cast):
        return Kernel(lambda x: x.astype(dtype), True)
    if isinstance(op, ps.Second):
        return Kernel(partial(_second, dtype=dtype), True)
    if isinstance(op, ps.Switch):
        return Kernel(lambda test, yes, no: np.asarray(np.where(test, yes, no), dtype), True)
    if isinstance(op, ps.Clip):
        return Kernel(lambda x, low, high: np.asarray(np.where(x < low, low, np.minimum(x, high)), dtype), True)
    if isinstance(op, type(ps.sigmoid)) and getattr(output, "ndim", 0) > 0 and dtypes == [dtype]:
        return Kernel(_sigmoid, True, (0,))
    if isinstance(op, type(ps.softplus)):
        return Kernel(lambda x: np.logaddexp(x, 0, dtype=dtype), True)
    ufunc = _ufunc(op)
    if ufunc is not None and isinstance(op, ps.Add | ps.Mul) and len(dtypes) > 2:
        return Kernel(_folded(ufunc, dtype), True, (0, 1))
    if ufunc is None or (ufunc.nin, ufunc.nout) != (len(dtypes), 1):
        return performed(node)
    if np.dtype(dtype).kind == "f" and all(np.dtype(given).kind != "c" for given in dtypes):
        is_exact = all(given == dtype for given in dtypes)
        return Kernel(ufunc if is_exact else partial(ufunc, dtype=dtype), True, everywhere)
    return Kernel(lambda *values: ufunc(*values).astype(dtype, copy=False), True)


kernel.register(ps.ScalarOp, _scalar_kernel)
kernel.register(Elemwise, lambda op, node: _scalar_kernel(op.scalar_op, node))


@kernel.register(CAReduce)
def _reduction(op: CAReduce, node: Apply) -> Kernel:
    ufunc, dtype = _ufunc(op.scalar_op), node.outputs[0].type.dtype
    if ufunc is None or not isinstance(op.scalar_op, (ps.Add, ps.Mul, type(ps.maximum), type(ps.minimum))):
        return performed(node)
    axes, summed_in = op.axis, getattr(op, "acc_dtype", None) or dtype
    return Kernel(lambda x: ufunc.reduce(x, axes, summed_in).astype(dtype, copy=False), True)


@kernel.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply) -> Kernel:
    kept = [axis for axis in op.new_order if axis != "x"]
    if len(kept) < node.inputs[0].ndim:
        return performed(node)
    index = tuple(None if axis == "x" else slice(None) for axis in op.new_order)
    if kept == sorted(kept):
        return Kernel(itemgetter(index))
    return Kernel(attrgetter("T") if op.new_order == (1, 0) else lambda x: x.transpose(kept)[index])


@kernel.register(Dot)
def _dot(op: Dot, node: Apply) -> Kernel:
    is_exact = all(variable.type.dtype == node.outputs[0].type.dtype for variable in node.inputs)
    return Kernel(np.dot, True) if is_exact else performed(node)


@kernel.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply) -> Kernel:
    dtype = node.outputs[0].type.dtype
    if not isinstance(op.core_op, Dot):
        return performed(node)

    def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.ndim > 2 and prod(b.shape[:-2]) == 1:  # one large product, where `matmul` would make many small ones
            rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
            return np.matmul(rows, b.reshape(b.shape[-2:]), dtype=dtype).reshape(*a.shape[:-1], b.shape[-1])
        return np.matmul(a, b, dtype=dtype)

    return Kernel(multiply, True)


def _shifted(x: np.ndarray, axis: Any) -> np.ndarray:
    return x - x.max(axis, keepdims=True, initial=-np.inf)


def _softmax(x: np.ndarray, axis: Any) -> np.ndarray:
    result = _shifted(x, axis)
    np.exp(result, out=result)
    return np.divide(result, result.sum(axis, keepdims=True), out=result)


def _log_softmax(x: np.ndarray, axis: Any) -> np.ndarray:
    result = _shifted(x, axis)
    return np.subtract(result, np.log(np.exp(result).sum(axis, keepdims=True)), out=result)


kernel.register(Softmax, lambda op, node: Kernel(partial(_softmax, axis=op.axis), True))
kernel.register(LogSoftmax, lambda op, node: Kernel(partial(_log_softmax, axis=op.axis), True))
kernel.register(Shape, lambda op, node: Kernel(lambda x: np.array(x.shape, "int64"), True))
kernel.register(Shape_i, lambda op, node: Kernel(lambda x: np.int64(x.shape[op.i]), True))
kernel.register(basic.ScalarFromTensor, lambda op, node: Kernel(itemgetter(()), True))
kernel.register(basic.MakeVector, lambda op, node: Kernel(lambda *sizes: np.array(sizes, op.dtype), True))
kernel.register(basic.AllocEmpty, lambda op, node: Kernel(lambda *sizes: np.zeros(sizes, op.dtype), True))
kernel.register(Reshape, lambda op, node: Kernel(lambda x, shape: x.reshape(shape)))
for _identity in (TypeCastingOp, DeepCopyOp, basic.TensorFromScalar):
    kernel.register(_identity, lambda op, node: Kernel(lambda x: x))


@kernel.register(basic.Alloc)
def _alloc(op: basic.Alloc, node: Apply) -> Kernel:
    value, dtype = node.inputs[0], node.outputs[0].type.dtype
    if isinstance(value, Constant) and value.data.size == 1 and not any(value.data.tobytes()):
        return Kernel(lambda _, *sizes: np.zeros(sizes, dtype), True)

    def alloc(x: Any, *sizes: Any) -> np.ndarray:
        internals.check_alloc_broadcast(node, np.asarray(x), tuple(map(int, sizes)))
        return np.full(sizes, x, dtype)

    return Kernel(alloc, True)


def _indexer(op: Any, parts: list[Any]) -> Callable[..., tuple[Any, ...]]:
    """From the values of an Op's index inputs to a NumPy index."""
    if all(isinstance(part, Constant) for part in parts):
        index = tuple(subtensor.indices_from_subtensor([part.data for part in parts], op.idx_list))
        return lambda *values: index
    return lambda *values: tuple(subtensor.indices_from_subtensor(values, op.idx_list))


def _take(op: Any, node: Apply) -> Kernel:
    index = _indexer(op, node.inputs[1:])
    return Kernel(lambda x, *parts: x[index(*parts)])


@kernel.register(subtensor.IncSubtensor)
def _put(op: subtensor.IncSubtensor, node: Apply) -> Kernel:
    index = _indexer(op, node.inputs[2:])

    def put(x: Any, y: Any, *parts: Any, out: Any = None) -> np.ndarray:
        result = np.array(x) if out is None else out
        if op.set_instead_of_inc:
            result[index(*parts)] = y
        else:
            result[index(*parts)] += y
        return result

    return Kernel(put, True, (0,)) if node.inputs[0].dtype == node.inputs[1].dtype else performed(node)


def _scatter(op: Any, node: Apply) -> Kernel:
    """Rows are added as flat entries, for which `add.at` has a fast loop."""
    x, y, *parts = node.inputs
    takes_rows = (
        len(parts) == len(op.idx_list) == 1 and "int" in parts[0].dtype and y.ndim == x.ndim + parts[0].ndim - 1
    )
    if op.set_instead_of_inc or getattr(op, "ignore_duplicates", False) or not takes_rows or x.dtype != y.dtype:
        return performed(node)
    general = performed(node).function

    def add_rows(x: np.ndarray, y: np.ndarray, rows: np.ndarray, out: Any = None) -> np.ndarray:
        if y.shape != rows.shape + x.shape[1:]:
            return np.array(general(x, y, rows))
        result = np.array(x, order="C") if out is None else np.ascontiguousarray(out)
        width = prod(x.shape[1:])
        np.add.at(result.reshape(-1), (rows.astype("int64")[..., None] * width + np.arange(width)).ravel(), y.ravel())
        return result

    return Kernel(add_rows, True, (0,))


for _gather in (subtensor.Subtensor, *internals.GATHERS):
    kernel.register(_gather, _take)
for _scatter_kind in internals.SCATTERS:
    kernel.register(_scatter_kind, _scatter)
