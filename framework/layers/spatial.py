"""What the layers over sequences and images share."""

from framework.engine.types import Tensor
from framework.layers.base import Layer
from framework.layers.node import describe

_AXES = {1: "(batch, time, channels)", 2: "(batch, height, width, channels)"}


class Spatial(Layer):
    _rank: int

    def _checked(self, x: Tensor) -> Tensor:
        """`x` as floats, if it has this layer's number of spatial axes."""
        if x.ndim != self._rank + 2:
            hint = " For a single channel, add the axis with x[..., None]." if x.ndim == self._rank + 1 else ""
            raise ValueError(f"{describe(self)} needs {_AXES[self._rank]}, but gets the shape {x.type.shape}.{hint}")
        return x if x.dtype.startswith("float") else x.astype(self.dtype)
