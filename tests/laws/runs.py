"""Whole runs for laws 3 and 4: a model, an optimizer, callbacks and options of the Trainer, drawn in combination."""

from dataclasses import dataclass

import numpy as np
import pytensor
import pytensor.tensor as T
from hypothesis import strategies as st
from pytensor.scan.utils import until

from framework import Dataset, Model, Objective, Sequential, Trainer
from framework.costs import mae, mse
from framework.layers import BatchNorm, Dense, Dropout, Embedding, Flatten, Standardize
from framework.metrics import r2
from framework.optimizers import LBFGS, SGD, Adam, Muon, RMSprop, ScheduleFreeAdamW
from framework.schedules import cosine
from framework.trainers import Callback, CSVLog, EarlyStopping, KeepBest, ReduceOnPlateau, ValidateEvery

ROWS = 14
rng = np.random.default_rng(0)
X = rng.normal(1, 2, size=(2, ROWS, 3)).astype("float32")  # for training, and for validation
TOKENS = rng.integers(5, size=(2, ROWS, 3))
Y = np.tanh(X[..., :1] * X[..., 1:2]) + rng.normal(size=(2, ROWS, 1)).astype("float32") / 2


class TwoCosts(Model):
    def __init__(self):
        super().__init__(seed=2)
        self.hidden, self.norm, self.out, self.back = Dense(4, bias=False), BatchNorm("tanh"), Dense(1), Dense(3)

    def forward(self, x):
        return self.out(self.norm(self.hidden(x)))

    def costs(self, x, y):
        code = self.norm(self.hidden(x))
        # The second is a mean over only some of the rows.
        return {"mse": mse(y, self.out(code)), "back": (T.square(self.back(code) - x).mean(axis=1), x[:, 0] > 0)}


class Wanders(Model):
    """A walk with noise in training, which stops once any entry is far out."""

    def __init__(self):
        super().__init__(seed=3)
        self.hidden, self.drop, self.out = Dense(3, "tanh"), Dropout(0.25), Dense(1)

    def forward(self, x):
        def step(h):
            new = h + self.drop(self.hidden(h))
            return new, until(abs(new).max() > 7)

        return self.out(pytensor.scan(step, outputs_info=x, n_steps=4, return_updates=False)[-1])


MODELS = {
    "looped": Wanders,
    "plain": lambda: Sequential([Dense(4, "tanh"), Dense(1)]),
    "noisy": lambda: Sequential([Standardize(), Dense(4, bias=False), BatchNorm("relu"), Dropout(0.25), Dense(1)]),
    "partly frozen": lambda: Sequential([Dense(4), BatchNorm("tanh"), Dense(1)]).freeze("layers.0"),
    "table": lambda: Sequential([Embedding(5, 2), Flatten(), Dense(1)]),
    "two costs": TwoCosts,
}
RULES = {
    "momentum": lambda **options: SGD(0.05, momentum=0.8, clip_norm=2.0, **options),
    "adam": lambda **options: Adam(cosine(0.2, 20, warmup=2), l2=0.01, **options),
    "rmsprop": lambda **options: RMSprop(0.05, weight_decay=0.1, **options),
    "muon": lambda **options: Muon(0.05, **options),
    "schedule-free": lambda average, **options: ScheduleFreeAdamW(0.1, weight_decay=0.1, **options),
}


class Decays(Callback):
    """A user's callback with state, which changes the rate and the weights, and records a figure."""

    can_stop, records = False, ("calls",)

    def __init__(self):
        self.calls = 0

    def on_epoch_end(self, trainer):
        self.calls += 1
        trainer.optimizers[0].rate_scale *= 0.9
        trainer.history.record(trainer.step, {"calls": self.calls})

    def state(self):
        return {"calls": self.calls}


