"""Indexing, with the range checks that XLA leaves out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import subtensor

from framework.engine import internals
from framework.engine.graph.tracing import Trace, is_static, lower, static
from framework.engine.native import tables
from framework.engine.types import Value


def _index(op: Any, trace: Trace, x: Value, parts: tuple[Value, ...]) -> tuple[Any, ...]:
    index: list[Any] = []
    axis = 0
    for part in subtensor.indices_from_subtensor(parts, op.idx_list):
        if isinstance(part, slice):
            bounds = (part.start, part.stop, part.step)
            index.append(slice(*(None if bound is None else int(static(bound)) for bound in bounds)))
        elif part.dtype == np.bool_:
            index.append(static(part))
            axis += part.ndim - 1
        else:
            part, size = part.astype("int64"), x.shape[axis]
            inside = (part >= -size) & (part < size)
            if not is_static(part):
                trace.require(inside)
            elif not inside.all():
                raise IndexError(f"index {part[~inside].flat[0]} is out of bounds for axis {axis} with size {size}")
            index.append(int(part) if is_static(part) and part.ndim == 0 else part)
        axis += 1
    return tuple(index)


def _has_kernel(trace: Trace, x: Value, index: tuple[Any, ...]) -> bool:
    is_by_numbers = len(index) == 1 and not isinstance(index[0], slice | int) and index[0].dtype != np.bool_
    return is_by_numbers and tables.covers(trace, x, index[0])


def _take(op: Any, node: Apply, trace: Trace, x: Value, *parts: Value) -> Value:
    index, x = _index(op, trace, x, parts), jnp.asarray(x)
    return tables.take(x, index[0]) if _has_kernel(trace, x, index) else x[index]


def _put(op: Any, node: Apply, trace: Trace, x: Value, y: Value, *parts: Value) -> Value:
    index, x, y = _index(op, trace, x, parts), jnp.asarray(x), y.astype(x.dtype)
    if all(isinstance(part, slice) and part.step in (None, 1) for part in index):
        # Faster than a scatter; and XLA aborts on the reverse of a scatter that covers a whole array.
        starts = [part.indices(size)[0] for part, size in zip(index, x.shape, strict=False)]
        new = jnp.broadcast_to(y if op.set_instead_of_inc else x[index] + y, x[index].shape)
        return jax.lax.dynamic_update_slice(x, new, starts + [0] * (x.ndim - len(index)))
    if _has_kernel(trace, x, index) and not getattr(op, "ignore_duplicates", False):
        return tables.put(x, index[0], y, adds=not op.set_instead_of_inc)
    place = x.at[index]
    if op.set_instead_of_inc:
        return place.set(y)
    if x.dtype == np.bool_:  # NumPy adds booleans as "or", and JAX not at all
        return place.max(y)
    return place.set(place.get() + y) if getattr(op, "ignore_duplicates", False) else place.add(y)


for _gather in (subtensor.Subtensor, *internals.GATHERS):
    lower.register(_gather, _take)
for _scatter in (subtensor.IncSubtensor, *internals.SCATTERS):
    lower.register(_scatter, _put)
