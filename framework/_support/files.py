"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import errno
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]
PARTIAL = ".partial"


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
        if os.name == "posix":
            _flush(target.parent, os.O_RDONLY)
    finally:
        temporary.unlink(missing_ok=True)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_writable(path: PathLike) -> None:
    """Fail now, and not after hours of training, if `path` cannot be written. Its folder is made if need be."""
    target = Path(path).expanduser()
    try:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=target.parent, buffering=0) as trial:
            trial.write(bytes(4096))
    except OSError as error:
        raise OSError(error.errno, f"{path} cannot be written: {error.strerror}. Choose another place.") from error


def cache_folder(name: str) -> Path:
    """The user's own place for what can be made again."""
    return platformdirs.user_cache_path("framework", appauthor=False) / name
