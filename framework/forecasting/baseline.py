"""A classical forecast from each window alone, which the network learns to correct.

It is the Theta method (Assimakopoulos and Nikolopoulos, 2000) for many windows at once: take out the effect of the
known covariates and the seasons, smooth what is left exponentially, and go on with half of its slope. Every step is
indifferent to the series' unit and offset. Arrays are (windows, steps).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SMOOTHING = np.array([0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0], "float32")  # The rates that are tried.
_DRIFT = 0.5  # Of the slope.
_SEASON_DECAY = 0.85  # A cycle counts this much of the next one in the seasonal pattern.
_GROWTH_PRIOR = 16.0  # The pattern's relative change over the window is expected to have 1 / this variance.
_RIDGE = 2.0  # In steps' worth of evidence that a covariate has no effect.
_LEAST_CHANGE = 1e-4  # Of a covariate. Rounding errors are far smaller.
_TINY = 1e-12


class Baseline(NamedTuple):
    forecast: np.ndarray  # (windows, horizon)
    deviation: np.ndarray  # (windows, horizon): the standard deviation of its error.
    level: np.ndarray  # (windows, 1): that of `adjusted`, at the origin.
    adjusted: np.ndarray  # (windows, lookback): the history less seasons and covariates, with its gaps filled.


def baseline_of(
    x: np.ndarray, observed: np.ndarray, known: np.ndarray | None, seasons: Sequence[int], horizon: int
) -> Baseline:
    """`x` is of about unit size, and counts only where it is `observed`. `known` goes on over the horizon."""
    lookback = x.shape[1]
    nearest = _nearest_observed(observed)
    explained = np.zeros((len(x), lookback + horizon), x.dtype)
    if known is not None:
        explained += _effect_of(known, x, observed, seasons)
    for season in seasons:
        rest = (x - explained[:, :lookback]).take(nearest)
        explained += _seasonal_part(rest, observed, season, horizon, may_grow=season == seasons[-1])
    adjusted = (x - explained[:, :lookback]).take(nearest)

    level, rate, variance = _smoothed(adjusted, observed)
    ahead = np.arange(horizon, dtype=x.dtype)
    # The smoothed level lags behind a trend by 1 / rate - 1 steps.
    lag = (1 - (1 - rate) ** observed.sum(axis=1, keepdims=True)) / rate
    forecast = level + _DRIFT * _slope(adjusted, observed) * (ahead + lag) + explained[:, lookback:]
    return Baseline(forecast, np.sqrt(variance * (1 + rate**2 * ahead)), level, adjusted)


def _nearest_observed(observed: np.ndarray) -> np.ndarray:
    """For each step, the flat index of the last observed one, or of the first where none came before."""
    windows, steps = observed.shape
    is_there = observed > 0
    own = np.where(is_there, np.arange(steps), is_there.argmax(axis=1)[:, None])
    return np.maximum.accumulate(own, axis=1) + steps * np.arange(windows)[:, None]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ws,ws->w", a, b)[:, None]


def _mean(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return _dot(x, weights) / (weights.sum(axis=1, keepdims=True) + _TINY)


def _slope(x: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Of the least-squares line."""
    steps = np.broadcast_to(np.arange(x.shape[1], dtype=x.dtype), x.shape)
    centred = (steps - _mean(steps, observed)) * observed
    return _dot(centred, x) / (_dot(centred, centred) + _TINY)


