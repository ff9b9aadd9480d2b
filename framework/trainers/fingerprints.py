"""Hashes of a run's data and maths, which tell whether a later `run()` is about the same things."""

import importlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pytensor

from framework._support.source import source_hash
from framework.datasets import Dataset
from framework.engine import TOKEN, Shared, Tensor, fingerprint, shared_in
from framework.trainers.functions import Functions
from framework.trainers.settings import Plan
from framework.trainers.step_functions import StepFunction, TrainingFunction


class Fingerprints(NamedTuple):
    """The last three are hashes of graphs. A library may spell the same maths otherwise in each of its releases, so
    two that differ prove a change only if they have the same `release`."""

    release: str
    data: dict[str, str]  # the checksum of each dataset, by the names of `Plan.datasets`
    maths: str  # the cost and the layers' updates, in training
    optimizers: str  # what they make of the gradients
    figures: dict[str, str]  # each figure, in testing

    def has_same_figure(self, other: "Fingerprints", name: str) -> bool:
        """Whether a figure of the history, such as "valid_cost", is taken alike. What is not known counts as alike."""
        datasets = [dataset for dataset in other.data if name.startswith(f"{dataset}_")]
        if not datasets:
            return True
        dataset = max(datasets, key=len)
        figure = name.removeprefix(f"{dataset}_")
        checksums = self.data.get(dataset), other.data[dataset]
        digests = self.figures.get(figure), other.figures.get(figure)
        return not _differ(*checksums) and not (self.release == other.release and _differ(*digests))


def _differ(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other)


class Fingerprinter:
    """Makes a Trainer's fingerprints. It reads each dataset once, until `forget_data`, and hashes each graph once."""

    def __init__(self) -> None:
        self._checksums: dict[int, tuple[Dataset, str]] = {}
        self._graphs: WeakKeyDictionary[StepFunction, dict[str, _Hashed]] = WeakKeyDictionary()

    def forget_data(self) -> None:
        self._checksums = {}

    def __call__(self, functions: Functions, plan: Plan) -> Fingerprints:
        datasets = plan.datasets()
        scored = plan.valid[0].data if plan.valid else plan.train
        testing = self._hashed(functions.testing(scored), scored)
        figures = {name: graph.digest() for name, graph in testing.items()}
        if not plan.has_checkpoints:
            # Only the callbacks that watch validation ask. That is not worth a pass over the training data.
            del datasets["train"]
            return Fingerprints("", {"train": ""} | self._checksums_of(datasets), "", "", figures)
        training = self._hashed(functions.training(plan.train), plan.train)
        maths = training["maths"].digest()
        return Fingerprints(release(), self._checksums_of(datasets), maths, training["optimizers"].structure, figures)

    def _checksums_of(self, datasets: dict[str, Dataset]) -> dict[str, str]:
        known = {id(data): self._checksums.get(id(data)) or (data, data.checksum()) for data in datasets.values()}
        self._checksums = known
        return {name: known[id(data)][1] for name, data in datasets.items()}

    def _hashed(self, function: StepFunction, data: Dataset) -> dict[str, "_Hashed"]:
        if function not in self._graphs:
            forward = function.forward
            # In the order of their names, so that it counts if two fields or two layers change places.
            named = [forward.inputs | data.static, forward.model.named_variables()]
            sources = [variables[name] for variables in named for name in sorted(variables)]
            self._graphs[function] = {
                name: _Hashed.of(outputs, sources, function.loop.state) for name, outputs in _graphs(function).items()
            }
        return self._graphs[function]


def _graphs(function: StepFunction) -> dict[str, list[Tensor]]:
    forward = function.forward
    if not isinstance(function, TrainingFunction):
        return forward.written
    updates = {variable: value for variable, value in forward.written_updates.items() if variable is not TOKEN}
    changes = [step.change for step in function.steps]
    return {
        "maths": [*forward.written.get("cost", []), *updates, *updates.values()],
        "optimizers": [value for change in changes for value in (*change.deltas.values(), *change.state.values())],
    }


class _Hashed(NamedTuple):
    structure: str
    # The shared variables that the graph reads, and that no checkpoint has: no layer holds them and no step sets them.
    constants: Sequence[Shared]

    @classmethod
    def of(cls, outputs: Sequence[Tensor], sources: Sequence[Tensor], updated: Sequence[Shared]) -> "_Hashed":
        accounted_for = {*sources, *updated}
        constants = [variable for variable in shared_in(outputs) if variable not in accounted_for]
        return cls(fingerprint(sources, outputs).digest[:24], constants)

    def digest(self) -> str:
        values = 0
        for variable in self.constants:
            values = zlib.crc32(np.ascontiguousarray(variable.get_value(borrow=True)).data, values)
        return f"{self.structure}{values:08x}"


def release() -> str:
    """Names the code that builds the graphs. The hash tells apart two installs from between the same two versions."""
    version = importlib.import_module("framework").__version__
    return f"framework {version} ({source_hash()[:8]}), PyTensor {pytensor.__version__}"
