"""Pooling layers. Inputs are channels-last."""

from math import prod

import numpy as np
import pytensor.tensor as T

from framework.engine.ops.windowed.convolution import sizes_of
from framework.engine.ops.windowed.pooling import MaxPool, SumPool, pooling_window
from framework.engine.types import Tensor
from framework.engine.windows import Padding, PerAxis, Sliding
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.spatial.base import Spatial, Temporal


class _MaxPool(Spatial):
    def __init__(
        self, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = "valid", partial: bool = False
    ) -> None:
        self._op = MaxPool(*pooling_window(self._rank, size, stride, padding, partial), "first")

    def forward(self, x: Tensor) -> Tensor:
        return self._op(self._checked(x))


class _AveragePool(Spatial):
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

    def forward(self, x: Tensor) -> Tensor:
        return self._op(self._checked(x))


class MaxPool1D(Temporal, _MaxPool):
    """`MaxPool2D` for (batch, time, channels)."""

    def _window(self) -> tuple[int, Sliding]:
        return self._op.size[0], self._op.sliding

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        return self._op(T.switch(real, x, np.finfo(x.dtype).min))


class MaxPool2D(_MaxPool):
    """The maximum of each window of `size`, in each channel of (batch, height, width, channels).

    `stride` defaults to `size`. `padding` is as in `Conv2D`, but is never the maximum. Rows and columns that do not
    fill a last window are left out, unless `partial` is set. Of equal maxima, the first gets the gradient.

    >>> MaxPool2D(2)(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 3, 3, 3)
    >>> MaxPool2D(2, partial=True)(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 4, 4, 3)
    """

    _rank = 2


class AveragePool1D(Temporal, _AveragePool):
    """`AveragePool2D` for (batch, time, channels)."""

    def _window(self) -> tuple[int, Sliding]:
        return self._op.size[0], self._op.sliding

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        means, share = self._op(T.switch(real, x, 0)), self._op(real.astype(x.dtype))
        return means if self._count_padding else means / T.switch(share > 0, share, 1)


class AveragePool2D(_AveragePool):
    """The mean of each window, placed as in `MaxPool2D`. Padding counts, as zeros, only with `count_padding`."""

    _rank = 2


class _GlobalPool(Layer):
    def _flat(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """`x` as (batch, positions, channels), and which positions are real as (batch, positions, 1)."""
        if x.ndim < 3:
            raise ValueError(f"{describe(self)} needs (batch, *spatial axes, channels), not the shape {x.type.shape}.")
        pairs = () if mask is None else zip(mask.type.shape, x.type.shape, strict=False)
        if mask is not None and (mask.ndim != x.ndim - 1 or any(a and b and a != b for a, b in pairs)):
            raise ValueError(
                f"{describe(self)} needs a mask of the shape {x.type.shape[:-1]}, one value for each position, "
                f"not of {mask.type.shape}."
            )
        batch, *sizes, channels = sizes_of(x, slice(None))
        x = x if x.dtype.startswith("float") else x.astype(self.dtype)
        real = None if mask is None else T.neq(mask, 0).reshape((batch, prod(sizes), 1))
        return x.reshape((batch, prod(sizes), channels)), real


class GlobalAveragePool(_GlobalPool):
    """Each channel's mean over all spatial axes, or over the positions that `mask` marks (0 if there are none).

    >>> GlobalAveragePool()(T.tensor4(shape=(None, 7, 7, 3))).type.shape
    (None, 3)
    """

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x, real = self._flat(x, mask)
        if real is None:
            return x.sum(axis=1) / x.shape[1].astype(x.dtype)
        return T.switch(real, x, 0).sum(axis=1) / T.maximum(real.sum(axis=1), 1).astype(x.dtype)


class GlobalMaxPool(_GlobalPool):
    """Each channel's maximum over all spatial axes, or over the positions that `mask` marks (0 if there are none)."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        x, real = self._flat(x, mask)
        ranked = x if real is None else T.switch(real, x, np.array(-np.inf, x.dtype))
        # Not x.max, which would give the whole gradient to each of several equal maxima.
        chosen = T.eq(T.arange(x.shape[1])[:, None], ranked.argmax(axis=1, keepdims=True))
        return T.switch(chosen if real is None else chosen & real, x, 0).sum(axis=1)
