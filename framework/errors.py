"""The exceptions that a program may want to catch, and the warnings that it may want to filter.

Anything else that the library refuses is a plain `ValueError`, `TypeError` or `OSError`. No warning speaks of a result:
where a result would be wrong, the library raises an error.
"""

from collections.abc import Collection

import numpy as np

__all__ = [
    "BadIndexError",
    "DamagedFileError",
    "FrameworkWarning",
    "HousekeepingWarning",
    "NotFiniteError",
    "ProcessError",
    "SlowPathWarning",
    "TableError",
]


class BadIndexError(ValueError, IndexError):
    """A label or an index is negative, too large or not whole.

    Args:
        problem: The message, with `{where}` in place of the row.
        position: Where the value lies in its array.
        shape: The shape of that array.
        where: The words for the row, if `position` does not give it.
    """

    def __init__(
        self, problem: str, position: tuple[int, ...] = (), shape: tuple[int, ...] = (), where: str = ""
    ) -> None:
        if position and not where:
            where = f" in row {position[0]}"
        super().__init__(problem.replace("{where}", where))
        self.problem = problem
        self.position = position
        self.shape = shape

    def located(self, numbers: np.ndarray, source: str) -> "BadIndexError":
        """The same error, with the row's number in the whole data in place of its number in the batch.

        Args:
            numbers: The numbers of the rows that made up the batch.
            source: The name of the data, such as "the training data".
        """
        if self.shape[:1] == numbers.shape:
            where = f" in row {numbers[self.position[0]]} of {source}"
        else:
            where = f" in the batch of the rows {np.array2string(numbers, threshold=8, separator=', ')} of {source}"
        return BadIndexError(self.problem, self.position, self.shape, where)


class NotFiniteError(FloatingPointError):
    """A training step gave NaN or infinity. It was not applied: the model holds the weights from before it.

    >>> from framework import Dataset, Sequential, Trainer, costs, layers
    >>> trainer = Trainer(Sequential([layers.Dense(1)]), Dataset([[np.nan]], [0.0]), cost=costs.mse, epochs=1)
    >>> try:
    ...     trainer.run()
    ... except NotFiniteError as error:
    ...     print(error.problem)
    At step 1, the cost is not finite. The field 'x' holds nan in row 0 of the training data: mend it.
    """

    problem = ""
    """What was not finite, at which step, and where it arose: a row of the data, or a layer, operation and line."""


class DamagedFileError(ValueError):
    """A file of weights, adapters or a checkpoint is cut short, corrupt or not safetensors at all."""


class TableError(ValueError):
    """A table cannot be read rightly as it is.

    Args:
        problem: What is wrong and where, and how to mend the table.
        **remedies: For each option of a reader that would settle it too, how to pass that option.

    >>> error = TableError("Line 3 has a gap. Fill it in.", missing="missing='mean'", skip="skip=[3]")
    >>> print(error.advising(["skip"]))
    Line 3 has a gap. Fill it in. Or pass skip=[3].
    """

    def __init__(self, problem: str, **remedies: str) -> None:
        super().__init__(f"{problem} Or pass {'; or '.join(remedies.values())}." if remedies else problem)
        self.problem = problem
        self.remedies = remedies

    def advising(self, options: Collection[str]) -> "TableError":
        """The same error, for a caller that has only some of a reader's options.

        Args:
            options: Their names.
        """
        return TableError(self.problem, **{name: text for name, text in self.remedies.items() if name in options})


class ProcessError(RuntimeError):
    """Another process of the run has failed, died or ended."""


class FrameworkWarning(UserWarning):
    """The base of the library's warnings."""


class SlowPathWarning(FrameworkWarning):
    """Something takes far more time than it need. The results are the same."""


class HousekeepingWarning(FrameworkWarning):
    """The library did something that the user may want to know of, such as moving an old file aside."""
