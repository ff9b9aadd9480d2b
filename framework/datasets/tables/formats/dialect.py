"""Working out a CSV file's delimiter and the line of its header, from its first lines."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from framework.datasets.tables.formats.header import NUMBER, Header, Rows, check_header, find_header
from framework.datasets.tables.formats.records import parse, unclosed_quote, whole_rows
from framework.datasets.tables.table import MOST_COLUMNS, folded
from framework.errors import TableError

_DELIMITERS = ",;\t|"
_GROUPED = re.compile(r"[+-]?\d{1,3}( \d{3})*([.,]\d*)?")
_SCORED_CELLS = 1000


class Score(NamedTuple):
    """How well a delimiter fits, with the weightiest reason first."""

    expected_names: int  # How many of them the header has.
    several_columns: bool
    even_rows: float  # The share of rows with as many cells as the header.
    numbers: float  # The share of cells that are numbers.


class Layout(NamedTuple):
    score: Score
    delimiter: str
    header: Header
    rows: Rows
    data_line: int  # The first line after the header.
    all_grouped: bool  # Whether every cell could be one number, with spaces between its thousands.


def detect_layout(
    text: str,
    label: str,
    expected: Sequence[str],
    delimiter: str | None,
    header_line: int | None,
    names: Sequence[str] | None,
) -> Layout:
    """The delimiter and header that fit `text` best. `expected` are names that the header should have.

    With `names` for its columns, the file has a header only if `header_line` says where.
    """
    if stated := re.match(r'"?sep=(.)"?[,;\t ]*$', text, re.IGNORECASE | re.MULTILINE):
        delimiter, text = delimiter or stated[1], text[stated.end() :]
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MOST_COLUMNS and _most_cells(line, delimiter or _DELIMITERS) > MOST_COLUMNS:
            raise TableError(f"{label}, line {number}: a table may have {MOST_COLUMNS} columns. Use Dataset.from_npy.")
    layouts = [layout for mark in delimiter or _DELIMITERS if (layout := _fit(text, mark, expected, header_line))]
    if not layouts:
        readable = whole_rows(text, delimiter or ",")
        if readable != text:
            raise unclosed_quote(label, readable.count("\n") + 1)
        problem = f"line {header_line} holds no names" if header_line else "it has no rows"
        raise TableError(f"Cannot read {label}: {problem}.")
    best, *others = sorted(layouts, key=lambda layout: layout.score, reverse=True)
    lacks_names = best.score.expected_names < len(set(map(folded, expected)))
    may_be_lined_up = not best.score.several_columns or lacks_names or names is not None
    spaced = _fit(text, " ", expected, header_line) if may_be_lined_up and not delimiter else None
    if spaced and _is_lined_up(spaced, best, names):
        best = spaced
    elif others and others[0].score == best.score and others[0].header.names != best.header.names:
        raise TableError(
            f"{label}, line {best.header.line}: the cells could be separated by {best.delimiter!r} or by "
            f"{others[0].delimiter!r}. Quote the cells that hold one of them.",
            delimiter="delimiter=",
        )
    if names is not None and not header_line:
        return best._replace(data_line=2 if stated else 1)
    if not header_line:
        check_header(best.header, best.rows, f"{label}, line")
    return best


def _most_cells(line: str, delimiters: str) -> int:
    unquoted = "".join(line.split('"')[::2])
    return max(len(unquoted.split()) if mark == " " else unquoted.count(mark) + 1 for mark in delimiters)


def _is_lined_up(spaced: Layout, other: Layout, names: Sequence[str] | None) -> bool:
    """Whether spaces separate the cells. Any text has spaces, so they need a better reason than other delimiters."""
    if not spaced.score.several_columns or spaced.score.even_rows <= 0.5:
        return False
    if names is not None:
        return len(spaced.header.names) == len(names) != len(other.header.names)
    if spaced.score.expected_names or other.score.expected_names:
        return spaced.score.expected_names > other.score.expected_names
    # Under a header such as "net price", 1 200 is one number, and a few words are one category.
    return not other.score.several_columns and spaced.score.numbers >= 0.5 and not other.all_grouped


def _fit(text: str, delimiter: str, expected: Sequence[str], header_line: int | None) -> Layout | None:
    """The likeliest header under this delimiter, or None if no row could be one."""
    if delimiter == " " and any(_most_cells(line, " ") > MOST_COLUMNS for line in text.split("\n")):
        return None
    records = parse(whole_rows(text, delimiter) + "\n", delimiter)
    lines = records.lines.tolist()
    cells = zip(*(column.to_pylist() for column in records.columns), strict=True)
    rows = {line: list(row[:width]) for line, row, width in zip(lines, cells, records.widths, strict=False) if width}
    lengths = dict(zip(lines, records.lengths.tolist(), strict=False))
    if _has_row_names(text, delimiter, rows, lengths):
        first = min(rows)
        rows[first].insert(0, "")
        lengths[first] += 1
    header = find_header(rows, expected, header_line)
    if header is None:
        return None
    below = [cell for line in rows if line > header.line for cell in rows[line]][:_SCORED_CELLS]
    score = Score(
        expected_names=header.expected_names,
        several_columns=len(header.names) > 1,
        even_rows=sum(lengths[line] == lengths[header.line] for line in rows) / len(rows),
        numbers=sum(bool(NUMBER.fullmatch(cell)) for cell in below) / max(len(below), 1),
    )
    all_grouped = all(_GROUPED.fullmatch(cell) for cell in below)
    return Layout(score, delimiter, header, rows, lines[lines.index(header.line) + 1], all_grouped)


def _has_row_names(text: str, delimiter: str, rows: Rows, lengths: dict[int, int]) -> bool:
    """Whether this is how R's write.table saves a table: each row starts with a name that the header lacks."""
    if len(rows) < 2:
        return False
    first, *others = rows
    written = text.split("\n")
    are_quoted = all(written[line - 1].startswith('"') for line in others)
    # Any other delimiter may stand inside a cell, and a tab may end each row. With no number, a row may be a header.
    are_tabbed = delimiter == "\t" and all(len(rows[line]) == lengths[line] for line in others)
    are_named = are_quoted or (are_tabbed and any(cell == "NA" or NUMBER.fullmatch(cell) for cell in rows[others[0]]))
    are_longer = are_named and all(lengths[line] == lengths[first] + 1 for line in others)
    # A title above a table of two columns would be one cell too.
    return are_longer and lengths[first] > 1 and len({rows[line][0] for line in others}) == len(others)
