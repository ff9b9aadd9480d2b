"""What a file holds, in words. Nothing is put together, so this also serves where a model is the user's own."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from framework._support.files import PathLike
from framework._support.views import shown, text_table
from framework.datasets import table_schema
from framework.errors import DamagedFileError
from framework.model import saving
from framework.model.parts import ARRAY_PREFIX, arrays_at, inventory
from framework.weights import read_file


def describe_file(path: PathLike) -> str:
    """How to load a file or a folder's newest checkpoint, and its layers, columns and classes."""
    file = saving.file_at(path)
    kind, arrays, header = read_file(file, "weights", "checkpoint", "estimator", "adapters")
    parts = inventory(header["parts"], file) if "parts" in header else None
    if parts is None:
        lead = f"{'a checkpoint' if kind == 'checkpoint' else kind}, to load into a model that is made as it was."
    elif parts.own:
        lead = f"{parts.name}, which needs your own {', '.join(parts.own)}."
    else:
        lead = f"{parts.name}, which opens alone."
    sections = [f"{file}: {lead}"]
    try:
        if parts and kind == "estimator":
            sections.append(_settings(parts.attributes))
        models = header["models"] if kind == "estimator" else {"model" if kind == "checkpoint" else "": header}
        for place, model in models.items():
            sections += [*_columns(model.get("schema") or {}), _layers(model, arrays_at(place, arrays))]
    except (AttributeError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{file} is damaged: it does not describe a model ({error!r}).") from None
    return "\n\n".join(filter(None, sections))


def _settings(attributes: Mapping[str, Any]) -> str:
    """The plain arguments of an estimator or a forecaster, and what it predicts."""
    plain = {name: value for name, value in attributes.items() if isinstance(value, int | float | str)}
    settings = [f"{name}={shown(value)}" for name, value in plain.items() if name == name.strip("_")]
    targets = [f"Target: {shown(name)}" for name in attributes.get("target_names_", ())]
    return "\n".join([", ".join(settings), *targets])


def _layers(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> str:
    sizes = {name: array.size for name, array in arrays.items() if not name.startswith(ARRAY_PREFIX)}
    by_layer: Counter[str] = Counter()
    for name, size in sizes.items():
        by_layer[name.rpartition(".")[0]] += size
    # Files of 0.1.0 have no blueprint.
    layers = (header.get("blueprint") or {}).get("layers") or {path: {} for path in by_layer}
    rows = [("Layer", "Type", "Values")]
    for path, layer in layers.items():
        rows.append((path or "(model)", str(layer.get("kind", "")), f"{by_layer[path]:,}" if by_layer[path] else ""))
    return f"{text_table(rows, right=[2])}\n{sum(sizes.values()):,} values in all"


def _columns(schema: dict[str, Any]) -> list[str]:
    sections = []
    if table := table_schema(schema):
        target = table["target"]
        targets = [target] if isinstance(target, str) else target or []
        kinds = [(name, str(one["kind"])) for name, one in table["kinds"].items() if name not in targets]
        sections.append(text_table([("Column", "Read as"), *kinds]))
    facts = [f"{key.title()}: {shown(schema[key])}" for key in ("target", "classes") if schema.get(key)]
    return [*sections, "\n".join(facts)] if facts else sections
