"""Running one script as several processes, on `jax.distributed`."""

import atexit
import json
import os
import secrets
import socket
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from framework._support.arguments import count as counted
from framework.engine import backend, internals
from framework.engine.cluster import group
from framework.errors import ProcessError

_JOINING_SECONDS = 300  # as long as JAX waits
_MOST_NAMED = 6
_group: group.Group | None = None


def distribute(
    address: str | None = None, count: int | None = None, rank: int | None = None, *, timeout: int = 30
) -> int:
    """Join the other processes of a run, and return this one's rank. Call it before any model or dataset is made.

    Args:
        address: The "host:port" of process 0, which listens there and nowhere else. By default it is the value of
            `JAX_COORDINATOR_ADDRESS`, or else the launcher's first host.
        count: The number of processes. By default, what Slurm or Open MPI has put in the environment.
        rank: This process's number, from 0, with the same default.
        timeout: When a process has been silent for this many seconds, as when its host is lost, the others stop.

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
    # That service would take SIGTERM for itself, and leave the process running.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        address,
        count,
        rank,
        coordinator_bind_address=address,
        heartbeat_timeout_seconds=counted(timeout, "distribute: timeout"),
        initialization_timeout=_JOINING_SECONDS,
    )
    if count > 1:
        _join(host.strip("[]"), int(port), count, rank)
    return rank


_LAUNCHERS = (("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"), ("SLURM_NTASKS", "SLURM_PROCID"))


def _join(host: str, port: int, count: int, rank: int) -> None:
    global _group
    family, *_, first = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(first)  # which sends nothing, but chooses the address by which this host reaches the first
        with _without_preempting():
            internals.start_gloo(probe.getsockname()[0])
    if rank:
        own_port, password = json.loads(internals.published("framework", _JOINING_SECONDS))
        links = group.connect((host, own_port), rank, password)
    else:
        with socket.create_server((first[0], 0), family=family, backlog=count) as listener:
            listener.settimeout(_JOINING_SECONDS)
            password = secrets.token_hex()
            internals.publish("framework", json.dumps([listener.getsockname()[1], password]))
            links = group.accept(listener, count, password)
    _group = group.Group(rank, count, links)
    atexit.register(_leave, _group, os.getpid())


@contextmanager
def _without_preempting() -> Iterator[None]:
    """Threads that are started inside do not take the core from another when they wake.

    Gloo's thread spins on a lock. If it has displaced the lock's holder, an exchange takes a whole time slice.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _leave(joined: group.Group, pid: int) -> None:
    if os.getpid() == pid:  # and not in the child of a fork
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        joined.leave(uncaught and _described(uncaught))


def _described(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


@contextmanager
def together() -> Iterator[None]:
    """An exception that ends this block in one process ends it in the others too, when they next meet."""
    try:
        yield
    except ProcessError:
        raise
    except BaseException as error:
        if _group and isinstance(error, jax.errors.JaxRuntimeError) and (death := _group.death(seconds=1)):
            raise ProcessError(death) from error
        if _group:
            _group.miss(_described(error))
        raise


def is_first() -> bool:
    return bool(backend.process_index() == 0)


def are_several() -> bool:
    return backend.process_count() > 1


def meet(purpose: str, value: Any = None) -> list[Any]:
    """Every process's `value`, as JSON keeps it, by rank. `purpose` ends the sentence "This process is about to"."""
    if _group is None:
        if are_several():
            raise RuntimeError("Join the processes with framework.distribute(), not jax.distributed.initialize().")
        return [value]
    purposes, values = zip(*_group.meet([purpose, value]), strict=True)
    if other := _first_other(purposes):
        raise RuntimeError(
            f"The processes are out of step: process 0 is about to {purposes[0]}, and process {other} to "
            f"{purposes[other]}. All must make the same calls of the Trainer, on data with as many batches."
        )
    return list(values)


def _first_other(values: Any) -> int:
    """The first rank whose value is not process 0's, or else 0."""
    return next((rank for rank, value in enumerate(values) if json.dumps(value) != json.dumps(values[0])), 0)


def require_same(subject: str, facts: Mapping[str, Any], remedy: str) -> None:
    """Raise, in every process, an error that names each of these facts on which they differ."""
    everyones = meet(f"compare {subject}", facts)
    differences = []
    for name in dict.fromkeys(name for own in everyones for name in own):
        values = [own.get(name) for own in everyones]
        if other := _first_other(values):
            differences.append(f"{name} is {values[0]!r} in process 0 and {values[other]!r} in process {other}")
    if differences:
        more = f"; and {len(differences) - _MOST_NAMED} more" if differences[_MOST_NAMED:] else ""
        raise ValueError(f"The processes differ in {subject}: {'; '.join(differences[:_MOST_NAMED])}{more}. {remedy}")


def greatest(purpose: str, *numbers: int) -> list[int]:
    """For each of these whole numbers, the greatest that any process has."""
    return [max(column) for column in zip(*meet(purpose, numbers), strict=True)]


def gathered(value: np.ndarray) -> np.ndarray:
    """Every process's `value`, stacked by rank."""
    meet("gather a batch")
    with jax.enable_x64(True):
        return np.asarray(multihost_utils.process_allgather(value))


def from_first(data: bytes) -> bytes:
    """Process 0's `data`, in every process."""
    size = meet("read a checkpoint", len(data))[0]
    mine = np.frombuffer(data, np.uint8) if is_first() else np.zeros(size, np.uint8)
    return np.asarray(multihost_utils.broadcast_one_to_all(mine), np.uint8).tobytes() if size else b""
