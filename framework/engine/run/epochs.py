"""Many whole epochs in one call of XLA: several loops in turn, such as full batches, a short one, and validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.programs.jitted import Jitted
from framework.engine.programs.key import Computation
from framework.engine.run import memory
from framework.engine.run.finite import stayed_finite
from framework.engine.run.loop import Batches, Loop, Outcome
from framework.engine.run.steps import Fetching, Steps
from framework.engine.types import Shared, Value

# The plans and the results of a call have fixed sizes, so that any number of epochs runs one program.
_MOST_EPOCHS = 512
_MOST_PLANNED_ROWS = 1 << 18
_MOST_RESULTS = 1 << 22


class Part(NamedTuple):
    """One loop's share of each epoch. The rows of `batches`, and `turns`, have a first axis for the epochs."""

    batches: Batches
    turns: np.ndarray


class EpochsLoop:
    """Takes exactly the steps that its loops would take one call at a time.

    Args:
        loops: In the order in which an epoch runs them.
        fetching: How each of them takes its batches.
        watched: Variables whose value at the end of each epoch is wanted.
        until: A boolean variable. The epoch that leaves it true is the call's last.
    """

    def __init__(
        self,
        loops: Sequence[Loop],
        fetching: Sequence[Fetching],
        watched: Sequence[Shared],
        until: Shared | None = None,
    ) -> None:
        self._state = list(dict.fromkeys(variable for loop in loops for variable in loop.state))
        self._variables = list(dict.fromkeys([*self._state, *(v for loop in loops for v in loop.variables), *watched]))
        position = {variable: index for index, variable in enumerate(self._variables)}
        stages = [
            _Stage(loop.steps(how), tuple(position[variable] for variable in loop.variables), loop.field_count)
            for loop, how in zip(loops, fetching, strict=True)
        ]
        epochs = _Epochs(
            stages=tuple(stages),
            state_count=len(self._state),
            variable_count=len(self._variables),
            watched=tuple(position[variable] for variable in watched),
            until=None if until is None else self._state.index(until),
        )
        self._jitted = Jitted(epochs)

    @staticmethod
    def capacity(rows_per_epoch: int) -> int:
        """The most epochs in one call."""
        return min(_MOST_EPOCHS, _MOST_PLANNED_ROWS // rows_per_epoch)

    def run(self, parts: Sequence[Part], capacity: int) -> tuple[list[Outcome], list[np.ndarray]] | None:
        """Each part's outputs and each watched value, by epoch, for as many epochs as one call holds.

        None, with nothing changed, if a check failed or a value was not finite: the loops alone then find where.
        """
        epochs, plans = len(parts[0].turns), []
        for batches, turns in parts:
            plan = batches.plan(batches.rows, turns, turns.shape[1])
            plans.append(np.concatenate([plan, np.zeros((capacity - epochs, *plan.shape[1:]), plan.dtype)]))
        counts = np.array([epochs, *(turns.shape[1] for _, turns in parts)], "int32")
        before = memory.read_all(self._variables)
        data = [field for batches, _ in parts for field in batches.data]
        taken, state, results, watched, finite, shapes = self._jitted(counts, *plans, *before, *data)
        epochs = int(memory.to_host(taken))
        results = [memory.to_host(rows)[:epochs, :steps] for rows, steps in zip(results, counts[1:], strict=True)]
        is_whole = [rows.shape[1] for rows in results] == counts[1:].tolist()
        is_good = all(rows[..., 0].all() and np.isfinite(rows[..., 1]).all() for rows in results)
        if not (is_whole and is_good and memory.to_host(finite)):
            return None
        memory.write(self._state, state, before)
        outcomes = [Outcome(rows[..., 1:], own) for rows, own in zip(results, shapes, strict=True)]
        return outcomes, [memory.to_host(values)[:epochs] for values in watched]


class _Stage(NamedTuple):
    """One loop's steps, the positions of its variables among those of all the loops, and its number of fields."""

    steps: Steps
    positions: tuple[int, ...]
    field_count: int


@dataclass(frozen=True, eq=False)
class _Epochs(Computation):
    """Takes the counts of epochs and of each stage's steps, each stage's plan, the variables, and each stage's data.

    `watched` and `until` are positions among the variables, of which the state comes first.
    """

    is_training = True

    stages: tuple[_Stage, ...]
    state_count: int
    variable_count: int
    watched: tuple[int, ...]
    until: int | None

    def trace(self, *arrays: Value) -> Any:
        remaining = iter(arrays)
        counts = next(remaining)
        plans = [next(remaining) for _ in self.stages]
        first = [next(remaining) for _ in range(self.variable_count)]
        data = [[next(remaining) for _ in range(stage.field_count)] for stage in self.stages]

        @jax.jit  # so that it is traced once, for both the shapes of the records and the loop
        def epoch(index: Value, state: list[Value]) -> Any:
            values = [*state, *first[self.state_count :]]
            results, shapes = [], []
            # The counts are arguments. Were a loop known to take one step, XLA would unroll it and round otherwise.
            for count, stage, plan, fields in zip(counts[1:], self.stages, plans, data, strict=True):
                own_values = [values[position] for position in stage.positions]
                last, rows, own_shapes = stage.steps.take(count, plan[index], *own_values, *fields)
                for position, value in zip(stage.positions[: len(last)], last, strict=True):
                    values[position] = value
                results.append(rows)
                shapes.append(own_shapes)
            watched = [values[position] for position in self.watched]
            return values[: self.state_count], (results, watched), shapes

        def advance(carried: Any) -> Any:
            index, state, records = carried
            state, record, _ = epoch(index, state)
            return index + 1, state, jax.tree.map(lambda kept, new: kept.at[index].set(new), records, record)

        def goes_on(carried: Any) -> Value:
            index, state, _ = carried
            is_due = index < jnp.minimum(counts[0], epochs)
            return is_due if self.until is None else is_due & ((index == 0) | ~state[self.until])

        opening = first[: self.state_count]
        _, record, shapes = epoch.eval_shape(np.int32(0), opening)
        epochs = min(len(plans[0]), max(_MOST_RESULTS // sum(rows.size for rows in record[0]), 1))
        empty = jax.tree.map(lambda one: jnp.zeros((epochs, *one.shape), one.dtype), record)
        taken, last, (results, watched) = jax.lax.while_loop(goes_on, advance, (np.int32(0), opening, empty))
        return taken, last, results, watched, stayed_finite(opening, last), shapes
