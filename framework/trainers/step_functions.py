"""The training function and the testing function: a step's graph, run in the compiled loop over windows of batches."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.graph.traversal import graph_inputs

from framework.datasets import Dataset, Window
from framework.engine import (
    Batches,
    Branch,
    Layout,
    Loop,
    Outcome,
    Shared,
    Tensor,
    expanded,
    fingerprint,
    float_type,
    memory,
    processes,
    with_default_updates,
    with_known,
)
from framework.layers import core_of
from framework.model import Figure, ForwardPass
from framework.trainers.failures import FailedBatch
from framework.trainers.pacing import Pace
from framework.trainers.repetition import Repetition
from framework.trainers.step import Step, size_figures
from framework.trainers.totals import Totals, sum_in_order


class StepFunction:
    """Runs steps in the compiled loop, and turns their outputs into figures.

    Each step takes one of the `branches`, whose outputs are those of `_outputs`.
    """

    def __init__(
        self,
        forward: ForwardPass,
        figures: dict[str, Figure],
        branches: Sequence[Branch],
        layout: Layout,
        *,
        is_guarded: bool,
    ) -> None:
        self.forward = forward
        self.figures = figures
        self.layout = layout
        self.pace = Pace()
        self._branches = branches
        self._names = list(figures)
        self._summed_outputs = 1 + sum(len(figure.sums) for figure in figures.values() if not figure.gathers)
        self._turns = np.zeros(1, int)  # the branch of each step in a round
        self._open_window: Batches | None = None
        self._is_compiling = False

        reached = set(graph_inputs([x for branch in branches for x in (*branch.outputs, *branch.updates.values())]))
        self._inputs = {name: variable for name, variable in forward.inputs.items() if variable in reached}
        self.loop = Loop(
            list(self._inputs.values()),
            branches,
            layout,
            core_of(forward.model).traces.shapes_seen,
            narrow=forward.model.dtype == "float32",
            finite=is_guarded,
            is_bfloat16=forward.is_bfloat16,
        )

    @cached_property
    def digest(self) -> str:
        """A hash of all that a step computes. It holds only within one release."""
        results = [x for branch in self._branches for x in (*branch.outputs, *branch.updates.values())]
        return fingerprint([], results).digest

    def batches(self, window: Window) -> Batches:
        """The window as the loop takes it."""
        data = [self.layout.data(window.data[name]) for name in self._inputs]
        columns = tuple(map(window.columns_of, self._inputs)) if window.columns else None
        return Batches(data, window.rows, window.shared and self.layout.processes > 1, columns)

    def windows(self, data: Dataset, batch_size: int, **which: Any) -> Any:
        """This process's share of an epoch. `which` is the `seed`, `epoch` and `start` of `Dataset.windows`."""
        return data.windows(batch_size, share=(self.layout.rank, self.layout.processes), **which)

    def turns(self, steps: np.ndarray) -> np.ndarray:
        """The branch that each of these steps takes."""
        return self._turns[steps % len(self._turns)]

    def start_compiling(self, data: Dataset, batch_size: int) -> None:
        """Have the programs for the full batches and for the short one compiled in the background."""
        if self._is_compiling or not data.is_on_device:  # else its windows would have to be read
            return
        self._is_compiling = True
        for window in data.windows(batch_size, seed=None):
            with suppress(Exception):  # raised again, in its place in the run, by the step that needs this program
                self.loop.start_compiling(self.batches(window))

    def undoer(self) -> Callable[[], None]:
        """A function that takes back all steps from now on."""
        # A step puts new arrays in the variables and leaves the old ones alone, so nothing needs copying.
        return partial(memory.write, self.loop.state, memory.read_all(self.loop.state))

    def added(self, totals: Totals, outcome: Outcome) -> Totals:
        """`totals` with the steps of one call."""
        steps, gathered = self._split(outcome)
        return totals.plus(self._names, outcome.shapes[: self._summed_outputs], steps, gathered)

    def totals_by_epoch(self, outcomes: Sequence[Outcome]) -> list[Totals]:
        """From the outcomes of many epochs at once, whose outputs have a first axis for the epochs."""
        steps, gathered = zip(*map(self._split, outcomes), strict=True)
        shapes = outcomes[0].shapes[: self._summed_outputs]
        return [
            Totals(self._names, shapes, sums, [[rows[epoch] for rows in piece] for piece in gathered])
            for epoch, sums in enumerate(sum_in_order(np.concatenate(steps, axis=1)))
        ]

    def finish(self, totals: Totals, only: Collection[str] | None = None) -> dict[str, float]:
        """The figures, from their sums. With `only`, just those of them, which must not gather rows."""
        wanted = [name for name in self.figures if only is None or name in only]
        if totals.names != self._names or len(totals.shapes) != self._summed_outputs:  # no step has added to them
            return dict.fromkeys(wanted, math.nan)
        sums = iter(totals.unflattened()[1:])
        gathered = iter(totals.gathered() if only is None else ())
        found = {}
        with np.errstate(all="ignore"):
            for name, figure in self.figures.items():
                values: Any = {key: next(gathered if figure.gathers else sums, None) for key in figure.sums}
                if only is None or name in only:
                    found[name] = float(figure.finish(values))
        return found

    def _split(self, outcome: Outcome) -> tuple[np.ndarray, list[np.ndarray]]:
        """The outputs that are added up, a step to a row; and for each that is gathered, the rows of all steps."""
        outputs = outcome.outputs
        width = sum(map(math.prod, outcome.shapes[: self._summed_outputs]))
        *epochs, steps, _ = outputs.shape
        gathered = []
        start = width
        for shape in outcome.shapes[self._summed_outputs :]:
            end = start + math.prod(shape)
            gathered.append(outputs[..., start:end].reshape(*epochs, steps * shape[0], *shape[1:]).copy())
            start = end
        return outputs[..., :width], gathered

    def _call(self, window: Window, start: int, count: int, step: int) -> Outcome:
        """One call of the loop, for up to `count` batches of a window from `start` on, after `step` steps in all."""
        # On several devices, `batches` copies the window to each. That is done once for all calls on it.
        batches = self._open_window
        if start == 0 or batches is None or batches.rows is not window.rows:
            batches = self.batches(window)
        turns = self.turns(step + np.arange(min(count, len(window.rows) - start)))
        with core_of(self.forward.model).traces.updating:
            outcome = self.loop.run(batches, start, turns)
        self._open_window = batches if start + len(outcome.outputs) < len(window.rows) else None
        return outcome

    def _in_full(self, *values: Tensor) -> list[Tensor]:
        """With all that a step has only in outline."""
        with float_type(self.forward.model.dtype):
            return expanded(values)

    def _failed_batch(self, window: Window, index: int, source: str) -> FailedBatch:
        batches = self.batches(window)
        numbers = window.source_rows[index]
        if batches.own_rows:
            rows = dict.fromkeys(self.forward.inputs, np.concatenate(processes.gathered(numbers)))
        else:
            rows = {name: numbers[slice(*window.columns_of(name))] for name in self.forward.inputs}
        values = dict(zip(self._inputs, batches.on_host(index), strict=True))
        return FailedBatch(self.forward.model, self._inputs, values, rows, source)


