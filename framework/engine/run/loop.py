"""Many steps in one call of XLA, with the state and the data on the device.

Nothing is donated, so the state from before a call survives it. That makes the guards nearly free: a call only notes
whether anything went wrong, and if so it is replayed in halves to find the step, keeping all that came before.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.compile.graph import Graph
from framework.engine.compile.program import Program
from framework.engine.compile.tracing import Trace, Untraceable, origin
from framework.engine.run import memory, processes
from framework.engine.run.devices import Layout
from framework.engine.run.runner import apply_updates
from framework.engine.types import Shared, Tensor, Value

_MOST_STEPS = 1024


class Branch(NamedTuple):
    """One kind of step. All branches of a loop give outputs of the same shapes, the cost first."""

    outputs: Sequence[Tensor]
    updates: dict[Shared, Tensor]


@dataclass
class Outcome:
    """The flattened `outputs` of each step that was taken. The step after those, if it failed, changed nothing."""

    outputs: np.ndarray
    error: Exception | None = None
    not_finite: list[Shared | None] = field(default_factory=list)  # None stands for the cost


class Loop:
    """With `finite`, a step fails if its cost is not finite, or if it makes a finite variable not so."""

    def __init__(
        self, inputs: Sequence[Tensor], branches: Sequence[Branch], layout: Layout, *, narrow: bool, finite: bool
    ) -> None:
        self._branches, self._layout, self._narrow, self._finite = branches, layout, narrow, finite
        self._graphs = [Graph(inputs, [*branch.outputs, *branch.updates.values()]) for branch in branches]
        self.state = list(dict.fromkeys(variable for branch in branches for variable in branch.updates))
        read = dict.fromkeys(variable for graph in self._graphs for variable in graph.shared)
        self._constants = [variable for variable in read if variable not in set(self.state)]
        for variable in (*self.state, *self._constants):
            if not hasattr(variable.type, "broadcastable"):
                raise TypeError(
                    f"The model uses {variable}, a shared {variable.type}, which cannot be compiled or saved. "
                    "For noise, use self.rng.normal, .uniform or .bernoulli."
                )
        self._programs = {own: Program(partial(self._body, own), **layout.jit_options()) for own in (False, True)}
        self.shapes: list[tuple[int, ...]] = []

    def run(self, data: Sequence[Any], rows: np.ndarray, turns: np.ndarray, *, own_rows: bool = False) -> Outcome:
        """A step for each row of `rows`, or for as many as one call holds. `data` comes from `Layout.everywhere`."""
        room = min(max(len(data[0]) // rows.shape[1], 1), _MOST_STEPS) if data else _MOST_STEPS
        outputs: list[np.ndarray] = []
        done, size, searching = 0, min(len(rows), room), False
        while True:
            count = max(size // 2, 1) if searching else size
            part = slice(done, done + count)
            state, results, finite = self._call(data, rows[part], turns[part], room, own_rows)
            checked, costs = results[:, 0].all(), np.isfinite(results[:, 1]).all() or not self._finite
            if checked and costs and finite.all():
                memory.write(self.state, list(state))
                outputs.append(results[:, 1:])
                done, size = done + count, size - count
                if not size:
                    return Outcome(np.concatenate(outputs))
            elif count > 1:
                size, searching = count, True
            else:
                taken = np.concatenate([*outputs, results[:0, 1:]])
                if not checked:
                    return self._on_host(taken, data, rows[done], int(turns[done]), own_rows)
                spoilt = [variable for variable, ok in zip(self.state, finite, strict=True) if not ok]
                return Outcome(taken, not_finite=spoilt if costs else [None])

    def _call(self, data: Sequence[Any], rows: np.ndarray, turns: np.ndarray, room: int, own_rows: bool) -> Any:
        # One array for both, padded so that any number of steps runs the same program.
        plan = np.zeros((room + 1, rows.shape[1] + 1), "int32" if not data or len(data[0]) < 2**31 else "int64")
        plan[: len(rows), 0], plan[: len(rows), 1:] = turns, rows
        arrays = [np.array(len(rows), "int32"), plan, *map(memory.read, self.state), *map(memory.read, self._constants)]
        try:
            state, results, finite = self._programs[own_rows](*map(self._layout.everywhere, arrays), *data)
        except Untraceable as error:
            raise ValueError(
                f"The model cannot be compiled, because {error}. Keep shapes fixed: multiply by a mask instead of "
                f"indexing with one, and give a scan a fixed length. {origin(error.node) if error.node else ''}"
            ) from None
        return state, memory.to_host(results)[: len(rows)], memory.to_host(finite)

    def _on_host(self, taken: np.ndarray, data: Sequence[Any], rows: np.ndarray, turn: int, own_rows: bool) -> Outcome:
        """Repeat a step whose check failed, to hear the Op's own error. A check in a branch not taken has none."""
        branch = self._branches[turn]
        try:
            values = self._graphs[turn].on_host(batch_on_host(data, rows, own_rows))
        except Exception as error:
            return Outcome(taken, error)
        outputs, state = values[: len(branch.outputs)], values[len(branch.outputs) :]
        named = [(None, outputs[0]), *zip(branch.updates, state, strict=True)]
        if self._finite and (spoilt := [variable for variable, value in named if not np.isfinite(value).all()]):
            return Outcome(taken, not_finite=spoilt)
        apply_updates(list(branch.updates), state)
        return Outcome(np.concatenate([taken, np.concatenate([np.ravel(value) for value in outputs])[None]]))

    def _body(self, own_rows: bool, count: Value, plan: Value, *arrays: Value) -> Any:
        first = list(arrays[: len(self.state)])
        constants = dict(zip(self._constants, arrays[len(first) :], strict=False))
        data = arrays[len(first) + len(constants) :]

        def fetch(i: Value) -> tuple[Value, list[Value]]:
            entry = jax.lax.dynamic_index_in_dim(plan, i, keepdims=False, allow_negative_indices=False)
            return entry[0], [self._layout.batch(values, entry[1:], own_rows) for values in data]

        @jax.jit  # so that it is traced once, for both the width of the results and the loop
        def step(state: list[Value], turn: Value, batch: list[Value]) -> tuple[list[Value], Value]:
            branches = [partial(self._branch, index, constants) for index in range(len(self._branches))]
            return branches[0](state, batch) if len(branches) == 1 else jax.lax.switch(turn, branches, state, batch)

        # Each step fetches the next one's batch. Were the rows gathered within the step, XLA would fuse that into the
        # maths, and its rounding would then depend on the size of the store.
        def advance(i: Value, carried: Any) -> Any:
            state, row = step(carried[0], *carried[1])
            results = jax.lax.dynamic_update_index_in_dim(carried[2], row, i, 0, allow_negative_indices=False)
            return state, fetch(i + 1), results

        opening = fetch(np.int32(0))
        row = step.eval_shape(first, *opening)[1]
        empty = jnp.zeros((len(plan), *row.shape), row.dtype)
        last, _, results = jax.lax.fori_loop(np.int32(0), count, advance, (first, opening, empty))
        finite = [
            jnp.all(jnp.isfinite(new) | ~jnp.isfinite(old)) if self._finite and new.dtype.kind == "f" else True
            for old, new in zip(first, last, strict=True)
        ]
        return last, results, jnp.array(finite, bool)

    def _branch(self, turn: int, constants: dict[Shared, Value], state: list[Value], batch: list[Value]) -> Any:
        branch, graph = self._branches[turn], self._graphs[turn]
        values = constants | dict(zip(self.state, state, strict=True))
        trace = Trace(narrow=self._narrow, devices=self._layout.count)
        results, ok = graph.trace(trace, [*batch, *(values[variable] for variable in graph.shared)])
        outputs = results[: len(branch.outputs)]
        self.shapes = [output.shape for output in outputs]
        for variable, new in zip(branch.updates, results[len(outputs) :], strict=True):
            if new.shape != values[variable].shape:
                raise ValueError(
                    f"An update changes the shape of {variable} from {values[variable].shape} to {new.shape}. State "
                    "must keep its shape, also for a short last batch."
                )
            values[variable] = jnp.asarray(new, values[variable].dtype)
        row = jnp.concatenate([jnp.ravel(value).astype("float64") for value in (ok, *outputs)])
        return [values[variable] for variable in self.state], row

    def unflattened(self, outputs: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        return [part.reshape(shape) for part, shape in zip(np.split(outputs, ends[:-1]), self.shapes, strict=True)]


def batch_on_host(data: Sequence[Any], rows: np.ndarray, own_rows: bool) -> list[np.ndarray]:
    batch = [(memory.to_host(values) if isinstance(values, jax.Array) else values)[rows] for values in data]
    return [np.concatenate(processes.gathered(part)) for part in batch] if own_rows else batch
