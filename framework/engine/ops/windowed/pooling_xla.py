"""Pooling and its gradients in forms that suit a CPU, where XLA's own gradient is ten times slower."""

from functools import reduce
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.ops.windowed.patches import add_at, overlap_add, patches, positions, taps
from framework.engine.windows import Windows

# Up to here each tap is a slice of its own, and XLA fuses all that is done with them into one vectorized pass.
FEW_TAPS = 25


def maximum(x: jax.Array, windows: Windows) -> jax.Array:
    return _unflat(_reduce(jnp.maximum, _taps(x, windows, lowest(x))), windows)


def to_maxima(x: jax.Array, y: jax.Array, windows: Windows, first: bool) -> jax.Array:
    """Put each entry of `y` where its window has its maximum of `x`."""
    if first and not windows.tile:
        return add_at(y, _first_maximum(x, windows), windows)
    return overlap_add(jnp.where(_winners(x, windows, first), _flat(y), 0), windows)


def from_maxima(x: jax.Array, values: jax.Array, windows: Windows, first: bool) -> jax.Array:
    """From each window, the entry of `values` where `x` has its maximum."""
    return _unflat(jnp.where(_winners(x, windows, first), patches(values, windows), 0).sum(axis=2), windows)


def total(x: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    return divided(_unflat(_reduce(jnp.add, _taps(x, windows, 0)), windows), windows, divisor)


def spread(y: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    """The transpose of `total`."""
    return overlap_add(jnp.repeat(_flat(divided(y, windows, divisor)), windows.taps, axis=2), windows)


def _flat(y: jax.Array) -> jax.Array:
    return y.reshape(len(y), prod(y.shape[1:-1]), 1, y.shape[-1])


def _unflat(y: jax.Array, windows: Windows) -> jax.Array:
    return y.reshape(len(y), *windows.counts, y.shape[-1])


def lowest(x: jax.Array) -> float:
    if x.dtype == bool:
        return False
    return -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype).min


def _taps(x: jax.Array, windows: Windows, fill: float) -> list[jax.Array]:
    """The patches of `x`, cut along the axis of taps."""
    return [_flat(tap) for tap in taps(x, windows, fill)] if windows.taps <= FEW_TAPS else [patches(x, windows, fill)]


def _reduce(combine: Any, parts: list[jax.Array]) -> jax.Array:
    return reduce(combine, parts) if len(parts) > 1 else combine.reduce(parts[0], axis=2, keepdims=True)


def _winners(x: jax.Array, windows: Windows, first: bool) -> jax.Array:
    """(batch, windows, taps, channels): whether a tap holds its window's maximum. NaN padding equals nothing."""
    if first:
        return _first_maximum(x, windows) == np.arange(windows.taps, dtype="int32")[:, None]
    values = patches(x, windows, np.nan)
    # Where windows overlap, XLA would fuse `maximum` in here and compute it again for each tap.
    return values == (_flat(maximum(x, windows)) if windows.tile else jnp.nanmax(values, axis=2, keepdims=True))


def _first_maximum(x: jax.Array, windows: Windows) -> jax.Array:
    """(batch, windows, 1, channels): the number of the first tap that holds the maximum."""
    parts, top = _taps(x, windows, np.nan), _flat(maximum(x, windows))
    numbered = zip(parts, np.split(np.arange(windows.taps, dtype="int32")[:, None], len(parts)), strict=True)
    return _reduce(jnp.minimum, [jnp.where(part == top, number, windows.taps) for part, number in numbered])


def divided(y: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    """Divide by nothing, or by the number of taps that lie on the "input" or on the "padded" input."""
    if divisor == "none":
        return y
    counts = jnp.ones((), y.dtype)
    for axis, (size, (before, after)) in enumerate(zip(windows.sizes, windows.padding, strict=True)):
        start, stop = (0, before + size + after) if divisor == "padded" else (before, before + size)
        under = positions(windows, axis)
        counts = counts[..., None] * ((under >= start) & (under < stop)).sum(axis=1).astype(y.dtype)
    return y / counts[..., None]
