"""The calls of `Trainer.setup()`: from the model's forward pass to the updates of one step."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk

from framework._support.notices import warn
from framework._support.selection import select
from framework.datasets import Dataset, Field, Window, check_schema, updated
from framework.engine import (
    Shared,
    Tensor,
    check_once,
    deferred,
    deferring,
    expanded,
    fingerprint,
    in_float32,
    resident,
    shared_in,
)
from framework.errors import HousekeepingWarning
from framework.layers import BatchNorm, describe, frozen_variables, is_param, layers_in, needs_build, variables_in
from framework.model import Figure, ForwardPass, MeanWeights, Model, as_rows, fit_layers, trained_method
from framework.optimizers import Change, Evaluation, Groups, Term, can_outline
from framework.trainers.objective import Objective, cost_names
from framework.trainers.settings import Recipe


class BatchType(NamedTuple):
    """What a graph is built for: the type of each field, and the static arrays, by name."""

    fields: tuple[tuple[str, Field], ...]
    static: tuple[tuple[str, Shared], ...]

    @classmethod
    def of(cls, dataset: Dataset) -> "BatchType":
        return cls(tuple(dataset.fields.items()), tuple(dataset.static.items()))


def given_batch(train: Dataset, arrays: Sequence[Any], named: Mapping[str, Any]) -> tuple[BatchType, Window]:
    """The arguments of `Trainer.training` or `.testing`, as a window of one batch."""
    known = train.fields
    unnamed = [name for name in known if name not in named]
    if len(arrays) > len(unnamed) or not named.keys() <= known.keys() or not (arrays or named):
        raise TypeError(f"A batch has fields {', '.join(known)}, not {len(arrays)} arrays and {list(named)}.")
    given = {**dict(zip(unnamed, arrays, strict=False)), **named}
    data = {name: np.asarray(as_rows(given[name], name)) for name in known if name in given}
    types = tuple((name, Field(_dtype_name(array.dtype), array.shape[1:])) for name, array in data.items())
    return BatchType(types, tuple(train.static.items())), train.window_of(data)


@functools.cache
def _dtype_name(dtype: np.dtype) -> str:
    """NumPy works it out afresh each time, in a tenth of the time of a small step."""
    return dtype.name


class Step(NamedTuple):
    """One kind of training step. The objectives take turns, each with a step of its own."""

    evaluation: Evaluation  # what the optimizer was given
    change: Change  # what it made of that
    updates: dict[Shared, Tensor]  # the new value of every variable that the step changes
    turns: int


class NothingToTrainError(ValueError):
    """The model can be scored, but has no params that are not frozen."""


def prepare(model: Model, train: Dataset) -> MeanWeights:
    """Give the model the data's schema and fit its preparation layers. Returns the means of the sample weights."""
    check_schema(train.schema, model.schema, "The data for this model (set model.schema = None to allow it)")
    model.schema = updated(model.schema, train.schema)
    mean_weights = MeanWeights()
    mean_weights.measure(train)
    fit_layers(model, trained_method(model), train)
    return mean_weights


def forward_pass(recipe: Recipe, batch: BatchType, mean_weights: MeanWeights, *, training: bool) -> ForwardPass:
    return ForwardPass(
        recipe.model,
        dict(batch.fields),
        dict(batch.static),
        training=training,
        cost=recipe.cost,
        metrics=recipe.metrics,
        layer_stats=recipe.layer_stats,
        precision=recipe.precision,
        mean_weights=mean_weights,
        is_outlined=not training or all(map(can_outline, recipe.optimizers())),
    )


