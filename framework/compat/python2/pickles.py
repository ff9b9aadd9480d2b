"""`pickle` and `cPickle`, for programs whose files Python 2 and the real Theano may have written."""

import datetime
import io
import pickle
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from pytensor.tensor.sharedvar import TensorSharedVariable

from framework.compat.python2.text import ByteString, as_bytes
from framework.compat.variables import shared

_SCALAR = np.float64(0).__reduce__()[0]
# These are made from a string that holds bytes.
_FROM_BYTES = (_SCALAR, datetime.datetime, datetime.date, datetime.time)
_USUAL: dict[int, Callable[[Any], None]] = pickle._Unpickler.dispatch


_SHARED = ("TensorSharedVariable", "ScalarSharedVariable", "CudaNdarraySharedVariable")
_OF_THEANO: dict[str, Any] = {
    **dict.fromkeys(_SHARED, TensorSharedVariable),
    **dict.fromkeys(("OrderedDict", "OrderedUpdates"), OrderedDict),
    "CudaNdarray_unpickler": np.asarray,
}


class OldGraphPart:
    """Stands for any other object of the real Theano's. It keeps its state, and says why it cannot be used."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __repr__(self) -> str:
        return "<part of a graph that the real Theano pickled: only its shared variables work, so build it again>"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self!r} has no {name}.")

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        raise TypeError(f"{self!r} cannot be called.")


def _shared_state(old: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a shared variable, from those that the real Theano pickled."""
    value = np.asarray(old["container"].state["storage"][0])
    return vars(shared(value, old["name"], broadcastable=old["type"].state["broadcastable"]))


class Unpickler(pickle._Unpickler):
    """Reads a string as any other is read, and turns it back into bytes where it holds the data of an array.

    The usual `encoding="latin1"` keeps arrays, but garbles the words of a vocabulary.
    """

    stack: list[Any]
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = dict(_USUAL)

    def __init__(self, file: Any, **options: Any) -> None:
        binary = file.buffer if isinstance(file, io.TextIOWrapper) else file
        super().__init__(binary, encoding="utf-8", errors="surrogateescape")

    def find_class(self, module: str, name: str) -> Any:
        """What is pickled here names PyTensor's modules, so one of Theano's shows that the real one wrote it."""
        if module.partition(".")[0] == "theano":
            return _OF_THEANO.get(name, OldGraphPart)
        return super().find_class(module, name)

    def _build(self) -> None:
        made, state = self.stack[-2:]
        if isinstance(made, TensorSharedVariable) and isinstance(state["container"], OldGraphPart):
            self.stack[-1] = _shared_state(state)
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
