"""Logs that mirror the history, so that a resumed run neither repeats nor loses a row."""

import csv
import io
import json
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework._support.extras import require
from framework._support.files import PathLike, check_writable, replacing
from framework.engine.run import processes
from framework.trainers.callbacks.base import Callback

if TYPE_CHECKING:
    from framework.trainers.trainer import Trainer

Rows = list[dict[str, float]]


class _FileLog(Callback):
    can_stop = False

    def __init__(self, path: PathLike, *, by_step: bool = False) -> None:
        self.path, self.by_step = path, by_step
        self._text = ""

    def _format(self, rows: Rows) -> str:
        raise NotImplementedError

    def on_run_start(self, trainer: "Trainer") -> None:
        if not processes.is_first():
            return
        check_writable(self.path)
        path = Path(self.path)
        if not trainer.step and path.exists() and path.stat().st_size:
            kept = next(old for i in range(1, 10**6) if not (old := path.with_name(f"{path.name}.{i}")).exists())
            path.replace(kept)
            warnings.warn(f"{path} held the log of an earlier run, which is now {kept.name}.", stacklevel=2)
        self._write(trainer, afresh=True)

    def on_steps(self, trainer: "Trainer") -> None:
        if self.by_step and trainer.history.by_step.steps[-1:] == [trainer.step]:
            self._write(trainer)

    def on_epoch_end(self, trainer: "Trainer") -> None:
        self._write(trainer)

    on_run_end = on_epoch_end

    def _write(self, trainer: "Trainer", afresh: bool = False) -> None:
        if not processes.is_first():
            return
        text = self._format((trainer.history.by_step if self.by_step else trainer.history).rows())
        if text.startswith(self._text) and not afresh:  # appended, for whoever is following the file
            with Path(self.path).open("a", encoding="utf-8", newline="") as file:
                file.write(text[len(self._text) :])
        else:
            with replacing(self.path) as temporary:
                temporary.write_text(text, encoding="utf-8", newline="")
        self._text = text


class CSVLog(_FileLog):
    """Keep the history in a CSV file, a row per epoch; or `history.by_step`, with `by_step`."""

    def _format(self, rows: Rows) -> str:
        text = io.StringIO()
        if rows:
            writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        return text.getvalue()


class JSONLinesLog(_FileLog):
    """Keep the history in a JSON Lines file, as `CSVLog` does. JSON has no NaN or infinity, so those are null."""

    def _format(self, rows: Rows) -> str:
        return "".join(json.dumps({k: v if math.isfinite(v) else None for k, v in row.items()}) + "\n" for row in rows)


class TensorBoard(Callback):
    """Write the history to a folder for TensorBoard, by step. Events after a resumed checkpoint are marked as void."""

    can_stop = False

    def __init__(self, folder: PathLike) -> None:
        self.folder = folder
        self._module = require("tensorboardX", "TensorBoard")
        self._writer: Any = None

    def on_run_start(self, trainer: "Trainer") -> None:
        self._close()
        if processes.is_first():
            Path(self.folder).mkdir(parents=True, exist_ok=True)
            # Files are named by the second, so one more run within it needs a suffix.
            suffix = f".{len(list(Path(self.folder).iterdir())):06d}"
            self._writer = self._module.SummaryWriter(str(self.folder), purge_step=trainer.step, filename_suffix=suffix)
        self.on_steps(trainer)
        self.on_epoch_end(trainer)

    def on_steps(self, trainer: "Trainer") -> None:
        self._write(trainer.history.by_step, trainer.step, "by_step/")

    def on_epoch_end(self, trainer: "Trainer") -> None:
        self._write(trainer.history, trainer.step, "")

    def on_run_end(self, trainer: "Trainer") -> None:
        if trainer._place.in_history:
            self.on_epoch_end(trainer)
        self._close()

    def _write(self, history: Any, step: int, prefix: str) -> None:
        if self._writer is not None and history.steps[-1:] == [step]:
            for name, values in history.items():
                self._writer.add_scalar(prefix + name, values[-1], step)
            self._writer.flush()

    def _close(self) -> None:
        if self._writer is not None:
            self._writer.close()
        self._writer = None
