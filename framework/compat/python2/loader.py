"""The import hook that translates, and the builtins and `import` that a translated module runs with."""

import atexit
import builtins
import importlib
import io
import sys
from collections.abc import Sequence
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from framework.compat.python2 import builtin_names, files, library, runtime, sources
from framework.compat.python2.syntax import RUNTIME


class _Builtins(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        """A name that was added to the real builtins later."""
        return vars(builtins)[name]


@cache
def python2_builtins() -> dict[str, Any]:
    return _Builtins(vars(builtins) | builtin_names.NAMES, __import__=_import)


def _exists(name: str, path: Sequence[str] | None) -> bool:
    """Whether Python 2 would find a module in these folders. It took no folder without an `__init__.py`."""
    spec = PathFinder.find_spec(name, path)
    return spec is not None and spec.origin is not None


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    real = partial(builtins.__import__, globals=globals, locals=locals, fromlist=fromlist)
    # C code imports through its caller's builtins, with an empty list, and then looks in `sys.modules`.
    if level > 0 or fromlist == []:
        return real(name, level=max(level, 0))
    top, namespace = name.partition(".")[0], globals or {}
    package = sys.modules.get(namespace.get("__package__") or "")
    is_implicit = package is not None and "absolute_import" not in namespace and top != "__future__"
    if is_implicit and _exists(top, getattr(package, "__path__", [])):
        return real(name, level=1)
    if name in ("six.moves", "theano.compat.six.moves") and fromlist:
        return _six_moves()
    is_replaced = top in library.MOVED and top not in sys.stdlib_module_names and _exists(top, None)
    if library.has_view(name) and not is_replaced:
        return library.view(name)
    module = real(name, level=0)
    return library.view(top) if not fromlist and library.has_view(top) and not is_replaced else module


@cache
def _six_moves() -> ModuleType:
    """Its `cPickle` would be Python 3's, which cannot read what Python 2 wrote."""
    moves, module = importlib.import_module("six.moves"), ModuleType("six.moves")
    vars(module).update(cPickle=library.view("cPickle"), __getattr__=partial(getattr, moves))
    return module


class Loader(SourceFileLoader):
    """Reads and writes no bytecode, which plain Python 3 would take for its own."""

    def get_code(self, fullname: str) -> CodeType:
        return sources.compiled(self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = python2_builtins()
        super().exec_module(module)


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = super().find_spec(name, path, target)
        if (
            spec
            and spec.origin
            and type(spec.loader) is SourceFileLoader
            and sources.is_python2(name, Path(spec.origin))
        ):
            spec.loader = Loader(name, spec.origin)
        return spec

    @staticmethod
    def find_distributions(*arguments: Any, **named: Any) -> Any:
        """PathFinder, which comes next, lists them."""
        return ()


def install() -> None:
    """Translate every Python 2 module that is imported from now on."""
    setattr(builtins, RUNTIME, runtime)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder)
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="surrogateescape")
    atexit.register(files.end_open_line)
