"""Flatten and Reshape, against NumPy."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import function
from framework.layers import Flatten, Reshape

X = np.random.default_rng(0).normal(size=(2, 3, 4))
x = T.tensor(shape=(None, 3, 4), dtype="float64")


def run(*layers):
    return function([x], [layer(x) for layer in layers])(X)


def test_reshaping():
    layers = Flatten(), Reshape((2, -1)), Reshape([12, 1])
    for layer, found, shape in zip(layers, run(*layers), [(12,), (2, 6), (12, 1)], strict=True):
        np.testing.assert_array_equal(found, X.reshape(2, *shape))
        assert layer(x).type.shape == (None, *shape)


def test_flatten_with_unknown_sizes_or_no_rows():
    unknown = T.dtensor3()
    flatten = function([unknown], Flatten()(unknown))
    assert (flatten(X).shape, flatten(X[:0]).shape) == ((2, 12), (0, 12))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Reshape((5, -1)), r"rows of the shape \(3, 4\) into \(5, -1\)"),
        (lambda: Reshape((None, 12)), "without the batch axis"),
        (lambda: Reshape((-1, -1)), "at most one"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()(x)
