"""Computing a block of a graph a second time for its gradient, so that its values need not be kept until then."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import pytensor
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Constant, Variable, clone_get_equiv
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.traversal import ancestors, graph_inputs, toposort

from framework.engine.graph.graph import with_known
from framework.engine.graph.patterns import PassesOn
from framework.engine.graph.tracing import Trace, is_static, lower
from framework.engine.types import Tensor, Value


class Block(NamedTuple):
    """The part of a graph between some arguments and what is computed from them."""

    arguments: Sequence[Tensor]
    outputs: Sequence[Tensor]


class Mark(Op):
    """Passes on its first `count` inputs."""

    stable_name = "mark"
    __props__ = ("count",)

    def __init__(self, count: int) -> None:
        self.count = count

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [x.type() for x in inputs[: self.count]])

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        for cell, value in zip(output_storage, inputs, strict=False):
            cell[0] = value.copy()

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return list(arguments[-1][: self.count])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == index for index in range(node.nout)] for position in range(node.nin)]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        pairs = zip(inputs, cotangents, strict=True)
        return [
            d if _is_float(x) or isinstance(d.type, DisconnectedType) else x.zeros_like("float32") for x, d in pairs
        ]


class Barrier(Mark):
    """XLA starts on none of its outputs until it has all of its inputs, and does not know that they are the same."""

    stable_name = "barrier"


class Recomputed(Mark, PassesOn):
    """The inputs after a block's outputs are all that the block reads. Gradients go straight to them."""

    stable_name = "recomputed"

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position >= self.count and _is_float(x)] * self.count for position, x in enumerate(node.inputs)]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        results, sources = inputs[: self.count], inputs[self.count :]
        given = {y: d for y, d in zip(results, cotangents, strict=True) if not isinstance(d.type, DisconnectedType)}
        late = Barrier(len(given) + len(sources))(*given.values(), *sources, return_list=True)
        late_cotangents, late_sources = late[: len(given)], late[len(given) :]
        again = with_known(list(given), dict(zip(sources, late_sources, strict=True)))
        floats = list(filter(_is_float, late_sources))
        # A known gradient would hide what reaches one output through another.
        known = {Mark(1)(y): d for y, d in zip(again, late_cotangents, strict=True)}
        found = pytensor.grad(None, floats, known_grads=known, disconnected_inputs="ignore", null_gradients="return")
        gradients = dict(zip(floats, found, strict=True))
        return [gradients.get(x, disconnected_type()) for x in (*results, *late_sources)]


@lower.register(Mark)
def _mark(op: Mark, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    return list(inputs[: op.count])


@lower.register(Barrier)
def _barrier(op: Barrier, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    late = iter(jax.lax.optimization_barrier([x for x in inputs if not is_static(x)]))
    return [x if is_static(x) else next(late) for x in inputs]


def recomputing(outputs: Sequence[Tensor], blocks: Sequence[Block]) -> list[Tensor]:
    """A copy of `outputs` whose gradient computes each of the blocks again. An inner block comes before its outer."""
    if not blocks:
        return list(outputs)
    copies = clone_get_equiv(list(graph_inputs(outputs)), outputs, copy_inputs=False, copy_orphans=False)
    graph = FunctionGraph(outputs=[copies[output] for output in outputs], clone=False)
    for block in blocks:
        arguments, results = ([copies[x] for x in dict.fromkeys(part) if x in copies] for part in block)
        marked = _mark_block(graph, arguments, results)
        copies = {original: marked.get(copy, copy) for original, copy in copies.items()}
    return list(graph.outputs)


def _mark_block(graph: FunctionGraph, arguments: list[Tensor], results: list[Tensor]) -> dict[Variable, Variable]:
    """Returns what now stands for each result."""
    inside = set(toposort(results, blockers=arguments))
    results = [y for y in results if y.owner in inside and _is_float(y)]
    if not results:
        return {}
    entered = [_redirected(graph, x, Mark(1)(x), inside) for x in arguments if not isinstance(x, Constant)]
    read = ancestors(results, blockers=entered)
    sources = [x for x in read if x in entered or not (x.owner or isinstance(x, Constant))]
    outside = graph.apply_nodes.union(node for y in results for node, _ in graph.clients[y]) - inside
    marked = Recomputed(len(results))(*results, *sources, return_list=True)
    return {y: _redirected(graph, y, new, outside) for y, new in zip(results, marked, strict=True)}


def _redirected(graph: FunctionGraph, old: Tensor, new: Tensor, readers: set[Apply]) -> Tensor:
    for node, position in list(graph.clients[old]):
        if node in readers:
            graph.change_node_input(node, position, new)
    return new


def _is_float(x: Variable) -> bool:
    return bool(x.type.dtype.startswith("float"))
