"""Knowing when a step evaluates the same function as the last one, so that a line search can use that one's work."""

from collections.abc import Iterable, Sequence

import numpy as np
import pytensor

from framework.datasets import Window
from framework.engine import Shared, Tensor, resident, shared_in, with_default_updates
from framework.trainers.step import Step


class Repetition:
    """Keeps `Evaluation.is_repeated` true to its word, for an optimizer that reads it. For others it does nothing.

    Within a call of the loop, the graph shows whether steps change what the cost reads. Between calls a callback may
    change anything, so the batch and the variables that the cost reads are compared with copies.
    """

    def __init__(self, steps: Sequence[Step]) -> None:
        self.updates: dict[Shared, Tensor] = {}
        step, *others = steps
        self._is_repeated: Shared = step.evaluation.is_repeated
        # With several objectives it stays false, since each one's step changes what the others read.
        if others or self._is_repeated not in shared_in(list(step.updates.values())):
            return
        self._read = [variable for variable in shared_in([step.evaluation.cost]) if variable not in step.change.deltas]
        self._is_read_changed = not set(self._read).isdisjoint(with_default_updates([], step.updates))
        self._will_repeat = resident(pytensor.shared(False, name="will_repeat"))
        self._copies: list[np.ndarray] = []
        self.updates = {self._is_repeated: self._will_repeat}

    def look_at(self, window: Window, also_changed: Iterable[Shared] = ()) -> None:
        """Before a call whose steps all take their batches from this window."""
        if not self.updates:
            return
        will_repeat = len(window.rows) == 1 and not self._is_read_changed and set(self._read).isdisjoint(also_changed)
        before = self._copies
        self._copies = []
        if will_repeat:
            for name, values in window.data.items():
                self._copies.append(values[window.rows[0, slice(*window.columns_of(name))]])
            self._copies += [variable.get_value() for variable in self._read]
        if len(before) != len(self._copies) or not all(map(_have_same_bits, before, self._copies)):
            self.forget()
        self._will_repeat.set_value(will_repeat)

    def forget(self) -> None:
        """Have the next step evaluate afresh."""
        if self.updates:
            self._is_repeated.set_value(False)


def _have_same_bits(one: np.ndarray, other: np.ndarray) -> bool:
    return one.shape == other.shape and np.array_equal(one.ravel().view("uint8"), other.ravel().view("uint8"))
