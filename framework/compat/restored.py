"""Names that old programs use, and that NumPy, Python or setuptools has since removed. Only the runner calls this."""

import builtins
import collections
import collections.abc
import fractions
import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import inspect
import itertools
import math
import pickle
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from framework._support.extras import require

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")


class _Cast:
    def __getitem__(self, dtype: Any) -> Callable[[Any], np.ndarray]:
        return lambda value: np.asarray(value).astype(dtype)


def _getargspec(function: Callable[..., Any]) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(function)[:4])


def _in1d(values: Any, allowed: Any, *options: Any, **named: Any) -> np.ndarray:
    return np.isin(values, allowed, *options, **named).ravel()


_REMOVED: dict[ModuleType, dict[str, Any]] = {
    np: {
        **{"int": int, "float": float, "complex": complex, "object": object, "str": str, "unicode": str},
        **{
            "float_": np.float64,
            "complex_": np.complex128,
            "string_": np.bytes_,
            "unicode_": np.str_,
            "bool8": np.bool_,
        },
        **{"Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf},
        **{"NaN": np.nan, "NAN": np.nan, "math": math, "cast": _Cast(), "in1d": _in1d, "mat": np.asmatrix},
        **{"product": np.prod, "cumproduct": np.cumprod, "alltrue": np.all, "sometrue": np.any, "round_": np.round},
        **{"row_stack": np.vstack, "trapz": np.trapezoid, "rank": np.ndim},
        "asscalar": lambda array: array.item(),
        "asfarray": lambda array, dtype=np.float64: np.asarray(array, dtype if np.dtype(dtype).kind in "fc" else float),
        "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning,
    },
    builtins: {"xrange": range, "reduce": functools.reduce, "basestring": str, "unicode": str, "long": int},
    collections: {name: getattr(collections.abc, name) for name in collections.abc.__all__ if name != "ByteString"},
    fractions: {"gcd": math.gcd},
    inspect: {"getargspec": _getargspec, "ArgSpec": ArgSpec},
    itertools: {"izip": zip, "imap": map, "ifilter": filter, "izip_longest": itertools.zip_longest},
    time: {"clock": time.process_time},
}


def restore_names() -> None:
    """Add each name that is lacking, changing none that exists, and print scalars as NumPy 1 did."""
    for module, names in _REMOVED.items():
        for name, value in names.items():
            vars(module).setdefault(name, value)
    np.set_printoptions(legacy="1.25")  # `0.5` in a printed list, not `np.float32(0.5)`
    sys.modules.setdefault("cPickle", pickle)
    if importlib.util.find_spec("pkg_resources") is None:
        sys.modules["pkg_resources"] = _version_lookup()


def _version_lookup() -> ModuleType:
    """As much of `pkg_resources` as a package needs to find and compare versions."""
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("pkg_resources", None))
    vars(module).update(
        get_distribution=importlib.metadata.distribution,
        DistributionNotFound=importlib.metadata.PackageNotFoundError,
        parse_version=lambda text: require("packaging.version", "pkg_resources.parse_version").parse(text),
    )
    return module
