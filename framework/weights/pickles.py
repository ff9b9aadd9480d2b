"""Reading Python 2 and 3 pickles as data, without importing or calling anything that they name."""

import gzip
import io
import math
import pickle
import re
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from framework._support.files import PathLike
from framework.errors import DamagedFileError
from framework.weights.limits import ITEM_BYTES, MOST_DEPTH, Allowance, RefusedFileError, check_shape, reading

GZIP_MAGIC = b"\x1f\x8b"
_LONGEST_KEY = 1000


class Record:
    """What a pickle says about an object whose class is not on the allow-list. It has no behaviour."""

    class_name: ClassVar[str] = ""
    args: tuple[Any, ...]
    state: Any
    attributes: dict[Any, Any]
    """The object's `__dict__` and slots, where its state has the usual form."""
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> "Record":
        record = super().__new__(cls)
        record.args = args
        record.state = None
        record.attributes = {}
        record.items = {}
        return record

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    def __repr__(self) -> str:
        return f"<record of {self.class_name}>"


def read_pickle(path: PathLike) -> Any:
    """Read a pickle, gzipped or not, without running any code from it.

    Numbers, strings, containers and NumPy arrays come back as themselves, and Theano's GPU arrays as NumPy arrays.
    Any other object becomes an inert `Record`, and so does a tuple that is a key. Python 2 strings are read as Latin-1.
    """
    objects = read_pickles(Path(path), Allowance(Path(path)))
    if len(objects) > 1:
        raise ValueError(f"{path} holds {len(objects)} pickles, one after another, where one was expected.")
    return objects[0]


def read_pickles(path: Path, allowance: Allowance) -> list[Any]:
    """Like `read_pickle`, for a file that `pickle.dump` wrote to once or several times."""
    data = path.read_bytes()
    if data.startswith(GZIP_MAGIC):
        with reading(path, "gzip file"):
            data = _gunzipped(data, allowance)
    return unpickle(data, str(path), allowance)


def _gunzipped(data: bytes, allowance: Allowance) -> bytes:
    """gzip states no size that can be trusted, so a first pass measures the contents and keeps nothing."""
    with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
        while file.read(1 << 20):
            allowance.check(file.tell())
        size = file.tell()
        file.seek(0)
        return file.read(size)


def unpickle(data: bytes, source: str, allowance: Allowance) -> list[Any]:
    """Every pickle in `data`. Errors name `source`."""
    # A read from memory stops at the end of the data, so a false length allocates nothing.
    stream = io.BytesIO(data)
    objects: list[Any] = []
    try:
        while not objects or stream.tell() < len(data):
            objects.append(SafeUnpickler(stream, allowance).load())
    except RefusedFileError:
        raise
    except EOFError:
        raise DamagedFileError(f"{source} ends before its pickle does: it is truncated, or is not a pickle.") from None
    except Exception as error:  # Damaged input can make the pickle machine raise nearly anything.
        reason = f"{type(error).__name__}: {str(error)[:200]}"
        raise DamagedFileError(
            f"{source} is damaged or is not a pickle, near byte {stream.tell()} ({reason})."
        ) from None
    return objects


def _key(value: Any) -> Any:
    """`value` if it is quick to hash and to compare, and else a record of it, which is hashed by its identity.

    Hashing a tuple walks all of it, with no limit of depth, and long integers can be chosen to have one hash.
    """
    if isinstance(value, str | bytes):
        is_plain = len(value) <= _LONGEST_KEY
    elif isinstance(value, int):
        is_plain = value.bit_length() <= 64
    else:
        is_plain = value is None or isinstance(value, float | np.number | Record | type)
    return value if is_plain else Record(value)


def _dict(pairs: Sequence[Any] = ()) -> dict[Any, Any]:
    return {_key(key): value for key, value in _listed(pairs)}


def _set(items: Sequence[Any] = ()) -> set[Any]:
    return set(map(_key, _listed(items)))


def _listed(items: Any) -> Sequence[Any]:
    """Text or an array would give an object for each entry, which takes far more than was charged for it."""
    if not isinstance(items, list | tuple):
        raise ValueError(f"a set or a dict is made from a {type(items).__name__}")
    return items


