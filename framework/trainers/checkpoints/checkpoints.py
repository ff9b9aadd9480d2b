"""What a checkpoint holds, and going on from one. The format is described in docs/checkpoints.md."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from framework._support.files import PathLike
from framework.engine.run import processes
from framework.engine.types import Shared
from framework.layers.core.freezing import frozen_variables
from framework.layers.core.randomness import named_keys
from framework.layers.core.tree import layers_in
from framework.model import saving
from framework.trainers.checkpoints.folder import Folder
from framework.trainers.figures import Totals, name_of
from framework.trainers.progress import say
from framework.weights.assignment import assign, mismatches
from framework.weights.format import values_of

if TYPE_CHECKING:
    from framework.trainers.trainer import Trainer

# With one of these changed, a place within an epoch has no meaning.
_ORDER = ("batch_size", "shuffle", "seed", "shuffling", "figures")


class Checkpoints:
    """A Trainer's checkpoints. Of several processes, only the first touches the folder."""

    def __init__(self, trainer: "Trainer", path: PathLike) -> None:
        self._trainer, self.path = trainer, path
        self._folder = Folder(path) if processes.is_first() else None
        self._latest: Path | None = None
        self.resumed_at: tuple[int, int] | None = None  # the step and the epoch
        self._made_with = _settings_of_parts(trainer)  # before any callback has changed them

    def held(self) -> Any:
        return self._folder or nullcontext()

    def save(self, finished: bool = False) -> None:
        trainer, place = self._trainer, self._trainer._place
        # With no progress, the file would only be given settings that it was not trained with.
        if self._folder is None or self.resumed_at == (trainer.step, trainer.epoch):
            return
        arrays = {
            f"{group}/{name}": array
            for group, variables in self._groups().items()
            for name, array in values_of(variables).items()
        }
        header = saving.header_of(trainer.model) | {
            "step": trainer.step,
            "epoch": trainer.epoch,
            "batch": place.batch,
            "sums": None if place.totals.sums is None else place.totals.sums.tolist(),
            "shapes": trainer._training_step().loop.shapes,
            "skipped": trainer.skipped_steps,
            "finished": finished,
            "history": trainer.history._state(),
            "callbacks": {
                name: _packed(callback.state(), f"callback/{name}", arrays)
                for name, callback in _callbacks(trainer).items()
            },
            "layers": _layer_types(trainer),
            "data": trainer.train.fingerprint(),
            "settings": self._settings(),
        }
        self._latest = self._folder.write(trainer.step, arrays, header)

    def resume(self) -> bool:
        """Take up the newest checkpoint, unless this Trainer wrote it. Returns whether a callback had ended it."""
        found = self._newest()
        if found is None:
            return False
        path, arrays, header = found
        trainer = self._trainer
        saved: dict[str, dict[str, np.ndarray]] = {}
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            saved.setdefault(group, {})[name] = array
        self._refuse_another_run(path, saved, header)
        before, now = header["settings"], self._settings()
        changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
        notes = [f"{name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in changed]
        groups = self._groups(saved.get("noise", {}))
        for group in ("model", "noise", "other"):
            assign(
                {name: groups[group][name] for name in saved.get(group, {}) if name in groups[group]},
                saved.get(group, {}),
                source=str(path),
                strict=False,
            )
        notes += self._resume_optimizers(path, saved, changed)
        trainer.step, trainer.epoch, trainer.skipped_steps = header["step"], header["epoch"], header["skipped"]
        trainer.history._restore(header["history"])
        trainer._place.start_epoch()
        if header["batch"] and not set(changed).isdisjoint(_ORDER):
            notes.append(f"epoch {trainer.epoch + 1} therefore starts again, from the weights that it had reached")
        elif header["batch"]:
            trainer._place.batch = header["batch"]
            trainer._place.totals = Totals(None if header["sums"] is None else np.array(header["sums"]))
            trainer._training_step().loop.shapes = [tuple(shape) for shape in header["shapes"]]
        for name, callback in _callbacks(trainer).items():
            if name in header["callbacks"]:
                callback.load_state(_unpacked(header["callbacks"][name], arrays))
        if not trainer.train.resumes_exactly:
            notes.append(
                "the training data is a stream that may not repeat itself, so the run will not be exactly the same"
            )
        self._latest, self.resumed_at = path, (trainer.step, trainer.epoch)
        if processes.is_first():
            say(f"Resuming from {path}: step {trainer.step}, after {trainer.epoch} whole epochs.")
            if notes:
                warnings.warn(f"Since {path.name} was saved: {'; '.join(notes)}.", stacklevel=4)
        return bool(header["finished"]) and not changed

    def _newest(self) -> tuple[Path, dict[str, np.ndarray], dict[str, Any]] | None:
        found = self._folder.newest() if self._folder else None
        if found and found[0] == self._latest:
            found = None
        if self._trainer._layout.processes == 1:
            return found
        text = processes.from_first(json.dumps([str(found[0]), found[2]]).encode() if found else b"")
        data = processes.from_first(safetensors.numpy.save(found[1]) if found else b"")
        return (Path(json.loads(text)[0]), safetensors.numpy.load(data), json.loads(text)[1]) if text else None

    def _refuse_another_run(self, path: Path, saved: Mapping[str, Any], header: Mapping[str, Any]) -> None:
        trainer, groups = self._trainer, self._groups()
        problems = "".join(mismatches(groups[group], saved.get(group, {})) for group in ("model", "other"))
        before, now = header["layers"], _layer_types(trainer)
        for name in {**before, **now}:
            if name and before.get(name) != now.get(name):
                problems += f"\n  {name}: it was {before.get(name, 'absent')} and is {now.get(name, 'absent')}."
        fix = "Give this run a folder of its own. To start from those weights, call model.load() on the file."
        if problems:
            raise ValueError(f"{path} is a checkpoint of another model:{problems}\n{fix}")
        if header["data"] != trainer.train.fingerprint():
            raise ValueError(f"{path} is a checkpoint of a run on other training data. {fix}")

    def _resume_optimizers(self, path: Path, saved: Mapping[str, Any], changed: list[str]) -> list[str]:
        notes = []
        for index, objective in enumerate(self._trainer._task.objectives):
            group = f"optimizer.{index}"
            state, arrays = objective.optimizer.named_state(), dict(saved.get(group, {}))
            if f"{group}.learning_rate" in changed:  # the script's new rate wins
                state.pop("learning_rate", None)
                arrays.pop("learning_rate", None)
            if f"{group}.class" in changed or mismatches(state, arrays):
                notes.append(f"{group} keeps other state than it did, so it starts afresh")
            else:
                assign(state, arrays, source=str(path))
        return notes

    def _groups(self, keys: Any = ()) -> dict[str, dict[str, Shared]]:
        trainer = self._trainer
        groups = {"model": trainer.model.named_variables(), "noise": named_keys(trainer.model, keys)}
        groups |= {f"optimizer.{i}": o.optimizer.named_state() for i, o in enumerate(trainer._task.objectives)}
        known = {variable for group in groups.values() for variable in group.values()}
        # What a step updates and no layer holds, such as Theano's random streams, is known by its place in the graph.
        updated = dict.fromkeys(
            [*trainer._training_step().loop.state, *trainer._testing_step(trainer.train).loop.state]
        )
        return groups | {"other": {str(i): v for i, v in enumerate(v for v in updated if v not in known)}}

    def _settings(self) -> dict[str, Any]:
        trainer = self._trainer
        frozen = frozen_variables(trainer.model)
        names = ("batch_size", "epochs", "max_steps", "shuffle", "seed", "skip_nonfinite")
        settings = {name: getattr(trainer, name) for name in names} | {
            "devices": trainer._layout.count,
            "cost": trainer.cost and name_of(trainer.cost),
            "figures": list(trainer._training_step().figures),
            "shuffling": trainer.train.shuffling(trainer.batch_size) if trainer.shuffle else None,
            "frozen": [path for path, param in trainer.model.named_params().items() if param in frozen] or None,
            "valid": None if trainer.valid is None else trainer.valid.fingerprint(),
        }
        for index, objective in enumerate(trainer._task.objectives):
            own = objective.optimizer.settings() | {"cost": objective.cost, "turns": objective.turns}
            settings |= {f"optimizer.{index}.{name}": value for name, value in own.items()}
        return dict(json.loads(json.dumps(settings | self._made_with)))


def _layer_types(trainer: "Trainer") -> dict[str, str]:
    return {path: type(layer).__name__ for path, layer in layers_in(trainer.model).items()}


def _callbacks(trainer: "Trainer") -> dict[str, Any]:
    seen: Counter[str] = Counter()
    named = {}
    for callback in trainer.callbacks:
        kind = type(callback).__name__
        named[f"{kind}.{seen[kind]}"] = callback
        seen[kind] += 1
    return named


def _settings_of_parts(trainer: "Trainer") -> dict[str, Any]:
    """The plain public attributes of the layers and callbacks, such as a drop probability or a patience."""
    parts = {f"model.{path}".rstrip("."): layer for path, layer in layers_in(trainer.model).items()} | _callbacks(
        trainer
    )
    settings: dict[str, Any] = {"model.seed": trainer.model._seed, "callbacks": list(_callbacks(trainer))}
    for prefix, part in parts.items():
        state = part.state() if prefix in _callbacks(trainer) else {}
        for name, value in vars(part).items():
            if not name.startswith("_") and name not in state:
                if isinstance(value, bool | int | float | str) and value == value:
                    settings[f"{prefix}.{name}"] = value
                elif callable(value) and hasattr(value, "__name__"):
                    settings[f"{prefix}.{name}"] = value.__name__
    return settings


def _packed(value: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """A callback's state as JSON, with its arrays moved to `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name := f"{path}/{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _packed(item, path, arrays) for key, item in value.items()}}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_packed(item, path, arrays) for item in value]}
    if value is None or isinstance(value, bool | int | float | str | np.number | np.bool_):
        return value.item() if isinstance(value, np.generic) else value
    raise TypeError(
        f"The state of {path} holds {value!r}. Use numbers, strings, arrays, lists and dicts with string keys."
    )


def _unpacked(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "array":
        return arrays[content]
    if kind == "dict":
        return {key: _unpacked(item, arrays) for key, item in content.items()}
    return (list if kind == "list" else tuple)(_unpacked(item, arrays) for item in content)
