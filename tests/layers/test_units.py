"""Maxout, PReLU and Highway, against NumPy."""

import numpy as np
import pytensor.tensor as T
import pytest
from scipy.special import expit

from framework import function
from framework.layers import Highway, Maxout, PReLU

X = np.random.default_rng(0).normal(size=(2, 3, 4))
x = T.tensor(shape=(None, 3, 4), dtype="float64")


def run(*layers):
    return function([x], [layer(x) for layer in layers])(X)


def affine(layer, value=X):
    return value @ layer.W.get_value() + layer.b.get_value()


def test_learned_units():
    alpha = np.array([0.1, 0.2, 0.3, 2])
    maxout, highway = Maxout(2, 3, b=0.5), Highway()
    found = run(maxout, PReLU(alpha), PReLU(shared=True), highway)
    pieces, gate = affine(maxout), expit(X @ highway.gate.W.get_value() - 2)
    np.testing.assert_allclose(found[0], np.stack([pieces[..., :3].max(-1), pieces[..., 3:].max(-1)], -1))
    np.testing.assert_allclose(found[1:3], [np.where(X > 0, X, slope * X) for slope in (alpha, 0.25)])
    np.testing.assert_allclose(found[3], gate * affine(highway.transform).clip(0) + (1 - gate) * X)


def test_an_activation_in_the_place_of_pieces_is_named():
    with pytest.raises((TypeError, ValueError), match="pieces must be an integer"):
        Maxout(4, "relu")
