import itertools
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from framework.datasets import Dataset, Field


class Examples:
    def __init__(self, make, size=10):
        self.make, self.size = make, size

    def __len__(self):
        return self.size

    def __getitem__(self, row):
        assert type(row) is int
        return self.make(row)


class Batches:
    def __init__(self, lengths):
        self.parts = np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1])

    def __len__(self):
        return len(self.parts)

    def get_batch(self, number):
        return self.parts[number], self.parts[number] % 2


def stream(count=150, last=4):
    buffer = np.zeros(4, int)
    for number in range(count):
        buffer[:] = np.arange(4) + 4 * number
        yield buffer[: last if number == count - 1 else 4]


def joined(batches):
    return np.concatenate([batch["x"] for batch in batches]).tolist()


@pytest.mark.parametrize("mem_size", [None, 0])
def test_examples_may_be_tuples_or_dicts(mem_size, epoch):
    pairs = Dataset(Examples(lambda row: (np.full(2, row, "float32"), row % 3)), mem_size=mem_size)
    assert pairs.fields == {"x": Field("float32", (2,)), "y": Field("int64", ())}
    assert epoch(pairs, 4)[2]["x"].tolist() == [[8, 8], [9, 9]]
    dicts = Examples(lambda row: {"text": "unused", "ids": [row, 1], "label": row})
    assert Dataset.from_rows(dicts, ["ids", "label"], mem_size=mem_size)[3]["ids"].tolist() == [3, 1]
    with pytest.raises(TypeError, match="'text' holds text"):
        Dataset(dicts)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda row: (np.ones(2 + (row == 7)), 0), r"Row 7: field 'x' has rows of shape \(3,\)"),
        (lambda row: (0, 0.5 if row == 7 else 1), "Row 7: field 'y' is int64 and cannot hold 0.5"),
        (lambda row: (0, 1, 2), "3 parts.*names="),
    ],
)
def test_an_example_that_differs_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        Dataset(Examples(make))[:]


@pytest.mark.parametrize("mem_size", [None, 200])
def test_get_batch_gives_every_row(mem_size, epoch):
    data = Dataset(Batches([5, 5, 5, 2]), mem_size=mem_size)
    assert sorted(joined(epoch(data, 3, seed=0))) == list(range(17))


@pytest.mark.parametrize("lengths", [[5, 4, 5], [5, 5, 6]])
def test_uneven_batches_are_refused(lengths):
    with pytest.raises(ValueError, match="from_stream"):
        Dataset(Batches(lengths))[:]


class Jittered(Batches):
    def get_batch(self, number):
        x, y = super().get_batch(number)
        return x + np.random.default_rng().random(len(x)), y


def noise(row):
    return np.random.default_rng().random(2)


AUGMENTING = [
    lambda: Dataset.from_rows(Examples(lambda row: (noise(row), row))),
    lambda: Dataset(Examples(noise), np.arange(10)),
    lambda: Dataset(Jittered([10])),
    lambda: Dataset.from_sequences(Examples(noise), np.arange(10)),
    lambda: Dataset(Examples(lambda row: (noise(row), row), 20)).split(0.5)[0],
]


@pytest.mark.parametrize("make", AUGMENTING)
def test_an_object_that_augments_does_so_in_each_epoch_and_keeps_its_checksum(make, epoch):
    data = make()
    first, second = (np.array(joined(epoch(data, 4))) for _ in range(2))
    assert (first != second).all()
    assert data.checksum() == make().checksum()
    assert not data.resumes_exactly


@pytest.mark.parametrize("x", [noise, float])
def test_a_corrected_label_changes_an_objects_checksum(x):
    before = Dataset(Examples(lambda row: (x(row), 0), 1500))
    assert before.checksum() != Dataset(Examples(lambda row: (x(row), int(row == 1001)), 1500)).checksum()


def test_an_object_that_is_promised_to_repeat_itself_is_kept_in_memory():
    assert Dataset.from_rows(Examples(float), repeatable=True).is_on_device
    assert Dataset.from_rows([1.0, 2.0]).is_on_device


def test_a_stream_gives_its_batches_as_they_come(epoch):
    data = Dataset.from_stream(lambda: stream(last=1))
    assert (data.size, data.batches(7), data.resumes_exactly) == (None, None, False)
    for number in range(2):
        batches = epoch(data, 7, seed=0, epoch=number)
        assert joined(batches) == np.concatenate([batch["rows"] for batch in batches]).tolist() == list(range(597))
    assert joined(epoch(data, 7, start=148)) == [592, 593, 594, 595, 596]
    assert len({window.data["x"].shape for window in data.windows(7, seed=None)}) == 1
    assert Dataset.from_stream(stream, repeatable=True).resumes_exactly
    with pytest.raises(TypeError, match="stream has no length"):
        data.split(0.5)


