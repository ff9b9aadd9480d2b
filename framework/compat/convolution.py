"""Theano's convolutions (channels first, kernels flipped) on the engine's (channels last, not flipped)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from framework.compat.broadcasting import patternbroadcast, unbroadcast
from framework.compat.missing import explain
from framework.engine import Tensor, convolve, convolve_transposed, kernel_gradient

__all__ = [
    *("bilinear_upsampling", "causal_conv1d", "conv2d", "conv2d_grad_wrt_inputs", "conv2d_grad_wrt_weights"),
    *("conv2d_transpose", "conv3d", "conv3d_grad_wrt_inputs", "conv3d_grad_wrt_weights", "get_conv_output_shape"),
    *("get_conv_shape_1axis", "separable_conv2d", "bilinear_kernel_1D", "bilinear_kernel_2D"),
    "get_conv_gradinputs_shape",
]

Shape = Sequence[Any] | None
# These tuned the C code of Theano 0.7.
_TUNING = {"unroll_batch", "unroll_kern", "unroll_patch", "verbose", "version", "direction_hint", "openmp"}


@dataclass(frozen=True)
class Convolution:
    """The options that a convolution and its two gradients share, in the order that Theano's Ops took them."""

    rank: int
    imshp: Shape = None
    kshp: Shape = None
    border_mode: Any = "valid"
    subsample: Sequence[int] | None = None
    filter_flip: bool = True
    filter_dilation: Sequence[int] | None = None
    num_groups: int = 1
    unshared: bool = False

    def forward(self, images: Any, filters: Any) -> Tensor:
        x = self._channels_last(images, self.imshp)
        y = pt.moveaxis(convolve(x, self._kernel(filters), **self._options()), -1, 1)
        leading = [pt.as_tensor_variable(value).broadcastable[0] for value in (images, filters)]
        return patternbroadcast(y, leading + [False] * self.rank)

    def to_inputs(self, filters: Any, output_grad: Any, sizes: Any) -> Tensor:
        y = self._channels_last(output_grad)
        return pt.moveaxis(convolve_transposed(y, self._kernel(filters), self._sizes(sizes), **self._options()), -1, 1)

    def to_weights(self, images: Any, output_grad: Any, sizes: Any) -> Tensor:
        x, y = self._channels_last(images, self.imshp), self._channels_last(output_grad)
        kernel = self._flipped(kernel_gradient(x, y, self._sizes(sizes), **self._options()))
        return kernel.transpose([self.rank + 1, self.rank, *range(self.rank)])

    def _checked(self, value: Any, shape: Shape) -> Tensor:
        value = pt.as_tensor_variable(value)
        if value.ndim != self.rank + 2:
            raise TypeError(f"A {self.rank}-d convolution takes {self.rank + 2}-d tensors; {value} is {value.ndim}-d.")
        value = unbroadcast(value, *range(value.ndim))  # Its gradient restores the pattern, which `scan` insists on.
        if shape is None:
            return value
        return pt.specify_shape(value, [int(size) if isinstance(size, int | np.integer) else None for size in shape])

    def _channels_last(self, images: Any, shape: Shape = None) -> Tensor:
        return pt.moveaxis(self._checked(images, shape), 1, -1)

    def _kernel(self, filters: Any) -> Tensor:
        return self._flipped(self._checked(filters, self.kshp).transpose([*range(2, self.rank + 2), 1, 0]))

    def _flipped(self, kernel: Tensor) -> Tensor:
        return kernel[(slice(None, None, -1),) * self.rank] if self.filter_flip else kernel

    def _sizes(self, shape: Any) -> list[Any]:
        sizes = [shape[axis] for axis in range(-self.rank, 0)]
        if any(size is None for size in sizes):
            raise ValueError(f"The last {self.rank} sizes of the result are needed, but its shape is given as {shape}.")
        return sizes

    def _options(self) -> dict[str, Any]:
        if self.unshared:
            raise NotImplementedError("unshared=True is not provided. Use images2neibs and batched_dot.")
        padding = self.border_mode
        if isinstance(padding, str) and padding not in ("valid", "full", "half"):
            raise ValueError(f'border_mode must be "valid", "full", "half", an integer or a tuple, not {padding!r}.')
        return {
            "padding": padding if isinstance(padding, str) else whole_numbers(padding, "border_mode"),
            "stride": 1 if self.subsample is None else whole_numbers(self.subsample, "subsample"),
            "dilation": 1 if self.filter_dilation is None else whole_numbers(self.filter_dilation, "filter_dilation"),
            "groups": int(self.num_groups),
        }


def whole_numbers(value: Any, what: str) -> Any:
    """Python ints, in tuples if nested, from the arrays, constants and floats that Python 2's division left whole."""
    if isinstance(value, pt.TensorVariable):
        if not isinstance(value, pt.TensorConstant):
            raise NotImplementedError(f"{what} must be numbers, not the symbolic {value}: XLA compiles it in.")
        value = value.data
    if isinstance(value, list | tuple) or np.ndim(value):
        return tuple(whole_numbers(item, what) for item in value)
    if value != int(value):
        raise ValueError(f"{what} must be whole numbers, not {value}. Python 2's `/` between integers is now `//`.")
    return int(value)


