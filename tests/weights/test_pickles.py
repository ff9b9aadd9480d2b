import collections
import gzip
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest

from framework.weights.pickles import Record, read_pickle

OLD = Path(__file__).parent / "old-pickles"


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file.pkl").write_bytes(data)
        return read_pickle(tmp_path / "file.pkl")

    return read


def test_python_2_splits():
    for (x, y), rows in zip(read_pickle(OLD / "splits.pkl.gz"), (6, 3, 2), strict=True):
        np.testing.assert_array_equal(x, np.arange(rows * 4, dtype="float32").reshape(rows, 4) / 8, strict=True)
        np.testing.assert_array_equal(y, np.arange(rows) % 3)
        assert x.flags.writeable


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_containers_of_every_protocol(read, protocol):
    grid = np.arange(24.0).reshape(2, 3, 4) - 3.3
    arrays = [
        grid,
        grid.T,
        grid.transpose(1, 0, 2),
        grid.astype(">f4"),
        grid > 0,
        np.zeros((0, 2)),
        np.array(["é", "ab"]),
    ]
    others = [np.float32(1.5), b"\xff", b"", {1}, collections.OrderedDict(a=(None, "é"))]
    found, found_others, ragged = read(pickle.dumps([arrays, others, np.array([[1], [2, 3]], object)], protocol))
    for array, expected in zip(found, arrays, strict=True):
        np.testing.assert_array_equal(array, expected)
        assert array.dtype.name == expected.dtype.name
    assert found_others == others
    assert ragged.tolist() == [[1], [2, 3]]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_nothing_that_the_file_names_is_called(read, tmp_path, protocol):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    record = read(pickle.dumps(Maker(), protocol))
    assert isinstance(record, Record)
    assert record.class_name.endswith(".mkdir")
    assert not (tmp_path / "made").exists()


def test_a_module_that_the_file_names_is_not_imported(read):
    record = read(b"(ino_such_module\nModel\n(dS'size'\nI3\nsb.")
    assert (record.class_name, record.attributes) == ("no_such_module.Model", {"size": 3})


def test_the_allowed_functions_cannot_be_changed(read):
    with pytest.raises(ValueError, match="sets the state of a function"):
        read(b"c__builtin__\nset\n(dS'name'\nI1\nsb.")


@pytest.mark.parametrize("opcode", [pickle.BINBYTES8, pickle.BYTEARRAY8, pickle.BINUNICODE8, pickle.FRAME])
def test_a_length_that_the_file_cannot_hold_is_refused(read, opcode):
    with pytest.raises(ValueError, match=r"file\.pkl ends before"):
        read(b"\x80\x05" + opcode + struct.pack("<Q", 2**50) + b"N")


@pytest.mark.parametrize("dtype", ["float32", object])
def test_a_shape_that_the_file_cannot_hold_is_refused(read, dtype):
    data = pickle.dumps(np.zeros(7, dtype), 0).replace(b"(I7\n", b"(I1000000000000\n")
    with pytest.raises(ValueError, match=r"claims shape \(1000000000000,\)"):
        read(data)


def test_several_pickles_are_not_taken_for_one(read):
    with pytest.raises(ValueError, match="holds 2 pickles"):
        read(pickle.dumps(1) * 2)


def test_every_truncation_is_refused_by_name(read):
    whole = (OLD / "value-list.pkl").read_bytes()
    for data in [*(whole[:length] for length in range(len(whole))), gzip.compress(whole)[:-9], b"x,y\n1,2\n"]:
        with pytest.raises(ValueError, match=r"file\.pkl"):
            read(data)
