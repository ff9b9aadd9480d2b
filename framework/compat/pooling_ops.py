"""The pooling Ops, which libraries made and then called, or asked for the shape of a result."""

from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import grad

from framework.compat.pooling import pool, window_count, window_options
from framework.engine import Tensor

__all__ = ["AveragePoolGrad", "DownsampleFactorMax", "DownsampleFactorMaxGrad", "MaxPoolGrad", "Pool"]


class Pool:
    """Both `Pool(ds, ignore_border, st, padding, mode)(x)` and the later `Pool(ignore_border, mode)(x, ws, ...)`."""

    def __init__(self, *options: Any, **named: Any) -> None:
        later = "ds" not in named and not (options and isinstance(options[0], list | tuple))
        order = ("ignore_border", "mode", "ndim") if later else ("ds", "ignore_border", "st", "padding", "mode")
        self._options = dict(zip(order[: len(options)], options, strict=True), **named)
        self._options.pop("openmp", None)
        self.ndim = self._options.pop("ndim", 2)

    def __call__(self, x: Any, ws: Any = None, stride: Any = None, pad: Any = None) -> Tensor:
        return pool(self.ndim, x, ws, stride=stride, pad=pad, **self._options)

    @staticmethod
    def out_shape(
        imgshape: Any,
        ws: Any = None,
        ignore_border: bool = False,
        stride: Any = None,
        pad: Any = None,
        ndim: int = 2,
        *old: Any,
        **old_named: Any,
    ) -> list[Any]:
        shape = list(imgshape)
        axes = zip(shape[-ndim:], *window_options(ndim, ws, stride, pad, *old, **old_named), strict=True)
        return [*shape[:-ndim], *(window_count(*axis, ignore_border) for axis in axes)]


class MaxPoolGrad(Pool):
    """Sends each value back to where its window's maximum was, which is how unpooling layers were written."""

    def __call__(self, x: Any, maxout: Any, gz: Any, *window: Any, **named: Any) -> Tensor:  # type: ignore[override]
        x = pt.as_tensor_variable(x).copy()  # The copy keeps other paths to `x` out of the gradient.
        return grad(None, x, known_grads={super().__call__(x, *window, **named): pt.as_tensor_variable(gz)})


class AveragePoolGrad(MaxPoolGrad):
    def __init__(self, *options: Any, **named: Any) -> None:
        super().__init__(*options, **named)
        self._options.setdefault("mode", "average_inc_pad")

    def __call__(self, x: Any, gz: Any, *window: Any, **named: Any) -> Tensor:  # type: ignore[override]
        return super().__call__(x, None, gz, *window, **named)


DownsampleFactorMax = Pool
DownsampleFactorMaxGrad = MaxPoolGrad
