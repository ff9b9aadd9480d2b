"""Limited-memory BFGS."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import pytensor.tensor as T
from pytensor.tensor.random.type import RandomType

from framework._support.arguments import count, real
from framework.engine import PATIENCE, Memory, Shared, Tensor, is_key, iteration, shared_in
from framework.optimizers.base import Optimizer, Rate, State, Step
from framework.optimizers.constraints import like, penalized
from framework.optimizers.params import Amounts, Grads, Params
from framework.optimizers.state import Batch, Updates, variable, widest_dtype


class LBFGS(Optimizer):
    """L-BFGS (Liu and Nocedal, 1989), for a smooth cost with no noise, on all of the data in one batch.

    A step is one iteration, with a strong Wolfe line search. A Trainer ends its run once `converged` is true. In a
    hand-written function, pass the cost: `updates(params, grads, cost=cost)`.

    Args:
        learning_rate: The length that each search tries first, as a multiple of the quasi-Newton step.
        history: How many past steps estimate the curvature. Each takes twice the params' memory.
        tolerance: It has converged when no entry of the gradient is larger than this.
        l2: Add l2 · sum(w²) to the cost: a number, or a dict as for the other optimizers.

    >>> from framework import Dataset, Sequential, Trainer, costs, layers
    >>> model, optimizer = Sequential([layers.Dense(1)]), LBFGS()
    >>> data = Dataset([[1.0], [2.0], [3.0]], [3.0, 5.0, 7.0])
    >>> history = Trainer(model, data, cost=costs.mse, optimizer=optimizer, epochs=100, progress=False).run()
    >>> optimizer.converged, model.predict([[10.0]]).round(3).tolist()
    (True, [[21.0]])
    """

    def __init__(
        self, learning_rate: Rate = 1.0, *, history: int = 50, tolerance: float = 1e-9, l2: Amounts = None
    ) -> None:
        super().__init__(learning_rate, l2=l2)
        self.history = count(history, "LBFGS: history")
        self.tolerance = real(tolerance, "LBFGS: tolerance", least=0)
        self._memory: Memory | None = None
        self._is_repeated = variable("is_repeated", False, "bool")

    @property
    def converged(self) -> bool:
        """Whether the gradient is within `tolerance`, or rounding leaves no way further down."""
        return self._memory is not None and bool(self._memory.converged.get_value(borrow=True))

    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        raise TypeError("LBFGS moves all params together, and has no rule for one. Call updates() or deltas().")

    def named_state(self) -> dict[str, Shared]:
        return super().named_state() | {shared.name: shared for shared in self._memory or ()}

    def reset(self) -> None:
        super().reset()
        if self._memory is not None:
            for shared, value in zip(self._memory, self._empty_memory(self._memory.extras.type.shape[0]), strict=True):
                shared.set_value(value)

    def _empty_memory(self, extras: int) -> Memory:
        size = sum(param.get_value(borrow=True).size for param in self._named.values())
        return Memory.empty(self.history, size, extras, widest_dtype(self._named))

    def _step(
        self, batch: Batch, conditions: list[Tensor], followed: Mapping[Shared, Tensor]
    ) -> tuple[dict[Shared, Tensor], Updates]:
        if conditions:
            raise ValueError("LBFGS searches along the gradient of one batch, so it cannot use stored gradients.")
        deltas, state, _ = self._iterate(self._named, [batch.grads[x] for x in self._named.values()], batch.cost, [])
        return deltas, state

    def _iterate(
        self, given: Params, slopes: Grads, unpenalized: Tensor | None, extras: Sequence[Tensor]
    ) -> tuple[dict[Shared, Tensor], Updates, Tensor]:
        batch = self._batch(given, slopes, unpenalized, None)
        if self.accumulate > 1 or self.average or self.clip_norm or self.clip_value or self.skip_below is not None:
            raise ValueError("LBFGS searches along the true gradient of one batch, so it takes no option but l2.")
        if batch.cost is None or batch.cost.ndim:
            raise ValueError("LBFGS evaluates the scalar cost: pass it, as in updates(params, grads, cost=cost).")
        if any(is_key(shared) or isinstance(shared.type, RandomType) for shared in shared_in([batch.cost])):
            warnings.warn(
                "The cost draws noise, as from Dropout, so each step of LBFGS searches another function and it cannot "
                "converge. Take the noise out, or use Adam.",
                stacklevel=2,
            )
        if self._memory is None or self._memory.extras.type.shape != (len(extras),):
            empty = self._empty_memory(len(extras))._asdict()
            self._memory = Memory(*(variable(name, value, value.dtype.name) for name, value in empty.items()))
        params, amounts = list(self._named.values()), self._l2.resolve(self._named)
        cost = batch.cost + sum(like(amount, param) * T.square(param).sum() for param, amount in amounts.items())
        grads = list(map(penalized(batch.grads, {}, amounts).get, params))
        vector = T.stack(list(extras)) if extras else T.zeros(0)
        rate = self._symbolic_rate()
        deltas, known, memory = iteration(
            params, cost, grads, vector, rate, self._is_repeated, self._memory, self.tolerance
        )
        state = [(self._steps, self._steps + 1), *zip(self._memory, memory, strict=True)]
        return dict(zip(params, deltas, strict=True)), state, known


def step_with_extras(
    optimizer: LBFGS, params: Params, grads: Grads, cost: Tensor, extras: Sequence[Tensor]
) -> tuple[dict[Shared, Tensor], Updates, dict[Tensor, Tensor]]:
    """As `deltas`, and for each of the scalars `extras` one of the same value that takes no forward pass of its own."""
    deltas, state, known = optimizer._iterate(params, grads, cost, extras)
    return deltas, state, {extra: known[index].astype(extra.dtype) for index, extra in enumerate(extras)}


@contextmanager
def repeating(optimizer: LBFGS, *, as_before: bool) -> Iterator[None]:
    """Inside, each step starts from the cost and the gradient at which the last one ended, and saves an evaluation.

    The caller knows that the steps differ in nothing but the params. With `as_before`, nor do they differ from those
    of the last such block.
    """
    if not as_before:
        optimizer.named_state()["is_known"].set_value(False)
    optimizer._is_repeated.set_value(True)
    try:
        yield
    finally:
        optimizer._is_repeated.set_value(False)


def inputs_of_cost(optimizer: LBFGS, deltas: Mapping[Shared, Tensor]) -> list[Shared]:
    """The shared variables that its step reads, other than the params and its own."""
    own = {*deltas, *optimizer.named_state().values(), optimizer._is_repeated}
    return [shared for shared in shared_in(list(deltas.values())) if shared not in own]


def convergence(optimizer: LBFGS) -> str:
    """Why it has converged, in words."""
    gradient = optimizer.named_state()["gradient"].get_value()
    largest = f"The gradient's largest entry is {abs(gradient).max():.2g}"
    if abs(gradient).max() <= optimizer.tolerance:
        return f"{largest}."
    return f"{largest}, and {PATIENCE} steps found no way further down in {gradient.dtype}."
