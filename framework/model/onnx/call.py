"""The call of a model's method that a file stands for, with example arrays by the names of the file's inputs."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T

from framework.datasets import in_training_order
from framework.engine import Shared, Tensor
from framework.layers import Layer, PassResult, core_of, decode_argument, describe, trace_method
from framework.model import fields, prediction
from framework.model.arguments import Arguments

MOST_ROWS = 32  # Of an example.
_MADE_UP_ROWS = 4
_MADE_UP_SIZE = 8  # Of an axis that the model was built without knowing.

Shapes = Mapping[str, tuple[int | None, ...]]


class _Input(NamedTuple):
    """Stands for an array among the arguments."""

    name: str


class Call:
    """`arrays` holds the example, and `with_inputs` puts anything else in its places among the arguments."""

    def __init__(self, model: Layer, method: str, example: tuple[Any, ...], named: dict[str, Any]) -> None:
        self.model, self.method, function = model, method, getattr(model, method)
        named = {name: in_training_order(value, getattr(model, "schema", None), name) for name, value in named.items()}
        if not example and not any(np.ndim(value) for value in named.values() if not isinstance(value, Shared | tuple)):
            example = (_made_up(model, function, named),)
        with closing(prediction.parts(model, method, example, MOST_ROWS)) as parts:
            arguments = Arguments(function, next(parts), named, model.dtype)
        if not arguments.rows():
            raise ValueError("export_onnx needs an example with at least one array, of at least one row.")
        self.arrays: dict[str, np.ndarray] = {}
        remaining = iter(arguments.arrays)

        def slot(value: Any, name: str) -> Any:
            if isinstance(value, tuple):
                return tuple(slot(part, f"{name}_{index}") for index, part in enumerate(value))
            if isinstance(value, dict):  # the arguments of **kwargs
                return {key: slot(part, key) for key, part in value.items()}
            if not isinstance(value, Tensor) or isinstance(value, Shared):
                return value
            if name in self.arrays:
                raise ValueError(f"Two inputs of {describe(model)} would be named {name!r}. Rename an argument.")
            self.arrays[name] = np.ascontiguousarray(next(remaining)[:MOST_ROWS], value.dtype)
            return _Input(name)

        args, kwargs = arguments.symbolic()
        positional = inspect.signature(function).bind_partial(*args).arguments
        self._args = tuple(slot(value, name) for name, value in zip(_names(function, positional), args, strict=True))
        self._kwargs = slot(kwargs, "")

    def with_inputs(self, inputs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        def filled(value: Any) -> Any:
            if isinstance(value, _Input):
                return inputs[value.name]
            return tuple(map(filled, value)) if isinstance(value, tuple) else value

        return filled(self._args), {name: filled(value) for name, value in self._kwargs.items()}

    def trace(self, shapes: Shapes) -> tuple[dict[str, Tensor], PassResult]:
        """The inputs and the pass in testing mode, for inputs of these shapes."""
        inputs = {name: T.tensor(name, dtype=self.arrays[name].dtype.name, shape=shapes[name]) for name in self.arrays}
        return inputs, trace_method(self.model, self.method, *self.with_inputs(inputs), training=False, learning=False)


def _names(function: Callable[..., Any], positional: Mapping[str, Any]) -> list[str]:
    """A name for each positional argument. Those that `*args` takes are numbered."""
    parameters, names = inspect.signature(function).parameters, []
    for name, value in positional.items():
        is_many = parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
        names += [f"{name}_{index}" for index in range(len(value))] if is_many else [name]
    return names


def _made_up(model: Layer, function: Callable[..., Any], named: dict[str, Any]) -> dict[str, Any]:
    """Arguments by name, like those that the model was built for."""
    built_for = core_of(model).built_for or {"args": [], "kwargs": {}, "forward": False}
    positional = inspect.signature(model.forward).parameters if built_for["forward"] else ()
    known = dict(zip(positional, built_for["args"], strict=False)) | built_for["kwargs"]
    required = [one.name for one in inspect.signature(function).parameters.values() if one.default is one.empty]
    if not known or not known.keys() | named.keys() >= set(required):
        raise ValueError(
            f"The shapes of the inputs of {describe(model)}.{getattr(function, '__name__', 'forward')} are not known. "
            "Pass an example, as in export_onnx(path, x[:8])."
        )
    rng = np.random.default_rng(0)

    def values(value: Any, name: str) -> Any:
        if isinstance(value, list):
            return tuple(values(part, name) for part in value)
        if not isinstance(value, Tensor):
            return value
        shape = (_MADE_UP_ROWS, *(size or _MADE_UP_SIZE for size in value.type.shape[1:]))
        numbers = rng.random(shape)
        if "mask" in name and len(shape) == 2:  # real steps, and then padding
            return (np.arange(shape[1]) < np.ceil(numbers[:, :1] * shape[1])).astype(value.dtype)
        is_whole = not value.dtype.startswith("float") or "mask" in name
        return (numbers < 0.7 if is_whole else numbers).astype(value.dtype)

    return {name: values(decode_argument(known[name]), name) for name in fields.named_by(function, known)}
