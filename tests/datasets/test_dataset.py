import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from framework.datasets import Dataset, Field, MemoryStore, OnlineStore, spirals
from framework.datasets.schema import check_schema, in_training_order
from framework.datasets.sources.columns import Columns


def test_the_store_is_chosen_by_size(xy):
    nbytes = xy[0].nbytes + xy[1].nbytes
    assert isinstance(Dataset(*xy).store, MemoryStore)
    assert isinstance(Dataset(*xy, mem_size=nbytes).store, MemoryStore)
    assert isinstance(Dataset(*xy, mem_size=nbytes - 1).store, OnlineStore)


@pytest.mark.parametrize("mem_size", [None, 0])
def test_fields_keep_their_types(mem_size, epoch):
    fields = {"a": np.ones((3, 2), "uint8"), "b": [2**60 + 1, 0, 1], "c": np.ones(3, ">f4"), "d": [True, False, True]}
    data = Dataset(fields, mem_size=mem_size)
    assert list(data.fields.values()) == [("uint8", (2,)), ("int64", ()), ("float32", ()), ("bool", ())]
    [batch] = epoch(data, 3)
    assert [batch[name].dtype for name in fields] == ["uint8", "int64", "float32", "bool"]
    assert batch["b"][0] == 2**60 + 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.ones((5, 2)), np.ones(4)), "'x' has 5, 'y' has 4"),
        ((np.ones((0, 2)), np.ones(0)), r"empty.*0 rows.*\['x', 'y'\]"),
        (({},), "empty"),
        (([],), "empty"),
        (([[1, 2], [3]],), "'x' differ in shape.*from_sequences"),
        (({"words": ["a", "b"]},), "'words' holds text"),
        (([None, "b"],), "Row 0 is None, among rows of text"),
        (([1, None],), "'x' holds object"),
        (("data.csv",), "from_csv"),
        ((np.ones(3), np.float32(1)), "'y'"),
        (({"x": [1]}, [1]), "in the dict too"),
        ((np.ma.array([1.0, 2.0], mask=[0, 1]),), "masked values"),
        (([1, 2], ["a", None]), "row 1 is None"),
        (([1, 2], ["a", 3]), "row 1 is 3"),
    ],
)
def test_bad_fields_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Dataset(*arguments)


@pytest.mark.parametrize("mem_size", [-1, "200MB", float("nan")])
def test_a_bad_budget_is_refused(xy, mem_size):
    with pytest.raises(ValueError, match="number of bytes"):
        Dataset(*xy, mem_size=mem_size)


def test_indexing_gives_copies(xy):
    data = Dataset(*xy)
    assert data[-1]["y"] == 102
    np.testing.assert_array_equal(data[[7, 2, 7]]["x"], xy[0][[7, 2, 7]])
    data[:5]["y"][:] = 0
    np.testing.assert_array_equal(data["y"], np.arange(103))
    with pytest.raises(IndexError, match="no row 103"):
        data[103]
    with pytest.raises(KeyError, match="x, y"):
        data["z"]


def test_a_sparse_matrix_is_a_field():
    dense = np.array([[0, 2.0, 0], [1, 0, 3]])
    np.testing.assert_array_equal(Dataset(scipy.sparse.coo_matrix(dense), [0, 1])["x"], dense)


def test_text_labels_become_named_classes():
    train = Dataset(np.ones(4), ["dog", "cat", "emu", "cat"])
    assert (train["y"].tolist(), train.schema) == ([1, 0, 2, 0], {"classes": ["cat", "dog", "emu"]})
    assert Dataset(np.ones(2), np.array([b"emu", b"dog"]), like=train)["y"].tolist() == [2, 1]
    with pytest.raises(ValueError, match="Row 1 has the label 'fox'"):
        Dataset(np.ones(2), ["emu", "fox"], like=train)
    with pytest.raises(ValueError, match="like=train"):
        check_schema(Dataset(np.ones(2), ["emu", "dog"]).schema, train.schema, "valid")


