"""Group and root-mean-square normalization, which take their statistics from each row alone."""

from math import prod

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Tensor, sizes_of
from framework.layers.activations import ActivationLike
from framework.layers.core.tree import describe
from framework.layers.dense import Init
from framework.layers.inputs import floating, real_positions
from framework.layers.normalization import _Normalization


class GroupNorm(_Normalization):
    """activation(gamma · (x - mean) / sqrt(variance + eps) + beta), in each row's channel groups (Wu and He, 2018).

    A group's mean and variance are over its channels and all spatial axes.

    Args:
        groups: The number of runs of neighbouring channels. With one for each channel, this is instance normalization.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        gain: Whether to multiply by the param `gamma`, which has an entry for each channel.
        bias: Whether to add the param `beta`.
        eps: Added to the variance, to keep the division finite.
        gamma: The initial gain: a number, an array, an initializer, an existing variable or `tied(...)`.
        beta: The initial bias, in any form that `gamma` takes.

    >>> GroupNorm(2)(T.constant([[1.0, 3.0, 50.0, 10.0]])).eval(mode="FAST_COMPILE").round(3).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        groups: int,
        activation: ActivationLike = None,
        *,
        gain: bool = True,
        bias: bool = True,
        eps: float = 1e-5,
        gamma: Init = 1.0,
        beta: Init = 0.0,
    ) -> None:
        super().__init__(activation, gain=gain, bias=bias, eps=eps, gamma=gamma, beta=beta)
        self.groups = count(groups, "GroupNorm: groups")

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x` with each row's groups normalized.

        Args:
            x: (batch, ..., channels).
            mask: Has the leading axes of `x`, and is 0 where `x` is left out of the statistics. It is ignored if it has
                as many axes as `x`, as after a recurrent layer has taken out the time axis.
        """
        x = floating(x, self.dtype)
        batch, *sizes, channels = sizes_of(x, slice(None))
        if not isinstance(channels, int) or channels % self.groups:
            raise ValueError(
                f"{describe(self)}: groups ({self.groups}) must divide the channels, which are the last axis of "
                f"{x.type.shape}."
            )
        width = channels // self.groups
        grouped = x.reshape((batch, prod(sizes), self.groups, width))
        real = T.ones((1, prod(sizes), 1, 1), "bool")
        if mask is not None and mask.ndim < x.ndim:
            real = T.shape_padright(real_positions(self, mask, x, mask.ndim), x.ndim - 1 - mask.ndim)
            real = T.broadcast_to(real, (batch, *sizes)).reshape((batch, prod(sizes), 1, 1))
        entries = T.maximum(real.sum(axis=1, keepdims=True), 1).astype(x.dtype) * width

        def mean(values: Tensor) -> Tensor:
            return values.sum(axis=1, keepdims=True).sum(axis=3, keepdims=True) / entries

        grouped = T.switch(real, grouped, 0)
        centred = T.switch(real, grouped - mean(grouped), 0)
        y = (centred / T.sqrt(mean(T.square(centred)) + self.eps)).reshape((batch, *sizes, channels))
        return _finished(self, T.specify_shape(y, (None, *x.type.shape[1:])))


class RMSNorm(_Normalization):
    """activation(gamma · x / sqrt(mean(x²) + eps)), over each row's last axis (Zhang and Sennrich, 2019).

    Args:
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.
        gain: Whether to multiply by the param `gamma`.
        eps: Added to the mean square, to keep the division finite.
        gamma: The initial gain: a number, an array, an initializer, an existing variable or `tied(...)`.

    >>> RMSNorm()(T.constant([[5.0, -5.0]])).eval(mode="FAST_COMPILE").round(3).tolist()
    [[1.0, -1.0]]
    """

    def __init__(
        self, activation: ActivationLike = None, *, gain: bool = True, eps: float = 1e-6, gamma: Init = 1.0
    ) -> None:
        super().__init__(activation, gain=gain, bias=False, eps=eps, gamma=gamma)

    def forward(self, x: Tensor) -> Tensor:
        """`x` scaled over its last axis.

        Args:
            x: (batch, ..., features).
        """
        x = floating(x, self.dtype)
        return _finished(self, x / T.sqrt(T.square(x).mean(axis=-1, keepdims=True) + self.eps))


def _finished(layer: _Normalization, y: Tensor) -> Tensor:
    y = y if layer.gamma is None else y * layer.gamma
    return layer.activation(y if layer.beta is None else y + layer.beta)
