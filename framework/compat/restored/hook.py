"""Adds the names to each module as it is imported, so that a program waits for no module that it does not use."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

from framework.compat.restored.names import ADJUSTED, MOVED, REMOVED, REPLACED


def _restore(module: ModuleType) -> None:
    """Add each name that is lacking, changing none that exists."""
    names = dict(REMOVED.get(module.__name__, {}))
    for source, listed in MOVED.get(module.__name__, {}).items():
        for old, _, new in (entry.partition("=") for entry in listed.split()):
            if old not in vars(module):
                names[old] = resolve_name(f"{source}:{new or old}")
    for name, value in names.items():
        vars(module).setdefault(name, value)
    if module.__name__ in ADJUSTED:
        ADJUSTED[module.__name__](module)


class _Restoring(Loader):
    """Runs a module's own loader first, if the module still exists."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def exec_module(self, module: Any) -> None:
        if self._loader is not None:
            module.__spec__.loader = module.__loader__ = self._loader
            self._loader.exec_module(module)
        _restore(module)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in REMOVED.keys() | MOVED.keys() | ADJUSTED.keys():
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec is None:
            return ModuleSpec(name, _Restoring(None), is_package=True) if name in REPLACED else None
        spec.loader = _Restoring(spec.loader)
        return spec


def restore_names() -> None:
    """Also prints scalars as NumPy 1 did."""
    sys.meta_path.insert(0, _Finder())
    for name in [name for name in {**REMOVED, **MOVED, **ADJUSTED} if name in sys.modules]:
        _restore(sys.modules[name])
    np.set_printoptions(legacy="1.25")  # `0.5` in a printed list, not `np.float32(0.5)`
    sys.modules.setdefault("cPickle", importlib.import_module("pickle"))
