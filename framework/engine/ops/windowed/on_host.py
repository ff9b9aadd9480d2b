"""Convolution and pooling in NumPy. A convolution is matrix products over patches, as Theano's was."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from pytensor.graph.basic import Apply

from framework.engine.host.kernels import Kernel, kernel
from framework.engine.ops.windowed import convolution, pooling
from framework.engine.windows import Windows

# A batch is taken in pieces whose patches the caches hold.
_PIECE_BYTES = 4 << 20


def _frame(shape: tuple[int, ...], windows: Windows, dtype: Any, fill: Any) -> tuple[np.ndarray, np.ndarray]:
    """An array that holds all of the windows, and the part of it that is not padding."""
    axes = list(zip(windows.sizes, windows.reach, strict=True))
    sizes = [before + size + max(after, 0) for size, (before, after) in axes]
    frame = np.full((shape[0], *sizes, shape[-1]), fill, dtype)
    return frame, frame[:, *(slice(before, before + size) for size, (before, _) in axes)]


def _padded(x: np.ndarray, windows: Windows, fill: Any = 0) -> np.ndarray:
    if all(max(pair) <= 0 for pair in windows.reach):
        return np.ascontiguousarray(x)
    frame, inside = _frame(x.shape, windows, x.dtype, fill)
    inside[...] = x
    return frame


def _patches(padded: np.ndarray, windows: Windows) -> np.ndarray:
    """A view with the axes (batch, *counts, *kernel, channels)."""
    first, *spatial, last = padded.strides
    steps = [
        step * size for sizes in (windows.stride, windows.dilation) for step, size in zip(spatial, sizes, strict=True)
    ]
    return as_strided(padded, (len(padded), *windows.counts, *windows.kernel, padded.shape[-1]), (first, *steps, last))


def _taps(padded: np.ndarray, windows: Windows) -> list[np.ndarray]:
    """For each tap, a view of what it sees in every window."""
    patches: Any = _patches(padded, windows)
    return [patches[..., *tap, :] for tap in product(*map(range, windows.kernel))]


def _pieces(batch: int, windows: Windows, channels: int, dtype: np.dtype) -> Iterator[slice]:
    size = max(_PIECE_BYTES // max(prod(windows.counts) * windows.taps * channels * dtype.itemsize, 1), 1)
    return (slice(start, start + size) for start in range(0, batch, size))


def _output(x: np.ndarray, weights: np.ndarray, windows: Windows) -> np.ndarray:
    patches, matrix = _patches(_padded(x, windows), windows), weights.reshape(-1, weights.shape[-1])
    y = np.empty((len(x), *windows.counts, matrix.shape[1]), x.dtype)
    for piece in _pieces(len(x), windows, x.shape[-1], x.dtype):
        np.dot(patches[piece].reshape(-1, len(matrix)), matrix, out=y[piece].reshape(-1, matrix.shape[1]))
    return y


def _input_gradient(y: np.ndarray, weights: np.ndarray, windows: Windows) -> np.ndarray:
    channels, filters = weights.shape[-2:]
    frame, inside = _frame((len(y), channels), windows, y.dtype, 0)
    taps, by_tap = _taps(frame, windows), np.ascontiguousarray(weights.reshape(-1, channels, filters).mT)
    for piece in _pieces(len(y), windows, channels, y.dtype):
        for tap, values in zip(taps, y[piece].reshape(-1, filters) @ by_tap, strict=True):
            tap[piece] += values.reshape(tap[piece].shape)
    return inside


def _kernel_gradient(x: np.ndarray, y: np.ndarray, windows: Windows) -> np.ndarray:
    patches = _patches(_padded(x, windows), windows)
    total = np.zeros((windows.taps * x.shape[-1], y.shape[-1]), x.dtype)
    for piece in _pieces(len(x), windows, x.shape[-1], x.dtype):
        total += patches[piece].reshape(-1, len(total)).T @ y[piece].reshape(-1, y.shape[-1])
    return total.reshape(*windows.kernel, x.shape[-1], y.shape[-1])


def _by_group(op: Any, work: Callable[..., np.ndarray], first: np.ndarray, second: np.ndarray, *shapes: Any) -> Any:
    """Each of the three arrays has its groups side by side on its last axis. `shapes` are those of x, kernel and y."""
    op.check(*shapes)
    windows = op.sliding.over(shapes[0][1:-1], shapes[1][:-2])
    if op.groups == 1:
        return work(first, second, windows)
    pairs = zip(np.split(first, op.groups, -1), np.split(second, op.groups, -1), strict=True)
    return np.concatenate([work(*pair, windows) for pair in pairs], -1)


@kernel.register(convolution.Convolution)
def _convolution(op: Any, node: Apply) -> Kernel:
    return Kernel(lambda x, weights: _by_group(op, _output, x, weights, x.shape, weights.shape), True)


@kernel.register(convolution.InputGradient)
def _to_inputs(op: Any, node: Apply) -> Kernel:
    def gradient(y: np.ndarray, weights: np.ndarray, *sizes: Any) -> np.ndarray:
        shape = (len(y), *map(int, sizes), weights.shape[-2] * op.groups)
        return _by_group(op, _input_gradient, y, weights, shape, weights.shape, y.shape)

    return Kernel(gradient, True)


@kernel.register(convolution.KernelGradient)
def _to_weights(op: Any, node: Apply) -> Kernel:
    def gradient(x: np.ndarray, y: np.ndarray, *sizes: Any) -> np.ndarray:
        shape = (*map(int, sizes), x.shape[-1] // op.groups, y.shape[-1])
        return _by_group(op, _kernel_gradient, x, y, x.shape, shape, y.shape)

    return Kernel(gradient, True)


def _combined(ufunc: np.ufunc, taps: list[np.ndarray]) -> np.ndarray:
    return reduce(lambda total, tap: ufunc(total, tap, out=total), taps[1:], taps[0].copy())


def _maximum(x: np.ndarray, windows: Windows) -> np.ndarray:
    lowest = -np.inf if x.dtype.kind == "f" else False if x.dtype.kind == "b" else np.iinfo(x.dtype).min
    return _combined(np.maximum, _taps(_padded(x, windows, lowest), windows))


def _winners(x: np.ndarray, windows: Windows, ties: str) -> Iterator[np.ndarray]:
    """For each tap, the windows whose maximum it holds. NaN padding equals nothing."""
    top = _maximum(x, windows)
    for tap in _taps(_padded(x, windows, np.nan), windows):
        wins = tap == top
        yield wins
        if ties == "first":
            top[wins] = np.nan


def _to_maxima(op: Any, windows: Windows, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    frame, inside = _frame(x.shape, windows, y.dtype, 0)
    for tap, wins in zip(_taps(frame, windows), _winners(x, windows, op.mode), strict=True):
        tap += np.where(wins, y, 0)
    return inside


def _from_maxima(op: Any, windows: Windows, x: np.ndarray, values: np.ndarray) -> np.ndarray:
    pairs = zip(_taps(_padded(values, windows), windows), _winners(x, windows, op.mode), strict=True)
    return _combined(np.add, [np.where(wins, tap, 0) for tap, wins in pairs])


def _divided(y: np.ndarray, windows: Windows, divisor: str) -> np.ndarray:
    if divisor == "none":
        return y
    counted, inside = _frame((1, 1), windows, y.dtype, 0)
    if divisor == "padded":
        inside = counted[
            :, *(slice(size + sum(pair)) for size, pair in zip(windows.sizes, windows.padding, strict=True))
        ]
    inside[...] = 1
    return y / _combined(np.add, _taps(counted, windows))


def _total(op: Any, windows: Windows, x: np.ndarray) -> np.ndarray:
    return _divided(_combined(np.add, _taps(_padded(x, windows), windows)), windows, op.mode)


def _pooling(work: Callable[..., np.ndarray]) -> Callable[[Any, Apply], Kernel]:
    return lambda op, node: Kernel(lambda x, *rest: work(op, op.sliding.over(x.shape[1:-1], op.size), x, *rest), True)


kernel.register(pooling.MaxPool, _pooling(lambda op, windows, x: _maximum(x, windows)))
kernel.register(pooling.ToMaxima, _pooling(_to_maxima))
kernel.register(pooling.FromMaxima, _pooling(_from_maxima))
kernel.register(pooling.SumPool, _pooling(_total))


@kernel.register(pooling.Spread)
def _spread(op: Any, node: Apply) -> Kernel:
    def spread(y: np.ndarray, *sizes: Any) -> np.ndarray:
        windows = op.sliding.over(tuple(map(int, sizes)), op.size)
        frame, inside = _frame(y.shape, windows, y.dtype, 0)
        shares = _divided(y, windows, op.mode)
        for tap in _taps(frame, windows):
            tap += shares
        return inside

    return Kernel(spread, True)
