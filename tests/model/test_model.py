import copy
import gc
import pickle
import weakref
from pathlib import Path

import numpy as np
import pytensor.tensor as T
import pytest
import safetensors.numpy
import scipy.sparse

from framework import Dataset, Layer, Model, Sequential
from framework.engine.ops.checks import check_indices
from framework.engine.programs import store
from framework.layers import Dense, Lambda

X = np.sin(np.arange(1200) ** 1.5).reshape(300, 4)


def net(hidden=5, classes=3, **options):
    return Sequential([Dense(hidden, "relu", b=0.1), Dense(classes)], **options)


def by_hand(model, x):
    W1, b1, W2, b2 = (param.get_value() for param in model.params)
    return np.maximum(x @ W1 + b1, 0) @ W2 + b2


@pytest.fixture
def compilations(monkeypatch):
    seen, real = [], store.load_or_compile
    monkeypatch.setattr(store, "load_or_compile", lambda *args, **options: seen.append(1) or real(*args, **options))
    return seen


def test_predict_takes_any_number_of_rows_with_few_compilations(compilations):
    model = net()
    for rows in [*range(1, 100), 256, 300]:
        output = model.predict(X[:rows])
        np.testing.assert_allclose(output, by_hand(model, X[:rows]), atol=1e-5)
    assert (output.dtype, output.flags.writeable, len(compilations)) == ("float32", True, 9)
    np.testing.assert_array_equal(model.predict(Dataset(X, np.zeros(300))), output)
    np.testing.assert_array_equal(model.predict({"x": X, "unused": X}), output)
    assert model.predict(X[:0]).shape == (0, 3)


def test_float64_on_request():
    model = net(dtype="float64")
    np.testing.assert_allclose(model.predict(X), by_hand(model, X), rtol=1e-12)


@pytest.mark.parametrize("mixed", [lambda x: x.mean(axis=0), lambda x: x / x.shape[0]])
def test_padding_never_reaches_a_model_that_mixes_rows(mixed):
    class Gated(Model):
        def build(self, x):
            self.gate = self.add_param(())

        def forward(self, x):
            return x + self.gate * mixed(x)

    model = Gated()
    for gate in (0, 1):
        model.build(X).gate.set_value(gate)
        for x in (X[:5], X[:6], X[:7]):
            np.testing.assert_allclose(model.predict(x), x + gate * mixed(x), atol=1e-6)


def test_predict_follows_new_values_and_edits():
    model = net()
    model.predict(X[:4])
    model.layers[1].b.set_value(np.arange(3.0))
    np.testing.assert_allclose(model.predict(X[:4]), by_hand(model, X[:4]), atol=1e-5)
    model.layers[1] = Dense(7)
    assert model.predict(X[:4]).shape == (4, 7)
    model.layers[1].activation = T.zeros_like
    assert not model.predict(X[:4]).any()


class Coder(Model):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = Dense(2), Dense(4)

    def build(self, x):
        self.scale = self.add_param(x.type.shape[-1:], init=2.0)

    def forward(self, x, shift=None):
        code = self.encoder(x * self.scale)
        return {"code": code, "sum": x if shift is None else x + shift}

    def sample(self, n):
        return self.decoder(self.rng.normal((n, 2)))


def test_several_inputs_outputs_methods_and_inner_layers(tmp_path):
    model = Coder().build(X)
    outputs = model.predict(X, shift=X)
    np.testing.assert_allclose(outputs["sum"], 2 * X, rtol=1e-6)
    np.testing.assert_array_equal(model.predict(X, X, layer="encoder"), outputs["code"])
    assert not np.array_equal(model.predict(5, method="sample"), model.predict(5, method="sample"))
    with pytest.raises(ValueError, match="input 1 has 300, shift has 2"):
        model.predict(X, shift=X[:2])
    with pytest.raises(ValueError, match="'nope' was not called"):
        model.predict(X, layer="nope")
    model.decoder.b.set_value(np.ones(4))
    model.save(tmp_path / "coder")
    assert Coder().load(tmp_path / "coder").decoder.b.get_value().tolist() == [1, 1, 1, 1]


