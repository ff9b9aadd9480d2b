"""The training function and the testing function: a step's graph, run in the compiled loop over windows of batches."""

import math
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any, NamedTuple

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
    fingerprint,
    memory,
    processes,
    with_default_updates,
    with_known,
)
from framework.errors import BadIndexError, NotFiniteError
from framework.layers import core_of, params_in, variables_in
from framework.model import Figure, ForwardPass
from framework.optimizers import Optimizer
from framework.trainers import figures
from framework.trainers.by_updates import check_updates
from framework.trainers.diagnosis import Replay
from framework.trainers.interface import averaged
from framework.trainers.pacing import StepsPerCall
from framework.trainers.setup import Descent
from framework.trainers.state import Steps, Totals

_REMEDIES = "If values are large, lower the learning rate or clip gradients. Else look for log(0) or sqrt(0)."


class StepFunction:
    """Each step takes one of the branches, which all give the cost and the sums of `figures`."""

    def __init__(
        self,
        forward: ForwardPass,
        figures_by_branch: Sequence[dict[str, Figure]],
        updates_by_branch: Sequence[dict[Shared, Tensor]],
        layout: Layout,
        descents: Sequence[Descent] = (),
    ) -> None:
        self.inputs, self.figures, self.layout = forward.inputs, figures_by_branch[0], layout
        self._model, self._cost = forward.model, forward.cost(list(forward.terms))
        self._branches = []
        for own_figures, updates, descent in zip_longest(figures_by_branch, updates_by_branch, descents):
            in_order = sorted(own_figures.values(), key=lambda figure: figure.gathers)
            outputs = [self._cost, *(T.as_tensor(x) for figure in in_order for x in figure.sums.values())]
            if descent and descent.known:
                outputs = with_known(outputs, descent.known)
            gradients = list(descent.grads.values()) if descent else []
            self._branches.append(Branch(outputs, with_default_updates(outputs, updates), gradients))
        self._summed = 1 + sum(len(figure.sums) for figure in self.figures.values() if not figure.gathers)
        self._results = [x for branch in self._branches for x in (*branch.outputs, *branch.updates.values())]
        reached = set(graph_inputs(self._results))
        self._used = {name: variable for name, variable in self.inputs.items() if variable in reached}
        narrow, finite = self._model.dtype == "float32", isinstance(self, TrainingFunction)
        shapes_seen = core_of(self._model).traces.shapes_seen
        options = {"narrow": narrow, "finite": finite, "is_bfloat16": forward.is_bfloat16}
        self.loop = Loop(list(self._used.values()), self._branches, layout, shapes_seen, **options)
        self._turns = np.zeros(1, int)
        self._descents = descents
        self._present: Batches | None = None  # of the window that is under way

    @cached_property
    def digests(self) -> dict[str, str]:
        """Fingerprints of the cost and of the whole step."""
        parts = {"cost": [self._cost], "step": self._results}
        return {name: fingerprint([], outputs).digest for name, outputs in parts.items()}

    def split(self, outcome: Outcome) -> Steps:
        """The outputs that are added up, apart from those whose rows are gathered. Any axis of epochs is kept."""
        outputs, shapes = outcome.outputs, outcome.shapes
        start = width = sum(map(math.prod, shapes[: self._summed]))
        gathered = []
        for shape in shapes[self._summed :]:
            rows = outputs[..., start : start + math.prod(shape)]
            gathered.append(rows.reshape(*outputs.shape[:-2], outputs.shape[-2] * shape[0], *shape[1:]).copy())
            start += math.prod(shape)
        return Steps(outputs[..., :width], shapes[: self._summed], gathered)

    def finish(self, totals: Totals, only: Collection[str] | None = None) -> dict[str, float]:
        """The figures, from their sums. With `only`, just those of them, which must not gather."""
        if totals.sums is None:
            return dict.fromkeys(self.figures, float("nan"))
        sums, gathered = iter(totals.unflattened()[1:]), iter(totals.gathered() if only is None else ())
        found = {}
        for name, figure in self.figures.items():
            values = {key: next(gathered if figure.gathers else sums, None) for key in figure.sums}
            if only is None or name in only:
                with np.errstate(all="ignore"):
                    found[name] = float(figure.finish(values))  # type: ignore[arg-type]
        return found

    def restorer(self) -> Callable[[], None]:
        """A function that gives all that a step changes the values that it has now."""
        return partial(memory.write, self.loop.state, memory.snapshot(self.loop.state))

    def batches(self, window: Window) -> Batches:
        data = [self.layout.data(window.data[name]) for name in self._used]
        columns = tuple(map(window.columns_of, self._used)) if window.columns else None
        return Batches(data, window.rows, window.shared and self.layout.processes > 1, columns)

    def start_compiling(self, data: Dataset, batch_size: int) -> None:
        """Only rows that are in memory cost nothing to look at beforehand."""
        for window in data.windows(batch_size, seed=None) if data.is_on_device else ():
            with suppress(Exception):  # raised again, in its place in the run, by the step that needs this program
                self.loop.start_compiling(self.batches(window))

    def turns(self, steps: np.ndarray) -> np.ndarray:
        """The branch that each of these steps takes."""
        return self._turns[steps % len(self._turns)]

    def run(self, window: Window, start: int, count: int, step: int, source: str, *, explain: bool = True) -> Outcome:
        """Take up to `count` batches of a window from `start`, after `step` steps in all. `source` names the data.

        With `explain`, a step that is not finite is run again to find where that arose, which takes a compilation.
        """
        if start == 0 or self._present is None or self._present.rows is not window.rows:
            self._present = self.batches(window)
        batches = self._present
        with core_of(self._model).traces.updating:
            outcome = self.loop.run(batches, start, self.turns(step + np.arange(min(count, len(window.rows) - start))))
        done = len(outcome.outputs)
        if start + done == len(window.rows):
            self._present = None

        def batch(index: int) -> _Batch:
            numbers = window.source_rows[start + index]
            rows = {name: numbers[slice(*window.columns_of(name))] for name in self.inputs}
            if batches.own_rows:
                rows = dict.fromkeys(rows, np.concatenate(processes.gathered(numbers)))
            return _Batch(dict(zip(self._used, batches.on_host(start + index), strict=True)), rows, source)

        if outcome.error:
            return replace(outcome, error=batch(done).located(outcome.error))
        if outcome.not_finite:
            return replace(outcome, error=self._not_finite(outcome.not_finite, batch(done), step + done, explain))
        # Only a testing step goes on after such a cost.
        is_finite = np.isfinite(outcome.outputs[:, 0])
        if not is_finite.all() and (cause := batch(int(is_finite.argmin())).bad_value(self._used, self._model.dtype)):
            warnings.warn(f"The cost is not finite. {cause}", stacklevel=2)
        return outcome

    def _not_finite(self, spoilt: list[Shared | None], batch: "_Batch", steps_before: int, explain: bool) -> Exception:
        paths = {None: "the cost"} | {variable: path for path, variable in variables_in(self._model).items()}
        names = [paths.get(variable, str(variable)) for variable in [one for one in spoilt if one in paths] or spoilt]
        what = names[0] if spoilt == [None] else f"the gradient or the update of {', '.join(names[:4])}"
        found = self._origin(spoilt, batch, int(self.turns(np.array(steps_before)))) if explain else None
        fields = [name for name, variable in self._used.items() if variable is found] or self._used
        cause = batch.bad_value(fields, self._model.dtype)
        if isinstance(found, str) or cause is None:  # a value in the data may be padding that does no harm
            cause = ("" if cause else "The batch's data is finite. ") + (found or "") + _REMEDIES
        problem = f"At step {steps_before + 1}, {what} is not finite. {cause}"
        error = NotFiniteError(
            f"{problem} The model holds the weights from before this step. To leave out such steps, pass "
            "skip_nonfinite=True."
        )
        error.problem = problem
        return error

    def _origin(self, spoilt: list[Shared | None], batch: "_Batch", turn: int) -> Tensor | str | None:
        replay = Replay(self._model, {variable: batch.values[name] for name, variable in self._used.items()})
        updates = {variable: value for variable, value in self._branches[turn].updates.items() if variable in spoilt}
        descent = self._descents[turn] if updates and self._descents else None
        cost, params = (descent.cost, list(descent.grads)) if descent else (self._cost, [])
        try:
            return replay.explain(cost, params, updates)
        except MemoryError:
            return "There is not enough memory to find where it arose: try a smaller batch_size. "


