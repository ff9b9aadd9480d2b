"""The description of a table's columns, which turns their values into fields. As JSON it is the table's schema."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from framework.datasets.schema import TABLE_VERSION, Schema, upgraded
from framework.datasets.tables import kinds
from framework.datasets.tables.kinds import Column, Role, Rules, Values
from framework.datasets.tables.options import listed

if TYPE_CHECKING:
    from framework.onnx import Builder, Value


@dataclass(frozen=True)
class Description:
    """The columns of a table that are read.

    Attributes:
        columns: By name. Those of one role are in the order of their features.
        target: The name of the column that is the field "y", or a list of those that make it up.
        dtype: That of "x".
        notes: The rest of the schema: what only a reader of further tables needs.
    """

    columns: dict[str, Column]
    target: str | list[str] | None
    dtype: str
    notes: dict[str, Any]

    @classmethod
    def from_schema(cls, schema: Schema) -> "Description":
        schema = upgraded(schema)
        target = schema["target"]
        roles: dict[str, Role] = dict.fromkeys(schema["columns"], "input")
        roles |= dict.fromkeys(schema["separate"], "separate")
        roles |= dict.fromkeys(listed(target), "target")
        columns = {}
        for name, role in roles.items():
            categories = schema.get("classes") if name == target else schema["categories"].get(name)
            entry = schema["kinds"][name]
            has_categories = entry["kind"] == kinds.Category.kind
            columns[name] = kinds.from_json(name, role, entry | {"categories": categories} if has_categories else entry)
        notes: Schema = {key: schema[key] for key in ("dropped", "missing", "notation") if key in schema}
        return cls(columns, target, schema["dtype"], notes)

    def to_schema(self) -> Schema:
        """Categories and classes stand at the top level, where users look them up."""
        entries = {name: column.to_json() for name, column in self.columns.items()}
        categories = {name: entry.pop("categories") for name, entry in entries.items() if "categories" in entry}
        schema = {
            "version": TABLE_VERSION,
            "columns": [column.name for column in self.with_role("input")],
            "separate": [column.name for column in self.with_role("separate")],
            "target": self.target,
            "dtype": self.dtype,
            "kinds": entries,
            "categories": categories,
        }
        if isinstance(self.target, str) and self.target in categories:
            schema["classes"] = categories.pop(self.target)
        return schema | self.notes

    def with_role(self, role: Role) -> list[Column]:
        return [column for column in self.columns.values() if column.role == role]

    @cached_property
    def columns_by_field(self) -> dict[str, list[Column]]:
        fields = {"x": self.with_role("input")} if self.with_role("input") else {}
        fields |= {column.name: [column] for column in self.with_role("separate")}
        return fields | {"y": self.with_role("target")} if self.with_role("target") else fields

    def for_fields(self, fields: Collection[str]) -> "Description":
        """The description of only the columns that make up these fields."""
        kept = [column for name, own in self.columns_by_field.items() if name in fields for column in own]
        return self.with_columns(kept)

    def with_columns(self, columns: Iterable[Column]) -> "Description":
        return replace(self, columns={column.name: column for column in columns})

    def fitted(self, pieces: Iterable[tuple[Mapping[str, Values], np.ndarray]], rules: Rules) -> "Description":
        """The columns fitted afresh to the training rows, which come as pieces of values and their weights."""
        summaries: dict[str, list[Any]] = {name: [] for name in self.columns}
        for values, weights in pieces:
            for name, column in self.columns.items():
                summaries[name].append(column.summarise(values[name], weights))
        return self.with_columns(column.fitted(summaries[name], rules) for name, column in self.columns.items())

    def encode(self, values: Mapping[str, Values]) -> dict[str, np.ndarray]:
        """The fields of some rows, from the values of their columns."""
        fields = {}
        for name, columns in self.columns_by_field.items():
            if columns[0].role == "input":
                fields[name] = self._inputs(columns, values)
            elif columns[0].role == "target" and isinstance(self.target, list):
                fields[name] = np.column_stack([column.as_field(values[column.name]) for column in columns])
            else:
                fields[name] = columns[0].as_field(values[columns[0].name])
        return fields

    def _inputs(self, columns: list[Column], values: Mapping[str, Values]) -> np.ndarray:
        """The field "x": the features of each column in turn, and then the flags of gaps."""
        flagged = [column for column in columns if column.has_flag]
        rows = len(values[columns[0].name])
        x = np.zeros((rows, sum(column.width for column in columns) + len(flagged)), self.dtype)
        start = 0
        for column in columns:
            column.write_features(values[column.name], x[:, start : start + column.width])
            start += column.width
        for position, column in enumerate(flagged, start):
            x[:, position] = column.gaps(values[column.name])
        return x

    def to_onnx(self, builder: "Builder") -> dict[str, "Value"]:
        """Declare an input for each column, and make of them the fields that `encode` makes. There is no target."""
        features = []
        flags = []
        fields = {}
        for name, column in self.columns.items():
            value, is_gap = column.to_onnx(builder)
            if column.role == "input":
                features.append(value)
            else:
                fields[name] = value
            if column.has_flag:
                flags.append(is_gap.unsqueeze(1))
        if features:
            fields["x"] = builder.concatenate([part.astype(self.dtype) for part in features + flags], 1)
        return fields
