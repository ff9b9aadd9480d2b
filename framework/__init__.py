"""Layers, models and a trainer in Theano's manner, with the whole training loop compiled by XLA.

Each name is imported when it is first used, so `import framework` loads neither PyTensor nor JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from framework._migrations.paths import find_old_paths
from framework._support.garbage import loading_modules, skip_one_walk_at_exit

if TYPE_CHECKING:
    from framework.costs import as_floatX, one_hot
    from framework.datasets import Dataset
    from framework.engine import distribute, function
    from framework.generation import generate
    from framework.layers import Layer
    from framework.model import Ensemble, Model, Sequential, load, save
    from framework.trainers import Objective, Trainer

__version__ = "0.2.0"
__all__ = [
    "Dataset",
    "Ensemble",
    "Layer",
    "Model",
    "Objective",
    "Sequential",
    "Trainer",
    "as_floatX",
    "distribute",
    "function",
    "generate",
    "load",
    "one_hot",
    "save",
]

_PACKAGE_OF = {
    "Dataset": "datasets",
    "Ensemble": "model",
    "Layer": "layers",
    "Model": "model",
    "Objective": "trainers",
    "Sequential": "model",
    "Trainer": "trainers",
    "as_floatX": "costs",
    "distribute": "engine",
    "function": "engine",
    "generate": "generation",
    "load": "model",
    "one_hot": "costs",
    "save": "model",
}
# `framework.layers.Dense` works after a bare `import framework`. Not so `compat`, whose import changes the process.
_MODULES = (
    "adapters",
    "costs",
    "datasets",
    "errors",
    "estimators",
    "forecasting",
    "initializers",
    "layers",
    "metrics",
    "optimizers",
    "pictures",
    "pretrained",
    "schedules",
    "trainers",
    "typing",
    "weights",
)


def __getattr__(name: str) -> Any:
    if name not in _PACKAGE_OF and name not in _MODULES:
        raise AttributeError(f"module 'framework' has no attribute {name!r}")
    with loading_modules():
        module = importlib.import_module(f"framework.{_PACKAGE_OF.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _PACKAGE_OF else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


find_old_paths()
skip_one_walk_at_exit()
