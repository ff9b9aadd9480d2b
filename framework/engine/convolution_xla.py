"""Convolution and its two gradients in plain XLA.

On a GPU they are XLA's own, which call cuDNN. On a CPU its own gradients are many times slower inside a loop,
so all three become matrix products over patches. XLA shares the patches between the output and the kernel's gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import jax
import jax.numpy as jnp

from framework.engine.patches import overlap_add, patches
from framework.engine.windows import Windows

# Patches are as many times the input's size as the kernel has taps, so a large batch is taken in pieces.
PIECE_BYTES = 64 << 20
# Where the patches of a single example are larger than this, memory matters more than speed.
EXAMPLE_BYTES = 512 << 20


@dataclass(frozen=True)
class Problem:
    """One convolution with every size known."""

    windows: Windows
    batch: int
    channels: int
    filters: int
    groups: int
    dtype: str

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch, *self.windows.sizes, self.channels)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return (*self.windows.kernel, self.channels // self.groups, self.filters)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, *self.windows.counts, self.filters)

    @property
    def example_bytes(self) -> int:
        return prod(self.windows.counts) * self.windows.taps * self.channels * jnp.dtype(self.dtype).itemsize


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
    """Matrix products over patches. In the subscripts: b(atch), w(indow), t(ap), g(roup), c(hannel), f(ilter)."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.windows = problem.windows
        self.piece = max(PIECE_BYTES // max(problem.example_bytes, 1), 1)

    def output(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        def piece(x: jax.Array) -> jax.Array:
            y = self._product("bwtgc,tcgf->bwgf", self._patches(x), self._kernel(kernel))
            return y.reshape(len(x), *self.problem.output_shape[1:])

        return self._map(piece, x)

    def input_gradient(self, y: jax.Array, kernel: jax.Array) -> jax.Array:
        def piece(y: jax.Array) -> jax.Array:
            taps = self._product("bwgf,tcgf->bwtgc", self._outputs(y), self._kernel(kernel))
            return overlap_add(taps.reshape(*taps.shape[:3], self.problem.channels), self.windows)

        return self._map(piece, y)

    def kernel_gradient(self, x: jax.Array, y: jax.Array) -> jax.Array:
        def piece(x: jax.Array, y: jax.Array) -> jax.Array:
            gradient = self._product("bwtgc,bwgf->tcgf", self._patches(x), self._outputs(y))
            return gradient.reshape(self.problem.kernel_shape)

        if len(x) <= self.piece:
            return piece(x, y)
        (xs, x_rest), (ys, y_rest) = self._split(x), self._split(y)
        return jax.lax.scan(lambda total, pair: (total + piece(*pair), None), piece(x_rest, y_rest), (xs, ys))[0]

    def _patches(self, x: jax.Array) -> jax.Array:
        return self._grouped(patches(x, self.windows))

    def _kernel(self, kernel: jax.Array) -> jax.Array:
        return self._grouped(kernel.reshape(self.windows.taps, *kernel.shape[-2:]))

    def _outputs(self, y: jax.Array) -> jax.Array:
        return self._grouped(y.reshape(len(y), prod(self.windows.counts), self.problem.filters))

    def _grouped(self, values: jax.Array) -> jax.Array:
        return values.reshape(*values.shape[:-1], self.problem.groups, values.shape[-1] // self.problem.groups)

    def _product(self, subscripts: str, left: jax.Array, right: jax.Array) -> jax.Array:
        return jnp.einsum(subscripts, left, right)

    def _map(self, piece: Callable[[jax.Array], jax.Array], values: jax.Array) -> jax.Array:
        if len(values) <= self.piece:
            return piece(values)
        pieces, rest = self._split(values)
        mapped = jax.lax.map(piece, pieces)
        return jnp.concatenate([mapped.reshape(-1, *mapped.shape[2:]), piece(rest)])

    def _split(self, values: jax.Array) -> tuple[jax.Array, jax.Array]:
        whole = len(values) - len(values) % self.piece
        return values[:whole].reshape(-1, self.piece, *values.shape[1:]), values[whole:]


def choose(problem: Problem, platform: str) -> Native | Products:
    return Products(problem) if platform == "cpu" and problem.example_bytes <= EXAMPLE_BYTES else Native(problem)
