"""Tracebacks that show the user's own lines, for a mistake in a model's maths."""

import functools
import os
import traceback
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, ParamSpec, TypeVar

SWITCH = "FRAMEWORK_TRACEBACK"
_LIBRARIES = {"framework", "pytensor", "jax", "numpy", "contextlib", "functools"}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def locate(error: Any, note: str) -> None:
    """Say where in a model an error arose. With that, the library's frames have nothing to add."""
    error.add_note(note)
    error.is_located = True


def shortened(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a method that users call: an error that has been located leaves it without the libraries' frames."""

    @functools.wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            if getattr(error, "is_located", False) and os.environ.get(SWITCH) != "full":
                _shorten(error)
            raise

    return call


def _shorten(error: BaseException) -> None:
    kept = None
    entries = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    for entry in reversed(entries):
        if _is_users(entry.tb_frame):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = kept

    # A library often catches its own error, and raises a better one.
    earlier = error.__cause__ or error.__context__
    if earlier and not any(_is_users(frame) for frame, _ in traceback.walk_tb(earlier.__traceback__)):
        error.__cause__ = None


def _is_users(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] not in _LIBRARIES
