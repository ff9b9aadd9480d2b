"""The import hook that makes the modules of `theano` from the table in `namespace`."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from framework.compat import gpu
from framework.compat.config import config
from framework.compat.missing import explain
from framework.compat.namespace import GPU_PACKAGES, MODULES
from framework.compat.variables import restore_methods

# It holds the record by which packaging tools find Theano and its version.
_SITE = Path(__file__).parent / "site"
_SIX = "theano.compat.six"
# Modules that can be imported from, but whose name belongs to a function.
_HIDDEN = {"theano.tensor.sort", "theano.tensor.var"}
# To import one of these is to ask for a GPU. They refuse to load without one, but use no CUDA code of their own.
_FOR_A_GPU = {"lasagne.layers.corrmm", "lasagne.layers.dnn"}


class _TheanoModule(ModuleType):
    """Finds each name on first use, so that importing `theano` imports little else."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return _names(self.__name__)
        if f"{self.__name__}.{name}" in MODULES.keys() - _HIDDEN:
            return importlib.import_module(f"{self.__name__}.{name}")
        for source in MODULES[self.__name__]:
            offered = _offered(source)
            if name in offered:
                setattr(self, name, value := resolve_name(offered[name]))
                return value
        if self.__name__.startswith(GPU_PACKAGES) and not name.startswith("_"):
            return vars(self).setdefault(name, gpu.stand_in(f"{self.__name__}.{name}"))
        raise AttributeError(explain(f"{self.__name__}.{name}"), name=name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not (isinstance(value, _TheanoModule) and value.__name__ in _HIDDEN):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *_names(self.__name__)})


def _offered(source: str) -> dict[str, str]:
    """The names that one entry of the table supplies, each with its `module:attribute`."""
    module_name, _, listed = source.partition(":")
    if listed:
        pairs = (entry.partition("=") for entry in listed.split())
        return {old: f"{module_name}:{new or old}" for old, _, new in pairs}
    module = importlib.import_module(module_name)
    ours = module_name.startswith("framework.") or isinstance(module, _TheanoModule)
    names = module.__all__ if ours else [name for name in vars(module) if not name.startswith("_")]
    return {name: f"{module_name}:{name}" for name in names}


def _names(module_name: str) -> list[str]:
    return sorted({name for source in MODULES[module_name] for name in _offered(source) if not name.startswith("_")})


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name in _FOR_A_GPU:
            gpu.use("gpu")
        if name.partition(".")[0] != "theano":
            return None
        if name not in MODULES and not name.startswith(_SIX):
            # With no `name=`, `from theano import x` lets this message through and does not put its own.
            raise ModuleNotFoundError(explain(name))
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _TheanoModule(spec.name) if spec.name in MODULES else ModuleType(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "theano":
            module.__file__ = str(_SITE.with_name("__init__.py"))
            config.read_environment()
            restore_methods()
        elif module.__name__.startswith(_SIX):
            sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("theano.compat."))


def install() -> None:
    """Answer every later import of `theano`, ahead of any installed package of that name."""
    loaded = sys.modules.get("theano")
    if loaded is not None and not isinstance(loaded, _TheanoModule):
        raise ImportError(f"Another theano is imported already ({loaded!r}). Import framework.compat before it.")
    if not any(isinstance(finder, _Importer) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Importer())
        sys.path.append(str(_SITE))
