"""The graphs of a training or testing step, from the model's pass to the optimizers' updates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytensor
import pytensor.tensor as T

from framework.engine.compile.graph import shared_in
from framework.engine.compile.rewrites import before_grad
from framework.engine.types import Shared, Tensor
from framework.layers.core.passes import tensors
from framework.layers.core.tree import describe, is_param, join
from framework.model import Model, fields
from framework.trainers import figures
from framework.trainers.figures import Figure
from framework.trainers.objective import Objective, cost_names, trained_params
from framework.trainers.pitfalls import differentiable_in, refuse_crossed_rows


@dataclass(frozen=True)
class Task:
    """What a step computes."""

    model: Model
    cost: Any
    metrics: tuple[Any, ...]
    objectives: tuple[Objective, ...]
    layer_stats: bool


class Forward:
    """One pass over a symbolic batch: its costs, figures and the layers' own updates."""

    def __init__(self, task: Task, batch: Mapping[str, Tensor], training: bool) -> None:
        model, dtype = task.model, task.model.dtype
        method = "costs" if task.cost is None else "forward"
        given = fields.chosen(getattr(model, method), batch)
        record, walk = model._trace(method, (), given, training=training, learning=training)
        self.rows = (
            next(x for x in (*given.values(), *batch.values()) if not isinstance(x, Shared)).shape[0].astype(dtype)
        )
        self.updates = dict(record.updates)
        output = record.output
        if task.cost is None:
            self.terms = _named_terms(model, output, self.rows)
            if task.metrics:  # from a pass of their own, whose updates are dropped, so that none is made twice
                output = model._trace(
                    "forward", (), fields.chosen(model.forward, batch), training=training, learning=training
                )[0].output
        else:
            self.terms = {"cost": figures.scored(task.cost, batch, output, self.rows, dtype)}
        self.importance = _importance(model, self.terms)
        self.figures: dict[str, Figure] = {"cost": self._sum_of_terms()}
        for name, term in self.terms.items() if list(self.terms) != ["cost"] else ():
            self.add(name, term)
        for metric in task.metrics:
            self.add(figures.name_of(metric), figures.scored(metric, batch, output, self.rows, dtype))
        for name, value in record.stats.items():
            self.add_stat(name, value)
        for path, outputs in walk.outputs.items() if task.layer_stats and training else ():
            if path and (found := tensors(outputs)):
                self.add_stat(join(path, "output_mean"), found[0].mean())
                self.add_stat(join(path, "output_std"), found[0].std())

    def add(self, name: str, figure: Figure) -> None:
        if name in self.figures:
            raise ValueError(
                f"Two of the costs, metrics and stats are named {name!r}. Rename one, or set its __name__."
            )
        self.figures[name] = figure

    def add_stat(self, name: str, value: Tensor) -> None:
        self.add(name, figures.mean(value * self.rows, self.rows))

    def cost(self, names: Sequence[str]) -> Tensor:
        """The batch's value of the sum of these terms. A batch with no weight in a term adds nothing to it."""
        parts = []
        for name in names:
            total, weight = self.terms[name].sums.values()
            parts.append(self.importance[name] * total / T.switch(T.eq(weight, 0), 1, weight))
        return sum(parts[1:], parts[0])

    def _sum_of_terms(self) -> Figure:
        names = list(self.terms)
        sums = {f"total {name}": self.importance[name] * term.sums["total"] for name, term in self.terms.items()}
        sums |= {f"weight {name}": term.sums["weight"] for name, term in self.terms.items()}

        def finish(added: Mapping[str, Any]) -> float:
            parts = [added[f"total {name}"] / added[f"weight {name}"] for name in names if added[f"weight {name}"]]
            return float(sum(parts)) if parts else float("nan")

        return Figure(sums, finish)


def _named_terms(model: Model, costs: Any, rows: Tensor) -> dict[str, Figure]:
    if not isinstance(costs, dict) or not costs:
        raise TypeError(
            f"{describe(model)}.costs must return a dict of named costs, as in {{'error': ...}}, not {costs!r}."
        )
    for name, cost in costs.items():
        refuse_crossed_rows(f"The cost {name!r}", tensors(cost))
    return {name: figures.weighted(f"The cost {name!r}", cost, rows, model.dtype) for name, cost in costs.items()}


def _importance(model: Model, terms: Mapping[str, Figure]) -> dict[str, Tensor]:
    if unknown := [name for name in model.cost_weights if name not in terms]:
        raise ValueError(f"cost_weights names {', '.join(unknown)}, but the costs are: {', '.join(terms)}.")
    return {name: T.as_tensor(model.cost_weights.get(name, 1.0)).astype(model.dtype) for name in terms}


class Descent:
    """One objective's part of a training step: its params, their gradients and deltas, and the optimizer's updates."""

    def __init__(self, model: Model, objective: Objective, forward: Forward) -> None:
        names = cost_names(objective, forward.terms)
        cost = forward.cost(names)
        self.params = trained_params(objective, model)
        held = set(model.named_variables().values())
        if strays := [str(variable) for variable in shared_in([cost]) if is_param(variable) and variable not in held]:
            raise ValueError(
                f"The cost depends on {', '.join(strays)}, of a layer that {describe(model)} does not hold, so they "
                "would be neither trained nor saved. Keep the layer in an attribute, and freeze it if need be."
            )
        grads = pytensor.grad(
            cost, list(self.params.values()), disconnected_inputs="ignore", return_disconnected="none"
        )
        self.grads = dict(zip(self.params, grads, strict=True))
        if unreached := [path for path, grad in self.grads.items() if grad is None]:
            raise ValueError(
                f"The cost {' + '.join(map(repr, names))} does not depend on {', '.join(unreached)}, so they cannot be "
                "trained. Use them in the cost, freeze() them, or choose the params with objectives=."
            )
        smooth = differentiable_in(cost)
        if flat := [path for path, param in self.params.items() if param not in smooth]:
            raise ValueError(
                f"The cost {' + '.join(map(repr, names))} has no gradient for {', '.join(flat)}, which reach it only "
                "through whole numbers, such as an argmax. Train on a smooth cost, and pass this one in metrics=."
            )
        weight = forward.terms[names[0]].sums["weight"]
        deltas, state = objective.optimizer.deltas(self.params, grads, cost=cost, weight=weight)
        self.deltas = dict(zip(self.params.values(), deltas, strict=True))
        self.updates: dict[Shared, Tensor] = forward.updates | dict(state)
        for param, delta in self.deltas.items():
            self.updates[param] = forward.updates.get(param, param) + delta


def in_cheaper_form(forward: Forward) -> None:
    """Apply the engine's early rewrites to everything of the pass at once, so that nothing is computed twice."""
    places = [forward.updates, *(figure.sums for figure in (*forward.terms.values(), *forward.figures.values()))]
    entries = [(place, key, T.as_tensor(value)) for place in places for key, value in place.items()]
    for (place, key, _), value in zip(entries, before_grad([entry[2] for entry in entries]), strict=True):
        place[key] = value
