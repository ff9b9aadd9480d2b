"""Working out whether a CSV file's decimal mark is a point or a comma."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framework.datasets.schema import Schema
from framework.datasets.tables.cells import NUMBER, holds_any, matches
from framework.datasets.tables.table import Column, Table

_USUAL = {",": ".", ";": ","}  # The decimal mark that mostly goes with a delimiter.
_OTHER = {".": ",", ",": "."}


class Notation(NamedTuple):
    decimal: str
    is_notable: bool  # Whether `like=` needs it. It is false for plain numbers between commas, and for a mere default.
    is_inferred: bool = False  # From some of the cells, and so perhaps not true of the others.


def detect_notation(table: Table, names: Sequence[str], like: Schema | None) -> Notation:
    """The decimal mark, by the first cells that can be read in only one way; failing those, by `like`."""
    if table.decimal:
        return Notation(table.decimal, bool(table.delimiter))
    known = (like or {}).get("notation", {})
    # Another delimiter means another program, whose habits the training file says nothing about.
    inherited = known["decimal"] if known.get("delimiter") == table.delimiter else None
    doubts: dict[str, tuple[Column, np.ndarray]] = {}
    for chunk in table.chunks(names):
        has_commas = any(holds_any(column.cells, b",") for column in chunk.values())
        votes = 0
        for name, column in chunk.items():
            if holds_any(column.cells, b".,"):
                point, comma = matches(column.cells, NUMBER["."]), matches(column.cells, NUMBER[","])
                votes += int((point & ~comma).sum()) - int((comma & ~point).sum())
                if (both := point & comma & matches(column.cells, "[.,]")).any():
                    doubts.setdefault(name, (column, both))
                if votes > 0 and not has_commas:
                    break  # No other column can vote against it.
        if votes:
            decimal = "." if votes > 0 else ","
            return Notation(decimal, has_commas or table.delimiter != ",", is_inferred=decimal != inherited)
    if inherited:
        return Notation(inherited, True)
    for column, both in doubts.values():
        # Semicolons come from countries where 1.234 is a thousand and more.
        doubtful = both if table.delimiter == ";" else both & matches(column.cells, ",")
        column.refuse(doubtful, "has a mark that could be decimal or group thousands. Pass decimal='.' or decimal=','.")
    return Notation(".", bool(doubts) and table.delimiter != ",")


def note_doubtful_thousands(column: Column, decimal: str) -> None:
    """Warn where only other cells say that 1,250 is a thousand and more, and they may well be wrong."""
    cells, delimiter, other = column.cells, column.table.delimiter, _OTHER[decimal]
    if (delimiter, decimal) == (",", ".") or not holds_any(cells, other.encode()):
        return
    has_mark, fits_other = matches(cells, f"[{other}]"), matches(cells, NUMBER[other])
    is_proven = (has_mark & ~fits_other).any()  # By a cell such as 1,200.5.
    is_usual = _USUAL.get(delimiter, decimal) == decimal
    # A column with three decimals has them in every cell, so 35 or 2,5 beside 1.200 speaks for thousands.
    is_likely = is_usual and matches(cells, rf"^[-+]?[1-9]\d{{0,2}}$|[{decimal}]").any()
    if has_mark.any() and not (is_proven or is_likely):
        row = has_mark.argmax()
        column.table.note(
            "decimal",
            f"{cells[row].as_py()!r} in line {column.places[row]}, column {column.name!r}, was read as thousands, "
            f"because the decimal mark of other cells is {decimal!r}. Pass decimal={decimal!r} to confirm it, or "
            "write all numbers with one mark.",
        )
