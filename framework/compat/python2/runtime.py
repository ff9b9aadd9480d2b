"""What translated code calls, under the name `__python2__`."""

import builtins
from collections.abc import Callable
from types import TracebackType
from typing import Any

import numpy as np

from framework.compat.python2 import operators
from framework.compat.python2.attributes import attribute
from framework.compat.python2.files import print_statement
from framework.compat.python2.meaning import translate
from framework.compat.python2.text import ByteString, as_text, to_string
from framework.compat.variables import indexed_as_in_theano

__all__ = ["ByteString", "attribute", "indexed_as_in_theano", "operators", "print_statement"]

index = np.s_
list_type = list


def index_of(key: Any) -> Any:
    """A list that holds a slice, None or an ellipsis has an entry for each axis."""
    if type(key) is list and any(part is None or part is ... or isinstance(part, slice) for part in key):
        return tuple(key)
    return key


def taking_float_bounds(owner: Any) -> Any:
    """What to slice in the place of `owner`. NumPy cut the bound of `X[:0.8 * len(X)]` down to a whole number."""
    return _FloatBounds(owner) if isinstance(owner, np.ndarray) else owner


class _FloatBounds:
    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array[_with_whole_bounds(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[_with_whole_bounds(key)] = value


def _with_whole_bounds(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_with_whole_bounds, key))
    if type(key) is not slice:
        return key
    bounds = key.start, key.stop, key.step
    return slice(*[int(bound) if isinstance(bound, float | np.floating) else bound for bound in bounds])


def exception(kind: Any, value: Any = None, traceback: TracebackType | None = None) -> BaseException:
    """What `raise kind, value, traceback` raised."""
    if isinstance(kind, BaseException):
        error = kind
    elif isinstance(value, kind):
        error = value
    else:
        error = kind(*(value if isinstance(value, tuple) else () if value is None else (value,)))
    return error.with_traceback(traceback)


def converter(function: Callable[..., Any]) -> Callable[..., Any]:
    """What to call for `str(x)`, given what the name `str` stands for."""
    return to_string if function is str else function


def code_for(function: Callable[..., Any], source: Any, division: bool) -> Any:
    """What to give `eval` or `exec` in the place of Python 2 source."""
    if function is builtins.exec and hasattr(source, "read"):
        source = source.read()
    if function not in (builtins.eval, builtins.exec) or not isinstance(source, str | bytes):
        return source
    if function is builtins.eval:
        return translate(as_text(source).strip(), "<string>", "eval", division=division)
    return translate(as_text(source), "<string>", division=division)
