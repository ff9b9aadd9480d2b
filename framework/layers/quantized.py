"""A layer's weight, kept in int8 or bfloat16."""

import math
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T

from framework.engine import Shared, Tensor, place, quantized, resident
from framework.layers.core.layer import Layer

# Weights are converted about this many at a time, which stay in the cache and add nothing to the peak of memory.
_PIECE = 1 << 16


def pieces(shape: tuple[int, ...]) -> list[slice]:
    """Runs of whole panels of a weight's outputs, which are on its first axis."""
    outputs = quantized.PANEL * math.ceil(_PIECE / (math.prod(shape[1:]) * quantized.PANEL))
    return [slice(first, first + outputs) for first in range(0, shape[0], outputs)]


class Quantized(Layer):
    """What a layer holds in place of its `W`, as its attribute `quantized`. It has state, and nothing to train.

    Args:
        by_output: The weight, with the outputs on its first axis. Only its `shape` and slices of that axis are read.
        precision: "int8" or "bfloat16".
    """

    def __init__(self, by_output: Any, precision: str) -> None:
        self.precision = precision
        self.shape = tuple(by_output.shape)
        depth, columns = self._sizes()

        def read(outputs: slice) -> np.ndarray:
            return np.ascontiguousarray(by_output[outputs], "float32").reshape(
                -1, depth
            )  # the sums depend on the order

        def panels(outputs: slice) -> slice:
            return slice(outputs.start // quantized.PANEL, outputs.stop // quantized.PANEL)

        codes, *others = (place(zeros) for zeros in quantized.storage(depth, columns, precision))
        self.codes = _state(codes)
        if precision == "bfloat16":
            for outputs in pieces(self.shape):
                codes[panels(outputs)] = quantized.packed_bfloat16(read(outputs))
            return
        scales, moments = others
        moments[...] = quantized.moments_of(map(read, pieces(self.shape)))
        for outputs in pieces(self.shape):
            codes[panels(outputs)], scales[panels(outputs)] = quantized.packed_int8(read(outputs), moments)
        self.scales, self.moments = _state(scales), _state(moments)

    def _sizes(self) -> tuple[int, int]:
        """The depth and the columns of the matrix."""
        return math.prod(self.shape[1:]), self.shape[0]

    def _stored(self) -> list[Shared]:
        return [self.codes, self.scales, self.moments] if self.precision == "int8" else [self.codes]

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """x W + bias, over the last axis of `x`."""
        bias = T.constant(np.zeros(self.shape[0], "float32")) if bias is None else bias
        return quantized.QuantizedProduct(*self._sizes())(x, bias, *self._stored())

    def look_up(self, outputs: Tensor) -> Tensor:
        """The weights of these outputs, along a new last axis."""
        return quantized.QuantizedLookup(*self._sizes())(outputs, *self._stored())

    def in_float32(self) -> Tensor:
        """The whole weight, with the outputs on its first axis."""
        return quantized.Dequantize(*self._sizes())(*self._stored()).reshape(self.shape)


def _state(values: np.ndarray) -> Shared:
    return resident(pytensor.shared(values, shape=values.shape, borrow=True))


class Widened:
    """The `W` of a layer that has no variable of that name, but is quantized: an expression for its values.

    `output_axis` is the axis of `W` that has the outputs.
    """

    def __init__(self, output_axis: int) -> None:
        self.output_axis = output_axis

    def __get__(self, layer: Any, owner: Any = None) -> Any:
        if layer is None:
            return self
        if layer.quantized is None:
            raise AttributeError(f"{owner.__name__!r} object has no attribute 'W'", name="W", obj=layer)
        return T.moveaxis(layer.quantized.in_float32(), 0, self.output_axis)
