"""Logs that mirror the history, so that a resumed run neither repeats nor loses a row."""

import json
import math
from pathlib import Path
from typing import Any

from framework._support.extras import require
from framework._support.files import PathLike, check_writable, csv_line, replacing, set_aside
from framework.trainers.interface import Callback, TrainerBase


class _FileLog(Callback):
    """A line for each entry. New ones are appended, for whoever is following the file."""

    can_stop, can_wait = False, True

    def __init__(self, path: PathLike, *, by_step: bool = False) -> None:
        self.path, self.by_step = path, by_step
        self._names: list[str] = []
        self._entries, self._last_line = 0, b""

    def _header(self, names: list[str]) -> str:
        return ""

    def _line(self, row: dict[str, float], names: list[str]) -> str:
        raise NotImplementedError

    def on_run_start(self, trainer: TrainerBase) -> None:
        if not trainer.is_first_process:
            return
        check_writable(self.path)
        if not trainer.step:
            set_aside(self.path, "the log")
        self._entries = 0
        self._write(trainer)

    def on_steps(self, trainer: TrainerBase) -> None:
        if self.by_step and trainer.history.by_step.steps[-1:] == [trainer.step]:
            self._write(trainer)

    def on_epoch_end(self, trainer: TrainerBase) -> None:
        self._write(trainer)

    on_run_end = on_epoch_end

    def _write(self, trainer: TrainerBase) -> None:
        if not trainer.is_first_process:
            return
        history = trainer.history.by_step if self.by_step else trainer.history
        names = list(dict.fromkeys([*([] if self.by_step else ["epoch"]), "step", *history]))
        is_afresh = names != self._names or not self._entries
        # The last entry is read again, since a later callback may have added to it.
        lines = [self._line(row, names).encode() for row in history.rows(start=0 if is_afresh else self._entries - 1)]
        if is_afresh:
            with replacing(self.path) as temporary:
                temporary.write_bytes(self._header(names).encode() + b"".join(lines) if lines else b"")
        else:
            with Path(self.path).expanduser().open("ab") as file:
                is_unchanged = lines[0] == self._last_line
                if not is_unchanged:
                    file.truncate(max(file.tell() - len(self._last_line), 0))
                file.writelines(lines[is_unchanged:])
        self._names, self._entries, self._last_line = names, len(history.steps), b"".join(lines[-1:])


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
    """Write both histories for TensorBoard, by step. Events after a resumed checkpoint are marked as void.

    Args:
        folder: Where the event files go.

    >>> callbacks = [TensorBoard("runs/first")]
    """

    can_stop = False

    def __init__(self, folder: PathLike) -> None:
        self.folder = folder
        self._module = require("tensorboardX", "TensorBoard")
        self._writer: Any = None

    def on_run_start(self, trainer: TrainerBase) -> None:
        self._close()
        if trainer.is_first_process:
            folder = Path(self.folder).expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            # Files are named by the second, so one more run within it needs a suffix.
            suffix = f".{len(list(folder.iterdir())):06d}"
            self._writer = self._module.SummaryWriter(str(folder), purge_step=trainer.step, filename_suffix=suffix)
        self.on_steps(trainer)
        self.on_epoch_end(trainer)

    def on_steps(self, trainer: TrainerBase) -> None:
        self._write(trainer.history.by_step, trainer.step, "by_step/")

    def on_epoch_end(self, trainer: TrainerBase) -> None:
        self._write(trainer.history, trainer.step, "")

    def on_run_end(self, trainer: TrainerBase) -> None:
        if trainer.step_in_epoch:
            self.on_epoch_end(trainer)
        self._close()

    def _write(self, history: Any, step: int, prefix: str) -> None:
        if self._writer is not None and history.steps[-1:] == [step]:
            (row,) = history.rows(start=-1)
            for name in history:
                self._writer.add_scalar(prefix + name, row.get(name, math.nan), step)
            self._writer.flush()

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
