"""Applying a batch's `weights` and `mask` to the costs, metrics and layers that were written without them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pytensor.tensor as T
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.raise_op import CheckAndRaise

from framework.costs import is_over_missing_axis, under_squashing
from framework.engine import Tensor, free_inputs, is_key, rows, shared_in, with_known
from framework.layers import Call, Layer, PassResult, describe, reach, refusing_padding, tensors


class Weighed(NamedTuple):
    """One of the tensors that a cost or metric returned, as it is for repeated rows without their padding."""

    values: Tensor
    weights: Tensor | None = None
    """What each of the values counts for. None if they have nothing to do with the weights."""
    has_rows: bool = False


class BatchWeights:
    """The fields "weights" and "mask" of a symbolic batch, either of which may be missing."""

    def __init__(self, inputs: Mapping[str, Tensor], dtype: str) -> None:
        self._inputs, self._dtype = inputs, dtype
        self.mask = _without_last_ones(inputs.get("mask"))
        self.weights = _without_last_ones(inputs.get("weights"))
        if self.weights is not None:
            problem = "The field 'weights' has a weight below 0, which would reward errors. Mend it."
            self.weights = CheckAndRaise(ValueError, problem)(self.weights, ~T.any(self.weights < 0)).astype(dtype)
        self.rows = next(iter(inputs.values())).shape[0].astype(dtype)
        # Weights for single steps or entries say what to score, and leave the rows as they are.
        self._row_weights = self.weights if self.weights is not None and self.weights.ndim == 1 else None
        self.total = self.rows if self._row_weights is None else self._row_weights.sum()
        """The number of rows that the batch stands for."""

    def in_statistics(self, model: Layer, result: PassResult, layer_outputs: Sequence[Tensor]) -> PassResult:
        """The pass, with each row counted by its weight wherever the layers take a sum or a mean over the batch."""
        updates = [new for variable, new in result.updates if not is_key(variable)]
        everything = [*layer_outputs, *updates, *result.stats.values()]
        if self._row_weights is None or self._inputs["weights"] in rows.value_ancestors(everything):
            return result
        # A layer takes the number of rows for the size of its sample, which weights below 1 must not shrink.
        present = T.neq(self._row_weights, 0).sum().astype(self._dtype)
        scale = T.maximum(present / T.switch(present > 0, self.total, 1), 1)
        weighting = rows.Weighting([self._row_weights * scale], {x: [rows.Rows(0)] for x in self._inputs.values()})
        weighting.rewritten(everything)
        mixed = next(filter(None, map(weighting.mixed, [*updates, *layer_outputs])), None)
        if mixed and any(weighting.mixed(new) or new in weighting.copies for new in updates):
            raise ValueError(
                f"The statistics of {describe(model)} cannot follow the field 'weights', because rows meet in "
                f"{mixed.where}. To weigh only the cost, give the field another name, take it in a cost of your own "
                f"and pass it on as weights=. {mixed.where.origin()}"
            )
        if mixed or not weighting.copies:  # a model whose rows read one another computes what it says
            return result
        alike = {old: new for old, new in weighting.copies.items() if old.type.is_super(new.type)}
        copies = {x: weighting.copies.get(x, x) for x in everything if not weighting.mixed(x)}
        copies |= alike | dict(zip(tensors(result.output), with_known(tensors(result.output), alike), strict=True))
        weighed = result.replaced(copies)
        # A batch in which no row has any weight teaches nothing.
        weighed.updates[:] = [
            (variable, new if new is old else T.switch(present > 0, new, variable).astype(variable.dtype))
            for (variable, new), (_, old) in zip(weighed.updates, result.updates, strict=True)
        ]
        return weighed

    def padding_check(self, model: Layer, result: PassResult, given: Sequence[Tensor]) -> Tensor | None:
        """A 1 that fails on padding which the model is known to read, if it is known to read any.

        The model was `given` some of the fields, but not the mask.
        """
        mask = self.mask
        if mask is None or mask.ndim < 2:
            return None
        unchecked = one = T.ones((), self._dtype)
        remedy = (
            "so it would read the padding as data. Give the model's method an argument named mask, and pass it on. "
            "If the field marks no padding, but only what to score, name it 'weights'."
        )
        calls = result.every_call()
        for call in self._calls_without_mask(calls):
            problem = f"{describe(call.layer)} gets no mask, {remedy}"
            one = refusing_padding(one, mask, problem, but_at_the_end=bool(call.causal), over=call.arguments[0])
        # A model that has only the sequences can find their padding only by testing them, as with T.neq(x, 0).
        outputs = tensors(result.output)
        if len(given) == 1 and _has_axes_of(given[0], mask) and not any(_has_axes_of(y, mask) for y in outputs):
            tests = [x for x in ancestors(outputs) if getattr(x.type, "dtype", "") == "bool" and x.type.ndim > 1]
            if all(shared_in([test]) for test in tests) and reach(given, outputs, calls).later_steps:
                problem = f"{describe(model)} takes no mask, {remedy}"
                one = refusing_padding(one, mask, problem, but_at_the_end=False, over=given[0])
        return None if one is unchecked else one

    def forgotten_mask_check(
        self, result: PassResult, sequences: Tensor, terms: Mapping[str, Any], layer_outputs: Sequence[Tensor]
    ) -> Tensor | None:
        """As `padding_check`, for a model that takes the mask and leaves it out of a layer or of one of its `terms`.

        Only what is made from its first argument, the `sequences`, is checked: any other may be padded otherwise.
        """
        mask = self.mask
        if mask is None or mask.ndim < 2:
            return None

        def has_its_steps(x: Tensor) -> bool:
            return self._is_padded(x) and free_inputs([x]) - {self._inputs["mask"]} == {sequences}

        unchecked = one = T.ones((), self._dtype)
        remedy = "so it would read the padding as data. Pass it mask=mask or, if that is meant, mask=T.ones_like(mask)."
        for call in self._calls_without_mask(result.every_call()):
            if has_its_steps(x := call.arguments[0]):
                problem = f"{describe(call.layer)} gets no mask, {remedy}"
                one = refusing_padding(one, mask, problem, but_at_the_end=bool(call.causal), over=x)
        masks = {field for name, field in self._inputs.items() if "mask" in name}
        for name, term in terms.items():
            read = rows.value_ancestors(tensors(term), layer_outputs)
            if isinstance(term, tuple) or not masks.isdisjoint(read):
                continue
            problem = (
                f"The cost {name!r} leaves out the mask, so it would score the padding. Give a built-in cost "
                "mask=mask, or return (values, mask). If it is meant to, return (values, T.ones_like(mask))."
            )
            for x in filter(has_its_steps, (x for x in layer_outputs if x in read)):
                one = refusing_padding(one, mask, problem, but_at_the_end=False, over=x)
        return None if one is unchecked else one

    def _calls_without_mask(self, calls: Sequence[Call]) -> Iterator[Call]:
        """The calls in which a layer that says that it reads other steps gets padded sequences, and no mask."""
        for call in calls:
            reads_other_steps = call.causal is not None and not call.step_by_step
            has_a_mask = any(_has_axes_of(other, self.mask) for other in call.arguments[1:])
            if reads_other_steps and not has_a_mask and call.arguments and self._is_padded(call.arguments[0]):
                yield call

    def _is_padded(self, x: Tensor) -> bool:
        """Whether a layer's input has the mask's steps. Inside a loop it comes from placeholders, and has not."""
        sources = free_inputs([x])
        is_from_fields = bool(sources) and sources <= set(self._inputs.values())
        return is_from_fields and _has_axes_of(x, self.mask) and x.ndim > self.mask.ndim

    def are_steps_scored(self, name: str, y: Tensor, output: Any) -> bool:
        """Whether a cost has a target for each step. A classifier of whole sequences has not."""
        if self.mask is None or not _has_axes_of(y, self.mask):
            return False
        is_entrywise = isinstance(output, Tensor) and y.ndim == output.ndim
        return not (is_entrywise and is_over_missing_axis(name, self.mask, output))

    def applied(
        self, name: str, values: Sequence[Tensor], model_outputs: Sequence[Tensor], *, mask: bool, weights: bool
    ) -> list[Weighed]:
        """Apply the mask and the weights to what a cost or metric returned, or refuse.

        Args:
            name: The cost's name, for errors.
            values: The tensors that it returned.
            model_outputs: Where the model ends and the cost begins.
            mask: Whether to apply the mask. A cost that names it does so itself.
            weights: Likewise for the weights.
        """
        used_mask, used_weights = self.mask if mask else None, self.weights if weights else None
        factors = [factor.astype(self._dtype) for factor in (used_mask, used_weights) if factor is not None]
        if not factors:
            return [Weighed(value) for value in values]
        levels = _by_level(factors)
        weighting = rows.Weighting(levels, self._sources(values, model_outputs, levels[-1]), hides_uncounted=True)
        results = weighting.rewritten(values)
        for value in values:
            if (obstacle := weighting.obstacle(value)) is None:
                continue
            if used_weights is not None and obstacle.level < used_weights.ndim:
                raise ValueError(
                    f"{name} cannot follow the field 'weights', because rows meet in {obstacle.where}. Give it an "
                    f"argument named weights, and apply them there. {obstacle.where.origin()}"
                )
            problem = f"{name} would score the padding, in {obstacle.where}. Give it an argument named mask."
            without_mask = self.applied(name, values, model_outputs, mask=False, weights=weights)
            return refusing_padding(without_mask, used_mask, problem, but_at_the_end=False)
        if used_mask is not None and any(weighting.is_ordered(value, 1) for value in values):
            problem = f"{name} depends on each step's place. Put the padding at the end, or give it a mask argument."
            results = refusing_padding(results, used_mask, problem, but_at_the_end=True)
        return [self._weighed(weighting, *pair, levels[0]) for pair in zip(values, results, strict=True)]

    def _weighed(self, weighting: rows.Weighting, old: Tensor, new: Tensor, row_weights: Tensor) -> Weighed:
        if weighting.has_entries(old):
            return Weighed(new, weighting.weights_of(old), has_rows=True)
        if old not in weighting.copies:
            return Weighed(new)
        # A mean counts for all that it is the mean of. A sum has its weights inside it already.
        if (behind := weighting.weight_behind(old)) is not None:
            return Weighed(new, behind)
        has_weight = T.any(row_weights)
        has_weight.tag.is_presence = True  # it does not grow with the weights, so `MeanWeights` must not scale it
        return Weighed(new, self.rows * has_weight)

    def _sources(
        self, values: Sequence[Tensor], model_outputs: Sequence[Tensor], deepest: Tensor
    ) -> dict[Variable, list[rows.Fact]]:
        """What a cost reads of the data and of the model, with the axes that each has in common with the weights."""
        # The cost is taken to begin before a last softmax, so that a logarithm of that can still be stabilised.
        ends = [under_squashing(output) for output in model_outputs]
        before = {*ancestors(ends), *self._inputs.values()}
        read = [x for node in toposort(values, blockers=before) for x in node.inputs]
        sources = [x for x in dict.fromkeys([*read, *values]) if x in before]
        batch = rows.Walk(dict.fromkeys(self._inputs.values(), rows.Rows(0)))
        found: dict[Variable, list[rows.Fact]] = {}
        for x, fact in zip(sources, batch.follow(sources), strict=True):
            if isinstance(fact, rows.Mixed) and x.type.shape[:1] == (None,):
                fact = rows.Rows(0)  # however the model has made them, these are the rows that it scores
            # A hidden layer's features are not steps, even if there happen to be as many.
            may_have_steps = fact == rows.Rows(0) and (x.ndim > deepest.ndim or x.owner is None or x in ends[:1])
            has_steps = may_have_steps and _has_axes_of(x, deepest)
            found[x] = [fact, *(rows.Rows(level) if has_steps else None for level in range(1, deepest.ndim))]
        return found


def _without_last_ones(x: Tensor | None) -> Any:
    while x is not None and x.ndim > 1 and x.type.shape[-1] == 1:
        x = x[..., 0]
    return x


def _has_axes_of(x: Tensor, mask: Tensor) -> bool:
    """Whether `x` begins with the axes of `mask`. A known size is not that of sequences whose length varies."""
    pairs = zip(x.type.shape[1:], mask.type.shape[1:], strict=False)
    return bool(x.ndim >= mask.ndim) and all(own in (None, size) for own, size in pairs)


def _by_level(factors: Sequence[Tensor]) -> list[Tensor]:
    """A mask and weights as one factor for each leading axis: the rows', the steps', and so on."""
    deepest = max(factors, key=lambda factor: factor.ndim)
    levels = []
    for ndim in range(1, deepest.ndim + 1):
        counted = T.any(deepest, axis=tuple(range(ndim, deepest.ndim)))
        # A line of pixels that is all padding is padding too.
        level = (T.ones_like(counted) if ndim == 1 else counted).astype(deepest.dtype)
        for factor in factors:
            if factor.ndim == ndim:
                level = T.switch(T.eq(level, 0), 0, level * factor)
        levels.append(level)
    return levels
