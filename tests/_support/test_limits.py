import os

import psutil
import pytest

from framework._support import limits


@pytest.fixture
def container(tmp_path, monkeypatch):
    def container(membership, **files):
        (tmp_path / "cgroup").write_text(membership)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
        monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(16)), raising=False)

    return container


def test_the_tightest_limit_above_the_process_counts(container):
    limit = psutil.Process().memory_info().rss + 50_000_000
    files = {"job/step/memory.max": "max", "job/memory.max": limit, "other/memory.max": 1}
    container("0::/job/step\n", **files, **{"job/step/cpu.max": "250000 100000", "cpu.max": "max 100000"})
    assert (limits.free_memory(), limits.cores()) == (pytest.approx(50e6, rel=0.1), 3)


def test_the_first_version_of_cgroups(container):
    files = {"memory/job/memory.limit_in_bytes": 1, "cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}
    container("4:memory:/job\n3:cpu,cpuacct:/job\n", **files)
    assert (limits.free_memory(), limits.cores()) == (0, 4)


def test_without_a_limit_the_affinity_and_the_host_count(container):
    container("0::/\n")
    assert (limits.free_memory(), limits.cores()) == (pytest.approx(psutil.virtual_memory().available, rel=0.2), 16)
