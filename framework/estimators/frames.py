"""A frame as rows of numbers, and the schema by which any later frame becomes the same."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from framework import Dataset
from framework.datasets import tfidf
from framework.errors import TableError
from framework.estimators.rows import Rows, digests, inputs_recur, merged
from framework.estimators.text import fit_projection

Schema = dict[str, Any]

_MOST_TERMS = 200_000
_MOST_COEFFICIENTS = 2_000_000  # Of a column of text. They are kept in the schema.
_LEAST_IDS = 20  # In a shorter table, values may all differ by chance.
_NAME_OF_IDS = re.compile(r"(.*[\W_])?(?i:id)|.*[a-z](Id|ID)|(?i:id)[\W_].*")


class Table(NamedTuple):
    rows: Rows
    schema: Schema | None = None
    ids: tuple[str, ...] = ()  # The columns that tell the rows apart and nothing more. Their features are 0.

    def column_kinds(self) -> dict[str, str]:
        """How each column is taken. Those of an array have scikit-learn's names."""
        if self.schema is None:
            return {f"x{position}": "number" for position in range(self.rows.x.shape[1])}
        return {name: "id" if name in self.ids else kind["kind"] for name, kind in self.schema["kinds"].items()}


def read_frame(frame: Any, y: np.ndarray, weights: np.ndarray, text_targets: slice, seed: int, **options: Any) -> Table:
    """Read a frame to train on. Each column of text gets a feature for each of the columns `text_targets` of `y`."""
    outputs = y[:, text_targets].shape[1]
    max_terms = min(_MOST_TERMS, _MOST_COEFFICIENTS // outputs)
    with advising("categorical", "text"):
        data = Dataset.from_frame(frame, weights=weights, missing="flag", max_terms=max_terms, **options)
    schema: Any = data.schema
    texts = {name: tfidf(frame, name, like=data) for name, kind in schema["kinds"].items() if kind["kind"] == "text"}
    if texts:
        # With no terms, a column of text only keeps room for its scores.
        room = {"kind": "text", "width": outputs, "projection": [[]] * outputs}
        x = read_like(frame, schema | {"kinds": schema["kinds"] | dict.fromkeys(texts, room)})["x"]
        schema = schema | {"kinds": schema["kinds"] | {name: schema["kinds"][name] | room for name in texts}}
    else:
        x = data["x"]

    places = places_of(schema)
    ids = _columns_of_ids(x, y, weights, schema)
    if ids:
        x = x.copy()
    for name in ids:
        x[:, places[name]] = 0
    rows = merged(x, y, weights, *texts.values())
    for name, matrix in texts.items():
        projection, scores = fit_projection(matrix[rows.sources], rows._replace(y=rows.y[:, text_targets]), seed)
        schema["kinds"][name]["projection"] = projection.round(6).tolist()
        rows.x[:, places[name]] = scores
    return Table(rows, schema, ids)


def read_like(frame: Any, schema: Schema) -> Dataset:
    """Read a frame that has the columns of this schema."""
    with advising():
        return Dataset.from_frame(frame, like=schema, unknown="ignore")


def places_of(schema: Schema) -> dict[str, slice]:
    """Where each column's features are in "x"."""
    places = {}
    start = 0
    for name in schema.get("columns", ()):
        places[name] = slice(start, start + schema["kinds"][name]["width"])
        start = places[name].stop
    return places


def _columns_of_ids(x: np.ndarray, y: np.ndarray, weights: np.ndarray, schema: Schema) -> tuple[str, ...]:
    """The columns in which no two rows have one value: categories, and whole numbers that are named as ids.

    A network would learn them by heart, or learn the order in which the table was sorted.
    """
    places = places_of(schema)
    kinds = {name: schema["kinds"][name]["kind"] for name in places}
    numbers = [name for name in places if kinds[name] == "number" and _NAME_OF_IDS.fullmatch(name)]
    categories = [name for name in places if kinds[name] == "category"]
    if len(places) == 1 or not (numbers or categories):
        return ()
    kept = np.flatnonzero(weights)
    distinct = kept[np.unique(digests(x)[kept], return_index=True)[1]]
    if weights.sum() >= 2 * len(distinct) and inputs_recur(merged(x, y, weights)):  # Then so do their values.
        return ()

    def holds_ids(name: str) -> bool:
        values = x[distinct, places[name]]
        if name in categories:
            return values.sum(axis=0).max() <= 1 and (values.sum() > _LEAST_IDS or not values.any())
        return bool((values % 1 == 0).all()) and len(np.unique(values)) == len(values) > _LEAST_IDS

    ids = tuple(filter(holds_ids, numbers + categories))
    return ids if len(ids) < len(places) else ()


@contextmanager
def advising(*options: str) -> Iterator[None]:
    """Of a reader's options, an error is to advise only those that an estimator has."""
    try:
        yield
    except TableError as error:
        raise error.advising(options) from None
