"""The fully connected layer."""

from types import SimpleNamespace
from typing import Any

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine.types import Tensor
from framework.initializers import glorot_uniform
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe

_GLOROT = glorot_uniform()


class Dense(Layer):
    """activation(x W + b), over the last axis. `W` has the shape (inputs, units).

    `W` and `b` each take a number, an array, an initializer, an existing variable or `tied(...)`.

    >>> Dense(4, "relu")(T.tensor3(shape=(None, 7, 3))).type.shape
    (None, 7, 4)
    """

    def __init__(
        self, units: int, activation: ActivationLike = None, *, bias: bool = True, W: Any = _GLOROT, b: Any = 0.0
    ) -> None:
        self.units = count(units, "Dense: units")
        self.activation = resolve(activation)
        # In a namespace, which is not walked: a variable given here is named W, and a layer given is no child.
        self._initial = SimpleNamespace(W=W, b=b if bias else None)

    def build(self, x: Tensor) -> None:
        self._check(x)
        self.W = self.add_param((x.type.shape[-1], self.units), self._initial.W)
        self.b = None if self._initial.b is None else self.add_param(self.units, self._initial.b)

    def _check(self, x: Tensor) -> None:
        if x.ndim < 2:
            raise ValueError(
                f"{describe(self)} needs rows of features, but its input has the shape {x.type.shape}. "
                "For one feature a row, reshape the data with x[:, None]; for one row, with x[None]."
            )

    def forward(self, x: Tensor) -> Tensor:
        self._check(x)
        width = self.W.type.shape[0]
        if None not in (width, x.type.shape[-1]) and width != x.type.shape[-1]:
            raise ValueError(f"{describe(self)} was built for inputs {width} wide, but gets the shape {x.type.shape}.")
        x = x if x.dtype.startswith("float") else x.astype(self.dtype)
        # As one matrix product, so that the gradient of W is one product too and not a sum over a batch of them.
        y = T.dot(x if x.ndim == 2 else x.reshape((-1, x.shape[-1])), self.W)
        if x.ndim > 2:
            y = T.specify_shape(y.reshape((*x.shape[:-1], self.units)), (*x.type.shape[:-1], self.units))
        return self.activation(y if self.b is None else y + self.b)
