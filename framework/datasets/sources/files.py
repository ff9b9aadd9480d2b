"""What the readers of files share: opening a file that may be compressed or damaged, and spooling what it holds."""

import bz2
import gzip
import io
import lzma
import math
import re
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import IO

import numpy as np

from framework._support.files import PathLike, expanded
from framework.engine import free_memory

_PACKINGS: dict[bytes, Callable] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ\0": lzma.open, b"BZh[1-9]1AY&SY": bz2.open}
_MEMORY_SHARE = 0.25  # Of the free memory. Loading takes a second copy, and the model needs room too.


@contextmanager
def opened(path: PathLike, kind: str, *damage: type[Exception]) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked from gzip, bzip2 or xz if need be.

    An error in reading them becomes a ValueError that names the file.

    Args:
        kind: What the file should be, for the message.
        damage: The errors that this format's own library raises for a damaged file.
    """
    complaints: tuple[type[Exception], ...] = (ValueError, *damage)
    with expanded(path).open("rb") as file:
        try:
            unpack = next((unpack for magic, unpack in _PACKINGS.items() if re.match(magic, file.peek(10))), None)
            if unpack is bz2.open:
                complaints += (OSError,)  # bz2 has no error of its own.
            yield unpack(file) if unpack else file
        except (EOFError, struct.error, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
            raise ValueError(f"Cannot read {path} as {kind}: it is cut short or damaged ({error}).") from error
        except complaints as error:
            raise ValueError(f"Cannot read {path} as {kind}: {error}") from error


def memory_budget(mem_size: float | None) -> int:
    """`mem_size` as a checked number of bytes, or the default share of the free memory."""
    if mem_size is None:
        return int(_MEMORY_SHARE * free_memory())
    if not (isinstance(mem_size, Real) and 0 <= mem_size < math.inf):
        raise ValueError(f"mem_size is a number of bytes, such as 200e6, not {mem_size!r}.")
    return int(mem_size)


class Spool(tempfile.SpooledTemporaryFile):
    """Collects an array's bytes: in memory up to `mem_size`, then in a temporary file.

    It grows only as they come, so a header that lies about its size allocates nothing.
    """

    def __init__(self, mem_size: float | None) -> None:
        super().__init__(max(memory_budget(mem_size), 1))  # To the base class, 0 means no limit.

    def array(self, dtype: np.dtype, row_shape: tuple[int, ...]) -> np.ndarray:
        """The rows written so far. The array stays valid after the spool is closed."""
        if isinstance(self._file, io.BytesIO):
            values = np.frombuffer(self._file.getvalue(), dtype)  # which, unlike read(), copies nothing
        else:
            self.seek(0)  # It flushes.
            values = np.memmap(self, dtype, "r")
        return values.reshape(-1, *row_shape)
