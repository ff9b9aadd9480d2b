"""A script for each of several processes, in which something goes wrong: cluster.py CASE ADDRESS COUNT RANK."""

import gc
import json
import os
import signal
import sys
import time

import numpy as np

import framework
from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense, Dropout
from framework.optimizers import SGD
from framework.trainers import Callback

gc.set_threshold(50_000)  # for a quicker start
case, address, count, rank = sys.argv[1:3] + list(map(int, sys.argv[3:]))
framework.distribute(address, count, rank)
x = np.random.default_rng(0).normal(size=(72, 4)).astype("float32")
y = x.sum(axis=1)


class Fault(Callback):
    """In one process, do something at the end of the first epoch."""

    def __init__(self, where, action):
        self._is_due, self._action = rank == where, action

    def on_epoch_end(self, trainer):
        if self._is_due and trainer.epoch == 1:
            self._action(trainer)


def fail(trainer):
    raise RuntimeError("the log server is gone")


def train(data=None, *, seed=0, drop=0.2, rate=0.05, **options):
    model = Sequential([Dropout(drop), Dense(1)], seed=seed)
    options = {"batch_size": 6, "epochs": 3, "progress": False} | options
    Trainer(model, data or Dataset(x, y), cost=mse, optimizer=SGD(rate), **options).run()
    return model.layers[1].W.get_value().ravel().tolist()


def broken(name, where, action):
    return train(checkpoint=name, callbacks=[Fault(where, action)])


def stream():
    return ({"x": x[start : start + 6], "y": y[start : start + 6]} for start in range(0, 72 - 6 * rank, 6))


def halting_stream():
    """Process 1 gets its batches in short windows, and process 0 all in one."""
    for start in range(0, 72, 6):
        time.sleep(0.3 * (rank == 1 and start in (6, 12)))
        yield {"x": x[start : start + 6], "y": y[start : start + 6]}


# Each of these ends in every process, which can then go on to the next.
CAUGHT = {
    "whole": train,
    "stores": lambda: train(Dataset(x, y, mem_size=[None, 600][rank])),
    "windows": lambda: train(Dataset(x, y, mem_size=[1200, 600][rank])),
    "in order": lambda: train(shuffle=False),
    "halting stream": lambda: train(Dataset.from_stream(halting_stream), shuffle=False),
    "rows": lambda: train(Dataset(x[rank:], y[rank:])),
    "values": lambda: train(Dataset(x, y + rank)),
    "batch_size": lambda: train(batch_size=6 + 6 * rank),
    "rate": lambda: train(rate=0.05 + rank),
    "checkpoint": lambda: train(checkpoint=[None, "unused"][rank]),
    "graph": lambda: train(drop=0.2 + rank / 10),
    "seed": lambda: train(seed=rank),
    "edit": lambda: train(callbacks=[Fault(1, lambda trainer: setattr(trainer.optimizer, "rate_scale", 0.5))]),
    "stream": lambda: train(Dataset.from_stream(stream), shuffle=False),
    "exception": lambda: broken("exception", 1, fail),
    "exception, resumed": lambda: broken("exception", None, None),
    "sigterm": lambda: broken("sigterm", 1, lambda _: os.kill(os.getpid(), signal.SIGTERM)),
    "sigterm, resumed": lambda: broken("sigterm", None, None),
}
if case == "caught":
    results = {}
    for name, attempt in CAUGHT.items():
        try:
            results[name] = attempt()
        except (Exception, SystemExit) as error:
            results[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(results))
    if rank == 0:  # the other has ended
        train()
elif case == "killed":
    broken("killed", 2, lambda _: os.kill(os.getpid(), signal.SIGKILL))
elif case == "resumed":
    print(json.dumps([broken("killed", None, None), train()]), flush=True)
    framework.engine.cluster.group._OTHERS_SECONDS = 1
    if rank == 2:
        os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(600)
