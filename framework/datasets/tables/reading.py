"""Reading a table: as training data, whose columns are then fitted, or by the schema of an earlier one."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from framework.datasets.schema import Schema, brief, schema_of, upgraded
from framework.datasets.tables.description import Description
from framework.datasets.tables.kinds import Category, Column, Date, Number, Role, Rules, Text, Values
from framework.datasets.tables.notation import Notation, notation_of
from framework.datasets.tables.options import SETTLED_BY_LIKE, TableOptions, Target, listed
from framework.datasets.tables.source import WEIGHTS, Records, TableSource
from framework.datasets.tables.survey import survey
from framework.datasets.tables.table import Cells, Table
from framework.datasets.tables.totals import Totals, is_total
from framework.datasets.tables.values.arrays import matches, stripped
from framework.errors import TableError


def read_table(
    table: Table, target: Target, options: TableOptions, decimal: str | None, weights: np.ndarray | None = None
) -> TableSource:
    """The table as a dataset's source. `weights` has a number for each place of a row."""
    parser = parser_of(table, target, options, decimal)
    if weights is not None and WEIGHTS in parser.description.columns_by_field:
        raise ValueError(f"separate= makes a field {WEIGHTS!r} already. Leave out that or weights=.")
    places: list[np.ndarray] = []

    def chunks() -> Iterator[dict[str, Values]]:
        for values, own_places in parser.chunks():
            if weights is not None:
                places.append(own_places)
            yield values

    records = Records(chunks(), options.get("mem_size"))
    weights = None if weights is None else weights[np.concatenate(places)]
    return TableSource(records, parser.description, parser.rules, schema_of(options.get("like")), weights)


