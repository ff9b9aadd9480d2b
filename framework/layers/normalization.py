"""Normalization by the statistics of the batch, or of each row alone."""

from math import prod
from types import SimpleNamespace

import pytensor.tensor as T

from framework._support.arguments import count, fraction, positive
from framework.engine import Tensor, broadcast_to, built_once, sizes_of
from framework.layers.activations import ActivationLike, has_built_in_activation, resolve
from framework.layers.core.layer import Layer, derived
from framework.layers.core.tree import describe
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
        y = _divided(centred, variance, 1 if self.gamma is None else self.gamma, self.eps)
        return self.activation(y if self.beta is None else y + self.beta)

    def _finished(self, normalized: Tensor) -> Tensor:
        y = normalized if self.gamma is None else normalized * self.gamma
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

    step_by_step = derived(lambda self: has_built_in_activation(self) and (self.frozen or not self.training))
    causal = False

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
        real = self._real_entries(x, mask)
        centred, variance, *running = _batch_moments(x, real, self.mean, self.variance, self.momentum)
        self.updates.extend(zip((self.mean, self.variance), running, strict=True))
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

    step_by_step = derived(has_built_in_activation)

    def forward(self, x: Tensor) -> Tensor:
        """`x` normalized over its last axis.

        Args:
            x: (batch, ..., features).
        """
        return self._scaled(*_row_moments(floating(x, self.dtype)))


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

    causal = False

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
            real = broadcast_to(real, (batch, *sizes)).reshape((batch, prod(sizes), 1, 1))
        entries = T.maximum(real.sum(axis=1, keepdims=True), 1).astype(x.dtype) * width

        def mean(values: Tensor) -> Tensor:
            return values.sum(axis=1, keepdims=True).sum(axis=3, keepdims=True) / entries

        grouped = T.switch(real, grouped, 0)
        centred = T.switch(real, grouped - mean(grouped), 0)
        y = (centred / T.sqrt(mean(T.square(centred)) + self.eps)).reshape((batch, *sizes, channels))
        return self._finished(T.specify_shape(y, (None, *x.type.shape[1:])))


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

    step_by_step = derived(has_built_in_activation)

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
        return self._finished(x / T.sqrt(T.square(x).mean(axis=-1, keepdims=True) + self.eps))


@built_once
def _divided(centred: Tensor, variance: Tensor, gain: Tensor | int, eps: float) -> Tensor:
    return centred * (gain / T.sqrt(variance + eps))


@built_once
def _row_moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """`x` less the mean of each row, and the variance of each."""
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred, T.square(centred).mean(axis=-1, keepdims=True)


@built_once
def _batch_moments(
    x: Tensor, real: Tensor | None, running_mean: Tensor, running_variance: Tensor, momentum: float
) -> tuple[Tensor, ...]:
    """`x` less the mean of each feature, the variance of each, and the new running mean and variance."""
    axes = tuple(range(x.ndim - 1))
    entries = T.prod(x.shape[:-1]) if real is None else T.sum(broadcast_to(real, (*x.shape[:-1], 1)))
    enough = entries > 1  # for a variance
    size = T.maximum(entries, 2).astype(x.dtype)

    def only_real(values: Tensor) -> Tensor:
        return values if real is None else T.switch(real, values, 0)

    def moved(running: Tensor, value: Tensor) -> Tensor:
        return T.switch(enough, running + (1 - momentum) * (value - running), running)

    mean = T.switch(enough, only_real(x).sum(axes) / size, running_mean)
    centred = only_real(x - mean)
    variance = T.switch(enough, T.square(centred).sum(axes) / size, running_variance)
    return centred, variance, moved(running_mean, mean), moved(running_variance, variance * (size / (size - 1)))
