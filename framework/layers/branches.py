"""Applying layers in turn, while following what each does to the mask."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import pytensor.tensor as T
from pytensor.graph.basic import equal_computations

from framework.engine import Tensor
from framework.layers.cache import Cache
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe, layers_in
from framework.layers.inputs import is_over, sizes_agree, with_finite_padding, without_padding
from framework.layers.preparation.augmentation import RandomCrop, RandomFlip, RandomShift
from framework.layers.preparation.scaling import NormalizeContrast
from framework.layers.reshaping import Reshape
from framework.layers.spatial.base import Lengthening, OverTime, Spatial

Branch: TypeAlias = Callable[..., Any] | Sequence[Callable[..., Any]]

# Those of these that take no mask let one position change another.
_MIXING = (Spatial, NormalizeContrast, RandomCrop, RandomFlip, RandomShift)


class Masked(NamedTuple):
    """A layer's input or output, and the mask as it then is."""

    x: Any
    mask: Tensor | None
    is_padded: bool
    """Whether `x` still has the steps that the mask is over. A recurrent layer's last state has not."""


# While a container applies a layer: that layer's input, and then what each container inside the layer gives.
_known: ContextVar[list[Masked] | None] = ContextVar("known_masks", default=None)


def apply_branch(branch: Branch, x: Any, mask: Tensor | None, cache: Cache | None = None) -> Any:
    """Apply a layer, or a list of them in turn. Each that has a `mask` argument is given the mask, as it then is."""
    return handed_on(through(branch, x, mask, cache))


def through(branch: Branch, x: Any, mask: Tensor | None, cache: Cache | None = None) -> Masked:
    """Like `apply_branch`, with the mask of the output."""
    steps = steps_of(branch)
    current = _find(x, mask)
    if current is None:
        current = Masked(x if mask is None else _cleared(x, mask, steps), mask, mask is not None)
    for step in steps:
        named = {"cache": cache} if cache is not None and takes_cache(step) else {}
        current = Masked(step(current.x, **named), None, False) if mask is None else _apply(step, current, named)
    return current


def _cleared(x: Any, mask: Tensor, steps: Sequence[Callable[..., Any]]) -> Any:
    """The input of the outermost container, with padding that does no harm in the layers that take no mask."""
    layers = [layer for step in steps if isinstance(step, Layer) for layer in layers_in(step).values()]
    # Flatten turns padded steps into features, which then count like any others.
    if is_over(mask, x) and mask.ndim == 2 and any(isinstance(layer, Reshape) for layer in layers):
        return without_padding(x, mask)
    return with_finite_padding(x, mask)


def merged(output: Any, branches: Sequence[Masked]) -> Any:
    """`output`, which joins the outputs of branches. A step of it is real if it is so in all of them."""
    masks = list(dict.fromkeys(branch.mask for branch in branches if branch.mask is not None and branch.is_padded))
    if masks and all(is_over(mask, output) for mask in masks):
        joined = reduce(lambda first, second: T.neq(first, 0) & T.neq(second, 0), masks)
        handed_on(Masked(output, joined, True))
    return output


def handed_on(result: Masked) -> Any:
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
    known = _find(x, mask)
    return is_over(mask, x) and (known is None or known.is_padded)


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
    with _applying_to(given) as known:
        y = step(x, mask=mask, **named) if gets_mask else step(x, **named)
    if gets_mask and isinstance(step, OverTime):
        return Masked(y, step.mask_after_windows(mask, y), True)
    if inner := [result for result in known[1:] if result.x is y]:
        return inner[-1]
    if is_padded and not gets_mask:
        warn_if_padding_is_read(step, x, mask, y)
    is_reduced = is_padded and isinstance(y, Tensor) and not is_over(mask, y)
    return Masked(y, mask, given.is_padded and not is_reduced)


def warn_if_padding_is_read(step: Callable[..., Any], x: Tensor, mask: Tensor, y: Any) -> None:
    """Warn if `step`, which has made `y` from `x` without the mask, is known to join padding with real steps."""
    drops_steps = isinstance(y, Tensor) and not isinstance(step, Reshape) and not _keeps_steps(mask, x, y)
    if isinstance(step, _MIXING) or drops_steps:
        name = describe(step) if isinstance(step, Layer) else getattr(step, "__name__", repr(step))
        warnings.warn(
            f"{name} takes no mask, so it reads padding as data, and its result depends on how much there is. Use a "
            "layer that takes one, such as Conv1D or GlobalAveragePool, or a function with an argument named mask.",
            stacklevel=2,
        )


def _keeps_steps(mask: Tensor, x: Tensor, y: Tensor) -> bool:
    """Whether `y` has the axes of the mask, or is the first step of `x`, which is real if any is."""
    if y.ndim >= mask.ndim and sizes_agree(mask.type.shape, y.type.shape):
        return True
    return bool(equal_computations([y], [x[:, 0]]) or (x.ndim > 2 and equal_computations([y], [x[:, 0, :]])))
