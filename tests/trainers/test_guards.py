import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.errors import HousekeepingWarning
from framework.layers import BatchNorm, Dense, Embedding, Flatten
from framework.metrics import error_rate
from framework.optimizers import SGD
from framework.trainers import NotFiniteError

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(64, 4)).astype("float32"), rng.integers(3, size=64)


def trainer(x=X, y=Y, layers=None, mem_size=None, **options):
    defaults = {"cost": cross_entropy, "batch_size": 4, "epochs": 1, "shuffle": False, "progress": False}
    return Trainer(Sequential(layers or [Dense(3)]), Dataset(x, y, mem_size=mem_size), **defaults | options)


def spoilt(array, row, value):
    array = array.astype(np.result_type(array, value))
    array[row] = value
    return array


def values(one):
    one.run() if one.step == 0 else None
    return [param.get_value() for param in one.params]


@pytest.mark.parametrize("mem_size", [None, 300])
@pytest.mark.parametrize("label", [3, -1, 1.5])
def test_a_bad_label_is_named_before_any_update_from_it(label, mem_size):
    one = trainer(y=spoilt(Y, 41, label), mem_size=mem_size)
    with pytest.raises(ValueError, match=f"{label} in row 41 of the training data"):
        one.run()
    assert one.step == 10
    np.testing.assert_equal(values(one), values(trainer(max_steps=10)))


def test_rows_are_those_of_the_dataset_when_shuffled_and_scored():
    ids = spoilt(np.ones((64, 2), int), 41, 7)
    one = trainer(ids, layers=[Embedding(7, 2), Flatten(), Dense(3)], shuffle=True)
    for action in (one.run, lambda: one.evaluate(one.train), lambda: one.model.predict(ids)):
        with pytest.raises(ValueError, match="7 in row 41 "):
            action()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_data_that_is_not_finite_is_named_and_the_weights_are_the_last_good(value):
    one = trainer(spoilt(X, 41, value))
    with pytest.raises(NotFiniteError, match=f"step 11.*'x' holds {value} in row 41"):
        one.run()
    np.testing.assert_equal(values(one), values(trainer(max_steps=10)))


def test_a_gradient_that_is_not_finite_under_a_finite_cost():
    def root(y, y_pred):
        return T.sqrt(abs(y_pred * y)).sum(axis=1)

    one = trainer(y=spoilt(np.ones((64, 3)), 63, 0), cost=root)
    with pytest.raises(NotFiniteError, match=r"step 16, the gradient.*data is finite"):
        one.run()
    assert all(np.isfinite(value).all() for value in values(one))


def test_skipping_leaves_out_whole_steps():
    one = trainer(spoilt(X, [9, 41], np.nan), skip_nonfinite=True)
    with pytest.warns(HousekeepingWarning, match="step 3.*row 9"):
        history = one.run()
    kept = np.delete(np.arange(64), [8, 9, 10, 11, 40, 41, 42, 43])
    clean = trainer(X[kept], Y[kept])
    np.testing.assert_equal(values(one), values(clean))
    assert (one.skipped_steps, history["train_cost"]) == ([3, 11], clean.history["train_cost"])


def test_a_last_batch_of_one_row_with_batch_norm():
    one = trainer(X[:5], Y[:5], [Dense(3), BatchNorm()], optimizer=SGD(0.1))
    one.run()
    assert all(np.isfinite(variable.get_value()).all() for variable in one.model.named_variables().values())


def test_scored_data_that_is_not_finite_is_named_and_the_steps_are_saved(tmp_path):
    one = trainer(valid=Dataset(spoilt(X, 7, np.nan), Y), checkpoint=tmp_path)
    with pytest.raises(ValueError, match="'x' holds nan in row 7 of the validation data"):
        one.run()
    mended = trainer(valid=Dataset(X, Y), checkpoint=tmp_path)
    assert (tmp_path / "step-000000016.safetensors").exists()
    assert mended.run() == trainer(valid=Dataset(X, Y)).run()


def test_a_cost_with_no_gradient_is_refused():
    with pytest.raises(ValueError, match=r"no gradient for layers\.0\.W"):
        trainer(cost=error_rate).setup()


def test_a_weight_below_zero_is_refused():
    weights = spoilt(np.ones(64), 5, -3.0)
    one = trainer()
    one.train = Dataset({"x": X, "y": Y, "weights": weights})
    with pytest.raises(ValueError, match="'weights' holds -3 in row 5"):
        one.run()
    one.train = Dataset({"x": X, "y": Y, "weights": abs(weights)})
    with pytest.raises(ValueError, match="weight below 0"):
        one.training(X, Y, weights)
