import io
import pickle
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from framework.weights import read_arrays

OLD = Path(__file__).parent / "old-pickles"
W, b = np.arange(12, dtype="float32").reshape(4, 3) / 8, np.arange(3, dtype="float32") / 8


def assert_holds(path, expected):
    np.testing.assert_equal(arrays := read_arrays(path), expected)
    assert all(array.dtype == "float32" and array.flags.writeable for array in arrays.values())


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("value-list.pkl", {"0": W, "1": b}),
        ("shared-variables.pkl", {"W": W, "b": b}),
        ("whole-model.pkl", {"W": W, "b": b}),
    ],
)
def test_pickles_of_python_2_and_theano(name, expected):
    assert_holds(OLD / name, expected)


def text_pickle(value):
    return pickle.dumps(value, 0)[:-1]


def instance(class_path, **attributes):
    """The opcodes of an instance, given those of its attributes."""
    module, _, name = class_path.rpartition(".")
    state = b"".join(f"S'{key}'\n".encode() + value + b"s" for key, value in attributes.items())
    return f"(i{module}\n{name}\n(d".encode() + state + b"b"


def shared(name, value, class_path="theano.tensor.sharedvar.TensorSharedVariable"):
    container = instance("theano.gof.link.Container", storage=b"(" + value + b"l")
    return instance(class_path, name=text_pickle(name), container=container)


def test_gpu_arrays_need_no_gpu(tmp_path):
    cuda = b"ctheano.sandbox.cuda.type\nCudaNdarray_unpickler\n(" + text_pickle(W) + b"tR"
    gpuarray = b"ctheano.gpuarray.type\nGpuArray_unpickler\n(" + text_pickle(b) + b"NtR"
    params = [
        shared("W", cuda, "theano.sandbox.cuda.var.CudaNdarraySharedVariable"),
        shared("b", gpuarray, "theano.gpuarray.type.GpuArraySharedVariable"),
    ]
    (tmp_path / "gpu.pkl").write_bytes(b"(" + b"".join(params) + cuda + b"l.")
    assert_holds(tmp_path / "gpu.pkl", {"W": W, "b": b, "2": W})


def test_a_graph_gives_its_shared_variables_and_not_its_constants(tmp_path):
    constant = instance("theano.tensor.var.TensorConstant", data=text_pickle(b))
    inputs = b"(" + shared("W", text_pickle(W)) + shared("W", text_pickle(-W)) + constant + b"l"
    output = instance("theano.tensor.var.TensorVariable", owner=instance("theano.gof.graph.Apply", inputs=inputs))
    (tmp_path / "graph.pkl").write_bytes(instance("__main__.Net", output=output) + b".")
    assert_holds(tmp_path / "graph.pkl", {"W": W, "W_2": -W})


def test_names_are_paths_through_cycles_and_several_pickles(tmp_path):
    net = SimpleNamespace(layers=[SimpleNamespace(W=W, rng=np.random.RandomState(0))], labels=np.array(["a"]))
    net.layers[0].parent = net
    (tmp_path / "net.pkl").write_bytes(pickle.dumps(net, 2) + pickle.dumps({"best": b}, 2))
    assert_holds(tmp_path / "net.pkl", {"0.layers.0.W": W, "1.best": b})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_with_a_list_of_arrays(tmp_path, save):
    save(tmp_path / "net.npz", np.array([W, b], object), turned=W.T, big_endian=b.astype(">f4"))
    assert_holds(tmp_path / "net.npz", {"arr_0.0": W, "arr_0.1": b, "turned": W.T, "big_endian": b})


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_the_zip_of_theanos_pkl_utils(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.zip", "w") as archive:
        archive.writestr("W", npy(W))
        archive.writestr("b", pickle.dumps("cuda0", 2) + npy(b))
        archive.writestr("pkl", b"Pndarray.W\n.")
    assert_holds(tmp_path / "net.zip", {"W": W, "b": b})


def test_hdf5_groups(tmp_path):
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file["dense_1/W"], file["b"], file["note"] = W, b, "text"
    assert_holds(tmp_path / "net.h5", {"dense_1.W": W, "b": b})


def test_bad_files_are_refused_by_name(tmp_path):
    np.savez(tmp_path / "whole.npz", W=W)
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("W", (10**6, 10**6), "float32", chunks=(1, 1))
    faults = {
        "cut.npz": ((tmp_path / "whole.npz").read_bytes()[:-30], "damaged or truncated"),
        "cut.h5": ((tmp_path / "huge.h5").read_bytes()[:300], "damaged or truncated"),
        "huge.h5": ((tmp_path / "huge.h5").read_bytes(), "more than the file can hold"),
        "huge.npy": (npy(b).replace(b"(3,), }" + b" " * 12, b"(3000000000000,), }"), "claims shape"),
        "words.pkl": (pickle.dumps(["a"]), "holds no numeric arrays"),
    }
    for name, (data, message) in faults.items():
        (tmp_path / name).write_bytes(data)
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            read_arrays(tmp_path / name)
