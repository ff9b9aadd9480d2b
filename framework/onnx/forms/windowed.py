"""Convolution and pooling, over spatial axes whose sizes may be unknown.

ONNX Runtime's pooling passes over NaN, and it convolves only float32. Otherwise the forms work tap by tap: a tap is one
place in the window, and its entries in all the windows are picked at once.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from pytensor.graph.basic import Apply

from framework.engine import Convolution, InputGradient, Ints, MaxPool, Sliding, Spread, SumPool
from framework.onnx.builder import INT64, Value
from framework.onnx.translation import NoForm, Translation, form


class _Axis:
    """The windows along one spatial axis: `Sliding.margins` and `Sliding.count`, for a size that is a value."""

    def __init__(self, sliding: Sliding, axis: int, size: Value, extent: int) -> None:
        self.position = axis + 1  # among the axes of (batch, *spatial, channels)
        self.ndim = len(sliding.stride) + 2  # the number of those
        self.size = size
        self.extent = extent
        self.stride = sliding.stride[axis]
        self.dilation = sliding.dilation[axis]
        span = sliding.span(axis, extent)
        if sliding.padding == "same" and self.stride > 1:
            margin = (span - 1 - _remainder(size - 1, self.stride)).maximum(0)
            self.before = margin // 2
            self.after = margin - self.before
        else:
            self.before, self.after = map(size.builder.value, sliding.margins(axis, 1, extent))
        room = self.before + size + self.after - span
        count = (room + self.stride).maximum(0) // self.stride
        if sliding.partial:
            leaves_some = (room < 0) | (_remainder(room, self.stride) > 0)
            starts_inside = count * self.stride < self.before + size
            count += (leaves_some & starts_inside).astype(INT64)
        self.count = count
        self._fits = (count > 0) & (size > 0)
        self._problem = f"A window of {span} does not fit along spatial axis {axis}"

    def checked(self, value: Value) -> Value:
        return value.builder.checked(value, self._fits, self._problem)

    def taps(self) -> list[Value]:
        """For each tap, where it lies in each window. Places below 0, or from `size` on, are padding."""
        starts = self.size.builder.arange(self.checked(self.count)) * self.stride - self.before
        return [starts + tap * self.dilation for tap in range(self.extent)]

    def windows_over(self) -> list[Value]:
        """For each tap, the window that has that tap on each entry. It is out of range if there is none."""
        builder = self.size.builder
        entries = builder.arange(self.checked(self.size)) + self.before
        starts = [entries - tap * self.dilation for tap in range(self.extent)]
        return [builder.where(_remainder(start, self.stride).equals(0), start // self.stride, -1) for start in starts]


def _remainder(x: Value, divisor: int) -> Value:
    return x - x // divisor * divisor


def _axes(sliding: Sliding, sizes: Sequence[Value], extents: Ints) -> list[_Axis]:
    return [_Axis(sliding, axis, size.astype(INT64), extents[axis]) for axis, size in enumerate(sizes)]


def _spatial_sizes(node: Apply, translation: Translation, x: Value) -> list[Value]:
    return [translation.size(node.inputs[0], x, axis) for axis in range(1, node.inputs[0].ndim - 1)]


def _picked(x: Value, places: Sequence[Value], along: _Axis) -> list[Value]:
    """`x` at each of these vectors of places along an axis, with zeros for those that are out of range."""
    builder, axis, size = x.builder, along.position, x.size(along.position)
    # Margins for every axis: ONNX Runtime cannot move a transpose through a Pad that names its axes.
    margins = [0] * along.ndim + [int(other == axis) for other in range(along.ndim)]
    extended = builder.op("Pad", x, margins, builder.constant(0, x.dtype))
    return [extended.take(builder.where((place < 0) | (place > size), size, place), axis) for place in places]


@form.register(MaxPool)
def _max_pool(op: MaxPool, node: Apply, translation: Translation, x: Value) -> Value:
    sizes = _spatial_sizes(node, translation, x)
    x = x if x.dtype == "uint64" else x.widened()
    for axis in _axes(op.sliding, sizes, op.size):
        # In place of padding comes the nearest entry, which is in the same window and so changes no maximum.
        entries = [x.take(tap.maximum(0).minimum(axis.size - 1), axis.position) for tap in axis.taps()]
        x = reduce(Value.maximum, entries)
    return x


@form.register(SumPool)
def _sum_pool(op: SumPool, node: Apply, translation: Translation, x: Value) -> Value:
    sizes = _spatial_sizes(node, translation, x)
    x = x.widened()
    for axis in _axes(op.sliding, sizes, op.size):
        taps = axis.taps()
        x = reduce(operator.add, _picked(x, taps, axis))
        if op.mode != "none":
            # What counts in the mean is the input, or the input with its padding, but never an overhang beyond that.
            first, end = (-axis.before, axis.size + axis.after) if op.mode == "padded" else (0, axis.size)
            counted = (taps[-1] + 1).minimum(end) - taps[0].maximum(first)
            later_axes = node.inputs[0].ndim - 1 - axis.position
            x = x / counted.astype(x.dtype).reshape([-1] + [1] * later_axes)
    return x


@form.register(Spread)
def _spread(op: Spread, node: Apply, translation: Translation, y: Value, *sizes: Value) -> Value:
    """As upsampling uses it: each entry is repeated over its window, and zeros follow the last window."""
    if op.mode != "none" or op.sliding != Sliding.of(op.sliding.rank, op.size, 0):
        raise NoForm("it is the gradient of a pooling")
    for axis in _axes(op.sliding, sizes, op.size):
        windows = translation.builder.arange(axis.checked(axis.size)) // axis.stride
        (y,) = _picked(y.widened(), [windows], axis)
    return y


@form.register(Convolution)
def _convolution(op: Convolution, node: Apply, translation: Translation, x: Value, kernel: Value) -> Value:
    axes = _axes(op.sliding, _spatial_sizes(node, translation, x), _extents(node, kernel))
    if x.dtype != "float32":
        return _tap_by_tap(x, kernel, op.groups, axes, _Axis.taps, "...gc,cgf->...gf")
    margins = translation.builder.vector([0, 0, *(axis.before for axis in axes), 0, 0, *(axis.after for axis in axes)])
    x = _channels_first(x, len(axes))
    if margins.array is None or margins.array.any():
        x = x.then("Pad", margins)
    y = _channels_last(_native("Conv", op, x, kernel), len(axes))
    for axis in axes:
        y = axis.checked(y)
    return y


@form.register(InputGradient)
def _transposed_convolution(
    op: InputGradient, node: Apply, translation: Translation, y: Value, kernel: Value, *sizes: Value
) -> Value:
    axes = _axes(op.sliding, sizes, _extents(node, kernel))
    if y.dtype != "float32":
        return _tap_by_tap(y, kernel, op.groups, axes, _Axis.windows_over, "...gf,cgf->...gc")
    x = _channels_last(_native("ConvTranspose", op, _channels_first(y, len(axes)), kernel), len(axes))
    # The margins are cut off, and the entries that no window reaches are zeros.
    for axis in axes:
        places = translation.builder.arange(axis.checked(axis.size)) + axis.before
        (x,) = _picked(x, [places], axis)
    return x


def _extents(node: Apply, kernel: Value) -> Ints:
    extents = (node.inputs[1].type.shape if kernel.array is None else kernel.array.shape)[:-2]
    if None in extents:
        raise NoForm("the size of its kernel depends on the input")
    return extents


def _tap_by_tap(
    x: Value, kernel: Value, groups: int, axes: list[_Axis], places_of: Callable[[_Axis], list[Value]], equation: str
) -> Value:
    """The sum, over the taps, of the entries at `places_of` each axis times the kernel's matrix for that tap.

    In `equation`, g stands for the groups, and c and f for the channels and the filters of one group.
    """
    builder = x.builder
    entries = [x.widened()]
    for axis in axes:
        places = places_of(axis)
        entries = list(itertools.chain.from_iterable(_picked(part, places, axis) for part in entries))
    matrices = kernel.widened().reshape(builder.vector([len(entries), kernel.size(-2), groups, -1]))
    leading = entries[0].shape(0, -1)
    in_groups = builder.concatenate([leading, builder.vector([groups, x.size(-1) // groups])])
    products = [
        part.reshape(in_groups).then("Einsum", matrices.take(tap), equation=equation)
        for tap, part in enumerate(entries)
    ]
    total = reduce(operator.add, products)
    return total.reshape(builder.concatenate([leading, builder.vector([groups * total.size(-1)])]))


def _native(kind: str, op: Convolution | InputGradient, x: Value, kernel: Value) -> Value:
    """ONNX's own convolution, whose kernel is (filters, channels, *spatial)."""
    rank = op.sliding.rank
    kernel = kernel.transpose([rank + 1, rank, *range(rank)])
    return x.then(kind, kernel, strides=op.sliding.stride, dilations=op.sliding.dilation, group=op.groups)


def _channels_first(x: Value, rank: int) -> Value:
    return x.transpose([0, rank + 1, *range(1, rank + 1)])


def _channels_last(x: Value, rank: int) -> Value:
    return x.transpose([0, *range(2, rank + 2), 1])
