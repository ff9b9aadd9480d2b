"""The parts of `Trainer.setup()`: from the model's forward pass to the updates of one step."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytensor
import pytensor.tensor as T

from framework._support.selection import select
from framework.datasets import Dataset, Field
from framework.engine import Block, Shared, Tensor, before_grad, fingerprint, in_float32, recomputing, shared_in
from framework.layers import (
    PassResult,
    applying,
    describe,
    frozen_variables,
    is_param,
    join,
    layers_in,
    needs_build,
    tensors,
)
from framework.model import Model, fields, trained_method
from framework.optimizers import LBFGS, step_with_extras
from framework.trainers import figures
from framework.trainers.figures import Figure
from framework.trainers.objective import Objective, cost_names
from framework.trainers.pitfalls import differentiable_in, refuse_crossed_rows, warn_of_live_state, warn_of_trained_ties
from framework.trainers.sample_weights import SampleWeights


class Task(NamedTuple):
    """The settings of a Trainer that its graphs depend on."""

    model: Model
    cost: Callable[..., Any] | None
    metrics: tuple[Any, ...]
    layer_stats: bool
    sample_weights: SampleWeights
    precision: str | None


class BatchType(NamedTuple):
    """What a graph is built for: the type of each field, and the static arrays, by name."""

    fields: tuple[tuple[str, Field], ...]
    static: tuple[tuple[str, Shared], ...]

    @classmethod
    def of(cls, dataset: Dataset) -> "BatchType":
        return cls(tuple(dataset.fields.items()), tuple(dataset.static.items()))


class ForwardPass:
    """One pass over a symbolic batch: the terms of its cost, its figures, and the layers' own updates."""

    def __init__(self, task: Task, batch_type: BatchType, *, training: bool) -> None:
        self.task, model = task, task.model
        self.is_bfloat16 = training and task.precision == "bfloat16"
        self.inputs = fields.symbolic_batch(dict(batch_type.fields))
        batch = self.inputs | dict(batch_type.static)

        def trace(method: str) -> PassResult:
            given = fields.chosen(getattr(model, method), batch)
            return applying.trace(model, method, (), given, training=training, learning=training)

        self.rows = next(iter(self.inputs.values())).shape[0].astype(model.dtype)
        if trained_method(model) == "costs":
            result = trace("costs")
            self.terms = _named_terms(model, result.output, self.rows)
            # Metrics get a pass of their own, whose updates are dropped, so that none is made twice.
            output = trace("forward").output if task.metrics else None
        else:
            result = trace("forward")
            output = result.output
            self.terms = {} if task.cost is None else {"cost": figures.scored(task.cost, batch, output, self.rows)}
        self.updates = dict(result.updates)
        self._importance = _importance(model, self.terms)

        self.figures = {"cost": figures.weighted_sum(self.terms, self._importance)} if self.terms else {}
        for name, term in self.terms.items() if list(self.terms) != ["cost"] else ():
            self._add(name, term)
        for metric in task.metrics:
            self._add(figures.name_of(metric), figures.scored(metric, batch, output, self.rows))
        stats = {**result.stats, **(_output_stats(result) if task.layer_stats and training else {})}
        for name, value in stats.items():
            self._add(name, figures.mean(value * self.rows, self.rows))
        # What a step divides each term's total by.
        self.divisors = {name: term.sums["weight"] for name, term in self.terms.items()}
        if training:
            self.divisors = {name: task.sample_weights.expected(x, self.inputs) for name, x in self.divisors.items()}
        self._rewrite(result.recomputed if training else (), _layer_outputs(result, output))

    def cost(self, names: Sequence[str]) -> Tensor:
        """The batch's value of the sum of these terms. A batch with no weight in a term adds nothing to it."""
        parts = []
        for name in names:
            total, weight = self.terms[name].sums["total"], self.divisors[name]
            parts.append(self._importance[name] * total / T.switch(T.eq(weight, 0), 1, weight))
        return sum(parts[1:], parts[0]) if parts else T.zeros_like(self.rows)

    def _add(self, name: str, figure: Figure) -> None:
        if name in self.figures:
            raise ValueError(
                f"Two of the costs, metrics and stats are named {name!r}. Rename one, or set its __name__."
            )
        self.figures[name] = figure

    def _rewrite(self, recomputed: Sequence[Block], layer_outputs: Sequence[Tensor]) -> None:
        """Apply the engine's early rewrites to all of the pass at once, so that nothing is computed twice."""
        holders = [
            self.updates,
            self.divisors,
            *(figure.sums for figure in (*self.terms.values(), *self.figures.values())),
        ]
        places = [(holder, key) for holder in holders for key in holder]
        values = [T.as_tensor(holder[key]) for holder, key in places]
        if self.is_bfloat16:
            values = in_float32(values, after=layer_outputs)
        for (holder, key), value in zip(places, before_grad(recomputing(values, recomputed)), strict=True):
            holder[key] = value


