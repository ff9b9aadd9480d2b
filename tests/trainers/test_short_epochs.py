"""Many epochs in one call give what they give one by one."""

import os
import signal
from collections import Counter

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Objective, Trainer
from framework.costs import cross_entropy
from framework.layers import BatchNorm, Dense, Dropout
from framework.metrics import f1
from framework.optimizers import SGD, Adam
from framework.schedules import cosine
from framework.trainers import Callback, CSVLog, NotFiniteError, ValidateEvery, pacing, short_epochs

pytestmark = pytest.mark.optimised

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(29, 4)).astype("float32"), rng.integers(3, size=29)


class Net(Model):
    def __init__(self, fails_at=None):
        super().__init__()
        self.hidden, self.norm, self.drop, self.out = Dense(5), BatchNorm("relu"), Dropout(0.2), Dense(3)
        self.count, self.fails_at = self.add_state(()), fails_at

    def forward(self, x):
        if self.training and self.fails_at:
            self.updates.append((self.count, self.count + T.switch(T.eq(self.count, self.fails_at), np.nan, 1)))
        return self.out(self.drop(self.norm(self.hidden(x)))) + 0.01 * self.rng.normal((x.shape[0], 3))


class Looks(Callback):
    def on_epoch_end(self, trainer):
        pass


def trainer(*callbacks, model=None, rows=19, **options):
    defaults = {"optimizer": Adam(cosine(0.01, 900), accumulate=3), "batch_size": 8, "epochs": 520, "progress": False}
    data = Dataset(X[:rows], Y[:rows])
    return Trainer(model or Net(), data, cost=cross_entropy, callbacks=callbacks, **defaults | options)


def outcome(one):
    values = {name: variable.get_value().tolist() for name, variable in one.model.named_variables().items()}
    return one.step, one.epoch, one.history.rows(), one.history.by_step.rows(), values


@pytest.fixture(autouse=True)
def any_epoch_is_short(monkeypatch):
    monkeypatch.setattr(pacing, "_SECONDS", 1000)


class CountsCalls(Callback):
    calls = 0

    def on_steps(self, trainer):
        self.calls += 1


def test_with_validation_short_batches_logs_and_checkpoints(tmp_path):
    def run(name, *callbacks):
        options = {"valid": Dataset(X[19:], Y[19:]), "metrics": [f1], "max_steps": 1550, "checkpoint_every": 700}
        log = CSVLog(tmp_path / f"{name}.csv")
        one = trainer(ValidateEvery(500), log, *callbacks, checkpoint=tmp_path / name, **options)
        one.run()
        return outcome(one), (tmp_path / f"{name}.csv").read_text(), sorted(os.listdir(tmp_path / name))

    together, apart = CountsCalls(), CountsCalls()
    assert run("together", together) == run("apart", apart, Looks())
    assert together.calls < 100 and apart.calls > 1000


def test_many_short_runs_come_to_share_the_program(monkeypatch):
    monkeypatch.setattr(short_epochs, "_WORTH_COMPILING", 25)
    monkeypatch.setattr(short_epochs, "_taken_singly", Counter())
    counters = [CountsCalls() for _ in range(4)]
    runs = [trainer(counter, epochs=20) for counter in counters]
    for one in runs:
        one.run()
    assert counters[0].calls == counters[1].calls > 4 * counters[3].calls
    assert outcome(runs[0]) == outcome(runs[3])


def test_objectives_keep_their_turns():
    def run(*callbacks):
        objectives = [Objective("cost", "out", SGD(0.1), turns=2), Objective("cost", "hidden|norm", SGD(0.01))]
        one = trainer(*callbacks, rows=8, optimizer=None, objectives=objectives)
        one.run()
        return outcome(one)

    assert run(together := CountsCalls()) == run(Looks())
    assert together.calls < 20


def test_a_failure_is_found_at_its_step_and_the_epochs_before_it_stand():
    outcomes = []
    for callbacks in ([], [Looks()]):
        one = trainer(*callbacks, model=Net(fails_at=300), rows=8)
        with pytest.raises(NotFiniteError, match="At step 301"):
            one.run()
        outcomes.append(outcome(one))
    assert outcomes[0] == outcomes[1]


def test_ctrl_c_is_heard_and_the_run_goes_on_exactly(tmp_path):
    class CtrlC(Callback):
        armed = True

        def on_history(self, trainer):
            if CtrlC.armed:
                CtrlC.armed = False
                os.kill(os.getpid(), signal.SIGINT)

    first, again, unbroken = (
        trainer(CtrlC(), rows=8, checkpoint=tmp_path / name, checkpoint_every=10**6) for name in "aab"
    )
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        first.run()
    signal.signal(signal.SIGINT, previous)
    again.run(), unbroken.run()
    assert first.epoch < 520
    assert outcome(again) == outcome(unbroken)
