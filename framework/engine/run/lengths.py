"""Running a graph on sequences of any length, with a program for each of a few sizes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from framework.engine.graph.padding import padded
from framework.engine.programs.shapes_seen import ShapesSeen
from framework.engine.run import memory
from framework.engine.run.runner import Runner
from framework.engine.types import Tensor

_LEAST_SIZE = 32
# A length gets a program of its own once this many steps have gone to padding it. A small transformer takes about as
# long for them as for compiling.
_MOST_WASTED_STEPS = 20_000


def padded_size(length: int) -> int:
    """The next of 32, 64, 128, 192, 256, 384, 512, 768 and so on."""
    power = max(1 << (length - 1).bit_length(), _LEAST_SIZE)
    return power * 3 // 4 if 128 < length <= power * 3 // 4 else power


class PaddingRunner:
    """A `Runner` with no updates, which pads the second axis of `sequences`. Raises `CannotPad` if that is inexact.

    Whatever goes wrong in a padded call, the call is repeated as it was given. So errors are those of the graph itself.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        sequences: Sequence[Tensor],
        outputs: Sequence[Tensor],
        *,
        narrow: bool,
        shapes_seen: ShapesSeen,
    ) -> None:
        graph = padded(sequences, outputs)
        self._axes = graph.axes
        self._positions = [inputs.index(sequence) for sequence in sequences]
        self._padded = Runner([*inputs, graph.length], graph.outputs, {}, narrow=narrow, shapes_seen=shapes_seen)
        self._exact = Runner(inputs, outputs, {}, narrow=narrow, shapes_seen=shapes_seen)
        self._wasted_steps: Counter[int] = Counter()  # by length
        self._failed: set[tuple[int, int]] = set()  # the rows and sizes at which only the padded graph fails

    def read_shared(self) -> list[Any]:
        return memory.read_all([*self._padded.shared, *self._exact.shared])

    def __call__(self, values: list[np.ndarray], shared: list[Any] | None) -> list[np.ndarray]:
        shared = shared or self.read_shared()
        for_padded, for_exact = shared[: len(self._padded.shared)], shared[len(self._padded.shared) :]
        rows, length = values[self._positions[0]].shape[:2]
        size = padded_size(length)
        # Even with no step added, the masks cost something.
        self._wasted_steps[length] += rows * max(size - length, size // 8)
        if not length or self._wasted_steps[length] > _MOST_WASTED_STEPS or (rows, size) in self._failed:
            return self._exact(values, for_exact)
        with suppress(Exception):
            return self._with_padding(values, for_padded, length, size)
        results = self._exact(values, for_exact)
        self._failed.add((rows, size))
        return results

    def _with_padding(self, values: list[np.ndarray], shared: list[Any], length: int, size: int) -> list[np.ndarray]:
        arrays = [*values, np.array(length, "int64")]
        for position in self._positions:  # with copies of the last step, which pass any check that it passes
            arrays[position] = values[position].take(np.arange(size), axis=1, mode="clip")
        results = []
        for result, axes in zip(self._padded.on_xla(arrays, shared), self._axes, strict=True):
            for axis in axes:
                result = result.compress(np.arange(result.shape[axis]) % size < length, axis)
            results.append(result)
        return results
