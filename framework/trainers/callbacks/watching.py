"""Callbacks that watch one figure of the history for improvement."""

import math
import sys
from typing import Any, Literal, NoReturn, TypedDict, Unpack

import numpy as np

from framework._support.arguments import count, fraction, positive, real
from framework._support.files import PathLike, check_writable, expanded, set_aside
from framework._support.keywords import explain_if_built_in
from framework.trainers.callbacks.timing import ValidateEvery
from framework.trainers.history import History
from framework.trainers.hooks import Callback
from framework.trainers.trainer import Trainer


class Watching(TypedDict, total=False):
    mode: Literal["min", "max"] | None
    min_delta: float
    relative: bool
    by_step: bool


class Watcher(Callback):
    """An entry improves on the best if it beats it by more than `min_delta`, a fraction of the best if `relative`.

    `mode` says whether lower ("min") or higher ("max") is better, where the metric does not. With `by_step`, the
    entries are those of `ValidateEvery`, not the epochs. NaN is never an improvement.
    """

    can_stop = False
    _since = 0  # the history's `comparable_from` for the figure, when `best` was found

    def __init__(
        self,
        monitor: str,
        *,
        mode: Literal["min", "max"] | None = None,
        min_delta: float = 0.0,
        relative: bool = False,
        by_step: bool = False,
    ) -> None:
        if mode not in ("min", "max", None):
            raise ValueError(f"{type(self).__name__}: mode is 'min' or 'max', not {mode!r}.")
        self.monitor = monitor
        self.mode = mode
        self.min_delta = real(min_delta, f"{type(self).__name__}: min_delta", least=0)
        self.relative = relative
        self.by_step = by_step
        self._history: History | None = None
        self._forget()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        explain_if_built_in(cls, options_of=Watcher)

    def on_run_start(self, trainer: Trainer) -> None:
        self._check(trainer)
        higher_is_better = trainer.history.higher_is_better.get(self.monitor)
        if self.mode is None and higher_is_better is None:
            raise ValueError(
                f"{type(self).__name__} cannot tell whether {self.monitor!r} should rise or fall. Pass mode='max' or "
                "'min', or set higher_is_better on the metric."
            )
        self._wants_higher = higher_is_better if self.mode is None else self.mode == "max"

        since = trainer.history.comparable_from.get(self.monitor, 0)
        if self._history is not None and self._history is not trainer.history:
            self._meet_another_trainer()
        elif since != self._since:  # the validation data or the metric has changed
            self._forget()
        self._history = trainer.history
        self._since = since

    def on_steps(self, trainer: Trainer) -> None:
        by_step = trainer.history.by_step
        if self.by_step and by_step.steps[-1:] == [trainer.step] and self.seen != trainer.step:
            self._look(trainer, self._figure(trainer, by_step))

    def on_epoch_end(self, trainer: Trainer) -> None:
        if not self.by_step:
            self._look(trainer, self._figure(trainer, trainer.history))

    def state(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("best", "best_step", "waited", "seen", "_since")}
        return counts | {"of": self.monitor}

    def load_state(self, state: dict[str, Any]) -> None:
        if state.pop("of") == self.monitor:  # the best of another figure means nothing here
            super().load_state(state)
            self._history = None

    def _check(self, trainer: Trainer) -> None:
        title = type(self).__name__
        if self.by_step and not any(isinstance(callback, ValidateEvery) for callback in trainer.callbacks):
            raise ValueError(f"{title}(by_step=True) watches what ValidateEvery records. Add that callback.")
        names = [name for name in trainer.figure_names if name.startswith("valid_") or not self.by_step]
        names += [name for callback in trainer.callbacks for name in callback.records]
        if self.monitor not in names:
            hint = " For valid_ figures, pass valid= to the Trainer." if trainer.valid is None else ""
            raise ValueError(f"{title} watches {self.monitor!r}, but the figures are: {', '.join(names)}.{hint}")

    def _forget(self) -> None:
        self.best: float | None = None
        self.best_step: int | None = None
        self.waited = 0  # entries since the best
        self.seen = 0  # the step of the last entry

    def _meet_another_trainer(self) -> None:
        self._forget()

    def _figure(self, trainer: Trainer, history: History) -> float:
        """The figure of the weights as they are now."""
        (row,) = history.rows(start=-1)
        return row[self.monitor] if self.monitor in row else history[self.monitor][-1]

    def _look(self, trainer: Trainer, value: float) -> None:
        self.seen = trainer.step
        if self._improves(value):
            self.best = value
            self.best_step = trainer.step
            self.waited = 0
            self._on_improvement(trainer)
        else:
            self.waited += 1
            self._on_no_improvement(trainer)

    def _improves(self, value: float) -> bool:
        if not math.isfinite(value):
            return False
        if self.best is None:
            return True
        gain = value - self.best if self._wants_higher else self.best - value
        return gain > self.min_delta * (abs(self.best) if self.relative else 1)

    def _on_improvement(self, trainer: Trainer) -> None:
        pass

    def _on_no_improvement(self, trainer: Trainer) -> None:
        pass


