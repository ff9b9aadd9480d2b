"""Convolution layers. Inputs are channels-last, and kernels are (*kernel_size, channels // groups, filters)."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine.ops.windowed.convolution import Convolution, InputGradient, convolve, sizes_of
from framework.engine.types import Tensor
from framework.engine.windows import Padding, PerAxis, Sliding, per_axis
from framework.initializers import glorot_uniform
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.tree import describe
from framework.layers.spatial.base import Spatial, Temporal

_GLOROT = glorot_uniform()


class _Conv(Spatial):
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
        W: Any = _GLOROT,
        b: Any = 0.0,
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
        channels = self._checked(x).type.shape[-1]
        if channels is not None and channels % self.groups:
            raise ValueError(f"{describe(self)}: groups ({self.groups}) must divide the input's {channels} channels.")
        self.W = self.add_param(
            (*self.kernel_size, channels and channels // self.groups, self.filters), self._initial.W
        )
        self.b = None if self._initial.b is None else self.add_param(self.filters, self._initial.b)

    def forward(self, x: Tensor) -> Tensor:
        x = self._checked(x)
        # A hand-made shared variable does not know its shape, and the output's follows from it.
        kernel = T.specify_shape(self.W, (*self.kernel_size, None, self.filters))
        y = self._convolve(x, kernel)
        return self.activation(y if self.b is None else y + self.b)

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return Convolution(self._sliding, self.groups)(x, kernel)


class Conv1D(Temporal, _Conv):
    """`Conv2D` for (batch, time, channels). With `padding="causal"`, no output depends on a later step.

    >>> Conv1D(8, 3, padding="causal", dilation=4)(T.tensor3(shape=(None, 50, 2))).type.shape
    (None, 50, 8)
    """

    def _window(self) -> tuple[int, Sliding]:
        return self.kernel_size[0], self._sliding


class Conv2D(_Conv):
    """activation(b + Σ x[i·stride + k·dilation] W[k]) over the taps k, for (batch, height, width, channels).

    The kernel is not flipped. `padding` adds zeros: "valid" (none), "same" (for ceil(size / stride) outputs), "full",
    an integer, or for each axis an integer or a pair (before, after). With `groups`, channels and filters are cut into
    that many runs, each convolved alone. `W` is (*kernel_size, channels // groups, filters).

    >>> Conv2D(16, 3, "relu", stride=2, padding="same")(T.tensor4(shape=(None, 28, 28, 1))).type.shape
    (None, 14, 14, 16)
    """

    _rank = 2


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
        W: Any = _GLOROT,
        b: Any = 0.0,
    ) -> None:
        options: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        super().__init__(filters, kernel_size, activation, **options, bias=bias, W=W, b=b)
        what = f"{type(self).__name__}: output_padding"
        self._extra = per_axis(output_padding, self._rank, what, least=0)
        if padding == "same" and any(self._extra):
            raise ValueError(f"{what} cannot go with padding='same', which always gives size * stride outputs.")
        if any(extra >= step for extra, step in zip(self._extra, self._sliding.stride, strict=True)):
            raise ValueError(f"{what} ({output_padding}) must be less than stride ({stride}).")

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        # The Op takes the kernel of the convolution that goes the other way.
        per_group, (*_, inputs, _) = self.filters // self.groups, sizes_of(kernel, slice(None))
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


class ConvTranspose1D(_ConvTranspose):
    """`ConvTranspose2D` for (batch, time, channels)."""

    _rank = 1


class ConvTranspose2D(_ConvTranspose):
    """The transpose of `Conv2D` with the same arguments: input i adds x[i] W[k] to output i·stride + k·dilation.

    `padding` is cropped from the result. An axis of n becomes n·stride with "same", and otherwise
    (n - 1)·stride + (kernel_size - 1)·dilation + 1 - padding on both sides + output_padding.
    `W` is (*kernel_size, channels // groups, filters), as in `Conv2D`. See Dumoulin and Visin (2016).

    >>> ConvTranspose2D(3, 4, stride=2, padding="same")(T.tensor4(shape=(None, 7, 7, 8))).type.shape
    (None, 14, 14, 3)
    """

    _rank = 2


class MultiscaleConv2D(_Conv):
    """One kernel applied at dilation 1 and at each of `scales`, and summed (Brock et al., 2017, Neural Photo Editing).

    y = activation(b + Σ coefficients[s] · conv(x, W, dilation s)), with the size of `x`. `coefficients` is
    (1 + len(scales), filters), learned, and starts at 1 / (1 + len(scales)). A scale of 0 is a 1 x 1 convolution with
    the mean of the kernel's taps.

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
        W: Any = _GLOROT,
        b: Any = 0.0,
    ) -> None:
        super().__init__(filters, kernel_size, activation, bias=bias, W=W, b=b)
        if not all(size % 2 for size in self.kernel_size):
            raise ValueError(f"MultiscaleConv2D: kernel_size must be odd, to have a centre, not {kernel_size}.")
        self.scales = tuple(count(scale, "MultiscaleConv2D: each of scales", least=0) for scale in scales)
        if len({1, *self.scales}) <= len(self.scales):
            raise ValueError(f"MultiscaleConv2D: scales must differ, and leave out 1, which is always used: {scales}.")

    def build(self, x: Tensor) -> None:
        super().build(x)
        self.coefficients = self.add_param((1 + len(self.scales), self.filters), 1 / (1 + len(self.scales)))

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        terms = []
        for row, scale in enumerate((1, *self.scales)):
            taps = kernel if scale else kernel.mean(axis=(0, 1), keepdims=True)
            terms.append(convolve(x, taps * self.coefficients[row], padding="same", dilation=scale or 1))
        return sum(terms[1:], terms[0])
