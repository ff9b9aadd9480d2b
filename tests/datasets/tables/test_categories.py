"""Columns of categories, and which spellings are one category."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from framework import Dataset


def codes(cells, like):
    x = Dataset.from_frame({"a": cells}, like=like, unknown="ignore")["x"]
    return np.where(x.any(axis=1), x.argmax(axis=1), -1).tolist()


def trained(cells, **options):
    return Dataset.from_frame({"a": cells}, categorical=["a"], **options)


def test_a_frames_categoricals_are_one_hot_and_integer_labels_stay():
    frame = pd.DataFrame({"store": pd.Categorical([30, 4]), "age": pd.cut([1, 7], [0, 5, 9]), "y": [5, 2]})
    data = Dataset.from_frame(frame.astype({"y": "category"}), target="y")
    assert (data["x"].tolist(), data["y"].tolist()) == ([[0, 1, 1, 0], [1, 0, 0, 1]], [5, 2])


def test_a_known_category_may_be_spelt_otherwise():
    train = trained(["007", "1.50", "New York", "True"])
    assert codes([7, "7.0", 1.5, " NEW  york", True, "york"], train) == [0, 0, 1, 2, 3, -1]


def test_a_difference_counts_where_it_keeps_two_categories_apart():
    assert codes(["b", "B", "A"], trained(["a", "b", "B"])) == [2, 0, -1]
    assert codes(["01", 1.0, "001"], trained(["01", "1"])) == [0, 1, -1]


def test_a_code_is_the_same_as_a_float(read):
    assert codes([50123456789.0, np.nan], trained([40123456789, 50123456789], missing=0)) == [1, -1]
    assert read("a,y\n1,10.0\n2,9\n3,9.0\n", target="y", categorical=["y"]).schema["classes"] == ["9", "10.0"]
    with pytest.raises(ValueError, match="lost its last digits"):
        trained([2.0**60])


def test_codes_that_would_be_one_number_are_not_merged():
    with pytest.raises(ValueError, match=r"'1' and '01' are one number.*categorical="):
        Dataset.from_frame({"a": [1, 2], "y": ["01", "1"]}, target="y")
    assert Dataset.from_frame({"a": ["01", "1"]}, max_categories=9)["x"].tolist() == [[1, 0], [0, 1]]


def test_na_is_a_category_where_gaps_are_empty(read):
    assert read("c,y\nNA,1\nDE,2\n,3\n", target="y", missing=0).schema["categories"] == {"c": ["", "DE", "NA"]}
    assert read("c,y\nNA,1\nred,2\n", target="y", missing=0).schema["categories"] == {"c": ["", "red"]}
    assert len(read("c,y\nNA,1\nred,2\n", target="y", missing="drop")) == 1
    with pytest.raises(ValueError, match=r"line 2.*'NA' could be a gap or a category"):
        read("c,y\nNA,1\nDE,2\n", target="y", missing="drop")


def test_like_fills_a_table_that_has_only_text():
    train = Dataset.from_frame(pd.DataFrame({"colour": ["red", "green"], "y": [0, 1]}), target="y", missing="mean")
    for options in ({}, {"missing": "mean"}):
        later = Dataset.from_frame(pd.DataFrame({"colour": [None, "red"]}), like=train, **options)
        assert later["x"].tolist() == [[0, 0], [0, 1]]


def test_max_categories_keeps_the_commonest_and_takes_any_text():
    frame = pd.DataFrame({"town": list("cccbbaad"), "rooms": ["1", "3+"] * 4, "case": ["a", "A"] * 4, "none": np.nan})
    train = Dataset.from_frame(frame.assign(id=list("stuvwxyz")), max_categories=2, missing="flag")
    categories = {"town": ["a", "c"], "rooms": ["1", "3+"], "case": ["A", "a"], "none": [""], "id": []}
    assert train.schema["categories"] == categories
    assert train["x"][:, :2].tolist() == [[0, 1]] * 3 + [[0, 0]] * 2 + [[1, 0]] * 2 + [[0, 0]]
    assert not Dataset.from_frame(frame.assign(town="new", id="new"), like=train)["x"][:, :2].any()


def test_one_hot_columns_keep_to_mem_size(read):
    text = "item\n" + "".join(f"i{row % 1000:03}\n" for row in range(10_000))
    read("item\nu\n")  # So that imports are not counted.
    tracemalloc.start()
    try:
        data = read(text, categorical=["item"], mem_size=2e6)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8e6  # "x" is 40 MB.
    assert np.flatnonzero(data[9_345]["x"]).tolist() == [345]
