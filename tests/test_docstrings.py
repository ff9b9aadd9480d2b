"""Each public name has a docstring with every argument and an example, and each public method one with its arguments.

pytest runs the examples of functions and classes as doctests. Those of aliases and instances are run here.
"""

import ast
import doctest
import importlib
import inspect
import itertools
import re
import typing
from pathlib import Path

import pytest

REFERENCE = (Path(__file__).parent.parent / "docs/reference.md").read_text(encoding="utf-8")
PUBLIC_MODULES = [importlib.import_module(name) for name in re.findall(r"^## `([\w.]+)`$", REFERENCE, re.MULTILINE)]
PUBLIC = [(module, name, getattr(module, name)) for module in PUBLIC_MODULES for name in module.__all__]


def is_definition(item):
    return inspect.isclass(item) or inspect.isfunction(item)


def public_members(item):
    """The public methods and properties of a class or of an instance, inherited ones too, by qualified name."""
    for kind in (item if inspect.isclass(item) else type(item)).__mro__:
        for name in vars(kind) if kind.__module__.startswith("framework") else ():
            member = getattr(kind, name, None)
            is_overridden = getattr(member, "__isabstractmethod__", False) and not inspect.isabstract(item)
            is_generated = re.fullmatch(r"set_\w+_request", name)  # by scikit-learn, in each estimator
            if not (name.startswith("_") or is_overridden or is_generated) and (
                inspect.isroutine(member) or isinstance(member, property)
            ):
                yield f"{kind.__name__}.{name}", member


DEFINITIONS = {f"{item.__module__}.{name}": item for _, name, item in PUBLIC if is_definition(item)}
MEMBERS = {name: member for _, _, item in PUBLIC for name, member in public_members(item)}
VALUES = {name: module for module, name, item in PUBLIC if not is_definition(item)}


def arguments(item):
    if typing.is_typeddict(item):
        return list(item.__annotations__)
    function = item.__init__ if inspect.isclass(item) else item
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return []  # a property, or a class with the constructor of a built-in type
    return [name for name in inspect.signature(function).parameters if name != "self"]


def documented_arguments(docstring):
    section = re.search(r"^Args:\n((?: {4}.*\n?)+)", docstring, re.MULTILINE)
    return re.findall(r"^ {4}\*{0,2}(\w+): \S", section[1], re.MULTILINE) if section else []


def docstring_after_assignment(module, name):
    """The string that follows `name = ...` in the module's source."""
    for statement, following in itertools.pairwise(ast.parse(inspect.getsource(module)).body):
        if re.match(rf"{name}\b(:.*)? = ", ast.unparse(statement)) and isinstance(following, ast.Expr):
            return inspect.cleandoc(ast.literal_eval(following.value))
    return ""


@pytest.mark.parametrize("name", DEFINITIONS)
def test_a_function_or_class_names_its_arguments_and_has_an_example(name):
    docstring = inspect.cleandoc(DEFINITIONS[name].__doc__ or "")
    assert sorted(documented_arguments(docstring)) == sorted(arguments(DEFINITIONS[name]))
    assert doctest.DocTestParser().get_examples(docstring)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_method_names_its_arguments(name):
    docstring = inspect.getdoc(MEMBERS[name])  # an override with the same arguments may inherit it
    assert docstring
    assert sorted(documented_arguments(docstring)) == sorted(arguments(MEMBERS[name])), "its own docstring needs Args:"


@pytest.mark.parametrize("name", VALUES)
def test_an_alias_or_instance_has_an_example_that_runs(name):
    module = VALUES[name]
    docstring = docstring_after_assignment(module, name)
    example = doctest.DocTestParser().get_doctest(docstring, dict(vars(module)), name, module.__file__, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed
