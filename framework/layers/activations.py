"""Activation functions. Wherever a layer takes one, it takes a name from here or any function of a tensor."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import pytensor.tensor as T

from framework.engine.types import Tensor
from framework.layers.core.layer import Layer

__all__ = ["elu", "gelu", "leaky_relu", "linear", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh"]

ActivationLike: TypeAlias = str | Callable[[Tensor], Tensor] | None


def linear(x: Tensor) -> Tensor:
    """x."""
    return x


def relu(x: Tensor) -> Tensor:
    """max(x, 0), whose slope at 0 is 0."""
    return T.switch(T.le(x, 0), 0, x)


def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    """x above 0, and slope · x below (Maas et al., 2013)."""
    return T.switch(x > 0, x, slope * x)


def elu(x: Tensor) -> Tensor:
    """x above 0, and exp(x) - 1 below (Clevert et al., 2016)."""
    return T.switch(x > 0, x, T.expm1(T.minimum(x, 0)))


def gelu(x: Tensor) -> Tensor:
    """x · Φ(x), with the exact normal distribution function Φ (Hendrycks and Gimpel, 2016)."""
    return 0.5 * x * (1 + T.erf(x * math.sqrt(0.5)))


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return T.sigmoid(x)


def silu(x: Tensor) -> Tensor:
    """x · sigmoid(x)."""
    return x * T.sigmoid(x)


def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return T.softplus(x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return T.tanh(x)


def softmax(x: Tensor) -> Tensor:
    """exp(x) / sum(exp(x)) over the last axis."""
    return T.special.softmax(x, axis=-1)


def resolve(activation: Any) -> Callable[[Tensor], Tensor]:
    if activation is None:
        return linear
    if isinstance(activation, str) and activation in __all__:
        return globals()[activation]
    if callable(activation) and not isinstance(activation, type):
        return activation
    hint = " The number of inputs is inferred: give only the outputs." if isinstance(activation, int) else ""
    raise ValueError(f"An activation is a function or one of {', '.join(__all__)}, not {activation!r}.{hint}")


class Activation(Layer):
    """An activation function as a layer of its own."""

    def __init__(self, activation: ActivationLike) -> None:
        self.activation = resolve(activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x)
