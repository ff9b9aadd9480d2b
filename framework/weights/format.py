"""The container of the library's files: safetensors, with a versioned JSON header and a checksum."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from framework._support.files import PathLike, expanded, replacing
from framework.engine import Shared
from framework.errors import DamagedFileError

# The version that is written of each kind of file. All earlier ones are read.
VERSIONS = {"weights": 2, "checkpoint": 3, "adapters": 2, "estimator": 1}
_READERS = {
    "weights": "Model.load",
    "checkpoint": "Model.load",
    "adapters": "load_adapters",
    "estimator": "framework.load",
}
_MOST_NAMED = 20  # arrays, in an error


def values_of(variables: Mapping[str, Shared]) -> dict[str, np.ndarray]:
    """The variables' arrays, which are not copied."""
    arrays = {name: variable.get_value(borrow=True) for name, variable in variables.items()}
    for name, value in arrays.items():
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"{name} holds a {type(value).__name__}, and only arrays can be saved. For noise, use self.rng."
            )
    return arrays


def write(path: PathLike, kind: str, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    """Write a file in the library's format. One that is there already is replaced whole or not at all.

    Args:
        path: The file.
        kind: "weights", "estimator", "adapters" or "checkpoint".
        arrays: Arrays of numbers, by name.
        header: Anything that JSON can hold.

    >>> from framework.weights import read_file, write_file
    >>> write_file("mine.safetensors", "weights", {"W": np.ones(2)}, {"note": "two ones"})
    """
    # The checksum must be of the bytes that will be read, which are in this machine's order.
    packed = {name: np.asarray(array, array.dtype.newbyteorder("="), order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    metadata = {
        "format": f"framework.{kind}",
        "version": str(VERSIONS[kind]),
        "header": text,
        "crc32": checksum(packed, text),
    }
    data = safetensors.numpy.save(packed, metadata)
    with replacing(path) as temporary:
        temporary.write_bytes(data)


def read(path: PathLike, *kinds: str) -> tuple[str, dict[str, np.ndarray], dict[str, Any]]:
    """Read a file in the library's format. If it is not whole, `DamagedFileError` is raised.

    Args:
        path: The file.
        *kinds: The kinds of file to accept.

    Returns:
        Its kind, its arrays and its header.

    >>> from framework.weights import read_file, write_file
    >>> write_file("mine.safetensors", "weights", {"W": np.ones(2)}, {"note": "two ones"})
    >>> read_file("mine.safetensors", "weights")
    ('weights', {'W': array([1., 1.])}, {'note': 'two ones'})
    """
    path = expanded(path)
    with path.open("rb"):  # for the system's own errors, which safetensors rewords
        pass
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
            names = file.keys()
            kind = metadata.get("format", "").removeprefix("framework.")
            arrays = {name: file.get_tensor(name) for name in names} if kind in kinds else {}
    # The others come from NumPy, for a dtype or a shape that it cannot hold.
    except (safetensors.SafetensorError, AttributeError, TypeError, ValueError) as error:
        raise DamagedFileError(
            f"{path} is damaged, cut short or not a safetensors file ({error}). "
            "For files of NumPy, PyTorch, Keras and Theano, see framework.weights.import_weights."
        ) from None
    if kind not in kinds:
        raise _other_kind(path, kind, kinds[0], names)
    return kind, arrays, _checked_header(path, kind, metadata, arrays)


def _other_kind(path: Path, kind: str, wanted: str, names: list[str]) -> ValueError:
    if kind in _READERS and _READERS[kind] != _READERS[wanted]:
        held = "an estimator" if kind == "estimator" else kind
        return ValueError(f"{path} holds {held}. Read it with {_READERS[kind]}.")
    return DamagedFileError(
        f"{path} is not a {wanted} file of this library. It holds: {', '.join(names[:_MOST_NAMED])}. "
        "For another library's weights, see framework.weights.import_weights."
    )


def _checked_header(path: Path, kind: str, metadata: dict[str, str], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    version = metadata.get("version", "")
    has_version = re.fullmatch("[0-9]{1,9}", version)
    if has_version and int(version) > VERSIONS[kind]:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {VERSIONS[kind]}. Upgrade."
        )
    text = metadata.get("header", "")
    if not has_version or metadata.get("crc32") != checksum(arrays, text):
        raise DamagedFileError(f"{path} is damaged: its contents do not match their checksum. Restore it from a copy.")
    try:
        header = json.loads(text)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise DamagedFileError(f"{path} is damaged: its header is no JSON object. Restore it from a copy.")
    return header


def checksum(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    """The CRC-32 of arrays with their names, dtypes and shapes, in hexadecimal.

    Args:
        arrays: Arrays by name, in any order.
        text: Any text that is to count too.

    >>> checksum({"W": np.ones(2)}) == checksum({"W": np.ones((2, 1))})
    False
    """
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), total)
        total = zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def checkpoints_in(folder: Path) -> list[Path]:
    """The checkpoints in a folder, oldest first."""
    steps = {}
    for path in folder.iterdir():
        if match := re.fullmatch(r"step-(\d+)\.safetensors", path.name):
            steps[path] = int(match[1])
    return sorted(steps, key=steps.__getitem__)
