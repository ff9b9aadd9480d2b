"""A schema is what a dataset learned in turning its files into numbers, as JSON: classes, categories, column order."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

Schema = dict[str, Any]


class HasSchema(Protocol):
    schema: Schema | None


Like = HasSchema | Schema | None  # What `like=` takes: a dataset, a trained model or a schema.


def schema_of(like: Like) -> Schema | None:
    """The schema of a dataset or a model, or a schema itself."""
    if like is None:
        return None
    schema = like if isinstance(like, Mapping) else getattr(like, "schema", None)
    if not isinstance(schema, Mapping):
        raise ValueError(
            f"like= takes a dataset with classes or columns, a model trained on one, or its schema, but this "
            f"{type(like).__name__} has no schema. If it is a model, load its weights first."
        )
    return copy.deepcopy(dict(schema))


def check_schema(schema: Schema | None, expected: Schema | None, what: str) -> None:
    """Refuse data whose numbers mean something other than the training data's did."""
    if schema is None or expected is None:
        return
    for key in ("columns", "categories", "classes", "flagged"):
        if key in schema and key in expected and schema[key] != expected[key]:
            raise ValueError(
                f"{what} has the {key} {brief(schema[key])}, but the training data has {brief(expected[key])}, "
                "so the same numbers would mean other things. Read it with like=train or like=model."
            )
    for field, names in schema.get("frames", {}).items():
        trained = _trained_columns(expected, field)
        if not trained or names == trained:
            continue
        problem = f"{what} has the columns {brief(names)} in {field!r}, but the training data has {brief(trained)}."
        if len(names) == len(trained) and _are_misplaced(names, trained):
            raise ValueError(f"{problem} Name them alike, and put them in order with like=train or like=model.")
        if field in expected.get("frames", {}):
            warnings.warn(f"{problem} They are matched by position.", stacklevel=2)


def updated(schema: Schema | None, new: Schema | None) -> Schema | None:
    """A model's schema once it has met data with the schema `new`, which may only name the columns of frames."""
    if schema and new and new.keys() == {"frames"}:
        return schema | new
    return new or schema


def in_training_order(values: Any, schema: Schema | None, field: str = "x") -> Any:
    """A frame with its columns in the order that they had in the training data's `field`. Anything else stays."""
    names, schema = _column_names(values), schema or {}
    trained = _trained_columns(schema, field)
    if not names or not trained or names == trained:
        return values
    is_frame = field in schema.get("frames", {})
    if is_frame and len(names) < len(trained):
        raise missing_columns("The frame", [name for name in trained if name not in names], names)
    if len(set(names)) == len(names) and (sorted(names) == sorted(trained) or (is_frame and set(trained) < set(names))):
        return values.select(trained) if hasattr(type(values), "column_names") else values[trained]
    if is_frame:
        problem = f"The frame has the columns {brief(names)}, but the training data had {brief(trained)}."
        if _are_misplaced(names, trained):
            raise ValueError(f"{problem} Name them alike or, to match them by position, pass an array.")
        warnings.warn(f"{problem} They are matched by position. Pass an array to confirm that.", stacklevel=2)
    return values


def missing_columns(label: str, missing: list[str], names: list[str]) -> ValueError:
    return ValueError(
        f"{label} lacks the column{'s' * (len(missing) > 1)} {brief(missing)[1:].removesuffix(']')}, which the "
        f"training data had. It has {brief(names)}. Add or rename what is missing."
    )


def table_schema(schema: Schema | None) -> Schema | None:
    """The schema by which to read a table, if the training data was one, or had a frame of numbers as its "x"."""
    if schema and "columns" in schema:
        return schema
    if not (columns := _trained_columns(schema or {}, "x")):
        return None
    plan = {"columns": columns, "target": None, "separate": [], "dropped": [], "dtype": "float64"}
    return plan | {"categories": {}, "widths": {}, "integers": [], "fill": {}, "dates": {}}


def with_frames_in_order(fields: dict[str, Any], like: Schema | None) -> tuple[dict[str, Any], Schema]:
    """The fields, with the columns of frames in the order of `like`, and the part of a schema that names them."""
    if like is not None:
        return {name: in_training_order(values, like, name) for name, values in fields.items()}, {}
    frames = {name: names for name, values in fields.items() if (names := _column_names(values))}
    return fields, {"frames": frames} if frames else {}


def _trained_columns(schema: Schema, field: str) -> list[str]:
    """The columns of the frame that this field was, or of the table that it came from."""
    return schema.get("frames", {}).get(field, schema.get("columns", []) if field == "x" else [])


def _are_misplaced(names: list[str], trained: list[str]) -> bool:
    """Whether a column has another position than it had in training. Columns that were only renamed have not."""
    positions = {name: position for position, name in enumerate(trained)}
    return any(positions.get(name, position) != position for position, name in enumerate(names))


def _column_names(values: Any) -> list[str] | None:
    """The names in a frame of pandas, Polars or Arrow. Columns that are merely numbered have none."""
    if not (hasattr(values, "columns") and hasattr(values, "__array__")):
        return None
    names = list(values.column_names if hasattr(type(values), "column_names") else values.columns)
    return [str(name) for name in names] if all(isinstance(name, str) for name in names) else None


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, with whole numbers by value, so that classes named 0 to 10 get those codes."""
    return sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() and len(name) < 19 else (1, 0, name))


def with_class_numbers(fields: dict[str, Any], schema: Schema | None) -> tuple[dict[str, Any], Schema | None]:
    """The fields, with "y" as class numbers if it holds text labels, and the schema that names the classes."""
    labels: Any = fields.get("y")
    if hasattr(labels, "iloc"):
        labels = np.asarray(labels)
    elif isinstance(labels, list | tuple) and any(isinstance(label, str | bytes) for label in labels):
        labels = np.asarray(labels, object)
    may_be_text = isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.dtype.kind in "OSUT"
    if not (may_be_text and any(labels.dtype != object or isinstance(label, str) for label in labels)):
        return fields, schema
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels)
    if labels.dtype == object and (rows := [row for row, label in enumerate(labels) if not isinstance(label, str)]):
        raise ValueError(f"Field 'y' holds text labels, but row {rows[0]} is {labels[rows[0]]!r}. Give it a label.")
    names, positions = np.unique(labels, return_inverse=True)
    if schema is None:
        schema = {"classes": in_order(names.tolist())}
    codes = {name: code for code, name in enumerate(schema.get("classes", ()))}
    if unknown := [place for place, name in enumerate(names) if name not in codes]:
        raise ValueError(
            f"Row {np.argmax(positions == unknown[0])} has the label {str(names[unknown[0]])!r}, which is not among "
            f"the classes that like= gave: {brief(list(codes))}."
        )
    return fields | {"y": np.array([codes[name] for name in names], np.int64)[positions]}, schema


def brief(value: object) -> str:
    """`repr(value)`, cut to a length that suits a message."""
    text = repr(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
