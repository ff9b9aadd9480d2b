"""A model's weights file: its variables, and what is needed to build it again and to know it from another."""

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from framework._support.files import PathLike, expanded
from framework._support.selection import matching
from framework.errors import DamagedFileError
from framework.layers import (
    Layer,
    Pass,
    adopt,
    core_of,
    decode_argument,
    describe,
    ensure_built,
    frozen_variables,
    layers_in,
    needs_build,
    own_dtype,
    run_pass,
    shapes_only,
    trace_method,
    variables_in,
)
from framework.model.blueprints import blueprint_of, differences
from framework.model.parts import ARRAY_PREFIX, Encoder
from framework.weights import LoadReport, assign, checkpoints_in, compare, read_file, trying, values_of, write_file

# A checkpoint keeps the model's variables under this prefix.
_IN_CHECKPOINT = "model/"
# A variable may have this many values, or this many times those of its array in the file, on the file's word alone.
_AMPLE_VALUES = 1 << 20
_AMPLE_GROWTH = 1000

Value = TypeVar("Value")


def header_of(model: Layer) -> dict[str, Any]:
    """What a weights file or a checkpoint says of its model."""
    return {"blueprint": blueprint_of(model), "schema": getattr(model, "schema", None)}


def save(model: Layer, path: PathLike) -> None:
    arrays = values_of(model.named_variables())
    parts = Encoder(model)
    header = header_of(model) | {"frozen": frozen_paths(model), "parts": parts.description}
    write_file(path, "weights", arrays | parts.arrays, header)


def frozen_paths(model: Layer) -> list[str]:
    if core_of(model).built_at is None:  # A freeze chooses among variables that are yet to be.
        return []
    frozen = frozen_variables(model)
    return [path for path, variable in variables_in(model).items() if variable in frozen]


def load(model: Layer, path: PathLike, strict: bool, only: str | None) -> LoadReport:
    """As `Model.load`. Everything is checked before the model is changed."""
    advice = "Make it as that model was. To take the weights all the same, as for fine-tuning, pass strict=False."
    return fill(model, _read(path), strict, only, advice=advice)


def fill(model: Layer, saved: "Saved", strict: bool = True, only: str | None = None, *, advice: str) -> LoadReport:
    """Build the model if need be, and give it the saved weights. `advice` is for a model that has other maths."""
    arrays = _picked(saved.arrays, only)
    if only and not arrays:
        raise ValueError(f"{only!r} matches nothing in {saved.path}, which holds: {', '.join(saved.arrays)}.")
    own_schema = getattr(model, "schema", None)
    is_built = core_of(model).built_at is not None and not any(map(needs_build, layers_in(model).values()))
    trial = model if is_built else _trial_copy(model, saved)

    report = compare(_picked(variables_in(trial), only), arrays, source=str(saved.path), strict=strict)
    left_out = sorted(saved.arrays.keys() - arrays.keys())
    skipped = {**report.skipped, **dict.fromkeys(left_out, f"it does not match {only!r}")}
    if strict and not only:  # Whoever takes part of a file, or whatever fits, does not expect the same predictions.
        _refuse_other_maths(trial, saved, advice)
    if not is_built:
        _refuse_unfounded_sizes(trial, saved)
        _build(model, saved)
    assign(_picked(variables_in(model), only), arrays, source=str(saved.path), strict=strict)
    # The file's classes and columns describe the model only if all of it came from the file.
    vars(model)["schema"] = own_schema if skipped else saved.schema
    return LoadReport(report.loaded, skipped)


@dataclass
class Saved:
    """What a file holds of a model."""

    path: Path
    arrays: dict[str, np.ndarray]
    inputs: dict[str, Any]
    schema: dict[str, Any] | None
    blueprint: dict[str, Any] | None  # Files of 0.1.0 have none.


def file_at(given: PathLike) -> Path:
    """The file itself, or a folder's newest checkpoint."""
    path = expanded(given)
    if not path.is_dir():
        return path
    checkpoints = checkpoints_in(path)
    if not checkpoints:
        raise FileNotFoundError(f"The folder {path} holds no checkpoint. Give the path of a weights file.")
    return checkpoints[-1]


