"""Layers that enlarge sequences and images without params."""

from math import prod
from typing import Literal

import numpy as np
import pytensor.tensor as T

from framework.engine import PerAxis, Spread, Tensor, per_axis, pooling_window, sizes_of
from framework.layers.core.tree import describe
from framework.layers.spatial.base import Lengthening, Spatial


class _Upsample(Spatial):
    def __init__(self, factor: PerAxis, *, mode: Literal["nearest", "linear"] = "nearest") -> None:
        self.factor = per_axis(factor, self._rank, f"{type(self).__name__}: factor")
        if mode not in ("nearest", "linear"):
            raise ValueError(f"{type(self).__name__}: mode must be 'nearest' or 'linear', not {mode!r}.")
        self.mode = mode

    def forward(self, x: Tensor) -> Tensor:
        """`x` with each spatial axis `factor` times as long.

        Args:
            x: (batch, *spatial axes, channels).
        """
        x = self._checked(x)
        if self.mode == "nearest":
            sizes = [size * factor for size, factor in zip(sizes_of(x, slice(1, -1)), self.factor, strict=True)]
            return Spread(*pooling_window(self._rank, self.factor, None, 0, False), "none")(x, *sizes)
        for axis, factor in enumerate(self.factor, 1):
            x = _interpolate(x, axis, factor)
        return x


def _interpolate(x: Tensor, axis: int, factor: int) -> Tensor:
    lead = (slice(None),) * axis
    earlier = T.concatenate([x[*lead, :1], x[*lead, :-1]], axis)
    later = T.concatenate([x[*lead, 1:], x[*lead, -1:]], axis)
    # Each new sample's distance from the centre of the old one that it lies in.
    offset = ((np.arange(factor) + 0.5) / factor - 0.5).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
    terms = [(earlier, np.maximum(-offset, 0)), (x, 1 - abs(offset)), (later, np.maximum(offset, 0))]
    shape = sizes_of(x, slice(None))
    shape[axis] *= factor
    return T.add(*(T.expand_dims(values, axis + 1) * weight for values, weight in terms)).reshape(shape)


class Upsample1D(Lengthening, _Upsample):
    """Lengthen the time axis of (batch, time, channels) by a whole factor.

    Args:
        factor: How many times as long each spatial axis becomes: one integer, or one for each axis.
        mode: "nearest" repeats each entry. "linear" interpolates between the entries' centres, and holds the edges.

    >>> Upsample1D(3)(T.tensor3(shape=(None, 4, 2))).type.shape
    (None, 12, 2)
    """

    def _spread(self) -> tuple[int, int]:
        return self.factor[0], 0

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        y = super()._over_real_steps(x, real)
        if self.mode == "nearest":
            return y
        # Beside padding the real step has all the weight, as at the edge of an array.
        share = _interpolate(real.astype(y.dtype), 1, self.factor[0])
        return y / T.switch(share > 0, share, 1)


class Upsample2D(_Upsample):
    """Enlarge images of the shape (batch, height, width, channels) by a whole factor.

    Args:
        factor: How many times as long each spatial axis becomes: one integer, or one for each axis.
        mode: "nearest" repeats each entry. "linear" interpolates between the entries' centres, and holds the edges.

    >>> Upsample2D((2, 3), mode="linear")(T.tensor4(shape=(None, 4, 4, 1))).type.shape
    (None, 8, 12, 1)
    """

    _rank = 2


class SubpixelUpsample2D(Spatial):
    """Turn channels into pixels (Shi et al., 2016). It follows a convolution with factor² times the wanted filters.

    y[:, i·r + p, j·s + q, c] = x[:, i, j, (p·s + q)·C + c], for the factor (r, s) and C output channels.

    Args:
        factor: How many times as long each spatial axis becomes: one integer, or one for each axis.

    >>> SubpixelUpsample2D(2)(T.tensor4(shape=(None, 7, 7, 12))).type.shape
    (None, 14, 14, 3)
    """

    _rank = 2

    def __init__(self, factor: PerAxis) -> None:
        self.factor = per_axis(factor, 2, "SubpixelUpsample2D: factor")

    def forward(self, x: Tensor) -> Tensor:
        """Spread each pixel's channels over a block of r x s pixels.

        Args:
            x: (batch, height, width, r·s·C).

        Returns:
            (batch, height·r, width·s, C).
        """
        x = self._checked(x)
        batch, height, width, depth = sizes_of(x, slice(None))
        down, across = self.factor
        if isinstance(depth, int) and depth % prod(self.factor):
            raise ValueError(f"{describe(self)} needs a multiple of {prod(self.factor)} channels, but gets {depth}.")
        channels = depth // prod(self.factor)
        blocks = x.reshape((batch, height, width, down, across, channels))
        return blocks.swapaxes(2, 3).reshape((batch, height * down, width * across, channels))
