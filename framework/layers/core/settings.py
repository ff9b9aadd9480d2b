"""The settings of built-in layers as JSON, by which a weights file says what its model was made of."""

import functools
import inspect
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np
from pytensor.tensor.elemwise import Elemwise

from framework.engine import Author, Shared, Tensor, author_of
from framework.layers.core.tree import PER_PASS, Node, attributes
from framework.layers.core.variables import Tie

# Stands for a value that JSON cannot describe, such as a function of the user's.
OPAQUE = {"opaque": True}
# What a model holds about its training and its data. None of it is part of its maths.
_NO_SETTINGS = frozenset({"seed", "dtype", "schema", "cost_weights", "pretrained_params", "load_report", *PER_PASS})


def is_built_in(kind: Any) -> bool:
    """Whether a class or a function is the library's. A user's subclass is not."""
    return _package_of(kind) == "framework"


def arguments_of(kind: type, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call of a layer's class, by name and with the defaults. Initial values are left out."""
    signature = _signature(kind)
    bound = signature.bind(None, *args, **kwargs)
    bound.apply_defaults()
    found = {}
    for name, value in list(bound.arguments.items())[1:]:
        is_initial = Tie in typing.get_args(signature.parameters[name].annotation)
        is_tie = isinstance(value, Tie | Tensor | Node)
        if name not in _NO_SETTINGS and (is_tie or not is_initial):
            found[name] = _as_json(value)
    return found


def public_settings(layer: Node) -> dict[str, Any]:
    """A layer's public attributes as they are now, since a program may have assigned to them. Weights are left out."""
    return {
        name: _as_json(value)
        for name, value in attributes(layer).items()
        if not (name.startswith("_") or name in _NO_SETTINGS or isinstance(value, Tensor))
    }


@functools.cache
def _signature(kind: type) -> inspect.Signature:
    return inspect.signature(kind.__init__)  # type: ignore[misc]


def _package_of(value: Any) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _as_json(value: Any, around: tuple[int, ...] = ()) -> Any:
    """`around` has the ids of the containers that the value lies in."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if id(value) in around:
        return OPAQUE
    around = (*around, id(value))
    if isinstance(value, list | tuple):
        return [_as_json(item, around) for item in value]
    if isinstance(value, Mapping):
        return {"items": [[_as_json(key), _as_json(item, around)] for key, item in value.items()]}
    if isinstance(value, Node):
        return {"layer": type(value).__name__}
    if isinstance(value, Tie | Shared):
        return {"tied": "transposed" if isinstance(value, Tie) and value.transpose else "as it is"}
    if isinstance(value, functools.partial):
        return {"partial": _as_json([value.func, value.args, value.keywords])}
    if isinstance(value, Elemwise) and author_of(value) is not Author.USER:  # such as T.tanh
        return {"function": str(value.scalar_op)}
    # A function that was made inside another may have captured settings, which its name does not tell.
    is_named = callable(value) and hasattr(value, "__name__") and not getattr(value, "__closure__", None)
    if is_named and not inspect.ismethod(value) and _package_of(value) in ("framework", "pytensor"):
        return {"function": value.__name__}
    return OPAQUE
