"""Calling a computation, through the program for the shapes of each call."""

import os
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

import jax

from framework._support.limits import require_memory
from framework.engine import backend, internals
from framework.engine.programs import store
from framework.engine.programs.key import Computation, Key
from framework.engine.programs.program import Program
from framework.engine.programs.shapes_seen import ShapesSeen

_this_thread = threading.local()
_own_device: ContextVar[jax.Device | None] = ContextVar("own_device", default=None)  # None is for the first


class Jitted:
    """A computation that can be called. The programs themselves belong to the store.

    Args:
        computation: What it computes.
        shapes_seen: Shared by all that one model computes, to tell when its shapes keep changing.
    """

    is_forked = False

    def __init__(self, computation: Computation, shapes_seen: ShapesSeen | None = None) -> None:
        self._computation = computation
        self._shapes_seen = shapes_seen or ShapesSeen()
        self.seconds_compiling = 0.0  # that callers have waited
        # A short way into the store. Making a whole key takes longer than a call of a small model.
        self._entries: WeakValueDictionary[Hashable, store.Entry] = WeakValueDictionary()

    def __call__(self, *arrays: Any, varying: Sequence[Any] | None = None) -> Any:
        """The results. If `varying` is given, only those of the arrays can differ in shape from call to call."""
        return self.program_for(arrays, varying).run(arrays)

    def program_for(self, arrays: Sequence[Any], varying: Sequence[Any] | None = None) -> Program:
        """The program for arrays of these shapes."""
        shapes = (_own_device.get(), *[(x.shape, x.dtype) for x in (arrays if varying is None else varying)])
        entry = self._entries.get(shapes)
        if entry is None or self.is_forked:
            started = time.perf_counter()
            with _not_running():
                entry = self._entry_for(arrays)
                program = entry.program()
            self.seconds_compiling += time.perf_counter() - started
            self._shapes_seen.note([array.shape for array in arrays], started)
            _require_memory(program, arrays)
            self._entries[shapes] = entry
        return entry.program()

    def start_compiling(self, *arrays: Any) -> None:
        """Trace now, and leave XLA to compile in the background, beside whatever is traced next."""
        started = time.perf_counter()
        with _not_running():
            self._entry_for(arrays, in_background=True)
        self.seconds_compiling += time.perf_counter() - started

    def _entry_for(self, arrays: Sequence[Any], *, in_background: bool = False) -> store.Entry:
        if self.is_forked:
            raise RuntimeError(
                "This process is a fork of one that had started XLA, whose threads a fork loses. Start workers with "
                "multiprocessing.get_context('spawn'), or fork before any model or dataset is used."
            )
        key = Key.of(self._computation, arrays, _own_device.get())
        return store.entry_for(self._computation, key, in_background=in_background)


def running_time() -> float:
    """A clock, in seconds, that stands still while this thread waits for a program."""
    return time.perf_counter() - getattr(_this_thread, "seconds_compiling", 0.0)


@contextmanager
def _not_running() -> Iterator[None]:
    started = running_time()
    try:
        yield
    finally:
        _this_thread.seconds_compiling = time.perf_counter() - started


@contextmanager
def on_device(index: int) -> Iterator[None]:
    """Run this thread's programs on one of the process's devices, counted round."""
    devices = backend.local_devices()
    device = devices[index % len(devices)]
    token = _own_device.set(None if device == devices[0] else device)
    try:
        with jax.default_device(device):
            yield
    finally:
        _own_device.reset(token)


def _require_memory(program: Program, arrays: Sequence[Any]) -> None:
    largest = sorted(arrays, key=lambda array: -array.size)[:3]
    shapes = ", ".join(str(array.shape) for array in largest)
    what = (
        f"A call, with {program.result_bytes / 1e9:,.2f} GB of results and "
        f"{program.work_bytes / 1e9:,.2f} GB of intermediate values,"
    )
    remedy = "Lower batch_size (accumulate= keeps the steps as large), or make the model or its inputs smaller."
    require_memory(program.host_bytes, what, f"Its largest arrays have the shapes {shapes}. {remedy}")


def _note_fork() -> None:
    Jitted.is_forked = internals.xla_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
