import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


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
