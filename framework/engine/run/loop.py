"""Many steps in one call of XLA, with the state and the data on the device.

Nothing is donated, so the state from before a call survives it. That makes the guards nearly free: a call only notes
whether anything went wrong, and if so it is replayed in halves to find the step, keeping all that came before.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from framework._support.garbage import return_freed_pages
from framework.engine.compile.graph import Graph
from framework.engine.compile.program import Program
from framework.engine.compile.shapes_seen import ShapesSeen
from framework.engine.compile.tracing import Trace, Untraceable, origin
from framework.engine.native import copies
from framework.engine.native.updates import in_one_pass
from framework.engine.run import memory, processes
from framework.engine.run.devices import Layout
from framework.engine.run.finite import is_spoilt, stayed_finite
from framework.engine.run.runner import apply_updates
from framework.engine.types import Shared, Tensor, Value, is_dense_array

# A call's plan of row numbers, and its results, have a fixed size, so that any number of steps runs one program.
_MOST_STEPS, _MOST_PLANNED_ROWS, _MOST_RESULTS = 1024, 1 << 16, 1 << 20
_MUCH_MEMORY = 32 << 20


class Branch(NamedTuple):
    """One kind of step. All branches of a loop give outputs of the same shapes, the cost first."""

    outputs: Sequence[Tensor]
    updates: dict[Shared, Tensor]
    gradients: Sequence[Tensor] = ()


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


class Fetching(NamedTuple):
    """How a program takes a batch from the data, as `Batches` describes it."""

    own_rows: bool
    columns: tuple[tuple[int, int], ...] | None


class Batches(NamedTuple):
    """Batch `i` is `data[field][rows[i]]`. With `own_rows`, each process has only its part of each batch.

    With `columns`, each field takes only its own run of the columns of `rows`.
    """

    data: Sequence[Any]
    rows: np.ndarray
    own_rows: bool = False
    columns: tuple[tuple[int, int], ...] | None = None

    @property
    def fetching(self) -> Fetching:
        return Fetching(self.own_rows, self.columns)

    def capacity(self, layout: Layout) -> int:
        """The most steps in one call. Processes share one program, however many batches a stream has given each."""
        if len(self.rows) == 1 and layout.processes == 1:
            return 1
        return max(min(_MOST_STEPS, _MOST_PLANNED_ROWS // self.rows.shape[1]), 1)

    def require_same_shapes(self) -> None:
        """Processes whose programs were compiled for other shapes would wait for each other for ever."""
        shapes = {
            "the shape of a batch, by field,": [(self.rows.shape[1], *x.shape[1:]) for x in self.data],
            "the number of rows in the store": [len(x) for x in self.data],
        }
        remedy = "Give the Dataset the same batches and the same mem_size= in every process."
        processes.require_same("how they hold the data", shapes, remedy)

    def plan(self, rows: np.ndarray, turns: np.ndarray, capacity: int) -> np.ndarray:
        """One array of each step's turn and rows. It has a spare step, since each step fetches the next one's batch."""
        dtype = "int64" if any(len(x) >= 2**31 for x in self.data) else "int32"
        plan = np.zeros((*rows.shape[:-2], capacity + 1, rows.shape[-1] + 1), dtype)
        plan[..., : turns.shape[-1], 0], plan[..., : turns.shape[-1], 1:] = turns, rows
        return plan

    def on_host(self, index: int) -> list[np.ndarray]:
        fields = _with_rows(self.data, self.rows[index], self.columns)
        batch = [(memory.to_host(x) if isinstance(x, jax.Array) else x)[rows] for x, rows in fields]
        return [np.concatenate(processes.gathered(part)) for part in batch] if self.own_rows else batch


def _with_rows(data: Sequence[Any], rows: Any, columns: Sequence[tuple[int, int]] | None) -> list[tuple[Any, Any]]:
    return [(x, rows if columns is None else rows[slice(*columns[field])]) for field, x in enumerate(data)]


class Loop:
    """With `finite`, a step fails if its cost is not finite, or if it makes a finite variable not so."""

    def __init__(
        self,
        inputs: Sequence[Tensor],
        branches: Sequence[Branch],
        layout: Layout,
        shapes_seen: ShapesSeen,
        *,
        narrow: bool,
        finite: bool,
        is_bfloat16: bool,
    ) -> None:
        self._branches, self._layout, self._narrow, self._finite = branches, layout, narrow, finite
        self._is_bfloat16 = is_bfloat16
        self._graphs = [Graph(inputs, [*branch.outputs, *branch.updates.values()]) for branch in branches]
        self.state = list(dict.fromkeys(variable for branch in branches for variable in branch.updates))
        read = [variable for graph in self._graphs for variable in graph.shared]
        self.variables = list(dict.fromkeys([*self.state, *read]))
        for variable in self.variables:
            if not is_dense_array(variable):
                raise TypeError(
                    f"The model uses {variable}, a shared {variable.type}, which cannot be compiled or saved. "
                    "For noise, use self.rng.normal, .uniform or .bernoulli."
                )
        self._shapes_seen, self.field_count = shapes_seen, len(inputs)
        self._has_fixed_shapes = all(None not in variable.type.shape for variable in self.variables)
        self._programs: dict[Fetching, Program] = {}

    @cached_property
    def identity(self) -> Hashable | None:
        """Equal for two loops only if they compute the same from their `variables`. None where that is not known."""
        positions = {variable: position for position, variable in enumerate(self.variables)}
        graphs = tuple(graph.identity for graph in self._graphs)
        wiring = tuple(
            (tuple(map(positions.get, graph.shared)), tuple(map(positions.get, branch.updates)))
            for graph, branch in zip(self._graphs, self._branches, strict=True)
        )
        return (graphs, wiring, self._narrow, self._finite, self._is_bfloat16) if all(graphs) else None

    def run(self, batches: Batches, start: int, turns: np.ndarray) -> Outcome:
        """A step for each of `turns`, from the batch `start` on, or as many as one call holds."""
        outputs: list[np.ndarray] = []
        done, left, searching = 0, min(len(turns), batches.capacity(self._layout)), False
        if self._layout.processes > 1:
            left = min(processes.meet("train" if self._finite else "score the model", left))
        while True:
            count = max(left // 2, 1) if searching else left
            before = memory.read_all(self.variables)
            state, results, finite, shapes = self._call(batches, start + done, turns[done : done + count], before)
            checks_held = results[:, 0].all()
            cost_is_good = not self._finite or np.isfinite(results[:, 1]).all()
            if checks_held and cost_is_good and finite:
                memory.write(self.state, state, before)
                outputs.append(results[:, 1:])
                done, left = done + len(results), left - len(results)
                if not left:
                    return Outcome(np.concatenate(outputs), shapes)
            elif count > 1:
                left, searching = count, True
            else:
                taken = Outcome(np.concatenate([*outputs, results[:0, 1:]]), shapes)
                if not checks_held:
                    return self._on_host(taken, batches.on_host(start + done), int(turns[done]))
                spoilt = [
                    variable for variable, *change in zip(self.state, before, state, strict=False) if is_spoilt(*change)
                ]
                return replace(taken, not_finite=spoilt if cost_is_good else [None])

    def start_compiling(self, batches: Batches) -> None:
        arguments = self._arguments(batches, 0, np.zeros(1, int), memory.read_all(self.variables))
        self._program(batches.fetching).start_compiling(*arguments)

    def _program(self, fetching: Fetching) -> Program:
        if fetching not in self._programs:
            body, identity = partial(self._guarded_steps, fetching), self.identity and (self.identity, fetching)
            shardings = self._layout.jit_options()
            self._programs[fetching] = Program(body, identity, self._shapes_seen, is_training=True, **shardings)
        return self._programs[fetching]

    def _arguments(self, batches: Batches, start: int, turns: np.ndarray, values: list[Any]) -> list[Any]:
        plan = batches.plan(batches.rows[start : start + len(turns)], turns, batches.capacity(self._layout))
        count, layout = np.array(len(turns), "int32"), self._layout
        if layout.count == 1:
            return [count, plan, *values, *batches.data]
        return [layout.everywhere(count), layout.everywhere(plan), *layout.variables(self.variables), *batches.data]

    def _call(self, batches: Batches, start: int, turns: np.ndarray, values: list[Any]) -> Any:
        arguments = self._arguments(batches, start, turns, values)
        varying = [arguments[1], *batches.data] if self._has_fixed_shapes else None
        program = self._program(batches.fetching)
        try:
            compiled = program.ready_for(arguments, varying)  # first, since compiling may fail in one process alone
            if self._layout.processes > 1:
                batches.require_same_shapes()
            if len(turns) > 1 and compiled.host_bytes > _MUCH_MEMORY:  # a single step is too short to pay for this
                return_freed_pages()
            state, results, shapes, finite = compiled.run(arguments)
        except Untraceable as error:
            raise ValueError(
                f"The model cannot be compiled, because {error}. Keep shapes fixed: multiply by a mask instead of "
                f"indexing with one, and give a scan a fixed length. {origin(error.node) if error.node else ''}"
            ) from None
        return state, np.asarray(results)[: len(turns)], np.asarray(finite), shapes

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

    def _guarded_steps(self, fetching: Fetching, count: Value, plan: Value, *arrays: Value) -> Any:
        """What `steps` gives, and whether the state stayed finite."""
        first, others, mesh = arrays[: len(self.state)], arrays[len(self.state) :], self._layout.mesh
        last, results, shapes = self.steps(fetching, count, plan, *copies.writable(Trace(mesh=mesh), first), *others)
        return last, results, shapes, stayed_finite(first, last, mesh) if self._finite else jnp.array(True)

    def steps(self, fetching: Fetching, count: Value, plan: Value, *arrays: Value) -> Any:
        """Traced by JAX: `count` steps of a plan, from the values of `variables` and then the data.

        Gives the last state, a row of results for each step, and the outputs' shapes.
        """
        first = list(arrays[: len(self.state)])
        constants = dict(zip(self.variables[len(first) :], arrays[len(first) :], strict=False))
        data = arrays[len(self.variables) :]

        def fetch(i: Value) -> tuple[Value, list[Value]]:
            entry = jax.lax.dynamic_index_in_dim(plan, i, keepdims=False, allow_negative_indices=False)
            fields = _with_rows(data, entry[1:], fetching.columns)
            return entry[0], [self._layout.batch(values, rows, fetching.own_rows) for values, rows in fields]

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
        empty = jnp.zeros((min(len(plan), max(_MOST_RESULTS // row.size, 1)), row.size), row.dtype)
        count = jnp.minimum(count, len(empty))
        last, _, results = jax.lax.fori_loop(np.int32(0), count, advance, (first, opening, empty))
        return last, results, shapes

    def _branch(self, turn: int, constants: dict[Shared, Value], state: list[Value], batch: list[Value]) -> Any:
        branch, graph = self._branches[turn], self._graphs[turn]
        values = constants | dict(zip(self.state, state, strict=True))
        trace = Trace(narrow=self._narrow, mesh=self._layout.mesh, is_bfloat16=self._is_bfloat16)
        results, ok = _traced(
            trace, graph, list(branch.updates), [*batch, *(values[shared] for shared in graph.shared)]
        )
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


def _traced(
    trace: Trace, graph: Graph, updated: Sequence[Shared], values: Sequence[Value]
) -> tuple[list[Value], Value]:
    """As `graph.trace`, for a graph whose last outputs are the new values of `updated`."""
    inputs, outputs = graph.optimised.inputs, graph.optimised.outputs
    known, ok = trace.checked(trace.all_values, inputs, outputs, values)
    own = dict(zip(graph.sources, inputs, strict=True))
    olds = [None] * (len(outputs) - len(updated)) + list(map(own.get, updated))
    in_place = in_one_pass(trace, known, {old: new for old, new in zip(olds, outputs, strict=True) if old is not None})
    return [in_place.get(old, known[new]) for old, new in zip(olds, outputs, strict=True)], ok
