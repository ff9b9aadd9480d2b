"""Layers for the columns of a table, which are fitted to each column's quantiles."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count, positive
from framework._support.weighting import as_counts
from framework.engine import Shared, Tensor
from framework.layers.preparation.fitted import Fitted
from framework.layers.preparation.moments import Moments
from framework.layers.preparation.precision import is_constant

_SAMPLE_VALUES = 1 << 23
_LEAST_SAMPLE = 1024


class _Sample(Moments):
    """Also keeps the rows: all of them, or of large data an even random choice, which is the same every time."""

    def __init__(self) -> None:
        super().__init__(covariance=False)
        self._rng = np.random.default_rng(0)
        self._parts: list[np.ndarray] = []
        self._weights = np.empty(0)
        self._lots = np.empty(0)  # The rows with the lowest are kept.

    def add(self, samples: np.ndarray, weights: np.ndarray) -> None:
        super().add(samples, weights)
        self._parts.append(samples.copy())
        self._weights = np.append(self._weights, weights)
        self._lots = np.append(self._lots, self._rng.random(len(samples)))
        most = max(_SAMPLE_VALUES // samples.shape[1], _LEAST_SAMPLE)
        if len(self._lots) > 2 * most:
            kept = np.argpartition(self._lots, most)[:most]
            self._parts = [np.concatenate(self._parts)[kept]]
            self._weights = self._weights[kept]
            self._lots = self._lots[kept]

    @property
    def rows(self) -> np.ndarray:
        return np.concatenate(self._parts, dtype="float64")

    @property
    def counts(self) -> np.ndarray:
        return as_counts(self._weights)

    def quantiles(self, shares: Sequence[float] | np.ndarray) -> np.ndarray:
        """(shares, features): what `np.quantile` would give if each row were repeated by its count."""
        counts = self.counts
        if (counts == 1).all():
            return np.quantile(self.rows, shares, axis=0)
        below, fraction = np.divmod(np.multiply(shares, counts.sum() - 1), 1)
        quantiles = []
        for column in self.rows.T:
            order = np.argsort(column)
            places = np.searchsorted(counts[order].cumsum(), [below, below + 1], side="right")
            lower, upper = column[order.take(places, mode="clip")]
            quantiles.append(lower + fraction * (upper - lower))
        return np.transpose(quantiles)


def _as_sample(moments: Moments) -> _Sample:
    assert isinstance(moments, _Sample), "fitting starts with start_fitting"
    return moments


class _ByQuantiles(Fitted):
    """Each feature, on the last axis, has statistics of its own."""

    def start_fitting(self) -> Moments:
        """Empty moments for one pass over the data, which also keep rows to take the quantiles of."""
        return _Sample()

    def _samples(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1)


class RobustScale(_ByQuantiles):
    """z = (x - median) / interquartile range, of the training data, then softly clipped: z / sqrt(1 + (z / clip)²).

    Outliers thus neither set the scale nor reach the next layer (Holzmüller, Grinsztajn and Steinwart, 2024). A feature
    whose quartiles are equal, such as a rare category, is divided by its whole range.

    Args:
        clip: The bound that the outputs approach, or None for no clipping.

    >>> layer = RobustScale().fit(np.array([[1.0], [2], [3], [4], [1000]]))
    >>> layer.offset.get_value(), layer.scale.get_value()
    (array([3.], dtype=float32), array([2.], dtype=float32))
    """

    def __init__(self, clip: float | None = 3.0) -> None:
        self.clip = None if clip is None else positive(clip, "RobustScale: clip")

    def _make_state(self, row: tuple[int | None, ...]) -> None:
        self.offset, self.scale = self.add_state(row[-1:], 0.0), self.add_state(row[-1:], 1.0)

    def _statistics(self, moments: Moments) -> dict[Shared, float | np.ndarray]:
        lower, median, upper = _as_sample(moments).quantiles([0.25, 0.5, 0.75])
        whole = np.subtract(moments.high, moments.low)
        scale = np.where(_are_apart(lower, upper, self.dtype), upper - lower, whole)
        return {self.offset: median, self.scale: np.where(is_constant(moments, self.dtype), whole.clip(1), scale)}

    def _transform(self, x: Tensor) -> Tensor:
        z = (x - self.offset) / self.scale
        if self.clip is None:
            return z
        limit = T.constant(self.clip, dtype=z.dtype)
        z = T.clip(z / limit, -(2**30), 2**30)  # so that its square is finite
        return limit * z / T.sqrt(1 + T.square(z))


class PiecewiseLinear(_ByQuantiles):
    """An embedding of numbers: (..., features) becomes (..., features, bins) (Gorishniy, Rubachev and Babenko, 2022).

    The bins lie between the training data's quantiles. Each output rises from 0 to 1 across its bin, and then has its
    mean over that data taken off. So a `Flatten` and a `Dense` after it can learn any broken line of each feature. A
    bin of no width, which repeated values make, gives 0.

    Args:
        bins: The number of bins of each feature.

    >>> from framework import Sequential
    >>> model = Sequential([PiecewiseLinear(2)]).prepare(np.array([[0.0], [0], [2], [10], [10]]))
    >>> (model.predict([[6.0]]) + model.layers[0].mean.get_value()).tolist()
    [[[1.0, 0.5]]]
    """

    def __init__(self, bins: int = 16) -> None:
        self.bins = count(bins, "PiecewiseLinear: bins")

    def _make_state(self, row: tuple[int | None, ...]) -> None:
        self.start, self.slope, self.mean = (self.add_state((*row[-1:], self.bins), 0.0) for _ in range(3))

    def _statistics(self, moments: Moments) -> dict[Shared, float | np.ndarray]:
        sample = _as_sample(moments)
        edges = sample.quantiles(np.linspace(0, 1, self.bins + 1))
        starts, ends = edges[:-1], edges[1:]
        slopes = np.divide(1, ends - starts, where=_are_apart(starts, ends, self.dtype), out=np.zeros_like(starts))
        rows = sample.rows
        ramps = (((rows - start) * slope).clip(0, 1) for start, slope in zip(starts, slopes, strict=True))
        means = [np.average(ramp, axis=0, weights=sample.counts) for ramp in ramps]
        return {self.start: starts.T, self.slope: slopes.T, self.mean: np.transpose(means)}

    def _transform(self, x: Tensor) -> Tensor:
        return T.clip((x[..., None] - self.start) * self.slope, 0, 1) - self.mean


def _are_apart(lower: np.ndarray, upper: np.ndarray, dtype: str) -> np.ndarray:
    """Whether two quantiles differ by more than rounding."""
    limits = np.finfo(dtype)
    return upper - lower > np.maximum(limits.eps * np.maximum(abs(lower), abs(upper)), limits.tiny)
