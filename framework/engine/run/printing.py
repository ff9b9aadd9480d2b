"""Printing values from inside a compiled program."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from tqdm import tqdm

from framework.engine.graph.tracing import Trace, lower
from framework.engine.lowerings.foreign import call_python
from framework.engine.types import Tensor, Value

TOKEN = pytensor.shared(np.array(0, "int8"), name="printed")
"""Always 0. Each print takes it and hands it on as an update, which keeps the prints in the program and in order."""


class Printing(Op):
    stable_name = "printing"
    __props__ = ("texts",)

    def __init__(self, texts: tuple[str | None, ...]) -> None:
        self.texts = texts  # with None in the place of each tensor

    def make_node(self, token: Tensor, when: Tensor, *values: Tensor) -> Apply:
        return Apply(self, [token, when, *values], [token.type()])

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        token, when, *values = inputs
        if when:
            remaining = iter(values)
            tqdm.write(" ".join(str(next(remaining)) if text is None else text for text in self.texts), sys.stdout)
        output_storage[0][0] = token.copy()

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False


@lower.register(Printing)
def _lower(op: Printing, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    return call_python(node, trace, inputs, is_expected=True)


def printed(token: Tensor, items: Sequence[Any], when: Any) -> Tensor:
    """`token`, once the items have been printed."""
    when = T.as_tensor(when if isinstance(when, Tensor) else np.asarray(when))
    if when.ndim:
        raise ValueError(
            f"print: when must be a scalar, not of the shape {when.type.shape}. Reduce it, as with .any()."
        )
    texts = tuple(None if isinstance(item, Tensor) else str(item) for item in items)
    return Printing(texts)(token, T.neq(when, 0), *(item for item in items if isinstance(item, Tensor)))
