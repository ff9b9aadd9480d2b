"""A loop that runs for as long as a condition holds. Unlike a recurrence, it has no fixed length and no gradient."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle

from framework.engine.graph.tracing import Trace
from framework.engine.ops.base import XlaOp
from framework.engine.ops.recurrent import steps
from framework.engine.ops.recurrent.steps import Step
from framework.engine.types import Tensor, Value


class Repeat(XlaOp):
    """(*initial state, *constants) -> final state. The first part of the state says whether to take another step."""

    stable_name = "repeat"
    __props__ = ("step",)

    def __init__(self, step: Step) -> None:
        self.step = step

    def __str__(self) -> str:
        return "Repeat"

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [part.type() for part in self.step.state])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        graph, count = self.step.graph.optimised, len(self.step.state)

        def goes_on(carried: Any) -> Value:
            state, ok = carried
            return state[0] & ok

        def body(carried: Any) -> Any:
            state, ok = trace.checked(trace.run, graph.inputs, graph.outputs, [*carried[0], *inputs[count:]])
            return list(map(jnp.asarray, state)), jnp.asarray(ok)

        final, ok = jax.lax.while_loop(goes_on, body, (list(map(jnp.asarray, inputs[:count])), jnp.asarray(True)))
        trace.require(ok)
        return final

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        """Step by step on the host, where a failed check raises its own error."""
        state, constants = inputs[: len(node.outputs)], inputs[len(node.outputs) :]
        while state[0]:
            state = self.step.graph.on_host([*state, *constants])
        for cell, part in zip(output_storage, state, strict=True):
            cell[0] = np.array(part)


def placeholder_for(value: Tensor) -> Tensor:
    """A variable for a part of a loop's state, of any number of rows."""
    return value.type.clone(shape=(None, *value.type.shape[1:])[: value.ndim])()


def repeat(condition: Tensor, state: Mapping[Tensor, tuple[Tensor, Tensor]]) -> dict[Tensor, Tensor]:
    """The final value of each placeholder in `state`, which maps it to its (initial value, value after a step).

    `condition` and the values after a step are expressions over the placeholders and any outer variables.
    """
    first = {part: part.type.filter_variable(start.astype(part.dtype)) for part, (start, _) in state.items()}
    later = {part: part.type.filter_variable(new.astype(part.dtype)) for part, (_, new) in state.items()}
    (goes_first,), (goes_on,) = steps.substitute([condition], first), steps.substitute([condition], later)
    outputs, parts = [goes_on, *later.values()], [goes_first.type(), *state]
    outputs, constants = steps.capture(outputs, [*parts, *_transposed_inside(outputs, parts)])
    step = Step([], parts, list(constants), outputs, [])
    results = Repeat(step)(goes_first, *first.values(), *constants.values(), return_list=True)
    return dict(zip(state, results[1:], strict=True))


def _transposed_inside(outputs: list[Tensor], parts: list[Tensor]) -> list[Tensor]:
    """The transposed weights that stay in the loop, where XLA folds them into their products. Outside they are copied.

    They are those that only the step reads. Any other would take its readers from before the loop in with it.
    """
    varying = steps.dependents(outputs, parts)
    nodes = list(toposort(outputs))
    read_before = {x for node in nodes if node.outputs[0] not in varying for x in node.inputs}
    transposes = [node.outputs[0] for node in nodes if isinstance(node.op, DimShuffle) and node.inputs[0].owner is None]
    return [x for x in transposes if x not in read_before]