class TrainingFunction(StepFunction):
    """Steps that change the model. One that fails a check or gives NaN changes nothing."""

    def __init__(self, forward: ForwardPass, steps: Sequence[Step], layout: Layout) -> None:
        self.steps = steps
        # Of a param that several objectives train, the first one's delta stands for it.
        self.params = {path: param for step in reversed(steps) for path, param in step.evaluation.params.items()}
        self._repetition = Repetition(steps)

        branches = []
        for step in steps:
            figures = forward.figures | size_figures(self.params if forward.layer_stats else {}, step, forward.rows)
            outputs = _outputs(forward, figures)
            if step.change.known:
                outputs = with_known(outputs, step.change.known)
            updates = with_default_updates(outputs, step.updates | self._repetition.updates)
            branches.append(Branch(outputs, updates))
        super().__init__(forward, figures, branches, layout, is_guarded=True)
        self._turns = np.repeat(np.arange(len(steps)), [step.turns for step in steps])

    @cached_property
    def deltas(self) -> dict[Shared, Tensor]:
        """What a step adds to each param."""
        deltas = {param: delta for step in reversed(self.steps) for param, delta in step.change.deltas.items()}
        return dict(zip(deltas, self._in_full(*deltas.values()), strict=True))

    @cached_property
    def state(self) -> list[Shared]:
        """The variables that a step changes, and that a run needs in order to go on."""
        return [variable for variable in self.loop.state if variable not in self._repetition.updates]

    def run(self, window: Window, start: int, count: int, step: int, source: str, *, explain: bool = True) -> Outcome:
        """Take up to `count` batches of a window from `start` on, after `step` steps in all. `source` names the data.

        If a step fails, those before it stand, and the outcome has its error. With `explain`, a step that is not
        finite is run again to find where that arose.
        """
        self._repetition.look_at(window)
        outcome = self._call(window, start, count, step)
        if not (outcome.error or outcome.not_finite):
            return outcome
        taken = len(outcome.outputs)
        batch = self._failed_batch(window, start + taken, source)
        if outcome.error:
            return replace(outcome, error=batch.located(outcome.error))
        origin = self._origin(batch, outcome.not_finite, step + taken) if explain else None
        return replace(outcome, error=batch.not_finite(outcome.not_finite, step + taken + 1, origin))

    def undoer(self) -> Callable[[], None]:
        undo = super().undoer()

        def undo_and_forget() -> None:
            undo()
            self._repetition.forget()

        return undo_and_forget

    def start_epochs(self, window: Window, also_changed: Iterable[Shared]) -> None:
        """Before a call of many epochs that begin with this window, between whose steps these variables change."""
        self._repetition.look_at(window, also_changed)

    def _origin(self, batch: FailedBatch, failed: Sequence[Shared | None], steps_before: int) -> Tensor | str | None:
        turn = int(self.turns(np.array(steps_before)))
        branch = self._branches[turn]
        evaluation = self.steps[turn].evaluation
        variables = [variable for variable in branch.updates if variable in failed]
        updates = dict(zip(variables, self._in_full(*map(branch.updates.__getitem__, variables)), strict=True))
        if updates and evaluation.cost is not None:
            return batch.origin(self._in_full(evaluation.cost)[0], list(evaluation.grads), updates)
        return batch.origin(self._in_full(self.forward.cost(list(self.forward.terms)))[0], [], updates)


