"""A folder of checkpoints: locked by one run, written atomically, pruned."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout

from framework._support.files import PARTIAL, PathLike, check_writable
from framework.trainers.checkpoints.history_log import HistoryLog
from framework.trainers.state import RunState, Stop
from framework.weights import format

_KEPT = 3


class Checkpoint(NamedTuple):
    path: Path
    arrays: dict[str, np.ndarray]
    header: dict[str, Any]


class Folder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = FileLock(self.path / ".lock", blocking=False)
        self._log = HistoryLog(self.path / "history.jsonl")

    def __enter__(self) -> Self:
        check_writable(self.path / "step-000000000.safetensors")
        try:
            self._lock.acquire()
        except Timeout:
            raise RuntimeError(
                f"Another live run is using {self.path}. Stop it, or give this one its own folder."
            ) from None
        for leftover in self.path.glob(f".step-*{PARTIAL}"):
            leftover.unlink()
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def newest(self, known: Path | None) -> Checkpoint | None:
        """The newest checkpoint that is whole, unless it is the `known` one. Damaged ones after it are set aside."""
        damaged: dict[Path, Exception] = {}
        for path in reversed(format.checkpoints_in(self.path)):
            try:
                _, arrays, header = format.read(path, "checkpoint")
            except format.DamagedFileError as error:
                damaged[path] = error
                continue
            for bad in damaged:
                warnings.warn(
                    f"{bad} is damaged, and is now {bad.name}.damaged. Going back to {path.name}.", stacklevel=2
                )
                bad.replace(bad.with_name(f"{bad.name}.damaged"))
            if path == known:
                return None
            header = _upgraded(header)
            header["run"]["history"] = self._log.joined(header["log"], header["run"]["history"])
            return Checkpoint(path, arrays, header)
        if damaged:
            problems = "\n".join(map(str, damaged.values()))
            raise ValueError(
                f"No checkpoint in {self.path} can be read. To start afresh, empty the folder.\n{problems}"
            )
        return None

    def write(
        self, state: RunState, arrays: Mapping[str, np.ndarray], header: dict[str, Any], *, whole_history: bool
    ) -> Path:
        path = self.path / f"step-{state.step:09d}.safetensors"
        try:
            log = None if whole_history else self._log.extend(state.history)
            run = state.as_json(log.entries if log else (0, 0))
            format.write(path, "checkpoint", arrays, header | {"run": run, "log": log})
        except OSError as error:
            raise OSError(
                error.errno,
                f"The checkpoint {path} could not be written: {error.strerror}. Earlier ones are whole, and so is the "
                "model in memory. Make room, then run again.",
            ) from error
        for old in format.checkpoints_in(self.path)[:-_KEPT]:
            old.unlink()
        return path


def _upgraded(header: dict[str, Any]) -> dict[str, Any]:
    """A header of any version, as the present version has it. Version 1 had the run's state in loose keys."""
    if "run" in header:
        return header
    run = {name: header[name] for name in ("step", "epoch", "history")}
    run |= {"skipped_steps": header["skipped"], "stop": Stop.END if header["finished"] else Stop.NO}
    run |= {"step_in_epoch": header["batch"], "totals": [header["sums"], header["shapes"]], "order": None}
    return header | {"run": run, "fingerprints": {}, "script": "", "completed": [], "log": None}