def test_the_checksum_follows_the_data_and_not_the_store(xy):
    x, y = xy
    prints = [Dataset(x, y), Dataset(x + 1, y), Dataset(x, y[::-1]), Dataset(x), *Dataset(x, y).split(0.5)]
    assert len({data.checksum() for data in prints}) == len(prints)
    assert Dataset(x.copy(), y, mem_size=0).checksum() == prints[0].checksum()


@pytest.mark.parametrize("mem_size", [None, 0])
def test_a_dataset_in_use_can_be_pickled(xy, mem_size, epoch):
    part = Dataset(*xy, mem_size=mem_size).subset([5, 2])
    epoch(part, 2)
    assert epoch(pickle.loads(pickle.dumps(part)), 2)[0]["y"].tolist() == [5, 2]


def test_the_checksum_notices_any_one_value():
    x, y = np.zeros((3000, 1024), "float32"), np.zeros(3000, int)
    relabelled, edited = y.copy(), x.copy()
    relabelled[100], edited[2900, 5] = 1, 1
    datasets = [Dataset(x, y), Dataset(x, relabelled), Dataset(edited, y)]
    datasets += [Dataset(x, y, static={"table": [number]}) for number in (1, 2)]
    assert len({data.checksum() for data in datasets}) == len(datasets)
    assert Dataset(scipy.sparse.csr_matrix(edited), y).checksum() == datasets[2].checksum()
    assert Dataset({"y": y, "x": np.asfortranarray(x)}, mem_size=0).checksum() == datasets[0].checksum()


def test_the_checksum_is_of_a_datasets_own_rows_as_they_are_now(xy):
    x, y = xy
    data = Dataset(x, y, static={"table": [1, 2]})
    part = data.subset([7, 2])
    assert part.checksum() == Dataset(x[[7, 2]], y[[7, 2]], static={"table": [1, 2]}).checksum()
    data.store.replace(y=y[::-1], table=[3, 4])
    assert part.checksum() == Dataset(x[[7, 2]], y[::-1][[7, 2]], static={"table": [3, 4]}).checksum()
    assert list(data.variables()) == ["x", "y", "table"]


def test_overlapping_rows_are_not_copied_apart():
    series = np.arange(200_000, dtype="float32")
    data = Dataset(np.lib.stride_tricks.sliding_window_view(series[:-1], 256), series[256:])
    tracemalloc.start()
    for part in (data, data.split(0.2, seed=None)[0]):
        for window in part.windows(32, seed=0):
            assert (window.data["x"][window.rows, -1] + 1 == window.data["y"][window.rows]).all()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6  # A copy would take 205 MB.
    assert isinstance(data.subset(slice(1000)).store, MemoryStore)


class Centred(Columns):
    """A source that learns something: the mean to subtract."""

    def __init__(self, values, rows=slice(None)):
        self.values = values
        self.schema = {"mean": values[rows].mean()}
        super().__init__({"x": values - self.schema["mean"], "y": np.zeros(len(values))})

    def fitted_to(self, rows):
        return Centred(self.values, rows)


def test_a_source_is_fitted_again_to_the_training_part_alone():
    data = Dataset(Centred(np.array([9.0, 1, 3, 100, 200])))
    data.store.replace(y=range(5))
    train, held_out = data.subset(slice(1, None)).split(2, seed=None)
    assert (train["x"].tolist(), train["y"].tolist(), train.schema) == ([-1, 1], [1, 2], {"mean": 2})
    assert [part["x"].tolist() for part in held_out.split(1, seed=None)] == [[98], [198]]
    assert [valid["x"].tolist() for _, valid in train.folds(2, seed=None)] == [[-2], [2]]


def test_splits_are_seeded_and_hold_every_row_once(xy):
    parts = [part["y"].tolist() for part in Dataset(*xy).split(0.2, 10, seed=3)]
    assert [len(part) for part in parts] == [72, 21, 10]
    assert sorted(row for part in parts for row in part) == list(range(103))
    assert parts[1] == Dataset(*xy, mem_size=0).split(0.2, 10, seed=3)[1]["y"].tolist()
    assert parts[1] != Dataset(*xy).split(0.2, 10, seed=4)[1]["y"].tolist()
    assert [part["y"].tolist() for part in Dataset(*xy).split(2, 1, seed=None)[1:]] == [[100, 101], [102]]


