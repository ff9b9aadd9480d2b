"""The container of weights files and checkpoints: safetensors, with a versioned JSON header and a checksum."""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from framework._support.files import PathLike, replacing
from framework.engine import Shared
from framework.errors import DamagedFileError

VERSIONS = {"weights": 1, "checkpoint": 2, "adapters": 1}


def values_of(variables: Mapping[str, Shared]) -> dict[str, np.ndarray]:
    arrays = {name: variable.get_value(borrow=True) for name, variable in variables.items()}
    for name, value in arrays.items():
        if not isinstance(value, np.ndarray):
            raise TypeError(
                f"{name} holds a {type(value).__name__}, and only arrays can be saved. For noise, use self.rng."
            )
    return arrays


def write(path: PathLike, kind: str, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
    packed = {name: np.asarray(array, order="C") for name, array in arrays.items()}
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
    """The kind, the arrays and the header of a file that is whole and of one of `kinds`."""
    with Path(path).open("rb"):  # for the system's own errors, which safetensors rewords
        pass
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            kind = metadata.get("format", "").removeprefix("framework.")
            arrays = {name: file.get_tensor(name) for name in names} if kind in kinds else {}
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedFileError(
            f"{path} is damaged, cut short or not a safetensors file ({error}). "
            "For files of NumPy, PyTorch, Keras and Theano, see framework.weights.import_weights."
        ) from None
    if (kind == "adapters") != ("adapters" in kinds) and kind in VERSIONS and kind not in kinds:
        raise ValueError(f"{path} holds {kind}: Model.load reads weights and checkpoints, and load_adapters adapters.")
    if kind not in kinds:
        raise DamagedFileError(
            f"{path} is not a {kinds[0]} file of this library. It holds: {', '.join(names[:20])}. "
            "For another library's weights, see framework.weights.import_weights."
        )
    version, text = metadata.get("version", ""), metadata.get("header", "")
    if version.isdecimal() and int(version) > VERSIONS[kind]:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {VERSIONS[kind]}. Upgrade."
        )
    if not version.isdecimal() or metadata.get("crc32") != checksum(arrays, text):
        raise DamagedFileError(f"{path} is damaged: its contents do not match their checksum. Restore it from a copy.")
    return kind, arrays, json.loads(text)


def checksum(arrays: Mapping[str, np.ndarray], text: str = "") -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name} {array.dtype.name} {list(array.shape)}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first."""
    matches = [re.fullmatch(r"step-(\d+)\.safetensors", path.name) for path in folder.iterdir()]
    return [folder / match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]
