"""Weights files: what they know of their model, and how they are written and refused."""

import json
import os
import stat
import tracemalloc
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

import framework
from framework import Layer, Model, Sequential
from framework import layers as L
from framework.errors import DamagedFileError, HousekeepingWarning
from framework.weights import read_file, write_file

X = np.random.default_rng(0).normal(size=(3, 4)).astype("float32")
FORMATS = Path(__file__).parent.parent / "formats"
posix = pytest.mark.skipif(os.name != "posix", reason="It is about the files of POSIX.")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


class Net(Model):
    """A user's model, whose maths is partly its own."""

    def __init__(self, divisor=16, squash=T.tanh, activation="relu", dropout=None, classes=2, dtype="float32"):
        super().__init__(dtype=dtype)
        self.divisor = divisor
        self.squash = squash
        self.note = "Patient 1234"
        self.hidden = L.Dense(4, activation)
        self.dropout = L.Dropout(dropout) if dropout else lambda x: x
        self.out = L.Dense(classes)

    def forward(self, x):
        return self.out(self.squash(self.dropout(self.hidden(x / self.divisor))))


class Wired(Model):
    def __init__(self, is_swapped):
        self.is_swapped = is_swapped
        self.parts = [L.Dense(4), L.Dense(4)]

    def forward(self, x):
        first, second = self.parts[::-1] if self.is_swapped else self.parts
        return second(first(x))


class Affine(Layer):
    def __init__(self, is_swapped):
        self.is_swapped = is_swapped
        self.a = self.add_param(4, 1.0)
        self.b = self.add_param(4, 2.0)

    def forward(self, x):
        return x * self.b + self.a if self.is_swapped else x * self.a + self.b


class Coder(Model):
    """Its `forward` does not reach the decoder."""

    def __init__(self, activation):
        self.encoder = L.Dense(2)
        self.decoder = L.Dense(4, activation)

    def forward(self, x):
        return self.encoder(x)

    def costs(self, x):
        return {"error": T.square(self.decoder(self(x)) - x)}


def repeated(order):
    parts = [L.Dense(4), L.Dense(4)]
    return Sequential([*parts, parts[order]])


def edited():
    model = Sequential([L.Dense(4)])
    model.layers[0].activation = T.tanh
    return model


def tied(transpose):
    first = L.Dense(4)
    return Sequential([first, L.Dense(4, W=L.tied(first, transpose=transpose))])


@pytest.mark.parametrize(
    ("saved", "other", "message"),
    [
        (Net, lambda: Net(activation="tanh"), r"hidden \(Dense\): activation was 'relu' and is 'tanh'"),
        (Net, lambda: Net(divisor=255), "Net: its maths have changed"),
        (Net, lambda: Net(divisor=255, dtype="float64"), "Net: its maths have changed"),
        (Net, lambda: Net(squash=T.sigmoid), "Net: its maths have changed"),
        (lambda: Net(activation=lambda x: x.clip(0, 1e6)), lambda: Net(activation=lambda x: x.clip(0, 2e6)), "hidden"),
        (lambda: Wired(False), lambda: Wired(True), r"used \['parts.0', 'parts.1'\], and uses \['parts.1'"),
        (lambda: Sequential([Affine(False)]), lambda: Sequential([Affine(True)]), r"layers.0 \(Affine\): its maths"),
        (lambda: Sequential([L.Dense(4)]), lambda: Sequential([L.Dense(4), L.Activation("softmax")]), "layers was"),
        (lambda: Sequential([L.Lambda(T.exp)]), lambda: Sequential([L.Lambda(T.log)]), "was exp and is log"),
        (lambda: Sequential([L.Dropout()]), lambda: Sequential([L.Activation("relu")]), "it was a Dropout"),
        (lambda: Sequential([L.Dense(4)]), edited, "activation was linear and is tanh"),
        (lambda: repeated(0), lambda: repeated(1), "its maths used"),
        (lambda: tied(True), lambda: tied(False), "W was transposed"),
    ],
)
@pytest.mark.parametrize("is_built", [False, True])
def test_a_model_that_would_predict_otherwise_is_refused_and_unchanged(saved, other, message, is_built, path):
    model = saved().build(X)
    for variable in model.params:
        variable.set_value(variable.get_value() + 1)
    model.save(path)
    other, twin = other(), other()
    with pytest.raises(ValueError, match=message):
        (other.build(X) if is_built else other).load(path)
    np.testing.assert_equal(*([param.get_value() for param in one.build(X).params] for one in (other, twin)))
    assert not saved().load(path).load_report.skipped


def test_a_layer_that_only_another_method_calls_is_compared_too(path):
    Coder("sigmoid").build(framework.Dataset(X)).save(path)
    for _ in range(2):  # A model that was built by loading must say as much when it is saved.
        with pytest.raises(ValueError, match=r"decoder \(Dense\): activation"):
            Coder("tanh").load(path)
        Coder("sigmoid").load(path).save(path)


def test_an_edit_between_two_saves_is_recorded(path):
    model = Net().build(X)
    model.save(path)
    model.divisor = 255
    model.save(path)
    Net(divisor=255).load(path)
    with pytest.raises(ValueError, match="maths"):
        Net().load(path)


