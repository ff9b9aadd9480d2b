"""HDF5 files and `.keras` archives, with Keras's arrays in the order of its layers."""

import io
import math
import mmap
import re
import zipfile
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from framework._support.extras import require
from framework.weights.contents import Contents
from framework.weights.dtypes import named_dtype
from framework.weights.hdf5_attributes import TextAttributes
from framework.weights.keras_models import KerasModel, layer_entries
from framework.weights.limits import Allowance, RefusedFileError, read_json, read_member, reading
from framework.weights.safetensors_files import natural_order

ARCHIVED_WEIGHTS = "model.weights.h5"
# Keras 3 keeps the parts of a layer under their names alone. This is the order in which it uses them.
_PARTS = ("query_dense", "key_dense", "value_dense", "output_dense", "forward_layer", "backward_layer")
_BOOKKEEPING_BYTES = 4096  # what the HDF5 library takes for each group, dataset and chunk that it touches


def read_hdf5(path: Path, allowance: Allowance) -> Contents:
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _read_hdf5(path, data, allowance)


def _read_hdf5(source: Path | IO[bytes], data: bytes | mmap.mmap, allowance: Allowance) -> Contents:
    h5py = require("h5py", f"Reading {allowance.path}")
    with reading(allowance.path, "HDF5 file"), h5py.File(source, "r") as file:
        attributes = TextAttributes(file, data, allowance)
        items = dict(_items(h5py, file, allowance))
        datasets = sorted(name for name, item in items.items() if isinstance(item, h5py.Dataset))
        if any("/vars/" in name for name in datasets):
            datasets.sort(key=_keras_3_order)
        recorded = [name for root in ("", "model_weights/") for name in _recorded_order(items, root, attributes)]
        held = set(datasets)
        in_order = dict.fromkeys(name for name in [*recorded, *datasets] if name in held)
        values = {name.replace("/", "."): _values(name, items[name], attributes, allowance) for name in in_order}
        config = attributes.text(file, "model_config")
        backend = attributes.text(items.get("model_weights", file), "backend")
        return Contents(
            arrays={name: array for name, array in values.items() if array is not None},
            is_ordered=bool(recorded),
            keras_model=KerasModel(read_json(config, allowance)) if config else None,
            flips_kernels=backend == "theano",
        )


def _items(h5py: Any, file: Any, allowance: Allowance) -> Iterator[tuple[str, Any]]:
    """Each group and dataset once, with its path. No link to another place or file is followed."""
    yield "", file
    seen = {file["/"].id}
    waiting = deque([("", file, 1)])
    while waiting:
        prefix, group, depth = waiting.popleft()
        allowance.check_depth(depth)
        for key in group:
            allowance.spend(_BOOKKEEPING_BYTES + len(prefix))
            if not isinstance(group.get(key, getlink=True), h5py.HardLink) or (item := group[key]).id in seen:
                continue
            seen.add(item.id)
            yield prefix + key, item
            if isinstance(item, h5py.Group):
                waiting.append((f"{prefix}{key}/", item, depth + 1))


def _values(name: str, dataset: Any, attributes: TextAttributes, allowance: Allowance) -> np.ndarray | None:
    """None if the dataset holds no numbers."""
    # HDF5 has no bfloat16, so Keras stores its bytes, and notes the type beside them.
    is_bfloat16 = dataset.dtype == "V2" and attributes.text(dataset, "dtype") == "bfloat16"
    if dataset.shape is None or not (is_bfloat16 or dataset.dtype.kind in "biufc"):
        return None
    if dataset.external or dataset.is_virtual:
        raise RefusedFileError(f"{name} in {allowance.path} keeps its data in another file, which is not followed.")
    allowance.spend(math.prod(dataset.shape) * dataset.dtype.itemsize)
    if dataset.chunks:
        chunks = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks, strict=True))
        allowance.check(chunks * _BOOKKEEPING_BYTES + math.prod(dataset.chunks) * dataset.dtype.itemsize)
    values = np.asarray(dataset[()])
    if is_bfloat16:
        return values.view(named_dtype("bfloat16")).astype("float32")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _recorded_order(items: dict[str, Any], root: str, attributes: TextAttributes) -> Iterator[str]:
    """The older format lists the layers, and each layer's weights, in attributes."""
    for layer in dict.fromkeys(attributes.texts(items.get(root.rstrip("/")), "layer_names")):
        for weight in attributes.texts(items.get(root + layer), "weight_names"):
            yield f"{root}{layer}/{weight}"


def _keras_3_order(name: str) -> list[Any]:
    return [(_PARTS.index(part) if part in _PARTS else -1, natural_order(part)) for part in name.split("/")]


def read_archive(archive: zipfile.ZipFile, allowance: Allowance) -> Contents:
    """The arrays under their layers' own names, which only the archive's configuration has."""
    weights = read_member(archive, ARCHIVED_WEIGHTS)
    arrays = _read_hdf5(io.BytesIO(weights), weights, allowance).arrays
    with reading(f"config.json in {allowance.path}", "configuration of Keras"):
        config = read_json(read_member(archive, "config.json"), allowance)
        prefixes = dict(_places(config, "", ""))
        model = KerasModel(config)
    by_place: dict[str, dict[str, np.ndarray]] = {place: {} for place in prefixes}
    others = {}
    for name, array in arrays.items():
        match = re.fullmatch(r"((?:layers\.\w+\.)+)(.*)", name)
        place = match and re.sub(r"_(?!\d+\.)", "", match[1])
        if match and place in prefixes:
            by_place[place][prefixes[place] + match[2]] = array
        else:
            others[name] = array
    in_layers = {name: array for group in by_place.values() for name, array in group.items()}
    is_ordered = all(name.startswith(("optimizer.", "metrics.")) for name in others)
    return Contents(in_layers | others, is_ordered, model)


def _places(model: dict[str, Any], place: str, name: str) -> Iterator[tuple[str, str]]:
    """For each layer, where its arrays lie (by its class and a count, less underscores) and its name."""
    counts: Counter[str] = Counter()
    for layer in layer_entries(model):
        kind = layer["class_name"].rpartition(">")[2].lower().replace("_", "")
        numbered = f"{kind}_{counts[kind]}" if counts[kind] else kind
        counts[kind] += 1
        inner_place = f"{place}layers.{numbered}."
        inner_name = f"{name}{layer['config'].get('name', numbered)}."
        yield inner_place, inner_name
        yield from _places(layer, inner_place, inner_name)
