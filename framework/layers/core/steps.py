"""Finding out from a graph whether the steps of a sequence read one another, and refusing padding where they do."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.engine import Tensor, rows
from framework.layers.core.nests import map_tensors, tensors
from framework.layers.core.passes import Call

_are_layers_taken_as_causal: ContextVar[bool] = ContextVar("are_layers_taken_as_causal", default=False)


class Reach(NamedTuple):
    """What a step of some outputs may depend on, besides the same step of the inputs."""

    earlier_steps: bool
    """Those before it, or its own place."""
    later_steps: bool


def reach(
    inputs: Sequence[Tensor],
    outputs: Any,
    calls: Sequence[Call],
    *,
    axis: int = 1,
    length: int | None = None,
    is_excused: Callable[[Call], bool] = lambda call: False,
) -> Reach:
    """Follow the steps, which lie along `axis`, from `inputs` to a nest of `outputs`.

    Among the `calls` on the way, a layer that says how it treats steps is taken at its word, and one that `is_excused`
    counts as acting step by step. `length` is the number of steps, for inputs whose type has lost it.
    """
    steps = rows.Rows(axis)
    walk = rows.Walk(dict.fromkeys(inputs, steps), inputs[0].type.shape[axis] or length)
    shortcuts: dict[Tensor, list[Call]] = {}
    for call in calls:
        if call.arguments and (is_excused(call) or call.step_by_step or (call.causal and axis == 1)):
            for output in tensors(call.output):
                shortcuts.setdefault(output, []).append(call)
    # From the outputs back, so that the inside of a layer is visited only if its word cannot be taken.
    pending, asked, done = list(tensors(outputs)), set(), set(inputs)
    while pending:
        x = pending.pop()
        if x in done or x.owner is None:
            continue
        if x not in asked:  # once only, since a layer may return a tensor that its arguments were made from
            asked.add(x)
            pending += [x, *(y for call in shortcuts.get(x, ()) for y in call.arguments if y not in asked)]
            continue
        for call in shortcuts.get(x, ()):
            _take_shortcut(walk, call, x, steps, is_excused(call))
        if x not in walk.facts:
            if operands := [y for y in x.owner.inputs if y.owner and y not in done]:
                pending += [x, *operands]
                continue
            walk.visit(x.owner)
        done.add(x)
    facts = [walk.facts.get(output) for output in tensors(outputs)]
    # Steps that have moved to another axis are no longer where the mask says.
    later_steps = any(fact not in (steps, None) for fact in facts)
    return Reach(later_steps or not walk.ordered.isdisjoint(tensors(outputs)), later_steps)


def _take_shortcut(walk: rows.Walk, call: Call, output: Tensor, steps: rows.Rows, is_excused: bool) -> None:
    has_steps = output.ndim > steps.axis + 1  # a layer is free to mix the last axis, which it takes for features
    others_are_known = not any(isinstance(walk.facts.get(x), rows.Mixed) for x in call.arguments[1:])
    if walk.facts.get(call.arguments[0]) != steps or not others_are_known or not (has_steps or is_excused):
        return
    walk.facts[output] = steps if has_steps else None
    if walk.ordered.isdisjoint(call.arguments) and (is_excused or call.step_by_step):
        walk.ordered.discard(output)
    else:
        walk.ordered.add(output)


@contextmanager
def layers_taken_as_causal() -> Iterator[None]:
    """Inside, padding is refused nowhere. This is for a language model, whose text is padded only at its end."""
    token = _are_layers_taken_as_causal.set(True)
    try:
        yield
    finally:
        _are_layers_taken_as_causal.reset(token)


def refusing_padding(
    values: Any, mask: Tensor, problem: str, *, but_at_the_end: bool, over: Tensor | None = None
) -> Any:
    """A nest of `values`, which raise an error when the graph runs on a mask that has padding.

    The check waits until then because the values are right for a batch without padding.

    Args:
        values: What would be wrong.
        mask: With 0 for padding.
        problem: The error's message.
        but_at_the_end: Whether padding after a row's last real step does no harm.
        over: The sequences that were read. If they turn out to have another length, the mask is not theirs.
    """
    if _are_layers_taken_as_causal.get():
        return values
    real = T.neq(mask, 0)
    is_harmless = T.all(real[:, :-1] >= real[:, 1:]) if but_at_the_end and mask.ndim == 2 else T.all(real)
    if over is not None:
        is_harmless |= T.neq(over.shape[1], mask.shape[1])
    return map_tensors(lambda value: CheckAndRaise(ValueError, problem)(value, is_harmless), values)
