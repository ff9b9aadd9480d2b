"""Turning a table into the fields "x" and "y" by a schema, which is learned first if none is given."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypedDict

import numpy as np

from framework.datasets.schema import Schema, schema_of
from framework.datasets.spool import Spool
from framework.datasets.tables import cells
from framework.datasets.tables.survey import survey, target_names
from framework.datasets.tables.table import Chunk, Table

Target = str | Sequence[str] | None


class TableOptions(TypedDict, total=False):
    """The options that every reader of tables takes. `Dataset.from_csv` describes them."""

    like: Any
    categorical: Sequence[str]
    drop: Sequence[str]
    separate: Sequence[str]
    missing: float | Literal["mean", "drop"] | None
    unknown: Literal["error", "ignore"]
    dtype: Literal["float32", "float64"]
    mem_size: float | None


def expected_names(target: Target, options: TableOptions) -> list[str]:
    """Names that the header should have, by which it can be told from a title."""
    schema = schema_of(options.get("like")) or {}
    return [*_listed(target), *schema.get("columns", ()), *_listed(schema.get("target"))]


def encode_table(table: Table, target: Target, options: TableOptions) -> tuple[dict[str, np.ndarray], Schema]:
    _check_options(options)
    schema, missing = schema_of(options.get("like")), options.get("missing")
    dropped = [_find(table, name, "drop") for name in _listed(options.get("drop"))]
    _check_unnamed(table, dropped)
    if schema is None:
        categorical = [_find(table, name, "categorical") for name in _listed(options.get("categorical"))]
        decimal = cells.detect_decimal(table, [name for name in table.names if name not in dropped + categorical])
        schema = survey(table, _plan(table, target, dropped, options), categorical, missing, decimal)
        found = _match(table, schema, target, dropped)
    else:
        _check_like(schema, options)
        found = _match(table, schema, target, dropped)
        decimal = cells.detect_decimal(table, [found[name] for name in found if _categories(schema, name) is None])
    encoder = _Encoder(table, schema, found, decimal, missing, options.get("unknown", "error"))
    with ExitStack() as stack:
        spools: dict[str, Spool] = {}
        for chunk in table.chunks(list(found.values())):
            fields = encoder.encode(chunk)
            spools = spools or {name: stack.enter_context(Spool(options.get("mem_size"))) for name in fields}
            for name, values in fields.items():
                spools[name].write(values.tobytes())
        if not encoder.rows:
            raise ValueError(f"The dataset is empty: {table.label} has no {'complete ' * bool(spools)}rows.")
        return {n: spools[n].array(a.dtype, (encoder.rows, *a.shape[1:])) for n, a in fields.items()}, schema


def _listed(names: Any) -> list[str]:
    return [] if names is None else [str(names)] if isinstance(names, str | int) else [str(name) for name in names]


def _check_options(options: TableOptions) -> None:
    if strange := set(options) - set(TableOptions.__annotations__):
        raise TypeError(
            f"There is no option {strange.pop()!r}. Tables take: {', '.join(TableOptions.__annotations__)}."
        )
    missing = options.get("missing")
    if missing not in (None, "mean", "drop") and not (isinstance(missing, Real) and math.isfinite(missing)):
        raise ValueError(f"missing is a number, 'mean' or 'drop', not {missing!r}.")
    for name, choices in (("unknown", ("error", "ignore")), ("dtype", ("float32", "float64"))):
        if options.get(name, choices[0]) not in choices:
            raise ValueError(f"{name} is {choices[0]!r} or {choices[1]!r}, not {options.get(name)!r}.")


def _check_like(schema: Schema, options: TableOptions) -> None:
    if "columns" not in schema:
        raise ValueError("like= must come from a table, but its schema names no columns.")
    if given := [name for name in ("categorical", "separate", "dtype") if name in options]:
        raise ValueError(f"like= already settles {given[0]}=. Leave it out.")
    if options.get("missing") == "mean" and not schema["fill"]:
        raise ValueError("missing='mean' needs the training data's means. Read that with missing='mean' too.")


def _find(table: Table, name: str, option: str) -> str:
    if (found := table.find(name)) is None:
        raise ValueError(f"{table.label} has no column {name!r}, which {option}= names. Its columns are {table.names}.")
    return found


def _check_unnamed(table: Table, dropped: list[str]) -> None:
    """A column with no name is a margin if it is empty. If not, it is most often a row index and no feature."""
    if unnamed := [name for name in table.unnamed if name not in dropped]:
        for columns, places in table.chunks(unnamed):
            for name, text in columns.items():
                if (filled := cells.matches(text, ".")).any():
                    problem = f"the column has values but no name. Name it in the header, or pass drop=[{name!r}]."
                    raise table.error(places[filled.argmax()], name, problem)


def _plan(table: Table, target: Target, dropped: list[str], options: TableOptions) -> Schema:
    targets = [_find(table, name, "target") for name in _listed(target)]
    separate = [_find(table, name, "separate") for name in _listed(options.get("separate"))]
    special = [*targets, *separate, *dropped]
    if twice := [name for name in special if special.count(name) > 1]:
        raise ValueError(f"Column {twice[0]!r} is named more than once in target=, separate= and drop=.")
    columns = [name for name in table.names if name not in special and name not in table.unnamed]
    if clash := [name for name in separate if (name == "x" and columns) or (name == "y" and targets)]:
        raise ValueError(f"separate= would make a second field named {clash[0]!r}. Rename the column.")
    if not columns and not separate:
        raise ValueError(f"{table.label} has no column left for the inputs. Its columns are {table.names}.")
    return {
        "columns": columns,
        "target": targets[0] if isinstance(target, str | int) else targets or None,
        "separate": separate,
        "dropped": dropped,
        "dtype": options.get("dtype", "float32"),
    }


def _match(table: Table, schema: Schema, target: Target, dropped: list[str]) -> dict[str, str]:
    """The table's own name for each of the schema's columns. The targets may be absent, as they are at prediction."""
    found = {name: _find(table, name, "like") for name in [*schema["columns"], *schema["separate"]]}
    targets = target_names(schema)
    if target is not None:
        if len(_listed(target)) != len(targets):
            raise ValueError(f"target= names {_listed(target)}, but the training data's targets were {targets}.")
        found |= {ours: _find(table, name, "target") for ours, name in zip(targets, _listed(target), strict=True)}
    elif any(table.find(name) not in (None, *dropped) for name in targets):
        found |= {name: _find(table, name, "like") for name in targets}
    known = {*found.values(), *dropped, *table.unnamed, *map(table.find, schema["dropped"])}
    if extra := [name for name in table.names if name not in known]:
        raise ValueError(f"{table.label} has columns that the training data lacks. To ignore them, pass drop={extra}.")
    return found


def _categories(schema: Schema, name: str) -> list[str] | None:
    return schema.get("classes") if name == schema["target"] else schema["categories"].get(name)


@dataclass
class _Encoder:
    table: Table
    schema: Schema
    found: dict[str, str]
    decimal: str
    missing: float | str | None
    unknown: str
    rows: int = 0

    def encode(self, chunk: Chunk) -> dict[str, np.ndarray]:
        schema, targets = self.schema, target_names(self.schema)
        values, keep = {}, np.ones(len(chunk.places), bool)
        for name, own in self.found.items():
            read = self._numbers if _categories(schema, name) is None else self._codes
            values[name], gaps = read(name, cells.plain(chunk.columns[own]), chunk.places)
            if gaps.any() and self.missing != "drop":
                fill = "" if name in targets else ", or missing='mean' or a number when reading the training data"
                problem = f"is a missing value. Fill it in, or pass missing='drop' to leave such rows out{fill}."
                row = gaps.argmax()
                raise self.table.error(chunk.places[row], own, f"{chunk.columns[own][row].as_py()!r} {problem}")
            keep &= ~gaps
        self.rows += int(keep.sum())
        fields = {}
        if schema["columns"]:
            parts = [self._features(name, values[name][keep]) for name in schema["columns"]]
            fields["x"] = np.column_stack(parts).astype(schema["dtype"])
        fields |= {name: self._typed(name, values[name][keep]) for name in schema["separate"]}
        if targets and targets[0] in values:
            ys = [self._typed(name, values[name][keep]) for name in targets]
            whole = all(y.dtype.kind == "i" for y in ys)
            single = isinstance(schema["target"], str)
            fields["y"] = ys[0] if single else np.column_stack(ys).astype("int64" if whole else schema["dtype"])
        return fields

    def _features(self, name: str, values: np.ndarray) -> np.ndarray:
        categories = _categories(self.schema, name)
        return values.astype(self.schema["dtype"]) if categories is None else values[:, None] == range(len(categories))

    def _typed(self, name: str, values: np.ndarray) -> np.ndarray:
        whole = name in self.schema["integers"] or _categories(self.schema, name) is not None
        return values.astype("int64" if whole else self.schema["dtype"])

    def _numbers(self, name: str, column: Any, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and which are missing and not filled."""
        if name in self.schema["widths"] or cells.is_list(column):
            read = self._lists(name, column, places)
        elif cells.is_text(column) or cells.is_numeric(column.type):
            read = cells.as_numbers(column, self.decimal)
        else:
            raise self.table.error(places[0], self.found[name], f"the column holds {column.type}, not numbers.")
        values, gaps, dtype = read.values, read.missing, self.schema["dtype"]
        fill = self.missing if isinstance(self.missing, Real) else self.schema["fill"].get(name)
        if name in self.schema["integers"] and fill is not None and not float(fill).is_integer():
            fill = None
        if fill is not None and self.missing != "drop" and name not in target_names(self.schema):
            values, gaps = np.where(gaps if values.ndim == 1 else gaps[:, None], fill, values), np.zeros_like(gaps)
        fraction = (values != np.round(values)) | (abs(values) >= 2**53)
        for wrong, problem in [
            (read.invalid, "is not a finite number. Mend the cell or, if the decimal mark was misread, pass decimal=."),
            (abs(values) > np.finfo(dtype).max, f"is too large for {dtype}. Pass dtype='float64'."),
            (
                fraction & (name in self.schema["integers"]),
                "is not an integer, as all in the training data were. Write one of those with a decimal mark.",
            ),
        ]:
            if (rows := wrong.reshape(len(gaps), -1).any(axis=1) & ~gaps).any():
                row = rows.argmax()
                raise self.table.error(places[row], self.found[name], f"{column[row].as_py()!r} {problem}")
        return values, gaps

    def _lists(self, name: str, column: Any, places: np.ndarray) -> cells.Numbers:
        width, gaps = self.schema["widths"].get(name, 0), cells.flags(column.is_null())
        lengths = cells.flags(column.value_lengths().fill_null(width)) if cells.is_list(column) else -np.ones(len(gaps))
        if (wrong := (lengths != width) | (not width)).any():
            problem = f"the cell must hold {f'a list of {width} numbers' if width else 'a number'}, as the first did."
            raise self.table.error(places[wrong.argmax()], self.found[name], f"{problem} See Dataset.from_sequences.")
        values = np.full((len(column), width), np.nan)
        values[~gaps] = cells.as_numbers(column.flatten(), self.decimal).values.reshape(-1, width)
        return cells.Numbers(values, gaps, False)

    def _codes(self, name: str, column: Any, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's number among the categories (-1 for an ignored one), and which cells are missing."""
        categories = _categories(self.schema, name) or []
        known = {category: code for code, category in enumerate(categories)}
        # A frame's booleans come as "true", where a file may have said True or TRUE.
        known = {word.lower(): code for word, code in known.items() if word.lower() in ("true", "false")} | known
        coded = cells.as_text(column).dictionary_encode()
        words, positions = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        codes = np.array([known.get(cells.canonical(word), -1) for word in words], np.int64)
        blank = cells.says_missing(coded.dictionary) & (codes < 0)
        is_feature = name in self.schema["columns"]
        filled = is_feature and self.missing != "drop" and (self.missing is not None or bool(self.schema["fill"]))
        codes[blank] = known.get("", -1)
        gaps = (blank & (codes < 0) & (not filled))[positions]
        if (new := ((codes < 0) & ~blank)[positions]).any() and not (is_feature and self.unknown == "ignore"):
            remedy = ", or pass unknown='ignore' to give it none of them" if is_feature else ""
            shown = ", ".join(map(repr, categories[:20])) + ", ..." * (len(categories) > 20)
            problem = f"{words[positions[new.argmax()]]!r} is not among the training data's {shown}. Mend it{remedy}."
            raise self.table.error(places[new.argmax()], self.found[name], problem)
        return codes[positions], gaps
