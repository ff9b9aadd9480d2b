"""A user's own line search gets from the Trainer all that L-BFGS gets."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense
from framework.optimizers import SGD, Change, LineSearch
from framework.trainers import Callback

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(200, 3)), rng.normal(size=(200, 1))


class Parabola(LineSearch):
    """Steps to the minimum of the parabola that fits the cost along the gradient."""

    def search(self, evaluation, rate):
        grads = evaluation.grads
        slope = sum(T.square(grad).sum() for grad in grads.values())
        ahead = evaluation.cost_after({param: -rate * grad for param, grad in grads.items()})
        length = slope * rate**2 / (2 * (ahead - evaluation.cost + rate * slope))
        converged, repeats = self.add_state("converged", dtype="bool"), self.add_state("repeats", dtype="int64")
        deltas = {param: -length * grad for param, grad in grads.items()}
        return Change(deltas, {converged: slope < 1e-9, repeats: repeats + evaluation.is_repeated})


def trainer(optimizer, **options):
    model = Sequential([Dense(1, W=1.0, bias=False)], dtype="float64")
    return Trainer(model, Dataset(X, Y), cost=mse, optimizer=optimizer, **{"epochs": 50, "progress": False} | options)


def test_it_takes_exact_steps_on_all_rows_until_it_converges(tmp_path, capsys):
    trainer(Parabola(l2=0.1), epochs=2, checkpoint=tmp_path).run()
    one = trainer(Parabola(l2=0.1), checkpoint=tmp_path)
    one.run()
    hessian, w = 2 * X.T @ X / 200 + 0.2 * np.eye(3), np.ones((3, 1))
    for _ in range(one.step):
        grad = hessian @ w - 2 * X.T @ Y / 200
        w -= grad * (grad.T @ grad) / (grad.T @ hessian @ grad)
    np.testing.assert_allclose(one.params[0].get_value(), w, atol=1e-8)
    assert one.optimizer.converged and 3 < one.step < 50
    assert f"Parabola has converged at step {one.step}." in capsys.readouterr().err
    one.optimizer.reset()
    assert not one.optimizer.converged


def test_it_is_told_which_steps_repeat_the_last_ones_function():
    class Meddles(Callback):
        def on_epoch_end(self, trainer):
            if trainer.epoch == 2:
                trainer.train.store.replace(y=Y + 1)

    one = trainer(Parabola(), epochs=4, callbacks=[Meddles()])
    one.run()
    assert one.optimizer.named_state()["repeats"].get_value() == 2  # the second and the fourth


def test_it_may_search_each_small_batch_by_itself():
    with pytest.raises(ValueError, match="Parabola converges only on one batch"):
        trainer(Parabola(), batch_size=100).run()
    stochastic = Parabola()
    stochastic.full_batch = False
    assert trainer(stochastic, batch_size=100, epochs=2).run().steps == [2, 4]
    assert stochastic.named_state()["repeats"].get_value() == 0


def test_an_override_that_a_trainer_would_not_call_is_refused():
    with pytest.raises(TypeError, match="Override change"):
        type("Mine", (SGD,), {"deltas": lambda self, params, grads: None})
