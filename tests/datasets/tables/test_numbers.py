"""Columns of numbers: their spellings, gaps, offsets and types."""

import numpy as np
import pandas as pd
import pytest

from framework import Dataset, Sequential
from framework.layers import Dense


@pytest.mark.parametrize(
    ("train", "test", "x"),
    [
        ("a;y\n0,5;0\n", "a;y\n1,250;0\n", 1.25),
        ("a\ty\n1.200,5\t0\n", "a\ty\n1.500\t0\n", 1500),
        ('a,y\n"1,200.5",0\n', 'a,y\n"1,500",0\n', 1500),
        ("a;y\n0.5;0\n", "a;y\n1.250;0\n", 1.25),
        ("a;y\n0,5;0\n", "a,y\n1.250,0\n", 1.25),
        ("a;y\n0,5;0\n", "a;y\n1.25;0\n", 1.25),
    ],
)
def test_like_settles_a_doubtful_mark_in_files_of_the_same_kind(read, train, test, x):
    assert read(test, like=read(train, target="y"))["x"].item() == x


def test_a_frames_text_has_the_decimal_mark_of_the_training_frame(read):
    train = Dataset.from_frame({"a": ["1,5", "2,25"]})
    assert train["x"].tolist() == [[1.5], [2.25]]
    assert Dataset.from_frame({"a": ["1,250"]}, like=train)["x"].item() == 1.25
    with pytest.raises(ValueError, match="decimal or group thousands"):
        Dataset.from_frame({"a": ["1,250"]}, like=read("a;y\n0,5;0\n", target="y"))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["10%", "2.5 %", "-40%", "0"], [0.1, 0.025, -0.4, 0]),
        (["$1,200.50", "-$3", "$-4", "($5.25)", "7"], [1200.5, -3, -4, -5.25, 7]),
        (["1.200,5 €", "3\u00a0€"], [1200.5, 3]),
        (["3.75-", "\uff11\uff12\uff0e\uff15"], [-3.75, 12.5]),
        (["R$ 2.5", "R$3"], [2.5, 3]),
        (["CHF 1'200.5", "CHF 3"], [1200.5, 3]),
        (["2.5 kg", "3 kg"], [2.5, 3]),
        (["21.5°C", "-3°C"], [21.5, -3]),
        (["1", "-", "?", "\u2014", "n/a", "4"], [1, 2.5, 2.5, 2.5, 2.5, 4]),
    ],
)
def test_numbers_with_a_unit_or_a_mark_for_gaps_are_numbers(column, cells, values):
    np.testing.assert_allclose(column(cells, missing="mean")[:, 0], values, rtol=1e-6)


@pytest.mark.parametrize("cells", [["$5", "€5"], ["10%", "12"], ["5 kg", "300 g"]])
def test_a_column_has_one_unit(column, cells):
    with pytest.raises(ValueError, match=r"line 3.*another unit"):
        column(cells)


@pytest.mark.parametrize(
    ("trained", "given", "x"),
    [("5%", 0.25, 0.25), ("$5", 7, 7), (5, "$7", 7), ("5%", 25, None), (5, "25%", None), ("$5", "€7", None)],
)
def test_a_later_unit_is_refused_where_it_could_change_the_scale(trained, given, x):
    train = Dataset.from_frame({"a": [trained]})
    if x is None:
        with pytest.raises(ValueError, match=r"another unit|no % sign"):
            Dataset.from_frame({"a": [given]}, like=train)
    else:
        assert Dataset.from_frame({"a": [given]}, like=train)["x"].item() == x


@pytest.mark.parametrize("cells", [[*map(str, range(30)), "broken"], ["0.5", "1.5", "<0.1"]], ids=["many", "fractions"])
def test_a_stray_word_never_makes_categories_of_numbers(cells):
    with pytest.raises(ValueError, match=rf"row {len(cells) - 1}.*{cells[-1]}.*categorical="):
        Dataset.from_frame({"a": cells}, max_categories=50)


def test_a_new_word_among_a_few_codes_is_a_gap():
    train = Dataset.from_frame({"rooms": ["1", "2", "3"]}, max_categories=50, missing="mean")
    assert Dataset.from_frame({"rooms": ["4+", "1"]}, like=train)["x"].tolist() == [[2], [1]]


