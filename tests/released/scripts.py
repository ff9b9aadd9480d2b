"""Scripts that each release was cut off in. Record them with: python -m tests.released.scripts FOLDER

That keeps the newest checkpoint of each, and the weights with which the same release ended the unbroken script.
"""

import gzip
import pickle
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

from framework import Dataset, Sequential, Trainer, optimizers
from framework.costs import cross_entropy, mse
from framework.layers import Dense, Dropout
from framework.optimizers import SGD, Adam
from framework.trainers import Callback, EarlyStopping
from tests.released import programs

X = np.sin(np.arange(36.0).reshape(12, 3) ** 2)
Y = X[:, :2] * X[:, 1:]


class PowerCut(BaseException):
    pass


class Cut(Callback):
    every, can_stop = 1, False

    def __init__(self, step=None):
        self._step = step

    def on_steps(self, trainer):
        if trainer.step == self._step:
            raise PowerCut


def network():
    return Sequential([Dense(4, "tanh"), Dropout(0.2), Dense(2)])


def trainer(model, folder, *callbacks, data=None, **options):
    defaults = {"cost": mse, "optimizer": Adam(0.05), "epochs": 4, "checkpoint": folder, "progress": False}
    defaults |= {"valid": Dataset(X, Y), "batch_size": 4} if data is None else {}
    return Trainer(model, Dataset(X, Y) if data is None else data, callbacks=list(callbacks), **defaults | options)


def ended_early(folder, cut, **options):
    one = trainer(network(), folder, EarlyStopping(patience=1, min_delta=9), **options)
    one.run()
    return one


def phases(folder, cut):
    one = trainer(network().freeze("layers.0"), folder, cut, epochs=2)
    one.run()
    one.model.unfreeze()
    one.optimizer, one.epochs = Adam(0.01), 4
    one.run()
    return one


def phases_without_limits(folder, cut):
    model = network().freeze("layers.0")
    trainer(model, folder, cut, EarlyStopping(patience=1, min_delta=9, restore=False)).run()
    second = trainer(model.unfreeze(), folder, cut, optimizer=SGD(0.1, momentum=0.5))
    second.run()
    return second


def stream(folder, cut):
    data = Dataset.from_stream([(X[i : i + 4], Y[i : i + 4]) for i in (0, 4, 8)], repeatable=True)
    one = trainer(network(), folder, cut, data=data, checkpoint_every=1 if folder else None)
    one.run()
    return one


def every_layer(folder, cut):
    options = {"cost": cross_entropy, "optimizer": SGD(1e-3), "batch_size": 2, "epochs": None, "max_steps": 11}
    one = trainer(programs.Everything(), folder, cut, data=programs.everything_data(), **options)
    one.checkpoint_every = 10 if folder else None
    one.run()
    return one


def lbfgs(folder, cut):
    model = Sequential([Dense(2, "tanh")], dtype="float64")
    one = trainer(model, folder, cut, optimizer=optimizers.LBFGS(history=3), batch_size=12, epochs=12)
    one.run()
    return one


# 5473ce0 had no L-BFGS, and could not tell that a phase which a callback had ended was over.
SCRIPTS = [ended_early, phases, stream, every_layer]
LATER_SCRIPTS = [phases_without_limits, lbfgs]


def main(folder):
    warnings.simplefilter("ignore")
    folder.mkdir()
    ends = {}
    for script in SCRIPTS + (LATER_SCRIPTS if hasattr(optimizers, "LBFGS") else []):
        with tempfile.TemporaryDirectory() as run:
            with suppress(PowerCut):
                script(run, Cut(11))
            shutil.copy(max(Path(run).glob("step-*")), folder / f"{script.__name__}.safetensors")
        with tempfile.TemporaryDirectory() as run:
            unbroken = script(run, Cut())
        ends |= {f"{script.__name__}/{name}": value for name, value in programs.values(unbroken.model).items()}
    np.savez_compressed(folder / "ends.npz", **ends)
    if hasattr(optimizers, "LBFGS"):  # a Trainer that has run, with its optimizer
        unbroken.checkpoint, unbroken.callbacks = None, []
        (folder / "lbfgs.pickle.gz").write_bytes(gzip.compress(pickle.dumps(unbroken), mtime=0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