def _dtype(record: Record) -> np.dtype:
    """Rebuild a dtype from its code and byte order alone: NumPy trusts the rest of the state, such as pointer flags."""
    code, order = record.args[0], record.state[1]
    if record.class_name != "numpy.dtype" or not isinstance(code, str) or order not in ("<", ">", "|", "="):
        raise ValueError("an array's type is no dtype")
    if not re.fullmatch(r"[biufcSUO]\d{1,9}", code):
        raise ValueError(f"arrays of type {code!r} are not read; only numbers, strings and objects are")
    return np.dtype(object if code.startswith("O") else order + code)


def _contents(raw: Any, dtype: np.dtype, shape: tuple[int, ...]) -> Any:
    """The data of an array, once it is known to be as long as the shape claims."""
    if isinstance(raw, str):
        raw = raw.encode("latin-1")
    if not isinstance(raw, list if dtype.hasobject else (bytes, bytearray)):
        raise ValueError(f"an array of {dtype} holds a {type(raw).__name__}")
    needed = math.prod(check_shape(shape)) * (1 if dtype.hasobject else max(dtype.itemsize, 1))
    if len(raw) != needed:
        raise ValueError(f"an array claims shape {shape} of {dtype}, which takes {needed}, but holds {len(raw)}")
    return raw


def _from_buffer(raw: Any, record: Record, shape: tuple[int, ...], order: Any, axes: Any = None) -> np.ndarray:
    dtype = _dtype(record)
    flat = np.frombuffer(_contents(raw, dtype, shape), dtype).astype(dtype.newbyteorder("="))
    if axes is not None:
        return flat.reshape(shape).transpose(check_shape(axes))
    return flat.reshape(shape, order="F" if order == "F" else "C")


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
    "builtins.set": _set,
    "builtins.frozenset": lambda items=(): frozenset(_set(items)),
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": _dict,
    "collections.defaultdict": lambda factory=None: {},
    "copyreg._reconstructor": _instance,
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin-1"),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "theano.compat.python2x.OrderedDict": _dict,
    "theano.sandbox.cuda.type.CudaNdarray_unpickler": _host_copy,
    "theano.sandbox.gpuarray.type.GpuArray_unpickler": _host_copy,
    "theano.gpuarray.type.GpuArray_unpickler": _host_copy,
}
_RENAMED = {"__builtin__": "builtins", "copy_reg": "copyreg"}

_CLASS_BYTES = 2048
_CONTAINER_BYTES = 256
_CALLS = pickle.REDUCE + pickle.NEWOBJ + pickle.NEWOBJ_EX + pickle.INST + pickle.OBJ
_MAKE_CONTAINERS = pickle.EMPTY_SET + pickle.FROZENSET + pickle.EMPTY_DICT + pickle.DICT + pickle.STOP + _CALLS


def _copying_cost(value: Any) -> int:
    """The bytes that a shallow copy takes."""
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    return ITEM_BYTES * len(value) if isinstance(value, tuple | list | dict | set | frozenset) else 0


def _charged(opcode: int, load: Callable[[Any], None]) -> Callable[[Any], None]:
    cost = _CONTAINER_BYTES if opcode in _MAKE_CONTAINERS else ITEM_BYTES

    def load_charged(unpickler: "SafeUnpickler") -> None:
        unpickler.allowance.spend(cost)
        load(unpickler)

    return load_charged


