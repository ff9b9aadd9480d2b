"""Many steps in one call of XLA, with the state and the data on the device.

Nothing is donated, so the state from before a call survives it. That makes the guards nearly free: a call only notes
whether anything went wrong, and if so it is replayed in halves to find the step, keeping all that came before.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from framework._support.garbage import return_freed_pages
from framework.engine.cluster import processes
from framework.engine.graph.graph import Graph
from framework.engine.graph.tracing import Untraceable, origin
from framework.engine.programs import operations
from framework.engine.programs.jitted import Jitted
from framework.engine.programs.shapes_seen import ShapesSeen
from framework.engine.run import memory
from framework.engine.run.devices import Layout
from framework.engine.run.finite import is_spoilt
from framework.engine.run.runner import apply_updates
from framework.engine.run.steps import Fetching, Shapes, Steps, WiredGraph
from framework.engine.types import Shared, Tensor, is_dense_array

# A call's plan of row numbers has a fixed size, so that any number of steps runs one program.
_MOST_STEPS = 1024
_MOST_PLANNED_ROWS = 1 << 16
_MUCH_MEMORY = 32 << 20


class Branch(NamedTuple):
    """One kind of step. All branches of a loop give outputs of the same shapes, the cost first."""

    outputs: Sequence[Tensor]
    updates: dict[Shared, Tensor]


@dataclass
class Outcome:
    """The flattened `outputs` of each step that was taken. The step after those, if it failed, changed nothing."""

    outputs: np.ndarray
    shapes: Shapes
    error: Exception | None = None
    not_finite: list[Shared | None] = field(default_factory=list)  # None stands for the cost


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
        fields = self.fetching.rows_by_field(self.data, self.rows[index])
        batch = [(memory.to_host(x) if isinstance(x, jax.Array) else x)[rows] for x, rows in fields]
        return [np.concatenate(processes.gathered(part)) for part in batch] if self.own_rows else batch


class Loop:
    """Runs steps, and keeps their results in the shared variables. `Steps` is what it has XLA compute.

    Args:
        inputs: The fields of a batch.
        branches: The kinds of step.
        layout: The devices.
        shapes_seen: Those of the model.
        narrow: Compute float64 as float32.
        finite: Have a step fail if its cost is not finite, or if it makes a finite variable not so.
        is_bfloat16: As for `Trace`.

    Attributes:
        state: The variables that steps write.
        variables: Those, and then the ones that steps only read.
    """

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
        self._layout = layout
        self._narrow = narrow
        self._finite = finite
        self._is_bfloat16 = is_bfloat16
        self._shapes_seen = shapes_seen
        self.field_count = len(inputs)

        graphs = [Graph(inputs, [*branch.outputs, *branch.updates.values()]) for branch in branches]
        self.state = list(dict.fromkeys(variable for branch in branches for variable in branch.updates))
        read = [variable for graph in graphs for variable in graph.shared]
        self.variables = list(dict.fromkeys([*self.state, *read]))
        for variable in self.variables:
            if not is_dense_array(variable):
                raise TypeError(
                    f"The model uses {variable}, a shared {variable.type}, which cannot be compiled or saved. "
                    "For noise, use self.rng.normal, .uniform or .bernoulli."
                )
        self._has_fixed_shapes = all(None not in variable.type.shape for variable in self.variables)

        position = {variable: index for index, variable in enumerate(self.variables)}
        self._branches = tuple(
            WiredGraph(graph, tuple(position[x] for x in graph.shared), tuple(position[x] for x in branch.updates))
            for graph, branch in zip(graphs, branches, strict=True)
        )
        self._variants: dict[Fetching, Jitted] = {}

    @cached_property
    def identity(self) -> str | None:
        """Equal for two loops only if they compute the same from their `variables`. None where that is not known."""
        return self.steps(Fetching(own_rows=False, columns=None)).digest

    def steps(self, fetching: Fetching) -> Steps:
        """What a call computes, for batches that are fetched in this way."""
        return Steps(
            branches=self._branches,
            state_count=len(self.state),
            variable_count=len(self.variables),
            fetching=fetching,
            layout=self._layout,
            narrow=self._narrow,
            is_bfloat16=self._is_bfloat16,
            is_guarded=self._finite,
            names=tuple(map(str, self.variables)),
        )

    def run(self, batches: Batches, start: int, turns: np.ndarray) -> Outcome:
        """A step for each of `turns`, from the batch `start` on, or as many as one call holds."""
        outputs: list[np.ndarray] = []
        done = 0
        left = min(len(turns), batches.capacity(self._layout))
        searching = False  # true once one of the steps that are left is known to fail
        if self._layout.processes > 1:
            left = min(processes.meet("train" if self._finite else "score the model", left))
        while True:
            count = max(left // 2, 1) if searching else left
            before = memory.read_all(self.variables)
            state, results, finite, shapes = self._call(batches, start + done, turns[done : done + count], before)
            checks, costs = results[:, :2].T.tolist()  # for a single step, NumPy's reductions would take longer
            checks_held = all(checks)
            cost_is_good = not self._finite or all(map(math.isfinite, costs))
            if checks_held and cost_is_good and finite:
                memory.write(self.state, state, before)
                outputs.append(results[:, 1:])
                done, left = done + len(results), left - len(results)
                if not left:
                    return Outcome(outputs[0] if len(outputs) == 1 else np.concatenate(outputs), shapes)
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
        """Have the program for such batches compiled in the background."""
        arguments = self._arguments(batches, 0, np.zeros(1, int), memory.read_all(self.variables))
        self._jitted(batches.fetching).start_compiling(*arguments)

    @property
    def seconds_compiling(self) -> float:
        """How long calls have waited for their programs to be traced and compiled, or read from the cache."""
        return sum(jitted.seconds_compiling for jitted in self._variants.values())

    def without_kernel(self, batches: Batches) -> list[str]:
        """The heavy operations of a step on such batches that have no native kernel."""
        arguments = self._arguments(batches, 0, np.zeros(1, int), memory.read_all(self.variables))
        return operations.without_kernel(self.steps(batches.fetching), arguments)

    def _jitted(self, fetching: Fetching) -> Jitted:
        if fetching not in self._variants:
            self._variants[fetching] = Jitted(self.steps(fetching), self._shapes_seen)
        return self._variants[fetching]

    def _arguments(self, batches: Batches, start: int, turns: np.ndarray, values: list[Any]) -> list[Any]:
        layout = self._layout
        rows = batches.rows[start : start + len(turns)]
        if layout.count == 1 and len(batches.rows) == 1 and all(type(x) is np.ndarray for x in batches.data):
            return [*_one_step_plan(tuple(rows[0].tolist()), int(turns[0])), *values, *batches.data]
        plan = batches.plan(rows, turns, batches.capacity(layout))
        count = np.array(len(turns), "int32")
        if layout.count == 1:
            return [count, plan, *values, *batches.data]
        return [layout.everywhere(count), layout.everywhere(plan), *layout.variables(self.variables), *batches.data]

    def _call(self, batches: Batches, start: int, turns: np.ndarray, values: list[Any]) -> Any:
        arguments = self._arguments(batches, start, turns, values)
        varying = [arguments[1], *batches.data] if self._has_fixed_shapes else None
        try:
            # This comes first, since compiling may fail in one process alone.
            program = self._jitted(batches.fetching).program_for(arguments, varying)
            if self._layout.processes > 1:
                batches.require_same_shapes()
            if len(turns) > 1 and program.host_bytes > _MUCH_MEMORY:  # a single step is too short to pay for this
                return_freed_pages()
            state, results, shapes, finite = program.run(arguments)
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
            values = branch.graph.on_host(batch)
        except Exception as error:
            return replace(taken, error=error)
        updated = [self.variables[position] for position in branch.writes]
        outputs = values[: len(values) - len(updated)]
        state = values[len(outputs) :]
        named = [(None, outputs[0]), *zip(updated, state, strict=True)]
        if self._finite and (spoilt := [variable for variable, value in named if not np.isfinite(value).all()]):
            return replace(taken, not_finite=spoilt)
        apply_updates(updated, state)
        return replace(taken, outputs=np.vstack([taken.outputs, np.concatenate([np.ravel(x) for x in outputs])]))


@lru_cache(maxsize=16)
def _one_step_plan(rows: tuple[int, ...], turn: int) -> list[Any]:
    """The count and the plan for a batch that the user has given. They stay on the device, since such steps repeat."""
    plan = Batches((), np.array([rows])).plan(np.array([rows]), np.array([turn]), capacity=1)
    return [memory.to_device(memory.place(x)) for x in (np.array(1, "int32"), plan)]
