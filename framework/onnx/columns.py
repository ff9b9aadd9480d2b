"""A table's raw columns as inputs, made into fields inside the file as the table readers make them."""

from typing import Any

import numpy as np

from framework.onnx.builder import INT64, TEXT, Builder, Value

_SECONDS_A_DAY = 86400


def fields_from_columns(builder: Builder, schema: dict[str, Any], spellings: dict[str, Any]) -> dict[str, Value]:
    """Declare an input for each column. `spellings` has, for each column of categories, the code of each word."""
    values, gaps = {}, {}
    for name in [*schema["columns"], *schema["separate"]]:
        if name in schema["categories"]:
            values[name] = _codes(builder.input(name, TEXT, ["batch"]), spellings[name])
        else:
            values[name], gaps[name] = _numbers(builder, name, schema)
    parts = [_in_x(values[name], name, schema) for name in schema["columns"]]
    parts += [gaps[name].unsqueeze(1) for name in schema.get("flagged", ())]
    fields = {"x": builder.concatenate([part.astype(schema["dtype"]) for part in parts], 1)} if parts else {}
    for name in schema["separate"]:
        value = values[name]
        if name in schema["categories"]:
            value = builder.checked(value, value >= 0, f"Column {name!r} has a category that the training data lacked")
        elif name in schema["integers"]:
            value = builder.checked(value, value.then("Round").equals(value), f"Column {name!r} has a fraction")
        fields[name] = value
    return fields


def _codes(words: Value, codes: dict[str, int]) -> Value:
    """-1 for a word that is not among the codes."""
    keys, values = list(codes) or [""], list(codes.values()) or [-1]
    return words.then(
        "LabelEncoder", domain="ai.onnx.ml", keys_strings=keys, values_int64s=values, default_int64=-1, dtype=INT64
    )


def _numbers(builder: Builder, name: str, schema: dict[str, Any]) -> tuple[Value, Value]:
    """The column with its gaps filled, and where they were."""
    width = [schema["widths"][name]] if name in schema["widths"] else []
    value = builder.input(name, "float64", ["batch", *width])
    gaps = value.then("IsNaN")
    if date := schema.get("dates", {}).get(name):
        value = value / _SECONDS_A_DAY - date["origin"]
    if name in schema["fill"]:
        value = builder.where(gaps, schema["fill"][name], value)
    is_finite = value.then("Abs") <= np.finfo(schema["dtype"]).max
    return builder.checked(value, is_finite, f"Column {name!r} has a gap or an infinity"), gaps


def _in_x(value: Value, name: str, schema: dict[str, Any]) -> Value:
    if name in schema["categories"]:
        return value.unsqueeze(1).equals(np.arange(max(len(schema["categories"][name]), 1)))
    return value if name in schema["widths"] else value.unsqueeze(1)
