"""Telling the frames and series of pandas, Polars, Arrow and their kin from other values."""

from typing import Any

import numpy as np

# Most inputs are of these types. They are answered without narwhals, which takes a while to import.
_PLAIN = (np.ndarray, list, tuple, dict, str, int, float, type(None))


class OwnFrame:
    """The base of the library's own table in memory, which whatever knows its columns takes as it takes a frame."""


def is_frame(value: object) -> bool:
    """Whether `value` is a table in memory: a frame of pandas, Polars or Arrow, or anything with Arrow's interface.

    Args:
        value: Any object.

    >>> import pandas as pd
    >>> is_frame(pd.DataFrame({"a": [1]})), is_frame(pd.Series([1])), is_frame([[1]])
    (True, False, False)
    """
    if isinstance(value, _PLAIN):
        return False
    from narwhals import dependencies

    if isinstance(value, OwnFrame) or dependencies.is_into_dataframe(value) or dependencies.is_polars_lazyframe(value):
        return True
    return hasattr(type(value), "__arrow_c_stream__") and not is_series(value)


def is_series(value: object) -> bool:
    """Whether `value` is one column of a frame."""
    if isinstance(value, _PLAIN):
        return False
    from narwhals import dependencies

    return dependencies.is_into_series(value)


def column_names(value: object) -> list[str] | None:
    """The names of a frame's columns. None for any other value, and for columns that are merely numbered."""
    if not is_frame(value):
        return None
    names = _wrapped(value).columns
    return [str(name) for name in names] if all(isinstance(name, str) for name in names) else None


def with_columns(frame: object, names: list[str]) -> Any:
    """A frame with only these columns, in this order."""
    return _wrapped(frame).select(names).to_native()


def _wrapped(frame: Any) -> Any:
    """A frame under narwhals' interface."""
    import narwhals

    wrapped = narwhals.from_native(frame, pass_through=True)
    if isinstance(wrapped, narwhals.LazyFrame):
        return wrapped.collect()
    return wrapped if isinstance(wrapped, narwhals.DataFrame) else narwhals.from_arrow(frame, backend="pyarrow")
