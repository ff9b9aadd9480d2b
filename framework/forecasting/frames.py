"""The user's columns and kind of frame, so that results come back as the data came in."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import narwhals
import numpy as np
import pyarrow as pa

from framework.datasets import is_frame
from framework.model import storable


@storable
@dataclass(frozen=True)
class Columns:
    """The names of the columns, as `Forecaster` takes them."""

    id: str
    time: str
    target: str
    static: tuple[str, ...]
    past: tuple[str, ...]
    known: tuple[str, ...]

    @property
    def covariates(self) -> tuple[str, ...]:
        return self.static + self.past + self.known


@storable
@dataclass(frozen=True)
class Style:
    """What a table was like.

    Attributes:
        library: "pandas", "polars" or "pyarrow".
        id: The name of its column of ids, if it had one.
        has_text_ids: Whether its ids stay text even if they are all whole numbers.
        time: The name of its column of times.
        time_unit: "date", a unit of timestamps such as "us", or "number".
        zone: The time zone of its times.
    """

    library: str
    id: str | None
    has_text_ids: bool
    time: str
    time_unit: str
    zone: str | None

    def times(self, times: np.ndarray) -> pa.Array:
        """A clock's times in the table's own type."""
        if self.time_unit == "number":
            return pa.array(times)
        stamps = pa.array(times, pa.timestamp("us", self.zone))
        return stamps.cast(pa.date32() if self.time_unit == "date" else pa.timestamp(self.time_unit, self.zone))

    def shown(self, time: int) -> str:
        return str(self.times(np.array([time]))[0].as_py()).removesuffix(" 00:00:00")

    def rows(self, ids: list[str], series: np.ndarray, times: np.ndarray) -> dict[str, pa.Array]:
        """The columns that say which series and time each row of a result is for."""
        if self.id is None:
            return {self.time: self.times(times)}
        are_numbers = not self.has_text_ids and all(map(is_whole_number, ids))
        labels = pa.array([int(name) for name in ids] if are_numbers else ids)
        return {self.id: labels.take(series), self.time: self.times(times)}

    def frame(self, columns: Mapping[str, Any]) -> Any:
        table = narwhals.from_native(pa.table(columns))
        # A forecaster may be loaded where the library that it was fitted with is not installed.
        library = self.library if find_spec(self.library) else "pyarrow"
        return {"pandas": table.to_pandas, "polars": table.to_polars, "pyarrow": table.to_arrow}[library]()


def style_of(data: Any, table: pa.Table, columns: Columns) -> Style:
    """`table` is what was read of `data`. A file, or any frame of another library, gets results in pandas."""
    frame = narwhals.from_native(data, pass_through=True) if is_frame(data) else None
    library = "pandas"
    types = {}
    has_text_ids = False
    if isinstance(frame, narwhals.DataFrame | narwhals.LazyFrame):
        library = frame.implementation.value if frame.implementation.value in ("polars", "pyarrow") else library
        for name, dtype in frame.collect_schema().items():
            types[str(name).strip().casefold()] = dtype
            if str(name).strip().casefold() == columns.id.casefold():  # A categorical may hold text or numbers.
                has_text_ids = isinstance(frame.lazy().select(name).head(1).collect().item(), str)
    time_type = types.get(columns.time.casefold())
    time_unit = "us" if pa.types.is_timestamp(table[columns.time].type) else "number"
    if isinstance(time_type, narwhals.Datetime):
        time_unit = time_type.time_unit
    elif time_type == narwhals.Date:
        time_unit = "date"
    return Style(
        library,
        id=columns.id if columns.id in table.column_names else None,
        has_text_ids=has_text_ids,
        time=columns.time,
        time_unit=time_unit,
        zone=None if time_unit == "number" else table[columns.time].type.tz,
    )


def is_whole_number(word: str) -> bool:
    """Whether the word is what an int64 would be written as."""
    return word.removeprefix("-").isdecimal() and len(word) < 19 and str(int(word)) == word
