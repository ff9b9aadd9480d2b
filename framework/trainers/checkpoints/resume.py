"""Saving a Trainer's run in its folder, and going on from the newest checkpoint there."""

import hashlib
import json
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import safetensors.numpy

from framework._migrations.datasets import released_hashes
from framework.engine import processes
from framework.layers import core_of
from framework.model import saving
from framework.optimizers import Optimizer
from framework.trainers.checkpoints import changes, contents
from framework.trainers.checkpoints.folder import Checkpoint, Folder
from framework.trainers.compiled import Functions
from framework.trainers.display import say
from framework.trainers.interface import TrainerBase, optimizers_of
from framework.trainers.state import RunState, Stop
from framework.weights import assign, mismatches, values_of

# With one of these changed, a place within an epoch has no meaning.
_ORDER = ("batch_size", "shuffle", "seed", "shuffling", "figures")


class Checkpoints:
    """Does nothing while the Trainer has no `checkpoint`. Of several processes, only the first touches the folder."""

    def __init__(self, trainer: TrainerBase, state: RunState, functions: Functions) -> None:
        self._trainer, self._state, self._functions = trainer, state, functions
        self._path: Any = None
        self._folder: Folder | None = None
        self._latest: Path | None = None  # the last file that this Trainer wrote or read
        self._resumed_at: tuple[int, int] | None = None  # the step and the epoch
        self._parts: dict[str, Any] = {}
        self._found: Checkpoint | None = None  # for this run() to go on from
        self._script = ""  # a hash of all that this run() was started with
        self._completed: list[str] = []  # the same of each run() in this folder that reached its end
        self._rates: dict[Optimizer, tuple[Any, Any]] = {}  # as the script assigned it, and as the last run() left it

    def are_waiting(self) -> bool:
        """Whether the folder holds checkpoints that no `run()` has looked at yet."""
        path = self._trainer.checkpoint
        return bool(path and self._path is None and any(Path(path).expanduser().glob("step-*")))

    def held(self) -> Any:
        """A context in which no other run can use the folder."""
        if (path := self._trainer.checkpoint) != self._path:
            self._path, self._latest, self._resumed_at, self._completed = path, None, None, []
            self._folder = Folder(path) if path is not None and processes.is_first() else None
            self._parts = contents.settings_of_parts(self._trainer)  # before any callback has changed them
        return self._folder or nullcontext()

    def _note_script(self) -> None:
        trainer = self._trainer
        for optimizer in optimizers_of(trainer):
            assigned, left = self._rates.get(optimizer, (None, None))
            self._rates[optimizer] = (assigned if optimizer.learning_rate == left else optimizer.learning_rate), left
        for name, callback in contents.named_callbacks(trainer).items():
            contents.packed(callback.state(), f"callback/{name}", {})  # to fail now, and not at the first save
        phase = core_of(trainer.model).traces.runs_ended
        script = [phase, self.settings(), contents.fingerprints(trainer, self._functions)]
        self._script = hashlib.sha256(json.dumps(script).encode()).hexdigest()[:16]

    def skips_this_run(self) -> bool:
        """Whether this `run()` is an earlier phase of a script that has been started again.

        The model then gets the newest weights, but the checkpoint is left for the `run()` that saved it.
        """
        if self._path is None:
            return False
        self._found = self._newest()
        self._note_script()
        if self._found is None:
            return False
        header = self._found.header
        self._completed = header["completed"]
        if self._script not in self._completed or self._script == header["script"]:
            return False
        core_of(self._trainer.model).traces.runs_ended += 1
        self._restore(self._found)
        say(f"This run() had ended before {self._found.path} was saved, whose weights the model now holds.")
        return True

    def save(self, *, is_last: bool = False) -> None:
        trainer, state = self._trainer, self._state
        # With no progress, the file would only be given settings that it was not trained with.
        if self._folder is None or self._resumed_at == (state.step, state.epoch):
            return
        groups = contents.variables_by_group(trainer, self._functions)
        arrays = {f"{group}/{name}": array for group in groups for name, array in values_of(groups[group]).items()}
        arrays |= {f"gathered/{index}": rows for index, rows in enumerate(state.totals.gathered())}
        callbacks = contents.named_callbacks(trainer).items()
        header = saving.header_of(trainer.model) | {
            "script": self._script,
            "completed": self._completed,
            "callbacks": {name: contents.packed(one.state(), f"callback/{name}", arrays) for name, one in callbacks},
            "layers": contents.layer_types(trainer),
            "data": released_hashes(trainer.train)[0],
            "fingerprints": contents.fingerprints(trainer, self._functions),
            "settings": self.settings(),
        }
        self._latest = self._folder.write(state, arrays, header, whole_history=is_last)

    def save_last(self, is_complete: bool) -> None:
        if is_complete and self._path is not None:
            self._completed = list(dict.fromkeys([*self._completed, self._script]))
            core_of(self._trainer.model).traces.runs_ended += 1
        for optimizer, (assigned, _) in self._rates.items():
            self._rates[optimizer] = assigned, optimizer.learning_rate
        self.save(is_last=True)
        core_of(self._trainer.model).traces.ended_in = self._latest
        if self._resumed_at == (self._state.step, self._state.epoch):
            say("No step was taken. To train on, raise epochs or max_steps; for a new run, use a new folder.")

    def save_after(self, error: Exception) -> None:
        try:
            self.save(is_last=True)
        except Exception as second:
            error.add_note(f"No checkpoint could be saved after this: {second}")

    @contextmanager
    def resuming(self) -> Iterator[None]:
        """Take up the newest checkpoint, unless this Trainer wrote it.

        The script is compared with it afterwards, when the callbacks have made their changes to the Trainer again.
        """
        checkpoint, self._found = self._found, None
        if checkpoint is None:
            yield
            return
        trainer, state, header = self._trainer, self._state, checkpoint.header
        if core_of(trainer.model).traces.ended_in == checkpoint.path:
            changes.warn_of_lost_edits(trainer.model, checkpoint)
        saved = self._restore(checkpoint)
        restored = self._restore_optimizers(saved, header["settings"], [])
        for name, callback in contents.named_callbacks(trainer).items():
            if name in header["callbacks"]:
                callback.load_state(contents.unpacked(header["callbacks"][name], checkpoint.arrays))
        self._latest, self._resumed_at = checkpoint.path, (state.step, state.epoch)
        say(f"Resuming from {checkpoint.path}: step {state.step}, after {state.epoch} whole epochs.")
        yield
        changed = changes.described(header, self.settings(), contents.fingerprints(trainer, self._functions))
        restored = self._restore_optimizers(saved, header["settings"], restored)
        if header["run"]["stop"] == Stop.END and not changed:
            trainer.stop()
        self._report(checkpoint.path, changed, restored)

    def _newest(self) -> Checkpoint | None:
        found = self._folder.newest(self._latest) if self._folder else None
        if self._functions.training().layout.processes == 1:
            return found
        text = processes.from_first(json.dumps([str(found.path), found.header]).encode() if found else b"")
        data = processes.from_first(safetensors.numpy.save(found.arrays) if found else b"")
        if not text:
            return None
        path, header = json.loads(text)
        return Checkpoint(Path(path), safetensors.numpy.load(data), header)

    def _restore(self, checkpoint: Checkpoint) -> Mapping[str, Any]:
        """Take up the model and the run's state, unless they are another's. Returns the arrays by group."""
        trainer, (path, arrays, header) = self._trainer, checkpoint
        saved: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            saved[group][name] = array
        groups = contents.variables_by_group(trainer, self._functions, saved["noise"])
        problems = "".join(mismatches(groups[group], saved[group]) for group in ("model", "other"))
        before, now = header["layers"], contents.layer_types(trainer)
        for name in filter(None, changes.differing(before, now)):
            problems += f"\n  {name}: it was {before.get(name, 'absent')} and is {now.get(name, 'absent')}."
        fix = "Give this run a folder of its own. To start from those weights, call model.load() on the file."
        if problems:
            raise ValueError(f"{path} is a checkpoint of another model:{problems}\n{fix}")
        if header["data"] != released_hashes(trainer.train)[0]:
            raise ValueError(f"{path} is a checkpoint of a run on other training data. {fix}")
        for group in ("model", "noise", "other"):
            assign({name: groups[group][name] for name in saved[group]}, saved[group], source=str(path))
        gathered = [saved["gathered"][str(index)] for index in range(len(saved["gathered"]))]
        self._state.restore(header["run"] | {"stop": Stop.NO}, gathered)
        return saved

    def _restore_optimizers(
        self, saved: Mapping[str, Any], before: Mapping[str, Any], done: list[Optimizer]
    ) -> list[Optimizer]:
        """Give each optimizer that is not `done` its state, if that fits. Returns those that have it."""
        restored, now = list(done), self.settings()
        for index, optimizer in enumerate(optimizers_of(self._trainer)):
            group = f"optimizer.{index}"
            variables, arrays = optimizer.named_state(), dict(saved[group])
            if before.get(f"{group}.learning_rate") != now[f"{group}.learning_rate"]:  # the script's new rate wins
                variables.pop("learning_rate", None)
                arrays.pop("learning_rate", None)
            is_same_kind = before.get(f"{group}.class") == now[f"{group}.class"]
            if optimizer not in done and is_same_kind and not mismatches(variables, arrays):
                assign(variables, arrays, source=group)
                restored.append(optimizer)
        return restored

    def _report(self, path: Path, changed: dict[str, str], restored: list[Optimizer]) -> None:
        trainer, state, notes = self._trainer, self._state, list(changed.values())
        for index, optimizer in enumerate(optimizers_of(trainer)):
            if optimizer not in restored:
                notes.append(f"optimizer.{index} keeps other state than it did, so it starts afresh")
        if state.step_in_epoch and not changed.keys().isdisjoint(_ORDER):
            state.start_epoch()
            notes.append(f"epoch {state.epoch + 1} therefore starts again, from the weights that it had reached")
        if not trainer.train.resumes_exactly:
            notes.append(
                "the training data is a stream that may not repeat itself, so the run will not be exactly the same"
            )
        if notes and processes.is_first():
            warnings.warn(f"Since {path.name} was saved: {'; '.join(notes)}.", stacklevel=7)

    def settings(self) -> dict[str, Any]:
        """What a checkpoint saved now would hold under "settings"."""
        found = contents.settings(self._trainer, self._functions)
        found |= self._parts or contents.settings_of_parts(self._trainer)
        for index, optimizer in enumerate(optimizers_of(self._trainer)):
            assigned, _ = self._rates.get(optimizer, (None, None))
            if isinstance(assigned, float):
                found[f"optimizer.{index}.learning_rate"] = assigned
        return found
