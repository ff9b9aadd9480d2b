"""Modes that call a user's functions around each node. They run the graph in NumPy, one node at a time."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable

from framework.compat.modes import Mode
from framework.engine import Graph, Shared, apply_updates, compute, kernel, owned

Hook = Callable[[int, Apply, Any], None]


class MonitorMode(Mode):
    """Each hook takes a node's position, the node, and an object whose `inputs` and `outputs` are lists of [value]."""

    def __init__(self, pre_func: Hook | None = None, post_func: Hook | None = None, *rest: Any, **named: Any) -> None:
        self.pre_func, self.post_func = pre_func, post_func


class MonitoredRunner:
    def __init__(
        self,
        mode: MonitorMode,
        name: str | None,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Mapping[Shared, Variable],
    ) -> None:
        self._mode, self._output_count, self._updated = mode, len(outputs), list(updates)
        self._graph = Graph(inputs, [*outputs, *updates.values()])
        self._name = name
        self._kernels: dict[Apply, Callable[..., Any]] = {}

    def __call__(self, values: list[Any]) -> list[Any]:
        graph, positions = self._graph.for_host, count()
        stored = [variable.container.storage[0] for variable in self._graph.shared]
        known = dict(zip(graph.inputs, [*values, *stored], strict=True))
        with np.errstate(all="ignore"):
            results = compute(graph.outputs, known, lambda node, given: self._run(next(positions), node, given))
        results = list(map(owned, results, graph.outputs))
        apply_updates(self._updated, results[self._output_count :])
        return results[: self._output_count]

    def _run(self, position: int, node: Apply, values: list[Any]) -> Sequence[Any]:
        if node not in self._kernels:
            self._kernels[node] = kernel(node.op, node).function
        step = SimpleNamespace(inputs=[[x] for x in values], outputs=[[None] for _ in node.outputs], name=self._name)
        if self._mode.pre_func:
            self._mode.pre_func(position, node, step)
        results = self._kernels[node](*values)
        results = [results] if len(node.outputs) == 1 else results
        step.outputs = [[result] for result in results]
        if self._mode.post_func:
            self._mode.post_func(position, node, step)
        return results


class MismatchError(Exception):
    """A run differs from the one that was recorded."""


class Record:
    """Writes lines to a file, or with `replay` checks them against it."""

    def __init__(self, file_object: Any = None, file_path: str | None = None, replay: bool = False) -> None:
        if file_object is None and file_path is None:
            raise ValueError("A Record needs a file_object or a file_path.")
        self.f = open(str(file_path), "r" if replay else "w") if file_object is None else file_object  # noqa: SIM115
        self.replay = replay

    def handle_line(self, line: str) -> None:
        if not self.replay:
            self.f.write(line)
        elif (recorded := self.f.readline()) not in (line, line.encode()):
            raise MismatchError(f"The record has {recorded!r} where this run has {line!r}.")


class RecordMode(MonitorMode):
    """Records a hash of each node's values, to find where two runs of a program part."""

    def __init__(self, record: Record | None = None, **named: Any) -> None:
        super().__init__(post_func=self._note)
        self.record = record or Record(**{key: named[key] for key in named.keys() - {"optimizer", "linker"}})

    def set_record(self, record: Record) -> None:
        self.record = record

    def _note(self, position: int, node: Apply, step: Any) -> None:
        arrays = (np.asarray(cell[0]) for cell in (*step.inputs, *step.outputs))
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays if array.dtype != object)).hexdigest()
        self.record.handle_line(f"{step.name}, node {position}, {type(node.op).__name__}: {digest}\n")
