"""The phases of a script: its calls of `run()` on one model and one folder, in order.

A checkpoint lists the phases that had ended before its own. When the script is started again, each of those is
recognised by its place and its settings, and returns at once. A `run()` that follows the newest checkpoint's own in
the same process is a new phase, whose changes are made on purpose.
"""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from framework.model import Model
from framework.trainers.checkpoints.changes import compare
from framework.trainers.checkpoints.origin import Sketch
from framework.trainers.description import Record
from framework.trainers.fingerprints import Fingerprints


class Phase(NamedTuple):
    start: Record  # what its `run()` was called with
    file: str  # the name of its last checkpoint


@dataclass
class Script:
    """What this process has done with one model in one folder."""

    first_weights: Sketch | None = None  # of its first phase. Checkpoints of 0.1.0 do not have them.
    has_begun: bool = False
    ended: list[Phase] = field(default_factory=list)
    left_file: str | None = None  # the newest checkpoint, if the last `run()` returned with it

    def kept_files(self) -> set[str]:
        """Each phase keeps its last checkpoint, so that the code after it sees what it saw the first time."""
        return {phase.file for phase in self.ended}


# By the model's id, since a user's model need not be hashable.
_scripts: dict[int, dict[Path, Script]] = {}


def scripts_of(model: Model) -> dict[Path, Script]:
    """By folder."""
    if id(model) not in _scripts:
        _scripts[id(model)] = {}
        weakref.finalize(model, _scripts.pop, id(model))
    return _scripts[id(model)]


def is_earlier_phase(now: Record, phase: Phase, last: Record) -> bool:
    """Whether a `run()` is the phase that had its place, and not the newest checkpoint's `last` one."""
    changes = compare(phase.start, now)
    if changes.problem or changes.method or changes.limits:
        return False
    # Other callbacks or metrics do not make it another phase, unless they are all that tells the two apart.
    return not changes.other or bool(compare(last, now).all())


def encode(phases: Sequence[Phase]) -> list[dict[str, Any]]:
    """Each has only the settings that differ from those of the one before."""
    encoded = []
    before: dict[str, Any] = {}
    for phase in phases:
        settings = phase.start.settings
        changed = {name: value for name, value in settings.items() if name not in before or before[name] != value}
        encoded.append(Record(changed, phase.start.fingerprints).as_json() | {"file": phase.file})
        before = settings
    return encoded


def decode(encoded: Sequence[Mapping[str, Any]]) -> list[Phase]:
    phases = []
    settings: dict[str, Any] = {}
    for one in encoded:
        settings = settings | one["settings"]
        phases.append(Phase(Record(settings, Fingerprints(**one["fingerprints"])), one["file"]))
    return phases
