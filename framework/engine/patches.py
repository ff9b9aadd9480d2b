"""Copy windows out of an array, and add them back (im2col and col2im), in forms that XLA runs well on a CPU.

Both are gathers of whole channel vectors. Stacked slices, padding before a gather, and scatters are all several
times slower there.
"""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.windows import Windows

# Up to here a sum or maximum over taps is written out, which XLA fuses into one vectorized pass.
FEW_TAPS = 9


def patches(x: jax.Array, windows: Windows, fill: float = 0.0) -> jax.Array:
    """(batch, *sizes, channels) to (batch, windows, taps, channels), with `fill` for the padding."""
    batch, channels, rank = x.shape[0], x.shape[-1], len(windows.sizes)
    shape = (batch, prod(windows.counts), windows.taps, channels)
    if windows.tile:
        x = _pad(x, windows.reach, fill)
        split = [size for pair in zip(windows.counts, windows.kernel, strict=True) for size in pair]
        return x.reshape(batch, *split, channels).transpose(_ungrouped(rank)).reshape(shape)
    tables = [positions(windows, axis) for axis in range(rank)]
    steps = _steps(windows.sizes)
    index = _combine([table * step for table, step in zip(tables, steps, strict=True)])
    inside = [(table >= 0) & (table < size) for table, size in zip(tables, windows.sizes, strict=True)]
    return _take(x.reshape(batch, prod(windows.sizes), channels), index, _all(inside), fill)


def overlap_add(values: jax.Array, windows: Windows) -> jax.Array:
    """The transpose of `patches`: each position gets the sum of the taps that lie on it."""
    batch, channels, rank = values.shape[0], values.shape[-1], len(windows.sizes)
    if windows.tile:
        values = values.reshape(batch, *windows.counts, *windows.kernel, channels)
        covered = [count * kernel for count, kernel in zip(windows.counts, windows.kernel, strict=True)]
        values = values.transpose(np.argsort(_ungrouped(rank)).tolist()).reshape(batch, *covered, channels)
        return _pad(values, tuple((-before, -after) for before, after in windows.reach), 0.0)
    sources = [_sources(windows, axis) for axis in range(rank)]
    steps = zip(sources, _steps(windows.counts), _steps(windows.kernel), strict=True)
    index = _combine([window * step * windows.taps + tap * tap_step for (window, tap, _), step, tap_step in steps])
    inside = _all([real for _, _, real in sources])
    values = values.reshape(batch, prod(windows.counts) * windows.taps, channels)
    if index.shape[1] > FEW_TAPS:
        total = _take(values, index, inside, 0.0).sum(axis=2)
    else:
        columns = range(index.shape[1])
        parts = [_take(values, index[:, i], None if inside is None else inside[:, i], 0.0) for i in columns]
        total = sum(parts[1:], parts[0])
    return total.reshape(batch, *windows.sizes, channels)


def positions(windows: Windows, axis: int) -> np.ndarray:
    """(windows, taps) along one axis: the input position under each tap."""
    starts = np.arange(windows.counts[axis]) * windows.stride[axis] - windows.padding[axis][0]
    return starts[:, None] + np.arange(windows.kernel[axis]) * windows.dilation[axis]


def _sources(windows: Windows, axis: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each position along one axis, the windows and taps that lie on it, and which of those entries are real."""
    offsets = np.arange(windows.sizes[axis])[:, None] - positions(windows, axis)[0]
    window, rest = np.divmod(offsets, windows.stride[axis])
    real = (rest == 0) & (window >= 0) & (window < windows.counts[axis])
    tap = np.argsort(~real, axis=1, kind="stable")[:, : max(real.sum(axis=1).max(), 1)]
    return np.take_along_axis(window, tap, axis=1), tap, np.take_along_axis(real, tap, axis=1)


def _combine(tables: list[np.ndarray]) -> jax.Array:
    """The outer sum of one (rows, columns) table for each axis. Made in XLA, so that no large constant is compiled."""
    total = jnp.zeros((1, 1), "int32")
    for table in tables:
        outer = total[:, None, :, None] + table.astype("int32")[None, :, None, :]
        total = outer.reshape(total.shape[0] * table.shape[0], -1)
    return total


def _all(masks: list[np.ndarray]) -> jax.Array | None:
    return None if all(mask.all() for mask in masks) else _combine([~mask for mask in masks]) == 0


def _take(values: jax.Array, index: jax.Array, inside: jax.Array | None, fill: float) -> jax.Array:
    taken = jnp.take(values, index, axis=1, mode="clip")
    return taken if inside is None else jnp.where(inside[..., None], taken, jnp.asarray(fill, values.dtype))


def _steps(sizes: tuple[int, ...]) -> list[int]:
    return [prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def _ungrouped(rank: int) -> tuple[int, ...]:
    """From (batch, count 1, kernel 1, count 2, ..., channels) to (batch, *counts, *kernel, channels)."""
    return (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)


def _pad(x: jax.Array, margins: tuple[tuple[int, int], ...], fill: float) -> jax.Array:
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *((*pair, 0) for pair in margins), (0, 0, 0)])
