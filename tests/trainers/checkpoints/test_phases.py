"""Scripts that call `run()` several times on one folder."""

import shutil

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mae, mse
from framework.layers import Dense, Dropout
from framework.optimizers import Adam
from framework.trainers import Callback, EarlyStopping, ReduceOnPlateau
from tests.effort import if_thorough

X, Y = np.random.default_rng(0).normal(size=(2, 12, 3))


class PowerCuts(Callback):
    """After each step, copies the folder as a power cut would have left it."""

    every, can_stop = 1, False

    def __init__(self, copies=None):
        self._copies = copies

    def on_steps(self, trainer):
        if self._copies:
            shutil.copytree(trainer.checkpoint, self._copies / str(trainer.step))


def network():
    return Sequential([Dense(4, "tanh"), Dropout(0.2), Dense(3)])


def weights(model):
    return [param.get_value().tolist() for param in model.params]


def phase(model, folder, *callbacks, y=Y, **options):
    data = Dataset(X, y)
    defaults = {"cost": mse, "optimizer": Adam(0.05), "batch_size": 4, "epochs": 4, "checkpoint_every": 2}
    return Trainer(
        model, data, valid=data, progress=False, checkpoint=folder, callbacks=callbacks, **defaults | options
    )


def unfreezing_between_runs(model, folder, cuts):
    trainer = phase(model.freeze("layers.0"), folder, cuts, epochs=2)
    trainer.run()
    model.unfreeze()
    trainer.optimizer, trainer.epochs = Adam(0.01), 4
    return trainer.run()


def a_second_trainer(model, folder, cuts):
    phase(model.freeze("layers.0"), folder, cuts, EarlyStopping(patience=1, min_delta=9, restore=False)).run()
    return phase(model.unfreeze(), folder, cuts, optimizer=Adam(0.01)).run()


def lowering_the_rate_twice(model, folder, cuts):
    trainer = phase(model, folder, cuts, ReduceOnPlateau(patience=1, min_delta=9), checkpoint_every=None)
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


def unfreezing_in_a_callback(model, folder, cuts):
    return phase(model.freeze("layers.0"), folder, cuts, Thaw()).run()


def new_targets_and_cost_from_the_first_result(model, folder, cuts):
    first = phase(model, folder, cuts, optimizer=Adam(0.05, average=0.5, accumulate=2), epochs=1)
    first.run()
    targets = model.predict(X[::-1])
    model.params[-1].set_value(np.ones(3, "float32"))
    return phase(model, folder, cuts, y=targets, cost=mae, epochs=first.epoch + 3).run()


@pytest.mark.parametrize(
    "script",
    [
        unfreezing_in_a_callback,
        new_targets_and_cost_from_the_first_result,
        a_second_trainer,
        *if_thorough(unfreezing_between_runs, lowering_the_rate_twice),
    ],
)
def test_a_script_that_is_cut_off_at_any_step_ends_as_an_unbroken_one(script, tmp_path):
    def outcome(folder, copies=None):
        model = network()
        return script(model, folder, PowerCuts(copies)).rows(), weights(model)

    unbroken = outcome(tmp_path / "unbroken", copies=tmp_path)
    for step in range(1, 13):
        assert outcome(tmp_path / str(step)) == unbroken, step
    assert outcome(tmp_path / "unbroken") == unbroken, "a finished script trains no further"


def test_a_second_trainer_goes_on_from_the_live_weights_unless_they_were_edited(tmp_path):
    def second_phase(folder, edit):
        model = network()
        phase(model, folder, optimizer=Adam(0.05, average=0.5), epochs=2).run()
        edit(model)
        left = weights(model)
        phase(model, folder, optimizer=Adam(0.05 if edit is id else 0.0, average=0.5)).run()
        return left, weights(model)

    whole = phase(network(), tmp_path / "whole", optimizer=Adam(0.05, average=0.5))
    whole.run()
    assert second_phase(tmp_path / "plain", id)[1] == weights(whole.model)
    edited, last = second_phase(tmp_path / "edited", lambda model: model.params[0].set_value(np.ones((3, 4))))
    assert edited == last


def test_an_edit_of_either_phase_is_refused_and_more_epochs_are_not(tmp_path):
    def script(first=mse, second=mae, epochs=4):
        model = network()
        phase(model, tmp_path, cost=first, epochs=2).run()
        return phase(model, tmp_path, cost=second, epochs=epochs).run()

    script()
    for edit in ({"first": lambda y, y_pred: 2 * mse(y, y_pred)}, {"second": mse}):
        with pytest.raises(ValueError, match="maths has changed"):
            script(**edit, epochs=5)
    assert len(script(epochs=5).steps) == 5
    assert len(phase(network(), tmp_path, cost=mae, epochs=6).run().steps) == 6, "the last phase alone goes on too"


def test_a_new_phase_with_no_step_to_take_is_refused(tmp_path):
    model = network()
    phase(model, tmp_path).run()
    with pytest.raises(ValueError, match=r"no step to take.*rows of the training data.*totals"):
        phase(model, tmp_path, y=Y + 1).run()


def test_each_of_a_loop_of_runs_gives_its_own_weights_again_or_is_refused(tmp_path):
    def script(stop, **options):
        one, seen = phase(network(), tmp_path / "run", epochs=0, **options), []
        while one.epochs < stop:
            one.epochs += 1
            one.run()
            seen.append(weights(one.model))
        return one.history.rows(), seen

    _, first = script(14)
    whole = phase(network(), tmp_path / "whole", epochs=15)
    assert script(15) == (whole.run().rows(), [*first, weights(whole.model)])
    (tmp_path / "run" / "step-000000030.safetensors").unlink()
    with pytest.raises(ValueError, match=r"step-000000030.*is missing"):
        script(15)
    assert script(15, accept_changes=True)[1][-1] == weights(whole.model)
