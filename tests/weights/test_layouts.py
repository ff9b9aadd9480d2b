"""Files that PyTorch and Keras wrote, by `foreign/record.py`, give those libraries' outputs."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy

from framework import Model, Sequential
from framework import layers as L
from framework.weights import import_weights, read_arrays

FILES = Path(__file__).parent / "foreign"
with np.load(FILES / "expected.npz") as recorded:
    EXPECTED = dict(recorded)


class Everything(Model):
    def __init__(self):
        self.embed = L.Embedding(7, 4)
        self.lstm = Sequential([L.Bidirectional(L.LSTM(2, return_sequences=True)) for _ in range(2)])
        self.attention, self.norm = L.MultiHeadAttention(2), L.LayerNorm()
        self.gru, self.rnn = L.GRU(4, return_sequences=True), L.RNN(4, return_sequences=True)
        maps = [L.Conv2D(4, 2, groups=2), L.BatchNorm(), L.PReLU(), L.ConvTranspose2D(4, 2, groups=2)]
        self.image = Sequential([*maps, L.Flatten(), L.Dense(4)])
        self.gain = self.add_param(4)

    def forward(self, tokens, images):
        h = self.lstm(self.embed(tokens))
        return self.rnn(self.gru(self.norm(self.attention(h) + h))) * self.gain + self.image(images)[:, None]


def clear(model):
    for variable in model.named_variables().values():
        variable.set_value(np.full_like(variable.get_value(), np.nan))


def test_pytorch_layers_give_pytorchs_outputs():
    inputs = EXPECTED["tokens"], EXPECTED["images"]
    model = Everything().build(*inputs)
    for name in ("state.pt", "bfloat16.safetensors"):
        clear(model)
        report = import_weights(model, FILES / name, layout="torch")
        np.testing.assert_allclose(model.predict(*inputs), EXPECTED["torch"], atol=1e-5)
    assert set(report.skipped) == {"image.1.num_batches_tracked", "attention.in_proj_bias of the keys"}
    assert report.details["gru.cell.b"].startswith("from gru.bias_ih_l0 and gru.bias_hh_l0")

    clear(model)
    state = read_arrays(FILES / "state.pt")
    for source, options, message in [
        (state | {"gru.weight_hh_l0": np.ones((3, 3))}, {}, r"gru.cell.U: the file holds \(3, 3"),
        (state | {"attention.bias_k": np.ones(4)}, {}, "attention.bias_k: the model has no such"),
        (state, {"rename": {"fc": "out"}}, r"rename has \['fc'\]"),
        (state, {"channels_first": True}, "turns the kernels itself"),
    ]:
        with pytest.raises(ValueError, match=message):
            import_weights(model, source, layout="torch", **options)
    assert all(np.isnan(param.get_value()).all() for param in model.params)


def keras_layers(heads=2):
    return {
        "y": L.Embedding(7, 4),
        "z": L.Bidirectional(L.GRU(2, return_sequences=True)),
        "w": L.MultiHeadAttention(heads),
        "x": L.LayerNorm(eps=1e-3),
        "t": L.Dense(4, "tanh"),
        "u": L.Conv1D(4, 2, groups=4),
        "v": L.ConvTranspose1D(4, 2),
        "r": L.BatchNorm(eps=1e-3),
        "s": L.LSTM(4, return_sequences=True),
        "p": L.RNN(4),
        "q": L.Dense(4),
    }


def test_keras_layers_give_kerass_outputs_in_order_or_by_name():
    layers, named = keras_layers(), Model()
    model = Sequential(layers.values()).build(EXPECTED["tokens"])
    vars(named).update(layers)
    for target, name in [(model, "keras"), (model, "h5"), (model, "weights.h5"), (named, "keras"), (named, "h5")]:
        clear(model)
        report = import_weights(target, FILES / f"net.{name}", layout="keras")
        np.testing.assert_allclose(model.predict(EXPECTED["tokens"]), EXPECTED["keras"], atol=1e-5)
        assert len(report.skipped) == 3  # the optimizer's two, and the keys' bias
    for name in ("net.keras", "net.h5"):
        clear(model)
        import_weights(model, FILES / name, layout="keras", rename={key: f"layers.{i}" for i, key in enumerate(layers)})
        np.testing.assert_allclose(model.predict(EXPECTED["tokens"]), EXPECTED["keras"], atol=1e-5)
        order = [key.removeprefix("model_weights.")[0] for key in read_arrays(FILES / name)]
        assert list(dict.fromkeys(order)) == [*layers, "o"]
    with pytest.raises(ValueError, match="is not for 4 heads"):
        import_weights(
            Sequential(keras_layers(4).values()).build(EXPECTED["tokens"]), FILES / "net.keras", layout="keras"
        )


def test_layers_are_paired_by_rename_or_in_an_order_that_is_known(tmp_path):
    matrices = np.random.default_rng(0).normal(size=(3, 2, 2)).astype("float32")
    model = Sequential([L.Dense(2, bias=False) for _ in matrices]).build(np.ones((1, 2)))
    named = {f"net.{name}.weight": matrix for name, matrix in zip("cab", matrices, strict=True)}
    safetensors.numpy.save_file(named, tmp_path / "net.safetensors")
    for source, options in [
        ({"10.weight": matrices[2], "0.weight": matrices[0], "2.weight": matrices[1]}, {}),
        (named, {"in_order": True}),
        (named, {"rename": {"net.c": "layers.0", "net.a": "1", "net.b.weight": "layers.2.W"}}),
        (named, {"rename": dict(zip(named, model.named_params(), strict=True))}),
        (named, {"rename": lambda name: f"{'cab'.index(name[4])}.weight"}),
    ]:
        clear(model)
        import_weights(model, source, layout="torch", **options)
        np.testing.assert_array_equal([param.get_value().T for param in model.params], matrices)
    with pytest.raises(ValueError, match="in_order=True"):
        import_weights(model, named, layout="torch")
    with pytest.raises(ValueError, match="does not record the order"):
        import_weights(model, tmp_path / "net.safetensors", layout="torch", in_order=True)
    with pytest.raises(ValueError, match=r"layers\.1\.W: it is not in the file"):
        import_weights(model, named, layout="torch", in_order=True, rename={"net.a": None})


def test_many_keras_layers_come_in_the_order_that_the_file_lists(tmp_path):
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file.attrs["layer_names0"], file.attrs["layer_names1"] = np.array([b"d_2"]), np.array([b"d_10"])
        for layer in ("d_2", "d_10"):
            file.create_group(layer).attrs["weight_names"] = np.array([b"kernel:0", b"bias:0"])
            file[f"{layer}/kernel:0"] = file[f"{layer}/bias:0"] = np.ones(1)
    assert list(read_arrays(tmp_path / "net.h5")) == ["d_2.kernel:0", "d_2.bias:0", "d_10.kernel:0", "d_10.bias:0"]


@pytest.mark.parametrize("name", ["views.pt", "views-old.pt"])
def test_pytorchs_views_and_narrow_floats(name):
    whole = np.arange(12, dtype="float32").reshape(3, 4)
    wanted = {"model.whole": whole, "model.view": whole.T[1:, ::2], "model.half": whole, "model.param": whole[0, 1]}
    arrays = read_arrays(FILES / name)
    assert list(arrays) == list(wanted)
    for key, array in wanted.items():
        np.testing.assert_array_equal(arrays[key], array, strict=True)


@pytest.mark.parametrize("name", ["state.pt", "views-old.pt", "bfloat16.safetensors", "net.keras"])
def test_a_file_that_is_cut_short_is_called_so(name, tmp_path):
    (tmp_path / name).write_bytes((FILES / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{name} is a damaged or truncated"):
        read_arrays(tmp_path / name)


def test_a_pytorch_file_runs_no_code_and_reads_only_its_own_storage(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    def with_member(member, data):
        changed = io.BytesIO()
        with zipfile.ZipFile(FILES / "views.pt") as old, zipfile.ZipFile(changed, "w") as new:
            for name in old.namelist():
                new.writestr(name, data(old.read(name)) if name.endswith(member) else old.read(name))
        (tmp_path / "changed.pt").write_bytes(changed.getvalue())
        return read_arrays(tmp_path / "changed.pt")

    assert list(with_member("data.pkl", lambda _: pickle.dumps({"a": MakesAFolder(), "b": np.ones(2)}))) == ["b"]
    assert not (tmp_path / "made").exists()
    with pytest.raises(ValueError, match="damaged"):  # the shape (3, 4) becomes (9, 4)
        with_member("data.pkl", lambda data: data.replace(b"K\x03K\x04\x86", b"K\x09K\x04\x86"))


def test_shards(tmp_path):
    arrays = {"b.2": np.arange(3, dtype="float16"), "b.10": np.eye(2, dtype="int8")}
    index = tmp_path / "model.safetensors.index.json"
    for name, array in arrays.items():
        safetensors.numpy.save_file({name: array}, tmp_path / f"{name}.safetensors")
    index.write_text(json.dumps({"weight_map": {name: f"{name}.safetensors" for name in sorted(arrays)}}))
    for path in (index, tmp_path):
        np.testing.assert_equal(list(read_arrays(path).items()), list(arrays.items()))
    for shard, message in [("gone", "not beside it: gone"), ("../b", "not the name"), ("b.2.safetensors", "does not")]:
        index.write_text(json.dumps({"weight_map": {"c": shard}}))
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            read_arrays(index)
