"""Means, spreads and extremes of data that comes a batch at a time."""

import numpy as np


class Moments:
    """Accumulates over the first axis in float64, merging batches as Chan, Golub and LeVeque (1979) do.

    Summing raw squares would lose the spread of a feature that lies far from 0.
    """

    def __init__(self, covariance: bool) -> None:
        self._covariance = covariance
        self.count = 0.0  # The sum of the weights.
        self.mean: float | np.ndarray = 0.0
        self.low: float | np.ndarray = np.inf
        self.high: float | np.ndarray = -np.inf
        self.eps = float(np.finfo("float64").eps)  # the relative rounding error of the samples
        self.float32_error: float | np.ndarray = 0.0  # The most that narrowing would change a sample by.
        self._squares: float | np.ndarray = 0.0

    def add(self, samples: np.ndarray, weights: np.ndarray) -> None:
        """Each row of `samples` counts as often as its weight says, which is above 0."""
        if not len(samples):
            return
        if samples.dtype.kind == "f":
            self.eps = max(self.eps, float(np.finfo(samples.dtype).eps))
        is_wide = not np.can_cast(samples.dtype, "float32")
        samples = samples.astype(np.float64)
        if is_wide:
            with np.errstate(over="ignore"):
                errors = abs(samples - samples.astype("float32"))
            self.float32_error = np.maximum(self.float32_error, errors.max(axis=0))
        added = float(weights.sum())
        total = self.count + added
        mean = np.einsum("r,rn->n", weights, samples) / added
        shift = mean - self.mean
        shift_weight = self.count * added / total
        centred = samples - mean
        centred *= np.sqrt(weights)[:, None]
        if self._covariance:
            self._squares += centred.T @ centred
            self._squares += np.outer(shift * shift_weight, shift)
        else:
            self._squares += np.square(centred).sum(axis=0) + shift_weight * np.square(shift)
        self.mean = self.mean + shift * (added / total)
        self.count = total
        self.low = np.minimum(self.low, samples.min(axis=0))
        self.high = np.maximum(self.high, samples.max(axis=0))

    @property
    def variance(self) -> np.ndarray:
        """Of the population; a matrix if the covariance was asked for."""
        return np.divide(self._squares, self.count)
