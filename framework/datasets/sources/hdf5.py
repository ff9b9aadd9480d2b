"""The arrays of an HDF5 file, checked for what the format would read as zeros, and unpacked where they are packed."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from framework._support.extras import require
from framework._support.files import PathLike
from framework.datasets.sources.array_files import chosen_keys
from framework.datasets.sources.columns import Column
from framework.datasets.sources.files import opened
from framework.datasets.sources.objects import Names
from framework.weights import checked_texts

_MOST_VIRTUAL_LEVELS = 8
_AS_IT_IS = "To take what HDF5 gives for it, open the file with h5py and pass its arrays to Dataset()."


def read_hdf5(path: PathLike, names: Names) -> dict[str, Column]:
    """The file stays open for as long as one of its arrays is in use. Text is read at once."""
    h5py = require("h5py", "Reading HDF5")
    with opened(path, "an HDF5 file", OSError) as raw:
        file = h5py.File(Path(raw.name).absolute(), "r")
        links: list[str] = []
        file.visit_links(links.append)
        keys = [key for key in links if isinstance(file.get(key), h5py.Dataset)]
        fields = {}
        for field, key in chosen_keys(names, keys).items():
            array = file[key]
            _check_whole(array)
            if h5py.check_string_dtype(array.dtype):
                fields[field] = array.asstr()[()]
            else:
                fields[field] = _Decoded(array) if _is_coded(array) else array
        return fields


def _check_whole(array: Any, level: int = 0) -> None:
    """HDF5 reads what it cannot find as zeros, however much of it the shape claims."""
    if not array.size:
        return
    if array.is_virtual:
        _check_virtual(array, level)
    elif array.external:
        raise ValueError(f"{array.name} is kept in raw files, such as {array.external[0][0]}. {_AS_IT_IS}")
    elif not _is_written(array):
        raise ValueError(f"{array.name} claims shape {array.shape}, but not all of it was written. {_AS_IT_IS}")


def _is_written(array: Any) -> bool:
    if not array.chunks:
        return array.id.get_storage_size() >= array.nbytes
    needed = math.prod(math.ceil(axis / chunk) for axis, chunk in zip(array.shape, array.chunks, strict=True))
    return array.id.get_num_chunks() >= needed


def _check_virtual(array: Any, level: int) -> None:
    """A virtual array is put together from parts of others. Each must be there, and together they must fill it."""
    h5py = require("h5py", "Reading HDF5")
    if level == _MOST_VIRTUAL_LEVELS:
        raise ValueError(f"the virtual array {array.name} is made of others, more than {level} deep. {_AS_IT_IS}")
    own_path = Path(array.file.filename)
    filled = 0
    checked = set()
    for part in array.virtual_sources():
        path = own_path if part.file_name == "." else own_path.parent / part.file_name
        needs = f"the virtual array {array.name} needs {part.dset_name} from {path}"
        if not path.is_file():
            raise ValueError(f"{needs}, and there is no such file. Put it back there.")
        with h5py.File(path, "r") as file:
            source = file.get(part.dset_name)
            if not isinstance(source, h5py.Dataset) or not _holds(source, part):
                raise ValueError(f"{needs}, which is missing or has another shape. Restore it from a copy.")
            if _is_coded(source) and _coding(source) != _coding(array):
                raise ValueError(f"{needs}, whose numbers are coded by {_coding(source)}. Read that file by itself.")
            if (path, source.name) not in checked:
                checked.add((path, source.name))
                _check_whole(source, level + 1)
        filled += part.vspace.get_select_npoints()
    if filled != array.size:
        raise ValueError(
            f"the parts of the virtual array {array.name} give {filled} of {array.size} values. {_AS_IT_IS}"
        )


def _holds(source: Any, part: Any) -> bool:
    """Whether an array has all the values that a part of a virtual array takes from it."""
    h5py = require("h5py", "Reading HDF5")
    if part.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return source.size == part.vspace.get_select_npoints()
    _, last = part.src_space.get_select_bounds()
    return len(last) == source.ndim and all(np.less(last, source.shape))


def _coding(array: Any) -> dict[str, list[Any]]:
    """The attributes by which netCDF's conventions say that stored numbers stand for others, or for gaps."""
    found = {}
    for name in ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"):
        if name not in array.attrs:
            continue
        has_lengths = array.attrs.get_id(name).dtype.hasobject  # HDF5 would allocate whatever they claim.
        values = checked_texts(array, name) if has_lengths else np.ravel(array.attrs[name]).tolist()
        if values := [value for value in values if value == value]:  # A gap that is marked by NaN needs no decoding.
            found[name] = values
    return found


def _is_coded(array: Any) -> bool:
    return array.dtype.kind in "iuf" and bool(array.shape) and bool(_coding(array))


class _Decoded:
    """An array whose numbers are decoded as they are read: number · scale_factor + add_offset, and NaN for gaps."""

    def __init__(self, array: Any) -> None:
        coding = _coding(array)
        try:
            [self._scale] = map(float, coding.get("scale_factor", [1]))
            [self._offset] = map(float, coding.get("add_offset", [0]))
            self._gaps = np.array([*coding.get("_FillValue", []), *coding.get("missing_value", [])]).astype(array.dtype)
        except ValueError:
            raise ValueError(f"{array.name} is coded by {coding}, which are no single numbers. {_AS_IT_IS}") from None
        is_unsigned = array.dtype.kind == "i" and coding.get("_Unsigned") in (["true"], [b"true"])
        self._stored_dtype = np.dtype(f"u{array.dtype.itemsize}") if is_unsigned else array.dtype
        self._is_packed = (self._scale, self._offset) != (1, 0)
        self._array = array
        self.dtype = np.dtype("float64") if self._is_packed else self._stored_dtype
        self.shape = array.shape
        self.chunks = array.chunks

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        stored = self._array[rows]
        values = stored.astype(self._stored_dtype).astype(self.dtype, copy=False)
        if self._is_packed:
            values = values * self._scale + self._offset
        is_gap = np.isin(stored, self._gaps)
        if self.dtype.kind == "f":
            values[is_gap] = np.nan
        elif is_gap.any():
            row = rows.start + np.argwhere(is_gap)[0, 0]
            raise ValueError(
                f"{self._array.file.filename}: row {row} of {self._array.name} holds {stored[is_gap][0]}, which its "
                f"_FillValue or missing_value marks as a gap. Whole numbers cannot hold a gap. {_AS_IT_IS}"
            )
        return values
