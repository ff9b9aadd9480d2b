"""Convolution and its two gradients in plain XLA.

On a GPU they are XLA's own, which call cuDNN. On a CPU its own gradients are many times slower inside a loop,
so they become forward convolutions or matrix products over patches.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import jax
import jax.numpy as jnp

from framework._support.limits import cores
from framework.engine.ops.windowed.patches import examples_inward, overlap_add, patches, taps
from framework.engine.windows import Problem

# Patches are as many times the input's size as the kernel has taps, so a batch is taken in pieces that the caches hold.
PIECE_BYTES = (2 << 20) * max(cores(), 2)
# Where the patches of a single example are larger than this, memory matters more than speed.
EXAMPLE_BYTES = 512 << 20


class Native:
    """XLA's own convolution and its transposes."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def output(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        windows, last = self.problem.windows, x.ndim - 1
        image = (0, last, *range(1, last))
        layout = jax.lax.ConvDimensionNumbers(image, (last, last - 1, *range(last - 1)), image)
        return jax.lax.conv_general_dilated(
            x, kernel, windows.stride, windows.padding, None, windows.dilation, layout, self.problem.groups
        )

    def input_gradient(self, y: jax.Array, kernel: jax.Array) -> jax.Array:
        x = jax.ShapeDtypeStruct(self.problem.input_shape, y.dtype)
        return jax.linear_transpose(lambda x: self.output(x, kernel), x)(y)[0]

    def kernel_gradient(self, x: jax.Array, y: jax.Array) -> jax.Array:
        kernel = jax.ShapeDtypeStruct(self.problem.kernel_shape, y.dtype)
        return jax.linear_transpose(lambda kernel: self.output(x, kernel), kernel)(y)[0]


