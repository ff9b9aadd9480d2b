"""What the layers over sequences and images share."""

from typing import Any

import pytensor.tensor as T

from framework.engine.types import Tensor
from framework.engine.windows import Sliding
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.masks import real_steps

_AXES = {1: "(batch, time, channels)", 2: "(batch, height, width, channels)"}


class Spatial(Layer):
    _rank: int

    def _checked(self, x: Tensor) -> Tensor:
        """`x` as floats, if it has this layer's number of spatial axes."""
        if x.ndim != self._rank + 2:
            hint = " For a single channel, add the axis with x[..., None]." if x.ndim == self._rank + 1 else ""
            raise ValueError(f"{describe(self)} needs {_AXES[self._rank]}, but gets the shape {x.type.shape}.{hint}")
        return x if x.dtype.startswith("float") else x.astype(self.dtype)


class Temporal(Spatial):
    """Windows along time. With a mask, a row gives what it would without its padding, and 0 after that."""

    _rank = 1

    def _window(self) -> tuple[int, Sliding]:
        raise NotImplementedError

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        return super().forward(T.switch(real, x, 0))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return super().forward(x)
        x = self._checked(x)
        y = self._over_real_steps(x, real_steps(self, mask, x)[..., None])
        return T.switch(self._mask_after(mask, y)[..., None], y, 0)

    def _mask_after(self, mask: Any, y: Tensor) -> Tensor:
        """An output is real if its window would also fit the row without its padding."""
        (size, sliding), real = self._window(), T.neq(mask, 0)
        fits_anywhere = sliding.padding == "same" or sliding.partial
        reach = 0 if fits_anywhere else sliding.span(0, size) - 1 - sum(sliding.margins(0, 0, size))
        starts = T.arange(y.shape[1]) * sliding.stride[0]
        ends = real[:, T.clip(starts + reach, 0, real.shape[1] - 1)]
        return T.specify_shape(ends & real[:, starts] if reach > 0 else ends, (None, y.type.shape[1]))
