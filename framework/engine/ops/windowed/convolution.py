"""Convolution, channels-last, over any number of spatial axes.

sum(y * convolve(x, kernel)) is linear in each of x, kernel and y. The three Ops here are its three derivatives, so each
one's gradients are the other two, to any order.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply, Constant
from pytensor.scalar import upcast
from pytensor.tensor.type import discrete_dtypes, integer_dtypes

from framework._support import arguments
from framework.engine.graph.tracing import Trace, static
from framework.engine.native import convolution as native
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.windowed import convolution_xla
from framework.engine.types import Tensor, Value
from framework.engine.windows import Ints, Padding, PerAxis, Problem, Sizes, Sliding


def convolve(
    x: Tensor, kernel: Tensor, *, stride: PerAxis = 1, padding: Padding = 0, dilation: PerAxis = 1, groups: int = 1
) -> Tensor:
    """Correlate (batch, *spatial, channels) with a kernel of (*spatial, channels // groups, filters)."""
    return Convolution(_sliding(x, stride, padding, dilation), groups)(x, kernel)


def convolve_transposed(
    y: Tensor,
    kernel: Tensor,
    sizes: Sequence[int | Tensor],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `convolve` for an input with the spatial `sizes`, given the output's gradient `y`."""
    return InputGradient(_sliding(y, stride, padding, dilation), groups)(y, kernel, *sizes)


def kernel_gradient(
    x: Tensor,
    y: Tensor,
    sizes: Sequence[int | Tensor],
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `convolve` for a kernel with the spatial `sizes`, given the output's gradient `y`."""
    return KernelGradient(_sliding(x, stride, padding, dilation), groups)(x, y, *sizes)


def spatial_rank(x: Tensor) -> int:
    ndim = T.as_tensor_variable(x).ndim
    if ndim < 3:
        raise ValueError(f"The input must be (batch, *spatial axes, channels), but it has only {ndim} axes.")
    return ndim - 2


def sizes_of(x: Tensor, axes: slice) -> list[int | Tensor]:
    """Some of the sizes of `x`: numbers where they are known, so that static shapes carry through gradients."""
    return [x.shape[axis] if size is None else size for axis, size in list(enumerate(x.type.shape))[axes]]


def size_inputs(sizes: Sequence[int | Tensor], rank: int) -> tuple[list[Tensor], Sizes]:
    """Sizes as inputs of a node, and those of them that are known."""
    scalars = [T.as_tensor_variable(size) for size in sizes]
    if len(scalars) != rank or any(size.ndim or size.dtype not in integer_dtypes for size in scalars):
        raise ValueError(f"sizes must be {rank} integers, one for each spatial axis, not {list(sizes)}.")
    return scalars, tuple(int(size.data) if isinstance(size, Constant) else None for size in scalars)


def traced_sizes(sizes: Sequence[Value]) -> Ints:
    return tuple(int(static(size)) for size in sizes)


def _sliding(x: Tensor, stride: PerAxis, padding: Padding, dilation: PerAxis) -> Sliding:
    return Sliding.of(spatial_rank(x), stride, padding, dilation)


def _factors(trace: Trace, inputs: Sequence[Value]) -> list[Value]:
    return [trace.factor(jnp.asarray(x)) for x in inputs[:2]]


class Bilinear(XlaOp):
    """Two of input, kernel and output in, the third out. Any further inputs are the third's spatial sizes."""

    __props__ = ("sliding", "groups")

    def __init__(self, sliding: Sliding, groups: int) -> None:
        self.sliding = sliding
        self.groups = arguments.count(groups, "groups")

    def __str__(self) -> str:
        return type(self).__name__

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]] | None:
        return None if isinstance(self, KernelGradient) else ([0], [0])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position < 2] for position in range(len(node.inputs))]

    def _operands(self, *pair: Tensor) -> list[Tensor]:
        operands = [T.as_tensor_variable(operand) for operand in pair]
        if any(operand.ndim != self.sliding.rank + 2 for operand in operands):
            raise ValueError(
                f"A convolution over {self.sliding.rank} spatial axes takes arrays of {self.sliding.rank + 2} axes, "
                f"not of {operands[0].ndim} and {operands[1].ndim}."
            )
        dtypes = [operand.dtype for operand in operands]
        dtype = upcast(*([dtype for dtype in dtypes if dtype not in discrete_dtypes] or dtypes))
        return [operand.astype(dtype) for operand in operands]

    def check(self, x: Sizes, kernel: Sizes, y: Sizes | None = None) -> Sizes:
        """The output's shape, after checking as much of the three as is known."""
        if x[-1] is not None and kernel[-2] is not None and x[-1] != kernel[-2] * self.groups:
            raise ValueError(
                f"The input {x} has {x[-1]} channels, but the kernel {kernel} in {self.groups} group(s) is for "
                f"{kernel[-2] * self.groups}. Channels are the last axis."
            )
        if any(size is not None and size % self.groups for size in (x[-1], kernel[-1])):
            raise ValueError(f"{self.groups} groups must divide both {x[-1]} channels and {kernel[-1]} filters.")
        shape = (x[0], *self.sliding.counts(x[1:-1], kernel[:-2]), kernel[-1])
        if y is not None and any(None not in pair and pair[0] != pair[1] for pair in zip(shape, y, strict=True)):
            raise ValueError(f"Convolving {x} with the kernel {kernel} gives {shape}, but the array given is {y}.")
        return shape

    def _lowering(self, trace: Trace, dtype: Any, x: Ints, kernel: Ints, y: Ints | None = None) -> Any:
        self.check(x, kernel, y)
        windows = self.sliding.over(x[1:-1], kernel[:-2], trace.devices)
        problem = Problem(windows, x[0], x[-1], kernel[-1], self.groups, dtype.name)
        if native.covers(problem, trace):
            return native.Handlers(problem)
        return convolution_xla.choose(problem, trace.platform)

    def _output(self, x: Tensor, kernel: Tensor) -> Tensor:
        return Convolution(self.sliding, self.groups)(x, kernel)

    def _input(self, y: Tensor, kernel: Tensor, like: Tensor) -> Tensor:
        return InputGradient(self.sliding, self.groups)(y, kernel, *sizes_of(like, slice(1, -1)))

    def _kernel(self, x: Tensor, y: Tensor, like: Tensor) -> Tensor:
        return KernelGradient(self.sliding, self.groups)(x, y, *sizes_of(like, slice(None, -2)))


