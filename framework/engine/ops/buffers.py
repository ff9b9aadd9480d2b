"""Writing into a buffer at a place that is known only at run time, which XLA does without copying the buffer."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import pytensor.tensor as T
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply

from framework.engine.compile.tracing import Trace
from framework.engine.ops.base import XlaOp
from framework.engine.types import Tensor, Value


class WriteAt(XlaOp):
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
