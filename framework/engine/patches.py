"""Copy windows out of an array, and add them back (im2col and col2im), in forms that XLA runs well on a CPU.

They are a gather and a scatter of the longest runs that lie together in memory. Stacked slices and summed pads are
several times slower.
"""

from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.windows import Windows

_RUNS = jax.lax.GatherDimensionNumbers(
    offset_dims=(2,),
    collapsed_slice_dims=(),
    start_index_map=(1,),
    operand_batching_dims=(0,),
    start_indices_batching_dims=(0,),
)


def patches(x: jax.Array, windows: Windows, fill: float = 0.0) -> jax.Array:
    """(batch, *sizes, channels) to (batch, windows, taps, channels), with `fill` for the padding."""
    if windows.tile:
        return _cut(_pad(x, windows.reach, fill), windows)
    # XLA would fuse whatever made `x` into the gather, and so compute it again for each tap. It drops a barrier
    # before it fuses, but it does not fuse across a branch.
    opaque = jax.lax.optimization_barrier(jnp.asarray(True))
    branches = [lambda x: _pad(x, windows.reach, fill), lambda x: jnp.zeros(_padded_shape(x, windows), x.dtype)]
    return _cut(jax.lax.cond(opaque, *branches, x), windows)


def overlap_add(values: jax.Array, windows: Windows) -> jax.Array:
    """The transpose of `patches`: each position gets the sum of the taps that lie on it."""
    padded = jax.ShapeDtypeStruct(_padded_shape(values, windows), values.dtype)
    (total,) = jax.linear_transpose(lambda x: _cut(x, windows), padded)(values)
    return _pad(total, tuple((-before, -after) for before, after in windows.reach), 0.0)


def positions(windows: Windows, axis: int) -> np.ndarray:
    """(windows, taps) along one axis: the position under each tap, counted from the start of the padding."""
    starts = np.arange(windows.counts[axis]) * windows.stride[axis]
    return starts[:, None] + np.arange(windows.kernel[axis]) * windows.dilation[axis]


def _cut(padded: jax.Array, windows: Windows) -> jax.Array:
    batch, *sizes, channels = padded.shape
    rank, shape = len(sizes), (batch, prod(windows.counts), windows.taps, channels)
    if windows.tile:
        split = [size for pair in zip(windows.counts, windows.kernel, strict=True) for size in pair]
        order = (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)
        return padded.reshape(batch, *split, channels).transpose(order).reshape(shape)
    tables, run = [positions(windows, axis) for axis in range(rank)], channels
    if windows.dilation[-1] == 1:
        tables[-1], run = tables[-1][:, :1], channels * windows.kernel[-1]
    length = prod(sizes) * channels
    # Put together in XLA, so that no large constant is compiled.
    starts = jnp.zeros((1, 1), "int32" if length < 2**31 else "int64")
    for size, table in zip(sizes, tables, strict=True):
        outer = starts[:, None, :, None] * size + table.astype(starts.dtype)[:, None]
        starts = outer.reshape(len(starts) * len(table), -1)
    starts = jnp.broadcast_to(starts.reshape(-1, 1) * channels, (batch, starts.size, 1))
    runs = jax.lax.gather(padded.reshape(batch, length), starts, _RUNS, (min(batch, 1), run), mode="promise_in_bounds")
    return runs.reshape(shape)


def _padded_shape(like: jax.Array, windows: Windows) -> tuple[int, ...]:
    sizes = [size + sum(margins) for size, margins in zip(windows.sizes, windows.reach, strict=True)]
    return (len(like), *sizes, like.shape[-1])


def _pad(x: jax.Array, margins: tuple[tuple[int, int], ...], fill: float) -> jax.Array:
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *((*pair, 0) for pair in margins), (0, 0, 0)])
