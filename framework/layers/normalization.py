"""Batch and layer normalization."""

from types import SimpleNamespace

import pytensor.tensor as T

from framework._support.arguments import fraction, positive
from framework.engine import Tensor
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.layer import Layer
from framework.layers.dense import Init
from framework.layers.inputs import floating, real_positions, require_shape, without_padding


class _Normalization(Layer):
    def __init__(
        self,
        activation: ActivationLike = None,
        *,
        gain: bool = True,
        bias: bool = True,
        eps: float = 1e-5,
        gamma: Init = 1.0,
        beta: Init = 0.0,
    ) -> None:
        self.activation = resolve(activation)
        self.eps = positive(eps, f"{type(self).__name__}: eps")
        self._initial = SimpleNamespace(gamma=gamma if gain else None, beta=beta if bias else None)

    def build(self, x: Tensor) -> None:
        """Make `gamma` and `beta`.

        Args:
            x: The first input, whose last size is the number of channels.
        """
        require_shape(self, x, x.ndim >= 2, "rows of features")
        width, initial = x.type.shape[-1:], self._initial
        self.gamma = None if initial.gamma is None else self.add_param(width, initial.gamma)
        self.beta = None if initial.beta is None else self.add_param(width, initial.beta)

    def _scaled(self, centred: Tensor, variance: Tensor) -> Tensor:
        y = centred * ((1 if self.gamma is None else self.gamma) / T.sqrt(variance + self.eps))
        return self.activation(y if self.beta is None else y + self.beta)


class BatchNorm(_Normalization):
    """activation(gamma · (x - mean) / sqrt(variance + eps) + beta), for each channel (Ioffe and Szegedy, 2015).

    Training takes the mean and the variance over all axes but the last, and updates a running value of each, with the
    variance unbiased. The running values are used, and left unchanged, in testing, when the layer is frozen, and for a
    batch with a single value in each channel.

    Args:
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        gain: Whether to multiply by the param `gamma`.
        bias: Whether to add the param `beta`.
        momentum: The share of a running value that a step keeps: running = momentum · running + (1 - momentum) ·
            batch's.
        eps: Added to the variance, to keep the division finite.
        gamma: The initial gain: a number, an array, an initializer, an existing variable or `tied(...)`.
        beta: The initial bias, in any form that `gamma` takes.

    >>> layer = BatchNorm("relu")
    >>> layer(T.tensor4(shape=(None, 8, 8, 3))).type.shape
    (None, 8, 8, 3)
    >>> sorted(layer.named_variables())
    ['beta', 'gamma', 'mean', 'variance']
    """

    def __init__(
        self,
        activation: ActivationLike = None,
        *,
        gain: bool = True,
        bias: bool = True,
        momentum: float = 0.9,
        eps: float = 1e-5,
        gamma: Init = 1.0,
        beta: Init = 0.0,
    ) -> None:
        super().__init__(activation, gain=gain, bias=bias, eps=eps, gamma=gamma, beta=beta)
        self.momentum = fraction(momentum, "BatchNorm: momentum")

    def build(self, x: Tensor) -> None:
        """Make `gamma` and `beta`, and the running `mean` and `variance`.

        Args:
            x: The first input, whose last size is the number of channels.
        """
        super().build(x)
        self.mean = self.add_state(x.type.shape[-1:], 0.0)
        self.variance = self.add_state(x.type.shape[-1:], 1.0)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x` with each channel normalized.

        Args:
            x: (batch, ..., channels).
            mask: Has the leading axes of `x`, and is 0 where `x` is left out of the statistics. It is ignored if it has
                as many axes as `x`, as after a recurrent layer has taken out the time axis.
        """
        x = floating(x, self.dtype)
        if not self.training or self.frozen:
            return self._scaled(without_padding(x - self.mean, mask), self.variance)
        axes, real = tuple(range(x.ndim - 1)), self._real_entries(x, mask)
        count = T.prod(x.shape[:-1]) if real is None else T.sum(T.broadcast_to(real, (*x.shape[:-1], 1)))
        enough, count = count > 1, T.maximum(count, 2).astype(x.dtype)

        def only_real(values: Tensor) -> Tensor:
            return values if real is None else T.switch(real, values, 0)

        mean = T.switch(enough, only_real(x).sum(axes) / count, self.mean)
        centred = only_real(x - mean)
        variance = T.switch(enough, T.square(centred).sum(axes) / count, self.variance)
        for running, value in ((self.mean, mean), (self.variance, variance * (count / (count - 1)))):
            self.updates.append((running, T.switch(enough, running + (1 - self.momentum) * (value - running), running)))
        return self._scaled(centred, variance)

    def _real_entries(self, x: Tensor, mask: Tensor | None) -> Tensor | None:
        """The mask with the axes of `x`, or None if `x` no longer has the axes that it is over."""
        if mask is None or mask.ndim >= x.ndim:
            return None
        return T.shape_padright(real_positions(self, mask, x, mask.ndim), x.ndim - mask.ndim)


class LayerNorm(_Normalization):
    """activation(gamma · (x - mean) / sqrt(variance + eps) + beta), over each row's last axis (Ba et al., 2016).

    Args:
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        gain: Whether to multiply by the param `gamma`.
        bias: Whether to add the param `beta`.
        eps: Added to the variance, to keep the division finite.
        gamma: The initial gain: a number, an array, an initializer, an existing variable or `tied(...)`.
        beta: The initial bias, in any form that `gamma` takes.

    >>> LayerNorm()(T.constant([[10.0, 30.0]])).eval(mode="FAST_COMPILE").round(3).tolist()
    [[-1.0, 1.0]]
    """

    def forward(self, x: Tensor) -> Tensor:
        """`x` normalized over its last axis.

        Args:
            x: (batch, ..., features).
        """
        x = floating(x, self.dtype)
        centred = x - x.mean(axis=-1, keepdims=True)
        return self._scaled(centred, T.square(centred).mean(axis=-1, keepdims=True))
