"""A folder of checkpoints: locked by one run, written atomically, pruned."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from filelock import FileLock, Timeout

from framework._support.files import PARTIAL, PathLike, check_writable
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

    def newest(self) -> Checkpoint | None:
        """The newest checkpoint that is whole. Damaged ones after it are set aside."""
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
            return Checkpoint(path, arrays, header)
        if damaged:
            problems = "\n".join(map(str, damaged.values()))
            raise ValueError(
                f"No checkpoint in {self.path} can be read. To start afresh, empty the folder.\n{problems}"
            )
        return None

    def write(self, step: int, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> Path:
        path = self.path / f"step-{step:09d}.safetensors"
        try:
            format.write(path, "checkpoint", arrays, header)
        except OSError as error:
            raise OSError(
                error.errno,
                f"The checkpoint {path} could not be written: {error.strerror}. Earlier ones are whole, and so is the "
                "model in memory. Make room, then run again.",
            ) from error
        for old in format.checkpoints_in(self.path)[:-_KEPT]:
            old.unlink()
        return path
