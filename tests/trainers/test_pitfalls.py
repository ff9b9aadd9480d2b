"""Natural mistakes, which must work or be told."""

import numpy as np
import pandas as pd
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import BatchNorm, Dense
from framework.metrics import error_rate
from framework.optimizers import SGD
from framework.trainers import Callback, EarlyStopping, KeepBest

X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
Y = X[:, 0]


def trainer(model=None, data=None, **options):
    model = model or Sequential([Dense(1, W=0.5)])
    return Trainer(model, data or Dataset(X, Y), **{"cost": mse, "epochs": 2, "progress": False} | options)


def test_a_cost_with_no_gradient_is_refused():
    with pytest.raises(ValueError, match=r"no gradient for layers\.0\.W"):
        trainer(Sequential([Dense(2)]), Dataset(X, Y > 0), cost=error_rate).setup()


def test_scored_data_that_is_not_finite_is_named():
    with pytest.warns(UserWarning, match="'y' holds nan in row 7 of the validation data"):
        trainer(valid=Dataset(X, np.where(np.arange(12) == 7, np.nan, Y))).run()


def test_a_hook_of_another_library_is_refused():
    with pytest.raises(TypeError, match="on_train_end would never be called"):
        type("Late", (Callback,), {"on_train_end": lambda self, trainer: None})


def test_early_stopping_starts_afresh_in_another_trainer_and_restores_the_averages():
    stopping, valid = EarlyStopping(patience=1), Dataset(X, X.sum(axis=1) / 2)
    for rate in (0.01, 0.2):
        one = trainer(valid=valid, optimizer=SGD(rate, average=0.5), epochs=9, callbacks=[stopping])
        first, second = one.run()["valid_cost"]
        assert one.evaluate(valid)["cost"] == first < second


def test_a_finished_run_is_left_as_it_was(tmp_path, capsys):
    done = trainer(checkpoint=tmp_path)
    done.run()
    files = {path: path.read_bytes() for path in tmp_path.glob("step-*")}
    again = trainer(checkpoint=tmp_path)
    with pytest.warns(UserWarning, match="as it is now"):
        again.evaluate(again.train)
    with pytest.warns(UserWarning, match=r"frozen was None and is now \['layers.0.b'\]"):
        trainer(Sequential([Dense(1)]).freeze("b$"), checkpoint=tmp_path).run()
    assert "No step was taken" in "".join(capsys.readouterr())
    assert files == {path: path.read_bytes() for path in tmp_path.glob("step-*")}
    np.testing.assert_equal(Sequential([Dense(1)]).load(tmp_path).params[0].get_value(), done.params[0].get_value())


def test_a_frozen_model_is_scored_but_not_trained():
    one = trainer(Sequential([Dense(1, W=0.5)]).freeze())
    assert one.evaluate(one.train)["cost"] == pytest.approx(np.mean((X.sum(axis=1) / 2 - Y) ** 2))
    with pytest.raises(ValueError, match="all frozen"):
        one.run()


def test_a_weight_below_zero_is_refused():
    weights = np.where(np.arange(12) == 5, -3.0, 1.0)
    with pytest.raises(ValueError, match="'weights' holds -3 in row 5"):
        trainer(data=Dataset({"x": X, "y": Y, "weights": weights})).run()
    with pytest.raises(ValueError, match="weight below 0"):
        trainer(data=Dataset({"x": X, "y": Y, "weights": abs(weights)})).training(X, Y, weights)


def test_a_run_too_short_for_one_update_is_reported():
    with pytest.warns(UserWarning, match="accumulate=3 no update"):
        trainer(optimizer=SGD(0.1, accumulate=3)).run()


def test_averaged_weights_get_averaged_statistics_on_request():
    def normalised(**options):
        return trainer(Sequential([BatchNorm(momentum=0.5), Dense(1)]), optimizer=SGD(0.1, average=1, **options))

    with pytest.warns(UserWarning, match=r"live statistics \(layers.0.mean, layers.0.variance\)"):
        normalised().setup()
    for average_state, share in ((False, 0.75), (True, (0.5 + 0.75) / 2)):
        one = normalised(average_state=average_state)
        one.run()
        with one.optimizer.averaged():
            np.testing.assert_allclose(one.model.layers[0].mean.get_value(), share * X.mean(axis=0), rtol=1e-5)


def test_loaded_weights_replace_their_averages(tmp_path):
    Sequential([Dense(1, W=np.eye(4, 1))]).build(X).save(tmp_path / "exact")
    one = trainer(optimizer=SGD(0.01, average=0.9))
    one.run()
    one.model.load(tmp_path / "exact")
    assert one.evaluate(one.train)["cost"] == 0


def test_weights_kept_by_a_training_figure_that_they_do_not_earn_are_reported(tmp_path):
    ruinous = SGD(lambda step: T.switch(step < 3, 0.1, 5.0))
    with pytest.warns(UserWarning, match="may be far worse"):
        trainer(optimizer=ruinous, epochs=5, callbacks=[KeepBest(tmp_path / "best", "train_cost")]).run()


def test_the_best_weights_of_an_earlier_run_are_kept(tmp_path):
    trainer(valid=Dataset(X, Y), callbacks=[KeepBest(tmp_path / "best")]).run()
    first = (tmp_path / "best").read_bytes()
    with pytest.warns(UserWarning, match=r"now best\.1"):
        trainer(valid=Dataset(X, Y), epochs=1, callbacks=[KeepBest(tmp_path / "best")]).run()
    assert (tmp_path / "best.1").read_bytes() == first != (tmp_path / "best").read_bytes()


@pytest.mark.parametrize(
    ("chosen", "words"), [({"batch_size": 4}, "batch_size=4"), ({"shuffle": True}, "shuffle=True")]
)
def test_a_setting_that_a_stream_ignores_is_reported(chosen, words, capsys):
    stream = Dataset.from_stream([(X, Y)])
    with pytest.warns(UserWarning, match=f"{words} cannot apply"):
        trainer(data=stream, **chosen).run()
    trainer(data=stream, progress=True).run()
    assert "used as they come" in capsys.readouterr().err


def test_a_frame_is_predicted_by_the_names_of_its_columns():
    frame, model = pd.DataFrame(X, columns=list("abcd")), Sequential([Dense(1)])
    trainer(model, Dataset(frame, Y)).run()
    for output in (model.predict(frame[list("dcab")]), model.predict(x=frame[list("dcab")])):
        np.testing.assert_array_equal(output, model.predict(X))
