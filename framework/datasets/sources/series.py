"""Windows of time series, gathered from the series as they are read."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from framework._support.arguments import count
from framework.datasets.sources.source import Batch, Field, Source, field_of, row_bytes

Series = ArrayLike | Sequence[ArrayLike]  # One series with time on its first axis, or a list of them.


class SeriesWindows(Source):
    """A row for each origin: the `lookback` steps before it in "x", and the `horizon` steps from it on in "y".

    The series lie end to end in one array. A row is just the position of its origin there. `Dataset.from_series`
    describes the arguments.
    """

    def __init__(
        self,
        series: Series,
        lookback: int,
        horizon: int,
        *,
        past: Series | None,
        known: Series | None,
        static: ArrayLike | None,
        starts: ArrayLike | None,
        partial: bool,
    ) -> None:
        self.lookback = count(lookback, "lookback")
        self.horizon = count(horizon, "horizon")
        parts = _listed(series, "series")
        self.lengths = np.array([len(part) for part in parts])
        self.firsts = np.cumsum(self.lengths) - self.lengths
        self.starts = -self.lengths if starts is None else self._for_each_series(starts, "starts")
        self.static = None if static is None else self._for_each_series(static, "static")
        self.values = self._joined(parts, "series")
        self.past = None if past is None else self._joined(_listed(past, "past"), "past")
        self.known = None if known is None else self._joined(_listed(known, "known"), "known")
        self.origins = self._partial_origins() if partial else self._whole_origins()
        self.size = len(self.origins)
        if not self.size:
            raise ValueError(
                f"No series has a window of {lookback} + {horizon} steps without a gap; the longest has "
                f"{self.lengths.max()} steps. Shorten the window, or pass partial=True."
            )
        self.fields = self._fields(partial)
        self.overlap_bytes = self.size * row_bytes(self.fields)

    def read(self, rows: np.ndarray) -> Batch:
        origins = self.origins[rows]
        series = self._series_at(origins)
        steps = origins - self.firsts[series]
        offsets = np.arange(-self.lookback, self.horizon)
        is_inside = (offsets >= -steps[:, None]) & (offsets < (self.lengths[series] - steps)[:, None])
        batch = {"series": series}
        if self.fields.keys() & {"x", "y", "observed", "weights"}:
            values = self._gathered(self.values, origins, is_inside)
            is_there = (values == values) & _aligned(is_inside, values)
            values[~is_there] = 0
            batch["x"], batch["y"] = np.split(values, [self.lookback], axis=1)
            batch["observed"], batch["weights"] = np.split(is_there.astype("float32"), [self.lookback], axis=1)
        if self.past is not None and "past" in self.fields:
            batch["past"] = self._gathered(self.past, origins, is_inside[:, : self.lookback])
        if self.known is not None and "known" in self.fields:
            batch["known"] = self._gathered(self.known, origins, is_inside)
        if self.static is not None:
            batch["static"] = self.static[series]
        return {name: batch[name] for name in self.fields}

    def narrowed(self, *names: str) -> Self:
        narrow = copy.copy(self)
        narrow.fields = {name: self.fields[name] for name in names}
        return narrow

    def target_times(self) -> tuple[np.ndarray, np.ndarray]:
        series = self._series_at(self.origins)
        first = self.origins - self.firsts[series] + self.starts[series]
        return first, np.minimum(first + self.horizon, (self.starts + self.lengths)[series]) - 1

    def _series_at(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.firsts, positions, side="right") - 1

    def _gathered(self, joined: np.ndarray, origins: np.ndarray, is_inside: np.ndarray) -> np.ndarray:
        """The steps from `lookback` before each origin on, with 0 where they belong to another series or to none."""
        windows = np.moveaxis(sliding_window_view(joined, is_inside.shape[1], axis=0), -1, 1)[origins]
        windows[~is_inside] = 0
        return windows

    def _joined(self, parts: list[np.ndarray], name: str) -> np.ndarray:
        """The series end to end, with room for a window before the first and after the last."""
        if len(parts) != len(self.lengths):
            raise ValueError(f"{name} needs an array for each of the {len(self.lengths)} series, but has {len(parts)}.")
        shape = parts[0].shape[1:]
        for number, (part, length) in enumerate(zip(parts, self.lengths.tolist(), strict=True)):
            if part.shape != (length, *shape):
                raise ValueError(f"{name}[{number}] must have the shape {(length, *shape)}, but has {part.shape}.")
        before, after = (np.zeros((steps, *shape), parts[0].dtype) for steps in (self.lookback, self.horizon))
        joined = np.concatenate([before, *parts, after])
        field_of(name, joined)  # It refuses text.
        return joined

    def _for_each_series(self, values: ArrayLike, name: str) -> np.ndarray:
        array = np.array(values)
        if array.shape[:1] != self.lengths.shape:
            raise ValueError(f"{name} needs an entry for each of the {len(self.lengths)} series, not {array.shape}.")
        field_of(name, array)
        return array

    def _partial_origins(self) -> np.ndarray:
        """Every step but the first of its series."""
        return np.delete(np.arange(self.lengths.sum()), self.firsts)

    def _whole_origins(self) -> np.ndarray:
        """The origins whose windows lie within one series, and have no gap."""
        width = self.lookback + self.horizon
        is_gap = (self.values != self.values).reshape(len(self.values), -1).any(axis=1)
        gaps_before = np.append(0, np.cumsum(is_gap))
        origins = np.flatnonzero(gaps_before[width:-1] == gaps_before[: -width - 1])
        series = self._series_at(origins)
        steps = origins - self.firsts[series]
        return origins[(steps >= self.lookback) & (steps + self.horizon <= self.lengths[series])]

    def _fields(self, partial: bool) -> dict[str, Field]:
        dtype, shape = field_of("series", self.values)
        fields = {"x": Field(dtype, (self.lookback, *shape)), "y": Field(dtype, (self.horizon, *shape))}
        if partial:
            fields["observed"] = Field("float32", fields["x"].shape)
            fields["weights"] = Field("float32", fields["y"].shape)
        if self.past is not None:
            fields["past"] = Field(self.past.dtype.name, (self.lookback, *self.past.shape[1:]))
        if self.known is not None:
            fields["known"] = Field(self.known.dtype.name, (self.lookback + self.horizon, *self.known.shape[1:]))
        if self.static is not None:
            fields["static"] = field_of("static", self.static)
        return fields | {"series": Field("int64", ())}


def _listed(series: Series, name: str) -> list[np.ndarray]:
    """A list of arrays is several series. An array, or a list of numbers, is one."""
    are_several = isinstance(series, list | tuple) and len(series) > 0 and np.ndim(series[0]) > 0
    parts = [np.asarray(part) for part in (series if are_several else [series])]  # type: ignore[union-attr]
    for number, part in enumerate(parts):
        if not part.ndim or not len(part):
            raise ValueError(f"{name}[{number}] has no steps. Give an array with time first, or a list of such arrays.")
    return parts


def _aligned(marks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Marks for (rows, steps), with an axis for each further one that the values have."""
    return marks.reshape(marks.shape + (1,) * (values.ndim - 2))
