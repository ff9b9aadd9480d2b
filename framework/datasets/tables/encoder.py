"""Turning a table into the fields "x" and "y" by a schema, which is learned first if none is given."""

import itertools
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from numbers import Real

import numpy as np

from framework.datasets.schema import Schema, brief, schema_of
from framework.datasets.sources.files import Spool, memory_budget
from framework.datasets.tables import cells, dates
from framework.datasets.tables.categories import Coder, note_lookalikes, note_unknown
from framework.datasets.tables.decimal_mark import Notation, detect_notation, note_doubtful_thousands
from framework.datasets.tables.options import TableOptions, Target, check_options, listed
from framework.datasets.tables.survey import survey
from framework.datasets.tables.table import Column, Table
from framework.datasets.tables.totals import Totals

# A schema without a version is from release 0.1.0. Under it a repeated header is a row, and 2.0 is not the category 2.
_VERSION = 2
_PIECE_NUMBERS = 1 << 18  # Of "x" at a time. One-hot columns make it far larger than the cells that it comes from.
_MOST_WARNINGS = 10

# The numbers or codes of some rows by column, and under None the gaps of the flagged columns.
_Values = dict[str | None, np.ndarray]


def encode_table(table: Table, target: Target, options: TableOptions) -> tuple[dict[str, np.ndarray], Schema]:
    """The table's fields, in memory or in temporary files, and the schema that says what their numbers mean."""
    check_options(options)
    like = schema_of(options.get("like"))
    table.skipped = [int(place) for place in options.get("skip", ())]
    table.skips_headers = like is None or "version" in like
    dropped = [table.require(name, "drop") for name in listed(options.get("drop"))]
    _check_unnamed(table, dropped)
    if like is None:
        schema, notation = _learn(table, target, dropped, options)
        found = _match(table, schema, target, dropped)
    else:
        _check_like(schema := like, options)
        found = _match(table, schema, target, dropped)
        numeric = [own for name, own in found.items() if _categories(schema, name) is None]
        notation = detect_notation(table, numeric, schema)
    encoder = _Encoder(table, schema, found, notation, options)
    fields = _collect(table, encoder.pieces(), options.get("mem_size"))
    encoder.note_doubts()
    notices = list(table.notices.values())
    if more := len(notices[_MOST_WARNINGS:]):
        notices[_MOST_WARNINGS:] = [f"{table.label}: {more} more warnings are not shown."]
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return fields, schema


def _learn(table: Table, target: Target, dropped: list[str], options: TableOptions) -> tuple[Schema, Notation]:
    """The schema of a training table, and its decimal mark."""
    plan = _plan(table, target, dropped, options)
    categorical = {table.require(name, "categorical") for name in listed(options.get("categorical"))}
    formats = {table.require(str(name), "dates"): form for name, form in options.get("dates", {}).items()}
    if both := categorical.intersection(formats):
        raise ValueError(f"Column {min(both)!r} is named in both categorical= and dates=. Choose one.")
    # Only among the inputs: labels and ids that are integers stay as they are.
    categorical |= {name for name in plan["columns"] if name in table.categorical and name not in formats}
    not_numbers = {*dropped, *categorical, *formats}
    notation = detect_notation(table, [name for name in table.names if name not in not_numbers], None)
    missing, max_categories = options.get("missing"), options.get("max_categories")
    schema = survey(table, plan, categorical, formats, missing, notation.decimal, max_categories)
    if notation.is_notable:
        schema["notation"] = {"delimiter": table.delimiter, "decimal": notation.decimal}
    return schema | {"version": _VERSION}, notation


def _collect(table: Table, pieces: Iterator[dict[str, np.ndarray]], mem_size: float | None) -> dict[str, np.ndarray]:
    """Each field's pieces joined: in memory up to `mem_size`, else in a temporary file."""
    budget = memory_budget(mem_size)
    with ExitStack() as stack:
        spools: dict[str, Spool] = {}
        for piece in pieces:
            spools = spools or {name: stack.enter_context(Spool(budget)) for name in piece}
            for name, values in piece.items():
                spools[name].write(values.tobytes())
        if not any(spool.tell() for spool in spools.values()):
            raise ValueError(f"The dataset is empty: {table.label} has no {'complete rows' if spools else 'rows'}.")
        return {name: spools[name].array(last.dtype, last.shape[1:]) for name, last in piece.items()}


