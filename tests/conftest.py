import gc
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from framework.engine import backend
from framework.engine.programs import disk, key, store

ROOT = Path(__file__).parent.parent
gc.set_threshold(50_000)  # graphs are many small objects


def pytest_make_parametrize_id(val, argname):
    """A file's bytes make a poor name for a test, and gzip's hold the time, on which parallel workers disagree."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Compiled programs are shared among the tests and their child processes, and kept out of the user's cache."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"))
        yield


@pytest.fixture(autouse=True)
def quick_compiling(request, monkeypatch):
    store.entries.clear()  # tests change what a program is lowered to
    store.passed.clear()
    if not request.node.get_closest_marker("warm"):
        monkeypatch.setattr(disk, "note_path", lambda subject: None)
    backend.platform()  # XLA reads its flags now, so that those below reach only child processes
    if not request.node.get_closest_marker("optimised"):  # most of the tests' time is compiling
        monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
        monkeypatch.setitem(key.CPU_OPTIONS, "xla_backend_optimization_level", 0)


@pytest.fixture
def run_script(start, tmp_path, monkeypatch, capfd):
    """Run a script in an empty folder, and give what it printed."""

    def run_script(path, *arguments):
        if "import theano" in path.read_text(encoding="utf-8"):  # which changes PyTensor for the whole process
            child = start(path, *arguments, cwd=tmp_path)
            output = child.communicate(timeout=600)[0]
            assert child.returncode == 0 and "Warning" not in output, output
            return output
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        runpy.run_path(str(path), run_name="__main__")
        return "".join(capfd.readouterr())

    return run_script


@pytest.fixture
def start():
    """Start a Python child process, which is killed at the end of the test if it still runs."""
    children = []

    def start(*arguments, cwd=None, **environment):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": cwd}
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
        children.append(subprocess.Popen([sys.executable, *map(str, arguments)], env=environment, **options))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()
