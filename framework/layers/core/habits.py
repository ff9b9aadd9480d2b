"""The habits of NumPy, PyTorch and Keras, each answered with this library's spelling.

Most of them fail by themselves, and only get advice added. Two do not: PyTensor compares variables by identity, so
`x == 0` is False; and NumPy takes a tensor for one object, so `np.dot(x, W)` is `x * W`. PyTensor relies on both.
So while a user's function builds a graph, they are errors in that user's lines, and nowhere else.
"""

import dis
import inspect
import linecache
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Number
from types import FrameType
from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.engine.compile.graph import BUILDING
from framework.engine.types import Shared, Tensor

_LIBRARIES = {"framework", "pytensor", "numpy", "scipy", "jax", *sys.stdlib_module_names}
# These only ask a tensor, which knows the answer.
_HARMLESS = {np.shape, np.ndim, np.size, np.result_type, np.transpose, np.swapaxes, np.squeeze}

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
    "backward": "The Trainer takes the gradient of the cost. For another, write pytensor.grad(cost, x).",
}
_BY_MESSAGE = {
    r"keyword argument '(dim|keepdim)'": "Write axis= and keepdims=, as in x.sum(axis=1, keepdims=True).",
    r"converted to Python bool|does not support boolean": (
        "A tensor has no value while the graph is built, so `if`, `and` and `max` cannot look at it. Write "
        "T.switch(x > 0, a, b), a & b or T.maximum(a, b); for whole branches, pytensor.ifelse.ifelse."
    ),
    r"'Tensor\w+' (object is not callable|has no len)": "For a size, write x.shape[0].",
    r"reshape\(\) takes|ndim=\S+ does not match": "Give the sizes in a tuple: x.reshape((x.shape[0], -1)).",
}
_this_thread = threading.local()


@contextmanager
def watching() -> Iterator[None]:
    """Inside, a user's code builds a graph."""
    with BUILDING, ExitStack() as stack:
        if not getattr(_this_thread, "is_watching", False):
            _this_thread.is_watching = True
            stack.callback(setattr, _this_thread, "is_watching", False)
            stack.enter_context(_advising())
            for name, method in _GUARDS.items():
                stack.enter_context(_replaced(name, method))
        yield


@contextmanager
def _replaced(name: str, method: Any) -> Iterator[None]:
    """A tensor inherits each of these methods, or lacks it."""
    setattr(Tensor, name, method)
    try:
        yield
    finally:
        delattr(Tensor, name)


@contextmanager
def _advising() -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError, ValueError) as error:
        if len(error.args) == 1 and (advice := _advice(error)):
            error.args = (f"{str(error).rstrip('.')}. {advice}",)
        raise


def _advice(error: Exception) -> str | None:
    if isinstance(error, AttributeError):
        return _OF_TENSORS.get(error.name or "") if isinstance(error.obj, Tensor) else None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    lines = [
        line for frame, line in zip(frames, traceback.extract_tb(error.__traceback__), strict=True) if _is_users(frame)
    ]
    failed = _failed_expression(lines[-1]) if lines else ""
    if not isinstance(error, HabitError) and (call := re.match(r"(?:np|numpy|math)\.([\w.]+)\(", failed)):
        return f"NumPy and math work on numbers and arrays, not on symbolic tensors. {_spelling(call[1])}"
    return next((advice for pattern, advice in _BY_MESSAGE.items() if re.search(pattern, str(error))), None)


def _failed_expression(frame: traceback.FrameSummary) -> str:
    return linecache.getline(frame.filename, frame.lineno or 0).encode()[frame.colno or 0 :].decode().lstrip()


def _spelling(function: str) -> str:
    name = function.rpartition(".")[2]
    for prefix, module in (("T", T), ("T.linalg", T.linalg)):
        if hasattr(module, name):
            return f"Write {prefix}.{name}, with `import pytensor.tensor as T`."
    return "Use the functions of pytensor.tensor."


class HabitError(TypeError):
    """Its message has the advice already."""


def _is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES


def _caller() -> Any:
    """The frame that called the guard that calls this."""
    frame: Any = inspect.currentframe()
    return frame.f_back.f_back


def _is_watched(frame: FrameType) -> bool:
    return getattr(_this_thread, "is_watching", False) and _is_users(frame)


def _comparison(operator: str, function: str) -> Callable[[Tensor, Any], Any]:
    def compare(x: Tensor, other: Any) -> Any:
        # Asking whether two weights are the same one, or looking a tensor up in a list, means what it says.
        is_identity = other is x or (isinstance(x, Shared) and isinstance(other, Shared))
        if not is_identity and isinstance(other, Tensor | Number | np.ndarray | np.generic | list):
            frame = _caller()
            if _is_watched(frame) and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "COMPARE_OP":
                raise HabitError(
                    f"`{operator}` on a tensor compares the Python objects and not their entries, so here it is always "
                    f"{operator == '!='}. Write T.{function}(a, b), with `import pytensor.tensor as T`. To ask whether "
                    "two are the same variable, write `is`."
                )
        return NotImplemented

    return compare


def _numpy_function(x: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if function not in _HARMLESS and _is_watched(_caller()):
        name = function.__name__
        raise HabitError(f"NumPy's {name} works on arrays, and was given a symbolic tensor. {_spelling(name)}")
    return function.__wrapped__(*args, **kwargs)


_GUARDS = {"__eq__": _comparison("==", "eq"), "__ne__": _comparison("!=", "neq"), "__array_function__": _numpy_function}
