"""Where the names in an earlier release's pickles are now.

A pickle names each class and function by the module that defined it, which was often a private one. A module that
moves, or a name that leaves its module, gets a line here.
"""

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

# The old module, and the modules that now hold its names. "framework." is left out.
_MOVED = {
    "conversions": ["costs.conversions"],
    "datasets.columns": ["datasets.sources.columns", "datasets.old_pickles"],
    "datasets.images": ["datasets.old_pickles"],
    "datasets.memory_store": ["datasets.stores.memory"],
    "datasets.objects": ["datasets.old_pickles"],
    "datasets.online_store": ["datasets.stores.online"],
    "datasets.order": ["datasets.stores.order"],
    "datasets.sequences": ["datasets.sources.sequences"],
    "datasets.source": ["datasets.sources.source"],
    "datasets.stream": ["datasets.old_pickles"],
    "engine.checks": ["engine.ops.checks"],
    "engine.convolution": ["engine.ops.windowed.convolution"],
    "engine.gated": ["engine.ops.recurrent.gated"],
    "engine.ops": [],
    "engine.pooling": ["engine.ops.windowed.pooling"],
    "engine.random": ["engine.ops.noise"],
    "engine.recurrence": ["engine.ops.recurrent.recurrence"],
    "engine.steps": ["engine.ops.recurrent.steps"],
    "layers.augmentation": ["layers.preparation.augmentation"],
    "layers.base": ["layers.core.layer"],
    "layers.cells": ["layers.recurrent.cells"],
    "layers.convolution": ["layers.spatial.convolution"],
    "layers.fitted": ["layers.preparation.fitted"],
    "layers.node": ["layers.core.tree"],
    "layers.pooling": ["layers.spatial.pooling"],
    "layers.preparation": ["layers.preparation.scaling"],
    "layers.randomness": ["layers.core.randomness"],
    "layers.recurrent": ["layers.recurrent.layers"],
    "layers.upsampling": ["layers.spatial.upsampling"],
    "layers.variables": ["layers.core.variables"],
    "model": [],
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


def keep_old_paths() -> None:
    """Let `pickle` find each moved name under its old path."""
    for old, homes in _MOVED.items():
        module = sys.modules.setdefault(f"framework.{old}", ModuleType(f"framework.{old}"))
        vars(module)["__getattr__"] = partial(_find, old, homes)


def _find(old: str, homes: list[str], name: str) -> Any:
    if name in _CACHES:
        return dict
    if name in _GONE:
        return _Discarded
    for home in homes:
        names = vars(importlib.import_module(f"framework.{home}"))
        if name in names and not name.startswith("__"):
            return names[name]
    raise AttributeError(f"module 'framework.{old}' has no attribute {name!r}")
