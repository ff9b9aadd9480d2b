"""`theano.misc.pkl_utils`: a zip of a pickle and its arrays, which `numpy.load` can read by the variables' names."""

import io
import pickle
import zipfile
from functools import cache
from itertools import chain, count
from typing import Any

import numpy as np

from framework.compat.python2.pickles import Unpickler
from framework.engine import Shared

__all__ = ["dump", "load"]

_PICKLE = "pkl"


class _Pickler(pickle.Pickler):
    def __init__(self, file: Any, protocol: int | None, archive: zipfile.ZipFile) -> None:
        super().__init__(file, protocol)
        self._archive = archive
        self._variable_names: dict[int, str] = {}
        self._written: dict[int, tuple[str, np.ndarray]] = {}  # An array is held, so that no other takes its id.

    def persistent_id(self, obj: Any) -> str | None:
        if isinstance(obj, Shared) and obj.name:
            self._variable_names[id(obj.container.storage[0])] = obj.name
        if type(obj) is not np.ndarray or obj.dtype.hasobject:
            return None
        if id(obj) not in self._written:
            name = self._free_name(self._variable_names.get(id(obj), f"array_{len(self._written)}"))
            with self._archive.open(name, "w", force_zip64=True) as entry:
                np.save(entry, obj)
            self._written[id(obj)] = name, obj
        return f"ndarray.{self._written[id(obj)][0]}"

    def _free_name(self, wanted: str) -> str:
        taken = {_PICKLE, *self._archive.namelist()}
        return next(name for name in chain([wanted], (f"{wanted}_{n}" for n in count(2))) if name not in taken)


def dump(obj: Any, file_handler: Any, protocol: int | None = None) -> None:
    with zipfile.ZipFile(file_handler, "w", zipfile.ZIP_DEFLATED) as archive:
        pickled = io.BytesIO()
        _Pickler(pickled, protocol, archive).dump(obj)
        archive.writestr(_PICKLE, pickled.getvalue())


def load(f: Any) -> Any:
    """Like any `pickle.load`, this runs the code that the file names."""
    with zipfile.ZipFile(f) as archive:

        @cache
        def array(reference: str) -> np.ndarray:
            kind, _, name = reference.partition(".")
            with archive.open(name) as entry:
                if kind == "gpuarray":
                    Unpickler(entry).load()  # The name of its device comes first.
                return np.lib.format.read_array(entry)

        unpickler: Any = Unpickler(io.BytesIO(archive.read(_PICKLE)))
        unpickler.persistent_load = array
        return unpickler.load()
