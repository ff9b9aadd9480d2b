"""pytest runs the examples of functions and classes as doctests. Those of aliases and instances are run here."""

import ast
import doctest
import importlib
import inspect
import itertools
import re
from pathlib import Path

import pytest

REFERENCE = (Path(__file__).parent.parent / "docs/reference.md").read_text(encoding="utf-8")
PATHS = [path for path in re.findall(r"^## `([\w.]+)`$", REFERENCE, re.MULTILINE) if path != "framework.typing"]
VALUES = {
    name: module
    for module in map(importlib.import_module, PATHS)
    for name in module.__all__
    if not (inspect.isclass(getattr(module, name)) or inspect.isfunction(getattr(module, name)))
}


def docstring_after_assignment(module, name):
    """The string that follows `name = ...` in the module's source."""
    for statement, following in itertools.pairwise(ast.parse(inspect.getsource(module)).body):
        if re.match(rf"{name}\b(:.*)? = ", ast.unparse(statement)) and isinstance(following, ast.Expr):
            return inspect.cleandoc(ast.literal_eval(following.value))
    return ""


@pytest.mark.parametrize("name", VALUES)
def test_an_alias_or_instance_has_an_example_that_runs(name):
    module = VALUES[name]
    docstring = docstring_after_assignment(module, name)
    example = doctest.DocTestParser().get_doctest(docstring, dict(vars(module)), name, module.__file__, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
