"""The tables of what is restored, by module."""

import collections
import collections.abc
import functools
import importlib.machinery
import importlib.util
import inspect
import math
import sys
import warnings
from collections.abc import Callable
from random import sample as _sample
from random import shuffle as _shuffle
from types import ModuleType
from typing import Any

import numpy as np

from framework.compat import gpu
from framework.compat.restored import images, packaging_tools

ArgSpec = collections.namedtuple("ArgSpec", "args varargs keywords defaults")


class _Cast:
    def __getitem__(self, dtype: Any) -> Callable[[Any], np.ndarray]:
        return lambda value: np.asarray(value).astype(dtype)


def _getargspec(function: Callable[..., Any]) -> ArgSpec:
    return ArgSpec(*inspect.getfullargspec(function)[:4])


def _in1d(values: Any, allowed: Any, *options: Any, **named: Any) -> np.ndarray:
    return np.isin(values, allowed, *options, **named).ravel()


def _find_common_type(array_types: Any, scalar_types: Any) -> np.dtype:
    """A scalar counted only for its kind."""
    if not array_types:
        return np.result_type(*scalar_types)
    return np.result_type(*array_types, *(np.zeros((), kind).item() for kind in scalar_types))


def _load_source(name: str, path: str, file: Any = None) -> ModuleType:
    """`imp.load_source`."""
    spec = importlib.util.spec_from_file_location(name, path, loader=importlib.machinery.SourceFileLoader(name, path))
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _numpy_in_scipy(scipy: ModuleType) -> None:
    """SciPy offered all of NumPy's names too."""
    for name, value in vars(np).items():
        if not name.startswith("_") and not isinstance(value, ModuleType):
            vars(scipy).setdefault(name, value)


def _optional_loader(yaml: Any) -> None:
    """`yaml.load` needed no Loader. This is the last default that it had, which calls no code that a file names."""
    if yaml.load.__defaults__ is None:
        yaml.load.__defaults__ = (yaml.FullLoader,)


