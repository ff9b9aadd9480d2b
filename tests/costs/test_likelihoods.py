"""The costs for predicted distributions."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mean_pinball_loss

from framework.costs import gaussian_nll, poisson, quantile
from tests.costs.test_classes import COUNTED, Z, figure
from tests.costs.test_functions import fed


def test_several_quantiles_equal_scikit_learns():
    levels, y = [0.1, 0.5, 0.9], Z[:, 3]
    expected = np.mean([mean_pinball_loss(y, Z[:, i], alpha=q) for i, q in enumerate(levels)])
    assert figure(quantile(fed(y), fed(Z[:, :3]), q=levels)) == pytest.approx(expected)


def test_gaussian_nll_equals_scipys():
    y, mean, log_variance = Z[::-1, :2], Z[:, :2], Z[:, 2:]
    expected = -stats.norm.logpdf(y, mean, np.exp(log_variance / 2))
    assert figure(gaussian_nll(fed(y), fed(Z))) == pytest.approx(expected.mean())
    assert figure(gaussian_nll(fed(y[:, 0]), fed(Z[:, ::2]))) == pytest.approx(expected[:, 0].mean())
    padded = np.where(COUNTED[:, None], log_variance, np.nan)
    found = gaussian_nll(fed(y), (fed(mean), fed(padded)), weights=fed(COUNTED))
    assert figure(found) == pytest.approx(expected[COUNTED].mean())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: poisson(fed(Z), fed(Z)), "below 0"),
        (lambda: quantile(fed(Z), fed(Z), q=90), "at most 1"),
        (lambda: quantile(fed(Z[:, 0]), fed(Z), q=[0.1, 0.9]), "one unit for each quantile"),
        (lambda: gaussian_nll(fed(Z[:, 0]), fed(Z[:, :1])), "twice as many units"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        figure(make())
