"""Max pooling and its gradient by compiled handlers."""

import jax

from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.windows import Windows


def covers(trace: Trace, *arrays: jax.Array) -> bool:
    # The handlers take a vector of channels at a time.
    return arrays[0].shape[-1] >= 8 and library.usable(trace, *arrays)


def maximum(x: jax.Array, windows: Windows) -> jax.Array:
    return _call("maximum", (len(x), *windows.counts, x.shape[-1]), windows, x)


def to_maxima(x: jax.Array, y: jax.Array, windows: Windows) -> jax.Array:
    """Put each entry of `y` where its window has its first maximum of `x`."""
    return _call("to_maxima", x.shape, windows, x, y)


def _call(handler: str, shape: tuple[int, ...], windows: Windows, *arrays: jax.Array) -> jax.Array:
    geometry = [*windows.kernel, *windows.stride, *(before for before, _ in windows.padding)]
    return library.call(handler, [shape], *arrays, geometry=geometry)[0]