class SafeUnpickler(pickle._Unpickler):
    """The Python unpickler, since the C one lets no subclass check BUILD, and allocates whatever size it is told.

    With a few bytes, a pickle can refer again to anything that it has made. So each step is charged to the file's
    allowance, with whatever it may copy.
    """

    stack: list[Any]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    readline: Callable[[], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, stream: IO[bytes], allowance: Allowance) -> None:
        super().__init__(stream, encoding="latin-1")
        self.allowance = allowance
        self._classes: dict[str, type[Record]] = {}
        self._unfilled: dict[int, np.ndarray] = {}
        self._object_arrays = 0

    def find_class(self, module: str, name: str) -> Any:
        self.allowance.spend(len(module) + len(name))
        full_name = f"{_RENAMED.get(module, module)}.{name}".replace("numpy._core.", "numpy.core.")
        if full_name == "numpy.core.multiarray._reconstruct":
            return self._new_array
        if full_name not in _ALLOWED and full_name not in self._classes:
            self.allowance.spend(_CLASS_BYTES)
            self._classes[full_name] = type("Record", (Record,), {"class_name": full_name})
        return _ALLOWED.get(full_name) or self._classes[full_name]

    def get_extension(self, code: int) -> None:
        raise ValueError("it refers to a class by an extension code")

    def _new_array(self, *ignored: Any) -> np.ndarray:
        array = np.empty(0)
        self._unfilled[id(array)] = array
        return array

    def _call(self, function: Any, args: Any) -> None:
        if not isinstance(args, tuple | list):
            raise ValueError(f"the arguments of a call are a {type(args).__name__}")
        self.allowance.spend(_copying_cost(args))
        if not isinstance(function, type):  # a record only keeps its arguments
            self.allowance.spend(sum(map(_copying_cost, args)))
        self.stack.append(function(*args))

    def _instantiate(self, function: Any, args: Any) -> None:
        self._call(function, args)

    def _load_call(self) -> None:
        args = self.stack.pop()
        self._call(self.stack.pop(), args)

    def _load_call_with_keywords(self) -> None:
        self.stack.pop()  # A record keeps no keywords.
        self._load_call()

    def _load_build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Record):
            self._set_state(target, state)
        elif self._unfilled.pop(id(target), None) is not None:
            self._fill(target, *state[-4:])
        elif not isinstance(target, dict):  # An OrderedDict's own attributes are not data.
            raise ValueError(f"it sets the state of a {type(target).__name__}")

    def _set_state(self, record: Record, state: Any) -> None:
        parts = state if isinstance(state, tuple) else (state,)
        dicts = [part for part in parts if isinstance(part, dict)]
        self.allowance.spend(sum(map(_copying_cost, [parts, *dicts])))
        record.state = state
        record.attributes = {key: value for part in dicts for key, value in part.items()}

    def _fill(self, array: np.ndarray, shape: Any, dtype_record: Record, is_fortran: Any, raw: Any) -> None:
        self.allowance.spend(_copying_cost(raw))
        dtype = _dtype(dtype_record)
        # NumPy frees arrays within arrays by recursion, which a long chain of them would take beyond the stack.
        self._object_arrays += dtype.hasobject
        if self._object_arrays > MOST_DEPTH:
            raise RefusedFileError(
                f"{self.allowance.path} holds over {MOST_DEPTH} arrays of objects. Save them as lists."
            )
        state: Any = (1, shape, dtype, bool(is_fortran), _contents(raw, dtype, shape))
        array.__setstate__(state)

    def _set_items(self, flat: list[Any]) -> None:
        """`flat` has keys and values in turn."""
        target = self.stack[-1].items if isinstance(self.stack[-1], Record) else self.stack[-1]
        if not isinstance(target, dict):
            raise ValueError(f"it sets an item of a {type(target).__name__}")
        target.update(_dict(list(zip(flat[::2], flat[1::2], strict=True))))

    def _load_setitem(self) -> None:
        value = self.stack.pop()
        self._set_items([self.stack.pop(), value])

    def _load_setitems(self) -> None:
        self._set_items(self.pop_mark())

    def _load_dict(self) -> None:
        flat = self.pop_mark()
        self.stack.append({})
        self._set_items(flat)

    def _load_additems(self) -> None:
        items = self.pop_mark()
        set.update(self.stack[-1], map(_key, items))

    def _load_frozenset(self) -> None:
        items = self.pop_mark()
        self.stack.append(frozenset(map(_key, items)))

    def _load_put(self) -> None:
        (index,) = check_shape([int(self.readline())])
        self.memo[index] = self.stack[-1]

    def _load_bytearray(self) -> None:
        (length,) = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(length)))

    _loaders: ClassVar[dict[int, Any]] = {
        **pickle._Unpickler.dispatch,
        pickle.REDUCE[0]: _load_call,
        pickle.NEWOBJ[0]: _load_call,
        pickle.NEWOBJ_EX[0]: _load_call_with_keywords,
        pickle.BUILD[0]: _load_build,
        pickle.SETITEM[0]: _load_setitem,
        pickle.SETITEMS[0]: _load_setitems,
        pickle.DICT[0]: _load_dict,
        pickle.ADDITEMS[0]: _load_additems,
        pickle.FROZENSET[0]: _load_frozenset,
        pickle.PUT[0]: _load_put,
        pickle.BYTEARRAY8[0]: _load_bytearray,
    }
    dispatch: ClassVar[dict[int, Any]] = {opcode: _charged(opcode, load) for opcode, load in _loaders.items()}
