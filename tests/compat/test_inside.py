"""The tests in `inside` import theano, so each file runs in a pytest of its own, under the runner."""

import os
from pathlib import Path

import pytest

OPTIONS = ["-q", "-p", "no:cacheprovider", "-c", os.devnull, "--noconftest", "-W", "error", "--tb=short"]


@pytest.mark.parametrize("path", sorted((Path(__file__).parent / "inside").glob("*.py")), ids=lambda path: path.stem)
def test_under_the_runner(python, path):
    python("-m", "framework.compat", "-m", "pytest", *OPTIONS, path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
