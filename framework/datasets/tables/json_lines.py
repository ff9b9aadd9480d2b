"""A file with a JSON object on each line, as chunks of columns."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from framework._support.files import PathLike
from framework.datasets.tables.table import MOST_COLUMNS, Column, Table, chunk_rows, plain
from framework.datasets.tables.text import TextFile

_MOST_ROWS = 4096  # In a chunk. One cell may be a long list.


class JsonLines(Table):
    """The columns are the keys of all the objects, in the order in which they first come.

    Arrow's own reader is not used: it names no line in its errors, and refuses a column of mixed types even if
    `drop=` names it.
    """

    unit = "line"

    def __init__(self, path: PathLike, encoding: str | None) -> None:
        self.label, self.text = str(path), TextFile(path, "JSON lines", encoding)
        keys: dict[str, Any] = {}
        for _, row in self._rows():
            keys |= row
            if len(keys) > MOST_COLUMNS:
                break
        if not keys:
            raise ValueError(f"The dataset is empty: {path} has no rows.")
        self._set_names(list(keys))

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        rows = self._rows()
        while chunk := dict(itertools.islice(rows, min(chunk_rows(names), _MOST_ROWS))):
            cells = {name: plain([row.get(name) for row in chunk.values()]) for name in names}
            yield self._chunk(cells, names, np.array(list(chunk)))

    def _rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each object with its line."""
        for number, line in enumerate(self.text.lines(), 1):
            if line.isspace():
                continue
            try:
                row = json.loads(line)
            except RecursionError:
                raise ValueError(f"{self.label}, line {number}: it nests too deeply. Flatten it.") from None
            except ValueError as error:
                raise self._not_an_object(number, getattr(error, "msg", str(error))) from None
            if not isinstance(row, dict):
                raise self._not_an_object(number, f"It is a {type(row).__name__}")
            yield number, row

    def _not_an_object(self, line: int, reason: str) -> ValueError:
        return ValueError(f'{self.label}, line {line}: {reason}. Each line must be one whole object, as in {{"a": 1}}.')
