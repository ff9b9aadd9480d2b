"""Turning a table into the fields "x" and "y" by a schema, which is learned first if none is given."""

from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Real

import numpy as np

from framework.datasets.schema import Schema, brief, schema_of
from framework.datasets.sources.files import Spool
from framework.datasets.tables import cells
from framework.datasets.tables.options import TableOptions, Target, check_options, listed
from framework.datasets.tables.survey import survey
from framework.datasets.tables.table import Column, Table


def encode_table(table: Table, target: Target, options: TableOptions) -> tuple[dict[str, np.ndarray], Schema]:
    """The table's fields, in memory or in temporary files, and the schema that says what their numbers mean."""
    check_options(options)
    schema, missing = schema_of(options.get("like")), options.get("missing")
    dropped = [table.require(name, "drop") for name in listed(options.get("drop"))]
    _check_unnamed(table, dropped)
    if schema is None:
        categorical = [table.require(name, "categorical") for name in listed(options.get("categorical"))]
        decimal = cells.detect_decimal(table, [name for name in table.names if name not in dropped + categorical])
        schema = survey(table, _plan(table, target, dropped, options), categorical, missing, decimal)
        found = _match(table, schema, target, dropped)
    else:
        _check_like(schema, options)
        found = _match(table, schema, target, dropped)
        decimal = cells.detect_decimal(table, [found[name] for name in found if _categories(schema, name) is None])
    encoder = _Encoder(schema, decimal, missing, options.get("unknown") == "ignore")
    with ExitStack() as stack:
        spools: dict[str, Spool] = {}
        for chunk in table.chunks(list(found.values())):
            fields = encoder.encode({name: chunk[own] for name, own in found.items()})
            spools = spools or {name: stack.enter_context(Spool(options.get("mem_size"))) for name in fields}
            for name, values in fields.items():
                spools[name].write(values.tobytes())
        if not any(spool.tell() for spool in spools.values()):
            raise ValueError(f"The dataset is empty: {table.label} has no {'complete rows' if spools else 'rows'}.")
        return {name: spools[name].array(last.dtype, last.shape[1:]) for name, last in fields.items()}, schema


def _check_like(schema: Schema, options: TableOptions) -> None:
    if "columns" not in schema:
        raise ValueError("like= must come from a table, but its schema names no columns.")
    if given := [name for name in ("categorical", "separate", "dtype") if name in options]:
        raise ValueError(f"like= already settles {given[0]}=. Leave it out.")
    if options.get("missing") == "mean" and not schema["fill"]:
        raise ValueError("missing='mean' needs the training data's means. Read that with missing='mean' too.")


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
    special = [*targets, *separate, *dropped]
    if twice := [name for name in special if special.count(name) > 1]:
        raise ValueError(f"Column {twice[0]!r} is named more than once in target=, separate= and drop=.")
    columns = [name for name in table.names if name not in special and name not in table.unnamed]
    if clash := [name for name in separate if (name == "x" and columns) or (name == "y" and targets)]:
        raise ValueError(f"separate= would make a second field named {clash[0]!r}. Rename the column.")
    if not columns and not separate:
        raise ValueError(f"{table.label} has no column left for the inputs. Its columns are {table.names}.")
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


