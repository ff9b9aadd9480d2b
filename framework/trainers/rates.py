"""The learning-rate range test (Smith, 2017)."""

import itertools
from collections.abc import Generator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from framework._support.arguments import count, positive
from framework._support.files import PathLike
from framework.datasets import Window
from framework.errors import NotFiniteError
from framework.optimizers import LineSearch, Optimizer
from framework.trainers.curves import draw_rates
from framework.trainers.functions import Functions
from framework.trainers.settings import Plan
from framework.trainers.step_functions import TrainingFunction
from framework.trainers.totals import Totals

_SMOOTHING = 0.8


@dataclass(frozen=True)
class RateCurve:
    """What `Trainer.find_learning_rate` gives.

    Args:
        rates: The rate of each update, in rising order.
        costs: The cost that the batches of each update had before it.

    >>> RateCurve([0.01, 0.1, 1.0, 10.0], [2.0, 1.5, 0.5, 90.0]).suggestion
    0.1
    """

    rates: list[float]
    costs: list[float]

    @property
    def smoothed(self) -> list[float]:
        """The moving average of the costs."""
        totals = itertools.accumulate(self.costs, lambda total, cost: _SMOOTHING * total + cost)
        return [total * (1 - _SMOOTHING) / (1 - _SMOOTHING**n) for n, total in enumerate(totals, 1)]

    @property
    def suggestion(self) -> float:
        """A tenth of the rate at which the smoothed cost was least."""
        return self.rates[int(np.argmin(self.smoothed))] / 10

    def plot(self, path: PathLike | None = None) -> Any:
        """Draw the cost against the rate, and return the matplotlib figure.

        Args:
            path: A file to save the picture in.
        """
        return draw_rates(self.rates, self.costs, self.smoothed, self.suggestion, path)


def sweep(functions: Functions, plan: Plan, low: float, high: float, steps: int) -> RateCurve:
    """Train at rising rates until the cost blows up, and take all of that back."""
    low = positive(low, "find_learning_rate: low")
    high = positive(high, "find_learning_rate: high")
    steps = count(steps, "find_learning_rate: steps", least=2)
    if low >= high:
        raise ValueError(f"find_learning_rate: low ({low:g}) must be below high ({high:g}).")
    optimizers = functions.recipe.optimizers()
    if len(optimizers) != 1 or isinstance(optimizers[0], LineSearch):
        raise ValueError("find_learning_rate needs a Trainer with one optimizer, which has no line search.")
    (optimizer,) = optimizers
    training = functions.training(plan.train)

    curve = RateCurve([], [])
    with ExitStack() as stack:
        stack.callback(training.undoer())
        stack.callback(setattr, optimizer, "rate_scale", optimizer.rate_scale)
        batches = stack.enter_context(closing(_batches(training, plan)))
        for rate in np.geomspace(low, high, steps).tolist():
            is_set = _set_rate(optimizer, rate)
            totals = Totals()
            for window, index in itertools.islice(batches, optimizer.accumulate):
                outcome = training.run(window, index, 1, 0, "the training data", explain=not curve.rates)
                if isinstance(outcome.error, NotFiniteError) and curve.rates:
                    return curve
                if outcome.error:
                    raise outcome.error
                totals = training.added(totals, outcome)
            if is_set:
                curve.rates.append(rate)
                curve.costs.append(training.finish(totals, only=["cost"])["cost"])
                has_blown_up = curve.smoothed[-1] > curve.costs[0] + 3 * abs(curve.costs[0])
                if has_blown_up and len(curve.costs) > steps // 4:
                    break
    if not curve.rates:
        raise ValueError("find_learning_rate scales the optimizer's rate, which is 0. Give it a rate above 0.")
    return curve


def _set_rate(optimizer: Optimizer, rate: float) -> bool:
    """Through `rate_scale`, which works on any schedule. False where it gives 0, as at the start of a warm-up."""
    optimizer.rate_scale = 1.0
    if scheduled := optimizer.current_rate():
        optimizer.rate_scale = rate / scheduled
    return bool(scheduled)


def _batches(training: TrainingFunction, plan: Plan) -> Generator[tuple[Window, int], None, None]:
    """Each batch's window and its index in that, for as many epochs as are wanted."""
    seed = plan.seed if plan.shuffle else None
    for epoch in itertools.count():
        with closing(training.windows(plan.train, plan.batch_size, seed=seed, epoch=epoch)) as windows:
            yield from ((window, index) for window in windows for index in range(len(window.rows)))
