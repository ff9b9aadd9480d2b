"""Running one script as several processes, on `jax.distributed`."""

import os

import jax
import numpy as np
from jax.experimental import multihost_utils

from framework._support.arguments import count as counted
from framework.engine import internals


def distribute(
    address: str | None = None, count: int | None = None, rank: int | None = None, *, timeout: int = 30
) -> int:
    """Join the other processes of a run, and return this one's rank. Call it before any model or dataset is made.

    Args:
        address: The "host:port" of process 0, which listens there and nowhere else. By default it is the value of
            `JAX_COORDINATOR_ADDRESS`, or else the launcher's first host.
        count: The number of processes. By default, what Slurm or Open MPI has put in the environment.
        rank: This process's number, from 0, with the same default.
        timeout: When a process has been silent for this many seconds, the others stop.

    >>> distribute("node0:7000", count=2, rank=2)
    Traceback (most recent call last):
    ValueError: distribute: the rank of one of 2 processes is from 0 to 1, not 2.
    """
    launcher = next((names for names in _LAUNCHERS if all(name in os.environ for name in names)), None)
    if launcher:
        count = int(os.environ[launcher[0]]) if count is None else count
        rank = int(os.environ[launcher[1]]) if rank is None else rank
    if count is None or rank is None:
        raise ValueError("distribute() found neither Slurm nor Open MPI. Pass address='host:port', count and rank.")
    if counted(rank, "distribute: rank", least=0) >= counted(count, "distribute: count"):
        raise ValueError(f"distribute: the rank of one of {count} processes is from 0 to {count - 1}, not {rank}.")
    address = (
        address or os.environ.get("JAX_COORDINATOR_ADDRESS") or (internals.launchers_address() if launcher else None)
    )
    host, _, port = (address or "").rpartition(":")
    if not host or not port.isdecimal():
        raise ValueError(f"distribute: the address of process 0 is 'host:port', not {address!r}.")
    jax.distributed.initialize(
        address,
        count,
        rank,
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=counted(timeout, "distribute: timeout"),
        shutdown_timeout_seconds=max(timeout, 300),
    )
    return rank


_LAUNCHERS = (("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), ("SLURM_NTASKS", "SLURM_PROCID"))


def is_first() -> bool:
    return bool(jax.process_index() == 0)


def gathered(value: np.ndarray) -> np.ndarray:
    """Every process's `value`, stacked by rank."""
    if jax.process_count() == 1:
        return value[None]
    with jax.enable_x64(True):
        return np.asarray(multihost_utils.process_allgather(value))


def greatest(*numbers: int) -> list[int]:
    """For each of these whole numbers, the greatest that any process has."""
    return list(numbers) if jax.process_count() == 1 else gathered(np.array(numbers)).max(axis=0).tolist()


def from_first(data: bytes) -> bytes:
    """Process 0's `data`, in every process."""
    size = int(gathered(np.array(len(data)))[0])
    mine = np.frombuffer(data, np.uint8) if is_first() else np.zeros(size, np.uint8)
    return np.asarray(multihost_utils.broadcast_one_to_all(mine), np.uint8).tobytes() if size else b""
