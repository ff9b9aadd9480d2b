"""The standard library as Python 2 code sees it. Other code sees the real modules, which are not changed."""

import hashlib
import importlib
import io
import itertools
import math
import numbers
import random
import string
import struct
import sys
import types
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from framework.compat.python2 import arrays, builtin_names, files, operators, pickles
from framework.compat.python2.text import ByteString, as_bytes, as_text
from framework.compat.restored import shuffle

# Where the names of each module that was renamed, or split up, are now.
MOVED = {
    "__builtin__": "builtins",
    "BaseHTTPServer": "http.server",
    "commands": "subprocess",
    "ConfigParser": "configparser",
    "copy_reg": "copyreg",
    "cPickle": "pickle",
    "cStringIO": "io",
    "exceptions": "builtins",
    "htmlentitydefs": "html.entities",
    "HTMLParser": "html.parser",
    "httplib": "http.client",
    "md5": "hashlib",
    "Queue": "queue",
    "sets": "builtins",
    "SimpleHTTPServer": "http.server",
    "SocketServer": "socketserver",
    "StringIO": "io",
    "thread": "_thread",
    "Tkinter": "tkinter",
    "urllib": "urllib urllib.request urllib.parse urllib.error",
    "urllib2": "urllib.request urllib.parse urllib.error",
    "urlparse": "urllib.parse",
    "UserDict": "collections",
    "UserList": "collections",
    "xmlrpclib": "xmlrpc.client",
}


class Random(random.Random):
    """Takes a seed, and turns its stream into whole numbers, as Python 2 did. So a seed shuffles as it did."""

    def seed(self, a: Any = None, version: int = 1) -> None:
        super().seed(int(a) if isinstance(a, numbers.Integral) else a, version)

    def _randbelow(self, count: int) -> int:
        if count < 2**53:
            return int(self.random() * count)
        return self._randbelow_with_getrandbits(count)  # type: ignore[attr-defined]

    def randrange(self, *bounds: Any) -> int:
        """A bound could be a whole float."""
        return super().randrange(*(int(bound) if bound % 1 == 0 else bound for bound in bounds))

    def sample(self, population: Any, k: int) -> list[Any]:  # type: ignore[override]
        return super().sample(population if isinstance(population, range | list) else list(population), k)

    def shuffle(self, x: Any, random: Any = None) -> None:
        shuffle(x, random or self.random)


class _ModuleStream(Random):
    """The same draws, from the stream of the module's own functions."""

    random, getrandbits = staticmethod(random.random), staticmethod(random.getrandbits)
    _randbelow = Random._randbelow  # or else the base class puts its own here


def _seed(a: Any = None) -> None:
    random.setstate(Random(a).getstate())


def _hashing(name: str) -> Callable[..., Any]:
    return lambda data="": hashlib.new(name, as_bytes(data))


def _string_method(name: str) -> Callable[..., Any]:
    return lambda text, *arguments: getattr(text, name)(*arguments)


