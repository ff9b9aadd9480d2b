"""The examples in docstrings run in an empty folder, so that they can write files."""

import pytest


@pytest.fixture(autouse=True)
def examples_in_an_empty_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
