"""Finding the arrays in what a file holds, and naming each by the path that leads to it."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from framework.weights.limits import ITEM_BYTES, Allowance
from framework.weights.pickles import Record
from framework.weights.torch_files import TorchTensor

_NUMERIC = "biufc"


class _Path(NamedTuple):
    """A key, after the path that leads to its holder. It is spelt out only if an array lies at its end."""

    holder: "_Path | None"
    key: str

    def keys(self) -> list[str]:
        keys = []
        path: _Path | None = self
        while path is not None:
            keys.append(path.key)
            path = path.holder
        return [key for key in reversed(keys) if key]


def name_arrays(root: Any, allowance: Allowance) -> dict[str, np.ndarray]:
    """The numeric arrays within `root`. One that can be reached twice comes once, under its shortest path."""
    arrays: dict[str, np.ndarray] = {}
    uses: Counter[str] = Counter()
    for keys, array in _arrays_in(root, allowance):
        allowance.check_depth(len(keys))
        allowance.spend(sum(ITEM_BYTES + len(key) for key in keys))
        name = wanted = ".".join(keys) or "array"
        while name in arrays:
            uses[wanted] += 1
            name = f"{wanted}_{uses[wanted] + 1}"
        arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return arrays


def _arrays_in(root: Any, allowance: Allowance) -> Iterator[tuple[list[str], np.ndarray]]:
    """Breadth first, and without recursion: a pickled graph is deep, and has cycles.

    Theano's own objects come last and have no path. In them only shared variables count, which go by their names.
    """
    seen: dict[int, Any] = {}  # It holds the objects, so that no other gets the same id.
    with_path: deque[tuple[_Path | None, Any]] = deque([(_Path(None, ""), root)])
    in_graph: deque[tuple[_Path | None, Any]] = deque()
    while with_path or in_graph:
        path, item = (with_path or in_graph).popleft()
        array = _array_of(item)
        holder = item if array is None or isinstance(item, TorchTensor) else array
        is_graph_constant = array is not None and path is None and _shared_value(item) is None
        if id(holder) in seen or is_graph_constant:
            continue
        seen[id(holder)] = holder
        if array is not None:
            keys = path.keys() if path else []
            is_nameless_shared = not keys and _shared_value(item) is not None
            yield [_shared_name(item) or "shared"] if is_nameless_shared else keys, array
            continue
        is_graph = path is None or (
            isinstance(item, Record) and item.class_name.startswith(("theano.", "numpy.random."))
        )
        for key, child in _children(item):
            allowance.spend(ITEM_BYTES)
            if not isinstance(child, Record | TorchTensor | np.ndarray | dict | list | tuple):
                continue
            allowance.spend(4 * ITEM_BYTES)
            if is_graph:
                in_graph.append((None, child))
            else:
                with_path.append((_Path(path, key), child))


def _array_of(item: Any) -> np.ndarray | None:
    if isinstance(item, TorchTensor):
        return item.array()
    stored = _shared_value(item)
    array = item if stored is None else stored
    return array if isinstance(array, np.ndarray) and array.dtype.kind in _NUMERIC else None


def _children(item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, Record):
        state = item.attributes or item.state
        for part in (state, item.items, *item.args):
            yield from _children(part) if isinstance(part, dict | list | tuple) and part else [("", part)]
    elif isinstance(item, dict):
        for position, (key, value) in enumerate(item.items()):
            yield str(key) if isinstance(key, str | int) else _shared_name(key) or str(position), value
    elif isinstance(item, np.ndarray) and item.dtype.hasobject:
        yield from _children(list(item.flat)) if item.ndim else [("", item.item())]
    elif isinstance(item, list | tuple):
        # In a list of params, a variable's own name says more than its position, if no other has it.
        names = [_shared_name(child) for child in item]
        counts = Counter(names)
        for position, (name, child) in enumerate(zip(names, item, strict=True)):
            yield name if name and counts[name] == 1 else str(position), child


def _shared_value(item: Any) -> Any:
    """The value of one of Theano's shared variables. None for anything else."""
    if not (isinstance(item, Record) and item.class_name.endswith("SharedVariable")):
        return None
    container = item.attributes.get("container")
    storage = container.attributes.get("storage") if isinstance(container, Record) else None
    if not isinstance(storage, list) or not storage:
        return None
    if isinstance(storage[0], np.generic):
        storage[0] = np.asarray(storage[0])  # kept, so that the variable has one array however often it is met
    return storage[0]


def _shared_name(item: Any) -> str | None:
    name = item.attributes.get("name") if _shared_value(item) is not None else None
    return name if isinstance(name, str) else None
