import threading

import h5py
import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from framework import function
from framework.datasets import Dataset


class Watched:
    """A field that records which rows are read."""

    def __init__(self, values, fail_at=None):
        self.values, self.fail_at, self.read, self.reached = values, fail_at, [], threading.Event()

    def __len__(self):
        return len(self.values)

    def __getitem__(self, row):
        self.read.append(row)
        if row == 20:
            self.reached.set()
        if row == self.fail_at:
            raise ZeroDivisionError("the source's own")
        return self.values[row]


class Chunked:
    """An array that presents itself as HDF5 does."""

    chunks = None

    def __init__(self, values):
        self.values, self.dtype, self.shape = values, values.dtype, values.shape

    def __len__(self):
        return len(self.values)

    def __getitem__(self, rows):
        assert isinstance(rows, slice)
        return self.values[rows]


def listed(batches):
    return [batch["x"].tolist() for batch in batches]


@settings(max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(1, 90), st.integers(1, 12), st.integers(0, 700), st.sampled_from([None, 0, 7]), st.integers(0, 9))
def test_every_row_comes_once_and_any_batch_can_be_resumed_from(epoch, size, batch_size, mem_size, seed, start):
    x = np.arange(size)
    datasets = [Dataset(x), Dataset(x, mem_size=mem_size), Dataset(Chunked(x), mem_size=mem_size)]
    epochs = [epoch(data, batch_size, seed) for data in datasets]
    assert listed(epochs[0]) == listed(epochs[1])
    for data, batches in zip(datasets, epochs, strict=True):
        rows = np.concatenate(listed(batches))
        np.testing.assert_array_equal(rows if seed is None else np.sort(rows), x)
        assert listed(batches) == [batch["rows"].tolist() for batch in batches]
        assert [len(batch["x"]) for batch in batches[:-1]] == [batch_size] * (data.batches(batch_size) - 1)
        assert listed(epoch(data, batch_size, seed, start=start)) == listed(batches)[start:]
        assert len({window.data["x"].shape for window in data.windows(batch_size, seed=seed)}) == 1


@pytest.mark.parametrize("wrap", [np.asarray, Chunked])
@pytest.mark.parametrize("mem_size", [None, 700])
def test_the_order_depends_on_seed_and_epoch(wrap, mem_size, epoch):
    data = Dataset(wrap(np.arange(100)), mem_size=mem_size)
    orders = [str(listed(epoch(data, 10, seed, epoch=number))) for seed, number in [(0, 0), (0, 1), (1, 0), (0, 0)]]
    assert len(set(orders)) == 3
    assert orders[0] == orders[3]


def test_a_block_shuffle_mixes_a_file_sorted_by_class(tmp_path, epoch):
    with h5py.File(tmp_path / "sorted.h5", "w") as file:
        file.create_dataset("x", data=np.repeat(np.arange(4), 1000), chunks=(50,))
    data = Dataset.from_hdf5(tmp_path / "sorted.h5", mem_size=4 * 8 * 800)
    assert data.shuffling(50) == "blocks of 50 rows, mixed 800 rows at a time"
    assert min(len(set(batch)) for batch in listed(epoch(data, 50, 0))) >= 3


@pytest.mark.parametrize("mem_size", [None, 0, 800])
def test_processes_share_each_batch(mem_size, epoch):
    x = np.arange(103)
    whole = listed(epoch(Dataset(x), 4, 1))
    fields = [Watched(x), Watched(x)]
    halves = [listed(epoch(Dataset({"x": fields[r]}, mem_size=mem_size), 4, 1, share=(r, 2))) for r in (0, 1)]
    assert [a + b for a, b in zip(*halves, strict=True)][:-1] == whole[:-1]
    assert halves[0][-1] == halves[1][-1] == whole[-1]
    assert [window.shared for window in Dataset(x).windows(4, seed=1, share=(0, 2))] == [True, False]
    if mem_size is not None:
        assert sorted(fields[1].read[1:]) == sorted(np.concatenate(halves[1]))


def test_the_next_window_is_read_meanwhile_and_no_more():
    field = Watched(np.arange(100))
    windows = Dataset({"x": field}, mem_size=4 * 8 * 20).windows(5, seed=None)
    assert next(windows).source_rows.max() == 19
    assert field.reached.wait(30)
    windows.close()
    assert max(field.read) < 40


def test_an_error_in_the_source_arrives_as_itself(epoch):
    with pytest.raises(ZeroDivisionError, match="the source's own"):
        epoch(Dataset({"x": Watched(np.arange(100), fail_at=57)}, mem_size=200), 5)


def test_two_passes_at_once_do_not_mix(xy):
    train, valid = Dataset(*xy, mem_size=600).split(0.5, seed=None)
    for first, second in zip(train.windows(4, seed=0), valid.windows(4, seed=0), strict=False):
        assert first.data["y"][first.rows].max() < 51 <= second.data["y"][second.rows].min()


@pytest.mark.parametrize("mem_size", [None, 0])
def test_a_store_works_in_givens(xy, mem_size):
    part = Dataset(*xy, mem_size=mem_size).subset(slice(3, None))
    rows, i, x = T.lvector(), T.lscalar(), T.fmatrix()
    w = pytensor.shared(np.ones(4, "float32"))
    outputs = [pytensor.grad((x @ w).sum(), w), part.store(rows)["y"], part.store(slice(i * 8, (i + 1) * 8))["y"]]
    run = function([rows, i], outputs, givens={x: part.store(rows)["x"]})
    gradient, y, sliced = run([9, 0, 9], 12)
    np.testing.assert_array_equal(gradient, xy[0][[12, 3, 12]].sum(axis=0))
    assert (y.tolist(), y.dtype, sliced.tolist()) == ([12, 3, 12], "int16", [99, 100, 101, 102])
    for bad in (100, -1):
        with pytest.raises(IndexError, match=str(bad)):
            run([0, 1, bad], 12)


def test_replaced_arrays_reach_a_compiled_function(xy, epoch):
    data = Dataset(*xy, static={"table": np.arange(103.0)})
    rows = T.lvector()
    batch = data.store(rows)
    run = function([rows], batch["table"][batch["y"]])
    assert run([1, 2]).tolist() == [1, 2]
    data.store.replace(y=xy[1][::-1], table=np.arange(103) * 10)
    assert run([1, 2]).tolist() == [1010, 1000]
    assert epoch(data, 4)[0]["y"][0] == data["y"][0] == 102
    assert xy[1][0] == 0


def test_replacing_in_a_split_changes_only_its_rows(xy):
    data = Dataset(*xy)
    data.subset([5, 2]).store.replace(y=[-1, -2])
    assert data["y"][:6].tolist() == [0, 1, -2, 3, 4, -1]


def test_a_bad_replacement_changes_nothing(xy, epoch):
    data = Dataset(*xy)
    for bad, message in [({"y": [1]}, r"\(103,\)"), ({"y": xy[1] + 0.5}, "cannot hold 0.5"), ({"z": 1}, "x, y")]:
        with pytest.raises((ValueError, KeyError), match=message):
            data.store.replace(x=xy[0] * 0, **bad)
    np.testing.assert_array_equal(data["x"], xy[0])
    data.store.variables["y"].set_value(xy[1][:5])
    with pytest.raises(ValueError, match="'y' has 5"):
        epoch(data, 4)
