"""Python 2's files, which took and gave its `str` in any mode, and its `print`.

Every file is binary, which NumPy, pickle and most other libraries want. It takes text too, and its lines are text.
"""

import bz2
import contextlib
import functools
import gzip
import io
import os
import sys
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any

from framework.compat.python2.text import ByteString, as_bytes, as_text, to_string

# The streams on which `print x,` has left a line open.
_open_lines: weakref.WeakSet[Any] = weakref.WeakSet()


class File:
    """Goes before a class of binary streams."""

    is_text = False
    is_universal = False
    flushes = False

    def __next__(self) -> str:
        if line := readline(self):
            return line
        raise StopIteration

    def write(self, data: Any) -> int:
        count: int = super().write(as_bytes(data))  # type: ignore[misc]
        if self.flushes:
            self.flush()  # type: ignore[attr-defined]
        return count

    def writelines(self, lines: Iterable[Any]) -> None:
        for line in lines:
            self.write(line)


class _Reader(File, io.BufferedReader):  # type: ignore[misc]
    pass


class _Writer(File, io.BufferedWriter):  # type: ignore[misc]
    pass


class _Updater(File, io.BufferedRandom):  # type: ignore[misc]
    pass


class GzipFile(File, gzip.GzipFile):  # type: ignore[misc]
    def __init__(self, filename: Any = None, mode: str | None = None, *rest: Any, **named: Any) -> None:
        super().__init__(filename, mode and mode.replace("t", ""), *rest, **named)


class BZ2File(File, bz2.BZ2File):  # type: ignore[misc]
    pass


class StringIO(File, io.BytesIO):  # type: ignore[misc]
    def __init__(self, initial: Any = "") -> None:
        super().__init__(as_bytes(initial))
        self.is_text = isinstance(initial, str)


def open_file(name: Any, mode: str = "r", buffering: int = -1) -> Any:
    raw = io.FileIO(name, "".join(letter for letter in mode if letter not in "btU") or "r")
    stream = (_Updater if "+" in mode else _Reader if raw.readable() else _Writer)(raw)
    stream.is_text, stream.is_universal, stream.flushes = "b" not in mode, "U" in mode, buffering in (0, 1)
    return stream


def named_temporary_file(*options: Any, **named: Any) -> Any:
    """Its wrapper is no stream, so `write` would not be found for it."""
    wrapper = tempfile.NamedTemporaryFile(*options, **named)  # noqa: SIM115
    wrapper.write = functools.partial(write, wrapper.file)  # type: ignore[method-assign]
    return wrapper


def _as_read(stream: Any, data: Any) -> Any:
    if getattr(stream, "is_universal", False):
        return as_text(data).replace("\r\n", "\n").replace("\r", "\n")
    return as_text(data)


def read(stream: Any, *size: Any) -> Any:
    data = stream.read(*size)
    return _as_read(stream, data) if getattr(stream, "is_text", False) else ByteString(data)


def readline(stream: Any, *size: Any) -> str:
    return _as_read(stream, stream.readline(*size))


def readlines(stream: Any, *size: Any) -> list[str]:
    return [_as_read(stream, line) for line in stream.readlines(*size)]


def getvalue(stream: io.BytesIO) -> Any:
    return as_text(stream.getvalue()) if getattr(stream, "is_text", False) else ByteString(stream.getvalue())


def write(stream: Any, data: Any) -> Any:
    _note_line(stream, is_open=False)
    return stream.write(as_bytes(data) if isinstance(stream, io.BufferedIOBase | io.RawIOBase) else as_text(data))


def _note_line(stream: Any, is_open: bool) -> None:
    with contextlib.suppress(TypeError):  # As in Python 2, a stream that can hold no mark gets none.
        (_open_lines.add if is_open else _open_lines.discard)(stream)


def print_statement(stream: Any, ends_line: bool, *values: Any) -> None:
    stream = sys.stdout if stream is None else stream
    for value in values:
        text = to_string(value)
        if stream in _open_lines:
            write(stream, " ")
        write(stream, text)
        _note_line(stream, is_open=not text[-1:].isspace() or text[-1] == " ")
    if ends_line:
        write(stream, "\n")


def end_open_line() -> None:
    """Python 2 did this as it ended."""
    if sys.stdout in _open_lines and not getattr(sys.stdout, "closed", False):
        write(sys.stdout, "\n")


def fdopen(descriptor: int, mode: str = "r", buffering: int = -1) -> Any:
    """Programs open standard output again to turn off its buffer. Python 3's own stream goes on owning it."""
    return open_file(os.dup(descriptor) if descriptor <= 2 else descriptor, mode, buffering)
