"""What the members read: each feature scaled, and pieces from which they can build any curve of a numeric one."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from pytensor.tensor import TensorVariable

from framework import Layer

# Most tables come to the least width, and so share one compiled training loop.
_LEAST_WIDTH, _WIDTH_STEP = 256, 128
_LEAST_RAMPS, _MOST_RAMPS = 96, 256  # Of all features together, before the width is rounded up.
_BINS = (32, 24, 20, 16, 12, 10, 8, 6, 5, 4, 3, 2)
_FEW_BINS = 3
_LEAST_PEAKS, _MOST_PEAKS = 24, 128  # Of one feature.
_ROOM_OF_PEAKS = 0.55
_ROWS_IN_A_PEAK = 4
_ROUGH = 1.6  # Times the roughness that noise alone would give.
_SOFT_LIMIT = 3.0  # In interquartile ranges.
_HARD_LIMIT = 2.0**30  # Its square is finite.
_TINY, _LARGEST = float(np.finfo("float32").tiny), np.finfo("float32").max


class _Curves(NamedTuple):
    """Each output is a line of one feature, clipped hard and then softly. A peak also has a `fall` after its `start`.

    The fields are numbers, arrays or tensors.
    """

    sources: Any
    start: Any
    slope: Any
    low: Any
    high: Any
    softness: Any = 0
    fall: Any = 0

    def of(self, x: Any) -> Any:
        # Clipped, since an infinity times a slope of 0 would be NaN.
        past = (x[:, self.sources] - self.start).clip(-_LARGEST, _LARGEST)
        z = (past * self.slope).clip(self.low, self.high) - (past * self.fall).clip(0, 1)
        return z / (1 + (self.softness * z) ** 2) ** 0.5


class Embedding(Layer):
    """The features as `RobustScale` gives them, ramps as of `PiecewiseLinear`, peaks, and zeros. All are centred.

    A feature gets no more ramps than it has gaps between its values, which leaves more for the others. It also gets a
    narrow peak at each common value if the targets jump from one to the next, as with the number of a customer.

    Args:
        sample: Some rows of the features, with no gaps.
        y: Their targets or one-hot classes.
        weights: How many times each row counts.
        numeric: The features that take more than two values.

    Attributes:
        sources: The feature that each output comes from.
        is_ramp: Which outputs are ramps.
        is_peak: Which are peaks.
    """

    def __init__(self, sample: np.ndarray, y: np.ndarray, weights: np.ndarray, numeric: list[int]) -> None:
        features = sample.shape[1]
        wanted = features + np.clip(_FEW_BINS * len(numeric), _LEAST_RAMPS, _MOST_RAMPS)
        width = max(-(-wanted // _WIDTH_STEP) * _WIDTH_STEP, _LEAST_WIDTH)
        distributions = {feature: _Distribution(sample[:, feature], weights) for feature in numeric}

        scaled = [_scaled(feature, column, distributions.get(feature)) for feature, column in enumerate(sample.T)]
        room = width - features
        spare = max(room - _FEW_BINS * len(numeric), 0)
        peaks = _peaks(distributions, y, min(int(_ROOM_OF_PEAKS * room), spare))
        ramps = _ramps(distributions, room - len(peaks))
        zeros = [_Curves(0, 0, 0, 0, 0)] * (room - len(peaks) - len(ramps))
        parts = np.repeat(["scaled", "ramp", "peak", "zero"], [features, len(ramps), len(peaks), len(zeros)])
        self.is_ramp, self.is_peak = parts == "ramp", parts == "peak"
        curves = scaled + ramps + peaks + zeros
        self.sources = np.array([curve.sources for curve in curves], "int32")
        self._numbers = np.array([curve[1:] for curve in curves], "float32").T
        with np.errstate(over="ignore"):
            self._means = np.average(_Curves(self.sources, *self._numbers).of(sample), axis=0, weights=weights)

    def build(self, x: TensorVariable) -> None:
        self.taken = self.add_state(len(self.sources), self.sources, dtype="int32")
        self.start, self.slope, self.low, self.high, self.softness, self.fall, self.mean = (
            self.add_state(len(values), values) for values in [*self._numbers, self._means]
        )

    def forward(self, x: TensorVariable) -> TensorVariable:
        curves = _Curves(self.taken, self.start, self.slope, self.low, self.high, self.softness, self.fall)
        return curves.of(x) - self.mean


class _Distribution:
    def __init__(self, column: np.ndarray, weights: np.ndarray) -> None:
        self.values, self._places = np.unique(column.astype("float64"), return_inverse=True)
        self._shares = np.bincount(self._places, weights).cumsum() / weights.sum()

    def quantiles(self, shares: Any) -> np.ndarray:
        return self.values.take(np.searchsorted(self._shares, shares), mode="clip")

    def edges(self, bins: int) -> np.ndarray:
        """Of bins with like numbers of rows."""
        if len(self.values) <= bins + 1:
            return self.values
        return np.unique(self.quantiles(np.linspace(0, 1, bins + 1)))

    def commonest(self, most: int) -> np.ndarray:
        """The positions in `values` of those that many distinct rows have, if they are many and half of all rows."""
        counts = np.bincount(self._places)
        chosen = np.argsort(-counts, kind="stable")[:most]
        chosen = np.sort(chosen[counts[chosen] >= _ROWS_IN_A_PEAK])
        return chosen if len(chosen) > _LEAST_PEAKS and 2 * counts[chosen].sum() >= counts.sum() else chosen[:0]

    def roughness(self, chosen: np.ndarray, y: np.ndarray) -> float:
        """How far the mean target at each chosen value lies from that of its neighbours, in variances of the noise.

        Each distinct row counts once, since its repeats show nothing of the noise.
        """
        counts = np.bincount(self._places)
        means = np.column_stack([np.bincount(self._places, target) for target in y.T]) / counts[:, None]
        noise = np.square(y - means[self._places]).sum() / (len(y) - len(counts))
        bends = np.square(np.diff(means[chosen], 2, axis=0)).sum(axis=1)
        return float((bends / np.convolve(1 / counts[chosen], [1, 4, 1], "valid")).mean() / max(noise, _TINY))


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
                _Curves(feature, start, _slope(start, end), low=0, high=1)
                for feature, own in edges.items()
                for start, end in pairwise(own)
            ]
    return []


def _peaks(distributions: dict[int, _Distribution], y: np.ndarray, room: int) -> list[_Curves]:
    """For the common values of the roughest features. Each peak reaches as far as the values beside its own."""
    common = {
        feature: distribution.commonest(min(room, _MOST_PEAKS)) for feature, distribution in distributions.items()
    }
    roughness = {feature: distributions[feature].roughness(own, y) for feature, own in common.items() if len(own)}
    peaks: list[_Curves] = []
    for feature in sorted(roughness, key=roughness.__getitem__, reverse=True):
        chosen, values = common[feature], distributions[feature].values
        # With few values, chance alone gives a wider range of roughness.
        if roughness[feature] > max(_ROUGH, 1 + 6 / len(chosen) ** 0.5) and len(peaks) + len(chosen) <= room:
            slopes = [0, *(_slope(start, end) for start, end in pairwise(values)), 0]
            peaks += [_Curves(feature, values[i], slopes[i], low=-1, high=0, fall=slopes[i + 1]) for i in chosen]
    return peaks


def _slope(start: float, end: float) -> float:
    return 1 / max(end - start, _TINY)
