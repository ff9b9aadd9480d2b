"""A checkpoint stands for its run: which changes of a script take effect, and which are refused."""

import shutil
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

import framework
from framework import Dataset, Model, Sequential, Trainer
from framework.costs import mae, mse
from framework.layers import BatchNorm, Dense, Dropout, Lambda
from framework.optimizers import SGD, Adam
from framework.trainers import Callback, Comparison, EarlyStopping, KeepBest

X = np.arange(40, dtype="float32").reshape(10, 4) / 32
FORMATS = Path(__file__).parents[2] / "formats"


def trainer(folder, layers=None, x=X, seed=0, **options):
    model, data = Sequential(layers or [Dropout(0.25), Dense(2)], seed=seed), Dataset(x, X[:, :2])
    defaults = {"valid": Dataset(X, X[:, :2]), "cost": mse, "optimizer": Adam(0.01), "callbacks": [EarlyStopping()]}
    defaults |= {"batch_size": 4, "epochs": 2, "progress": False}
    return Trainer(model, data, checkpoint=folder, **defaults | options)


def weights(model):
    return {path: variable.get_value().tolist() for path, variable in model.named_variables().items()}


def outcome(one):
    return one.run().rows(), weights(one.model)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def with_lambda(function):
    return {"layers": [Dropout(0.25), Dense(2), Lambda(function)]}


def scaled_by_a_variable(factor):
    variable = pytensor.shared(np.float32(factor))
    return {"cost": lambda y, y_pred: variable * mse(y, y_pred)}


class Pair(Model):
    def __init__(self, order):
        super().__init__()
        self.first, self.second, self.out, self._order = Dense(4, "tanh"), Dense(4, "tanh"), Dense(2), order

    def forward(self, x):
        one, other = [self.first, self.second][:: self._order]
        return self.out(other(one(x)))


ONE_CELL = np.where(np.arange(40).reshape(10, 4) == 29, 0, X)
CHANGES = {
    "a cell": (dict, lambda: {"x": ONE_CELL}, "rows of the training data"),
    "the cost": (dict, lambda: {"cost": mae}, "cost was 'mse' and is now 'mae'"),
    "an attribute": (
        dict,
        lambda: {"layers": [Dropout(0.5), Dense(2)]},
        "layers.0.drop_probability was 0.25 and is now 0.5",
    ),
    "the seed": (dict, lambda: {"seed": 1}, "model.seed was 0 and is now 1"),
    "a penalty": (dict, lambda: {"optimizer": Adam(0.01, l2=0.1)}, "l2 was None and is now 0.1"),
    "a limit that no value reaches": (
        lambda: with_lambda(lambda x: x.clip(-90, 90)),
        lambda: with_lambda(lambda x: x.clip(-99, 99)),
        "maths has changed",
    ),
    "a variable that no layer holds": (lambda: scaled_by_a_variable(1), lambda: scaled_by_a_variable(2), "maths"),
}


@pytest.mark.parametrize(("before", "after", "words"), CHANGES.values(), ids=CHANGES)
def test_other_data_or_maths_is_refused_and_leaves_no_trace(tmp_path, before, after, words):
    trainer(tmp_path, **before()).run()
    saved, changed = files(tmp_path), trainer(tmp_path, epochs=3, **after())
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{words}.*new folder.*accept_changes=True"):
            changed.run()
    assert files(tmp_path) == saved
    untouched = trainer(None, **after())
    untouched.setup()
    assert (changed.step, len(changed.history), weights(changed.model)) == (0, 0, weights(untouched.model))
    assert changed.callbacks[0].best is None and changed.optimizer.named_state()["steps"].get_value() == 0


def test_another_model_and_layers_that_have_changed_places_are_refused(tmp_path):
    def script(model):
        Trainer(model, Dataset(X, X[:, :2]), cost=mse, epochs=1, checkpoint=tmp_path, progress=False).run()

    script(Pair(1))
    with pytest.raises(ValueError, match="maths has changed"):
        script(Pair(-1))
    with pytest.raises(ValueError, match=r"(?s)another model.*first\.W"):
        script(Sequential([Dense(2)]))


