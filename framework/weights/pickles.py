"""Reading Python 2 and 3 pickles as data, without importing or calling anything that they name."""

import gzip
import io
import math
import pickle
import re
import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from framework._support.files import PathLike

GZIP_MAGIC = b"\x1f\x8b"


class Record:
    """What a pickle says about an object whose class is not on the allow-list. It has no behaviour."""

    class_name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> "Record":
        record = super().__new__(cls)
        record.args, record.state, record.items = args, None, {}
        return record

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    @property
    def attributes(self) -> dict[Any, Any]:
        """The object's `__dict__` and slots, where its state has the usual form."""
        parts = self.state if isinstance(self.state, tuple) else (self.state,)
        return {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}

    def __repr__(self) -> str:
        return f"<record of {self.class_name}>"


def read_pickle(path: PathLike) -> Any:
    """Read a pickle, gzipped or not, without running any code from it.

    Numbers, strings, containers and NumPy arrays come back as themselves, and Theano's GPU arrays as NumPy arrays.
    Any other object becomes an inert `Record`. Python 2 strings are read as Latin-1.
    """
    objects = read_pickles(path)
    if len(objects) > 1:
        raise ValueError(f"{path} holds {len(objects)} pickles, one after another, where one was expected.")
    return objects[0]


def read_pickles(path: PathLike) -> list[Any]:
    """Like `read_pickle`, for a file that `pickle.dump` wrote to once or several times."""
    data = Path(path).read_bytes()
    if data.startswith(GZIP_MAGIC):
        try:
            data = gzip.decompress(data)
        except (EOFError, OSError, zlib.error) as error:
            raise ValueError(f"{path} is a damaged or truncated gzip file ({error}). Fetch it again.") from None
    return unpickle(data, str(path))


def unpickle(data: bytes, source: str) -> list[Any]:
    """Every pickle in `data`. Errors name `source`."""
    # A read from memory stops at the end of the data, so a false length allocates nothing.
    stream = io.BytesIO(data)
    objects: list[Any] = []
    try:
        while not objects or stream.tell() < len(data):
            objects.append(SafeUnpickler(stream).load())
    except EOFError:
        raise ValueError(f"{source} ends before its pickle does: it is truncated, or is not a pickle.") from None
    except Exception as error:  # Damaged input can make the pickle machine raise nearly anything.
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise ValueError(f"{source} is damaged or is not a pickle, near byte {stream.tell()} ({reason}).") from None
    return objects


def _dtype(record: Record) -> np.dtype:
    """Rebuild a dtype from its code and byte order alone: NumPy trusts the rest of the state, such as pointer flags."""
    code, order = record.args[0], record.state[1]
    if record.class_name != "numpy.dtype" or not re.fullmatch(r"[biufcSUO]\d+", code) or order not in set("<>|="):
        raise ValueError(f"arrays of type {code!r} are not read; only numbers, strings and objects are")
    return np.dtype(object if code.startswith("O") else order + code)


def _contents(raw: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    """The data of an array, once it is known to be as long as the shape claims."""
    if not all(isinstance(size, int) and size >= 0 for size in shape):
        raise ValueError("an array's shape is not made of sizes")
    if isinstance(raw, str):
        raw = raw.encode("latin-1")
    if not isinstance(raw, list if dtype.hasobject else (bytes, bytearray)):
        raise ValueError(f"an array of {dtype} holds a {type(raw).__name__}")
    needed = math.prod(shape) * (1 if dtype.hasobject else max(dtype.itemsize, 1))
    if len(raw) != needed:
        raise ValueError(f"an array claims shape {shape} of {dtype}, which takes {needed}, but holds {len(raw)}")
    return raw


def _from_buffer(raw: Any, record: Record, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    dtype = _dtype(record)
    flat = np.frombuffer(_contents(raw, dtype, shape), dtype).astype(dtype.newbyteorder("="))
    return flat.reshape(shape, order=order) if axes is None else flat.reshape(shape).transpose(axes)


def _scalar(record: Record, raw: Any) -> Any:
    return raw if not raw else _from_buffer(raw, record, (), "C")[()]


def _instance(cls: Any, base: Any, contents: Any) -> Record:
    """Stands in for `copyreg._reconstructor`, by which protocols 0 and 1 make instances."""
    if not (isinstance(cls, type) and issubclass(cls, Record)):
        raise ValueError("an instance is made from something that is not a class")
    return cls() if contents is None else cls(contents)


def _host_copy(array: Any, *context: Any) -> Any:
    return array


_ALLOWED: dict[str, Callable[..., Any]] = {
    "builtins.set": lambda items=(): set(items),
    "builtins.frozenset": lambda items=(): frozenset(items),
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": lambda pairs=(): dict(pairs),
    "collections.defaultdict": lambda factory=None: {},
    "copyreg._reconstructor": _instance,
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "theano.compat.python2x.OrderedDict": lambda pairs=(): dict(pairs),
    "theano.sandbox.cuda.type.CudaNdarray_unpickler": _host_copy,
    "theano.sandbox.gpuarray.type.GpuArray_unpickler": _host_copy,
    "theano.gpuarray.type.GpuArray_unpickler": _host_copy,
}
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class SafeUnpickler(pickle._Unpickler):
    """The Python unpickler, since the C one lets no subclass check BUILD, and allocates whatever size it is told."""

    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin-1")
        self._unfilled: dict[int, np.ndarray] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{_RENAMED.get(module, module)}.{name}".replace("numpy._core.", "numpy.core.")
        if full_name == "numpy.core.multiarray._reconstruct":
            return self._new_array
        return _ALLOWED.get(full_name) or type("Record", (Record,), {"class_name": full_name})

    def get_extension(self, code: int) -> None:
        raise ValueError("it refers to a class by an extension code")

    def _new_array(self, *ignored: Any) -> np.ndarray:
        array = np.empty(0)
        self._unfilled[id(array)] = array
        return array

    def _load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Record):
            target.state = state
        elif self._unfilled.pop(id(target), None) is not None:
            shape, record, fortran, raw = state[-4:]
            dtype = _dtype(record)
            target.__setstate__((1, shape, dtype, bool(fortran), _contents(raw, dtype, shape)))
        elif not isinstance(target, dict):  # An OrderedDict's own attributes are not data.
            raise ValueError(f"it sets the state of a {type(target).__name__}")

    def _load_bytearray(self) -> None:
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(length)))

    dispatch: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.BUILD[0]: _load_build,
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }
