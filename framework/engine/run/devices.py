"""The devices of a run. Each batch is spread over them, and the weights and the data are copied to all."""

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from framework._support import limits
from framework.engine import backend
from framework.engine.cluster import processes
from framework.engine.graph.tracing import Trace
from framework.engine.native import copies
from framework.engine.run import memory
from framework.engine.types import Shared, Value


def free_memory() -> int:
    """The bytes that data can still take: on the default device, and on the host, which keeps a copy."""
    stats = backend.local_devices()[0].memory_stats()
    if stats and "bytes_limit" in stats:
        return min(int(stats["bytes_limit"] - stats["bytes_in_use"]), limits.free_memory())
    return limits.free_memory()


def runs_at_once() -> int:
    """How many independent runs the process can keep busy."""
    return limits.cores() if backend.platform() == "cpu" else len(backend.local_devices())


class Layout:
    """The devices of a run, as a mesh of processes by the devices of each."""

    def __init__(self, devices: int | Literal["all"] | None) -> None:
        self.processes, self.rank = backend.process_count(), backend.process_index()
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
        self.mesh = self._mesh if self.count > 1 else None
        self._everywhere = NamedSharding(self._mesh, PartitionSpec())
        self.sharding = self._everywhere if self.count > 1 else None  # of a program's arguments and results
        self.digest = f"{self.count} devices in {self.processes} processes"

    def everywhere(self, value: np.ndarray | memory.Source) -> jax.Array:
        """`value` on each of this process's devices. Nothing checks that other processes give the same."""
        source = value.base
        if type(source) is not memory.Source:
            return self._copied(value)
        # A mirror on the CPU can be edited in place, which changes only the first device's copy.
        may_be_stale = memory.shares_memory() and self.count > self.processes
        if may_be_stale or source.replicated is None or source.replicated.sharding != self._everywhere:
            source.replicated = self._copied(source.device_array)
        return source.replicated

    def _copied(self, value: Value) -> jax.Array:
        with jax.enable_x64(True):
            each = [jax.device_put(value, device) for device in self._mesh.local_devices]
            return jax.make_array_from_single_device_arrays(value.shape, self._everywhere, each)

    def variables(self, variables: Sequence[Shared]) -> list[jax.Array]:
        """Their values on each device. Those that any process has set since the last call must be the same in all."""
        sources = list(map(memory.source_of, variables))
        if self.processes > 1:
            own = [index for index, source in enumerate(sources) if source.replicated is None]
            changed = set().union(*processes.meet("take up the variables", own))
            checksums = {
                f"the checksum of {variable} (variable {index})": zlib.crc32(np.asarray(source).tobytes())
                for index, (variable, source) in enumerate(zip(variables, sources, strict=True))
                if index in changed
            }
            if changed:
                remedy = "Give the model one seed, and make each load, edit or change of rate in every process."
                processes.require_same("the values of their variables", checksums, remedy)
        return list(map(self.everywhere, sources))

    def data(self, values: np.ndarray) -> Any:
        """A field's rows, from which `batch` can take any."""
        return memory.with_spare_rows(values) if self.count == 1 else self.everywhere(values)

    def batch(self, data: Value, rows: Value, own_rows: bool) -> Value:
        """These rows of `data`, split among the devices. With `own_rows`, each process gives its own part."""
        take: Callable[[Value, Value], Value] = partial(copies.rows_of, Trace(mesh=self.mesh))
        if self.count == 1:
            return take(data, rows)
        if own_rows:
            whole, parts = PartitionSpec(), PartitionSpec("process")
            take = jax.shard_map(take, mesh=self._mesh, in_specs=whole, out_specs=parts, check_vma=False)
        split = NamedSharding(self._mesh, PartitionSpec(("process", "device")))
        return jax.lax.with_sharding_constraint(take(data, rows), split)
