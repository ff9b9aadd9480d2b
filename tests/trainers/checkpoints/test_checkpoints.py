import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense, Dropout, Lambda
from framework.optimizers import SGD, Adam
from framework.trainers import Callback, EarlyStopping

X = np.arange(40, dtype="float32").reshape(10, 4) / 32
FORMATS = Path(__file__).parents[2] / "formats"


def trainer(folder, layers=None, x=X, **options):
    model, data = Sequential(layers or [Dropout(0.25), Dense(2)]), Dataset(x, x[:, :2])
    defaults = {
        "optimizer": Adam(0.01),
        "batch_size": 4,
        "epochs": 2,
        "progress": False,
        "callbacks": [EarlyStopping()],
    }
    return Trainer(model, data, valid=data, cost=mse, checkpoint=folder, **defaults | options)


def outcome(one):
    history = one.run()
    return dict(history), [param.get_value().tolist() for param in one.params]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    expected = outcome(trainer(tmp_path))
    newest = tmp_path / "step-000000006.safetensors"
    newest.write_bytes(newest.read_bytes()[:-1] + b"?")
    with pytest.warns(UserWarning, match="000006.safetensors is damaged.*000003"):
        assert outcome(trainer(tmp_path)) == expected
    for path in tmp_path.glob("*.safetensors"):
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="No checkpoint"):
        trainer(tmp_path).run()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"layers": [Dense(3), Dense(2)]}, "(?s)another model.*layers.1.W"), ({"x": X + 1}, "other training data")],
)
def test_another_run_is_refused(tmp_path, options, words):
    trainer(tmp_path).run()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=words):
        trainer(tmp_path, **options).run()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "words", "rate"),
    [
        ({"optimizer": Adam(0.5)}, "learning_rate was 0.01 and is now 0.5", 0.5),
        ({"optimizer": SGD(0.25)}, "starts afresh", 0.25),
        ({"layers": [Dropout(0.5), Dense(2)]}, "layers.0.* was 0.25 and is now 0.5", 0.01),
        ({"batch_size": 5}, "batch_size was 4 and is now 5.*epoch 2 therefore starts again", 0.01),
    ],
)
def test_a_changed_setting_is_reported_and_takes_effect(tmp_path, options, words, rate):
    trainer(tmp_path, max_steps=4).run()
    with pytest.warns(UserWarning, match=words):
        assert trainer(tmp_path, **options).run()["learning_rate"] == [0.01, rate]


def test_a_full_disk_is_loud_and_loses_nothing(tmp_path, monkeypatch):
    def full(path, data):
        with path.open("wb") as file:
            file.write(data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    one = trainer(tmp_path, epochs=1)
    one.run()
    one.epochs, before = 2, {path: path.read_bytes() for path in tmp_path.iterdir()}
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"000006.*No space left"):
        patch.setattr(Path, "write_bytes", full)
        one.run()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert outcome(one) == outcome(trainer(None))


def test_the_folder_is_checked_before_the_first_step(tmp_path):
    (tmp_path / "file").touch()
    one = trainer(tmp_path / "file" / "run")
    with pytest.raises(OSError, match="cannot be written"):
        one.run()
    assert one.step == 0


def test_a_checkpoint_of_format_version_1_opens_and_goes_on(tmp_path):
    shutil.copy(FORMATS / "checkpoint-1.safetensors", tmp_path / "step-000000004.safetensors")
    resumed = trainer(tmp_path)
    with pytest.warns(UserWarning, match=r"saved: max_steps was 4 and is now None\.$"):
        (history, weights), (expected_history, expected_weights) = outcome(resumed), outcome(trainer(None))
    for name, values in expected_history.items():
        assert history[name] == pytest.approx(values, rel=1e-5)
    np.testing.assert_allclose(weights[0], expected_weights[0], atol=1e-6)
    assert Sequential([Dropout(0.25), Dense(2)]).load(FORMATS / "checkpoint-1.safetensors").predict(X).shape == (10, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda value: {"layers": [Lambda(lambda x: x * value), Dense(2)]}, "graph of the cost has changed"),
        (lambda value: {"optimizer": SGD(lambda step: value / (1 + step))}, "graph of a step has changed"),
        (lambda value: {"x": np.where(np.arange(200)[:, None] == 10, value, X[:1])}, "rows of the training data"),
    ],
)
def test_a_change_that_no_setting_shows_is_reported(tmp_path, options, words):
    trainer(tmp_path, epochs=1, **options(0.25)).run()
    trainer(tmp_path, epochs=1, **options(0.25)).run()
    with pytest.warns(UserWarning, match=words):
        trainer(tmp_path, epochs=1, **options(0.5)).run()


def test_an_attribute_that_the_graph_does_not_use_is_no_change(tmp_path):
    for note in ("first", "second"):
        one = trainer(tmp_path)
        one.model.note = note
        assert one.run().steps == [3, 6]


def test_a_long_history_is_written_once_and_comes_back_whole(tmp_path):
    sizes = []

    class Meter(Callback):
        def on_epoch_end(self, trainer):
            sizes.append(max((path.stat().st_size for path in tmp_path.glob("step-*")), default=0))
            if trainer.epoch == 160 and len(sizes) == 160:
                raise RuntimeError("crash")

    def long(folder):
        return trainer(folder, epochs=170, batch_size=10, callbacks=[Meter()])

    with pytest.raises(RuntimeError, match="crash"):
        long(tmp_path).run()
    assert max(sizes[110:]) < 1.1 * max(sizes[:55])
    shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("history*"))
    history, weights = outcome(long(None))
    assert outcome(long(tmp_path)) == (history, weights)
    with pytest.warns(UserWarning, match="first 147 epochs are lost"):
        shortened, same_weights = outcome(long(tmp_path / "copy"))
    assert (shortened["train_cost"][147:], same_weights) == (history["train_cost"][147:], weights)


def test_a_rate_that_the_script_assigns_takes_effect(tmp_path):
    trainer(tmp_path, epochs=1).run()
    again = trainer(tmp_path)
    again.optimizer.learning_rate = 0.5
    with pytest.warns(UserWarning, match="learning_rate was 0.01 and is now 0.5"):
        assert again.run()["learning_rate"] == [0.01, 0.5]


def test_the_folder_is_synced_after_the_rename(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, len([*tmp_path.glob("*/step*")])))
    )
    trainer(tmp_path / "run", epochs=1).run()
    assert synced[0] == (tmp_path.stat().st_ino, 0)
    assert synced[2] == ((tmp_path / "run").stat().st_ino, 1)


def test_weights_that_a_second_trainer_takes_back_are_reported(tmp_path):
    first, second = trainer(tmp_path, callbacks=[]), trainer(tmp_path, callbacks=[])
    first.run()
    second.model = first.model
    first.params[0].set_value(np.zeros((4, 2)))
    with pytest.warns(UserWarning, match=r"layers\.1\.W changed.*folder of its own"):
        second.run()


def test_a_state_that_cannot_be_saved_fails_before_the_first_step(tmp_path):
    one = trainer(tmp_path, callbacks=[type("Odd", (Callback,), {"state": lambda self: {"by step": {1: 2}}})()])
    with pytest.raises(TypeError, match="string keys"):
        one.run()
    assert one.step == 0