def test_what_changes_no_prediction_is_free_to_change(path):
    Net().build(X).save(path)
    renamed = type("Renamed", (Net,), {})
    for model in (Net(dropout=0.5), Net(activation=lambda x: L.activations.relu(x)), Net(dtype="float64"), renamed()):
        assert len(model.load(path).load_report.loaded) == 4


def test_weights_can_be_taken_for_fine_tuning(path):
    Net().build(X).save(path)
    other = Net(activation="tanh", classes=5)
    assert other.load(path, only="hidden").load_report.loaded == ("hidden.W", "hidden.b")
    with pytest.warns(HousekeepingWarning, match="skipped 2"):
        other.load(path, strict=False)
    assert len(Net(activation="tanh").load(path, strict=False).load_report.loaded) == 4


def test_a_release_that_writes_the_same_maths_otherwise_takes_the_file(path, monkeypatch):
    def make():
        return Net(squash=lambda x: L.activations.softplus(x))

    make().build(X).save(path)
    monkeypatch.setattr(L.Dense, "forward", lambda self, x: self.activation((self.W.T @ x.T).T + self.b))
    make().load(path)
    monkeypatch.setattr(L.activations, "softplus", lambda x: T.logaddexp(x, 0))
    monkeypatch.setattr(framework, "__version__", "9.0")
    make().load(path)
    for changed in (Net(squash=lambda x: L.activations.relu(x)), Net(activation="tanh")):
        with pytest.raises(ValueError, match="would not predict"):
            changed.load(path)


class Unusual(Model):
    """It has a loop, noise in testing, a layer that is made on the spot and a list that holds itself."""

    def __init__(self, decay):
        self.decay = decay
        self.step = L.Dense(4, "tanh")
        self.circular = []
        self.circular.append(self.circular)

    def forward(self, x):
        noisy = L.Activation("relu")(x + self.rng.normal(x.shape))
        self.step(x)  # It is built outside the loop.
        return pytensor.scan(lambda h: self.decay * self.step(h), outputs_info=noisy, n_steps=3, return_updates=False)


def test_a_model_of_unusual_parts_is_saved_and_known_again(path):
    Unusual(0.5).build(X).save(path)
    Unusual(0.5).load(path)
    with pytest.raises(ValueError, match="Unusual: its maths"):
        Unusual(0.6).load(path)


def test_a_file_holds_none_of_a_users_attributes(path):
    Net().build(X).save(path)
    assert b"Patient" not in path.read_bytes()


def test_a_file_of_version_2_opens_and_knows_its_model():
    # It was saved by Net().build(X), with 0.5 in every weight.
    output = Net().load(FORMATS / "weights-2.safetensors").predict(np.full((1, 4), 4.0))
    np.testing.assert_allclose(output, [[2 * np.tanh(1) + 0.5] * 2], rtol=1e-6)
    for other in (Net(activation="tanh"), Net(divisor=255)):
        with pytest.raises(ValueError, match="would not predict"):
            other.load(FORMATS / "weights-2.safetensors")


def rewrite_header(path, change):
    _, arrays, header = read_file(path, "weights")
    write_file(path, "weights", arrays, change(header))


@pytest.mark.parametrize("options", [{}, {"strict": False}, {"only": "b$"}])
def test_no_memory_is_taken_for_the_sizes_that_a_file_claims(path, options):
    Net().build(X).save(path)
    rewrite_header(path, lambda header: json.loads(json.dumps(header).replace("4]", "100000000]", 1)))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"hidden\.W"):
        Net().load(path, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6


@pytest.mark.parametrize(
    "change",
    [
        lambda header: [header],
        lambda header: {},
        lambda header: header | {"schema": 3},
        lambda header: header | {"blueprint": header["blueprint"] | {"layers": {"": 3}}},
    ],
)
def test_a_header_that_describes_no_model_is_damage(path, change):
    Net().build(X).save(path)
    rewrite_header(path, change)
    with pytest.raises(DamagedFileError):
        Net().load(path)


@posix
@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_saving_again_keeps_a_files_mode_and_a_link_to_it(path, mode):
    path.touch()
    path.chmod(mode)
    link = path.with_name("link")
    link.symlink_to(path)
    Net().build(X).save(link)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert link.is_symlink()
    assert Net().load(path)


@posix
def test_saving_replaces_no_special_file(path):
    os.mkfifo(path)
    with pytest.raises(OSError, match="pipe"):
        Net().build(X).save(path)
    assert stat.S_ISFIFO(path.stat().st_mode)
    assert list(path.parent.iterdir()) == [path]


@posix
@pytest.mark.parametrize("name", ["w" * 255, "\U0001f600" * 63, "~nobody's", " a\nb "])
def test_a_file_can_have_any_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Net().build(X).save(name)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert Net().load(name)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_shared_variable_that_no_layer_holds_must_be_as_it_was(tmp_path, shape):
    gain, path = pytensor.shared(np.ones(shape, "float32"), name="gain"), tmp_path / "model.safetensors"

    def network():
        return Sequential([L.Dense(3), L.Lambda(lambda x: x * gain)])

    model = network().build(X)
    model.save(path)
    gain.set_value(np.full(shape, 2, "float32"))
    with pytest.raises(ValueError, match=r"layers.1 \(Lambda\): it reads the shared variable gain"):
        network().load(path)
    model.save(path)
    np.testing.assert_array_equal(network().load(path).predict(X), model.predict(X))
