"""A step of `make lint`: the docstring of each public name is enough to use it.

A function or class names every argument and has an example, and a public method names every argument. An exception,
a warning or a type for annotations needs no example. pytest runs the examples.
"""

import doctest
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

REFERENCE = Path(__file__).parent.parent / "docs" / "reference.md"


def public_items() -> Iterator[tuple[str, Any]]:
    """Everything that a module in the reference exports, by its public path."""
    for path in re.findall(r"^## `([\w.]+)`$", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE):
        module = importlib.import_module(path)
        if path != "framework.typing":  # its names stand for other libraries' types
            yield from ((f"{path}.{name}", getattr(module, name)) for name in module.__all__)


def public_members(item: Any) -> Iterator[tuple[str, Any]]:
    """The public methods and properties of a class or of an instance, inherited ones too, by qualified name."""
    own_class = item if inspect.isclass(item) else type(item)
    for kind in own_class.__mro__:
        if not kind.__module__.startswith("framework"):
            continue
        for name in vars(kind):
            member = getattr(kind, name, None)
            is_overridden = getattr(member, "__isabstractmethod__", False) and not inspect.isabstract(item)
            is_generated = re.fullmatch(r"set_\w+_request", name)  # by scikit-learn, in each estimator
            if name.startswith("_") or is_overridden or is_generated:
                continue
            if inspect.isroutine(member) or isinstance(member, property):
                yield f"{kind.__name__}.{name}", member


def arguments(item: Any) -> set[str]:
    function = item.__init__ if inspect.isclass(item) else item
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return set()  # a property, or a class with the constructor of a built-in type
    as_written = inspect.unwrap(function)  # A class's own signature spells out its `**options`.
    return set(inspect.signature(as_written).parameters) - {"self"}


def documented_arguments(docstring: str) -> set[str]:
    section = re.search(r"^Args:\n((?: {4}.*\n?)+)", docstring, re.MULTILINE)
    if section is None:
        return set()
    return set(re.findall(r"^ {4}\*{0,2}(\w+): \S", section[1], re.MULTILINE))


def faults_of(name: str, item: Any, docstring: str | None, *, needs_example: bool) -> Iterator[str]:
    if not docstring:
        yield f"{name} has no docstring."
        return
    if differing := arguments(item) ^ documented_arguments(docstring):
        yield f"{name}: its signature and its docstring's Args: differ in {', '.join(sorted(differing))}."
    if needs_example and not doctest.DocTestParser().get_examples(docstring):
        yield f"{name} has no example."


def faults() -> Iterator[str]:
    for path, item in public_items():
        if inspect.isclass(item) or inspect.isfunction(item):
            is_exception = inspect.isclass(item) and issubclass(item, BaseException)
            yield from faults_of(path, item, inspect.cleandoc(item.__doc__ or ""), needs_example=not is_exception)
        for name, member in public_members(item):
            # An override with the same arguments may inherit its docstring.
            yield from faults_of(name, member, inspect.getdoc(member), needs_example=False)


if __name__ == "__main__":
    sys.exit("\n".join(sorted(set(faults()))) or None)
