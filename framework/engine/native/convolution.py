"""Convolution and its two gradients, as products whose left operand is read window by window."""

import itertools
from collections.abc import Sequence
from enum import IntEnum
from math import prod
from typing import NamedTuple

import jax
import numpy as np

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.native.contraction import Grid, Padding, Product, contract, run, strides
from framework.engine.windows import Ints, Problem


def covers(problem: Problem, trace: Trace) -> bool:
    # A vector holds several filters of one group, or else several groups of one channel and one filter each.
    fills_vectors = problem.groups == 1 or problem.filters >= 4 * problem.groups or _is_depthwise(problem)
    handlers = Handlers(problem)
    shapes = (handlers.padded_input.padded, problem.kernel_shape, handlers.padded_output.padded)
    return fills_vectors and library.usable(trace, *(jax.ShapeDtypeStruct(shape, problem.dtype) for shape in shapes))


def _is_depthwise(problem: Problem) -> bool:
    return problem.channels == problem.filters == problem.groups


class Result(IntEnum):
    OUTPUT, INPUT_GRADIENT, KERNEL_GRADIENT = range(3)


class Phase(NamedTuple):
    """On one axis, the input's positions that are a stride apart. The same `taps` of the kernel reach each of them.

    The first position is reached from the outputs at `sources`, and each next position from the next outputs.
    """

    positions: range
    taps: range
    sources: range


