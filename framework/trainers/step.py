"""A compiled training or testing step, for one set of fields."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph.traversal import graph_inputs

from framework.engine.compile.graph import with_default_updates
from framework.engine.ops.checks import BadIndexError
from framework.engine.run import processes
from framework.engine.run.devices import Layout
from framework.engine.run.loop import Branch, Loop, Outcome, batch_on_host
from framework.engine.types import Shared, Tensor
from framework.layers.core.tree import variables_in
from framework.layers.core.variables import adopt
from framework.model import fields
from framework.trainers import figures
from framework.trainers.figures import Totals
from framework.trainers.graphs import Descent, Forward, Task, in_cheaper_form
from framework.trainers.pitfalls import warn_of_ignored

_NO_DATA: tuple[Any, list[Any]] = (lambda: None, [])


class NotFiniteError(FloatingPointError):
    """A training step gave NaN or infinity. It was not applied: the model holds the weights from before it."""


class Step:
    def __init__(
        self, task: Task, types: Mapping[str, Any], static: Mapping[str, Shared], layout: Layout, *, training: bool
    ) -> None:
        self._task, self._layout = task, layout
        self.inputs = {name: fields.symbolic(name, *field) for name, field in types.items()}
        self.params: dict[str, Shared] = {}
        self.deltas: dict[Shared, Tensor] = {}
        self._data = _NO_DATA  # the present window, on every device
        adopt(task.model)
        with pytensor.config.change_flags(floatX=task.model.dtype):
            forward = Forward(task, {**self.inputs, **static}, training)
            in_cheaper_form(forward)
            descents = [Descent(task.model, objective, forward) for objective in task.objectives] if training else []
            for descent in reversed(descents):
                self.params, self.deltas = descent.params | self.params, self.deltas | descent.deltas
            branches = [self._branch(forward, descent) for descent in descents] or [self._branch(forward, None)]
            reached = set(graph_inputs([x for branch in branches for x in (*branch.outputs, *branch.updates.values())]))
            self.used = [name for name, variable in self.inputs.items() if variable in reached]
            used = [self.inputs[name] for name in self.used]
            self.loop = Loop(used, branches, layout, narrow=task.model.dtype == "float32", finite=training)
        warn_of_ignored(self.inputs, self.used, branches[0].outputs[0])
        self._turns = (
            np.repeat(np.arange(len(descents)), [o.turns for o in task.objectives]) if training else np.zeros(1, int)
        )

    def _branch(self, forward: Forward, descent: Descent | None) -> Branch:
        self.figures = dict(forward.figures)
        for path, param in self.params.items() if self._task.layer_stats else ():
            grad = descent.grads.get(path) if descent else None
            self.figures[f"{path}.rms"] = figures.mean(_rms(param) * forward.rows, forward.rows)
            weight = forward.rows * int(grad is not None)
            self.figures[f"{path}.grad_rms"] = figures.mean(weight * (0 if grad is None else _rms(grad)), weight)
        sums = [T.as_tensor(value) for figure in self.figures.values() for value in figure.sums.values()]
        outputs = [forward.cost(list(forward.terms)), *sums]
        return Branch(outputs, with_default_updates(outputs, descent.updates if descent else forward.updates))

    def finish(self, totals: Totals) -> dict[str, float]:
        """The figures, from their sums."""
        if totals.sums is None:
            return dict.fromkeys(self.figures, float("nan"))
        sums = iter(self.loop.unflattened(totals.sums)[1:])
        with np.errstate(all="ignore"):
            return {name: float(f.finish({key: next(sums) for key in f.sums})) for name, f in self.figures.items()}

    def run(self, window: Any, start: int, count: int, step: int, source: str) -> tuple[np.ndarray, Exception | None]:
        """Take up to `count` batches of a window from `start`, after `step` steps in all.

        Gives the sums of each step that was taken, and the error of the next one if it failed.
        """
        if start == 0 or self._data[0]() is not window.rows:
            self._data = weakref.ref(window.rows), [self._layout.everywhere(window.data[name]) for name in self.used]
        data, own = self._data[1], window.shared and self._layout.processes > 1
        rows = window.rows[start : start + count]
        outcome = self.loop.run(data, rows, self._turns[(step + np.arange(len(rows))) % len(self._turns)], own_rows=own)
        done = len(outcome.outputs)
        if start + done == len(window.rows):
            self._data = _NO_DATA

        def batch(index: int) -> tuple[list[np.ndarray], np.ndarray]:
            numbers = window.source_rows[start + index]
            return batch_on_host(data, rows[index], own), np.concatenate(
                processes.gathered(numbers)
            ) if own else numbers

        if outcome.error or outcome.not_finite:
            return outcome.outputs, self._error(outcome, *batch(done), source, step + done + 1)
        # Only a testing step goes on after such a cost.
        for index in np.flatnonzero(~np.isfinite(outcome.outputs[:, 0]))[:1]:
            if cause := self._bad_value(*batch(index), source):
                warnings.warn(f"The cost is not finite. {cause}", stacklevel=2)
        return outcome.outputs, None

    def _bad_value(self, batch: list[np.ndarray], rows: np.ndarray, source: str) -> str | None:
        for name, values in zip(self.used, batch, strict=True):
            with np.errstate(over="ignore"):
                bad = np.argwhere(~np.isfinite(values.astype(self._task.model.dtype)))
            if len(bad):
                return (
                    f"The field {name!r} holds {values[tuple(bad[0])]} in row {rows[bad[0][0]]} of {source}: mend it."
                )
        return None

    def _error(self, outcome: Outcome, batch: list[np.ndarray], rows: np.ndarray, source: str, step: int) -> Exception:
        if isinstance(outcome.error, BadIndexError):
            return outcome.error.located(rows, source)
        if outcome.error:
            outcome.error.add_note(f"In the batch of the rows {np.array2string(rows, threshold=8)} of {source}.")
            return outcome.error
        paths = {variable: path for path, variable in variables_in(self._task.model).items()}
        names = [
            "the cost" if variable is None else paths.get(variable, str(variable)) for variable in outcome.not_finite
        ]
        what = names[0] if outcome.not_finite == [None] else f"the gradient or the update of {', '.join(names[:4])}"
        cause = self._bad_value(batch, rows, source) or (
            "The batch's data is finite: lower the learning rate, clip the gradients, or look for log(0) or sqrt(0)."
        )
        return NotFiniteError(
            f"At step {step}, {what} is not finite. {cause} The model holds the weights from before this step. "
            "To leave out such steps, pass skip_nonfinite=True."
        )


def _rms(x: Tensor) -> Tensor:
    return T.sqrt(T.mean(x**2))
