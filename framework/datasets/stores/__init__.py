"""The two stores in which rows are kept for training, and the windows of batches that they give."""

from framework.datasets.sources.files import memory_budget
from framework.datasets.sources.source import Source, row_bytes
from framework.datasets.sources.stream import Stream
from framework.datasets.stores.memory import MemoryStore
from framework.datasets.stores.online import OnlineStore
from framework.datasets.stores.order import Epoch, Window
from framework.engine import Shared

__all__ = ["Epoch", "MemoryStore", "OnlineStore", "Store", "Window", "choose_store"]

Store = MemoryStore | OnlineStore

# Up to this much, copying overlapping rows apart takes no more memory than an OnlineStore's windows may.
_TOLERATED_OVERLAP_BYTES = 64 << 20


def choose_store(source: Source | Stream, static: dict[str, Shared], mem_size: float | None) -> Store:
    """A `MemoryStore` if the rows stay the same and a copy of them fits the budget, and else an `OnlineStore`."""
    if isinstance(source, Stream) or not source.repeatable:
        return OnlineStore(source, static, mem_size)
    fits = source.size * row_bytes(source.fields) <= memory_budget(mem_size)
    is_wasteful = mem_size is None and source.overlap_bytes > _TOLERATED_OVERLAP_BYTES
    if fits and not is_wasteful:
        return MemoryStore(source, static)
    return OnlineStore(source, static, mem_size)
