"""Where the names in an earlier release's pickles are now.

A pickle names each class and function by the module that defined it, which was often a private one. A module that
moves, or a name that leaves its module, gets a line here.
"""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# The old module, and the modules that now hold its names. "framework." is left out.
_MOVED = {
    "conversions": ["costs.conversions"],
    "datasets.arranged": ["_migrations.datasets"],
    "datasets.columns": ["datasets.sources.columns", "_migrations.datasets"],
    "datasets.images": ["_migrations.datasets"],
    "datasets.memory_store": ["datasets.stores.memory"],
    "datasets.objects": ["_migrations.datasets"],
    "datasets.online_store": ["datasets.stores.online"],
    "datasets.order": ["datasets.stores.order"],
    "datasets.sequences": ["datasets.sources.sequences"],
    "datasets.source": ["datasets.sources.source"],
    "datasets.stores.memory": ["_migrations.datasets"],
    "datasets.stores.online": ["_migrations.datasets"],
    "datasets.stores.storage": ["_migrations.datasets"],
    "datasets.stream": ["_migrations.datasets"],
    "engine.checks": ["engine.ops.checks"],
    "engine.convolution": ["engine.ops.windowed.convolution"],
    "engine.gated": ["engine.ops.recurrent.gated"],
    "engine.ops": [],
    "engine.ops.base": [],
    "engine.pooling": ["engine.ops.windowed.pooling"],
    "engine.random": ["engine.ops.noise"],
    "engine.recurrence": ["engine.ops.recurrent.recurrence"],
    "engine.run.memory": ["engine.internals"],
    "engine.steps": ["engine.ops.recurrent.steps"],
    "generation.generate": ["generation.continuation"],
    "layers.augmentation": ["layers.preparation.augmentation"],
    "layers.base": ["layers.core.layer"],
    "layers.cells": ["layers.recurrent.cells"],
    "layers.convolution": ["layers.spatial.convolution"],
    "layers.fitted": ["layers.preparation.fitted"],
    "layers.group_normalization": ["layers.normalization"],
    "layers.node": ["layers.core.tree"],
    "layers.pooling": ["layers.spatial.pooling"],
    "layers.preparation": ["layers.preparation.scaling"],
    "layers.randomness": ["layers.core.randomness"],
    "layers.recurrent": ["layers.recurrent.layers"],
    "layers.spatial.volumes": ["layers.spatial.convolution", "layers.spatial.pooling"],
    "layers.upsampling": ["layers.spatial.upsampling"],
    "layers.variables": ["layers.core.variables"],
    "model": [],
    "pretrained.bert": ["pretrained.families.bert"],
    "pretrained.gpt2": ["pretrained.families.gpt2", "_migrations.pretrained"],
    "pretrained.resnet": ["pretrained.families.resnet"],
    "trainers.callbacks.base": ["trainers.interface"],
    "trainers.figures": [],
    "trainers.run": [],
}
# Caches that a pickle named, and always left empty.
_CACHES = {"_Predictors", "_Programs"}
# What a Trainer that had not run yet kept about its run.
_GONE = {"Outline", "Pace", "Place", "Totals"}


class _Discarded:
    def __setstate__(self, state: object) -> None:
        pass


def find_old_paths() -> None:
    """Let `pickle` find each moved name under its old path. No module is made or imported until it is asked for."""
    sys.meta_path.insert(0, _Finder())


class _Finder:
    """Steps in for the modules of `_MOVED` alone."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("framework.") or name.removeprefix("framework.") not in _MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            # It counts as a package, since modules that were inside it may be asked for next.
            return ModuleSpec(name, _RemovedModule(), is_package=True)  # type: ignore[arg-type]
        spec.loader = _RemainingModule(name, spec.origin)
        return spec


class _RemovedModule:
    """Loads a module that exists no longer, with only the names that have moved from it."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _forward_moved_names(module)


class _RemainingModule(SourceFileLoader):
    """Loads a module that still exists, and has lost some of its names."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_moved_names(module)


def _forward_moved_names(module: ModuleType) -> None:
    old = module.__name__.removeprefix("framework.")
    vars(module)["__getattr__"] = partial(_find, old, _MOVED[old])


def _find(old: str, homes: list[str], name: str) -> Any:
    if name in _CACHES:
        return dict
    if name in _GONE:
        return _Discarded
    if not name.startswith("__"):
        for home in homes:
            names = vars(importlib.import_module(f"framework.{home}"))
            if name in names:
                return names[name]
    raise AttributeError(f"module 'framework.{old}' has no attribute {name!r}")
