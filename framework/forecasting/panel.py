"""Many series on one grid of steps, as arrays."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from framework import Dataset
from framework.model import storable


@storable
@dataclass
class Panel:
    """The steps of all series lie end to end in `y`, `past` and `known`. The rest has an entry for each series.

    Attributes:
        y: The targets, with NaN for gaps.
        past: (steps, features) of the covariates that are known only afterwards. There may be no features.
        known: The same for those that are known in advance.
        static: (series, features).
        lengths: The number of steps.
        starts: The tick of the first step, on the table's clock.
        floors: 0 for a series that has never been negative, and else -inf.
    """

    y: np.ndarray
    past: np.ndarray
    known: np.ndarray
    static: np.ndarray
    lengths: np.ndarray
    starts: np.ndarray
    floors: np.ndarray

    @property
    def firsts(self) -> np.ndarray:
        """The position of each series' first step."""
        return np.cumsum(self.lengths) - self.lengths

    def tail(self, steps: int) -> Self:
        """The last steps of each series. Where they are all gaps, the first of them takes the last value before."""
        lengths = np.minimum(self.lengths, steps)
        kept = runs(self.firsts + self.lengths - lengths, lengths)
        tail = replace(
            self,
            y=self.y[kept],
            past=self.past[kept],
            known=self.known[kept],
            lengths=lengths,
            starts=self.starts + self.lengths - lengths,
        )
        observed = np.flatnonzero(~np.isnan(self.y))
        latest = observed[np.searchsorted(observed, self.firsts + self.lengths) - 1]
        is_empty = latest < kept[tail.firsts]
        tail.y[tail.firsts[is_empty]] = self.y[latest[is_empty]]
        return tail

    def extended(self, known: np.ndarray) -> Self:
        """With further steps that have no targets yet. `known` is (series, steps, features)."""
        series, steps, features = known.shape
        places = np.repeat(self.firsts + self.lengths, steps)
        return replace(
            self,
            y=np.insert(self.y, places, np.nan),
            past=np.insert(self.past, places, 0, axis=0),
            known=np.insert(self.known, places, known.reshape(series * steps, features), axis=0),
            lengths=self.lengths + steps,
        )

    def windows(self, lookback: int, horizon: int) -> Dataset:
        """A window for every step but the first of each series. `rows` gives their numbers."""
        cuts = self.firsts[1:]
        return Dataset.from_series(
            np.split(self.y, cuts),
            lookback,
            horizon,
            past=np.split(self.past, cuts) if self.past.size else None,
            known=np.split(self.known, cuts) if self.known.size else None,
            static=self.static,
            partial=True,
        )

    def rows(self, series: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The numbers of the windows that have so many steps of these series before them."""
        return self.firsts[series] - series + steps - 1


def runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`range(start, start + length)` for each pair, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
