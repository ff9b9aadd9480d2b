"""Python 2's `/`, its order among values of any types, and arithmetic as the NumPy of its time did it."""

import functools
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from framework.compat.config import config

_NUMPY = (np.ndarray, np.generic)
_NUMBERS = (int, float, complex)


def _is_whole(value: Any) -> bool:
    """Whether `/` takes this for integers. It did not so take a sparse matrix, or a table of pandas."""
    if isinstance(value, int | np.integer | np.bool_):
        return True
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biu"
    if isinstance(value, Variable):
        is_discrete = str(getattr(value.type, "dtype", "")).startswith(("bool", "int", "uint"))
        return is_discrete and config.int_division != "floatX"
    return isinstance(value, list | tuple) and all(map(_is_whole, value))


def as_operand(other: Any, value: Any) -> Any:
    """`value`, with the type for which it counted beside `other`."""
    if isinstance(other, _NUMPY) and other.ndim:
        return _by_value(value, other)
    # Among scalars, Python's numbers were of 64 bits. So `2 * labels[0] - 1` grew out of uint8, and `0.0 + cost` too.
    if type(value) in _NUMBERS and _is_numpy_number(other):
        return np.asarray(value)[()]
    if type(other) in _NUMBERS and _is_numpy_number(value) and not value.ndim:
        return value.astype(np.promote_types(value.dtype, type(other)))
    return value


def _is_numpy_number(value: Any) -> bool:
    return isinstance(value, _NUMPY) and value.dtype.kind in "biufc"


def _by_value(value: Any, array: Any) -> Any:
    """Beside an array of its own kind, a scalar counted by its value and not by its dtype.

    So `weights * np.sqrt(2)` stayed float32, and `pixels * 256` grew out of uint8.
    """
    if isinstance(value, _NUMPY) and not value.ndim:
        is_of_its_kind = value.dtype.kind in {"f": "fiu", "i": "iu", "u": "iu"}.get(array.dtype.kind, "")
        value = value.item() if is_of_its_kind else value
    if type(value) is int and array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        return value if limits.min <= value <= limits.max else np.array(value, np.min_scalar_type(value))
    return value


def operands(left: Any, right: Any) -> tuple[Any, Any]:
    """Each with the type for which it counted beside the other."""
    return as_operand(right, left), as_operand(left, right)


def _arithmetic(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def calculate(left: Any, right: Any) -> Any:
        if isinstance(left, _NUMPY) or isinstance(right, _NUMPY):
            return operation(*operands(left, right))
        return operation(left, right)

    return calculate


add, sub, mul, power = map(_arithmetic, (operator.add, operator.sub, operator.mul, operator.pow))
true_divide, floor_divide, mod = map(_arithmetic, (operator.truediv, operator.floordiv, operator.mod))
divide_with_remainder = _arithmetic(divmod)
lshift, rshift = map(_arithmetic, (operator.lshift, operator.rshift))
and_, or_, xor = map(_arithmetic, (operator.and_, operator.or_, operator.xor))


def total(values: Iterable[Any], start: Any = 0) -> Any:
    """The builtin `sum`."""
    return functools.reduce(add, values, start)


def divide(left: Any, right: Any) -> Any:
    if _is_whole(left) and _is_whole(right):
        return floor_divide(left, right)
    if hasattr(type(left), "__div__") and (result := left.__div__(right)) is not NotImplemented:
        return result
    return true_divide(left, right)


def divide_in_place(left: Any, right: Any) -> Any:
    right = as_operand(left, right)
    if _is_whole(left) and _is_whole(right):
        return operator.ifloordiv(left, right)
    return operator.itruediv(left, right) if hasattr(left, "__itruediv__") else divide(left, right)


def divide_arrays(left: Any, right: Any, *rest: Any, **named: Any) -> Any:
    """`numpy.divide`, which followed `/`."""
    ufunc = np.floor_divide if _is_whole(left) and _is_whole(right) else np.divide
    return ufunc(*operands(left, right), *rest, **named)


def beside_none(value: Any) -> Any:
    """What to compare with None. `array == None` gave one answer, where it now gives one for each entry."""
    return np.int8(0) if isinstance(value, np.ndarray) and value.dtype != object else value


def cmp(left: Any, right: Any) -> int:
    return 0 if left is right or left == right else -1 if lt(left, right) else 1


def _rank(value: Any) -> tuple[int, str, int]:
    """None came first, then numbers, and then the rest by the name of its type and by its address."""
    if value is None:
        return 0, "", 0
    return (1, "", 0) if isinstance(value, numbers.Number) else (2, type(value).__name__, id(value))


def _ordering(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    calculate = _arithmetic(compare)

    def ordered(left: Any, right: Any) -> Any:
        try:
            return calculate(left, right)
        except TypeError:
            if any(isinstance(value, np.ndarray | Variable | complex) for value in (left, right)):
                raise
        if any(isinstance(left, kind) and isinstance(right, kind) for kind in (list, tuple)):
            return compare(next(filter(None, map(cmp, left, right)), len(left) - len(right)), 0)
        return compare(_rank(left), _rank(right))

    return ordered


lt, le, gt, ge = map(_ordering, (operator.lt, operator.le, operator.gt, operator.ge))


def _key(compare: Callable[[Any, Any], Any], key: Callable[[Any], Any] | None) -> Callable[[Any], Any]:
    wrap = functools.cmp_to_key(compare)
    return wrap if key is None else lambda item: wrap(key(item))


def _is_before(left: Any, right: Any) -> int:
    return -1 if lt(left, right) else 1 if lt(right, left) else 0


def sorted_list(iterable: Iterable[Any], cmp: Any = None, key: Any = None, reverse: Any = False) -> list[Any]:
    items = list(iterable)
    if cmp is not None:
        return sorted(items, key=_key(cmp, key), reverse=bool(reverse))
    keys = items if key is None else [key(item) for item in items]
    try:
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=bool(reverse))
    except TypeError:
        order = sorted(range(len(items)), key=_key(_is_before, keys.__getitem__), reverse=bool(reverse))
    return [items[position] for position in order]


def sort(items: list[Any], *options: Any, **named: Any) -> None:
    items[:] = sorted_list(items, *options, **named)


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any, key: Any = None) -> Any:
        items = list(values[0] if len(values) == 1 else values)
        keys = items if key is None else [key(item) for item in items]
        try:
            return items[choose(range(len(items)), key=keys.__getitem__)]
        except TypeError:
            return items[choose(range(len(items)), key=_key(_is_before, keys.__getitem__))]

    return extreme


smallest, largest = _extreme(min), _extreme(max)
