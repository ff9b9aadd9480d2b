"""A step whose program is known is only outlined. It must be the step that is built in full, and no other."""

import os

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.gradient import grad_clip

from framework import Dataset, Sequential, Trainer, costs, function, layers, metrics
from framework.engine import Graph, expanded, fingerprint, float_type
from framework.engine.graph.rewrites import order
from framework.engine.programs import disk, store
from framework.errors import BadIndexError, NotFiniteError
from framework.model import forward_pass
from framework.optimizers import SGD, Adadelta, AdaGrad, Adam, Adamax, AdamW, RMSprop
from framework.schedules import cosine
from framework.trainers import step
from tests.effort import thorough

pytestmark = pytest.mark.warm
X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = np.arange(8) % 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(forward_pass, "gains_from_bfloat16", lambda: True)  # on any processor
    return tmp_path / "framework" / "programs"


def trainer(*body, dtype="float32", frozen=None, **options):
    model = Sequential([*body, layers.Dense(2)], dtype=dtype)
    options = {"cost": costs.cross_entropy, "batch_size": 4, "epochs": 2, "progress": False} | options
    return Trainer(model.freeze(frozen) if frozen else model, Dataset(X, Y), **options)


def forget():
    """As in a new process."""
    store.entries.clear()
    store.passed.clear()


def loop_of(trainer):
    return trainer._functions().training(trainer.train).loop


def outcome(trainer):
    """All that a user sees of a run, and of two steps that fail."""
    seen = [trainer.run()["train_cost"], [param.get_value().tolist() for param in trainer.params]]
    for kind, batch in ((BadIndexError, (X[:4], Y[:4] + 1)), (NotFiniteError, (X[:4] * np.float32("inf"), Y[:4]))):
        with pytest.raises(kind) as error:
            trainer.training(*batch)
        seen.append(str(error.value))
    return seen


