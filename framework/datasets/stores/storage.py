"""One dataset's rows: their source, the store chosen for them, and their checksum."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from framework.datasets.sources.files import memory_budget
from framework.datasets.sources.source import Batch, Source, Subset, piece_rows, row_bytes
from framework.datasets.sources.stream import Stream
from framework.datasets.stores.memory import MemoryFeed, MemoryStore
from framework.datasets.stores.online import OnlineStore
from framework.engine import Shared


@dataclass
class Storage:
    source: Source | Stream  # The rows as first given. With a `parent`, a Subset of the parent's.
    static: dict[str, Shared]
    mem_size: float | None
    parent: "Storage | None" = None

    @cached_property
    def store(self) -> MemoryStore | OnlineStore:
        """A part shares its parent's MemoryStore. Otherwise the size decides."""
        source = self.source
        if self.parent and isinstance(source, Subset) and isinstance(whole := self.parent.store.feed, MemoryFeed):
            return MemoryStore(whole.subset(source.index), self.static)
        if isinstance(source, Source) and source.size * row_bytes(source.fields) <= memory_budget(self.mem_size):
            return MemoryStore(source, self.static)
        return OnlineStore(source, self.static, self.mem_size)

    @cached_property
    def crcs(self) -> dict[str, int]:
        """The CRC-32 of each field as first given. A stream has none."""
        return {} if isinstance(self.source, Stream) else crc32s(map(self.source.contents, pieces(self.source)))

    def current(self) -> Source:
        """The rows as they are now: a MemoryStore's may have been replaced. This never makes a store."""
        assert isinstance(self.source, Source)
        if isinstance(store := vars(self).get("store"), MemoryStore):
            return store.feed
        if self.parent and isinstance(self.source, Subset):
            return Subset(self.parent.current(), self.source.index)
        return self.source


def pieces(source: Source) -> list[np.ndarray]:
    """All the row numbers, in runs that are a few megabytes to read."""
    step = piece_rows(source.fields)
    return np.split(np.arange(source.size), range(step, source.size, step))


def crc32s(batches: Iterable[Batch]) -> dict[str, int]:
    """The CRC-32 of each name's bytes, which does not depend on how they were cut into batches."""
    crcs: dict[str, int] = {}
    for batch in batches:
        for name, values in batch.items():
            crcs[name] = zlib.crc32(np.ascontiguousarray(values).data, crcs.get(name, 0))
    return crcs
