"""Reading and writing the rows of a table by their numbers, as an embedding and its gradient do."""

from math import prod

import jax
import jax.numpy as jnp

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.types import Value


def covers(trace: Trace, table: Value, numbers: Value) -> bool:
    # The kernels copy a vector at a time.
    rows = jax.ShapeDtypeStruct(_shape_of_rows(table, numbers), table.dtype)
    return numbers.ndim > 0 and prod(table.shape[1:]) >= 8 and library.usable(trace, table, rows)


def take(table: Value, numbers: Value) -> Value:
    return library.call("take_rows", [_shape_of_rows(table, numbers)], table, numbers.astype("int32"))[0]


def put(table: Value, numbers: Value, rows: Value, *, adds: bool) -> Value:
    """The table with `rows` added at their numbers, or else written there. Of equal numbers, the last then counts."""
    arrays = [table, numbers.astype("int32"), jnp.broadcast_to(rows, _shape_of_rows(table, numbers))]
    return library.call("put_rows", [table.shape], *arrays, in_place={0: 0}, adds=adds)[0]


def _shape_of_rows(table: Value, numbers: Value) -> tuple[int, ...]:
    return (*numbers.shape, *table.shape[1:])
