"""The options that every reader of tables takes. This module needs no pyarrow, so `Dataset` can import it."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Literal, TypedDict

from framework._support.arguments import count
from framework.datasets.schema import Like, schema_of

Target = str | Sequence[str] | None

_CHOICES = {"unknown": ("error", "ignore"), "totals": ("error", "keep"), "dtype": ("float32", "float64")}
# A table that is read with like= gets these from the schema.
SETTLED_BY_LIKE = ("categorical", "text", "separate", "dtype", "max_categories", "max_terms")


class TableOptions(TypedDict, total=False):
    """`Dataset.from_csv` describes each."""

    like: Like
    categorical: Sequence[str]
    text: Sequence[str]
    drop: Sequence[str]
    separate: Sequence[str]
    dates: Mapping[str, str]
    skip: Sequence[int]
    missing: float | Literal["mean", "flag", "drop"] | None
    unknown: Literal["error", "ignore"]
    max_categories: int
    max_terms: int
    totals: Literal["error", "keep"]
    dtype: Literal["float32", "float64"]
    mem_size: float | None


def check_options(options: TableOptions) -> None:
    known = list(TableOptions.__annotations__)
    if strange := [name for name in options if name not in known]:
        raise TypeError(f"There is no option {strange[0]!r}. Tables take: {', '.join(known)}.")
    missing = options.get("missing")
    if missing not in (None, "mean", "flag", "drop") and not (isinstance(missing, Real) and math.isfinite(missing)):
        raise ValueError(f"missing is a number, 'mean', 'flag' or 'drop', not {missing!r}.")
    count(options.get("max_categories", 1), "max_categories")
    count(options.get("max_terms", 1), "max_terms")
    dates = options.get("dates", {})
    skip = options.get("skip", ())
    if not (isinstance(dates, Mapping) and all(isinstance(form, str) and "%" in form for form in dates.values())):
        raise ValueError(f"dates gives columns their formats, as in {{'day': '%d/%m/%Y'}}, not {dates!r}.")
    if not (isinstance(skip, Collection) and all(isinstance(place, Integral) and place >= 0 for place in skip)):
        raise ValueError(f"skip is a list of line or row numbers, as errors give them, not {skip!r}.")
    for name, choices in _CHOICES.items():
        if options.get(name, choices[0]) not in choices:
            raise ValueError(f"{name} is {' or '.join(map(repr, choices))}, not {options.get(name)!r}.")


def listed(names: Target) -> list[str]:
    """No name, one name or several, as a list. A frame's columns may be named by integers."""
    if isinstance(names, str | int):
        return [str(names)]
    return [] if names is None else [str(name) for name in names]


def expected_names(target: Target, options: TableOptions) -> list[str]:
    """Names that the header should have, by which it can be told from a title."""
    schema = schema_of(options.get("like")) or {}
    return [*listed(target), *schema.get("columns", ()), *listed(schema.get("target"))]
