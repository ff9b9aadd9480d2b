"""A worksheet of an Excel file as rows of text cells, which then mean what they would in a CSV file."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from framework._support.files import PathLike
from framework.datasets.sources.files import opened
from framework.datasets.tables.formats.grid import Grid
from framework.datasets.tables.formats.header import SAMPLE_ROWS, Header, Rows, check_header, find_header
from framework.datasets.tables.formats.records import Records, widths_of
from framework.datasets.tables.table import chunk_rows
from framework.datasets.tables.values.arrays import stripped, written
from framework.errors import TableError

# A cell with a formula and no value, as libraries write it. A result that is empty text has the type "str".
_UNCOMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')


class Worksheet(Grid):
    """One sheet, read whole. `expected` are names that its header should have; `from_excel` describes the rest."""

    def __init__(
        self,
        path: PathLike,
        expected: Sequence[str],
        *,
        sheet: str | int | None = None,
        header_line: int | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        chosen = _choose(path, _sheets(path, sheet), expected, header_line)
        self.label = f"{path}, sheet {chosen.name!r}"
        if cell := _uncomputed_cell(path, chosen.name):
            raise TableError(
                f"{self.label}, cell {cell}: the formula was saved without its value. Open the file in a spreadsheet "
                "and save it again."
            )
        self._columns = _columns(chosen)
        rows = _first_rows(chosen, header_line)
        header = find_header(rows, expected, header_line)
        if header is None:
            raise TableError(f"Cannot read {self.label}: row {header_line} holds no names.")
        if names is not None and header_line is None:
            header = Header(0, [], 0)
        elif header_line is None:
            check_header(header, rows, f"{self.label}, row")
        # A sheet has no ragged rows, so a cell beyond the last name is in a column with no name.
        padding = [""] * (len(self._columns) - len(header.names if names is None else names))
        if names is not None and len(names) > len(self._columns):
            raise TableError(f"{self.label} has {len(self._columns)} columns, but names= has {len(names)}.")
        self._name_columns(header.names, header.line, [*(header.names if names is None else names), *padding])

    def _records(self) -> Iterator[Records]:
        step = chunk_rows(self.names)
        for start in range(self.header_line, len(self._columns[0]), step):
            columns = [stripped(column[start : start + step]) for column in self._columns]
            rows = len(columns[0])
            lines = np.arange(start + 1, start + rows + 2)
            yield Records(columns, lines, np.full(rows, len(columns)), widths_of(columns), np.zeros(rows, bool))


def _sheets(path: PathLike, sheet: str | int | None) -> list[Any]:
    """The sheet that the caller named, or else all that are visible and not empty."""
    with opened(path, "an Excel file", calamine.CalamineError) as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
        known = [one for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet]
        if sheet is None:
            picked = [one for one in known if one.visible == calamine.SheetVisibleEnum.Visible]
        else:
            picked = [one for position, one in enumerate(known) if sheet in (position, one.name)]
        tells_merges = Path(path).suffix.lower() != ".ods"
        sheets = [book.get_sheet_by_name(one.name, load_merged_cells=tells_merges) for one in picked]
    if sheet is not None and not sheets:
        raise TableError(f"{path} has no sheet {sheet!r}. It has {[one.name for one in known]}.")
    return [one for one in sheets if one.start is not None]


def _uncomputed_cell(path: PathLike, sheet: str) -> str | None:
    """The first formula with no value in a sheet of an .xlsx file. calamine gives such a cell as an empty one."""
    with opened(path, "an Excel file", zipfile.BadZipFile, ElementTree.ParseError) as file:
        if not zipfile.is_zipfile(file) or "xl/workbook.xml" not in (book := zipfile.ZipFile(file)).namelist():
            return None
        entries = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        ids = {
            value for one in entries if one.get("name") == sheet for key, value in one.items() if key.endswith("}id")
        }
        for link in ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels")):
            if link.get("Id") in ids:
                target = link.attrib["Target"]
                found = _UNCOMPUTED.search(book.read(target[1:] if target.startswith("/") else f"xl/{target}"))
                return found[1].decode() if found else None
    return None


def _choose(path: PathLike, sheets: list[Any], expected: Sequence[str], header_line: int | None) -> Any:
    if not sheets:
        raise TableError(f"The dataset is empty: {path} has no rows.")
    headers = [find_header(_first_rows(sheet, header_line), expected, header_line) for sheet in sheets]
    scores = [header.expected_names if header else -1 for header in headers]
    best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        names = [sheet.name for sheet in best]
        problem = f"{path} has several sheets that could be the table: {names}. Save one by itself."
        raise TableError(problem, sheet=f"sheet={names[0]!r}")
    return best[0]


def _first_rows(sheet: Any, header_line: int | None) -> Rows:
    rows = {}
    for number, values in enumerate(_values(sheet, SAMPLE_ROWS + (header_line or 0)), 1):
        cells = [_text(value).strip() for value in values]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows[number] = cells
    return rows


def _columns(sheet: Any) -> list[pa.Array]:
    rows = _values(sheet, None)
    # A cell that is merged down a column shows its value beside each of those rows.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return [pa.array(map(_text, column), pa.string()) for column in zip(*rows, strict=True)]


def _values(sheet: Any, rows: int | None) -> list[list[Any]]:
    """From the cell A1 on, so that the rows have the numbers that Excel shows."""
    return list(sheet.to_python(skip_empty_area=False, nrows=rows, preserve_errors=True))


def _text(value: Any) -> str:
    """An error such as #DIV/0! stays that, and is no gap."""
    return value.value if isinstance(value, calamine.CellError) else written(value)
