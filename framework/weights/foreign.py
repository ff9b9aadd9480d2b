"""Other libraries' weights files as plain named NumPy arrays."""

import io
import math
import re
import zipfile
import zlib
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from framework._support.files import PathLike
from framework.weights.keras_files import ARCHIVED_WEIGHTS, Arrays, read_archive, read_hdf5
from framework.weights.pickles import Record, read_pickles, unpickle
from framework.weights.safetensors_files import is_safetensors, natural_order, read_safetensors, shards_of
from framework.weights.torch_files import TorchTensor, is_old_torch_file, pickle_in, read_torch

# The files that hold the weights in a model's folder. The first that is there counts.
USUAL_NAMES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_ZIP_MAGIC = b"PK\x03\x04"
_HDF5_MAGIC = b"\x89HDF"
_NUMERIC = "biufc"
_MOST_COMPRESSION = 1100  # Deflate cannot shrink data by more than 1032 to 1.


def read_arrays(path: PathLike) -> dict[str, np.ndarray]:
    """Read the numeric arrays of a safetensors, PyTorch, Keras, `.npz`, HDF5 or pickle file. No code from it runs.

    The kind of file is told from its contents. A name is the path to the array, joined with dots: keys, attributes,
    HDF5 groups and positions in lists (`layers.0.W`). A Theano shared variable stands for its value, wherever it was
    held, and needs neither Theano nor a GPU. An array that can be reached twice comes once, under its shortest path.
    bfloat16 and 8-bit floats become float32. Neither PyTorch nor Keras is needed.

    Args:
        path: The file, the `.json` index of its shards, or a model's folder from a hub. `~` is expanded.

    Returns:
        The arrays by name. A file that holds none is an error.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/old.npz", W=np.eye(2), b=np.zeros(2))
    ...     {name: array.shape for name, array in read_arrays(f"{folder}/old.npz").items()}
    {'W': (2, 2), 'b': (2,)}
    """
    return read_file(path).named


def read_file(path: PathLike) -> Arrays:
    path = Path(path).expanduser()
    if path.is_dir():
        path = _weights_in(path)
    contents, is_ordered = _read_shards(path) if path.suffix == ".json" else _read_one(path)
    if not contents:
        raise ValueError(f"{path} holds no numeric arrays, so it is not a file of weights.")
    return Arrays(contents, is_ordered)


def _weights_in(folder: Path) -> Path:
    for name in USUAL_NAMES:
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"The folder {folder} holds no weights: none of {', '.join(USUAL_NAMES)}.")


def _read_shards(index: Path) -> Arrays:
    arrays: dict[str, np.ndarray] = {}
    for shard, names in shards_of(index).items():
        held = _read_one(shard).named
        if missing := [name for name in names if name not in held]:
            raise ValueError(f"{index} says that {shard.name} holds {', '.join(missing)}, and it does not.")
        if repeated := [name for name in held if name in arrays]:
            raise ValueError(f"{shard} repeats {', '.join(repeated)} of another shard. Are they of one model?")
        arrays |= held
    return Arrays({name: arrays[name] for name in sorted(arrays, key=natural_order)}, False)


def _read_one(path: Path) -> Arrays:
    with open(path, "rb") as file:
        start = file.read(32)
    size = path.stat().st_size
    if start.startswith(_ZIP_MAGIC):
        return _read_zip(path, size * _MOST_COMPRESSION)
    if start.startswith(_HDF5_MAGIC):
        named, is_ordered = read_hdf5(path, path, size * _MOST_COMPRESSION)
        return Arrays(_name_arrays(named), is_ordered)
    if is_safetensors(start):
        return Arrays(read_safetensors(path), False)
    if is_old_torch_file(start):
        return _torch_arrays(read_torch(path, None, size * _MOST_COMPRESSION))
    if start.startswith(npy.MAGIC_PREFIX[:4]):
        return Arrays(_name_arrays(_read_npy(path.read_bytes(), str(path))), True)
    objects = read_pickles(path)
    return Arrays(_name_arrays(objects[0] if len(objects) == 1 else objects), True)


