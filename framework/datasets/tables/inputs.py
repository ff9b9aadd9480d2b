"""The inputs of a trained model from a frame or a file: the columns that it knows, by name, and every row."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from framework.datasets.schema import Schema, missing_columns
from framework.datasets.tables import cells, dates
from framework.datasets.tables.categories import Coder
from framework.datasets.tables.csv_file import CsvFile
from framework.datasets.tables.decimal_mark import detect_notation
from framework.datasets.tables.encoder import encode_table
from framework.datasets.tables.json_lines import JsonLines
from framework.datasets.tables.table import SECONDS_A_DAY, Column, Frame, Table

_MADE_UP_ROWS = 16


def encoded(source: Any, schema: Schema) -> dict[str, np.ndarray]:
    """The fields of a table, under a schema with no target."""
    table, found = _opened(source, schema)
    needed = set(found.values())
    others = [name for name in table.names if name not in needed]
    return encode_table(table, None, {"like": schema, "drop": others, "unknown": "warn"})[0]


def first_rows(source: Any, schema: Schema, rows: int) -> dict[str, np.ndarray]:
    """The columns as an exported file takes them: text, numbers, and dates as seconds since 1970."""
    table, found = _opened(source, schema)
    numeric = [own for name, own in found.items() if name not in schema["categories"]]
    decimal = detect_notation(table, numeric, schema).decimal
    chunk = next(table.chunks(list(found.values())))
    return {name: _raw(chunk[own], name, schema, decimal)[:rows] for name, own in found.items()}


def spellings(schema: Schema) -> dict[str, dict[str, int]]:
    """For each column of categories, the code of every word that the readers take for one of them as it stands."""
    found = {}
    for name, categories in schema["categories"].items():
        coder = Coder(categories, is_input=True, ignore_unknown=True, match_numbers="version" in schema)
        whole = [word for word in map(cells.whole_number, categories) if word.removeprefix("-").isdecimal()]
        gaps = [spelt for word in cells.MISSING for spelt in (word, word.upper(), word.title())]
        words = [*categories, *whole, *(f"{word}.0" for word in whole), *gaps, "NaN", "true", "false"]
        column = Column(Frame(pa.table({name: words})), name, pa.array(words), np.arange(len(words)))
        codes = coder.encode(column, column.cells.dictionary_encode())[0]
        found[name] = {word: int(code) for word, code in zip(words, codes, strict=True) if code >= 0}
    return found


def made_up(schema: Schema) -> pa.Table:
    """A table that fits the schema, with gaps where they are filled."""
    rng, columns = np.random.default_rng(0), {}
    for name in [*schema["columns"], *schema["separate"]]:
        if name in schema["categories"]:
            columns[name] = pa.array(rng.choice(schema["categories"][name] or [""], _MADE_UP_ROWS))
        elif name in schema["widths"]:
            columns[name] = pa.array(rng.integers(2, size=(_MADE_UP_ROWS, schema["widths"][name])).tolist())
        else:
            values = rng.integers(2, size=_MADE_UP_ROWS) + round(schema["fill"].get(name, 0))
            gaps = (rng.random(_MADE_UP_ROWS) < 0.2) & (name in schema["fill"]) & (name not in schema["integers"])
            if date := schema.get("dates", {}).get(name):
                columns[name] = pa.array((values + date["origin"]).astype("datetime64[D]"), mask=gaps)
            else:
                columns[name] = pa.array(values, mask=gaps)
    return pa.table(columns)


def _opened(source: Any, schema: Schema) -> tuple[Table, dict[str, str]]:
    """The table, and its own name for each of the schema's columns."""
    names = [*schema["columns"], *schema["separate"]]
    table = _file(source, names) if isinstance(source, str | os.PathLike) else Frame(source)
    if missing := [name for name in names if table.find(name) is None]:
        raise missing_columns(table.label, missing, table.names)
    return table, {name: table.require(name, "like") for name in names}


def _file(path: str | os.PathLike[str], names: list[str]) -> Table:
    suffixes = {suffix.lower() for suffix in Path(path).suffixes[-2:]}
    if suffixes & {".parquet", ".pq"} or Path(path).expanduser().is_dir():
        from framework.datasets.tables.parquet import Parquet  # It takes a while to import.

        return Parquet(path)
    if suffixes & {".jsonl", ".ndjson"}:
        return JsonLines(path, None)
    return CsvFile(path, names, None, None, None, None, None)


def _raw(column: Column, name: str, schema: Schema, decimal: str) -> np.ndarray:
    if name in schema["categories"]:
        return np.array([cells.canonical(word) for word in cells.as_text(column.cells).to_pylist()], object)
    if date := schema.get("dates", {}).get(name):
        return dates.as_days(column, date["format"]).values * SECONDS_A_DAY
    if name in schema["widths"]:
        return cells.as_numbers(column.cells.flatten(), decimal).values.reshape(-1, schema["widths"][name])
    return cells.as_numbers(column.cells, decimal).values
