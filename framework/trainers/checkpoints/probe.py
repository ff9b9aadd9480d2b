"""What one step computes from a checkpoint's weights, as evidence of the maths that no spelling of it changes.

A checkpoint holds these numbers for a batch that has just been trained on. They are compared only when another
release has built another graph, to tell the library's change from the user's. The training function computes them,
so nothing more is compiled.
"""

import math
import zlib
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from framework.datasets import Window
from framework.trainers.functions import Functions
from framework.trainers.run import Batch
from framework.trainers.settings import Plan
from framework.trainers.step_functions import TrainingFunction

_TOLERANCE = 1e-3
_TOLERANCE_IN_BFLOAT16 = 5e-2
_NEGLIGIBLE = 1e-6


def take(functions: Functions, plan: Plan, batch: Batch) -> dict[str, Any] | None:
    """The numbers with the batch's place, as JSON. None if that batch could not be had again."""
    training = functions.training(plan.train)
    if not _can_repeat(training, plan):
        return None
    numbers = _numbers(training, batch.window, batch.index_in_window)
    if numbers is None:
        return None
    place = {"batch_size": plan.batch_size, "seed": batch.seed, "epoch": batch.epoch, "start": batch.index_in_epoch}
    return {
        "batch": place,
        "rows": _rows_checksum(batch.window, batch.index_in_window),
        "is_bfloat16": training.forward.is_bfloat16,
        "numbers": numbers,
    }


def agrees(saved: Mapping[str, Any] | None, functions: Functions, plan: Plan) -> bool | None:
    """Whether a step gives what `take` saved, from the values that the variables hold now. None if that is unknown."""
    training = functions.training(plan.train)
    if saved is None or not _can_repeat(training, plan):
        return None
    with closing(plan.train.windows(**saved["batch"])) as windows:
        window = next(windows, None)
    if window is None or _rows_checksum(window, 0) != saved["rows"]:  # as when another store shuffles otherwise
        return None
    numbers = _numbers(training, window, 0)
    if numbers is None:
        return None
    tolerance = _TOLERANCE_IN_BFLOAT16 if saved["is_bfloat16"] or training.forward.is_bfloat16 else _TOLERANCE
    return numbers.keys() == saved["numbers"].keys() and all(
        math.isclose(value, saved["numbers"][name], rel_tol=tolerance, abs_tol=_NEGLIGIBLE)
        for name, value in numbers.items()
    )


def _can_repeat(training: TrainingFunction, plan: Plan) -> bool:
    # A stream would lose the batches that were read, and each of several processes has only a share of a batch.
    return plan.train.size is not None and plan.train.resumes_exactly and training.layout.processes == 1


def _rows_checksum(window: Window, index: int) -> int:
    return zlib.crc32(window.source_rows[index].astype("<i8").tobytes())


def _numbers(training: TrainingFunction, window: Window, index: int) -> dict[str, float] | None:
    """The batch's cost, and how far the layers' updates move each variable. The step is taken back."""
    trained = {param for step in training.steps for param in step.evaluation.grads}
    updated = {
        path: variable
        for path, variable in training.forward.model.named_variables().items()
        if variable in training.forward.updates and variable not in trained
    }
    before = {path: variable.get_value().astype("float64") for path, variable in updated.items()}
    undo = training.undoer()
    try:
        outcome = training.run(window, index, 1, 0, "the training data", explain=False)
        moves = {path: variable.get_value() - before[path] for path, variable in updated.items()}
    finally:
        undo()
    if outcome.error:
        return None
    numbers = {"the cost": float(outcome.outputs[0, 0])}
    for path, move in moves.items():
        # The variable's own size is added in, since the rounding of a small move is in proportion to that.
        numbers[path] = float(np.nansum(np.abs(move) + 0.01 * np.abs(before[path])))
    return numbers
