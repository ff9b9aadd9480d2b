"""Telling whether any of some Python objects has been edited, in a few microseconds."""

import array
import dis
import gc
import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from operator import is_
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from framework._support.notices import warn
from framework.errors import SlowPathWarning

_IMMUTABLE = (tuple, frozenset, MethodType)
_PLAIN = (str, int, float, type(None))
# Their objects, such as a Dataset or a shared variable, hold data and caches rather than a model's settings.
_LIBRARIES = ("framework", "pytensor", "jax", "jaxlib", "logging")
_INSTALLED = tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_SEPARATOR = (object(),)
_MANY_BYTES = 16 << 20  # which take some milliseconds to compare


class Changing:
    """A base for whatever stands for an array that is kept elsewhere. Its `__array__` gives the present values."""


class _TorchTensor(Changing):
    """Its values lie where the garbage collector cannot see them."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        values = self._tensor.detach().cpu()
        return (values.double() if values.is_floating_point() else values).numpy()  # NumPy has no bfloat16


_BUFFERS = (np.ndarray, array.array, bytearray, Changing)


class Snapshot:
    """Notes which values each of `shallow` holds, and everything that `deep` leads to.

    A user's function leads to its closure, its defaults and the globals that it names. A user's object leads to all
    that it holds, and to its class. Instances of `stop_at` lead only to their class.
    """

    def __init__(self, shallow: Iterable[Any], deep: Collection[Any], stop_at: type) -> None:
        found = _Search(deep, stop_at)
        holders = {id(holder): holder for holder in shallow} | found.holders
        # The garbage collector knows what an object holds, in slots and closures too. Of a dict it leaves out text
        # keys, and since Python 3.13 the values as well, if it is an instance's. So dicts are read through views.
        self._holders = _separated(holder for holder in holders.values() if type(holder) is not dict)
        values = [holder.values() for holder in holders.values() if type(holder) is dict]
        keys = [holder.keys() for key, holder in holders.items() if isinstance(holder, dict) and key in found.seen]
        self._views = _separated([*values, *keys, *(namespace.values() for namespace in found.namespaces)])
        self._tables = [table for table, _ in found.entries.values()]
        self._names = [name for _, name in found.entries.values()]
        self._arrays = [(values, _contents(values)) for values in found.arrays]
        self._held = self._held_now()
        for large in (values for values in found.arrays if getattr(values, "nbytes", 0) > _MANY_BYTES):
            warn(
                f"The model's code may read an array of the shape {large.shape}, so each call checks whether that has "
                "changed. Keep what it needs in a variable from add_state, or set array.flags.writeable = False.",
                SlowPathWarning,
            )
        self.names = found.names
        """The attributes and globals that the user's functions name."""

    def is_current(self) -> bool:
        held = self._held_now()
        if len(held) != len(self._held) or not all(map(is_, held, self._held)):
            return False
        return not self._arrays or all(_contents(values) == before for values, before in self._arrays)

    def _held_now(self) -> list[Any]:
        held = [*gc.get_referents(*self._holders), *chain.from_iterable(self._views)]
        if self._names:
            held += map(dict.get, self._tables, self._names)
        return held


def reachable(values: Collection[Any], stop_at: type) -> tuple[list[Any], set[str]]:
    """The objects that `values` lead to, as for a `Snapshot`, and the names that a user's functions among them use."""
    found = _Search(values, stop_at)
    return list(found.seen.values()), found.names


