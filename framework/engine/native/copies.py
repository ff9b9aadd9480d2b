"""The loop's own copying, in the caller's thread wherever it is small.

XLA hands work to other threads if it reads a large array, however few of its rows, or if many small pieces are ready
at once. Waking those threads, and waiting for them, takes as long as a small model's whole step.
"""

from collections.abc import Sequence

import jax

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.types import Value


def rows_of(trace: Trace, data: Value, numbers: Value) -> Value:
    """data[numbers], for numbers that are known to be in range."""
    if numbers.dtype != "int32" or not data.size or not library.usable(trace):
        return data.at[numbers].get(mode="promise_in_bounds", wrap_negative_indices=False)
    batch = jax.ShapeDtypeStruct((*numbers.shape, *data.shape[1:]), data.dtype)
    return library.call("copy_rows", [batch], data, numbers)[0]


def writable(trace: Trace, arguments: Sequence[Value]) -> list[Value]:
    """A program's arguments, for a loop to update in place. XLA would copy each of them by itself."""
    if not arguments or not library.usable(trace):
        return list(arguments)
    return library.call("copy_all", [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in arguments], *arguments)