def gather_params(model: Model, objective: Objective) -> dict[str, Shared]:
    """The params that an objective trains, by path."""
    params = model.named_params()
    if not params:
        raise NothingToTrainError(
            f"{describe(model)} has no params to train (its state: {', '.join(model.named_variables()) or 'none'}). "
            "Make them with add_param, or list hand-made shared variables in self.params."
        )
    if objective.params is not None:
        params = select(params, objective.params, f"The objective {objective.cost!r}")
    elif unbuilt := [describe(layer) for layer in layers_in(model).values() if needs_build(layer)]:
        warn(f"The cost never calls {', '.join(unbuilt)}, which is left unbuilt.", HousekeepingWarning)
    frozen = frozen_variables(model)
    if frozen.issuperset(params.values()):
        raise NothingToTrainError(
            f"There is nothing to train: {', '.join(params)} are all frozen. Call unfreeze() on some."
        )
    return {path: param for path, param in params.items() if param not in frozen}


def build_deltas(forward: ForwardPass, objective: Objective, params: dict[str, Shared]) -> tuple[Evaluation, Change]:
    """Differentiate the objective's cost, and ask its optimizer what to add to each param.

    Where it can, this builds only an outline of both, which the engine fills in if it has no program for the step.
    """
    names = cost_names(objective, forward.terms)
    cost = forward.cost(names)
    _refuse_strays(forward.model, cost)
    known_as = fingerprint(list(params.values()), [cost], with_types=True)
    is_outlined = forward.is_outlined and known_as.is_exact

    def differentiate(cost: Tensor, *variables: Shared) -> list[Tensor]:
        return _gradients(cost, " + ".join(map(repr, names)), dict(zip(params, variables, strict=True)))

    with deferring(is_outlined):
        gradients = deferred("gradient", differentiate, [cost, *params.values()], like=list(params.values()))
    if is_outlined:  # so that a cost with no gradient is refused now
        check_once(known_as.digest, lambda: expanded(gradients))
    grads = dict(zip(params.values(), gradients, strict=True))
    terms = [Term(grads, cost, forward.divisors[names[0]])]
    accumulates = any(optimizer.accumulate > 1 for optimizer in objective.optimizers)
    if accumulates and len(groups := _grouped_by_divisor(forward, names)) > 1:
        terms = [_term(forward, group, params) for group in groups]
    evaluation = Evaluation(
        params,
        grads,
        cost,
        terms=terms,
        layer_state=_layer_state(forward, params),
        reported=[term.sums["total"] for term in forward.terms.values()],
        is_repeated=resident(pytensor.shared(False, name="is_repeated")),
    )
    with deferring(is_outlined):
        change = Groups.of(objective.optimizer).change(evaluation, forward.model.named_params())
    if forward.is_bfloat16:
        change = _in_float32(change, evaluation)
    return evaluation, change


def merge_updates(layer_updates: Mapping[Shared, Tensor], change: Change) -> dict[Shared, Tensor]:
    """The new value of each variable after a step. A param that a layer updates too gets its delta on top of that."""
    stepped = {param: layer_updates.get(param, param) + delta for param, delta in change.deltas.items()}
    return {**layer_updates, **change.state, **stepped}


def step_by_updates(forward: ForwardPass) -> Step:
    """The step of a model with no cost, whose layers' updates are all that trains it."""
    model = forward.model
    # Noise and the statistics of batch normalization change at each step too, but nothing is learned by them.
    norms = [layer for layer in layers_in(model).values() if isinstance(layer, BatchNorm)]
    statistics = {variable for layer in norms for variable in variables_in(layer).values()}
    if not (set(variables_in(model).values()) - statistics).intersection(forward.updates):
        raise ValueError(
            f"Pass cost=, such as framework.costs.mse, or give {describe(model)} a costs method. Without a cost, only "
            "updates can train it, and no layer of it that is not frozen learns by them."
        )
    frozen = frozen_variables(model)
    params = {path: param for path, param in model.named_params().items() if param not in frozen}
    if idle := [path for path, param in params.items() if param not in forward.updates]:
        raise ValueError(
            f"With no cost, nothing would train {', '.join(idle)}. Pass cost=, or freeze() them if that is meant."
        )
    deltas = {param: forward.updates[param] - param for param in params.values()}
    return Step(Evaluation(params, {}, None), Change(deltas), dict(forward.updates), turns=1)


