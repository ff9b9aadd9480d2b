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
from framework.optimizers import AdamW
from framework.schedules import cosine
from framework.trainers import Callback, EarlyStopping

_PREPARED_ROWS = 8192  # At a time.
_MOST_PREPARED_ROWS = 1 << 17  # Of a table whose features are kept in memory. They take a kilobyte or more each.
_LEAST_FOLDS = 5
_SHARED = 4  # One row in so many is held out by two of a regressor's members.
_LEAST_BATCHES = 8  # In an epoch. A smaller table is repeated.
_WARMUP = 0.05  # Of the steps.
_PATIENCE = 0.25  # Of the epochs.
_OVERFITTED = 1.1  # A held-out error this many times its best will not come back.
_LEAST_STEPS = 100  # These are taken even if the time is up, since an untrained model is of no use.


class Settings(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    seed: int
    deadline: float | None  # By `time.monotonic`.
    progress: bool


def train_members(model: TableModel, rows: Rows, valid: Rows | None, settings: Settings) -> np.ndarray:
    """Each member keeps the epoch in which it did best on `valid`, or else on a fold that it does not learn from.

    Returns:
        (rows, members): how much of each row's weight each member held out.
    """
    held = _held_by_members(model, rows, settings.seed) * (valid is None)
    x, y = rows.x, rows.y
    weights = {"taught": (rows.weights[:, None] - held).clip(0), "held": held}
    if valid is not None:
        x = sparse.vstack([x, valid.x], "csr") if sparse.issparse(x) else np.vstack([x, valid.x])
        y = np.vstack([y, valid.y])
        by_all = np.tile(valid.weights[:, None] / valid.weights.mean(), model.members)
        weights = {"taught": np.vstack([weights["taught"], 0 * by_all]), "held": np.vstack([held, by_all])}
    # Prepared once, the rows leave a graph that does not depend on the table.
    is_prepared = not sparse.issparse(x) and len(x) <= _MOST_PREPARED_ROWS
    if is_prepared:
        x = model.predict(x, method="prepared", batch_size=_PREPARED_ROWS)
    data = _whole_batches(x, y, weights, rows.weights.mean(), settings.batch_size)
    bagging = _Bagging(model, settings.seed, is_prepared)
    _run(bagging, data, settings, _KeepEachBest(bagging, settings.epochs))
    return held


def _held_by_members(model: TableModel, rows: Rows, seed: int) -> np.ndarray:
    """A fold for each member. A regressor's members also share some rows, which show how much averaging gains."""
    folds = fold_weights(rows, max(model.members, _LEAST_FOLDS), np.random.default_rng(seed))
    if model.targets is not None:
        folds = folds + np.roll(folds, 1, axis=1) * (rows.groups % _SHARED == 0)[:, None]
    return folds[:, : model.members].astype("float32")


def train_own(model: TableModel, rows: Rows, valid: Rows | None, settings: Settings) -> np.ndarray:
    """A user's network stops by `valid`, or else by a fold that it does not learn from. Returns as `train_members`."""
    shares = fold_weights(rows, _LEAST_FOLDS, np.random.default_rng(settings.seed))
    held = shares[:, shares.sum(axis=0).argmax()] * (valid is None)
    taught = (rows.weights - held).clip(0)
    # A single example has to serve as both.
    parts = [rows._replace(weights=taught) if taught.any() else rows, valid or rows._replace(weights=held)]
    train, scored = (
        _whole_batches(part.x, part.y, {"weights": part.weights}, part.weights.mean(), settings.batch_size)
        for part in parts
    )
    _run(_Supervised(model, settings.seed), train, settings, EarlyStopping(patience=settings.epochs), scored)
    return held[:, None]


def _run(model: Model, train: Dataset, settings: Settings, keeper: Callback, valid: Dataset | None = None) -> None:
    decay = {r"\.W$": settings.weight_decay} if isinstance(model, _Bagging) else settings.weight_decay
    steps = settings.epochs * len(train) // settings.batch_size
    rate = cosine(settings.learning_rate, steps, warmup=min(int(_WARMUP * steps), _LEAST_STEPS))
    Trainer(
        model,
        train,
        valid=valid,
        optimizer=AdamW(rate, beta2=0.95, weight_decay=decay),
        batch_size=settings.batch_size,
        epochs=settings.epochs,
        seed=settings.seed,
        callbacks=[keeper] if settings.deadline is None else [keeper, _EndInTime(settings.deadline, steps)],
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
        self.held_errors = self.add_state(model.members)

    def costs(
        self, x: TensorVariable, y: TensorVariable, taught: TensorVariable, held: TensorVariable
    ) -> dict[str, Any]:
        scores, y = self.model.network(x) if self.is_prepared else self.model.scores(x), y[:, None]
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
