"""The fully connected layer."""

from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Tensor, built_once
from framework.initializers import Initializer, glorot_uniform
from framework.layers.activations import ActivationLike, has_built_in_activation, resolve
from framework.layers.core.layer import Layer, derived
from framework.layers.core.tree import describe
from framework.layers.core.variables import Tie
from framework.layers.inputs import floating, require_shape, sizes_agree
from framework.layers.quantized import Quantized, Widened

# What `add_param` takes. A layer stands for `tied(layer)`.
Init: TypeAlias = float | np.ndarray | Initializer | Tensor | Tie | Layer
GLOROT = glorot_uniform()


class Dense(Layer):
    """A fully connected layer: activation(x W + b), over the last axis. `W` has the shape (inputs, units).

    Args:
        units: The number of outputs.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        bias: Whether to add the bias `b`.
        W: The initial weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> Dense(4, "relu")(T.tensor3(shape=(None, 7, 3))).type.shape
    (None, 7, 4)
    """

    step_by_step = derived(has_built_in_activation)

    adapter: Layer | None = None
    """What `framework.adapters` has put beside `W`, if anything."""

    quantized: Quantized | None = None
    """What `quantize` has put in the place of `W`, if anything."""

    W: Any = Widened(output_axis=1)

    def __init__(
        self, units: int, activation: ActivationLike = None, *, bias: bool = True, W: Init = GLOROT, b: Init = 0.0
    ) -> None:
        self.units = count(units, "Dense: units")
        self.activation = resolve(activation)
        # In a namespace, which is not walked: a variable given here is named W, and a layer given is no child.
        self._initial = SimpleNamespace(W=W, b=b if bias else None)

    def build(self, x: Tensor) -> None:
        """Make `W` and `b`.

        Args:
            x: The first input, whose last size is the number of rows of `W`.
        """
        self._check(x)
        self.W = self.add_param((x.type.shape[-1], self.units), self._initial.W)
        self.b = None if self._initial.b is None else self.add_param(self.units, self._initial.b)

    def _check(self, x: Tensor) -> None:
        remedy = "For one feature a row, reshape the data with x[:, None]; for one row, with x[None]."
        require_shape(self, x, x.ndim >= 2, "rows of features", remedy)

    def forward(self, x: Tensor) -> Tensor:
        """Map the last axis of `x` to the layer's units.

        Args:
            x: (batch, ..., inputs). Integers are cast to the layer's dtype.

        Returns:
            (batch, ..., units).
        """
        self._check(x)
        width = self.W.type.shape[0]
        if not sizes_agree([width], x.type.shape[-1:]):
            raise ValueError(f"{describe(self)} was built for inputs {width} wide, but gets the shape {x.type.shape}.")
        x = floating(x, self.dtype)
        if self.quantized is not None:
            y = self.quantized.multiply(x, self.b)
            return self.activation(y if self.adapter is None else y + self.adapter(x))
        # As one matrix product, so that the gradient of W is one product too and not a sum over a batch of them.
        rows = x if x.ndim == 2 else _as_rows(x)
        y = T.dot(rows, self.W) if self.adapter is None else T.dot(rows, self.W) + self.adapter(rows)
        if x.ndim > 2:
            y = _with_leading_axes(y, x, self.units)
        return self.activation(y if self.b is None else y + self.b)


@built_once
def _as_rows(x: Tensor) -> Tensor:
    return x.reshape((-1, x.shape[-1]))


@built_once
def _with_leading_axes(rows: Tensor, x: Tensor, units: int) -> Tensor:
    return T.specify_shape(rows.reshape((*x.shape[:-1], units)), (*x.type.shape[:-1], units))
