"""The habits of NumPy, PyTorch and Keras, each answered with this library's spelling.

Most of them fail by themselves, and only get advice added to their error. Three would give a wrong result: PyTensor
compares variables by identity, so `x == 0` is False; NumPy takes a tensor for one object, so `np.dot(x, W)` is `x * W`;
and `W.get_value()` is compiled in as a constant. PyTensor relies on all three. So while a graph is built, the methods
are replaced by guards, which act on a user's lines and leave those of libraries alone.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Number
from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.engine import BUILDING, Shared, Tensor
from framework.layers.core import staleness

_LIBRARIES = {"framework", "pytensor", "numpy", "scipy", "jax", *sys.stdlib_module_names}
_IMPORT = "with `import pytensor.tensor as T`"

_MODES = "There is no mode to switch: a Trainer's steps run in training mode, and predict and evaluate in testing mode."
_DEVICES = "The Trainer places a model and its data; see its devices=. For float64, write Model(dtype='float64')."
_TRAINER = "Write Trainer(model, Dataset(x, y), cost=..., optimizer=..., epochs=...).run()."
OF_MODELS = {
    **dict.fromkeys(["fit", "compile", "fit_generator", "zero_grad", "backward"], _TRAINER),
    **dict.fromkeys(["eval", "train"], f"{_MODES} For predictions with noise, write model.predict(x, training=True)."),
    **dict.fromkeys(["to", "cuda", "cpu", "double"], _DEVICES),
    **dict.fromkeys(["parameters", "trainable_variables", "trainable_weights"], "Write model.params."),
    **dict.fromkeys(
        ["state_dict", "get_weights", "save_weights"], "Write model.named_variables() or model.save(path)."
    ),
    **dict.fromkeys(
        ["load_state_dict", "set_weights", "load_weights"], "Write model.load(path) or .copy_weights(other)."
    ),
    **dict.fromkeys(["add_weight", "register_parameter"], "Write self.add_param(shape, init), in build."),
    "register_buffer": "Write self.add_state(shape, init), in build.",
    "named_parameters": "Write model.named_params().",
    "requires_grad_": "Write layer.freeze() or layer.unfreeze().",
    "evaluate": "Write Trainer(model, data, cost=...).evaluate(data).",
    "train_on_batch": "Write trainer.training(x, y).",
}
_OF_TENSORS = {
    "view": "Write x.reshape((x.shape[0], -1)), with the sizes in a tuple.",
    "permute": "Write x.transpose(0, 2, 1).",
    "unsqueeze": "Write x[:, None] or T.expand_dims(x, axis).",
    **dict.fromkeys(["expand", "expand_as"], "Write T.broadcast_to(x, shape)."),
    "detach": "Write pytensor.gradient.disconnected_grad(x).",
    **dict.fromkeys(["float", "long", "to"], "Write x.astype(self.dtype) or x.astype('int64')."),
    **dict.fromkeys(["item", "numpy", "tolist"], "A tensor has no value yet. To see it, write self.print('x', x)."),
    **dict.fromkeys(["cuda", "cpu", "device", "contiguous"], "Leave it out: XLA places and lays out the arrays."),
    "masked_fill": "Write T.switch(mask, value, x).",
    "clamp": "Write T.clip(x, low, high).",
    "softmax": "Write T.special.softmax(x, axis=-1).",
    "relu": "Write framework.layers.activations.relu(x).",
    "dim": "Write x.ndim.",
    "numel": "Write x.size.",
    "backward": "The Trainer takes the gradient of the cost. For another, write pytensor.grad(cost, x).",
}
_NO_TRUTH = (
    "A tensor has no value while the graph is built, so `if`, `and`, `max` and NumPy cannot look at it. Write "
    f"T.switch(x > 0, a, b), a & b or T.maximum(a, b), {_IMPORT}; for whole branches, pytensor.ifelse.ifelse."
)
_NO_NUMBER = (
    "NumPy and math work on numbers and arrays. For a symbolic tensor, write the function of the same name in T, "
    f"such as T.sqrt, {_IMPORT}."
)
_AXES = "Write axis= and keepdims=, as in x.sum(axis=1, keepdims=True)."
_this_thread = threading.local()


@contextmanager
def watching() -> Iterator[None]:
    """Inside, a user's code builds a graph."""
    with BUILDING, ExitStack() as stack:
        if not getattr(_this_thread, "is_watching", False):
            _this_thread.is_watching = True
            stack.callback(setattr, _this_thread, "is_watching", False)
            stack.enter_context(_advising_on_attributes())
            for owner, name, guard in _GUARDS:
                stack.enter_context(_replaced(owner, name, guard))
        yield


