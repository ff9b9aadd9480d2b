"""A file as the `X` and `y` of an estimator, which has none of a reader's options."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from framework._support.files import PathLike
from framework.datasets.schema import Schema, brief, missing_columns
from framework.datasets.tables.description import Description
from framework.datasets.tables.formats.held import HeldTable
from framework.datasets.tables.inputs import open_file
from framework.datasets.tables.kinds import Category, Column, Number, Rules, Values
from framework.datasets.tables.options import TableOptions, check_options
from framework.datasets.tables.reading import choose_rows, parser_of
from framework.errors import TableError

_LAYOUT = ("encoding", "delimiter", "header_line", "names", "sheet")
# As an estimator reads a frame: gaps are allowed among the inputs, and so is any text.
_LENIENT: TableOptions = {"missing": "flag", "max_categories": 1, "max_terms": 1, "dtype": "float64"}


class Examples(NamedTuple):
    """The rows of a file that have a target."""

    inputs: HeldTable
    targets: np.ndarray  # Text or numbers.
    target: str  # As the file spells it.
    unlabelled: int  # How many rows were left out for want of a target.


def read_examples(path: PathLike, target: str, options: dict[str, Any]) -> Examples:
    """`options` are those of the file's reader."""
    layout = {name: value for name, value in options.items() if name in _LAYOUT}
    rest: Any = _LENIENT | {name: value for name, value in options.items() if name not in (*_LAYOUT, "decimal")}
    check_options(rest)
    table = open_file(path, [target], **layout)
    parser = parser_of(table, target, rest, options.get("decimal"))
    parser.drops_gaps = True
    [column] = parser.description.with_role("target")
    if not isinstance(column, Category) and (column.kind not in ("number", "integer") or column.width > 1):
        raise TableError(f"{table.label}: the target {column.name!r} holds neither classes nor single numbers.")
    values, places = zip(*((chunk[column.name], places) for chunk, places in parser.chunks()), strict=True)

    every_row = HeldTable(table, [name for name in parser.names if name != column.name])
    inputs = every_row.at(np.concatenate(places))
    # A part of the rows is to be read as the whole was.
    inputs.decimal = parser.notation.decimal if parser.notation.is_notable else None
    formats = {table.require(name, "dates"): form for name, form in rest.get("dates", {}).items()}
    inputs.options = {"dates": formats, "totals": "keep"}
    return Examples(inputs, _joined(column, values), column.name, len(every_row) - len(inputs))


def _joined(column: Column, chunks: Sequence[Values]) -> np.ndarray:
    if isinstance(column, Number):
        return np.concatenate(chunks)
    summaries = [column.summarise(values, np.ones(len(values))) for values in chunks]
    fitted: Any = column.fitted(summaries, Rules(None, None, "float64"))
    return np.array(fitted.categories, object)[np.concatenate([fitted.as_field(values) for values in chunks])]


def read_rows(path: PathLike, schema: Schema | None, further: Sequence[str], options: dict[str, Any]) -> HeldTable:
    """The rows that `predict` would find in a file, with the columns of a model's schema and `further` ones."""
    description = schema and Description.from_schema(schema | {"target": None})
    wanted = [*(description.columns if description else ()), *further]
    table = open_file(path, wanted, **{name: value for name, value in options.items() if name in _LAYOUT})
    table.skipped = list(options.get("skip", ()))
    if absent := [name for name in further if not table.find(name)]:
        raise TableError(f"{table.label} has no column {absent[0]!r}. It has {brief(table.names)}.")
    found = [own for name in wanted if (own := table.find(name))]
    # The model knows which of its separate columns it can do without, such as the weights.
    needed = (schema or {}).get("columns", ()) if found else wanted
    if absent := [name for name in needed if not table.find(name)]:
        raise missing_columns(table.label, absent, table.names)
    table.empty_rows = "inner"
    if description:
        choose_rows(table, description)
    rows = HeldTable(table, list(dict.fromkeys(found)))
    rows.decimal = options.get("decimal")
    return rows
