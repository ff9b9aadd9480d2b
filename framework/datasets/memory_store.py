"""The store for data that fits on the device."""

import copy
from collections.abc import Generator
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T

from framework.datasets.columns import Columns
from framework.datasets.order import Window, batched, exact_order
from framework.datasets.source import Field, Source, Subset, common_length, conform
from framework.engine.ops.checks import check_indices
from framework.engine.run.memory import place, read
from framework.engine.types import Shared, Tensor


class MemoryStore:
    """Holds every row on the device, in one shared variable for each field (`variables`).

    `store(rows)` gives the symbolic fields for a vector of row numbers or a slice.
    """

    def __init__(self, source: Source, static: dict[str, Shared]) -> None:
        self._size, self._static = source.size, static
        self._index: np.ndarray | None = None
        self._stored = source.size
        self.variables: dict[str, Shared] = {
            name: pytensor.shared(place(values), name=name, borrow=True, shape=(None, *values.shape[1:]))
            for name, values in source.read(np.arange(source.size)).items()
        }

    def __call__(self, rows: Tensor | slice) -> dict[str, Tensor]:
        if not isinstance(rows, slice):
            rows = check_indices(T.as_tensor(rows), self._size, "row number")
        if self._index is not None:
            rows = T.constant(self._index)[rows]
        return {name: variable[rows] for name, variable in self.variables.items()} | self._static

    def replace(self, **arrays: Any) -> None:
        """Give fields or static arrays new values of the same shape. Compiled functions see them at their next call.

        A split shares its parent's rows, so replacing them in one changes the other.
        """
        checked = {name: self._replacement(name, values) for name, values in arrays.items()}
        for name, values in checked.items():
            (self.variables | self._static)[name].set_value(place(values), borrow=True)

    def _replacement(self, name: str, values: Any) -> np.ndarray:
        variables = self.variables | self._static
        if name not in variables:
            raise KeyError(f"There is no field {name!r} to replace. The fields are: {', '.join(variables)}.")
        old = variables[name].get_value(borrow=True)
        index = None if name in self._static else self._index
        shape = old.shape if index is None else (len(index), *old.shape[1:])
        if np.shape(values) != shape:
            raise ValueError(
                f"Field {name!r} has shape {shape}, so {np.shape(values)} cannot replace it. "
                "For data of another size, make a new Dataset."
            )
        new = np.array(old)
        new[... if index is None else index] = conform(name, [values], Field(old.dtype.name, shape), "replace")[0]
        return new

    def _view(self, index: np.ndarray) -> "MemoryStore":
        view = copy.copy(self)
        view._index, view._size = self._locate(index), len(index)
        return view

    def _locate(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._index is None else self._index[rows]

    def _values(self) -> dict[str, np.ndarray]:
        for variable in self.variables.values():
            read(variable)  # What set_value() put there goes to the device once, not at every call.
        values = {name: variable.get_value(borrow=True) for name, variable in self.variables.items()}
        # set_value() can change a length behind our back, and XLA would not notice rows that are gone.
        common_length({"the dataset": self._stored} | {name: len(array) for name, array in values.items()})
        return values

    def _as_source(self) -> Source:
        stored = Columns(self._values())
        return stored if self._index is None else Subset(stored, self._index)

    def _shuffling(self, batch_size: int) -> str:
        return "exact"

    def _windows(
        self, batch_size: int, seed: int | None, epoch: int, start: int, share: tuple[int, int]
    ) -> Generator[Window, None, None]:
        order = exact_order(self._size, seed, epoch)(start * batch_size, self._size)
        for rows, shared in batched(order, batch_size, share):
            yield Window(self._values(), self._locate(rows), rows, shared)
