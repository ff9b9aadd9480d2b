"""What the members read: each feature scaled, and ramps from which they can build any curve of a numeric one."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from framework import Layer

# Most tables come to the least width, and so share one compiled training loop.
_LEAST_WIDTH, _WIDTH_STEP = 256, 128
_LEAST_RAMPS, _MOST_RAMPS = 96, 256  # Of all features together, before the width is rounded up.
_BINS = (32, 24, 20, 16, 12, 10, 8, 6, 5, 4, 3, 2)
_SOFT_LIMIT = 3.0  # In interquartile ranges.
_HARD_LIMIT = 2.0**30  # Its square is finite.
_TINY = float(np.finfo("float32").tiny)


class _Curves(NamedTuple):
    """For each output, a line of one feature that is clipped hard and then softly. Arrays or tensors."""

    sources: Any
    start: Any
    slope: Any
    low: Any
    high: Any
    softness: Any

    def of(self, x: Any) -> Any:
        z = ((x[:, self.sources] - self.start) * self.slope).clip(self.low, self.high)
        return z / (1 + (self.softness * z) ** 2) ** 0.5


class Embedding(Layer):
    """The features as `RobustScale` gives them, then ramps as of `PiecewiseLinear`, then zeros. All are centred.

    A feature gets no more ramps than it has gaps between its values, which leaves more for the others.

    Args:
        sample: Some rows of the features, with no gaps.
        weights: How many times each of those counts.
        numeric: The features that get ramps.

    Attributes:
        sources: The feature that each output comes from.
        is_ramp: Which outputs are ramps.
    """

    def __init__(self, sample: np.ndarray, weights: np.ndarray, numeric: list[int]) -> None:
        features = sample.shape[1]
        wanted = features + np.clip(3 * len(numeric), _LEAST_RAMPS, _MOST_RAMPS)
        width = max(-(-wanted // _WIDTH_STEP) * _WIDTH_STEP, _LEAST_WIDTH)
        distributions = {feature: _Distribution(sample[:, feature], weights) for feature in numeric}

        curves = [_scaled(feature, column, distributions.get(feature)) for feature, column in enumerate(sample.T)]
        curves += _ramps(distributions, room=width - features)
        self.is_ramp = (features <= np.arange(width)) & (np.arange(width) < len(curves))
        curves += [_Curves(0, 0, 0, 0, 0, 0)] * (width - len(curves))
        self.sources = np.array([curve.sources for curve in curves], "int32")
        self._numbers = np.array([curve[1:] for curve in curves], "float32").T
        with np.errstate(over="ignore"):
            self._means = weights @ _Curves(self.sources, *self._numbers).of(sample) / weights.sum()

    def build(self, x: TensorVariable) -> None:
        self.taken = self.add_state(len(self.sources), self.sources, dtype="int32")
        self.start, self.slope, self.low, self.high, self.softness, self.mean = (
            self.add_state(len(values), values) for values in [*self._numbers, self._means]
        )

    def forward(self, x: TensorVariable) -> TensorVariable:
        return _Curves(self.taken, self.start, self.slope, self.low, self.high, self.softness).of(x) - self.mean


class _Distribution:
    def __init__(self, column: np.ndarray, weights: np.ndarray) -> None:
        self.values, places = np.unique(column.astype("float64"), return_inverse=True)
        self._shares = np.bincount(places, weights).cumsum() / weights.sum()

    def quantiles(self, shares: Any) -> np.ndarray:
        return self.values.take(np.searchsorted(self._shares, shares), mode="clip")

    def edges(self, bins: int) -> np.ndarray:
        """Of bins with like numbers of rows."""
        if len(self.values) <= bins + 1:
            return self.values
        return np.unique(self.quantiles(np.linspace(0, 1, bins + 1)))


def _scaled(feature: int, column: np.ndarray, distribution: _Distribution | None) -> _Curves:
    """Without a distribution, the feature has at most two values."""
    least, most = float(column.min()), float(column.max())
    lower, median, upper = distribution.quantiles([0.25, 0.5, 0.75]) if distribution else (least, least, most)
    scale = next(scale for scale in (upper - lower, most - least, 1) if scale > _TINY)
    return _Curves(feature, median, 1 / scale, -_HARD_LIMIT, _HARD_LIMIT, 1 / _SOFT_LIMIT)


def _ramps(distributions: dict[int, _Distribution], room: int) -> list[_Curves]:
    """Each rises from 0 to 1 across a bin. The bins are as fine as there is room for."""
    for bins in _BINS:
        edges = {feature: distribution.edges(bins) for feature, distribution in distributions.items()}
        if sum(len(own) - 1 for own in edges.values()) <= room:
            return [
                _Curves(feature, start, 1 / max(end - start, _TINY), 0, 1, 0)
                for feature, own in edges.items()
                for start, end in pairwise(own)
            ]
    return []
