"""What fitting learns, and the forecasts that follow from it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from framework import Model
from framework.errors import TableError
from framework.forecasting import intermittent, training
from framework.forecasting.clock import Clock
from framework.forecasting.covariates import Covariates
from framework.forecasting.frames import Style
from framework.forecasting.networks import Network, OwnNetwork
from framework.forecasting.observations import Observations, Rows, label_of
from framework.forecasting.panel import Panel
from framework.forecasting.quantiles import Calibration, interpolated
from framework.forecasting.shapes import reach_of, shape_for
from framework.forecasting.windows import Shape, Windows
from framework.model import storable


@dataclass(frozen=True)
class Settings:
    """The arguments of `Forecaster` that decide the training."""

    horizon: int
    seasons: Sequence[int] | None
    lookback: int | None
    steps: int | None
    model: Model | None
    seed: int


@storable
@dataclass(frozen=True)
class History:
    """The series so far, each with its name and its anchor on the clock."""

    style: Style
    ids: list[str]
    anchors: np.ndarray
    panel: Panel

    @classmethod
    def of(cls, observations: Observations, covariates: Covariates, ends: np.ndarray) -> Self:
        """The series up to the ticks `ends`."""
        return cls(observations.style, observations.ids, observations.anchors, covariates.panel(observations, ends))

    def tail(self, steps: int) -> Self:
        return replace(self, panel=self.panel.tail(steps))

    def ticks_ahead(self, horizon: int) -> np.ndarray:
        """(series, horizon)."""
        return (self.panel.starts + self.panel.lengths)[:, None] + np.arange(horizon)


@storable
@dataclass(frozen=True)
class Fitted:
    """Everything that was learned from the training rows."""

    clock: Clock
    shape: Shape
    covariates: Covariates
    model: Model
    calibration: Calibration

    @classmethod
    def to(cls, panel: Panel, clock: Clock, covariates: Covariates, settings: Settings) -> Self:
        values = np.count_nonzero(~np.isnan(panel.y))
        if values == len(panel.lengths):
            raise TableError("There is nothing to learn from: no series has two values. Give a longer history.")
        shape = shape_for(panel, clock, settings.horizon, settings.seasons, settings.lookback)
        model: Model
        if settings.model is None:
            model = Network(shape.horizon, reach_of(shape), panel.past.shape[1], panel.known.shape[1], settings.seed)
        else:
            model = OwnNetwork(copy.deepcopy(settings.model), settings.seed)
        calibration = training.train(
            model,
            Windows(panel, shape, clock),
            steps=settings.steps or training.usual_steps(int(values), shape.lookback),
            seed=settings.seed,
            trust=None if settings.model is None else 1.0,  # Whoever brings a model wants its forecasts.
        )
        return cls(clock, shape, covariates, model, calibration)

    def times_ahead(self, history: History) -> np.ndarray:
        """(series, horizon)."""
        ticks = history.ticks_ahead(self.shape.horizon)
        series = np.repeat(np.arange(len(ticks)), self.shape.horizon)
        return self.clock.times(ticks.ravel(), history.anchors, series).reshape(ticks.shape)

    def rows_ahead(self, history: History, future: Rows) -> np.ndarray:
        """(series, horizon): the row of `future` for each step to come, or -1."""
        times = self.times_ahead(history)
        bounds = np.append(future.firsts, len(future.times)).tolist()
        places = {name: place for place, name in enumerate(future.ids)}
        rows = np.full(times.shape, -1)
        for series, name in enumerate(history.ids):
            # A table without ids, such as a list of holidays, holds for every series.
            place = places.get(name, places.get(""))
            if place is not None:
                own = future.times[bounds[place] : bounds[place + 1]]
                found = np.searchsorted(own, times[series]).clip(max=len(own) - 1)
                rows[series] = np.where(own[found] == times[series], bounds[place] + found, -1)
        return rows

    def known_ahead(self, future: Rows, rows: np.ndarray) -> np.ndarray:
        """(series, horizon, features), from `rows_ahead`. A step with no row gets the means."""
        features = self.covariates.known(future.values.take(rows.ravel().clip(0)), rows.size)
        return features.reshape(*rows.shape, features.shape[1]) * (rows >= 0)[..., None]

    def require_known(self, history: History, future: Rows, rows: np.ndarray) -> None:
        """Refuse a step with no row, and a gap among numbers that had none to learn from."""
        lacks = {"row": rows < 0}
        for name in self.covariates.known.complete:
            lacks[repr(name)] = np.asarray(future.values[name].is_null())[rows]
        for what, is_lacking in lacks.items():
            if is_lacking.any():
                series, step = np.argwhere(is_lacking)[0]
                time = history.style.shown(self.times_ahead(history)[series, step])
                raise TableError(
                    f"future= has no {what} for {label_of(history.ids[series])} at {time}. "
                    f"It needs the known covariates for each of the {self.shape.horizon} steps after every series' end."
                )

    def quantiles(self, history: History, known: np.ndarray | None, levels: Sequence[float]) -> np.ndarray:
        """(series, horizon, levels). `known` is from `known_ahead`, if there are such covariates."""
        panel = history.panel.tail(self.shape.lookback)
        series = np.arange(len(panel.lengths))
        if known is None:
            known = np.zeros((len(series), self.shape.horizon, 0), "float32")
        windows = Windows(panel.extended(known), self.shape, self.clock)
        pieces = []
        for scaled in training.predicted(self.model, windows, series, panel.lengths):
            in_units = interpolated(self.calibration(scaled.fields["outputs"], scaled.fields["baseline"]), levels)
            quantiles = scaled.level[..., None] + scaled.unit[..., None] * in_units
            if isinstance(self.model, Network):
                quantiles = intermittent.with_zeros(quantiles, levels, scaled, self.shape)
            pieces.append(quantiles)
        return np.maximum(np.concatenate(pieces), panel.floors[:, None, None])
