"""When what was made by tracing a model must be made again.

The rule: trace again after any edit to what the model's layers hold, and after anything else has traced the model for
the first time. Programs are found by their graph's fingerprint, so if the graph is the same, nothing is compiled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from framework.engine import BUILDING, float_type
from framework.layers.core.snapshot import Snapshot
from framework.layers.core.tree import CONTAINERS, Node, attributes, contents, core_of, is_member, layers_in

# While a model is traced: each layer whose attributes are read, and each value that is read, by id.
reads: ContextVar[dict[int, Any] | None] = ContextVar("reads", default=None)


class Traced:
    """Knows whether something that is made inside `tracing` still stands for the model."""

    def __init__(self, model: Node) -> None:
        self._model, self._traces = model, core_of(model).traces
        self._revision: int | None = None

    def is_current(self) -> bool:
        traces = self._traces
        if (snapshot := traces.snapshot) and not snapshot.is_current():
            with BUILDING:  # the edit may be another thread's tracing, which then takes a new snapshot
                if traces.snapshot and not traces.snapshot.is_current():
                    traces.outdate()
        return self._revision == traces.revision

    @contextmanager
    def tracing(self, *, is_first: bool) -> Iterator[None]:
        """What `forward` itself assigns in here, such as a tensor kept for inspection, is no edit.

        A trace that `is_first` of its kind may see a new value of a global, so all others are repeated after it.
        """
        traces = self._traces
        with float_type(core_of(self._model).origin.dtype):
            self.is_current()  # takes note of any edit so far
            if is_first:
                outdate(self._model)
            values_read = traces.reads
            token = reads.set(values_read)
            try:
                yield
            finally:
                reads.reset(token)
            traces.reads, traces.snapshot = values_read, _snapshot(self._model, list(values_read.values()))
            self._revision = traces.revision


def outdate(model: Node) -> None:
    """Have everything that was made from this model, or from a model inside it, traced again before its next use."""
    with BUILDING:
        for layer in layers_in(model).values():
            core_of(layer).traces.outdate()


def _snapshot(model: Node, values_read: list[Any]) -> Snapshot:
    """The tree's structure, and in depth only what was read: a log or a vocabulary costs nothing until it is used."""
    structure: list[Any] = []
    for layer in [*layers_in(model).values(), *(value for value in values_read if isinstance(value, Node))]:
        structure += [attributes(layer), core_of(layer).params, core_of(layer).freezes, core_of(layer).switches]
        containers = [value for _, value in contents(layer) if isinstance(value, CONTAINERS)]
        structure += [box for box in containers if any(map(is_member, box.values() if isinstance(box, dict) else box))]
    return Snapshot(structure, values_read, stop_at=Node)
