"""`framework.load` and `framework.save`: files that open alone."""

import datetime
import functools
import json
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytensor.tensor as T
import pytest

import framework
from framework import Dataset, Layer, Model, Sequential, Trainer, costs, initializers
from framework import layers as L
from framework.errors import DamagedFileError
from framework.model import storable
from framework.model.parts import table
from framework.weights import read_file, write_file

X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
FORMATS = Path(__file__).parent.parent / "formats"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


class Scale(Layer):
    def __init__(self, factor=2.0):
        self.factor = factor
        self.note = "Patient 1234"

    def build(self, x):
        self.gain = self.add_param(x.type.shape[-1], 1.0)

    def forward(self, x):
        return self.factor * self.gain * x


class Net(Model):
    def __init__(self):
        self.out = L.Dense(2)

    def forward(self, x):
        return self.out(x)


def cube(x):
    return x**3


@storable
@dataclass
class Box:
    content: object


@storable
class Pair(NamedTuple):
    first: int
    second: object


def test_a_model_comes_back_with_its_columns_classes_and_preparation(path):
    frame = pd.DataFrame({"grams": [90.0, 200.0] * 4, "colour": ["green", "red"] * 4, "fruit": ["lime", "apple"] * 4})
    model = Sequential([L.Standardize(), L.Dense(2)])
    Trainer(model, Dataset.from_frame(frame, target="fruit"), cost=costs.cross_entropy, epochs=1, progress=False).run()
    model.save(path)
    loaded = framework.load(path)
    shuffled = frame[["colour", "grams"]]
    np.testing.assert_array_equal(loaded.predict_proba(shuffled), model.predict_proba(frame))
    assert set(loaded.predict_labels(shuffled)) <= {"apple", "lime"}
    assert loaded.layers[0].offset.get_value()[0] == 145


def test_edits_ties_and_repeats_are_kept(path):
    first = L.Dense(3, functools.partial(L.activations.leaky_relu, slope=0.5))
    shared = L.Dense(4)
    model = Sequential([first, L.Dense(4, W=L.tied(first, transpose=True)), shared]).add(shared).build(X)
    shared.activation = T.sin
    model.save(path)
    loaded = framework.load(path)
    W, V = np.ones((4, 3), "float32"), np.eye(4, dtype="float32")
    loaded.layers[0].W.set_value(W)
    loaded.layers[2].W.set_value(V)
    hidden = np.maximum(X @ W, 0.5 * X @ W)
    np.testing.assert_allclose(loaded.predict(X), np.sin(np.sin(hidden @ W.T)), atol=1e-5)


def test_a_loaded_model_trains_on_as_the_saved_one_does(path):
    model = Sequential([L.Dense(4), L.BatchNorm(), L.Dropout(0.5), L.Dense(1)], seed=3).build(X).freeze("layers.0")
    model.save(path)
    both = [model, framework.load(path)]
    for one in both:
        Trainer(one, Dataset(X, X[:, :1]), cost=costs.mse, epochs=2, progress=False).run()
    np.testing.assert_equal(*([x.get_value() for x in one.named_variables().values()] for one in both))


def test_equal_models_give_equal_files(path):
    contents = set()
    for _ in range(2):
        Sequential([L.Dense(2)]).build(X).save(path)
        contents.add(json.dumps(read_file(path, "weights")[2]))
    assert len(contents) == 1


def test_initial_values_are_not_kept_beside_the_weights(path):
    Sequential([L.Dense(2, W=np.ones((4, 2)), b=lambda shape, rng: np.ones(shape))]).build(X).save(path)
    assert sorted(read_file(path, "weights")[1]) == ["layers.0.W", "layers.0.b"]
    np.testing.assert_array_equal(framework.load(path).params[1].get_value(), [1, 1])


