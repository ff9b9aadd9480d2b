"""`Checkpoints`: what a Trainer does with its folder, from the start of a `run()` to its end."""

from contextlib import AbstractContextManager, ExitStack
from enum import Enum, auto

from framework._support.files import PathLike
from framework.engine import processes
from framework.model import Model
from framework.trainers.checkpoints import origin, phases
from framework.trainers.checkpoints.changes import compare
from framework.trainers.checkpoints.folder import Checkpoint, Folder
from framework.trainers.checkpoints.phases import Phase, Script
from framework.trainers.checkpoints.resume import Resumption, load_weights
from framework.trainers.checkpoints.savepoint import FirstRows
from framework.trainers.checkpoints.saver import Saver
from framework.trainers.description import Describer, Record
from framework.trainers.display import say
from framework.trainers.functions import Functions
from framework.trainers.settings import Plan
from framework.trainers.state import RunState, Stop
from framework.weights import values_of, was_loaded


class Start(Enum):
    """Where a `run()` begins."""

    IN_MEMORY = auto()  # from the Trainer as it is: the folder has nothing newer
    RESUMED = auto()  # from the newest checkpoint
    SKIPPED = auto()  # nowhere: it is a phase that had ended


class Checkpoints:
    """One Trainer's use of one folder. A `run()` calls `locked`, `start`, `saver` and `end`, in that order.

    Args:
        path: The folder.
        model: The Trainer's.
    """

    def __init__(self, path: PathLike, model: Model) -> None:
        self.path = path
        self.model = model
        self._folder = Folder(path, is_shared=processes.are_several())
        self._has_seen_weights = False
        # A pause or an error does not end a phase, so these can outlast a `run()`.
        self._phase_start: Record | None = None
        self._first_rows = FirstRows()
        self._saver: Saver | None = None
        # These last from `start` to `saver`.
        self._resumed: Checkpoint | None = None
        self._resumption: Resumption | None = None

    def locked(self) -> AbstractContextManager[None]:
        return self._folder.locked()

    def start(
        self,
        functions: Functions,
        plan: Plan,
        state: RunState,
        describer: Describer,
        undo: ExitStack,
        *,
        accepts_changes: bool,
    ) -> Start:
        """Take up the newest checkpoint, unless the Trainer is level with it. `undo` gets the way back."""
        self._has_seen_weights = True
        self._resumed = self._resumption = None
        names = self._folder.names()
        if not names:
            phases.scripts_of(self.model)[self._folder.path] = Script(first_weights=_sketch(self.model), has_begun=True)
            self._folder.known_at = None
        is_level = bool(names) and names[-1] == self._folder.known_file
        now = self._note_phase(functions, plan, describer, may_go_on=is_level)
        checkpoint = None if is_level else self._folder.newest()
        if checkpoint is None:
            return Start.IN_MEMORY

        script = self._script()
        checkpoint = self._in_todays_terms(checkpoint, plan, now)
        other_weights = [] if script.has_begun or state.step else self._other_first_weights(checkpoint)
        if not script.has_begun:
            script.first_weights = _sketch(self.model) if other_weights else checkpoint.header["first_weights"]
            undo.callback(setattr, script, "has_begun", False)
            script.has_begun = True
        earlier = phases.decode(checkpoint.header["phases"])[len(script.ended) :]
        if other_weights and not accepts_changes:
            earlier = []
        if earlier and phases.is_earlier_phase(now, earlier[0], Record.from_json(checkpoint.header["start"])):
            phase = Phase(now, earlier[0].file)
            self._skip(functions, plan, state, phase, self._left_by(phase, plan, checkpoint, accepts_changes), undo)
            return Start.SKIPPED

        resumption = Resumption(checkpoint, now, state)
        is_new_phase = script.left_file == checkpoint.path.name
        if is_new_phase:
            resumption.restore_for_new_phase(functions, plan, undo)
        else:
            resumption.restore(functions, plan, undo)
        resumption.check_script(functions, plan, other_weights, accepts_changes=accepts_changes or is_new_phase)
        self._resumed = checkpoint
        self._resumption = resumption
        return Start.RESUMED

    def saver(self, functions: Functions, plan: Plan, state: RunState, describer: Describer) -> Saver:
        """After `on_run_start`: finish resuming, and give what writes this run's checkpoints."""
        assert self._phase_start is not None
        if self._resumption is not None:
            self._resumption.finish(functions, plan, describer.record(functions, plan))
            run = self._resumed.header["run"]  # type: ignore[union-attr]
            self._folder.known_at = (run["step"], run["epoch"])
        script = self._script()
        script.left_file = None
        self._saver = Saver(self._folder, script, self._phase_start, self._first_rows, self._resumed)
        self._resumed = self._resumption = None
        return self._saver

    def end(self, functions: Functions, state: RunState) -> None:
        """After `on_run_end`."""
        assert self._saver is not None and self._phase_start is not None and self._folder.known_file is not None
        self._saver.add_result(functions, state)
        script = self._script()
        script.left_file = self._folder.known_file
        if state.stop != Stop.PAUSE:
            script.ended.append(Phase(self._phase_start, script.left_file))
            self._phase_start = self._saver = None

    def take_up_weights(self) -> None:
        """Before a model is scored without a `run()`: see that it is not an untrained one beside a checkpoint."""
        if self._has_seen_weights or self._script().ended or self._script().left_file:
            return
        checkpoint = self._folder.newest()
        if checkpoint is None:
            return
        first_weights = checkpoint.header["first_weights"]
        if first_weights is None or origin.differing(first_weights, _sketch(self.model)):
            if any(map(was_loaded, self.model.params)):  # they are the user's choice
                self._has_seen_weights = True
                return
            if first_weights is not None:
                raise ValueError(
                    f"{self._folder.path} holds a checkpoint, and the model has other weights than its run began with. "
                    "To score the checkpoint, call run() or model.load() on the folder first. To score the model as "
                    "it is, leave out checkpoint=."
                )
        load_weights(self.model, checkpoint)
        self._has_seen_weights = True
        say(f"The model now holds the weights of {checkpoint.path}.")

    def _other_first_weights(self, checkpoint: Checkpoint) -> list[str]:
        """The params that are not as the checkpoint's script began, unless the model holds that checkpoint's own."""
        present = _sketch(self.model)
        paths = origin.differing(checkpoint.header["first_weights"] or {}, present)
        if paths and not origin.differing(present, origin.sketch(checkpoint.weights(live=False))):
            return []
        return paths

    def _script(self) -> Script:
        return phases.scripts_of(self.model).setdefault(self._folder.path, Script())

    def _note_phase(self, functions: Functions, plan: Plan, describer: Describer, *, may_go_on: bool) -> Record:
        """What this phase was begun with. A `run()` that goes on unchanged after a pause is in the same phase."""
        paused_at = self._saver.savepoint if self._saver and may_go_on else None
        if self._phase_start and paused_at and not compare(paused_at.record, describer.record(functions, plan)).all():
            return self._phase_start
        describer.fingerprinter.forget_data()
        self._phase_start = describer.record(functions, plan)
        self._first_rows = FirstRows()
        self._first_rows.replaced(plan)
        return self._phase_start

    def _in_todays_terms(self, checkpoint: Checkpoint, plan: Plan, now: Record) -> Checkpoint:
        if "released" not in checkpoint.header:
            return checkpoint
        from framework._migrations.trainers import translate_for_run

        runs_ended = [len(script.ended) for script in phases.scripts_of(self.model).values()]
        header = translate_for_run(checkpoint, plan, now, len(self._script().ended), sum(runs_ended))
        return checkpoint._replace(header=header)

    def _left_by(self, phase: Phase, plan: Plan, newest: Checkpoint, accepts_changes: bool) -> Checkpoint:
        """The last checkpoint of a phase that had ended."""
        if phase.file == newest.path.name:
            return newest
        own = self._folder.newest(up_to=phase.file) if phase.file in self._folder.names() else None
        if own is not None and own.path.name == phase.file:
            return self._in_todays_terms(own, plan, phase.start)
        if not accepts_changes:
            raise ValueError(
                f"This run() had ended already, but {self._folder.path / phase.file}, which holds the weights that it "
                "left, is missing or damaged. Put it back. To go on with the newest weights in their place, pass "
                "accept_changes=True."
            )
        return newest

    def _skip(
        self, functions: Functions, plan: Plan, state: RunState, phase: Phase, checkpoint: Checkpoint, undo: ExitStack
    ) -> None:
        """Leave all as the phase left it."""
        Resumption(checkpoint, phase.start, state).restore(functions, plan, undo, live=False)
        self._script().ended.append(phase)
        self._folder.known_at = self._phase_start = None
        say(f"This run() had ended already. The model holds the weights of {checkpoint.path}.")


def _sketch(model: Model) -> origin.Sketch:
    return origin.sketch(values_of(model.named_params()))
