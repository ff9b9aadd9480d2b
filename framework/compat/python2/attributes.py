"""The attributes that Python 2's own types had. They cannot be put back on the types, so each look-up comes here."""

import io
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from functools import partial
from operator import attrgetter
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from framework.compat.python2 import files, operators, text

Rules = dict[str, tuple[Any, Callable[..., Any]]]
_STRINGS = (str, bytes)


def _listed(name: str) -> Callable[..., Any]:
    def method(owner: Any, *arguments: Any, **named: Any) -> Any:
        result = getattr(owner, name)(*arguments, **named)
        return list(result) if isinstance(result, KeysView | ValuesView | ItemsView) else result

    return method


def _viewed(name: str, wrap: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda mapping: wrap(getattr(mapping, name)())


def _message(error: BaseException) -> Any:
    return error.args[0] if len(error.args) == 1 else ""


_VIEWS = ("keys", "values", "items")
# Methods that these types still have, with another meaning.
_CHANGED: Rules = {
    **{name: (Mapping, _listed(name)) for name in _VIEWS},
    "sort": (list, operators.sort),
    "encode": (_STRINGS, text.encode),
    "decode": (_STRINGS, text.decode),
    "join": (_STRINGS, text.join),
    "translate": (str, text.translate),
    "read": (io.BufferedIOBase, files.read),
    "readline": (io.BufferedIOBase, files.readline),
    "readlines": (io.BufferedIOBase, files.readlines),
    "getvalue": (io.BytesIO, files.getvalue),
    "write": (io.IOBase, files.write),
}
_REMOVED_METHODS: Rules = {
    **{f"iter{name}": (Mapping, _viewed(name, iter)) for name in _VIEWS},
    **{f"view{name}": (Mapping, _viewed(name, lambda view: view)) for name in _VIEWS},
    "has_key": (Mapping, lambda mapping, key: key in mapping),
    "next": (Iterator, next),
    "xreadlines": (io.IOBase, iter),
    "tostring": (np.ndarray, lambda array, *order: text.ByteString(array.tobytes(*order))),
    "ptp": (np.ndarray, np.ptp),
    "newbyteorder": (np.ndarray, lambda array, *order: array.view(array.dtype.newbyteorder(*order))),
}
_REMOVED_VALUES: Rules = {
    **{
        f"func_{name}": ((FunctionType, MethodType), attrgetter(f"__{name}__"))
        for name in ("name", "doc", "code", "defaults", "globals", "closure", "dict")
    },
    "im_func": ((FunctionType, MethodType), lambda method: getattr(method, "__func__", method)),
    "im_self": (MethodType, attrgetter("__self__")),
    "im_class": (MethodType, lambda method: type(method.__self__)),
    "message": (BaseException, _message),
}
REMOVED = _REMOVED_METHODS.keys() | _REMOVED_VALUES.keys()
NAMES = REMOVED | _CHANGED.keys()


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, as Python 2 had it."""
    if name in _CHANGED:
        kind, method = _CHANGED[name]
        if isinstance(owner, kind) and not _is_overridden(owner, name):
            return partial(method, owner)
        if name in _VIEWS and (isinstance(owner, super) or _is_subclass(owner, Mapping)):
            return partial(method, owner)
        return getattr(owner, name)
    try:
        return getattr(owner, name)
    except AttributeError:
        if name in _REMOVED_VALUES and isinstance(owner, _REMOVED_VALUES[name][0]):
            return _REMOVED_VALUES[name][1](owner)
        if name not in _REMOVED_METHODS:
            raise
        kind, method = _REMOVED_METHODS[name]
        if isinstance(owner, super) and isinstance(owner.__self__, kind):  # type: ignore[attr-defined]
            return owner.__next__ if name == "next" else partial(method, owner)  # type: ignore[attr-defined]
        if isinstance(owner, kind):
            return partial(method, owner)
        if _is_subclass(owner, kind):
            return method
        raise


def _is_subclass(owner: Any, kind: type) -> bool:
    return isinstance(owner, type) and issubclass(owner, kind)


def _is_overridden(owner: Any, name: str) -> bool:
    """Whether a program's own kind of list or string has a method of this name."""
    if isinstance(owner, text.ByteString) or not isinstance(owner, (list, *_STRINGS)):
        return False
    return isinstance(getattr(type(owner), name, None), FunctionType)
