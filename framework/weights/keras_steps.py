"""What Keras's activations and its layers without weights compute in testing mode, in NumPy."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framework.engine import Sliding

Settings = Mapping[str, Any]
_erf = np.vectorize(math.erf, otypes=["float32"])


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _softmax(x: np.ndarray, axis: Any = -1) -> np.ndarray:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _elu(x: np.ndarray, alpha: float = 1.0) -> np.ndarray:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def _relu(x: np.ndarray, slope: float = 0.0, highest: float | None = None, threshold: float = 0.0) -> np.ndarray:
    return np.where(x > threshold, np.clip(x, None, highest), slope * (x - threshold))


ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda x: x,
    "relu": _relu,
    "relu6": partial(_relu, highest=6),
    "leaky_relu": partial(_relu, slope=0.2),
    "elu": _elu,
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + abs(x)),
    "silu": lambda x: x * _sigmoid(x),
    "swish": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "exponential": np.exp,
    "softmax": _softmax,
    "log_softmax": lambda x: np.log(_softmax(x)),
}


def activation(settings: Settings) -> Callable[[np.ndarray], np.ndarray] | None:
    """A layer's activation. None if it is not among those above."""
    name = settings.get("activation") or "linear"
    return ACTIVATIONS.get(name) if isinstance(name, str) else None


def _pooled(reduction: Callable[..., np.ndarray], settings: Settings, x: np.ndarray) -> np.ndarray:
    """`reduction` passes over NaN, which stands for padding."""
    rank = x.ndim - 2
    sizes = np.broadcast_to(settings["pool_size"], rank).tolist()
    sliding = Sliding.of(rank, np.broadcast_to(settings["strides"] or sizes, rank).tolist(), settings["padding"])
    margins = [sliding.margins(axis, x.shape[axis + 1], size) for axis, size in enumerate(sizes)]
    padded = np.pad(x, [(0, 0), *margins, (0, 0)], constant_values=np.nan)
    windows = sliding_window_view(padded, sizes, tuple(range(1, rank + 1)))
    strided = windows[(slice(None), *(slice(None, None, stride) for stride in sliding.stride))]
    return reduction(strided, axis=tuple(range(-rank, 0)))


def _globally_pooled(reduction: Callable[..., np.ndarray], settings: Settings, x: np.ndarray) -> np.ndarray:
    return reduction(x, axis=tuple(range(1, x.ndim - 1)), keepdims=settings.get("keepdims", False))


def pairs(amounts: Any) -> list[tuple[int, int]]:
    """(before, after) for each spatial axis, as a layer that pads or crops records them."""
    return [(before, after) for before, after in np.reshape(amounts, (-1, 2)).tolist()]


def _cropped(settings: Settings, x: np.ndarray) -> np.ndarray:
    return x[(slice(None), *(slice(before, -after or None) for before, after in pairs(settings["cropping"])))]


def _upsampled(settings: Settings, x: np.ndarray) -> np.ndarray | None:
    mode = settings.get("interpolation", "nearest")
    if mode not in ("nearest", "bilinear"):
        return None
    for axis, factor in enumerate(np.broadcast_to(settings["size"], x.ndim - 2), 1):
        if mode == "nearest":
            x = x.repeat(factor, axis)
        else:
            old = np.arange(x.shape[axis])
            new = (np.arange(len(old) * factor) + 0.5) / factor - 0.5
            x = np.apply_along_axis(partial(np.interp, new, old), axis, x)
    return x


def activated(settings: Settings, x: np.ndarray) -> np.ndarray | None:
    function = activation(settings)
    return None if function is None else function(x)


def _merged(operation: Callable[..., np.ndarray], settings: Settings, *xs: np.ndarray) -> np.ndarray | None:
    """Keras 3 records `x * 2` under the name of a merging layer too, with one input."""
    return reduce(operation, xs) if len(xs) > 1 else None


def _in_any_rank(name: str, step: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {f"{name}{rank}D": step for rank in (1, 2, 3)}


_ONLY_IN_TRAINING = ("Dropout", "AlphaDropout", "GaussianDropout", "GaussianNoise", "ActivityRegularization")
_AUGMENTATION = ("RandomFlip", "RandomRotation", "RandomTranslation", "RandomZoom", "RandomContrast")

# By class. Each takes the layer's settings and its inputs, and gives None for settings that it does not cover.
_STEPS: dict[str, Callable[..., np.ndarray | None]] = {
    **dict.fromkeys(["Identity", "Masking", *_ONLY_IN_TRAINING, *_AUGMENTATION], lambda settings, x: x),
    **_in_any_rank("SpatialDropout", lambda settings, x: x),
    "Activation": activated,
    "ReLU": lambda settings, x: _relu(x, settings["negative_slope"], settings["max_value"], settings["threshold"]),
    "LeakyReLU": lambda settings, x: _relu(x, settings.get("negative_slope", settings.get("alpha"))),
    "ELU": lambda settings, x: _elu(x, settings["alpha"]),
    "Softmax": lambda settings, x: _softmax(x, tuple(np.atleast_1d(settings["axis"]))),
    "Rescaling": lambda settings, x: x * np.asarray(settings["scale"]) + np.asarray(settings["offset"]),
    "Flatten": lambda settings, x: x.reshape(len(x), -1),
    "Reshape": lambda settings, x: x.reshape(len(x), *settings["target_shape"]),
    "Permute": lambda settings, x: x.transpose(0, *settings["dims"]),
    "RepeatVector": lambda settings, x: x[:, None].repeat(settings["n"], 1),
    **_in_any_rank("MaxPooling", partial(_pooled, np.nanmax)),
    **_in_any_rank("AveragePooling", partial(_pooled, np.nanmean)),
    **_in_any_rank("GlobalMaxPooling", partial(_globally_pooled, np.max)),
    **_in_any_rank("GlobalAveragePooling", partial(_globally_pooled, np.mean)),
    **_in_any_rank("ZeroPadding", lambda settings, x: np.pad(x, [(0, 0), *pairs(settings["padding"]), (0, 0)])),
    **_in_any_rank("Cropping", _cropped),
    **_in_any_rank("UpSampling", _upsampled),
    "Add": partial(_merged, np.add),
    "Subtract": lambda settings, x, y: x - y,
    "Multiply": partial(_merged, np.multiply),
    "Average": lambda settings, *xs: reduce(np.add, xs) / len(xs),
    "Maximum": partial(_merged, np.maximum),
    "Minimum": partial(_merged, np.minimum),
    "Concatenate": lambda settings, *xs: np.concatenate(xs, settings["axis"]),
}


def result(kind: str, settings: Settings, inputs: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """What a layer without weights gives. None if its maths, or one of its inputs, is not known."""
    if kind not in _STEPS or settings.get("data_format") == "channels_first" or any(x is None for x in inputs):
        return None
    try:
        return _STEPS[kind](settings, *inputs)
    except (KeyError, TypeError, ValueError):  # Keras 1 has other settings, and shapes may differ already.
        return None
