"""The memory and the cores that this process may use, which in a container are not the host's."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_NOT_WORTH_ASKING = 1 << 20


def free_memory() -> int:
    """The bytes that the process can still allocate."""
    limits = [*_cgroup_settings("", "memory.max"), *_cgroup_settings("memory", "memory.limit_in_bytes")]
    process = psutil.Process()
    used = process.memory_info()
    left = [int(limit) - used.rss for (limit,) in limits if limit != "max"]
    if hasattr(psutil, "RLIMIT_AS") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
        left.append(limit - used.vms)
    return max(min([psutil.virtual_memory().available, *left]), 0)


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse now what would later have the system kill the process, without a word."""
    if size > _NOT_WORTH_ASKING and size > (free := free_memory() + psutil.swap_memory().free):
        raise MemoryError(f"{what} needs {size / 1e9:,.2f} GB of memory, but {free / 1e9:,.2f} GB are free. {remedy}")


def cores() -> int:
    """How many cores the process can keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_settings("", "cpu.max"), *_cgroup_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    granted = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota not in ("max", "-1")]
    return min([allowed, *granted])


def _cgroup_settings(controller: str, *files: str) -> Iterator[list[str]]:
    """The words in these files, for the process's cgroup and each above it. Version 2 has the controller ""."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError):
                    yield " ".join((_CGROUPS / controller / group / name).read_text() for name in files).split()