class Handlers:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.windows = problem, problem.windows
        self.channels, self.filters = problem.channels // problem.groups, problem.filters // problem.groups
        self.phases = [self._phases(axis) for axis in range(len(self.windows.sizes))]
        self.padded_input = _padding(problem.input_shape, self.windows.reach)
        self.padded_output = _padding(problem.output_shape, list(map(_reach, self.phases, self.windows.counts)))

    def output(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        windows, taps = self._windows_and_taps()
        product = self._over_input(windows, taps)
        shortcut = self._shortcut(Result.OUTPUT)
        return contract(x, kernel, self.problem.output_shape, [product], self.padded_input, shortcut=shortcut)

    def kernel_gradient(self, x: jax.Array, y: jax.Array) -> jax.Array:
        windows, taps = self._windows_and_taps()
        product = self._over_input(taps, windows)
        shortcut = self._shortcut(Result.KERNEL_GRADIENT)
        return contract(x, y, self.problem.kernel_shape, [product], self.padded_input, shortcut=shortcut)

    def input_gradient(self, y: jax.Array, kernel: jax.Array) -> jax.Array:
        is_unpadded = self.padded_input.padded == self.problem.input_shape
        has_lines = self.problem.groups == self.windows.dilation[-1] == 1 and self.windows.taps > 1
        shortcut = self._shortcut(Result.INPUT_GRADIENT)
        if is_unpadded and has_lines and not shortcut:
            return self._to_windows(y, kernel)
        products = [self._from_outputs(phases) for phases in itertools.product(*self.phases)]
        return contract(y, kernel, self.problem.input_shape, products, self.padded_output, shortcut=shortcut)

    def _shortcut(self, result: Result) -> list[int]:
        """Winograd's method, where each transform of the kernel and of a tile serves enough products to pay."""
        problem, windows = self.problem, self.windows
        is_plain = windows.kernel == (3, 3) and {*windows.stride, *windows.dilation, problem.groups} == {1}
        tiles = problem.batch * prod((count + 1) // 4 for count in windows.counts)  # which are mostly filled
        pays = min(problem.channels, problem.filters) >= 16 and tiles >= max(64, problem.channels, problem.filters)
        return [result, *(before for before, _ in windows.padding)] if is_plain and pays else []

    def _groups(self) -> tuple[Grid, Grid]:
        """Where each group's channels begin, and where its filters do."""
        return run(self.problem.groups, self.channels), run(self.problem.groups, self.filters)

    def _over_input(self, rows: Grid, depth: Grid) -> Product:
        """The input, read at these offsets, times an array with a column for each filter."""
        channels, filters = self._groups()
        return Product(channels, filters, filters, rows, self._rows(rows), depth, self._rows(depth), run(self.filters))

    def _rows(self, like: Grid) -> Grid:
        """As many rows of the kernel, or of the output, as `like` has offsets."""
        return run(prod(like.counts), self.problem.filters)

    def _windows_and_taps(self) -> tuple[Grid, Grid]:
        """Where each window starts in the padded input, and where its entries lie from there."""
        example, *steps, _ = strides(self.padded_input.padded)
        starts = Grid(self.windows.counts, np.multiply(steps, self.windows.stride).tolist())
        taps = Grid(self.windows.kernel, np.multiply(steps, self.windows.dilation).tolist())
        return run(self.problem.batch, example) * starts, taps * run(self.channels)

    def _to_windows(self, y: jax.Array, kernel: jax.Array) -> jax.Array:
        """The input's gradient, added up window by window. By phases, most of the work at its edges would be on zeros.

        A group is one line of taps along the last axis, whose entries lie side by side in the input.
        """
        windows, taps = self._windows_and_taps()
        lines, length = Grid(taps.counts[:-2], taps.steps[:-2]), prod(taps.counts[-2:])
        product = Product(
            a_groups=run(prod(lines.counts), 0),
            b_groups=run(prod(lines.counts), length * self.filters),
            c_groups=lines,
            a_rows=self._rows(windows),
            c_rows=windows,
            a_depth=run(self.filters),
            b_depth=run(self.filters),
            b_columns=run(length, self.filters),
        )
        return contract(y, kernel, self.problem.input_shape, [product], overlapping=prod(self.windows.counts))

    def _phases(self, axis: int) -> list[Phase]:
        windows = self.windows
        stride, dilation, (before, _) = windows.stride[axis], windows.dilation[axis], windows.padding[axis]
        phases = []
        for first in range(min(stride, windows.sizes[axis])):
            # Backwards, so that the sources ascend.
            taps = [tap for tap in range(windows.kernel[axis])[::-1] if (first + before - tap * dilation) % stride == 0]
            sources = [(first + before - tap * dilation) // stride for tap in taps]
            if taps:
                phases.append(Phase(range(first, windows.sizes[axis], stride), _range(taps), _range(sources)))
        return phases

    def _from_outputs(self, phases: Sequence[Phase]) -> Product:
        """The input's gradient at one phase of each axis, which is a convolution of stride 1 over the output's."""
        problem, padding = self.problem, self.padded_output
        x_example, *x_steps, _ = strides(problem.input_shape)
        y_example, *y_steps, _ = strides(padding.padded)
        positions, taps, sources = zip(*phases, strict=True)
        shifted = [range(zeros, zeros + len(each)) for zeros, each in zip(padding.before[1:], positions, strict=False)]
        channel_groups, filter_groups = self._groups()
        return Product(
            a_groups=filter_groups,
            b_groups=filter_groups,
            c_groups=channel_groups,
            a_rows=run(problem.batch, y_example) * _grid(shifted, y_steps),
            c_rows=run(problem.batch, x_example) * _grid(positions, x_steps),
            a_depth=_grid(sources, y_steps) * run(self.filters),
            b_depth=_grid(taps, strides(problem.kernel_shape)[:-2]) * run(self.filters),
            b_columns=run(self.channels, problem.filters),
        )


def _reach(phases: Sequence[Phase], outputs: int) -> tuple[int, int]:
    """How far the phases of one axis read before the first of the outputs, and after the last."""
    first = min((phase.sources[0] for phase in phases), default=0)
    end = max((phase.sources[-1] + len(phase.positions) for phase in phases), default=0)
    return -first, end - outputs


def _padding(shape: Ints, reach: Sequence[tuple[int, int]]) -> Padding:
    before, after = ((0, *(max(zeros, 0) for zeros in side), 0) for side in zip(*reach, strict=True))
    return Padding(shape, before, after)


def _range(numbers: Sequence[int]) -> range:
    """Evenly spaced numbers."""
    step = numbers[1] - numbers[0] if len(numbers) > 1 else 1
    return range(numbers[0], numbers[-1] + step, step)


def _grid(indices: Sequence[range], steps: Sequence[int]) -> Grid:
    start = sum(each.start * step for each, step in zip(indices, steps, strict=True))
    return Grid(list(map(len, indices)), [each.step * step for each, step in zip(indices, steps, strict=True)], start)
