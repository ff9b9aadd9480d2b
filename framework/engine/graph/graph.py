"""A graph as a pure function of its inputs and shared variables, on XLA or on the host."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import pytensor
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort

from framework._support.garbage import collector_paused
from framework.engine.graph.deferred import expanded
from framework.engine.graph.fingerprint import fingerprint
from framework.engine.graph.rewrites.order import FOR_HOST, FOR_XLA, Rewritten, rewritten
from framework.engine.graph.tracing import Trace
from framework.engine.host.program import HostProgram
from framework.engine.types import Shared, Tensor, Value

# PyTensor's settings belong to the whole process, so threads take turns to build and compile graphs.
BUILDING = threading.RLock()


@contextmanager
def float_type(dtype: str) -> Iterator[None]:
    """Build graphs in which a Python float has this dtype."""
    with BUILDING, collector_paused(), pytensor.config.change_flags(floatX=dtype):
        yield


def shared_in(outputs: Sequence[Variable]) -> list[Shared]:
    return [variable for variable in graph_inputs(outputs) if isinstance(variable, Shared)]


def free_inputs(variables: Sequence[Variable]) -> set[Variable]:
    """The inputs that must be given values to compute these variables."""
    return {root for root in graph_inputs(variables) if not isinstance(root, Shared | Constant)}


def with_default_updates(outputs: Sequence[Variable], updates: dict[Shared, Tensor]) -> dict[Shared, Tensor]:
    """`updates`, and the `default_update` of every other shared variable that they or the outputs reach."""
    updates, frontier = dict(updates), [*outputs, *updates.values()]
    while frontier:
        found = {v: v.default_update for v in shared_in(frontier) if v.default_update is not None and v not in updates}
        updates |= found
        frontier = list(found.values())
    return updates


def with_known(outputs: list[Tensor], known: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """`outputs`, computed from what stands for the known parts. That itself reads those parts, and is not copied."""
    copies = dict(known)
    for node in toposort(outputs, blockers=known):
        if any(x in copies for x in node.inputs):
            copy = node.clone_with_new_inputs([copies.get(x, x) for x in node.inputs])
            copies.update(zip(node.outputs, copy.outputs, strict=True))
    return [copies.get(x, x) for x in outputs]


class Graph:
    """Computes `outputs` from the values of `inputs` followed by those of `shared`, the shared variables it reads."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.shared = shared_in(self.outputs)
        self.sources = [*self.inputs, *self.shared]
        with BUILDING:
            self._float = pytensor.config.floatX

    @cached_property
    def digest(self) -> str | None:
        """Equal for two graphs only if they are traced to the same. None where that cannot be known."""
        found = fingerprint(self.sources, self.outputs, with_types=True)
        if not found.is_exact:
            return None
        # A subclass may trace the same nodes in another way.
        return f"{type(self).__qualname__} {self._float} {len(self.inputs)} {found.digest}"

    @cached_property
    def optimised(self) -> Rewritten:
        """The graph that XLA is given."""
        with float_type(self._float):
            return rewritten(FOR_XLA, self.sources, expanded(self.outputs))

    @cached_property
    def for_host(self) -> Rewritten:
        """The graph that NumPy is given."""
        with float_type(self._float):
            return rewritten(FOR_HOST, self.sources, expanded(self.outputs))

    @cached_property
    def host_program(self) -> HostProgram:
        with float_type(self._float):
            return HostProgram(*self.for_host)

    def trace(self, trace: Trace, values: Sequence[Value]) -> tuple[list[Value], Value]:
        """The outputs, and whether every run-time check held."""
        return trace.checked(trace.run, *self.optimised, values)

    def on_host(self, values: Sequence[Any]) -> list[Any]:
        """The outputs, from NumPy, which runs any graph and raises each Op's own errors."""
        return self.host_program(*values, *(variable.container.value for variable in self.shared))
