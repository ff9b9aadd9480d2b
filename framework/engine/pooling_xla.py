"""Pooling and its gradients in plain XLA. XLA's own gradient (select-and-scatter) is ten times slower on a CPU."""

from functools import reduce
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.patches import overlap_add, patches, positions
from framework.engine.windows import Windows

# Up to here a sum or maximum over taps is written out, which XLA fuses into one vectorized pass.
FEW_TAPS = 9


def maximum(x: jax.Array, windows: Windows) -> jax.Array:
    return _reduce(jnp.maximum, patches(x, windows, _lowest(x)), windows)


def to_maxima(x: jax.Array, y: jax.Array, windows: Windows, first: bool) -> jax.Array:
    """Put each entry of `y` where its window has its maximum of `x`."""
    return overlap_add(jnp.where(_winners(x, windows, first), _flat(y), 0), windows)


def from_maxima(x: jax.Array, values: jax.Array, windows: Windows, first: bool) -> jax.Array:
    """From each window, the entry of `values` where `x` has its maximum."""
    return _reduce(jnp.add, jnp.where(_winners(x, windows, first), patches(values, windows), 0), windows)


def total(x: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    return _divided(_reduce(jnp.add, patches(x, windows), windows), windows, divisor)


def spread(y: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    """The transpose of `total`."""
    return overlap_add(jnp.repeat(_flat(_divided(y, windows, divisor)), windows.taps, axis=2), windows)


def _flat(y: jax.Array) -> jax.Array:
    return y.reshape(len(y), prod(y.shape[1:-1]), 1, y.shape[-1])


def _lowest(x: jax.Array) -> float:
    if x.dtype == bool:
        return False
    return -np.inf if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo(x.dtype).min


def _reduce(combine: jnp.ufunc, taps: jax.Array, windows: Windows) -> jax.Array:
    reduced = reduce(combine, jnp.unstack(taps, axis=2)) if windows.taps <= FEW_TAPS else combine.reduce(taps, axis=2)
    return reduced.reshape(len(taps), *windows.counts, taps.shape[-1])


def _winners(x: jax.Array, windows: Windows, first: bool) -> jax.Array:
    """(batch, windows, taps, channels): whether a tap holds its window's maximum. NaN padding equals nothing."""
    tied = patches(x, windows, np.nan) == _flat(maximum(x, windows))
    if not first:
        return tied
    tap = jnp.arange(windows.taps, dtype="int32")[:, None]
    return tap == _flat(_reduce(jnp.minimum, jnp.where(tied, tap, windows.taps), windows))


def _divided(y: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    """Divide by nothing, or by the number of taps that lie on the "input" or on the "padded" input."""
    if divisor == "none":
        return y
    counts = jnp.ones((), y.dtype)
    for axis, (size, margins) in enumerate(zip(windows.sizes, windows.padding, strict=True)):
        before, after = margins if divisor == "padded" else (0, 0)
        under = positions(windows, axis) - margins[0]
        counts = counts[..., None] * ((under >= -before) & (under < size + after)).sum(axis=1).astype(y.dtype)
    return y / counts[..., None]
