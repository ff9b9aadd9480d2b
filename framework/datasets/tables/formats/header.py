"""Finding the header among the first rows of a CSV file or a worksheet, below any titles."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from framework.datasets.tables.table import folded
from framework.errors import TableError

SAMPLE_ROWS = 200
NUMBER = re.compile(r"[+-]?[\d.,]*\d([eE][+-]?\d+)?")

# The rows that are not blank by their line numbers, each without the empty cells at its end.
Rows = Mapping[int, list[str]]


class Header(NamedTuple):
    line: int
    names: list[str]
    expected_names: int  # How many of them it has.


def find_header(rows: Rows, expected: Sequence[str], header_line: int | None) -> Header | None:
    """The first row with the most of the `expected` names, if possible as wide as the others. None if there is none."""
    candidates = [line for line in rows if header_line in (None, line)]
    if not candidates:
        return None
    # Titles have one cell, or a few and then padding. In a short file they can outnumber the rows.
    has_one_column = len(rows[max(rows)]) == 1
    counts = Counter(len(row) for row in rows.values() if len(row) > 1 or has_one_column)
    usual_width = max(counts, key=lambda width: (counts[width], width))
    wanted = set(map(folded, expected))
    named = {line: len(wanted.intersection(map(folded, rows[line]))) if wanted else 0 for line in candidates}
    line = max(candidates, key=lambda line: (named[line], len(rows[line]) >= usual_width))
    return Header(line, rows[line], named[line])


def check_header(header: Header, rows: Rows, where: str) -> None:
    """Refuse a header that was only guessed, if it may well be wrong. `where` names the file and its unit of rows."""
    numbers = [cell for cell in header.names if NUMBER.fullmatch(cell)]
    if numbers and not header.expected_names:
        raise TableError(
            f"{where} {header.line}: this should be the header, but {numbers[0]!r} is a number. Give the table one.",
            names="names=[...] if it has none",
            header_line="header_line= to say where it is",
        )
    above = [line for line in rows if line < header.line]
    # The last of those has no rows below it. It may be the upper half of a header of two lines.
    for line in above[:-1]:
        if is_another_header(rows[line], header.names):
            raise changed_header(where, header.line, header_line=f"header_line={header.line} to start there")


def is_another_header(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether most of a row's cells are names of the header, and two at least. Numbers prove nothing."""
    names = {folded(name) for name in header if not NUMBER.fullmatch(name)} - {""}
    filled = {folded(cell) for cell in cells} - {""}
    shared = len(filled & names)
    return shared > 1 and 2 * shared > len(filled)


def changed_header(where: str, line: int, **remedies: str) -> TableError:
    return TableError(
        f"{where} {line}: the header comes again, with other names or in another order than the first. Give "
        "all rows the same columns in the same order.",
        **remedies,
    )
