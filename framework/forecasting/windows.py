"""Windows as a network reads them: each in a unit of its own, which comes from its past alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from framework.forecasting.baseline import baseline_of
from framework.forecasting.clock import Clock
from framework.forecasting.panel import Panel
from framework.forecasting.quantiles import NORMAL_SCORES
from framework.model import storable

_LEAST_UNIT = 0.05  # Of the window's standard deviation, for a series that the baseline fits all but exactly.
_MOST_UNITS = 100.0  # A target is clipped to so many, so that none overflows.
_CELLS_AT_ONCE = 1 << 18  # So that the arrays of a piece stay in the cache.


@storable
@dataclass(frozen=True)
class Shape:
    """What a window holds.

    Attributes:
        lookback: Its steps before the origin.
        horizon: Its steps from the origin on.
        seasons: Their lengths in steps, shortest first.
        cycles: The calendar's cycles, in days, whose phase it is told.
        relative_unit: The usual size of a change beside the level, for a series with a single value.
    """

    lookback: int
    horizon: int
    seasons: tuple[int, ...]
    cycles: tuple[float, ...]
    relative_unit: float


class Scaled(NamedTuple):
    """Some windows. A value `v` in their `fields` stands for `level + unit * v`; both have the shape (windows, 1).

    `history` is the field "x" as the table has it, with 0 for gaps.
    """

    fields: dict[str, np.ndarray]
    level: np.ndarray
    unit: np.ndarray
    history: np.ndarray


class Windows:
    """The windows of a panel. A caller takes no more than `at_once` at a time."""

    def __init__(self, panel: Panel, shape: Shape, clock: Clock) -> None:
        self.panel = panel
        self.shape = shape
        self._clock = clock
        self._dataset = panel.windows(shape.lookback, shape.horizon)
        features = 1 + panel.known.shape[1] + panel.past.shape[1]
        self.at_once = max(_CELLS_AT_ONCE // ((shape.lookback + shape.horizon) * features), 256)

    def take(self, series: np.ndarray, steps: np.ndarray) -> Scaled:
        """The windows that have so many steps of these series before their origins."""
        raw = self._dataset[self.panel.rows(series, steps)]
        observed = raw["observed"]
        counts = observed.sum(axis=1, keepdims=True)
        # Offsets go in float64, and by a value of the window, so that a constant one becomes exactly 0.
        anchor = np.take_along_axis(raw["x"], observed.argmax(axis=1)[:, None], axis=1)
        x = (raw["x"] - anchor) * observed
        mean = x.sum(axis=1, keepdims=True) / np.maximum(counts, 1)
        x = (x - mean) * observed
        spread = np.sqrt(np.square(x).sum(axis=1, keepdims=True) / np.maximum(counts, 1))
        x = (x / np.where(spread > 0, spread, 1)).astype("float32")

        known = _centred(raw["known"], observed) if "known" in raw else None
        baseline = baseline_of(x, observed, known, self.shape.seasons, self.shape.horizon)
        deviation = np.hypot(baseline.deviation, _LEAST_UNIT)
        ratio = deviation.mean(axis=1, keepdims=True)
        level = anchor + mean + spread * baseline.level
        unit = np.where(counts == 1, self.shape.relative_unit * abs(level), spread * ratio)

        forecast = baseline.forecast - baseline.level
        y = (raw["y"] - level) / np.where(unit > 0, unit, np.inf)
        fields = {
            "x": (x - baseline.level) / ratio * observed,
            "observed": observed,
            "adjusted": (baseline.adjusted - baseline.level) / ratio,
            "baseline": (forecast[..., None] + deviation[..., None] * NORMAL_SCORES) / ratio[..., None],
            "y": y.clip(-_MOST_UNITS, _MOST_UNITS) * raw["weights"],
            "weights": raw["weights"] * (spread > 0),  # A constant history has no unit to measure an error in.
        }
        if known is not None:
            fields["known"] = known
        if "past" in raw:
            fields["past"] = _centred(raw["past"], observed)
        if raw["static"].size:
            fields["static"] = raw["static"]
        if self.shape.cycles:
            days = self._clock.days(self.panel.starts[series] + steps)
            angles = 2 * np.pi * days[:, None] / self.shape.cycles
            fields["calendar"] = np.column_stack([np.sin(angles), np.cos(angles)])
        fields = {name: values.astype("float32") for name, values in fields.items()}
        return Scaled(fields, level, unit, raw["x"] * observed)


def _centred(covariates: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Covariates less their means over the observed steps, since the target has lost its level too."""
    lookback = observed.shape[1]
    shares = observed / np.maximum(observed.sum(axis=1, keepdims=True), 1)
    centred = covariates - shares[:, None] @ covariates[:, :lookback]
    centred[:, :lookback] *= observed[..., None]
    return centred
