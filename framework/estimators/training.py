"""Training an estimator's model, and keeping the weights that do best on rows that they have not seen."""

import math
import time
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.tensor import TensorVariable
from scipy import sparse

from framework import Dataset, Model, Trainer
from framework.costs import binary_cross_entropy, cross_entropy, mse
from framework.estimators.networks import TableModel
from framework.estimators.rows import Rows, fold_weights
from framework.estimators.teams import PacedMuon, Split, Style
from framework.optimizers import AdamW, Optimizer
from framework.schedules import cosine
from framework.trainers import Callback, EarlyStopping

_PREPARED_ROWS = 1024  # At a time.
_MOST_PREPARED_ROWS = 1 << 17  # Of a table whose features are kept in memory. They take a kilobyte or more each.
_OWN_FOLDS = 5
_OWN_RATE, _OWN_DECAY = 0.003, 0.1
_LEAST_BATCHES = 8  # In an epoch. A smaller table is repeated.
_MANY_BATCHES = 32  # With more in an epoch, the members take smaller steps.
_WARMUP = 0.05  # Of the steps.
_PATIENCE = 0.2  # Of the epochs.
_OVERFITTED = 1.04  # A held-out error this many times its best will not come back.
_LEAST_STEPS = 100  # These are taken even if the time is up, since an untrained model is of no use.


