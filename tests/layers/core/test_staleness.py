"""A program is used again for as long as it computes what the model would now."""

import array
import functools
import os
from collections import deque
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytensor
import pytest

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework.costs import mse
from framework.engine.programs import store
from framework.errors import SlowPathWarning
from framework.layers import Dense, Lambda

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
    "mask": lambda: (np.ma.array([2.0, 3.0], mask=[0, 1]), np.ma.sum, lambda box: box.mask.fill(False)),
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


TABLE = {"gains": np.array([2.0])}


def gain_from_the_table():
    return sum(float(TABLE[key][0]) for key in ["gains"])


def source_global(patch):
    patch.setitem(globals(), "SCALE", 2.0)
    return Lambda(lambda x: x * SCALE), lambda: globals().update(SCALE=5.0)


def source_array_behind_a_helper(patch):
    patch.setitem(TABLE, "gains", np.array([2.0]))
    return Lambda(lambda x: x * gain_from_the_table()), lambda: TABLE["gains"].fill(5)


def source_attribute_of_a_base_class(patch):
    class Base(Layer):
        gain = 2.0

    class Derived(Base):
        def forward(self, x):
            return x * self.gain

    return Derived(), lambda: setattr(Base, "gain", 5.0)


def source_property_and_super(patch):
    class Base(Layer):
        gain = property(lambda self: SCALE)

        def forward(self, x):
            return x * self.gain

    class Derived(Base):
        def forward(self, x):
            return super().forward(x)

    return Derived(), source_global(patch)[1]


def source_list_in_a_module(patch):
    config = ModuleType("config")
    config.gains = [2.0]
    return Lambda(lambda x: x * config.gains[0]), lambda: config.gains.insert(0, 5.0)


def source_environment(patch):
    patch.setenv("GAIN", "2")
    return Lambda(lambda x: x * float(os.environ["GAIN"])), lambda: patch.setenv("GAIN", "5")


def source_get_value(patch):
    gain = pytensor.shared(2.0)
    return Lambda(lambda x: x * float(gain.get_value())), lambda: gain.set_value(5.0)


def source_object_of_the_library(patch):
    other = Trainer(Sequential([Dense(3)]), DATA, cost=mse, epochs=2)
    return Lambda(lambda x: x * other.epochs), lambda: setattr(other, "epochs", 5)


@pytest.mark.parametrize("source", [value for name, value in globals().items() if name.startswith("source_")])
def test_what_forward_reads_from_outside_the_model_is_followed(source, monkeypatch):
    layer, edit = source(monkeypatch)
    model = Sequential([layer, Dense(3, W=np.eye(3))])
    trainer = Trainer(model, DATA, cost=mse)
    for gain in (2, 5):
        for _ in range(2):
            np.testing.assert_allclose(model.predict(X), gain * X, rtol=1e-6)
            assert trainer.evaluate(DATA)["cost"] == pytest.approx(np.mean((gain * X) ** 2))
        edit() if gain == 2 else None


def test_a_global_of_the_cost_is_followed(monkeypatch):
    trainer = Trainer(Sequential([Dense(3, W=np.eye(3))]), DATA, cost=lambda y, y_pred: SCALE * mse(y, y_pred))
    before = trainer.evaluate(DATA)["cost"]
    monkeypatch.setitem(globals(), "SCALE", 10.0)
    assert trainer.evaluate(DATA)["cost"] == pytest.approx(10 * before)


def test_a_global_that_is_named_like_an_attribute_is_no_edit(monkeypatch):
    model = Counted()
    model.predict(X)
    for _ in range(2):
        monkeypatch.setitem(globals(), "out", model.predict(X))
    assert model.passes == 1


class Peeking(Layer):
    def __init__(self, use):
        self.use = use

    def build(self, x):
        self.W, self.count = self.add_param((3, 3), np.eye(3)), self.add_state(())
        self.start = self.W.get_value().sum()

    def forward(self, x):
        if self.training:
            self.updates.append((self.count, self.count + 1))
        return self.use(self, x) @ self.W


@pytest.mark.parametrize(
    "use",
    [
        lambda self, x: x @ self.W.get_value(),
        lambda self, x: x * self.W.get_value().max(),
        lambda self, x: x * np.linalg.norm(self.W.get_value()),
        lambda self, x: x * self.count.get_value(),
        lambda self, x: x if self.training else x * self.count.get_value(),
    ],
)
def test_the_value_of_a_variable_that_training_changes_is_refused(use):
    with pytest.raises((TypeError, NotImplementedError), match="changes in training"):
        Trainer(Sequential([Peeking(use)]), DATA, cost=mse).setup()


def test_the_shape_of_a_params_value_may_be_read():
    model = Sequential([Peeking(lambda self, x: x * self.W.get_value(borrow=True).shape[0] / self.start)])
    assert Trainer(model, DATA, cost=mse).training(X, 0 * X)["cost"] == pytest.approx(np.mean(X**2))


def test_a_large_array_is_said_to_be_slow_unless_it_is_read_only():
    large = np.zeros(3_000_000)
    with pytest.warns(SlowPathWarning, match="writeable"):
        Sequential([Lambda(lambda x: x + large[0])]).predict(X)
    large.flags.writeable = False
    np.testing.assert_array_equal(Sequential([Lambda(lambda x: x + large[0])]).predict(X), X)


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
    monkeypatch.setattr(store, "load_or_compile", None)
    model.note = "edited"
    assert trainer.training(X, X + 1)["cost"] < first
