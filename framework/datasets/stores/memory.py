"""The store for data that fits on the device."""

import copy
from collections.abc import Generator
from typing import Any, Self

import numpy as np
import pytensor
import pytensor.tensor as T
from numpy.typing import ArrayLike

from framework.datasets.sources.columns import Columns
from framework.datasets.sources.source import Batch, Field, Source, Subset, common_length, conform, piece_rows
from framework.datasets.stores.order import Epoch, Window
from framework.engine import Room, Shared, Tensor, check_indices, place, read_all


class MemoryStore:
    """Holds every row on the device, in one shared variable for each field (`variables`). `Dataset.store` makes it.

    `store(rows)` gives the symbolic fields for a vector of row numbers or a slice.

    Args:
        source: Where the rows come from. They are read at once.
        static: Shared variables that every batch gets whole.

    >>> from framework import Dataset, function
    >>> store, rows = Dataset(np.arange(10, 20)).store, T.lvector()
    >>> function([rows], store(rows)["x"])([3, 0])
    array([13, 10])
    """

    def __init__(self, source: Source, static: dict[str, Shared]) -> None:
        self.variables: dict[str, Shared] = {}
        for name, values in _placed(source).items():
            self.variables[name] = pytensor.shared(values, name=name, borrow=True, shape=(None, *values.shape[1:]))
        self.replaced: set[str] = set()  # The names that `replace` has been given, here or in a subset.
        self._static = static
        self._stored = source.size  # The rows in the variables.
        self._index: np.ndarray | None = None  # Those of them that a subset has.

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "replaced" not in state:
            from framework._migrations.datasets import memory_store_state

            state = memory_store_state(state)
        vars(self).update(state)

    def __call__(self, rows: Tensor | slice) -> dict[str, Tensor]:
        if not isinstance(rows, slice):
            rows = check_indices(T.as_tensor(rows), self._size, "row number")
        if self._index is not None:
            rows = T.constant(self._index)[rows]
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
        variables = self.variables | self._static
        checked = {}  # Nothing changes until all have passed.
        for name, values in arrays.items():
            if name not in variables:
                raise KeyError(f"There is no field {name!r} to replace. The fields are: {', '.join(variables)}.")
            array = np.array(variables[name].get_value(borrow=True))
            own = ... if name in self._static or self._index is None else self._index
            shape = array[own].shape
            if np.shape(values) != shape:
                raise ValueError(
                    f"Field {name!r} has shape {shape}, so {np.shape(values)} cannot replace it. "
                    "For data of another size, make a new Dataset."
                )
            [array[own]] = conform(name, np.asarray(values)[None], Field(array.dtype.name, shape), "replace")
            checked[name] = array
        for name, array in checked.items():
            variables[name].set_value(place(array, spare_rows=name in self.variables), borrow=True)
        self.replaced.update(checked)

    def subset(self, rows: np.ndarray) -> Self:
        """A store of some rows, in the same variables.

        Args:
            rows: Row numbers.
        """
        part = copy.copy(self)
        part._index = self._locate(rows)
        return part

    # What both stores give to a dataset

    def as_source(self) -> Source:
        """The rows as they are now, to be read by number."""
        stored = Columns(self._values())
        return stored if self._index is None else Subset(stored, self._index)

    def shuffling(self, batch_size: int) -> str:
        """As `Dataset.shuffling`.

        Args:
            batch_size: The rows in a batch.
        """
        return "exact"

    def windows(self, epoch: Epoch) -> Generator[Window, None, None]:
        """An epoch's windows: one of its full batches, and then one of any short batch.

        Args:
            epoch: The arguments of `Dataset.windows`.
        """
        order = epoch.order(self._size)
        for rows, shared in epoch.batched(order(epoch.start * epoch.batch_size, self._size)):
            yield Window(self._values(), self._locate(rows), rows, shared)

    def window(self, rows: np.ndarray) -> Window:
        """The window of these batches. Nothing is copied.

        Args:
            rows: A matrix of row numbers, with one batch on each line.
        """
        return Window(self._values(), self._locate(rows), rows)

    @property
    def _size(self) -> int:
        return self._stored if self._index is None else len(self._index)

    def _locate(self, rows: np.ndarray) -> np.ndarray:
        """Where these rows lie in the variables."""
        return rows if self._index is None else self._index[rows]

    def _values(self) -> Batch:
        read_all([*self.variables.values()])  # What set_value() put there goes to the device once, not at every call.
        values = {name: variable.get_value(borrow=True) for name, variable in self.variables.items()}
        # set_value() can change a length behind our back, and XLA would not notice rows that are gone.
        common_length({"the dataset": self._stored} | {name: len(array) for name, array in values.items()})
        return values


def _placed(source: Source) -> Batch:
    """All the rows on the device. They are read a piece at a time, so that they are never in memory twice."""
    # Each piece of a shuffled subset would read every block again.
    if source.block is not None or source.size <= piece_rows(source.fields):
        return {name: place(values, spare_rows=True) for name, values in source.read(np.arange(source.size)).items()}
    rooms: dict[str, Room] = {}
    for rows in source.pieces():
        for name, values in source.read(rows).items():
            if name not in rooms:
                rooms[name] = Room((source.size, *values.shape[1:]), values.dtype, spare_rows=True)
            rooms[name].values[rows[0] : rows[-1] + 1] = values
    return {name: room.placed() for name, room in rooms.items()}
