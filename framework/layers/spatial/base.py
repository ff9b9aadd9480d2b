"""What the layers over sequences and images share."""

from collections.abc import Callable

import numpy as np
import pytensor.tensor as T

from framework.engine import Sliding, Tensor, channels_last, shared_in, sizes_of
from framework.layers.core.layer import Layer, derived
from framework.layers.core.tree import describe, is_param
from framework.layers.inputs import floating, real_steps, require_shape

_AXES = {
    1: "(batch, time, channels)",
    2: "(batch, height, width, channels)",
    3: "(batch, depth, height, width, channels)",
}


class Spatial(Layer):
    _rank: int

    channels_are_last = False
    """Set it to train on data of a shape such as (3, 32, 32), which is otherwise taken for a mistake."""

    def _checked(self, x: Tensor) -> Tensor:
        """`x` as floats, if it has this layer's number of spatial axes."""
        remedy = "For a single channel, add the axis with x[..., None]." if x.ndim == self._rank + 1 else ""
        require_shape(self, x, x.ndim == self._rank + 2, _AXES[self._rank], remedy)
        if self.training and not self.channels_are_last and _looks_channels_first(x):
            raise ValueError(
                f"{describe(self)} gets the shape {x.type.shape}. {channels_last(self._rank)} If they do come last, "
                "set the layer's channels_are_last = True."
            )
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

    def _lined_up(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """The sequences and their mask, moved to where the layer treats each row as it would without padding."""
        return x, real

    def _masked(self, x: Tensor, mask: Tensor) -> Tensor:
        x, real = self._lined_up(x, real_steps(self, mask, x))
        y = self._over_real_steps(x, real[..., None])
        return T.switch(self.mask_after_windows(mask, y)[..., None], y, 0)


class Temporal(OverTime):
    """Slides windows along time."""

    # The window's size and how it slides, from the class that this one is mixed with.
    _window: Callable[[], tuple[int, Sliding]]

    @derived
    def causal(self) -> bool:
        size, sliding = self._window()
        return sliding.stride == (1,) and sliding.margins(0, 1, size) == (sliding.span(0, size) - 1, 0)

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
        return self._masked(self._checked(x), mask)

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
        if sliding.stride != (1,):
            real = _moved_back(real, _first_real(real) % sliding.stride[0], real.shape[1])
        starts = T.arange(y.shape[1]) * sliding.stride[0]
        reach = _reach(size, sliding)
        fits = _fitting(real, starts, reach)
        if sliding.partial:  # a row that fills no window still has one
            fits |= _at(real, starts) & ~(_at(real, starts - 1) & (starts > 0))
        return T.specify_shape(fits, (None, y.type.shape[1]))

    def _lined_up(self, x: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        size, sliding = self._window()
        (stride,) = sliding.stride
        if stride == 1:
            return x, real
        # Windows begin at multiples of the stride, so each row must too.
        first = _first_real(real)
        back = first % stride
        (steps,) = sizes_of(x, slice(1, 2))
        if sliding.padding == "same":
            # The margin before a row depends on its length. It is least for a multiple of the stride, so the array
            # gets such a length, and each row moves on by what its own margin would be more.
            margins = np.array([sliding.margins(0, stride + left_over, size)[0] for left_over in range(stride)])
            lengths = T.switch(real, T.arange(1, steps + 1), 0).max(axis=1) - first
            back -= T.constant(margins - margins[0])[lengths % stride]
            steps = (steps + stride - 1) // stride * stride
        return _moved_back(x, back, steps), _moved_back(real, back, steps)


class Lengthening(OverTime):
    """Spreads each step over several."""

    causal = False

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


def _first_real(real: Tensor) -> Tensor:
    return real.astype("int32").argmax(axis=1)


def _moved_back(x: Tensor, by: Tensor, steps: int | Tensor) -> Tensor:
    """`steps` steps of each row, from its own step `by` on. Those that lie outside of `x` are 0."""
    wanted = T.arange(steps) + by[:, None]
    places = T.clip(wanted, 0, x.shape[1] - 1)
    moved = x[T.arange(x.shape[0])[:, None], places]
    inside = T.shape_padright(T.eq(places, wanted), x.ndim - 2)
    shape = (None, steps if isinstance(steps, int) else None, *x.type.shape[2:])
    return T.specify_shape(T.switch(inside, moved, T.zeros((), x.dtype)), shape)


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
