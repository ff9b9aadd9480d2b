"""Series that are often exactly 0, such as spare parts' sales. A smoothed level is their mean, not their median."""

from collections.abc import Sequence

import numpy as np

from framework.forecasting.baseline import baseline_of
from framework.forecasting.windows import Scaled, Shape

_LEAST_ZEROS = 1 / 3  # Of a window's values.


def is_intermittent(windows: Scaled) -> np.ndarray:
    """Which windows have many zeros, and nothing below."""
    counts = windows.fields["observed"].sum(axis=1)
    zeros = counts - np.count_nonzero(windows.history, axis=1)
    return (zeros >= _LEAST_ZEROS * counts) & (windows.history >= 0).all(axis=1)


def with_zeros(quantiles: np.ndarray, levels: Sequence[float], windows: Scaled, shape: Shape) -> np.ndarray:
    """The quantiles, of (windows, horizon, levels), with 0 at the levels that the chance of a zero reaches."""
    chosen = is_intermittent(windows)
    if not chosen.any():
        return quantiles
    history = windows.history[chosen]
    observed = windows.fields["observed"][chosen]
    known = windows.fields["known"][chosen] if "known" in windows.fields else None
    # A forecast of a series of ones and zeros is a chance, and follows the seasons and covariates as any other does.
    chance = baseline_of((history == 0) * observed, observed, known, shape.seasons, shape.horizon).forecast
    usual_size = history.sum(axis=1) / np.maximum(np.count_nonzero(history, axis=1), 1)
    # A quantile that is nearer to the usual size than to 0 stays: the network may know more than the baseline.
    is_zero = (chance[..., None] >= levels) & (quantiles[chosen] < usual_size[:, None, None] / 2)
    quantiles = quantiles.copy()
    quantiles[chosen] = np.where(is_zero, np.minimum(quantiles[chosen], 0), quantiles[chosen])
    return quantiles
