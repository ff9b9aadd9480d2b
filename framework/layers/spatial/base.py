"""What the layers over sequences and images share."""

from collections.abc import Callable

import pytensor.tensor as T

from framework.engine.types import Tensor
from framework.engine.windows import Sliding
from framework.layers.core.layer import Layer
from framework.layers.inputs import floating, real_steps, require_shape

_AXES = {1: "(batch, time, channels)", 2: "(batch, height, width, channels)"}


class Spatial(Layer):
    _rank: int

    def _checked(self, x: Tensor) -> Tensor:
        """`x` as floats, if it has this layer's number of spatial axes."""
        remedy = "For a single channel, add the axis with x[..., None]." if x.ndim == self._rank + 1 else ""
        require_shape(self, x, x.ndim == self._rank + 2, _AXES[self._rank], remedy)
        return floating(x, self.dtype)


class Temporal(Spatial):
    """Windows along time. With a mask, a row gives what it would without its padding, and 0 after that."""

    _rank = 1
    # The window's size and how it slides, from the class that this one is mixed with.
    _window: Callable[[], tuple[int, Sliding]]

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        return super().forward(T.switch(real, x, 0))

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Slide the layer's window along the time axis.

        Args:
            x: (batch, time, channels).
            mask: (batch, time), with 0 for padding. A row then gives what it would without its padding, and then zeros.

        Returns:
            (batch, windows, channels or filters).
        """
        if mask is None:
            return super().forward(x)
        x = self._checked(x)
        y = self._over_real_steps(x, real_steps(self, mask, x)[..., None])
        return T.switch(self.mask_after_windows(mask, y)[..., None], y, 0)

    def mask_after_windows(self, mask: Tensor, y: Tensor) -> Tensor:
        """The mask of the layer's output, in which a step is real if its window would also fit the unpadded row.

        Args:
            mask: The mask of the layer's input, (batch, time).
            y: The layer's output.

        Returns:
            Booleans of the shape (batch, windows).
        """
        size, sliding = self._window()
        real = T.neq(mask, 0)
        fits_anywhere = sliding.padding == "same" or sliding.partial
        reach = 0 if fits_anywhere else sliding.span(0, size) - 1 - sum(sliding.margins(0, 0, size))
        starts = T.arange(y.shape[1]) * sliding.stride[0]
        ends = real[:, T.clip(starts + reach, 0, real.shape[1] - 1)]
        return T.specify_shape(ends & real[:, starts] if reach > 0 else ends, (None, y.type.shape[1]))
