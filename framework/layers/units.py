"""Units whose non-linearity is learned."""

from types import SimpleNamespace

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Tensor
from framework.layers.activations import ActivationLike, has_built_in_activation, resolve
from framework.layers.core.layer import Layer, derived
from framework.layers.dense import GLOROT, Dense, Init
from framework.layers.inputs import floating, require_shape


class Maxout(Dense):
    """Each of `units` outputs is the largest of `pieces` affine functions of the input (Goodfellow et al., 2013).

    `W` has the shape (inputs, units · pieces), with a unit's pieces side by side.

    Args:
        units: The number of outputs.
        pieces: The number of affine functions for each output.
        bias: Whether to add the bias `b`.
        W: The initial weights: a number, an array, an initializer, an existing variable or `tied(...)`.
        b: The initial bias, in any form that `W` takes.

    >>> Maxout(4, pieces=3)(T.matrix(shape=(None, 10))).type.shape
    (None, 4)
    """

    step_by_step = True

    def __init__(self, units: int, pieces: int = 2, *, bias: bool = True, W: Init = GLOROT, b: Init = 0.0) -> None:
        self.pieces = count(pieces, "Maxout: pieces")
        super().__init__(count(units, "Maxout: units") * self.pieces, bias=bias, W=W, b=b)

    def forward(self, x: Tensor) -> Tensor:
        """The largest piece of each unit.

        Args:
            x: (batch, ..., inputs).

        Returns:
            (batch, ..., units).
        """
        y = super().forward(x)
        return y.reshape((*y.shape[:-1], self.units // self.pieces, self.pieces)).max(axis=-1)


class PReLU(Layer):
    """A rectifier with a learned slope: x above 0, and alpha · x below (He et al., 2015).

    Args:
        alpha: The initial slope: a number, an array, an initializer, an existing variable or `tied(...)`.
        shared: Whether one slope serves all channels. By default each channel (the last axis) has its own.

    >>> PReLU(0.5)(T.constant([[-2.0, 3.0]])).eval(mode="FAST_COMPILE").tolist()
    [[-1.0, 3.0]]
    """

    step_by_step = True

    def __init__(self, alpha: Init = 0.25, *, shared: bool = False) -> None:
        self.shared, self._initial = shared, SimpleNamespace(alpha=alpha)

    def build(self, x: Tensor) -> None:
        """Make `alpha`.

        Args:
            x: The first input, whose last size is the number of channels.
        """
        self.alpha = self.add_param(() if self.shared else x.type.shape[-1:], self._initial.alpha)

    def forward(self, x: Tensor) -> Tensor:
        """`x`, with its negative entries multiplied by `alpha`.

        Args:
            x: (batch, ..., channels).
        """
        x = floating(x, self.dtype)
        return T.switch(x > 0, x, self.alpha * x)


class Highway(Layer):
    """A gated layer: t · activation(transform(x)) + (1 - t) · x, with t = gate(x) (Srivastava et al., 2015).

    `transform` and `gate` are dense layers of the input's width, and the gate ends in a sigmoid.

    Args:
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        W: The transform's initial weights, as for `Dense`.
        gate_bias: The gate's initial bias. A negative one makes a new layer pass on most of its input.

    >>> Highway()(T.matrix(shape=(None, 6))).type.shape
    (None, 6)
    """

    step_by_step = derived(has_built_in_activation)

    def __init__(self, activation: ActivationLike = "relu", *, W: Init = GLOROT, gate_bias: Init = -2.0) -> None:
        self.activation, self._initial = resolve(activation), SimpleNamespace(W=W, gate_bias=gate_bias)

    def build(self, x: Tensor) -> None:
        """Make the layers `transform` and `gate`.

        Args:
            x: The first input, whose last size is their width.
        """
        self.transform = Dense(x.type.shape[-1], W=self._initial.W)
        self.gate = Dense(x.type.shape[-1], "sigmoid", b=self._initial.gate_bias)

    def forward(self, x: Tensor) -> Tensor:
        """The gate's blend of `x` and its transform, in the shape of `x`.

        Args:
            x: (batch, ..., features).
        """
        x = floating(x, self.dtype)
        return x + self.gate(x) * (self.activation(self.transform(x)) - x)


class GatedMLP(Layer):
    """down(activation(gate(x)) · up(x)), as wide as `x` (Shazeer, 2020). With "silu" it is known as SwiGLU.

    Args:
        hidden: The units of the dense layers `gate` and `up`.
        activation: That of the gate: a function of a tensor, or the name of one in `framework.layers.activations`.
        bias: Whether the three dense layers have biases.
        W: Their initial weights: a number or an initializer.

    >>> GatedMLP(32)(T.tensor3(shape=(None, 5, 8))).type.shape
    (None, 5, 8)
    """

    step_by_step = derived(lambda layer: layer.gate.step_by_step)

    def __init__(
        self, hidden: int, activation: ActivationLike = "silu", *, bias: bool = False, W: Init = GLOROT
    ) -> None:
        self.gate = Dense(count(hidden, "GatedMLP: hidden"), activation, bias=bias, W=W)
        self.up = Dense(hidden, bias=bias, W=W)
        self._initial = SimpleNamespace(W=W, bias=bias)

    def build(self, x: Tensor) -> None:
        """Make the dense layer `down`.

        Args:
            x: The first input, whose last size is the output's width.
        """
        is_known = x.ndim >= 2 and x.type.shape[-1] is not None
        require_shape(self, x, is_known, "rows with a known number of features", "Give x.type a last size.")
        self.down = Dense(x.type.shape[-1], bias=self._initial.bias, W=self._initial.W)

    def forward(self, x: Tensor) -> Tensor:
        """Apply the three layers over the last axis.

        Args:
            x: (batch, ..., features).
        """
        return self.down(self.gate(x) * self.up(x))
