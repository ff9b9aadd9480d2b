"""How a table spells what can be read in two ways: its decimal mark, and the order of day and month."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from framework.datasets.tables.table import Cells, Table
from framework.datasets.tables.values.arrays import holds_any, is_text, matches, stripped
from framework.datasets.tables.values.numbers import NUMBER, without_units
from framework.datasets.tables.values.times import Order, order_shown_by

_OTHER_MARK = {".": ",", ",": "."}
_USUAL_MARK = {",": ".", ";": ","}  # The decimal mark that mostly goes with a delimiter.
_AMBIGUOUS = "has a mark that could be decimal or group thousands. Write the numbers with no grouping."
_EITHER_MARK = "decimal='.' or decimal=','"


@dataclass
class Notation:
    """The spelling of one table.

    Attributes:
        table: The table.
        decimal: Its decimal mark.
        is_notable: Whether a schema has to keep the mark. It need not for plain numbers between commas.
        is_inferred: Whether the mark is known only from some cells, and so may not be true of other columns.
    """

    table: Table
    decimal: str = "."
    is_notable: bool = False
    is_inferred: bool = False
    _grouping_columns: set[str] = field(default_factory=set)
    _orders: dict[str, Order | None] = field(default_factory=dict)

    def check_thousands(self, cells: Cells) -> None:
        """Refuse 1,250 where only other columns say that it is a thousand and more, since they may well be wrong."""
        other = _OTHER_MARK[self.decimal]
        if not (self.is_inferred and is_text(cells.array)) or cells.name in self._grouping_columns:
            return
        if not holds_any(cells.array, other.encode()):
            return
        text = _digits(cells.array)
        is_grouped = matches(text, NUMBER[self.decimal]) & matches(text, f"[{other}]")
        is_proven = (is_grouped & ~matches(text, NUMBER[other])).any()  # By a cell such as 1,200.5.
        # A column with three decimals has them in every cell, so 35 or 2,5 beside 1.200 speaks for thousands.
        is_usual = _USUAL_MARK.get(self.table.delimiter, self.decimal) == self.decimal
        is_likely = is_usual and matches(text, rf"^[-+]?[1-9]\d{{0,2}}$|[{self.decimal}]").any()
        if is_proven or is_likely:
            self._grouping_columns.add(cells.name)
        else:
            cells.refuse(is_grouped, _AMBIGUOUS, decimal=f"decimal={self.decimal!r} if it groups thousands")

    def date_order(self, name: str) -> Order | None:
        """Whether this column's dates have the day first or the month, if any of them shows it."""
        if name not in self._orders:
            arrays = (chunk[name].array for chunk in self.table.chunks([name]))
            orders = (order_shown_by(stripped(array)) for array in arrays if is_text(array))
            self._orders[name] = next(filter(None, orders), None)
        return self._orders[name]


def notation_of(table: Table, names: Sequence[str], given: str | None, trained: dict[str, str] | None) -> Notation:
    """Find the decimal mark, by the first cells that can be read in only one way.

    Args:
        table: The table.
        names: Its columns that may hold numbers.
        given: The mark, if the caller has named it.
        trained: For a table that is read by a schema, the "delimiter" and "decimal" that the schema has, if any.
    """
    if given := given or table.decimal:
        return Notation(table, given, is_notable=True)
    # Another delimiter means another program, whose habits the training table says nothing about.
    inherited = trained["decimal"] if trained and trained["delimiter"] == table.delimiter else None
    if trained is not None and not table.is_file:
        # A frame's rows may come from anywhere, so none of them says how another is spelt.
        is_in_doubt = not inherited and trained.get("decimal") == ","
        return Notation(table, inherited or ".", is_inferred=is_in_doubt)
    shown, has_commas, ambiguous = _vote(table, names)
    if shown:
        is_usual = shown == "." and table.delimiter in (",", "")
        return Notation(table, shown, has_commas or not is_usual, is_inferred=shown != inherited and not is_usual)
    if inherited or not table.delimiter:
        return Notation(table, inherited or ".")
    for cells, has_mark in ambiguous:
        # Semicolons come from countries where 1.234 is a thousand and more.
        is_doubtful = has_mark if table.delimiter == ";" else has_mark & matches(cells.array, ",")
        if table.delimiter == ",":  # Where prices are written as $1,200 the decimal mark is a point.
            is_doubtful &= ~matches(cells.array, "^[-( ]*[$£]")
        cells.refuse(is_doubtful, _AMBIGUOUS, decimal=_EITHER_MARK)
    return Notation(table, ".", is_notable=bool(ambiguous) and table.delimiter != ",")


def _vote(table: Table, names: Sequence[str]) -> tuple[str | None, bool, list[tuple[Cells, np.ndarray]]]:
    """The mark that the cells show, whether they hold any comma, and each column's first cells that could be either."""
    ambiguous: dict[str, tuple[Cells, np.ndarray]] = {}
    # Where numbers have types of their own, few are text, and it is not worth a pass over the table to find them.
    for chunk in itertools.islice(table.chunks(names), None if table.is_all_text else 1):
        columns = [cells for cells in chunk.values() if is_text(cells.array) and holds_any(cells.array, b".,")]
        has_commas = any(holds_any(cells.array, b",") for cells in columns)
        votes = 0
        for cells in columns:
            text = _digits(cells.array)
            with_point = matches(text, NUMBER["."])
            with_comma = matches(text, NUMBER[","])
            votes += int((with_point & ~with_comma).sum()) - int((with_comma & ~with_point).sum())
            if (either := with_point & with_comma & matches(text, "[.,]")).any():
                ambiguous.setdefault(cells.name, (cells, either))
            if votes > 0 and not has_commas:
                break  # No other column can vote against it.
        if votes:
            return "." if votes > 0 else ",", has_commas, []
    return None, False, list(ambiguous.values())


def _digits(array: pa.Array) -> pa.Array:
    coded = stripped(array).dictionary_encode()
    return without_units(coded.dictionary)[0].take(coded.indices)
