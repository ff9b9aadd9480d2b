"""Files of arrays: .npy, .npz and IDX. Each header is checked against what its file holds."""

import gzip
import io
import math
import os
import struct
import tokenize
import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from framework._support.files import PathLike
from framework.datasets.sources.files import Spool, opened
from framework.datasets.sources.objects import Names

_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_DEFLATE_RATIO = 1032  # No gzip stream expands by more.
_PIECE_BYTES = 4 << 20


def read_npy(path: PathLike, mem_size: float | None) -> np.ndarray:
    with opened(path, "a .npy file", tokenize.TokenError) as file:
        return _npy(file, mem_size)


def read_npz(path: PathLike, names: Names, mem_size: float | None) -> dict[str, np.ndarray]:
    damage = (tokenize.TokenError, zipfile.BadZipFile, NotImplementedError)
    with opened(path, "a .npz file", *damage) as file, zipfile.ZipFile(file) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        chosen = {field: members[key] for field, key in chosen_keys(names, list(members)).items()}
        return {field: _npy(archive.open(member), mem_size, member.file_size) for field, member in chosen.items()}


def read_idx(path: PathLike, mem_size: float | None) -> np.ndarray:
    with opened(path, "an IDX file") as file:
        zeros, code, rank = struct.unpack(">HBB", file.read(4))
        if zeros or code not in _IDX_TYPES or not 1 <= rank <= 32:
            raise ValueError("it does not start with an IDX header.")
        shape = struct.unpack(f">{rank}I", file.read(4 * rank))
        array = _array(file, np.dtype(_IDX_TYPES[code]), shape, mem_size)
        _check_ended(file, array)
        return array


def chosen_keys(names: Names, keys: list[str]) -> dict[str, str]:
    """Field names with their keys in the file."""
    if isinstance(names, str):
        raise TypeError(f"names must be a list or a dict. Write names={{'x': {names!r}}}.")
    chosen = names if isinstance(names, Mapping) else {key: key for key in names or keys}
    if missing := [key for key in chosen.values() if key.lstrip("/") not in keys]:
        raise ValueError(f"it has no array {missing[0]!r}. Its arrays are: {', '.join(keys) or 'none'}.")
    return {field: key.lstrip("/") for field, key in chosen.items()}


def _npy(file: IO[bytes], mem_size: float | None, member_bytes: int | None = None) -> np.ndarray:
    """The array of a .npy file, or of an archive's member of `member_bytes`."""
    layout = np.lib.format
    is_first_version = layout.read_magic(file) == (1, 0)
    read_header = layout.read_array_header_1_0 if is_first_version else layout.read_array_header_2_0
    shape, fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, and loading those could run code. Save numbers or text instead.")
    array = _array(file, dtype, shape[::-1] if fortran else shape, mem_size, member_bytes)
    # Several calls of np.save on one open file leave further arrays, whose rows would be missed.
    _check_ended(file, array)
    return array.T if fortran else array


def _array(
    file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...], mem_size: float | None, member_bytes: int | None = None
) -> np.ndarray:
    """The array that comes next: mapped from a plain file, or unpacked from a compressed one or an archive's member."""
    claimed = dtype.itemsize * math.prod(shape)
    if claimed <= 0:
        raise ValueError(f"its array is empty, of shape {shape}.")

    def check_holds(held: int) -> None:
        if claimed > held:
            raise ValueError(
                f"its header claims {claimed} bytes ({dtype.name} of shape {shape}), but it holds at most {held}. "
                "The file is cut short or damaged."
            )

    if member_bytes is None and isinstance(file, io.BufferedReader):
        check_holds(os.path.getsize(file.name) - file.tell())
        array = np.memmap(file.name, dtype, "r", file.tell(), shape)
        file.seek(claimed, os.SEEK_CUR)
        return array
    if member_bytes or isinstance(file, gzip.GzipFile):
        check_holds(member_bytes or os.path.getsize(file.name) * _DEFLATE_RATIO)
    with Spool(mem_size) as spool:
        while piece := file.read(min(claimed - spool.tell(), _PIECE_BYTES)):
            spool.write(piece)
        check_holds(spool.tell())
        return spool.array(dtype, ()).reshape(shape)


def _check_ended(file: IO[bytes], array: np.ndarray) -> None:
    if file.read(1):
        raise ValueError(
            f"it holds more than the {array.dtype.name} of shape {array.shape} that its header claims. "
            "Save one array in each file."
        )
