"""The text in an HDF5 file's attributes, held to the file's allowance.

Text of variable length lies in a heap, and its attribute holds a length and a place there. The HDF5 library allocates
that length before it looks in the heap, and has no call that tells it. It also walks some damaged heaps for ever.
So both are checked in the file's bytes, as "Attribute Message" and "Global Heap" in HDF5's specification lay them out.
"""

import math
import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from framework.weights.limits import ITEM_BYTES, Allowance
from framework.weights.safetensors_files import natural_order

_HEAD = struct.Struct("<BxHHH")  # the version, and the sizes of the name, the datatype and the dataspace
_VARIABLE_LENGTH = 9  # the class of such a datatype


class TextAttributes:
    def __init__(self, file: Any, data: bytes | mmap.mmap, allowance: Allowance) -> None:
        """`data` holds the bytes of the open h5py `file`."""
        self._data, self._allowance = data, allowance
        self._address_size, self._length_size = file.id.get_create_plist().get_sizes()
        self._base = file.userblock_size  # where addresses count from
        self._checked_keys: set[str] = set()
        self._checked_heaps = {0}  # which stands for no heap

    def text(self, item: Any, key: str) -> str:
        """The text of a group's or a dataset's attribute. It is empty if there is none."""
        return "".join(self.texts(item, key))

    def texts(self, item: Any, key: str) -> list[str]:
        """The list of texts in an attribute. Keras cuts a long one into the attributes key0, key1 and so on."""
        names = [name for name in getattr(item, "attrs", ()) if re.fullmatch(rf"{key}\d*", name)]
        if names and key not in self._checked_keys:
            self._checked_keys.add(key)
            for size, heap in self._references(key):
                self._allowance.spend(ITEM_BYTES + size)
                if heap not in self._checked_heaps:
                    self._checked_heaps.add(heap)
                    self._check_heap(self._base + heap)
        values = [value for name in sorted(names, key=natural_order) for value in _values(item.attrs, name)]
        return [value.decode() if isinstance(value, bytes) else str(value) for value in values]

    def _references(self, key: str) -> Iterator[tuple[int, int]]:
        """The stated size and the heap of each text of variable length, in all the file's attributes of this name."""
        for name in re.finditer(key.encode() + rb"\d*\0", self._data):
            self._allowance.spend(ITEM_BYTES)
            for datatype, dataspace, values in self._parts(name):
                if self._number(datatype, 1) % 16 == _VARIABLE_LENGTH:
                    character_size = self._number(datatype + 12, 4)
                    step = 4 + self._address_size + 4  # a length, the heap's address, and a number in the heap
                    for place in range(values, len(self._data), step)[: self._count(dataspace)]:
                        yield self._number(place, 4) * character_size, self._number(place + 4, self._address_size)

    def _check_heap(self, start: int) -> None:
        """Each of its objects must lead on to the next, within the heap."""
        head_size = _padded(8 + self._length_size, 8)  # of the heap, and of each object
        place, end = start + head_size, start + self._number(start + 8, self._length_size)
        while place + head_size <= end:
            self._allowance.spend(ITEM_BYTES)
            size = self._number(place + 8, self._length_size)
            is_free_space = self._number(place, 2) == 0
            step = size if is_free_space else head_size + _padded(size, 8)
            if not 0 < step <= end - place:
                raise ValueError("the heap that holds the text of its attributes is broken")
            place += step

    def _parts(self, name: re.Match[bytes]) -> Iterator[tuple[int, int, int]]:
        """Where the datatype, dataspace and values start, if an attribute's head stands before the name."""
        # Version 1 pads each part to 8 bytes, and version 3 has a further byte in its head.
        for version, head_size, padding in ((1, 8, 8), (2, 8, 1), (3, 9, 1)):
            stated_version, *sizes = _HEAD.unpack_from(self._data, name.start() - head_size)
            if (stated_version, sizes[0]) == (version, len(name[0])):
                name_size, type_size, space_size = (_padded(size, padding) for size in sizes)
                datatype = name.start() + name_size
                yield datatype, datatype + type_size, datatype + type_size + space_size

    def _count(self, dataspace: int) -> int:
        version, axes = self._number(dataspace, 1), self._number(dataspace + 1, 1)
        shape = dataspace + (8 if version == 1 else 4)
        return math.prod(self._number(shape + axis * self._length_size, self._length_size) for axis in range(axes))

    def _number(self, place: int, size: int) -> int:
        return int.from_bytes(self._data[place : place + size], "little")


def checked_texts(item: Any, key: str) -> list[str]:
    """The texts in one attribute of a group or a dataset, whose file h5py has opened by its path."""
    path = Path(item.file.filename)
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return TextAttributes(item.file, data, Allowance(path)).texts(item, key)


def _padded(size: int, multiple: int) -> int:
    return size + -size % multiple


def _values(attributes: Any, name: str) -> list[Any]:
    """Other types that hold lengths, or a type that is described elsewhere in the file, were not checked."""
    attribute = attributes.get_id(name)
    if attribute.shape is None or 0 in attribute.shape:
        return []
    is_text = (attribute.dtype.metadata or {}).get("vlen") in (str, bytes)
    if attribute.dtype.hasobject and (not is_text or attribute.get_type().committed()):
        raise ValueError(f"the attribute {name} is not plain text")
    return list(np.ravel(np.asarray(attributes[name], object)))
