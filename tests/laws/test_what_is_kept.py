"""Law 3: the figure that a run reports is the one that its model gives afterwards, and so do the model's files."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework import Dataset, Model, Trainer
from framework.costs import mse
from framework.layers import Dense
from framework.optimizers import SGD
from framework.trainers import EarlyStopping, KeepBest
from tests.effort import law
from tests.laws import runs


def figure_of(predict, case):
    """What the watchers watch, from predictions alone. For the cost of two terms, the first term stands."""
    data = case.data(0 if case.monitor == "train_cost" else 1)
    errors = np.square(predict(data["x"]) - data["y"]).mean()
    return 1 - errors / data["y"].var() if case.monitor == "valid_r2" else errors


@law(3)
@given(case=runs.cases())
def test_the_model_and_its_files_give_the_figure_that_the_run_reports(case):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trainer = case.trainer(folder)
        history, model = trainer.run(), trainer.model
        watchers = {type(one): one for one in trainer.callbacks if getattr(one, "best", None) is not None}
        part, _, figure = case.monitor.partition("_")

        def scored(weights):
            scorer = case.trainer(folder / "scoring", checkpoint=None, checkpoint_every=None)
            scorer.model.load(weights)
            return scorer.evaluate(case.data(0 if part == "train" else 1))

        model.save(folder / "last")
        final = scored(folder / "last")
        if EarlyStopping in watchers:
            assert final[figure] == pytest.approx(watchers[EarlyStopping].best, rel=1e-5, abs=1e-6)
        else:
            reported = {name: values[-1] for name, values in history.items() if name.startswith("valid_")}
            assert trainer.validate() == pytest.approx(reported, rel=1e-5, abs=1e-6)
        if KeepBest in watchers:
            assert scored(folder / "best")[figure] == pytest.approx(watchers[KeepBest].best, rel=1e-5, abs=1e-6)
        for watcher in (watchers.get(EarlyStopping), watchers.get(KeepBest)):
            if watcher and part == "valid" and not case.by_step:
                assert watcher.best == (max if figure == "r2" else min)(history[case.monitor])
        assert scored(folder / "run") == final == trainer.evaluate(case.data(0 if part == "train" else 1))

        expected = pytest.approx(final["mse" if (case.model, figure) == ("two costs", "cost") else figure], 1e-4, 1e-5)
        assert figure_of(model.predict, case) == expected
        if case.model == "looped":
            with pytest.raises(NotImplementedError, match="stops with `until`"):
                model.export_onnx(folder / "model.onnx")
        else:
            model.export_onnx(folder / "model.onnx")
            session = onnxruntime.InferenceSession(folder / "model.onnx")
            assert figure_of(lambda x: session.run(None, {"x": x})[0], case) == expected


# The same law against an independent loop, for the options whose arithmetic decides which weights are scored.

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
    return np.average(errors, weights=VALID["weights"]) + 0.3 * np.average(
        output**2, weights=VALID["kept"] * VALID["weights"]
    )


def gradient(w, rows):
    x, output = X[rows], X[rows] @ w
    error = 2 * x.T @ (WEIGHTS[rows] * (output - Y[rows, 0])) / (len(rows) * WEIGHTS.mean())
    return error + 0.3 * 2 * x.T @ (KEPT[rows] * WEIGHTS[rows] * output) / (max(KEPT[rows].sum(), 1) * WEIGHTS.mean())


def by_hand(case):
    """The weights that are scored at each entry of the history."""

    def update(w, velocity, batches):
        grad = gradient(w, np.concatenate(batches)) + 2 * case.l2 * w
        velocity = case.momentum * velocity + grad * min(1, case.clip_norm / np.linalg.norm(grad))
        return w - RATE * velocity, velocity

    w, velocity, updates, waiting, step, entries = np.full(3, 0.5), 0, [], [], 0, []
    for epoch in range(EPOCHS):
        order = np.random.default_rng([0, epoch]).permutation(12) if case.shuffle else np.arange(12)
        for rows in np.split(order, range(case.batch_size, 12, case.batch_size))[: case.max_steps - step]:
            waiting, step = [*waiting, rows], step + 1
            if len(waiting) == case.accumulate:
                (w, velocity), waiting = update(w, velocity, waiting), []
                updates.append(w)
        # The batches that are left over make one more update, of which the next epoch knows nothing.
        scored = [*updates, update(w, velocity, waiting)[0]] if waiting else updates
        entries.append(np.average(scored, axis=0, weights=(case.average or 0) ** np.arange(len(scored))[::-1]))
        stalled = len(entries) - 1 - np.argmin([score(one) for one in entries])
        if step == case.max_steps or stalled >= case.patience:
            break
    return entries


OPTIMIZERS = [
    {"accumulate": 1, "average": None, "momentum": 0.0, "l2": 0.0, "clip_norm": 99.0},
    {"accumulate": 2, "average": 0.6, "momentum": 0.5, "l2": 0.05, "clip_norm": 0.7},
    {"accumulate": 3, "average": 1, "momentum": 0.9, "l2": 0.0, "clip_norm": 99.0},
]


@law(6)
@given(
    optimizer=st.sampled_from(OPTIMIZERS),
    batch_size=st.sampled_from([4, 8]),
    shuffle=st.booleans(),
    max_steps=st.integers(3, 16),
    patience=st.sampled_from([1, 2, 9]),
    stopping_first=st.booleans(),
    mem_size=st.sampled_from([None, 0]),
)
def test_the_scored_weights_are_those_of_a_loop_in_numpy(optimizer, **options):
    case = SimpleNamespace(**optimizer, **options)

    with tempfile.TemporaryDirectory() as folder:
        watchers = [KeepBest(Path(folder, "best")), EarlyStopping(patience=case.patience)]
        model = TwoCosts()
        history = Trainer(
            model,
            Dataset(FIELDS, mem_size=case.mem_size),
            valid=Dataset(VALID),
            optimizer=SGD(RATE, **optimizer),
            callbacks=watchers[:: -1 if case.stopping_first else 1],
            epochs=EPOCHS,
            progress=False,
            **{name: options[name] for name in ("batch_size", "shuffle", "max_steps")},
        ).run()
        kept = TwoCosts().load(Path(folder, "best"))
    entries = by_hand(case)
    np.testing.assert_allclose(history["valid_cost"], [score(w) for w in entries], rtol=1e-9)
    for best in (model, kept):
        np.testing.assert_allclose(best.params[0].get_value()[:, 0], min(entries, key=score), rtol=1e-9)
