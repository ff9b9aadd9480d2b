"""Some of a file's columns and rows, held in memory."""

import copy
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from framework._support.frames import OwnFrame
from framework.datasets.tables.table import Cells, Table
from framework.datasets.tables.values.words import as_words
from framework.errors import TableError


class HeldTable(Table, OwnFrame):
    """It serves wherever a frame does, but its cells mean what they did in the file, and errors name the file's lines.

    Attributes:
        places: The line or the number of each row in the file.
    """

    def __init__(self, table: Table, names: Sequence[str]) -> None:
        self.label = table.label
        self.unit = table.unit
        self.categorical = table.categorical
        self.delimiter = table.delimiter
        self.is_file = table.is_file
        self.is_all_text = table.is_all_text
        self._set_names(names)
        self._held = list(table.chunks(names))
        if not self._held:
            raise TableError(f"The dataset is empty: {table.label} has no rows.")
        self.places = np.concatenate([chunk[names[0]].places for chunk in self._held])

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.names)

    def at(self, places: np.ndarray) -> Self:
        """Only the rows at these places, which are in rising order."""
        part = copy.copy(self)
        part.places = places
        return part

    def words(self, name: str) -> list[str]:
        """The text of a column's cells."""
        return [word for chunk in self.chunks([name]) for word in as_words(chunk[name]).to_pylist()]

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        for chunk in self._held:
            places = chunk[self.names[0]].places
            yield from self._chunk({name: chunk[name].array for name in names}, places, np.isin(places, self.places))