def _check_like(schema: Schema, options: TableOptions) -> None:
    if "columns" not in schema:
        raise ValueError("like= must come from a table, but its schema names no columns.")
    if given := [name for name in ("categorical", "separate", "dates", "dtype", "max_categories") if name in options]:
        raise ValueError(f"like= already settles {given[0]}=. Leave it out.")
    if options.get("missing") == "mean" and not (schema["fill"] or "missing" in schema):
        raise ValueError("missing='mean' needs the training data's means. Read that with missing='mean' too.")
    if options.get("missing") == "flag" and "flagged" not in schema:
        raise ValueError("missing='flag' adds columns that the training data lacks. Read that with missing='flag' too.")


def _check_unnamed(table: Table, dropped: list[str]) -> None:
    """A column with no name is a margin if it is empty. If not, it is most often a row index and no feature."""
    if unnamed := [name for name in table.unnamed if name not in dropped]:
        for chunk in table.chunks(unnamed):
            for name, column in chunk.items():
                problem = f"is in a column with no name. Name it in the header, or pass drop=[{name!r}]."
                column.refuse(cells.matches(column.cells, "."), problem)


def _plan(table: Table, target: Target, dropped: list[str], options: TableOptions) -> Schema:
    """The part of the schema that the arguments settle: the role of each column."""
    targets = [table.require(name, "target") for name in listed(target)]
    separate = [table.require(name, "separate") for name in listed(options.get("separate"))]
    special = Counter([*targets, *separate, *dropped])
    if twice := [name for name, count in special.items() if count > 1]:
        raise ValueError(f"Column {twice[0]!r} is named more than once in target=, separate= and drop=.")
    columns = [name for name in table.names if name not in special and name not in table.unnamed]
    if clash := [name for name in separate if (name == "x" and columns) or (name == "y" and targets)]:
        raise ValueError(f"separate= would make a second field named {clash[0]!r}. Rename the column.")
    if not columns and not separate:
        raise ValueError(f"{table.label} has no column left for the inputs. Its columns are {brief(table.names)}.")
    target = targets[0] if isinstance(target, str | int) else targets or None
    dtype = options.get("dtype", "float32")
    return {"columns": columns, "target": target, "separate": separate, "dropped": dropped, "dtype": dtype}


def _match(table: Table, schema: Schema, target: Target, dropped: list[str]) -> dict[str, str]:
    """The table's own name for each of the schema's columns. The targets may be absent, as they are at prediction."""
    found = {name: table.require(name, "like") for name in [*schema["columns"], *schema["separate"]]}
    targets = listed(schema["target"])
    if target is not None:
        if len(listed(target)) != len(targets):
            raise ValueError(f"target= names {listed(target)}, but the training data's targets were {targets}.")
        found |= {ours: table.require(name, "target") for ours, name in zip(targets, listed(target), strict=True)}
    elif any(table.find(name) not in (None, *dropped) for name in targets):
        found |= {name: table.require(name, "like") for name in targets}
    known = {*found.values(), *dropped, *table.unnamed, *map(table.find, schema["dropped"])}
    if extra := [name for name in table.names if name not in known]:
        raise ValueError(f"{table.label} has columns that the training data lacks. To ignore them, pass drop={extra}.")
    return found


def _categories(schema: Schema, name: str) -> list[str] | None:
    return schema.get("classes") if name == schema["target"] else schema["categories"].get(name)


