"""Any library's safetensors file, whole or in shards."""

import json
import math
import re
from pathlib import Path

import numpy as np
import safetensors

from framework.weights import format
from framework.weights.dtypes import named_dtype, read_values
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


def is_safetensors(start: bytes) -> bool:
    """Such a file begins with the length of its header in eight bytes, and then that header, a JSON object."""
    return start[4:9] == b"\0\0\0\0{"


def natural_order(name: str) -> list[str | int]:
    """A key by which `layers.2` comes before `layers.10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d{1,18})", name))]


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """The format keeps no order, so the arrays are sorted by name."""
    with reading(path, "safetensors file"):
        with safetensors.safe_open(path, framework="np") as checked:
            is_ours = (checked.metadata() or {}).get("format", "").startswith("framework.")
        arrays = {} if is_ours else _read_checked(path)
    if is_ours:
        arrays = format.read(path, *format.VERSIONS)[1]
    return {name: arrays[name] for name in sorted(arrays, key=natural_order)}


def _read_checked(path: Path) -> dict[str, np.ndarray]:
    """The library's NumPy reader lacks 8-bit floats, and maps the file, which doubles the memory in use."""
    arrays = {}
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        start = file.tell()
        for name, entry in header.items():
            if entry["dtype"] not in _DTYPES:
                raise RefusedFileError(f"{name} in {path} has the type {entry['dtype']}, which NumPy cannot hold.")
            file.seek(start + entry["data_offsets"][0])
            values = read_values(file, named_dtype(_DTYPES[entry["dtype"]]), math.prod(entry["shape"]))
            arrays[name] = values.reshape(entry["shape"])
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
