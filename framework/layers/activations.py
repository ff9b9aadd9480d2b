"""Activation functions. Wherever a layer takes one, it takes a name from here or any function of a tensor."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import pytensor.tensor as T

from framework.engine import Tensor
from framework.layers.core.layer import Layer, derived

__all__ = ["elu", "gelu", "gelu_tanh", "leaky_relu", "linear", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh"]

ActivationLike: TypeAlias = str | Callable[[Tensor], Tensor] | None


def linear(x: Tensor) -> Tensor:
    """The identity: x itself.

    Args:
        x: A tensor of any shape.

    >>> linear(T.constant([-2.0, 3.0])).eval(mode="FAST_COMPILE").tolist()
    [-2.0, 3.0]
    """
    return x


def relu(x: Tensor) -> Tensor:
    """The rectifier max(x, 0) of each entry. Its slope at 0 is 0.

    Args:
        x: A tensor of any shape.

    >>> relu(T.constant([-2.0, 3.0])).eval(mode="FAST_COMPILE").tolist()
    [0.0, 3.0]
    """
    return T.switch(T.le(x, 0), 0, x)


def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    """For each entry, x above 0 and slope · x below (Maas et al., 2013).

    Args:
        x: A tensor of any shape.
        slope: The factor on the entries below 0.

    >>> leaky_relu(T.constant([-2.0, 3.0]), slope=0.25).eval(mode="FAST_COMPILE").tolist()
    [-0.5, 3.0]
    """
    return T.switch(x > 0, x, slope * x)


def elu(x: Tensor) -> Tensor:
    """For each entry, x above 0 and exp(x) - 1 below (Clevert et al., 2016).

    Args:
        x: A tensor of any shape.

    >>> elu(T.constant([-50.0, 3.0])).eval(mode="FAST_COMPILE").tolist()
    [-1.0, 3.0]
    """
    return T.switch(x > 0, x, T.expm1(T.minimum(x, 0)))


def gelu(x: Tensor) -> Tensor:
    """For each entry, x · Φ(x), with the exact normal distribution function Φ (Hendrycks and Gimpel, 2016).

    Args:
        x: A tensor of any shape.

    >>> gelu(T.constant([0.0, 1.0])).eval(mode="FAST_COMPILE").round(3).tolist()
    [0.0, 0.841]
    """
    return 0.5 * x * (1 + T.erf(x * math.sqrt(0.5)))


def gelu_tanh(x: Tensor) -> Tensor:
    """The form of `gelu` that GPT-2 uses: x / 2 · (1 + tanh(√(2 / π) · (x + 0.044715 x³))).

    Args:
        x: A tensor of any shape.

    >>> gelu_tanh(T.constant([0.0, 1.0])).eval(mode="FAST_COMPILE").round(4).tolist()
    [0.0, 0.8412]
    """
    return 0.5 * x * (1 + T.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def sigmoid(x: Tensor) -> Tensor:
    """The logistic function 1 / (1 + exp(-x)) of each entry.

    Args:
        x: A tensor of any shape.

    >>> sigmoid(T.constant([0.0, 2.0])).eval(mode="FAST_COMPILE").round(3).tolist()
    [0.5, 0.881]
    """
    return T.sigmoid(x)


def silu(x: Tensor) -> Tensor:
    """For each entry, x · sigmoid(x), which is also called swish.

    Args:
        x: A tensor of any shape.

    >>> silu(T.constant([0.0, 2.0])).eval(mode="FAST_COMPILE").round(3).tolist()
    [0.0, 1.762]
    """
    return x * T.sigmoid(x)


def softplus(x: Tensor) -> Tensor:
    """The smooth rectifier log(1 + exp(x)) of each entry.

    Args:
        x: A tensor of any shape.

    >>> softplus(T.constant([0.0, 50.0])).eval(mode="FAST_COMPILE").round(3).tolist()
    [0.693, 50.0]
    """
    return T.softplus(x)


def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent of each entry.

    Args:
        x: A tensor of any shape.

    >>> tanh(T.constant([0.0, 1.0])).eval(mode="FAST_COMPILE").round(3).tolist()
    [0.0, 0.762]
    """
    return T.tanh(x)


def softmax(x: Tensor) -> Tensor:
    """The probabilities exp(x) / sum(exp(x)) over the last axis.

    Args:
        x: Logits, with the classes on the last axis.

    >>> softmax(T.log(T.constant([[1.0, 3.0]]))).eval(mode="FAST_COMPILE").round(3).tolist()
    [[0.25, 0.75]]
    """
    return T.special.softmax(x, axis=-1)


def resolve(activation: ActivationLike) -> Callable[[Tensor], Tensor]:
    """The function that a layer's `activation` argument stands for.

    Args:
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
    """
    if activation is None:
        return linear
    if isinstance(activation, str) and activation in __all__:
        return globals()[activation]
    if callable(activation) and not isinstance(activation, type):
        return activation
    hint = " The number of inputs is inferred: give only the outputs." if isinstance(activation, int) else ""
    raise ValueError(f"An activation is a function or one of {', '.join(__all__)}, not {activation!r}.{hint}")


def has_built_in_activation(layer: Any) -> bool:
    """Whether a layer's `activation` is one of those here, none of which reads other steps. A user's own might."""
    return any(layer.activation is globals()[name] for name in __all__)


class Activation(Layer):
    """An activation function as a layer of its own.

    Args:
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.

    >>> Activation("relu")(T.constant([[-2.0, 3.0]])).eval(mode="FAST_COMPILE").tolist()
    [[0.0, 3.0]]
    """

    step_by_step = derived(has_built_in_activation)

    def __init__(self, activation: ActivationLike) -> None:
        self.activation = resolve(activation)

    def forward(self, x: Tensor) -> Tensor:
        """The activation of `x`.

        Args:
            x: A tensor of any shape.
        """
        return self.activation(x)
