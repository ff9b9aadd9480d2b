"""When memory that is no longer used is looked for, and given back."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """As modules load or a graph grows, it would walk them all again and again, for up to a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loading_modules() -> Iterator[None]:
    """What is made inside lives for ever. It joins the oldest generation unseen, where it would take two walks."""
    with collector_paused():
        yield
        if not gc.get_freeze_count():  # what the program itself has frozen must stay so
            gc.freeze()
            gc.unfreeze()


def skip_one_walk_at_exit() -> None:
    """Python looks for cycles before it drops its modules, and again after. The later looks find all the same ones."""
    atexit.register(gc.disable)


def return_freed_pages() -> None:
    """Before 2.38, glibc cannot fit an aligned block into the hole that one of its size has left, and so grows."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