def parser_of(table: Table, target: Target, options: TableOptions, decimal: str | None) -> "Parser":
    """The parser of the columns that the options ask for. For a training table, that takes a pass over it."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal is '.' or ',', not {decimal!r}.")
    table.skipped = [int(place) for place in options.get("skip", ())]
    dropped = [table.require(name, "drop") for name in listed(options.get("drop"))]
    like = schema_of(options.get("like"))
    if like is None:
        parser = _for_training(table, target, dropped, table.options | options, decimal)
    else:
        parser = _by_schema(table, target, dropped, options, decimal, like)
    _check_unnamed(table, {*dropped, *parser.names.values()})
    return parser


@dataclass
class Parser:
    """Turns the cells of a table into values, and refuses those that would have no features.

    Attributes:
        notation: With the table.
        description: The columns.
        names: The table's own name for each of them.
        rules: Those by which the columns will be fitted, or None if they are fitted already.
        drops_gaps: Whether a row with a gap is left out, and is no error.
        takes_unknown: Whether an input may be a category that the training data lacked.
        checks_totals: Whether rows that sum up others are refused.
        precise: The columns whose values stay in float64.
    """

    notation: Notation
    description: Description
    names: Mapping[str, str]
    rules: Rules | None = None
    drops_gaps: bool = False
    takes_unknown: bool = False
    checks_totals: bool = False
    precise: Collection[str] = ()

    def chunks(self) -> Iterator[tuple[dict[str, Values], np.ndarray]]:
        """The values of each column and the places of their rows, a chunk at a time. There is at least one row."""
        table = self.notation.table
        columns = self.description.columns
        totals = Totals(table)
        # The label "Total" often stands in a column that is not used. In a table of text, that costs little to read.
        used = set(self.names.values())
        unused = [name for name in table.names if name not in used and table.is_all_text and self.checks_totals]
        has_rows = has_complete_rows = False
        for chunk in table.chunks([*self.names.values(), *unused]):
            values = {}
            places = next(iter(chunk.values())).places
            kept = np.ones(len(places), bool)
            for name, column in columns.items():
                cells = chunk[self.names[name]]
                values[name] = column.parse(cells, self.notation)
                kept &= ~self._unfilled_gaps(column, chunk, values[name])
                column.check(cells, values[name], takes_unknown=self.takes_unknown)
            if self.checks_totals:
                labels = [chunk[name].array.dictionary_encode() for name in unused]
                totals.add(*self._for_totals(values, labels), places, kept)
            has_rows = True
            if kept.any():
                has_complete_rows = True
                yield {name: self._stored(columns[name], own, kept) for name, own in values.items()}, places[kept]
        if not has_complete_rows:
            raise TableError(f"The dataset is empty: {table.label} has no {'complete rows' if has_rows else 'rows'}.")
        totals.check()

    def _stored(self, column: Column, values: Values, kept: np.ndarray) -> Values:
        if not kept.all():
            values = values[kept] if isinstance(values, np.ndarray) else values.filter(kept)
        return values if column.name in self.precise else column.compact(values)

    def _unfilled_gaps(self, column: Column, chunk: Mapping[str, Cells], values: Values) -> np.ndarray:
        """The rows to leave out. Unless that was asked for, they are an error."""
        will_fill = self.rules is not None and self.rules.fills and column.role != "target"
        if will_fill or column.fills_gaps:
            return np.zeros(len(values), bool)
        gaps = column.gaps(values)
        if self.drops_gaps or not gaps.any():
            return gaps
        cells = chunk[self.names[column.name]]
        row = gaps.argmax()
        problem = "is a missing value" if self.rules else "is a missing value, and the training data has no fill for it"
        if any(is_total(str(other.array[row])) for other in chunk.values()):
            problem += ", in what seems to be a row of totals"
        remedies = {"missing": "missing='drop' to leave such rows out"}
        if column.role != "target":
            remedies["missing"] += ", or missing='mean' to fill them" if self.rules else ", or a number to fill them"
        if isinstance(column, Category) and cells.array[row].as_py():
            remedies["categorical"] = f"categorical=[{column.name!r}] if it is a category"
        remedies["skip"] = cells.table.skipping(cells.places[row])
        cells.refuse(gaps, f"{problem}. Fill it in, or take the row out.", **remedies)
        return gaps

    def _for_totals(
        self, values: Mapping[str, Values], labels: list[pa.DictionaryArray]
    ) -> tuple[list[np.ndarray], list[pa.DictionaryArray]]:
        """The columns that can be added up, and those in which a row may be labelled as their sum."""
        numbers = []
        for name, column in self.description.columns.items():
            own = values[name]
            if isinstance(own, pa.DictionaryArray):
                labels = [*labels, own]
            elif isinstance(column, Number) and not isinstance(column, Date) and own.ndim == 1:
                numbers.append(own if own.dtype.kind == "f" else np.where(column.gaps(own), np.nan, own))
        return numbers, labels


def _for_training(
    table: Table, target: Target, dropped: list[str], options: TableOptions, decimal: str | None
) -> Parser:
    rules = Rules(
        missing=options.get("missing"),
        max_categories=options.get("max_categories"),
        dtype=options.get("dtype", "float32"),
        max_terms=options.get("max_terms"),
    )
    text = {table.require(name, "text") for name in listed(options.get("text"))}
    categorical = {table.require(name, "categorical") for name in listed(options.get("categorical"))}
    formats = {table.require(str(name), "dates"): form for name, form in options.get("dates", {}).items()}
    if both := categorical.intersection(formats):
        raise ValueError(f"Column {min(both)!r} is named in both categorical= and dates=. Choose one.")
    if both := text.intersection([*categorical, *formats]):
        raise ValueError(f"Column {min(both)!r} is named in text=, and in categorical= or dates=. Choose one.")
    roles = _roles(table, target, dropped, listed(options.get("separate")), {*categorical, *text, *formats})
    if others := [name for name in text if roles.get(name, "input") != "input"]:
        raise ValueError(f"text= names {min(others)!r}, but free text can only be an input, not a target or separate.")
    inputs = {name for name, role in roles.items() if role == "input" and name not in formats}
    may_be_text = inputs - categorical if rules.max_terms else set()
    # Only among the inputs: labels and ids that are integers stay as they are.
    categorical |= inputs.intersection(table.categorical)
    targets = [name for name, role in roles.items() if role == "target"]
    label = targets[0] if isinstance(target, str | int) else None
    if not targets and (rules.fills or len(table.names) == 1):
        table.empty_rows = "inner"

    declared = {*categorical, *text, *formats}
    may_be_numbers = [name for name in roles if name not in declared]
    notation = notation_of(table, may_be_numbers, decimal, None)
    columns, precise = survey(notation, roles, label, categorical, formats, rules, text=text, may_be_text=may_be_text)
    notes: Schema = {"dropped": dropped}
    if rules.fills:
        notes["missing"] = rules.missing if isinstance(rules.missing, str) else float(rules.missing or 0)
    if notation.is_notable:
        notes["notation"] = {"delimiter": table.delimiter, "decimal": notation.decimal}
    return Parser(
        notation,
        Description(columns, label or targets or None, rules.dtype, notes),
        names={name: name for name in columns},
        rules=rules,
        drops_gaps=rules.missing == "drop",
        checks_totals=options.get("totals") != "keep",
        precise=precise,
    )


def _roles(table: Table, target: Target, dropped: list[str], separate: list[str], named: set[str]) -> dict[str, Role]:
    """The columns to read. Row names are among them only if an option has `named` them."""
    targets = [table.require(name, "target") for name in listed(target)]
    separate = [table.require(name, "separate") for name in separate]
    special = Counter([*targets, *separate, *dropped])
    if twice := [name for name, count in special.items() if count > 1]:
        raise ValueError(f"Column {twice[0]!r} is named more than once in target=, separate= and drop=.")
    passed_over = {*table.unnamed, *table.row_names} - named
    inputs = [name for name in table.names if name not in special and name not in passed_over]
    if clash := [name for name in separate if (name == "x" and inputs) or (name == "y" and targets)]:
        raise ValueError(f"separate= would make a second field named {clash[0]!r}. Rename the column.")
    if not inputs and not separate:
        raise TableError(f"{table.label} has no column left for the inputs. Its columns are {brief(table.names)}.")
    roles: dict[str, Role] = dict.fromkeys(inputs, "input")
    roles |= dict.fromkeys(separate, "separate")
    roles |= dict.fromkeys(targets, "target")
    return roles


def _by_schema(
    table: Table, target: Target, dropped: list[str], options: TableOptions, decimal: str | None, like: Schema
) -> Parser:
    _check_like(like, options)
    description = Description.from_schema(like)
    names = _match(table, description, target, dropped)
    formats = {table.require(str(name), "dates"): form for name, form in options.get("dates", {}).items()}
    columns = []
    for name, own in names.items():
        column = description.columns[name].filled_by(options.get("missing"))
        if own in formats and not isinstance(column, Date):
            raise ValueError(f"dates= names the column {own!r}, which held no dates in the training data.")
        columns.append(replace(column, format=formats[own], order=None) if own in formats else column)  # type: ignore[call-arg]
    parser = parser_for(table, description.with_columns(columns), names, decimal)
    parser.drops_gaps = options.get("missing") == "drop"
    parser.takes_unknown = options.get("unknown") == "ignore"
    # Rows to predict are each their own, and a "Total" that the training data had is a category.
    has_target = any(column.role == "target" for column in columns)
    known = [word for column in columns if isinstance(column, Category) for word in column.categories or ()]
    parser.checks_totals = has_target and options.get("totals") != "keep" and not any(map(is_total, known))
    return parser


def parser_for(table: Table, description: Description, names: Mapping[str, str], decimal: str | None = None) -> Parser:
    """The parser of a table by columns that are fitted already. `names` has the table's own name for each."""
    columns = list(description.columns.values())
    choose_rows(table, description)
    numeric = [names[column.name] for column in columns if not isinstance(column, Category | Text | Date)]
    return Parser(notation_of(table, numeric, decimal, description.notes.get("notation", {})), description, names)


