"""cuDNN's Ops, and the CUDA convolutions beside them, as the ordinary ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pytensor.tensor as pt

from framework.compat import normalization
from framework.compat.convolution import Convolution, get_conv_output_shape
from framework.compat.pooling import pool
from framework.engine import Tensor

__all__ = [
    *("GpuDnnConv", "GpuDnnConvDesc", "GpuDnnConvGradI", "GpuDnnConvGradW", "dnn_conv", "dnn_gradinput"),
    *("dnn_batch_normalization_test", "dnn_batch_normalization_train", "dnn_gradweight", "dnn_pool"),
]


def _described(border_mode: Any = "valid", subsample: Any = None, *rest: Any, **named: Any) -> Convolution:
    """With a rank of 0, until there are images. Options that only chose an algorithm are passed over."""
    # After the strides, Theano 0.9 took `conv_mode`, and Theano 1.0 took `dilation` before that.
    names = ("conv_mode",) if rest and isinstance(rest[0], str) else ("dilation", "conv_mode")
    options = dict(zip(names, rest, strict=False), **named)
    mode = options.get("conv_mode", "conv")
    if mode not in ("conv", "cross"):
        raise ValueError(f'conv_mode must be "conv" or "cross", not {mode!r}.')
    dilation, groups = options.get("dilation"), options.get("num_groups", 1)
    return Convolution(0, None, None, border_mode, subsample, mode == "conv", dilation, groups)


def _fitted(description: Convolution, images: Any) -> Convolution:
    return replace(description, rank=pt.as_tensor_variable(images).ndim - 2)


def dnn_conv(img: Any, kerns: Any, *options: Any, **named: Any) -> Tensor:
    return _fitted(_described(*options, **named), img).forward(img, kerns)


def dnn_gradinput(kerns: Any, topgrad: Any, img_shp: Any, *options: Any, **named: Any) -> Tensor:
    return _fitted(_described(*options, **named), topgrad).to_inputs(kerns, topgrad, img_shp)


def dnn_gradweight(img: Any, topgrad: Any, kerns_shp: Any, *options: Any, **named: Any) -> Tensor:
    return _fitted(_described(*options, **named), topgrad).to_weights(img, topgrad, kerns_shp)


def GpuDnnConvDesc(*options: Any, **named: Any) -> Callable[..., Convolution]:
    return lambda *shapes: _described(*options, **named)


def GpuCorrMM(
    border_mode: Any = "valid", subsample: Any = None, filter_dilation: Any = None, num_groups: int = 1, pad: Any = ()
) -> Callable[..., Tensor]:
    """A convolution that does not flip its filters."""
    options = {"conv_mode": "cross", "dilation": filter_dilation, "num_groups": num_groups}
    return partial(dnn_conv, border_mode=pad if any(pad) else border_mode, subsample=subsample, **options)


class GpuDnnConv:
    """`alpha` times the convolution, plus `beta` times `output`, whose values are otherwise not read."""

    get_out_shape = staticmethod(get_conv_output_shape)

    def __init__(self, *tuning: Any, **named: Any) -> None:
        pass

    def __call__(self, a: Any, b: Any, output: Any, desc: Convolution, alpha: Any = None, beta: Any = None) -> Tensor:
        result = self._computed(_fitted(desc, b), a, b, output.shape)
        if alpha is not None:
            result = result * pt.cast(alpha, result.dtype)
        return result if beta is None else result + output * pt.cast(beta, result.dtype)

    @staticmethod
    def _computed(convolution: Convolution, images: Any, filters: Any, sizes: Any) -> Tensor:
        return convolution.forward(images, filters)


class GpuDnnConvGradI(GpuDnnConv):
    _computed = staticmethod(Convolution.to_inputs)  # type: ignore[assignment]


class GpuDnnConvGradW(GpuDnnConv):
    _computed = staticmethod(Convolution.to_weights)  # type: ignore[assignment]


def dnn_pool(img: Any, ws: Any, stride: Any = None, mode: str = "max", pad: Any = None) -> Tensor:
    """Unlike in `pool_2d`, the stride is 1 by default, and of equal maxima only the first gets the gradient."""
    rank = pt.as_tensor_variable(img).ndim - 2
    mode = "average_inc_pad" if mode == "average" else mode
    return pool(rank, img, ws, True, (1,) * rank if stride is None else stride, pad, mode, ties="first")


def _taking_mode(normalize: Callable[..., Any], *given: Any, **named: Any) -> Any:
    return normalize(*given, **{"axes" if name == "mode" else name: value for name, value in named.items()})


dnn_batch_normalization_train = partial(_taking_mode, normalization.batch_normalization_train)
dnn_batch_normalization_test = partial(_taking_mode, normalization.batch_normalization_test)
