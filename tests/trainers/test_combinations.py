"""Options that are right alone are right together: the Trainer against a NumPy loop, and against itself resumed."""

import contextlib
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense, Dropout
from framework.optimizers import SGD, Adam
from framework.trainers import Callback, EarlyStopping, KeepBest, ReduceOnPlateau
from tests.effort import examples, if_thorough

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(2, 12, 3))
WEIGHTS, KEPT = rng.uniform(0, 3, 12), (rng.random(12) < 0.6).astype(float)
FIELDS = {"x": X, "y": Y[:, :1], "weights": WEIGHTS, "kept": KEPT}
VALID = {name: values[::-1] * (0.5 if name == "y" else 1) for name, values in FIELDS.items()}
RATE, EPOCHS = 0.2, 5


class TwoCosts(Model):
    """One cost is a mean with sample weights, and the other a mean over some of the rows."""

    def __init__(self):
        super().__init__(dtype="float64")
        self.out, self.cost_weights = Dense(1, W=0.5, bias=False), {"size": 0.3}

    def costs(self, x, y, weights, kept):
        return {"error": mse(y, self.out(x), weights=weights), "size": (self.out(x)[:, 0] ** 2, kept)}


def score(w):
    output = VALID["x"] @ w
    errors = (output - VALID["y"][:, 0]) ** 2
    return np.average(errors, weights=VALID["weights"]) + 0.3 * np.average(output**2, weights=VALID["kept"])


def gradient(w, rows):
    x, output = X[rows], X[rows] @ w
    error = 2 * x.T @ (WEIGHTS[rows] * (output - Y[rows, 0])) / (len(rows) * WEIGHTS.mean())
    return error + 0.3 * 2 * x.T @ (KEPT[rows] * output) / max(KEPT[rows].sum(), 1)


def by_hand(case):
    """The weights that are scored at each entry of the history."""
    w, velocity, updates, waiting, step, entries = np.full(3, 0.5), 0, [], [], 0, []
    for epoch in range(EPOCHS):
        order = np.random.default_rng([0, epoch]).permutation(12) if case.shuffle else np.arange(12)
        for rows in np.split(order, range(case.batch_size, 12, case.batch_size))[: case.max_steps - step]:
            waiting, step = [*waiting, rows], step + 1
            if len(waiting) == case.accumulate:
                grad, waiting = gradient(w, np.concatenate(waiting)) + 2 * case.l2 * w, []
                velocity = case.momentum * velocity + grad * min(1, case.clip_norm / np.linalg.norm(grad))
                updates.append(w := w - RATE * velocity)
        shares = (case.average or 0) ** np.arange(len(updates))[::-1]
        entries.append(np.average(updates, axis=0, weights=shares) if updates else w)
        stalled = len(entries) - 1 - np.argmin([score(one) for one in entries])
        if step == case.max_steps or stalled >= case.patience:
            break
    return entries


class PowerCut(BaseException):
    """Nothing is saved after it."""


class Crash(Callback):
    every, can_stop = 1, False

    def __init__(self, step):
        self._step = step

    def on_steps(self, trainer):
        if trainer.step == self._step:
            raise PowerCut


OPTIMIZERS = [
    {"accumulate": 1, "average": None, "momentum": 0.0, "l2": 0.0, "clip_norm": 99.0},
    {"accumulate": 2, "average": 0.6, "momentum": 0.5, "l2": 0.05, "clip_norm": 0.7},
    {"accumulate": 3, "average": 1, "momentum": 0.9, "l2": 0.0, "clip_norm": 99.0},
]


