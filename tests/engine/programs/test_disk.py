import os

import numpy as np
import pytensor.tensor as T
import pytest

from framework import function
from framework.engine.programs import disk, store


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "framework" / "programs"


def scaled(table):
    store.entries.clear()  # as in a new process
    x = T.dvector()
    return function([x], x * table)(np.ones(len(table)))


def test_programs_are_reused_told_apart_and_mended(folder):
    table, other = np.arange(5000.0), np.r_[np.arange(4999.0), 0]
    scaled(table)
    (entry,) = folder.iterdir()
    inode = entry.stat().st_ino
    np.testing.assert_array_equal(scaled(table), table)
    assert entry.stat().st_ino == inode
    np.testing.assert_array_equal(scaled(other), other)
    entry.write_bytes(entry.read_bytes()[:-50])
    np.testing.assert_array_equal(scaled(table), table)
    assert entry.stat().st_ino != inode


def test_the_oldest_entries_are_pruned_although_one_has_vanished(folder, monkeypatch):
    folder.mkdir(mode=0o700, parents=True)
    (folder / "vanished").symlink_to(folder / "nowhere")  # listed, but gone when it is looked at
    (folder / "old").write_bytes(bytes(10**6))
    os.utime(folder / "old", (0, 0))
    monkeypatch.setattr(disk, "_MOST_BYTES", 10**6)
    monkeypatch.setattr(disk, "_BYTES_BETWEEN_PRUNINGS", 1)
    scaled(np.array([2.0, 3.0]))
    assert [len(path.name) for path in folder.iterdir() if path.exists()] == [64]


def test_a_folder_that_others_can_write_is_not_used(folder):
    folder.mkdir(parents=True)
    folder.chmod(0o777)
    assert scaled(np.array([2.0, 3.0])).tolist() == [2, 3]
    assert not list(folder.iterdir())


def test_the_library_changes_no_setting(start):
    script = """
import logging, jax, pytensor, pytensor.tensor as T
def settings():
    return dict(jax.config.values), pytensor.config.floatX, str(pytensor.config.mode), list(logging.root.handlers)
before = settings()
import framework
x = T.dmatrix()
assert framework.function([x], T.linalg.inv(x))([[3.0]]) == 1 / 3
assert settings() == before
"""
    child = start("-c", script)
    assert child.communicate()[0] == "" and child.returncode == 0


def test_the_cache_works_beside_that_of_jax(start, tmp_path):
    script = """
import numpy as np, pytensor.tensor as T, framework
x = T.fmatrix()
print(framework.function([x], T.tanh(x @ x).sum(axis=0))(np.ones((3, 3), "float32"))[0])
"""
    theirs = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax"), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    # The first run fills JAX's cache, the second compiles from it, and the last has only this library's.
    for folder, settings in (("first", theirs), ("second", theirs), ("second", {})):
        output = start("-c", script, XDG_CACHE_HOME=str(tmp_path / folder), **settings).communicate()[0]
        assert float(output.splitlines()[-1]) == pytest.approx(3 * np.tanh(3), rel=1e-5)
