"""The figures of a run."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike
from framework.trainers.curves import draw


class History(Mapping[str, list[float]]):
    """A list for each figure, such as "train_cost" or "valid_error_rate", with one entry per epoch.

    `steps` holds the step count at each entry. `by_step` is a second history, of the figures that were taken between
    epochs. A figure that is missing from an entry is NaN there.
    """

    def __init__(self, *, by_step: bool = False) -> None:
        self.steps: list[int] = []
        self._rows: list[dict[str, float]] = []
        self._names: dict[str, None] = {}
        self.by_step: History = self if by_step else History(by_step=True)

    def __getitem__(self, name: str) -> list[float]:
        if name not in self._names:
            raise KeyError(f"The history has no {name!r}. It has: {', '.join(self._names) or 'nothing yet'}.")
        return [row.get(name, math.nan) for row in self._rows]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        last = ", ".join(f"{name}={value:.4g}" for name, value in self._rows[-1].items()) if self._rows else ""
        return f"<History of {len(self._rows)} entries{': ' if last else ''}{last}>"

    def record(self, step: int, figures: Mapping[str, float]) -> None:
        """Add figures at a step count. If the last entry has that count, they join it."""
        if not self.steps or self.steps[-1] != step:
            self.steps.append(step)
            self._rows.append({})
        self._rows[-1].update({name: float(value) for name, value in figures.items()})
        self._names.update(dict.fromkeys(figures))

    def rows(self) -> list[dict[str, float]]:
        """A dict for each entry, with its "epoch" (from 1; not in `by_step`) and its "step"."""
        return [
            {**({} if self.by_step is self else {"epoch": epoch}), "step": step, **row}
            for epoch, (step, row) in enumerate(zip(self.steps, self._rows, strict=True), 1)
        ]

    def to_frame(self) -> Any:
        """A pandas frame, indexed by epoch (or by step, for `by_step`)."""
        index = "step" if self.by_step is self else "epoch"
        columns = [*dict.fromkeys([index, "step", *self])]
        return require("pandas", "History.to_frame").DataFrame(self.rows(), columns=columns).set_index(index)

    def plot(self, path: PathLike | None = None, *, only: str = "") -> Any:
        """Draw learning curves, a panel for each figure that the pattern `only` matches, as a matplotlib figure."""
        return draw(self, path, only)

    def _drop_last(self) -> None:
        del self.steps[-1], self._rows[-1]

    def _state(self) -> list[Any]:
        return [list(zip(part.steps, part._rows, strict=True)) for part in (self, self.by_step)]

    def _restore(self, state: list[Any]) -> None:
        for part, entries in zip((self, self.by_step), state, strict=True):
            part.steps, part._rows, part._names = [], [], {}
            for step, row in entries:
                part.record(step, row)