class _Batch(NamedTuple):
    """A step's values and the numbers of their rows, by field, for its error. `source` names the data."""

    values: dict[str, np.ndarray]
    rows: dict[str, np.ndarray]
    source: str

    def bad_value(self, fields: Iterable[str], dtype: str) -> str | None:
        for name in fields:
            with np.errstate(over="ignore"):
                bad = np.argwhere(~np.isfinite(self.values[name].astype(dtype)))
            if len(bad):
                value, row = self.values[name][tuple(bad[0])], self.rows[name][bad[0][0]]
                return f"The field {name!r} holds {value} in row {row} of {self.source}: mend it."
        return None

    def located(self, error: Exception) -> Exception:
        """With several datasets, the rows of each that has a field of the failed check's length."""
        by_dataset = {rows.tobytes(): (name, rows) for name, rows in reversed(self.rows.items())}
        (_, first), *others = reversed(by_dataset.values())
        if not isinstance(error, BadIndexError):
            error.add_note(f"In the batch of the rows {np.array2string(first, threshold=8)} of {self.source}.")
            return error
        fitting = [(name, rows) for name, rows in others if rows.shape == error.shape[:1]]
        also = "".join(f" (or row {rows[error.position[0]]} of {name!r})" for name, rows in fitting)
        return error.located(first, self.source + also)


