"""Keeping NumPy arrays and device arrays coherent.

A shared variable always holds a true NumPy array, so that plain PyTensor can read and write it. On the CPU that array
is a view of XLA's own buffer, and crossing over costs nothing. Elsewhere it is a read-only copy that remembers its
source. Either way an array that someone else has put there is recognised, because it has no such source.
"""

import threading
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from framework.engine.types import Shared

# Held to read or write several variables, so that no thread sees half of a step.
_EXCHANGE = threading.Lock()


class _Source:
    """The `base` of a NumPy array that mirrors `device_array`."""

    def __init__(self, array: jax.Array) -> None:
        self.device_array = array
        self.host = np.asarray(array)
        interface: dict[str, Any] = dict(self.host.__array_interface__)
        address = interface["data"][0]
        interface["data"] = (address, self.host.size > 0 and address != array.unsafe_buffer_pointer())
        self.__array_interface__ = interface


def to_host(array: jax.Array) -> np.ndarray:
    """A NumPy mirror of a device array that nothing else refers to. Of a replicated one, this process's copy."""
    if len(array.sharding.device_set) > 1:
        array = array.addressable_data(0)
    return np.asarray(_Source(array))


def to_device(value: np.ndarray) -> jax.Array | np.ndarray:
    """The device array that `value` mirrors, or else `value`, which a program will copy in."""
    source = value.base
    return source.device_array if type(source) is _Source else value


def place(value: ArrayLike) -> np.ndarray:
    """A copy of `value` in device memory, which programs use without copying it again."""
    array = np.asarray(value)
    if type(array.base) is _Source:
        return array
    # JAX adopts an aligned host buffer instead of copying it, whatever `may_alias` says: give it one of its own.
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    aligned = raw[start : start + array.nbytes].view(array.dtype.newbyteorder("=")).reshape(array.shape)
    aligned[...] = array
    with jax.enable_x64(True):
        return to_host(jax.device_put(aligned))


def read(variable: Shared) -> jax.Array:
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
            return list(map(read, variables))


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
