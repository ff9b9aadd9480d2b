"""Where the windows of a convolution or a pooling lie. Arrays are (batch, *spatial, channels)."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from framework._support import arguments

Ints = tuple[int, ...]
Sizes = tuple[int | None, ...]
PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | Sequence[int]]

NAMED_PADDINGS = ("valid", "same", "causal", "half", "full")


def per_axis(value: PerAxis, rank: int, what: str, *, least: int = 1) -> Ints:
    """One integer for each of `rank` spatial axes, from one for all or one for each."""
    return tuple(arguments.count(each, what, least=least) for each in _repeated(value, rank, what))


def channels_last(rank: int) -> str:
    order = ", ".join(map(str, [0, *range(2, rank + 2), 1]))
    return (
        "The input must be (batch, *spatial axes, channels). If its channels come first, as in PyTorch, write "
        f"x.transpose({order})."
    )


def _repeated(value: object, times: int, what: str) -> Sequence:
    if not isinstance(value, Sequence) or isinstance(value, str):
        return [value] * times
    if len(value) != times:
        raise ValueError(f"{what} must be one integer or a sequence of {times}, not {value!r}.")
    return value


@dataclass(frozen=True)
class Windows:
    """Windows over an input whose sizes are known. `padding` is (before, after) for each axis."""

    sizes: Ints
    kernel: Ints
    stride: Ints
    dilation: Ints
    padding: tuple[tuple[int, int], ...]
    counts: Ints
    divided: bool
    """Whether the batch is divided among devices."""

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def reach(self) -> tuple[tuple[int, int], ...]:
        """The padding that the windows touch: more after a partial window, negative where input is left over."""
        axes = zip(self.sizes, self.kernel, self.stride, self.dilation, self.padding, self.counts, strict=True)
        return tuple(
            (before, (count - 1) * stride + (kernel - 1) * dilation + 1 - size - before)
            for size, kernel, stride, dilation, (before, _), count in axes
        )

    @property
    def tile(self) -> bool:
        """Whether the windows lie edge to edge."""
        return self.kernel == self.stride and set(self.dilation) == {1}


@dataclass(frozen=True)
class Problem:
    """One convolution with every size known."""

    windows: Windows
    batch: int
    channels: int
    filters: int
    groups: int
    dtype: str

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.batch, *self.windows.sizes, self.channels)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return (*self.windows.kernel, self.channels // self.groups, self.filters)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (self.batch, *self.windows.counts, self.filters)

    @property
    def example_bytes(self) -> int:
        return prod(self.windows.counts) * self.windows.taps * self.channels * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Sliding:
    """How a window moves, whatever the sizes of input and kernel.

    With `partial`, a last window that hangs over the padded input is kept if it starts inside the input.
    """

    stride: Ints
    padding: str | tuple[tuple[int, int], ...]
    dilation: Ints
    partial: bool = False

    @classmethod
    def of(
        cls, rank: int, stride: PerAxis, padding: Padding, dilation: PerAxis = 1, partial: bool = False
    ) -> "Sliding":
        """Check the arguments as a user writes them, and spell them out for each axis."""
        strides, dilations = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        if isinstance(padding, str) and padding != "valid":
            if padding not in NAMED_PADDINGS:
                raise ValueError(
                    f"padding must be one of {NAMED_PADDINGS}, an integer, or an integer or (before, after) pair "
                    f"for each axis, not {padding!r}."
                )
            return cls(strides, padding, dilations, partial)
        entries = _repeated(0 if isinstance(padding, str) else padding, rank, "padding")
        pairs = (per_axis(entry, 2, "padding", least=0) for entry in entries)
        return cls(strides, tuple((before, after) for before, after in pairs), dilations, partial)

    @property
    def rank(self) -> int:
        return len(self.stride)

    def span(self, axis: int, kernel: int) -> int:
        return (kernel - 1) * self.dilation[axis] + 1

    def margins(self, axis: int, size: int, kernel: int) -> tuple[int, int]:
        """The padding before and after one axis. Only "same" looks at `size`."""
        if not isinstance(self.padding, str):
            return self.padding[axis]
        span = self.span(axis, kernel)
        if self.padding == "same":
            total = max(span - 1 - (size - 1) % self.stride[axis], 0)
            return total // 2, total - total // 2
        return {"causal": (span - 1, 0), "half": (span // 2, span // 2), "full": (span - 1, span - 1)}[self.padding]

    def count(self, axis: int, size: int, kernel: int) -> int:
        """How many windows fit along one axis."""
        before, after = self.margins(axis, size, kernel)
        stride, span = self.stride[axis], self.span(axis, kernel)
        room = before + size + after - span
        count = room // stride + 1
        if self.partial and (room % stride or room < 0) and max(count, 0) * stride < before + size:
            count = max(count, 0) + 1
        if count < 1 or size < 1:
            raise ValueError(
                f"A window of {span} does not fit along spatial axis {axis}, which has {size} entries and "
                f"{before + after} of padding. Use a smaller window or padding='same'. {channels_last(self.rank)}"
            )
        return count

    def counts(self, sizes: Sizes, kernel: Sizes) -> Sizes:
        """The output's spatial sizes, as far as they are known."""
        return tuple(
            None if size is None or extent is None else self.count(axis, size, extent)
            for axis, (size, extent) in enumerate(zip(sizes, kernel, strict=True))
        )

    def over(self, sizes: Ints, kernel: Ints, devices: int = 1) -> Windows:
        axes = [(axis, size, extent) for axis, (size, extent) in enumerate(zip(sizes, kernel, strict=True))]
        padding = tuple(self.margins(*axis) for axis in axes)
        counts = tuple(self.count(*axis) for axis in axes)
        return Windows(tuple(sizes), tuple(kernel), self.stride, self.dilation, padding, counts, devices > 1)