class _Search:
    """Finds all that some values lead to."""

    def __init__(self, values: Collection[Any], stop_at: type) -> None:
        self.seen: dict[int, Any] = {}
        self.holders: dict[int, Any] = {}
        """Objects and containers, to be watched whole."""
        self.namespaces: list[Mapping[str, Any]] = []
        """Those of modules and classes, likewise."""
        self.entries: dict[tuple[int, str], tuple[dict[str, Any], str]] = {}
        """Single names in a dict of which the rest may change freely, such as a script's globals."""
        self.arrays: list[Any] = []

        self._stop_at = stop_at
        # A package that defines one of the layers is the user's, even if it is installed.
        self._own_packages = {_package_of(type(value)) for value in values if isinstance(value, stop_at)}
        # Modules, classes and the library's objects hold much that no one reads. So of their attributes, only those
        # are entered that some function of the user's names.
        self.names: set[str] = set()
        self._entered_by_name: list[Mapping[str, Any]] = []
        self._waiting = list(values)
        while self._waiting:
            while self._waiting:
                self._visit(self._waiting.pop())
            self._enter_named_attributes()

    def _visit(self, value: Any) -> None:
        if isinstance(value, _PLAIN) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if isinstance(value, _BUFFERS):
            self._visit_array(value)
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, type | ModuleType):
            self._visit_namespace(value)
        elif isinstance(value, self._stop_at):
            self._waiting.append(type(value))
        elif _package_of(type(value)) == "framework":
            self._entered_by_name.append(getattr(value, "__dict__", {}))
        elif _package_of(type(value)) == "torch" and hasattr(value, "__dlpack__"):
            self.arrays.append(_TorchTensor(value))
        elif _package_of(type(value)) not in _LIBRARIES:
            self._waiting += [type(value), *gc.get_referents(value)]
            self._waiting += value.values() if type(value) is dict else ()
            if not isinstance(value, _IMMUTABLE):
                self.holders[id(value)] = value

    def _visit_array(self, values: Any) -> None:
        if isinstance(values, np.ndarray) and values.dtype == object:
            self._waiting += list(values.flat)
        if isinstance(values, np.ndarray) and hasattr(values, "__dict__"):  # a masked array keeps its mask there
            self._waiting.append(vars(values))
        if _is_read_only(values):
            return
        self.arrays.append(values)

    def _visit_function(self, function: FunctionType) -> None:
        self._waiting += [*(function.__closure__ or ()), function.__defaults__, function.__kwdefaults__]
        # A wrapper takes on the __module__ of what it wraps, but keeps its own globals.
        if self._is_users(function.__globals__.get("__name__")):
            for code in _code_in(function.__code__):
                self.names.update(code.co_names)
                for name in _globals_of(code) & function.__globals__.keys():
                    self._watch(function.__globals__, name)

    def _visit_namespace(self, value: type | ModuleType) -> None:
        module = value.__module__ if isinstance(value, type) else value.__name__
        if self._is_users(module):
            self.namespaces.append(vars(value))
            self._entered_by_name.append(vars(value))
        if isinstance(value, type):
            self._waiting += value.__bases__
        elif value is os:
            self._waiting.append(os.environ)

    def _enter_named_attributes(self) -> None:
        for attributes in self._entered_by_name:
            for name, value in list(attributes.items()):
                # Python calls such methods as __call__ and __getitem__ without their names.
                is_implied = isinstance(value, FunctionType) and name.startswith("__") and name != "__init__"
                if name in self.names or is_implied:
                    self._watch(attributes, name)

    def _watch(self, table: Mapping[str, Any], name: str) -> None:
        if isinstance(table, dict):  # that of a class is not, and is watched whole
            self.entries[id(table), name] = table, name
        if id(table[name]) not in self.seen and not isinstance(table[name], _PLAIN):
            self._waiting.append(table[name])

    def _is_users(self, module: str | None) -> bool:
        package = str(module).partition(".")[0]
        if package in _LIBRARIES or package in sys.builtin_module_names:
            return False
        file = getattr(sys.modules.get(str(module)), "__file__", None) or ""
        return package in self._own_packages or not file.startswith(_INSTALLED)


def _code_in(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of its lambdas and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_in(constant)


def _globals_of(code: CodeType) -> set[str]:
    """`co_names` has attributes too. By that, a script's `out = model.predict(x)` would be an edit to `self.out`."""
    return {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _separated(holders: Iterable[Any]) -> list[Any]:
    """Without separators, an item could move from the end of one holder to the start of the next unseen."""
    return [item for holder in holders for item in (holder, _SEPARATOR)]


def _is_read_only(values: Any) -> bool:
    """A read-only view still changes with the array that it is a view of."""
    if not isinstance(values, np.ndarray) or values.flags.writeable:
        return False
    return not isinstance(values.base, _BUFFERS) or _is_read_only(values.base)


def _contents(values: Any) -> Any:
    return np.shape(values), np.asarray(values).tobytes()
