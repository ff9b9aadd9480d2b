"""Callbacks that watch one figure of the history for improvement."""

import math
import sys
import warnings
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from framework._support.arguments import count, fraction, positive, real
from framework._support.files import PathLike, check_writable, set_aside
from framework.engine import Shared, memory
from framework.trainers.callbacks.timing import ValidateEvery
from framework.trainers.history import History, better_direction
from framework.trainers.interface import Callback, TrainerBase, averaged, optimizers_of

_FAR_WORSE = 0.5  # as a share of the best figure

_Values = dict[str, Any]  # by path, as `memory.snapshot` gives them


class Watching(TypedDict, total=False):
    mode: Literal["min", "max"] | None
    min_delta: float
    relative: bool
    by_step: bool


class Watcher(Callback):
    """An entry improves on the best if it beats it by more than `min_delta`, a fraction of the best if `relative`.

    `mode` says whether lower ("min") or higher ("max") is better, where the name does not. With `by_step`, the entries
    are those of `ValidateEvery`, not the epochs. NaN is never an improvement.
    """

    can_stop = False
    _forgets_other_runs = True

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
        self.monitor, self.mode, self.relative, self.by_step = monitor, mode, relative, by_step
        self.min_delta = real(min_delta, f"{type(self).__name__}: min_delta", least=0)
        self._history: History | None = None
        self._forget()

    def _forget(self) -> None:
        self.best: float | None = None
        self.best_step: int | None = None
        self.waited = self.seen = 0

    def on_run_start(self, trainer: TrainerBase) -> None:
        # Another Trainer's best is not this one's, unless it has just come from this one's checkpoint.
        if self._history is not None and self._history is not trainer.history and self._forgets_other_runs:
            self._forget()
        self._history = trainer.history
        title = type(self).__name__
        if self.by_step and not any(isinstance(callback, ValidateEvery) for callback in trainer.callbacks):
            raise ValueError(f"{title}(by_step=True) watches what ValidateEvery records. Add that callback.")
        names = [name for name in trainer.figure_names if name.startswith("valid_") or not self.by_step]
        names += [name for callback in trainer.callbacks for name in callback.records]
        if self.monitor not in names:
            hint = " For valid_ figures, pass valid= to the Trainer." if trainer.valid is None else ""
            raise ValueError(f"{title} watches {self.monitor!r}, but the figures are: {', '.join(names)}.{hint}")
        mode = self.mode or better_direction(self.monitor)
        if mode is None:
            raise ValueError(
                f"{title} cannot tell whether {self.monitor!r} should rise or fall. Pass mode='max' or 'min'."
            )
        self._sign = 1 if mode == "min" else -1

    def on_steps(self, trainer: TrainerBase) -> None:
        if self.by_step and trainer.history.by_step.steps[-1:] == [trainer.step] and self.seen != trainer.step:
            self._look(trainer, self._latest(trainer.history.by_step))

    def on_epoch_end(self, trainer: TrainerBase) -> None:
        if not self.by_step:
            self._look(trainer, self._latest(trainer.history))

    def _latest(self, history: History) -> float:
        (row,) = history.rows(start=-1)
        return row[self.monitor] if self.monitor in row else history[self.monitor][-1]

    def _look(self, trainer: TrainerBase, value: float) -> None:
        self.seen = trainer.step
        if self._improves(value):
            self.best, self.best_step, self.waited = value, trainer.step, 0
            self._improved(trainer)
        else:
            self.waited += 1
            self._stalled(trainer)

    def _improves(self, value: float) -> bool:
        if not math.isfinite(value) or self.best is None:
            return math.isfinite(value)
        return self._sign * (self.best - value) > self.min_delta * (abs(self.best) if self.relative else 1)

    def on_run_end(self, trainer: TrainerBase) -> None:
        # All watchers see the live weights, before an EarlyStopping among them puts others in their place.
        watchers = [callback for callback in trainer.callbacks if isinstance(callback, Watcher)] or [self]
        for watcher in watchers if self is watchers[0] else ():
            watcher.see_last_weights(trainer)

    def see_last_weights(self, trainer: TrainerBase) -> None:
        """At the end of a run, while the model still holds the weights of its last step.

        Args:
            trainer: The Trainer.
        """

    def _warn_if_not_earned(self, history: History) -> None:
        """A training figure is taken while the weights move, so the next entry shows what the kept ones do."""
        if not self.monitor.startswith("train_") or self.best is None or self.best_step not in history.steps[:-1]:
            return
        following = history[self.monitor][history.steps.index(self.best_step) + 1]
        if not self._sign * (following - self.best) <= _FAR_WORSE * abs(self.best):
            warnings.warn(
                f"{type(self).__name__} kept the weights from the end of the epoch whose {self.monitor} was "
                f"{self.best:.4g}, but in the next epoch it was {following:.4g}, so they may be far worse. A training "
                "figure is taken while the weights move: pass valid=, and watch a valid_ figure.",
                stacklevel=2,
            )

    def _ends_on_its_best(self, trainer: TrainerBase) -> bool:
        """Whether the run ended within an epoch, and better than before. That changes no state, since it may go on."""
        history = trainer.history
        return trainer.step_in_epoch > 0 and self.monitor in history and self._improves(self._latest(history))

    def _improved(self, trainer: TrainerBase) -> None:
        pass

    def _stalled(self, trainer: TrainerBase) -> None:
        pass

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best", "best_step", "waited", "seen")} | {"of": self.monitor}

    def load_state(self, state: dict[str, Any]) -> None:
        if state.pop("of") == self.monitor:  # the best of another figure means nothing here
            super().load_state(state)
            self._history = None


