"""Columns of dates and of durations. Their features are in days, and an ONNX file takes them in seconds."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from framework.datasets.tables.kinds.number import Number
from framework.datasets.tables.notation import Notation
from framework.datasets.tables.origins import origin_of
from framework.datasets.tables.table import Cells
from framework.datasets.tables.values import arrays, times
from framework.datasets.tables.values.words import as_words

if TYPE_CHECKING:
    from framework.onnx import Value


@dataclass(frozen=True, kw_only=True)
class Duration(Number):
    """A length of time, or a time of day as the time since midnight."""

    kind = "duration"

    def _read(self, cells: Cells, notation: Notation) -> np.ndarray:
        if pa.types.is_duration(cells.array.type):
            return arrays.in_days(cells.array)
        durations = times.as_durations(as_words(cells).dictionary_decode())
        cells.refuse(durations.invalid, "is not a duration such as 1:30:00 or 2 days 01:30:00. Mend the cell.")
        return durations.values

    @property
    def onnx_unit(self) -> str:
        return "seconds"

    def _onnx_values(self, given: "Value") -> "Value":
        return given / arrays.SECONDS_A_DAY

    def onnx_input(self, values: np.ndarray) -> np.ndarray:
        return values * arrays.SECONDS_A_DAY


@dataclass(frozen=True, kw_only=True)
class Date(Duration):
    """The time since the start of the first day in the training data. `origin` is that day, counted from 1970.

    Attributes:
        format: For `strptime`, if the caller gave one.
        order: That of dates such as 1/2/2024, if the training data had any.
    """

    kind = "date"
    format: str | None = None
    order: times.Order | None = None

    def _read(self, cells: Cells, notation: Notation) -> np.ndarray:
        if pa.types.is_timestamp(cells.array.type):
            return arrays.in_days(cells.array)
        text = arrays.stripped(cells.array) if arrays.is_text(cells.array) else as_words(cells).dictionary_decode()
        dates = times.as_dates(text, self.format, self.order)
        if not dates.invalid.any():
            return dates.values
        form = times.format_like(text[dates.invalid.argmax()].as_py())
        remedy = f"dates={{{cells.name!r}: {form!r}}}, with the dates' own format"
        if not (self.format or self.order):
            order = notation.date_order(cells.name) if cells.table.is_file else None
            if order is None:
                problem = "could have its day first or its month. Convert the column to dates such as 2024-12-31."
                cells.refuse(times.has_either_order(text), problem, dates=remedy)
            dates = times.as_dates(text, None, order)
        wanted = "such as 2024-12-31" if self.format is None else f"of the form {self.format!r}"
        known = f", or with its {self.order} as the others have" if self.order else ""
        cells.refuse(dates.invalid, f"is not a date {wanted}{known}. Mend or convert it.", dates=remedy)
        return dates.values

    def _origin_and_dtype(self, samples: list[np.ndarray], dtype: str) -> tuple[np.ndarray, str]:
        [days] = samples
        first_day = math.floor(days.min()) if days.size else 0
        # Times within a few seconds of each other need more than the day taken out.
        rest = origin_of(days - first_day) if dtype == "float32" else 0.0
        return np.array([first_day + rest]), dtype

    @property
    def onnx_unit(self) -> str:
        return "seconds since 1970-01-01 00:00 UTC"