def _convolve(rank: int, input: Any, filters: Any, *options: Any, **named: Any) -> Tensor:
    return _configured(rank, *options, **named).forward(input, filters)


def _configured(
    rank: int, input_shape: Shape = None, filter_shape: Shape = None, *rest: Any, **named: Any
) -> Convolution:
    return Convolution(rank, input_shape, filter_shape, *rest, **named)


def _grad_wrt_inputs(rank: int, output_grad: Any, filters: Any, input_shape: Any, *rest: Any, **named: Any) -> Tensor:
    return _configured(rank, None, *rest, **named).to_inputs(filters, output_grad, input_shape)


def _grad_wrt_weights(
    rank: int, input: Any, output_grad: Any, filter_shape: Any, input_shape: Shape = None, *rest: Any, **named: Any
) -> Tensor:
    return _configured(rank, input_shape, None, *rest, **named).to_weights(input, output_grad, filter_shape)


def _as_op(method: Callable[..., Tensor], rank: int, *options: Any, **named: Any) -> Callable[..., Tensor]:
    """Libraries made an abstract Op and then called it: `AbstractConv2d(imshp, kshp, ...)(x, w)`."""
    return partial(method, Convolution(rank, *options, **named))


AbstractConv2d = partial(_as_op, Convolution.forward, 2)
AbstractConv2d_gradInputs = partial(_as_op, Convolution.to_inputs, 2)
AbstractConv2d_gradWeights = partial(_as_op, Convolution.to_weights, 2)
AbstractConv3d = partial(_as_op, Convolution.forward, 3)
AbstractConv3d_gradInputs = partial(_as_op, Convolution.to_inputs, 3)
AbstractConv3d_gradWeights = partial(_as_op, Convolution.to_weights, 3)
conv3d = partial(_convolve, 3)
conv2d_grad_wrt_inputs = partial(_grad_wrt_inputs, 2)
conv3d_grad_wrt_inputs = partial(_grad_wrt_inputs, 3)
conv2d_grad_wrt_weights = partial(_grad_wrt_weights, 2)
conv3d_grad_wrt_weights = partial(_grad_wrt_weights, 3)


def conv2d(
    input: Any,
    filters: Any,
    input_shape: Shape = None,
    filter_shape: Shape = None,
    border_mode: Any = "valid",
    subsample: Sequence[int] = (1, 1),
    filter_flip: bool = True,
    image_shape: Shape = None,
    filter_dilation: Sequence[int] = (1, 1),
    num_groups: int = 1,
    unshared: bool = False,
    **tuning: Any,
) -> Tensor:
    """Convolve (batch, channels, rows, columns) with (filters, channels, rows, columns)."""
    if unknown := sorted(tuning.keys() - _TUNING):
        raise TypeError(f"conv2d does not take {', '.join(unknown)}.")
    if input_shape is not None and image_shape is not None:
        raise ValueError("conv2d takes input_shape or its old name image_shape, not both.")
    shape = image_shape if input_shape is None else input_shape
    options = (border_mode, subsample, filter_flip, filter_dilation, num_groups, unshared)
    return Convolution(2, shape, filter_shape, *options).forward(input, filters)


first_conv2d = conv2d  # A layer that the first release pickled may hold the function under this name.


def conv2d_transpose(
    input: Any,
    filters: Any,
    output_shape: Any,
    filter_shape: Shape = None,
    border_mode: Any = "valid",
    input_dilation: Sequence[int] = (1, 1),
    *rest: Any,
    **named: Any,
) -> Tensor:
    return _grad_wrt_inputs(2, input, filters, output_shape, filter_shape, border_mode, input_dilation, *rest, **named)


def separable_conv2d(
    input: Any,
    depthwise_filters: Any,
    pointwise_filters: Any,
    num_channels: int,
    input_shape: Shape = None,
    depthwise_filter_shape: Shape = None,
    pointwise_filter_shape: Shape = None,
    *rest: Any,
    **named: Any,
) -> Tensor:
    depthwise = replace(Convolution(2, input_shape, depthwise_filter_shape, *rest, **named), num_groups=num_channels)
    return conv2d(depthwise.forward(input, depthwise_filters), pointwise_filters, None, pointwise_filter_shape)


def causal_conv1d(
    input: Any,
    filters: Any,
    filter_shape: Sequence[int],
    input_shape: Shape = None,
    subsample: int = 1,
    filter_flip: bool = True,
    filter_dilation: int = 1,
    *rest: Any,
    **named: Any,
) -> Tensor:
    padding = [(filter_dilation * (filter_shape[2] - 1), 0)]
    options: tuple[Any, ...] = (padding, [subsample], filter_flip, [filter_dilation], *rest)
    return Convolution(1, input_shape, filter_shape, *options, **named).forward(input, filters)