@pytest.mark.filterwarnings("ignore:.*held the best weights")
@examples(25)
@given(
    optimizer=st.sampled_from(OPTIMIZERS),
    batch_size=st.sampled_from([4, 8]),
    shuffle=st.booleans(),
    max_steps=st.integers(3, 16),
    patience=st.sampled_from([1, 2, 9]),
    stopping_first=st.booleans(),
    mem_size=st.sampled_from([None, 0]),
    crash_at=st.integers(1, 16),
    checkpoint_every=st.sampled_from([None, 1, 4]),
)
def test_any_combination_follows_numpy(optimizer, **options):
    case = SimpleNamespace(**optimizer, **options)

    def script(folder, crash_at):
        watchers = [KeepBest(folder / "best"), EarlyStopping(patience=case.patience)]
        trainer = Trainer(
            TwoCosts(),
            Dataset(FIELDS, mem_size=case.mem_size),
            valid=Dataset(VALID),
            optimizer=SGD(RATE, **optimizer),
            callbacks=[Crash(crash_at), *watchers[:: -1 if case.stopping_first else 1]],
            checkpoint=folder / "run",
            epochs=EPOCHS,
            progress=False,
            **{name: options[name] for name in ("batch_size", "shuffle", "max_steps", "checkpoint_every")},
        )
        return trainer.run(), trainer.model

    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(PowerCut):
            script(Path(folder), case.crash_at)
        history, model = script(Path(folder), None)
        kept = TwoCosts().load(Path(folder, "best"))
    entries = by_hand(case)
    np.testing.assert_allclose(history["valid_cost"], [score(w) for w in entries], rtol=1e-9)
    for best in (model, kept):
        np.testing.assert_allclose(best.params[0].get_value()[:, 0], min(entries, key=score), rtol=1e-9)


def phase(model, folder, *callbacks, **options):
    data, options = Dataset(X, Y), {"optimizer": Adam(0.05), "epochs": 4, "checkpoint_every": 2} | options
    return Trainer(
        model,
        data,
        valid=data,
        cost=mse,
        batch_size=4,
        progress=False,
        checkpoint=folder,
        callbacks=callbacks,
        **options,
    )


def unfreezing_between_runs(model, folder, crash):
    trainer = phase(model.freeze("layers.0"), folder, crash, epochs=2)
    trainer.run()
    model.unfreeze()
    trainer.optimizer, trainer.epochs = Adam(0.01), 4
    return trainer.run()


def a_second_trainer(model, folder, crash):
    phase(model.freeze("layers.0"), folder, crash, EarlyStopping(patience=1, min_delta=9, restore=False)).run()
    return phase(model.unfreeze(), folder, crash, optimizer=Adam(0.01)).run()


def lowering_the_rate_twice(model, folder, crash):
    trainer = phase(model, folder, crash, ReduceOnPlateau(patience=1, min_delta=9), checkpoint_every=None)
    for trainer.max_steps in (4, 8, 12):
        trainer.run()
        trainer.optimizer.learning_rate *= 0.1
    return trainer.history


class Thaw(Callback):
    def __init__(self):
        self.thawed = False

    def on_epoch_end(self, trainer):
        self.thawed = trainer.epoch >= 2
        self.on_run_start(trainer)

    def on_run_start(self, trainer):
        if self.thawed and len(trainer.params) < len(trainer.model.params):
            trainer.model.unfreeze()
            trainer.optimizer = Adam(0.05)

    def state(self):
        return {"thawed": self.thawed}


def unfreezing_in_a_callback(model, folder, crash):
    return phase(model.freeze("layers.0"), folder, crash, Thaw()).run()


# A second phase goes on from the first one's checkpoint with other settings, and says so, in an unbroken run too.
@pytest.mark.filterwarnings("ignore:Since step-")
@pytest.mark.parametrize(
    "script",
    [unfreezing_in_a_callback, *if_thorough(unfreezing_between_runs, a_second_trainer, lowering_the_rate_twice)],
)
def test_a_script_that_is_cut_off_at_any_step_ends_as_an_unbroken_one(script, tmp_path):
    def outcome(folder, crash_at):
        model = Sequential([Dense(4, "tanh"), Dropout(0.2), Dense(3)])
        history = script(model, tmp_path / folder, Crash(crash_at))
        return history.rows(), [param.get_value().tolist() for param in model.params]

    unbroken = outcome("unbroken", None)
    for step in range(1, 13):
        with pytest.raises(PowerCut):
            outcome(f"cut-{step}", step)
        assert outcome(f"cut-{step}", None) == unbroken, step
    assert outcome("unbroken", None) == unbroken, "a finished script trains no further"