def test_a_stratified_split_keeps_proportions():
    y = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [160, 30, 10]))
    counts = [np.bincount(part["y"]).tolist() for part in Dataset(y, y).split(0.2, 0.1, stratify="y")]
    assert counts == [[112, 21, 7], [32, 6, 2], [16, 3, 1]]


@pytest.mark.parametrize("held_out", [(), (0.8, 0.2), (0.001,), (1.5,), (103,), (-1,)])
def test_an_impossible_split_is_refused(xy, held_out):
    with pytest.raises(ValueError, match="held-out part"):
        Dataset(*xy).split(*held_out)


@pytest.mark.parametrize("mem_size", [None, 0])
def test_a_split_of_a_split_gives_its_own_rows(xy, mem_size, epoch):
    part = Dataset(*xy, mem_size=mem_size).subset(slice(10, 50)).subset([30, 2, 2, 11])
    [batch] = epoch(part, 8)
    assert (batch["y"].tolist(), batch["rows"].tolist()) == ([40, 12, 12, 21], [0, 1, 2, 3])


def test_splits_copy_nothing(xy):
    train, valid = Dataset(*xy).split(0.2)
    assert train.store.variables["x"] is valid.store.variables["x"]
    online = Dataset(*xy, mem_size=0).split(0.2, seed=None)[1]
    xy[1][-1] = -5
    assert online["y"][-1] == -5


def test_spirals_are_seeded():
    assert spirals(30).fields == {"x": Field("float32", (2,)), "y": Field("int64", ())}
    assert spirals(30).checksum() == spirals(30).checksum() != spirals(30, seed=1).checksum()


def test_sequences_are_padded_and_masked():
    fields = {"x": [[1, 2, 3], [4]], "tags": [[7, 8, 9], [6]], "y": ["b", "a"], "extra": [[0.5, 1], [2, 3]]}
    data = Dataset.from_sequences(fields, pad=-1)[:]
    assert {name: values.tolist() for name, values in data.items()} == {
        "x": [[1, 2, 3], [4, -1, -1]],
        "tags": [[7, 8, 9], [6, 0, 0]],
        "y": [1, 0],
        "extra": [[0.5, 1], [2, 3]],
        "mask": [[1, 1, 1], [1, 0, 0]],
    }
    assert Dataset.from_sequences([[1], [2.5, 3]])["x"].tolist() == [[1, 0], [2.5, 3]]
    assert Dataset.from_sequences([np.ones((2, 5)), np.ones((3, 5))], length=4).fields["x"].shape == (4, 5)


def test_sequences_are_cut_only_on_request():
    x = [[4], [1, 2, 3]]
    with pytest.raises(ValueError, match=r"Row 1 has 3 steps.*truncate="):
        Dataset.from_sequences(x, length=2)
    assert Dataset.from_sequences(x, length=2, truncate="start")["x"].tolist() == [[4, 0], [2, 3]]
    assert Dataset.from_sequences(x, length=2, truncate="end")["x"].tolist() == [[4, 0], [1, 2]]
    with pytest.raises(ValueError, match="Row 1 has 3 steps in field 'x' but 2 in field 'y'"):
        Dataset.from_sequences(x, [[0], [0, 1]])
    with pytest.raises(ValueError, match="Row 0 of field 'x' is an empty sequence"):
        Dataset.from_sequences([[], [1]])


def test_a_frames_columns_are_matched_by_name():
    frame = pd.DataFrame({"age": [1.0], "dose": [2.0]})
    train, swapped = Dataset(frame, ["ill"]), frame[["dose", "age"]]
    assert Dataset(swapped, ["ill"], like=train)["x"].tolist() == [[1, 2]]
    assert in_training_order(swapped, train.schema).to_numpy().tolist() == [[1, 2]]
    for trained in (train, Dataset.from_frame(frame)):
        with pytest.raises(ValueError, match="like=train"):
            check_schema(Dataset(swapped).schema, trained.schema, "The data")
    for other in (frame, swapped):
        with pytest.raises(ValueError, match="lacks the column 'age'"):
            Dataset(other.rename(columns={"age": "years"}), like=train)
    assert Dataset(pd.DataFrame([[1, 2]])).schema is None
