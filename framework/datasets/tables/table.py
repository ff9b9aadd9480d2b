"""What every format gives to the code that reads a table: named columns, a chunk of rows at a time."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from framework.datasets.schema import brief
from framework.datasets.tables.options import TableOptions
from framework.errors import TableError

MOST_COLUMNS = 100_000
_CHUNK_CELLS = 1 << 20
_LEAST_ROWS = 1024
# What pandas calls an index with no name: once it has read it back from a file, and in an Arrow table.
_SAVED_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")


def folded(name: str) -> str:
    """A column's name as people compare it: without regard to letter case or spacing."""
    if not name.isascii():
        visible = "".join(character for character in name if unicodedata.category(character) != "Cf")
        name = unicodedata.normalize("NFKC", visible)
    return " ".join(name.casefold().split())


def chunk_rows(names: Sequence[str]) -> int:
    """How many rows of these columns make a chunk."""
    return max(_CHUNK_CELLS // max(len(names), 1), _LEAST_ROWS)


class Cells(NamedTuple):
    """One chunk of one column, with what an error needs to name a cell."""

    table: "Table"
    name: str
    array: pa.Array  # Of a type that `values.arrays.plain` gives.
    places: np.ndarray  # Each cell's line or row number.

    def refuse(self, is_wrong: np.ndarray, problem: str, **remedies: str) -> None:
        """Raise an error for the first cell that `is_wrong` marks, if it marks any.

        Args:
            is_wrong: A boolean for each cell.
            problem: The rest of a sentence that starts with the cell's value.
            remedies: As for `TableError`.
        """
        if is_wrong.any():
            row = is_wrong.argmax()
            value = brief(self.array[row].as_py())
            raise self.table.error(self.places[row], self.name, f"{value} {problem}", **remedies)

    def refuse_type(self, wanted: str) -> TableError:
        """The error for a column whose type is not the `wanted` one."""
        held = f"{self.array.type!s:.100}"
        return TableError(
            f"{self.table.label}: column {self.name!r} holds {held}, not {wanted}. Convert it, or leave it out.",
            drop=f"drop=[{self.name!r}]",
        )


class Table(ABC):
    """Named columns that can be read several times, from the first row on."""

    label: str  # For errors.
    unit = "row"  # What the places of cells count.
    names: list[str]
    unnamed: list[str]  # The made-up names of the columns that have none.
    row_names: list[str]  # The columns in which pandas or R saved an index. They are no features.
    categorical: Collection[str] = ()  # The columns that the table itself marks as categories.
    delimiter = ""  # Only a CSV file has one.
    is_file = True  # One program wrote all of a file, so one cell can show how the others are spelt.
    is_all_text = False
    # What was settled when a file was first read, for a table that holds a part of it.
    decimal: str | None = None
    options: TableOptions = {}  # noqa: RUF012

    # The reader sets these before it asks for chunks.
    skipped: Sequence[int] = ()  # The lines or rows to leave out.
    skips_headers = True  # Whether to leave out a row that repeats the header.
    # Which rows of empty cells are examples, in a format that also has them as spacing: "inner" is all but the last.
    empty_rows: Literal["none", "inner", "all"] = "none"

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Cells]]:
        """These columns by name, a chunk of rows at a time. No chunk is empty."""

    def error(self, place: int, column: str, problem: str, **remedies: str) -> TableError:
        return TableError(f"{self.label}, {self.unit} {place}, column {column!r}: {problem}", **remedies)

    def skipping(self, *places: int) -> str:
        """The option that leaves these rows out, for an error to advise."""
        return f"skip={brief(sorted(map(int, [*self.skipped, *places])))}"

    def find(self, name: str) -> str | None:
        """The column that `name` means, if there is one."""
        matches = self._spellings.get(folded(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise TableError(f"{self.label}: {name!r} could mean any of {matches}. Spell it as the table does.")
        return matches[0] if matches else None

    def require(self, name: str, option: str) -> str:
        """The column that `name` means. `option` is the argument that named it."""
        found = self.find(name)
        if found is None:
            raise TableError(f"{self.label} has no column {name!r}, which {option}= names. It has {brief(self.names)}.")
        return found

    def _set_names(self, header: Sequence[str], **remedies: str) -> None:
        """Name the columns. `remedies` are those for a name that comes twice."""
        if len(header) > MOST_COLUMNS:
            raise TableError(f"{self.label} has {len(header)} columns, over {MOST_COLUMNS}. Read it as an array.")
        self.names = [name or f"column {number}" for number, name in enumerate(header, 1)]
        if twice := [name for name, count in Counter(self.names).items() if count > 1]:
            raise TableError(f"{self.label} has several columns named {twice[0]!r}. Rename them.", **remedies)
        self.unnamed = [name for name, written in zip(self.names, header, strict=True) if not written]
        first_named = next((position for position, name in enumerate(header) if name), 0)
        self.row_names = self.names[:first_named] + list(filter(_SAVED_INDEX.fullmatch, self.names))
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(folded(name), []).append(name)

    def _chunk(
        self, arrays: Mapping[str, pa.Array], places: np.ndarray, kept: np.ndarray | bool = True
    ) -> Iterator[dict[str, Cells]]:
        """The chunk of the rows that are `kept` and not skipped, or nothing if there are none."""
        kept = kept & ~np.isin(places, self.skipped)
        if not kept.any():
            return
        if not kept.all():
            mask = pa.array(kept)
            arrays = {name: array.filter(mask) for name, array in arrays.items()}
            places = places[kept]
        yield {name: Cells(self, name, array, places) for name, array in arrays.items()}
