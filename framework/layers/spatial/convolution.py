"""Convolution layers. Inputs are channels-last, and kernels are (*kernel_size, channels // groups, filters)."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Convolution, InputGradient, Padding, PerAxis, Sliding, Tensor, convolve, per_axis, sizes_of
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.tree import describe
from framework.layers.dense import GLOROT, Init
from framework.layers.quantized import Quantized, Widened
from framework.layers.spatial.base import Lengthening, Spatial, Temporal


class _Conv(Spatial):
    quantized: Quantized | None = None
    W: Any = Widened(output_axis=-1)

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        activation: ActivationLike = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = "valid",
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        W: Init = GLOROT,
        b: Init = 0.0,
    ) -> None:
        name = type(self).__name__
        self.filters = count(filters, f"{name}: filters")
        self.kernel_size = per_axis(kernel_size, self._rank, f"{name}: kernel_size")
        self.activation = resolve(activation)
        self.groups = count(groups, f"{name}: groups")
        if filters % groups:
            raise ValueError(f"{name}: groups ({groups}) must divide filters ({filters}).")
        self._sliding = Sliding.of(self._rank, stride, padding, dilation)
        self._initial = SimpleNamespace(W=W, b=b if bias else None)

    def build(self, x: Tensor) -> None:
        """Make `W` and `b`.

        Args:
            x: The first input, whose last size is the number of channels.
        """
        channels = self._checked(x).type.shape[-1]
        if channels is not None and channels % self.groups:
            raise ValueError(f"{describe(self)}: groups ({self.groups}) must divide the input's {channels} channels.")
        inputs = channels and channels // self.groups
        self.W = self.add_param((*self.kernel_size, inputs, self.filters), self._initial.W)
        self.b = None if self._initial.b is None else self.add_param(self.filters, self._initial.b)

    def forward(self, x: Tensor) -> Tensor:
        """Convolve `x` with the kernel, add the bias and apply the activation.

        Args:
            x: (batch, *spatial axes, channels). Integers are cast to the layer's dtype.

        Returns:
            (batch, *spatial axes, filters).
        """
        x = self._checked(x)
        # A hand-made shared variable does not know its shape, and the output's follows from it.
        kernel = T.specify_shape(self.W, (*self.kernel_size, None, self.filters))
        y = self._convolve(x, kernel)
        return self.activation(y if self.b is None else y + self.b)

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return Convolution(self._sliding, self.groups)(x, kernel)


class Conv1D(Temporal, _Conv):
    """A convolution over the time axis of (batch, time, channels), with the formula of `Conv2D`.

    With `padding="causal"`, no output depends on a later step. `W` is (kernel_size, channels // groups, filters).

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size: one integer, or one for each spatial axis.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        stride: The step between windows: one integer, or one for each spatial axis.
        padding: The zeros around the input: "valid" (none), "same" (for ceil(size / stride) outputs), "half", "full",
            "causal", an integer, or for each axis an integer or a pair (before, after).
        dilation: The step between the kernel's taps: one integer, or one for each spatial axis.
        groups: The number of runs that channels and filters are cut into. Each run is convolved alone.
        bias: Whether to add the bias `b`.
        W: The initial kernel: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> Conv1D(8, 3, padding="causal", dilation=4)(T.tensor3(shape=(None, 50, 2))).type.shape
    (None, 50, 8)
    """

    def _window(self) -> tuple[int, Sliding]:
        return self.kernel_size[0], self._sliding


class Conv2D(_Conv):
    """A convolution over images of the shape (batch, height, width, channels).

    y[i] = activation(b + Σ x[i·stride + k·dilation] W[k]) over the taps k, so the kernel is not flipped. `W` is
    (*kernel_size, channels // groups, filters).

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size: one integer, or one for each spatial axis.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        stride: The step between windows: one integer, or one for each spatial axis.
        padding: The zeros around the input: "valid" (none), "same" (for ceil(size / stride) outputs), "half", "full",
            "causal", an integer, or for each axis an integer or a pair (before, after).
        dilation: The step between the kernel's taps: one integer, or one for each spatial axis.
        groups: The number of runs that channels and filters are cut into. Each run is convolved alone.
        bias: Whether to add the bias `b`.
        W: The initial kernel: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> Conv2D(16, 3, "relu", stride=2, padding="same")(T.tensor4(shape=(None, 28, 28, 1))).type.shape
    (None, 14, 14, 16)
    """

    _rank = 2


class Conv3D(_Conv):
    """A convolution over (batch, depth, height, width, channels), with the formula of `Conv2D`.

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size: one integer, or three. `W` is (*kernel_size, channels // groups, filters).
        activation: As for `Conv2D`.
        stride: The step between windows: one integer, or three.
        padding: As for `Conv2D`.
        dilation: The step between the kernel's taps: one integer, or three.
        groups: As for `Conv2D`.
        bias: Whether to add the bias `b`.
        W: The initial kernel, as for `Conv2D`.
        b: The initial bias.

    >>> Conv3D(8, 3, stride=(1, 2, 2), padding="same")(T.tensor5(shape=(None, 6, 16, 16, 1))).type.shape
    (None, 6, 8, 8, 8)
    """

    _rank = 3


class _ConvTranspose(_Conv):
    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        activation: ActivationLike = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = "valid",
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        W: Init = GLOROT,
        b: Init = 0.0,
    ) -> None:
        super().__init__(filters, kernel_size, activation, groups=groups, bias=bias, W=W, b=b)
        self._sliding = Sliding.of(self._rank, stride, padding, dilation)
        what = f"{type(self).__name__}: output_padding"
        self._extra = per_axis(output_padding, self._rank, what, least=0)
        if padding == "same" and any(self._extra):
            raise ValueError(f"{what} cannot go with padding='same', which always gives size * stride outputs.")
        if any(extra >= step for extra, step in zip(self._extra, self._sliding.stride, strict=True)):
            raise ValueError(f"{what} ({output_padding}) must be less than stride ({stride}).")

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        # The Op takes the kernel of the convolution that goes the other way.
        inputs, per_group = sizes_of(kernel, slice(None))[-2], self.filters // self.groups
        kernel = kernel.reshape((*self.kernel_size, inputs, self.groups, per_group)).swapaxes(-1, -3)
        kernel = kernel.reshape((*self.kernel_size, per_group, self.groups * inputs))
        sizes = [self._output_size(axis, size) for axis, size in enumerate(sizes_of(x, slice(1, -1)))]
        return InputGradient(self._sliding, self.groups)(x, kernel, *sizes)

    def _output_size(self, axis: int, size: int | Tensor) -> int | Tensor:
        sliding, extent = self._sliding, self.kernel_size[axis]
        if sliding.padding == "same":
            return size * sliding.stride[axis]
        cropped = sum(sliding.margins(axis, 1, extent))
        return (size - 1) * sliding.stride[axis] + sliding.span(axis, extent) - cropped + self._extra[axis]


class ConvTranspose1D(Lengthening, _ConvTranspose):
    """The transpose of `Conv1D`, for (batch, time, channels). `ConvTranspose2D` gives the formula and the sizes.

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size: one integer, or one for each spatial axis.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        stride: The step in the output between neighbouring inputs.
        padding: What is cropped from the output, in any form that `Conv1D` takes.
        output_padding: How many entries to add at the end of each axis. It must be less than `stride`.
        dilation: The step between the kernel's taps: one integer, or one for each spatial axis.
        groups: The number of runs that channels and filters are cut into. Each run is convolved alone.
        bias: Whether to add the bias `b`.
        W: The initial kernel: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> ConvTranspose1D(4, 3, stride=2)(T.tensor3(shape=(None, 5, 2))).type.shape
    (None, 11, 4)
    """

    def _spread(self) -> tuple[int, int]:
        return self._sliding.stride[0], self._output_size(0, 0)


class ConvTranspose2D(_ConvTranspose):
    """The transpose of `Conv2D` with the same arguments: input i adds x[i] W[k] to output i·stride + k·dilation.

    An axis of n becomes n·stride with `padding="same"`, and otherwise (n - 1)·stride + (kernel_size - 1)·dilation + 1 -
    padding on both sides + output_padding. `W` is (*kernel_size, channels // groups, filters), as in `Conv2D`. See
    Dumoulin and Visin (2016).

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size: one integer, or one for each spatial axis.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        stride: The step in the output between neighbouring inputs: one integer, or one for each spatial axis.
        padding: What is cropped from the output, in any form that `Conv2D` takes.
        output_padding: How many entries to add at the end of each axis. It must be less than `stride`.
        dilation: The step between the kernel's taps: one integer, or one for each spatial axis.
        groups: The number of runs that channels and filters are cut into. Each run is convolved alone.
        bias: Whether to add the bias `b`.
        W: The initial kernel: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> ConvTranspose2D(3, 4, stride=2, padding="same")(T.tensor4(shape=(None, 7, 7, 8))).type.shape
    (None, 14, 14, 3)
    """

    _rank = 2


class MultiscaleConv2D(_Conv):
    """One kernel applied at dilation 1 and at each of `scales`, and summed (Brock et al., 2017, Neural Photo Editing).

    y = activation(b + Σ coefficients[s] · conv(x, W, dilation s)), with the height and width of `x`. The param
    `coefficients` is (1 + len(scales), filters), and starts at 1 / (1 + len(scales)).

    Args:
        filters: The number of output channels.
        kernel_size: The kernel's size, which must be odd: one integer, or one for each spatial axis.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        scales: The dilations other than 1. A scale of 0 is a 1 x 1 convolution with the mean of the kernel's taps.
        bias: Whether to add the bias `b`.
        W: The initial kernel: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> MultiscaleConv2D(8, 3, scales=(2, 4))(T.tensor4(shape=(None, 16, 16, 3))).type.shape
    (None, 16, 16, 8)
    """

    _rank = 2

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        activation: ActivationLike = None,
        *,
        scales: Sequence[int] = (2,),
        bias: bool = True,
        W: Init = GLOROT,
        b: Init = 0.0,
    ) -> None:
        super().__init__(filters, kernel_size, activation, bias=bias, W=W, b=b)
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"MultiscaleConv2D: kernel_size must be odd, to have a centre, not {kernel_size}.")
        self.scales = tuple(count(scale, "MultiscaleConv2D: each of scales", least=0) for scale in scales)
        if len({1, *self.scales}) <= len(self.scales):
            raise ValueError(f"MultiscaleConv2D: scales must differ, and leave out 1, which is always used: {scales}.")

    def build(self, x: Tensor) -> None:
        """Make `W`, `b` and `coefficients`.

        Args:
            x: The first input, whose last size is the number of channels.
        """
        super().build(x)
        self.coefficients = self.add_param((1 + len(self.scales), self.filters), 1 / (1 + len(self.scales)), stacked=1)

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        terms = []
        for row, scale in enumerate((1, *self.scales)):
            taps = kernel if scale else kernel.mean(axis=(0, 1), keepdims=True)
            terms.append(convolve(x, taps * self.coefficients[row], padding="same", dilation=scale or 1))
        return sum(terms[1:], terms[0])
