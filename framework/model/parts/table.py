"""The classes and functions that a file may name. A name is only ever looked up here, and never imported."""

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import pytensor.tensor as T
from pytensor.tensor.elemwise import Elemwise

from framework import initializers, layers
from framework.engine import MaxPool, Sliding, SumPool
from framework.layers import Layer, is_built_in

Kind = TypeVar("Kind", bound=type)

# These are imported only for a file that needs them, since they take time and some need an extra.
_LATER_PACKAGES = ("framework.adapters", "framework.estimators", "framework.forecasting", "framework.pretrained")
_marked: dict[str, type] = {}


def storable(kind: Kind) -> Kind:
    """A decorator for a class whose attributes files may hold, so that `framework.load` can put it together again.

    The state is that of `__getstate__`, as for a pickle. It may have plain values, containers, NumPy arrays, dates,
    layers and other storable objects. Whoever loads the file must have imported the class. A file holds no symbolic
    expression. If the class has a method `remake_expressions`, each one in it or in its parts is loaded as None, and
    that method is then called to assign them again.

    Args:
        kind: A layer, a model or any other class.

    >>> import framework
    >>> @storable
    ... class Scale(framework.Model):
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> model = Scale()
    >>> model.factor = 3
    >>> model.save("scale.safetensors")
    >>> framework.load("scale.safetensors").predict([2.0]).tolist()
    [6.0]
    """
    _marked[class_name(kind)] = kind
    return kind


def is_storable(kind: type) -> bool:
    """A subclass is not storable because its base is: it may hold data that is private."""
    return _marked.get(class_name(kind)) is kind or (issubclass(kind, Layer) and is_built_in(kind))


def class_name(kind: type) -> str:
    """The library's public classes go by their package, so that they can move between its modules."""
    is_public = is_built_in(kind) and not kind.__name__.startswith("_")
    module = ".".join(kind.__module__.split(".")[:2]) if is_public else kind.__module__
    return f"{module}.{kind.__qualname__}"


def classes_for(names: set[str]) -> dict[str, type]:
    """The table of classes, with those of the library's packages that any of these names lies in."""
    for package in _LATER_PACKAGES:
        if any(name.startswith(f"{package}.") for name in names):
            importlib.import_module(package)
    return {class_name(kind): kind for kind in _subclasses(Layer) if is_built_in(kind)} | _marked


def _subclasses(kind: Any) -> Iterator[type]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _subclasses(subclass)


@functools.cache
def functions() -> dict[str, Callable[..., Any]]:
    """What an activation, a `Lambda` or a merge can be. Each only builds a graph, or a container."""
    activations = layers.activations
    found: dict[str, Callable[..., Any]] = {name: getattr(activations, name) for name in activations.__all__}
    found |= {f"T.{name}": value for name, value in vars(T).items() if isinstance(value, Elemwise)}
    found |= {f"T.{name}": getattr(T, name) for name in ("clip", "concatenate", "max", "mean", "min", "stack", "sum")}
    found |= {f"T.special.{name}": getattr(T.special, name) for name in ("log_softmax", "softmax")}
    return found | {"list": list, "tuple": tuple}


def function_name(value: Any) -> str | None:
    """None for what is not in the table. An Op that has been through a pickle is equal to its entry, but not it."""
    is_op = isinstance(value, Elemwise)
    return next((name for name, known in functions().items() if known is value or (is_op and known == value)), None)


def initializer_makers() -> dict[str, Callable[..., Any]]:
    return {name: getattr(initializers, name) for name in initializers.__all__ if name.islower()}


# What convolutions and poolings keep of their settings.
for _kind in (MaxPool, Sliding, SumPool):
    storable(_kind)
