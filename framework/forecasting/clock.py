"""The regular grid of times that series lie on: finding it, and going between times and its ticks.

Times are int64: microseconds since 1970 in UTC, or the user's own whole numbers.
"""

import re
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from framework.model import storable

Unit = Literal["month", "weekday", "day", "microsecond", "number"]

_SECOND = 1_000_000
_HOUR = 3600 * _SECOND
_DAY = 24 * _HOUR
_YEAR = 365.2425  # In days.
_MONTH_END = 30  # Days after the first. A shorter month ends sooner.
_LONGEST_SEASON = 1500
_DAYS_IN: dict[Unit, float] = {"month": _YEAR / 12, "weekday": 7 / 5, "day": 1, "microsecond": 1 / _DAY, "number": 0}
# pandas' names, old and new.
_FREQUENCIES: dict[str, tuple[Unit, int]] = {
    "B?[YA][SE]?": ("month", 12),
    "B?Q[SE]?": ("month", 3),
    "B?M[SE]?": ("month", 1),
    "[Ww]": ("day", 7),
    "[Dd]": ("day", 1),
    "B": ("weekday", 1),
    "[Hh]": ("microsecond", _HOUR),
    "min|T": ("microsecond", 60 * _SECOND),
    "[Ss]": ("microsecond", _SECOND),
    "ms": ("microsecond", 1000),
}


