"""Applying layers in turn, while following what each does to the mask."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.engine import Tensor
from framework.layers.cache import Cache
from framework.layers.core import passes
from framework.layers.core.layer import Layer
from framework.layers.core.steps import reach, refusing_padding
from framework.layers.core.tree import describe, layers_in
from framework.layers.inputs import is_over, sizes_agree, with_finite_padding, without_padding
from framework.layers.reshaping import Reshape
from framework.layers.spatial.base import Lengthening, OverTime

Branch: TypeAlias = Callable[..., Any] | Sequence[Callable[..., Any]]


class Masked(NamedTuple):
    """A layer's input or output, and the mask as it then is."""

    x: Any
    mask: Tensor | None
    is_padded: bool
    """Whether `x` still has the steps that the mask is over. A recurrent layer's last state has not."""
    resized_by: str | None = None
    """The layer that has given `x` another number of steps than the mask has, if one is known to have."""


# While a container applies a layer: that layer's input, and then what each container inside the layer gives.
_known: ContextVar[list[Masked] | None] = ContextVar("known_masks", default=None)


def apply_branch(branch: Branch, x: Any, mask: Tensor | None, cache: Cache | None = None) -> Any:
    """Apply a layer, or a list of them in turn. Each that has a `mask` argument is given the mask, as it then is."""
    return _handed_on(through(branch, x, mask, cache))


def through(branch: Branch, x: Any, mask: Tensor | None, cache: Cache | None = None) -> Masked:
    """Like `apply_branch`, with the mask of the output."""
    steps = steps_of(branch)
    first = _find(x, mask)
    if first is None:
        first = Masked(x if mask is None else _cleared(x, mask, steps), mask, mask is not None)
    current = first
    for step in steps:
        named = {"cache": cache} if cache is not None and takes_cache(step) else {}
        current = Masked(step(current.x, **named), None, False) if mask is None else _apply(step, current, named)
    if current.is_padded:
        return current._replace(x=_lined_up(current.x, [first.mask, current.mask]))
    return current


def _cleared(x: Any, mask: Tensor, steps: Sequence[Callable[..., Any]]) -> Any:
    """The input of the outermost container, with padding that does no harm in the layers that take no mask."""
    layers = [layer for step in steps if isinstance(step, Layer) for layer in layers_in(step).values()]
    # Flatten turns padded steps into features, which then count like any others.
    if is_over(mask, x) and mask.ndim == 2 and any(isinstance(layer, Reshape) for layer in layers):
        return without_padding(x, mask)
    return with_finite_padding(x, mask)


def merged(layer: Layer, merge: Callable[[list[Any]], Any], branches: Sequence[Masked]) -> Any:
    """What `merge` makes of the outputs of a container's branches. A step of it is real if it is so in all of them."""
    padded = [branch for branch in branches if branch.is_padded and is_over(branch.mask, branch.x)]
    output = merge([branch.x for branch in branches])
    if not padded:
        return output
    masks = list(dict.fromkeys(branch.mask for branch in padded))
    joined = reduce(lambda first, second: T.neq(first, 0) & T.neq(second, 0), masks)
    output = guarded(describe(layer), [branch.x for branch in padded], joined, _lined_up(output, masks))
    return _handed_on(Masked(output, joined, True)) if is_over(joined, output) else output


def _lined_up(x: Any, masks: Sequence[Any]) -> Any:
    """`x`, which fails if a row begins at different steps in two masks of one length.

    A strided layer rounds a row's first step down to its grid, and upsampling does not undo that.
    """
    first, *others = dict.fromkeys(masks)
    problem = (
        "A stride and an upsampling have moved a sequence that is padded at its start, so its steps no longer line up "
        "with their mask or with a skip connection. Put the padding at the end."
    )
    for other in others if isinstance(x, Tensor) else ():
        real = [T.neq(mask, 0) for mask in (first, other)]
        has_moved = T.neq(real[0].argmax(axis=1), real[1].argmax(axis=1)) & real[0].any(axis=1) & real[1].any(axis=1)
        x = CheckAndRaise(ValueError, problem)(x, T.neq(first.shape[1], other.shape[1]) | T.all(~has_moved))
    return x