class _Keeper(Watcher):
    """A watcher that may keep weights, which must have the figure that chose them.

    A run that ends within an epoch has an entry for that. If it is the best, its weights are the run's result. But the
    run may go on as if it had not ended, so the best of the whole epochs is what checkpoints keep.
    """

    _whole_best: tuple[float | None, int | None] | None = None  # the figure and step, while a partial epoch's stand

    def _keeps_weights(self) -> bool:
        return True

    def on_run_start(self, trainer: Trainer) -> None:
        if self._whole_best is not None and self._history is trainer.history:
            self.best, self.best_step = self._whole_best
        self._whole_best = None
        super().on_run_start(trainer)
        self._scores_again = self._keeps_weights() and self.monitor.startswith("train_")
        self._scores_again &= self.monitor in trainer.figure_names
        if self._scores_again and trainer.train.size is None:
            self._refuse("a stream cannot be scored again")

    def on_history(self, trainer: Trainer) -> None:
        history = trainer.history
        is_partial = trainer.step_in_epoch > 0 and history.steps[-1:] == [trainer.step]
        if is_partial and self.monitor in history and self._keeps_weights():
            value = self._figure(trainer, history)
            if self._improves(value):
                self._on_partial_best(trainer)
                self._whole_best = self._whole_best or (self.best, self.best_step)
                self.best = value
                self.best_step = trainer.step

    def state(self) -> dict[str, Any]:
        state = super().state()
        if self._whole_best is not None:
            state["best"], state["best_step"] = self._whole_best
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        self._whole_best = None
        super().load_state(state)

    def _figure(self, trainer: Trainer, history: History) -> float:
        if not self._scores_again:
            return super()._figure(trainer, history)
        # The history's training figures are taken while the weights move, so no weights have them.
        figure = trainer.evaluate(trainer.train).get(self.monitor.removeprefix("train_"))
        if figure is None:
            self._refuse("the model reports that figure only in training")
        return figure

    def _on_partial_best(self, trainer: Trainer) -> None:
        pass

    def _refuse(self, reason: str) -> NoReturn:
        raise ValueError(
            f"{type(self).__name__} cannot keep weights by {self.monitor!r}, which is taken while they move, and "
            f"{reason}. Pass valid= and watch a valid_ figure, or give EarlyStopping restore=False."
        )


class EarlyStopping(_Keeper):
    """End the run after `patience` entries in a row without improvement.

    Args:
        monitor: The key of the history to watch. To restore by a `train_` figure, each epoch scores the data again.
        patience: How many entries to wait.
        restore: Whether the model ends with the weights and state of the best entry, whatever ended the run.
            A further `run()` goes on from the live ones.
        **options: `mode` is "min" or "max", where the metric does not say. An entry must beat the best by more than
            `min_delta`, which with `relative` is a fraction of the best. `by_step` watches `ValidateEvery`'s entries.

    >>> from framework import Sequential, Trainer, costs, datasets, layers
    >>> stopping = EarlyStopping("train_cost", patience=2, min_delta=10)
    >>> model, data = Sequential([layers.Dense(3)]), datasets.spirals(128)
    >>> Trainer(model, data, cost=costs.cross_entropy, callbacks=[stopping]).run().steps, stopping.best_step
    ([1, 2, 3], 1)
    """

    can_stop = True

    def __init__(
        self, monitor: str = "valid_cost", *, patience: int = 5, restore: bool = True, **options: Unpack[Watching]
    ) -> None:
        super().__init__(monitor, **options)
        self.patience = count(patience, "EarlyStopping: patience")
        self.restore = restore

    def on_run_start(self, trainer: Trainer) -> None:
        super().on_run_start(trainer)
        self._on_no_improvement(trainer)  # a run that it has ended stays so

    def on_run_end(self, trainer: Trainer) -> None:
        notes = []
        if self.waited >= self.patience:
            notes.append(f"{self.monitor} has stopped improving.")
        if self.restore and self._weights and self._whole_best is None:
            trainer.end_with(self._weights)
            notes.append(
                f"The model holds its best weights, from step {self.best_step}: {self.monitor} {self.best:.4g}."
            )
        if notes and trainer.progress and trainer.is_first_process:
            print(*notes, file=sys.stderr)

    def state(self) -> dict[str, Any]:
        return super().state() | {"_weights": {path: np.asarray(value) for path, value in self._weights.items()}}

    def _keeps_weights(self) -> bool:
        return self.restore

    def _forget(self) -> None:
        super()._forget()
        self._weights: dict[str, Any] = {}

    def _on_improvement(self, trainer: Trainer) -> None:
        if self.restore:
            self._weights = trainer.snapshot()

    def _on_no_improvement(self, trainer: Trainer) -> None:
        if self.waited >= self.patience:
            trainer.stop()


