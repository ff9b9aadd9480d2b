"""A run's settings as flat JSON, by which checkpoints name a change and `Comparison` tells runs apart."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from framework.costs import name_of
from framework.layers import attributes, frozen_variables, layers_in, own_seed
from framework.model import Model
from framework.optimizers import Optimizer
from framework.schedules import Schedule
from framework.trainers.fingerprints import Fingerprinter, Fingerprints
from framework.trainers.functions import Functions
from framework.trainers.hooks import Callback
from framework.trainers.settings import Plan


class Record(NamedTuple):
    """What a run is about, at some moment."""

    settings: dict[str, Any]  # as `Trainer.settings` gives them
    fingerprints: Fingerprints

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Record":
        return cls(saved["settings"], Fingerprints(**saved["fingerprints"]))

    def as_json(self) -> dict[str, Any]:
        return {"settings": self.settings, "fingerprints": self.fingerprints._asdict()}


class Describer:
    """Describes one Trainer's runs. It gives rates and attributes as they were before callbacks changed them."""

    def __init__(self) -> None:
        self.fingerprinter = Fingerprinter()
        self._assigned_rates: dict[Optimizer, Any] = {}
        self._left_rates: dict[Optimizer, Any] = {}
        self._parts: dict[str, Any] | None = None
        self._cached: tuple[Functions, Plan, dict[str, Any]] | None = None

    def start_run(self, functions: Functions, plan: Plan) -> None:
        for optimizer in functions.recipe.optimizers():
            # A rate that is as the last run left it was not assigned by the script.
            if optimizer.learning_rate != self._left_rates.get(optimizer):
                self._assigned_rates[optimizer] = optimizer.learning_rate
        self._parts = part_settings(functions.recipe.model, plan.callbacks) if plan.has_checkpoints else None
        self._cached = None

    def end_run(self) -> None:
        self._left_rates = {optimizer: optimizer.learning_rate for optimizer in self._assigned_rates}

    def settings(self, functions: Functions, plan: Plan) -> dict[str, Any]:
        found = run_settings(functions, plan) | (self._parts or part_settings(functions.recipe.model, plan.callbacks))
        for index, optimizer in enumerate(functions.recipe.optimizers()):
            rate = self._assigned_rates.get(optimizer)
            if isinstance(rate, float | Schedule):
                found[f"optimizer.{index}.learning_rate"] = rate if isinstance(rate, float) else repr(rate)
        return found

    def record(self, functions: Functions, plan: Plan) -> Record:
        """Within a run. It is quick while the functions and the plan stay the same."""
        if self._cached is None or self._cached[:2] != (functions, plan):
            self._cached = functions, plan, self.settings(functions, plan)
        return Record(self._cached[2], self.fingerprinter(functions, plan))


def run_settings(functions: Functions, plan: Plan) -> dict[str, Any]:
    """Those of the Trainer and its optimizers."""
    recipe = functions.recipe
    training = functions.training(plan.train)
    frozen = frozen_variables(recipe.model)
    has_own_batches = plan.train.own_batch_size is not None
    found: dict[str, Any] = {
        "batch_size": plan.train.own_batch_size if has_own_batches else plan.batch_size,
        "epochs": plan.epochs,
        "max_steps": plan.max_steps,
        "shuffle": plan.shuffle,
        "seed": plan.seed,
        "skip_nonfinite": plan.skip_nonfinite,
        "devices": training.layout.count,
        "precision": "bfloat16" if recipe.precision == "bfloat16" else None,
        "cost": None if recipe.cost is None else name_of(recipe.cost),
        "figures": list(training.figures),
        "shuffling": plan.shuffling(),
        "frozen": [path for path, param in recipe.model.named_params().items() if param in frozen] or None,
    }
    pairs = [(objective, optimizer) for objective in recipe.all_objectives() for optimizer in objective.optimizers]
    for index, (objective, optimizer) in enumerate(pairs):
        own = optimizer.settings()
        own["cost"] = objective.cost
        own["turns"] = objective.turns
        if objective.params is not None or len(objective.optimizers) > 1:
            own["params"] = list(optimizer.trained_params)
        found |= {f"optimizer.{index}.{name}": value for name, value in own.items()}
    return json.loads(json.dumps(found))  # so that a tuple is a list, as it is in a checkpoint


def part_settings(model: Model, callbacks: Sequence[Callback]) -> dict[str, Any]:
    """The plain public attributes of the layers and callbacks, such as a drop probability or a patience."""
    parts = {}
    for path, layer in layers_in(model).items():
        parts[f"model.{path}".rstrip(".")] = attributes(layer) | {"class": type(layer).__name__}
    for prefix, callback in named_callbacks(callbacks).items():
        state = callback.state()
        parts[prefix] = {name: value for name, value in vars(callback).items() if name not in state}

    found: dict[str, Any] = {"model.seed": own_seed(model) or 0, "callbacks": list(named_callbacks(callbacks))}
    for prefix, part in parts.items():
        for name, value in part.items():
            if callable(value):
                value = getattr(value, "__name__", None)
            is_plain = isinstance(value, bool | int | float | str) and value == value  # NaN would differ from itself
            if is_plain and not name.startswith("_"):
                found[f"{prefix}.{name}"] = value
    return found


def named_callbacks(callbacks: Sequence[Callback]) -> dict[str, Callback]:
    """By class and by number within the class, as in "EarlyStopping.0"."""
    seen: Counter[str] = Counter()
    named = {}
    for callback in callbacks:
        kind = type(callback).__name__
        named[f"{kind}.{seen[kind]}"] = callback
        seen[kind] += 1
    return named
