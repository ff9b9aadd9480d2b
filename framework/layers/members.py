"""Several small networks side by side in one, which train in the time of one wide network."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from framework._support.arguments import count
from framework.engine import Tensor
from framework.initializers import Initializer
from framework.layers.activations import ActivationLike, resolve
from framework.layers.core.layer import Layer
from framework.layers.dense import GLOROT, Init
from framework.layers.inputs import floating, require_shape, sizes_agree


class MemberDense(Layer):
    """A `Dense` for each member of an ensemble, which gives (batch, members, units).

    Train each member's output against the targets, and average the members to predict.

    Args:
        units: The number of outputs of each member.
        members: The number of members.
        activation: As for `Dense`.
        shared: If False, `W` is (members, inputs, units). If True the members share one `W` of (inputs, units), and
            each has only factors of its own: activation(((x · before) W) · after + b). `before` starts as random signs.
            This is BatchEnsemble (Wen, Tran and Ba, 2020), of which TabM is made (Gorishniy et al., 2025).
        W: The initial weights, in any form that `Dense` takes. An initializer makes each member's matrix apart.
        b: The initial bias, of (members, units).

    >>> import pytensor.tensor as T
    >>> hidden = MemberDense(16, 8, "relu", shared=True)(T.matrix(shape=(None, 5)))
    >>> hidden.type.shape, MemberDense(3, 8)(hidden).type.shape
    ((None, 8, 16), (None, 8, 3))
    """

    def __init__(
        self,
        units: int,
        members: int,
        activation: ActivationLike = None,
        *,
        shared: bool = False,
        W: Init = GLOROT,
        b: Init = 0.0,
    ) -> None:
        self.units, self.members = count(units, "MemberDense: units"), count(members, "MemberDense: members")
        self.activation, self.shared = resolve(activation), shared
        self._initial = SimpleNamespace(W=W, b=b)  # not walked, as in Dense

    def build(self, x: Tensor) -> None:
        """Make `W` and `b`, and `before` and `after` if `W` is shared.

        Args:
            x: The first input, whose last size is the number of inputs.
        """
        self._check(x)
        width, W = x.type.shape[-1], self._initial.W
        if self.shared:
            self.W = self.add_param((width, self.units), W)
            self.before = self.add_param((self.members, width), _signs, stacked=1)
            self.after = self.add_param((self.members, self.units), 1.0, stacked=1)
        else:
            is_initializer = callable(W) and not isinstance(W, Layer)
            init = partial(_each, W) if is_initializer else W
            self.W = self.add_param((self.members, width, self.units), init, stacked=1)
        self.b = self.add_param((self.members, self.units), self._initial.b, stacked=1)

    def _check(self, x: Tensor) -> None:
        fits = x.ndim == 2 or (x.ndim == 3 and sizes_agree([self.members], x.type.shape[1:]))
        require_shape(self, x, fits, f"(batch, inputs) or (batch, {self.members} members, inputs)")

    def forward(self, x: Tensor) -> Tensor:
        """Apply each member's weights.

        Args:
            x: (batch, inputs), which every member gets, or (batch, members, inputs).

        Returns:
            (batch, members, units).
        """
        self._check(x)
        x = floating(x, self.dtype)
        if self.shared:
            return self.activation(((x[:, None] if x.ndim == 2 else x) * self.before) @ self.W * self.after + self.b)
        # With the members first until the end, so that this transpose and the next layer's cancel.
        y = (x if x.ndim == 2 else x.swapaxes(0, 1)) @ self.W + self.b[:, None]
        return self.activation(y).swapaxes(0, 1)


def _each(initializer: Initializer, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return np.stack([initializer(shape[1:], rng) for _ in range(shape[0])])


def _signs(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.choice([-1.0, 1.0], shape)
