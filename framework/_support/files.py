"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import csv
import errno
import io
import itertools
import os
import re
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from framework._support.notices import warn
from framework.errors import HousekeepingWarning

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
# The characters of a file's name that go into the name of a temporary one. At 4 bytes each, they leave room in 255.
_NAME_KEPT = 48
# How text starts that a spreadsheet would compute. A negative number is just that.
_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)(\s*[-=+@]|[\t\r])")


def expanded(path: PathLike) -> Path:
    """The path, with `~` for a home folder. A name that merely starts with a tilde stays as it is."""
    return Path(os.path.expanduser(path))


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a temporary path to write; on success it is flushed to disk and takes the place of `path`.

    A link is followed. A file that was there passes on its permissions, and its owner where the system allows.
    """
    target = expanded(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    _refuse_special(target)
    earlier = target.stat() if target.exists() else None
    temporary = target.with_name(f".{target.name[:_NAME_KEPT]}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        # What replaces a private file must not be readable while it is being written either.
        temporary.touch(0o666 if earlier is None else 0o600, exist_ok=False)
        yield temporary
        _flush(temporary, os.O_RDWR)
        if earlier is not None:
            _pass_on_access(earlier, temporary)
        temporary.replace(target)
        _flush_folder(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


def _refuse_special(target: Path) -> None:
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "It is a folder. Give the path of a file", str(target))
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "It is a device, a pipe or a socket. Give the path of a plain file", str(target))


def _pass_on_access(earlier: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(earlier.st_mode)
    if os.name == "posix":
        with suppress(OSError):  # Only root may give a file away.
            os.chown(path, earlier.st_uid, -1)
        with suppress(OSError):
            os.chown(path, -1, earlier.st_gid)
        if path.stat().st_gid != earlier.st_gid:  # What that group could do is not for another.
            mode &= ~stat.S_IRWXG
    with suppress(OSError):  # Some file systems have no permissions.
        path.chmod(mode)


def _flush_folder(folder: Path) -> None:
    """A new name survives a power cut only once its folder is on the disk."""
    if os.name == "posix":
        _flush(folder, os.O_RDONLY)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush(descriptor: int) -> None:
    """Return once what has been written to an open file would survive a power cut."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's cache
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):  # as on a network share
                raise


def check_writable(path: PathLike) -> None:
    """Fail now, and not after hours of training, if `path` cannot be written. Its folder is made if need be."""
    target = expanded(path)
    _refuse_special(target)
    try:
        for folder in reversed(target.absolute().parents):
            if not folder.exists():
                folder.mkdir(exist_ok=True)
                _flush_folder(folder.parent)
        with tempfile.TemporaryFile(dir=target.parent, buffering=0) as trial:
            trial.write(bytes(4096))
    except OSError as error:
        raise OSError(error.errno, f"{path} cannot be written: {error.strerror}. Choose another place.") from error


def cache_folder(name: str) -> Path:
    """The user's own place for what can be made again."""
    return platformdirs.user_cache_path("framework", appauthor=False) / name


def set_aside(path: PathLike, what: str) -> None:
    """Give a file that an earlier run left at `path` a number, rather than overwrite it."""
    target = expanded(path)
    if not (target.is_file() and target.stat().st_size):
        return
    has_room = len(os.fsencode(target.name)) <= 4 * _NAME_KEPT
    stem = target.name if has_room else target.name[:_NAME_KEPT]
    numbered = (target.with_name(f"{stem}.{number}") for number in itertools.count(1))
    kept = target.replace(next(name for name in numbered if not name.exists()))
    warn(f"{path} held {what} of an earlier run, which is now {kept.name}.", HousekeepingWarning)


def csv_line(cells: Iterable[Any]) -> str:
    """One line of a CSV file. Text that a spreadsheet would compute as a formula gets an apostrophe first."""
    safe = (f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells)
    text = io.StringIO()
    csv.writer(text).writerow(safe)
    return text.getvalue().removesuffix("\r\n") + "\n"