def _handed_on(result: Masked) -> Any:
    """The output alone. Its mask is left for the container around this one."""
    if (known := _known.get()) is not None:
        known.append(result)
    return result.x


def steps_of(branch: Branch) -> Sequence[Callable[..., Any]]:
    return branch if isinstance(branch, Sequence) else [branch]


def takes_mask(step: Callable[..., Any]) -> bool:
    return "mask" in inspect.signature(step.forward if isinstance(step, Layer) else step).parameters


def takes_cache(step: Callable[..., Any]) -> bool:
    return isinstance(step, Layer) and "cache" in inspect.signature(step.forward).parameters


def has_padding(x: Any, mask: Tensor | None) -> bool:
    """Whether the mask is over the steps of `x`, as far as the shapes and the containers around it tell."""
    if mask is None or not isinstance(x, Tensor):
        return False
    known = _find(x, mask)
    if known is None:
        return is_over(mask, x)
    return known.is_padded and mask.ndim <= x.ndim and sizes_agree(mask.type.shape, x.type.shape)


def _find(x: Any, mask: Tensor | None) -> Masked | None:
    """What a container around this one knows of `x`."""
    return next((known for known in _known.get() or () if known.x is x and known.mask is mask), None)


@contextmanager
def _applying_to(given: Masked) -> Iterator[list[Masked]]:
    known = [given]
    token = _known.set(known)
    try:
        yield known
    finally:
        _known.reset(token)


def _apply(step: Callable[..., Any], given: Masked, named: dict[str, Any]) -> Masked:
    x, mask = given.x, given.mask
    is_padded = given.is_padded and is_over(mask, x)
    # A decoder lengthens a sequence that it has made itself, of which the input's mask says nothing.
    gets_mask = takes_mask(step) and (is_padded or not isinstance(step, Lengthening))
    name = describe(step) if isinstance(step, Layer) else getattr(step, "__name__", repr(step))
    with _applying_to(given) as known:
        try:
            y = step(x, mask=mask, **named) if gets_mask else step(x, **named)
        except ValueError as error:
            if not (given.resized_by and gets_mask and "mask" in str(error)):
                raise
            raise ValueError(
                f"{given.resized_by} changes the number of steps, and the mask cannot follow, so it does not fit "
                f"{name}. Use a stride or a pooling layer, which the mask follows, or change the steps and the mask "
                "alike in a forward of your own."
            ) from error
        may_read_padding = not gets_mask and has_padding(x, mask)
    if gets_mask and isinstance(step, OverTime):
        return Masked(y, step.mask_after_windows(mask, y), True)
    if inner := [result for result in known[1:] if result.x is y]:
        return inner[-1]
    is_trusted = isinstance(step, Reshape) or (isinstance(step, Layer) and step.step_by_step is True)
    if may_read_padding and not is_trusted:
        y = guarded(name, [x], mask, y)
    is_reduced = is_padded and isinstance(y, Tensor) and not is_over(mask, y)
    resized_by = name if is_reduced and y.ndim == x.ndim else given.resized_by
    return Masked(y, mask, given.is_padded and not is_reduced, resized_by)


def guarded(name: str, inputs: Sequence[Tensor], mask: Tensor, y: Any) -> Any:
    """`y`, which was made from `inputs` without the mask. It fails on padding that could reach a real step."""
    active = passes.current.get()
    calls = [] if active is None else active.calls_so_far()
    reaches = [reach(inputs, y, calls, axis=axis, length=mask.type.shape[axis]) for axis in range(1, mask.ndim)]
    if not any(found.earlier_steps for found in reaches):
        return y
    is_causal = not any(found.later_steps for found in reaches)
    problem = f"{name} takes no mask, and its steps may read one another, so it would read the padding as data. "
    if is_causal:
        problem += "Put the padding at the end, or give it an argument named mask."
    else:
        problem += (
            "Use a layer that takes one, such as Conv1D or GlobalAveragePool, or give yours an argument named mask. "
            "A layer in which no step reads a later one may instead set causal = True."
        )
    return refusing_padding(y, mask, problem, but_at_the_end=is_causal, over=inputs[0])
