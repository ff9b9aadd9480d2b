"""Importing theano patches PyTensor's classes, so these tests run it in child processes."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Run Python in an empty folder with no Theano settings, and return what it printed."""
    monkeypatch.setenv("PYTHONHASHSEED", "0")  # so that the runner need not start again

    def run(*arguments, status=0, **environment):
        settings = {"THEANO_FLAGS": "", "THEANORC": os.devnull, "PYTHONPATH": str(ROOT), **environment}
        command = [sys.executable, *(textwrap.dedent(str(argument)) for argument in arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run
