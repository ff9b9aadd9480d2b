"""The optimizer interface, and everything around a rule that is the same for all rules."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypedDict

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.compile import Mode
from pytensor.graph import Variable

from framework._support.arguments import count, positive, real
from framework.engine import BUILDING, Shared, Tensor, memory
from framework.optimizers.constraints import clipped_by_norm, clipped_by_value, like, penalized, within_norm
from framework.optimizers.params import Amounts, Grads, Params, PerParam, by_path, matched
from framework.optimizers.rows import ReadRows, tables_in
from framework.optimizers.state import Accumulator, Batch, Updates, summed, variable, widest_dtype
from framework.schedules import Schedule
from framework.weights import load_together

Rate: TypeAlias = float | Callable[[Tensor], Tensor]
State: TypeAlias = Mapping[str, Tensor]
Step: TypeAlias = tuple[Tensor, dict[str, Tensor]]

_at_least_zero = partial(real, least=0)


class Options(TypedDict, total=False):
    """The type of the keyword arguments that every optimizer takes, for `**options: Unpack[Options]`.

    Args:
        l1: Add the gradient of l1 · sum(|w|).
        l2: Add the gradient of l2 · sum(w²).
        clip_value: Limit the size of each entry of the gradients to this.
        clip_norm: Scale all gradients by one factor, so that their joint norm is at most this.
        rate_factors: A dict from a path pattern, a layer or a param to a factor on its learning rate.
        weight_decay: After the rule, subtract rate · weight_decay · w.
        max_norm: Limit the norm of each unit's incoming weights to this (Srivastava et al., 2014).
        accumulate: Update once in this many batches, from their mean gradient.
        skip_below: Change nothing, state included, while the cost is below this.
        average: Keep a moving average of the weights with this decay, for `averaged()`. 1 weighs all steps alike.
        average_state: Whether the layers' state, such as batch-norm statistics, is averaged too. By default it is
            not, and a Trainer warns if there is any.
        rows_only: In a table that the cost reads only by row numbers, such as an Embedding's, change only the rows
            that the batch has read. The other rows keep their values and their state.

    >>> from framework.optimizers import SGD
    >>> SGD(0.1, **Options(clip_norm=1.0, l2=1e-4)).clip_norm
    1.0
    """

    l1: Amounts
    l2: Amounts
    clip_value: float | None
    clip_norm: float | None
    rate_factors: Amounts
    weight_decay: Amounts
    max_norm: Amounts
    accumulate: int
    skip_below: float | None
    average: float | None
    average_state: bool | None
    rows_only: bool


class Optimizer(ABC):
    """The base of the optimizers. A subclass writes `rule`, the change of one param, and gets the options below.

    The options act in this order: `accumulate`, `skip_below`, `l1` and `l2`, `clip_value`, `clip_norm`, then the rule,
    then `weight_decay`, `max_norm` and `average`. `l1`, `l2`, `rate_factors`, `weight_decay` and `max_norm` each take a
    number, or a dict from a path pattern, a layer or a param to a number, in which the last match wins.

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        l1: Add the gradient of l1 · sum(|w|).
        l2: Add the gradient of l2 · sum(w²).
        clip_value: Limit the size of each entry of the gradients to this.
        clip_norm: Scale all gradients by one factor, so that their joint norm is at most this.
        rate_factors: A dict from a path pattern, a layer or a param to a factor on its learning rate.
        weight_decay: After the rule, subtract rate · weight_decay · w.
        max_norm: Limit the norm of each unit's incoming weights to this (Srivastava et al., 2014).
        accumulate: Update once in this many batches, from their mean gradient.
        skip_below: Change nothing, state included, while the cost is below this.
        average: Keep a moving average of the weights with this decay, for `averaged()`. 1 weighs all steps alike.
        average_state: Whether the layers' state, such as batch-norm statistics, is averaged too. By default it is
            not, and a Trainer warns if there is any.
        rows_only: In a table that the cost reads only by row numbers, such as an Embedding's, change only the rows
            that the batch has read. The other rows keep their values and their state.

    >>> class SignDescent(Optimizer):
    ...     def rule(self, param, grad, state, rate, step):
    ...         return -rate * T.sign(grad), {}
    >>> w = pytensor.shared(np.float32(1.0), name="w")
    >>> (delta,), state_updates = SignDescent(0.25).deltas([w], [2 * w])
    >>> float(delta.eval(mode="FAST_COMPILE"))
    -0.25
    """

    def __init__(
        self,
        learning_rate: Rate,
        *,
        l1: Amounts = None,
        l2: Amounts = None,
        clip_value: float | None = None,
        clip_norm: float | None = None,
        weight_decay: Amounts = None,
        max_norm: Amounts = None,
        accumulate: int = 1,
        skip_below: float | None = None,
        average: float | None = None,
        average_state: bool | None = None,
        rate_factors: Amounts = None,
        rows_only: bool = False,
    ) -> None:
        self._named: dict[str, Shared] = {}
        self._l1, self._l2 = PerParam(l1, "l1", _at_least_zero), PerParam(l2, "l2", _at_least_zero)
        self._rate_factors = PerParam(rate_factors, "rate_factors", _at_least_zero)
        self._weight_decay = PerParam(weight_decay, "weight_decay", _at_least_zero)
        self._max_norm = PerParam(max_norm, "max_norm", positive, least_axes=2)
        self.clip_value = None if clip_value is None else positive(clip_value, "clip_value")
        self.clip_norm = None if clip_norm is None else positive(clip_norm, "clip_norm")
        self.accumulate = count(accumulate, "accumulate")
        self.skip_below = None if skip_below is None else real(skip_below, "skip_below")
        self.average = None if average is None else positive(real(average, "average", most=1), "average")
        if average_state and average is None:
            raise ValueError("average_state needs average=, the decay of the averages.")
        self.average_state = average_state
        self._rows_only = rows_only
        self._steps = variable("steps", 0, "int64")
        self._rate = variable("learning_rate", 0, "float64")
        self._rate_scale = variable("rate_scale", 1, "float64")
        self._schedule: Callable[[Tensor], Tensor] | None = None
        self._slots: dict[Shared, dict[str, Shared]] = {}
        self._averages: dict[Shared, Shared] = {}
        self._accumulators: list[Accumulator] = []  # one for each term of the cost that has its own weight
        self.learning_rate = learning_rate
        self._first_rate = self.learning_rate

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays that the rule keeps for one param, by name, as they are before the first update.

        Args:
            value: The param's present value.
        """
        return {}

    @abstractmethod
    def rule(self, param: Tensor, grad: Tensor, state: State, rate: Tensor, step: Tensor) -> Step:
        """The symbolic change of one param. Python floats in it take the param's dtype.

        Args:
            param: The param.
            grad: Its gradient, after the penalties and the clipping.
            state: Its variables, under the names that `initial_state` gave.
            rate: The learning rate, a scalar of the param's dtype.
            step: The number of this update, from 1, a scalar of the param's dtype.

        Returns:
            The amount to add to `param`, and a dict with the new value of each entry of `state`.
        """

    def updates(
        self, params: Params, grads: Grads, *, cost: Tensor | None = None, weight: Tensor | None = None
    ) -> Updates:
        """Build one step, for `function(..., updates=...)`.

        Args:
            params: The shared variables to train, as a list or as a dict by path.
            grads: A gradient for each param, as a list in the same order or as a dict with the same keys.
            cost: The scalar cost, which `skip_below` needs.
            weight: The batch's number of rows, which makes accumulation exact for batches of unequal size.

        Returns:
            The pairs (variable, new value) of the params and of the optimizer's own state.
        """
        named = by_path(params)
        deltas, state = self.deltas(named, grads, cost=cost, weight=weight)
        return [(param, param + delta) for param, delta in zip(named.values(), deltas, strict=True)] + state

    def deltas(
        self,
        params: Params,
        grads: Grads,
        *,
        cost: Tensor | None = None,
        weight: Tensor | None = None,
        other_terms: Sequence[tuple[Grads, Tensor, Tensor]] = (),
        layer_state: Mapping[str, tuple[Shared, Tensor]] | None = None,
    ) -> tuple[list[Tensor], Updates]:
        """Build one step, with the params' changes apart from the optimizer's own.

        Args:
            params: The shared variables to train, as a list or as a dict by path.
            grads: A gradient for each param, as a list in the same order or as a dict with the same keys.
            cost: The scalar cost, which `skip_below` needs.
            weight: The batch's number of rows, which makes accumulation exact for batches of unequal size.
            other_terms: The (grads, cost, weight) of further terms of the cost, each a mean over its own weight.
                `accumulate` adds each up apart.
            layer_state: For `average_state`: by path, each variable of the layers with its value after the step.

        Returns:
            A list of the amount to add to each param, and the pairs (variable, new value) of the optimizer's state.
        """
        terms = [self._batch(params, *term) for term in [(grads, cost, weight), *other_terms]]
        followed = {}
        for path, (shared, value) in (layer_state or {}).items() if self.average_state else ():
            self._keep_average(path, shared)
            followed[shared] = value
        if self.accumulate == 1:
            deltas, state = self._step(summed(terms), [], followed)
        else:
            accumulators = self._accumulating(len(terms))
            sums: dict[Shared, Tensor] = {}
            for accumulator, term in zip(accumulators, terms, strict=False):
                sums |= accumulator.plus(term)
            deltas, state = self._step_from(sums, sums[accumulators[0].batches] >= self.accumulate, followed)
        return [deltas[param] for param in terms[0].grads], state

    def accumulation_updates(
        self, params: Params, grads: Grads, *, cost: Tensor | None = None, weight: Tensor | None = None
    ) -> Updates:
        """Build the first half of a step that is made in two calls: add these gradients to those stored before.

        Args:
            params: The shared variables to train, as a list or as a dict by path.
            grads: A gradient for each param, as a list in the same order or as a dict with the same keys.
            cost: The scalar cost, which `skip_below` needs.
            weight: The batch's number of rows, which makes accumulation exact for batches of unequal size.

        Returns:
            The pairs (variable, new value) of the stored sums.
        """
        if self.accumulate != 1:
            raise ValueError("With two calls, you choose when to apply the gradients. Leave out accumulate=.")
        batch = self._batch(params, grads, cost, weight)
        return list(self._accumulating()[0].plus(batch).items())

    def apply_updates(self, params: Params) -> Updates:
        """Build the second half: step by the mean of the stored gradients, if there are any, and forget them.

        Args:
            params: The params that `accumulation_updates` was given.

        Returns:
            The pairs (variable, new value) of the params, the optimizer's state and the stored sums.
        """
        self._bind(by_path(params))
        deltas, state = self._step_from({total: total for total in self._accumulating()[0].variables}, None, {})
        return [(param, param + delta) for param, delta in deltas.items()] + state

    @property
    def learning_rate(self) -> Rate:
        """A number, which can be set at any time with no recompiling, or a schedule."""
        return float(self._rate.get_value(borrow=True)) if self._schedule is None else self._schedule

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        if isinstance(rate, Mapping):
            raise TypeError(
                "learning_rate is one number or schedule. For a rate for each part, add factors on it, as in "
                "Adam(1e-4, rate_factors={'head': 10})."
            )
        if self._named and (callable(rate) or self._schedule is not None):
            raise ValueError(
                "A schedule is part of the compiled step, so it can't be put in or replaced now. "
                "Set rate_scale, which multiplies it, or make a new optimizer."
            )
        if not callable(rate):
            self._rate.set_value(np.asarray(_at_least_zero(rate, "learning_rate")))
        self._schedule = rate if callable(rate) else None

    @property
    def rate_scale(self) -> float:
        """A factor on the rate, be it a number or a schedule; it can be set at any time."""
        return float(self._rate_scale.get_value(borrow=True))

    @rate_scale.setter
    def rate_scale(self, scale: float) -> None:
        self._rate_scale.set_value(np.asarray(_at_least_zero(scale, "rate_scale")))

    def current_rate(self) -> float:
        """The rate that the next update will use."""
        return rate_after(self, int(self._steps.get_value(borrow=True)))

    def named_state(self) -> dict[str, Shared]:
        """Every variable of the optimizer, such as "steps" and "hidden.W.m". Those of params exist after first use."""
        state = [self._steps, self._rate_scale, *([self._rate] if self._schedule is None else [])]
        state += [slot for slots in self._slots.values() for slot in slots.values()]
        state += [*self._averages.values(), *self._accumulated()]
        return {shared.name: shared for shared in state}

    def settings(self) -> dict[str, Any]:
        """The class and what it was made with (its public attributes), as JSON. Checkpoints compare these."""
        given: dict[str, Any] = {"class": type(self).__name__, "learning_rate": self._first_rate}
        given |= {name: value for name, value in vars(self).items() if not name.startswith("_")}
        given |= {name: getattr(self, f"_{name}").setting() for name in ("l1", "l2", "weight_decay", "max_norm")}
        if (factors := self._rate_factors.setting()) is not None:  # earlier checkpoints have no such entry
            given["rate_factors"] = factors
        if self._rows_only:  # likewise
            given["rows_only"] = True
        return {name: _described(value) for name, value in given.items()}

    def reset(self) -> None:
        """Forget all steps: moments, averages, stored gradients, the count and `rate_scale`. The rate stays as set."""
        for counter in (self._steps, *self._accumulated()):
            counter.set_value(np.zeros_like(counter.get_value()))
        for param, slots in self._slots.items():
            for name, value in self.initial_state(param.get_value()).items():
                slots[name].set_value(np.asarray(value, slots[name].dtype))
        for param, average in self._averages.items():
            average.set_value(param.get_value())
        self.rate_scale = 1.0

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the params hold their averages. Without `average=`, or before the first update, nothing changes."""
        averages = self._averages if self._averages and self._steps.get_value() else {}
        params = list(averages)
        live = memory.snapshot(params)
        try:
            memory.write(params, memory.snapshot(list(averages.values())))
            yield
        finally:
            memory.write(params, live)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_accumulator" in state:  # a pickle of the first release
            state |= {"_accumulators": list(filter(None, [state.pop("_accumulator")])), "average_state": None}
        later = {"_rate_factors": PerParam(None, "rate_factors", _at_least_zero), "_rows_only": False}
        vars(self).update(later | state)
        for shared, average in self._averages.items():
            load_together(shared, average)

    def __getattr__(self, name: str) -> Any:
        advice = "" if "_named" in vars(self) else " Its __init__ must call super().__init__(learning_rate, **options)."
        if name in ("step", "zero_grad", "apply_gradients"):
            advice = " Pass it to a Trainer as optimizer=; trainer.training(x, y) then takes one step."
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{advice}")

    def __setattr__(self, name: str, value: object) -> None:
        if vars(self).get("_named") and not name.startswith("_") and not hasattr(type(self), name):
            raise AttributeError(
                f"Setting {name} would not reach the step that is already built. "
                "Only learning_rate and rate_scale can change; for the rest, make a new optimizer."
            )
        if name in Options.__annotations__ and f"_{name}" in vars(self):
            raise AttributeError(f"Give {name} when the optimizer is made.")
        super().__setattr__(name, value)

    def _batch(self, params: Params, grads: Grads, cost: Tensor | None, weight: Tensor | None) -> Batch:
        if self.skip_below is not None and (cost is None or cost.ndim):
            raise ValueError("skip_below compares a scalar cost: pass it, as in updates(params, grads, cost=cost).")
        named = by_path(params)
        batch = Batch(matched(named, grads), cost, weight)
        self._bind(named)
        return batch

    def _bind(self, named: dict[str, Shared]) -> None:
        if self._named:
            if set(named.values()) != set(self._named.values()):
                raise ValueError(
                    f"This optimizer holds the step count and state of {', '.join(self._named)}, and was now given "
                    f"other variables ({', '.join(named)}). Make a new optimizer for each set of params."
                )
            return
        for path, param in named.items():
            self._slots[param] = {
                name: variable(f"{path}.{name}", value, _state_dtype(value, param))
                for name, value in self.initial_state(param.get_value()).items()
            }
            if self.average is not None:
                self._keep_average(path, param)
        self._named = named

    def _keep_average(self, path: str, shared: Shared) -> None:
        if shared not in self._averages:
            self._averages[shared] = variable(f"{path}.averaged", shared.get_value(), shared.dtype)
            load_together(shared, self._averages[shared])

    def _accumulating(self, terms: int = 1) -> list[Accumulator]:
        if self._rows_only:
            raise ValueError("rows_only needs one batch's row numbers, so gradients cannot also be accumulated.")
        for term in range(len(self._accumulators), terms):
            self._accumulators.append(Accumulator(self._named, f"_{term}" if term else ""))
        return self._accumulators

    def _accumulated(self) -> list[Shared]:
        return [total for accumulator in self._accumulators for total in accumulator.variables]

    def _step_from(
        self, sums: dict[Shared, Tensor], due: Tensor | None, followed: Mapping[Shared, Tensor]
    ) -> tuple[dict[Shared, Tensor], Updates]:
        mean = summed([accumulator.mean(sums) for accumulator in self._accumulators if accumulator.weight in sums])
        deltas, state = self._step(mean, [T.gt(mean.weight, 0), *([] if due is None else [due])], followed)
        for total, value in sums.items():
            state.append((total, T.zeros_like(total) if due is None else T.switch(due, like(0, total), value)))
        return deltas, state

    def _step(
        self, batch: Batch, conditions: list[Tensor], followed: Mapping[Shared, Tensor]
    ) -> tuple[dict[Shared, Tensor], Updates]:
        """The deltas and state updates, which take effect only where all `conditions` hold."""
        grads = penalized(batch.grads, self._l1.resolve(self._named), self._l2.resolve(self._named))
        if self.clip_value is not None:
            grads = clipped_by_value(grads, self.clip_value)
        if self.clip_norm is not None:
            grads = clipped_by_norm(grads, self.clip_norm)
        deltas, state = self._changes(grads, tables_in(batch.grads) if self._rows_only else {})
        if self.average is not None:
            state += self._new_averages({param: param + delta for param, delta in deltas.items()} | dict(followed))
        if self.skip_below is not None:
            # Not "cost >= limit", which would pass over a NaN in silence.
            conditions = [*conditions, ~T.lt(batch.cost, like(self.skip_below, batch.cost))]
        if conditions:
            wanted = T.all(T.stack(conditions))
            deltas = {param: T.switch(wanted, delta, like(0, param)) for param, delta in deltas.items()}
            state = [(shared, T.switch(wanted, value, shared)) for shared, value in state]
        return deltas, state

    def _changes(
        self, grads: dict[Shared, Tensor], tables: Mapping[Shared, ReadRows]
    ) -> tuple[dict[Shared, Tensor], Updates]:
        decays, limits = self._weight_decay.resolve(self._named), self._max_norm.resolve(self._named)
        factors = self._rate_factors.resolve(self._named, neutral=1)
        rate, steps = self._symbolic_rate(), self._steps + 1
        scalars = {dtype: (T.cast(rate, dtype), T.cast(steps, dtype)) for dtype in {param.dtype for param in grads}}
        deltas, state = {}, [(self._steps, steps)]
        for param, grad in grads.items():
            # PyTensor gives a Python float the dtype floatX, and one float64 constant would widen the whole step.
            with pytensor.config.change_flags(floatX=param.dtype):
                (own_rate, step), slots = scalars[param.dtype], self._slots[param]
                if param in factors:
                    own_rate *= factors[param]
                change = partial(self._change, own_rate, step, decays.get(param), limits.get(param))
                if param in tables:
                    deltas[param], values = tables[param].changed(change, grad, slots)
                else:
                    deltas[param], values = change(param, grad, slots)
                state += [(slot, values[name]) for name, slot in slots.items()]
        return deltas, state

    def _change(
        self,
        rate: Tensor,
        step: Tensor,
        decay: float | None,
        limit: float | None,
        w: Tensor,
        grad: Tensor,
        state: State,
    ) -> Step:
        """The rule, and then weight decay and the limit on the norm."""
        delta, values = self.rule(w, grad, dict(state), rate, step)
        if values.keys() != state.keys():
            raise ValueError(
                f"{type(self).__name__}.rule returned the state {sorted(values)}, "
                f"but initial_state gives {sorted(state)}. They must name the same."
            )
        delta = T.cast(delta, w.dtype)
        if decay is not None:
            delta -= rate * decay * w
        if limit is not None:
            delta = within_norm(w + delta, limit) - w
        return delta, {name: T.cast(values[name], old.dtype) for name, old in state.items()}

    def _new_averages(self, values: Mapping[Shared, Tensor]) -> Updates:
        assert self.average is not None
        updates = []
        for shared, value in values.items():
            with pytensor.config.change_flags(floatX=shared.dtype):
                step, average = T.cast(self._steps + 1, shared.dtype), self._averages[shared]
                # This share makes it a mean over the steps taken, with no trace of the initial value.
                share = 1 / step if self.average == 1 else (1 - self.average) / bias(self.average, step)
                updates.append((average, average + share * (value - average)))
        return updates

    def _symbolic_rate(self) -> Tensor:
        dtype = widest_dtype(self._named)
        with pytensor.config.change_flags(floatX=dtype):
            rate = T.as_tensor_variable(self._rate if self._schedule is None else self._schedule(self._steps))
        if rate.ndim:
            raise ValueError(f"The schedule must give a scalar rate, and it gave shape {rate.type.shape}.")
        return T.cast(rate, dtype) * T.cast(self._rate_scale, dtype)


def rate_after(optimizer: Optimizer, updates: int) -> float:
    """The rate of the update that follows this many."""
    rate = optimizer.learning_rate
    if callable(rate):
        rate = rate(updates if isinstance(rate, Schedule) else T.constant(updates, dtype="int64"))
    if isinstance(rate, Variable):
        with BUILDING:
            rate = rate.eval(mode=Mode(linker="py", optimizer=None))
    return float(rate) * optimizer.rate_scale


def bias(decay: float, step: Tensor) -> Tensor:
    """1 - decay^step, without the cancellation that costs float32 half of its digits at 0.999."""
    return -T.expm1(step * like(np.log(decay), step)) if decay else like(1, step)


def _state_dtype(value: np.ndarray, param: Shared) -> str:
    dtype = np.asarray(value).dtype
    return param.dtype if dtype.kind == "f" else dtype.name


def _described(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # An address would differ from one process to the next.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
