"""Describing objects as JSON and arrays.

A plain value or a list stands for itself. Anything else is a JSON object with one key, which says what it is. Layers,
variables and storable objects have an identity, so each is written once, in a list, and is referred to by its index.
"""

import base64
import datetime
import functools
from collections import Counter, OrderedDict, defaultdict
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import numpy as np

from framework.engine import Shared, Tensor
from framework.initializers import recipe_of
from framework.layers import Layer, Tie, core_of, is_param, join, layers_in, stored_state, variables_in
from framework.model.parts import table

VERSION = 1
# Of the arrays that are attributes, and no model's variables.
ARRAY_PREFIX = "parts/"
_PLAIN = {type(None), bool, int, float, str}


def array_name(place: str, path: str) -> str:
    """The name in a file of a variable of the model at `place`."""
    return f"{place}/{path}" if place else path


def arrays_at(place: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Of a file's arrays, those of the model at `place`, by their paths in it."""
    prefix = array_name(place, "")
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


class Encoder:
    """Describes one object and all that it holds.

    Attributes:
        description: The JSON.
        models: The outermost layers by their place, such as "model_". The caller is to write their variables.
        arrays: The other arrays, by the names that the description has for them.
        expressions: The places of symbolic expressions, which cannot be described.
    """

    def __init__(self, root: Any) -> None:
        self.models: dict[str, Layer] = {}
        self.arrays: dict[str, np.ndarray] = {}
        self.expressions: list[str] = []
        self._objects: list[dict[str, Any]] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # By id: the index, and the object, lest its id be used again.
        self._array_names: dict[Shared, str] = {}
        self._build_numbers: dict[int, int | None] = {}
        self._open: set[int] = set()  # The ids of the containers around the present value.
        self._remakers = 0  # How many of the objects around the present value make their expressions again.
        self.description = {
            "version": VERSION,
            "root": self._value(root, ""),
            "objects": self._objects,
            "models": {place: self._seen[id(model)][0] for place, model in self.models.items()},
        }

    def _value(self, value: Any, place: str) -> Any:
        if not isinstance(value, list | dict | SimpleNamespace):
            return self._described(value, place)
        # A container has no identity in a file, so it cannot hold itself. That must not stop a model being saved.
        if id(value) in self._open:
            return self._reference(value, place)
        self._open.add(id(value))
        described = self._described(value, place)
        self._open.remove(id(value))
        return described

    def _described(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):  # Before the plain types, from some of which these derive.
            return {"scalar": self._array(np.asarray(value), place)}
        if type(value) in _PLAIN:
            return value
        if isinstance(value, tuple) and table.is_storable(type(value)):
            return {"record": [table.class_name(type(value)), self._items(value, place)]}
        if isinstance(value, Layer | Shared) or table.is_storable(type(value)):
            return self._reference(value, place)
        if type(value) is list:
            return self._items(value, place)
        if type(value) in (dict, Counter, OrderedDict, defaultdict):
            return self._dict(value, place)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.names:
            return self._array(value, place)
        if isinstance(value, Tensor):
            return self._expression(value, place)
        return self._other(value, place) or self._reference(value, place)

    def _items(self, items: Any, place: str) -> list[Any]:
        if _PLAIN.issuperset(map(type, items)):  # Such as a vocabulary.
            return list(items)
        return [self._value(item, join(place, str(index))) for index, item in enumerate(items)]

    def _dict(self, items: dict[Any, Any], place: str) -> dict[str, Any]:
        values = [self._value(item, join(place, str(key))) for key, item in items.items()]
        if all(type(key) is str for key in items):
            return {"dict": dict(zip(items, values, strict=True))}
        return {"pairs": [self._items(items, place), values]}

    def _array(self, array: np.ndarray, place: str) -> dict[str, Any]:
        if array.dtype.kind in "mM":
            return {"times": [array.dtype.name, self._array(array.astype("int64"), place)]}
        if array.dtype.kind in "OSTUc":
            items = self._items(array.ravel().tolist(), place)
            return {"cells": [array.dtype.kind, list(array.shape), items]}
        name = f"{ARRAY_PREFIX}{len(self.arrays)}"
        self.arrays[name] = array
        return {"array": name}

    def _expression(self, value: Tensor, place: str) -> dict[str, Any] | None:
        """Only what `tied(..., transpose=True)` makes can be described."""
        source = value.owner.inputs[0] if value.owner and value.owner.inputs else None
        if source is not None and source.ndim >= 2 and value.owner.op == source.mT.owner.op:
            return {"transposed": self._value(source, place)}
        if self._remakers:
            return None
        self.expressions.append(place)
        return {"expression": place}

    def _other(self, value: Any, place: str) -> dict[str, Any] | None:
        """None for a value that is the user's own."""
        if type(value) in (tuple, set, frozenset):
            in_order = value if isinstance(value, tuple) else sorted(value, key=repr)
            return {type(value).__name__: self._items(in_order, place)}
        if type(value).__module__.startswith("pandas") and type(value).__name__ == "Index":  # Names of columns.
            return {"tuple": self._items(value.tolist(), place)}
        if isinstance(value, SimpleNamespace):
            return {"namespace": self._dict(vars(value), place)}
        if isinstance(value, Tie):
            return {"tie": self._items([value.source, value.transpose], place)}
        if isinstance(value, np.random.RandomState):
            return {"random_state": self._value(value.get_state(), place)}
        if isinstance(value, functools.partial) and (name := table.function_name(value.func)):
            return {"partial": [name, self._items(value.args, place), self._dict(value.keywords, place)]}
        if callable(value) and (name := table.function_name(value)):
            return {"function": name}
        if recipe := recipe_of(value):
            return {"initializer": recipe}
        return _leaf(value)

    def _reference(self, value: Any, place: str) -> dict[str, int]:
        if id(value) not in self._seen:
            record: dict[str, Any] = {}
            self._seen[id(value)] = len(self._objects), value
            self._objects.append(record)
            record |= self._record(value, place)
        return {"object": self._seen[id(value)][0]}

    def _record(self, value: Any, place: str) -> dict[str, Any]:
        if isinstance(value, Layer) and id(value) not in self._build_numbers:
            self._enter_model(value, place)
        if isinstance(value, Shared) and isinstance(array := value.get_value(borrow=True), np.ndarray):
            return {
                "variable": self._array_names.get(value) or self._array(array, place)["array"],
                "name": value.name,
                "shape": list(value.type.shape),
                "is_param": is_param(value),
            }
        if not table.is_storable(type(value)):
            return _custom(value, place)
        is_layer = isinstance(value, Layer)
        state = stored_state(value, self._build_numbers[id(value)]) if is_layer else value.__getstate__()
        if self.models.get(place) is value:
            state.pop("schema", None)  # The header has it, and a vocabulary can make it large.
        remakes = hasattr(type(value), "remake_expressions")
        self._remakers += remakes
        described = self._value(state, place)
        self._remakers -= remakes
        return {"class": table.class_name(type(value)), "state": described}

    def _enter_model(self, model: Layer, place: str) -> None:
        self.models[place] = model
        for path, variable in variables_in(model).items():
            self._array_names.setdefault(variable, array_name(place, path))
        layers = sorted(layers_in(model).values(), key=lambda layer: core_of(layer).built_at or 0)
        for number, layer in enumerate(layers, 1):
            self._build_numbers.setdefault(id(layer), None if core_of(layer).built_at is None else number)


def _leaf(value: Any) -> dict[str, Any] | None:
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if isinstance(value, PurePath):
        return {"path": str(value)}
    if type(value) is datetime.timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    # The text of a time has its offset, but not the name of its zone.
    has_named_zone = not isinstance(getattr(value, "tzinfo", None), datetime.timezone | None)
    if type(value) in (datetime.date, datetime.datetime) and not has_named_zone:
        return {type(value).__name__: value.isoformat()}
    return None


def _custom(value: Any, place: str) -> dict[str, Any]:
    """Of what is the user's own, only the name is written: the rest is code, or data that may be private."""
    named = value.func if isinstance(value, functools.partial) else value
    is_function = not isinstance(value, Layer) and isinstance(getattr(named, "__name__", None), str)
    return {
        "custom": named.__name__ if is_function else type(value).__name__,
        "place": place,
        "is_function": is_function,
    }
