"""Preparation of images that needs no fitting."""

from typing import Literal

import numpy as np
import pytensor.tensor as T
from pytensor.graph import Variable

from framework._support.arguments import positive, real
from framework.engine import Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.inputs import floating, require_shape

# The centre and the half-width of each channel's range.
_RANGES = {"rgb": (127.5, 127.5), "lab": ([50, 0.5, -0.5], [50, 127.5, 127.5])}


class ScalePixels(Layer):
    """Map pixels to [-1, 1] on the device, so that the dataset can keep them as uint8.

    Args:
        space: "rgb", which serves grey too, is (x - 127.5) / 127.5. "lab" is (x - [50, 0.5, -0.5]) / [50, 127.5,
            127.5].

    >>> ScalePixels().inverse(np.array([-1.2, 0.0, 1.0]))
    array([  0, 128, 255], dtype=uint8)
    """

    def __init__(self, space: Literal["rgb", "lab"] = "rgb") -> None:
        if space not in _RANGES:
            raise ValueError(f"ScalePixels: space is 'rgb' or 'lab', not {space!r}.")
        self.space = space

    def forward(self, x: Tensor) -> Tensor:
        """The pixels as floats from -1 to 1.

        Args:
            x: Pixels in any shape. For "lab", the last axis holds L, a and b.
        """
        x = floating(x, self.dtype)
        centre, half = self._range(x.type.shape, x.dtype)
        return (x - centre) / half

    def inverse(self, y: np.ndarray | Tensor) -> np.ndarray | Tensor:
        """Map values from [-1, 1] back to pixels.

        Args:
            y: An array or a symbolic tensor.

        Returns:
            An array or a tensor, as `y` is. RGB is rounded and clipped to uint8; Lab stays float.
        """
        symbolic = isinstance(y, Variable)
        y = y if symbolic else np.asarray(y)
        centre, half = self._range(
            y.type.shape if isinstance(y, Variable) else y.shape, np.result_type(y.dtype, "float32")
        )
        x = y * half + centre
        if self.space == "lab":
            return x
        if not symbolic and np.isnan(x).any():
            raise ValueError(f"{describe(self)}.inverse got NaN, which no pixel can hold.")
        return (T if symbolic else np).round(x).clip(0, 255).astype("uint8")

    def _range(self, shape: tuple[int | None, ...], dtype: str | np.dtype) -> tuple[np.ndarray, np.ndarray]:
        if self.space == "lab" and shape[-1:] not in ((3,), (None,)):
            raise ValueError(f"{describe(self)} needs L, a and b in the last axis, but gets the shape {shape}.")
        centre, half = _RANGES[self.space]
        return np.array(centre, dtype), np.array(half, dtype)


class NormalizeContrast(Layer):
    """Global contrast normalization: scale · (x - mean) / max(sqrt(bias + variance), eps).

    The mean and the variance are each example's own, over all of its pixels and channels (Goodfellow, Bengio and
    Courville, Deep Learning, section 12.2.1).

    Args:
        scale: The standard deviation of each output, where `bias` is 0.
        bias: Added to the variance. For pixels from 0 to 255, Coates et al. (2011) use 10.
        eps: The least divisor.

    >>> NormalizeContrast(2.0)(T.constant([[10.0, 30.0]])).eval(mode="FAST_COMPILE").tolist()
    [[-2.0, 2.0]]
    """

    def __init__(self, scale: float = 1.0, *, bias: float = 0.0, eps: float = 1e-8) -> None:
        self.scale = positive(scale, "NormalizeContrast: scale")
        self.bias = real(bias, "NormalizeContrast: bias", least=0)
        self.eps = positive(eps, "NormalizeContrast: eps")

    def forward(self, x: Tensor) -> Tensor:
        """`x` as floats, with each example centred and scaled.

        Args:
            x: (batch, ...), with at least two axes.
        """
        require_shape(self, x, x.ndim >= 2, "several values in each row")
        x, axes = floating(x, self.dtype), tuple(range(1, x.ndim))
        # Measured from one of its own pixels, a flat image is exactly 0 and leaves no rounding error to blow up.
        x = x - x[(slice(None), *[slice(1)] * len(axes))].max(axes, keepdims=True)
        centred = x - x.mean(axes, keepdims=True)
        variance = T.square(centred).mean(axes, keepdims=True)
        return self.scale * centred / T.sqrt(T.maximum(self.bias + variance, self.eps**2))
