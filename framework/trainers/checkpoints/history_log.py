"""The older entries of a long history, written once, so that a checkpoint does not cost more as a run goes on."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from framework._support.files import flush
from framework._support.notices import warn
from framework.errors import HousekeepingWarning
from framework.trainers.history import History

# A checkpoint itself holds up to this many entries that are not in the log yet.
_MOST_RECENT = 48


class Extent(NamedTuple):
    """The part of the log that belongs to a checkpoint."""

    entries: tuple[int, int] = (0, 0)  # by epoch and by step
    size: int = 0
    crc: int = 0


class HistoryLog:
    """Each line holds entries of both histories. What lies past a checkpoint's extent is overwritten on resuming."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._extent = Extent()

    def extend(self, history: History) -> Extent | None:
        """Append the entries that have gathered, if they are many. The last may still change, so it is left out."""
        written, size, crc = self._extent
        by_epoch = history.entries(start=written[0])[:-1]
        by_step = history.by_step.entries(start=written[1])[:-1]
        if len(by_epoch) + len(by_step) > _MOST_RECENT:
            line = json.dumps([by_epoch, by_step]).encode() + b"\n"
            with self._path.open("ab") as file:
                file.truncate(size)
                file.write(line)
                file.flush()
                flush(file.fileno())
            entries = (written[0] + len(by_epoch), written[1] + len(by_step))
            self._extent = Extent(entries, size + len(line), zlib.crc32(line, crc))
        return self._extent if self._extent.size else None

    def joined(self, extent: list[Any] | None, recent: list[Any]) -> list[Any]:
        """A checkpoint's entries by epoch and by step, from its extent of the log and its own `recent` ones."""
        self._extent = Extent(*extent or ())
        data = self._path.read_bytes()[: self._extent.size] if extent and self._path.exists() else b""
        if zlib.crc32(data) == self._extent.crc:
            lines = [json.loads(line) for line in data.splitlines()]
        else:
            lost = self._extent.entries[0]
            warn(
                f"{self._path} is missing or damaged, so the history will lack its first {lost} epochs. The run goes "
                "on exactly. Copy a folder of checkpoints whole.",
                HousekeepingWarning,
            )
            # Entries with no figures, at made-up step counts, keep the later epochs at their numbers.
            lines = [[[[step, {}] for step in range(-lost, 0)], []]]
            self._extent = Extent()
        return [[entry for line in [*lines, recent] for entry in line[index]] for index in range(2)]
