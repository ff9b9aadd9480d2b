"""Adam and its relatives."""

from functools import lru_cache
from typing import Literal, Unpack, get_args

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import fraction, positive
from framework.engine import Tensor
from framework.optimizers.base import Optimizer, State, Step
from framework.optimizers.options import Options
from framework.optimizers.rate import Rate
from framework.optimizers.rules import moving
from framework.optimizers.transforms import bias

EpsMode = Literal["paper", "inside_root", "uncorrected"]


class Adam(Optimizer):
    """Adaptive moment estimation: w -= rate · m̂ / (sqrt(v̂) + eps) (Kingma and Ba, 2015).

    m and v are moving averages of g and g², m̂ = m / (1 - beta1^t) and v̂ = v / (1 - beta2^t).

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        beta1: The decay of m, the moving average of the gradients.
        beta2: The decay of v, the moving average of their squares.
        eps: Keeps the division finite.
        eps_mode: Where `eps` goes. "paper" divides by sqrt(v̂) + eps, and "inside_root" by sqrt(v̂ + eps).
            "uncorrected" adds it to sqrt(v), as Lasagne does.
        **options: The options that every optimizer takes, such as `clip_norm` and `weight_decay`: see `Optimizer`.

    >>> import pytensor
    >>> from framework import function
    >>> w = pytensor.shared(np.float32(1.0), name="w")
    >>> step = function([], updates=Adam(0.25).updates([w], pytensor.grad(w**2, [w])))
    >>> _ = step()
    >>> round(float(w.get_value()), 4)
    0.75
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eps_mode: EpsMode = "paper",
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        if eps_mode not in get_args(EpsMode):
            raise ValueError(f"eps_mode must be one of {get_args(EpsMode)}, not {eps_mode!r}.")
        self.beta1 = fraction(beta1, "beta1")
        self.beta2 = fraction(beta2, "beta2")
        self.eps = positive(eps, "eps")
        self.eps_mode = eps_mode

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"m": np.zeros_like(value), "v": np.zeros_like(value)}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        m = moving(state["m"], grad, self.beta1)
        v = moving(state["v"], T.square(grad), self.beta2)
        size, eps = _corrected(rate, step, self.beta1, self.beta2, self.eps, self.eps_mode)
        scale = T.sqrt(v + eps) if self.eps_mode == "inside_root" else T.sqrt(v) + eps
        return size * m / scale, {"m": m, "v": v}


@lru_cache(maxsize=1)  # so that all params share these nodes
def _corrected(
    rate: Tensor, step: Tensor, beta1: float, beta2: float, eps: float, eps_mode: EpsMode
) -> tuple[Tensor, Tensor | float]:
    """The rate and eps with both corrections folded in, which leaves one root and one division for each weight."""
    correction = bias(beta2, step)
    size = -rate * T.sqrt(correction) / bias(beta1, step)
    if eps_mode == "uncorrected":
        return size, eps
    return size, eps * (correction if eps_mode == "inside_root" else T.sqrt(correction))


class AdamW(Adam):
    """Adam with decoupled weight decay: also w -= rate · weight_decay · w (Loshchilov and Hutter, 2019).

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        beta1: The decay of m, the moving average of the gradients.
        beta2: The decay of v, the moving average of their squares.
        eps: Keeps the division finite.
        eps_mode: Where `eps` goes. "paper" divides by sqrt(v̂) + eps, and "inside_root" by sqrt(v̂ + eps).
            "uncorrected" adds it to sqrt(v), as Lasagne does.
        **options: The options that every optimizer takes: see `Optimizer`. Here `weight_decay` is 0.01 unless given.

    >>> import pytensor
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = AdamW(0.25, weight_decay=0.1).deltas([w], [2 * w])
    >>> round(float(delta.eval(mode="FAST_COMPILE")), 3)
    -0.275
    """

    def __init__(
        self,
        learning_rate: Rate = 1e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eps_mode: EpsMode = "paper",
        **options: Unpack[Options],
    ) -> None:
        options.setdefault("weight_decay", 0.01)
        super().__init__(learning_rate, beta1=beta1, beta2=beta2, eps=eps, eps_mode=eps_mode, **options)


class Adamax(Optimizer):
    """Adam with the infinity norm: u = max(beta2 · u, |g|), then w -= rate · m̂ / (u + eps) (Kingma and Ba, 2015).

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        beta1: The decay of m, the moving average of the gradients.
        beta2: The decay of u, the fading maximum of their sizes.
        eps: Keeps the division finite.
        bias_correction: Whether m̂ is m / (1 - beta1^t), as in Adam, or m itself.
        **options: The options that every optimizer takes, such as `clip_norm` and `weight_decay`: see `Optimizer`.

    >>> import pytensor
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = Adamax(0.25).deltas([w], [2 * w])
    >>> round(float(delta.eval(mode="FAST_COMPILE")), 3)
    -0.25
    """

    def __init__(
        self,
        learning_rate: Rate = 2e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        bias_correction: bool = True,
        **options: Unpack[Options],
    ) -> None:
        super().__init__(learning_rate, **options)
        self.beta1 = fraction(beta1, "beta1")
        self.beta2 = fraction(beta2, "beta2")
        self.eps = positive(eps, "eps")
        self.bias_correction = bias_correction

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"m": np.zeros_like(value), "u": np.zeros_like(value)}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        m = moving(state["m"], grad, self.beta1)
        u = T.maximum(self.beta2 * state["u"], abs(grad))
        size = -rate / bias(self.beta1, step) if self.bias_correction else -rate
        return size * m / (u + self.eps), {"m": m, "u": u}