class EarlyStopping(Watcher):
    """End the run after `patience` entries in a row without improvement.

    Args:
        monitor: The key of the history to watch.
        patience: How many entries to wait.
        restore: Whether the model ends with the weights and state of the best entry, whatever ended the run.
            Checkpoints keep the live ones, and a further `run()` goes on from those.
        **options: `mode` is "min" or "max", where the name does not tell. An entry must beat the best by more than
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
        self.patience, self.restore = count(patience, "EarlyStopping: patience"), restore

    def _forget(self) -> None:
        super()._forget()
        self._weights: _Values = {}
        self._live: _Values = {}

    def on_run_start(self, trainer: TrainerBase) -> None:
        super().on_run_start(trainer)
        now = _copy(trainer) if self._live else {}
        # Unless the user has changed the weights since they were restored.
        if self._live and all(
            np.array_equal(now.get(name, ()), best, equal_nan=True) for name, best in self._weights.items()
        ):
            _set(trainer, self._live)
        self._live = {}
        self._stalled(trainer)

    def _improved(self, trainer: TrainerBase) -> None:
        if self.restore:
            with averaged(optimizers_of(trainer)):
                self._weights = _copy(trainer)

    def _stalled(self, trainer: TrainerBase) -> None:
        if self.waited >= self.patience:
            trainer.stop()

    def see_last_weights(self, trainer: TrainerBase) -> None:
        if self._weights and self.restore and not self._ends_on_its_best(trainer):
            self._live = _copy(trainer)

    def on_run_end(self, trainer: TrainerBase) -> None:
        super().on_run_end(trainer)
        notes = [f"{self.monitor} has stopped improving."] if self.waited >= self.patience else []
        if self._live:
            _set(trainer, self._weights)
            self._warn_if_not_earned(trainer.history)
            notes.append(
                f"The model holds its best weights, from step {self.best_step}: {self.monitor} {self.best:.4g}."
            )
        if notes and trainer.progress and trainer.is_first_process:
            print(*notes, file=sys.stderr)

    def state(self) -> dict[str, Any]:
        return super().state() | {"_weights": {name: np.asarray(value) for name, value in self._weights.items()}}


def _variables(trainer: TrainerBase) -> dict[str, Shared]:
    """The model's, and any averages of them, which `evaluate` scores in their place."""
    state = {name: variable for one in optimizers_of(trainer) for name, variable in one.named_state().items()}
    return trainer.model.named_variables() | {name: state[name] for name in state if name.endswith(".averaged")}


def _copy(trainer: TrainerBase) -> _Values:
    variables = _variables(trainer)
    return dict(zip(variables, memory.snapshot(list(variables.values())), strict=True))


def _set(trainer: TrainerBase, values: _Values) -> None:
    for name, variable in _variables(trainer).items():
        if isinstance(values.get(name), memory.Source):  # which stays on its device
            memory.write([variable], [values[name]])
        elif name in values:
            variable.set_value(values[name])


class KeepBest(Watcher):
    """Save the model's weights at each improvement.

    Args:
        path: The weights file. One from an earlier run is moved aside.
        monitor: The key of the history to watch.
        **options: `mode`, `min_delta`, `relative` and `by_step`, as for `EarlyStopping`.

    >>> callbacks = [KeepBest("best.safetensors", "valid_accuracy")]
    """

    _forgets_other_runs = False  # another Trainer must beat what the file holds

    def __init__(self, path: PathLike, monitor: str = "valid_cost", **options: Unpack[Watching]) -> None:
        super().__init__(monitor, **options)
        self.path, self._owns_file = path, False

    def on_run_start(self, trainer: TrainerBase) -> None:
        super().on_run_start(trainer)
        if trainer.is_first_process:
            check_writable(self.path)
        self._owns_file |= self.best is not None  # which came from a checkpoint

    def _improved(self, trainer: TrainerBase) -> None:
        if trainer.is_first_process:
            if not self._owns_file:
                set_aside(self.path, "the best weights")
            self._owns_file = True
            with averaged(optimizers_of(trainer)):
                trainer.model.save(self.path)

    def see_last_weights(self, trainer: TrainerBase) -> None:
        if self._ends_on_its_best(trainer):
            self._improved(trainer)
        else:
            self._warn_if_not_earned(trainer.history)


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

    def on_run_start(self, trainer: TrainerBase) -> None:
        if not optimizers_of(trainer):
            raise ValueError("ReduceOnPlateau lowers an optimizer's rate, and a Trainer with no cost has no optimizer.")
        super().on_run_start(trainer)

    def _stalled(self, trainer: TrainerBase) -> None:
        if self.waited >= self.patience:
            self.waited = 0
            for optimizer in optimizers_of(trainer):
                if (rate := optimizer.current_rate()) > self.min_rate:
                    optimizer.rate_scale *= max(self.factor, self.min_rate / rate)
