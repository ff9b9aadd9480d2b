"""Choosing what a window holds, from the series that a forecaster is fitted to."""

from collections.abc import Sequence

import numpy as np

from framework.forecasting.clock import Clock
from framework.forecasting.panel import Panel
from framework.forecasting.windows import Shape

_LEAST_LOOKBACK = 48
_SHORT_SEASONS = 10  # In a window.
_LONG_SEASONS = 4
_HORIZONS = 3
_LEAST_REACH = 12
_MOST_REACH = 128
_SAMPLE_SERIES = 500
_SAMPLE_STEPS = 2000
_LONGEST_GUESS = 400
_LEAST_CORRELATION = 0.05


def shape_for(panel: Panel, clock: Clock, horizon: int, seasons: Sequence[int] | None, lookback: int | None) -> Shape:
    """`seasons` and `lookback` are the user's, or None."""
    longest = int(panel.lengths.max())
    sample = _sample(panel)
    if seasons is None:
        seasons = _seasons_in(sample) if clock.unit == "number" else clock.seasons()
    # A pattern can be told from noise only where some of it has come twice.
    seasons = sorted(season for season in set(seasons) if season > 1 and 1.5 * season <= (lookback or longest))
    if lookback is None:
        shortest, longest_season = (seasons[0], seasons[-1]) if seasons else (1, 1)
        wanted = max(_SHORT_SEASONS * shortest, _LONG_SEASONS * longest_season, _HORIZONS * horizon)
        lookback = max(min(wanted, longest), _LEAST_LOOKBACK)
    return Shape(lookback, horizon, tuple(seasons), clock.cycles(longest), _relative_unit(sample))


def reach_of(shape: Shape) -> int:
    """How many steps the default network reads. The baseline sums up the rest."""
    wanted = max(2 * shape.horizon, 2 * min(shape.seasons, default=1), _LEAST_REACH)
    return min(wanted, _MOST_REACH, shape.lookback)


def _sample(panel: Panel) -> list[np.ndarray]:
    """The ends of some of the series."""
    every = -(-len(panel.lengths) // _SAMPLE_SERIES)
    pairs = zip(panel.firsts[::every], panel.lengths[::every], strict=True)
    return [panel.y[first : first + length][-_SAMPLE_STEPS:] for first, length in pairs]


def _seasons_in(sample: list[np.ndarray]) -> list[int]:
    """For steps that are merely numbered: the lag at which the series' changes repeat best, if they do."""
    lags = min(max(map(len, sample)) // 2, _LONGEST_GUESS) + 2
    total = np.zeros(lags)
    pairs = np.zeros(lags)  # Of steps that are so far apart.
    for y in sample:
        changes = np.diff(y)
        is_there = ~np.isnan(changes)
        if is_there.any():
            changes = np.where(is_there, changes - changes[is_there].mean(), 0)
        if is_there.any() and changes.any():
            products = np.correlate(np.pad(changes, (0, lags - 1)), changes)
            total += is_there.sum() * products / products[0]
            pairs += np.maximum(is_there.sum() - np.arange(lags), 1)
    steps = max(pairs[0], 1)
    correlations = total / steps
    inner = correlations[2:-1]
    is_peak = (inner > correlations[1:-2]) & (inner >= correlations[3:])
    is_peak &= inner > max(_LEAST_CORRELATION, 3 / np.sqrt(steps))
    if not is_peak.any():
        return []
    peaks = 2 + np.flatnonzero(is_peak)
    best = correlations[peaks].argmax()
    # By chance, a multiple of the season may repeat a little better than the season does.
    fits = np.minimum(total[peaks] / pairs[peaks], 1)
    is_as_good = (fits >= 0.8 * fits[best]) & (0.8 * (1 - fits) <= 1 - fits[best])
    return [int(peaks[is_as_good][0])]


def _relative_unit(sample: list[np.ndarray]) -> float:
    observed = [y[~np.isnan(y)] for y in sample]
    ratios = [y.std() / abs(y).mean() for y in observed if len(y) > 1 and y.any()]
    return float(np.median(ratios)) if ratios else 1.0
