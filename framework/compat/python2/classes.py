"""Python 2's `class` statement: `__metaclass__`, and the special methods that have other names now."""

import builtins
import operator
import types
from collections.abc import Callable
from typing import Any

_RENAMED = {
    "next": "__next__",
    "__nonzero__": "__bool__",
    "__div__": "__truediv__",
    "__rdiv__": "__rtruediv__",
    "__idiv__": "__itruediv__",
}


def build_class(body: Callable[..., Any], name: str, *bases: Any) -> Any:
    return builtins.__build_class__(body, name, *bases, metaclass=_make_class)


def _by_cmp(name: str) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        order = self.__cmp__(other)
        return order if order is NotImplemented else getattr(operator, name)(order, 0)

    return compare


def _make_class(name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
    for old, new in _RENAMED.items():
        if isinstance(members.get(old), types.FunctionType):
            members.setdefault(new, members[old])
    if "__cmp__" in members:
        for comparison in ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"):
            members.setdefault(comparison, _by_cmp(comparison))
    if "__eq__" in members:  # This left a class its parent's hash.
        members.setdefault("__hash__", (bases[0] if bases else object).__hash__)
    options = {"metaclass": members["__metaclass__"]} if "__metaclass__" in members else {}
    return types.new_class(name, bases, options, lambda namespace: namespace.update(members))
