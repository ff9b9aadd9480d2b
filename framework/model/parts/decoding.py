"""Putting together the objects that `encoding` described."""

import base64
import copy
import datetime
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytensor

from framework.engine import Shared, resident
from framework.errors import DamagedFileError
from framework.layers import Layer, Tie, restored_state
from framework.model.parts import table
from framework.model.parts.encoding import VERSION

MOST_OBJECTS = 100_000  # Layers, variables and the like, each counted once for each place in which it is used.
MOST_DEPTH = 64  # Of objects inside objects, and of containers inside containers.
MOST_CHARACTERS = 100_000_000  # In NumPy arrays of text.
_OTHER_WAY = "Make the model as it was, and call its load method."
_MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)

_LEAVES: dict[str, Callable[[Any], Any]] = {
    "bytes": base64.b64decode,
    "complex": lambda parts: complex(*parts),
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "path": Path,
    "range": lambda parts: range(*parts),
    "timedelta": lambda parts: datetime.timedelta(*parts),
}
_CONTAINERS: dict[str, Callable[[Any], Any]] = {
    "frozenset": frozenset,
    "namespace": lambda items: SimpleNamespace(**items),
    "pairs": lambda both: dict(zip(*both, strict=True)),
    "scalar": lambda array: array[()],
    "set": set,
    "tie": lambda parts: Tie(*parts),
    "transposed": lambda variable: variable.mT,
    "tuple": tuple,
}
# By NumPy's letter for the kind of an array: its dtype, and the type of a cell.
_CELLS: dict[str, tuple[Any, type]] = {
    "O": (object, object),
    "S": (bytes, bytes),
    "T": ("T", str),
    "U": (str, str),
    "c": (complex, complex),
}


class _Refusal(Exception):
    """The description is sound, but cannot be used. The text follows the name of the file."""


