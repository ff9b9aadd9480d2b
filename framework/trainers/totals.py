"""The running sums from which an epoch's figures are made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Totals:
    """What some steps have added up for the figures with these `names`. It is a value, and never changes."""

    names: Sequence[str] = ()
    shapes: Sequence[Sequence[int]] = ()  # of the outputs that are added up
    sums: np.ndarray | None = None  # those outputs, flattened and joined; None before the first step
    pieces: Sequence[Sequence[np.ndarray]] = ()  # for each call, the rows of each output that is gathered

    def plus(
        self, names: Sequence[str], shapes: Sequence[Sequence[int]], steps: np.ndarray, gathered: Sequence[np.ndarray]
    ) -> "Totals":
        """With the outputs of more steps, one step to a row. If these are of other figures, the totals start anew."""
        if len(steps) == 0:
            return self
        pieces = [gathered] if gathered else []
        if self.sums is not None and (names, shapes) == (self.names, self.shapes):
            steps = np.concatenate([self.sums[None], steps])
            pieces = [*self.pieces, *pieces]
        return Totals(names, shapes, steps[0] if len(steps) == 1 else sum_in_order(steps), pieces)

    def unflattened(self) -> list[np.ndarray]:
        assert self.sums is not None
        parts = []
        start = 0
        for shape in self.shapes:
            end = start + math.prod(shape)
            parts.append(self.sums[start:end].reshape(shape))
            start = end
        return parts

    def gathered(self) -> list[np.ndarray]:
        return [np.concatenate(rows) for rows in zip(*self.pieces, strict=True)]


def sum_in_order(steps: np.ndarray) -> np.ndarray:
    """The sum over the last axis but one, added step by step.

    `np.sum` adds in pairs, so its rounding would depend on how the steps were cut into calls.
    """
    with np.errstate(all="ignore"):
        return np.cumsum(steps, axis=-2)[..., -1, :]