def test_an_accepted_change_trains_on_and_is_the_run_from_then_on(tmp_path):
    first = trainer(tmp_path).run()
    with pytest.raises(ValueError, match="no step to take"):
        trainer(tmp_path, x=ONE_CELL, accept_changes=True).run()
    accepted = trainer(tmp_path, x=ONE_CELL, epochs=3, accept_changes=True).run()
    assert accepted.rows()[:2] == first.rows() and accepted.steps == [3, 6, 9]
    assert trainer(tmp_path, x=ONE_CELL, epochs=3).run() == accepted


@pytest.mark.parametrize(
    ("options", "words", "rate", "steps"),
    [
        (lambda: {"optimizer": Adam(0.5)}, "learning_rate was 0.01 and is now 0.5", 0.5, 6),
        (lambda: {"optimizer": SGD(0.25)}, "starts afresh", 0.25, 6),
        (lambda: {"batch_size": 5}, "epoch 2 starts again", 0.01, 6),
    ],
)
def test_another_method_takes_effect_but_cannot_claim_a_finished_run(tmp_path, capsys, options, words, rate, steps):
    trainer(tmp_path, max_steps=4).run()
    with pytest.raises(ValueError, match="no step to take, and was trained otherwise"):
        trainer(tmp_path, max_steps=4, **options()).run()
    history = trainer(tmp_path, **options()).run()
    assert (history["learning_rate"], history.steps[-1]) == ([0.01, rate], steps)
    assert words in capsys.readouterr().err


def test_a_finished_run_is_not_that_of_another_schedule(tmp_path):
    trainer(tmp_path, optimizer=SGD(lambda step: 0.1 / (1 + step))).run()
    with pytest.raises(ValueError, match="its schedule has changed"):
        trainer(tmp_path, optimizer=SGD(lambda step: 0.2 / (1 + step))).run()


def test_a_rate_that_the_script_assigns_takes_effect(tmp_path):
    trainer(tmp_path, epochs=1).run()
    again = trainer(tmp_path)
    again.optimizer.learning_rate = 0.5
    assert again.run()["learning_rate"] == [0.01, 0.5]


def test_a_new_metric_or_a_note_changes_no_step(tmp_path):
    trainer(tmp_path, max_steps=4).run()
    again = trainer(tmp_path, metrics=[mae])
    again.model.note = "second try"
    rows, last = outcome(again)
    assert last == outcome(trainer(None))[1] and rows[1]["train_mae"] > 0


def test_a_finished_run_is_left_as_it_was(tmp_path, capsys):
    done = outcome(trainer(tmp_path))
    saved = files(tmp_path)
    assert outcome(trainer(tmp_path)) == done and files(tmp_path) == saved
    assert "No step is left to take. To train on, raise epochs" in capsys.readouterr().err


def test_more_epochs_are_not_advised_for_a_run_that_stopped_early(tmp_path, capsys):
    for epochs in (5, 9):
        history = trainer(tmp_path, epochs=epochs, callbacks=[EarlyStopping(patience=1, min_delta=10)]).run()
        assert len(history.steps) == 2
    said = capsys.readouterr().err
    assert "The run has stopped early" in said and "raise epochs" not in said


@pytest.mark.parametrize("folder", ["run", None])
def test_new_validation_data_starts_the_watchers_afresh(tmp_path, folder):
    def script(scale, **options):
        watchers = [EarlyStopping(), KeepBest(tmp_path / "best")]
        return trainer(folder and tmp_path / folder, valid=Dataset(X * scale, X[:, :2]), callbacks=watchers, **options)

    one = script(0)
    one.run()
    if folder:
        one = script(-9)
    one.valid, one.epochs = Dataset(X * -9, X[:, :2]), 4
    with pytest.warns(UserWarning, match=r"best\.1"):
        costs = one.run()["valid_cost"]
    assert max(costs[:2]) < min(costs[2:]) == one.evaluate(one.valid)["cost"]
    assert weights(script(1).model.load(tmp_path / "best")) == weights(one.model)
    assert Comparison([one]).rows()[0]["best_valid_cost"] == min(costs[2:])