def test_a_bad_index_is_reported_with_its_row():
    class Lookup(Layer):
        def forward(self, x):
            return check_indices(x, 5, "id")

    ids = np.ones(300, int)
    ids[270] = 5
    with pytest.raises(ValueError, match="id 5 in row 270 of the input"):
        Sequential([Lookup()]).predict(ids)


def test_copies_are_whole_and_apart():
    model = net()
    expected = model.predict(X[:4])
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(X[:4]), expected)
        twin.layers[1].b.set_value(np.ones(3))
        np.testing.assert_allclose(twin.predict(X[:4]), expected + 1, atol=1e-6)
    np.testing.assert_array_equal(model.predict(X[:4]), expected)


def test_a_dropped_model_is_freed():
    model = net()
    model.predict(X[:4])
    weights = weakref.ref(model.layers[0].W.get_value(borrow=True))
    del model
    gc.collect()
    assert weights() is None


def test_load_builds_and_restores(tmp_path):
    model = net(seed=3).build(X)
    model.save(tmp_path / "net")
    np.testing.assert_array_equal(net().load(tmp_path / "net").predict(X[:4]), model.predict(X[:4]))
    assert [path.name for path in tmp_path.iterdir()] == ["net"]


def test_a_file_that_does_not_fit_changes_nothing(tmp_path):
    path = tmp_path / "net"
    net(seed=3).build(X).save(path)
    unbuilt, built = net(classes=2), net(classes=2).build(X)
    before = built.layers[0].W.get_value()
    for model in (unbuilt, built):
        with pytest.raises(ValueError, match=r"(?s)net does not fit.*layers.1.W: the file holds \(5, 3\).*\(5, 2\)"):
            model.load(path)
    assert not hasattr(unbuilt.layers[0], "W")
    np.testing.assert_array_equal(built.layers[0].W.get_value(), before)
    with pytest.warns(UserWarning, match="skipped 2"):
        built.load(path, strict=False)
    assert (
        built.load_report.loaded
        == unbuilt.load(path, only=r"layers\.0").load_report.loaded
        == ("layers.0.W", "layers.0.b")
    )
    np.testing.assert_array_equal(built.layers[0].W.get_value(), net().load(path).layers[0].W.get_value())


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-9], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'"version":"2"', b'"version":"9"'), "Upgrade"),
        (lambda data: safetensors.numpy.save({"fc.weight": np.ones(2)}), "fc.weight"),
        (lambda data: pickle.dumps([1]), "import_weights"),
    ],
)
def test_spoilt_files_are_refused_by_name(tmp_path, spoil, words):
    path = tmp_path / "spoilt"
    net().build(X).save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=f"spoilt.*{words}"):
        net().load(path)


def test_weights_of_format_version_1_open():
    model = net().load(Path(__file__).parent.parent / "formats" / "weights-1.safetensors")
    for param in model.params:
        value = param.get_value()
        np.testing.assert_array_equal(value, np.arange(value.size).reshape(value.shape) / 8)


def test_a_sparse_matrix_is_predicted_a_batch_at_a_time():
    model, x = net(), np.where(X > 0.5, X, 0)
    np.testing.assert_array_equal(model.predict(scipy.sparse.coo_matrix(x)), model.predict(x))


def test_what_does_not_fit_in_memory_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"\(4, 1000000000000\) in layers.0 \(Dense\) needs 48,000.00 GB"):
        net(hidden=10**12).build(X)
    pairs = Sequential([Lambda(lambda x: x[:, :, None] * x[:, None, :])])
    with pytest.raises(MemoryError, match=r"4,000.00 GB of results.*\(1, 1000000\).*batch_size"):
        pairs.predict(np.ones((1, 10**6), "float32"))


def test_shapes_that_keep_changing_get_one_warning(monkeypatch):
    monkeypatch.setattr("framework.engine.programs.shapes_seen._MOST_OF_THE_TIME", 0)  # on a machine of any speed
    model = Sequential([Lambda(lambda x: x.sort(axis=1))])  # which cannot be padded
    with pytest.warns(UserWarning, match=r"from \(1, 19, 4\) to \(1, 20, 4\).*mask") as caught:
        for length in range(1, 24):
            model.predict(X[None, :length])
    assert len(caught) == 1