@contextmanager
def _replaced(owner: type, name: str, method: Any) -> Iterator[None]:
    own = vars(owner).get(name)  # None if the class inherits the method, or lacks it
    setattr(owner, name, method)
    try:
        yield
    finally:
        if own is None:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def _advising_on_attributes() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        if isinstance(error.obj, Tensor) and error.name in _OF_TENSORS:
            error.args = (f"{error}. {_OF_TENSORS[error.name]}",)
        raise


def _is_called_by_a_user() -> bool:
    """Whether the guard that asks was called from a user's line. Nothing but the frame tells that from PyTensor's."""
    frame: Any = inspect.currentframe()
    package = str(frame.f_back.f_back.f_globals.get("__name__")).partition(".")[0]
    return getattr(_this_thread, "is_watching", False) and package not in _LIBRARIES


def _comparison(operator: str, spelling: str) -> Callable[[Tensor, Any], Any]:
    def compare(x: Tensor, other: Any) -> Any:
        has_entries = isinstance(other, Number | np.ndarray | np.generic | Tensor | list | tuple)
        # Asking whether two weights are the same one, as `W in self.params` does, means what it says.
        asks_for_identity = other is x or (isinstance(x, Shared) and isinstance(other, Shared))
        if has_entries and not asks_for_identity and _is_called_by_a_user():
            raise TypeError(
                f"`{operator}` on a tensor compares the Python objects and not their entries. Write {spelling}(a, b), "
                f"{_IMPORT}. To ask whether two are the same variable, write `is`."
            )
        return NotImplemented

    return compare


def _numpy_function(x: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not _is_called_by_a_user():
        return function.__wrapped__(*args, **kwargs)
    name = function.__name__
    raise TypeError(f"NumPy's {name} works on arrays, and was given a symbolic tensor. {_spelling(name)}")


def _spelling(name: str) -> str:
    for prefix, module in (("T", T), ("T.linalg", T.linalg)):
        if hasattr(module, name):
            return f"Write {prefix}.{name}, {_IMPORT}."
    return f"Write x.{name}." if hasattr(Tensor, name) else "Use the functions of pytensor.tensor."


def _with_advice(method: Callable[..., Any], advice: str) -> Callable[..., Any]:
    """`method`, with advice added to any TypeError that it raises."""

    def advised(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except TypeError as error:
            error.args = (f"{str(error).rstrip('.')}. {advice}",)
            raise

    return advised


def _get_value(variable: Shared, *args: Any, _original: Any = Shared.get_value, **kwargs: Any) -> Any:
    value = _original(variable, *args, **kwargs)
    return staleness.value_read(variable, value) if _is_called_by_a_user() else value


_GUARDS = [
    (Tensor, "__eq__", _comparison("==", "T.eq")),
    (Tensor, "__ne__", _comparison("!=", "T.neq")),
    (Tensor, "__array_function__", _numpy_function),
    (Tensor, "__bool__", _with_advice(Tensor.__bool__, _NO_TRUTH)),
    (Tensor, "__float__", _with_advice(Tensor.__float__, _NO_NUMBER)),
    (Tensor, "__int__", _with_advice(Tensor.__int__, _NO_NUMBER)),
    (Tensor, "reshape", _with_advice(Tensor.reshape, "Give the sizes in a tuple: x.reshape((x.shape[0], -1)).")),
    *((Tensor, name, _with_advice(getattr(Tensor, name), _AXES)) for name in ("sum", "mean", "max", "min", "argmax")),
    (Shared, "get_value", _get_value),
]
