"""The inputs of a trained model from a frame or a file: the columns that it knows, by name, and every row."""

import inspect
import os
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from framework._support.extras import require
from framework._support.frames import OwnFrame
from framework.datasets.schema import Schema, missing_columns
from framework.datasets.tables.description import Description
from framework.datasets.tables.formats.csv_file import CsvFile
from framework.datasets.tables.formats.frame import table_of
from framework.datasets.tables.formats.json_file import JsonFile
from framework.datasets.tables.kinds import Text, Values
from framework.datasets.tables.reading import parser_for
from framework.datasets.tables.table import Table
from framework.errors import TableError

if TYPE_CHECKING:
    from framework.onnx import Builder, Value

Arrays = dict[str, np.ndarray]

_MADE_UP_ROWS = 16
_OPTIONS_OF_FILES = ("encoding", "delimiter", "decimal", "header_line", "names", "dates", "sheet")


class TableInputs:
    """The way from a table to some of a model's fields, in `predict` and in an ONNX file alike.

    Args:
        schema: That of the training table.
        fields: The fields that are wanted.
    """

    def __init__(self, schema: Schema, fields: Collection[str]) -> None:
        self._description = Description.from_schema(schema | {"target": None}).for_fields(fields)
        self.fields = list(self._description.columns_by_field)
        self.columns = list(self._description.columns)

    def read(self, source: Any) -> Arrays:
        """The fields for every row of a frame or a file. A category that the training data lacked counts as none."""
        chunks = [self._description.encode(values) for values in self._chunks(source)]
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in self.fields}

    def tfidf(self, source: Any) -> sparse.csr_array:
        """For inputs of one column, which is of free text: its TF-IDF in every row of a frame or a file."""
        [column] = self._description.columns.values()
        assert isinstance(column, Text)
        return sparse.vstack([column.tfidf(values[column.name]) for values in self._chunks(source)], "csr")

    def to_onnx(self, builder: "Builder") -> dict[str, "Value"]:
        """Declare an input for each column, and give the fields."""
        return self._description.to_onnx(builder)

    def onnx_units(self) -> dict[str, str]:
        """What each of those inputs holds."""
        return {name: column.onnx_unit for name, column in self._description.columns.items()}

    def onnx_example(self, source: Any, rows: int) -> tuple[Arrays, Arrays]:
        """Some rows as an ONNX file's inputs, and the fields that it must make of them. With no `source`, made up."""
        columns = self._description.columns
        if source is None:
            rng = np.random.default_rng(0)
            values = {name: column.made_up(_MADE_UP_ROWS, rng) for name, column in columns.items()}
        else:
            values = {name: own[:rows] for name, own in next(self._chunks(source)).items()}
        inputs = {name: column.onnx_input(values[name]) for name, column in columns.items()}
        return inputs, self._description.encode(values)

    def _chunks(self, source: Any) -> Iterator[dict[str, Values]]:
        is_path = isinstance(source, str | os.PathLike)
        try:
            table = open_file(source, self.columns) if is_path else table_of(source)
            names = {name: own for name in self.columns if (own := table.find(name))}
            if missing := [name for name in self.columns if name not in names]:
                raise missing_columns(table.label, missing, table.names)
            parser = parser_for(table, self._description, names)
            parser.takes_unknown = True
            for values, _ in parser.chunks():
                yield values
        except TableError as error:
            if isinstance(source, OwnFrame):  # Whoever opened the file has the options.
                raise
            # `predict` has none of a reader's options.
            advice = ""
            if helpful := [option for option in error.remedies if option in _OPTIONS_OF_FILES]:
                advice = f" Or predict from a Dataset that is read like the model, with the option `{helpful[0]}`."
            raise TableError(error.problem + advice) from None


def open_file(path: str | os.PathLike[str], expected: list[str], **layout: Any) -> Table:
    """A file by the ending of its name, which may be followed by that of its compression."""
    opener = _opener(path, expected)
    if strange := [name for name in layout if name not in inspect.signature(opener).parameters]:
        raise TypeError(f"A file such as {path} has no use for {strange[0]}=. Leave it out.")
    return opener(**layout)


def _opener(path: str | os.PathLike[str], expected: list[str]) -> Callable[..., Table]:
    suffixes = {suffix.lower() for suffix in Path(path).suffixes[-2:]}
    if suffixes & {".parquet", ".pq"} or Path(path).expanduser().is_dir():
        from framework.datasets.tables.formats.parquet import Parquet  # It takes a while to import.

        return partial(Parquet, path)
    if suffixes & {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}:
        require("python_calamine", "Reading Excel files", "python-calamine")
        from framework.datasets.tables.formats.excel import Worksheet

        return partial(Worksheet, path, expected)
    if suffixes & {".json", ".jsonl", ".ndjson"}:
        return partial(JsonFile, path)
    return partial(CsvFile, path, expected)
