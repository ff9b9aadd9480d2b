"""Other libraries' habits get our spelling."""

import math
import threading

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer
from framework.layers import Conv2D, Dense, Lambda

X = np.array([[1.0, 0.0], [2.0, 3.0]], "float32")
RATE = pytensor.shared(0.5)


def applied(function):
    return Sequential([Lambda(function)]).build(X)


@pytest.mark.parametrize(
    ("function", "spelling"),
    [
        (lambda x: 1 - (x == 0), r"T\.eq"),
        (lambda x: x * (x.sum(1, keepdims=True) != 0), r"T\.neq"),
        (lambda x: x * (x == x.max()), r"T\.eq"),
        (lambda x: x * (np.zeros(2) == x), r"T\.eq"),
        (lambda x: T.switch(x == x + 1, x, 0), r"T\.eq"),
        (lambda x: (x, x == x + 1), r"T\.eq"),
        (lambda x: x * (RATE == 0), r"T\.eq"),
        (lambda x: x * np.equal(x, 0), r"T\.eq"),
        (lambda x: x if x.sum() == 0 else -x, r"T\.eq"),
        (lambda x: np.transpose(x) * 2, r"T\.transpose"),
        (lambda x: x / math.sqrt(x.sum()), r"T\.sqrt"),
        (lambda x: x if x > 0 else -x, r"T\.switch"),
        (lambda x: x.view(-1, 2), r"x\.reshape"),
        (lambda x: x.reshape(-1, 2), "in a tuple"),
        (lambda x: x if RATE == 0 else -x, r"T\.eq"),
        (lambda x: x * np.ndim(x), r"x\.ndim"),
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: np.dot(x, x), r"T\.dot"),
        (lambda x: np.concatenate([x, x]), r"T\.concatenate"),
        (lambda x: np.linalg.norm(x), r"T\.linalg\.norm"),
        (lambda x: np.maximum(x, 0), r"T\.maximum"),
    ],
)
def test_a_habit_in_forward_gets_our_spelling(function, spelling):
    with pytest.raises((TypeError, ValueError, AttributeError)) as caught:
        applied(function)
    assert caught.match(spelling) and str(caught.value).count("Write") <= 1


def test_a_cost_is_watched_too():
    with pytest.raises(TypeError, match=r"T\.eq"):
        Trainer(Sequential([Dense(2)]), Dataset(X, X), cost=lambda y, y_pred: y_pred * (y == 0)).setup()


def test_pytensor_compares_its_variables_as_ever():
    methods, seen = dict(vars(T.TensorVariable)), []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(x == 0))
        thread.start()
        thread.join()
        seen.extend([x == x, RATE in [pytensor.shared(0.5)], {x: True}[x], x == "same"])
        return np.ones(2, "float32") * x[:, ::-1].reshape((-1, 2))

    applied(function)
    assert seen == [False, True, False, True, False]
    assert dict(vars(T.TensorVariable)) == methods and (T.vector() == 0) is False


@pytest.mark.parametrize(
    ("name", "spelling"), [("fit", "Trainer"), ("eval", "no mode"), ("parameters", "model.params")]
)
def test_a_models_missing_method_gets_our_spelling(name, spelling):
    with pytest.raises(AttributeError, match=spelling):
        getattr(Sequential(), name)
    assert not hasattr(Sequential(), name)


def test_channels_first_gets_our_spelling():
    with pytest.raises(ValueError, match=r"x.transpose\(0, 2, 3, 1\)"):
        Sequential([Conv2D(4, 3)]).build(np.zeros((2, 1, 28, 28)))
    fits, x = Conv2D(4, 3), T.ftensor4(shape=(None, 3, 32, 32))
    with pytest.raises(ValueError, match=r"x.transpose\(0, 2, 3, 1\).*channels_are_last"):
        fits.trace(x, training=True)
    fits.channels_are_last = True
    assert fits.trace(x, training=True).output.type.shape == (None, 1, 30, 4)
