"""The process's programs, in memory. Behind that is the disk, and behind the disk is XLA's compiler.

Nothing else keeps a program alive. Each holds 24 memory mappings or more, Linux allows a process 65,530, and XLA
crashes when they run out. So the store lets go of those that were used longest ago.
"""

import functools
import itertools
import weakref
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import jax

from framework._support.garbage import collector_paused
from framework._support.limits import cores
from framework._support.recent import keep
from framework.engine.graph.graph import BUILDING
from framework.engine.programs import disk
from framework.engine.programs.key import Computation, Key
from framework.engine.programs.program import Program, lowered_for

_MOST_PROGRAMS = 512
_MOST_SHAPES = 128  # for one computation
_MOST_ORPHANS = 48  # whose models and functions are gone, and which a new model may take up
_uses = itertools.count()


class Entry:
    """A program, which may still be compiling, and the turn of its last use."""

    def __init__(self, future: Future[Program]) -> None:
        self.future = future
        self._program: Program | None = None
        self.last_use = next(_uses)

    def program(self) -> Program:
        """Wait for the program, and count this as a use."""
        self.last_use = next(_uses)
        if self._program is None:  # asking a future takes a lock
            self._program = self.future.result()
        return self._program

    @property
    def has_failed(self) -> bool:
        return self.future.done() and self.future.exception() is not None


entries: dict[Key, Entry] = {}
passed: dict[str, None] = {}  # see `check_once`
_living: weakref.WeakSet[Computation] = weakref.WeakSet()


def entry_for(computation: Computation, key: Key, *, in_background: bool = False) -> Entry:
    """The entry of a key. If there is none, its program is loaded now, or traced and compiled."""
    with BUILDING, collector_paused():
        if computation.digest is None and computation not in _living:
            # No other computation can use its programs, and through a user's Op they may hold a model's weights.
            weakref.finalize(computation, _forget, computation.name)
        _living.add(computation)
        entry = entries.get(key)
        if entry is None or entry.has_failed:
            entry = entries[key] = Entry(_started(computation, key, in_background))
            _let_go_of_old_programs()
        return entry


def _started(computation: Computation, key: Key, in_background: bool) -> Future[Program]:
    is_on_first_device = computation.sharding is None and key.device is None
    shortcut = disk.note_path(key) if is_on_first_device and computation.digest else None
    program = _at_end_of(shortcut) if shortcut else None
    if program is None:
        lowered = lowered_for(computation, key)
        if in_background:
            return _compilers().submit(load_or_compile, lowered, key, is_on_first_device, shortcut)
        # In this thread, since a pool takes no work once the main thread has ended.
        program = load_or_compile(lowered, key, is_on_first_device, shortcut)
    future: Future[Program] = Future()
    future.set_result(program)
    return future


def _at_end_of(shortcut: Path) -> Program | None:
    name = disk.read_note(shortcut)
    return disk.read(shortcut.with_name(name)) if name else None


def load_or_compile(lowered: jax.stages.Lowered, key: Key, is_on_first_device: bool, shortcut: Path | None) -> Program:
    """The program of a traced computation: from the disk, if an earlier process has compiled it."""
    options = dict(key.options)
    path = disk.path_for(lowered, options) if is_on_first_device else None
    if path is None:
        return Program.compile(lowered, options)
    program = disk.read(path)
    if program is None:
        program = Program.compile(lowered, options)
        disk.write(path, program)
    if shortcut:
        disk.write_note(shortcut, path.name)
    return program


def check_once(digest: str, check: Callable[[], object]) -> None:
    """Call `check`, which raises an error or passes, unless it has passed for this digest in any process."""
    if digest in passed:
        return
    note = disk.note_path(digest)
    if note is None or disk.read_note(note) is None:
        check()
        if note:
            disk.write_note(note, "passed")
    keep(passed, digest, None, _MOST_PROGRAMS)


def _let_go_of_old_programs() -> None:
    living = {computation.name for computation in _living}
    kept: Counter[str | None] = Counter()
    for key, _ in sorted(entries.copy().items(), key=lambda item: -item[1].last_use):
        owner = key.computation if key.computation in living else None
        if kept[owner] < (_MOST_SHAPES if owner else _MOST_ORPHANS) and kept.total() < _MOST_PROGRAMS:
            kept[owner] += 1
        else:
            entries.pop(key, None)


def _forget(name: str) -> None:
    """The collector calls this at any moment and in any thread, so it takes no lock."""
    for key in entries.copy():
        if key.computation == name:
            entries.pop(key, None)


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), thread_name_prefix="framework-compiler")
