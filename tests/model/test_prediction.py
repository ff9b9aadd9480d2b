"""What `predict` gives, and where files go."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework.costs import mse
from framework.engine.run.runner import Runner
from framework.layers import Dense, Embedding
from framework.trainers import CSVLog

X = np.arange(12, dtype="float32").reshape(4, 3) / 10


class GroupMean(Model):
    def forward(self, x, group):
        same = T.eq(group[:, None], group[None, :]).astype(x.dtype)
        return same @ x / same.sum(axis=1, keepdims=True)


def test_mean_within_a_group():
    """Each row gets the mean of its own group, whatever was predicted before."""
    model, x = GroupMean(), np.array([[1], [2], [4], [8], [16]], "float32")
    for group in (np.array([1, 2, 3, 4, 5]), np.array([1, 1, 2, 2, 2])):
        expected = [x[group == own].mean(axis=0) for own in group]
        np.testing.assert_allclose(model.predict(x, group), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("rows", "batch_size", "calls"),
    [
        (1, 256, [1]),
        (17, 256, [32]),
        (33, 256, [32, 1]),
        (49, 256, [64]),
        (300, 256, [256, 64]),
        (1000, 256, [256] * 4),
        (70, 100, [64, 8]),
        (80, 100, [100]),
    ],
)
def test_padding_adds_little_to_the_rows_that_are_asked_for(monkeypatch, rows, batch_size, calls):
    seen, run = [], Runner.__call__
    monkeypatch.setattr(Runner, "__call__", lambda self, *given: seen.append(len(given[0][0])) or run(self, *given))
    model, x = Sequential([Dense(1, W=2.0)]), np.arange(rows, dtype="float32")[:, None]
    for _ in range(2):  # the second call takes the shortcut
        np.testing.assert_array_equal(model.predict(x, batch_size=batch_size), 2 * x)
    assert seen == 2 * calls


def test_all_batches_of_a_call_see_the_same_weights(monkeypatch):
    model, run = Sequential([Dense(1, W=2.0)]), Runner.__call__

    def call_and_then_change(self, *given):
        outputs = run(self, *given)
        model.layers[0].W.set_value(model.layers[0].W.get_value() + 1)
        return outputs

    monkeypatch.setattr(Runner, "__call__", call_and_then_change)
    assert set(model.predict(np.ones((33, 1))).flat) == {2}


def test_rows_need_only_a_shape_a_dtype_and_slices():
    class Rows:
        shape, dtype = X.shape, X.dtype

        def __len__(self):
            return len(X)

        def __getitem__(self, rows):
            return X[rows]

    np.testing.assert_allclose(Sequential([Dense(1, W=2.0)]).predict(Rows()), 2 * X.sum(1, keepdims=True), rtol=1e-6)


def test_numpy_predicts_if_asked_and_only_then(monkeypatch):
    model = Sequential([Dense(1, W=2.0)])
    with monkeypatch.context() as patched:
        patched.delattr("framework.engine.run.runner.Jitted")
        for _ in range(2):
            np.testing.assert_allclose(model.predict(X, batch_size=3, compiled=False), 2 * X.sum(1)[:, None], rtol=1e-6)
        with pytest.raises(NameError, match="Jitted"):
            model.predict(X, batch_size=3)


def test_a_bad_index_is_located_in_a_repeated_call():
    model, ids = Sequential([Embedding(5, 2)]), np.zeros((33, 2), int)
    model.predict(ids)
    ids[32, 1] = 5
    with pytest.raises(IndexError, match="row 32"):
        model.predict(ids)


class ClipBatch(Layer):
    def forward(self, x):
        return x / T.maximum(1, T.sqrt(T.square(x).sum()))


def test_clipping_by_the_norm_of_the_batch():
    """The norm is that of the rows given, also after a call in which nothing was clipped."""
    model = Sequential([ClipBatch()])
    for size in (0.01, 10):
        x = np.full((5, 2), size, "float32")
        np.testing.assert_allclose(model.predict(x), x / max(1, np.linalg.norm(x)), rtol=1e-5)


FORKING = """
import multiprocessing
import numpy as np
from framework import Sequential
from framework.layers import Dense

model = Sequential([Dense(2)])
x = np.linspace(0, 1, 256 * 3, dtype="float32").reshape(256, 3)
model.predict(x[:4])
W, b = (param.get_value() for param in model.params)


def work(pipe):
    try:
        pipe.send("right" if np.allclose(model.predict(x), x @ W + b, atol=1e-5) else "wrong values")
    except Exception as error:
        explained = isinstance(error, RuntimeError) and any(word in str(error) for word in ("fork", "spawn"))
        pipe.send("refused" if explained else repr(error))


context = multiprocessing.get_context("fork")
ours, theirs = context.Pipe()
child = context.Process(target=work, args=(theirs,))
child.start()
print(ours.recv() if ours.poll(20) else "hangs" if child.is_alive() else "died")
child.kill()
child.join()
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_predict_in_a_forked_child():
    """A child forked after the model was used raises an error that speaks of fork or spawn."""
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=180)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == "refused"


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home", "elsewhere"):
        (tmp_path / name).mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "home"


def train(**options):
    Trainer(Sequential([Dense(3)]), Dataset(X, X), cost=mse, epochs=1, progress=False, **options).run()


def test_tilde_in_save(home):
    """save("~/...") writes into the home folder."""
    Sequential([Dense(2)]).build(X).save("~/weights.safetensors")
    assert (home / "weights.safetensors").is_file()


def test_tilde_in_load(home):
    """load("~/...") reads from the home folder."""
    model = Sequential([Dense(2)], seed=1).build(X)
    model.save(home / "weights.safetensors")
    again = Sequential([Dense(2)], seed=2).load("~/weights.safetensors")
    np.testing.assert_array_equal(again.params[0].get_value(), model.params[0].get_value())


def test_tilde_in_checkpoint(home):
    """checkpoint="~/run" is a folder in the home folder, and no folder named ~ is made."""
    train(checkpoint="~/run")
    assert not Path("~").exists()
    assert list((home / "run").glob("step-*"))


def test_tilde_in_csv_log(home):
    """CSVLog("~/log.csv") writes into the home folder, and no folder named ~ is made."""
    train(callbacks=[CSVLog("~/log.csv")])
    assert not Path("~").exists()
    assert "train_cost" in (home / "log.csv").read_text()
