"""Pooling layers. Inputs are channels-last."""

from math import prod

import numpy as np
import pytensor.tensor as T

from framework.engine import MaxPool, Padding, PerAxis, Sliding, SumPool, Tensor, pooling_window, sizes_of
from framework.layers.core.layer import Layer
from framework.layers.inputs import floating, real_positions, require_shape
from framework.layers.spatial.base import Spatial, Temporal


class _Pool(Spatial):
    _op: MaxPool | SumPool

    def _window(self) -> tuple[int, Sliding]:
        return self._op.size[0], self._op.sliding

    def forward(self, x: Tensor) -> Tensor:
        """Reduce each window to one value in each channel.

        Args:
            x: (batch, *spatial axes, channels).

        Returns:
            (batch, *windows along each axis, channels).
        """
        return self._op(self._checked(x))


class _MaxPool(_Pool):
    def __init__(
        self, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = "valid", partial: bool = False
    ) -> None:
        self._op = MaxPool(*pooling_window(self._rank, size, stride, padding, partial), "first")


class _AveragePool(_Pool):
    def __init__(
        self,
        size: PerAxis,
        *,
        stride: PerAxis | None = None,
        padding: Padding = "valid",
        partial: bool = False,
        count_padding: bool = False,
    ) -> None:
        window = pooling_window(self._rank, size, stride, padding, partial)
        self._count_padding = count_padding
        self._op = SumPool(*window, "padded" if count_padding else "input")


class MaxPool1D(Temporal, _MaxPool):
    """The maximum of each window along the time axis of (batch, time, channels).

    Padding is never the maximum. Of equal maxima, the first gets the gradient.

    Args:
        size: The window's size: one integer, or one for each spatial axis.
        stride: The step between windows, which is `size` by default.
        padding: As for the convolutions, and less than `size`.
        partial: Whether to keep a last window that the input does not fill.

    >>> MaxPool1D(3, stride=1)(T.tensor3(shape=(None, 10, 4))).type.shape
    (None, 8, 4)
    """

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        return self._op(T.switch(real, x, np.finfo(x.dtype).min))


class MaxPool2D(_MaxPool):
    """The maximum of each window, in each channel of (batch, height, width, channels).

    Padding is never the maximum. Of equal maxima, the first gets the gradient.

    Args:
        size: The window's size: one integer, or one for each spatial axis.
        stride: The step between windows, which is `size` by default.
        padding: As for the convolutions, and less than `size`.
        partial: Whether to keep a last window that the input does not fill.

    >>> MaxPool2D(2)(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 3, 3, 3)
    >>> MaxPool2D(2, partial=True)(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 4, 4, 3)
    """

    _rank = 2


class MaxPool3D(_MaxPool):
    """`MaxPool2D` for (batch, depth, height, width, channels).

    Args:
        size: The window's size: one integer, or three.
        stride: The step between windows, which is `size` by default.
        padding: As for `MaxPool2D`.
        partial: As for `MaxPool2D`.

    >>> MaxPool3D((1, 2, 2))(T.tensor5(shape=(None, 6, 8, 8, 3))).type.shape
    (None, 6, 4, 4, 3)
    """

    _rank = 3


class AveragePool1D(Temporal, _AveragePool):
    """The mean of each window along the time axis of (batch, time, channels).

    Args:
        size: The window's size: one integer, or one for each spatial axis.
        stride: The step between windows, which is `size` by default.
        padding: As for the convolutions, and less than `size`.
        partial: Whether to keep a last window that the input does not fill.
        count_padding: Whether padding counts in the mean, as zeros.

    >>> AveragePool1D(2)(T.tensor3(shape=(None, 10, 4))).type.shape
    (None, 5, 4)
    """

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        x, sliding, (size,) = T.switch(real, x, 0), self._op.sliding, self._op.size
        if not self._count_padding:
            share = self._op(real.astype(x.dtype))
            return self._op(x) / T.switch(share > 0, share, 1)
        if not sliding.partial or sliding.padding == "same":
            return self._op(x)
        # The overhang of a partial window does not count, and each row's begins at its own end.
        totals = SumPool(self._op.size, sliding, "none")(x)
        ends = T.switch(real, T.arange(1, x.shape[1] + 1)[:, None], 0).max(axis=1, keepdims=True)
        starts = T.arange(totals.shape[1])[:, None] * sliding.stride[0]
        counts = T.clip(ends + sum(sliding.margins(0, 0, size)) - starts, 1, size)
        return totals / counts.astype(x.dtype)


class AveragePool2D(_AveragePool):
    """The mean of each window, in each channel of (batch, height, width, channels).

    Args:
        size: The window's size: one integer, or one for each spatial axis.
        stride: The step between windows, which is `size` by default.
        padding: As for the convolutions, and less than `size`.
        partial: Whether to keep a last window that the input does not fill.
        count_padding: Whether padding counts in the mean, as zeros.

    >>> AveragePool2D(3, stride=2, padding="same")(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 4, 4, 3)
    """

    _rank = 2


class AveragePool3D(_AveragePool):
    """`AveragePool2D` for (batch, depth, height, width, channels).

    Args:
        size: The window's size: one integer, or three.
        stride: The step between windows, which is `size` by default.
        padding: As for `AveragePool2D`.
        partial: As for `AveragePool2D`.
        count_padding: As for `AveragePool2D`.

    >>> AveragePool3D(2)(T.tensor5(shape=(None, 6, 8, 8, 3))).type.shape
    (None, 3, 4, 4, 3)
    """

    _rank = 3


class _GlobalPool(Layer):
    def _flat(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`x` as (batch, positions, channels), and which positions are real as (batch, positions, 1)."""
        require_shape(self, x, x.ndim >= 3, "(batch, *spatial axes, channels)")
        batch, *sizes, channels = sizes_of(x, slice(None))
        x = floating(x, self.dtype)
        real = None if mask is None else real_positions(self, mask, x, x.ndim - 1).reshape((batch, prod(sizes), 1))
        return x.reshape((batch, prod(sizes), channels)), real


class GlobalAveragePool(_GlobalPool):
    """Each channel's mean over all spatial axes.

    >>> GlobalAveragePool()(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 3)
    """

    causal = False

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """The means, as (batch, channels). A row that is wholly masked gives 0.

        Args:
            x: (batch, *spatial axes, channels).
            mask: (batch, *spatial axes), with 0 for the positions to leave out.
        """
        x, real = self._flat(x, mask)
        if real is None:
            return x.sum(axis=1) / x.shape[1].astype(x.dtype)
        return T.switch(real, x, 0).sum(axis=1) / T.maximum(real.sum(axis=1), 1).astype(x.dtype)


class GlobalMaxPool(_GlobalPool):
    """Each channel's maximum over all spatial axes.

    >>> GlobalMaxPool()(T.tensor3(shape=(None, 10, 4))).type.shape
    (None, 4)
    """

    causal = False

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """The maxima, as (batch, channels). A row that is wholly masked gives 0.

        Args:
            x: (batch, *spatial axes, channels).
            mask: (batch, *spatial axes), with 0 for the positions to leave out.
        """
        x, real = self._flat(x, mask)
        ranked = x if real is None else T.switch(real, x, np.array(-np.inf, x.dtype))
        # Not x.max, which would give the whole gradient to each of several equal maxima.
        chosen = T.eq(T.arange(x.shape[1])[:, None], ranked.argmax(axis=1, keepdims=True))
        return T.switch(chosen if real is None else chosen & real, x, 0).sum(axis=1)