def signal_conv2d(
    input: Any, filters: Any, image_shape: Shape = None, filter_shape: Shape = None, *rest: Any, **named: Any
) -> Tensor:
    """`theano.tensor.signal.conv.conv2d`: each of one or several images with each of one or several filters."""
    images, kernels = (pt.atleast_3d(value)[:, None] for value in (input, filters))
    result = conv2d(images, kernels, None, None, *rest, **named)
    return result[0 if input.ndim == 2 else slice(None), 0 if filters.ndim == 2 else slice(None)]


def time_first_conv3d(
    signals: Any, filters: Any, signals_shape: Shape = None, filters_shape: Shape = None, border_mode: Any = "valid"
) -> Tensor:
    """`theano.tensor.nnet.conv3d2d.conv3d`, on (batch, time, channels, rows, columns)."""
    return conv3d(pt.swapaxes(signals, 1, 2), pt.swapaxes(filters, 1, 2), border_mode=border_mode).swapaxes(1, 2)


def bilinear_upsampling(
    input: Any, ratio: int, *, batch_size: Any = None, num_input_channels: Any = None, use_1D_kernel: bool = True
) -> Tensor:
    """Enlarge by a whole ratio, repeating the edges."""
    x = pt.as_tensor_variable(input)
    for axis in (2, 3):
        position = pt.arange(x.shape[axis] * ratio) - (ratio - 1) // 2
        share = pt.shape_padright((position % ratio / ratio).astype(pytensor.config.floatX), 3 - axis)
        below, above = (x.take(pt.clip(position // ratio + step, 0, x.shape[axis] - 1), axis) for step in (0, 1))
        x = (1 - share) * below + share * above
    return x


def bilinear_kernel_1D(ratio: Any, normalize: bool = True) -> Tensor:
    peak = pt.cast(ratio, pytensor.config.floatX)
    kernel = peak - abs(pt.arange(1 - ratio, ratio)).astype(peak.dtype)
    return kernel / peak if normalize else kernel


def bilinear_kernel_2D(ratio: Any, normalize: bool = True) -> Tensor:
    kernel = bilinear_kernel_1D(ratio, normalize)
    return kernel[:, None] * kernel


def get_conv_shape_1axis(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Any, dilation: Any = 1
) -> Any:
    if any(value is None for value in (image_shape, kernel_shape, border_mode, subsample, dilation)):
        return None
    reach = (kernel_shape - 1) * dilation + 1
    if isinstance(border_mode, str):
        border_mode = {"valid": 0, "half": reach // 2, "full": reach - 1}[border_mode]
    padding = sum(border_mode) if isinstance(border_mode, tuple) else 2 * border_mode
    return (image_shape + padding - reach) // subsample + 1


def get_conv_output_shape(
    image_shape: Any, kernel_shape: Any, border_mode: Any, subsample: Sequence[int], filter_dilation: Shape = None
) -> tuple[Any, ...]:
    rank = len(subsample)
    modes = border_mode if isinstance(border_mode, tuple) else [border_mode] * rank
    sizes = (
        get_conv_shape_1axis(image_shape[axis], kernel_shape[axis], modes[axis], subsample[axis], dilation)
        for axis, dilation in zip(range(-rank, 0), filter_dilation or [1] * rank, strict=True)
    )
    return (image_shape[0], kernel_shape[0], *sizes)


class ConvOp:
    """Theano's first convolution. Libraries asked it for the shape of a result."""

    def __init__(self, *arguments: Any, **named: Any) -> None:
        raise NotImplementedError(explain("the Op theano.tensor.nnet.conv.ConvOp"))

    @staticmethod
    def getOutputShape(inshp: Any, kshp: Any, stride: Any = (1, 1), mode: str = "valid") -> tuple[Any, ...]:
        return get_conv_output_shape((None, None, *inshp), (None, None, *kshp), mode, stride)[2:]


def channels_last_conv3d(V: Any, W: Any, b: Any, d: Any) -> Tensor:
    """`Conv3D.conv3D`: videos (batch, rows, columns, time, channels), filters laid out alike, a bias and strides."""
    return convolve(V, pt.moveaxis(W, 0, -1), stride=whole_numbers(d, "d")) + b


def get_conv_gradinputs_shape(
    kernel_shape: Any,
    top_shape: Any,
    border_mode: Any,
    subsample: Sequence[int],
    filter_dilation: Shape = None,
    num_groups: int = 1,
) -> tuple[Any, ...]:
    """The shape of the images that give `top_shape`. A stride leaves a size open, which is then None."""
    rank = len(subsample)
    growths = get_conv_output_shape([0] * (rank + 2), kernel_shape, border_mode, [1] * rank, filter_dilation)[2:]
    sizes = (
        None if top is None or growth is None or stride != 1 else top - growth
        for top, growth, stride in zip(top_shape[2:], growths, subsample, strict=True)
    )
    return (top_shape[0], None if kernel_shape[1] is None else kernel_shape[1] * num_groups, *sizes)
