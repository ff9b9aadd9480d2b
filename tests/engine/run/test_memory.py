"""Where the device has memory of its own, values stay there. The CPU plays such a device, and copies are counted."""

import copy
import pickle
import threading
from types import SimpleNamespace

import jax
import numpy as np
import pytensor
import pytest

from framework import Dataset, Sequential, Trainer, function
from framework.costs import cross_entropy
from framework.datasets import MemoryStore, OnlineStore
from framework.engine import backend
from framework.engine.programs.program import Program
from framework.engine.run import memory
from framework.layers import BatchNorm, Dense, Dropout
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.trainers import CSVLog, EarlyStopping, ReduceOnPlateau, ValidateEvery

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(96, 7)).astype("float32"), RNG.integers(3, size=96)
# Those of the weights, the statistics and their moments. No figure has one of them.
SHAPES = {(7, 11), (11,), (11, 3), (3,)}


@pytest.fixture
def copies(monkeypatch):
    """The shape of each array that goes `down` to the host, or `up` to the device with the thread that sent it."""
    seen, get, put, call = SimpleNamespace(down=[], up=[]), jax.device_get, jax.device_put, Program.run

    def note(*arrays):
        seen.up += [(x.shape, threading.current_thread().name) for x in arrays if isinstance(x, np.ndarray)]

    monkeypatch.setattr(memory, "shares_memory", lambda: False)
    monkeypatch.setattr(jax, "device_get", lambda x: seen.down.append(x.shape) or get(x))
    monkeypatch.setattr(jax, "device_put", lambda x, *more: note(x) or put(x, *more))
    monkeypatch.setattr(Program, "run", lambda own, arrays: note(*arrays) or call(own, arrays))
    return seen


def make_trainer(folder, **options):
    model = Sequential([Dense(11), BatchNorm("relu"), Dropout(0.1), Dense(3)])
    callbacks = [EarlyStopping(patience=9), ReduceOnPlateau(patience=1), ValidateEvery(4), CSVLog(folder / "log.csv")]
    settings = {"cost": cross_entropy, "metrics": [accuracy], "batch_size": 16, "progress": False, "epochs": 3}
    train, valid = Dataset(X, Y, **options), Dataset(X[:32], Y[:32])
    return Trainer(
        model,
        train,
        valid=valid,
        optimizer=Adam(0.05, average=0.5, average_state=True),
        callbacks=callbacks,
        **settings,
    )


def test_epochs_with_validation_and_callbacks_copy_no_weight(copies, tmp_path, monkeypatch):
    trainer = make_trainer(tmp_path)
    trainer.setup()
    trainer.run()
    assert copies.down and not SHAPES & set(copies.down)
    # Each param went up once, with its two moments and its average. So did the data.
    sent = [shape for shape, _ in copies.up]
    assert (sent.count((7, 11)), sent.count(X.shape)) == (4, 1)

    copies.down.clear()
    W = trainer.model.layers[0].W
    values = [W.get_value(), W.get_value(borrow=True)]
    assert copies.down == [(7, 11)] and values[0].flags.writeable and not values[1].flags.writeable

    monkeypatch.setattr(memory, "shares_memory", lambda: True)
    (tmp_path / "cpu").mkdir()
    on_the_cpu = make_trainer(tmp_path / "cpu")
    assert on_the_cpu.run().rows() == trainer.history.rows()
    np.testing.assert_array_equal(on_the_cpu.model.layers[0].W.get_value(), values[0])


def test_windows_go_to_the_device_in_the_readers_thread_and_never_come_back(copies, tmp_path):
    trainer = make_trainer(tmp_path, mem_size=2400)
    trainer.run()
    threads = [thread for shape, thread in copies.up if shape == (16, 7)]
    assert len(threads) == 3 * 6 and all(name.startswith("framework-reader") for name in threads)
    assert (16, 7) not in copies.down


def test_plain_pytensor_copies_and_pickles_see_the_newest_values(copies):
    early, late = (Sequential([Dense(3, W=1.0)]).build(X) for _ in range(2))
    by_hand = pytensor.shared(np.ones((7, 3), "float32"))
    variables = [early.layers[0].W, late.layers[0].W, by_hand]
    compiled_before = pytensor.function([], variables[0].sum() + by_hand.sum(), mode="FAST_COMPILE")
    double = function([], updates=[(variable, 2 * variable) for variable in variables])
    double()
    assert compiled_before() == 84 and len(copies.down) == 2

    twins = [copy.deepcopy(late), pickle.loads(pickle.dumps(late))]
    double()
    assert [twin.layers[0].W.get_value().sum() for twin in twins] == [42, 42]
    assert pytensor.function([], variables[1].sum(), mode="FAST_COMPILE")() == 84
    variables[1].set_value(np.zeros((7, 3)))
    double()
    assert not variables[1].get_value().any()


@pytest.mark.parametrize(("in_use", "kind"), [(0, MemoryStore), (999_000, OnlineStore)])
def test_the_store_follows_from_the_devices_free_memory(monkeypatch, in_use, kind):
    device = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 10**6, "bytes_in_use": in_use})
    monkeypatch.setattr(backend, "local_devices", lambda: [device])
    assert type(Dataset(X, Y).store) is kind