@dataclass
class Case:
    model: str
    rule: str
    accumulate: int
    average: float | None
    sharing: str | None  # how two optimizers share the params
    store: str
    batch_size: int
    shuffle: bool
    epochs: int
    max_steps: int | None
    checkpoint_every: int | None
    monitor: str
    by_step: bool
    patience: int
    callbacks: list[str]

    def data(self, part, edit=None):
        x, y = (TOKENS if self.model == "table" else X)[part], Y[part].copy()
        if edit == "a target":
            y[ROWS // 2] += 0.001
        if part == 0 and self.store == "stream":
            starts = range(0, ROWS, self.batch_size)
            return Dataset.from_stream(
                [(x[i : i + self.batch_size], y[i : i + self.batch_size]) for i in starts], repeatable=True
            )
        return Dataset(x, y, mem_size=0 if self.store == "online" else None)

    def trainer(self, folder, *more_callbacks, edit=None, **overrides):
        """All of its files go in `folder`. `edit` names a change that a checkpoint must not let pass."""
        model = MODELS[self.model]()
        options = {"epochs": self.epochs, "max_steps": self.max_steps, "checkpoint_every": self.checkpoint_every}
        options["checkpoint"] = folder / "run"
        if self.model == "two costs":
            model.cost_weights = {"back": 0.31 if edit == "the cost" else 0.3}
        else:
            options["cost"] = mae if edit == "the cost" else mse
        if self.store == "stream":
            model.prepare(Dataset(self.data(1)["x"], Y[1]))
        else:
            options |= {"batch_size": self.batch_size, "shuffle": self.shuffle}
        return Trainer(
            model,
            self.data(0, edit),
            valid=self.data(1),
            metrics=[r2],
            callbacks=[*self._callbacks(folder), *more_callbacks],
            progress=False,
            **self._optimizers() | options | overrides,
        )

    def _optimizers(self):
        if self.rule == "lbfgs":
            return {"optimizer": LBFGS(history=3)}
        first = RULES[self.rule](accumulate=self.accumulate, average=self.average)
        if self.sharing is None:
            return {"optimizer": first}
        second = SGD(0.02, accumulate=2)
        if self.sharing == "in one step":
            return {"optimizer": {r"W$": first, ".*": second}}
        return {"objectives": [Objective("cost", r"W$", first, turns=2), Objective("cost", r"b$", second)]}

    def _callbacks(self, folder):
        watching = {"monitor": self.monitor, "by_step": self.by_step}
        made = {
            "stopping": lambda: EarlyStopping(patience=self.patience, **watching),
            "best": lambda: KeepBest(folder / "best", **watching),
            "plateau": lambda: ReduceOnPlateau(patience=1, min_delta=0.05, **watching),
            "log": lambda: CSVLog(folder / "log.csv"),
            "own": Decays,
        }
        return [ValidateEvery(3)] * self.by_step + [made[name]() for name in self.callbacks]


@st.composite
def cases(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    model = one_of(*reversed(MODELS))
    rule = one_of(*RULES, *["lbfgs"] * (model not in ("noisy", "looped")))
    store = one_of("memory", "online", *["stream"] * (rule != "lbfgs"))
    monitor = one_of("valid_cost", "valid_r2", *["train_cost"] * (store != "stream"))
    return Case(
        model=model,
        rule=rule,
        accumulate=one_of(2, 1, 3),
        average=one_of(0.6, None, 1),
        sharing=one_of(None, "in one step", "by turns", None),
        store=store,
        batch_size=ROWS if rule == "lbfgs" else one_of(5, 7),
        shuffle=draw(st.booleans()),
        epochs=one_of(5, 2, 3, 7),
        max_steps=draw(st.none() | st.integers(1, 16)),
        checkpoint_every=one_of(None, 1, 4),
        monitor=monitor,
        by_step=monitor != "train_cost" and draw(st.booleans()),
        patience=one_of(2, 1, 9),
        callbacks=draw(st.permutations(["stopping", "best", "plateau", "log", "own"]))[: one_of(5, 3, 2, 0)],
    )


def values(model):
    return {path: variable.get_value().tolist() for path, variable in model.named_variables().items()}
