"""From a model's quantiles to any others, with intervals as wide as held-out errors say they must be."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from framework.model import storable

LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
NORMAL_SCORES = np.array([NormalDist().inv_cdf(level) for level in LEVELS], "float32")
MEDIAN = LEVELS.index(0.5)

_TRUSTS = np.linspace(0, 1, 11)
# What is assumed where little was held out, each with its weight against horizons of held-out values.
_PRIOR_TRUST = 0.3
_PRIOR_PULL = 2.0
_PRIOR_WIDTH = 1.15
_PRIOR_HORIZONS = 10
_WIDTHS = (0.5, 4.0)  # The least and the most.
# Errors shrink after calibrating, since training goes on and takes in the newest values. On the monthly series of M3
# and Tourism they shrank to 0.89 and 0.83; those of a series whose pattern is already learned do not.
_LATER_GAIN = 0.93


@storable
@dataclass(frozen=True)
class Calibration:
    """What the last stretch of the series has shown, before the model was trained on it.

    Attributes:
        trust: The model's share of the forecast. The baseline has the rest.
        widths: For each of `LEVELS`, a factor for its distance from the median.
    """

    trust: float
    widths: tuple[float, ...]

    def __call__(self, outputs: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """The quantiles at `LEVELS`, in order. They are on the last axis of all three."""
        quantiles = _blended(outputs, baseline, self.trust)
        median = quantiles[..., MEDIAN, None]
        return np.sort(median + (quantiles - median) * self.widths, axis=-1)


def calibrated(
    outputs: np.ndarray,
    baseline: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    has_two_sides: np.ndarray,
    horizons: float,
    trust: float | None,
) -> Calibration:
    """Fit a calibration to held-out windows, whose distinct targets would fill so many `horizons`.

    Only a target that `has_two_sides` tells of the widths: one that is usually 0 and never less lies within any lower
    end, and would narrow the upper ends and the intervals of all other series.

    `trust` is chosen too, unless it is given.
    """
    is_there = weights > 0
    if not is_there.any():
        return Calibration(_PRIOR_TRUST if trust is None else trust, (_PRIOR_WIDTH,) * len(LEVELS))
    # Few windows reach far ahead, but each step of the horizon is to count alike.
    weights = (weights / np.maximum(weights.sum(axis=0), 1))[is_there]
    outputs, baseline, y = outputs[is_there], baseline[is_there], y[is_there]

    if trust is None:
        costs = [weights @ _pinball(y, _blended(outputs, baseline, share)) for share in _TRUSTS]
        # A slight gain must be seen in many horizons to be believed, but a manifold one in few.
        doubts = horizons * np.log(np.add(costs, 1e-9)) + _PRIOR_PULL * (_TRUSTS - _PRIOR_TRUST) ** 2
        trust = float(_TRUSTS[doubts.argmin()])

    tells = has_two_sides[is_there]
    if not tells.any():
        return Calibration(trust, (_PRIOR_WIDTH,) * len(LEVELS))
    horizons *= tells.mean()
    outputs, baseline, y, weights = outputs[tells], baseline[tells], y[tells], weights[tells]
    quantiles = _blended(outputs, baseline, trust)
    errors = y - quantiles[:, MEDIAN]
    distances = abs(quantiles - quantiles[:, MEDIAN, None]) + 1e-6
    evidence = horizons / (horizons + _PRIOR_HORIZONS)
    widths = [1.0] * len(LEVELS)
    for lower, level in enumerate(LEVELS[:MEDIAN]):
        # Both ends get one factor. Which side the errors fell on in one stretch of time says little about the next.
        upper = -1 - lower
        needed = np.maximum(-errors / distances[:, lower], errors / distances[:, upper])
        width = np.quantile(needed, 1 - 2 * level, weights=weights, method="inverted_cdf").clip(*_WIDTHS)
        widths[lower] = widths[upper] = float((_LATER_GAIN * width) ** evidence * _PRIOR_WIDTH ** (1 - evidence))
    return Calibration(trust, tuple(widths))


def interpolated(quantiles: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """The quantiles at other levels. Between two of `LEVELS`, and beyond them, they lie as a normal's would."""
    scores = np.array([NormalDist().inv_cdf(level) for level in levels])
    known = np.array([NormalDist().inv_cdf(level) for level in LEVELS])
    below = (np.searchsorted(known, scores, side="right") - 1).clip(0, len(LEVELS) - 2)
    shares = (scores - known[below]) / (known[below + 1] - known[below])
    return quantiles[..., below] + shares * (quantiles[..., below + 1] - quantiles[..., below])


def _blended(outputs: np.ndarray, baseline: np.ndarray, trust: float) -> np.ndarray:
    return np.sort(baseline + trust * (outputs - baseline), axis=-1)


def _pinball(y: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    errors = y[:, None] - quantiles
    return (errors * (LEVELS - (errors < 0).astype("float32"))).sum(axis=1)
