"""A model's pass over a symbolic batch, with its costs, metrics and stats."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pytensor.tensor as T

from framework.costs import name_of, refuse_crossed_rows
from framework.datasets import Field
from framework.engine import (
    Block,
    Shared,
    Tensor,
    before_grad,
    deferred_rewrite,
    deferring,
    gains_from_bfloat16,
    recomputing,
    rounding_only_weights,
    rows,
)
from framework.layers import (
    PassResult,
    describe,
    join,
    map_tensors,
    params_in,
    refuse_missing_mask,
    tensors,
    trace_method,
)
from framework.model import figures
from framework.model.batch_weights import BatchWeights
from framework.model.fields import chosen, named_by, symbolic_batch
from framework.model.figures import Figure
from framework.model.mean_weights import MeanWeights
from framework.model.model import Model, trained_method


class ForwardPass:
    """One pass over a symbolic batch: the terms of its cost, its figures, and the layers' own updates.

    Args:
        model: Its `costs` is run if it has its own, and else its `forward`.
        fields: The type of each field of a batch, by name.
        static: The arrays that every batch gets whole, by name.
        training: Whether to build the training graph or the testing one.
        cost: The function that scores the output of `forward`.
        metrics: Further functions that do so.
        layer_stats: Whether training reports the mean and the spread of each layer's output.
        precision: "bfloat16" to train in that, or None.
        mean_weights: The means of the training data's weights. Without them, a step divides by its own batch's.
        is_outlined: Whether to leave the rewriting until a graph of the results is `expanded`.
    """

    inputs: dict[str, Tensor]
    """The variable that stands for each field."""
    rows: Tensor
    """The number of rows, as a float."""
    terms: dict[str, Figure]
    """The parts of the cost."""
    divisors: dict[str, Tensor]
    """What a step divides each term's total by."""
    figures: dict[str, Figure]
    """All that the history gets: the cost, its terms, the metrics and the stats."""
    updates: dict[Shared, Tensor]
    """The new values that the layers give their own variables."""
    written: dict[str, list[Tensor]]
    """The sums of each figure before any rewriting, which are the same in every precision."""
    written_updates: dict[Shared, Tensor]
    """Likewise the updates."""

    def __init__(
        self,
        model: Model,
        fields: Mapping[str, Field],
        static: Mapping[str, Shared],
        *,
        training: bool,
        cost: Callable[..., Any] | None = None,
        metrics: Sequence[Any] = (),
        layer_stats: bool = False,
        precision: str | None = None,
        mean_weights: MeanWeights | None = None,
        is_outlined: bool = False,
    ) -> None:
        self.model = model
        self.layer_stats = layer_stats
        self.is_outlined = is_outlined
        self.is_bfloat16 = training and precision == "bfloat16" and gains_from_bfloat16()
        self.inputs = symbolic_batch(fields)
        self._batch = BatchWeights(self.inputs, model.dtype)
        self._fields = self.inputs | dict(static)
        self.rows = self._batch.rows

        method = trained_method(model)
        result = self._trace(method, training)
        if method == "costs":
            self.terms = self._named_terms(result)
            # Metrics get a pass of their own, whose updates are dropped, so that none is made twice.
            output = self._trace("forward", training).output if metrics else None
        else:
            output = result.output
            self.terms = {} if cost is None else {"cost": figures.scored(cost, self._fields, output, self._batch)}
        self.updates = dict(result.updates)
        self._refuse_unmasked_padding(result, method)
        self._importance = _importance(model, self.terms)

        self.figures = {}
        if self.terms:
            self._add("cost", figures.weighted_sum(self.terms, self._importance))
        if list(self.terms) != ["cost"]:
            for name, term in self.terms.items():
                self._add(name, term._replace(higher_is_better=False))
        for metric in metrics:
            self._add(name_of(metric), figures.scored(metric, self._fields, output, self._batch))
        stats = dict(result.stats)
        if layer_stats and training:
            stats |= _output_stats(result)
        for name, value in stats.items():
            self._add(name, Figure.mean(value * self._batch.total, self._batch.total))
        _refuse_misnamed_fields(model, self._fields, self.inputs, [cost, *metrics])
        self.written = {name: list(figure.sums.values()) for name, figure in self.figures.items()}
        self.written_updates = dict(self.updates)

        self.divisors = {name: term.sums["weight"] for name, term in self.terms.items()}
        if training and mean_weights is not None:
            self.divisors = {name: mean_weights.expected(x, self.inputs) for name, x in self.divisors.items()}
        self._rewrite(result.recomputed if training else (), _layer_outputs(result, output))

    def cost(self, names: Sequence[str]) -> Tensor:
        """The batch's value of the sum of these terms. A batch with no weight in a term adds nothing to it."""
        parts = []
        for name in names:
            total, weight = self.terms[name].sums["total"], self.divisors[name]
            parts.append(self._importance[name] * total / T.switch(T.eq(weight, 0), 1, weight))
        return sum(parts[1:], parts[0]) if parts else T.zeros_like(self.rows)

    def _trace(self, method: str, training: bool) -> PassResult:
        given = chosen(getattr(self.model, method), self._fields)
        if not training:  # training is what decides whether the model needs a mask
            refuse_missing_mask(self.model, method, (), given)
        result = trace_method(self.model, method, (), given, training=training, learning=training)
        layer_outputs = _layer_outputs(result, result.output if method == "forward" else None)
        return self._batch.in_statistics(self.model, result, layer_outputs)

    def _named_terms(self, result: PassResult) -> dict[str, Figure]:
        """What `Model.costs` returned. Any mask or weights that it leaves out are applied for it."""
        if not isinstance(result.output, dict) or not result.output:
            raise TypeError(
                f"{describe(self.model)}.costs must return a dict of named costs, as in {{'error': ...}}, "
                f"not {result.output!r}."
            )
        layer_outputs = _layer_outputs(result, None)
        needs_mask = "mask" not in chosen(self.model.costs, self._fields)
        terms = {}
        for name, term in result.output.items():
            title = f"The cost {name!r}"
            refuse_crossed_rows(title, tensors(term))
            needs_weights = self.inputs.get("weights") not in rows.value_ancestors(tensors(term), layer_outputs)
            terms[name] = figures.weighted_mean(
                title, term, self._batch, layer_outputs, mask=needs_mask, weights=needs_weights
            )
        return terms

    def _refuse_unmasked_padding(self, result: PassResult, method: str) -> None:
        """Make the cost and the updates fail on a batch whose padding the model is known to read."""
        given = chosen(getattr(self.model, method), self._fields)
        if "mask" in given:
            first = next(iter(given.values()))
            terms = result.output if method == "costs" else {}
            check = self._batch.forgotten_mask_check(result, first, terms, _layer_outputs(result, None))
        else:
            check = self._batch.padding_check(self.model, result, list(given.values()))
        if check is None:
            return
        for term in self.terms.values():
            term.sums["total"] = term.sums["total"] * check
        if not self.terms:
            self.updates = {variable: new * check.astype(new.dtype) for variable, new in self.updates.items()}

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
            # The blocks name variables of the graph, so they are replaced along with it.
            old = tensors([values, list(recomputed)])
            new = rounding_only_weights(old, layer_outputs, params_in(self.model).values(), self._fields.values())
            values, recomputed = map_tensors(dict(zip(old, new, strict=True)).get, [values, list(recomputed)])
        with deferring(self.is_outlined):
            values = deferred_rewrite(before_grad, recomputing(values, recomputed))
        for (holder, key), value in zip(places, values, strict=True):
            holder[key] = value


