"""AdamW with an average of the weights in the place of momentum and of a falling rate."""

from collections.abc import Mapping
from typing import Unpack

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import fraction, positive
from framework.engine import Shared, Tensor
from framework.optimizers.base import Optimizer, State, Step
from framework.optimizers.evaluation import Change
from framework.optimizers.options import Options
from framework.optimizers.rate import Rate
from framework.optimizers.rules import moving
from framework.optimizers.state import variable
from framework.optimizers.transforms import bias, like


class ScheduleFreeAdamW(Optimizer):
    """AdamW that needs no schedule, so that a run can end at any step (Defazio et al., 2024).

    z takes the steps, z -= rate · (g / (sqrt(v̂) + eps) + weight_decay · y), and x is the mean of z so far. The params
    hold y = beta1 · x + (1 - beta1) · z, where the gradients are taken. A Trainer scores x and leaves it in the model,
    as with `average=`. Without a Trainer, use x inside `with optimizer.averaged():`.

    Args:
        learning_rate: A number, or a warm-up such as `linear(0, 0.01, 200)`. In the mean, each step weighs as the
            square of the highest rate so far.
        beta1: The share of x in y.
        beta2: The decay of v, the moving average of the squared gradients.
        eps: Keeps the division finite.
        **options: The options that every optimizer takes, but for `average`, `max_norm` and `rows_only`.

    >>> import pytensor
    >>> from framework import function
    >>> w, optimizer = pytensor.shared(np.float32(1.0), name="w"), ScheduleFreeAdamW(0.25)
    >>> step = function([], updates=optimizer.updates([w], [T.ones_like(w)]))
    >>> _ = step(), step()
    >>> with optimizer.averaged():
    ...     round(float(w.get_value()), 4)  # the mean of 0.75 and 0.5
    0.625
    """

    def __init__(
        self,
        learning_rate: Rate = 2.5e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        **options: Unpack[Options],
    ) -> None:
        if refused := [name for name in ("average", "max_norm", "rows_only") if options.get(name)]:
            raise ValueError(
                f"ScheduleFreeAdamW moves every weight toward an average of its own, so {refused[0]}= cannot apply. "
                "Leave that out, or use AdamW."
            )
        super().__init__(learning_rate, **options)
        self.beta1 = fraction(beta1, "beta1")
        self.beta2 = fraction(beta2, "beta2")
        self.eps = positive(eps, "eps")
        self._highest_rate = variable("highest_rate", 0, "float64")
        self._total_weight = variable("total_weight", 0, "float64")

    @property
    def keeps_averages(self) -> bool:
        return True

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        return {"v": np.zeros_like(value)}

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        """The step of z, which `_with_averages` turns into those of x and y.

        Args:
            param: As for `Optimizer.rule`, and so are the others.
            grad: Its gradient.
            state: Its v.
            rate: The learning rate.
            step: The number of this update.
        """
        v = moving(state["v"], T.square(grad), self.beta2)
        correction = T.sqrt(bias(self.beta2, step))
        return -rate * correction * grad / (T.sqrt(v) + self.eps * correction), {"v": v}

    def named_state(self) -> dict[str, Shared]:
        return super().named_state() | {"highest_rate": self._highest_rate, "total_weight": self._total_weight}

    def reset(self) -> None:
        super().reset()
        self._highest_rate.set_value(np.zeros(()))
        self._total_weight.set_value(np.zeros(()))

    def _with_averages(self, change: Change, layer_state: Mapping[Shared, Tensor], rate: Tensor) -> Change:
        highest = T.maximum(self._highest_rate, rate)
        total = self._total_weight + T.square(highest)
        share = T.square(highest) / T.switch(total > 0, total, like(1, total))
        has_begun = self._total_weight > 0

        deltas = {}
        state = {**change.state, self._highest_rate: highest, self._total_weight: total}
        for y, z_step in change.deltas.items():
            average = self._averages[y]
            x = T.switch(has_begun, average, y)  # the weights may have been set since the step was built
            # z follows from x and y. So it takes no memory, and loading weights, which sets both, sets it too.
            z_minus_x = (y - x) * like(1 / (1 - self.beta1), y)
            x_step = T.cast(share, y.dtype) * (z_minus_x + z_step)
            deltas[y] = like(self.beta1, y) * x_step + like(1 - self.beta1, y) * z_step
            state[average] = x + x_step
        return Change(deltas, state)
