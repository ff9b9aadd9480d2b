"""The builtins that Python 2 had and Python 3 lacks, or has with another meaning."""

import builtins
import decimal
import importlib
import io
import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from framework.compat.python2 import attributes, classes, files, operators, runtime, sources, text


def _range(*bounds: Any) -> list[int]:
    return list(range(*bounds))


def _zip(*iterables: Iterable[Any]) -> list[tuple[Any, ...]]:
    return list(zip(*iterables, strict=False))


def _map(function: Callable[..., Any] | None, *iterables: Iterable[Any]) -> list[Any]:
    rows = itertools.zip_longest(*iterables)
    if function is None:
        return list(iterables[0] if len(iterables) == 1 else rows)
    return [function(*row) for row in rows]


def _filter(function: Callable[[Any], Any] | None, items: Iterable[Any]) -> Any:
    kept = list(filter(function, items))
    if isinstance(items, str | bytes):
        return text.join("", kept)
    return tuple(kept) if isinstance(items, tuple) else kept


def _round(number: Any, ndigits: int = 0) -> float:
    """A float, with halves rounded away from zero."""
    exact = decimal.Decimal(float(number))
    if not exact.is_finite():
        return float(number)
    context = decimal.Context(prec=decimal.MAX_PREC, rounding=decimal.ROUND_HALF_UP)
    return float(exact.quantize(decimal.Decimal(1).scaleb(-int(ndigits)), context=context))


def _isinstance(value: Any, kinds: Any) -> bool:
    """NumPy's int64 was an `int`."""
    if isinstance(value, kinds):
        return True
    return (
        issubclass(int, kinds) if type(value) is np.int64 else type(value) is text.ByteString and issubclass(str, kinds)
    )


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    if name not in attributes.NAMES:
        return getattr(owner, name, *default)
    try:
        return attributes.attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(owner: Any, name: str) -> bool:
    """Any error meant no. A string had no `__iter__`, by which programs told it from a list."""
    if name == "__iter__" and isinstance(owner, str | bytes):
        return False
    try:
        _getattr(owner, name)
    except Exception:
        return False
    return True


def _ord(character: Any) -> int:
    code = ord(character)
    return code - 0xDC00 if 0xDC80 <= code <= 0xDCFF else code


def _execfile(path: str, *namespaces: dict[str, Any]) -> None:
    caller = sys._getframe(1)  # Without namespaces, it is defined to take its caller's.
    namespaces = namespaces or (caller.f_globals, caller.f_locals)
    namespaces[0].setdefault("__builtins__", caller.f_builtins)
    exec(sources.compiled(path), *namespaces)


def _input(prompt: str = "") -> Any:
    caller = sys._getframe(1)
    return eval(runtime.code_for(eval, input(prompt), False), caller.f_globals, caller.f_locals)


def _reload(module: Any) -> Any:
    """`reload(sys)` only gave `setdefaultencoding` back."""
    return module if module.__name__ == "sys" else importlib.reload(sys.modules[module.__name__])


class _Alias(type):
    """The metaclass of a class that is only called, and asked what is an instance of it."""

    kinds: tuple[type, ...]

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.kinds)

    def __subclasscheck__(cls, kind: type) -> bool:
        return issubclass(kind, cls.kinds)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other in cls.kinds

    def __hash__(cls) -> int:
        return hash(cls.kinds[0])


class _Unicode(metaclass=_Alias):
    kinds = (str,)

    def __new__(cls, value: Any = "", encoding: str | None = None, errors: str | None = None) -> Any:
        if encoding or errors:
            return text.decode(value, encoding or "ascii", errors or "strict")
        return value.__unicode__() if hasattr(value, "__unicode__") else text.to_string(value)


class _File(metaclass=_Alias):
    kinds = (io.IOBase,)

    def __new__(cls, *arguments: Any, **named: Any) -> Any:
        return files.open_file(*arguments, **named)


NAMES: dict[str, Any] = {
    "__build_class__": classes.build_class,
    "StandardError": builtins.Exception,
    "apply": lambda function, arguments=(), named=None: function(*arguments, **(named or {})),
    "basestring": (str, bytes),
    "buffer": lambda data, start=0, size=None: text.ByteString(memoryview(text.as_bytes(data)))[start:][:size],
    "chr": lambda code: text.as_text(bytes([code])),
    "cmp": operators.cmp,
    "divmod": operators.divide_with_remainder,
    "execfile": _execfile,
    "file": _File,
    "filter": _filter,
    "getattr": _getattr,
    "hasattr": _hasattr,
    "input": _input,
    "intern": sys.intern,
    "isinstance": _isinstance,
    "map": _map,
    "max": operators.largest,
    "min": operators.smallest,
    "open": files.open_file,
    "ord": _ord,
    "pow": lambda base, exponent, *modulus: pow(*operators.operands(base, exponent), *modulus),
    "range": _range,
    "raw_input": input,
    "reload": _reload,
    "round": _round,
    "sorted": operators.sorted_list,
    "sum": operators.total,
    "unichr": chr,
    "unicode": _Unicode,
    "zip": _zip,
}
