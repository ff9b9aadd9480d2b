"""`pickle` and `cPickle`, for programs whose files Python 2 may have written."""

import datetime
import io
import pickle
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from framework.compat.python2.text import ByteString, as_bytes

_SCALAR = np.float64(0).__reduce__()[0]
# These are made from a string that holds bytes.
_FROM_BYTES = (_SCALAR, datetime.datetime, datetime.date, datetime.time)
_USUAL: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch


class Unpickler(pickle._Unpickler):
    """Reads a string as any other is read, and turns it back into bytes where it holds the data of an array.

    The usual `encoding="latin1"` keeps arrays, but garbles the words of a vocabulary.
    """

    stack: list[Any]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_USUAL)

    def __init__(self, file: Any, **options: Any) -> None:
        binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
        super().__init__(binary, encoding="utf-8", errors="surrogateescape")

    def _build(self) -> None:
        made, state = self.stack[-2:]
        if isinstance(made, np.ndarray) and isinstance(state, tuple):
            self.stack[-1] = tuple(map(as_bytes, state))
        _USUAL[pickle.BUILD[0]](self)

    def _reduce(self) -> None:
        function, arguments = self.stack[-2:]
        if any(function is kind for kind in _FROM_BYTES):
            self.stack[-1] = tuple(map(as_bytes, arguments))
        _USUAL[pickle.REDUCE[0]](self)

    dispatch[pickle.BUILD[0]] = _build
    dispatch[pickle.REDUCE[0]] = _reduce


def load(file: Any, **options: Any) -> Any:
    return Unpickler(file).load()


def loads(data: Any, **options: Any) -> Any:
    return load(io.BytesIO(as_bytes(data)))


def dump(obj: Any, file: Any, protocol: int | None = None) -> None:
    pickle.dump(obj, file.buffer if isinstance(file, io.TextIOWrapper) else file, protocol)


def dumps(obj: Any, protocol: int | None = None) -> ByteString:
    return ByteString(pickle.dumps(obj, protocol))
