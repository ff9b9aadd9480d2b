"""Many steps in one call of XLA, with the state and the data on the device.

Nothing is donated, so the state from before a call survives it. That makes the guards nearly free: a call only notes
whether anything went wrong, and if so it is replayed in halves to find the step, keeping all that came before.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
from framework.engine.run.runner import apply_updates, is_dense_array
from framework.engine.types import Shared, Tensor, Value

_MOST_STEPS = 1024


class Branch(NamedTuple):
    """One kind of step. All branches of a loop give outputs of the same shapes, the cost first."""

    outputs: Sequence[Tensor]
    updates: dict[Shared, Tensor]


@jax.tree_util.register_static
class Shapes(tuple[tuple[int, ...], ...]):
    """The shapes of a step's outputs. JAX keeps them with an executable, so they are known without tracing."""


@dataclass
class Outcome:
    """The flattened `outputs` of each step that was taken. The step after those, if it failed, changed nothing."""

    outputs: np.ndarray
    shapes: Shapes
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
        read = [variable for graph in self._graphs for variable in graph.shared]
        self._variables = list(dict.fromkeys([*self.state, *read]))
        for variable in self._variables:
            if not is_dense_array(variable):
                raise TypeError(
                    f"The model uses {variable}, a shared {variable.type}, which cannot be compiled or saved. "
                    "For noise, use self.rng.normal, .uniform or .bernoulli."
                )
        self._programs: dict[bool, Program] = {}

    def run(self, data: Sequence[Any], rows: np.ndarray, turns: np.ndarray, *, own_rows: bool = False) -> Outcome:
        """A step for each row of `rows`, or for as many as one call holds. `data` comes from `Layout.everywhere`."""
        capacity = min(max(len(data[0]) // rows.shape[1], 1), _MOST_STEPS) if data else _MOST_STEPS
        outputs: list[np.ndarray] = []
        done, left, searching = 0, min(len(rows), capacity), False
        while True:
            count = max(left // 2, 1) if searching else left
            part = slice(done, done + count)
            before = memory.read_all(self._variables)
            state, results, finite, shapes = self._call(before, data, rows[part], turns[part], capacity, own_rows)
            checks_held = results[:, 0].all()
            cost_is_good = np.isfinite(results[:, 1]).all() or not self._finite
            if checks_held and cost_is_good and finite.all():
                memory.write(self.state, state, before)
                outputs.append(results[:, 1:])
                done, left = done + count, left - count
                if not left:
                    return Outcome(np.concatenate(outputs), shapes)
            elif count > 1:
                left, searching = count, True
            else:
                taken = Outcome(np.concatenate([*outputs, results[:0, 1:]]), shapes)
                if not checks_held:
                    return self._on_host(taken, batch_on_host(data, rows[done], own_rows), int(turns[done]))
                spoilt = [variable for variable, ok in zip(self.state, finite, strict=True) if not ok]
                return replace(taken, not_finite=spoilt if cost_is_good else [None])

    def _program(self, own_rows: bool) -> Program:
        if own_rows not in self._programs:
            positions = {variable: position for position, variable in enumerate(self._variables)}
            graphs = tuple(graph.identity for graph in self._graphs)
            wiring = tuple(
                (tuple(map(positions.get, graph.shared)), tuple(map(positions.get, branch.updates)))
                for graph, branch in zip(self._graphs, self._branches, strict=True)
            )
            identity = (graphs, wiring, self._narrow, self._finite, own_rows) if all(graphs) else None
            self._programs[own_rows] = Program(partial(self._body, own_rows), identity, **self._layout.jit_options())
        return self._programs[own_rows]

    def _call(
        self, values: list[Any], data: Sequence[Any], rows: np.ndarray, turns: np.ndarray, capacity: int, own_rows: bool
    ) -> Any:
        # One array for the turns and the rows, padded so that any number of steps runs the same program.
        plan = np.zeros((capacity + 1, rows.shape[1] + 1), "int32" if not data or len(data[0]) < 2**31 else "int64")
        plan[: len(rows), 0], plan[: len(rows), 1:] = turns, rows
        arrays = map(self._layout.everywhere, [np.array(len(rows), "int32"), plan, *values])
        try:
            state, results, finite, shapes = self._program(own_rows)(*arrays, *data)
        except Untraceable as error:
            raise ValueError(
                f"The model cannot be compiled, because {error}. Keep shapes fixed: multiply by a mask instead of "
                f"indexing with one, and give a scan a fixed length. {origin(error.node) if error.node else ''}"
            ) from None
        return state, memory.to_host(results)[: len(rows)], memory.to_host(finite), shapes

    def _on_host(self, taken: Outcome, batch: list[np.ndarray], turn: int) -> Outcome:
        """Repeat a step whose check failed, to hear the Op's own error. A check in a branch not taken has none."""
        branch = self._branches[turn]
        try:
            values = self._graphs[turn].on_host(batch)
        except Exception as error:
            return replace(taken, error=error)
        outputs, state = values[: len(branch.outputs)], values[len(branch.outputs) :]
        named = [(None, outputs[0]), *zip(branch.updates, state, strict=True)]
        if self._finite and (spoilt := [variable for variable, value in named if not np.isfinite(value).all()]):
            return replace(taken, not_finite=spoilt)
        apply_updates(list(branch.updates), state)
        return replace(taken, outputs=np.vstack([taken.outputs, np.concatenate([np.ravel(x) for x in outputs])]))

    def _body(self, own_rows: bool, count: Value, plan: Value, *arrays: Value) -> Any:
        first = list(arrays[: len(self.state)])
        constants = dict(zip(self._variables[len(first) :], arrays[len(first) :], strict=False))
        data = arrays[len(self._variables) :]

        def fetch(i: Value) -> tuple[Value, list[Value]]:
            entry = jax.lax.dynamic_index_in_dim(plan, i, keepdims=False, allow_negative_indices=False)
            return entry[0], [self._layout.batch(values, entry[1:], own_rows) for values in data]

        @jax.jit  # so that it is traced once, for both the width of the results and the loop
        def step(state: list[Value], turn: Value, batch: list[Value]) -> tuple[list[Value], Value, Shapes]:
            branches = [partial(self._branch, index, constants) for index in range(len(self._branches))]
            return branches[0](state, batch) if len(branches) == 1 else jax.lax.switch(turn, branches, state, batch)

        # Each step fetches the next one's batch. Were the rows gathered within the step, XLA would fuse that into the
        # maths, and its rounding would then depend on the size of the store.
        def advance(i: Value, carried: Any) -> Any:
            state, row, _ = step(carried[0], *carried[1])
            results = jax.lax.dynamic_update_index_in_dim(carried[2], row, i, 0, allow_negative_indices=False)
            return state, fetch(i + 1), results

        opening = fetch(np.int32(0))
        _, row, shapes = step.eval_shape(first, *opening)
        empty = jnp.zeros((len(plan), *row.shape), row.dtype)
        last, _, results = jax.lax.fori_loop(np.int32(0), count, advance, (first, opening, empty))
        finite = [
            jnp.all(jnp.isfinite(new) | ~jnp.isfinite(old)) if self._finite and new.dtype.kind == "f" else True
            for old, new in zip(first, last, strict=True)
        ]
        return last, results, jnp.array(finite, bool), shapes

    def _branch(self, turn: int, constants: dict[Shared, Value], state: list[Value], batch: list[Value]) -> Any:
        branch, graph = self._branches[turn], self._graphs[turn]
        values = constants | dict(zip(self.state, state, strict=True))
        trace = Trace(narrow=self._narrow, devices=self._layout.count)
        results, ok = graph.trace(trace, [*batch, *(values[variable] for variable in graph.shared)])
        outputs = results[: len(branch.outputs)]
        for variable, new in zip(branch.updates, results[len(outputs) :], strict=True):
            if new.shape != values[variable].shape:
                raise ValueError(
                    f"An update changes the shape of {variable} from {values[variable].shape} to {new.shape}. State "
                    "must keep its shape, also for a short last batch."
                )
            values[variable] = jnp.asarray(new, values[variable].dtype)
        row = jnp.concatenate([jnp.ravel(value).astype("float64") for value in (ok, *outputs)])
        return [values[variable] for variable in self.state], row, Shapes(output.shape for output in outputs)


def batch_on_host(data: Sequence[Any], rows: np.ndarray, own_rows: bool) -> list[np.ndarray]:
    batch = [(memory.to_host(values) if isinstance(values, jax.Array) else values)[rows] for values in data]
    return [np.concatenate(processes.gathered(part)) for part in batch] if own_rows else batch
