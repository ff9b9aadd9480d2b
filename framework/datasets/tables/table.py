"""What every kind of table gives to the code that encodes it: named columns, a chunk of rows at a time."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from framework.datasets.schema import brief

MOST_COLUMNS = 100_000
SECONDS_A_DAY = 86400
TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CHUNK_CELLS = 1 << 20
_LEAST_ROWS = 1024


def folded(name: str) -> str:
    """A column's name as people compare it: without regard to letter case or spacing."""
    if not name.isascii():
        name = unicodedata.normalize("NFKC", "".join(c for c in name if unicodedata.category(c) != "Cf"))
    return " ".join(name.casefold().split())


class Column(NamedTuple):
    """One chunk of one column, with what an error needs to name a cell."""

    table: "Table"
    name: str
    cells: pa.Array
    places: np.ndarray  # Each cell's line or row number.

    def refuse(self, wrong: np.ndarray, problem: str) -> None:
        """Raise for the first cell that `wrong` marks, if any. `problem` continues a sentence that starts with it."""
        if wrong.any():
            row = wrong.argmax()
            raise self.table.error(self.places[row], self.name, f"{brief(self.cells[row].as_py())} {problem}")


class Table(ABC):
    """Named columns that can be read several times, from the first row on."""

    label: str  # For errors.
    unit = "row"
    names: list[str]
    unnamed: Sequence[str] = ()  # The made-up names of columns that have none.
    categorical: Collection[str] = ()  # The columns that the table itself marks as categories.
    decimal: str | None = "."
    delimiter = ""  # Only a CSV file has one.
    skipped: Sequence[int] = ()  # The lines or rows to leave out.
    skips_headers = True  # Whether to leave out a row that repeats the header.
    first_empty_row: int | None = None  # Once read: a line that was left out as blank, but could be a row of gaps.
    notices: dict[str, str]  # What the user should be warned of, by topic.

    @abstractmethod
    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        """These columns by name, a chunk of rows at a time."""

    def error(self, place: int, column: str, problem: str) -> ValueError:
        return ValueError(f"{self.label}, {self.unit} {place}, column {column!r}: {problem}")

    def note(self, topic: str, notice: str) -> None:
        """Keep a warning for the end of the reading. A table is read several times, so only a topic's first counts."""
        self.notices.setdefault(topic, f"{self.label}: {notice}")

    def find(self, name: str) -> str | None:
        """The column that `name` means, if there is one."""
        matches = self._spellings.get(folded(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise ValueError(f"{self.label}: {name!r} could mean any of {matches}. Spell it as the table does.")
        return matches[0] if matches else None

    def require(self, name: str, option: str) -> str:
        """The column that `name` means. `option` is the argument that named it."""
        if (found := self.find(name)) is None:
            raise ValueError(f"{self.label} has no column {name!r}, which {option}= names. It has {brief(self.names)}.")
        return found

    def _set_names(self, names: list[str], remedy: str = "Rename them.") -> None:
        if len(names) > MOST_COLUMNS:
            raise ValueError(f"{self.label} has {len(names)} columns, over {MOST_COLUMNS}. Read it as an array.")
        self.names, self.notices = names, {}
        self._spellings: dict[str, list[str]] = {}
        for name in names:
            self._spellings.setdefault(folded(name), []).append(name)
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"{self.label} has several columns named {twice[0]!r}. {remedy}")

    def _chunk(
        self, cells: Mapping[str, pa.Array], names: Sequence[str], places: np.ndarray, kept: np.ndarray | None = None
    ) -> dict[str, Column]:
        """These columns with only the `kept` rows: by default, those that are not skipped."""
        kept = ~np.isin(places, self.skipped) if kept is None else kept
        if kept.all():
            return {name: Column(self, name, cells[name], places) for name in names}
        mask, places = pa.array(kept), places[kept]
        return {name: Column(self, name, cells[name].filter(mask), places) for name in names}


class Frame(Table):
    """A pandas DataFrame, or any table with Arrow's stream interface, such as pyarrow's or Polars'."""

    label = "The frame"

    def __init__(self, frame: Any) -> None:
        # pandas would export its index too, and would fail on a column of mixed types even if drop= names it.
        if hasattr(frame, "iloc") and hasattr(frame, "columns"):
            columns = [(str(name), series.iloc) for name, series in frame.items()]
            self.categorical = {str(name) for name, dtype in frame.dtypes.items() if dtype.name == "category"}
        elif hasattr(frame, "__arrow_c_stream__") and not hasattr(frame, "dtype"):
            frame = pa.table(frame)
            columns = list(zip(frame.column_names, frame.columns, strict=True))
            self.categorical = {field.name for field in frame.schema if pa.types.is_dictionary(field.type)}
        else:
            raise TypeError(f"from_frame takes a pandas DataFrame or an Arrow table, not a {type(frame).__name__}.")
        self._set_names([name for name, _ in columns])
        self.columns, self.size = dict(columns), len(frame)

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, Column]]:
        step = chunk_rows(names)
        for start in range(0, self.size, step):
            rows = np.arange(start, min(start + step, self.size))
            cells = {name: plain(self.columns[name][start : start + step]) for name in names}
            yield self._chunk(cells, names, rows)


def chunk_rows(names: Sequence[str]) -> int:
    return max(_CHUNK_CELLS // max(len(names), 1), _LEAST_ROWS)


def plain(values: Any) -> pa.Array:
    """Arrow's or pandas' values as one Arrow array, without dictionary encoding and with one type for all text.

    Durations and times of day become days.
    """
    try:
        cells = values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        # Numbers mixed with text. As text they get the same checks as in a CSV file.
        cells = pa.array([None if value is None else str(value) for value in values], pa.string())
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.combine_chunks()
    if pa.types.is_dictionary(cells.type):
        cells = plain(cells.dictionary).take(cells.indices)
    if getattr(cells.type, "extension_name", "") == "pandas.interval":  # The categories that pandas.cut makes.
        ends = cells.storage.to_pylist()
        cells = pa.array([end and f"{end['left']} to {end['right']}" for end in ends], pa.string())
    if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
        ticks = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32()).cast(pa.float64(), safe=False)
        cells = pa.array(np.asarray(ticks) / TICKS_A_SECOND[cells.type.unit] / SECONDS_A_DAY)
    is_text = cells.type in (pa.large_string(), pa.string_view(), pa.null())
    return cells.cast(pa.string()) if is_text else cells
