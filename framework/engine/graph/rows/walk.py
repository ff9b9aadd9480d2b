"""Following one axis of a graph's inputs, and that axis's size, from node to node.

Each Op has a `rule` that gives the facts of its outputs from those of its inputs. An Op with no rule may mix rows, so a
missing rule costs time, memory or a refusal, and never a wrong result.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, TypeAlias

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape, Shape_i

from framework.engine.graph.shapes import BATCH, ShapeProbe
from framework.engine.graph.tracing import origin


@dataclass(frozen=True)
class Rows:
    """A tensor whose `axis` runs over the rows, `repeats` times: more than once if (time, batch) became one axis."""

    axis: int
    repeats: int = 1


@dataclass(frozen=True, eq=False)
class Sizes:
    """Numbers that follow from shapes. Each is proportional to this power of the number of rows, or NaN if to none."""

    powers: np.ndarray


@dataclass(frozen=True)
class Mixed:
    """A tensor in which rows may have met, at `node`."""

    node: Apply

    @property
    def is_for_want_of_a_rule(self) -> bool:
        return rule.dispatch(type(self.node.op)) is rule.dispatch(object)

    def __str__(self) -> str:
        return f"the operation {self.node.op}"

    def origin(self) -> str:
        return origin(self.node)


# None is for a tensor that does not depend on the rows at all.
Fact: TypeAlias = Rows | Sizes | Mixed | None


class MayMix(Exception):
    """Raised by a rule that cannot show that rows stay apart."""


def require(condition: object) -> None:
    if not condition:
        raise MayMix


@singledispatch
def rule(op: Op, node: Apply, facts: list[Fact], walk: "Walk") -> Any:
    """The fact of a node's outputs, or a list of facts, from those of its inputs. `rule.register(OpClass)` adds one."""
    raise MayMix


class Walk:
    """What is known so far of the variables of a graph.

    Args:
        facts: Those of the inputs.
        rows: The number of rows, if the inputs' types give it.
        probe: One that may already have traced part of the graph.
    """

    def __init__(
        self, facts: Mapping[Variable, Fact], rows: int | None = None, probe: ShapeProbe | None = None
    ) -> None:
        self.facts = dict(facts)
        self.rows = rows or BATCH  # in the shapes that `traced` gives
        self.ordered: set[Variable] = set()
        """Tensors in which a row may depend on its place and on the rows before it, but on none after it."""
        self.places: set[Variable] = set()
        """Those of them that hold each row's number, as `arange(n)` does."""
        self._probe = probe or ShapeProbe()

    def follow(self, outputs: Sequence[Variable]) -> list[Fact]:
        """Visit all the nodes that lead to `outputs`, and give the outputs' facts."""
        for node in toposort(outputs, blockers=self.facts):
            self.visit(node)
        return [self.facts.get(output) for output in outputs]

    def visit(self, node: Apply) -> None:
        """Find the facts of a node's outputs. Those of its inputs must be known."""
        # A check changes no value, whatever its conditions read.
        operands = node.inputs[:1] if isinstance(node.op, CheckAndRaise) else node.inputs
        given = [self.facts.get(operand) for operand in operands]
        if not self.ordered.isdisjoint(operands):
            self.ordered.update(node.outputs)
        result: Any = next((fact for fact in given if isinstance(fact, Mixed)), None)
        if result is None and any(given):
            try:
                result = rule(node.op, node, given, self)
            except MayMix:
                result = Mixed(node)
        results = result if isinstance(result, list) else [result] * len(node.outputs)
        for position, output in enumerate(node.outputs):
            self.facts.setdefault(output, results[position] if position < len(results) else Mixed(node))

    def traced(self, variable: Variable) -> Any:
        """Where each unknown size is `BATCH`: the variable's value if shapes decide it, else its shape and dtype."""
        try:
            return self._probe.traced(variable)
        except Exception as error:  # the graph takes only some numbers of rows, or does not run on XLA
            raise MayMix from error

    def is_apart(self, output: Variable) -> bool:
        """Whether each row of the inputs alone makes its own stretch of the first axis of `output`."""
        return self.facts.get(output) == Rows(0) and output not in self.ordered and output.type.shape[0] is None


def stay_apart(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> bool:
    """Whether the outputs have exactly one row for each row of the inputs, which no other row can change."""
    batch = Walk(dict.fromkeys(inputs, Rows(0)))
    batch.follow(outputs)
    try:
        return all(batch.is_apart(output) and batch.traced(output).shape[0] == batch.rows for output in outputs)
    except MayMix:
        return False


def is_shape(op: Op) -> bool:
    """Whether the Op reads only the shape of its input."""
    return isinstance(op, Shape | Shape_i)


def value_ancestors(outputs: Sequence[Variable], blockers: Sequence[Variable] = ()) -> set[Variable]:
    """The variables whose values, and not only whose shapes, reach `outputs`. The search stops at `blockers`."""
    stops = set(blockers)

    def operands(x: Variable) -> list[Variable] | None:
        return None if x.owner is None or x in stops or is_shape(x.owner.op) else x.owner.inputs

    return set(walk(outputs, operands))
