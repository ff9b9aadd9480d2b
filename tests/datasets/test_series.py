"""Windows of series, against windows that are cut out one by one."""

import tracemalloc

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.datasets import OnlineStore
from framework.layers import Dense
from framework.optimizers import Adam

rng = np.random.default_rng(0)
SERIES = [rng.normal(size=length) for length in (9, 1, 4, 14)]
SERIES[3][6] = np.nan


def cut(values, start, stop):
    """The steps from `start` to `stop`, with NaN outside the series."""
    outside = np.full(values.shape[1:], np.nan)
    return np.array([values[step] if 0 <= step < len(values) else outside for step in range(start, stop)])


@pytest.mark.parametrize("partial", [False, True])
def test_windows_are_those_of_a_plain_loop(partial):
    past = [rng.normal(size=(len(y), 2)) for y in SERIES]
    known = [rng.normal(size=len(y)) for y in SERIES]
    expected = [
        {
            "x": cut(y, origin - 3, origin),
            "y": cut(y, origin, origin + 2),
            "past": cut(past[number], origin - 3, origin),
            "known": cut(known[number], origin - 3, origin + 2),
            "static": 10 * number,
            "series": number,
        }
        for number, y in enumerate(SERIES)
        for origin in range(1, len(y))
        if partial or not np.isnan(cut(y, origin - 3, origin + 2)).any()
    ]
    data = Dataset.from_series(SERIES, 3, 2, past=past, known=known, static=[0, 10, 20, 30], partial=partial)
    for name in expected[0]:
        np.testing.assert_array_equal(data[name], np.nan_to_num([row[name] for row in expected]), name)
    if partial:
        np.testing.assert_array_equal(data["observed"], ~np.isnan([row["x"] for row in expected]))
        np.testing.assert_array_equal(data["weights"], ~np.isnan([row["y"] for row in expected]))


def test_a_series_may_have_several_channels():
    values = np.arange(12.0).reshape(6, 2)
    data = Dataset.from_series(values, 3, 2)
    np.testing.assert_array_equal(data["x"], [values[:3], values[1:4]])
    np.testing.assert_array_equal(data["y"], [values[3:5], values[4:]])


@pytest.mark.parametrize("starts", [None, [0, 25]])
def test_every_held_out_target_is_later_than_all_that_training_saw(starts):
    # Each value is its own time.
    series = [np.arange(100.0), np.arange(40.0, 100) if starts is None else np.arange(25.0, 85)]
    data = Dataset.from_series(series, 5, 3, starts=starts)
    train, valid, test = data.split(0.2, 0.2)
    folds = data.folds(3)
    for earlier, later in [(train, valid), (valid, test), train.split(0.3), *folds]:
        assert earlier["y"].max() + 1 == later["y"].min()
    assert [len(before) for before, _ in folds] == sorted({len(before) for before, _ in folds})
    assert folds[-1][1]["y"].max() == test["y"].max() == 99


def test_whole_series_can_be_held_out():
    train, valid = Dataset.from_series([np.arange(9.0)] * 4, 2, 1).split(0.25, groups="series")
    assert sorted([*set(train["series"]), *set(valid["series"])]) == [0, 1, 2, 3]


def test_windows_are_not_copied_out():
    series = np.zeros(200_000, "float32")
    tracemalloc.start()
    train, _ = Dataset.from_series(series, 1000, 24).split(0.1)
    store = train.store
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert isinstance(store, OnlineStore)
    assert peak < 30 * series.nbytes  # a copy would take 1,024 times


def test_a_model_learns_from_the_windows():
    train, valid = Dataset.from_series(np.sin(np.arange(300) / 2), 4, 2).split(0.2)
    trainer = Trainer(Sequential([Dense(2)]), train, valid=valid, cost=mse, optimizer=Adam(0.05), epochs=40)
    assert trainer.run()["valid_cost"][-1] < 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dataset.from_series(SERIES, 20, 2), "the longest has 14 steps"),
        (lambda: Dataset.from_series([[1, 2, 3], []], 1, 1), r"series\[1\] has no steps"),
        (lambda: Dataset.from_series(SERIES, 2, 1, past=SERIES[::-1]), r"past\[0\] must have the shape \(9,\)"),
        (lambda: Dataset.from_series(SERIES, 2, 1, static=[1]), "static needs an entry for each of the 4"),
        (lambda: Dataset.from_series(SERIES, 0, 1), "lookback"),
        (lambda: Dataset.from_series(SERIES, 2, 1).split(0.2, stratify="series"), "divided in time"),
        (lambda: Dataset.from_series(np.arange(20), 2, 10).folds(4), "shorter than their horizon"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
