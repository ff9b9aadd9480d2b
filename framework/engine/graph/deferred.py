"""Parts of a graph that are built only when they are needed.

The early rewrites, the gradient and an optimizer's rule can each stand in a step as one node that says what it is. That
outline has a fingerprint like any graph, so a step whose program is known is never built in full.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pytensor
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.graph.type import Type

from framework.engine.graph.templates import Template

Build = Callable[..., Sequence[Variable]]
_is_deferring = ContextVar("is_deferring", default=False)


class Deferred(Op):
    """Stands for what `build` makes of its inputs. It cannot be run or differentiated."""

    stable_name = "deferred"
    __props__ = ("what", "float_type")

    def __init__(self, what: Hashable, build: Build, types: Sequence[Type], reads_only_types: bool) -> None:
        self.what = what
        self.build = build
        self.types = types
        self.reads_only_types = reads_only_types
        self.float_type = pytensor.config.floatX

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [kind() for kind in self.types])

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError(f"{self.what} has not been built: expand the graph first.")


@contextmanager
def deferring(is_on: bool) -> Iterator[None]:
    """Inside, `deferred` defers. What is built there must go to a `Graph`, or through `expanded`."""
    token = _is_deferring.set(is_on)
    try:
        yield
    finally:
        _is_deferring.reset(token)


def deferred(
    what: Hashable,
    build: Build,
    inputs: Sequence[Variable],
    like: Sequence[Variable],
    *,
    reads_only_types: bool = False,
) -> list[Any]:
    """`build(*inputs)`, or while `deferring`, variables of the types of `like` that stand for its results.

    `what` must hold, as plain values, all that decides those results besides `inputs`. They may read no other variable.
    If `build` `reads_only_types` of its inputs, and not the graph behind them, equal parts are built once.
    """
    if not _is_deferring.get():
        return list(build(*inputs))
    return Deferred(what, build, [x.type for x in like], reads_only_types).make_node(*inputs).outputs


def deferred_rewrite(rewrite: Callable[[Sequence[Variable]], list[Variable]], values: Sequence[Variable]) -> list[Any]:
    """`rewrite(values)`. While `deferring`, what stands for each result depends on its own value alone."""

    @functools.cache
    def rewritten() -> dict[Variable, Variable]:
        return dict(zip(values, rewrite(values), strict=True))

    def build(value: Variable) -> list[Variable]:
        return [rewritten()[value]] if value in rewritten() else rewrite([value])  # the outline may have been copied

    return [deferred(rewrite.__name__, build, [value], like=[value])[0] for value in values]


def expanded(outputs: Sequence[Variable]) -> list[Any]:
    """`outputs`, with every deferred part built. No part is built twice."""
    built: dict[Variable, Variable] = {}
    templates: dict[Any, Template] = {}
    for node in toposort(outputs):
        inputs = [built.get(x, x) for x in node.inputs]
        if isinstance(node.op, Deferred) or inputs != node.inputs:
            if getattr(node.tag, "expanded_from", None) is not node:  # a clone has the tag of its original
                node.tag.expansion, node.tag.expanded_from = _built(node, inputs, templates), node
            built.update(zip(node.outputs, node.tag.expansion, strict=True))
    return [built.get(x, x) for x in outputs]


def _built(node: Apply, inputs: list[Variable], templates: dict[Any, Template]) -> Sequence[Variable]:
    op = node.op
    if not isinstance(op, Deferred):
        return node.clone_with_new_inputs(inputs, strict=False).outputs
    with pytensor.config.change_flags(floatX=op.float_type):
        if not op.reads_only_types:
            return op.build(*inputs)
        key = (op, *(x.type for x in inputs))
        if key not in templates:
            templates[key] = Template.of(op.build, inputs)
        return templates[key](inputs)