def _layer_outputs(result: PassResult, model_output: Any) -> list[Tensor]:
    return tensors([model_output, *(outputs for path, outputs in result.layer_outputs.items() if path)])


def _named_terms(model: Model, costs: Any, rows: Tensor) -> dict[str, Figure]:
    if not isinstance(costs, dict) or not costs:
        raise TypeError(
            f"{describe(model)}.costs must return a dict of named costs, as in {{'error': ...}}, not {costs!r}."
        )
    for name, cost in costs.items():
        refuse_crossed_rows(f"The cost {name!r}", tensors(cost))
    return {name: figures.weighted(f"The cost {name!r}", cost, rows) for name, cost in costs.items()}


def _importance(model: Model, terms: Mapping[str, Figure]) -> dict[str, Tensor]:
    if unknown := [name for name in model.cost_weights if name not in terms]:
        raise ValueError(f"cost_weights names {', '.join(unknown)}, but the costs are: {', '.join(terms)}.")
    return {name: T.as_tensor(model.cost_weights.get(name, 1.0)).astype(model.dtype) for name in terms}


def _output_stats(result: PassResult) -> dict[str, Tensor]:
    stats: dict[str, Tensor] = {}
    for path, outputs in result.layer_outputs.items():
        for output in tensors(outputs)[:1] if path else ():
            stats |= {join(path, "output_mean"): output.mean(), join(path, "output_std"): output.std()}
    return stats


class NothingToTrainError(ValueError):
    """The model can be scored, but has no params that are not frozen."""


def gather_params(model: Model, objective: Objective) -> dict[str, Shared]:
    """The params that an objective trains, by path."""
    named, frozen = model.named_params(), frozen_variables(model)
    if not named:
        raise NothingToTrainError(
            f"{describe(model)} has no params to train (its state: {', '.join(model.named_variables()) or 'none'}). "
            "Make them with add_param, or list hand-made shared variables in self.params."
        )
    if objective.params is not None:
        named = select(named, objective.params, f"The objective {objective.cost!r}")
    elif idle := [describe(layer) for layer in layers_in(model).values() if needs_build(layer)]:
        warnings.warn(f"The cost never calls {', '.join(idle)}, which will not be trained.", stacklevel=2)
    if frozen.issuperset(named.values()):
        raise NothingToTrainError(
            f"There is nothing to train: {', '.join(named)} are all frozen. Call unfreeze() on some."
        )
    trained = {path: param for path, param in named.items() if param not in frozen}
    warn_of_trained_ties(model, trained)
    return trained


@dataclass(frozen=True)
class Descent:
    """What a step of one objective does: it adds `deltas` to `params`, and updates the optimizer's own state."""

    params: dict[str, Shared]
    grads: dict[Shared, Tensor]
    deltas: dict[Shared, Tensor]
    optimizer_updates: dict[Shared, Tensor]
    turns: int
    cost: Tensor
    known: dict[Tensor, Tensor] = field(default_factory=dict)  # parts of the pass that the optimizer has at hand


