"""What every kind of column does."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pyarrow as pa

from framework.datasets.tables.notation import Notation
from framework.datasets.tables.table import Cells

if TYPE_CHECKING:
    from framework.onnx import Builder, Value

Role = Literal["input", "target", "separate"]  # An input is part of "x". The others are fields of their own.
Values: TypeAlias = np.ndarray | pa.DictionaryArray  # What some cells of a column mean: numbers, or words.

NOT_STORED = {"is_stored": False}  # The metadata of a field that a column's entry in the schema leaves out.
_KINDS: dict[str, type["Column"]] = {}


class Rules(NamedTuple):
    """The options of a reader that decide what is fitted."""

    missing: float | str | None
    max_categories: int | None
    dtype: str
    max_terms: int | None = None

    @property
    def fills(self) -> bool:
        return self.missing not in (None, "drop")


@dataclass(frozen=True, kw_only=True)
class Column(ABC):
    """One column of a table: how its cells are parsed, what was fitted to it, and the features that it gives.

    A subclass is a frozen dataclass whose fields are plain JSON. `parse` may use only what the survey has set, and
    everything that depends on which rows are for training is set by `fitted`.
    """

    kind: ClassVar[str]  # Its name in a schema.
    name: str = dataclasses.field(metadata=NOT_STORED)
    role: Role = dataclasses.field(metadata=NOT_STORED)

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

    def to_json(self) -> dict[str, Any]:
        """The kind, the width, and the fields that differ from their defaults."""
        entry = {"kind": self.kind, "width": self.width}
        for field in dataclasses.fields(self):
            if field.metadata.get("is_stored", True) and getattr(self, field.name) != field.default:
                entry[field.name] = getattr(self, field.name)
        return entry

    # From cells to values

    @abstractmethod
    def parse(self, cells: Cells, notation: Notation) -> Values:
        """What the cells mean. One that cannot be read is refused, but a gap is not."""

    @abstractmethod
    def gaps(self, values: Values) -> np.ndarray:
        """Which values are missing."""

    def compact(self, values: Values) -> Values:
        """The values in as little memory as gives the same features."""
        return values

    def check(self, cells: Cells, values: Values, *, takes_unknown: bool) -> None:  # noqa: B027
        """Refuse the values, other than gaps, that the fitted column has no features for."""

    # Fitting

    @abstractmethod
    def summarise(self, values: Values, weights: np.ndarray) -> Any:
        """What `fitted` needs to know of some training rows. They come in pieces, so as to fit in memory."""

    @abstractmethod
    def fitted(self, summaries: Sequence[Any], rules: Rules) -> Self:
        """The column fitted afresh to the rows that these summaries are of."""

    @abstractmethod
    def filled_by(self, missing: float | str | None) -> Self:
        """The column as a later table's option `missing` changes it."""

    # From values to features

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of features."""

    @property
    @abstractmethod
    def fills_gaps(self) -> bool:
        """Whether a gap has features, and so is no error."""

    @property
    def has_flag(self) -> bool:
        """Whether the end of "x" has a further feature that is 1 for a gap."""
        return False

    @abstractmethod
    def write_features(self, values: Values, out: np.ndarray) -> None:
        """Fill `out`, which is this column's part of "x": zeros of the shape (rows, width)."""

    @abstractmethod
    def as_field(self, values: Values) -> np.ndarray:
        """The values as a target or a separate field."""

    # The same in an ONNX file

    @property
    @abstractmethod
    def onnx_unit(self) -> str:
        """What the file's input holds, in words."""

    @abstractmethod
    def to_onnx(self, builder: "Builder") -> tuple["Value", "Value"]:
        """Declare an input. Returns what `write_features` or, by the role, `as_field` gives, and what `gaps` gives."""

    @abstractmethod
    def onnx_input(self, values: Values) -> np.ndarray:
        """The values as the file takes them."""

    @abstractmethod
    def made_up(self, rows: int, rng: np.random.Generator) -> Values:
        """Values that the column takes, with which to check a file."""


def from_json(name: str, role: Role, entry: dict[str, Any]) -> Column:
    """The column that `to_json` described."""
    fields = {key: value for key, value in entry.items() if key not in ("kind", "width")}
    if entry["kind"] not in _KINDS:
        raise ValueError(
            f"Column {name!r} is of the kind {entry['kind']!r}, which is newer than this release. Upgrade."
        )
    return _KINDS[entry["kind"]](name=name, role=role, **fields)
