"""A schema is what a dataset learned in turning its files into numbers, as JSON: classes, categories, column order."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Schema = dict[str, Any]


def schema_of(like: Any) -> Schema | None:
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
    for key in ("columns", "categories", "classes"):
        if key in schema and key in expected and schema[key] != expected[key]:
            raise ValueError(
                f"{what} has the {key} {_brief(schema[key])}, but the training data has {_brief(expected[key])}, "
                "so the same numbers would mean other things. Read it with like=train or like=model."
            )


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted, with whole numbers by value, so that classes named 0 to 10 get those codes."""
    return sorted(names, key=lambda name: (0, int(name), name) if name.isdecimal() and len(name) < 19 else (1, 0, name))


def with_class_numbers(fields: dict[str, Any], schema: Schema | None) -> tuple[dict[str, Any], Schema | None]:
    """The fields, with "y" encoded if it holds text labels."""
    y: Any = fields.get("y")
    if hasattr(y, "iloc") or (isinstance(y, list | tuple) and any(isinstance(label, str | bytes) for label in y)):
        y = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if not (isinstance(y, np.ndarray) and y.ndim == 1 and y.size and y.dtype.kind in "OSUT"):
        return fields, schema
    if y.dtype == object and not any(isinstance(label, str) for label in y):
        return fields, schema
    codes, schema = encode_labels(y, schema)
    return fields | {"y": codes}, schema


def encode_labels(labels: np.ndarray, schema: Schema | None) -> tuple[np.ndarray, Schema]:
    """Text labels as class numbers, with the schema that names them."""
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
            f"the classes that like= gave: {_brief(list(codes))}."
        )
    return np.array([codes[name] for name in names], np.int64)[positions], schema


def _brief(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
