"""Forecasting from origins in the past, and scoring the result beside the seasonal naive forecast."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from framework.errors import TableError
from framework.forecasting.covariates import Covariates
from framework.forecasting.fitted import Fitted, History, Settings
from framework.forecasting.frames import Columns
from framework.forecasting.observations import Observations
from framework.forecasting.panel import Panel

_INTERVAL = (0.1, 0.9)


@dataclass(frozen=True)
class Backtest:
    """The result of `Forecaster.backtest`: two frames of the kind that it was given.

    Args:
        forecasts: A row for each origin, series and step that has a value to compare with. Beside the columns of
            `predict` it has "cutoff", the last time that the forecast knew of, the target, and "seasonal_naive".
        errors: A row for each "method", "forecaster" and "seasonal naive", with the "series" that were scored, "mae",
            "rmse", "mase", and the "coverage" of the 80% interval.

    >>> from framework.forecasting import Forecaster
    >>> table = {"ds": list(range(24)), "y": [3, 8, 5, 1] * 6}
    >>> Forecaster(horizon=2, season=4, steps=2).backtest(table, origins=1).forecasts["seasonal_naive"].tolist()
    [5.0, 1.0]
    """

    forecasts: Any
    errors: Any


class _Scored(NamedTuple):
    """Each has an entry for each forecast value."""

    series: np.ndarray
    times: np.ndarray
    cutoffs: np.ndarray
    actual: np.ndarray
    naive: np.ndarray
    scales: np.ndarray  # The mean error of the seasonal naive forecast before the origin.
    quantiles: np.ndarray  # The median, the ends of the interval, and then those that were asked for.


def backtest(
    observations: Observations,
    columns: Columns,
    settings: Settings,
    *,
    origins: int,
    step: int,
    refit: bool,
    align_ends: bool,
    levels: Mapping[str, float],
) -> Backtest:
    """As `Forecaster.backtest`. Series share their origins by default, so that none teaches another's future."""
    ticks = np.ma.masked_array(observations.ticks, np.isnan(observations.y))
    starts = np.minimum.reduceat(ticks.filled(ticks.max()), observations.firsts)
    ends = np.maximum.reduceat(ticks.filled(ticks.min()), observations.firsts)
    if not align_ends:
        ends[:] = ends.max()
    span = (ends - starts).max() + 1
    if settings.horizon + step * (origins - 1) + 2 > span:
        raise TableError(
            f"The series span {span} steps, too few for {origins} origins {step} apart and a horizon of "
            f"{settings.horizon}. Ask for fewer origins, or a smaller step=."
        )
    fitted = None
    pieces = []
    for later in reversed(range(origins)):
        cutoffs = ends - settings.horizon - step * later
        before = observations.until(cutoffs)
        covariates = Covariates.fitted(before, columns) if fitted is None or refit else fitted.covariates
        history = History.of(before, covariates, cutoffs[starts <= cutoffs])
        if fitted is None or refit:
            # A series that ended before the origin is learned from as `fit` would, without the gaps since.
            fitted = Fitted.to(covariates.panel(before, before.ends), before.clock, covariates, settings)
        pieces.append(_scored(fitted, history, observations, [0.5, *_INTERVAL, *levels.values()]))
    scored = _Scored(*map(np.concatenate, zip(*pieces, strict=True)))
    if not scored.actual.size:
        raise TableError("No series has values both before and after an origin. Ask for more origins, or align_ends.")

    style = observations.style
    forecasts = style.rows(observations.ids, scored.series, scored.times)
    forecasts |= {"cutoff": style.times(scored.cutoffs), columns.target: scored.actual}
    forecasts |= dict(zip(["forecast", *levels], np.delete(scored.quantiles, [1, 2], axis=1).T, strict=True))
    return Backtest(style.frame(forecasts | {"seasonal_naive": scored.naive}), style.frame(_errors(scored)))


def _scored(fitted: Fitted, history: History, whole: Observations, levels: list[float]) -> _Scored:
    rows = fitted.rows_ahead(history, whole)
    quantiles = fitted.quantiles(history, fitted.known_ahead(whole, rows), levels)
    season = min(fitted.shape.seasons, default=1)
    naive, scales = _seasonal_naive(history.panel, season, fitted.shape.horizon)
    ends = history.panel.starts + history.panel.lengths - 1
    cutoffs = fitted.clock.times(ends, history.anchors, np.arange(len(ends)))
    series, steps = np.nonzero((rows >= 0) & ~np.isnan(whole.y[rows]))
    rows = rows[series, steps]
    return _Scored(
        series=whole.series[rows],
        times=whole.times[rows],
        cutoffs=cutoffs[series],
        actual=whole.y[rows],
        naive=naive[series, steps],
        scales=scales[series],
        quantiles=quantiles[series, steps],
    )


def _seasonal_naive(panel: Panel, season: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """The latest value at the same place in the season, or else the latest of all; and each series' scale for MASE."""
    forecasts = []
    scales = []
    for y in np.split(panel.y, panel.firsts[1:]):
        observed = np.flatnonzero(~np.isnan(y))
        latest = np.full(season, observed[-1])
        places, positions = np.unique((observed[::-1] - len(y)) % season, return_index=True)
        latest[places] = observed[::-1][positions]
        forecasts.append(np.resize(y[latest], horizon))
        errors = abs(y[season:] - y[:-season])
        errors = errors[~np.isnan(errors)]
        scales.append(errors.mean() if errors.size else 0.0)
    return np.array(forecasts), np.array(scales)


def _errors(scored: _Scored) -> dict[str, Any]:
    median, low, high = scored.quantiles.T[:3]
    errors = abs(np.array([median, scored.naive]) - scored.actual)
    # A series that has never changed from one season to the next has no scale, and is left out of the MASE.
    has_scale = scored.scales > 0
    scaled = errors[:, has_scale] / scored.scales[has_scale]
    return {
        "method": ["forecaster", "seasonal naive"],
        "series": [len(np.unique(scored.series))] * 2,
        "mae": errors.mean(axis=1),
        "rmse": np.sqrt(np.square(errors).mean(axis=1)),
        "mase": scaled.mean(axis=1) if has_scale.any() else pa.nulls(2, pa.float64()),
        "coverage": [((low <= scored.actual) & (scored.actual <= high)).mean(), None],
    }