class TrainingFunction(StepFunction):
    """Steps that change the model. The objectives take turns, each with its own descent and updates.

    With no objective, a step makes only the layers' updates.
    """

    def __init__(
        self, forward: ForwardPass, descents: Sequence[Descent], updates: Sequence[dict[Shared, Tensor]], layout: Layout
    ) -> None:
        # Of a param that several objectives train, the first one's delta stands for it.
        self.params = {path: param for descent in reversed(descents) for path, param in descent.params.items()}
        self.deltas = {param: delta for descent in reversed(descents) for param, delta in descent.deltas.items()}
        watched = self.params if forward.layer_stats else {}
        by_branch = [forward.figures | figures.sizes(watched, descent.grads, forward.rows) for descent in descents]
        if not descents:
            check_updates(forward.model, forward.updates)
            self.params = {path: one for path, one in params_in(forward.model).items() if one in forward.updates}
            self.deltas = {param: forward.updates[param] - param for param in self.params.values()}
            sizes = figures.sizes(self.params if forward.layer_stats else {}, {}, forward.rows)
            by_branch = [forward.figures | {name: size for name, size in sizes.items() if name.endswith(".rms")}]
        super().__init__(forward, by_branch, updates or [forward.updates], layout, descents)
        self._turns = np.repeat(np.arange(len(by_branch)), [descent.turns for descent in descents] or 1)


class TestingFunction(StepFunction):
    """Steps that score the model, with the optimizers' averaged weights if they keep any."""

    def __init__(self, forward: ForwardPass, optimizers: Sequence[Optimizer], layout: Layout) -> None:
        super().__init__(forward, [forward.figures], [forward.updates], layout)
        self._optimizers, self._steps_per_call = optimizers, StepsPerCall()

    def score(
        self,
        data: Dataset | Window,
        batch_size: int,
        source: str,
        *,
        is_interrupted: Callable[[], int] = lambda: 0,
    ) -> dict[str, float] | None:
        """None if interrupted. Then, and after an error, noise and state stay as they were."""
        totals, share = Totals(), (self.layout.rank, self.layout.processes)
        reading: Any = nullcontext([data])
        if isinstance(data, Dataset):
            reading = closing(data.windows(batch_size, seed=None, share=share))
        with averaged(self._optimizers), reading as windows, ExitStack() as undo:
            undo.callback(self.restorer())
            for window in windows:
                done = 0
                while done < len(window.rows):
                    outcome = self.run(window, done, self._steps_per_call.start(), 0, source)
                    if outcome.error:
                        raise outcome.error
                    self._steps_per_call.finish(len(outcome.outputs))
                    if any(processes.greatest("go on scoring", is_interrupted())):
                        return None
                    totals.add(self.split(outcome))
                    done += len(outcome.outputs)
            undo.pop_all()
        return self.finish(totals)
