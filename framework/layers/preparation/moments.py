"""Means, spreads and extremes of data that comes a batch at a time."""

import numpy as np


class Moments:
    """Accumulates over the first axis in float64, merging batches as Chan, Golub and LeVeque (1979) do.

    Summing raw squares would lose the spread of a feature that lies far from 0.
    """

    def __init__(self, covariance: bool) -> None:
        self.count, self._covariance = 0, covariance
        self.mean: float | np.ndarray = 0.0
        self.low: float | np.ndarray = np.inf
        self.high: float | np.ndarray = -np.inf
        self.eps = float(np.finfo("float64").eps)  # the relative rounding error of the samples
        self._squares: float | np.ndarray = 0.0

    def add(self, samples: np.ndarray) -> None:
        if not len(samples):
            return
        if samples.dtype.kind == "f":
            self.eps = max(self.eps, float(np.finfo(samples.dtype).eps))
        samples = samples.astype(np.float64)
        mean = samples.mean(axis=0)
        centred, shift, total = samples - mean, mean - self.mean, self.count + len(samples)
        weight = self.count * len(samples) / total
        if self._covariance:
            self._squares += centred.T @ centred
            self._squares += np.outer(shift * weight, shift)
        else:
            self._squares += np.square(centred).sum(axis=0) + weight * np.square(shift)
        self.mean, self.count = self.mean + shift * (len(samples) / total), total
        self.low, self.high = np.minimum(self.low, samples.min(axis=0)), np.maximum(self.high, samples.max(axis=0))

    @property
    def variance(self) -> np.ndarray:
        """Of the population; a matrix if the covariance was asked for."""
        return np.divide(self._squares, self.count)
