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
        votes = {}
        for name, column in chunk.items():
            if holds_any(column.cells, b".,"):
                point, comma = matches(column.cells, NUMBER["."]), matches(column.cells, NUMBER[","])
                votes[name] = int((point & ~comma).sum()) - int((comma & ~point).sum())
                if (both := point & comma & matches(column.cells, "[.,]")).any():
                    doubts.setdefault(name, (column, both))
                if votes[name] > 0 and not has_commas:
                    break  # No other column can vote against it.
        if total := sum(votes.values()):
            decimal = "." if total > 0 else ","
            for name, (column, both) in doubts.items():
                if not votes.get(name) and decimal != inherited:
                    _note_if_outvoted(column, both, decimal)
            return Notation(decimal, has_commas or table.delimiter != ",")
    if inherited:
        return Notation(inherited, True)
    for column, both in doubts.values():
        # Semicolons come from countries where 1.234 is a thousand and more.
        doubtful = both if table.delimiter == ";" else both & matches(column.cells, ",")
        column.refuse(doubtful, "has a mark that could be decimal or group thousands. Pass decimal='.' or decimal=','.")
    return Notation(".", bool(doubts) and table.delimiter != ",")


def _note_if_outvoted(column: Column, doubtful: np.ndarray, decimal: str) -> None:
    """Warn where only other columns say that this one's 1,250 is a thousand and more, and they may well be wrong."""
    grouped = doubtful & matches(column.cells, f"[{_OTHER[decimal]}]")
    has_small_numbers = matches(column.cells, r"^[-+]?[1-9]\d{0,2}$").any()
    is_usual = _USUAL.get(column.table.delimiter, decimal) == decimal
    if grouped.any() and not (is_usual and (has_small_numbers or column.table.delimiter == ",")):
        row = grouped.argmax()
        column.table.note(
            "decimal",
            f"{column.cells[row].as_py()!r} in line {column.places[row]}, column {column.name!r}, was read as "
            f"thousands, because the decimal mark of other columns is {decimal!r}. Pass decimal={decimal!r} to "
            "confirm it, or write all columns with one mark.",
        )
