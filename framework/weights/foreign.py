"""Other libraries' weights files as plain named NumPy arrays."""

import io
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from framework._support.files import PathLike
from framework.weights.contents import Contents
from framework.weights.keras_files import ARCHIVED_WEIGHTS, read_archive, read_hdf5
from framework.weights.limits import Allowance, RefusedFileError, check_members, check_shape, read_member, reading
from framework.weights.naming import name_arrays
from framework.weights.pickles import read_pickles, unpickle
from framework.weights.safetensors_files import is_safetensors, natural_order, read_safetensors, shards_of
from framework.weights.torch_files import is_old_torch_file, pickle_in, read_old_torch, read_torch_zip

_USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_ZIP_MAGIC = b"PK\x03\x04"
_HDF5_MAGIC = b"\x89HDF"


def read_arrays(path: PathLike, *, lazy: bool = False) -> dict[str, Any]:
    """Read the numeric arrays of a safetensors, PyTorch, Keras, `.npz`, HDF5 or pickle file. No code from it runs.

    The kind of file is told from its contents. A name is the path to the array, joined with dots: keys, attributes,
    HDF5 groups and positions in lists (`layers.0.W`). A Theano shared variable stands for its value, wherever it was
    held, and needs neither Theano nor a GPU. An array that can be reached twice comes once, under its shortest path.
    bfloat16 and 8-bit floats become float32. Neither PyTorch nor Keras is needed. A file that would unpack to more
    than 64 MiB plus 100 times its size, or has an array more than 1000 levels deep, is refused.

    Args:
        path: The file, the `.json` index of its shards, or a model's folder from a hub. `~` is expanded.
        lazy: Whether to leave the arrays of safetensors files unread. Each has a `shape` and a `dtype`, and is read
            whole by `np.asarray`, or in part by a slice of its first axis.

    Returns:
        The arrays by name. A file that holds none is an error.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/old.npz", W=np.eye(2), b=np.zeros(2))
    ...     {name: array.shape for name, array in read_arrays(f"{folder}/old.npz").items()}
    {'W': (2, 2), 'b': (2,)}
    """
    return read_file(path, lazy=lazy).arrays


def read_file(path: PathLike, *, lazy: bool = False) -> Contents:
    path = Path(path).expanduser()
    if path.is_dir():
        path = _weights_in(path)
    contents = _read_shards(path, lazy=lazy) if path.suffix == ".json" else _read_one(path, lazy=lazy)
    if not contents.arrays:
        raise ValueError(f"{path} holds no numeric arrays, so it is not a file of weights.")
    return contents


def usual_names() -> tuple[str, ...]:
    """The files that may hold the weights in a model's folder. The first that is there counts.

    >>> usual_names()[0]
    'model.safetensors'
    """
    return _USUAL_NAMES


def _weights_in(folder: Path) -> Path:
    for name in _USUAL_NAMES:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"The folder {folder} holds no weights: none of {', '.join(_USUAL_NAMES)}.")


def _read_shards(index: Path, *, lazy: bool) -> Contents:
    arrays: dict[str, np.ndarray] = {}
    allowance = None
    for shard, names in shards_of(index).items():
        allowance = Allowance(shard, after=allowance)
        held = _read_one(shard, allowance, lazy=lazy).arrays
        if missing := [name for name in names if name not in held]:
            raise ValueError(f"{index} says that {shard.name} holds {', '.join(missing[:5])}, and it does not.")
        if repeated := [name for name in held if name in arrays]:
            raise ValueError(f"{shard} repeats {', '.join(repeated[:5])} of another shard. Are they of one model?")
        arrays |= held
    return Contents({name: arrays[name] for name in sorted(arrays, key=natural_order)}, is_ordered=False)


def _read_one(path: Path, allowance: Allowance | None = None, *, lazy: bool) -> Contents:
    allowance = allowance or Allowance(path)
    with open(path, "rb") as file:
        start = file.read(32)
    if start.startswith(_ZIP_MAGIC):
        with reading(path, ".npz, PyTorch or Keras file"), zipfile.ZipFile(path) as archive:
            return _read_zip(archive, allowance)
    if start.startswith(_HDF5_MAGIC):
        return read_hdf5(path, allowance)
    if is_safetensors(start):
        return Contents(read_safetensors(path, lazy=lazy), is_ordered=False)
    if is_old_torch_file(start):
        with reading(path, "PyTorch file"):
            return _torch_contents(read_old_torch(path, allowance), allowance)
    if start.startswith(npy.MAGIC_PREFIX[:4]):
        saved = _read_npy(path.read_bytes(), str(path), allowance)
    else:
        objects = read_pickles(path, allowance)
        saved = objects[0] if len(objects) == 1 else objects
    return Contents(name_arrays(saved, allowance), is_ordered=True)


def _read_zip(archive: zipfile.ZipFile, allowance: Allowance) -> Contents:
    check_members(archive, allowance)
    if pickle_in(archive):
        return _torch_contents(read_torch_zip(archive, allowance), allowance)
    if ARCHIVED_WEIGHTS in archive.namelist():
        return read_archive(archive, allowance)
    # An .npz file, or the zip of theano.misc.pkl_utils.dump, whose member `pkl` only points at the others.
    members = {
        name.removesuffix(".npy"): _read_npy(read_member(archive, name), f"{name} in {allowance.path}", allowance)
        for name in dict.fromkeys(archive.namelist())
        if name != "pkl"
    }
    return Contents(name_arrays(members, allowance), is_ordered=True)


def _torch_contents(saved: Any, allowance: Allowance) -> Contents:
    """A whole module gets the names of its state dict. Those lie at several depths, and so lose their order."""
    arrays = name_arrays(saved, allowance)
    named = {re.sub(r"\b_(modules|parameters|buffers)\.", "", name): array for name, array in arrays.items()}
    if len(named) < len(arrays):
        return Contents(arrays, is_ordered=False)
    return Contents(named, is_ordered=named.keys() == arrays.keys())


def _read_npy(data: bytes, source: str, allowance: Allowance) -> Any:
    """Unlike `np.load`, this trusts no size in the header, and reads arrays of objects with the safe unpickler."""
    stream = io.BytesIO(data)
    # Theano's zip files put the name of a GPU context before the array.
    stream.seek(max(data.find(npy.MAGIC_PREFIX, 0, 256), 0))
    with reading(source, "NumPy array"):
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        body = memoryview(data)[stream.tell() :]
        if dtype.hasobject:
            return unpickle(bytes(body), source, allowance)[0]
        if len(body) != math.prod(check_shape(shape)) * dtype.itemsize:
            raise RefusedFileError(
                f"{source} claims shape {shape} of {dtype} but holds {len(body)} bytes: it is damaged."
            )
        allowance.spend(len(body))
        return np.frombuffer(body, dtype).copy().reshape(shape, order="F" if is_fortran else "C")
