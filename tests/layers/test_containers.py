"""Residual and Parallel, against NumPy."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import function
from framework.layers import Dense, Flatten, Lambda, Parallel, Residual

X = np.random.default_rng(0).normal(size=(2, 3, 4))
x = T.tensor(shape=(None, 3, 4), dtype="float64")


def run(*layers):
    return function([x], [layer(x) for layer in layers])(X)


def affine(layer, value=X):
    return value @ layer.W.get_value() + layer.b.get_value()


def test_residual():
    plain, projected = Residual([Dense(5, "tanh"), Dense(4)]), Residual(Dense(2), shortcut=Dense(2), activation="relu")
    found = run(plain, projected)
    np.testing.assert_allclose(found[0], X + affine(plain.body[1], np.tanh(affine(plain.body[0]))))
    np.testing.assert_allclose(found[1], (affine(projected.body) + affine(projected.shortcut)).clip(0))
    assert list(projected.named_params()) == ["body.W", "body.b", "shortcut.W", "shortcut.b"]


def test_parallel_merges():
    merges = ["concatenate", "add", "multiply", "mean", lambda outputs: outputs[0] - outputs[1]]
    found, e = run(*(Parallel([Lambda(T.exp), []], merge=merge) for merge in merges)), np.exp(X)
    np.testing.assert_allclose(found[0], np.concatenate([e, X], -1))
    np.testing.assert_allclose(found[1:], [e + X, e * X, (e + X) / 2, e - X])


def test_containers_hand_on_the_mask():
    mask, values = T.dmatrix(), np.array([[1, 1, 0], [1, 0, 0]])
    layer = Residual(Parallel([[Lambda(T.exp), Lambda(lambda x, mask: x * mask[..., None])]]))
    np.testing.assert_allclose(function([x, mask], layer(x, mask))(X, values), X + np.exp(X) * values[..., None])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Residual(Dense(1)), r"\(None, 3, 1\) and \(None, 3, 4\).*shortcut="),
        (lambda: Residual([Dense]), "must be a layer"),
        (lambda: Parallel([Flatten(), []]), "only in the last axis"),
        (lambda: Parallel([Dense(1), []], merge="add"), "make them equal"),
        (lambda: Parallel([[]], merge="sum"), "one of concatenate, add"),
        (lambda: Parallel([]), "one branch or more"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()(x)
