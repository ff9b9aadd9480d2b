"""The store for data that fits on the device."""

from collections.abc import Generator
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as T
from numpy.typing import ArrayLike

from framework.datasets.sources.source import Batch, Field, Source, common_length, conform, field_of
from framework.datasets.stores.order import Epoch, Window
from framework.engine import Shared, Tensor, check_indices, place, read_all


class MemoryStore:
    """Holds every row on the device, in one shared variable for each field (`variables`). `Dataset.store` makes it.

    `store(rows)` gives the symbolic fields for a vector of row numbers or a slice.

    Args:
        source: Where the rows come from. They are read at once, unless they are on the device already.
        static: Shared variables that every batch gets whole.

    >>> from framework import Dataset, function
    >>> store, rows = Dataset(np.arange(10, 20)).store, T.lvector()
    >>> function([rows], store(rows)["x"])([3, 0])
    array([13, 10])
    """

    def __init__(self, source: Source, static: dict[str, Shared]) -> None:
        if not isinstance(source, MemoryFeed):
            variables = {
                name: pytensor.shared(
                    place(values, spare_rows=True), name=name, borrow=True, shape=(None, *values.shape[1:])
                )
                for name, values in source.read(np.arange(source.size)).items()
            }
            source = MemoryFeed(variables, source.size)
        self.feed, self.variables, self._static = source, source.variables, static

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "feed" not in state:  # A pickle of release 0.1.0.
            feed = MemoryFeed(state["variables"], state["_stored"], state["_index"])
            state = {"feed": feed, "variables": feed.variables, "_static": state["_static"]}
        vars(self).update(state)

    def __call__(self, rows: Tensor | slice) -> dict[str, Tensor]:
        if not isinstance(rows, slice):
            rows = check_indices(T.as_tensor(rows), self.feed.size, "row number")
        if self.feed.index is not None:
            rows = T.constant(self.feed.index)[rows]
        return {name: variable[rows] for name, variable in self.variables.items()} | self._static

    def replace(self, **arrays: ArrayLike) -> None:
        """Give fields or static arrays new values. Compiled functions see them at their next call.

        A split shares its parent's rows, so replacing them in one changes the other.

        Args:
            arrays: The new values by name, each of the shape that the old ones have.

        >>> from framework import Dataset
        >>> data = Dataset([0.5, 1.5], [0, 1])
        >>> data.store.replace(y=[1, 0])
        >>> data["y"]
        array([1, 0])
        """
        variables, checked = self.variables | self._static, {}
        for name, values in arrays.items():
            if name not in variables:
                raise KeyError(f"There is no field {name!r} to replace. The fields are: {', '.join(variables)}.")
            array = checked[name] = np.array(variables[name].get_value(borrow=True))
            rows = ... if name in self._static or self.feed.index is None else self.feed.index
            if np.shape(values) != (shape := array[rows].shape):
                raise ValueError(
                    f"Field {name!r} has shape {shape}, so {np.shape(values)} cannot replace it. "
                    "For data of another size, make a new Dataset."
                )
            array[rows] = conform(name, np.asarray(values)[None], Field(array.dtype.name, shape), "replace")[0]
        for name, array in checked.items():
            variables[name].set_value(place(array, spare_rows=name in self.variables), borrow=True)


class MemoryFeed(Source):
    """The `stored` rows of shared variables as they are now; with `index`, only those rows."""

    def __init__(self, variables: dict[str, Shared], stored: int, index: np.ndarray | None = None) -> None:
        self.variables, self.stored, self.index = variables, stored, index
        self.size = stored if index is None else len(index)
        self.fields = {name: field_of(name, variable.get_value(borrow=True)) for name, variable in variables.items()}

    def subset(self, rows: np.ndarray) -> "MemoryFeed":
        return MemoryFeed(self.variables, self.stored, self._locate(rows))

    def narrowed(self, name: str) -> Source:
        return MemoryFeed({name: self.variables[name]}, self.stored, self.index)

    def read(self, rows: np.ndarray) -> Batch:
        return {name: values[self._locate(rows)] for name, values in self._values().items()}

    def shuffling(self, batch_size: int) -> str:
        return "exact"

    def windows(self, epoch: Epoch) -> Generator[Window, None, None]:
        order = epoch.order(self.size)
        for rows, shared in epoch.batched(order(epoch.start * epoch.batch_size, self.size)):
            yield self.window(rows, shared)

    def window(self, rows: np.ndarray, shared: bool = False) -> Window:
        return Window(self._values(), self._locate(rows), rows, shared)

    def _locate(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.index is None else self.index[rows]

    def _values(self) -> Batch:
        read_all([*self.variables.values()])  # What set_value() put there goes to the device once, not at every call.
        values = {name: variable.get_value(borrow=True) for name, variable in self.variables.items()}
        # set_value() can change a length behind our back, and XLA would not notice rows that are gone.
        common_length({"the dataset": self.stored} | {name: len(array) for name, array in values.items()})
        return values
