"""Text to rows of cells, by Arrow's CSV parser, with the line on which each row starts."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pcsv

from framework.errors import TableError

_QUOTED = '"[^"]*+(?:""[^"]*+)*+"'
_QUOTED_IN_ONE_LINE = '"[^"\n]*+(?:""[^"\n]*+)*+"'
_STAND_IN = "\x1f"  # Arrow takes only an ASCII delimiter, so this replaces any other.


class Records(NamedTuple):
    """The rows of a text, blank ones included."""

    columns: list[pa.Array]  # Stripped text. A short row is padded with empty cells.
    lines: np.ndarray  # The line on which each row starts, and then the line after the last row.
    lengths: np.ndarray  # The number of cells that each row was written with.
    widths: np.ndarray  # The same without the empty cells at its end. An empty row has 0.
    is_blank: np.ndarray  # Which rows are a line with nothing on it: no delimiter, and no quotes.


def whole_rows(text: str, delimiter: str) -> str:
    """`text` up to the first row that has no line end, or a quote that is not properly closed.

    Arrow would let a stray quote swallow the rows after it, in silence.
    """
    if '"' not in text:
        return text[: text.rfind("\n") + 1]
    mark = re.escape(delimiter)
    cell = f'(?: *{_QUOTED} *|(?: *{_QUOTED_IN_ONE_LINE}|(?! *"))[^{mark}\n]*+)'
    [rows] = re.findall(f"^(?:(?:{cell}{mark})*+{cell}\n)*+", _tabs_as_spaces(text, delimiter))
    return text[: len(rows)]


def _tabs_as_spaces(text: str, delimiter: str) -> str:
    """Columns that are lined up with spaces often have a tab among them."""
    return text.replace("\t", " ") if delimiter == " " else text


def unclosed_quote(label: str, line: int) -> TableError:
    return TableError(f"{label}, line {line}: a quote is never closed. Close it, or remove it.")


def parse(text: str, delimiter: str, width: int | None = None, first_line: int = 1) -> Records:
    """Parse text that `whole_rows` gave into `width` columns, or into as many as its longest row has.

    A row that holds more than `width` cells comes back blank, with its true length and width.
    """
    text = _tabs_as_spaces(text, delimiter)
    if ' "' in text or delimiter == " ":
        # Arrow sees no quote after a space. Quoted cells are matched whole, so that their own spaces stay.
        text = re.sub(f"(?<![^{re.escape(delimiter)}\n])(?: *({_QUOTED})| +)", r"\1", text)
    if delimiter == " ":
        text = text.replace(" \n", "\n")
    mark = delimiter if delimiter.isascii() else _STAND_IN
    usual = width or 1
    table, ragged = _read(text.replace(delimiter, mark), mark, usual)
    lengths = np.full(len(table) + len(ragged), usual)
    too_wide = np.zeros(len(lengths), bool)
    if ragged:
        # Arrow sets aside the rows of other lengths. Bring them to one length, parse them and put them back in place.
        numbers = [row.number - 1 for row in ragged]
        lengths[numbers] = [row.actual_columns for row in ragged]
        length = width or lengths.max()
        resized = [_resized(row, mark, length) for row in ragged]
        too_wide[numbers] = [row is None for row in resized]
        padded = "".join((row or mark * (length - 1)) + "\n" for row in resized)
        table = pa.concat_tables([table, _read(padded, mark, length)[0]], promote_options="default")
        table = table.take(np.argsort(np.argsort(lengths != usual, kind="stable")))
    columns = [(column.fill_null("") if column.null_count else column).combine_chunks() for column in table.columns]
    if mark != delimiter:
        columns = [pc.replace_substring(column, mark, delimiter) for column in columns]
    heights = np.ones(len(table), np.int64)
    if len(table) < text.count("\n"):
        heights += np.sum([pc.count_substring(column, "\n") for column in columns], axis=0)
    columns = [pc.utf8_trim_whitespace(column) for column in columns]
    lines = np.cumsum(np.append(first_line, heights))
    widths = np.where(too_wide, lengths, widths_of(columns))
    is_blank = widths == 0
    if is_blank.any():
        # Arrow gives the same for a blank line as for a row of empty cells.
        written = text.split("\n")
        is_blank[is_blank] = [not written[line - first_line].strip(" ") for line in lines[:-1][is_blank]]
    return Records(columns, lines, lengths, widths, is_blank)


def widths_of(columns: list[pa.Array]) -> np.ndarray:
    """The number of cells in each row, up to its last that is not empty."""
    filled = np.array([np.asarray(pc.binary_length(column)) > 0 for column in columns])
    return np.asarray((len(columns) - filled[::-1].argmax(axis=0)) * filled.any(axis=0))


def _resized(row: pcsv.InvalidRow, delimiter: str, length: int) -> str | None:
    """The row with empty cells added to its end or taken from it, or None if a cell that is not empty would go."""
    if row.actual_columns <= length:
        return str(row.text + delimiter * (length - row.actual_columns))
    kept, *surplus = row.text.rsplit(delimiter, row.actual_columns - length)
    return kept if all(cell.strip() in ("", '""') for cell in surplus) else None


def _read(text: str, delimiter: str, width: int) -> tuple[pa.Table, list[pcsv.InvalidRow]]:
    """The rows that have `width` cells, and the others unparsed."""
    ragged = []

    def set_aside(row: pcsv.InvalidRow) -> str:
        ragged.append(row)
        return "skip"

    content, names = text.encode(), [str(number) for number in range(width)]
    table = pcsv.read_csv(
        pa.BufferReader(content),
        pcsv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        pcsv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=set_aside),
        pcsv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table, ragged
