"""Arrays that arrive in pieces: kept in memory while they are small, else in a temporary file."""

import math
import tempfile
from numbers import Real
from types import TracebackType
from typing import IO, Any

import numpy as np

from framework.engine.run.memory_limit import free_memory

_MEMORY_SHARE = 0.25  # Of the free memory. Loading takes a second copy, and the model needs room too.


def checked_mem_size(mem_size: float | None) -> int | None:
    if mem_size is not None and not (isinstance(mem_size, Real) and 0 <= mem_size < math.inf):
        raise ValueError(f"mem_size is a number of bytes, such as 200e6, not {mem_size!r}.")
    return None if mem_size is None else int(mem_size)


def memory_budget(mem_size: float | None) -> int:
    checked = checked_mem_size(mem_size)
    return int(_MEMORY_SHARE * free_memory()) if checked is None else checked


class Spool:
    """Collects bytes. It grows only as they come, so a header that lies about its size allocates nothing."""

    def __init__(self, mem_size: float | None) -> None:
        self.length = 0
        self._limit = memory_budget(mem_size)
        self._bytes = bytearray()
        self._file: IO[bytes] | None = None

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._file is not None:
            self._file.close()  # A memory map keeps the file's contents alive.

    def write(self, piece: bytes) -> None:
        self.length += len(piece)
        if self._file is None and self.length > self._limit:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(self._bytes)
            self._bytes = bytearray()
        if self._file is None:
            self._bytes += piece
        else:
            self._file.write(piece)

    def array(self, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(self._bytes, dtype).reshape(shape)
        self._file.flush()
        return np.memmap(self._file, dtype, "r", shape=shape)
