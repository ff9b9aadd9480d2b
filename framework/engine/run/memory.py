"""Keeping NumPy arrays and device arrays coherent.

A shared variable always gives a true NumPy array, so that plain PyTensor can read and write it. That array is made
only when someone asks for it, and remembers its source. On the CPU it is a view of XLA's own buffer, and elsewhere a
read-only copy. An array that someone else has put there is recognised, because it has no such source.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from framework.engine import backend, internals
from framework.engine.internals import EXCHANGE, storage_of
from framework.engine.types import Shared

_EXTENDED_BYTES = 32 << 20


class Source(internals.Unread):
    """A device array, as the `base` of the NumPy arrays that mirror it. `np.asarray(source)` makes one.

    Args:
        array: Of a replicated one, `device_array` is this process's first copy, and `replicated` the whole.
        host: Its values, if the host has them already.
    """

    extended: jax.Array | None = None  # the same, with spare rows after it
    replicated: jax.Array | None = None

    def __init__(self, array: jax.Array, host: np.ndarray | None = None) -> None:
        if _has_several_devices() and array.sharding.num_devices > 1:  # asking an array takes a microsecond
            self.replicated, array = array, array.addressable_data(0)
        self.device_array, self._host = array, host

    @property
    def base(self) -> "Source":
        """As for a mirror, in whose place it stands until one is needed."""
        return self

    @property
    def __array_interface__(self) -> dict[str, Any]:
        array = self.device_array
        if shares_memory() and 0 not in array.shape:
            address = array.block_until_ready().unsafe_buffer_pointer()
            return {"shape": array.shape, "typestr": array.dtype.str, "data": (address, False), "version": 3}
        if self._host is None:
            self._host = jax.device_get(array)
        return self._host.__array_interface__ | {"data": (self._host.ctypes.data, self._host.size > 0)}

    def __reduce__(self) -> tuple[Any, ...]:
        return np.array, (np.asarray(self),)


def resident(variable: Shared) -> Shared:
    """Let a variable that has just been made keep its values on the device, until someone reads them.

    Any other is copied to the host whenever it changes, since a function of plain PyTensor's may hold its storage.
    """
    internals.allow_unread_values(variable)
    return variable


@functools.cache
def shares_memory() -> bool:
    """Whether the device's memory is the host's."""
    return backend.platform() == "cpu"


@functools.cache
def _has_several_devices() -> bool:
    return jax.device_count() > 1


def to_host(array: jax.Array) -> np.ndarray:
    """A NumPy mirror of a device array that nothing else refers to. Of a replicated one, this process's copy."""
    return np.asarray(Source(array))


def to_device(value: np.ndarray) -> jax.Array | np.ndarray:
    """The device array that `value` mirrors, or else `value`, which a program will copy in."""
    source = value.base
    return source.device_array if type(source) is Source else value


def with_spare_rows(value: np.ndarray) -> Any:
    """As `to_device`, but with as many rows as any other array that was placed with them. Those must not be read."""
    source = value.base
    return to_device(value) if type(source) is not Source or source.extended is None else source.extended


def place(value: ArrayLike, *, spare_rows: bool = False) -> np.ndarray:
    """A copy of `value` in device memory, which programs use without copying it again.

    With `spare_rows`, data of up to 32 MB is also the start of an array of that size, so that datasets of any number of
    rows can share a program. The rest is never touched, so on a CPU it takes addresses but no memory.
    """
    array = np.asarray(value)
    if type(array.base) is Source:
        return array
    room = Room(array.shape, array.dtype, spare_rows=spare_rows)
    room.values[...] = array
    return room.placed()


class Room:
    """Memory for an array that is too large to copy: fill `values`, then take `placed()`. It is as from `place`."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, *, spare_rows: bool = False) -> None:
        backend.platform()  # before placing starts XLA
        dtype = np.dtype(dtype).newbyteorder("=")
        size = math.prod(shape) * dtype.itemsize
        self._is_extended = spare_rows and shares_memory() and 0 < size <= _EXTENDED_BYTES
        whole_shape = (_EXTENDED_BYTES // (size // shape[0]), *shape[1:]) if self._is_extended else shape
        # JAX adopts an aligned host buffer instead of copying it, whatever `may_alias` says: give it one of its own.
        whole_size = math.prod(whole_shape) * dtype.itemsize
        raw = np.empty(whole_size + 64, np.uint8)
        start = -raw.ctypes.data % 64
        self._whole = raw[start : start + whole_size].view(dtype).reshape(whole_shape)
        self.values = self._whole[: shape[0]] if self._is_extended else self._whole

    def placed(self) -> np.ndarray:
        with jax.enable_x64(True):
            source = Source(jax.device_put(self.values), self.values)
            source.extended = jax.device_put(self._whole) if self._is_extended else None
        return np.asarray(source)


def source_of(variable: Shared) -> Source:
    """A shared variable's value on the device, where it then stays."""
    cell = storage_of(variable)
    value = cell[0]
    if type(getattr(value, "base", None)) is not Source:
        given, value = value, place(value)
        if cell[0] is given:  # unless another thread has set it meanwhile
            cell[0] = value
    return value.base


def read_all(variables: Sequence[Shared]) -> list[jax.Array]:
    """The present values, on the device, all from between the same two steps."""
    with EXCHANGE:
        try:
            return [value.base.device_array for value in internals.stored_values(variables)]
        except AttributeError:  # one has been set since it was last read
            return [source_of(variable).device_array for variable in variables]


def snapshot(variables: Sequence[Shared]) -> list[np.ndarray | Source]:
    """The present values, for `write` or `np.array` to take later. They stay on the device that has them."""
    with EXCHANGE:
        if shares_memory():  # where a borrowed array can be changed in place
            return [variable.get_value() for variable in variables]
        return list(map(source_of, variables))


def write(variables: Sequence[Shared], values: Sequence[Any], read_before: Sequence[jax.Array] | None = None) -> None:
    """Give shared variables new values, from the device, the host or a snapshot.

    `read_before` holds the values from which the new ones were computed. A variable that another thread has set since
    keeps what it was set to, as if that had happened just after this write.
    """
    with EXCHANGE:
        # Any waiting for the device comes first, so that an interruption leaves all of the old values.
        held = [Source(value) if _is_on_device(value.__class__) else value for value in values]
        for index in internals.needing_arrays(variables):
            if type(held[index]) is Source:
                held[index] = np.asarray(held[index])
        cells = internals.storages_of(variables)
        if read_before is None:
            for cell, value in zip(cells, held, strict=True):
                cell[0] = value
            return
        for cell, value, before in zip(cells, held, read_before, strict=False):
            old = cell[0]
            if (old.device_array if type(old) is Source else to_device(old)) is before:
                cell[0] = value


@functools.cache
def _is_on_device(kind: type) -> bool:
    return issubclass(kind, jax.Array)