class TestingFunction(StepFunction):
    """Steps that score the model."""

    def __init__(self, forward: ForwardPass, layout: Layout) -> None:
        outputs = _outputs(forward, forward.figures)
        branch = Branch(outputs, with_default_updates(outputs, forward.updates))
        super().__init__(forward, forward.figures, [branch], layout, is_guarded=False)

    def score(
        self, windows: Iterable[Window], source: str, is_interrupted: Callable[[], int] = lambda: 0
    ) -> dict[str, float] | None:
        """The figures over these windows, or None if interrupted. Then, as after an error, no variable has changed."""
        totals = Totals()
        with ExitStack() as undo:
            undo.callback(self.undoer())
            for window in windows:
                start = 0
                while start < len(window.rows):
                    self.pace.start_call()
                    outcome = self._checked_call(window, start, source)
                    self.pace.end_call(len(outcome.outputs))
                    if any(processes.greatest("go on scoring", is_interrupted())):
                        return None
                    totals = self.added(totals, outcome)
                    start += len(outcome.outputs)
            undo.pop_all()
        return self.finish(totals)

    def _checked_call(self, window: Window, start: int, source: str) -> Outcome:
        outcome = self._call(window, start, self.pace.steps, step=0)
        if outcome.error:
            raise self._failed_batch(window, start + len(outcome.outputs), source).located(outcome.error)
        is_finite = np.isfinite(outcome.outputs[:, 0])
        if not is_finite.all():
            batch = self._failed_batch(window, start + int(is_finite.argmin()), source)
            if error := batch.unscorable(*self._in_full(self._branches[0].outputs[0])):
                raise error
        return outcome


def _outputs(forward: ForwardPass, figures: dict[str, Figure]) -> list[Tensor]:
    """What a step gives: the cost, then the sums of the figures that are added up, then those that gather rows."""
    in_order = sorted(figures.values(), key=lambda figure: figure.gathers)
    sums = [T.as_tensor(value) for figure in in_order for value in figure.sums.values()]
    return [forward.cost(list(forward.terms)), *sums]
