"""The folder and its files. Whether a checkpoint stands for a script is the subject of test_changes.py."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.errors import HousekeepingWarning
from framework.layers import Dense, Dropout
from framework.optimizers import Adam
from framework.trainers import Callback, EarlyStopping

pytestmark = pytest.mark.optimised

X = np.arange(40, dtype="float32").reshape(10, 4) / 32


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
    with pytest.warns(HousekeepingWarning, match="000006.safetensors is damaged.*000003"):
        assert outcome(trainer(tmp_path)) == expected
    for path in tmp_path.glob("*.safetensors"):
        path.write_bytes(b"")
    with pytest.raises(ValueError, match="No checkpoint"):
        trainer(tmp_path).run()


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


def test_a_long_history_is_written_once_and_comes_back_whole(tmp_path):
    sizes = []

    class Meter(Callback):
        def on_epoch_end(self, trainer):
            sizes.append(max((path.stat().st_size for path in tmp_path.glob("step-*")), default=0))
            if trainer.epoch == 160 and len(sizes) == 160:
                shutil.copytree(tmp_path, tmp_path / "copy", ignore=shutil.ignore_patterns("history*"))
                raise RuntimeError("crash")

    def long(folder):
        return trainer(folder, epochs=170, batch_size=10, callbacks=[Meter()])

    with pytest.raises(RuntimeError, match="crash"):
        long(tmp_path).run()
    assert max(sizes[110:]) < 1.1 * max(sizes[:55])
    history, weights = outcome(long(None))
    (tmp_path / "step-000000160.safetensors").unlink()  # which was saved at the crash, and has the whole history
    assert outcome(long(tmp_path)) == (history, weights)
    with pytest.warns(HousekeepingWarning, match="lack its first 147 epochs"):
        shortened, same_weights = outcome(long(tmp_path / "copy"))
    assert (shortened["train_cost"][147:], same_weights) == (history["train_cost"][147:], weights)


def test_the_folder_is_synced_after_the_rename(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, len([*tmp_path.glob("*/step*")])))
    )
    trainer(tmp_path / "run", epochs=1).run()
    assert synced[0] == (tmp_path.stat().st_ino, 0)
    assert synced[2] == ((tmp_path / "run").stat().st_ino, 1)


def test_a_state_that_cannot_be_saved_fails_before_the_first_step(tmp_path):
    one = trainer(tmp_path, callbacks=[type("Odd", (Callback,), {"state": lambda self: {"by step": {1: 2}}})()])
    with pytest.raises(TypeError, match="string keys"):
        one.run()
    assert one.step == 0


class Remembers(Callback):
    def __init__(self, value):
        self.value = value

    def state(self):
        return {"value": self.value}


def test_a_callbacks_arrays_come_back_whatever_their_dtype(tmp_path):
    arrays = [
        np.arange(4, dtype=">f4"),
        np.array([["cat"], ["dück"]]),
        np.array("2020-02-29", "M8[D]"),
        np.ones(2) * 1j,
    ]
    trainer(tmp_path, callbacks=[Remembers(arrays)]).run()
    trainer(tmp_path, callbacks=[later := Remembers(None)]).run()
    assert [(one.dtype, one.tolist()) for one in later.value] == [(one.dtype, one.tolist()) for one in arrays]


def test_the_size_of_a_header_does_not_grow_with_the_history(tmp_path):
    class Verbose(Callback):
        def on_epoch_end(self, trainer):
            trainer.history.record(trainer.step, {"long." * 50_000: 0.5})

    trainer(tmp_path, callbacks=[Verbose()]).run()
    header_size = int.from_bytes((tmp_path / "step-000000006.safetensors").read_bytes()[:8], "little")
    assert header_size < 20_000
    assert trainer(tmp_path, callbacks=[]).run()["long." * 50_000] == [0.5, 0.5]


@pytest.mark.parametrize("hook", ["on_steps", "on_epoch_end", "on_history"])
def test_an_error_in_a_hook_loses_only_the_last_stretch_and_the_hooks_are_called_again(tmp_path, hook):
    def counter(fails_at):
        def count(self, trainer):
            self.value += 1
            if trainer.step == fails_at:
                raise ConnectionError

        return type("Counts", (Remembers,), {hook: count, "every": 3 if hook == "on_steps" else None})(0)

    def script(folder, fails_at=None):
        return trainer(folder, epochs=3, checkpoint_every=100, callbacks=[counter(fails_at), EarlyStopping()])

    broken = script(tmp_path / "run", fails_at=6)
    with pytest.raises(ConnectionError):
        broken.run()
    assert max((tmp_path / "run").glob("step-*")).name >= f"step-00000000{5 if hook == 'on_steps' else 6}"
    restarted, unbroken = script(shutil.copytree(tmp_path / "run", tmp_path / "copy")), script(tmp_path / "whole")
    broken.callbacks[0] = counter(None)
    assert outcome(restarted) == outcome(broken) == outcome(unbroken)
    assert [one.callbacks[0].value for one in (restarted, broken, unbroken)] == [3, 3, 3]


def test_rows_that_a_callback_has_replaced_come_back(tmp_path):
    class Resamples(Callback):
        def on_epoch_end(self, trainer):
            trainer.train.store.replace(x=trainer.train["x"][::-1] * 1.5)

    trainer(tmp_path, epochs=1, callbacks=[Resamples()]).run()
    assert outcome(trainer(tmp_path, epochs=3, callbacks=[Resamples()])) == outcome(
        trainer(None, epochs=3, callbacks=[Resamples()])
    )
