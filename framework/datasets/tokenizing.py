"""Turning a dataset of texts into one of a model's tokens."""

from typing import Any

import numpy as np

from framework.datasets.buckets import by_length
from framework.datasets.dataset import Dataset
from framework.datasets.schema import Schema
from framework.datasets.sources.texts import NOT_NUMBERS

_ROWS_FOR_A_BUCKET = 500  # With fewer, one more length takes longer to compile than it saves.


def tokenized(data: Dataset, model: Any, like: Schema | None) -> Dataset:
    """The rows as `model.tokenize` reads them, in batches of like length. Data without text comes back as it is.

    `tokenize` maps a list of texts to arrays of (rows, steps) by name, among them a "mask". Labels get the numbers that
    they have in `like`, if it has all of them.
    """
    if data.tokenized_from is not None:
        texts, reader = data.tokenized_from
        return data if reader is model else tokenized(texts, model, like)
    if not data.has_text:
        return data
    if not hasattr(model, "tokenize"):
        raise TypeError(NOT_NUMBERS)
    tokens = model.tokenize(data["x"].tolist())
    others = {name: data[name] for name in data.fields if name != "x"}
    schema = data.schema
    own, known = (schema or {}).get("classes"), (like or {}).get("classes")
    if schema and own and known and "y" in others and set(own) <= set(known):
        others["y"] = np.array([known.index(name) for name in own])[others["y"]]
        schema = schema | {"classes": known}
    static = {name: variable.get_value() for name, variable in data.static.items()}
    rows = Dataset({"x": tokens["x"]} | others | tokens, static=static, like=schema)
    result = by_length(rows, min(2 + len(data) // _ROWS_FOR_A_BUCKET, 4), fields=list(tokens))
    result.tokenized_from = data, model
    return result
