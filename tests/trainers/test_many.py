import csv
import os
import signal

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.engine.programs import store
from framework.layers import Dense, Dropout
from framework.optimizers import Adam
from framework.trainers import Callback, Comparison, KeepBest, NotFiniteError, run_all

X = np.random.default_rng(0).normal(size=(4000, 3)).astype("float32")


def trainer(seed=0, rate=0.01, rows=32, x=X, activation="tanh", **options):
    model, data = Sequential([Dense(4, activation), Dropout(0.2), Dense(3)], seed=seed), Dataset(x[:rows], X[:rows])
    defaults = {"optimizer": Adam(rate), "batch_size": 8, "epochs": 5, "progress": False}
    return Trainer(model, data, valid=data, cost=mse, **defaults | options)


def outcome(one):
    return one.history.rows(), [param.get_value().tolist() for param in one.model.params]


def alone(*arguments, **options):
    one = trainer(*arguments, **options)
    one.run()
    return outcome(one)


def test_a_model_of_the_same_structure_compiles_nothing_and_any_other_does(monkeypatch):
    compiled, real = [], store.load_or_compile
    monkeypatch.setattr(store, "load_or_compile", lambda *arguments: compiled.append(1) or real(*arguments))

    def compilations(one):
        compiled.clear()
        one.run(), one.model.predict(X[:4])
        return len(compiled)

    assert compilations(trainer()) == 3  # training, validation and predict
    assert compilations(trainer(seed=1, rate=0.5, rows=4000, epochs=1)) == 0
    frozen = trainer()
    frozen.model.freeze("layers.0")
    assert (compilations(frozen), compilations(trainer(activation="relu"))) == (1, 3)


def test_each_run_is_what_it_would_have_been_alone(capsys):
    trainers = [trainer(seed, 0.01 * seed, progress=True) for seed in range(1, 6)]
    assert run_all(trainers, at_once=3) == [one.history for one in trainers]
    assert sorted(line.split()[1] for line in capsys.readouterr().err.splitlines()) == list("01234")
    assert list(map(outcome, trainers)) == [alone(seed, 0.01 * seed) for seed in range(1, 6)]


def test_runs_are_spread_over_the_devices(start):
    script = """
from tests.trainers.test_many import *
import threading
meeting = threading.Barrier(2)
class Meet(Callback):
    def on_run_start(self, trainer):
        meeting.wait(60)
trainers = [trainer(seed, callbacks=[Meet()]) for seed in range(2)]
run_all(trainers, at_once=2)
print(sorted(one.params[0].get_value(borrow=True).base.device_array.device.id for one in trainers))
print([outcome(one) for one in trainers] == [alone(seed) for seed in range(2)])
print([one.model.predict(X[:2]).shape for one in trainers])
"""
    output = start("-c", script, JAX_NUM_CPU_DEVICES="2").communicate()[0]
    assert output.splitlines() == ["[0, 1]", "True", "[(2, 3), (2, 3)]"], output


def test_a_failure_loses_no_other_result():
    trainers = [trainer(x=X * np.nan), trainer(1), trainer(2)]
    with pytest.raises(NotFiniteError, match=r"trainers\[0\]"):
        run_all(trainers)
    assert list(map(outcome, trainers[1:])) == [alone(1), alone(2)]


def test_ctrl_c_leaves_each_run_resumable(tmp_path):
    class CtrlC(Callback):
        armed = True

        def on_epoch_end(self, trainer):
            if trainer.epoch == 2 and CtrlC.armed:
                CtrlC.armed = False
                os.kill(os.getpid(), signal.SIGINT)

    def script():
        return [trainer(seed, epochs=60, checkpoint=tmp_path / f"{seed}", callbacks=[CtrlC()]) for seed in range(3)]

    previous, first = signal.signal(signal.SIGINT, signal.default_int_handler), script()
    with pytest.raises(KeyboardInterrupt):
        run_all(first, at_once=2)
    signal.signal(signal.SIGINT, previous)
    assert 2 <= sum(one.epoch for one in first) < 180
    run_all(again := script())
    assert list(map(outcome, again)) == [alone(seed, epochs=60) for seed in range(3)]


@pytest.mark.parametrize("part", ["model", "optimizer", "callbacks", "checkpoint"])
def test_trainers_that_share_a_part_are_refused(part):
    first, second = trainer(checkpoint="run", callbacks=[Callback()]), trainer()
    setattr(second, part, getattr(first, part))
    with pytest.raises(ValueError, match=r"trainers\[0\] and trainers\[1\] share the"):
        run_all([first, second])


def test_trainers_that_share_a_file_or_a_variable_are_refused():
    with pytest.raises(ValueError, match="share the path best"):
        run_all([trainer(callbacks=[KeepBest("best")]) for _ in range(2)])
    first, second = trainer(), trainer()
    second.model.extra = first.params[0]
    with pytest.raises(ValueError, match="share the variable extra"):
        run_all([first, second])


def test_runs_compare_alike_as_trainers_and_as_folders(tmp_path):
    trainers = {
        "=slow": trainer(rate=0.001, checkpoint=tmp_path / "a"),
        "$fast_$": trainer(1, 9, checkpoint=tmp_path / "b"),
    }
    histories = run_all(trainers.values())
    comparison = Comparison({name: one.checkpoint for name, one in trainers.items()})
    assert comparison.rows() == Comparison(trainers).rows()
    frame = comparison.to_frame()
    assert frame["best_valid_cost"].tolist() == [min(history["valid_cost"]) for history in histories]
    assert frame[["model.seed", "optimizer.0.learning_rate"]].to_numpy().tolist() == [[0, 0.001], [1, 9]]
    assert "shuffle" not in frame
    comparison.to_csv(tmp_path / "runs.csv")
    assert [row["run"] for row in csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())] == [
        "'=slow",
        "$fast_$",
    ]
    (panel,) = comparison.plot(tmp_path / "curves.png", only="valid").axes
    assert [list(line.get_ydata()) for line in panel.lines] == [history["valid_cost"] for history in histories]
    with pytest.raises(FileNotFoundError, match="not a folder with a checkpoint"):
        Comparison([tmp_path])
