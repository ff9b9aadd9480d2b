"""The number of a scan's step, for a step function that was not written to take it. Noise needs it, to differ.

While the step is built, a free variable stands for the number. `scan` passes such a variable in as a constant, through
any scans around it too. Once the scan is built, that constant is exchanged for a sequence.
"""

from collections.abc import Mapping

import pytensor.tensor as T
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan

from framework.engine.graph.rewrites.scans import Loop
from framework.engine.internals import ScanCall, scans_being_built
from framework.engine.types import Tensor


class StepNumbers:
    """Hands out such variables, and puts the true numbers in their place."""

    def __init__(self) -> None:
        self._calls: dict[Variable, ScanCall] = {}

    def present(self) -> list[Tensor]:
        """A variable for each scan whose step function is running, outermost first."""
        known = {call: number for number, call in self._calls.items()}
        numbers = {known.get(call, T.lscalar("the step of a scan")): call for call in scans_being_built()}
        self._calls |= numbers
        return list(numbers)

    def placeholders(self) -> set[Variable]:
        """The variables that were handed out, and those that their scans gave to the step functions."""
        return {x for number, call in self._calls.items() for x in (number, *call.arguments)}

    def unfilled(self, roots: set[Variable]) -> bool:
        """Whether any of these roots of a graph still stands for a step's number."""
        return not roots.isdisjoint(self._calls)

    def fill(self, node: Apply) -> None:
        """Number the steps of a new node, if it is such a scan or has one inside. The node is changed in place."""
        _fill(node, self._calls)


def _fill(node: Apply, calls: Mapping[Variable, ScanCall]) -> None:
    if not isinstance(node.op, Scan) or calls.keys().isdisjoint(node.inputs):
        return
    loop = Loop.of(node)
    inner_calls = {inner: calls[outer] for inner, outer in loop.constants.items() if outer in calls}
    for inner in toposort(loop.writes):
        _fill(inner, inner_calls)
    for number, call in inner_calls.items():
        if call.op == node.op:
            del loop.constants[number]
            loop.sequences[number] = T.arange(loop.steps, dtype="int64")
    filled = loop.node()
    node.op, node.inputs[:] = filled.op, filled.inputs
