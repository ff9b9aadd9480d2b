"""NumPy's functions that take less than they did when it ran on Python 2."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from framework.compat.python2 import operators, pickles
from framework.compat.python2.text import as_bytes


def _shape(value: Any) -> tuple[tuple[int, ...], bool]:
    """The sizes on which all of a nested sequence agrees, and whether its parts differ beyond those."""
    if not isinstance(value, list | tuple):
        return getattr(value, "shape", ()) if isinstance(value, np.ndarray) else (), False
    parts = [_shape(part) for part in value]
    shapes = {shape for shape, _ in parts}
    common = []
    for sizes in zip(*shapes, strict=False):
        if len(set(sizes)) > 1:
            break
        common.append(sizes[0])
    return (len(value), *common), len(shapes) > 1 or any(is_ragged for _, is_ragged in parts)


def _taking_ragged(convert: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Sequences of different lengths gave an array of objects."""

    @functools.wraps(convert)
    def converted(value: Any, dtype: Any = None, *rest: Any, **named: Any) -> np.ndarray:
        if named.get("copy") is False:  # It meant "only if needed".
            named["copy"] = None
        try:
            return convert(value, dtype, *rest, **named)
        except ValueError:
            shape, is_ragged = _shape(value)
            if not is_ragged or (dtype is not None and np.dtype(dtype) != object):
                raise
        objects = np.empty(shape, object)
        for index in np.ndindex(shape):
            objects[index] = functools.reduce(lambda part, position: part[position], index, value)
        return objects

    return converted


_asanyarray = _taking_ragged(np.asanyarray)


def _save(file: Any, arr: Any, *rest: Any, **named: Any) -> None:
    np.save(file, _asanyarray(arr), *rest, **named)


def _saving_all(save: Callable[..., None]) -> Callable[..., None]:
    def save_all(file: Any, *arrays: Any, **named: Any) -> None:
        save(file, *map(_asanyarray, arrays), **{name: _asanyarray(array) for name, array in named.items()})

    return save_all


def _load(file: Any, mmap_mode: Any = None, allow_pickle: bool = True, **named: Any) -> Any:
    return np.load(file, mmap_mode, allow_pickle, **{"encoding": "latin1", **named})


def _fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> np.ndarray:
    if sep:
        return np.fromstring(string, dtype, count, sep=sep)
    return np.frombuffer(as_bytes(string), dtype, count).copy()


def _linspace(start: Any, stop: Any, num: Any = 50, *rest: Any, **named: Any) -> Any:
    return np.linspace(start, stop, int(num), *rest, **named)


class _Ufunc:
    """A ufunc whose two operands count as they do for an operator. Its methods, such as `at`, are as they are."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc = ufunc

    def __call__(self, left: Any, right: Any, *rest: Any, **named: Any) -> Any:
        return self._ufunc(*operators.operands(left, right), *rest, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ufunc, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ufunc, (self._ufunc,)


def _where(condition: Any, *choices: Any) -> Any:
    """`where(labels > 0, labels, -1)` grew out of uint8."""
    return np.where(condition, *(operators.operands(*choices) if len(choices) == 2 else choices))


_UFUNCS = "add subtract multiply true_divide floor_divide mod power maximum minimum left_shift"
NAMES: dict[str, Any] = {
    **{name: _Ufunc(getattr(np, name)) for name in _UFUNCS.split()},
    "array": _taking_ragged(np.array),
    "asarray": _taking_ragged(np.asarray),
    "asanyarray": _asanyarray,
    "divide": operators.divide_arrays,
    "frombuffer": lambda buffer, *rest, **named: np.frombuffer(as_bytes(buffer), *rest, **named),
    "fromstring": _fromstring,
    "linspace": _linspace,
    "load": _load,
    "loads": pickles.loads,
    "save": _save,
    "savez": _saving_all(np.savez),
    "savez_compressed": _saving_all(np.savez_compressed),
    "where": _where,
}