class Decoder:
    """Puts together the object of a description.

    Args:
        description: What an `Encoder` gave.
        arrays: The arrays of its file.
        custom: What the user gives for the parts that the description only names, by place or by name.
        source: The file, for errors.

    Attributes:
        root: The object.
        models: The outermost layers in it, by place. The user's own layers in them have no weights yet.
        has_own_code: Whether any part is not the library's.
    """

    def __init__(
        self, description: Any, arrays: Mapping[str, np.ndarray], custom: Mapping[str, Any], source: Path
    ) -> None:
        self._arrays = dict(arrays)  # Each is taken once, so a short file cannot have one copied many times.
        self._characters = 0
        self._custom = custom
        try:
            records = _records(description)
            classed = [record for record in records if "class" in record]
            self._classes = table.classes_for({record["class"] for record in classed})
            self._require_custom(records)
        except (_Refusal, *_MALFORMED) as error:
            raise _reworded(error, source) from None
        # Outside of any `try`, since these run the user's code, whose errors say nothing of the file.
        own = {index: self._own_part(record) for index, record in enumerate(records) if "custom" in record}
        self.has_own_code = bool(own) or any(not record["class"].startswith("framework.") for record in classed)
        try:
            self._objects = [own[i] if i in own else self._blank(record) for i, record in enumerate(records)]
            self._fill(records)
            self.root = self._objects[description["root"]["object"]]
            self.models: dict[str, Layer] = {place: self._objects[i] for place, i in description["models"].items()}
        except (_Refusal, *_MALFORMED) as error:
            raise _reworded(error, source) from None
        for place, model in self.models.items():
            if not isinstance(model, Layer):
                raise TypeError(f"{source} has a layer at {place or 'its root'}, but custom= gives {model!r} for it.")

    def _require_custom(self, records: list[dict[str, Any]]) -> None:
        own = [record for record in records if "custom" in record]
        missing = [one for one in own if one["place"] not in self._custom and one["custom"] not in self._custom]
        if missing:
            raise _Refusal(_how_to_pass(missing, own))

    def _own_part(self, record: dict[str, Any]) -> Any:
        given = self._custom[record["place"] if record["place"] in self._custom else record["custom"]]
        if record.get("is_function"):
            return given
        if isinstance(given, type):
            return given()
        # One layer may stand for several of its class, and the user's own stays as it is.
        return copy.deepcopy(given) if isinstance(given, Layer) else given

    def _blank(self, record: dict[str, Any]) -> Any:
        if "variable" in record:
            return self._variable(record)
        kind: Any = self._class(record["class"])
        return kind.__new__(kind)

    def _class(self, name: str) -> type:
        if name in self._classes:
            return self._classes[name]
        if name.startswith("framework."):
            raise _Refusal(f"holds a {name!r}, which is no built-in part of this release. Upgrade.")
        raise _Refusal(f"holds a {name!r}, which is not built in. Import the module that defines it, and load again.")

    def _variable(self, record: dict[str, Any]) -> Shared:
        array = self._arrays.pop(record["variable"])
        variable = pytensor.shared(array, record["name"], allow_downcast=True, borrow=True, shape=record["shape"])
        if record["is_param"]:
            variable.tag.is_param = True
        return resident(variable)

    def _fill(self, records: list[dict[str, Any]]) -> None:
        """From the last, so that an object's `__setstate__` finds its parts whole."""
        for record, blank in reversed(list(zip(records, self._objects, strict=True))):
            if "class" not in record or "custom" in record:
                continue
            state = self._value(record["state"])
            if isinstance(blank, Layer):
                state = restored_state(state)
            if hasattr(type(blank), "__setstate__"):
                blank.__setstate__(state)
            else:
                vars(blank).update(state or {})
        for record, whole in zip(records, self._objects, strict=True):
            if "class" in record and hasattr(type(whole), "remake_expressions"):
                type(whole).remake_expressions(whole)

    def _value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._value(item) for item in value]
        if not isinstance(value, dict):
            return value
        [(tag, content)] = value.items()
        if tag in _LEAVES:
            return _LEAVES[tag](content)
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self._value(content))
        if tag == "dict":
            return {key: self._value(item) for key, item in content.items()}
        return self._tagged(tag, self._value(content))

    def _tagged(self, tag: str, content: Any) -> Any:
        match tag, content:
            case "object", int(index):
                return self._objects[index]
            case "array", str(name):
                return self._arrays.pop(name)
            case "times", [str(dtype), np.ndarray() as counts] if dtype.startswith(("datetime64", "timedelta64")):
                return counts.astype(dtype)
            case "cells", [str(letter), list(shape), list(items)]:
                return self._cells(letter, items).reshape(shape)
            case "record", [str(name), list(items)] if issubclass(kind := self._class(name), tuple):
                return tuple.__new__(kind, items)
            case "function", str(name):
                return _known(table.functions(), name)
            case "partial", [str(name), list(arguments), dict(keywords)]:
                return functools.partial(_known(table.functions(), name), *arguments, **keywords)
            case "initializer", [str(name), list(arguments)]:
                return _known(table.initializer_makers(), name)(*arguments)
            case "random_state", state:
                generator = np.random.RandomState()
                generator.set_state(state)
                return generator
            case "expression", str(place):
                raise _Refusal(
                    f"is of a model with a symbolic expression at {place}, which a file cannot hold. {_OTHER_WAY}"
                )
        raise ValueError(f"a value of the kind {tag!r}")

    def _cells(self, letter: str, items: list[Any]) -> np.ndarray:
        dtype, item_type = _CELLS[letter]
        if not all(isinstance(item, item_type) for item in items):
            raise ValueError("an array whose cells have the wrong type")
        if letter in "SU":  # NumPy pads each text to the longest.
            self._characters += len(items) * max(map(len, items), default=0)
            if self._characters > MOST_CHARACTERS:
                raise _Refusal(f"has arrays of text with more than {MOST_CHARACTERS:,} characters. Keep it in lists.")
        return np.fromiter(items, object, len(items)).astype(dtype)


