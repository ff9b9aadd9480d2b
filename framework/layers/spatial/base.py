"""What the layers over sequences and images share."""

import warnings
from collections.abc import Callable

import pytensor.tensor as T

from framework.engine import Sliding, Tensor, channels_last, shared_in
from framework.layers.core.layer import Layer
from framework.layers.core.tree import core_of, describe, is_param
from framework.layers.inputs import floating, real_steps, require_shape

_AXES = {
    1: "(batch, time, channels)",
    2: "(batch, height, width, channels)",
    3: "(batch, depth, height, width, channels)",
}


class Spatial(Layer):
    _rank: int

    def _checked(self, x: Tensor) -> Tensor:
        """`x` as floats, if it has this layer's number of spatial axes."""
        remedy = "For a single channel, add the axis with x[..., None]." if x.ndim == self._rank + 1 else ""
        require_shape(self, x, x.ndim == self._rank + 2, _AXES[self._rank], remedy)
        if core_of(self).assembling and _looks_channels_first(x):
            warnings.warn(f"{describe(self)} gets the shape {x.type.shape}. {channels_last(self._rank)}", stacklevel=2)
        return floating(x, self.dtype)


def _looks_channels_first(x: Tensor) -> bool:
    """Whether data that no layer has worked on has a first axis like grey or colour, and then a square."""
    _, first, *rest = x.type.shape
    is_square = len(rest) > 1 and rest[-1] == rest[-2] and (rest[-1] or 0) > 4
    return first in (1, 3) and is_square and not any(map(is_param, shared_in([x])))


class OverTime(Spatial):
    """Changes the time axis. With a mask, a row gives what it would without its padding, and 0 after that."""

    _rank = 1
    mask_after_windows: Callable[..., Tensor]

    def _over_real_steps(self, x: Tensor, real: Tensor) -> Tensor:
        return super().forward(T.switch(real, x, 0))

    def _masked(self, x: Tensor, mask: Tensor) -> Tensor:
        y = self._over_real_steps(x, real_steps(self, mask, x)[..., None])
        return T.switch(self.mask_after_windows(mask, y)[..., None], y, 0)


class Temporal(OverTime):
    """Slides windows along time."""

    # The window's size and how it slides, from the class that this one is mixed with.
    _window: Callable[[], tuple[int, Sliding]]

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
        self._warn_if_windows_move()
        return self._masked(x, mask)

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
        starts = T.arange(y.shape[1]) * sliding.stride[0]
        reach = _reach(size, sliding)
        fits = _fitting(real, starts, reach)
        if sliding.partial:  # a row that fills no window still has one
            fits |= _at(real, starts) & ~(_at(real, starts - 1) & (starts > 0))
        return T.specify_shape(fits, (None, y.type.shape[1]))

    def _warn_if_windows_move(self) -> None:
        size, sliding = self._window()
        margins = {sliding.margins(0, length + 1, size)[0] for length in range(sliding.stride[0])}
        if len(margins) > 1:
            warnings.warn(
                f"{describe(self)} cannot keep to the mask: with padding='same' and a stride of {sliding.stride[0]}, "
                "where its windows lie depends on the padded length. Use padding='half' or 'causal', or a number.",
                stacklevel=2,
            )


class Lengthening(OverTime):
    """Spreads each step over several."""

    def _spread(self) -> tuple[int, int]:
        """The stride, and the surplus: n steps give n · stride + surplus."""
        raise NotImplementedError

    def forward(self, x: Tensor, *, mask: Tensor | None = None) -> Tensor:
        """Spread the steps of `x` along the time axis.

        Args:
            x: (batch, time, channels).
            mask: (batch, time), with 0 for padding. A row then gives what it would without its padding, and then zeros.

        Returns:
            (batch, the new time, channels or filters).
        """
        if mask is None:
            return super().forward(x)
        return self._masked(self._checked(x), mask)

    def mask_after_windows(self, mask: Tensor, y: Tensor) -> Tensor:
        """The mask of the layer's output, in which a step is real if the unpadded row would also give it.

        Args:
            mask: The mask of the layer's input, (batch, time).
            y: The layer's output.

        Returns:
            Booleans of the shape (batch, the new time).
        """
        stride, surplus = self._spread()
        repeated = _at(T.neq(mask, 0), T.arange(mask.shape[1] * stride) // stride)
        real = _fitting(repeated, T.arange(y.shape[1]), -surplus)
        return T.specify_shape(real, (None, y.type.shape[1]))


def _reach(size: int, sliding: Sliding) -> int:
    """How far after its start a row must go on for a window to count. Starts are counted with the margin."""
    if sliding.padding == "same":
        return 0
    before, after = sliding.margins(0, 0, size)
    reach = sliding.span(0, size) - 1 - before - after
    # A partial window counts if the one before it leaves steps over, and it begins inside the row.
    return max(reach + 1 - sliding.stride[0], -before) if sliding.partial else reach


def _at(real: Tensor, steps: Tensor) -> Tensor:
    """The mask at these steps, or at the nearest that it has."""
    return real[:, T.clip(steps, 0, real.shape[1] - 1)]


def _fitting(real: Tensor, starts: Tensor, reach: int) -> Tensor:
    """For each start, whether it lies in the row once the row's end is moved back by `reach`, which may be negative."""
    if reach == 0:
        return _at(real, starts)
    if reach > 0:
        return _at(real, starts) & _at(real, starts + reach)
    return _at(real, starts[:, None] + T.arange(reach, 1)).any(axis=-1)
