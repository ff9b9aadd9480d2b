"""Ending a run when its optimizer has nothing left to do."""

import warnings

from framework.optimizers import LBFGS
from framework.trainers.interface import TrainerBase, optimizers_of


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
