"""Datasets as 5473ce0 and b583f3c pickled them, and the hashes that their checkpoints hold of data."""

import hashlib
import json
import os
from typing import Any

import numpy as np

from framework.datasets import buckets, hashing, joining
from framework.datasets.batching import Batching
from framework.datasets.dataset import Dataset
from framework.datasets.sources import images, objects, stream
from framework.datasets.sources.columns import Columns, is_array
from framework.datasets.sources.sequences import Padded
from framework.datasets.sources.source import Batch, Source, Subset

State = dict[str, Any]


# The states of classes that still exist


def dataset_state(old: State) -> State:
    state = {"schema": old["schema"], "static": old["static"], "batching": Batching()}
    state["_first_static_crcs"] = old.get("_static_crcs") or hashing.crcs_of_variables(old["static"])
    if "storage" in old:  # b583f3c. Several datasets could share one Storage, which has turned into their parent.
        parent = old["storage"]
        return state | {"source": parent.source, "_mem_size": parent._mem_size, "_parent": parent}
    if "store" in old:  # It holds the values that replace() gave.
        state["store"] = old["store"]
    return state | {"source": _upgraded(old["_source"]), "_mem_size": old["_mem_size"], "_parent": old["_parent"]}


def memory_store_state(old: State) -> State:
    state = {"variables": old["variables"], "_static": old["_static"], "replaced": set()}
    if "feed" in old:  # b583f3c
        return state | {"_stored": old["feed"].stored, "_index": old["feed"].index}
    return state | {"_stored": old["_stored"], "_index": old["_index"]}


def online_store_state(old: State) -> State:
    return {"_source": old["_source"], "_static": old["_static"], "_window_bytes": old["feed"].window_bytes}


def _upgraded(source: Any) -> Any:
    """The source, once it has been given the attributes that it lacked."""
    if isinstance(source, Subset):
        Subset.__init__(source, _upgraded(source.whole), source.index)
    elif isinstance(source, Padded):
        source.padded_fields = list(source.sequences)
    elif isinstance(source, objects.Items):
        source.repeatable = type(source.items) in (list, tuple)
        vars(source).pop("latest", None)
    elif isinstance(source, images.Images):
        source.frame = 0
    elif type(source) is Columns:
        source.repeatable = all(map(is_array, source.columns.values()))
    return source


def _become(instance: object, kind: type, state: State) -> None:
    instance.__class__ = kind
    vars(instance).update(state)


# Classes of b583f3c that are gone. On opening, each turns into the one that does its job now.


class Storage(Dataset):
    def __setstate__(self, old: State) -> None:
        renamed = {"_source": old["source"], "_mem_size": old["mem_size"], "_parent": old["parent"], "schema": None}
        _become(self, Dataset, dataset_state(old | renamed))


class Together(Dataset):
    def __setstate__(self, old: State) -> None:
        others = dict(old["parts"])
        first = others.pop("")
        _become(self, Dataset, vars(joining.together(first, batch_sizes=old["_batch_sizes"], **others)))


class Bucketed(Dataset):
    def __setstate__(self, old: State) -> None:
        _become(self, Dataset, dataset_state(old) | {"batching": buckets.ByLength(old["_cut"], old["_ends"])})


class MemoryFeed:
    """A store reads what it needs of its feed's attributes, and drops it."""


OnlineFeed = StreamFeed = MemoryFeed


# Classes of 5473ce0 that are gone


class Images(images.Images):
    def __setstate__(self, state: State) -> None:
        labels = {"y": state.pop("labels")} if "labels" in state else {}
        added = {"background": None, "image_shape": state["fields"]["x"].shape, "columns": {"x": self} | labels}
        _become(self, images.Images, state | added)


class Examples(objects.Items):
    def __setstate__(self, state: State) -> None:
        added = {"items": state.pop("examples"), "convert": _converter(state, single=True), "length": 1}
        _become(self, objects.Items, state | added)


class Batches(objects.Items):
    def __setstate__(self, state: State) -> None:
        del state["count"], state["_latest"]
        added = {"items": state.pop("batches"), "convert": _converter(state)}
        _become(self, objects.Items, state | added)


class Stream(stream.Stream):
    def __setstate__(self, state: State) -> None:
        del state["one_shot"], state["_unfinished"]  # a stream in the middle of a pass could not be pickled
        added = {"convert": _converter(state), "single": False, "unread": None, "unfinished": None}
        _become(self, stream.Stream, state | added)


class _SparseRows:
    def __setstate__(self, state: State) -> None:
        _become(self, type(state["matrix"]), dict(vars(state["matrix"])))


def _converter(state: State, single: bool = False) -> objects.Converter:
    convert = objects.Converter(state.pop("names"), single)
    convert.fields = state["fields"]
    return convert


# Hashes


def released_hashes(data: Dataset) -> tuple[str, str]:
    """What `fingerprint()` and `checksum()` gave in b583f3c, which checkpoints of versions 1 and 2 hold.

    Both are of the rows as first given. The fingerprint is of a sample of them.
    """
    if isinstance(data.batching, joining.Together):
        assert data._parent is not None
        by_part = {name: released_hashes(part) for name, part in {"": data._parent, **data.batching.others}.items()}
        fingerprints = {name: fingerprint for name, (fingerprint, _) in by_part.items()}
        checksums = {name: checksum for name, (_, checksum) in by_part.items()}
        return _short_hash(repr(fingerprints).encode()), _short_hash(repr(checksums).encode())
    source = data.source
    sample = b""
    rows = {}
    if isinstance(source, Source):
        sample = _sample(source)
        rows = hashing.crcs(_contents(source, piece) for piece in source.pieces())
    layout = json.dumps([source.size, sorted(source.fields.items())]).encode()
    return _short_hash(layout + sample), hashing.digest(source.size, source.fields, rows, data._first_static_crcs)


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _sample(source: Source) -> bytes:
    """Hashes of eight runs of eight rows, spread evenly."""
    if isinstance(source, Subset):
        return _sample(source.whole) + hashlib.sha256(source.index.tobytes()).digest()
    if isinstance(source, objects.Items):
        return b""
    starts = np.linspace(0, max(source.size - 8, 0), 8).astype(np.int64)
    batch = source.read(np.unique((starts[:, None] + np.arange(8)).clip(max=source.size - 1)))
    parts = [batch[name].tobytes() for name in sorted(batch)]
    if isinstance(source, images.Images):
        parts.insert(0, b"\0".join(map(os.fsencode, source.files)))
    return b"".join(hashlib.sha256(part).digest() for part in parts)


def _contents(source: Source, rows: np.ndarray) -> Batch:
    """The arrays that stood for these rows in a checksum."""
    if isinstance(source, Subset):
        return _contents(source.whole, source.index[rows])
    if isinstance(source, objects.Items):
        return {"rows": rows}
    if not isinstance(source, Columns):
        return source.take(rows)
    contents = {}
    if isinstance(source, images.Images):
        files = [source.files[row] for row in rows]
        contents["names"] = np.frombuffer(b"".join(os.fsencode(file.as_posix()) + b"\0" for file in files), np.uint8)
        contents["sizes"] = np.array([(source.folder / file).stat().st_size for file in files])
    for name, column in source.columns.items():
        if hasattr(column, "tocsr"):
            part = column[rows]
            contents[f"{name} lengths"] = np.diff(part.indptr).astype(np.int64)
            contents[f"{name} columns"] = part.indices.astype(np.int64)
            contents[name] = part.data
        elif is_array(column):
            contents |= source.narrowed(name).take(rows)
    return contents
