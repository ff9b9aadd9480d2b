"""A schema is what a dataset learned in turning its files into numbers, as JSON: classes, categories, column order."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np

from framework._support.frames import column_names, is_frame, is_series, with_columns

Schema = dict[str, Any]

TABLE_VERSION = 3  # Of a table's schema, which is one that has "columns". `tables.description` writes and reads it.
_PROBED_ROWS = 64
_READ_IT = "Read it with Dataset.from_frame(frame, like=model), or give predict the frame itself."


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


def upgraded(schema: Schema) -> Schema:
    """A table's schema in today's form."""
    version = schema.get("version", 1)
    if version > TABLE_VERSION:
        raise ValueError(f"This schema is of version {version}, and this release reads up to {TABLE_VERSION}. Upgrade.")
    if version == TABLE_VERSION:
        return schema
    from framework._migrations.schemas import table_schema

    return table_schema(schema, TABLE_VERSION)


def check_schema(schema: Schema | None, expected: Schema | None, what: str) -> None:
    """Refuse data whose numbers mean something other than the training data's did."""
    if schema is None or expected is None:
        return
    meaning = _meaning(schema)
    for part, trained in _meaning(expected).items():
        if meaning.get(part, trained) != trained:
            raise ValueError(
                f"{what} has the {part} {brief(meaning[part])}, but the training data has {brief(trained)}, "
                "so the same numbers would mean other things. Read it with like=train or like=model."
            )
    for field, names in schema.get("frames", {}).items():
        trained = _trained_columns(expected, field)
        # A frame for a model of a table may hold the features, under names of its own.
        is_comparable = field in expected.get("frames", {}) or len(names) == len(trained)
        if trained and names != trained and is_comparable:
            raise ValueError(
                f"{what} has the columns {brief(names)} in {field!r}, but the training data has {brief(trained)}. "
                "Name them alike, and put them in order with like=train or like=model."
            )
        if trained == names and field == "x" and (origins := _meaning(expected).get("origins")):
            raise ValueError(
                f"{what} holds raw values, but {brief(list(origins))} must count from an origin. {_READ_IT}"
            )


def _meaning(schema: Schema) -> dict[str, Any]:
    """The parts of a schema that say what its numbers stand for. What fills a gap is not among them."""
    if "columns" not in schema:
        return {"classes": schema["classes"]} if "classes" in schema else {}
    schema = upgraded(schema)
    meaning: dict[str, Any] = {part: schema[part] for part in ("columns", "categories", "classes") if part in schema}
    meaning["origins"] = {name: kind["origin"] for name, kind in schema["kinds"].items() if kind.get("origin")}
    meaning["terms"] = {name: kind["terms"] for name, kind in schema["kinds"].items() if "terms" in kind}
    meaning["flags for the gaps of"] = [name for name, kind in schema["kinds"].items() if kind.get("flag")]
    return meaning


def is_refitted(schema: Schema, other: Schema) -> bool:
    """Whether two schemas of tables differ, but only in what is fitted to the rows of their inputs and numbers."""
    if schema == other or "columns" not in schema or "columns" not in other:
        return False

    def unfitted(schema: Schema) -> list[Any]:
        kinds = {name: (kind["kind"], kind.get("length"), kind.get("unit")) for name, kind in schema["kinds"].items()}
        ids = [schema["categories"].get(name) for name in schema["separate"]]
        return [kinds, ids, *(schema.get(part) for part in ("columns", "separate", "target", "classes", "dtype"))]

    return unfitted(upgraded(schema)) == unfitted(upgraded(other))


def has_numeric_target(schema: Schema | None) -> bool:
    """Whether the data was a table whose target is neither classes nor integers, which may stand for classes."""
    if not schema or not schema.get("target") or "classes" in schema:
        return False
    target = schema["target"]
    return not isinstance(target, str) or upgraded(schema)["kinds"][target]["kind"] != "integer"


def updated(schema: Schema | None, new: Schema | None) -> Schema | None:
    """A model's schema once it has met data with the schema `new`, which may only name the columns of frames."""
    if schema and new and new.keys() == {"frames"}:
        return schema | new
    return new or schema


def in_training_order(values: Any, schema: Schema | None, field: str = "x") -> Any:
    """The values of a field, with a frame's columns in the order that they had in the training data's `field`."""
    if not schema:
        return values
    names = column_names(values)
    trained = _trained_columns(schema, field)
    if names and trained and names != trained:
        was_frame = field in schema.get("frames", {})
        if set(trained) <= set(names) and (was_frame or len(names) == len(trained)):
            values = with_columns(values, trained)
        elif was_frame:
            raise missing_columns("The frame", [name for name in trained if name not in names], names)
    return _refuse_raw_values(values, schema) if field == "x" else values


def _refuse_raw_values(x: Any, schema: Schema) -> Any:
    """An array stands for the features. Where those count from an origin, the raw numbers would pass for them."""
    kinds = {name: schema["kinds"][name] for name in schema["columns"]} if "kinds" in schema else {}
    shifted = [name for name, kind in kinds.items() if kind["kind"] == "number" and kind.get("origin")]
    if not shifted or not (isinstance(x, np.ndarray | list) or is_frame(x)):
        return x
    rows = np.asarray(x[:_PROBED_ROWS])
    ends = dict(zip(kinds, np.cumsum([kind["width"] for kind in kinds.values()]), strict=True))
    has_features = rows.ndim == 2 and len(rows) and rows.shape[1] >= max(ends.values()) and rows.dtype.kind in "fiu"
    for name in shifted if has_features else ():
        origin = kinds[name]["origin"]
        features = rows[:, ends[name] - kinds[name]["width"] : ends[name]]
        if (abs(features - np.asarray(origin)) < abs(features)).all(axis=0).any():
            raise ValueError(
                f"The feature of column {name!r} counts from {brief(origin)}, since float32 could not keep its values "
                f"apart, but this input holds the values themselves. Make it a frame. {_READ_IT}"
            )
    # Not the very array, so that `predict` takes no shortcut past this check the next time.
    return x[...] if isinstance(x, np.ndarray) else x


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
    kinds = {name: {"kind": "number", "width": 1, "dtype": "float64"} for name in columns}
    return plan | {"version": TABLE_VERSION, "kinds": kinds, "categories": {}}


def with_frames_in_order(fields: dict[str, Any], like: Schema | None) -> tuple[dict[str, Any], Schema]:
    """The fields, with the columns of frames in the order of `like`, and the part of a schema that names them."""
    if like is not None:
        return {name: in_training_order(values, like, name) for name, values in fields.items()}, {}
    frames = {name: names for name, values in fields.items() if (names := column_names(values))}
    return fields, {"frames": frames} if frames else {}


def _trained_columns(schema: Schema, field: str) -> list[str]:
    """The columns of the frame that this field was, or of the table that it came from."""
    return schema.get("frames", {}).get(field, schema.get("columns", []) if field == "x" else [])


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, with whole numbers by value, so that classes named 0 to 10 get those codes."""
    return sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() and len(name) < 19 else (1, 0, name))


def with_class_numbers(fields: dict[str, Any], schema: Schema | None) -> tuple[dict[str, Any], Schema | None]:
    """The fields, with "y" as class numbers if it holds text labels, and the schema that names the classes."""
    labels: Any = fields.get("y")
    if is_series(labels) or is_frame(labels):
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