_DRAWS = _ModuleStream()
_PICKLE = {name: getattr(pickles, name) for name in ("Unpickler", "load", "loads", "dump", "dumps")}
_STRING_METHODS = "lower upper strip lstrip rstrip split rsplit replace find rfind count index ljust rjust center zfill"
_CHANGED: dict[str, dict[str, Any]] = {
    "__builtin__": builtin_names.NAMES,
    "bz2": {"BZ2File": files.BZ2File},
    "cPickle": _PICKLE,
    "cStringIO": {"StringIO": files.StringIO},
    "exceptions": {"StandardError": Exception},
    "gzip": {"open": files.GzipFile, "GzipFile": files.GzipFile},
    "hashlib": {name: _hashing(name) for name in ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")},
    "itertools": {"ifilterfalse": itertools.filterfalse},
    "math": {
        "floor": lambda x: float(math.floor(x) if math.isfinite(x) else x),
        "ceil": lambda x: float(math.ceil(x) if math.isfinite(x) else x),
    },
    "md5": {"new": _hashing("md5"), "md5": _hashing("md5")},
    "numpy": arrays.NAMES,
    "operator": {
        **{"add": operators.add, "sub": operators.sub, "mul": operators.mul, "pow": operators.power},
        **{"div": operators.divide, "idiv": operators.divide_in_place},
    },
    "os": {"fdopen": files.fdopen, "getcwdu": lambda: sys.modules["os"].getcwd()},
    "pickle": _PICKLE,
    "random": {
        **{name: getattr(_DRAWS, name) for name in ("choice", "randint", "randrange", "sample", "shuffle")},
        **{"Random": Random, "seed": _seed},
    },
    "sets": {"Set": set, "ImmutableSet": frozenset},
    "string": {
        **{name: getattr(string, f"ascii_{name}") for name in ("letters", "lowercase", "uppercase")},
        **{name: _string_method(name) for name in _STRING_METHODS.split()},
        "join": lambda words, sep=" ": sep.join(map(as_text, words)),
        "maketrans": str.maketrans,
        "atoi": int,
        "atof": float,
    },
    "StringIO": {"StringIO": files.StringIO},
    "struct": {
        "pack": lambda layout, *values: ByteString(struct.pack(layout, *map(as_bytes, values))),
        "unpack": lambda layout, data: struct.unpack(layout, as_bytes(data)),
    },
    "sys": {"maxint": sys.maxsize, "setdefaultencoding": lambda encoding: None, "exc_clear": lambda: None},
    "tempfile": {"NamedTemporaryFile": files.named_temporary_file},
    "types": {
        **{"IntType": int, "LongType": int, "FloatType": float, "BooleanType": bool, "ComplexType": complex},
        **{"StringType": str, "UnicodeType": str, "StringTypes": (str,), "SliceType": slice, "FileType": io.IOBase},
        **{"ListType": list, "TupleType": tuple, "DictType": dict, "DictionaryType": dict, "XRangeType": range},
        **{"TypeType": type, "ClassType": type, "ObjectType": object, "UnboundMethodType": types.FunctionType},
    },
}
_RENAMED = {
    "ConfigParser": {"SafeConfigParser": "ConfigParser"},
    "UserDict": {"DictMixin": "MutableMapping", "IterableUserDict": "UserDict"},
}


def _name_for_pickle() -> None:
    """Programs pickle objects that hold `min` or `math.floor`, and pickle finds a function by a global name."""
    for module, names in _CHANGED.items():
        for name, value in names.items():
            if isinstance(value, types.FunctionType) and "<" in value.__code__.co_qualname:
                value.__module__, value.__qualname__ = __name__, f"{module}_{name}"
                globals()[value.__qualname__] = value


_name_for_pickle()


def has_view(name: str) -> bool:
    return name in MOVED or name in _CHANGED


@cache
def view(name: str) -> types.ModuleType:
    """The module of this name: its names of Python 2, over those of the modules that took its place."""
    modules = [importlib.import_module(source) for source in MOVED.get(name, name).split()]

    class View(types.ModuleType):
        def __setattr__(self, attribute: str, value: Any) -> None:
            vars(self).pop(attribute, None)
            setattr(modules[0], attribute, value)

    module = View(name, modules[0].__doc__)
    vars(module).update(_CHANGED.get(name, {}), __getattr__=partial(_look_up, name, modules))
    vars(module)["__dir__"] = lambda: sorted({*_CHANGED.get(name, ()), *dir(modules[0])})
    return module


def _look_up(name: str, modules: list[types.ModuleType], attribute: str) -> Any:
    if attribute == "__all__":
        offered = (getattr(module, "__all__", [n for n in vars(module) if not n.startswith("_")]) for module in modules)
        return sorted({*itertools.chain(*offered), *_CHANGED.get(name, ())})
    attribute = _RENAMED.get(name, {}).get(attribute, attribute)
    return getattr(next((module for module in modules[:-1] if hasattr(module, attribute)), modules[-1]), attribute)