def test_a_users_own_parts_are_named_and_can_be_passed_in(path):
    model = Sequential([Scale(), L.Dense(4, cube), Scale(3.0), L.Lambda(lambda x: x + 1)]).build(X)
    model.layers[2].gain.set_value(np.arange(4, dtype="float32"))
    model.save(path)
    assert b"Patient" not in path.read_bytes()
    with pytest.raises(ValueError) as caught:
        framework.load(path)
    assert "Scale at layers.0, cube at layers.1.activation, Scale at layers.2" in str(caught.value)
    assert "custom={'Scale': Scale(...), 'cube': cube, 'layers.3.function': ...}" in str(caught.value)

    custom = {"Scale": Scale, "cube": cube, "layers.3.function": lambda x: x + 1}
    with pytest.raises(ValueError, match=r"layers.2 \(Scale\): its maths have changed"):
        framework.load(path, custom=custom)
    with pytest.raises(ValueError, match=r"layers.1 \(Dense\)"):
        framework.load(path, custom=custom | {"layers.2": Scale(3.0), "cube": T.square})
    given = Scale(3.0)
    np.testing.assert_array_equal(
        framework.load(path, custom=custom | {"layers.2": given}).predict(X), model.predict(X)
    )
    assert not hasattr(given, "gain")


def test_a_users_own_model_is_named(path):
    model = Net().build(X)
    model.save(path)
    with pytest.raises(ValueError, match=r"Net\(\.\.\.\)\.load\(path\)"):
        framework.load(path)
    np.testing.assert_array_equal(framework.load(path, custom={"Net": Net}).out.W.get_value(), model.out.W.get_value())
    with pytest.raises(TypeError, match="has a layer at its root"):
        framework.load(path, custom={"Net": 3})


def test_an_attribute_that_holds_itself_does_not_stop_the_weights_being_saved(path):
    model = Sequential([L.Dense(2)]).build(X)
    model.notes = {}
    model.notes["all"] = model.notes
    model.save(path)
    assert len(Sequential([L.Dense(2)]).load(path).load_report.loaded) == 2
    with pytest.raises(ValueError, match=r"dict at notes\.all"):
        framework.load(path)


def test_a_model_that_a_file_cannot_describe_is_saved_all_the_same(path):
    def make():
        first = L.Dense(4)
        Sequential([first]).build(X)
        return Sequential([first, L.Dense(4, W=2 * first.W)]).build(X)

    make().save(path)
    with pytest.raises(ValueError, match=r"expression at layers\.1\.W"):
        framework.load(path)
    assert len(make().load(path).load_report.loaded) == 3
    with pytest.raises(ValueError, match=r"expression at content\.layers\.1\.W"):
        framework.save(Box(make()), path)


@pytest.mark.parametrize(
    "value",
    [
        {"object": 0, "dict": [None, True, 2**70, -0.0, float("inf"), "\ud800 é"]},
        {1: "a", (2, "b"): {3.5}, None: frozenset({b"\x00"})},
        Pair(1, Box(range(3))),
        [datetime.date(2020, 2, 29), datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(0, 1, 2)],
        [np.float32(0.1), np.str_("a"), np.bool_(True), np.datetime64("2020-01", "M"), Path("a/b")],
        np.array([["no", "yes"]]),
        np.array(["a", 1, None, (1, 2)], object),
        np.array(["2020-01-01T00:00:00.000000001", "NaT"], "datetime64[ns]"),
        np.zeros((0, 3), "uint8"),
        initializers.normal(0.5, 2.0),
    ],
    ids=range(10),
)
def test_a_storable_object_keeps_its_values_with_their_types(value, path):
    framework.save(Box(value), path)
    assert repr(framework.load(path).content) == repr(value)


def test_a_storable_object_keeps_models_built_or_not(path):
    generator = np.random.RandomState(5)
    framework.save(Box([Sequential([L.Dense(2)], seed=4), Net().build(X), generator]), path)
    unbuilt, own, twin = framework.load(path, custom={"Net": Net()}).content
    np.testing.assert_array_equal(unbuilt.predict(X), Sequential([L.Dense(2)], seed=4).predict(X))
    np.testing.assert_array_equal(own.predict(X), Net().predict(X))
    assert twin.rand() == generator.rand()
    with pytest.raises(ValueError, match=r"holds an estimator. Read it with framework.load"):
        Net().load(path)
    with pytest.raises(TypeError, match="storable"):
        framework.save(Counter(), path)


def rewrite_parts(path, change):
    _, arrays, header = read_file(path, "weights")
    change(header["parts"])
    write_file(path, "weights", arrays, header)


def first_dense(parts):
    return next(record for record in parts["objects"] if record.get("class") == "framework.layers.Dense")


