"""Free text as a few features: the scores that a linear model of its terms gives to the targets."""

import numpy as np
from scipy import sparse

from framework.estimators.rows import Rows, fold_weights

_FOLDS = 5
_PENALTIES = (0.3, 1.0, 3.0, 10.0)


def fit_projection(tfidf: sparse.csr_array, rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression of `rows.y` on the terms: its coefficients of (targets, terms), and scores of (rows, targets).

    A row's scores come from a regression that has not seen it. With thousands of terms, any other would be far better
    than a new row's, and the network would trust them too much.
    """
    from sklearn.linear_model import ridge_regression  # It takes a while to import.

    y = rows.y - np.average(rows.y, axis=0, weights=rows.weights)
    y /= np.where(y.any(axis=0), abs(y).max(axis=0), 1)

    def solve(weights: np.ndarray, penalty: float) -> np.ndarray:
        if not tfidf.shape[1]:
            return np.zeros((y.shape[1], 0))
        solution = ridge_regression(tfidf, y, penalty, sample_weight=weights, solver="sparse_cg", tol=1e-3)
        return solution.reshape(y.shape[1], -1)

    def held_out_scores(held: np.ndarray, penalty: float) -> np.ndarray:
        return tfidf @ solve((rows.weights - held).clip(0), penalty).T

    folds = fold_weights(rows._replace(x=tfidf), _FOLDS, np.random.default_rng(seed)).T
    errors = [folds[0] @ np.square(held_out_scores(folds[0], penalty) - y).sum(axis=1) for penalty in _PENALTIES]
    penalty = _PENALTIES[np.argmin(errors)]
    scores = sum((held / rows.weights)[:, None] * held_out_scores(held, penalty) for held in folds)
    return solve(rows.weights, penalty), np.asarray(scores)
