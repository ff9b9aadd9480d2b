"""What can be checked, on Linux, of macOS and Windows."""

import ast
import errno
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import framework
from framework._support import files

# Python's modules that one of the three systems lacks.
NOT_EVERYWHERE = {"curses", "fcntl", "grp", "msvcrt", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}


def unguarded_imports(node):
    if isinstance(node, ast.If) and "sys.platform" in ast.unparse(node.test):
        return
    if isinstance(node, ast.Import | ast.ImportFrom):
        yield from [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
    for child in ast.iter_child_nodes(node):
        yield from unguarded_imports(child)


def test_no_module_of_one_system_is_imported_on_all():
    sources = Path(framework.__file__).parent.rglob("*.py")
    imported = {name for path in sources for name in unguarded_imports(ast.parse(path.read_text("utf-8")))}
    assert "os" in imported and not imported & NOT_EVERYWHERE


@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP, errno.EIO])
def test_on_macos_a_file_and_its_folder_get_a_full_sync(monkeypatch, tmp_path, refusal):
    path, were_in_place = tmp_path / "file", []

    def fcntl(descriptor, command):
        assert command == 51
        were_in_place.append(path.exists())
        if refusal:
            raise OSError(refusal, "refused")

    def write():
        with monkeypatch.context() as patch, files.replacing(path) as temporary:
            patch.setattr(sys, "platform", "darwin")
            patch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=fcntl, F_FULLFSYNC=51))
            temporary.write_text("new")

    if refusal == errno.EIO:
        with pytest.raises(OSError, match="refused"):
            write()
        assert not path.exists()
    else:
        write()
        assert were_in_place == [False, True] and path.read_text() == "new"
