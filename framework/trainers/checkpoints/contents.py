"""What a checkpoint holds besides the run's state. The format is described in docs/checkpoints.md."""

import json
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from framework._migrations.datasets import released_hashes
from framework.costs import name_of
from framework.engine import TOKEN, Shared
from framework.layers import attributes, frozen_variables, layers_in, named_keys, own_seed
from framework.trainers.compiled import Functions
from framework.trainers.interface import Callback, TrainerBase, objectives_of, optimizers_of
from framework.trainers.validation import validation_sets


def variables_by_group(
    trainer: TrainerBase, functions: Functions, wanted_keys: Collection[str] = ()
) -> dict[str, dict[str, Shared]]:
    updated = [*functions.training().loop.state, *functions.testing(trainer.train).loop.state]
    groups = {"model": trainer.model.named_variables(), "noise": named_keys(trainer.model, wanted_keys)}
    groups |= {f"optimizer.{index}": one.named_state() for index, one in enumerate(optimizers_of(trainer))}
    # What a step updates and no layer holds, such as Theano's random streams, is known by its place in the graph.
    known = {variable for group in groups.values() for variable in group.values()} | {TOKEN}
    others = [variable for variable in dict.fromkeys(updated) if variable not in known]
    return groups | {"other": {str(index): variable for index, variable in enumerate(others)}}


def fingerprints(trainer: TrainerBase, functions: Functions) -> dict[str, str]:
    """These decide whether a script computes what the one that saved a checkpoint did."""
    found = functions.training().digests | {"data": released_hashes(trainer.train)[1]}
    if sets := [valid.data for valid in validation_sets(trainer.valid)]:
        found["scoring"] = " ".join(functions.testing(data).digests["step"] for data in sets)
        found["valid"] = " ".join(released_hashes(data)[1] for data in sets)
    return found


def settings(trainer: TrainerBase, functions: Functions) -> dict[str, Any]:
    """The settings that lie outside the graph, and those in it that a message can name."""
    function, frozen = functions.training(), frozen_variables(trainer.model)
    names = ("batch_size", "epochs", "max_steps", "shuffle", "seed", "skip_nonfinite")
    found = {name: getattr(trainer, name) for name in names} | {
        "devices": function.layout.count,
        "precision": "bfloat16" if trainer.precision == "bfloat16" else None,
        "cost": trainer.cost and name_of(trainer.cost),
        "figures": list(function.figures),
        "shuffling": trainer.train.shuffling(trainer.batch_size) if trainer.shuffle else None,
        "frozen": [path for path, param in trainer.model.named_params().items() if param in frozen] or None,
        "valid": " ".join(released_hashes(valid.data)[0] for valid in validation_sets(trainer.valid)) or None,
    }
    for index, objective in enumerate(objectives_of(trainer)):
        own = objective.optimizer.settings() | {"cost": objective.cost, "turns": objective.turns}
        found |= {f"optimizer.{index}.{name}": value for name, value in own.items()}
    return json.loads(json.dumps(found))


def settings_of_parts(trainer: TrainerBase) -> dict[str, Any]:
    """The plain public attributes of the layers and callbacks, such as a drop probability or a patience."""
    parts = {f"model.{path}".rstrip("."): attributes(layer) for path, layer in layers_in(trainer.model).items()}
    for prefix, callback in named_callbacks(trainer).items():
        state = callback.state()
        parts[prefix] = {name: value for name, value in vars(callback).items() if name not in state}
    found: dict[str, Any] = {"model.seed": own_seed(trainer.model), "callbacks": list(named_callbacks(trainer))}
    for prefix, part in parts.items():
        for name, value in part.items():
            value = getattr(value, "__name__", None) if callable(value) else value
            if not name.startswith("_") and isinstance(value, bool | int | float | str) and value == value:
                found[f"{prefix}.{name}"] = value
    return found


def layer_types(trainer: TrainerBase) -> dict[str, str]:
    return {path: type(layer).__name__ for path, layer in layers_in(trainer.model).items()}


def named_callbacks(trainer: TrainerBase) -> dict[str, Callback]:
    seen: Counter[str] = Counter()
    named = {}
    for callback in trainer.callbacks:
        kind = type(callback).__name__
        named[f"{kind}.{seen[kind]}"] = callback
        seen[kind] += 1
    return named


def packed(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """A callback's state as JSON, with its arrays moved to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name := f"{path}/{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: packed(item, path, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [packed(item, path, arrays) for item in value]}
    if value is None or isinstance(value, bool | int | float | str | np.number | np.bool_):
        return value.item() if isinstance(value, np.generic) else value
    raise TypeError(
        f"The state of {path} holds {value!r}. Use numbers, strings, arrays, lists and dicts with string keys."
    )


def unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {key: unpacked(item, arrays) for key, item in content.items()}
    return (list if kind == "list" else tuple)(unpacked(item, arrays) for item in content)
