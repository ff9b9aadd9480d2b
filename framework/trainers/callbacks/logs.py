"""Logs that mirror the history, so that a resumed run neither repeats nor loses a row."""

import bisect
import json
import math
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike, check_writable, csv_line, expanded, replacing, set_aside
from framework._support.notices import warn
from framework.errors import HousekeepingWarning
from framework.trainers.history import History
from framework.trainers.hooks import Callback
from framework.trainers.trainer import Trainer


class _FileLog(Callback):
    """A line for each entry. New ones are appended, for whoever is following the file."""

    can_stop = False

    def __init__(self, path: PathLike, *, by_step: bool = False) -> None:
        self.path = path
        self.by_step = by_step

    def _header(self, names: list[str]) -> str:
        return ""

    def _line(self, row: dict[str, float], names: list[str]) -> str:
        raise NotImplementedError

    def on_run_start(self, trainer: Trainer) -> None:
        if not trainer.is_first_process:
            return
        self._file = expanded(self.path).absolute()  # the working folder may change during the run
        self._names: list[str] = []
        self._written = 0  # entries
        self._last_line = b""
        self._has_failed = False
        check_writable(self._file)
        if not trainer.step:
            set_aside(self._file, "the log")
        self.on_history(trainer)

    def on_history(self, trainer: Trainer) -> None:
        if not trainer.is_first_process:
            return
        try:
            self._write(trainer.history.by_step if self.by_step else trainer.history)
        except OSError as error:
            # The figures are safe in the history, so a full disk or a lost share is no reason to end the run.
            if not self._has_failed:
                warn(f"{self.path} could not be written ({error}). It will be tried again.", HousekeepingWarning)
            self._has_failed = True
            self._names = []

    def on_run_end(self, trainer: Trainer) -> None:
        self.on_history(trainer)

    def _write(self, history: History) -> None:
        names = ["step"] if self.by_step else ["epoch", "step"]
        names += [name for name in history if name not in names]
        if names != self._names or not self._written:
            lines = self._lines(history, names, 0)
            with replacing(self._file) as temporary:
                temporary.write_bytes(self._header(names).encode() + b"".join(lines) if lines else b"")
        else:
            # A callback may have added a figure to the last entry since that was written.
            last, *new = self._lines(history, names, self._written - 1)
            if last == self._last_line:
                self._append(b"".join(new))
            else:
                self._append(b"".join([last, *new]), in_place_of=self._last_line)
        self._names = names
        self._written = len(history.steps)
        self._last_line = b"".join(self._lines(history, names, -1))

    def _lines(self, history: History, names: list[str], start: int) -> list[bytes]:
        return [self._line(row, names).encode() for row in history.rows(start=start)]

    def _append(self, data: bytes, in_place_of: bytes = b"") -> None:
        if data:
            with self._file.open("ab") as file:
                if in_place_of:
                    file.truncate(max(file.tell() - len(in_place_of), 0))
                file.write(data)


class CSVLog(_FileLog):
    """Keep the history in a CSV file. A name that a spreadsheet would take for a formula gets an apostrophe first.

    Args:
        path: The file. One from an earlier run is moved aside.
        by_step: Whether to keep `history.by_step`, in place of a row for each epoch.

    >>> callbacks = [CSVLog("epochs.csv"), CSVLog("steps.csv", by_step=True)]
    """

    def _header(self, names: list[str]) -> str:
        return csv_line(names)

    def _line(self, row: dict[str, float], names: list[str]) -> str:
        return csv_line(map(row.get, names))


class JSONLinesLog(_FileLog):
    """Keep the history in a JSON Lines file. JSON has no NaN or infinity, so those are null.

    Args:
        path: As for `CSVLog`.
        by_step: As for `CSVLog`.

    >>> callbacks = [JSONLinesLog("epochs.jsonl")]
    """

    def _line(self, row: dict[str, float], names: list[str]) -> str:
        return json.dumps({name: value if math.isfinite(value) else None for name, value in row.items()}) + "\n"


class TensorBoard(Callback):
    """Write both histories for TensorBoard, by step. A resumed run marks earlier events as void, and writes anew.

    Args:
        folder: Where the event files go.

    >>> callbacks = [TensorBoard("runs/first")]
    """

    can_stop = False
    _has_run = False

    def __init__(self, folder: PathLike) -> None:
        self.folder = folder
        self._module = require("tensorboardX", "TensorBoard")
        self._writer: Any = None

    def on_run_start(self, trainer: Trainer) -> None:
        self._close()
        # A process that was cut off may not have written its last events, since they wait in a queue.
        first_step = trainer.step if self._has_run else 0
        self._has_run = True
        if trainer.is_first_process:
            folder = expanded(self.folder)
            folder.mkdir(parents=True, exist_ok=True)
            # Files are named by the second, so one more run within it needs a suffix.
            suffix = f".{len(list(folder.iterdir())):06d}"
            self._writer = self._module.SummaryWriter(str(folder), purge_step=first_step, filename_suffix=suffix)
        self._next_step = {"": first_step, "by_step/": first_step}  # of the first entry that is still to write
        self.on_history(trainer)

    def on_history(self, trainer: Trainer) -> None:
        if self._writer is None:
            return
        for prefix, history in (("", trainer.history), ("by_step/", trainer.history.by_step)):
            start = bisect.bisect_left(history.steps, self._next_step[prefix])
            for step, figures in history.entries(start=start):
                for name in history:
                    self._writer.add_scalar(prefix + name, figures.get(name, math.nan), step)
                self._next_step[prefix] = step + 1
        self._writer.flush()

    def on_run_end(self, trainer: Trainer) -> None:
        self._close()

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
