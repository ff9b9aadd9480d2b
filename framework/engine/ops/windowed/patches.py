"""Copy windows out of an array, and add them back (im2col and col2im), in forms that XLA runs well on a CPU.

They are a gather and a scatter of the longest runs that lie together in memory. Stacked slices and summed pads are
several times slower. Indices come from `arange` and not from NumPy, so that XLA sees when two gathers are the same.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod

import jax
import jax.numpy as jnp

from framework.engine.windows import Windows


def patches(x: jax.Array, windows: Windows, fill: float = 0.0) -> jax.Array:
    """(batch, *sizes, channels) to (batch, windows, taps, channels), with `fill` for the padding."""
    if windows.tile:
        return _tiles(_pad(x, windows.reach, fill), windows)
    return _by_example(lambda x: _gather(_framed(x, windows, fill), windows), windows, x)


def overlap_add(values: jax.Array, windows: Windows) -> jax.Array:
    """The transpose of `patches`: each position gets the sum of the taps that lie on it."""
    cut, margins = (_tiles, windows.reach) if windows.tile else (_gather, _frame(windows))
    sizes = [size + sum(pair) for size, pair in zip(windows.sizes, margins, strict=True)]

    def transposed(values: jax.Array) -> jax.Array:
        padded = jax.ShapeDtypeStruct((len(values), *sizes, values.shape[-1]), values.dtype)
        return jax.linear_transpose(lambda x: cut(x, windows), padded)(values)[0]

    return _pad(_by_example(transposed, windows, values), [(-before, -after) for before, after in margins], 0.0)


def add_at(y: jax.Array, tap: jax.Array, windows: Windows) -> jax.Array:
    """`overlap_add` where each window and channel has one value, in `y`, for the tap of the number in `tap`."""
    margins, channels = _frame(windows), y.shape[-1]
    sizes = [size + sum(pair) for size, pair in zip(windows.sizes, margins, strict=True)]
    tables = [positions(windows, axis) for axis in range(len(sizes))]

    def scatter(y: jax.Array, tap: jax.Array) -> jax.Array:
        shape = (len(y), *sizes, channels)
        corners = _offsets(shape, [table[:, :1] for table in tables])
        within = _offsets((1, *shape[1:]), [table[:1] for table in tables]).ravel()
        places = (
            corners + jnp.take(within, tap.reshape(-1, channels), mode="clip") + jnp.arange(channels, dtype="int32")
        )
        return (
            jnp.zeros(prod(shape), y.dtype).at[places.ravel()].add(y.ravel(), mode="promise_in_bounds").reshape(shape)
        )

    return _pad(_by_example(scatter, windows, y, tap), [(-before, -after) for before, after in margins], 0.0)


def taps(x: jax.Array, windows: Windows, fill: float = 0.0) -> list[jax.Array]:
    """For each tap, what it sees in every window: (batch, *counts, channels). For few taps and elementwise work."""
    axes = [
        [slice(tap * gap, tap * gap + (count - 1) * stride + 1, stride) for tap in range(kernel)]
        for kernel, gap, count, stride in zip(
            windows.kernel, windows.dilation, windows.counts, windows.stride, strict=True
        )
    ]
    padded = _pad(x, windows.reach, fill)
    return [padded[:, *slices] for slices in product(*axes)]


def examples_inward(x: jax.Array) -> jax.Array:
    """(batch, *sizes, channels) to (*sizes, batch, channels). A transpose would stop what makes `x` vectorizing."""
    batch, *sizes, channels = x.shape
    starts = jnp.arange(prod(sizes) * batch).reshape(prod(sizes), batch).T.reshape(-1, 1) * channels
    return _place(x, jnp.zeros((*sizes, batch, channels), x.dtype), starts)


def positions(windows: Windows, axis: int) -> jax.Array:
    """(windows, taps) along one axis: the position under each tap, counted from the start of the padding."""
    starts = jnp.arange(windows.counts[axis]) * windows.stride[axis]
    return starts[:, None] + jnp.arange(windows.kernel[axis]) * windows.dilation[axis]


def _tiles(padded: jax.Array, windows: Windows) -> jax.Array:
    batch, channels, rank = len(padded), padded.shape[-1], len(windows.sizes)
    split = [size for pair in zip(windows.counts, windows.kernel, strict=True) for size in pair]
    order = (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)
    tiles = padded.reshape(batch, *split, channels).transpose(order)
    return tiles.reshape(batch, prod(windows.counts), windows.taps, channels)


def _gather(padded: jax.Array, windows: Windows) -> jax.Array:
    shape = (len(padded), prod(windows.counts), windows.taps, padded.shape[-1])
    if not padded.size:
        return padded.reshape(shape)
    tables, run = [positions(windows, axis) for axis in range(len(windows.sizes))], padded.shape[-1]
    if windows.dilation[-1] == 1:
        tables[-1], run = tables[-1][:, :1], run * windows.kernel[-1]
    starts, layout = _offsets(padded.shape, tables), jax.lax.GatherDimensionNumbers((1,), (), (0,))
    return jax.lax.gather(padded.ravel(), starts, layout, (run,), mode="promise_in_bounds").reshape(shape)


def _frame(windows: Windows) -> list[tuple[int, int]]:
    return [(before, max(after, 0)) for before, after in windows.reach]


def _framed(x: jax.Array, windows: Windows, fill: float) -> jax.Array:
    """`x` in its padding. A pad would be fused into the gather that follows, and computed again for each tap."""
    axes = list(zip(windows.sizes, _frame(windows), strict=True))
    frame = jnp.full((len(x), *(size + sum(pair) for size, pair in axes), x.shape[-1]), fill, x.dtype)
    tables = [jnp.arange(size)[:, None] + before for size, (before, _) in axes]
    return _place(x, frame, _offsets(frame.shape, [*tables[:-1], tables[-1][:1]]))


def _place(x: jax.Array, frame: jax.Array, starts: jax.Array) -> jax.Array:
    """`frame` with `x` cut into equal runs, one at each offset in the column `starts`.

    XLA drops an optimization barrier before it fuses, but it never fuses a scatter with what makes or reads it.
    """
    if not x.size:
        return frame
    runs, layout = x.reshape(len(starts), -1), jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    placed = jax.lax.scatter(frame.ravel(), starts, runs, layout, unique_indices=True, mode="promise_in_bounds")
    return placed.reshape(frame.shape)


def _offsets(shape: Sequence[int], tables: list[jax.Array]) -> jax.Array:
    """A column of offsets into an array, for every example, every row of the axes' tables, and then every column."""
    dtype = "int32" if prod(shape) < 2**31 else "int64"
    offsets = jnp.arange(shape[0], dtype=dtype)[:, None]
    for size, table in zip(shape[1:-1], tables, strict=True):
        outer = offsets[:, None, :, None] * size + table.astype(dtype)[:, None]
        offsets = outer.reshape(len(offsets) * len(table), offsets.shape[1] * table.shape[1])
    return offsets.reshape(-1, 1) * shape[-1]


def _by_example(move: Callable[..., jax.Array], windows: Windows, *arrays: jax.Array) -> jax.Array:
    """Offsets into the whole batch are the fastest, but would have each device fetch the others' examples."""
    return jax.vmap(move)(*(array[:, None] for array in arrays))[:, 0] if windows.divided else move(*arrays)


def _pad(x: jax.Array, margins: Sequence[tuple[int, int]], fill: float) -> jax.Array:
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), [(0, 0, 0), *((*pair, 0) for pair in margins), (0, 0, 0)])
