"""Noticing that a model or a function spends its time being compiled for ever new shapes."""

import time
from collections.abc import Sequence

from framework._support.notices import warn
from framework.errors import SlowPathWarning

# More than the sizes to which `predict` pads, with the full and short batches of training and validation.
_MANY = 20
_MOST_OF_THE_TIME = 0.5


class ShapesSeen:
    """The sets of shapes for which one model or function has been compiled. It warns once."""

    def __init__(self) -> None:
        self._seen: dict[tuple[tuple[int, ...], ...], None] = {}
        self._since = self._seconds = 0.0
        self._has_warned = False

    def note(self, shapes: Sequence[tuple[int, ...]], started: float) -> None:
        """A program for arrays of these shapes was asked for at the time `started`, and is now there."""
        if self._has_warned or tuple(shapes) in self._seen:
            return
        previous, now = next(reversed(self._seen), ()), time.perf_counter()
        self._seen[tuple(shapes)] = None
        self._since, self._seconds = self._since or started, self._seconds + now - started
        is_slow = self._seconds > _MOST_OF_THE_TIME * (now - self._since)
        if len(self._seen) >= _MANY and is_slow and len(previous) == len(shapes):
            self._has_warned = True
            before, after = [pair for pair in zip(previous, shapes, strict=True) if pair[0] != pair[1]][-1]
            warn(
                f"Each new shape is compiled, and {len(self._seen)} of them have taken most of the time so far "
                f"({self._seconds:.0f} s). The last change was from {before} to {after}. Pad such an axis to one of a "
                "few lengths and pass a mask, as Dataset.from_sequences(length=...) does.",
                SlowPathWarning,
            )
