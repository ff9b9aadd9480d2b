"""The parts of `Trainer.setup()`: from the model's forward pass to the updates of one step."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytensor

from framework._support.selection import select
from framework.datasets import Dataset, Field
from framework.engine import Shared, Tensor, fingerprint, in_float32, shared_in
from framework.layers import (
    describe,
    frozen_variables,
    is_param,
    layers_in,
    needs_build,
    tensors,
)
from framework.model import ForwardPass, MeanWeights, Model
from framework.optimizers import LBFGS, step_with_extras
from framework.trainers.objective import Objective, cost_names
from framework.trainers.pitfalls import differentiable_in, warn_of_live_state


class Task(NamedTuple):
    """The settings of a Trainer that its graphs depend on."""

    model: Model
    cost: Callable[..., Any] | None
    metrics: tuple[Any, ...]
    layer_stats: bool
    sample_weights: MeanWeights
    precision: str | None


class BatchType(NamedTuple):
    """What a graph is built for: the type of each field, and the static arrays, by name."""

    fields: tuple[tuple[str, Field], ...]
    static: tuple[tuple[str, Shared], ...]

    @classmethod
    def of(cls, dataset: Dataset) -> "BatchType":
        return cls(tuple(dataset.fields.items()), tuple(dataset.static.items()))


def forward_pass(task: Task, batch_type: BatchType, *, training: bool) -> ForwardPass:
    return ForwardPass(
        task.model,
        dict(batch_type.fields),
        dict(batch_type.static),
        training=training,
        cost=task.cost,
        metrics=task.metrics,
        layer_stats=task.layer_stats,
        precision=task.precision,
        mean_weights=task.sample_weights,
    )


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
    return {path: param for path, param in named.items() if param not in frozen}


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
    model, optimizer, names = forward.model, objective.optimizer, cost_names(objective, forward.terms)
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