def _stacking_iterators(numpy: ModuleType) -> None:
    """`np.hstack` and its siblings took any iterable, such as a `map`."""

    def listing(stack: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        @functools.wraps(stack)
        def stacked(*given: Any, **named: Any) -> np.ndarray:
            if given and not hasattr(given[0], "__getitem__"):
                given = (list(given[0]), *given[1:])
            return stack(*given, **named)

        return stacked

    for name in ("column_stack", "dstack", "hstack", "row_stack", "stack", "vstack"):
        setattr(numpy, name, listing(getattr(numpy, name)))


def shuffle(x: Any, random: Callable[[], float] | None = None) -> None:
    """`random.shuffle`, which took a function to draw from."""
    if random is None:
        _shuffle(x)
        return
    for last in reversed(range(1, len(x))):
        other = int(random() * (last + 1))
        x[last], x[other] = x[other], x[last]


def _older_draws(random: ModuleType) -> None:
    """`sample` also took a set."""

    def sample(population: Any, *rest: Any, **named: Any) -> list[Any]:
        return _sample(tuple(population) if isinstance(population, collections.abc.Set) else population, *rest, **named)

    vars(random).update(shuffle=shuffle, sample=sample)


def _bundled(externals: ModuleType) -> None:
    """scikit-learn came with copies of these packages."""
    for name in ("joblib", "six"):
        sys.modules[f"{externals.__name__}.{name}"] = vars(externals)[name] = importlib.import_module(name)


_SCALAR_TYPES = {
    "int": [np.int8, np.int16, np.int32, np.int64],
    "uint": [np.uint8, np.uint16, np.uint32, np.uint64],
    "float": [np.float16, np.float32, np.float64, np.longdouble],
    "complex": [np.complex64, np.complex128, np.clongdouble],
    "others": [bool, object, bytes, str, np.void],
}
_PLATOON = gpu.stand_in("theano.sandbox.cuda, on which Platoon ran")
_WINDOWS = (
    "barthann bartlett blackman blackmanharris bohman boxcar chebwin cosine exponential flattop gaussian "
    "general_gaussian hamming hann hanning=hann kaiser nuttall parzen triang tukey"
)

REMOVED: dict[str, dict[str, Any]] = {
    "inspect": {"getargspec": _getargspec, "ArgSpec": ArgSpec},
    "imp": {"load_source": _load_source, "new_module": ModuleType},
    "numpy": {
        **{"PINF": np.inf, "NINF": -np.inf, "PZERO": 0.0, "NZERO": -0.0},
        **{"math": math, "warnings": warnings, "cast": _Cast(), "in1d": _in1d, "sctypes": _SCALAR_TYPES},
        "alen": lambda array: len(np.atleast_1d(array)),
        "asscalar": lambda array: array.item(),
        "asfarray": lambda array, dtype=np.float64: np.asarray(array, dtype if np.dtype(dtype).kind in "fc" else float),
        "find_common_type": _find_common_type,
        "issubsctype": lambda first, second: np.issubdtype(getattr(first, "dtype", first), second),
        "msort": functools.partial(np.sort, axis=0),
        "obj2sctype": lambda value: np.dtype(value.dtype if isinstance(value, np.ndarray) else value).type,
    },
    "pkg_resources": packaging_tools.NAMES,
    # Platoon spread Theano's CUDA back end over GPUs. Libraries import it without requiring it, and it is not on PyPI.
    "platoon": {},
    "platoon.channel": dict.fromkeys(("Controller", "Worker"), _PLATOON),
    "platoon.param_sync": dict.fromkeys(("ASGD", "EASGD"), _PLATOON),
    "scipy.misc": images.NAMES,
    "scipy.ndimage": {"imread": images.imread},
    "scipy.stats": {"itemfreq": lambda values: np.array(np.unique(values, return_counts=True)).T},
}
# For each module, where its old names are now. `a=b` gives that module's `b` under the old name `a`.
MOVED: dict[str, dict[str, str]] = {
    "builtins": {"builtins": "xrange=range basestring=str unicode=str long=int", "functools": "reduce"},
    "collections": {"collections.abc": " ".join(name for name in collections.abc.__all__ if name != "ByteString")},
    "fractions": {"math": "gcd"},
    "imp": {"importlib": "reload"},
    "itertools": {"builtins": "izip=zip imap=map ifilter=filter", "itertools": "izip_longest=zip_longest"},
    "time": {"time": "clock=process_time"},
    "numpy": {
        "builtins": "int float complex object str unicode=str",
        "numpy": (
            "float_=float64 complex_=complex128 cfloat=complex128 singlecomplex=complex64 longfloat=longdouble "
            "string_=bytes_ unicode_=str_ bool8=bool_ int0=intp uint0=uintp typeDict=sctypeDict "
            "Inf=inf Infinity=inf infty=inf NaN=nan NAN=nan mat=asmatrix product=prod cumproduct=cumprod "
            "alltrue=all sometrue=any round_=round row_stack=vstack trapz=trapezoid rank=ndim"
        ),
        "numpy.exceptions": "AxisError ComplexWarning ModuleDeprecationWarning RankWarning VisibleDeprecationWarning",
        "numpy.lib.array_utils": "byte_bounds",
        "numpy.lib.npyio": "DataSource",
    },
    "numpy.lib": {"numpy": "pad"},
    "numpy.lib.arraypad": {"numpy": "pad"},
    "numpy.linalg.linalg": {"numpy.linalg": " ".join(np.linalg.__all__)},
    "scipy": {"numpy": "random", "numpy.random": "rand randn", "numpy.fft": "ifft"},
    "scipy.integrate": {"scipy.integrate": "simps=simpson trapz=trapezoid cumtrapz=cumulative_trapezoid"},
    "scipy.linalg": {"scipy.linalg": "pinv2=pinv", "numpy": "kron tri tril triu"},
    "scipy.misc": {"scipy.special": "comb factorial factorial2 factorialk logsumexp"},
    "scipy.signal": {"scipy.signal.windows": _WINDOWS},
    "scipy.special": {"scipy.special": "btdtr=betainc btdtri=betaincinv"},
    "sklearn.cross_validation": {"sklearn.model_selection": "train_test_split"},
}
ADJUSTED: dict[str, Callable[[Any], None]] = {
    "numpy": _stacking_iterators,
    "random": _older_draws,
    "scipy": _numpy_in_scipy,
    "sklearn.externals": _bundled,
    "yaml": _optional_loader,
}
# These modules are made, of their restored names alone, if they no longer exist.
REPLACED = {
    *("imp", "numpy.lib.arraypad", "numpy.linalg.linalg", "pkg_resources", "scipy.misc", "sklearn.cross_validation"),
    *("platoon", "platoon.channel", "platoon.param_sync"),
}