def size_figures(params: Mapping[str, Shared], step: Step, rows: Tensor) -> dict[str, Figure]:
    """For `layer_stats`: the root mean square of each param, and of its gradient in the steps that have one."""
    grads = step.evaluation.grads
    figures = {}
    for path, param in params.items():
        figures[f"{path}.rms"] = Figure.mean(T.sqrt(T.mean(param**2)) * rows, rows)
        if param in grads:
            figures[f"{path}.grad_rms"] = Figure.mean(T.sqrt(T.mean(grads[param] ** 2)) * rows, rows)
        elif grads:  # another objective trains it
            figures[f"{path}.grad_rms"] = Figure.mean(rows * 0, rows * 0)
    return figures


def differentiable_in(cost: Tensor) -> set[Variable]:
    """The variables that reach `cost` through floats alone. Past an argmax or a comparison, the gradient is zero."""

    def smooth_inputs(variable: Variable) -> list[Variable] | None:
        is_discrete = getattr(variable.type, "dtype", "").startswith(("int", "uint", "bool"))
        return None if is_discrete or variable.owner is None else variable.owner.inputs

    return set(walk([cost], smooth_inputs))


def _refuse_strays(model: Model, cost: Tensor) -> None:
    held = set(model.named_variables().values())
    if strays := [str(variable) for variable in shared_in([cost]) if is_param(variable) and variable not in held]:
        raise ValueError(
            f"The cost depends on {', '.join(strays)}, of a layer that {describe(model)} does not hold, so they "
            "would be neither trained nor saved. Keep the layer in an attribute, and freeze it if need be."
        )


def _gradients(cost: Tensor, name: str, params: dict[str, Shared]) -> list[Tensor]:
    (cost,) = expanded([cost])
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
    return list(_by_param(params, grads).values())


def _by_param(params: dict[str, Shared], grads: Sequence[Tensor]) -> dict[Shared, Tensor]:
    return {param: T.cast(grad, param.dtype) for param, grad in zip(params.values(), grads, strict=True)}


def _grouped_by_divisor(forward: ForwardPass, names: Sequence[str]) -> list[list[str]]:
    """Terms that are means over different things, such as tokens and rows, must be accumulated apart."""
    sources = [*forward.inputs.values(), *shared_in(list(forward.divisors.values()))]
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(fingerprint(sources, expanded([forward.divisors[name]])).digest, []).append(name)
    return list(groups.values())


def _term(forward: ForwardPass, names: Sequence[str], params: dict[str, Shared]) -> Term:
    (cost,) = expanded([forward.cost(names)])
    grads = pytensor.grad(cost, list(params.values()), disconnected_inputs="ignore")
    return Term(_by_param(params, grads), cost, forward.divisors[names[0]])


def _layer_state(forward: ForwardPass, params: dict[str, Shared]) -> dict[str, tuple[Shared, Tensor]]:
    """The floats that the layers update, other than these params, with their new values."""
    return {
        path: (variable, forward.updates[variable])
        for path, variable in forward.model.named_variables().items()
        if variable in forward.updates and path not in params and variable.dtype.startswith("float")
    }


def _in_float32(change: Change, evaluation: Evaluation) -> Change:
    """The same change, in which a product that the optimizer's rule makes is not rounded to bfloat16."""
    given = [evaluation.cost, *evaluation.grads.values(), *(value for _, value in evaluation.layer_state.values())]
    for term in evaluation.terms:
        given += [*term.grads.values(), term.cost, term.weight]
    exact = iter(in_float32([*change.deltas.values(), *change.state.values()], after=given))
    deltas = {param: next(exact) for param in change.deltas}
    state = {variable: next(exact) for variable in change.state}
    return Change(deltas, state)
