"""Natural mistakes, which must work or be told."""

import numpy as np
import pandas as pd
import pytensor.tensor as T
import pytest

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework.costs import cross_entropy, mse
from framework.layers import BatchNorm, Dense, Dropout, Embedding, tied
from framework.metrics import error_rate
from framework.optimizers import SGD
from framework.trainers import Callback, EarlyStopping, KeepBest

X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")
Y = X[:, 0]


def trainer(model=None, data=None, **options):
    model = model or Sequential([Dense(1, W=0.5)])
    return Trainer(model, data or Dataset(X, Y), **{"cost": mse, "epochs": 2, "progress": False} | options)


@pytest.mark.parametrize("y", [Y, Y[:, None]], ids=["flat", "column"])
@pytest.mark.parametrize(
    "cost", [mse, lambda y, p: (p - y) ** 2, lambda y, p: (p[:, 0] - y) ** 2, lambda y, p: (p - y[:, None]) ** 2]
)
def test_a_hand_written_cost_gets_the_targets_in_the_shape_that_it_needs(cost, y):
    score = trainer(data=Dataset(X, y), cost=cost).testing(X, y)["cost"]
    assert score == pytest.approx(np.mean((X.sum(axis=1) / 2 - Y) ** 2))


class Own(Model):
    def __init__(self, formula):
        self.out, self.formula = Dense(1, W=0.5), formula

    def costs(self, x, y):
        return {"error": self.formula(y, self.out(x))}


def test_rows_are_crossed_only_on_purpose():
    with pytest.raises(ValueError, match=r"'error' combines the shapes \(n, 1\) with \(n,\)"):
        trainer(Own(lambda y, p: ((p - y) ** 2).mean()), cost=None).setup()
    pairs = Own(lambda y, p: abs(p - T.broadcast_to(y, (y.size, y.size))) * T.eq(y[:, None] > 0, y > 0))
    expected = abs(X.sum(axis=1, keepdims=True) / 2 - Y) * ((Y[:, None] > 0) == (Y > 0))
    assert trainer(pairs, cost=None).testing(X, Y)["cost"] == pytest.approx(expected.mean())


def test_an_edit_of_cost_weights_takes_effect():
    one = trainer(Own(mse), cost=None)
    before = one.testing(X, Y)["cost"]
    one.model.cost_weights["error"] = 3
    assert one.testing(X, Y)["cost"] == pytest.approx(3 * before)
    assert not Own(mse).cost_weights


def test_a_cost_with_no_gradient_is_refused():
    with pytest.raises(ValueError, match=r"no gradient for layers\.0\.W"):
        trainer(Sequential([Dense(2)]), Dataset(X, Y > 0), cost=error_rate).setup()


@pytest.mark.parametrize("field", ["weights", "sample_weight"])
def test_weights_that_the_cost_ignores_are_reported(field):
    data = Dataset({"x": X, "y": Y, field: abs(Y)})
    with pytest.warns(UserWarning, match=f"'{field}', so it has no effect"):
        trainer(data=data, cost=lambda y, y_pred: abs(y - y_pred), metrics=[mse]).setup()


def test_a_forgotten_mask_is_reported():
    data, model = Dataset.from_sequences([[1, 2], [1]], [[0, 1], [1]]), Sequential([Embedding(3, 2)])
    with pytest.warns(UserWarning, match="padding counts"):
        trainer(model, data, cost=lambda y, y_pred: cross_entropy(y, y_pred)).setup()
    with pytest.warns(UserWarning, match="built with a mask"):
        unmasked = model.predict(data["x"])
    np.testing.assert_array_equal(model.predict(data["x"], mask=None), unmasked)


def test_scored_data_that_is_not_finite_is_named():
    with pytest.warns(UserWarning, match="'y' holds nan in row 7 of the validation data"):
        trainer(valid=Dataset(X, np.where(np.arange(12) == 7, np.nan, Y))).run()


class Replaces(Layer):
    def __init__(self, what):
        self.what, self.mean = what, self.add_state(4)

    def forward(self, x):
        if self.what == "mean":
            self.mean = 0.9 * self.mean + 0.1 * x.mean(axis=0)
            return x - self.mean
        self.inner = [Dense(4)]
        return self.inner[0](x)


@pytest.mark.parametrize(("what", "advice"), [("mean", "self.updates"), ("inner", "__init__")])
def test_forward_may_not_replace_what_a_layer_holds(what, advice):
    with pytest.raises(RuntimeError, match=f"replaces self.{what} in forward.*{advice}"):
        trainer(Sequential([Replaces(what), Dense(1)])).setup()


def test_habits_from_other_libraries_are_not_ignored():
    with pytest.raises(TypeError, match=r"self\.training"):
        type("Noisy", (Layer,), {"forward": lambda self, x, training=False: x})
    with pytest.raises(TypeError, match="on_train_end would never be called"):
        type("Late", (Callback,), {"on_train_end": lambda self, trainer: None})
    with pytest.raises(AttributeError, match=r"freeze\(\)"):
        Dense(1).frozen = True
    model = Sequential([Dropout(0.5)])
    model.training = True
    model(T.fmatrix(shape=(None, 4)))
    assert model.training and len(model.updates) == 1


def test_a_whole_path_picks_one_layer():
    model = Sequential([Dense(4) for _ in range(12)]).build(X).freeze("layers.1")
    assert "220 trained, 20 frozen" in model.summary()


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


@pytest.mark.parametrize("bias", [True, False])
def test_a_frozen_layer_with_a_trained_tie_is_reported(bias):
    encoder = Dense(2)
    model = Sequential([encoder, Dense(4, W=tied(encoder, transpose=True), bias=bias)])
    model.freeze("layers.1" if bias else model.layers[1])
    with pytest.warns(UserWarning, match=r"layers.1 \(Dense\) is frozen, but its W is tied to layers.0.W"):
        trainer(model, Dataset(X, X)).setup()
    trainer(model.freeze("layers.0.W"), Dataset(X, X)).setup()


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
