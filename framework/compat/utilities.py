"""Small helpers of Theano's that libraries borrowed."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock

from framework.compat.config import config

PRESENT = True
_held = threading.local()


def get_lock(lock_dir: str | None = None, **options: Any) -> None:
    """Wait until no other process holds the lock of this name. Each call needs a `release_lock`."""
    name = Path(lock_dir or Path(config.compiledir).expanduser() / "lock_dir").absolute()
    lock = FileLock(f"{os.fspath(name)}.lock", is_singleton=True)
    lock.acquire()
    vars(_held).setdefault("locks", []).append(lock)


def release_lock() -> None:
    if not getattr(_held, "locks", None):
        raise RuntimeError("release_lock was called more often than get_lock.")
    _held.locks.pop().release()


def exc_message(error: BaseException) -> Any:
    message = error.args[0]
    return exc_message(message) if isinstance(message, BaseException) else message


def hashtype(value: Any) -> int:
    return hash((type(value).__module__, type(value).__name__))


def render_string(string: str, sub: Mapping[str, Any]) -> str:
    return string % sub
