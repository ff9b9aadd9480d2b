"""Callbacks that act by the clock or by the step count."""

import time

from framework._support.arguments import count, positive
from framework.trainers.hooks import Callback
from framework.trainers.trainer import Trainer


class TimeLimit(Callback):
    """Stop each `run()` after this many seconds. With a checkpoint, starting the script again trains on.

    Args:
        seconds: The time allowed, compiling included.

    >>> TimeLimit(8 * 3600).seconds
    28800.0
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = positive(seconds, "TimeLimit: seconds")

    def on_run_start(self, trainer: Trainer) -> None:
        self._deadline = time.monotonic() + self.seconds

    def on_steps(self, trainer: Trainer) -> None:
        if time.monotonic() >= self._deadline:
            trainer.stop(final=False)


class ValidateEvery(Callback):
    """Score the validation data every so many steps, into `history.by_step`.

    Args:
        steps: The steps from one validation to the next.

    >>> ValidateEvery(500).every
    500
    """

    can_stop = False

    def __init__(self, steps: int) -> None:
        self.every = count(steps, "ValidateEvery: steps")

    def on_run_start(self, trainer: Trainer) -> None:
        if trainer.valid is None:
            raise ValueError("ValidateEvery needs validation data. Pass valid= to the Trainer.")

    def on_steps(self, trainer: Trainer) -> None:
        trainer.history.by_step.record(trainer.step, trainer.validate())
