"""Convolution and its two gradients by oneDNN."""

import jax
import numpy as np

from framework.engine.compile.tracing import Trace
from framework.engine.native import library
from framework.engine.windows import Problem


def covers(problem: Problem, trace: Trace) -> bool:
    windows = problem.windows
    spans = (np.array(windows.kernel) - 1) * windows.dilation + 1
    # oneDNN has only slow reference code for windows that hold nothing but padding.
    touching = (np.max(windows.padding, axis=1) < spans).all()
    arrays = [jax.ShapeDtypeStruct(shape, problem.dtype) for shape in (problem.input_shape, problem.kernel_shape)]
    return len(spans) <= 3 and bool(touching) and library.usable("convolution", trace, *arrays)


class Handlers:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def output(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return self._call("output", self.problem.output_shape, x, kernel)

    def input_gradient(self, y: jax.Array, kernel: jax.Array) -> jax.Array:
        return self._call("input_gradient", self.problem.input_shape, y, kernel)

    def kernel_gradient(self, x: jax.Array, y: jax.Array) -> jax.Array:
        return self._call("kernel_gradient", self.problem.kernel_shape, x, y)

    def _call(self, handler: str, shape: tuple[int, ...], *arrays: jax.Array) -> jax.Array:
        windows = self.problem.windows
        geometry = np.concatenate([windows.stride, np.subtract(windows.dilation, 1), *np.transpose(windows.padding)])
        return library.call("convolution", handler, [shape], *arrays, geometry=geometry)[0]
