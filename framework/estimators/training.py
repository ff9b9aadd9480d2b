"""Training an estimator's model, and keeping the weights that do best on rows that they have not seen."""

import math
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.tensor import TensorVariable
from scipy import sparse

from framework import Dataset, Model, Trainer
from framework.costs import cross_entropy, mse
from framework.estimators.networks import TableModel
from framework.estimators.rows import Rows, fold_weights
from framework.optimizers import AdamW
from framework.schedules import cosine
from framework.trainers import Callback, EarlyStopping

_PREPARED_ROWS = 8192  # At a time.
_LEAST_FOLDS = 5
_LEAST_BATCHES = 8  # In an epoch. A smaller table is repeated.
_WARMUP = 0.05  # Of the steps.
_PATIENCE = 0.25  # Of the epochs.
_OVERFITTED = 1.1  # A held-out error this many times its best will not come back.


class Settings(NamedTuple):
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    seed: int


def train_members(model: TableModel, rows: Rows, settings: Settings) -> None:
    """Each member learns from all folds but its own, and keeps the epoch in which it did best on that."""
    members = model.members
    held = fold_weights(rows, max(members, _LEAST_FOLDS), np.random.default_rng(settings.seed))[:, :members]
    # Prepared once, the rows leave a graph that does not depend on the table. A sparse matrix might not fit in memory.
    is_prepared = not sparse.issparse(rows.x)
    if is_prepared:
        rows = rows._replace(x=model.predict(rows.x, method="prepared", batch_size=_PREPARED_ROWS))
    data = _whole_batches(rows, {"taught": rows.weights[:, None] - held, "held": held}, settings.batch_size)
    bagging = _Bagging(model, settings.seed, is_prepared)
    _run(bagging, data, settings, _KeepEachBest(bagging, settings.epochs))


def train_own(model: TableModel, rows: Rows, settings: Settings) -> None:
    """A user's network learns from all folds but one, which tells when to stop."""
    shares = fold_weights(rows, _LEAST_FOLDS, np.random.default_rng(settings.seed))
    held = shares[:, shares.sum(axis=0).argmax()]
    # A single example has to serve as both.
    parts = [weights if weights.any() else rows.weights for weights in ((rows.weights - held).clip(0), held)]
    train, valid = (_whole_batches(rows, {"weights": weights}, settings.batch_size) for weights in parts)
    _run(_Supervised(model, settings.seed), train, settings, EarlyStopping(patience=settings.epochs), valid)


def _run(model: Model, train: Dataset, settings: Settings, keeper: Callback, valid: Dataset | None = None) -> None:
    decay = {r"\.W$": settings.weight_decay} if isinstance(model, _Bagging) else settings.weight_decay
    steps = settings.epochs * len(train) // settings.batch_size
    rate = cosine(settings.learning_rate, steps, warmup=int(_WARMUP * steps))
    Trainer(
        model,
        train,
        valid=valid,
        optimizer=AdamW(rate, beta2=0.95, weight_decay=decay),
        batch_size=settings.batch_size,
        epochs=settings.epochs,
        seed=settings.seed,
        callbacks=[keeper],
        progress=False,
    ).run()


def _whole_batches(rows: Rows, weights: dict[str, np.ndarray], batch_size: int) -> Dataset:
    """The rows that have weight, with some repeated to fill the last batch, since a short one is compiled apart."""
    used = np.flatnonzero(np.column_stack(list(weights.values())).any(axis=1))
    chosen = np.resize(used, max(-(-len(used) // batch_size), _LEAST_BATCHES) * batch_size)
    # Each row's weight is divided among its copies, and the mean weight is about 1.
    factors = len(chosen) / rows.weights[used].sum() / np.bincount(chosen)[chosen]
    scaled = {name: (values[chosen].T * factors).T.astype("float32", order="C") for name, values in weights.items()}
    return Dataset({"x": rows.x[chosen], "y": rows.y[chosen].astype(rows.x.dtype), **scaled})


class _Supervised(Model):
    def __init__(self, model: TableModel, seed: int) -> None:
        super().__init__(seed, model.dtype)
        self.model = model

    def costs(self, x: TensorVariable, y: TensorVariable, weights: TensorVariable) -> dict[str, Any]:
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
        if self.model.targets is None:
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

    def on_epoch_end(self, trainer: Any) -> None:
        errors = self._bagging.held_errors.get_value()
        self._bagging.held_errors.set_value(np.zeros_like(errors))
        self._kept = self._kept or [param.get_value() for param in trainer.params]
        if (is_best := errors <= self._least).any():  # A member with an empty fold keeps its last epoch.
            self._least[is_best], self._last_gain = errors[is_best], trainer.epoch
            for kept, param in zip(self._kept, trainer.params, strict=True):
                kept[is_best] = param.get_value(borrow=True)[is_best]
        if trainer.epoch - self._last_gain >= self._patience and errors.sum() > _OVERFITTED * self._least.sum():
            trainer.stop()

    def on_run_end(self, trainer: Any) -> None:
        for kept, param in zip(self._kept, trainer.params, strict=True):
            param.set_value(kept)
