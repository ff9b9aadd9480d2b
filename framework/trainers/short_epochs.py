"""Many short epochs, with their validation, in one call of XLA. They are the steps that single calls would take."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from framework.datasets import Dataset
from framework.engine import EpochsLoop, Part
from framework.layers import core_of
from framework.optimizers import Optimizer
from framework.trainers.functions import Functions
from framework.trainers.hooks import sees_each_epoch
from framework.trainers.settings import Plan
from framework.trainers.state import RunState
from framework.trainers.step_functions import StepFunction

# The program for many epochs is one more to compile, which the Python between this many epochs outweighs.
_WORTH_COMPILING = 500
# How many epochs have been taken one by one, for each such program. A search may share it among many short runs.
_taken_singly: Counter[int] = Counter()


class Epoch(NamedTuple):
    train: dict[str, float]
    valid: dict[str, float]  # under their names in the history
    rates: list[float]  # of each optimizer, at the epoch's end


def count(functions: Functions, plan: Plan, state: RunState) -> int:
    """How many epochs to take in the next call. With 0, they are to be taken one by one."""
    batches = plan.train.batches(plan.batch_size)
    if state.step_in_epoch or batches is None:
        return 0
    left = math.inf if plan.epochs is None else plan.epochs - state.epoch
    if plan.max_steps is not None:
        left = min(left, (plan.max_steps - state.step) // batches)
    if not _is_possible(functions, plan):
        return 0
    if left < _WORTH_COMPILING and not functions.has_epochs_loop and not _has_become_common(functions, plan):
        return 0
    in_time = functions.training(plan.train).pace.steps // _steps_per_epoch(plan)
    # The step at which a checkpoint or a callback is due is left to an ordinary epoch.
    before_due = [(period - 1 - state.step % period) // batches for period in plan.periods()]
    return int(min(left, in_time, _capacity(plan), *before_due))


def take(functions: Functions, plan: Plan, state: RunState, count: int) -> list[Epoch]:
    """Take up to `count` epochs, and give their figures. If a step among them fails, none is taken."""
    training = functions.training(plan.train)
    testing = [functions.testing(valid.data) for valid in plan.valid]
    training.pace.start_call()

    # An epoch runs the training function and then the testing ones, each on its full batches and then its short one.
    seed = plan.shuffling_seed(functions.recipe)
    shares: list[tuple[StepFunction, list[Part]]] = [(training, _parts(training, plan.train, plan, state, count, seed))]
    for scorer, valid in zip(testing, plan.valid, strict=True):
        shares.append((scorer, _parts(scorer, valid.data, plan, state, count, None)))
    parts = [part for _, own in shares for part in own]
    loop = functions.epochs_loop([function for function, own in shares for _ in own], [part.batches for part in parts])

    changed_by_validation = [variable for function in testing for variable in function.loop.state]
    training.start_epochs(next(plan.train.windows(plan.batch_size, seed=None)), changed_by_validation)
    with core_of(functions.recipe.model).traces.updating:
        taken = loop.run(parts, _capacity(plan))
    if taken is None:
        return []

    outcomes, updates = taken
    figures = []  # for each dataset, by epoch
    for function, own in shares:
        figures.append([function.finish(totals) for totals in function.totals_by_epoch(outcomes[: len(own)])])
        outcomes = outcomes[len(own) :]
    epochs = [Epoch(train, {}, []) for train in figures[0]]
    for valid, by_epoch in zip(plan.valid, figures[1:], strict=True):
        for epoch, scores in zip(epochs, by_epoch, strict=True):
            epoch.valid.update(valid.named(scores))
    for optimizer, counts in zip(functions.recipe.optimizers(), updates, strict=True):
        for epoch, rate in zip(epochs, _rates(optimizer, counts), strict=True):
            epoch.rates.append(rate)
    training.pace.end_call(len(epochs) * _steps_per_epoch(plan))
    return epochs


def _has_become_common(functions: Functions, plan: Plan) -> bool:
    """Count this epoch. Since no one knows how many will follow, it takes twice as many to make a program pay."""
    identity = functions.training(plan.train).loop.identity
    key = hash((identity, plan.batch_size, *(data.size for data in plan.datasets().values())))
    _taken_singly[key] += identity is not None
    return _taken_singly[key] > 2 * _WORTH_COMPILING


def _is_possible(functions: Functions, plan: Plan) -> bool:
    """Whether nothing needs Python between two epochs."""
    if plan.has_checkpoints and plan.checkpoint_every is None:
        return False
    if any(map(sees_each_epoch, plan.callbacks)):
        return False
    if plan.valid and any(_scores_other_weights(one, functions, plan) for one in functions.recipe.optimizers()):
        return False
    are_on_device = all(data.is_on_device for data in plan.datasets().values())
    return are_on_device and functions.training(plan.train).layout.count == 1


def _scores_other_weights(optimizer: Optimizer, functions: Functions, plan: Plan) -> bool:
    """Whether validation may need the averages, or an update from the stored gradients: see `result`."""
    if optimizer.accumulate == 1:
        return optimizer.keeps_averages
    takes_every_batch = len(functions.recipe.optimizers()) == 1
    leaves_none_over = (plan.train.batches(plan.batch_size) or 0) % optimizer.accumulate == 0
    return optimizer.keeps_averages or optimizer.stored_batches > 0 or not (takes_every_batch and leaves_none_over)


def _steps_per_epoch(plan: Plan) -> int:
    return sum(data.batches(plan.batch_size) or 0 for data in plan.datasets().values())


def _capacity(plan: Plan) -> int:
    return EpochsLoop.capacity(sum(data.rows_per_epoch(plan.batch_size) for data in plan.datasets().values()))


def _parts(
    function: StepFunction, data: Dataset, plan: Plan, state: RunState, count: int, seed: int | None
) -> list[Part]:
    """The full batches of all `count` epochs, and then their short ones."""
    # Without shuffling, one epoch's rows stand for all.
    numbers = range(state.epoch, state.epoch + (1 if seed is None else count))
    epochs = [list(data.windows(plan.batch_size, seed=seed, epoch=number)) for number in numbers]
    first_steps = state.step + np.arange(count)[:, None] * (data.batches(plan.batch_size) or 0)
    parts = []
    for windows in zip(*epochs, strict=True):
        rows = np.broadcast_to([window.rows for window in windows], (count, *windows[0].rows.shape))
        turns = function.turns(first_steps + np.arange(rows.shape[1]))
        parts.append(Part(function.batches(windows[0])._replace(rows=rows), turns))
        first_steps = first_steps + rows.shape[1]
    return parts


def _rates(optimizer: Optimizer, updates: np.ndarray) -> list[float]:
    """The rate after each of these numbers of updates."""
    if callable(optimizer.learning_rate):
        return [optimizer.current_rate(updates=count) for count in updates.tolist()]
    return [optimizer.current_rate()] * len(updates)
