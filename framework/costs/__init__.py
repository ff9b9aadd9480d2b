"""Costs: functions of `(y, y_pred)` that give one value per example.

With a `mask` (1 for real steps) or `weights`, a cost gives `(values, weights)`, to be averaged as
sum(values · weights) / sum(weights). A mask is used only where the outputs still have its time axis.
"""

from framework.costs.functions import binary_cross_entropy, cross_entropy, focal, gaussian_kl, hinge, huber, mae, mse
from framework.costs.likelihoods import gaussian_nll, poisson, quantile

__all__ = [
    "binary_cross_entropy",
    "cross_entropy",
    "focal",
    "gaussian_kl",
    "gaussian_nll",
    "hinge",
    "huber",
    "mae",
    "mse",
    "poisson",
    "quantile",
]