def _read_zip(path: Path, most_bytes: int) -> Arrays:
    try:
        with zipfile.ZipFile(path) as archive:
            if pickle_in(archive):
                return _torch_arrays(read_torch(path, archive, most_bytes))
            if ARCHIVED_WEIGHTS in archive.namelist():
                return read_archive(archive, path, most_bytes)
            # An .npz file, or the zip of theano.misc.pkl_utils.dump, whose member `pkl` only points at the others.
            members = {
                name.removesuffix(".npy"): _read_npy(archive.read(name), f"{name} in {path}")
                for name in archive.namelist()
                if name != "pkl"
            }
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is a damaged or truncated .npz, PyTorch or Keras file ({error}).") from None
    return Arrays(_name_arrays(members), True)


def _torch_arrays(contents: Any) -> Arrays:
    """A whole module gets the names of its state dict. Those lie at several depths, and so lose their order."""
    arrays = _name_arrays(contents)
    named = {re.sub(r"\b_(modules|parameters|buffers)\.", "", name): array for name, array in arrays.items()}
    return Arrays(named, named.keys() == arrays.keys()) if len(named) == len(arrays) else Arrays(arrays, False)


def _read_npy(data: bytes, source: str) -> Any:
    """Unlike `np.load`, this trusts no size in the header, and reads arrays of objects with the safe unpickler."""
    stream = io.BytesIO(data)
    # Theano's zip files put the name of a GPU context before the array.
    stream.seek(max(data.find(npy.MAGIC_PREFIX, 0, 256), 0))
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(stream)
    except ValueError as error:
        raise ValueError(f"{source} is not a NumPy array ({error}).") from None
    body = stream.read()
    if dtype.hasobject:
        return unpickle(body, source)[0]
    if len(body) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{source} claims shape {shape} of {dtype} but holds {len(body)} bytes: it is damaged.")
    return np.frombuffer(bytearray(body), dtype).reshape(shape, order="F" if fortran else "C")


def _name_arrays(root: Any) -> dict[str, np.ndarray]:
    """Breadth first, and without recursion: a pickled graph is deep, and has cycles."""
    arrays: dict[str, np.ndarray] = {}
    seen: dict[int, Any] = {}
    own: deque[tuple[str, Any]] = deque([("", root)])
    graph: deque[tuple[str, Any]] = deque()  # Theano's own objects, in which only shared variables count.
    while own or graph:
        in_graph = not own
        path, item = (own or graph).popleft()
        if id(item) in seen:
            continue
        stored = _shared_value(item)
        array = item if stored is None else stored
        if isinstance(item, TorchTensor):
            seen[id(item)], array = item, item.array()
        if isinstance(array, np.ndarray) and array.dtype.kind in _NUMERIC:
            if stored is not None and (in_graph or not path):
                path = _shared_name(item) or "shared"
            if (stored is not None or not in_graph) and id(array) not in seen:
                seen[id(array)] = array
                arrays[_unused(path or "array", arrays)] = array.astype(array.dtype.newbyteorder("="), copy=False)
            continue
        seen[id(item)] = item
        if in_graph or (isinstance(item, Record) and item.class_name.startswith(("theano.", "numpy.random."))):
            graph.extend(("", child) for _, child in _children(item))
        else:
            own.extend((".".join(filter(None, [path, key])), child) for key, child in _children(item))
    return arrays


def _children(item: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(item, Record):
        for part in (item.attributes or item.state, item.items, *item.args):
            yield from _children(part) if isinstance(part, dict | list | tuple) else [("", part)]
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
    if not (isinstance(item, Record) and item.class_name.endswith("SharedVariable")):
        return None
    container = item.attributes.get("container")
    storage = container.attributes.get("storage") if isinstance(container, Record) else None
    value = storage[0] if isinstance(storage, list) and storage else None
    return np.asarray(value) if isinstance(value, np.generic) else value


def _shared_name(item: Any) -> str | None:
    name = item.attributes.get("name") if _shared_value(item) is not None else None
    return name if isinstance(name, str) else None


def _unused(name: str, taken: dict[str, Any]) -> str:
    candidate, count = name, 1
    while candidate in taken:
        count += 1
        candidate = f"{name}_{count}"
    return candidate
