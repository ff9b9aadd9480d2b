"""From the arrays of one layer of PyTorch or Keras to the variables of ours: transposes, gate orders and biases."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Roles = dict[str, np.ndarray]


class Converted(NamedTuple):
    """The value of one variable, the roles of the arrays that it is made from, and what was done to them."""

    value: np.ndarray
    roles: tuple[str, ...]
    change: str = ""


Conversion = Callable[[Any, Roles], dict[str, Converted]]


def _taken(arrays: Roles, **roles: str) -> dict[str, Converted]:
    """The variables that are the array of a role as it is."""
    return {name: Converted(arrays[role], (role,)) for name, role in roles.items() if role in arrays}


def _changed(found: dict[str, Converted], name: str, change: str, function: Callable[[Any], Any]) -> None:
    if name in found:
        found[name] = Converted(function(found[name].value), found[name].roles, change)


def _torch_dense(layer: Any, arrays: Roles) -> dict[str, Converted]:
    found = _taken(arrays, W="weight", b="bias")
    _changed(found, "W", "transposed", np.transpose)
    return found


def _torch_convolution(layer: Any, arrays: Roles) -> dict[str, Converted]:
    found = _taken(arrays, W="weight", b="bias")
    _changed(found, "W", "channels last", lambda kernel: np.moveaxis(kernel, (0, 1), (-1, -2)))
    return found


def _torch_transposed_convolution(layer: Any, arrays: Roles) -> dict[str, Converted]:
    def turned(kernel: np.ndarray) -> np.ndarray:
        """From (inputs, filters in a group, *spatial) to (*spatial, inputs in a group, filters)."""
        grouped = np.moveaxis(kernel.reshape(layer.groups, -1, *kernel.shape[1:]), (0, 1, 2), (-2, -3, -1))
        return grouped.reshape(*grouped.shape[:-2], -1)

    found = _taken(arrays, W="weight", b="bias")
    _changed(found, "W", "channels last", turned)
    return found


def _torch_normalization(layer: Any, arrays: Roles) -> dict[str, Converted]:
    return _taken(arrays, gamma="weight", beta="bias", mean="running_mean", variance="running_var")


def _slopes(layer: Any, arrays: Roles) -> dict[str, Converted]:
    found = _taken(arrays, alpha="weight" if "weight" in arrays else "alpha")
    if "alpha" in found and any(size > 1 for size in found["alpha"].value.shape[:-1]):
        raise ValueError("its slopes differ along an axis other than the last, where this library's are shared")
    _changed(found, "alpha", "", lambda slopes: slopes.reshape(-1) if layer.alpha.ndim else slopes.squeeze())
    return found


def _torch_recurrence(layer: Any, arrays: Roles) -> dict[str, Converted]:
    """PyTorch's gates are in our order. It has a bias beside each matrix."""
    found = _taken(arrays, W="weight_ih", U="weight_hh")
    for name in ("W", "U"):
        _changed(found, name, "transposed", np.transpose)
    if "bias_ih" not in arrays or "bias_hh" not in arrays:
        return found
    roles, hidden = ("bias_ih", "bias_hh"), arrays["bias_hh"]
    return found | _biases(layer, arrays["bias_ih"], hidden, roles)


def _biases(layer: Any, outer: np.ndarray, hidden: np.ndarray, roles: tuple[str, ...]) -> dict[str, Converted]:
    """Two biases as one, but for the part that a GRU's reset gate multiplies."""
    if not hasattr(layer, "b_hidden"):
        return {"b": Converted(outer.astype("float64") + hidden, roles, "added up")}
    reset, update, new = np.split(hidden, 3)
    return {
        "b": Converted(outer.astype("float64") + np.concatenate([reset, update, 0 * new]), roles, "added up"),
        "b_hidden": Converted(new, roles[-1:], "the last third"),
    }


def _keras_dense(layer: Any, arrays: Roles) -> dict[str, Converted]:
    return _taken(arrays, W="kernel", b="bias")


def keras_projection(layer: Any, arrays: Roles, heads: int, is_output: bool) -> dict[str, Converted]:
    """Keras gives the dense layers of attention an axis for the heads."""

    def joined(kernel: np.ndarray) -> np.ndarray:
        theirs = kernel.shape[0 if is_output else 1]
        if kernel.ndim != 3 or theirs != heads:
            raise ValueError(f"a kernel of the shape {kernel.shape} is not for {heads} heads")
        return kernel.reshape(-1, kernel.shape[2]) if is_output else kernel.reshape(len(kernel), -1)

    found = _keras_dense(layer, arrays)
    _changed(found, "W", "heads joined", joined)
    _changed(found, "b", "", np.ravel)
    return found


