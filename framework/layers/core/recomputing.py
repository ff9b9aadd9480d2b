"""Trading time for memory: a layer that is computed again in the backward pass."""

from typing import TypeVar

from framework.layers.core.layer import Layer
from framework.layers.core.tree import core_of

AnyLayer = TypeVar("AnyLayer", bound=Layer)


def recomputed(layer: AnyLayer, on: bool = True) -> AnyLayer:
    """Have a Trainer keep only this layer's input, and compute the rest again when it needs the layer's gradient.

    The weights, their paths, the noise and the gradients stay the same, and updates are still made once.

    Args:
        layer: Usually one of a model's repeated blocks. It is changed in place, and returned.
        on: False undoes it.

    >>> from framework import Sequential
    >>> from framework.layers import Dense, Residual
    >>> model = Sequential([recomputed(Residual([Dense(64, "relu"), Dense(16)])) for _ in range(8)])
    """
    if not isinstance(layer, Layer):
        raise TypeError(f"recomputed takes a layer, not {layer!r}. Put several layers in Sequential([...]).")
    core_of(layer).switches["recomputed"] = bool(on)
    return layer
