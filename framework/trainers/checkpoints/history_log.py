"""The older entries of a long history, written once, so that a checkpoint does not cost more as a run goes on."""

import json
import warnings
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from framework._support.files import flush
from framework.trainers.history import History, entries_of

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
        self._path, self._extent = path, Extent()

    def extend(self, history: History) -> Extent | None:
        """Append the entries that have gathered, if they are many. The last may still change, so it is left out."""
        written, size, crc = self._extent
        parts = [entries_of(part, start)[:-1] for part, start in zip((history, history.by_step), written, strict=True)]
        if sum(map(len, parts)) > _MOST_RECENT:
            line = json.dumps(parts).encode() + b"\n"
            with self._path.open("ab") as file:
                file.truncate(size)
                file.write(line)
                file.flush()
                flush(file.fileno())
            entries = (written[0] + len(parts[0]), written[1] + len(parts[1]))
            self._extent = Extent(entries, size + len(line), zlib.crc32(line, crc))
        return self._extent if self._extent.size else None

    def joined(self, saved: list[Any] | None, recent: list[Any]) -> list[Any]:
        """A checkpoint's whole histories, from its extent of the log and its own `recent` entries."""
        self._extent = Extent(*saved or ())
        data = self._path.read_bytes()[: self._extent.size] if saved and self._path.exists() else b""
        if zlib.crc32(data) != self._extent.crc:
            warnings.warn(
                f"{self._path} is missing or damaged. The run goes on exactly, but the figures of its first "
                f"{self._extent.entries[0]} epochs are lost. Copy a folder of checkpoints whole.",
                stacklevel=2,
            )
            # Entries with no figures, at made-up step counts, keep the later epochs at their numbers.
            lost = [[[step, {}] for step in range(-self._extent.entries[0], 0)], []]
            self._extent, data = Extent(), json.dumps(lost).encode()
        lines = [*map(json.loads, data.splitlines()), recent]
        return [[entry for line in lines for entry in line[index]] for index in range(2)]
