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

# Rows that overlap, as sliding windows do, are not copied apart if that would add more than this.
_MOST_OVERLAP_BYTES = 64 << 20
# They are then gathered from memory, which is fast enough in small windows.
_GATHERING_BUDGET = 16 << 20


def choose_store(source: Source | Stream, static: dict[str, Shared], mem_size: float | None) -> Store:
    """A `MemoryStore` if the rows stay the same and a copy of them fits the budget, and else an `OnlineStore`."""
    if isinstance(source, Stream) or not source.repeatable:
        return OnlineStore(source, static, mem_size)
    if mem_size is None and source.overlap_bytes > _MOST_OVERLAP_BYTES:
        # A shuffle by blocks is the better for large windows.
        return OnlineStore(source, static, _GATHERING_BUDGET if source.block is None else None)
    if source.size * row_bytes(source.fields) > memory_budget(mem_size):
        return OnlineStore(source, static, mem_size)
    return MemoryStore(source, static)
