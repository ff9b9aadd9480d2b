"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import csv
import errno
import io
import itertools
import os
import sys
import tempfile
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a temporary path to write; on success it is flushed to disk and takes the place of `path`."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        _flush(temporary, os.O_RDWR)
        temporary.replace(target)
        _flush_folder(target.parent)
    finally:
        temporary.unlink(missing_ok=True)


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
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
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
    target = Path(path).expanduser()
    if target.exists() and target.stat().st_size:
        numbered = (target.with_name(f"{target.name}.{number}") for number in itertools.count(1))
        kept = target.replace(next(name for name in numbered if not name.exists()))
        warnings.warn(f"{path} held {what} of an earlier run, which is now {kept.name}.", stacklevel=3)


def csv_line(cells: Iterable[Any]) -> str:
    """One line of a CSV file. Text that a spreadsheet would compute as a formula gets an apostrophe first."""
    safe = (f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in cells)
    text = io.StringIO()
    csv.writer(text).writerow(safe)
    return text.getvalue().removesuffix("\r\n") + "\n"
