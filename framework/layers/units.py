"""Units whose non-linearity is learned."""

from types import SimpleNamespace
from typing import Any

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine.types import Tensor
from framework.initializers import glorot_uniform
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.layer import Layer
from framework.layers.dense import Dense
from framework.layers.noise import floating

_GLOROT = glorot_uniform()


class Maxout(Dense):
    """Each of `units` outputs is the largest of `pieces` affine functions of the input (Goodfellow et al., 2013).

    `W` has the shape (inputs, units · pieces), with a unit's pieces side by side.
    """

    def __init__(self, units: int, pieces: int = 2, *, bias: bool = True, W: Any = _GLOROT, b: Any = 0.0) -> None:
        self.pieces = count(pieces, "Maxout: pieces")
        super().__init__(count(units, "Maxout: units") * self.pieces, bias=bias, W=W, b=b)

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return y.reshape((*y.shape[:-1], self.units // self.pieces, self.pieces)).max(axis=-1)


class PReLU(Layer):
    """x above 0, and alpha · x below, with a learned alpha for each channel (He et al., 2015), or one if `shared`."""

    def __init__(self, alpha: Any = 0.25, *, shared: bool = False) -> None:
        self.shared, self._initial = shared, SimpleNamespace(alpha=alpha)

    def build(self, x: Tensor) -> None:
        self.alpha = self.add_param(() if self.shared else x.type.shape[-1:], self._initial.alpha)

    def forward(self, x: Tensor) -> Tensor:
        x = floating(x, self.dtype)
        return T.switch(x > 0, x, self.alpha * x)


class Highway(Layer):
    """t · transform(x) + (1 - t) · x with t = gate(x), two dense layers of the input's width (Srivastava et al., 2015).

    `W` is for the transform. The negative `gate_bias` makes a new layer pass on most of its input.
    """

    def __init__(self, activation: ActivationLike = "relu", *, W: Any = _GLOROT, gate_bias: Any = -2.0) -> None:
        self.activation, self._initial = resolve(activation), SimpleNamespace(W=W, gate_bias=gate_bias)

    def build(self, x: Tensor) -> None:
        self.transform = Dense(x.type.shape[-1], W=self._initial.W)
        self.gate = Dense(x.type.shape[-1], "sigmoid", b=self._initial.gate_bias)

    def forward(self, x: Tensor) -> Tensor:
        x = floating(x, self.dtype)
        return x + self.gate(x) * (self.activation(self.transform(x)) - x)
