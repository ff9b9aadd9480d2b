"""Rules about the source that import-linter cannot hold."""

import ast
import importlib
import inspect
from pathlib import Path

import pytest

import framework

PACKAGE = Path(framework.__file__).parent
DOCS = PACKAGE.parent / "docs"
REFERENCE = (DOCS / "reference.md").read_text("utf-8")
CALLBACKS = sorted(PACKAGE.glob("trainers/callbacks/[a-z]*.py"))


def nodes_in(path, kind):
    return [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, kind)]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_a_private_name_is_used_only_in_the_module_that_owns_it():
    found = []
    for path in PACKAGE.rglob("*.py"):
        # These reach into JAX's, PyTensor's or the library's own insides, which is their job.
        if path.name == "internals.py" or {"compat", "_migrations"} & set(path.parts):
            continue
        private = [node for node in nodes_in(path, ast.Attribute) if is_private(node.attr)]
        own = {"_replace", "_asdict", "_exit"}  # a named tuple's and os's, which are public
        own |= {node.attr for node in private if ast.unparse(node.value) in ("self", "cls", "super()")}
        found += [ast.unparse(node) for node in private if node.attr not in own]
        imported = [name.name for node in nodes_in(path, ast.ImportFrom) for name in node.names]
        found += [f"{path.name} imports {name}" for name in imported if is_private(name)]
    assert set(found) <= {"pickle._Unpickler"}  # the one unpickler whose instructions can be replaced


@pytest.mark.parametrize("path", CALLBACKS, ids=lambda path: path.stem)
def test_built_in_callbacks_use_only_what_the_manual_offers(path):
    public = {
        *importlib.import_module("framework.trainers").__all__,
        *importlib.import_module("framework.errors").__all__,
    }
    for node in nodes_in(path, ast.ImportFrom):
        # `_support` is plumbing, such as checks of arguments and atomic files, and knows nothing of a run.
        if node.module.startswith("framework") and not node.module.startswith("framework._support"):
            assert {name.name for name in node.names} <= public, node.module

    offered = "".join((DOCS / page).read_text("utf-8") for page in ("callbacks.md", "training.md"))
    used = {
        node.attr for node in nodes_in(path, ast.Attribute) if ast.unparse(node.value) in ("trainer", "trainer.history")
    }
    arguments = inspect.signature(framework.Trainer).parameters  # each of which is an attribute
    assert used and not [
        name
        for name in used - set(arguments)
        if not any(f"{start}{name}{end}" in offered for start in "`." for end in "`(")
    ]


def test_pretrained_models_adapters_and_forecasting_import_only_public_names():
    """Apart from `_support`, which has the wording of errors for bad arguments and missing extras."""
    private = []
    for path in [PACKAGE / "adapters.py", *PACKAGE.glob("pretrained/**/*.py"), *PACKAGE.glob("forecasting/*.py")]:
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            package, _, part = node.module.partition(".")
            if package != "framework" or part.startswith(("pretrained", "forecasting", "_support")):
                continue
            is_listed = f"## `{node.module}`" in REFERENCE
            public = importlib.import_module(node.module).__all__ if is_listed else []
            private += [f"{path.name}: {node.module}.{name.name}" for name in node.names if name.name not in public]
    assert not private
