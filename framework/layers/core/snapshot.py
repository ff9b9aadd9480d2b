"""Telling whether any of some Python objects has been edited, in a few microseconds."""

import array
import gc
from collections.abc import Iterable
from operator import is_
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_IMMUTABLE = (tuple, frozenset, MethodType)
_PLAIN = (str, int, float, type(None))
_BUFFERS = (np.ndarray, array.array, bytearray)
# Their objects, such as a Dataset or a shared variable, hold data and caches rather than a model's settings.
_LIBRARIES = ("framework", "pytensor", "jax", "jaxlib", "logging")
_SEPARATOR = (object(),)


class Snapshot:
    """Notes which values each of `shallow` holds, and everything that `deep` holds at any depth.

    Instances of `stop_at` are not entered. A function holds its closure and defaults, but not its globals.
    """

    def __init__(self, shallow: Iterable[Any], deep: Iterable[Any], stop_at: type) -> None:
        holders = {id(holder): holder for holder in shallow}
        self._arrays: list[tuple[Any, Any]] = []
        seen, waiting = set(), list(deep)
        while waiting:
            value = waiting.pop()
            if id(value) in seen or _is_opaque(value, stop_at):
                continue
            seen.add(id(value))
            if isinstance(value, _BUFFERS):
                self._arrays.append((value, _contents(value)))
                waiting += list(value.flat) if isinstance(value, np.ndarray) and value.dtype == object else []
            elif isinstance(value, ModuleType):
                holders[id(vars(value))] = vars(value)
            elif isinstance(value, type):
                waiting += gc.get_referents(vars(value))
            elif isinstance(value, FunctionType):
                waiting += [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__]
            else:
                waiting += [item for item in gc.get_referents(value) if item is not type(value)]
                if not isinstance(value, _IMMUTABLE):
                    holders[id(value)] = value
        # Without separators, an item could move from the end of one list to the start of the next unseen.
        self._holders = [item for holder in holders.values() for item in (holder, _SEPARATOR)]
        self._dicts = [holder for key, holder in holders.items() if isinstance(holder, dict) and key in seen]
        self._held = self._held_now()

    def is_current(self) -> bool:
        held = self._held_now()
        if len(held) != len(self._held) or not all(map(is_, held, self._held)):
            return False
        return not self._arrays or all(_contents(values) == before for values, before in self._arrays)

    def _held_now(self) -> list[Any]:
        """The garbage collector knows what any object holds, in slots and closures too, but not a dict's text keys."""
        held = gc.get_referents(*self._holders)
        for keys in self._dicts:
            held += keys
        return held


def _is_opaque(value: object, stop_at: type) -> bool:
    kind = value if isinstance(value, type) else type(value)
    package = (value.__name__ if isinstance(value, ModuleType) else kind.__module__).partition(".")[0]
    is_fixed_namespace = isinstance(value, type | ModuleType) and package in ("numpy", "builtins")
    return package in _LIBRARIES or is_fixed_namespace or issubclass(kind, (*_PLAIN, stop_at))


def _contents(values: Any) -> Any:
    return np.shape(values), np.asarray(values).tobytes()
