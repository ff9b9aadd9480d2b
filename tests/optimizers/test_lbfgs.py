"""L-BFGS against scikit-learn's and SciPy's optima, and the contract of an optimizer."""

import copy
import json
import pickle

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.printing import Print
from scipy.optimize import rosen, rosen_der
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from framework import Dataset, Model, Sequential, Trainer, function
from framework.costs import binary_cross_entropy, mse
from framework.layers import Dense, Dropout
from framework.optimizers import LBFGS, Adam
from framework.trainers import Callback, NotFiniteError

X, Y = make_classification(300, 12, n_informative=6, random_state=0)


def logistic(dtype="float32", **options):
    model, optimizer = Sequential([Dense(1)], dtype=dtype), LBFGS(l2={"W$": 1 / (2 * len(X))})
    options = {"optimizer": optimizer, "batch_size": len(X), "epochs": 400, "progress": False} | options
    return Trainer(model, Dataset(X, Y), cost=binary_cross_entropy, **options)


def weights(trainer):
    return np.concatenate([param.get_value().ravel() for param in trainer.model.params])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-6)])
def test_it_follows_adam_to_the_optimum_of_scikit_learns_logistic_regression(dtype, tolerance, capsys):
    peer = LogisticRegression(solver="newton-cholesky", tol=1e-13).fit(X, Y)
    trainer = logistic(dtype)
    second, trainer.optimizer, trainer.epochs = trainer.optimizer, Adam(0.01), 3
    trainer.run()
    trainer.optimizer, trainer.epochs = second, 400
    trainer.run()
    np.testing.assert_allclose(weights(trainer), [*peer.coef_[0], *peer.intercept_], atol=tolerance, rtol=0)
    assert second.converged and trainer.epoch < 200
    assert f"LBFGS has converged at step {trainer.step}." in capsys.readouterr().err


def test_it_ends_alike_in_one_call_and_resumed(tmp_path):
    whole = logistic(epochs=600)  # so many that they run in one compiled call
    whole.run()
    logistic(epochs=7, checkpoint=tmp_path, checkpoint_every=50).run()
    resumed = logistic(checkpoint=tmp_path, checkpoint_every=50)
    resumed.run()
    assert dict(resumed.history) == dict(whole.history)
    np.testing.assert_array_equal(weights(resumed), weights(whole))
    again = logistic(checkpoint=tmp_path, checkpoint_every=50)
    assert len(again.run().steps) == whole.epoch


class Fit(Model):
    def __init__(self, drift):
        super().__init__(seed=0)
        self.first, self.out, self.drift = Dense(4, "tanh").freeze(), Dense(1), drift
        self.shift = self.add_state(())

    def forward(self, x):
        if self.training and self.drift:
            self.updates.append((self.shift, self.shift + self.drift))
        return self.out(self.first(x) + self.shift)


class Meddler(Callback):
    every = 3

    def on_steps(self, trainer):
        if trainer.step == 3:
            trainer.train.store.variables["x"].get_value(borrow=True)[0] += 1
        elif trainer.step == 6:
            trainer.model.first.b.get_value(borrow=True)[0] += 1
        elif trainer.step == 9:
            trainer.model.out.b.set_value(np.ones(1, "float32"))


@pytest.mark.parametrize("drift", [0, 0.1])
def test_a_run_takes_the_steps_that_evaluating_afresh_would_whatever_changes(drift):
    run, single = (
        Trainer(Fit(drift), Dataset(X, Y), cost=mse, optimizer=LBFGS(), batch_size=len(X), progress=False)
        for _ in range(2)
    )
    run.epochs, run.callbacks = 12, [Meddler()]
    costs = []
    for _ in range(12):
        costs.append(single.training(single.train["x"], Y)["cost"])
        Meddler().on_steps(single)
    assert run.run()["train_cost"] == costs
    np.testing.assert_array_equal(weights(run), weights(single))


@pytest.mark.filterwarnings("ignore:.*has no XLA lowering")
def test_a_step_does_not_repeat_the_evaluation_that_ended_the_last():
    seen = []

    class RecordsItsGradient(Print):
        def pullback(self, inputs, outputs, gradients):
            return [Print(global_fn=lambda op, value: seen.append(value.tobytes()))(*gradients)]

    def cost(y, y_pred):
        return T.square(RecordsItsGradient(global_fn=lambda op, value: None)(y_pred) - y)

    Trainer(Sequential([Dense(1)]), Dataset(X, Y), cost=cost, optimizer=LBFGS(), batch_size=len(X), epochs=6).run()
    assert len(seen) == len(set(seen)) > 6


