"""A program is used again for as long as it computes what the model would now."""

import array
import functools
from collections import deque
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework.costs import mse
from framework.engine.compile import cache
from framework.layers import Dense

X = np.arange(12, dtype="float32").reshape(4, 3) / 10
DATA = Dataset(X, np.zeros((4, 3), "float32"))
SCALE = 1.0


@dataclass(slots=True)
class Slotted:
    gain: float


@dataclass
class Plain:
    gain: object


def instance_dict():
    owner = Plain([2.0])
    return vars(owner), lambda table: table["gain"][0], lambda _: owner.gain.insert(0, 5.0)


class Gain(Layer):
    def __init__(self, settings, read):
        self.settings, self.read = settings, read

    def forward(self, x):
        return x * float(self.read(self.settings))


def closure():
    gain = 2.0

    def edit(_):
        nonlocal gain
        gain = 5.0

    return (lambda: gain), lambda read: read(), edit


def config_module():
    module = ModuleType("config")
    module.gain = 2.0
    return module


def moved(lists):
    lists[0].extend(lists[1].pop(0) for _ in range(3))


def renamed(table):
    table["five!"] = table.pop("no")


def item(settings):
    return settings, lambda box: box[0], lambda box: box.__setitem__(0, 5.0)


def attribute(settings):
    return settings, lambda box: box.gain, lambda box: setattr(box, "gain", 5.0)


# The settings, how forward reads a gain of 2 from them, and an edit that makes it 5.
EDITS = {
    "long list": lambda: item([2.0] * 100),
    "large dict": lambda: item(dict.fromkeys(range(100), 2.0)),
    "array": lambda: item(np.full(100, 2.0)),
    "deque": lambda: item(deque([2.0])),
    "object": lambda: attribute(SimpleNamespace(gain=2.0)),
    "instance": lambda: attribute(Plain(2.0)),
    "instance's dict": instance_dict,
    "slots": lambda: attribute(Slotted(2.0)),
    "class": lambda: attribute(type("Config", (), {"gain": 2.0})),
    "module": lambda: attribute(config_module()),
    "buffer": lambda: item(array.array("d", [2.0])),
    "objects": lambda: (np.array([{0: 2.0}]), lambda boxes: boxes[0][0], lambda boxes: boxes[0].update({0: 5.0})),
    "nested": lambda: (
        ({"a": [Slotted(2.0)]},),
        lambda s: s[0]["a"][0].gain,
        lambda s: setattr(s[0]["a"][0], "gain", 5),
    ),
    "set": lambda: ({1, 2}, len, lambda numbers: numbers.update([3, 4, 5])),
    "closure": closure,
    "partial": lambda: (functools.partial(dict, a=2), lambda f: f()["a"], lambda f: f.keywords.update(a=5)),
    "key": lambda: ({"no": None}, lambda table: len(next(iter(table))), renamed),
    "moved": lambda: ([[0, 0], [0, 0, 0]], lambda lists: len(lists[0]), moved),
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_in_place_reaches_predict_and_the_trainer(kind):
    settings, read, edit = EDITS[kind]()
    model = Sequential([Gain(settings, read), Dense(3, W=np.eye(3))])
    trainer = Trainer(model, DATA, cost=mse)
    for gain in (2, 5):
        for _ in range(2):
            np.testing.assert_allclose(model.predict(X), gain * X, rtol=1e-6)
            assert trainer.evaluate(DATA)["cost"] == pytest.approx(np.mean((gain * X) ** 2))
        edit(settings) if gain == 2 else None


class Counted(Model):
    def __init__(self):
        super().__init__()
        self.out, self.log, self.passes = Dense(3, W=np.eye(3)), [], 0

    def forward(self, x):
        self.passes += 1
        self.kept = self.out(x) * SCALE
        return self.kept


def test_a_global_is_seen_by_all_once_anything_traces_the_model_anew(monkeypatch):
    inner = Counted()
    model = Sequential([inner])
    inner.predict(X), model.predict(X)
    monkeypatch.setitem(globals(), "SCALE", 10.0)
    assert Trainer(model, DATA, cost=mse).evaluate(DATA)["cost"] == pytest.approx(np.mean((10 * X) ** 2))
    np.testing.assert_allclose([inner.predict(X), model.predict(X)], [10 * X] * 2, rtol=1e-6)


def test_what_forward_assigns_and_what_it_does_not_read_are_no_edits():
    model = Counted()
    trainer = Trainer(model, DATA, cost=mse)
    passes = []
    for _ in range(5):
        model.log.append(trainer.training(X, X))
        model.predict(X), model.predict(X, training=True), trainer.testing(X.astype("float64"), X)
        passes.append(model.passes)
    assert passes[2:] == [passes[1]] * 3


def test_an_edit_that_leaves_the_graph_alone_compiles_nothing(monkeypatch):
    model = Counted()
    trainer = Trainer(model, DATA, cost=mse)
    first = trainer.training(X, X + 1)["cost"]
    monkeypatch.setattr(cache, "compile", None)
    model.note = "edited"
    assert trainer.training(X, X + 1)["cost"] < first
