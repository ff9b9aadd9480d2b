"""Sorting, searching, and the order in which an array's entries are counted."""

from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.extra_ops import FillDiagonal, RavelMultiIndex, SearchsortedOp, UnravelIndex
from pytensor.tensor.sort import ArgSortOp, SortOp

from framework.engine.graph.tracing import Trace, lower, static
from framework.engine.types import Value


@lower.register(SortOp)
@lower.register(ArgSortOp)
def _sort(op: Any, node: Apply, trace: Trace, x: Value, *rest: Value) -> Value:
    # The axis is an input in PyTensor 3.0, and later a property of the Op.
    axis = int(static(rest[0])) if rest else op.axis
    # Always stable, since NumPy's "mergesort" is so too.
    return (jnp.sort if isinstance(op, SortOp) else jnp.argsort)(x, axis=axis, stable=True)


@lower.register(SearchsortedOp)
def _searchsorted(op: SearchsortedOp, node: Apply, trace: Trace, x: Value, values: Value, *sorter: Value) -> Value:
    dtype = trace.narrowed(np.result_type(x.dtype, values.dtype).name)
    if sorter:
        trace.require((sorter[0] >= 0) & (sorter[0] < len(x)))
        x = jnp.asarray(x)[sorter[0]]
    return jnp.searchsorted(x.astype(dtype), values.astype(dtype), side=op.side)


def _strides(sizes: list[int], order: str) -> list[int]:
    return [prod(sizes[axis + 1 :] if order == "C" else sizes[:axis]) for axis in range(len(sizes))]


@lower.register(UnravelIndex)
def _unravel_index(op: UnravelIndex, node: Apply, trace: Trace, flat: Value, shape: Value) -> list[Value]:
    flat, sizes = jnp.asarray(flat, "int64"), static(shape).tolist()
    trace.require((flat >= 0) & (flat < prod(sizes)))
    return [flat // stride % size for stride, size in zip(_strides(sizes, op.order), sizes, strict=True)]


@lower.register(RavelMultiIndex)
def _ravel_multi_index(op: RavelMultiIndex, node: Apply, trace: Trace, *inputs: Value) -> Value:
    sizes, flat = static(inputs[-1]).tolist(), jnp.zeros((), "int64")
    for given, size, stride in zip(inputs[:-1], sizes, _strides(sizes, op.order), strict=True):
        index = jnp.asarray(given, "int64")
        if op.mode == "raise":
            trace.require((index >= 0) & (index < size))
        flat += stride * (index % size if op.mode == "wrap" else index.clip(0, size - 1))
    return flat


@lower.register(FillDiagonal)
def _fill_diagonal(op: FillDiagonal, node: Apply, trace: Trace, x: Value, value: Value) -> Value:
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ValueError(f"fill_diagonal needs a matrix, or axes that are all of one size, not the shape {x.shape}.")
    diagonal = (np.arange(min(x.shape)),) * x.ndim
    return jnp.asarray(x).at[diagonal].set(value.astype(x.dtype))
