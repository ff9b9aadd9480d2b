import csv
import json
import math
import os
import struct

import numpy as np
import pytest

from framework import Dataset, Layer, Sequential, Trainer
from framework.errors import HousekeepingWarning
from framework.optimizers import SGD
from framework.trainers import (
    Callback,
    CSVLog,
    EarlyStopping,
    JSONLinesLog,
    KeepBest,
    ReduceOnPlateau,
    TensorBoard,
    TimeLimit,
    ValidateEvery,
)

SCORES = [5, 3, math.nan, 2.9, 4, 4, 4, 4, 4, 1]


class Scripted(Layer):
    """After n steps its param is -n times the rate, its state n, and its validation cost `scores[n // 2 - 1]`."""

    def __init__(self, scores=SCORES):
        self.scores = np.array([0, *scores], "float32")

    def build(self, x):
        self.w, self.n = self.add_param(()), self.add_state((), dtype="int64")
        self.table = self.add_state(self.scores.shape, self.scores)

    def forward(self, x):
        if not self.training:
            return x + self.table[self.n // 2]
        self.updates.append((self.n, self.n + 1))
        return x + self.w


def trainer(*callbacks, scores=SCORES, **options):
    data = Dataset(np.zeros(4), np.zeros(4))
    defaults = {"valid": data, "optimizer": SGD(1.0), "batch_size": 2, "epochs": 10, "progress": False}
    return Trainer(
        Sequential([Scripted(scores)]), data, cost=lambda y, y_pred: y_pred, callbacks=callbacks, **defaults | options
    )


def held(model):
    return model.layers[0].w.get_value().item(), model.layers[0].n.get_value().item()


@pytest.mark.parametrize(
    ("options", "limit", "epochs", "best"),
    [
        ({"patience": 2}, 10, 6, 4),
        ({"patience": 9}, 7, 7, 4),
        ({"patience": 3, "min_delta": 0.2}, 10, 5, 2),
        ({"patience": 3, "min_delta": 0.05, "relative": True}, 10, 5, 2),
        ({"patience": 3, "mode": "max"}, 10, 4, 1),
    ],
)
def test_early_stopping_restores_the_best(options, limit, epochs, best):
    one = trainer(EarlyStopping(**options), epochs=limit)
    assert len(one.run()["valid_cost"]) == epochs
    assert held(one.model) == (-2 * best, 2 * best)


def test_going_on_after_a_restore_is_from_the_live_weights():
    one = trainer(EarlyStopping(patience=9), epochs=7)
    one.run()
    one.epochs = 10
    np.testing.assert_allclose(one.run()["valid_cost"], SCORES)
    assert held(one.model) == (-20, 20)


def test_keep_best_never_keeps_nan(tmp_path):
    trainer(KeepBest(tmp_path / "best"), scores=[math.nan, 3, 2, math.nan, 4], epochs=5).run()
    assert held(Sequential([Scripted([0] * 5)]).load(tmp_path / "best")) == (-6, 6)


def test_reduce_on_plateau_down_to_its_floor():
    one = trainer(ReduceOnPlateau(patience=2, min_rate=0.3), scores=[1] * 8, epochs=8)
    assert one.run()["learning_rate"] == pytest.approx([1, 1, 1, 0.5, 0.5, 0.3, 0.3, 0.3])
    assert held(one.model)[0] == pytest.approx(-2 * 4.9)


def test_validation_by_step_is_kept_apart_and_can_be_watched():
    one = trainer(EarlyStopping(patience=1, by_step=True), ValidateEvery(3), scores=[5, 4, 3, 6, 7])
    history = one.run()
    assert (history.by_step.steps, history.by_step["valid_cost"]) == ([3, 6, 9], [5, 3, 6])
    assert (history.steps, held(one.model)) == ([2, 4, 6, 8, 9], (-6, 6))
    assert history.by_step.to_frame().loc[6, "valid_cost"] == history.to_frame().loc[3, "valid_cost"] == 3


def test_a_time_limit_ends_a_run_without_epochs():
    one = trainer(TimeLimit(1e-9), epochs=None)
    assert one.run().steps == [1]


def test_a_misspelt_name_fails_before_training():
    one = trainer(EarlyStopping("val_loss"))
    with pytest.raises(ValueError, match=r"'val_loss'.*valid_cost, train_cost"):
        one.run()
    assert one.step == 0


class Crash(Callback):
    def on_epoch_end(self, trainer):
        if trainer.epoch == 4 and not trainer.progress:
            raise RuntimeError("crash")


def events(folder):
    from tensorboardX.proto.event_pb2 import Event

    for path in sorted(folder.iterdir()):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            yield Event.FromString(data[12 : 12 + size])
            data = data[16 + size :]


def test_logs_resume_without_duplicate_rows(tmp_path):
    def run(**options):
        logs = CSVLog(tmp_path / "log.csv"), JSONLinesLog(tmp_path / "log.jsonl"), TensorBoard(tmp_path / "board")
        return trainer(*logs, Crash(), checkpoint=tmp_path / "run", checkpoint_every=5, epochs=5, **options).run()

    with pytest.raises(RuntimeError, match="crash"):
        run()
    run(progress=True)
    table = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    lines = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert [int(row["epoch"]) for row in table] == [row["epoch"] for row in lines] == [1, 2, 3, 4, 5]
    np.testing.assert_allclose([float(row["valid_cost"]) for row in table], SCORES[:5])
    assert lines[2]["valid_cost"] is None
    shown = []
    for event in events(tmp_path / "board"):  # as TensorBoard reads them
        shown = [step for step in shown if not event.HasField("session_log") or step < event.step]
        shown += [event.step for value in event.summary.value if value.tag == "valid_cost"]
    assert shown == [2, 4, 6, 8, 10]


def test_a_new_run_keeps_an_earlier_log(tmp_path):
    (tmp_path / "log.csv").write_text("old")
    with pytest.warns(UserWarning, match=r"log\.csv\.1"):
        trainer(CSVLog(tmp_path / "log.csv"), epochs=1).run()
    assert (tmp_path / "log.csv.1").read_text() == "old"


def test_curves_hold_the_history(tmp_path):
    history = trainer(epochs=2).run()
    figure = history.plot(tmp_path / "curves.png")
    assert [axes.get_title() for axes in figure.axes] == ["cost", "learning_rate"]
    assert [list(line.get_ydata()) for line in figure.axes[0].lines] == [history["train_cost"], [5, 3]]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_log_follows_later_callbacks_and_keeps_a_formula_as_text(tmp_path):
    class Recorder(Callback):
        def on_epoch_end(self, trainer):
            trainer.history.record(trainer.step, {"=1+1": trainer.epoch})

    trainer(CSVLog(tmp_path / "log.csv"), Recorder(), epochs=4).run()
    table = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert [(row["epoch"], row["'=1+1"]) for row in table] == [(f"{epoch}", f"{epoch}.0") for epoch in (1, 2, 3, 4)]


def test_a_log_that_cannot_be_written_costs_no_step_and_catches_up(tmp_path, monkeypatch):
    class Meddles(Callback):
        def on_epoch_end(self, trainer):
            os.chdir(tmp_path.parent)
            if trainer.epoch == 2:
                (tmp_path / "logs").rename(tmp_path / "away")
            elif trainer.epoch == 4:
                (tmp_path / "away").rename(tmp_path / "logs")

    monkeypatch.chdir(tmp_path)
    with pytest.warns(HousekeepingWarning, match="could not be written") as heard:
        trainer(Meddles(), CSVLog("logs/log.csv"), epochs=5).run()
    table = csv.DictReader((tmp_path / "logs/log.csv").read_text().splitlines())
    assert [row["epoch"] for row in table] == list("12345") and len(heard) == 1


def test_a_hook_of_another_library_is_refused():
    with pytest.raises(TypeError, match="on_train_end would never be called"):
        type("Late", (Callback,), {"on_train_end": lambda self, trainer: None})


def test_the_best_weights_of_an_earlier_run_are_moved_aside(tmp_path):
    trainer(KeepBest(tmp_path / "best"), epochs=2).run()
    first = (tmp_path / "best").read_bytes()
    with pytest.warns(HousekeepingWarning, match=r"now best\.1"):
        trainer(KeepBest(tmp_path / "best"), epochs=1).run()
    assert (tmp_path / "best.1").read_bytes() == first != (tmp_path / "best").read_bytes()


def test_early_stopping_starts_afresh_in_another_trainer():
    stopping = EarlyStopping(patience=1)
    trainer(stopping, scores=[1, 2]).run()
    assert trainer(stopping, scores=[5, 4, 6]).run()["valid_cost"] == [5, 4, 6] and stopping.best == 4


def test_a_partial_epoch_that_was_best_gives_way_when_the_run_goes_on(tmp_path):
    one = trainer(EarlyStopping(), KeepBest(tmp_path / "best"), scores=[5, 1, 7], batch_size=1, max_steps=5)
    one.model.layers[0].scores = np.array([0, 9, 3, 1, 7], "float32")  # after 0, 2, 4, 6 and 8 steps
    for one.max_steps, kept, best in ((6, 6, 1), (8, 4, 3)):
        one.run()
        assert held(one.model) == held(Sequential([Scripted([0] * 4)]).load(tmp_path / "best")) == (-kept, kept)
        assert [callback.best for callback in one.callbacks] == [best, best]
    assert os.listdir(tmp_path) == ["best"]


def test_a_metric_says_which_way_is_better():
    def score(y, y_pred):
        return y_pred

    with pytest.raises(ValueError, match="should rise or fall"):
        trainer(EarlyStopping("valid_score"), metrics=[score]).run()
    score.higher_is_better = True
    one = trainer(EarlyStopping("valid_score", patience=1), metrics=[score], scores=[1, 3, 2])
    assert one.run().higher_is_better["valid_score"] and held(one.model) == (-4, 4)


def test_weights_are_kept_by_a_training_figure_only_where_it_can_be_taken_again():
    stream = Dataset.from_stream([(np.zeros(2), np.zeros(2))])
    with pytest.raises(ValueError, match="a stream cannot be scored again"):
        Trainer(
            Sequential([Scripted()]), stream, cost=lambda y, y_pred: y_pred, callbacks=[EarlyStopping("train_cost")]
        ).run()
    with pytest.raises(ValueError, match="only in training"):
        trainer(EarlyStopping("train_layers.0.w.rms", mode="min"), layer_stats=True).run()
