"""A model's weights file: its variables, and the input shapes from which to build it again."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from framework._support.files import PathLike
from framework._support.selection import matching
from framework.layers import (
    Layer,
    Pass,
    adopt,
    applying,
    building,
    core_of,
    describe,
    layers_in,
    needs_build,
    own_dtype,
    variables_in,
)
from framework.weights import LoadReport, assign, compare, format

# A checkpoint keeps the model's variables under this prefix.
IN_CHECKPOINT = "model/"


def header_of(model: Layer) -> dict[str, Any]:
    built = [(path, core_of(layer)) for path, layer in layers_in(model).items() if core_of(layer).built_for]
    built.sort(key=lambda entry: entry[1].built_at or 0)
    return {"inputs": {path: own.built_for for path, own in built}, "schema": getattr(model, "schema", None)}


def save(model: Layer, path: PathLike) -> None:
    format.write(path, "weights", format.values_of(model.named_variables()), header_of(model))


def load(model: Layer, path: PathLike, strict: bool, only: str | None) -> LoadReport:
    schema = getattr(model, "schema", None)
    path = Path(path).expanduser()
    if path.is_dir():
        if not (checkpoints := format.checkpoints_in(path)):
            raise FileNotFoundError(f"The folder {path} holds no checkpoint. Give the path of a weights file.")
        path = checkpoints[-1]
    kind, arrays, header = format.read(path, "weights", "checkpoint")
    if kind == "checkpoint":
        arrays = {n.removeprefix(IN_CHECKPOINT): a for n, a in arrays.items() if n.startswith(IN_CHECKPOINT)}

    def picked(named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: named[name] for name in matching(named, only or "", "load")}

    if only and not picked(arrays):
        raise ValueError(f"{only!r} matches nothing in {path}, which holds: {', '.join(arrays)}.")
    if core_of(model).built_at is None or any(map(needs_build, layers_in(model).values())):
        # On a copy first, so that a file that does not fit leaves the model unbuilt.
        trial = copy.deepcopy(model)
        try:
            rebuild(trial, header["inputs"], schema or header["schema"])
        except Exception as error:
            held = ", ".join(f"{name} {np.shape(array)}" for name, array in arrays.items())
            raise ValueError(
                f"{describe(model)} cannot be built for the inputs that {path} was saved with: {error} "
                f"The file holds: {held}."
            ) from error
        compare(picked(variables_in(trial)), picked(arrays), source=str(path), strict=strict)
        rebuild(model, header["inputs"], schema or header["schema"])
    report = assign(picked(variables_in(model)), picked(arrays), source=str(path), strict=strict)
    left_out = dict.fromkeys(sorted(arrays.keys() - picked(arrays).keys()), f"it does not match {only!r}")
    # The file's classes and columns describe the model only if all of it came from the file.
    vars(model)["schema"] = schema if report.skipped or left_out else header["schema"]
    return LoadReport(report.loaded, {**report.skipped, **left_out})


def rebuild(model: Layer, inputs: Mapping[str, Any], schema: Any) -> None:
    """Build by `forward` if that was used, so that sizes follow this model; then what other methods built."""

    def arguments(path: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        spec = inputs[path]
        return tuple(building.decode(spec["args"])), {name: building.decode(v) for name, v in spec["kwargs"].items()}

    def build_rest(active: Pass) -> None:
        layers = adopt(model)
        for path in inputs:
            if path not in layers:  # building one layer may make others
                layers = adopt(model)
            layer = layers.get(path)
            if layer is not None and core_of(layer).built_at is None:
                building.ensure_built(layer, *arguments(path))

    for layer in layers_in(model).values():  # a model inside it, such as an Ensemble's member, may build by the schema
        if own_dtype(layer) and (layer is model or layer.schema is None):
            layer.schema = schema
    if "" in inputs and inputs[""].get("forward") and core_of(model).built_at is None:
        applying.trace(model, "forward", *arguments(""), training=False, learning=False)
    applying.run_pass(model, build_rest, (), training=False, learning=False)
