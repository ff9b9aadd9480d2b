"""Other libraries' habits get our spelling; and one layer takes another's weights."""

import math
import threading

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer
from framework.layers import BatchNorm, Conv2D, Dense, Lambda
from framework.optimizers import SGD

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
        (lambda x: x.size(0), r"x\.shape\[0\]"),
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: T.concatenate([x, x], dim=1), "axis="),
        (lambda x: np.dot(x, x), r"T\.dot"),
        (lambda x: np.concatenate([x, x]), r"T\.concatenate"),
        (lambda x: np.linalg.norm(x), r"T\.linalg\.norm"),
        (lambda x: np.maximum(x, 0), r"T\.maximum"),
        (lambda x: np.isnan(x), r"T\.isnan"),
    ],
)
def test_a_habit_in_forward_gets_our_spelling(function, spelling):
    with pytest.raises((TypeError, ValueError, AttributeError)) as caught:
        applied(function)
    assert caught.match(spelling) and str(caught.value).count("Write") <= 1


def test_what_gave_the_right_result_in_the_first_release_still_does():
    def function(x):
        left, right = np.split(np.flip(x, 1), [1], axis=1)
        y = np.moveaxis(np.repeat(np.exp(left) + np.square(right), 2, axis=1), 0, 0)
        return y if RATE == 0 or y == x or y == [] else y * RATE

    with pytest.warns(UserWarning, match="always False"):
        y = applied(function).predict(X)
    np.testing.assert_allclose(y, np.repeat(np.exp(X[:, 1:]) + X[:, :1] ** 2, 2, axis=1) / 2, rtol=1e-6)


def test_a_cost_is_watched_too():
    with pytest.raises(TypeError, match=r"T\.eq"):
        Trainer(Sequential([Dense(2)]), Dataset(X, X), cost=lambda y, y_pred: y_pred * (y == 0)).setup()


def test_pytensor_compares_its_variables_as_ever():
    methods, seen = dict(vars(T.TensorVariable)), []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(x == 0))
        thread.start()
        thread.join()
        seen.extend([x == x, x in [x + 1, 0], {x: True}[x], x == "same", np.ndim(x) == 2])
        return np.ones(2, "float32") * x[:, ::-1].reshape((-1, 2))

    applied(function)
    assert seen == [False, True, False, True, False, True]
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


def values(layer):
    return np.concatenate([variable.get_value().ravel() for variable in layer.named_variables().values()])


def test_weights_and_state_are_blended_and_copied():
    online, target = (Sequential([Dense(3), BatchNorm()], seed=seed).build(X) for seed in (0, 1))
    online.layers[1].mean.set_value(np.full(3, 5, "float32"))
    before = values(target.freeze())
    np.testing.assert_allclose(values(target.copy_weights(online, 0.1)), 0.9 * before + 0.1 * values(online), atol=1e-6)
    np.testing.assert_array_equal(target.copy_weights(online).predict(X), online.predict(X))
    online.layers[0].W.get_value(borrow=True)[...] = 0
    assert target.layers[0].W.get_value().all()
    with pytest.raises(ValueError, match=r"layers.0.W has the shape \(2, 4\) in the target and \(2, 3\)"):
        Sequential([Dense(4), BatchNorm()]).copy_weights(online)


class MeanTeacher(Model):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = Dense(1, bias=False, W=1.0), Dense(1, bias=False, W=0.0).freeze()

    def costs(self, x):
        cost = T.square(self.student(x)) + 0 * self.teacher(x)
        self.teacher.copy_weights(self.student, 0.25)
        return {"cost": cost}


def test_a_teacher_follows_its_student_inside_the_compiled_steps():
    model, data = MeanTeacher(), Dataset(np.ones((5, 1)))
    Trainer(model, data, valid=data, optimizer=SGD(0.1), batch_size=1, epochs=1, progress=False).run()
    student, teacher = 1.0, 0.0
    for _ in range(5):
        student, teacher = 0.8 * student, teacher + 0.25 * (student - teacher)
    np.testing.assert_allclose(values(model), [student, teacher], rtol=1e-5)
