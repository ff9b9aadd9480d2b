"""`import framework` is light, and leaves the process as it was."""

import importlib.util

import pytest

import framework


def printed(start, code):
    output = start("-c", code).communicate(timeout=120)[0]
    return output.strip()


def test_importing_loads_no_tensor_library_and_no_module_of_old_pickles(start):
    code = (
        "import sys, framework; print(*sorted({'jax', 'pytensor', 'numpy', 'framework.layers.base'} & {*sys.modules}))"
    )
    assert printed(start, code) == ""


def test_names_and_modules_are_imported_on_first_use(start):
    code = "import framework; print(framework.layers.Dense.__name__, framework.Trainer.__name__)"
    assert printed(start, code) == "Dense Trainer"


def test_every_exported_name_is_found_and_listed():
    assert [getattr(framework, name).__name__ for name in framework.__all__] == framework.__all__
    assert set(framework.__all__) <= set(dir(framework))
    with pytest.raises(AttributeError, match="no attribute 'Trainr'"):
        framework.Trainr  # noqa: B018


def test_asking_whether_an_old_module_exists_is_no_error():
    assert importlib.util.find_spec("framework.layers.base") is not None
    assert importlib.util.find_spec("framework.layers.never") is None
