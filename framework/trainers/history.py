"""The figures of a run."""

from collections.abc import Iterator, Mapping
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike
from framework.trainers import overview
from framework.trainers.curves import draw

_MISSING = float("nan")  # told by its identity from a figure that is NaN

Entry = tuple[int, dict[str, float]]


class History(Mapping[str, list[float]]):
    """A list for each figure, such as "train_cost" or "valid_error_rate", with one entry per epoch.

    `steps` holds the step count at each entry. `by_step` is a second history, of the figures that were taken between
    epochs. A figure that is missing from an entry is NaN there.

    `higher_is_better` has True or False for each figure whose cost or metric says which way is better.
    `comparable_from` has a step count for each figure whose data or maths was changed between two calls of `run()`:
    the entries from before it do not compare with the later ones.

    Args:
        by_step: Whether this is such a second history.

    >>> history = History()
    >>> history.record(10, {"train_cost": 0.5})
    >>> history["train_cost"], history.steps
    ([0.5], [10])
    """

    def __init__(self, *, by_step: bool = False) -> None:
        self.steps: list[int] = []
        self._columns: dict[str, list[float]] = {}
        self.by_step: History = self if by_step else History(by_step=True)
        self.higher_is_better: dict[str, bool] = {}
        self.comparable_from: dict[str, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        columns = {name: [None if x is _MISSING else x for x in column] for name, column in self._columns.items()}
        return vars(self) | {"_columns": columns}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "higher_is_better" not in state:
            from framework._migrations.trainers import upgrade_history

            state = upgrade_history(state)
        columns = {name: [_MISSING if x is None else x for x in column] for name, column in state["_columns"].items()}
        vars(self).update(state, _columns=columns)

    def __getitem__(self, name: str) -> list[float]:
        if name not in self._columns:
            raise KeyError(f"The history has no {name!r}. It has: {', '.join(self._columns) or 'nothing yet'}.")
        return list(self._columns[name])

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def __repr__(self) -> str:
        last = [f"{name}={value:.4g}" for _, figures in self.entries(start=-1) for name, value in figures.items()]
        return f"<History of {len(self.steps)} entries{': ' if last else ''}{', '.join(last)}>"

    def _repr_html_(self) -> str:
        return overview.as_html(self)

    def summary(self) -> str:
        """A table of each figure's first, last and best value, and its curve in characters.

        >>> history = History()
        >>> for step, cost in enumerate([0.9, 0.5, 0.2]):
        ...     history.record(step, {"train_cost": cost})
        >>> print(history.summary())
        Figure      First  Last  Best  Curve
        train_cost    0.9   0.2        █▄▁
        """
        return overview.as_text(self)

    def record(self, step: int, figures: Mapping[str, float]) -> None:
        """Add figures.

        Args:
            step: The step count that they belong to. If the last entry has that count, they join it.
            figures: Numbers by name.

        >>> history = History()
        >>> history.record(10, {"train_cost": 0.5})
        >>> history.record(10, {"mine": 2})
        >>> history
        <History of 1 entries: train_cost=0.5, mine=2>
        """
        values = {name: float(value) for name, value in figures.items()}
        if self.steps[-1:] != [step]:
            self.steps.append(step)
            for column in self._columns.values():
                column.append(_MISSING)
        for name, value in values.items():
            if name not in self._columns:
                self._columns[name] = [_MISSING] * len(self.steps)
            self._columns[name][-1] = value

    def entries(self, *, start: int = 0) -> list[Entry]:
        """The step count and the figures of each entry, as `record` takes them.

        Args:
            start: The index of the first entry to give. With -1, just the last.
        """
        columns = self._columns.items()
        return [
            (self.steps[index], {name: column[index] for name, column in columns if column[index] is not _MISSING})
            for index in range(len(self.steps))[start:]
        ]

    def truncate(self, length: int) -> None:
        """Drop the last entries.

        Args:
            length: How many to keep.
        """
        del self.steps[length:]
        for column in self._columns.values():
            del column[length:]
        if not self.steps:
            self._columns.clear()

    def rows(self, *, start: int = 0) -> list[dict[str, float]]:
        """A dict for each entry, with its "epoch" (from 1; not in `by_step`) and its "step".

        Args:
            start: The index of the first entry to give. With -1, just the last.

        >>> history = History()
        >>> history.record(10, {"train_cost": 0.5})
        >>> history.rows()
        [{'epoch': 1, 'step': 10, 'train_cost': 0.5}]
        """
        rows = [{"step": step, **figures} for step, figures in self.entries(start=start)]
        if self.by_step is self:
            return rows
        return [{"epoch": epoch, **row} for epoch, row in enumerate(rows, len(self.steps) - len(rows) + 1)]

    def to_frame(self) -> Any:
        """A pandas frame, indexed by epoch (or by step, for `by_step`).

        >>> history = History()
        >>> history.record(10, {"train_cost": 0.5})
        >>> history.to_frame().to_dict()
        {'step': {1: 10}, 'train_cost': {1: 0.5}}
        """
        index = "step" if self.by_step is self else "epoch"
        columns = [*dict.fromkeys([index, "step", *self])]
        return require("pandas", "History.to_frame").DataFrame(self.rows(), columns=columns).set_index(index)

    def plot(self, path: PathLike | None = None, *, only: str = "") -> Any:
        """Draw learning curves, a panel for each figure, and return the matplotlib figure.

        Args:
            path: A file to save the picture in.
            only: A pattern for the names of the figures to draw.

        >>> history = History()
        >>> history.record(10, {"train_cost": 0.5, "valid_cost": 0.7})
        >>> [panel.get_title() for panel in history.plot("curves.png").axes]
        ['cost']
        """
        return draw(self, path, only)
