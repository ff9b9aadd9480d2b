"""The options that take a table as it is."""

import datetime

import numpy as np
import pandas as pd
import pytest

from framework import Dataset


def test_flags_say_where_numbers_were_missing():
    frame = pd.DataFrame({"a": [1, None, 5], "b": [1.0, 2, 3], "c": ["x", None, "x"], "d": np.nan})
    train = Dataset.from_frame(frame, missing="flag")
    assert train["x"].tolist() == [[1, 1, 0, 1, 0, 0, 1], [3, 2, 1, 0, 0, 1, 1], [5, 3, 0, 1, 0, 0, 1]]
    new = pd.DataFrame({"d": [7.0], "c": ["x"], "b": [np.nan], "a": [np.nan]})
    assert Dataset.from_frame(new, like=train)["x"].tolist() == [[3, 2, 0, 1, 7, 1, 0]]
    with pytest.raises(ValueError, match="Read that with missing='flag' too"):
        Dataset.from_frame(new, like=Dataset.from_frame(frame[:1].fillna(0), missing=0), missing="flag")


def test_max_categories_keeps_the_commonest_and_takes_any_text():
    frame = pd.DataFrame({"town": list("cccbbaad"), "rooms": ["1", "3+"] * 4, "case": ["a", "A"] * 4, "none": None})
    train = Dataset.from_frame(frame, max_categories=2, missing="flag")
    assert train.schema["categories"] == {"town": ["a", "c"], "rooms": ["1", "3+"], "case": ["A", "a"], "none": [""]}
    assert train["x"][:, :2].tolist() == [[0, 1]] * 3 + [[0, 0]] * 2 + [[1, 0]] * 2 + [[0, 0]]
    assert not Dataset.from_frame(frame.assign(town="new"), like=train, unknown="warn")["x"][:, :2].any()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([f"name {row}" for row in range(2000)], "adds nothing"),
        ([*map(str, range(30)), "broken"], "31 categories, because 'broken' in row 30 is no number"),
        ([f"${row}" for row in range(30)], r"30 categories, because '\$0' in row 0"),
    ],
)
def test_text_that_is_hardly_categories_gives_a_warning(values, message):
    with pytest.warns(UserWarning, match=message):
        Dataset.from_frame(pd.DataFrame({"a": values}), max_categories=50)
    Dataset.from_frame(pd.DataFrame({"a": values}), max_categories=50, categorical=["a"])


def test_durations_and_times_of_day_are_days():
    frame = pd.DataFrame({"wait": pd.to_timedelta(["36h", None]), "at": [datetime.time(6), datetime.time(18)]})
    assert Dataset.from_frame(frame, missing=-1)["x"].tolist() == [[1.5, 0.25], [-1, 0.75]]
