"""Making a buffer, and writing into it at a place that is known only at run time, which XLA does with no copy."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import pytensor.tensor as T
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply

from framework.engine.graph.shapes import sizes_and_known
from framework.engine.graph.tracing import Trace, static
from framework.engine.ops.base import XlaOp
from framework.engine.types import Tensor, Value


class Zeros(XlaOp):
    """`T.zeros`, without its search of the whole graph for the sizes, which takes seconds in a deep model."""

    stable_name = "zeros"
    __props__ = ("dtype",)

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def make_node(self, *shape: int | Tensor) -> Apply:
        sizes, known = sizes_and_known(shape)
        return Apply(self, sizes, [T.tensor(dtype=self.dtype, shape=known)])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        return jnp.zeros([int(static(size)) for size in inputs], trace.dtype(node.outputs[0]))

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Sequence[Tensor], outputs: Any, cotangents: Any) -> list[Any]:
        return [disconnected_type() for _ in inputs]


class WriteAt(XlaOp):
    stable_name = "write_at"
    __props__ = ("axis",)

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def make_node(self, buffer: Tensor, piece: Tensor, start: Tensor) -> Apply:
        return Apply(self, [buffer, piece.astype(buffer.dtype), T.as_tensor(start).astype("int64")], [buffer.type()])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        buffer, piece, start = map(jnp.asarray, inputs)
        trace.require((start >= 0) & (start + piece.shape[self.axis] <= buffer.shape[self.axis]))
        return jax.lax.dynamic_update_slice_in_dim(buffer, piece, start, self.axis)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False]]

    def pullback(self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]) -> list[Any]:
        (_, piece, start), (whole,) = inputs, cotangents
        written = T.take(whole, start + T.arange(piece.shape[self.axis]), axis=self.axis)
        return [self(whole, T.zeros_like(piece), start), written, disconnected_type()]


def write_at(buffer: Tensor, piece: Tensor, start: Tensor, axis: int) -> Tensor:
    """`buffer`, with `piece` in it from `start` on along `axis`."""
    return WriteAt(axis)(buffer, piece, start)
