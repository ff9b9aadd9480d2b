"""A small damaged or crafted file is read or refused in little memory."""

import gzip
import io
import pickle
import struct
import tracemalloc
import zipfile

import h5py
import numpy as np
import pytest

from framework.weights import limits, read_arrays

WEIGHTS = pickle.dumps(np.ones(2), 2)[2:-1]  # the instructions that put an array on the stack


@pytest.fixture(autouse=True)
def with_a_small_allowance(monkeypatch):
    """The files can then be small too, and the tests quick."""
    monkeypatch.setattr(limits, "_BASE_BYTES", 1 << 20)


def zipped(data, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        archive.writestr("W.npy", data)
    return stream.getvalue()


def hdf5(fill):
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        fill(file)
    return stream.getvalue()


def copies_of_one_buffer():
    class Copy:
        def __reduce__(self):
            return (*array.__reduce__()[:2], state)

    array = np.zeros(10_000)
    state = array.__reduce__()[2]
    return pickle.dumps([Copy() for _ in range(1000)], 4)


REFUSED = {
    "gzip": (lambda: gzip.compress(bytes(30_000_000)), "claims more than"),
    "zip": (lambda: zipped(bytes(30_000_000)), "claims more than"),
    "bzip2": (lambda: zipped(bytes(1000), zipfile.ZIP_BZIP2), "not compressed with deflate"),
    "unwritten": (lambda: hdf5(lambda file: file.create_dataset("W", (10**9,), "f4", chunks=True)), "claims"),
    "copies": (copies_of_one_buffer, "claims more than"),
    "deep": (lambda: b"\x80\x02" + WEIGHTS + b"\x85" * 2000 + b".", "1000 levels deep"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_would_grow_is_refused_before_it_does(name, tmp_path):
    make, message = REFUSED[name]
    (tmp_path / name).write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"{name}.* {message}"):
            read_arrays(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("nesting", [b"\x85" * 200_000, b"2\x86" * 60], ids=["deep", "doubling"])
def test_a_key_that_could_not_be_hashed_is_not(nesting, tmp_path):
    (tmp_path / "key.pkl").write_bytes(b"\x80\x02})" + nesting + b"K\x01sU\x01W" + WEIGHTS + b"s.")
    np.testing.assert_equal(read_arrays(tmp_path / "key.pkl"), {"W": np.ones(2)})


def test_an_array_that_is_reached_in_countless_ways_comes_once(tmp_path):
    (tmp_path / "ways.pkl").write_bytes(b"\x80\x02" + WEIGHTS + b"2\x86" * 60 + b".")
    assert len(read_arrays(tmp_path / "ways.pkl")) == 1


@pytest.mark.parametrize("is_archived", [False, True])
@pytest.mark.parametrize("key", ["model_config", "backend", "layer_names", "layer_names1", "weight_names", "dtype"])
def test_text_in_an_hdf5_attribute_that_claims_a_great_length_is_refused(tmp_path, key, is_archived):
    text = "x" * 1234
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file["dense/W"] = np.zeros(2, "V2")
        file.attrs["layer_names"] = ["dense"]
        owner = {"weight_names": "dense", "dtype": "dense/W"}.get(key, "/")
        file[owner].attrs[key] = ["dense", text] if "names" in key else text
    heap = struct.pack("<Q", stream.getvalue().index(b"GCOL"))
    damaged = stream.getvalue().replace(struct.pack("<I", len(text)) + heap, struct.pack("<I", 50_000_000) + heap)
    path = tmp_path / "net"
    path.write_bytes(damaged)
    if is_archived:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("config.json", "{}")
            archive.writestr("model.weights.h5", damaged)
    with pytest.raises(ValueError, match="claims more than the file can hold"):
        read_arrays(path)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_text_in_hdf5_attributes_counts_at_its_length_in_each_version_of_the_format(tmp_path, monkeypatch, libver):
    path = tmp_path / "net.h5"
    with h5py.File(path, "w", libver=libver) as file:
        file["b/W"], file["a/W"] = np.ones(2), np.ones(2)
        file.attrs.update({f"note{number}": "layer_names" for number in range(20)})  # So many go to a heap.
        file.attrs["layer_names"] = ["b", "a", "x" * 500_000]
        file["a"].attrs["weight_names"] = file["b"].attrs["weight_names"] = ["W"]
    monkeypatch.setattr(limits, "_BYTES_PER_BYTE", 0)
    assert list(read_arrays(path)) == ["b.W", "a.W"]
    monkeypatch.setattr(limits, "_BASE_BYTES", 500_000)
    with pytest.raises(ValueError, match="claims more than the file can hold"):
        read_arrays(path)


def test_a_heap_of_text_that_hdf5_would_walk_for_ever_is_refused(tmp_path):
    path = tmp_path / "net.h5"
    with h5py.File(path, "w") as file:
        file.attrs["backend"] = "jax"
    size_and_text = struct.pack("<Q", 3) + b"jax"
    path.write_bytes(path.read_bytes().replace(size_and_text, struct.pack("<Q", 99) + b"jax"))
    with pytest.raises(ValueError, match=r"net\.h5 is a damaged .* heap"):
        read_arrays(path)


def test_another_library_may_keep_numbers_under_the_names_of_keras_attributes(tmp_path):
    with h5py.File(tmp_path / "net.h5", "w") as file:
        file["W"] = [1.0, 2.0]
        file.attrs.update(backend=2, layer_names=[0, 1])
    assert read_arrays(tmp_path / "net.h5")["W"].tolist() == [1, 2]