@storable
@dataclass(frozen=True)
class Clock:
    """A tick every `step` units. Where in its tick a series has its times, such as on Mondays, is its *anchor*.

    Attributes:
        unit: What is counted.
        step: How many of them make a tick.
        zone: The time zone by whose wall clock they are counted, if any.
        roll: For months, where a date moves if it falls on a weekend.
    """

    unit: Unit
    step: int
    zone: str | None = None
    roll: Literal["forward", "backward"] | None = None

    def __str__(self) -> str:
        if self.unit == "microsecond":
            return f"{self.step / _SECOND:g} s"
        return str(self.step) if self.unit == "number" else f"{self.step} {self.unit}{'s' * (self.step > 1)}"

    def counted(self, times: np.ndarray) -> np.ndarray:
        """The whole units since 1970."""
        times = self._on_the_wall(times)
        if self.unit == "month":
            return times.astype("datetime64[us]").astype("datetime64[M]").astype("int64")
        if self.unit == "weekday":
            return np.busday_count(np.datetime64(0, "D"), (times // _DAY).astype("datetime64[D]"))
        return times // _DAY if self.unit == "day" else times

    def anchors(self, times: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """For series that start at the rows `firsts`: (series, 3), of units into the tick, days, and microseconds."""
        anchors = np.zeros((len(firsts), 3), "int64")
        anchors[:, 0] = self.counted(times[firsts]) % self.step
        if self.unit in ("month", "weekday", "day"):
            anchors[:, 2] = self._on_the_wall(times[firsts]) % _DAY
        if self.unit == "month" and self.roll:
            anchors[:, 1] = 0 if self.roll == "forward" else _MONTH_END
        elif self.unit == "month":
            days = self._on_the_wall(times) // _DAY
            months = self.counted(times)
            are_ends = np.logical_and.reduceat(days + 1 == _first_day(months + 1), firsts)
            anchors[:, 1] = np.where(are_ends, _MONTH_END, np.maximum.reduceat(days - _first_day(months), firsts))
        return anchors

    def times(self, ticks: np.ndarray, anchors: np.ndarray, series: np.ndarray) -> np.ndarray:
        """The times of these ticks of these series."""
        times = ticks * self.step + anchors[series, 0]
        if self.unit == "month":
            times = np.minimum(_first_day(times) + anchors[series, 1], _first_day(times + 1) - 1)
            if self.roll:
                times = np.busday_offset(times.astype("datetime64[D]"), 0, self.roll).astype("int64")
        elif self.unit == "weekday":
            times = np.busday_offset(np.datetime64(0, "D"), times).astype("int64")
        if self.unit in ("month", "weekday", "day"):
            times = times * _DAY + anchors[series, 2]
        if self.zone is None:
            return times
        wall = pa.array(times, pa.timestamp("us"))
        return np.asarray(pc.assume_timezone(wall, self.zone, ambiguous="earliest", nonexistent="latest").cast("int64"))

    def days(self, ticks: np.ndarray | int) -> np.ndarray:
        """About how many days so many ticks take."""
        return np.multiply(ticks, self.step * _DAYS_IN[self.unit])

    def seasons(self) -> list[int]:
        """The usual lengths of a season, in ticks."""
        cycles = {
            "month": [12],
            "weekday": [5],
            "day": [7] if self.step == 1 else [364],
            "microsecond": [_HOUR, _DAY, 7 * _DAY],
            "number": [],
        }[self.unit]
        lengths = [cycle // self.step for cycle in cycles if cycle % self.step == 0]
        return [length for length in lengths if 1 < length <= _LONGEST_SEASON][-2:]

    def cycles(self, ticks: int) -> tuple[float, ...]:
        """The calendar's cycles, in days, that a history of so many ticks has seen twice."""
        return tuple(days for days in (1, 7, _YEAR / 2, _YEAR) if self.days(2) < days <= self.days(ticks) / 2)

    def _on_the_wall(self, times: np.ndarray) -> np.ndarray:
        if self.zone is None:
            return times
        return np.asarray(pc.local_timestamp(pa.array(times, pa.timestamp("us", self.zone))).cast("int64"))


def parsed(freq: str | int) -> tuple[Unit, int]:
    """The unit and the step of a frequency as pandas names it, or of a whole number."""
    if isinstance(freq, Integral) and freq > 0:
        return "number", int(freq)
    for name, (unit, step) in _FREQUENCIES.items():
        if match := re.fullmatch(rf"([1-9]\d{{0,5}})?(?:{name})(?:-[A-Za-z]{{3}})?", str(freq)):
            return unit, step * int(match[1] or 1)
    raise ValueError(f"freq is a name such as '15min', 'h', 'D', 'B', 'W', 'M', 'Q' or 'Y', or a step, not {freq!r}.")


def named(freq: str | int, zone: str | None) -> list[Clock]:
    """The clocks that a frequency may stand for."""
    clocks = _forms(*parsed(freq), zone)
    # A few months need not show that their dates avoid weekends.
    return sorted(clocks, key=lambda clock: clock.roll is None) if "B" in str(freq).split("-")[0] else clocks


def alike(fitted: Clock, zone: str | None) -> list[Clock]:
    """The clocks with the steps of one that was fitted, for a table that may be in another zone."""
    clocks = _forms(fitted.unit, fitted.step, zone)
    return sorted(clocks, key=lambda clock: (clock.roll != fitted.roll, fitted.zone is not None and clock != fitted))


def likely(times: np.ndarray, follows: np.ndarray, zone: str | None, *, are_dates: bool) -> list[Clock]:
    """The clocks that sorted times may be on, the likeliest first. `follows` is as in `Rows`."""
    usual = np.median(np.diff(times)[follows])
    units: list[Unit] = ["month"] if usual > 27 * _DAY else []
    if usual > _DAY - 2 * _HOUR:
        days = Clock("day", 1, zone).counted(times)
        skips_weekends = (np.diff(days)[follows] == 3).any() and np.is_busday(days.astype("datetime64[D]")).all()
        units += ["weekday", "day"] if skips_weekends and usual < 2 * _DAY else ["day"]
    units = [*units, "microsecond"] if are_dates else ["number"]
    clocks = []
    for unit in units:
        for clock in _forms(unit, 1, zone):
            steps, counts = np.unique(np.diff(clock.counted(times))[follows], return_counts=True)
            # Among steps that are about as common, the shortest is the frequency and the others are gaps.
            step = int(steps[counts >= counts.max() / 2][0])
            clocks += [replace(clock, step=step)] if step > 0 else []
    return clocks


def _forms(unit: Unit, step: int, zone: str | None) -> list[Clock]:
    if unit == "number":
        return [Clock(unit, step)]
    # Hours go on through a change of the clocks, but days follow it.
    zones = dict.fromkeys([None, zone] if unit == "microsecond" else [zone, None])
    rolls = (None, "forward", "backward") if unit == "month" else (None,)
    return [Clock(unit, step, own, roll) for own in zones for roll in rolls]  # type: ignore[arg-type]


def _first_day(months: np.ndarray) -> np.ndarray:
    return months.astype("datetime64[M]").astype("datetime64[D]").astype("int64")
