"""A small damaged or crafted file is read or refused in little memory."""

import gzip
import io
import pickle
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