def _read(given: PathLike) -> Saved:
    path = file_at(given)
    kind, arrays, header = read_file(path, "weights", "checkpoint")
    if kind == "checkpoint":
        names = [name for name in arrays if name.startswith(_IN_CHECKPOINT)]
        arrays = {name.removeprefix(_IN_CHECKPOINT): arrays[name] for name in names}
    return saved_model(path, arrays, header)


def saved_model(path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> Saved:
    blueprint = header.get("blueprint")
    inputs = blueprint.get("inputs") if isinstance(blueprint, dict) else header.get("inputs")
    schema = header.get("schema")
    if not (isinstance(inputs, dict) and isinstance(schema, dict | None)):
        raise DamagedFileError(f"{path} is damaged: its header does not describe a model. Restore it from a copy.")
    variables = {name: array for name, array in arrays.items() if not name.startswith(ARRAY_PREFIX)}
    return Saved(path, variables, inputs, schema, blueprint)


def _picked(named: Mapping[str, Value], only: str | None) -> dict[str, Value]:
    return {name: named[name] for name in matching(named, only or "", "load")}


def _trial_copy(model: Layer, saved: Saved) -> Layer:
    """A copy that is built for the file's inputs. Its new variables take no memory, whatever sizes the file claims."""
    trial = copy.deepcopy(model)
    try:
        with shapes_only():
            _build(trial, saved)
    except Exception as error:
        held = ", ".join(f"{name} {array.shape}" for name, array in saved.arrays.items())
        raise ValueError(
            f"{describe(model)} cannot be built for the inputs that {saved.path} was saved with: {error} "
            f"The file holds: {held}."
        ) from error
    return trial


def _refuse_unfounded_sizes(trial: Layer, saved: Saved) -> None:
    """A variable that is skipped is still made, in a size that follows from the inputs that the file claims."""
    for name, variable in variables_in(trial).items():
        if name not in saved.arrays:
            continue
        shape = np.shape(variable.get_value(borrow=True))
        if math.prod(shape) > max(_AMPLE_VALUES, _AMPLE_GROWTH * saved.arrays[name].size):
            raise ValueError(
                f"For the inputs that {saved.path} was saved with, {name} would have the shape {shape}, but the file "
                f"holds {saved.arrays[name].shape}. If that is meant, call model.build(example) before loading."
            )


def _refuse_other_maths(model: Layer, saved: Saved, advice: str) -> None:
    if saved.blueprint is None:
        return
    # `forward` may ask the schema for its sizes, or a layer's state whether it has been fitted.
    with _having_schema(model, saved.schema), trying(variables_in(model), saved.arrays):
        found = differences(model, saved.blueprint)
    if found:
        listing = "".join(f"\n  {difference}" for difference in found)
        raise ValueError(
            f"{describe(model)} would not predict as the model that saved {saved.path} did:{listing}\n{advice}"
        )


@contextmanager
def _having_schema(model: Layer, schema: dict[str, Any] | None) -> Iterator[None]:
    own = getattr(model, "schema", None)
    vars(model)["schema"] = schema
    try:
        yield
    finally:
        vars(model)["schema"] = own


def _build(model: Layer, saved: Saved) -> None:
    """Build by `forward` if that was used, so that sizes follow this model; then what other methods built."""
    schema = getattr(model, "schema", None) or saved.schema
    for layer in layers_in(model).values():  # A model inside it, such as an Ensemble's member, may build by the schema.
        if own_dtype(layer) and (layer is model or layer.schema is None):
            layer.schema = schema

    def arguments(path: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        inputs = saved.inputs[path]
        named = {name: decode_argument(value) for name, value in inputs["kwargs"].items()}
        return tuple(decode_argument(inputs["args"])), named

    def build_the_rest(active: Pass) -> None:
        layers = adopt(model)
        has_grown = False
        for path, inputs in saved.inputs.items():
            if path not in layers and has_grown:  # Building one layer may make others.
                layers = adopt(model)
                has_grown = False
            if path in layers and core_of(layers[path]).built_at is None:
                ensure_built(layers[path], *arguments(path), for_forward=inputs.get("forward", False))
                has_grown = True

    if saved.inputs.get("", {}).get("forward") and core_of(model).built_at is None:
        trace_method(model, "forward", *arguments(""), training=False, learning=False)
    run_pass(model, build_the_rest, (), training=False, learning=False)
