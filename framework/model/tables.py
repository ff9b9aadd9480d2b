"""Frames and files as the input of a model that was trained on a table."""

import os
from types import ModuleType
from typing import Any

import numpy as np

from framework._support.extras import require
from framework.datasets import Schema, table_schema
from framework.layers import Layer, describe
from framework.model import fields


def is_table(value: Any, schema: Schema | None) -> bool:
    """Whether to read `value` by the schema. A model that knows only a frame of numbers takes a frame as it is."""
    if isinstance(value, os.PathLike):
        return True
    if isinstance(value, str):
        return table_schema(schema) is not None
    is_frame = hasattr(value, "columns") or (hasattr(value, "__arrow_c_stream__") and not hasattr(value, "dtype"))
    return is_frame and "columns" in (schema or {})


def input_schema(model: Layer, method: str) -> Schema:
    """The model's schema without what `method` does not take, such as the target and the sample weights."""
    schema = table_schema(getattr(model, "schema", None))
    if schema is None:
        raise ValueError(
            f"{describe(model)} knows no columns, because it was not trained on a table. Load its weights first, or "
            "train it on data from Dataset.from_csv or one of its siblings."
        )
    taken = fields.named_by(getattr(model, method), ["x", *schema["separate"]])
    columns = schema["columns"] if "x" in taken else []
    flagged = [name for name in schema.get("flagged", ()) if name in columns]
    separate = [name for name in schema["separate"] if name in taken]
    return schema | {"columns": columns, "separate": separate, "flagged": flagged, "target": None}


def reader() -> ModuleType:
    require("pyarrow", "Reading tables")
    from framework.datasets.tables import inputs

    return inputs


def read(source: Any, schema: Schema) -> dict[str, np.ndarray]:
    return reader().encoded(source, schema)