def _smoothed(x: np.ndarray, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The last level, the rate, and the variance of the errors one step ahead: means over the rates, by likelihood."""
    rates = _SMOOTHING[:, None]
    counts = observed.sum(axis=1)
    # A slow smoother starts from the mean and a fast one from the first value, as a fitted start would.
    levels = x[:, 0] + (1 - rates) ** 4 * (_mean(x, observed)[:, 0] - x[:, 0])
    squares = np.zeros_like(levels)
    for values, is_there in zip(x.T.copy(), observed.T.copy(), strict=True):
        errors = (values - levels) * is_there
        squares += errors * errors
        levels += rates * errors
    variances = squares / np.maximum(counts - 1, 1) + _TINY
    likelihoods = (variances.min(axis=0) / variances) ** (counts / 2)
    shares = likelihoods / likelihoods.sum(axis=0)
    level, rate, variance = ((shares * each).sum(axis=0)[:, None] for each in (levels, rates, variances))
    return level, rate, variance


def _by_cycle(x: np.ndarray, season: int) -> np.ndarray:
    """(windows, cycles, season, ...), with zeros in front so that the last cycle ends with the window."""
    padding = [(0, 0), (-x.shape[1] % season, 0)] + [(0, 0)] * (x.ndim - 2)
    return np.pad(x, padding).reshape(len(x), -1, season, *x.shape[2:])


def _trend(x: np.ndarray, observed: np.ndarray, season: int) -> np.ndarray:
    """The centred mean over one season, continued in a straight line where that would reach past the history."""
    windows, steps = x.shape
    half = season // 2
    sums = np.pad(np.cumsum(x, axis=1), [(0, 0), (1, 0)])
    means = (sums[:, season:] - sums[:, :-season]) / season
    if season % 2 == 0:
        means = (means[:, 1:] + means[:, :-1]) / 2
    # Mean number i is centred on step i + half.
    last = means.shape[1] - 1
    first = np.minimum(observed.argmax(axis=1), last)[:, None]
    wanted = np.arange(steps) - half
    used = np.clip(wanted, first, last)
    slope = (means[:, -1:] - np.take_along_axis(means, first, axis=1)) / np.maximum(last - first, 1).astype(x.dtype)
    return means.take(used + (last + 1) * np.arange(windows)[:, None]) + slope * (wanted - used).astype(x.dtype)


def _seasonal_part(x: np.ndarray, observed: np.ndarray, season: int, horizon: int, *, may_grow: bool) -> np.ndarray:
    """The seasonal pattern over the window and the horizon, shrunk towards 0 as far as noise could explain it."""
    lookback = x.shape[1]
    trend = _trend(x, observed, season)
    swings = x - trend
    cycles = _by_cycle(swings, season)
    is_there = _by_cycle(observed, season)
    weights = is_there * _SEASON_DECAY ** np.arange(cycles.shape[1], dtype=x.dtype)[::-1, None]
    pattern = np.einsum("wcs,wcs->ws", cycles, weights) / (weights.sum(axis=1) + _TINY)
    pattern -= pattern.mean(axis=1, keepdims=True)
    repeated = pattern[:, np.arange(-lookback, horizon) % season]

    # The F statistic of an analysis of variance, by the place in the cycle.
    fitted = repeated[:, :lookback] * observed
    residuals = swings * observed - fitted
    freedom = observed.sum(axis=1, keepdims=True) - season
    noise = _dot(residuals, residuals) / np.maximum(freedom, 1)
    signal = _dot(fitted, fitted) / season
    trust = np.clip(1 - noise / (signal + _TINY), 0, 1) * (freedom >= season / 2)
    if not may_grow:  # A short season's trend swings with the longer one, and is not known over the horizon.
        return trust * repeated

    # The pattern may grow with the trend. That is learned, since a ratio to the level would depend on the offset.
    height = trend - _mean(trend, weights.reshape(len(x), -1)[:, -lookback:])
    scaled = fitted * height
    prior = _GROWTH_PRIOR * noise * np.square(height * observed).max(axis=1, keepdims=True)
    growth = np.maximum(_dot(scaled, residuals), 0) / (_dot(scaled, scaled) + prior + _TINY)
    height = np.pad(height, [(0, 0), (0, horizon)], "edge")
    return trust * repeated * np.clip(1 + growth * height, 0.2, 3)


def _effect_of(known: np.ndarray, x: np.ndarray, observed: np.ndarray, seasons: Sequence[int]) -> np.ndarray:
    """What the covariates explain, by a ridge regression of the series' changes on theirs."""
    lookback = x.shape[1]
    # Covariates are standardised over all series, so a cheap item's price hardly moves and the ridge would hide it.
    # The horizon counts too, so that the effect of a slight change is not carried over to a large one.
    known = known / abs(known).max(axis=1, keepdims=True).clip(_LEAST_CHANGE, 1)
    both = np.concatenate([known[:, :lookback], x[..., None]], axis=2)
    is_there = (observed[:, 1:] * observed[:, :-1])[..., None]
    changes = np.diff(both, axis=1) * is_there
    # A change that comes in every cycle is left to the season, if there are enough cycles to tell.
    season = max([1, *(season for season in seasons if 3 * season <= lookback)])
    cycles = _by_cycle(changes, season)
    is_there = _by_cycle(is_there, season)
    cycles -= cycles.sum(axis=1, keepdims=True) / np.maximum(is_there.sum(axis=1, keepdims=True), 2) * is_there
    changes = cycles.reshape(len(x), -1, both.shape[2])

    products = changes.transpose(0, 2, 1) @ changes
    gram = products[:, :-1, :-1] + _RIDGE * np.eye(known.shape[2], dtype=x.dtype)
    effects = np.linalg.solve(gram, products[:, :-1, -1:])
    return (known @ effects)[..., 0]
