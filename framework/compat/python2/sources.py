"""Reads a file of Python 2, and says which files are Python 2.

Most files parse as both, and `7 / 2` does not show which it means. So a file is judged with its package.
"""

import ast
import io
import sys
import sysconfig
import tokenize
import warnings
from functools import cache
from importlib import metadata
from pathlib import Path
from types import CodeType

from packaging.specifiers import SpecifierSet

from framework.compat.python2.meaning import translate
from framework.compat.python2.syntax import Respelling

_ONLY_IN_3 = (
    *(ast.JoinedStr, ast.AnnAssign, ast.NamedExpr, ast.Nonlocal, ast.YieldFrom, ast.MatMult, ast.Match, ast.TryStar),
    *(ast.AsyncFunctionDef, *(getattr(ast, name) for name in ("TypeAlias", "TypeVar") if hasattr(ast, name))),
)
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def _read(path: str | Path) -> tuple[str, str]:
    """A file's source, and the encoding that its first lines declare."""
    data = Path(path).read_bytes()
    head = b"".join(data.splitlines(keepends=True)[:2])
    # Comments could hold any bytes, which `detect_encoding` refuses.
    encoding, _ = tokenize.detect_encoding(io.BytesIO(head.decode("utf-8", "replace").encode()).readline)
    source = data.decode(encoding, "surrogateescape")
    return source.replace("\r\n", "\n").replace("\r", "\n"), encoding.removesuffix("-sig")


def compiled(path: str) -> CodeType:
    source, encoding = _read(path)
    return translate(source, path, encoding=encoding)


def _is_new_syntax(node: ast.AST) -> bool:
    match node:
        case ast.arguments():
            return bool(node.kwonlyargs or node.posonlyargs)
        case ast.arg():
            return node.annotation is not None
        case ast.FunctionDef():
            return node.returns is not None
        case ast.ClassDef():
            return bool(node.keywords)
        case ast.Raise():
            return node.cause is not None
        case ast.List() | ast.Tuple() | ast.Set():
            return any(isinstance(element, ast.Starred) for element in node.elts)
        case ast.Dict():
            return None in node.keys
        case ast.Call(func=ast.Name("super")):
            return not node.args
        case ast.ImportFrom(module="__future__"):
            return any(alias.name in ("annotations", "generator_stop") for alias in node.names)
    return isinstance(node, _ONLY_IN_3)


def _calls_print_as_only_3_can(nodes: list[ast.AST]) -> bool:
    if any(isinstance(node, ast.alias) and node.name == "print_function" for node in nodes):
        return False
    calls = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "print"]
    return any(call.keywords or any(isinstance(value, ast.Starred) for value in call.args) for call in calls)


def _is_old_print(node: ast.AST) -> bool:
    """`print >>stream, x` parses as Python 3 too."""
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.RShift) and getattr(node.left, "id", "") == "print"


@cache
def version_of(path: Path) -> int | None:
    """2 or 3 if a file's syntax is that of one version alone, and otherwise None."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            nodes = list(ast.walk(ast.parse(path.read_bytes())))
        except (SyntaxError, ValueError):
            try:
                ast.parse(Respelling(_read(path)[0], str(path)).text)
            except (SyntaxError, ValueError):
                return None
            return 2
    if any(map(_is_new_syntax, nodes)) or _calls_print_as_only_3_can(nodes):
        return 3
    return 2 if any(map(_is_old_print, nodes)) else None


@cache
def _installed(folder: Path) -> dict[str, metadata.Distribution]:
    """The distribution that put each file or package in a folder."""
    return {
        line.partition(",")[0].partition("/")[0]: distribution
        for distribution in metadata.distributions(path=[str(folder)])
        for line in (distribution.read_text("RECORD") or "").splitlines()
    }


@cache
def _is_old_package(root: Path) -> bool:
    """`root` is the folder of a top-level package, or the file of a top-level module."""
    distribution = _installed(root.parent).get(root.name)
    versions = distribution.metadata.get_all("Requires-Python", []) if distribution else []
    if versions and "2.7.18" not in SpecifierSet(versions[0]):
        return False
    found = set()
    for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
        found.add(version_of(path))
        if 2 in found:
            return True
    classifiers = distribution.metadata.get_all("Classifier", []) if distribution else []
    declares_3 = versions or any(line.startswith("Programming Language :: Python :: 3") for line in classifiers)
    return not (3 in found or declares_3)


def is_python2(module: str, path: Path) -> bool:
    """Whether to translate the file of the module with this dotted name."""
    top = module.partition(".")[0]
    if top == "framework" or (top in sys.stdlib_module_names and path.is_relative_to(_STANDARD_LIBRARY)):
        return False
    depth = module.count(".") + (path.name == "__init__.py")
    root = path.parents[depth - 1] if 0 < depth < len(path.parents) else path
    # A folder without `__init__.py` is no package to Python 2, and may be shared by many projects.
    if root.is_dir() and not (root / "__init__.py").exists():
        return version_of(path) == 2
    return _is_old_package(root) and version_of(path) != 3