@pytest.mark.parametrize("name", ["made_up_module.Thing", "subprocess.Popen", "framework.Trainer", f"{__name__}.Net"])
def test_nothing_that_a_file_names_is_imported_or_made(name, path, tmp_path, monkeypatch):
    (tmp_path / "made_up_module.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    for change in (
        lambda parts: first_dense(parts).update({"class": name}),
        lambda parts: first_dense(parts)["state"]["dict"].update(activation={"function": name}),
        lambda parts: first_dense(parts)["state"]["dict"].update(activation={"record": [name, []]}),
    ):
        Sequential([L.Dense(2)]).build(X).save(path)
        rewrite_parts(path, change)
        with pytest.raises(ValueError, match=f"'{name}', which is not? built.in"):
            framework.load(path)
    assert "made_up_module" not in sys.modules


def put(parts, value):
    first_dense(parts)["state"]["dict"]["extra"] = value


def chain(parts, length, fan):
    """Each new object holds the next, `fan` times over."""
    start = len(parts["objects"])
    for index in range(start, start + length):
        inner = [{"object": index + 1}] * fan if index + 1 < start + length else []
        parts["objects"].append({"class": "framework.model.Sequential", "state": {"dict": {"layers": inner}}})


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda parts: parts.update(version=2), ValueError, "Upgrade"),
        (lambda parts: chain(parts, 5000, 1), ValueError, "nested more than 64"),
        (lambda parts: chain(parts, 40, 2), ValueError, "more than 100,000 parts"),
        (lambda parts: put(parts, json.loads("[" * 200 + "]" * 200)), ValueError, "nested more than 64"),
        (
            lambda parts: put(parts, {"cells": ["U", [-1], ["a" * 10**5, *"b" * 10**4]]}),
            ValueError,
            "characters",
        ),
        (lambda parts: put(parts, [{"array": "layers.0.W"}]), DamagedFileError, "damaged"),
        (lambda parts: parts.update(root={"object": 99}), DamagedFileError, "damaged"),
        (lambda parts: parts.update(objects=[3]), DamagedFileError, "damaged"),
        (lambda parts: put(parts, {"eval": "1"}), DamagedFileError, "damaged"),
        (lambda parts: first_dense(parts).update(state=None), DamagedFileError, "damaged"),
        (lambda parts: first_dense(parts)["state"]["dict"].pop("W"), DamagedFileError, "do not make a model"),
    ],
)
def test_a_description_that_is_unsound_or_too_large_is_refused(change, error, message, path):
    Sequential([L.Dense(2)]).build(X).save(path)
    rewrite_parts(path, change)
    with pytest.raises(error, match=message):
        framework.load(path)


@pytest.mark.parametrize("name", ["weights-1", "weights-2", "checkpoint-3"])
def test_a_file_without_parts_says_how_to_load_it(name):
    with pytest.raises(ValueError, match="call its load method"):
        framework.load(FORMATS / f"{name}.safetensors")


def test_parts_of_version_1_open():
    # It was saved by Sequential([Conv1D(2, 2, "relu"), MaxPool1D(2), Flatten(), Dense(1, T.tanh)]), with 0.1 in every
    # weight, for 3 steps of one feature.
    output = framework.load(FORMATS / "parts-1.safetensors").predict(np.array([[[1.0], [2.0], [4.0]]]))
    np.testing.assert_allclose(output, [[np.tanh(2 * 0.1 * 0.7 + 0.1)]], rtol=1e-6)


def test_a_stored_ensemble_and_a_stored_fine_tuned_model_open():
    # The members multiply by 1 and by 3.
    assert framework.load(FORMATS / "ensemble-1.safetensors").predict([[4.0]]).tolist() == [[8.0]]
    # A Bert of one block, with a Tokenizer of six words, which was trained on these two texts.
    tuned = framework.load(FORMATS / "tuned-1.safetensors")
    assert tuned.predict_labels(["good film", "bad film"]).tolist() == ["fine", "poor"]


def test_no_two_built_in_classes_have_one_name():
    table.classes_for({f"{package}." for package in table._LATER_PACKAGES})
    kinds = {
        kind for kind in table._subclasses(Layer) if getattr(sys.modules[kind.__module__], kind.__name__, 0) is kind
    }
    assert [name for name, count in Counter(map(table.class_name, kinds)).items() if count > 1] == []