def _keras_convolution(layer: Any, arrays: Roles) -> dict[str, Converted]:
    found = _taken(arrays, W="depthwise_kernel" if "depthwise_kernel" in arrays else "kernel", b="bias")
    if "W" in found and 1 < layer.groups == found["W"].value.shape[-2] and layer.W.type.shape[-2] == 1:
        _changed(found, "W", "a group for each channel", lambda kernel: kernel.reshape(*kernel.shape[:-2], 1, -1))
    return found


def _keras_transposed_convolution(layer: Any, arrays: Roles) -> dict[str, Converted]:
    found = _keras_dense(layer, arrays)
    _changed(found, "W", "inputs before filters", lambda kernel: kernel.swapaxes(-1, -2))
    return found


def _keras_normalization(layer: Any, arrays: Roles) -> dict[str, Converted]:
    gain = "scale" if "scale" in arrays else "gamma"  # as RMSNormalization calls it
    return _taken(arrays, gamma=gain, beta="beta", mean="moving_mean", variance="moving_variance")


def _keras_recurrence(layer: Any, arrays: Roles) -> dict[str, Converted]:
    return _taken(arrays, W="kernel", U="recurrent_kernel", b="bias")


def _keras_gru(layer: Any, arrays: Roles) -> dict[str, Converted]:
    def reset_first(gates: np.ndarray) -> np.ndarray:
        update, reset, new = np.split(gates, 3, axis=-1)
        return np.concatenate([reset, update, new], axis=-1)

    found = _taken(arrays, W="kernel", U="recurrent_kernel")
    for name in ("W", "U"):
        _changed(found, name, "reset gate first", reset_first)
    if "bias" not in arrays:
        return found
    if arrays["bias"].ndim != 2:
        raise ValueError("it was made with reset_after=False, which is another formula than this library's GRU")
    outer, hidden = reset_first(arrays["bias"])
    return found | _biases(layer, outer, hidden, ("bias",))


class Kind(NamedTuple):
    """A class of our layers. Keras 3 numbers a layer's arrays, and `keras_roles` says what they are, by variable."""

    torch: Conversion
    keras: Conversion
    keras_roles: dict[str, str]
    keras_classes: str


_AFFINE = {"W": "kernel", "b": "bias"}
_RECURRENT = {"W": "kernel", "U": "recurrent_kernel", "b": "bias"}
_NORMS = {"gamma": "gamma", "beta": "beta", "mean": "moving_mean", "variance": "moving_variance"}
_CONVOLUTION = Kind(_torch_convolution, _keras_convolution, _AFFINE, r"(depthwise_)?conv\dd")
_TRANSPOSED = Kind(_torch_transposed_convolution, _keras_transposed_convolution, _AFFINE, r"conv\dd_transpose")

# By the name of the class, since layers come after this package.
KINDS = {
    "Dense": Kind(_torch_dense, _keras_dense, _AFFINE, "dense"),
    "Embedding": Kind(
        lambda layer, arrays: _taken(arrays, W="weight"),
        lambda layer, arrays: _taken(arrays, W="embeddings"),
        {"W": "embeddings"},
        "embedding",
    ),
    **{f"Conv{axes}D": _CONVOLUTION for axes in (1, 2, 3)},
    **{f"ConvTranspose{axes}D": _TRANSPOSED for axes in (1, 2)},
    "BatchNorm": Kind(_torch_normalization, _keras_normalization, _NORMS, "batch_normalization"),
    "LayerNorm": Kind(_torch_normalization, _keras_normalization, _NORMS, "layer_normalization"),
    "GroupNorm": Kind(_torch_normalization, _keras_normalization, _NORMS, "group_normalization"),
    "RMSNorm": Kind(_torch_normalization, _keras_normalization, _NORMS, "rms_normalization"),
    "PReLU": Kind(_slopes, _slopes, {"alpha": "alpha"}, "p_re_lu"),
    "RNNCell": Kind(_torch_recurrence, _keras_recurrence, _RECURRENT, "simple_rnn"),
    "LSTMCell": Kind(_torch_recurrence, _keras_recurrence, _RECURRENT, "lstm"),
    "GRUCell": Kind(_torch_recurrence, _keras_gru, _RECURRENT, "gru"),
}
KINDS["PositionEmbedding"] = KINDS["Embedding"]
