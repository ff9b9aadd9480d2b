"""The abstract convolution Ops, which libraries made and then called: `AbstractConv2d(imshp, kshp, ...)(x, w)`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from framework.compat.convolution import Convolution
from framework.engine.types import Tensor

__all__ = [
    *("AbstractConv2d", "AbstractConv2d_gradInputs", "AbstractConv2d_gradWeights"),
    *("AbstractConv3d", "AbstractConv3d_gradInputs", "AbstractConv3d_gradWeights"),
]


def _bind(method: Callable[..., Tensor], rank: int, *options: Any, **named: Any) -> Callable[..., Tensor]:
    return partial(method, Convolution(rank, *options, **named))


AbstractConv2d = partial(_bind, Convolution.forward, 2)
AbstractConv2d_gradInputs = partial(_bind, Convolution.to_inputs, 2)
AbstractConv2d_gradWeights = partial(_bind, Convolution.to_weights, 2)
AbstractConv3d = partial(_bind, Convolution.forward, 3)
AbstractConv3d_gradInputs = partial(_bind, Convolution.to_inputs, 3)
AbstractConv3d_gradWeights = partial(_bind, Convolution.to_weights, 3)
