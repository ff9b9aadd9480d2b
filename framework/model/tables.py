"""Frames and files as the input of a model that was trained on a table."""

import os
from typing import Any

from framework._support.frames import OwnFrame, is_frame
from framework.datasets import Schema, table_inputs, table_schema
from framework.layers import Layer, describe
from framework.model import fields


def is_table(value: Any, schema: Schema | None) -> bool:
    """Whether to read `value` by the schema. A model that knows only a frame of numbers takes a frame as it is."""
    if isinstance(value, os.PathLike | OwnFrame):
        return True
    if isinstance(value, str):
        return table_schema(schema) is not None
    return "columns" in (schema or {}) and is_frame(value)


def inputs_of(model: Layer, method: str) -> Any:
    """The `TableInputs` for the fields that `method` takes, and so not for the target or the sample weights."""
    schema = table_schema(getattr(model, "schema", None))
    if schema is None:
        raise ValueError(
            f"{describe(model)} knows no columns, because it was not trained on a table. Load its weights first, or "
            "train it on data from Dataset.from_csv or one of its siblings."
        )
    available = ["x"] * bool(schema["columns"]) + schema["separate"]
    taken = fields.named_by(getattr(model, method), available)
    if not taken:
        raise ValueError(f"{describe(model)}.{method} takes none of the table's fields, which are {available}.")
    return table_inputs(schema, taken)