@dataclass
class _Encoder:
    """Turns chunks of columns, named as in the schema, into fields."""

    schema: Schema
    decimal: str
    missing: float | str | None
    ignore_unknown: bool

    def encode(self, chunk: dict[str, Column]) -> dict[str, np.ndarray]:
        schema, targets = self.schema, listed(self.schema["target"])
        values, incomplete = {}, np.False_
        for name, column in chunk.items():
            read = self._numbers if _categories(schema, name) is None else self._codes
            values[name], gaps = read(name, column)
            if self.missing != "drop":
                fill = "" if name in targets else ", or missing='mean' or a number when reading the training data"
                problem = f"is a missing value. Fill it in, or pass missing='drop' to leave such rows out{fill}."
                column.refuse(gaps, problem)
            incomplete = incomplete | gaps
        values = {name: self._typed(name, column[~incomplete]) for name, column in values.items()}
        fields = {}
        if schema["columns"]:
            fields["x"] = np.column_stack([values[name] for name in schema["columns"]]).astype(schema["dtype"])
        fields |= {name: values[name] for name in schema["separate"]}
        if targets and targets[0] in values:
            y = np.column_stack([values[name] for name in targets])
            y = y.astype(schema["dtype"]) if y.dtype.kind == "f" else y
            fields["y"] = values[targets[0]] if isinstance(schema["target"], str) else y
        return fields

    def _typed(self, name: str, values: np.ndarray) -> np.ndarray:
        """Numbers in their final dtype. Categories become one-hot in "x", and stay codes elsewhere."""
        categories = _categories(self.schema, name)
        if categories is None:
            return values.astype("int64" if name in self.schema["integers"] else self.schema["dtype"])
        return values[:, None] == range(len(categories)) if name in self.schema["columns"] else values

    def _numbers(self, name: str, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """The values, and which are missing and not filled."""
        if name in self.schema["widths"] or cells.is_list(column.cells):
            read = self._lists(name, column)
        elif cells.is_text(column.cells) or cells.is_numeric(column.cells.type):
            read = cells.as_numbers(column.cells, self.decimal)
        else:
            problem = f"the column holds {column.cells.type}, not numbers."
            raise column.table.error(column.places[0], column.name, problem)
        problem = "is not a finite number. Mend the cell or, if the decimal mark was misread, pass decimal=."
        column.refuse(read.invalid, problem)
        values, gaps, dtype = read.values, read.missing, self.schema["dtype"]
        if (fill := self._fill(name)) is not None:
            values, gaps = np.where(np.isnan(values), fill, values), np.zeros_like(gaps)
        too_large = abs(values) > np.finfo(dtype).max
        column.refuse(cells.any_in_row(too_large), f"is too large for {dtype}. Pass dtype='float64'.")
        if name in self.schema["integers"]:
            inexact = (values != np.round(values)) | (abs(values) >= 2**53)
            problem = "is not an integer, as all in the training data were. Write one of those with a decimal mark."
            column.refuse(cells.any_in_row(inexact) & ~gaps, problem)
        return values, gaps

    def _fill(self, name: str) -> float | None:
        """The number that stands in for this column's missing cells, if any does."""
        fill = self.missing if isinstance(self.missing, Real) else self.schema["fill"].get(name)
        if fill is None or self.missing == "drop" or name in listed(self.schema["target"]):
            return None
        fits = name not in self.schema["integers"] or float(fill).is_integer()
        return float(fill) if fits else None

    def _lists(self, name: str, column: Column) -> cells.Numbers:
        width, gaps = self.schema["widths"].get(name, 0), np.asarray(column.cells.is_null())
        wrong = np.ones_like(gaps)
        if width and cells.is_list(column.cells):
            wrong = np.asarray(column.cells.value_lengths().fill_null(width)) != width
        wanted = f"a list of {width} numbers" if width else "a number"
        column.refuse(wrong, f"is not {wanted}, as the first cell was. See Dataset.from_sequences.")
        values = np.full((len(gaps), width), np.nan)
        values[~gaps] = cells.as_numbers(column.cells.flatten(), self.decimal).values.reshape(-1, width)
        return cells.Numbers(values, gaps, False)

    def _codes(self, name: str, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number among the categories (-1 for an ignored one), and which cells are missing."""
        categories = _categories(self.schema, name) or []
        known = {category: code for code, category in enumerate(categories)}
        # A frame's booleans come as "true", where a file may have said True or TRUE.
        known = {word.lower(): code for word, code in known.items() if word.lower() in ("true", "false")} | known
        coded = cells.as_text(column.cells).dictionary_encode()
        positions = coded.indices.to_numpy()
        codes = np.array([known.get(cells.canonical(word), -1) for word in coded.dictionary.to_pylist()], np.int64)
        blank = cells.says_missing(coded.dictionary) & (codes < 0)
        is_input = name in self.schema["columns"]
        if not (is_input and self.ignore_unknown):
            remedy = ", or pass unknown='ignore' to give it none of them" if is_input else ""
            problem = f"is not among the training data's {brief(categories[:100])}. Mend it{remedy}."
            column.refuse(((codes < 0) & ~blank)[positions], problem)
        codes[blank] = known.get("", -1)
        filled = is_input and self.missing != "drop" and (self.missing is not None or bool(self.schema["fill"]))
        gaps = blank & (codes < 0) & (not filled)
        return codes[positions], gaps[positions]
