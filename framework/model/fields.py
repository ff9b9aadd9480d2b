"""Filling a function's arguments from a dataset's fields, by name."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.engine import Tensor


def wanted(function: Callable[..., Any], fields: Collection[str], *, skip: int = 0) -> list[str]:
    """The fields that `function` names, after its first `skip` arguments. One without a default must exist."""
    names: list[str] = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            names += [] if skip else [name for name in fields if name not in names]
        elif parameter.name in fields:
            names.append(parameter.name)
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            title = getattr(function, "__qualname__", type(function).__name__)
            raise ValueError(
                f"{title} needs {parameter.name!r}, but the data has only the fields {', '.join(map(repr, fields))}. "
                f"Rename the argument, or add the field, as in Dataset({{{parameter.name!r}: ...}})."
            )
    return names


def named_by(function: Callable[..., Any], fields: Collection[str]) -> list[str]:
    """The fields that `function` can take, whatever else it needs."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return [name for name in fields if takes_all or name in parameters]


def chosen(function: Callable[..., Any], fields: Mapping[str, Any], *, skip: int = 0) -> dict[str, Any]:
    return {name: fields[name] for name in wanted(function, fields, skip=skip)}


def symbolic(name: str | None, dtype: Any, row_shape: tuple[int | None, ...]) -> Tensor:
    """A batch of any number of such rows."""
    return T.tensor(name, dtype=np.dtype(dtype).name, shape=(None, *row_shape))


class _DenseRows:
    """A SciPy sparse matrix, made dense a batch at a time."""

    def __init__(self, matrix: Any) -> None:
        self._matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._matrix[rows].toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def as_rows(value: Any, name: str) -> Any:
    """`value` as something with a shape, a dtype and rows. An array on disk stays there."""
    if hasattr(value, "tocsr"):
        value = _DenseRows(value.tocsr())
    if not (isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "shape")) or hasattr(value, "iloc"):
        try:
            value = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"The rows of {name} differ in length: pad them and pass a mask. ({error})") from None
    if value.dtype.kind not in "biufc":
        raise TypeError(f"{name} holds {value.dtype}, not numbers. Read tables with Dataset.from_csv or from_frame.")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries, which would be read as numbers. Fill them first.")
    return value


def symbolic_batch(types: Mapping[str, Any]) -> dict[str, Tensor]:
    """A variable for each field, from its dtype and the shape of its rows."""
    return {name: symbolic(name, *field) for name, field in types.items()}
