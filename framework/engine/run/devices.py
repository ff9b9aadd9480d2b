"""The devices of a run. Each batch is spread over them, and the weights and the data are copied to all."""

from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from framework._support import limits
from framework.engine.run import memory
from framework.engine.types import Value


def free_memory() -> int:
    """The bytes that the default device can still allocate."""
    stats = jax.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return int(stats["bytes_limit"] - stats["bytes_in_use"])
    return limits.free_memory()


def runs_at_once() -> int:
    """How many independent runs the process can keep busy."""
    return limits.cores() if jax.default_backend() == "cpu" else jax.local_device_count()


class Layout:
    """The devices of a run, as a mesh of processes by the devices of each."""

    def __init__(self, devices: int | Literal["all"] | None) -> None:
        self.processes, self.rank = jax.process_count(), jax.process_index()
        available = jax.device_count()
        if devices is None:
            devices = "all" if self.processes > 1 else 1
        if devices != "all" and (type(devices) is not int or not 1 <= devices <= available or devices % self.processes):
            raise ValueError(
                f"devices={devices!r}, but there are {available} in {self.processes} process(es). Pass 'all' or "
                "a count that the processes share equally. For several CPU devices, set JAX_NUM_CPU_DEVICES."
            )
        self.count = available if devices == "all" else devices
        by_process = [[d for d in jax.devices() if d.process_index == rank] for rank in range(self.processes)]
        self._mesh = Mesh(np.array([own[: self.count // self.processes] for own in by_process]), ("process", "device"))
        self._everywhere = NamedSharding(self._mesh, PartitionSpec())

    def jit_options(self) -> dict[str, Any]:
        return {} if self.count == 1 else {"in_shardings": self._everywhere, "out_shardings": self._everywhere}

    def everywhere(self, value: Any) -> Any:
        """`value` on each of this process's devices. Nothing checks that other processes give the same."""
        value = memory.to_device(value) if isinstance(value, np.ndarray) else value
        if self.count == 1:
            return value
        with jax.enable_x64(True):
            copies = [jax.device_put(value, device) for device in self._mesh.local_devices]
            return jax.make_array_from_single_device_arrays(value.shape, self._everywhere, copies)

    def data(self, values: np.ndarray) -> Any:
        """A field's rows, from which `batch` can take any."""
        return memory.with_spare_rows(values) if self.count == 1 else self.everywhere(values)

    def batch(self, data: Value, rows: Value, own_rows: bool) -> Value:
        """These rows of `data`, split among the devices. With `own_rows`, each process gives its own part."""

        def take(data: Value, rows: Value) -> Value:
            return data.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)

        if self.count == 1:
            return take(data, rows)
        if own_rows:
            whole, parts = PartitionSpec(), PartitionSpec("process")
            take = jax.shard_map(take, mesh=self._mesh, in_specs=whole, out_specs=parts, check_vma=False)
        split = NamedSharding(self._mesh, PartitionSpec(("process", "device")))
        return jax.lax.with_sharding_constraint(take(data, rows), split)