@pytest.fixture(scope="module")
def valley():
    w, optimizer = pytensor.shared(np.zeros(6), name="w"), LBFGS(history=5)
    cost = T.sum(100 * (w[1:] - w[:-1] ** 2) ** 2 + (1 - w[:-1]) ** 2)
    step = function([], updates=optimizer.updates([w], pytensor.grad(cost, [w]), cost=cost))

    def path(steps):
        return np.array([w.get_value(), *(step() or w.get_value() for _ in range(steps))])

    def restart():
        optimizer.reset()
        w.set_value(np.tile([-1.2, 1], 3))

    return w, optimizer, path, restart


def test_each_step_meets_the_strong_wolfe_conditions_along_the_bfgs_direction(valley):
    _, optimizer, path, restart = valley
    restart()
    points = path(120)
    grads = np.array([rosen_der(point) for point in points])
    moves, changes = np.diff(points, axis=0), np.diff(grads, axis=0)
    scales = np.ones(6)
    for k, move in enumerate(moves[:40]):
        assert rosen(points[k + 1]) <= rosen(points[k]) + 1e-4 * grads[k] @ move
        assert abs(grads[k + 1] @ move) <= 0.9 * abs(grads[k] @ move)
        inverse = np.eye(6)
        if k:
            s, y = moves[k - 1], changes[k - 1]
            hessian = np.diag((y @ (scales * y)) / (s @ y) / scales)
            scales = 1 / np.diag(
                hessian + np.outer(y, y) / (s @ y) - np.outer(hessian @ s, s @ hessian) / (s @ hessian @ s)
            )
            inverse = np.diag(scales) * np.sqrt((s @ (s / scales)) / (y @ (scales * y)))
        for s, y in zip(moves[max(k - 5, 0) : k], changes[max(k - 5, 0) : k], strict=True):
            left = np.eye(6) - np.outer(s, y) / (s @ y)
            inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
        direction = -inverse @ grads[k]
        np.testing.assert_allclose(move / np.linalg.norm(move), direction / np.linalg.norm(direction), atol=1e-7)
    np.testing.assert_allclose(points[-1], 1, atol=1e-8)
    assert optimizer.converged


def test_state_reset_copies_and_edited_weights(valley):
    w, optimizer, path, restart = valley
    restart()
    first = path(8)
    saved = {name: variable.get_value() for name, variable in optimizer.named_state().items()}
    onward = path(8)
    restart()
    np.testing.assert_array_equal(path(8), first)
    path(150)
    w.set_value(np.full(6, 2.0))
    assert path(1) is not None and not optimizer.converged
    np.testing.assert_allclose(path(100)[-1], 1, atol=1e-8)
    w.set_value(first[-1])
    for name, variable in optimizer.named_state().items():
        variable.set_value(saved[name])
    np.testing.assert_array_equal(path(8), onward)
    for twin in (copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))):
        twin.reset()
        assert json.dumps(twin.settings()) == json.dumps(optimizer.settings())
        assert optimizer.named_state()["steps"].get_value() == 16


def test_a_trial_outside_the_domain_is_only_too_far():
    w, optimizer = pytensor.shared(np.float32(0.5)), LBFGS()
    cost = 1000 * w - T.log(w)
    step = function([], updates=optimizer.updates([w], pytensor.grad(cost, [w]), cost=cost))
    for _ in range(50):
        step()
    assert w.get_value() == pytest.approx(1e-3, rel=1e-5)


def test_a_gradient_that_is_not_finite_is_reported():
    def cost(y, y_pred):
        return T.sqrt(y_pred - y)

    data = Dataset(np.ones((2, 1)), np.zeros(2))
    with pytest.raises(NotFiniteError):
        Trainer(Sequential([Dense(1, W=0.0)]), data, cost=cost, optimizer=LBFGS(), epochs=1).run()


def test_small_batches_noise_and_a_missing_cost_are_refused():
    assert logistic(batch_size=None, epochs=2).run().steps == [1, 2]
    with pytest.raises(ValueError, match="batch_size=100 makes 3 batches"):
        logistic(batch_size=100, epochs=0).run()
    with pytest.raises(ValueError, match="draws noise"):
        Trainer(Sequential([Dropout(0.5), Dense(1)]), Dataset(X, Y), cost=mse, optimizer=LBFGS()).setup()
    w = pytensor.shared(1.0)
    with pytest.raises(ValueError, match="cost=cost"):
        LBFGS().updates([w], [w])
