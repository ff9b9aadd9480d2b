"""What `torch.save` writes, in its zip format or the older one, read as data without PyTorch."""

import io
import math
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from framework.weights.dtypes import named_dtype, read_values
from framework.weights.pickles import Record, SafeUnpickler

# The older format begins with a pickle of this number.
_MAGIC = pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)[2:-1]
_STORAGES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "Untyped": "uint8",
}
_DTYPES = {f"torch.{kind}Storage": dtype for kind, dtype in _STORAGES.items()} | {
    "torch.storage.UntypedStorage": "uint8"
}
_NEWER_DTYPES = ("float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64")


class UnsupportedError(ValueError):
    """The file is sound, but holds something that is no plain array."""


@dataclass(eq=False)
class _Storage:
    """A run of elements that tensors are views of. It lies outside the pickle, and is read after it."""

    dtype: np.dtype
    nbytes: int
    values: np.ndarray | None = None

    def fill(self, file: IO[bytes]) -> None:
        self.values = read_values(file, self.dtype, self.nbytes // self.dtype.itemsize)


@dataclass(eq=False)
class TorchTensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> np.ndarray:
        values = self.storage.values
        assert values is not None
        if 0 in self.shape:
            return np.zeros(self.shape, values.dtype)
        # NumPy refuses a view that would reach outside its buffer.
        strides = [stride * values.itemsize for stride in self.strides]
        return np.ndarray(self.shape, values.dtype, values, self.offset * values.itemsize, strides)


def is_old_torch_file(start: bytes) -> bool:
    return start.startswith(b"\x80") and _MAGIC in start


def pickle_in(archive: zipfile.ZipFile) -> str | None:
    """The name of the member that makes this archive PyTorch's, if it is."""
    return next((name for name in archive.namelist() if name.partition("/")[2] == "data.pkl"), None)


def read_torch(path: Path, archive: zipfile.ZipFile | None, most_bytes: int) -> Any:
    """The saved object, with a `TorchTensor` for each tensor. Nothing in it may be larger than `most_bytes`."""
    try:
        if archive is not None:
            return _read_zip(archive, most_bytes)
        with path.open("rb") as file:
            return _read_old(file, most_bytes)
    except UnsupportedError as error:
        raise ValueError(f"The PyTorch file {path} {error}") from None
    except Exception as error:  # Damaged input can make the pickle machine raise nearly anything.
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise ValueError(f"{path} is a damaged or truncated PyTorch file ({reason}). Fetch it again.") from None


def _read_zip(archive: zipfile.ZipFile, most_bytes: int) -> Any:
    folder = str(pickle_in(archive)).partition("/")[0]
    if f"{folder}/byteorder" in archive.namelist() and archive.read(f"{folder}/byteorder") != b"little":
        raise UnsupportedError("is big-endian, which is not read. Save it again on a little-endian machine.")
    unpickler = _TorchUnpickler(io.BytesIO(archive.read(f"{folder}/data.pkl")), most_bytes)
    contents = unpickler.load()
    for key, storage in unpickler.storages.items():
        with archive.open(f"{folder}/data/{key}") as file:
            storage.fill(file)
    return unpickler.checked(contents)


def _read_old(file: IO[bytes], most_bytes: int) -> Any:
    """Five pickles, of which the fourth is the object and the fifth lists the storages; then each of those."""
    for _ in range(3):
        SafeUnpickler(file).load()
    unpickler = _TorchUnpickler(file, most_bytes)
    contents = unpickler.load()
    for key in SafeUnpickler(file).load():
        file.read(8)  # its length, which the pickle has given
        unpickler.storages[key].fill(file)
    return unpickler.checked(contents)


class _TorchUnpickler(SafeUnpickler):
    def __init__(self, stream: IO[bytes], most_bytes: int) -> None:
        super().__init__(stream)
        self.storages: dict[str, _Storage] = {}
        self._tensors: list[TorchTensor] = []
        self._most_bytes = most_bytes

    def checked(self, contents: Any) -> Any:
        for tensor in self._tensors:
            tensor.array()
        return contents

    def find_class(self, module: str, name: str) -> Any:
        if module not in ("torch._utils", "torch._tensor") or not name.startswith("_rebuild"):
            return super().find_class(module, name)
        if name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            return self._tensor
        if name in ("_rebuild_parameter", "_rebuild_parameter_with_state"):
            return lambda tensor, *ignored: tensor
        if name in ("_rebuild_from_type", "_rebuild_from_type_v2"):  # a subclass, or a tensor with attributes
            return lambda rebuild, kind, arguments, state: rebuild(*arguments)
        raise UnsupportedError(f"holds a tensor that is not a plain array ({name}). Save it dense and unquantised.")

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # the older format keeps a class with its source
            return reference[1]
        _, kind, key, _, size, *view = reference
        if kind.class_name not in _DTYPES or any(view):
            raise UnsupportedError(f"holds a {kind.class_name} that is not a plain array. Save it unquantised.")
        dtype = named_dtype(_DTYPES[kind.class_name])
        return self.storages.setdefault(key, _Storage(dtype, self._bounded(size * dtype.itemsize)))

    def _tensor(self, storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> TorchTensor:
        extra = rest[2] if len(rest) > 2 else None  # after requires_grad and the hooks
        if isinstance(extra, type) and issubclass(extra, Record):  # the dtype of an untyped storage
            name = extra.class_name.removeprefix("torch.")
            if name not in _NEWER_DTYPES:
                raise UnsupportedError(f"holds a tensor of {name}, which NumPy cannot hold.")
            storage.dtype = named_dtype(name)
        if any(isinstance(flags, dict) and any(flags.values()) for flags in rest[2:]):
            raise UnsupportedError("holds a negated or conjugated view. Save a clone of it.")
        self._bounded(math.prod(shape))
        self._tensors.append(TorchTensor(storage, offset, tuple(shape), tuple(strides)))
        return self._tensors[-1]

    def _bounded(self, size: int) -> int:
        if not 0 <= size <= self._most_bytes:
            raise ValueError(f"a tensor claims the size {size}, more than the file can hold")
        return size
