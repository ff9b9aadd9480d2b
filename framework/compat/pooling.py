"""Theano's pooling, over the last axes of a tensor, on the engine's channels-last pooling."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad, grad
from pytensor.raise_op import Assert
from pytensor.tensor.exceptions import NotScalarConstantError

from framework.compat.broadcasting import patternbroadcast
from framework.compat.convolution import whole_numbers
from framework.engine import Tensor, average_pool, max_pool, sum_pool

__all__ = ["max_pool_2d", "max_pool_2d_same_size", "pool_2d", "pool_3d"]

_MODES: dict[str, Callable[..., Tensor]] = {
    "max": max_pool,
    "sum": sum_pool,
    "average_inc_pad": partial(average_pool, count_padding=True),
    "average_exc_pad": partial(average_pool, count_padding=False),
}


def window_options(
    rank: int, ws: Any, stride: Any, pad: Any, ds: Any = None, st: Any = None, padding: Any = None
) -> tuple[Any, Any, Any]:
    """A window's size, stride and padding, each given under its last name or the one that it had before."""
    size = _either(rank, ws=ws, ds=ds)
    if size is None:
        raise ValueError("Pooling needs a window size, ws.")
    return size, _either(rank, stride=stride, st=st) or size, _either(rank, pad=pad, padding=padding) or (0,) * rank


def _either(rank: int, **spellings: Any) -> Any:
    """The sizes given under one of an argument's names: Python ints, or variables where they are not constant."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(spellings)} are two names of one argument. Give only one.")
    if not given:
        return None
    sizes = [given[0][axis] for axis in range(rank)] if isinstance(given[0], Tensor) else given[0]
    return tuple(_size(size, next(iter(spellings))) for size in sizes)


def _size(size: Any, what: str) -> Any:
    try:
        return whole_numbers(pt.get_underlying_scalar_constant_value(size) if isinstance(size, Tensor) else size, what)
    except NotScalarConstantError:
        return size


def window_count(size: Any, window: Any, stride: Any, pad: Any, ignore_border: bool | None) -> Any:
    """How many windows lie along one axis."""
    symbolic = any(isinstance(value, Tensor) for value in (size, window, stride, pad))
    most, least = (pt.maximum, pt.minimum) if symbolic else (max, min)
    if ignore_border:
        return most((size + 2 * pad - window) // stride + 1, 0)
    return (most(size - 1 - window + least(stride, window), 0)) // stride + 1


def _gathered(
    x: Tensor, axis: int, window: Any, stride: Any, pad: Any, ignore_border: bool | None, mode: str
) -> Tensor:
    """Pool along one negative axis by indexing, which takes sizes that are variables."""
    size = x.shape[axis]
    starts = pt.arange(window_count(size, window, stride, pad, ignore_border)) * stride - pad
    places = starts[:, None] + pt.arange(window)
    inside, padded = (pt.shape_padright((places >= -edge) & (places < size + edge), -1 - axis) for edge in (0, pad))
    values = x.take(places.clip(0, size - 1), axis % x.ndim)
    if mode == "max":
        lowest = -np.inf if x.dtype.startswith("float") else np.iinfo(x.dtype).min
        return pt.switch(inside, values, np.array(lowest, x.dtype)).max(axis)
    total = pt.switch(inside, values, 0).sum(axis, dtype=x.dtype)
    if mode == "sum":
        return total
    counted = padded if mode == "average_inc_pad" else inside
    return total / counted.sum(axis).astype(x.dtype)


def pool(
    rank: int,
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = None,
    mode: str = "max",
    *old: Any,
    ties: str = "all",
    **old_named: Any,
) -> Tensor:
    x = pt.as_tensor_variable(input)
    size, stride, pad = window_options(rank, ws, stride, pad, *old, **old_named)
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}.")
    if x.ndim < rank:
        raise NotImplementedError(f"Pooling over {rank} axes needs at least as many, but {x} has {x.ndim}.")
    if any(pad) and not ignore_border:
        raise NotImplementedError("padding works only with ignore_border=True.")
    if any(isinstance(value, Tensor) for value in (*size, *stride, *pad)):
        for axis in range(-rank, 0):
            x = _gathered(x, axis, size[axis], stride[axis], pad[axis], ignore_border, mode)
        return x
    if any(before >= window for before, window in zip(pad, size, strict=True)):
        raise NotImplementedError(f"The padding {pad} must be smaller than the window {size}.")
    apply = partial(_MODES[mode], size=size, stride=stride, padding=pad, partial=not ignore_border)
    if mode == "max":
        apply = partial(apply, ties=ties)
    if x.ndim == rank + 2:
        pooled = pt.moveaxis(apply(pt.moveaxis(x, 1, -1)), -1, 1)
    else:
        shape = list(x.shape)
        pooled = apply(x.reshape([-1, *shape[-rank:], 1]))
        pooled = pooled.reshape([*shape[:-rank], *list(pooled.shape)[1:-1]])
    return patternbroadcast(pooled, [*x.broadcastable[:-rank], *[False] * rank])


pool_2d = max_pool_2d = partial(pool, 2)
pool_3d = partial(pool, 3)


def max_pool_2d_same_size(input: Any, patch_size: Any) -> Tensor:
    """Keep the maximum of each patch where it is, and set the rest to 0."""
    x = pt.as_tensor_variable(input)
    return x * disconnected_grad(grad(pool_2d(x, patch_size, True).sum(), x))


def images2neibs(ten4: Any, neib_shape: Any, neib_step: Any = None, mode: str = "valid") -> Tensor:
    """One row for each patch of each channel of each image."""
    if mode not in ("valid", "ignore_borders"):
        raise NotImplementedError(f'images2neibs has the modes "valid" and "ignore_borders". For {mode!r}, pad first.')
    x, step = pt.as_tensor_variable(ten4), neib_shape if neib_step is None else neib_step
    indices = []
    for axis in (0, 1):
        spare = x.shape[axis + 2] - neib_shape[axis]
        if mode == "valid":
            message = 'The patches of images2neibs do not tile the image. Pass mode="ignore_borders".'
            spare = Assert(message)(spare, pt.eq(spare % step[axis], 0))
        indices.append(pt.arange(0, spare + 1, step[axis])[:, None] + pt.arange(neib_shape[axis]))
    patches = x[:, :, indices[0][:, None, :, None], indices[1][None, :, None, :]]
    return patches.reshape((-1, pt.cast(neib_shape[0], "int64") * neib_shape[1]))


def neibs2images(neibs: Any, neib_shape: Any, original_shape: Any, mode: str = "valid") -> Tensor:
    """The inverse of `images2neibs` for patches that lie edge to edge. A border that they leave out is 0."""
    neibs = pt.as_tensor_variable(neibs)
    images = pt.zeros([original_shape[axis] for axis in range(4)], neibs.dtype)
    return grad(None, images, known_grads={images2neibs(images, neib_shape, mode=mode): neibs})