def choose_rows(table: Table, description: Description) -> None:
    """Tell the table which of its rows are examples, for columns that are fitted already."""
    columns = description.columns.values()
    if not description.with_role("target"):
        # Leaving out a row would shift every later prediction. Only at the end can one go unnoticed and do no harm.
        table.empty_rows = "all" if all(column.fills_gaps for column in columns) else "inner"
    # A row that has the header's names is an example if the training data had those as categories.
    table.skips_headers = not all(isinstance(one, Category) and one.name in (one.categories or ()) for one in columns)


def _check_like(schema: Schema, options: TableOptions) -> None:
    if "columns" not in schema:
        raise ValueError("like= must come from a table, but its schema names no columns.")
    if given := [name for name in SETTLED_BY_LIKE if name in options]:
        raise ValueError(f"like= already settles {given[0]}=. Leave it out.")
    trained = upgraded(schema).get("missing")
    if options.get("missing") == "mean" and trained is None:
        raise ValueError("missing='mean' needs the training data's means. Read that with missing='mean' too.")
    if options.get("missing") == "flag" and trained != "flag":
        raise ValueError("missing='flag' adds columns that the training data lacks. Read that with missing='flag' too.")


def _match(table: Table, description: Description, target: Target, dropped: list[str]) -> dict[str, str]:
    """The table's own name for each column. The targets may be absent, as they are at prediction."""
    targets = listed(description.target)
    found = {name: table.require(name, "like") for name in description.columns if name not in targets}
    if target is not None:
        if len(listed(target)) != len(targets):
            raise ValueError(f"target= names {listed(target)}, but the training data's targets were {targets}.")
        found |= {ours: table.require(name, "target") for ours, name in zip(targets, listed(target), strict=True)}
    elif any(table.find(name) not in (None, *dropped) for name in targets):
        found |= {name: table.require(name, "like") for name in targets}
    known = {*found.values(), *dropped, *table.unnamed, *table.row_names}
    known.update(filter(None, map(table.find, description.notes["dropped"])))
    if extra := [name for name in table.names if name not in known]:
        raise TableError(
            f"{table.label} has columns that the training data lacks. Take them out.", drop=f"drop={extra}"
        )
    return found


def _check_unnamed(table: Table, accounted_for: set[str]) -> None:
    """A column with no name is a margin, or holds row names. Anything else in one would be lost in silence."""
    unnamed = [name for name in table.unnamed if name not in accounted_for and name not in table.row_names]
    for chunk in table.chunks(unnamed) if unnamed else ():
        for name, cells in chunk.items():
            problem = "is in a column with no name. Name it in the header."
            cells.refuse(matches(stripped(cells.array), "."), problem, drop=f"drop=[{name!r}]")
