"""Writing the checkpoints of one `run()`."""

from typing import Any

from framework.errors import NotFiniteError
from framework.model import header_of
from framework.trainers.checkpoints import phases, probe
from framework.trainers.checkpoints.encoding import Arrays, group
from framework.trainers.checkpoints.folder import Checkpoint, Folder
from framework.trainers.checkpoints.phases import Script
from framework.trainers.checkpoints.savepoint import FirstRows, Groups, Savepoint, variables_by_group
from framework.trainers.description import Describer, Record
from framework.trainers.functions import Functions
from framework.trainers.result import is_same
from framework.trainers.run import Batch
from framework.trainers.settings import Plan
from framework.trainers.state import RunState
from framework.weights import values_of

# A probe costs a step, so a checkpoint that follows the last probe more closely than this goes without.
_STEPS_BETWEEN_PROBES = 10


class Saver:
    """Marks a savepoint after each round of hooks. Whatever is written is a savepoint, so it always resumes exactly.

    Args:
        folder: Where to write.
        script: The phases before this one.
        start: What this phase's `run()` was called with.
        first_rows: Tells which arrays of the data have been replaced since the phase began.
        resumed: The checkpoint that the run goes on from, if any.
    """

    def __init__(
        self,
        folder: Folder,
        script: Script,
        start: Record,
        first_rows: FirstRows,
        resumed: Checkpoint | None,
    ) -> None:
        self._folder = folder
        self._kept_files = script.kept_files()
        self._header = {
            "phases": phases.encode(script.ended),
            "start": start.as_json(),
            "first_weights": script.first_weights,
        }
        self._first_rows = first_rows
        self._known_at_start = folder.known_at
        self._probed_step: int | None = None
        self.savepoint: Savepoint | None = None
        self._marked: tuple[Functions, Plan, Groups] | None = None
        # The run's last checkpoint, if `add_result` has not seen it yet.
        self._last: tuple[Arrays, dict[str, Any]] | None = None
        if resumed and not (resumed.header["has_result"] or "released" in resumed.header):
            self._last = resumed.arrays, resumed.header

    def mark(self, functions: Functions, plan: Plan, state: RunState, describer: Describer) -> None:
        if self._marked is None or self._marked[:2] != (functions, plan):
            self._marked = functions, plan, variables_by_group(functions, plan)
            self._header |= header_of(functions.recipe.model)
        record = describer.record(functions, plan)
        self.savepoint = Savepoint(self._marked[2], plan, state, record, self._first_rows.replaced(plan))
        if self.savepoint.position != self._known_at_start:
            self._last = None

    def save(self, batch: Batch | None, *, is_last: bool) -> None:
        """Write the savepoint that has just been marked. `batch` is one that the run has trained on."""
        assert self.savepoint is not None and self._marked is not None
        # With no progress, the file would only be given settings that it was not trained with.
        if self.savepoint.position == self._known_at_start:
            return
        step, _ = self.savepoint.position
        numbers = None
        if batch and (is_last or self._probed_step is None or step >= self._probed_step + _STEPS_BETWEEN_PROBES):
            functions, plan, _ = self._marked
            numbers = probe.take(functions, plan, batch)
            self._probed_step = step
        self._write(self.savepoint, numbers, is_last=is_last)

    def save_after(self, error: BaseException, state: RunState) -> None:
        """Keep the work up to the last savepoint. Not after NaN, when the weights may have been diverging."""
        savepoint = self.savepoint
        if savepoint is None or isinstance(error, NotFiniteError):
            return
        try:
            if savepoint.position not in ((0, 0), self._folder.known_at):
                self._write(savepoint, None, is_last=True)
        except Exception as second:
            error.add_note(f"No checkpoint could be saved after this: {second}")
            return
        if not savepoint.is_present(state):
            # The error came within a stretch or its hooks, so a further `run()` must go on from the file.
            self._folder.known_at = None

    def add_result(self, functions: Functions, state: RunState) -> None:
        """After `on_run_end`: give the last checkpoint the weights that the run has left, beside the live ones."""
        if self._last is None:
            return
        arrays, header = self._last
        live = group(arrays, "model")
        left = values_of(functions.recipe.model.named_variables())
        differing = [path for path in live if path in left and not is_same(live[path], left[path])]
        if differing or state.has_partial_entry:
            arrays = arrays | {f"live/{path}": live[path] for path in differing}
            arrays |= {f"model/{path}": left[path] for path in differing}
            self._folder.write(state, arrays, header | {"has_result": True}, keep=self._kept_files, whole_history=True)

    def _write(self, savepoint: Savepoint, numbers: dict[str, Any] | None, *, is_last: bool) -> None:
        arrays = savepoint.arrays()
        header = self._header | savepoint.record.as_json()
        header |= {"callbacks": savepoint.callbacks, "probe": numbers, "has_result": False}
        self._folder.write(savepoint.state(), arrays, header, keep=self._kept_files, whole_history=is_last)
        self._last = (arrays, header) if is_last else None
