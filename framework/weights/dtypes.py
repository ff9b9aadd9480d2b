"""The element types of other libraries' files, and reading a run of such elements."""

from typing import IO

import ml_dtypes
import numpy as np

_CHUNK = 1 << 20


def named_dtype(name: str) -> np.dtype:
    """NumPy's dtype of this name, or one of the narrow floats that it lacks."""
    return np.dtype(getattr(ml_dtypes, name, name))


def read_as(dtype: np.dtype) -> np.dtype:
    """Floats that NumPy lacks become float32, which holds them exactly."""
    return np.dtype("float32") if dtype.type.__module__ == "ml_dtypes" else dtype


def read_values(file: IO[bytes], dtype: np.dtype, size: int) -> np.ndarray:
    """The next `size` elements of `file`, in the type that `read_as` gives."""
    raw = np.empty(size * dtype.itemsize, np.uint8)
    for start in range(0, len(raw), _CHUNK):  # in parts, since a zip file reads into a buffer of its own first
        part = raw[start : start + _CHUNK]
        if file.readinto(part) != len(part):  # type: ignore[attr-defined]
            raise EOFError("it ends within an array")
    return raw.view(dtype).astype(read_as(dtype), copy=False)