def test_a_warm_run_builds_nothing_but_forward_and_has_the_results_and_errors_of_a_full_build(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(step, "can_outline", lambda optimizer: False)
        in_full = outcome(trainer())
    assert outcome(trainer()) == in_full
    forget()
    warm = trainer(epochs=1)
    with monkeypatch.context() as patch:
        patch.delattr(pytensor, "grad")
        patch.delattr(order, "rewrite")
        patch.delattr(store, "lowered_for")
        patch.delattr(Graph, "optimised")
        warm.run()
    warm.epochs = 2
    assert outcome(warm) == in_full


class Backwards(SGD):
    def rule(self, param, grad, state, rate, step):
        return rate * grad, {}


CHANGES = [
    lambda: trainer(),
    lambda: trainer(dtype="float64"),
    lambda: trainer(frozen="layers.0.b"),
    lambda: trainer(precision="bfloat16"),
    lambda: trainer(layer_stats=True),
    lambda: trainer(metrics=[metrics.accuracy]),
    lambda: trainer(cost=lambda y, y_pred: 2 * costs.cross_entropy(y, y_pred)),
    lambda: trainer(layers.Lambda(lambda x: x * 0.1)),
    lambda: trainer(layers.Lambda(lambda x: x * 0.2)),
    lambda: trainer(layers.PReLU(), layers.Lambda(lambda x: grad_clip(x, -1, 1))),
    lambda: trainer(layers.PReLU(), layers.Lambda(lambda x: grad_clip(x, -1, 2))),
    *(lambda rule=rule: trainer(optimizer=rule()) for rule in (SGD, AdaGrad, RMSprop, Adadelta, AdamW, Adamax)),
    lambda: trainer(optimizer=Backwards()),
    lambda: trainer(optimizer=SGD(momentum=0.5)),
    lambda: trainer(optimizer=SGD(momentum=0.5, nesterov=True)),
    lambda: trainer(optimizer=Adam(cosine(0.1, 10))),
    lambda: trainer(optimizer={"layers.0.b": SGD(), ".*": Adam()}),
    *(
        lambda option=option: trainer(optimizer=Adam(**{option: 0.5}))
        for option in ("beta1", "eps", "l2", "clip_norm", "max_norm", "average", "skip_below", "rate_factors")
    ),
    lambda: trainer(optimizer=Adam(eps_mode="inside_root")),
    lambda: trainer(optimizer=Adam(accumulate=2)),
]


def test_every_change_that_matters_names_another_program(monkeypatch):
    names = [loop_of(make()).identity for make in CHANGES]
    assert None not in names and len(set(names)) == len(names)
    assert loop_of(trainer(optimizer=Adam(0.5), epochs=7, seed=1)).identity == names[0]
    monkeypatch.setattr(Adam, "rule", lambda self, param, grad, state, rate, step: (-grad, dict(state)))
    assert loop_of(trainer()).identity not in names


@pytest.mark.parametrize("make", [CHANGES[3], CHANGES[4], CHANGES[19], CHANGES[21], CHANGES[-1]])
def test_an_outline_expands_to_the_step_that_is_built_in_full(make, monkeypatch):
    def digest():
        (branch,) = loop_of(make())._branches
        with float_type("float32"):
            return fingerprint(branch.graph.inputs, expanded(branch.graph.outputs)).digest

    outlined = digest()
    monkeypatch.setattr(step, "can_outline", lambda optimizer: False)
    assert digest() == outlined


def test_a_cost_with_no_gradient_is_refused_each_time():
    for _ in range(2):
        with pytest.raises(ValueError, match="has no gradient"):
            trainer(cost=lambda y, y_pred: T.neq(y, y_pred.argmax(axis=1)).astype("float32")).setup()


def test_a_note_holds_only_for_its_code_versions_and_switches(monkeypatch):
    paths = [disk.note_path("step"), disk.note_path("another step")]
    for owner, name in ((disk, "_SOURCE"), (pytensor, "__version__"), (np, "__version__"), (disk, "_FORMAT")):
        monkeypatch.setattr(owner, name, "changed")
        paths.append(disk.note_path("step"))
    if disk._kernels():
        monkeypatch.setattr(disk, "_KERNELS", 0)
        paths.append(disk.note_path("step"))
    for name in ("FRAMEWORK_DETERMINISTIC", "XLA_FLAGS"):
        monkeypatch.setenv(name, os.environ.get(name, "") + " ")
        paths.append(disk.note_path("step"))
    assert len(set(paths)) == len(paths)


def times(factor):
    forget()
    x = T.dvector()
    return function([x], x * factor)([1.0]).item()


@pytest.mark.parametrize("suffix", [".note", ""])
@pytest.mark.parametrize("damage", ["cut", "swapped", "gone"])
def test_a_damaged_cache_changes_no_result(folder, suffix, damage):
    assert [times(2), times(3)] == [2, 3]
    one, other = (path for path in folder.iterdir() if path.suffix == suffix)
    first, second = one.read_bytes(), other.read_bytes()
    one.write_bytes(second if damage == "swapped" else first[:-3])
    other.write_bytes(first if damage == "swapped" else b"")
    if damage == "gone":
        one.unlink()
    assert [times(2), times(3)] == [2, 3]


def test_a_cache_that_cannot_be_written_is_still_read(monkeypatch):
    def refuse(*args, **kwargs):
        raise PermissionError

    times(2)
    for owner, name in ((os, "utime"), (os, "replace"), (disk.Path, "write_bytes")):
        monkeypatch.setattr(owner, name, refuse)
    assert times(3) == 3
    monkeypatch.delattr(store, "lowered_for")
    assert times(2) == 2


@thorough
def test_processes_that_share_a_cache_agree_and_a_later_one_traces_nothing(start):
    script = """
import sys
from framework.engine.programs import store
from tests.engine.programs.test_known_programs import layers, trainer
if sys.argv[1] == "warm":
    del store.lowered_for
print(trainer(layers.Dense(4), layers.BatchNorm("relu"), layers.Dropout(0.5)).run()["train_cost"])
"""
    outputs = [child.communicate()[0] for child in [start("-c", script, "cold") for _ in range(2)]]
    assert outputs == [start("-c", script, "warm").communicate()[0]] * 2 and outputs[0].startswith("[")
