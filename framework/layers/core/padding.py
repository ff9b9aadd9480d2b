"""Refusing padding that reaches a result through a user's own maths, in a layer that was given the mask.

Only what is certain is refused. Maths that reads the mask may undo later what it has let in, as a softmax that is
masked and scaled again does, so less can be known of it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pytensor.tensor as T
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort
from pytensor.scalar import TrueDiv
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Max, Sum
from pytensor.tensor.special import Softmax

from framework.engine import Tensor, free_inputs, rows
from framework.layers.core.nests import tensors
from framework.layers.core.passes import Call, Pass
from framework.layers.core.steps import refusing_padding

_STEPS = rows.Rows(1)
_IF_MEANT = "If the mask marks no padding, give it another name."


def refusing_own_padding(active: Pass, name: str, arguments: Any, mask: Any, y: Any) -> Any:
    """The present call's output `y`, which fails on padding that it depends on. Its first argument has the steps."""
    x, *others = [tensor for tensor in tensors(arguments) if tensor is not mask] or [None]
    if x is None or not isinstance(mask, Tensor) or mask.ndim != 2 or not _has_steps(x, mask):
        return y
    own = _OwnMaths(x, mask, others, y, active.inner_calls())
    if own.divides_by_the_length():
        problem = (
            f"{name} divides by the padded length, as x.mean(axis=1) and x / x.shape[1] do, so a row's result would "
            f"depend on its padding. Divide by mask.sum(axis=1), or use GlobalAveragePool. {_IF_MEANT}"
        )
        return refusing_padding(y, mask, problem, but_at_the_end=False, over=x)
    for what, harmless in own.unmasked_reductions():
        problem = (
            f"{name} takes a {what} over the steps without the mask, so the padding would count as data. Leave the "
            f"padding out first, as with T.switch(mask[:, :, None], x, ...). {_IF_MEANT}"
        )
        y = refusing_padding(y, harmless, problem, but_at_the_end=False)
    return y


def _has_steps(x: Tensor, mask: Tensor) -> bool:
    """A matrix of floats has features, and one of integers has tokens."""
    is_sequence = x.ndim > 2 or (x.ndim == 2 and x.dtype.startswith(("int", "uint")))
    return is_sequence and x.type.shape[1] in (None, mask.type.shape[1])


class _OwnMaths:
    """The graph from a layer's arguments to its output `y`, cut at each of its calls of other layers."""

    def __init__(self, x: Tensor, mask: Tensor, others: Sequence[Tensor], y: Any, calls: Sequence[Call]) -> None:
        self._mask = mask
        made = [output for call in calls for output in tensors(call.output) if output not in call.arguments]
        # What comes from another argument may be padded otherwise.
        sources = free_inputs([x, mask])
        self._sequences = [x, *(h for h in made if _has_steps(h, mask) and free_inputs([h]) <= sources)]
        self._given = [x, mask, *others, *made]
        # A layer whose output is not used, or only goes into a stat, has no say in the result.
        used = rows.value_ancestors(tensors(y), [x, mask, *others])
        ends = [*tensors(y), *(argument for call in calls for argument in call.arguments if argument in used)]
        self._nodes = list(toposort(ends, blockers=self._given))
        self._walk = rows.Walk(dict.fromkeys([*self._sequences, mask], _STEPS), mask.type.shape[1])
        for node in self._nodes:
            self._walk.visit(node)
        # It can also find the padding from another argument, such as lengths, or by a test such as T.neq(x, 0).
        read = {operand for node in self._nodes if not rows.is_shape(node.op) for operand in node.inputs}
        has_tests = any(getattr(one.type, "dtype", "") == "bool" and one.type.ndim > 1 for one in read)
        self._may_know_the_padding = has_tests or not read.isdisjoint([mask, *others])

    def divides_by_the_length(self) -> bool:
        """Whether values are divided by the number of steps, and nothing can cancel that."""
        uses = list(filter(self._uses_the_length, self._nodes))
        if not uses or (self._may_know_the_padding and len(uses) > 1):
            return False
        return all(
            isinstance(node.op.scalar_op, TrueDiv)
            and not rows.value_ancestors(node.inputs[:1], self._given).isdisjoint(self._sequences)
            for node in uses
        )

    def unmasked_reductions(self) -> Iterator[tuple[str, Tensor]]:
        """Each sum, maximum or softmax over the steps, with whether each step of each row does no harm in it."""
        for node in () if self._may_know_the_padding else self._nodes:
            if not isinstance(node.op, Sum | Max | Softmax) or self._walk.facts.get(node.inputs[0]) != _STEPS:
                continue
            values = node.inputs[0]
            if node.op.axis is not None and 1 not in {axis % values.ndim for axis in _listed(node.op.axis)}:
                continue
            real = self._real_steps(values)
            if isinstance(node.op, Max):
                largest = T.switch(T.shape_padright(real, values.ndim - 2), values, -float("inf"))
                what, counts = "maximum", values > largest.max(node.op.axis, keepdims=True)
            elif isinstance(node.op, Sum):
                what, counts = "sum", T.neq(values, 0)
            else:
                what, counts = "softmax", T.neq(node.outputs[0], 0)
            is_empty = ~real.any(axis=1, keepdims=True)
            yield what, real | is_empty | ~counts.any(axis=tuple(range(2, values.ndim)))

    def _uses_the_length(self, node: Apply) -> bool:
        """Whether the number of steps meets values here."""
        has_length = any(isinstance(self._walk.facts.get(operand), rows.Sizes) for operand in node.inputs)
        if not (isinstance(node.op, Elemwise) and has_length and node.outputs[0].dtype.startswith("float")):
            return False
        return not rows.value_ancestors(node.inputs, self._given).isdisjoint(self._given)

    def _real_steps(self, values: Tensor) -> Tensor:
        """The mask as booleans. If `values` turn out to have another shape, it is not theirs, and all are real."""
        real = T.neq(self._mask, 0)
        fitted = real[T.arange(values.shape[0]) % real.shape[0]][:, T.arange(values.shape[1]) % real.shape[1]]
        return fitted | T.neq(values.shape[0], real.shape[0]) | T.neq(values.shape[1], real.shape[1])


def _listed(axes: int | Sequence[int]) -> Sequence[int]:
    return [axes] if isinstance(axes, int) else axes
