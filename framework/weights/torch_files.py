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
from framework.weights.limits import Allowance, RefusedFileError, check_shape, read_member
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


@dataclass(eq=False)
class _Storage:
    """A run of elements that tensors are views of. It lies outside the pickle, and is read after it."""

    dtype: np.dtype
    nbytes: int
    values: np.ndarray | None = None

    def fill(self, file: IO[bytes], available: int) -> None:
        if self.nbytes > available:
            raise EOFError("it ends within an array")
        self.values = read_values(file, self.dtype, self.nbytes // self.dtype.itemsize)


@dataclass(eq=False)
class TorchTensor:
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def array(self) -> np.ndarray:
        values = self.storage.values
        if values is None:
            raise ValueError("a tensor has no storage")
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


def read_torch_zip(archive: zipfile.ZipFile, allowance: Allowance) -> Any:
    """The saved object, with a `TorchTensor` for each tensor."""
    folder = str(pickle_in(archive)).partition("/")[0]
    if f"{folder}/byteorder" in archive.namelist() and read_member(archive, f"{folder}/byteorder") != b"little":
        raise _unsupported(allowance, "is big-endian, which is not read. Save it again on a little-endian machine.")
    unpickler = _TorchUnpickler(io.BytesIO(read_member(archive, f"{folder}/data.pkl")), allowance)
    saved = unpickler.load()
    for key, storage in unpickler.storages.items():
        member = archive.getinfo(f"{folder}/data/{key}")
        with archive.open(member) as file:
            storage.fill(file, member.file_size)
    return saved


def read_old_torch(path: Path, allowance: Allowance) -> Any:
    """Five pickles, of which the fourth is the object and the fifth lists the storages; then each of those."""
    with _BoundedFile(path) as file:
        for _ in range(3):
            SafeUnpickler(file, allowance).load()
        unpickler = _TorchUnpickler(file, allowance)
        saved = unpickler.load()
        for key in SafeUnpickler(file, allowance).load():
            file.read(8)  # its length, which the pickle has given
            unpickler.storages[_checked_key(key)].fill(file, file.left())
    return saved


class _BoundedFile(io.BufferedReader):
    """An ordinary file allocates whatever length it is asked to read, and a damaged pickle may ask for any."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size = path.stat().st_size

    def left(self) -> int:
        return self._size - self.tell()

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size if size is None or size < io.DEFAULT_BUFFER_SIZE else min(size, self.left()))


def _unsupported(allowance: Allowance, problem: str) -> RefusedFileError:
    """For a file that is sound, but holds something that is no plain array."""
    return RefusedFileError(f"The PyTorch file {allowance.path} {problem}")


def _checked_key(key: Any) -> str:
    if not isinstance(key, str):
        raise ValueError(f"a storage is named by a {type(key).__name__}")
    return key


class _TorchUnpickler(SafeUnpickler):
    def __init__(self, stream: IO[bytes], allowance: Allowance) -> None:
        super().__init__(stream, allowance)
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module not in ("torch._utils", "torch._tensor") or not name.startswith("_rebuild"):
            return super().find_class(module, name)
        if name in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3"):
            return self._tensor
        if name in ("_rebuild_parameter", "_rebuild_parameter_with_state"):
            return lambda tensor, *ignored: tensor
        if name in ("_rebuild_from_type", "_rebuild_from_type_v2"):  # a subclass, or a tensor with attributes
            return lambda rebuild, kind, arguments, state: self._tensor(*arguments)
        problem = f"holds a tensor that is not a plain array ({name}). Save it dense and unquantised."
        raise _unsupported(self.allowance, problem)

    def persistent_load(self, reference: Any) -> Any:
        if reference[0] == "module":  # the older format keeps a class with its source
            return reference[1]
        _, kind, key, _, size, *view = reference[:6]
        if kind.class_name not in _DTYPES or any(view):
            problem = f"holds a {kind.class_name} that is not a plain array. Save it unquantised."
            raise _unsupported(self.allowance, problem)
        if _checked_key(key) not in self.storages:
            dtype = named_dtype(_DTYPES[kind.class_name])
            nbytes = check_shape([size])[0] * dtype.itemsize
            self.allowance.spend(nbytes)
            self.storages[key] = _Storage(dtype, nbytes)
        return self.storages[key]

    def _tensor(self, storage: _Storage, offset: int, shape: Any, strides: Any, *rest: Any) -> TorchTensor:
        extras = rest[2:4]  # after requires_grad and the hooks
        if extras and isinstance(extras[0], type) and issubclass(extras[0], Record):  # an untyped storage's dtype
            name = extras[0].class_name.removeprefix("torch.")
            if name not in _NEWER_DTYPES:
                raise _unsupported(self.allowance, f"holds a tensor of {name}, which NumPy cannot hold.")
            storage.dtype = named_dtype(name)
        if any(isinstance(flags, dict) and (flags.get("neg") or flags.get("conj")) for flags in extras):
            raise _unsupported(self.allowance, "holds a negated or conjugated view. Save a clone of it.")
        # With strides of 0, a tensor may have far more entries than its storage.
        self.allowance.check(math.prod(check_shape(shape)))
        return TorchTensor(storage, check_shape([offset])[0], tuple(shape), check_shape(strides))