def _layer_outputs(result: PassResult, model_output: Any) -> list[Tensor]:
    return tensors([model_output, *(outputs for path, outputs in result.layer_outputs.items() if path)])


def _importance(model: Model, terms: Mapping[str, Figure]) -> dict[str, Tensor]:
    if unknown := [name for name in model.cost_weights if name not in terms]:
        raise ValueError(f"cost_weights names {', '.join(unknown)}, but the costs are: {', '.join(terms)}.")
    return {name: T.as_tensor(model.cost_weights.get(name, 1.0)).astype(model.dtype) for name in terms}


def _output_stats(result: PassResult) -> dict[str, Tensor]:
    stats: dict[str, Tensor] = {}
    for path, outputs in result.layer_outputs.items():
        if path and tensors(outputs):
            first = tensors(outputs)[0]
            stats[join(path, "output_mean")] = first.mean()
            stats[join(path, "output_std")] = first.std()
    return stats


def _refuse_misnamed_fields(
    model: Model, batch: Mapping[str, Tensor], fields: Collection[str], scorers: Sequence[Any]
) -> None:
    """A field such as "sample_weight" or "attention_mask" that nothing reads would be ignored in silence."""
    read = {"mask", "weights", *named_by(getattr(model, trained_method(model)), fields)}
    if type(model).forward is not Model.forward:
        read.update(named_by(model.forward, fields))
    for scorer in filter(None, scorers):
        read.update(figures.fields_taken_by(scorer, batch))
    for name in fields:
        if name not in read and re.search("weight|mask", name):
            raise ValueError(
                f"Neither the model nor a cost names the field {name!r}, so it would have no effect. The built-in "
                "layers and costs take 'mask' and 'weights': rename the field, or leave it out of the dataset."
            )