class Products:
    """Matrix products over patches, and XLA's own forward convolution where that is faster."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.windows = problem.windows
        most = problem.batch if self.windows.divided else max(PIECE_BYTES // max(problem.example_bytes, 1), 1)
        # A size that divides the batch leaves no remainder to compile.
        self.piece = next((size for size in range(most, most // 2, -1) if problem.batch % size == 0), most)
        if problem.batch <= most:
            self.piece = problem.batch
        # Patches pay where each is used for many filters, or is short.
        self.patches_pay = problem.channels <= 4 * problem.groups or problem.filters >= 64 * problem.groups

    def output(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        problem = self.problem
        if problem.channels == problem.groups > 1:
            return _depthwise(problem, x, kernel)
        if not self.patches_pay:
            return Native(problem).output(x, kernel)

        def piece(x: jax.Array) -> jax.Array:
            y = self._join(self._patches(x) @ self._kernel(kernel), 1)
            return y.reshape(len(x), *problem.output_shape[1:])

        return self._map(piece, x)

    def input_gradient(self, y: jax.Array, kernel: jax.Array) -> jax.Array:
        problem, windows = self.problem, self.windows
        # The reversed convolution also multiplies the zeros around `y`, so `y` should be nearly as large as the input.
        dense = set(windows.stride) == {1} and 3 * prod(windows.counts) > 2 * prod(windows.sizes)
        if dense and (problem.channels > 4 * problem.groups or problem.filters == problem.groups > 1):
            return _reversed_convolution(problem, y, kernel)

        def piece(y: jax.Array) -> jax.Array:
            values = self._join(self._outputs(y) @ self._kernel(kernel).mT, windows.taps)
            return overlap_add(values.reshape(len(y), prod(windows.counts), windows.taps, problem.channels), windows)

        return self._map(piece, y)

    def kernel_gradient(self, x: jax.Array, y: jax.Array) -> jax.Array:
        problem, windows = self.problem, self.windows
        dense = set(windows.stride) == {1} and windows.taps > 1 and problem.groups == 1
        # The examples become channels, and XLA's convolution is slow on very few of those.
        if dense and not self.patches_pay and not windows.divided and problem.batch >= 4:
            return _convolution_over_examples(problem, x, y)

        def piece(x: jax.Array, y: jax.Array) -> jax.Array:
            # Transposed, so that the long side of the product is its columns, which XLA vectorizes.
            left, right = self._outputs(y), self._patches(x)
            rows, groups = [left.ndim - 2], list(range(left.ndim - 2))
            gradient = jax.lax.dot_general(left, right, ((rows, rows), (groups, groups)))
            return self._join(gradient.mT, 1).reshape(problem.kernel_shape)

        if len(x) <= self.piece:
            return piece(x, y)
        (xs, x_rest), (ys, y_rest) = self._split(x), self._split(y)
        return jax.lax.scan(lambda total, pair: (total + piece(*pair), None), piece(x_rest, y_rest), (xs, ys))[0]

    def _patches(self, x: jax.Array) -> jax.Array:
        return self._matrices(patches(x, self.windows), self.windows.taps, self.problem.channels)

    def _kernel(self, kernel: jax.Array) -> jax.Array:
        return self._matrices(kernel, 1, self.problem.filters)

    def _outputs(self, y: jax.Array) -> jax.Array:
        return self._matrices(y, 1, self.problem.filters)

    def _matrices(self, values: jax.Array, blocks: int, width: int) -> jax.Array:
        """(..., blocks, width) as a matrix for each group, whose columns are its share of `width` in each block."""
        groups = self.problem.groups
        split = values.reshape(-1, blocks, groups, width // groups)
        return jnp.moveaxis(split, 2, 0).reshape(*[groups] * (groups > 1), len(split), blocks * width // groups)

    def _join(self, matrices: jax.Array, blocks: int) -> jax.Array:
        """Undo `_matrices`, but for a reshape."""
        rows, columns = matrices.shape[-2:]
        return jnp.moveaxis(matrices.reshape(self.problem.groups, rows, blocks, columns // blocks), 0, 2)

    def _map(self, piece: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
        if len(values) <= self.piece:
            return piece(values)
        pieces, rest = self._split(values)
        mapped = jax.lax.map(piece, pieces)
        return jnp.concatenate([mapped.reshape(-1, *mapped.shape[2:]), piece(rest)])

    def _split(self, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        whole = len(values) - len(values) % self.piece
        return values[:whole].reshape(-1, self.piece, *values.shape[1:]), values[whole:]


def _depthwise(problem: Problem, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """One channel in each group: a weighted sum of shifted inputs, which XLA fuses into one pass."""
    weights = kernel.reshape(problem.windows.taps, problem.groups, problem.filters // problem.groups)
    terms = [tap[..., None] * weight for tap, weight in zip(taps(x, problem.windows), weights, strict=True)]
    return sum(terms[1:], terms[0]).reshape(problem.output_shape)


def _reversed_convolution(problem: Problem, y: jax.Array, kernel: jax.Array) -> jax.Array:
    """At stride 1 the input's gradient is a convolution too: the kernel flipped, its inputs and filters swapped."""
    windows, groups = problem.windows, problem.groups
    kernel = kernel.reshape(windows.taps, problem.channels // groups, groups, problem.filters // groups)
    kernel = kernel[::-1].swapaxes(1, 3).reshape(*windows.kernel, problem.filters // groups, problem.channels)
    axes = zip(windows.kernel, windows.dilation, windows.padding, strict=True)
    padding = tuple(((size - 1) * step - before, (size - 1) * step - after) for size, step, (before, after) in axes)
    windows = replace(windows, sizes=windows.counts, counts=windows.sizes, padding=padding)
    reverse = replace(problem, windows=windows, channels=problem.filters, filters=problem.channels)
    return _depthwise(reverse, y, kernel) if reverse.channels == groups > 1 else Native(reverse).output(y, kernel)


def _convolution_over_examples(problem: Problem, x: jax.Array, y: jax.Array) -> jax.Array:
    """The kernel's gradient as a convolution: `y` slides over each channel of `x`, summing over the examples."""
    old = problem.windows
    windows = replace(old, kernel=old.counts, counts=old.kernel, stride=old.dilation, dilation=old.stride)
    swapped = replace(problem, windows=windows, batch=problem.channels, channels=problem.batch)
    return jnp.moveaxis(Native(swapped).output(x.swapaxes(0, -1), examples_inward(y)), 0, -2)


def choose(problem: Problem, platform: str) -> Native | Products:
    return Products(problem) if platform == "cpu" and problem.example_bytes <= EXAMPLE_BYTES else Native(problem)
