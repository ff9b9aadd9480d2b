"""The optimizer interface, and everything around a rule that is the same for all rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pytensor
import pytensor.tensor as T

from framework._support.arguments import count, positive, real
from framework._support.keywords import explain_if_built_in
from framework._support.views import changed_settings
from framework.engine import Shared, Tensor, deferred, memory, shared_in
from framework.optimizers import transforms
from framework.optimizers.evaluation import Change, Evaluation, Term
from framework.optimizers.options import Options
from framework.optimizers.params import Amounts, Grads, Params, PerParam, by_path, matched
from framework.optimizers.rate import LearningRate, Rate
from framework.optimizers.rows import ReadRows, tables_in
from framework.optimizers.state import Accumulator, summed, variable, widest_dtype
from framework.optimizers.transforms import like
from framework.weights import load_together

State: TypeAlias = Mapping[str, Tensor]
Step: TypeAlias = tuple[Tensor, dict[str, Tensor]]
Updates: TypeAlias = list[tuple[Shared, Tensor]]

_at_least_zero = partial(real, least=0)


class Optimizer:
    """The base of the optimizers. A subclass writes `rule`, the change of one param, and gets the options below.

    The options act in the order in which they are listed, with the rule after `rows_only`. `l1`, `l2`, `rate_factors`,
    `weight_decay` and `max_norm` each take a number, or a dict from a path pattern, a layer or a param to a number, in
    which the last match wins.

    Args:
        learning_rate: A number, or a schedule: a function of the number of updates made so far.
        accumulate: Update once in this many batches, from their mean gradient.
        skip_below: Change nothing, state included, while the cost is below this.
        l1: Add the gradient of l1 · sum(|w|).
        l2: Add the gradient of l2 · sum(w²).
        clip_value: Limit the size of each entry of the gradients to this.
        clip_norm: Scale all gradients by one factor, so that their joint norm is at most this.
        rate_factors: Factors on the learning rate of the chosen params.
        rows_only: In a table that the cost reads only by row numbers, such as an Embedding's, change only the rows
            that the batch has read. The other rows keep their values and their state.
        weight_decay: After the rule, subtract rate · weight_decay · w.
        max_norm: Limit the norm of each unit's incoming weights to this (Srivastava et al., 2014).
        average: Keep a moving average of the weights with this decay. 1 weighs all steps alike. A Trainer scores the
            averages, and leaves them in the model.
        average_state: Whether all of the layers' state is averaged too, or none. By default that which depends on the
            weights is, such as batch-norm statistics.

    >>> class SignDescent(Optimizer):
    ...     def rule(self, param, grad, state, rate, step):
    ...         return -rate * T.sign(grad), {}
    >>> w = pytensor.shared(np.float32(1.0), name="w")
    >>> (delta,), state_updates = SignDescent(0.25).deltas([w], [2 * w])
    >>> float(delta.eval(mode="FAST_COMPILE"))
    -0.25
    """

    # With `accumulate`: the rate as it was at the last batch. Left-over batches make their update at this one, so that
    # the weights which were scored do not change when a callback lowers the rate.
    _stored_rate: Shared | None = None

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
        self._rate = LearningRate(learning_rate)
        self._first_rate = self._rate.get()
        self.accumulate = count(accumulate, "accumulate")
        self.skip_below = None if skip_below is None else real(skip_below, "skip_below")
        self._l1 = PerParam(l1, "l1", _at_least_zero)
        self._l2 = PerParam(l2, "l2", _at_least_zero)
        self.clip_value = None if clip_value is None else positive(clip_value, "clip_value")
        self.clip_norm = None if clip_norm is None else positive(clip_norm, "clip_norm")
        self._rate_factors = PerParam(rate_factors, "rate_factors", _at_least_zero)
        self._rows_only = rows_only
        self._weight_decay = PerParam(weight_decay, "weight_decay", _at_least_zero)
        self._max_norm = PerParam(max_norm, "max_norm", positive, least_axes=2)
        self.average = None if average is None else positive(real(average, "average", most=1), "average")
        if average_state and average is None:
            raise ValueError("average_state needs average=, the decay of the averages.")
        self.average_state = average_state

        self._steps = variable("steps", 0, "int64")
        # These are filled when the first step is built.
        self._params: dict[str, Shared] = {}
        self._slots: dict[Shared, dict[str, Shared]] = {}  # the rule's state, for each param
        self._averages: dict[Shared, Shared] = {}
        self._accumulators: list[Accumulator] = []  # one for each term of the cost

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        explain_if_built_in(cls, options_of=Optimizer)
        if "deltas" in vars(cls):
            raise TypeError(f"A Trainer would never call {cls.__name__}.deltas. Override change(evaluation) instead.")

    def __repr__(self) -> str:
        settings = self.settings()
        del settings["learning_rate"]
        shown = [repr(self.learning_rate), *changed_settings(type(self), settings)]
        return f"{type(self).__name__}({', '.join(shown)})"

    def initial_state(self, value: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays that the rule keeps for one param, by name, as they are before the first update.

        Args:
            value: The param's present value.
        """
        return {}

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
        raise NotImplementedError(f"{type(self).__name__} needs a method rule(param, grad, state, rate, step).")

    def change(self, evaluation: Evaluation) -> Change:
        """Build one step from the rule and the options. A Trainer calls this, and so do `updates` and `deltas`.

        Args:
            evaluation: The params, with one batch's cost and gradients.
        """
        self._bind(evaluation.params)
        layer_state = self._state_to_average(evaluation)
        terms = evaluation.terms or [Term(evaluation.grads, evaluation.cost, None)]
        rate = self._rate.symbolic(self._steps, widest_dtype(self._params))
        if self.accumulate == 1:
            return self._update(Term(evaluation.grads, evaluation.cost, None), layer_state, rate, conditions=[])
        sums = self._accumulate(terms)
        is_due = sums[self._accumulators[0].batches] >= self.accumulate
        change = self._update_from_sums(sums, layer_state, rate, is_due)
        assert self._stored_rate is not None
        return Change(change.deltas, {**change.state, self._stored_rate: rate})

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
        named = by_path(params)
        terms = [Term(matched(named, own), *rest) for own, *rest in [(grads, cost, weight), *other_terms]]
        whole = summed(terms)
        change = self.change(Evaluation(named, whole.grads, whole.cost, terms=terms, layer_state=layer_state or {}))
        return [change.deltas[param] for param in named.values()], list(change.state.items())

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
        named = by_path(params)
        self._bind(named)
        return list(self._accumulate([Term(matched(named, grads), cost, weight)]).items())

    def apply_updates(self, params: Params) -> Updates:
        """Build the second half: step by the mean of the stored gradients, if there are any, and forget them.

        Args:
            params: The params that `accumulation_updates` was given.

        Returns:
            The pairs (variable, new value) of the params, the optimizer's state and the stored sums.
        """
        self._bind(by_path(params))
        self._make_accumulators(1)
        sums = {total: total for total in self._accumulated()}
        layer_state = {shared: shared for shared in self._averages if shared not in self._slots}
        rate = self._stored_rate
        if rate is None:
            rate = self._rate.symbolic(self._steps, widest_dtype(self._params))
        change = self._update_from_sums(sums, layer_state, rate, is_due=T.constant(True))
        return [(param, param + delta) for param, delta in change.deltas.items()] + list(change.state.items())

    @property
    def learning_rate(self) -> Rate:
        """A number or a schedule. Another number, or a built-in schedule of the same kind, can be set at any time."""
        return self._rate.get()

    @learning_rate.setter
    def learning_rate(self, rate: Rate) -> None:
        self._rate.set(rate, is_in_use=bool(self._params))

    @property
    def rate_scale(self) -> float:
        """A factor on the rate, be it a number or a schedule; it can be set at any time."""
        return float(self._rate.scale.get_value(borrow=True))

    @rate_scale.setter
    def rate_scale(self, scale: float) -> None:
        self._rate.scale.set_value(np.asarray(_at_least_zero(scale, "rate_scale")))

    def current_rate(self, *, updates: int | None = None) -> float:
        """The rate that the next update will use.

        Args:
            updates: Give the rate after this many updates in all, in place of those made so far.
        """
        if updates is None:
            updates = int(self._steps.get_value(borrow=True))
        return self._rate.after(updates)

    @property
    def trained_params(self) -> dict[str, Shared]:
        """The params that it has been given, by path. Empty before its first step is built."""
        return dict(self._params)

    @property
    def stored_batches(self) -> int:
        """How many batches have gradients that wait for the next update."""
        return int(self._accumulators[0].batches.get_value(borrow=True)) if self._accumulators else 0

    @property
    def keeps_averages(self) -> bool:
        """Whether the weights to use are averages, and not those that the steps change."""
        return self.average is not None

    @property
    def averages(self) -> dict[Shared, Shared]:
        """For each variable that is averaged, the one that holds its average. Empty before the first update."""
        if self._averages and self._steps.get_value(borrow=True):
            return dict(self._averages)
        return {}

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Inside, the params hold their averages. If it keeps none, or before the first update, nothing changes."""
        averages = self.averages
        live = memory.snapshot(list(averages))
        try:
            memory.write(list(averages), memory.snapshot(list(averages.values())))
            yield
        finally:
            memory.write(list(averages), live)

    def named_state(self) -> dict[str, Shared]:
        """Every variable of the optimizer, such as "steps" and "hidden.W.m". Those of params exist after first use."""
        state = [self._steps, self._rate.scale]
        if self._rate.schedule is None:
            state.append(self._rate.number)
        state += [slot for slots in self._slots.values() for slot in slots.values()]
        state += [*self._averages.values(), *self._accumulated()]
        if self._stored_rate is not None:
            state.append(self._stored_rate)
        return {shared.name: shared for shared in state}

    def settings(self) -> dict[str, Any]:
        """The class and what it was made with (its public attributes), as JSON. Checkpoints compare these."""
        given: dict[str, Any] = {"class": type(self).__name__, "learning_rate": self._first_rate}
        given |= dict(public_attributes(self))
        for option in (self._l1, self._l2, self._rate_factors, self._weight_decay, self._max_norm):
            given[option.name] = option.setting()
        given["rows_only"] = self._rows_only
        return {name: _as_json(value) for name, value in given.items()}

    def reset(self) -> None:
        """Forget all steps: moments, averages, stored gradients, the count and `rate_scale`. The rate stays as set."""
        for counter in (self._steps, *self._accumulated()):
            counter.set_value(np.zeros_like(counter.get_value()))
        for param, slots in self._slots.items():
            for name, value in self._initial_state_of(param).items():
                slots[name].set_value(np.asarray(value, slots[name].dtype))
        for param, average in self._averages.items():
            average.set_value(param.get_value())
        self.rate_scale = 1.0

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_params" not in state:
            from framework._migrations.optimizers import upgrade_optimizer

            state = upgrade_optimizer(state)
        vars(self).update(state)
        for shared, average in self._averages.items():
            load_together(shared, average)

    def __getattr__(self, name: str) -> Any:
        advice = ""
        if name in ("step", "zero_grad", "apply_gradients"):
            advice = " Pass it to a Trainer as optimizer=; trainer.training(x, y) then takes one step."
        elif "_params" not in vars(self):
            advice = " Its __init__ must call super().__init__(learning_rate, **options)."
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{advice}")

    def __setattr__(self, name: str, value: object) -> None:
        is_setting = not name.startswith("_") and not hasattr(type(self), name)
        if is_setting and vars(self).get("_params"):
            raise AttributeError(
                f"Setting {name} would not reach the step that is already built. "
                "Only learning_rate and rate_scale can change; for the rest, make a new optimizer."
            )
        if name in Options.__annotations__ and f"_{name}" in vars(self):
            raise AttributeError(f"Give {name} when the optimizer is made.")
        super().__setattr__(name, value)

    def _bind(self, params: Mapping[str, Shared]) -> None:
        """Make the state of these params, the first time. After that they must be the same."""
        if self._params:
            if set(params.values()) != set(self._params.values()):
                raise ValueError(
                    f"This optimizer holds the step count and state of {', '.join(self._params)}, and was now given "
                    f"other variables ({', '.join(params)}). Make a new optimizer for each set of params."
                )
            return
        params = by_path(params)
        for path, param in params.items():
            self._slots[param] = {
                name: variable(f"{path}.{name}", value, _state_dtype(value, param))
                for name, value in self._initial_state_of(param).items()
            }
            if self.keeps_averages:
                self._make_average(path, param)
        self._params = params

    def _initial_state_of(self, param: Shared) -> dict[str, np.ndarray]:
        return self.initial_state(param.get_value())

    def _update(
        self, term: Term, layer_state: Mapping[Shared, Tensor], rate: Tensor, conditions: list[Tensor]
    ) -> Change:
        """The options in their order, around the rule. The change takes effect only if all `conditions` hold."""
        if self.skip_below is not None:
            _require_cost(term)
            # Not "cost >= limit", which would pass over a NaN in silence.
            conditions = [*conditions, ~T.lt(term.cost, like(self.skip_below, term.cost))]
        tables = tables_in(term.grads) if self._rows_only else {}

        grads = transforms.penalize(term.grads, self._l1.resolve(self._params), self._l2.resolve(self._params))
        grads = transforms.clip_by_value(grads, self.clip_value)
        grads = transforms.clip_by_norm(grads, self.clip_norm)
        change = self._change_each(grads, tables, rate)
        change = self._with_averages(change, layer_state, rate)
        return transforms.only_if(change, conditions)

    def _change_each(
        self, grads: Mapping[Shared, Tensor], tables: Mapping[Shared, ReadRows], scheduled: Tensor
    ) -> Change:
        """`_change_one` for each param, or for the rows of it that were read if it is one of the `tables`."""
        factors = self._rate_factors.resolve(self._params, neutral=1)
        decays = self._weight_decay.resolve(self._params)
        limits = self._max_norm.resolve(self._params)
        # The params of one dtype share these nodes.
        dtypes = {param.dtype for param in grads}
        next_step = self._steps + 1
        rates = {dtype: T.cast(scheduled, dtype) for dtype in dtypes}
        steps = {dtype: T.cast(next_step, dtype) for dtype in dtypes}

        deltas = {}
        state = {self._steps: next_step}
        for param, grad in grads.items():
            slots = self._slots[param]
            # PyTensor gives a Python float the dtype floatX, and one float64 constant would widen the whole step.
            with pytensor.config.change_flags(floatX=param.dtype):
                rate = rates[param.dtype] * factors[param] if param in factors else rates[param.dtype]
                change_one = partial(self._change_one, rate, steps[param.dtype], decays.get(param), limits.get(param))
                if param in tables:
                    deltas[param], values = tables[param].changed(change_one, grad, slots)
                else:
                    deltas[param], values = change_one(param, grad, slots)
            state |= {slot: values[name] for name, slot in slots.items()}
        return Change(deltas, state)

    def _change_one(
        self,
        rate: Tensor,
        step: Tensor,
        decay: float | None,
        limit: float | None,
        weights: Tensor,
        grad: Tensor,
        state: State,
    ) -> Step:
        operands = [rate, step, weights, grad, *state.values()]
        what = (type(self).__name__, public_attributes(self))
        by_rule = partial(self._by_rule, list(state))
        delta, *values = deferred(what, by_rule, operands, like=[weights, *state.values()], reads_only_types=True)
        delta = transforms.decay_weights(delta, weights, rate, decay)
        delta = transforms.limit_norms(delta, weights, limit)
        return delta, dict(zip(state, values, strict=True))

    def _by_rule(
        self, names: Sequence[str], rate: Tensor, step: Tensor, weights: Tensor, grad: Tensor, *slots: Tensor
    ) -> list[Tensor]:
        """The delta, and then the new value of each of the `slots`, which have these `names`."""
        state = dict(zip(names, slots, strict=True))
        delta, values = self.rule(weights, grad, dict(state), rate, step)
        if values.keys() != state.keys():
            raise ValueError(
                f"{type(self).__name__}.rule returned the state {sorted(values)}, "
                f"but initial_state gives {sorted(state)}. They must name the same."
            )
        return [T.cast(delta, weights.dtype), *(T.cast(values[name], old.dtype) for name, old in state.items())]

    def _make_accumulators(self, terms: int) -> None:
        if self._rows_only:
            raise ValueError("rows_only needs one batch's row numbers, so gradients cannot also be accumulated.")
        if self.accumulate > 1 and self._stored_rate is None:
            self._stored_rate = variable("accumulated_rate", 0, widest_dtype(self._params))
        for index in range(len(self._accumulators), terms):
            self._accumulators.append(Accumulator(self._params, suffix=f"_{index}" if index else ""))

    def _accumulated(self) -> list[Shared]:
        return [total for accumulator in self._accumulators for total in accumulator.variables]

    def _accumulate(self, terms: Sequence[Term]) -> dict[Shared, Tensor]:
        """The stored sums, with this batch's terms added."""
        self._make_accumulators(len(terms))
        sums: dict[Shared, Tensor] = {}
        for accumulator, term in zip(self._accumulators, terms, strict=False):
            if self.skip_below is not None:
                _require_cost(term)
            sums |= accumulator.plus(term)
        return sums

    def _update_from_sums(
        self, sums: Mapping[Shared, Tensor], layer_state: Mapping[Shared, Tensor], rate: Tensor, is_due: Tensor
    ) -> Change:
        """If it `is_due`, update from the mean of the sums and clear them. Otherwise only store them."""
        mean = summed([accumulator.mean(sums) for accumulator in self._accumulators if accumulator.weight in sums])
        change = self._update(mean, layer_state, rate, conditions=[T.gt(mean.weight, 0), is_due])
        stored = {total: T.switch(is_due, like(0, total), value) for total, value in sums.items()}
        return Change(change.deltas, {**change.state, **stored})

    def _make_average(self, path: str, shared: Shared) -> None:
        if shared not in self._averages:
            self._averages[shared] = variable(f"{path}.averaged", shared.get_value(), shared.dtype)
            load_together(shared, self._averages[shared])

    def _state_to_average(self, evaluation: Evaluation) -> dict[Shared, Tensor]:
        """The layers' variables that are averaged beside the params, with their values after the step."""
        if self.average is None or self.average_state is False:
            return {}
        chosen = {}
        for path, (shared, value) in evaluation.layer_state.items():
            # The statistics of the live weights would not fit the averaged ones. A counter or a ramp fits any.
            depends_on_params = any(source in self._slots for source in shared_in([value]))
            if self.average_state or depends_on_params:
                self._make_average(path, shared)
                chosen[shared] = value
        return chosen

    def _with_averages(self, change: Change, layer_state: Mapping[Shared, Tensor], rate: Tensor) -> Change:
        if self.average is None:
            return change
        values = {param: param + delta for param, delta in change.deltas.items()} | dict(layer_state)
        state = dict(change.state)
        for shared, value in values.items():
            average = self._averages[shared]
            state[average] = transforms.move_average(average, value, self.average, self._steps + 1)
        return Change(change.deltas, state)


def public_attributes(optimizer: Optimizer) -> tuple[tuple[str, Any], ...]:
    """Its settings, which cannot change once its step is built."""
    return tuple((name, value) for name, value in vars(optimizer).items() if not name.startswith("_"))


def _require_cost(term: Term) -> None:
    if term.cost is None or term.cost.ndim:
        raise ValueError("skip_below compares a scalar cost: pass it, as in updates(params, grads, cost=cost).")


def _state_dtype(value: np.ndarray, param: Shared) -> str:
    dtype = np.asarray(value).dtype
    return param.dtype if dtype.kind == "f" else dtype.name


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    # An address would differ from one process to the next.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))
