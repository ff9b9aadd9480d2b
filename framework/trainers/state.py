"""How far a run has come. A checkpoint saves all of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from framework.trainers.history import History, entries_of, replace_entries


class Stop(IntEnum):
    """What `Trainer.stop` has asked for. After a `PAUSE`, a script that is started again trains on."""

    NO = 0
    PAUSE = 1
    END = 2


def sum_in_order(steps: np.ndarray) -> np.ndarray:
    """The sum over the last axis but one. `np.sum` would add in pairs, and round otherwise."""
    with np.errstate(all="ignore"):
        return np.cumsum(steps, axis=-2)[..., -1, :]


class Steps(NamedTuple):
    """What some steps gave: the flattened sums of each, and the rows of all for each output that is gathered."""

    sums: np.ndarray
    shapes: Any
    gathered: list[np.ndarray]


@dataclass
class Totals:
    """The flattened outputs of steps, added in order, so that it makes no difference how they were cut into calls."""

    sums: np.ndarray | None = None
    shapes: Any = ()
    pieces: Sequence[list[np.ndarray]] = ()  # the gathered rows of each call

    def add(self, taken: Steps) -> None:
        if len(taken.sums):
            steps = taken.sums if self.sums is None else np.concatenate([self.sums[None], taken.sums])
            self.sums, self.shapes = steps[0] if len(steps) == 1 else sum_in_order(steps), taken.shapes
            if taken.gathered:
                self.pieces = [*self.pieces, taken.gathered]

    def gathered(self) -> list[np.ndarray]:
        return [np.concatenate(rows) for rows in zip(*self.pieces, strict=True)]

    def unflattened(self) -> list[np.ndarray]:
        assert self.sums is not None
        parts, start = [], 0
        for shape in self.shapes:
            parts.append(self.sums[start : start + math.prod(shape)].reshape(shape))
            start += parts[-1].size
        return parts


@dataclass
class RunState:
    step: int = 0
    epoch: int = 0
    skipped_steps: list[int] = field(default_factory=list)
    history: History = field(default_factory=History)
    stop: Stop = Stop.NO
    # Of the present epoch:
    step_in_epoch: int = 0
    totals: Totals = field(default_factory=Totals)
    order: list[Any] | None = None  # its batch size, shuffle and seed
    is_in_history: bool = False  # a run that ends within an epoch gives it an entry, until the run goes on

    def start_epoch(self) -> None:
        self.step_in_epoch, self.totals, self.order, self.is_in_history = 0, Totals(), None, False

    def as_json(self, starts: Sequence[int]) -> dict[str, Any]:
        """With the entries of the history by epoch, and of that by step, from these indices on."""
        sums = None if self.totals.sums is None else self.totals.sums.tolist()
        histories = [entries_of(self.history, starts[0]), entries_of(self.history.by_step, starts[1])]
        return vars(self) | {"totals": [sums, self.totals.shapes], "history": histories}

    def restore(self, saved: dict[str, Any], gathered: list[np.ndarray]) -> None:
        """Take up what `as_json` and `totals.gathered` gave. The history stays the same object."""
        for history, entries in zip((self.history, self.history.by_step), saved["history"], strict=True):
            replace_entries(history, 0, entries)
        sums, shapes = saved["totals"]
        totals = Totals(None if sums is None else np.array(sums), shapes, [gathered] if gathered else ())
        vars(self).update(saved, history=self.history, totals=totals, stop=Stop(saved["stop"]))
