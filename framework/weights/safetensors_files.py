"""Any library's safetensors file, whole or in shards."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from framework.weights import format
from framework.weights.dtypes import named_dtype, read_as, read_values
from framework.weights.limits import RefusedFileError, reading

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


@dataclass(frozen=True)
class ArrayInFile:
    """An array that is read when it is asked for: whole by `np.asarray`, or in part by a slice of its first axis."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    stored_as: np.dtype

    @property
    def dtype(self) -> np.dtype:
        return read_as(self.stored_as)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self._read(0, self.shape), dtype)

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, step = rows.indices(self.shape[0])
        if step != 1:
            raise IndexError(f"An array in {self.path} gives runs of rows, and no steps of {step}. Read it whole.")
        return self._read(first * math.prod(self.shape[1:]), (max(stop - first, 0), *self.shape[1:]))

    def _read(self, first: int, shape: tuple[int, ...]) -> np.ndarray:
        with reading(self.path, "safetensors file"), self.path.open("rb") as file:
            file.seek(self.offset + first * self.stored_as.itemsize)
            return read_values(file, self.stored_as, math.prod(shape)).reshape(shape)


def is_safetensors(start: bytes) -> bool:
    """Such a file begins with the length of its header in eight bytes, and then that header, a JSON object."""
    return start[4:9] == b"\0\0\0\0{"


def natural_order(name: str) -> list[str | int]:
    """A key by which `layers.2` comes before `layers.10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


def read_safetensors(path: Path, *, lazy: bool = False) -> dict[str, Any]:
    """The format keeps no order, so the arrays are sorted by name."""
    with reading(path, "safetensors file"):
        with safetensors.safe_open(path, framework="np") as checked:
            is_ours = (checked.metadata() or {}).get("format", "").startswith("framework.")
        arrays: dict[str, Any] = {} if is_ours else _listed(path)
    if is_ours:
        arrays = format.read(path, *format.VERSIONS)[1]
    return {name: arrays[name] if lazy else np.asarray(arrays[name]) for name in sorted(arrays, key=natural_order)}


def _listed(path: Path) -> dict[str, ArrayInFile]:
    """The library's NumPy reader lacks 8-bit floats, and maps the file, which doubles the memory in use."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        if entry["dtype"] not in _DTYPES:
            raise RefusedFileError(f"{name} in {path} has the type {entry['dtype']}, which NumPy cannot hold.")
        offset, dtype = start + entry["data_offsets"][0], named_dtype(_DTYPES[entry["dtype"]])
        arrays[name] = ArrayInFile(path.absolute(), offset, tuple(entry["shape"]), dtype)
    return arrays


def shard_names(index: Path) -> dict[str, list[str]]:
    """The files that an index of shards lists, each with the names of the arrays that it should hold.

    Args:
        index: A file such as `model.safetensors.index.json`.

    >>> _ = Path("index.json").write_text('{"weight_map": {"W": "first.safetensors"}}')
    >>> shard_names(Path("index.json"))
    {'first.safetensors': ['W']}
    """
    try:
        places = dict(json.loads(index.read_bytes())["weight_map"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ValueError(
            f"{index} is neither weights nor an index of shards, which is JSON with a weight_map."
        ) from None
    shards: dict[str, list[str]] = {}
    for name, shard in places.items():
        if not isinstance(shard, str) or Path(shard).name != shard:
            raise ValueError(f"{index} puts {name} in {shard!r}, which is not the name of a file beside it.")
        shards.setdefault(shard, []).append(name)
    return shards


def shards_of(index: Path) -> dict[Path, list[str]]:
    shards = {index.parent / shard: names for shard, names in shard_names(index).items()}
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise FileNotFoundError(
            f"{index} lists shards that are not beside it: {', '.join(missing[:5])}. Fetch them too."
        )
    return shards
