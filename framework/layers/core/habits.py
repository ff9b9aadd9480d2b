"""The habits of NumPy, PyTorch and Keras, each answered with this library's spelling.

Most of them fail by themselves, and only get advice added to their error. Two do not: PyTensor compares variables by
identity, so `x == 0` is False; and NumPy takes a tensor for one object, so `np.dot(x, W)` is `x * W`. PyTensor relies
on both. So while a user's function builds a graph, they are refused in that user's lines, and nowhere else. Who asks
decides only whether there is an error: no answer ever differs from PyTensor's own.
"""

import dis
import inspect
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Number
from types import FrameType
from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.engine import BUILDING, Shared, Tensor, free_inputs

_LIBRARIES = {"framework", "pytensor", "numpy", "scipy", "jax", *sys.stdlib_module_names}
# These use only a tensor's own attributes, methods and indexing.
_HARMLESS = {
    *(np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.real, np.imag, np.polyval),
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze, np.flip, np.repeat, np.split, np.array_split),
}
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
# Python and NumPy say what these errors are about only in their text.
_BY_MESSAGE = {
    r"keyword argument '(dim|keepdim)'": "Write axis= and keepdims=, as in x.sum(axis=1, keepdims=True).",
    r"converted to Python bool|does not support boolean": (
        "A tensor has no value while the graph is built, so `if`, `and`, `max` and NumPy cannot look at it. Write "
        f"T.switch(x > 0, a, b), a & b or T.maximum(a, b), {_IMPORT}; for whole branches, pytensor.ifelse.ifelse."
    ),
    r"ufunc|converted to Python (float|int)|array element with a sequence": (
        "NumPy and math work on numbers and arrays. For a symbolic tensor, write the function of the same name in T, "
        f"such as T.isnan or T.sqrt, {_IMPORT}."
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
            stack.enter_context(_refusing_comparisons())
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


@contextmanager
def _refusing_comparisons() -> Iterator[None]:
    """A comparison that was not asked for its truth was taken for an array, whether or not that has failed yet."""
    _this_thread.comparisons = comparisons = list[_Comparison]()
    cause = None
    try:
        yield
    except Exception as error:
        cause = error
        raise
    finally:
        if comparisons:
            raise TypeError(comparisons[0].problem) from cause


def _advice(error: Exception) -> str | None:
    if isinstance(error, AttributeError):
        return _OF_TENSORS.get(error.name or "") if isinstance(error.obj, Tensor) else None
    return next((advice for pattern, advice in _BY_MESSAGE.items() if re.search(pattern, str(error))), None)


def _spelling(name: str) -> str:
    for prefix, module in (("T", T), ("T.linalg", T.linalg)):
        if hasattr(module, name):
            return f"Write {prefix}.{name}, {_IMPORT}."
    return "Use the functions of pytensor.tensor."


def _caller() -> Any:
    """The frame that called the guard that calls this."""
    frame: Any = inspect.currentframe()
    return frame.f_back.f_back


def _is_watched(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return getattr(_this_thread, "is_watching", False) and package not in _LIBRARIES


class _Comparison:
    """What `==` or `!=` on a tensor gives in a user's line. It has PyTensor's answer as its truth, and no other use.

    `if self.rate == 0:` may be meant, for a rate that is either a number or a variable, so it only gets a warning.
    """

    def __init__(self, operator: str, frame: FrameType) -> None:
        self._answer = operator == "!="
        self.problem = (
            f"`{operator}` on a tensor compares the Python objects and not their entries, so in line {frame.f_lineno} "
            f"of {frame.f_code.co_filename} it is always {self._answer}. Write T.{'neq' if self._answer else 'eq'}"
            f"(a, b), {_IMPORT}. To ask whether two are the same variable, write `is`."
        )

    def __bool__(self) -> bool:
        _this_thread.comparisons[:] = [other for other in _this_thread.comparisons if other is not self]
        warnings.warn(self.problem, stacklevel=2)
        return self._answer


def _comparison(operator: str) -> Callable[[Tensor, Any], Any]:
    def compare(x: Tensor, other: Any) -> Any:
        frame, is_number = _caller(), isinstance(other, Number | np.ndarray | np.generic)
        if not _is_watched(frame) or not (is_number or isinstance(other, Tensor | list | tuple)):
            return NotImplemented
        # Asking whether two weights are the same one, or looking a tensor up in a list, means what it says.
        instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
        is_lookup = instruction == "CONTAINS_OP" or (instruction != "COMPARE_OP" and not is_number)
        if is_lookup or other is x or (isinstance(x, Shared) and isinstance(other, Shared)):
            return NotImplemented
        comparison = _Comparison(operator, frame)
        if is_number and free_inputs([x]):
            raise TypeError(comparison.problem)
        _this_thread.comparisons.append(comparison)
        return comparison

    return compare


def _numpy_function(x: Tensor, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if not _is_watched(_caller()):
        return function.__wrapped__(*args, **kwargs)
    # Where a tensor's method does not take NumPy's arguments, NumPy puts the tensor in an array of one object.
    if function in _HARMLESS and not isinstance(result := function.__wrapped__(*args, **kwargs), np.ndarray):
        return result
    name = function.__name__
    raise TypeError(f"NumPy's {name} works on arrays, and was given a symbolic tensor. {_spelling(name)}")


_GUARDS = {"__eq__": _comparison("=="), "__ne__": _comparison("!="), "__array_function__": _numpy_function}
