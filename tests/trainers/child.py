"""A training script for the tests to kill, interrupt and spread over devices: child.py RESULT [OPTION=VALUE ...]."""

import ast
import gc
import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np

import framework
from framework import Dataset, Model, Objective, Trainer
from framework.costs import cross_entropy
from framework.layers import BatchNorm, Dense, Dropout, GaussianNoise
from framework.metrics import error_rate
from framework.optimizers import SGD, Adam
from framework.schedules import cosine
from framework.trainers import Callback, CSVLog, EarlyStopping, ReduceOnPlateau, ValidateEvery

gc.set_threshold(50_000)  # for a quicker start
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in its background jobs
result = Path(sys.argv[1])
options = {name: ast.literal_eval(value) for name, value in (item.split("=") for item in sys.argv[2:])}
rank = framework.distribute(options.pop("address"), timeout=5) if "address" in options else 0


class Net(Model):
    def __init__(self):
        super().__init__(seed=1)
        self.body = framework.Sequential([GaussianNoise(0.1), Dense(8, bias=False), BatchNorm("relu"), Dropout(0.3)])
        self.head, self.back = Dense(3), Dense(5)

    def forward(self, x, mask):
        code = self.body(x, mask=mask)
        return self.head(code + 0.1 * self.rng.normal(code.shape))  # noise in validation too

    def costs(self, x, y, mask):
        logits = self(x, mask)
        return {"class": cross_entropy(y, logits, mask), "back": ((self.back(logits) - x) ** 2, mask)}


class Rows:
    """An array that notes how many of its rows are read."""

    read = 0

    def __init__(self, array):
        self.array, self.shape, self.dtype = array, array.shape, array.dtype

    def __len__(self):
        return len(self.array)

    def __getitem__(self, rows):
        Rows.read += len(self.array[rows])
        return self.array[rows]


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Killer(Callback):
    """After `steps` steps, die: at once, after a delay, or at a stage of the next save."""

    def __init__(self, steps, how):
        self._steps, self._how = steps, how

    def on_run_start(self, trainer):
        self._at = trainer.step + self._steps

    def on_steps(self, trainer):
        if trainer.step < self._at:
            return
        self._at = 10**9
        if self._how == "now":
            die()
        elif self._how == "say":
            print("training", flush=True)
        elif self._how == "write_bytes":
            write = Path.write_bytes
            Path.write_bytes = lambda path, data: (write(path, data[: len(data) // 2]), die())
        elif isinstance(self._how, str):
            setattr(Path, self._how, lambda *args, **kwargs: die())
        else:
            threading.Timer(self._how, die).start()


rng = np.random.default_rng(0)
x = rng.normal(size=(133, 2, 5)).astype("float32")
fields = {"x": x, "y": x[..., :3].argmax(axis=-1), "mask": (rng.random((133, 2)) < 0.8).astype("float32")}
train = Dataset(
    {k: Rows(v[:101]) if k == "x" else v[:101] for k, v in fields.items()}, mem_size=options.pop("mem_size", None)
)
model = Net()
callbacks = [
    ValidateEvery(9),
    ReduceOnPlateau(patience=1, min_delta=0.05),
    EarlyStopping(patience=options.pop("patience", 3), min_delta=0.05),
]
trainer = Trainer(
    model,
    train,
    valid=Dataset({k: v[101:] for k, v in fields.items()}),
    metrics=[error_rate],
    objectives=[
        Objective("class", [model.body, model.head], Adam(cosine(0.01, 300)), turns=2),
        Objective("back", model.back, SGD(0.05, momentum=0.9)),
    ],
    callbacks=[*callbacks, CSVLog(result.with_suffix(".csv")), Killer(*options.pop("kill", (10**9, None)))],
    **{"batch_size": 8, "epochs": 30} | options,
)
try:
    trainer.run()
finally:
    values = {name: variable.get_value().tolist() for name, variable in model.named_variables().items()}
    history = {"epochs": trainer.history.rows(), "steps": trainer.history.by_step.rows()}
    result.with_suffix(f".{rank}").write_text(json.dumps({"weights": values, "history": history, "read": Rows.read}))
