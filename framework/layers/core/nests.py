"""Tensors in nests of lists, tuples and dicts, which is what a layer may take and return."""

from collections.abc import Callable
from typing import Any

from pytensor.graph.basic import Variable

from framework.engine import Tensor


def tensors(value: Any) -> list[Variable]:
    """The variables in a nest of lists, tuples and dicts."""
    if isinstance(value, list | tuple | dict):
        return [found for item in (value.values() if isinstance(value, dict) else value) for found in tensors(item)]
    return [value] if isinstance(value, Variable) else []


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_tensors(function, item) for key, item in value.items()} if tensors(value) else value
    if isinstance(value, list | tuple) and tensors(value):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value) if isinstance(value, Tensor) else value


def shapes_of(value: Any) -> str:
    return ", ".join(str(x.type.shape) for x in tensors(value) if isinstance(x, Tensor))
