"""Run-time checks on labels and other indices, which XLA would clamp or wrap in silence."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from framework.engine.graph import rows
from framework.engine.graph.fingerprint import settings
from framework.engine.graph.tracing import Trace, lower
from framework.engine.types import Tensor, Value
from framework.errors import BadIndexError


class CheckIndices(Op):
    stable_name = "check_indices"
    __props__ = ("what",)

    def __init__(self, what: str) -> None:
        self.what = what

    def make_node(self, x: Tensor, size: Tensor) -> Apply:
        x = T.as_tensor(x)
        return Apply(self, [x, T.as_tensor(size).astype("int64")], [x.type.clone(dtype="int64")()])

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        x, size = inputs
        good = _valid(np, x, size)
        if not good.all():
            position = tuple(int(i) for i in np.argwhere(~good)[0])
            problem = f"{self.what} {x[position]}{{where}} is not a whole number from 0 to {size - 1}."
            fix = f" There are {size} to choose from, counted from 0: correct the data, or the size in the model."
            raise BadIndexError(problem + fix, position, x.shape)
        output_storage[0][0] = x.astype("int64")

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [DisconnectedType()(), DisconnectedType()()]


def _valid(module: Any, x: Value, size: Value) -> Value:
    inside = (x >= 0) & (x < size)
    return inside & (x == module.floor(x)) if x.dtype.kind == "f" else inside


@settings.register(CheckIndices)
def _settings(op: CheckIndices) -> dict[str, Any]:
    """`what` only words the error."""
    return {}


@lower.register(CheckIndices)
def _lower(op: CheckIndices, node: Apply, trace: Trace, x: Value, size: Value) -> Value:
    trace.require(_valid(jnp, x, size))
    return x.astype("int64")


rows.rule.register(CheckIndices, rows.as_first_input)


def check_indices(x: Tensor, size: Tensor | int, what: str) -> Tensor:
    """`x` as int64. At run time, an entry that is not one of 0 .. size - 1 raises an error that calls it `what`."""
    return CheckIndices(what)(x, size)