class Inventory(NamedTuple):
    """What a description says, without anything being put together."""

    name: str  # Of the root's class.
    attributes: dict[str, Any]  # The root's, as they are described.
    own: list[str]  # The names of the parts that must be passed in.


def inventory(description: Any, source: Path) -> Inventory:
    try:
        records = _records(description)
        root = records[description["root"]["object"]]
        own = dict.fromkeys(str(record["custom"]) for record in records if "custom" in record)
        attributes = dict((root.get("state") or {}).get("dict", {}))
        return Inventory(root.get("custom") or root["class"].rpartition(".")[2], attributes, list(own))
    except (_Refusal, *_MALFORMED) as error:
        raise _reworded(error, source) from None


def _known(functions: Mapping[str, Any], name: str) -> Any:
    if name not in functions:
        raise _Refusal(f"names the function {name!r}, which is no built-in part of this release. Upgrade.")
    return functions[name]


def _records(description: Any) -> list[dict[str, Any]]:
    """The list of objects, once it is known to be within the limits."""
    if (version := description["version"]) > VERSION:
        raise _Refusal(f"has parts of version {version}, and this release reads up to {VERSION}. Upgrade.")
    records = list(description["objects"])
    held = [_references(record.get("state"), 0) for record in records]

    # A layer that is used twice is traced twice, so a short file could otherwise take for ever.
    sizes = [0] * len(records)
    for index in range(len(records)):
        _count(index, held, sizes, 0)
    if max([len(records), *sizes]) > MOST_OBJECTS:
        raise _Refusal(f"has more than {MOST_OBJECTS:,} parts. {_OTHER_WAY}")
    return records


def _references(value: Any, depth: int) -> list[int]:
    """The indices of the objects that a value holds."""
    if not isinstance(value, list | dict):
        return []
    _require_shallow(depth)
    if isinstance(value, dict) and list(value) == ["dict"]:
        value = list(value["dict"].values())
    elif isinstance(value, dict) and list(value) == ["object"]:
        return [value["object"]]
    items = value.values() if isinstance(value, dict) else value
    return [index for item in items if isinstance(item, list | dict) for index in _references(item, depth + 1)]


def _count(index: int, held: list[list[int]], sizes: list[int], depth: int) -> int:
    _require_shallow(depth)
    if not sizes[index]:
        sizes[index] = 1  # What a part counts that refers back to its holder.
        sizes[index] += sum(_count(inner, held, sizes, depth + 1) for inner in held[index])
    return sizes[index]


def _require_shallow(depth: int) -> None:
    if depth > MOST_DEPTH:
        raise _Refusal(f"has parts that are nested more than {MOST_DEPTH} deep. {_OTHER_WAY}")


def _how_to_pass(missing: list[dict[str, Any]], own: list[dict[str, Any]]) -> str:
    first = missing[0]
    if not first["place"]:
        name = first["custom"]
        return f"is of a {name}, a class of your own, whose code no file holds. Make one: {name}(...).load(path)."
    function_names = [record["custom"] for record in own if record["is_function"]]
    examples = {}
    for record in missing:
        name = record["custom"]
        if not record["is_function"]:
            examples[name] = f"{name}(...)"
        elif name.isidentifier() and function_names.count(name) == 1:
            examples[name] = name
        else:
            examples[record["place"]] = "..."
    found = ", ".join(f"{record['custom']} at {record['place']}" for record in missing)
    passed = ", ".join(f"{key!r}: {value}" for key, value in examples.items())
    return (
        f"has parts of your own, whose code no file holds: {found}. "
        f"Pass them in, by name or by place: framework.load(path, custom={{{passed}}})."
    )


def _reworded(error: Exception, source: Path) -> ValueError:
    if isinstance(error, _Refusal):
        return ValueError(f"{source} {error}")
    return DamagedFileError(f"{source} is damaged: its parts cannot be read ({error!r}). Restore it from a copy.")
