"""What a run does for L-BFGS: it lets each step start from the last one's results, and ends at convergence."""

import warnings
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from framework.engine import Shared
from framework.optimizers import LBFGS, inputs_of_cost, repeating
from framework.trainers.compiled import Functions
from framework.trainers.interface import TrainerBase, optimizers_of
from framework.trainers.validation import validation_sets


def converging(trainer: TrainerBase) -> LBFGS | None:
    """The optimizer whose convergence ends the run: it has the only objective, and all the data in each step."""
    optimizers = optimizers_of(trainer)
    if len(optimizers) == 1 and isinstance(optimizers[0], LBFGS) and trainer.train.batches(trainer.batch_size) == 1:
        return optimizers[0]
    return None


def warn_of_small_batches(trainer: TrainerBase) -> None:
    batches = trainer.train.batches(trainer.batch_size)
    if batches != 1 and any(isinstance(optimizer, LBFGS) for optimizer in optimizers_of(trainer)):
        cause = (
            "the data is a stream" if batches is None else f"batch_size={trainer.batch_size} makes {batches} batches"
        )
        warnings.warn(
            f"The line search of LBFGS fits one batch, and {cause}, so it cannot converge. Give it all rows in one "
            "batch, with a batch_size of at least their number, or use Adam.",
            stacklevel=3,
        )


def shuffling_seed(trainer: TrainerBase) -> int | None:
    """None for rows in their stored order. A single batch of LBFGS stays so, for each step to use the last's work."""
    return trainer.seed if trainer.shuffle and not converging(trainer) else None


class Repetition:
    """Knows when the steps of LBFGS in one `run()` differ in nothing but the params.

    Within a call of the compiled loop, that follows from the graphs. Between calls a callback may change anything, so
    the rows and the variables that the cost reads are compared with copies.
    """

    def __init__(self, trainer: TrainerBase, functions: Functions) -> None:
        self._trainer, self._functions = trainer, functions
        self._training: object = None
        self._read: list[Shared] = []
        self._copies: list[np.ndarray] = []

    def during_call(self) -> AbstractContextManager[None]:
        trainer, optimizer = self._trainer, converging(self._trainer)
        if optimizer is None or not trainer.train.is_on_device:
            return nullcontext()
        training = self._functions.training()
        if training is not self._training:
            self._training, self._read, self._copies = training, inputs_of_cost(optimizer, training.deltas), []
        functions = [training, *(self._functions.testing(valid.data) for valid in validation_sets(trainer.valid))]
        if any(variable in self._read for function in functions for variable in function.loop.state):
            return nullcontext()
        before = self._copies
        self._copies = [trainer.train[name] for name in trainer.train.fields] + [x.get_value() for x in self._read]
        as_before = len(before) == len(self._copies) and all(map(_has_same_bits, before, self._copies))
        return repeating(optimizer, as_before=as_before)


def _has_same_bits(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.array_equal(one.ravel().view("uint8"), other.ravel().view("uint8"))