class _Encoder:
    """Turns a table into pieces of fields. `found` has the table's own name for each of the schema's columns."""

    def __init__(
        self, table: Table, schema: Schema, found: dict[str, str], notation: Notation, options: TableOptions
    ) -> None:
        self.table, self.schema, self.found = table, schema, found
        self.decimal, self.decimal_is_inferred = notation.decimal, notation.is_inferred
        self.missing, self.has_like = options.get("missing"), options.get("like") is not None
        self.inputs, self.targets = set(schema["columns"]), set(listed(schema["target"]))
        self.integers = set(schema["integers"])
        self.fills = self.missing != "drop" and (
            self.missing is not None or bool(schema["fill"]) or "missing" in schema
        )
        self.unknown, self.pooled = options.get("unknown", "error"), set(schema.get("pooled", ()))
        self.flagged = schema.get("flagged", [])
        self.coders = {
            name: Coder(categories, name in self.inputs, self._takes_unknown(name), "version" in schema)
            for name in found
            if (categories := _categories(schema, name)) is not None
        }
        self.totals = Totals(table)  # Under like= there is no survey to notice them.
        widths = [len(_categories(schema, name) or ()) or schema["widths"].get(name, 1) for name in schema["columns"]]
        self.starts = np.cumsum([0, *widths]).tolist()  # Of each column in "x", and then of the flags.

    def _takes_unknown(self, name: str) -> bool:
        return self.unknown != "error" or name in self.pooled

    def pieces(self) -> Iterator[dict[str, np.ndarray]]:
        for chunk in self.table.chunks(list(self.found.values())):
            if not (rows := len(next(iter(chunk.values())).cells)):
                continue
            values = self._values({name: chunk[own] for name, own in self.found.items()})
            # Each piece costs a little for each column, so it is never smaller than the chunk's own values.
            numbers = max(_PIECE_NUMBERS, sum(column.size for column in values.values()))
            step = max(numbers // max(self.starts[-1], 1), 1)
            for start in range(0, rows, step):
                yield self._fields({name: column[start : start + step] for name, column in values.items()})

    def note_doubts(self) -> None:
        """Once all is read: warn of the rows and cells whose meaning may have been mistaken."""
        table = self.table
        complete = {name: coder for name, coder in self.coders.items() if name not in self.pooled}
        (note_unknown if self.unknown == "warn" else note_lookalikes)(table, complete)
        self.totals.note_doubts()
        if table.first_empty_row and (self.fills or self.has_like or len(table.names) == 1):
            table.note(
                "empty row",
                f"line {table.first_empty_row} is empty, and was left out with any others like it, so later rows have "
                "moved up. If it is an example whose cells are all missing, write NA in one of them.",
            )
        for name, coder in self.coders.items():
            is_lost = self.missing == "drop" or len(coder.gap_spellings) > 1 or "" not in coder.codes
            if is_lost and (word := coder.word_taken_for_gap()):
                table.note(
                    f"gap {name}",
                    f"{word!r} in column {name!r} was taken for a missing value. If it is a category, pass "
                    f"categorical=[{name!r}] when reading the training data; if not, leave such cells empty.",
                )

    def _values(self, chunk: dict[str, Column]) -> _Values:
        """Each column's numbers or codes, for the rows that are kept."""
        values: _Values = {}
        empty, incomplete = {}, np.False_
        for name, column in chunk.items():
            if name in self.coders:
                values[name], gaps = self._codes(name, column)
            else:
                read = self._read(name, column)
                (values[name], gaps), empty[name] = self._numbers(name, column, read), read.missing
            if self.missing != "drop" and gaps.any():
                self._refuse_gaps(name, column, gaps)
            incomplete = incomplete | gaps
        if self.flagged:
            values[None] = np.column_stack([empty[name] for name in self.flagged])
        return {name: column[~incomplete] for name, column in values.items()}

    def _refuse_gaps(self, name: str, column: Column, gaps: np.ndarray) -> None:
        problem = "is a missing value. Fill it in, or pass missing='drop' to leave such rows out"
        if name not in self.targets:
            problem += ", or missing='mean' or a number when reading the training data"
        if name in self.coders and self.coders[name].word_taken_for_gap():
            problem += f". If it is a category, pass categorical=[{name!r}] when reading the training data"
        column.refuse(gaps, f"{problem}.")

    def _fields(self, values: _Values) -> dict[str, np.ndarray]:
        schema, targets = self.schema, listed(self.schema["target"])
        fields = {"x": self._inputs(values)} if schema["columns"] else {}
        fields |= {name: values[name] for name in schema["separate"]}
        if targets and targets[0] in values:
            y = np.column_stack([values[name] for name in targets])
            y = y.astype(schema["dtype"]) if y.dtype.kind == "f" else y
            fields["y"] = values[targets[0]] if isinstance(schema["target"], str) else y
        return fields

    def _inputs(self, values: _Values) -> np.ndarray:
        """The field "x", in which categories are one-hot."""
        rows = len(values[self.schema["columns"][0]])
        x = np.zeros((rows, self.starts[-1] + len(self.flagged)), self.schema["dtype"], order="F")
        for name, (start, stop) in zip(self.schema["columns"], itertools.pairwise(self.starts), strict=True):
            if name in self.coders:
                known = np.flatnonzero(values[name] >= 0)
                x[known, start + values[name][known]] = 1
            else:
                x[:, start:stop] = values[name].reshape(rows, stop - start)
        if self.flagged:
            x[:, self.starts[-1] :] = values[None]
        return x

    def _read(self, name: str, column: Column) -> cells.Numbers:
        if date := self.schema.get("dates", {}).get(name):
            read = dates.as_days(column, date["format"])
            read = cells.Numbers(read.values - date["origin"], read.missing, False)
        elif name in self.schema["widths"] or cells.is_list(column.cells):
            read = self._lists(name, column)
        elif cells.is_text(column.cells) or cells.is_numeric(column.cells.type):
            read = cells.as_numbers(column.cells, self.decimal)
            if self.decimal_is_inferred:
                note_doubtful_thousands(column, self.decimal)
            if self.has_like:
                self.totals.add_numbers(column, read.values)
        else:
            problem = f"the column holds {column.cells.type}, not numbers."
            raise column.table.error(column.places[0], column.name, problem)
        problem = "is not a finite number. Mend the cell or, if the decimal mark was misread, pass decimal=."
        column.refuse(read.invalid, problem)
        return read

    def _numbers(self, name: str, column: Column, read: cells.Numbers) -> tuple[np.ndarray, np.ndarray]:
        """The values in their final dtype, and which are missing and not filled."""
        values, gaps, dtype = read.values, read.missing, self.schema["dtype"]
        if (fill := self._fill(name)) is not None:
            values, gaps = np.where(np.isnan(values), fill, values), np.zeros_like(gaps)
        too_large = abs(values) > np.finfo(dtype).max
        column.refuse(cells.any_in_row(too_large), f"is too large for {dtype}. Pass dtype='float64'.")
        if name in self.integers:
            return self._integers(column, np.nan_to_num(values)), gaps
        return values.astype(dtype), gaps

    def _integers(self, column: Column, values: np.ndarray) -> np.ndarray:
        """Long integers are read again from their cells, since `values` has lost their last digits."""
        problem = "is not an integer, as all in the training data were. Write one of those with a decimal mark."
        column.refuse(cells.any_in_row(values != np.round(values)), problem)
        long = abs(values) >= cells.EXACT_IN_FLOAT64
        integers = np.where(long, 0, values).astype("int64")
        if long.any():
            rows = cells.any_in_row(long)
            written = column.cells.filter(rows)
            exact = cells.as_integers(written.flatten() if cells.is_list(written) else written, self.decimal)
            if exact is None:
                column.refuse(
                    rows, "or a later cell is too long for int64, or is a float that has lost its last digits."
                )
            integers[rows] = np.reshape(np.asarray(exact), integers[rows].shape)
        return integers

    def _fill(self, name: str) -> float | None:
        """The number that stands in for this column's missing cells, if any does."""
        fill = self.missing if isinstance(self.missing, Real) else self.schema["fill"].get(name)
        if fill is None or self.missing == "drop" or name in self.targets:
            return None
        fits = name not in self.integers or float(fill).is_integer()
        return float(fill) if fits else None

    def _lists(self, name: str, column: Column) -> cells.Numbers:
        width, gaps = self.schema["widths"].get(name, 0), np.asarray(column.cells.is_null())
        wrong = ~gaps if width else np.ones_like(gaps)
        if width and cells.is_list(column.cells):
            wrong = np.asarray(column.cells.value_lengths().fill_null(width)) != width
        wanted = f"a list of {width} numbers" if width else "a number"
        column.refuse(wrong, f"is not {wanted}, as the first cell was. See Dataset.from_sequences.")
        values = np.full((len(gaps), width), np.nan)
        if not gaps.all():
            values[~gaps] = cells.as_numbers(column.cells.flatten(), self.decimal).values.reshape(-1, width)
        return cells.Numbers(values, gaps, False)

    def _codes(self, name: str, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number among the categories (-1 for none), and which cells are missing and not filled."""
        coded = cells.as_text(column.cells).dictionary_encode()
        if self.has_like:
            self.totals.add_words(column, coded)
        codes, gaps = self.coders[name].encode(column, coded)
        return codes, gaps & (not (self.fills and name in self.inputs))
