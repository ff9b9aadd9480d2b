"""Pooling and its gradients as XLA's own windows, which it has kernels for on a GPU."""

from typing import Any

import jax
import numpy as np

from framework.engine.ops.windowed.pooling_xla import divided, lowest
from framework.engine.windows import Windows


def maximum(x: jax.Array, windows: Windows) -> jax.Array:
    return _reduce(x, lowest(x), jax.lax.max, windows)


def to_maxima(x: jax.Array, y: jax.Array, windows: Windows) -> jax.Array:
    """Put each entry of `y` where its window has its first maximum of `x`."""
    return jax.vjp(lambda x: maximum(x, windows), x)[1](y.astype(x.dtype))[0]


def total(x: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    return divided(_reduce(x, 0, jax.lax.add, windows), windows, divisor)


def spread(y: jax.Array, windows: Windows, divisor: str) -> jax.Array:
    """The transpose of `total`."""
    x = jax.ShapeDtypeStruct((len(y), *windows.sizes, y.shape[-1]), y.dtype)
    return jax.linear_transpose(lambda x: total(x, windows, divisor), x)(y)[0]


def _reduce(x: jax.Array, start: float, combine: Any, windows: Windows) -> jax.Array:
    # A last window may reach past the padding.
    padding = [(before, max(after, 0)) for before, after in windows.reach]
    sizes, strides = (1, *windows.kernel, 1), (1, *windows.stride, 1)
    return jax.lax.reduce_window(x, np.array(start, x.dtype), combine, sizes, strides, [(0, 0), *padding, (0, 0)])
