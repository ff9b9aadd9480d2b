"""Files of arrays: .npy, .npz, IDX and HDF5. Each header is checked against what its file holds."""

import gzip
import math
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.spool import Spool

Names = Sequence[str] | Mapping[str, str] | None

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DEFLATE_RATIO = 1032  # No gzip stream expands by more.


@contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Give every complaint about a damaged file the file's name."""
    try:
        yield
    except (
        ValueError,
        EOFError,
        struct.error,
        zlib.error,
        gzip.BadGzipFile,
        zipfile.BadZipFile,
        tokenize.TokenError,
        NotImplementedError,
    ) as error:
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from error


def read_npy(path: PathLike) -> np.ndarray:
    with reading(path, "a .npy file"), open(path, "rb") as file:
        dtype, shape, fortran = _npy_header(file)
        _check_claim(dtype, shape, os.path.getsize(path) - file.tell())
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if fortran else "C")


def read_npz(path: PathLike, names: Names, mem_size: float | None) -> dict[str, np.ndarray]:
    arrays = {}
    with reading(path, "a .npz file"), zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        for field, key in _choose(names, list(members)).items():
            with archive.open(members[key]) as file:
                dtype, shape, fortran = _npy_header(file)
                _check_claim(dtype, shape, members[key].file_size)
                array = _read_exactly(file, dtype, shape[::-1] if fortran else shape, mem_size)
                arrays[field] = array.T if fortran else array
    return arrays


def read_idx(path: PathLike, mem_size: float | None) -> np.ndarray:
    with reading(path, "an IDX file"), open(path, "rb") as raw:
        zipped = raw.peek(2)[:2] == b"\x1f\x8b"
        file: Any = gzip.GzipFile(fileobj=raw) if zipped else raw
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _IDX_TYPES or not 1 <= rank <= 32:
            raise ValueError("it does not start with an IDX header.")
        dtype, shape = np.dtype(_IDX_TYPES[code]), struct.unpack(f">{rank}I", file.read(4 * rank))
        held = os.path.getsize(path) * _DEFLATE_RATIO if zipped else os.path.getsize(path) - file.tell()
        _check_claim(dtype, shape, held)
        if zipped or held > dtype.itemsize * math.prod(shape):
            return _read_exactly(file, dtype, shape, mem_size)
        return np.memmap(path, dtype, "r", file.tell(), shape)


def read_hdf5(path: PathLike, names: Names) -> dict[str, Any]:
    """The file stays open for as long as one of its datasets is in use."""
    h5py = require("h5py", "Reading HDF5")
    os.stat(path)
    with reading(path, "an HDF5 file"):
        try:
            file = h5py.File(path, "r")
        except OSError as error:
            raise ValueError(error) from error
        keys: list[str] = []
        file.visit_links(lambda key: keys.append(key) if isinstance(file.get(key), h5py.Dataset) else None)
        chosen = {field: file[key] for field, key in _choose(names, keys).items()}
        for dataset in chosen.values():
            _check_written(dataset)
        return {name: d.asstr()[()] if h5py.check_string_dtype(d.dtype) else d for name, d in chosen.items()}


def _choose(names: Names, keys: list[str]) -> dict[str, str]:
    """Field names with their keys in the file."""
    if isinstance(names, str):
        raise TypeError(f"names must be a list or a dict. Write names={{'x': {names!r}}}.")
    chosen = names if isinstance(names, Mapping) else {key: key for key in names or keys}
    if missing := [key for key in chosen.values() if key.lstrip("/") not in keys]:
        raise ValueError(f"it has no array {missing[0]!r}. Its arrays are: {', '.join(keys) or 'none'}.")
    return {field: key.lstrip("/") for field, key in chosen.items()}


def _npy_header(file: IO[bytes]) -> tuple[np.dtype, tuple[int, ...], bool]:
    layout = np.lib.format
    read = layout.read_array_header_1_0 if layout.read_magic(file) == (1, 0) else layout.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, and loading those could run code. Save numbers or text instead.")
    return dtype, shape, fortran


def _check_claim(dtype: np.dtype, shape: tuple[int, ...], held: int) -> None:
    claimed = dtype.itemsize * math.prod(shape)
    if claimed > held:
        raise ValueError(
            f"its header claims {claimed} bytes ({dtype.name} of shape {shape}), but it holds at most {held}. "
            "The file is cut short or damaged."
        )
    if claimed <= 0:
        raise ValueError(f"its array is empty, of shape {shape}.")


def _read_exactly(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], mem_size: float | None) -> np.ndarray:
    claimed = dtype.itemsize * math.prod(shape)
    with Spool(mem_size) as spool:
        while piece := file.read(min(claimed - spool.length, 4 << 20)):
            spool.write(piece)
        _check_claim(dtype, shape, spool.length)
        if file.read(1):
            raise ValueError(f"it holds more than the {dtype.name} of shape {shape} that its header claims.")
        return spool.array(dtype, shape)


def _check_written(dataset: Any) -> None:
    """HDF5 reads what was never written as zeros, however much of it the shape claims."""
    if dataset.is_virtual or dataset.external or not dataset.size:
        return
    if dataset.chunks:
        needed = math.prod(-(-axis // chunk) for axis, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        whole = dataset.id.get_num_chunks() >= needed
    else:
        whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not whole:
        raise ValueError(
            f"{dataset.name} claims shape {dataset.shape}, but not all of it was written. If the fill value is "
            "meant for the rest, open the file with h5py and pass its datasets to Dataset()."
        )
