"""A folder of checkpoints: locked by one run, written atomically, pruned."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy
from filelock import FileLock, Timeout

from framework._support.files import PARTIAL, PathLike, check_writable, expanded
from framework._support.notices import warn
from framework.engine import processes
from framework.errors import DamagedFileError, HousekeepingWarning
from framework.trainers.checkpoints.encoding import Arrays, as_bytes, decode_state, encode_state, group
from framework.trainers.checkpoints.history_log import HistoryLog
from framework.trainers.state import RunState
from framework.weights import checkpoints_in, read_file, write_file

_KEPT = 3


class Checkpoint(NamedTuple):
    """A file as it was read, in today's format. Its array "history" has all entries, those of the log included."""

    path: Path
    arrays: Arrays
    header: dict[str, Any]

    def state(self) -> RunState:
        return decode_state(self.header["run"], self.arrays, json.loads(self.arrays["history"].tobytes()))

    def weights(self, *, live: bool) -> Arrays:
        """The model's variables: as the run left them, or else the live ones, from which it goes on."""
        return group(self.arrays, "model") | (group(self.arrays, "live") if live else {})


def file_name(step: int) -> str:
    return f"step-{step:09d}.safetensors"


class Folder:
    """With `is_shared`, all processes make each call, and only the first touches the disk."""

    def __init__(self, path: PathLike, *, is_shared: bool = False) -> None:
        self.path = expanded(path).absolute()
        # The step and the epoch of the checkpoint that the Trainer is level with or ahead of: it wrote or took that up.
        self.known_at: tuple[int, int] | None = None
        self._is_shared = is_shared
        self._is_mine = not is_shared or processes.is_first()
        self._lock = FileLock(self.path / ".lock", blocking=False)
        self._log = HistoryLog(self.path / "history.jsonl")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Inside, no other run can use the folder."""
        if not self._is_mine:
            yield
            return
        check_writable(self.path / file_name(0))
        try:
            self._lock.acquire()
        except Timeout:
            raise RuntimeError(
                f"Another live run is using {self.path}. Stop it, or give this one its own folder."
            ) from None
        try:
            for leftover in self.path.glob(f".step-*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            self._lock.release(force=True)

    @property
    def known_file(self) -> str | None:
        return None if self.known_at is None else file_name(self.known_at[0])

    def names(self) -> list[str]:
        """Of the checkpoints, oldest first."""
        names = [path.name for path in self._paths()] if self._is_mine else []
        return processes.meet("look for checkpoints", names)[0] if self._is_shared else names

    def newest(self, *, up_to: str | None = None) -> Checkpoint | None:
        """The newest checkpoint that is whole; with `up_to`, of those that are no newer than the file of that name."""
        found = self._newest(up_to) if self._is_mine else None
        return _from_first_process(found) if self._is_shared else found

    def write(
        self, state: RunState, arrays: Arrays, header: dict[str, Any], *, keep: Collection[str], whole_history: bool
    ) -> None:
        """Add a checkpoint, and remove all but the newest few and those named in `keep`."""
        if self._is_mine:
            self._write(state, arrays, header, whole_history)
            for old in self._paths()[:-_KEPT]:
                if old.name not in keep:
                    old.unlink()
        self.known_at = (state.step, state.epoch)

    def _write(self, state: RunState, arrays: Arrays, header: dict[str, Any], whole_history: bool) -> None:
        path = self.path / file_name(state.step)
        try:
            log = None if whole_history else self._log.extend(state.history)
            run, own_arrays = encode_state(state, log.entries if log else (0, 0))
            write_file(path, "checkpoint", arrays | own_arrays, header | {"run": run, "log": log})
        except OSError as error:
            raise OSError(
                error.errno,
                f"The checkpoint {path} could not be written: {error.strerror}. Earlier ones are whole, and so is the "
                "model in memory. Make room, then run again.",
            ) from error

    def _paths(self) -> list[Path]:
        return checkpoints_in(self.path) if self.path.is_dir() else []

    def _newest(self, up_to: str | None) -> Checkpoint | None:
        paths = self._paths()
        if up_to is not None:
            paths = paths[: paths.index(self.path / up_to) + 1]
        damaged: dict[Path, Exception] = {}
        for path in reversed(paths):
            try:
                checkpoint = self._read(path)
            except DamagedFileError as error:
                damaged[path] = error
                continue
            for bad in damaged:
                warn(f"{bad} is damaged. Going back to {path.name}.", HousekeepingWarning)
                if self._lock.is_locked:  # it must not pass for the newest once the run has gone on
                    bad.replace(bad.with_name(f"{bad.name}.damaged"))
            return checkpoint
        if damaged:
            problems = "\n".join(map(str, damaged.values()))
            raise ValueError(
                f"No checkpoint in {self.path} can be read. To start afresh, empty the folder.\n{problems}"
            )
        return None

    def _read(self, path: Path) -> Checkpoint:
        _, arrays, header = read_file(path, "checkpoint")
        if "phases" not in header:
            from framework._migrations.trainers import upgrade_checkpoint

            arrays, header = upgrade_checkpoint(arrays, header)
        entries = self._log.joined(header["log"], json.loads(arrays["history"].tobytes()))
        return Checkpoint(path, arrays | {"history": as_bytes(entries)}, header)


def _from_first_process(found: Checkpoint | None) -> Checkpoint | None:
    text = processes.from_first(json.dumps([str(found.path), found.header]).encode() if found else b"")
    data = processes.from_first(safetensors.numpy.save(found.arrays) if found else b"")
    if not text:
        return None
    path, header = json.loads(text)
    return Checkpoint(Path(path), safetensors.numpy.load(data), header)
