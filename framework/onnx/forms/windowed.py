"""Convolution and pooling. ONNX puts the channels before the spatial axes, whose sizes may here be unknown."""

import math
from collections.abc import Sequence

from pytensor.graph.basic import Apply

from framework.engine import Convolution, InputGradient, Ints, MaxPool, Sliding, Spread, SumPool
from framework.onnx.builder import INT64, Value
from framework.onnx.translation import NoForm, Translation, form

Margins = list[tuple[Value, Value]]


def _channels_first(x: Value, rank: int) -> Value:
    return x.transpose([0, rank + 1, *range(1, rank + 1)])


def _channels_last(x: Value, rank: int) -> Value:
    return x.transpose([0, *range(2, rank + 2), 1])


def _filters_first(kernel: Value, rank: int) -> Value:
    return kernel.transpose([rank + 1, rank, *range(rank)])


def _spatial_sizes(node: Apply, translation: Translation, x: Value) -> list[Value]:
    return [translation.size(node.inputs[0], x, axis) for axis in range(1, node.inputs[0].ndim - 1)]


def _extents(node: Apply, kernel: Value) -> Ints:
    extents = (node.inputs[1].type.shape if kernel.array is None else kernel.array.shape)[:-2]
    if None in extents:
        raise NoForm("the size of its kernel depends on the input")
    return extents


def _margins(sliding: Sliding, sizes: Sequence[Value], extents: Ints) -> Margins:
    """`Sliding.margins` for each axis."""
    margins = []
    for axis, (size, extent) in enumerate(zip(sizes, extents, strict=True)):
        stride = sliding.stride[axis]
        if sliding.padding == "same" and stride > 1:
            total = (sliding.span(axis, extent) - size + (size - 1) // stride * stride).maximum(0)
            margins.append((total // 2, total - total // 2))
        else:
            before, after = sliding.margins(axis, 1, extent)
            margins.append((size.builder.value(before), size.builder.value(after)))
    return margins


def _reach(sliding: Sliding, sizes: Sequence[Value], extents: Ints) -> Margins:
    """The margins, with as much more at the end as a partial window hangs over."""
    margins = _margins(sliding, sizes, extents)
    for axis, (before, after) in enumerate(margins if sliding.partial else ()):
        size, stride, extent = sizes[axis], sliding.stride[axis], extents[axis]
        to_cover_all = ((before + size + after - extent).maximum(0) + stride - 1) // stride
        last_start = to_cover_all.minimum((before + size - 1) // stride) * stride
        margins[axis] = before, after.maximum(last_start + extent - before - size)
    return margins


def _padded(x: Value, margins: Margins, fill: float = 0) -> Value:
    """A negative margin cuts."""
    before, after = zip(*margins, strict=True)
    amounts = x.builder.vector([0, 0, *before, 0, 0, *after])
    if amounts.array is not None and not amounts.array.any():
        return x
    return x.then("Pad", amounts, x.builder.constant(fill, x.dtype))


def _floating(x: Value) -> Value:
    return x if x.dtype.kind == "f" else x.astype("float32")


@form.register(Convolution)
def _convolution(op: Convolution, node: Apply, translation: Translation, x: Value, kernel: Value) -> Value:
    sliding, rank = op.sliding, op.sliding.rank
    margins = _margins(sliding, _spatial_sizes(node, translation, x), _extents(node, kernel))
    x, kernel = _padded(_channels_first(_floating(x), rank), margins), _filters_first(_floating(kernel), rank)
    return _channels_last(
        x.then("Conv", kernel, strides=sliding.stride, dilations=sliding.dilation, group=op.groups), rank
    )


@form.register(InputGradient)
def _transposed_convolution(
    op: InputGradient, node: Apply, translation: Translation, y: Value, kernel: Value, *wanted: Value
) -> Value:
    sliding, rank, sizes = op.sliding, op.sliding.rank, [size.astype(INT64) for size in wanted]
    margins = _margins(sliding, sizes, _extents(node, kernel))
    y, kernel = _channels_first(_floating(y), rank), _filters_first(_floating(kernel), rank)
    x = y.then("ConvTranspose", kernel, strides=sliding.stride, dilations=sliding.dilation, group=op.groups)
    # Zeros for the entries that no window reaches, and then the margins are cut off.
    x = _padded(x, [(translation.builder.value(0), translation.builder.value(stride)) for stride in sliding.stride])
    for axis, (size, (before, _)) in enumerate(zip(sizes, margins, strict=True), 2):
        x = x.slice(before, before + size, axis=axis)
    return _channels_last(x, rank)


@form.register(MaxPool)
def _max_pool(op: MaxPool, node: Apply, translation: Translation, x: Value) -> Value:
    rank, reach = op.sliding.rank, _reach(op.sliding, _spatial_sizes(node, translation, x), op.size)
    padded = _padded(_channels_first(_floating(x), rank), reach, -math.inf)
    return _channels_last(padded.then("MaxPool", kernel_shape=op.size, strides=op.sliding.stride), rank)


@form.register(SumPool)
def _sum_pool(op: SumPool, node: Apply, translation: Translation, x: Value) -> Value:
    builder, rank, sizes = translation.builder, op.sliding.rank, _spatial_sizes(node, translation, x)
    margins, reach = _margins(op.sliding, sizes, op.size), _reach(op.sliding, sizes, op.size)

    def mean(padded: Value) -> Value:
        return padded.then("AveragePool", kernel_shape=op.size, strides=op.sliding.stride, count_include_pad=1)

    means = mean(_padded(_channels_first(_floating(x), rank), reach))
    if op.mode == "none":
        sums = means * math.prod(op.size)
        return _channels_last(sums if x.dtype.kind == "f" else sums.then("Round"), rank)
    # The same pooling of ones gives the share of each window that counts.
    ones = builder.constant(1, means.dtype).then("Expand", builder.vector([1, 1, *sizes]))
    if op.mode == "padded":
        ones = _padded(ones, margins, 1)
        reach = [(builder.value(0), far - near) for (_, far), (_, near) in zip(reach, margins, strict=True)]
    return _channels_last(means / mean(_padded(ones, reach)), rank)


@form.register(Spread)
def _spread(op: Spread, node: Apply, translation: Translation, y: Value, *sizes: Value) -> Value:
    """As upsampling uses it: each entry is repeated over its window, and zeros follow the last window."""
    if op.mode != "none" or op.sliding != Sliding.of(op.sliding.rank, op.size, 0):
        raise NoForm("it is the gradient of a pooling")
    for axis, (size, factor) in enumerate(zip(sizes, op.size, strict=True), 1):
        last = translation.builder.vector([y.size(axis)])
        zeros = translation.builder.constant(0, y.dtype).then("Expand", y.slice(0, 1, axis=axis).shape())
        windows = (translation.builder.arange(size.astype(INT64)) // factor).minimum(last)
        y = translation.builder.concatenate([y, zeros], axis).take(windows, axis)
    return y
