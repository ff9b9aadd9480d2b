"""The base of the optimizers that move all params together, and evaluate the cost to decide how far."""

from dataclasses import replace

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.tensor.random.type import RandomType

from framework.engine import Shared, Tensor, is_key, shared_in
from framework.optimizers.base import Optimizer, Updates
from framework.optimizers.evaluation import Change, Evaluation
from framework.optimizers.params import Amounts, Params
from framework.optimizers.rate import Rate
from framework.optimizers.state import variable, widest_dtype
from framework.optimizers.transforms import like, penalize


class LineSearch(Optimizer):
    """A subclass writes `search`, the change of all params at once, and keeps what it must remember in `add_state`.

    It takes no option but `l2`, since a search needs the true gradient of the cost that it evaluates. In a
    hand-written function, pass the cost: `updates(params, grads, cost=cost)`.

    Args:
        learning_rate: A number or a schedule, which `search` is given.
        l2: Add l2 · sum(w²) to the cost: a number, or a dict as for the other optimizers.

    >>> class StepIfLower(LineSearch):
    ...     def search(self, evaluation, rate):
    ...         deltas = {param: -rate * grad for param, grad in evaluation.grads.items()}
    ...         is_lower = evaluation.cost_after(deltas) < evaluation.cost
    ...         return Change({param: is_lower * delta for param, delta in deltas.items()})
    >>> w = pytensor.shared(1.0, name="w")
    >>> (delta,), state_updates = StepIfLower(0.25).deltas([w], [2 * w], cost=w**2)
    >>> float(delta.eval(mode="FAST_COMPILE"))
    -0.5
    """

    full_batch = True
    """Whether every step must search the same function. A Trainer then takes all rows in one batch, in their stored
    order, refuses a cost with noise, and ends the run at convergence."""

    def __init__(self, learning_rate: Rate = 1.0, *, l2: Amounts = None) -> None:
        super().__init__(learning_rate, l2=l2)
        self._own_state: dict[str, Shared] = {}
        self._initial: dict[str, float] = {}

    def search(self, evaluation: Evaluation, rate: Tensor) -> Change:
        """The symbolic change of all params, and of the variables from `add_state`.

        Args:
            evaluation: The batch's cost and gradients, with the `l2` penalty in both. Its `cost_after` tries a step.
            rate: The learning rate, a scalar.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method search(evaluation, rate).")

    def add_state(self, name: str, shape: tuple[int, ...] = (), init: float = 0, dtype: str | None = None) -> Shared:
        """In `search`: the variable of this name, made at the first call. Checkpoints and `reset` take care of it.

        Args:
            name: Its key in `named_state()`. When a boolean named "converged" becomes true, a Trainer ends its run.
            shape: Its shape.
            init: The number that fills it at first.
            dtype: By default, that of the params.
        """
        if name not in self._own_state or self._own_state[name].type.shape != tuple(shape):
            self._own_state[name] = variable(name, np.full(shape, init), dtype or widest_dtype(self._params))
        self._initial[name] = init
        return self._own_state[name]

    @property
    def converged(self) -> bool:
        """Whether the state named "converged" is true."""
        return "converged" in self._own_state and bool(self._own_state["converged"].get_value(borrow=True))

    def describe_convergence(self) -> str:
        """A sentence on why it has converged, for the Trainer to print. By default there is none."""
        return ""

    def change(self, evaluation: Evaluation) -> Change:
        cost = self._checked_cost(evaluation)
        self._bind(evaluation.params)
        l2 = self._l2.resolve(self._params)
        cost = cost + sum(like(amount, param) * T.square(param).sum() for param, amount in l2.items())
        penalized = replace(evaluation, grads=penalize(evaluation.grads, {}, l2), cost=cost, terms=())
        dtype = widest_dtype(self._params)
        with pytensor.config.change_flags(floatX=dtype):
            found = self.search(penalized, self._rate.symbolic(self._steps, dtype))
        if missing := [path for path, param in self._params.items() if param not in found.deltas]:
            raise ValueError(f"{type(self).__name__}.search gave no delta for {', '.join(missing)}.")
        deltas = {param: T.cast(found.deltas[param], param.dtype) for param in evaluation.grads}
        state = {shared: T.cast(value, shared.dtype) for shared, value in found.state.items()}
        return Change(deltas, {self._steps: self._steps + 1, **state}, found.known)

    def apply_updates(self, params: Params) -> Updates:
        raise ValueError(f"{type(self).__name__} searches along the gradient of one batch, and cannot use stored ones.")

    def named_state(self) -> dict[str, Shared]:
        return super().named_state() | self._own_state

    def reset(self) -> None:
        super().reset()
        for name, shared in self._own_state.items():
            shared.set_value(np.full(shared.type.shape, self._initial[name], shared.dtype))

    def _checked_cost(self, evaluation: Evaluation) -> Tensor:
        cost = evaluation.cost
        name = type(self).__name__
        if self.accumulate > 1 or self.average or self.clip_norm or self.clip_value or self.skip_below is not None:
            raise ValueError(f"{name} searches along the true gradient of one batch, so it takes no option but l2.")
        if cost is None or cost.ndim:
            raise ValueError(f"{name} evaluates the scalar cost: pass it, as in updates(params, grads, cost=cost).")
        draws_noise = any(is_key(shared) or isinstance(shared.type, RandomType) for shared in shared_in([cost]))
        if draws_noise and self.full_batch:
            raise ValueError(
                f"The cost draws noise, as from Dropout, so each step of {name} would search another function and it "
                "could not converge. Take the noise out, or use Adam. To search anyway, set "
                "optimizer.full_batch = False."
            )
        return cost
