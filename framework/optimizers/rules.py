"""Gradient descent with momentum, and the rules that scale by past squared gradients."""

from typing import Unpack

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import fraction, positive
from framework.engine import Tensor
from framework.optimizers.base import Optimizer, State, Step
from framework.optimizers.options import Options
from framework.optimizers.rate import Rate


class SGD(Optimizer):
    """Gradient descent: u = momentum · u + g, then w -= rate · u.

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        momentum: The decay of u: at least 0 and below 1. At 0 there is no state.
        nesterov: Whether to step by w -= rate · (g + momentum · u) (Sutskever et al., 2013).
        dampened: Whether (1 - momentum) · g stands for g in these formulas.
        **options: The options that every optimizer takes, such as `clip_norm` and `weight_decay`: see `Optimizer`.

    >>> import pytensor
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = SGD(0.25).deltas([w], [2 * w])
    >>> round(float(delta.eval(mode="FAST_COMPILE")), 3)
    -0.5
    """

    def __init__(
        self,
        learning_rate: Rate = 0.01,
        *,
        momentum: float = 0.0,
        nesterov: bool = False,
        dampened: bool = False,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.momentum = fraction(momentum, "momentum")
        self.nesterov = nesterov
        self.dampened = dampened
        if (nesterov or dampened) and not momentum:
            raise ValueError("nesterov and dampened are kinds of momentum: give one too, such as momentum=0.9.")

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"u": np.zeros_like(value)} if self.momentum else {}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        if not self.momentum:
            return -rate * grad, {}
        push = (1 - self.momentum) * grad if self.dampened else grad
        u = self.momentum * state["u"] + push
        return -rate * (push + self.momentum * u if self.nesterov else u), {"u": u}


class AdaGrad(Optimizer):
    """Scale each step by all past squared gradients: v += g², then w -= rate · g / sqrt(v + eps) (Duchi et al., 2011).

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        eps: Added under the root, to keep the division finite.
        **options: The options that every optimizer takes, such as `clip_norm` and `weight_decay`: see `Optimizer`.

    >>> import pytensor
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = AdaGrad(0.25).deltas([w], [2 * w])
    >>> round(float(delta.eval(mode="FAST_COMPILE")), 3)
    -0.25
    """

    def __init__(self, learning_rate: Rate = 0.01, *, eps: float = 1e-6, **options: Unpack[Options]) -> None:
        super().__init__(learning_rate, **options)
        self.eps = positive(eps, "eps")

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"v": np.zeros_like(value)}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        v = state["v"] + T.square(grad)
        return -rate * grad / T.sqrt(v + self.eps), {"v": v}


class RMSprop(Optimizer):
    """Scale each step by a moving average of the squared gradients (Tieleman and Hinton, 2012).

    v = rho · v + (1 - rho) · g², then w -= rate · g / sqrt(v + eps).

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        rho: The decay of the moving averages: at least 0 and below 1.
        eps: Added under the root, to keep the division finite.
        **options: The options that every optimizer takes, such as `clip_norm` and `weight_decay`: see `Optimizer`.

    >>> import pytensor
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = RMSprop(0.25, rho=0.75).deltas([w], [2 * w])
    >>> round(float(delta.eval(mode="FAST_COMPILE")), 3)
    -0.5
    """

    def __init__(
        self, learning_rate: Rate = 1e-3, *, rho: float = 0.9, eps: float = 1e-6, **options: Unpack[Options]
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho = fraction(rho, "rho")
        self.eps = positive(eps, "eps")

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"v": np.zeros_like(value)}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        v = moving(state["v"], T.square(grad), self.rho)
        return -rate * grad / T.sqrt(v + self.eps), {"v": v}


class Adadelta(Optimizer):
    """Scale each step by the ratio of past changes to past gradients (Zeiler, 2012).

    d = g · sqrt(u + eps) / sqrt(v + eps), then w -= rate · d. v is a moving average of g², this step's included, and u
    is one of the earlier d².

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        rho: The decay of the moving averages: at least 0 and below 1.
        eps: Added under the root, to keep the division finite.
        **options: The options that every optimizer takes, such as `clip_norm` and `weight_decay`: see `Optimizer`.

    >>> import pytensor
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = Adadelta(rho=0.99).deltas([w], [2 * w])
    >>> round(float(delta.eval(mode="FAST_COMPILE")), 3)
    -0.01
    """

    def __init__(
        self, learning_rate: Rate = 1.0, *, rho: float = 0.95, eps: float = 1e-6, **options: Unpack[Options]
    ) -> None:
        super().__init__(learning_rate, **options)
        self.rho = fraction(rho, "rho")
        self.eps = positive(eps, "eps")

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"v": np.zeros_like(value), "u": np.zeros_like(value)}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        v = moving(state["v"], T.square(grad), self.rho)
        change = grad * T.sqrt((state["u"] + self.eps) / (v + self.eps))
        return -rate * change, {"v": v, "u": moving(state["u"], T.square(change), self.rho)}


def moving(average: Tensor, value: Tensor, decay: float) -> Tensor:
    return decay * average + (1 - decay) * value
