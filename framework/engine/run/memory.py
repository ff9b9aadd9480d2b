"""Keeping NumPy arrays and device arrays coherent.

A shared variable always holds a true NumPy array, so that plain PyTensor can read and write it. On the CPU that array
is a view of XLA's own buffer, and crossing over costs nothing. Elsewhere it is a read-only copy that remembers its
source. Either way an array that someone else has put there is recognised, because it has no such source.
"""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from framework.engine.types import Shared

# Held to read or write several variables, so that no thread sees half of a step.
_EXCHANGE = threading.Lock()
_EXTENDED_BYTES = 32 << 20


class _Source:
    """The `base` of a NumPy array that mirrors `device_array`. `extended` is the same, with spare rows after it."""

    extended: jax.Array | None = None

    def __init__(self, array: jax.Array) -> None:
        self.device_array, shape = array, array.shape
        if _is_cpu() and 0 not in shape:
            address = array.block_until_ready().unsafe_buffer_pointer()
            interface = {"shape": shape, "typestr": array.dtype.str, "data": (address, False), "version": 3}
        else:
            self.host = np.asarray(array)
            interface = self.host.__array_interface__
            interface["data"] = (self.host.ctypes.data, self.host.size > 0)
        self.__array_interface__ = interface


@functools.cache
def _is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def to_host(array: jax.Array) -> np.ndarray:
    """A NumPy mirror of a device array that nothing else refers to. Of a replicated one, this process's copy."""
    if array.sharding.num_devices > 1:
        array = array.addressable_data(0)
    return np.asarray(_Source(array))


def to_device(value: np.ndarray) -> jax.Array | np.ndarray:
    """The device array that `value` mirrors, or else `value`, which a program will copy in."""
    source = value.base
    return source.device_array if type(source) is _Source else value


def with_spare_rows(value: np.ndarray) -> Any:
    """As `to_device`, but with as many rows as any other array that was placed with them. Those must not be read."""
    source = value.base
    return to_device(value) if type(source) is not _Source or source.extended is None else source.extended


def place(value: ArrayLike, *, spare_rows: bool = False) -> np.ndarray:
    """A copy of `value` in device memory, which programs use without copying it again.

    With `spare_rows`, data of up to 32 MB is also the start of an array of that size, so that datasets of any number of
    rows can share a program. The rest is never touched, so on a CPU it takes addresses but no memory.
    """
    array = np.asarray(value)
    if type(array.base) is _Source:
        return array
    is_extended = spare_rows and _is_cpu() and 0 < array.nbytes <= _EXTENDED_BYTES
    shape = (_EXTENDED_BYTES // array[0].nbytes, *array.shape[1:]) if is_extended else array.shape
    # JAX adopts an aligned host buffer instead of copying it, whatever `may_alias` says: give it one of its own.
    size = math.prod(shape) * array.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    whole = raw[start : start + size].view(array.dtype.newbyteorder("=")).reshape(shape)
    own = whole[: len(array)] if is_extended else whole
    own[...] = array
    with jax.enable_x64(True):
        source = _Source(jax.device_put(own))
        source.extended = jax.device_put(whole) if is_extended else None
    return np.asarray(source)


def _read(variable: Shared) -> jax.Array:
    """A shared variable's value on the device, where it then stays."""
    storage = variable.container.storage
    value = storage[0]
    if type(getattr(value, "base", None)) is not _Source:
        given, value = value, place(value)
        if storage[0] is given:  # unless another thread has set it meanwhile
            storage[0] = value
    array: jax.Array = value.base.device_array
    return array


def read_all(variables: Sequence[Shared]) -> list[jax.Array]:
    with _EXCHANGE:
        try:
            return [variable.container.storage[0].base.device_array for variable in variables]
        except AttributeError:  # one has been set since it was last read
            return list(map(_read, variables))


def write(variables: Sequence[Shared], values: Sequence[Any], read_before: Sequence[jax.Array] | None = None) -> None:
    """Give shared variables new values, from the device or the host.

    `read_before` holds the values from which the new ones were computed. A variable that another thread has set since
    keeps what it was set to, as if that had happened just after this write.
    """
    # Waiting for the device comes first, so that an interruption leaves all of the old values.
    hosted = [to_host(value) if isinstance(value, jax.Array) else value for value in values]
    with _EXCHANGE:
        for index, (variable, value) in enumerate(zip(variables, hosted, strict=True)):
            storage = variable.container.storage
            if read_before is None or to_device(storage[0]) is read_before[index]:
                storage[0] = value