class Settings(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float | None
    weight_decay: float | None
    seed: int
    deadline: float | None  # By `time.monotonic`.
    progress: bool


def train_members(model: TableModel, rows: Rows, valid: Rows | None, split: Split, settings: Settings) -> Split:
    """Each member keeps the epoch in which it did best on `valid`, or else on a fold that it does not learn from.

    Returns:
        The split of the rows that chose the epochs.
    """
    model.build(np.zeros((1, rows.x.shape[1]), model.dtype))
    held = split.held[:, split.folds] * (valid is None)
    x, y = rows.x, rows.y
    weights = {"taught": (rows.weights.astype("float32")[:, None] - held).clip(0), "held": held}
    if valid is not None:
        x = sparse.vstack([x, valid.x], "csr") if sparse.issparse(x) else np.vstack([x, valid.x])
        y = np.vstack([y, valid.y])
        by_all = np.tile(valid.weights[:, None] / valid.weights.mean(), len(split.teams))
        weights = {"taught": np.vstack([weights["taught"], 0 * by_all]), "held": np.vstack([held, by_all])}
        split = Split(split.teams, 0 * split.folds, valid.weights[:, None])
    # Prepared once, the rows leave a graph that does not depend on the table.
    is_prepared = not sparse.issparse(x) and len(x) <= _MOST_PREPARED_ROWS
    if is_prepared:
        x = model.predict(x, method="prepared", batch_size=_PREPARED_ROWS, compiled=False)
    y = np.pad(y, ((0, 0), (0, model.network.sizes[-1] - y.shape[1])))
    data = _whole_batches(x, y, weights, rows.weights.mean(), settings.batch_size)

    bagging = _Bagging(model, settings.seed, is_prepared)
    paces = model.network.paces(_styles(split, settings, batches=len(data) // settings.batch_size))
    optimizer = PacedMuon(_schedule(1.0, data, settings), paces)
    _run(bagging, data, optimizer, settings, _KeepEachBest(bagging, settings.epochs))
    return split


def _styles(split: Split, settings: Settings, batches: int) -> Style:
    """The members' styles, for an epoch of so many batches. The decay in an epoch does not grow with the table."""
    style = split.styles()
    rate = style.learning_rate * min(_MANY_BATCHES / batches, 1) ** (1 / 3)
    shrink = _LEAST_BATCHES / batches
    style = style._replace(
        learning_rate=rate, weight_decay=shrink * style.weight_decay, gate_decay=shrink * style.gate_decay
    )
    given = {"learning_rate": settings.learning_rate, "weight_decay": settings.weight_decay}
    return style._replace(**{name: np.full_like(rate, value) for name, value in given.items() if value is not None})


def train_own(model: TableModel, rows: Rows, valid: Rows | None, settings: Settings) -> Split:
    """A user's network stops by `valid`, or else by a fold that it does not learn from. Returns as `train_members`."""
    model.prepare(Dataset({"x": rows.x, "weights": rows.weights}))
    shares = fold_weights(rows, _OWN_FOLDS, np.random.default_rng(settings.seed))
    held = shares[:, shares.sum(axis=0).argmax()] * (valid is None)
    taught = (rows.weights - held).clip(0)
    # A single example has to serve as both.
    parts = [rows._replace(weights=taught) if taught.any() else rows, valid or rows._replace(weights=held)]
    train, scored = (
        _whole_batches(part.x, part.y, {"weights": part.weights}, part.weights.mean(), settings.batch_size)
        for part in parts
    )
    decay = _OWN_DECAY if settings.weight_decay is None else settings.weight_decay
    optimizer = AdamW(_schedule(settings.learning_rate or _OWN_RATE, train, settings), beta2=0.95, weight_decay=decay)
    _run(_Supervised(model, settings.seed), train, optimizer, settings, EarlyStopping(patience=settings.epochs), scored)
    return Split(np.zeros(1, int), np.zeros(1, int), parts[1].weights[:, None])


def _steps(train: Dataset, settings: Settings) -> int:
    return settings.epochs * len(train) // settings.batch_size


def _schedule(peak: float, train: Dataset, settings: Settings) -> Any:
    steps = _steps(train, settings)
    return cosine(peak, steps, warmup=min(int(_WARMUP * steps), _LEAST_STEPS))


def _run(
    model: Model,
    train: Dataset,
    optimizer: Optimizer,
    settings: Settings,
    keeper: Callback,
    valid: Dataset | None = None,
) -> None:
    timers = [] if settings.deadline is None else [_EndInTime(settings.deadline, _steps(train, settings))]
    Trainer(
        model,
        train,
        valid=valid,
        optimizer=optimizer,
        batch_size=settings.batch_size,
        epochs=settings.epochs,
        seed=settings.seed,
        callbacks=[keeper, *timers],
        progress=settings.progress,
    ).run()


def _whole_batches(x: Any, y: np.ndarray, weights: dict[str, np.ndarray], unit: float, batch_size: int) -> Dataset:
    """The rows that have weight, with some repeated to fill the last batch, since a short one is compiled apart."""
    used = np.flatnonzero(np.column_stack(list(weights.values())).any(axis=1))
    chosen = np.resize(used, max(-(-len(used) // batch_size), _LEAST_BATCHES) * batch_size)
    # Each row's weight is divided among its copies, and a weight of `unit` becomes about 1.
    factors = len(chosen) / len(used) / unit / np.bincount(chosen)[chosen]
    scaled = {name: (values[chosen].T * factors).T.astype("float32", order="C") for name, values in weights.items()}
    return Dataset({"x": x[chosen], "y": y[chosen].astype(x.dtype), **scaled})


class _Supervised(Model):
    def __init__(self, model: TableModel, seed: int) -> None:
        super().__init__(seed, model.dtype)
        self.model = model

    def costs(self, x: TensorVariable, y: TensorVariable, weights: TensorVariable) -> dict[str, Any]:
        if self.model.is_multilabel:
            return {"error": binary_cross_entropy(y, self.model.scores(x), weights=weights)}
        if self.model.targets is None:
            return {"error": cross_entropy(y.argmax(axis=1), self.model.scores(x), weights=weights)}
        return {"error": mse(y, self.model.scores(x), weights=weights)}


class _Bagging(Model):
    """Every member sees every row, so its errors on its own fold come with the step. `held_errors` adds them up."""

    def __init__(self, model: TableModel, seed: int, is_prepared: bool) -> None:
        super().__init__(seed)
        self.model, self.is_prepared = model, is_prepared
        self.held_errors = self.add_state(model.network.members)

    def costs(
        self, x: TensorVariable, y: TensorVariable, taught: TensorVariable, held: TensorVariable
    ) -> dict[str, Any]:
        scores = self.model.network(x if self.is_prepared else self.model.prepared(x))
        y = y[:, None]
        if self.model.is_multilabel:
            costs = (T.softplus(scores) - y * scores).sum(axis=-1)
            errors = T.square(T.sigmoid(scores) - y).sum(axis=-1)
        elif self.model.targets is None:
            logarithms = T.special.log_softmax(scores, axis=-1)
            # Brier's score chooses better epochs than the cost would, which a few sure mistakes can decide.
            costs, errors = -(y * logarithms).sum(axis=-1), T.square(T.exp(logarithms) - y).sum(axis=-1)
        else:
            costs = errors = T.square(scores - y).mean(axis=-1)
        self.updates.append((self.held_errors, self.held_errors + (errors * held).sum(axis=0)))
        return {"error": (costs * taught).sum(axis=1)}


class _KeepEachBest(Callback):
    """Leaves each member with the weights of its own best epoch, and ends a run in which all have overfitted."""

    def __init__(self, bagging: _Bagging, epochs: int) -> None:
        self._bagging, self._patience = bagging, math.ceil(_PATIENCE * epochs)
        self._least = np.full(bagging.held_errors.get_value().shape, np.inf)
        self._kept: list[np.ndarray] = []
        self._last_gain = 0
        self._are_improving = np.ones(len(self._least), bool)

    def on_epoch_end(self, trainer: Any) -> None:
        errors = self._bagging.held_errors.get_value()
        self._bagging.held_errors.set_value(np.zeros_like(errors))
        self._kept = self._kept or [param.get_value() for param in trainer.params]
        is_best = self._are_improving = errors <= self._least  # A member with an empty fold keeps its last epoch.
        if is_best.any():
            self._least[is_best], self._last_gain = errors[is_best], trainer.epoch
            for kept, param in zip(self._kept, trainer.params, strict=True):
                kept[is_best] = param.get_value(borrow=True)[is_best]
        if trainer.epoch - self._last_gain >= self._patience and errors.sum() > _OVERFITTED * self._least.sum():
            trainer.stop()

    def on_run_end(self, trainer: Any) -> None:
        # Where time ran out within an epoch, a member that was still improving keeps that part of it too.
        for kept, param in zip(self._kept, trainer.params, strict=False):
            kept[self._are_improving] = param.get_value(borrow=True)[self._are_improving]
            param.set_value(kept)


class _EndInTime(Callback):
    """Ends the run at the deadline. If time passes faster than the steps do, the rate falls by the time instead."""

    def __init__(self, deadline: float, steps: int) -> None:
        self._deadline, self._steps = deadline, steps
        self._started: float | None = None  # Once the step is compiled.

    def on_steps(self, trainer: Any) -> None:
        now = time.monotonic()
        self._started = self._started or now
        by_time = (now - self._started) / (self._deadline - self._started) if now < self._deadline else 1
        by_time = min(by_time, trainer.step / _LEAST_STEPS)
        by_steps = trainer.step / self._steps
        if by_time == 1:
            trainer.stop()
        elif by_time > by_steps:
            trainer.optimizer.rate_scale = (1 + math.cos(math.pi * by_time)) / (1 + math.cos(math.pi * by_steps))
