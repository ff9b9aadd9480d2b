"""Running many short epochs, with their validation, in one call, where nothing needs to look between them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framework.datasets import Dataset
from framework.engine import EpochsLoop, Outcome, Part
from framework.layers import core_of
from framework.optimizers import Optimizer, rate_after
from framework.trainers.compiled import Functions
from framework.trainers.convergence import converging, shuffling_seed
from framework.trainers.functions import StepFunction
from framework.trainers.interface import Callback, TrainerBase, optimizers_of, periods_of
from framework.trainers.state import Totals, sum_in_order
from framework.trainers.validation import validation_sets

# The program for many epochs is one more to compile, which the Python between this many epochs outweighs.
_WORTH_COMPILING = 500
# How many epochs have been taken one by one, for each such program. A search may share it among many short runs.
_taken_singly: Counter[int] = Counter()


class Epoch(NamedTuple):
    train: dict[str, float]
    valid: dict[str, float]  # under their names in the history
    rates: list[float]


class ShortEpochs:
    def __init__(self, trainer: TrainerBase, functions: Functions) -> None:
        self._trainer, self._functions = trainer, functions
        self._loop: tuple[object, EpochsLoop] | None = None  # with what it was made for
        self._wait_until = 0  # the epoch, after a call that failed

    def count(self, steps: int) -> int:
        """How many epochs to take in a call that may last `steps` steps. With 0, they are to be taken one by one."""
        trainer = self._trainer
        if trainer.step_in_epoch or trainer.epoch < self._wait_until or not self._is_possible():
            return 0
        batches = trainer.train.batches(trainer.batch_size) or 1
        left = [np.inf if trainer.epochs is None else trainer.epochs - trainer.epoch]
        left += [] if trainer.max_steps is None else [(trainer.max_steps - trainer.step) // batches]
        if self._loop is None and min(left) < _WORTH_COMPILING and not self._has_become_common():
            return 0
        # The step at which a checkpoint or a callback is due is left to an ordinary epoch.
        left += [(period - 1 - trainer.step % period) // batches for period in periods_of(trainer)]
        return int(min(*left, steps // self.steps_per_epoch(), self._capacity()))

    def steps_per_epoch(self) -> int:
        return sum(data.batches(self._trainer.batch_size) or 0 for data in self._datasets())

    def run(self, count: int) -> list[Epoch]:
        """Take up to `count` epochs, and give their figures. If a step among them fails, none is taken."""
        trainer, training = self._trainer, self._functions.training()
        parts = list(self._parts(training, trainer.train, count, shuffling_seed(trainer)))
        functions: list[StepFunction] = [training] * len(parts)
        sets, ends = validation_sets(trainer.valid), [len(parts)]
        for valid in sets:
            testing = self._functions.testing(valid.data)
            parts += self._parts(testing, valid.data, count, None)
            functions += [testing] * (len(parts) - ends[-1])
            ends.append(len(parts))
        optimizers = optimizers_of(trainer)
        fetching, until = [part.batches.fetching for part in parts], converging(trainer)
        if self._loop is None or self._loop[0] != (functions, fetching, until):
            counters = [optimizer.named_state()["steps"] for optimizer in optimizers]
            loops, flag = [function.loop for function in functions], until.named_state()["converged"] if until else None
            self._loop = (functions, fetching, until), EpochsLoop(loops, fetching, counters, flag)
        with core_of(trainer.model).traces.updating:
            taken = self._loop[1].run(parts, self._capacity())
        if taken is None:
            self._wait_until = trainer.epoch + count
            return []
        outcomes, updates = taken
        epochs = [Epoch(figures, {}, []) for figures in _figures(training, outcomes[: ends[0]])]
        for valid, start, end in zip(sets, ends, ends[1:], strict=False):
            for epoch, figures in zip(epochs, _figures(functions[start], outcomes[start:end]), strict=True):
                epoch.valid.update(valid.named(figures))
        for rates in map(_rates, optimizers, updates):
            for epoch, rate in zip(epochs, rates, strict=True):
                epoch.rates.append(rate)
        return epochs

    def _has_become_common(self) -> bool:
        """Count this epoch. Since no one knows how many will follow, it takes twice as many to make a program pay."""
        identity = self._functions.training().loop.identity
        key = hash((identity, self._trainer.batch_size, *(data.size for data in self._datasets())))
        _taken_singly[key] += identity is not None
        return _taken_singly[key] > 2 * _WORTH_COMPILING

    def _is_possible(self) -> bool:
        trainer = self._trainer
        saves_each_epoch = trainer.checkpoint is not None and trainer.checkpoint_every is None
        swaps_weights = trainer.valid is not None and any(one.average for one in optimizers_of(trainer))
        if saves_each_epoch or swaps_weights or not all(map(_can_wait, trainer.callbacks)):
            return False
        return all(data.is_on_device for data in self._datasets()) and self._functions.training().layout.count == 1

    def _datasets(self) -> list[Dataset]:
        return [self._trainer.train, *(valid.data for valid in validation_sets(self._trainer.valid))]

    def _capacity(self) -> int:
        return EpochsLoop.capacity(sum(data.rows_per_epoch(self._trainer.batch_size) for data in self._datasets()))

    def _parts(self, function: StepFunction, data: Dataset, count: int, seed: int | None) -> Iterator[Part]:
        """The full batches of each epoch, and then the short one."""
        trainer = self._trainer
        numbers = range(trainer.epoch, trainer.epoch + (1 if seed is None else count))
        epochs = [list(data.windows(trainer.batch_size, seed=seed, epoch=number)) for number in numbers]
        first_steps = trainer.step + np.arange(count)[:, None] * (data.batches(trainer.batch_size) or 0)
        for windows in zip(*epochs, strict=True):
            rows = np.broadcast_to([window.rows for window in windows], (count, *windows[0].rows.shape))
            turns = function.turns(first_steps + np.arange(rows.shape[1]))
            yield Part(function.batches(windows[0])._replace(rows=rows), turns)
            first_steps = first_steps + rows.shape[1]


def _can_wait(callback: Callback) -> bool:
    """A callback with a period gets `on_steps` only at its multiples."""
    hooks = ["on_epoch_end"] if callback.every else ["on_epoch_end", "on_steps"]
    is_idle = all(getattr(getattr(callback, hook), "__func__", None) is getattr(Callback, hook) for hook in hooks)
    return callback.can_wait or is_idle


def _rates(optimizer: Optimizer, updates: np.ndarray) -> list[float]:
    """The rate after each of these numbers of updates."""
    if callable(optimizer.learning_rate):
        return [rate_after(optimizer, count) for count in updates.tolist()]
    return [optimizer.current_rate()] * len(updates)


def _figures(function: StepFunction, outcomes: Sequence[Outcome]) -> list[dict[str, float]]:
    """The figures of each epoch."""
    parts = [function.split(outcome) for outcome in outcomes]
    sums = sum_in_order(np.concatenate([part.sums for part in parts], axis=1))
    return [
        function.finish(Totals(one, parts[-1].shapes, [[rows[epoch] for rows in part.gathered] for part in parts]))
        for epoch, one in enumerate(sums)
    ]
