"""The errors of a step that failed, which name the row of the data or the place in the model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from framework.engine import Shared, Tensor
from framework.errors import BadIndexError, NotFiniteError
from framework.layers import variables_in
from framework.model import Model
from framework.trainers.diagnosis import Replay

_REMEDIES = "If values are large, lower the learning rate or clip gradients. Else look for log(0) or sqrt(0)."


class FailedBatch(NamedTuple):
    """The batch of a step that failed. The dicts are by field."""

    model: Model
    inputs: Mapping[str, Tensor]  # the fields that the step reads
    values: Mapping[str, np.ndarray]
    rows: Mapping[str, np.ndarray]  # the numbers of the batch's rows in their dataset
    source: str  # such as "the training data"

    def located(self, error: Exception) -> Exception:
        """The error of a failed check, with the rows of the dataset that it is about."""
        # Datasets that are trained together have rows of their own. Each is named by its first field.
        by_dataset: dict[bytes, tuple[str, np.ndarray]] = {}
        for name, rows in self.rows.items():
            by_dataset.setdefault(rows.tobytes(), (name, rows))
        (_, first), *others = by_dataset.values()
        if not isinstance(error, BadIndexError):
            error.add_note(f"In the batch of the rows {np.array2string(first, threshold=8)} of {self.source}.")
            return error
        fitting = [(name, rows) for name, rows in others if rows.shape == error.shape[:1]]
        alternatives = "".join(f" (or row {rows[error.position[0]]} of {name!r})" for name, rows in fitting)
        return error.located(first, self.source + alternatives)

    def origin(self, cost: Tensor, params: Sequence[Shared], updates: Mapping[Shared, Tensor]) -> Tensor | str | None:
        """Run the batch again to find where NaN or infinity arose, which takes a compilation. See `Replay.explain`."""
        replay = Replay(self.model, {variable: self.values[name] for name, variable in self.inputs.items()})
        try:
            return replay.explain(cost, params, updates)
        except MemoryError:
            return "There is not enough memory to find where it arose: try a smaller batch_size. "

    def not_finite(self, failed: Sequence[Shared | None], step: int, origin: Tensor | str | None) -> NotFiniteError:
        """The error of a training step that made these variables not finite. None stands for the cost."""
        bad_value = self._bad_value(self._fields_of(origin) or self.inputs)
        if bad_value is None:
            cause = f"The batch's data is finite. {origin or ''}{_REMEDIES}"
        elif isinstance(origin, str):  # so the value in the data is padding or the like, which did no harm
            cause = origin + _REMEDIES
        else:
            cause = bad_value
        problem = f"At step {step}, {self._described(failed)} is not finite. {cause}"
        error = NotFiniteError(
            f"{problem} The model holds the weights from before this step. To leave out such steps, pass "
            "skip_nonfinite=True."
        )
        error.problem = problem
        return error

    def unscorable(self, cost: Tensor) -> ValueError | None:
        """For a testing step whose cost is not finite: an error if the data is to blame, and None if the model is."""
        if self._bad_value(self.inputs) is None:
            return None
        bad_value = self._bad_value(self._fields_of(self.origin(cost, [], {})))
        return None if bad_value is None else ValueError(f"The cost is not finite. {bad_value}")

    def _fields_of(self, origin: Tensor | str | None) -> list[str]:
        return [name for name, variable in self.inputs.items() if variable is origin]

    def _bad_value(self, fields: Iterable[str]) -> str | None:
        """A sentence on the first value in these fields that is not finite in the model's dtype."""
        for name in fields:
            with np.errstate(over="ignore"):
                places = np.argwhere(~np.isfinite(self.values[name].astype(self.model.dtype)))
            if len(places):
                value = self.values[name][tuple(places[0])]
                row = self.rows[name][places[0][0]]
                return f"The field {name!r} holds {value} in row {row} of {self.source}: mend it."
        return None

    def _described(self, failed: Sequence[Shared | None]) -> str:
        if None in failed:
            return "the cost"
        paths = {variable: path for path, variable in variables_in(self.model).items()}
        # The optimizer's variables are named only if none of the model's has failed.
        names = [paths[variable] for variable in failed if variable in paths] or list(map(str, failed))
        return f"the gradient or the update of {', '.join(names[:4])}"
