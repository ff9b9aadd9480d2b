"""A whole LSTM or GRU as one Op, so that a native kernel can take the place of its `Recurrence`."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import jax.numpy as jnp
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType, disconnected_type, grad
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import ancestors, toposort

from framework.engine.graph import fingerprint
from framework.engine.graph.graph import Graph
from framework.engine.graph.tracing import Trace
from framework.engine.native import recurrence as native
from framework.engine.ops.base import XlaOp
from framework.engine.ops.recurrent.gates import GATES, STEPS
from framework.engine.ops.recurrent.recurrence import Recurrence, recur
from framework.engine.ops.recurrent.steps import is_float, substitute
from framework.engine.types import Tensor, Value


class _Graphs:
    """The portable definition: a `Recurrence` and its gradient, on placeholders of the given types."""

    def __init__(self, kind: str, reverse: bool, masked: bool, types: Sequence[T.TensorType]) -> None:
        self.inputs = [input_type() for input_type in types]
        xs, mask, state, weights = _split(kind, masked, self.inputs)
        outputs, _, final = recur(lambda x, old: STEPS[kind](x, old, weights), xs, mask, state, reverse=reverse)
        self.results = [outputs, *final]
        self.cotangents = [result.type() for result in self.results]
        self.floats = [variable for variable in self.inputs if is_float(variable)]
        self.gradients = grad(None, self.floats, known_grads=dict(zip(self.results, self.cotangents, strict=True)))

        (loop,) = (node for node in toposort(self.results) if isinstance(node.op, Recurrence))
        read = set(ancestors(self.gradients, blockers=loop.outputs))
        self.saved = [stack for stack in loop.outputs if stack in read and stack.ndim == 3]

    @cached_property
    def forward(self) -> Graph:
        return Graph(self.inputs, [*self.results, *self.saved])

    @cached_property
    def backward(self) -> Graph:
        saved = {stack: stack.type() for stack in self.saved}
        return Graph([*self.inputs, *saved.values(), *self.cotangents], substitute(self.gradients, saved))


_graphs = lru_cache(maxsize=32)(_Graphs)


def _split(kind: str, masked: bool, inputs: Sequence[Any]) -> tuple[Any, Any, Sequence[Any], Sequence[Any]]:
    first = 2 if masked else 1
    last = first + (2 if kind == "lstm" else 1)
    return inputs[0], inputs[1] if masked else None, inputs[first:last], inputs[last:]


class _GatedOp(XlaOp):
    __props__ = ("kind", "reverse", "masked", "types")

    def __init__(self, kind: str, reverse: bool, masked: bool, types: tuple[T.TensorType, ...]) -> None:
        self.kind, self.reverse, self.masked, self.types = kind, reverse, masked, types

    def __str__(self) -> str:
        return f"{type(self).__name__}{{{self.kind}}}"

    @property
    def graphs(self) -> _Graphs:
        return _graphs(self.kind, self.reverse, self.masked, self.types)

    def _operands(self, inputs: Sequence[Value]) -> native.Operands:
        """The arrays, checked: native code trusts their shapes."""
        xs, mask, state, weights = _split(self.kind, self.masked, inputs[: len(self.types)])
        units = weights[1].shape[0]
        width = GATES[self.kind] * units
        wanted = [*[(xs.shape[1], units)] * len(state), (xs.shape[2], width), (units, width), (width,), (units,)]
        given = [array.shape for array in (*state, *weights)]
        if given != wanted[: len(given)]:
            raise ValueError(
                f"For {xs.shape[1]} rows of {xs.shape[2]} features, the state and the weights of this "
                f"{self.kind.upper()} must have the shapes {wanted[: len(given)]}, but they have {given}."
            )
        return native.Operands(xs if mask is None else jnp.where(mask[..., None], xs, 0), mask, state, weights)


class Gated(_GatedOp):
    """(xs, [mask], *state, *weights) -> (outputs, *final state, *saved).

    What the saved arrays hold is between the lowerings of this Op and of its gradient.
    """

    stable_name = "gated"

    def make_node(self, *inputs: Tensor) -> Apply:
        saved = [T.tensor3(dtype=stack.dtype) for stack in self.graphs.saved]
        return Apply(self, list(inputs), [*(result.type() for result in self.graphs.results), *saved])

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]]:
        state = [0] * (len(self.graphs.results) - 1)
        return [1] * (1 + self.masked) + state, [1, *state]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        if native.covers(operands := self._operands(inputs), trace):
            results = native.forward(operands, self.reverse)
            return [*results, *[jnp.zeros((0, 0, 0), "float32")] * (node.nout - len(results))]
        graph = self.graphs.forward.optimised
        return trace.run(graph.inputs, graph.outputs, inputs)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        count = len(self.graphs.results)
        return [[is_float(source) and index < count for index in range(node.nout)] for source in node.inputs]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        count = len(self.graphs.results)
        given = _or_zeros(cotangents[:count], outputs[:count])
        op = GatedGradient(self.kind, self.reverse, self.masked, self.types)
        gradients = iter(op(*inputs, *outputs[count:], *given))
        return [next(gradients) if is_float(source) else disconnected_type() for source in inputs]


@fingerprint.results.register(Gated)
def _results(op: Gated, node: Apply) -> list[Tensor]:
    return node.outputs[: len(op.graphs.results)]


class GatedGradient(_GatedOp):
    """(*inputs of `Gated`, *saved, *cotangents) -> the gradient of each float input."""

    stable_name = "gated_gradient"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [source.type() for source in self.graphs.floats])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        operands, count = self._operands(inputs), len(self.graphs.cotangents)
        wanted = [(*operands.xs.shape[:2], operands.state[0].shape[1]), *(part.shape for part in operands.state)]
        if (given := [cotangent.shape for cotangent in inputs[-count:]]) != wanted:
            raise ValueError(f"Gradients of the shapes {given} were given for recurrent outputs of {wanted}.")
        if native.covers(operands, trace):
            return native.backward(operands, inputs[len(self.types) : -count], inputs[-count:], self.reverse)
        graph = self.graphs.backward.optimised
        return trace.run(graph.inputs, graph.outputs, inputs)

    def _placeholders(self) -> list[Tensor | None]:
        return [*self.graphs.inputs, *[None] * len(self.graphs.saved), *self.graphs.cotangents]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[inner is not None and is_float(inner)] * node.nout for inner in self._placeholders()]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        """Higher orders differentiate the portable graph, which runs its own forward loop."""
        graphs, placeholders = self.graphs, self._placeholders()
        outer = {inner: value for inner, value in zip(placeholders, inputs, strict=True) if inner is not None}
        known = {gradient.copy(): gradient.type() for gradient in graphs.gradients}
        outer |= zip(known.values(), _or_zeros(cotangents, outputs), strict=True)
        sources = [*graphs.floats, *graphs.cotangents]
        found = grad(None, sources, known_grads=known, disconnected_inputs="ignore")
        results = dict(zip(sources, substitute(found, outer), strict=True))
        return [results[inner] if inner in results else disconnected_type() for inner in placeholders]


def _or_zeros(cotangents: Sequence[Tensor], outputs: Sequence[Tensor]) -> list[Tensor]:
    return [
        T.zeros_like(output) if isinstance(cotangent.type, DisconnectedType) else cotangent.astype(output.dtype)
        for cotangent, output in zip(cotangents, outputs, strict=True)
    ]


def gated(
    kind: str, xs: Tensor, mask: Tensor | None, initial: Sequence[Tensor], weights: Sequence[Tensor], *, reverse: bool
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """`recur` over the step of an "lstm" or a "gru"."""
    inputs = [xs, *([] if mask is None else [mask]), *initial, *weights]
    op = Gated(kind, reverse, mask is not None, tuple(source.type for source in inputs))
    outputs, *final = op(*inputs)[: 1 + len(initial)]
    return outputs, final[0], final
