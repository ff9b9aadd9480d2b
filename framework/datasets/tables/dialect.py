"""Working out a CSV file's delimiter and the line of its header, from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from framework.datasets.tables.records import parse, unclosed_quote, whole_rows
from framework.datasets.tables.table import MOST_COLUMNS, folded

_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")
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
    header: list[str]
    header_line: int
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
    wanted = {folded(name) for name in expected}
    for number, line in enumerate(text.split("\n"), 1):
        if len(line) > MOST_COLUMNS and _most_cells(line, delimiter or _DELIMITERS) > MOST_COLUMNS:
            raise ValueError(f"{label}, line {number}: a table may have {MOST_COLUMNS} columns. Use Dataset.from_npy.")
    layouts = [layout for mark in delimiter or _DELIMITERS if (layout := _fit(text, mark, wanted, header_line))]
    if not layouts:
        readable = whole_rows(text, delimiter or ",")
        if readable != text:
            raise unclosed_quote(label, readable.count("\n") + 1)
        problem = f"line {header_line} holds no names" if header_line else "it has no rows"
        raise ValueError(f"Cannot read {label}: {problem}.")
    best, *others = sorted(layouts, key=lambda layout: layout.score, reverse=True)
    may_be_lined_up = not best.score.several_columns or best.score.expected_names < len(wanted) or names is not None
    spaced = _fit(text, " ", wanted, header_line) if may_be_lined_up and not delimiter else None
    if spaced and _is_lined_up(spaced, best, names):
        best, others = spaced, []
    if others and others[0].score == best.score and others[0].header != best.header:
        raise ValueError(
            f"{label}, line {best.header_line}: the cells could be separated by {best.delimiter!r} or by "
            f"{others[0].delimiter!r}. Say which with delimiter=."
        )
    if names is not None and not header_line:
        return best._replace(data_line=2 if stated else 1)
    numbers = [cell for cell in best.header if _NUMBER.fullmatch(cell)]
    if numbers and not (best.score.expected_names or header_line):
        raise ValueError(
            f"{label}, line {best.header_line}: this should be the header, but {numbers[0]!r} is a number. If the "
            "file has no header, pass names=[...]; if it has, give its line as header_line=."
        )
    return best


def _most_cells(line: str, delimiters: str) -> int:
    unquoted = "".join(line.split('"')[::2])
    return max(len(unquoted.split()) if mark == " " else unquoted.count(mark) + 1 for mark in delimiters)


def _is_lined_up(spaced: Layout, other: Layout, names: Sequence[str] | None) -> bool:
    """Whether spaces separate the cells. Any text has spaces, so they need a better reason than other delimiters."""
    if not spaced.score.several_columns or spaced.score.even_rows <= 0.5:
        return False
    if names is not None:
        return len(spaced.header) == len(names) != len(other.header)
    if spaced.score.expected_names or other.score.expected_names:
        return spaced.score.expected_names > other.score.expected_names
    # Under a header such as "net price", 1 200 is one number, and a few words are one category.
    return not other.score.several_columns and spaced.score.numbers >= 0.5 and not other.all_grouped


def _fit(text: str, delimiter: str, wanted: set[str], header_line: int | None) -> Layout | None:
    """The likeliest header under this delimiter, or None if no row could be one."""
    if delimiter == " " and any(_most_cells(line, " ") > MOST_COLUMNS for line in text.split("\n")):
        return None
    columns, lines, lengths, widths = parse(whole_rows(text, delimiter) + "\n", delimiter)
    cells = zip(*(column.to_pylist() for column in columns), strict=True)
    rows = {number: list(row[: widths[number]]) for number, row in enumerate(cells) if widths[number]}
    candidates = [number for number in rows if header_line in (None, lines[number])]
    if not candidates:
        return None
    # Titles have one cell, or a few and then padding. In a short file they can outnumber the rows.
    one_column = widths[max(rows)] == 1
    counts = Counter(len(row) for row in rows.values() if len(row) > 1 or one_column)
    usual_width = max(counts, key=lambda width: (counts[width], width))
    named = {number: len(wanted.intersection(map(folded, rows[number]))) if wanted else 0 for number in candidates}
    header = max(candidates, key=lambda number: (named[number], widths[number] >= usual_width))
    below = [cell for number in rows if number > header for cell in rows[number]][:_SCORED_CELLS]
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in below) / max(len(below), 1)
    even_rows = (lengths[list(rows)] == lengths[header]).mean()
    score = Score(named[header], widths[header] > 1, even_rows, numbers)
    all_grouped = all(_GROUPED.fullmatch(cell) for cell in below)
    return Layout(score, delimiter, rows[header], lines[header], lines[header + 1], all_grouped)
