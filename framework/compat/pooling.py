"""Theano's pooling, over the last axes of a tensor, on the engine's channels-last pooling."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad, grad
from pytensor.raise_op import Assert

from framework.compat.convolution import whole_numbers
from framework.engine.pooling import average_pool, max_pool, sum_pool
from framework.engine.types import Tensor

__all__ = ["DownsampleFactorMax", "Pool", "max_pool_2d", "max_pool_2d_same_size", "pool_2d", "pool_3d"]

_MODES: dict[str, Callable[..., Tensor]] = {
    "max": partial(max_pool, ties="all"),
    "sum": sum_pool,
    "average_inc_pad": partial(average_pool, count_padding=True),
    "average_exc_pad": partial(average_pool, count_padding=False),
}


def _either(**spellings: Any) -> Any:
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(spellings)} are two names of one argument. Give only one.")
    return whole_numbers(given[0], next(iter(spellings))) if given else None


def _pool(
    rank: int,
    input: Any,
    ws: Any = None,
    ignore_border: bool | None = None,
    stride: Any = None,
    pad: Any = None,
    mode: str = "max",
    ds: Any = None,
    st: Any = None,
    padding: Any = None,
) -> Tensor:
    x = pt.as_tensor_variable(input)
    size, stride, pad = _either(ws=ws, ds=ds), _either(stride=stride, st=st), _either(pad=pad, padding=padding)
    if size is None:
        raise ValueError("Pooling needs a window size, ws.")
    if mode not in _MODES:
        raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}.")
    if x.ndim < rank:
        raise NotImplementedError(f"Pooling over {rank} axes needs at least as many, but {x} has {x.ndim}.")
    if pad and any(pad) and not ignore_border:
        raise NotImplementedError("padding works only with ignore_border=True.")
    if pad and any(before >= window for before, window in zip(pad, size, strict=True)):
        raise NotImplementedError(f"The padding {pad} must be smaller than the window {size}.")
    pool = partial(_MODES[mode], size=size, stride=stride, padding=pad or 0, partial=not ignore_border)
    if x.ndim == rank + 2:
        return pt.moveaxis(pool(pt.moveaxis(x, 1, -1)), -1, 1)
    shape = list(x.shape)
    pooled = pool(x.reshape([-1, *shape[-rank:], 1]))
    return pooled.reshape([*shape[:-rank], *list(pooled.shape)[1:-1]])


pool_2d = max_pool_2d = partial(_pool, 2)
pool_3d = partial(_pool, 3)


def Pool(ignore_border: bool = False, mode: str = "max", ndim: int = 2) -> Callable[..., Tensor]:
    return lambda x, ws, stride=None, pad=None: _pool(ndim, x, ws, ignore_border, stride, pad, mode)


def DownsampleFactorMax(
    ds: Any, ignore_border: bool = False, st: Any = None, padding: Any = None, mode: str = "max"
) -> Callable[[Any], Tensor]:
    return lambda x: _pool(2, x, ds, ignore_border, st, padding, mode)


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