class KeepBest(_Keeper):
    """Save the model's weights at each improvement.

    Args:
        path: The weights file. One from an earlier run is moved aside.
        monitor: The key of the history to watch. For a `train_` figure, each epoch scores the data again.
        **options: `mode`, `min_delta`, `relative` and `by_step`, as for `EarlyStopping`.

    >>> callbacks = [KeepBest("best.safetensors", "valid_accuracy")]
    """

    _owns_file = False

    def __init__(self, path: PathLike, monitor: str = "valid_cost", **options: Unpack[Watching]) -> None:
        super().__init__(monitor, **options)
        self.path = path

    def on_run_start(self, trainer: Trainer) -> None:
        self._file = expanded(self.path).absolute()  # the working folder may change during the run
        # The best of the whole epochs waits here while that of a partial one has its place.
        self._displaced = self._file.with_name(f".{self._file.name}.whole")
        is_same_run = self._history is None or self._history is trainer.history
        super().on_run_start(trainer)
        if not trainer.is_first_process:
            return
        check_writable(self._file)
        self._owns_file |= self.best is not None  # which came from a checkpoint
        if is_same_run and self.best is not None and self._displaced.exists():
            self._displaced.replace(self._file)
        self._displaced.unlink(missing_ok=True)

    def _forget(self) -> None:
        super()._forget()
        self._owns_file = False

    def _meet_another_trainer(self) -> None:
        """It must beat what the file holds."""

    def _on_improvement(self, trainer: Trainer) -> None:
        if not trainer.is_first_process:
            return
        if not self._owns_file:
            set_aside(self._file, "the best weights")
        self._owns_file = True
        with trainer.scored_weights():
            trainer.model.save(self._file)

    def _on_partial_best(self, trainer: Trainer) -> None:
        if trainer.is_first_process and self.best is not None and self._file.is_file():
            self._file.replace(self._displaced)
        self._on_improvement(trainer)


class ReduceOnPlateau(Watcher):
    """Lower each optimizer's rate, be it a number or a schedule, when a figure has stopped improving.

    Args:
        monitor: The key of the history to watch.
        patience: How many entries to wait.
        factor: What the rate is multiplied by.
        min_rate: The rate is not lowered below this.
        **options: `mode`, `min_delta`, `relative` and `by_step`, as for `EarlyStopping`.

    >>> callbacks = [ReduceOnPlateau(patience=2, factor=0.1, min_rate=1e-5)]
    """

    def __init__(
        self,
        monitor: str = "valid_cost",
        *,
        patience: int = 3,
        factor: float = 0.5,
        min_rate: float = 0.0,
        **options: Unpack[Watching],
    ) -> None:
        super().__init__(monitor, **options)
        self.patience = count(patience, "ReduceOnPlateau: patience")
        self.factor = positive(fraction(factor, "ReduceOnPlateau: factor"), "ReduceOnPlateau: factor")
        self.min_rate = real(min_rate, "ReduceOnPlateau: min_rate", least=0)

    def on_run_start(self, trainer: Trainer) -> None:
        if not trainer.optimizers:
            raise ValueError("ReduceOnPlateau lowers an optimizer's rate, and a Trainer with no cost has no optimizer.")
        super().on_run_start(trainer)

    def _on_no_improvement(self, trainer: Trainer) -> None:
        if self.waited >= self.patience:
            self.waited = 0
            for optimizer in trainer.optimizers:
                if (rate := optimizer.current_rate()) > self.min_rate:
                    optimizer.rate_scale *= max(self.factor, self.min_rate / rate)