def build_deltas(forward: ForwardPass, objective: Objective, params: dict[str, Shared]) -> Descent:
    model, optimizer, names = forward.task.model, objective.optimizer, cost_names(objective, forward.terms)
    cost = forward.cost(names)
    grads = _gradients(model, cost, " + ".join(map(repr, names)), params)
    if isinstance(optimizer, LBFGS):
        totals = [term.sums["total"] for term in forward.terms.values()]
        moves, own, known = step_with_extras(optimizer, params, list(grads.values()), cost, totals)
        return Descent(params, grads, moves, dict(own), objective.turns, cost, known)
    terms = [(list(grads.values()), cost, forward.divisors[names[0]])]
    if optimizer.accumulate > 1 and len(groups := _by_divisor(forward, names)) > 1:
        terms = [_term(forward, group, params) for group in groups]
    state = {
        path: (variable, forward.updates[variable])
        for path, variable in model.named_variables().items()
        if variable in forward.updates and variable not in grads and variable.dtype.startswith("float")
    }
    warn_of_live_state(optimizer, state)
    # Given only where they matter, since a subclass may override `deltas` without them.
    options: dict[str, Any] = {"other_terms": terms[1:]} if terms[1:] else {}
    options |= {"layer_state": state} if optimizer.average_state else {}
    deltas, updates = optimizer.deltas(params, terms[0][0], cost=terms[0][1], weight=terms[0][2], **options)
    if forward.is_bfloat16:
        given = [*forward.updates.values(), *tensors(terms)]
        exact = in_float32([*deltas, *(new for _, new in updates)], after=given)
        deltas, updates = exact[: len(deltas)], list(zip(dict(updates), exact[len(deltas) :], strict=True))
    return Descent(params, grads, dict(zip(grads, deltas, strict=True)), dict(updates), objective.turns, cost)


def _by_divisor(forward: ForwardPass, names: Sequence[str]) -> list[list[str]]:
    """Terms that are means over different things, such as tokens and rows, must be accumulated apart."""
    groups: dict[str, list[str]] = {}
    sources = [*forward.inputs.values(), *shared_in(list(forward.divisors.values()))]
    for name in names:
        groups.setdefault(fingerprint(sources, [forward.divisors[name]]).digest, []).append(name)
    return list(groups.values())


def _term(forward: ForwardPass, names: Sequence[str], params: dict[str, Shared]) -> tuple[list[Tensor], Tensor, Tensor]:
    cost = forward.cost(names)
    grads = pytensor.grad(cost, list(params.values()), disconnected_inputs="ignore")
    return grads, cost, forward.divisors[names[0]]


def _gradients(model: Model, cost: Tensor, name: str, params: dict[str, Shared]) -> dict[Shared, Tensor]:
    held = set(model.named_variables().values())
    if strays := [str(variable) for variable in shared_in([cost]) if is_param(variable) and variable not in held]:
        raise ValueError(
            f"The cost depends on {', '.join(strays)}, of a layer that {describe(model)} does not hold, so they "
            "would be neither trained nor saved. Keep the layer in an attribute, and freeze it if need be."
        )
    grads = pytensor.grad(cost, list(params.values()), disconnected_inputs="ignore", return_disconnected="none")
    if unreached := [path for path, grad in zip(params, grads, strict=True) if grad is None]:
        raise ValueError(
            f"The cost {name} does not depend on {', '.join(unreached)}, so they cannot be trained. "
            "Use them in the cost, freeze() them, or choose the params with objectives=."
        )
    smooth = differentiable_in(cost)
    if flat := [path for path, param in params.items() if param not in smooth]:
        raise ValueError(
            f"The cost {name} has no gradient for {', '.join(flat)}, which reach it only through whole numbers, such "
            "as an argmax. Train on a smooth cost, and pass this one in metrics=."
        )
    return dict(zip(params.values(), grads, strict=True))


def merge_updates(layer_updates: Mapping[Shared, Tensor], descent: Descent) -> dict[Shared, Tensor]:
    """The new value of each variable after a step. A param that a layer updates too gets its delta on top of that."""
    stepped = {param: layer_updates.get(param, param) + delta for param, delta in descent.deltas.items()}
    return {**layer_updates, **descent.optimizer_updates, **stepped}
