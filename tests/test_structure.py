"""Rules about the source that import-linter cannot hold."""

import ast
import importlib
from pathlib import Path

import pytest

import framework

PACKAGE = Path(framework.__file__).parent
REFERENCE = (PACKAGE.parent / "docs" / "reference.md").read_text("utf-8")


def attributes_in(path):
    return [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Attribute)]


def test_a_private_name_is_used_only_in_the_module_that_owns_it():
    found = []
    for path in PACKAGE.rglob("*.py"):
        if path.name == "internals.py" or "compat" in path.parts:  # compat patches PyTensor
            continue
        private = [node for node in attributes_in(path) if node.attr.startswith("_") and not node.attr.endswith("__")]
        own = {"_replace", "_asdict", "_exit"}  # a named tuple's and os's, which are public
        own |= {node.attr for node in private if ast.unparse(node.value) in ("self", "cls", "super()")}
        found += [ast.unparse(node) for node in private if node.attr not in own]
    assert set(found) == {"pickle._Unpickler"}  # the one unpickler whose instructions can be replaced


@pytest.mark.parametrize("path", sorted(PACKAGE.glob("trainers/callbacks/[a-z]*.py")), ids=lambda path: path.stem)
def test_built_in_callbacks_use_only_what_the_manual_offers(path):
    used = {node.attr for node in attributes_in(path) if ast.unparse(node.value) == "trainer"}
    offered = REFERENCE + (PACKAGE.parent / "docs" / "training.md").read_text("utf-8")
    assert used and not [name for name in used if f"`{name}`" not in offered]


def test_pretrained_models_and_adapters_import_only_public_names():
    """Apart from `_support`, which has the wording of errors for bad arguments and missing extras."""
    private = []
    for path in [PACKAGE / "adapters.py", *PACKAGE.glob("pretrained/*.py")]:
        imports = [node for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        for node in imports:
            package, _, part = node.module.partition(".")
            if package != "framework" or part.startswith(("pretrained", "_support")):
                continue
            is_listed = f"## `{node.module}`" in REFERENCE
            public = importlib.import_module(node.module).__all__ if is_listed else []
            private += [f"{path.name}: {node.module}.{name.name}" for name in node.names if name.name not in public]
    assert not private