class Convolution(Bilinear):
    stable_name = "convolution"

    def make_node(self, x: Tensor, kernel: Tensor) -> Apply:
        x, kernel = self._operands(x, kernel)
        return Apply(self, [x, kernel], [T.tensor(dtype=x.dtype, shape=self.check(x.type.shape, kernel.type.shape))])

    def shares(self, node: Apply) -> Shares:
        return Shares([0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, kernel = _factors(trace, inputs)
        return self._lowering(trace, x.dtype, x.shape, kernel.shape).output(x, kernel)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        (x, kernel), (y,) = inputs, cotangents
        return [self._input(y, kernel, x), self._kernel(x, y, kernel)]


class InputGradient(Bilinear):
    stable_name = "convolution_input_gradient"

    def make_node(self, y: Tensor, kernel: Tensor, *sizes: int | Tensor) -> Apply:
        y, kernel = self._operands(y, kernel)
        scalars, known = size_inputs(sizes, self.sliding.rank)
        per_group = kernel.type.shape[-2]
        shape = (y.type.shape[0], *known, per_group and per_group * self.groups)
        self.check(shape, kernel.type.shape, y.type.shape)
        return Apply(self, [y, kernel, *scalars], [T.tensor(dtype=y.dtype, shape=shape)])

    def shares(self, node: Apply) -> Shares:
        return Shares([0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        y, kernel = _factors(trace, inputs)
        shape = (len(y), *traced_sizes(inputs[2:]), kernel.shape[-2] * self.groups)
        return self._lowering(trace, y.dtype, shape, kernel.shape, y.shape).input_gradient(y, kernel)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        (y, kernel, *sizes), (x,) = inputs, cotangents
        return [self._output(x, kernel), self._kernel(x, y, kernel), *(DisconnectedType()() for _ in sizes)]


class KernelGradient(Bilinear):
    stable_name = "convolution_kernel_gradient"

    def make_node(self, x: Tensor, y: Tensor, *sizes: int | Tensor) -> Apply:
        x, y = self._operands(x, y)
        scalars, known = size_inputs(sizes, self.sliding.rank)
        channels = x.type.shape[-1]
        shape = (*known, channels and channels // self.groups, y.type.shape[-1])
        self.check(x.type.shape, shape, y.type.shape)
        return Apply(self, [x, y, *scalars], [T.tensor(dtype=x.dtype, shape=shape)])

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1], summed=[0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, y = _factors(trace, inputs)
        shape = (*traced_sizes(inputs[2:]), x.shape[-1] // self.groups, y.shape[-1])
        return self._lowering(trace, x.dtype, x.shape, shape, y.shape).kernel_gradient(x, y)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        (x, y, *sizes), (kernel,) = inputs, cotangents
        return [self._input(y, kernel, x), self._output(x, kernel), *(DisconnectedType()() for _ in sizes)]
