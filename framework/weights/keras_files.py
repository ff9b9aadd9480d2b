"""HDF5 files and `.keras` archives, with Keras's arrays in the order of its layers."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from framework._support.extras import require
from framework.weights.safetensors_files import natural_order

ARCHIVED_WEIGHTS = "model.weights.h5"
# Keras 3 keeps the parts of a layer under their names alone. This is the order in which it uses them.
_PARTS = ("query_dense", "key_dense", "value_dense", "output_dense", "forward_layer", "backward_layer")


class Arrays(NamedTuple):
    """`is_ordered` says whether the file records their order. If not, they are sorted by name."""

    named: dict[str, np.ndarray]
    is_ordered: bool


def read_hdf5(source: Path | IO[bytes], path: Path, most_bytes: int) -> Arrays:
    h5py = require("h5py", f"Reading {path}")
    arrays = {}

    def visit(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.dtype.kind not in "biufc" or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise ValueError(f"{name} in {path} keeps its data in another file, which is not followed.")
        if item.nbytes > most_bytes:
            raise ValueError(f"{name} in {path} claims shape {item.shape}, more than the file can hold.")
        arrays[name] = np.asarray(item[()])

    try:
        with h5py.File(source, "r") as file:
            file.visititems(visit)
            groups: dict[str, Any] = {"": file}
            file.visititems(groups.__setitem__)  # which follows no link to another file
            recorded = [name for root in ("", "model_weights/") for name in _recorded_order(groups, root)]
    except (OSError, RuntimeError) as error:
        raise ValueError(f"{path} is a damaged or truncated HDF5 file ({error}).") from None
    if any("/vars/" in name for name in arrays):
        arrays = {name: arrays[name] for name in sorted(arrays, key=_keras_3_order)}
    ordered = {name: arrays[name] for name in recorded if name in arrays} | arrays
    return Arrays({name.replace("/", "."): array for name, array in ordered.items()}, bool(recorded))


def _recorded_order(groups: dict[str, Any], root: str) -> Iterator[str]:
    """The older format lists the layers, and each layer's weights, in attributes."""
    for layer in _listed(groups.get(root.rstrip("/")), "layer_names"):
        for weight in _listed(groups.get(root + layer), "weight_names"):
            yield f"{root}{layer}/{weight}"


def _listed(group: Any, key: str) -> list[str]:
    """A long list is cut into the attributes key0, key1 and so on."""
    parts = sorted(
        (name for name in getattr(group, "attrs", ()) if re.fullmatch(rf"{key}\d*", name)), key=natural_order
    )
    items = [item for part in parts for item in np.ravel(group.attrs[part])]
    return [item.decode() if isinstance(item, bytes) else str(item) for item in items]


def _keras_3_order(name: str) -> list[Any]:
    return [(_PARTS.index(part) if part in _PARTS else -1, natural_order(part)) for part in name.split("/")]


def read_archive(archive: zipfile.ZipFile, path: Path, most_bytes: int) -> Arrays:
    """The arrays under their layers' own names, which only the archive's configuration has."""
    arrays = read_hdf5(io.BytesIO(archive.read(ARCHIVED_WEIGHTS)), path, most_bytes).named
    try:
        places = dict(_places(json.loads(archive.read("config.json")), "", ""))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is a Keras archive whose config.json cannot be read ({error!r}).") from None
    by_place: dict[str, dict[str, np.ndarray]] = {place: {} for place in places}
    others = {}
    for name, array in arrays.items():
        match = re.fullmatch(r"((?:layers\.\w+\.)+)(.*)", name)
        place = match and re.sub(r"_(?!\d+\.)", "", match[1])
        if match and place in places:
            by_place[place][places[place] + match[2]] = array
        else:
            others[name] = array
    named = {name: array for group in by_place.values() for name, array in group.items()}
    is_ordered = all(name.startswith(("optimizer.", "metrics.")) for name in others)
    return Arrays(named | others, is_ordered)


def _places(model: dict[str, Any], place: str, name: str) -> Iterator[tuple[str, str]]:
    """For each layer, where its arrays lie (by its class and a count, less underscores) and its name."""
    counts: Counter[str] = Counter()
    for layer in model["config"].get("layers", []):
        kind = layer["class_name"].rpartition(">")[2].lower().replace("_", "")
        inner = f"{place}layers.{kind}_{counts[kind]}." if counts[kind] else f"{place}layers.{kind}."
        counts[kind] += 1
        inner_name = f"{name}{layer['config'].get('name', inner.split('.')[-2])}."
        yield inner, inner_name
        yield from _places(layer, inner, inner_name)