def test_flags_say_where_numbers_were_missing():
    frame = pd.DataFrame({"a": [1, None, 5], "b": [1.0, 2, 3], "c": ["x", None, "x"], "d": np.nan})
    train = Dataset.from_frame(frame, missing="flag")
    assert train["x"].tolist() == [[1, 1, 0, 1, 0, 0, 1], [3, 2, 1, 0, 0, 1, 1], [5, 3, 0, 1, 0, 0, 1]]
    new = pd.DataFrame({"d": [7.0], "c": ["x"], "b": [np.nan], "a": [np.nan]})
    assert Dataset.from_frame(new, like=train)["x"].tolist() == [[3, 2, 0, 1, 7, 1, 0]]
    with pytest.raises(ValueError, match="Read that with missing='flag' too"):
        Dataset.from_frame(new, like=Dataset.from_frame(frame[:1].fillna(0), missing=0), missing="flag")


def test_a_column_of_lists_gives_several_numbers():
    frame = pd.DataFrame({"v": [[1, 2], None, [3, 6]], "a": [True, False, True], "y": [[0.5, 1], [2, 3], [4, 5]]})
    data = Dataset.from_frame(frame, target="y", missing="flag")
    assert data["x"].tolist() == [[1, 2, 1, 0], [2, 4, 0, 1], [3, 6, 1, 0]]
    assert data["y"].tolist() == [[0.5, 1], [2, 3], [4, 5]]


def test_targets_and_separate_columns_keep_their_kind(read):
    text = "a,u,v,w,flag,city\n1,9007199254740993,2.0,3,TRUE,b\n2,1,4.0,5,false,a\n"
    data = read(text, target="u", separate=["city", "w", "v"])
    dtypes = {name: field.dtype for name, field in data.fields.items()}
    assert dtypes == {"x": "float32", "city": "int64", "w": "int64", "v": "float32", "y": "int64"}
    assert (data["y"][0], data["city"].tolist(), data["x"].tolist()) == (2**53 + 1, [1, 0], [[1, 1], [2, 0]])
    several = read(text, target=["w", "v"])["y"]
    assert (several.tolist(), several.dtype) == ([[3, 2], [5, 4]], "float32")
    assert read(text, target="flag").schema["classes"] == ["TRUE", "false"]


@pytest.mark.parametrize(
    ("values", "features"),
    [
        ([1700000001, 1700000003, 1700000002], [0, 2, 1]),
        ([20240311, 20240312], [0, 1]),
        ([47.5000001, 47.5000003], [0, 2e-7]),
        ([0, *range(1700000001, 1700000009)], [-1700000001, *range(8)]),
        ([2023, 2024], [2023, 2024]),
        ([-122.31, -122.25, -122.4], [-122.31, -122.25, -122.4]),
        ([0.3, 0.1 + 0.2], [0.3, 0.3]),
    ],
)
def test_an_offset_comes_out_only_where_float32_would_blur_the_values(values, features):
    np.testing.assert_allclose(Dataset.from_frame({"a": values})["x"][:, 0], features, rtol=1e-6)


def test_each_number_of_a_list_has_its_own_origin():
    assert Dataset.from_frame({"a": [[1700000000, 7], [1700000001, 8]]})["x"].tolist() == [[0, 7], [1, 8]]


def test_a_target_with_an_offset_stays_whole(read):
    text = "a,u,v\n1,400000001,0.5\n2,400000002,1.25\n"
    assert read(text, target=["u", "v"])["y"].tolist() == [[400000001, 0.5], [400000002, 1.25]]
    assert read("a,y\n1,1700000001.5\n2,1700000002.5\n", target="y")["y"].tolist() == [1700000001.5, 1700000002.5]


def test_raw_values_are_not_taken_for_features_that_count_from_an_origin():
    frame = pd.DataFrame({"size": [1.0, 2], "time": [1700000001, 1700000003]})
    train = Dataset.from_frame(frame)
    model = Sequential([Dense(1, W=1.0)]).build(train)
    assert model.predict(frame).tolist() == model.predict(train["x"]).tolist() == [[1], [4]]
    for attempt in (
        lambda: model.predict(frame.to_numpy("float32")),
        lambda: Dataset(frame, like=train),
        lambda: model.predict(Dataset(frame)),
    ):
        with pytest.raises(ValueError, match=r"'time'.*from_frame"):
            attempt()


def test_integers_that_differ_only_past_the_digits_of_float64_are_refused(column):
    with pytest.raises(ValueError, match=r"line 2.*Subtract the smallest"):
        column([1700000000000000001, 1700000000000000002, 1700000000000000005])
    nanoseconds = column([1700000000000000001, 1700000001000000001])
    assert nanoseconds[1] - nanoseconds[0] == 1e9


def test_dollars_between_commas_group_their_thousands(column):
    assert column(["$1,200", "$7"]).tolist() == [[1200], [7]]


@pytest.mark.parametrize("labels", [["1st", "2nd"], ["2D", "3D"], ["10-19", "20-29"]])
def test_a_few_labels_may_start_with_digits(column, labels):
    assert column(labels).tolist() == [[1, 0], [0, 1]]
