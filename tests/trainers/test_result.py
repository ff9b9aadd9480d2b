"""The weights that a run leaves in the model, and the live ones from which it goes on."""

import numpy as np
import pandas as pd
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.errors import NotFiniteError
from framework.layers import BatchNorm, Dense
from framework.optimizers import SGD

X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
Y = X[:, :1]


def trainer(optimizer, layers=None, **options):
    model, data = Sequential(layers or [Dense(1, W=0.5, bias=False)]), Dataset(X, Y)
    return Trainer(model, data, cost=mse, optimizer=optimizer, **{"epochs": 2, "progress": False} | options)


def gradient(w, rows=slice(None)):
    return 2 * X[rows].T @ (X[rows] @ w - Y[rows]) / len(X[rows])


def test_left_over_batches_make_a_last_update_that_a_further_run_takes_back():
    one = trainer(SGD(0.1, accumulate=2), batch_size=4, epochs=1, shuffle=False)
    one.run()
    w = np.full((4, 1), 0.5)
    w -= 0.1 * gradient(w, slice(8))
    np.testing.assert_allclose(one.params[0].get_value(), w - 0.1 * gradient(w, slice(8, 12)), atol=1e-6)
    one.epochs, one.optimizer.learning_rate = 2, 0.2
    one.run()
    w -= 0.2 * gradient(w, np.r_[8:12, 0:4])
    np.testing.assert_allclose(one.params[0].get_value(), w - 0.2 * gradient(w, slice(4, 12)), atol=1e-6)


def test_a_last_update_that_is_not_finite_is_not_kept():
    one = trainer(SGD(3e38, accumulate=5), layers=[Dense(1, W=9.0)])
    with pytest.raises(NotFiniteError, match="left over"):
        one.run()
    assert (one.params[0].get_value() == 9).all()


@pytest.mark.parametrize(
    ("average_state", "first", "second"), [(None, 0.75, 0.625), (True, 0.625, 0.625), (False, 0.75, 0.75)]
)
def test_the_state_that_depends_on_averaged_weights_is_averaged(average_state, first, second):
    norms = [BatchNorm(momentum=0.5), BatchNorm(momentum=0.5)]
    one = trainer(SGD(0.0, average=1, average_state=average_state), [norms[0], Dense(1, W=0.0, b=2.0), norms[1]])
    one.run()
    np.testing.assert_allclose(norms[0].mean.get_value(), first * X.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(norms[1].mean.get_value(), second * 2, rtol=1e-5)


def test_weights_that_are_loaded_or_set_after_a_run_replace_its_result(tmp_path):
    exact = np.eye(4, 1, dtype="float32")
    Sequential([Dense(1, W=exact, bias=False)]).build(X).save(tmp_path / "exact")
    for replace in (lambda model: model.load(tmp_path / "exact"), lambda model: model.params[0].set_value(exact)):
        one = trainer(SGD(0.01, average=0.9))
        one.run()
        replace(one.model)
        assert one.evaluate(one.train)["cost"] == 0
        one.epochs = 3
        one.run()
        np.testing.assert_array_equal(one.params[0].get_value(), exact)


def test_single_steps_go_on_from_the_live_weights():
    stepped, whole = trainer(SGD(0.1, average=0.5), shuffle=False), trainer(SGD(0.1, average=0.5), shuffle=False)
    stepped.run()
    stepped.training(X, Y)
    whole.epochs = 3
    whole.run()
    with stepped.scored_weights():
        np.testing.assert_allclose(stepped.params[0].get_value(), whole.params[0].get_value(), rtol=1e-6)


def test_a_run_leaves_the_names_of_its_frames_columns_in_the_model():
    frame, model = pd.DataFrame(X, columns=list("abcd")), Sequential([Dense(1)])
    Trainer(model, Dataset(frame, Y), cost=mse, epochs=1, progress=False).run()
    for output in (model.predict(frame[list("dcab")]), model.predict(x=frame[list("dcab")])):
        np.testing.assert_array_equal(output, model.predict(X))


def test_weights_that_are_frozen_after_a_run_stay_as_it_left_them():
    one = trainer(SGD(0.1, average=0.9), layers=[Dense(2), Dense(1)])
    one.run()
    left = one.params[0].get_value()
    one.model.freeze("layers.0")
    one.optimizer, one.epochs = SGD(0.1), 4
    one.run()
    np.testing.assert_array_equal(one.model.params[0].get_value(), left)


def test_a_schedule_whose_python_value_has_changed_is_refused_before_a_step():
    rates = [0.1]
    one = trainer(SGD(lambda step: rates[0] / (1 + step)))
    one.run()
    rates[0], one.epochs = 0.2, 4
    with pytest.raises(ValueError, match="Python value that has changed"):
        one.run()
    assert one.step == 2
