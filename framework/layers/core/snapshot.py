"""Telling whether any of some Python objects has been edited, in a few microseconds."""

import array
import gc
from collections.abc import Iterable
from itertools import chain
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
                waiting += value.values() if type(value) is dict else ()
                if not isinstance(value, _IMMUTABLE):
                    holders[id(value)] = value
        # The garbage collector knows what an object holds, in slots and closures too. Of a dict it leaves out text
        # keys, and since Python 3.13 the values as well, if it is an instance's. So dicts are read through views.
        self._holders = _separated(holder for holder in holders.values() if type(holder) is not dict)
        values = [holder.values() for holder in holders.values() if type(holder) is dict]
        keys = [holder.keys() for key, holder in holders.items() if isinstance(holder, dict) and key in seen]
        self._views = _separated([*values, *keys])
        self._held = self._held_now()

    def is_current(self) -> bool:
        held = self._held_now()
        if len(held) != len(self._held) or not all(map(is_, held, self._held)):
            return False
        return not self._arrays or all(_contents(values) == before for values, before in self._arrays)

    def _held_now(self) -> list[Any]:
        return [*gc.get_referents(*self._holders), *chain.from_iterable(self._views)]


def _separated(holders: Iterable[Any]) -> list[Any]:
    """Without separators, an item could move from the end of one holder to the start of the next unseen."""
    return [item for holder in holders for item in (holder, _SEPARATOR)]


def _is_opaque(value: object, stop_at: type) -> bool:
    kind = value if isinstance(value, type) else type(value)
    package = (value.__name__ if isinstance(value, ModuleType) else kind.__module__).partition(".")[0]
    is_fixed_namespace = isinstance(value, type | ModuleType) and package in ("numpy", "builtins")
    return package in _LIBRARIES or is_fixed_namespace or issubclass(kind, (*_PLAIN, stop_at))


def _contents(values: Any) -> Any:
    return np.shape(values), np.asarray(values).tobytes()