class SameIterator:
    def __init__(self):
        self.items = stream()

    def __iter__(self):
        return self.items


@pytest.mark.parametrize("make", [stream, SameIterator])
def test_a_one_shot_stream_is_whole_once_and_then_an_error(make, epoch):
    data = Dataset.from_stream(make())
    assert joined(epoch(data, 4)) == list(range(600))
    with pytest.raises(RuntimeError, match="only once"):
        epoch(data, 4, epoch=1)


def test_stopping_a_one_shot_stream_loses_nothing_read_ahead(epoch):
    data = Dataset.from_stream(stream())
    windows = data.windows(4, seed=None)
    used = len(next(windows).rows)
    next(windows)
    windows.close()
    assert joined(epoch(data, 4, start=used + 1)) == list(range(4 * used + 4, 600))


def test_an_error_met_in_reading_ahead_is_not_forgotten(epoch):
    failed = threading.Event()

    def failing():
        yield from stream(3, last=1)
        failed.set()
        raise ZeroDivisionError

    data = Dataset.from_stream(failing())
    windows = data.windows(4, seed=None)
    while not failed.wait(0.3):
        next(windows)
    windows.close()
    with pytest.raises(ZeroDivisionError):
        epoch(data, 4, start=2)


def test_an_endless_stream_can_be_left():
    windows = Dataset.from_stream((np.full(2, number), np.zeros(2)) for number in itertools.count()).windows(2, seed=0)
    assert next(windows).data["x"][:2].tolist() == [0, 0]
    windows.close()


def test_steps_may_vary_only_where_declared(epoch):
    def batches():
        return ({"x": np.ones((2, steps)), "y": [0, 1]} for steps in (3, 5))

    data = Dataset.from_stream(batches, varying=["x"])
    assert data.fields["x"].shape == (None,)
    assert [batch["x"].shape for batch in epoch(data, 2)] == [(2, 3), (2, 5)]
    with pytest.raises(ValueError, match=r"(?s)Batch 1.*varying="):
        epoch(Dataset(batches), 2)


def test_a_streams_error_arrives_as_itself(epoch):
    with pytest.raises(ZeroDivisionError):
        epoch(Dataset.from_stream(np.ones(2) * (1 // number) for number in (2, 1, 0)), 2)
    with pytest.raises(ValueError, match="empty"):
        Dataset(iter([]))


class IterableDataset:
    """As PyTorch's: `[i]` only raises, and a subclass may have a length."""

    def __init__(self, *fields):
        self.fields = fields

    def __len__(self):
        return len(self.fields[0])

    def __getitem__(self, row):
        raise NotImplementedError

    def __iter__(self):
        return zip(*self.fields, strict=True)


@pytest.mark.parametrize("read", [Dataset, Dataset.from_rows])
@pytest.mark.parametrize("mem_size", [None, 2000])
def test_a_stream_of_examples_is_batched_and_shuffled_and_loses_no_row(read, mem_size, xy, epoch):
    data = read(IterableDataset(*xy), mem_size=mem_size)
    assert joined(epoch(data, 10)) == xy[0].tolist()
    first, second = (epoch(data, 10, seed=0, epoch=number) for number in range(2))
    assert [len(batch["y"]) for batch in first] == [10] * 10 + [3]
    assert sorted(joined(first)) == sorted(joined(second)) == xy[0].tolist() != joined(first) != joined(second)
    assert all((batch["x"] == xy[0][batch["y"]]).all() for batch in first)
    assert joined(epoch(data, 10, seed=0, start=3)) == joined(first[3:])
    assert data.own_batch_size is None


def test_items_that_could_be_examples_or_batches_are_refused(xy, epoch):
    x, images = xy[0], np.zeros((5, 2, 2))
    for source in (IterableDataset(images, images), zip(x, -x, strict=True)):
        with pytest.raises(ValueError, match=r"from_rows.*from_stream"):
            Dataset(source)
    assert joined(epoch(Dataset.from_rows(zip(x, -x, strict=True)), 4)) == x.tolist()
    with pytest.raises(ValueError, match="from_rows"):
        Dataset.from_stream(zip(*xy, strict=True))


def test_a_stream_of_batches_has_its_own_batch_size():
    assert Dataset.from_stream(stream).own_batch_size == 4


def test_keys_are_renamed_and_class_names_kept():
    source = Examples(lambda row: {"text": "unused", "ids": [row, 1], "label": row % 2})
    source.features = {"label": SimpleNamespace(names=["no", "maybe"])}
    data = Dataset.from_rows(source, {"x": "ids", "y": "label"})
    assert (data[3]["x"].tolist(), data[3]["y"], data.schema) == ([3, 1], 1, {"classes": ["no", "maybe"]})
    assert Dataset.from_rows(source, {"x": "ids"}).schema is None