def test_a_change_that_a_callback_does_not_make_again_is_refused(tmp_path):
    class Anneals(Callback):
        def on_epoch_end(self, trainer):
            trainer.model.layers[0].drop_probability = 0.5

    class AnnealsAgain(Anneals):
        def on_run_start(self, trainer):
            if trainer.epoch:
                self.on_epoch_end(trainer)

    finished = outcome(trainer(tmp_path, callbacks=[Anneals()]))
    assert outcome(trainer(tmp_path, callbacks=[Anneals()])) == finished
    with pytest.raises(ValueError, match="again in on_run_start"):
        trainer(tmp_path, epochs=3, callbacks=[Anneals()]).run()
    unbroken = outcome(trainer(None, epochs=3, callbacks=[Anneals()]))
    assert outcome(trainer(tmp_path, epochs=3, callbacks=[AnnealsAgain()])) == unbroken


def test_after_an_upgrade_the_numbers_decide(tmp_path, monkeypatch):
    def script(function, momentum=0.5):
        return trainer(tmp_path, layers=[BatchNorm(momentum=momentum), Dense(2), Lambda(function)], epochs=epochs)

    epochs = 1
    script(lambda x: T.tanh(x)).run()
    monkeypatch.setattr(framework, "__version__", "99.0")
    epochs = 2
    for changed in (script(lambda x: 1.02 * T.tanh(x)), script(lambda x: T.tanh(x), momentum=0.6)):
        with pytest.raises(ValueError, match="maths has changed"):
            changed.run()
    assert script(lambda x: 2 * T.sigmoid(2 * x) - 1).run().steps == [3, 6]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_checkpoint_of_each_version_goes_on_and_stands_for_its_run(tmp_path, version):
    file = shutil.copy(FORMATS / f"checkpoint-{version}.safetensors", tmp_path / "step-000000004.safetensors")
    assert trainer(None).model.load(file).predict(X).shape == (10, 2)
    changes = [{"x": X + 1}, {"cost": mae}, {"layers": [Dropout(0.5), Dense(2)]}]
    for options in changes + [{"x": ONE_CELL}] * (version > 1):
        with pytest.raises(ValueError, match="another run"):
            trainer(tmp_path, **options).run()
    resumed, unbroken = trainer(tmp_path), trainer(None)
    assert resumed.run().rows() == [pytest.approx(row, rel=1e-5) for row in unbroken.run().rows()]
    np.testing.assert_allclose(resumed.params[0].get_value(), unbroken.params[0].get_value(), atol=1e-6)


def test_scoring_before_a_run_never_scores_untrained_weights(tmp_path):
    def script():
        return trainer(tmp_path / "run", optimizer=SGD(0.1, average=0.5))

    first = script()
    untrained = first.evaluate(first.valid)
    first.model.save(tmp_path / "untrained")
    first.run()
    trained = first.evaluate(first.valid)
    again = script()
    assert again.evaluate(again.valid) == trained != untrained
    assert weights(again.model) == weights(first.model) and again.run() == first.history
    assert script().testing(X, X[:, :2]) == pytest.approx(trained)

    chosen = script()
    chosen.model.load(tmp_path / "untrained").params[1].set_value(np.full(2, 9, "float32"))
    assert chosen.evaluate(chosen.valid)["cost"] > 50
    unknown = trainer(tmp_path / "run", layers=[Dropout(0.25), Dense(2, W=1.0)])
    with pytest.raises(ValueError, match=r"call run\(\) or model.load\(\)"):
        unknown.evaluate(unknown.valid)


def test_other_starting_weights_are_refused_but_not_their_rounding_or_the_checkpoints_own(tmp_path):
    def script(first, epochs, load=False, **options):
        model = Sequential([Dense(2, W=first), Dense(1)]).build(np.ones((1, 2))).freeze("layers.0")
        data = Dataset(np.eye(2), np.ones(2))
        model = model.load(tmp_path) if load else model
        return Trainer(model, data, cost=mse, epochs=epochs, checkpoint=tmp_path, progress=False, **options).run()

    first = np.array([[1.0, 2.0], [3.0, 4.0]])
    script(first, 2)
    for epochs in (2, 3):
        with pytest.raises(ValueError, match=r"starting weights of layers\.0\.W have changed"):
            script(first.T, epochs)
    with pytest.raises(ValueError, match="epochs was 2 and is now 1"):
        script(first, 1)
    assert script(first * (1 + 1e-6), 3).steps[-1] == 3
    assert script(first.T, 4, load=True).steps[-1] == 4
    assert script(first.T, 5, accept_changes=True).steps[-1] == 5
    assert script(first.T, 6).steps[-1] == 6
