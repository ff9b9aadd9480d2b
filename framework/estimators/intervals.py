"""How far a regressor's targets lie from its predictions, as learned from rows that were held out.

A target is its prediction plus a spread times a standard error. The spread depends on the row, and the quantiles of the
standard errors are those of the held-out rows, as in normalised split conformal prediction (Papadopoulos et al., 2002).
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.tensor import TensorVariable
from threadpoolctl import threadpool_limits

from framework import Layer

_LEVELS = np.linspace(0, 1, 1001)  # Of the quantiles that are kept.
_MOST_FEATURES = 256
_KNOTS = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])  # Quantiles of the predictions.
_PENALTIES = np.array([1, 4, 16, 64, 256, 1024, 1e9])
_ITERATIONS = 10
_LARGEST_RATIO = 5.0  # An error counts as at most so many spreads, or one outlier would decide the fit.
_LEAST_SPREAD = 1e-7


class HeldOut(NamedTuple):
    """Rows that the members of some folds have not learned from. The targets are standardised."""

    features: np.ndarray  # (rows, features): what the network reads.
    scores: np.ndarray  # (rows, folds, targets): the mean of each fold's members, by their shares.
    y: np.ndarray  # (rows, targets)
    weights: np.ndarray  # (rows,)
    is_held: np.ndarray  # (rows, folds)


class _Fit(NamedTuple):
    coefficients: np.ndarray
    bias: float
    held_out: np.ndarray  # Each row's logarithm of the spread, by a fit to the other rows.


class Spread(Layer):
    """The likely size of each target's error. Its logarithm is linear in the features and in steps of the prediction.

    `quantiles` has those of the errors over their spreads, as (targets, levels).
    """

    def __init__(self, held: HeldOut) -> None:
        columns = np.sort(np.argsort(-held.features.var(axis=0), kind="stable")[:_MOST_FEATURES])
        with threadpool_limits(1):  # On matrices this small, threads mostly wait for one another.
            fits = [_fit_target(held, columns, target) for target in range(held.y.shape[1])]
        self._fitted = {name: np.array([fit[name] for fit in fits]) for name in fits[0]}
        self._columns = columns
        self(T.tensor(dtype=held.features.dtype.name, shape=(None, None)), T.matrix(dtype=held.scores.dtype.name))

    def build(self, features: TensorVariable, predictions: TensorVariable) -> None:
        self.columns = self.add_state(len(self._columns), self._columns, dtype="int32")
        state = {
            name: self.add_state(value.shape, value, dtype=predictions.dtype) for name, value in self._fitted.items()
        }
        self.knots, self.quantiles = state["knots"], state["quantiles"]
        self.of_features, self.of_steps, self.bias = state["of_features"], state["of_steps"], state["bias"]
        self.least, self.most = state["least"], state["most"]

    def forward(self, features: TensorVariable, predictions: TensorVariable) -> TensorVariable:
        steps = _steps(predictions[..., None], self.knots)
        logarithms = features[:, self.columns] @ self.of_features.T + (steps * self.of_steps).sum(axis=-1) + self.bias
        return T.exp(T.clip(logarithms, self.least, self.most))

    def standard_errors(self, levels: np.ndarray) -> np.ndarray:
        """(targets, levels): these quantiles of the errors over their spreads."""
        return np.array([np.interp(levels, _LEVELS, own) for own in self.quantiles.get_value()])


def _steps(predictions: Any, knots: Any) -> Any:
    """Ramps from 0 to 1 between each knot and the next, for arrays or tensors."""
    return ((predictions - knots[..., :-1]) / (knots[..., 1:] - knots[..., :-1] + 1e-3)).clip(0, 1)


def _fit_target(held: HeldOut, columns: np.ndarray, target: int) -> dict[str, Any]:
    """The state of `Spread` for one target."""
    scores = held.scores[..., target]
    errors = held.y[:, target, None] - scores
    # Of the folds that hold each row, the first and the last. They are often one.
    rows = np.arange(len(scores))
    first = held.is_held.argmax(axis=1)
    last = -1 - held.is_held[:, ::-1].argmax(axis=1)
    predictions = scores[rows, first]

    knots = np.quantile(predictions, _KNOTS)
    features = np.column_stack([held.features[:, columns], _steps(predictions[:, None], knots)])
    fit = _fit_sizes(features, abs(errors[rows, first]), held.weights)
    least, most = np.quantile(fit.held_out, [0.002, 0.998])
    standard = errors / np.exp(fit.held_out.clip(least, most))[:, None]
    is_twice = held.is_held.sum(axis=1) > 1
    gain = _gain_of_averaging(standard[rows, first][is_twice], standard[rows, last][is_twice], scores.shape[1])
    return {
        "knots": knots,
        "of_features": fit.coefficients[: len(columns)],
        "of_steps": fit.coefficients[len(columns) :],
        "bias": fit.bias,
        "least": least,
        "most": most,
        "quantiles": gain * _quantiles(standard[rows, first], held.weights),
    }


def _fit_sizes(features: np.ndarray, sizes: np.ndarray, weights: np.ndarray) -> _Fit:
    """Gamma regression with a log link, by Fisher scoring, with the ridge penalty that does best on rows left out.

    Its weights never change, so one decomposition serves every iteration and penalty, and gives each row's leverage.
    """
    weights = weights / weights.mean()
    means = weights @ features / len(weights)
    centred = features - means
    variances, axes = np.linalg.eigh((centred.T * weights) @ centred)
    turned = centred @ axes
    inverses = 1 / (variances[:, None] + _PENALTIES)
    leverages = (weights[:, None] * (np.square(turned) @ inverses + 1 / len(weights))).clip(0, 0.9)

    sizes = sizes.clip(_LEAST_SPREAD)[:, None]
    logarithms = np.full(leverages.shape, np.log(np.average(sizes, weights=weights[:, None])))
    for _ in range(_ITERATIONS):
        responses = logarithms + (sizes / np.exp(logarithms)).clip(0, _LARGEST_RATIO) - 1
        biases = weights @ responses / len(weights)
        coefficients = inverses * (turned.T @ (weights[:, None] * responses))
        logarithms = turned @ coefficients + biases
    held_out = responses - (responses - logarithms) / (1 - leverages)
    best = np.argmin(weights @ (held_out + (sizes / np.exp(held_out)).clip(0, _LARGEST_RATIO**2)))
    chosen = axes @ coefficients[:, best]
    return _Fit(chosen, biases[best] - means @ chosen, held_out[:, best])


def _gain_of_averaging(errors: np.ndarray, other_errors: np.ndarray, folds: int) -> float:
    """The size of the ensemble's errors over that of one fold's members, from rows that are in two folds.

    No row is new to all the members, but the square of the size is a + b / k for a mean of k, and so follows from one
    and two.
    """
    if not errors.any():
        return 1.0
    two_over_one = abs(errors + other_errors).sum() / (abs(errors) + abs(other_errors)).sum()
    squared = 1 - 2 * (1 - two_over_one**2) * (1 - 1 / folds)
    return float(np.sqrt(max(squared, 1 / folds)))


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """At `_LEVELS`. A new value falls below the kth of n with a probability of k / (n + 1)."""
    order = np.argsort(values)
    counts = weights[order] / min(weights.min(), 1)
    lasts = counts.cumsum()
    ranks = np.column_stack([lasts - counts + 1, lasts]).ravel()
    return np.interp(_LEVELS * (lasts[-1] + 1), ranks, values[order].repeat(2))
