"""Cells and rows that can be mistaken for something else, and the limits of each reader."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from framework import Dataset
from framework.datasets.tables import csv_file

SHOPS = "shop,staff,y\nnorth,3,120.5\nsouth,5,200.25\neast,4,90.0\n"


@pytest.fixture
def read(tmp_path):
    def read(text, reader=Dataset.from_csv, **options):
        (tmp_path / "table").write_text(text, "utf-8")
        return reader(tmp_path / "table", **options)

    return read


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


@pytest.mark.parametrize(
    ("text", "options", "message", "last_input"),
    [
        ("b;a;y\n48.5;1,250;0\n", {}, "'1,250' in line 2.*decimal=", [1250]),
        ("b;a;y\n0,5;48.125;0\n", {}, "'48.125' in line 2.*decimal=", [48125]),
        ("a;y\n0.5;0\n1,250;0\n", {}, "'1,250' in line 3.*decimal=", [0.5, 1250]),
        ("s,a,y\nu,10,0\nv,-5,1\nw,4,0\nTotal sales,9,\n", {}, "line 5 is a row of totals", [10, -5, 4]),
        ("s,a,y\nu,1,0\nSubtotal,1,0\nw,4,0\n", {}, "line 3 is labelled 'Subtotal'", [1, 1, 4]),
        ("a,y\nu,v\ny,a\n", {}, "line 3 has the header's names in another order", [0, 1]),
        ("a,y\n400000001,0\n400000002,1\n", {}, "float32 cannot tell.*'a'", [4e8, 4e8]),
        ("a,y\n1700000000.5,0\n1700000002,1\n", {}, "float32 cannot tell.*'a'", [1.7e9, 1.7e9]),
        (f"a,y\n{2**60},0\n{2**60 + 1},1\n", {"dtype": "float64"}, "float64 cannot tell", [2**60, 2**60]),
        (SHOPS + "Total,12,410.75\n", {}, "line 5 is a row of totals, and was left out", [3, 5, 4]),
        (SHOPS.replace("y\n", "y\nSumme,12,\n", 1), {}, "line 2 is a row of totals", [3, 5, 4]),
        (SHOPS + "all,12,410.75\n", {}, r"line 5 holds the sums.*skip=\[5\]", [3, 5, 4, 12]),
        (SHOPS + "Average,4,136.9\n", {}, "line 5 is labelled 'Average'", [3, 5, 4, 4]),
        ("a,y\n1,0\n,\n2,1\n", {"missing": 0}, "line 3 is empty", [1, 2]),
        ("c,a,y\nZA,1,0\nNA,2,1\n", {"missing": "drop"}, "'NA' in column 'c'.*categorical=", [1]),
        ("c,a,y\nZA,1,0\nNA,2,1\n,3,1\n", {"missing": 0}, "'NA' in column 'c'", [1, 2, 3]),
        ("c,a,y\n1,1,0\n1.0,2,1\n", {"categorical": ["c"]}, "'1' and '1.0' are two", [1, 2]),
    ],
)
def test_a_doubtful_reading_is_reported(read, text, options, message, last_input):
    with pytest.warns(UserWarning, match=message) as caught:
        data = read(text, target="y", **options)
    assert data["x"][:, -1].tolist() == last_input
    assert caught[0].filename == __file__


def test_merging_is_reported_in_lists_and_among_several_targets(read):
    with pytest.warns(UserWarning, match="cannot tell.*'a'"):
        Dataset.from_frame(pd.DataFrame({"a": [[1700000000, 1], [1700000001, 1]]}))
    with pytest.warns(UserWarning, match="cannot tell.*'u'"):
        read("a,u,v\n1,400000001,0.5\n2,400000002,1\n", target=["u", "v"])


def test_ordinary_tables_give_no_warning(read):
    values = np.random.default_rng(0).random((50_000, 2))
    values[:2, 0] = 0.3, 0.1 + 0.2
    assert len(Dataset.from_frame(pd.DataFrame(values))) == 50_000
    assert len(read("a,y\n1,0\n2,1\n3,0\n")) == 3
    assert len(read("brand,a\nTotal,1\nShell,2\n")) == 2
    assert len(read("rating,a\nAverage,1\nGood,2\nAverage,5\n")) == 3
    assert len(read("0,1\n0,1\n1,0\n", target="1")) == 2
    assert len(read("a\n1\n2\n\n\n")) == 2
    assert len(read(SHOPS + "Total,12,410.75\n", skip=[5])) == 3


def test_what_a_later_table_loses_is_reported(read):
    train = read(SHOPS, target="y")
    with pytest.warns(UserWarning, match="line 5 holds the sums"):
        read(SHOPS + "Total,12,410.75\n", like=train, unknown="ignore")
    with pytest.warns(UserWarning, match="'North'.*looks like.*'north'"):
        read("shop,staff\nNorth,1\n", like=train, unknown="ignore")
    with pytest.warns(UserWarning, match="line 3 is empty"):
        read("level\n1.5\n\n2.5\n")


def test_like_fills_a_table_that_has_only_text():
    train = Dataset.from_frame(pd.DataFrame({"colour": ["red", "green"], "y": [0, 1]}), target="y", missing="mean")
    for options in ({}, {"missing": "mean"}):
        later = Dataset.from_frame(pd.DataFrame({"colour": [None, "red"]}), like=train, **options)
        assert later["x"].tolist() == [[0, 0], [0, 1]]


def test_a_frames_categoricals_are_one_hot_and_integer_labels_stay():
    frame = pd.DataFrame({"store": pd.Categorical([30, 4]), "age": pd.cut([1, 7], [0, 5, 9]), "y": [5, 2]})
    data = Dataset.from_frame(frame.astype({"y": "category"}), target="y")
    assert (data["x"].tolist(), data["y"].tolist()) == ([[0, 1, 1, 0], [1, 0, 0, 1]], [5, 2])


def test_times_are_days_since_the_first_training_date(read):
    train = read("at,y\n2024-01-02 12:00,0\n,0\n2024-01-01T08:00+02:00,1\n", target="y", missing="mean")
    assert train["x"].ravel().tolist() == [1.5, 0.875, 0.25]
    assert read("at\n2023-12-30\n", like=train)["x"].item() == -2


@pytest.mark.parametrize(
    ("text", "options", "x"),
    [
        ("  a   b   y\n  1  2.5  u \n 30  4   v\n", {"target": "y"}, [[1, 2.5], [30, 4]]),
        ("a b\n1 2.5\n30 4\n", {}, [[1, 2.5], [30, 4]]),
        ('1   2.5\t"u v"\n30  4\t"w"\n', {"names": ["a", "b", "y"], "target": "y"}, [[1, 2.5], [30, 4]]),
        ("net price\n1 200\n3 400\n", {}, [[1200], [3400]]),
        ("home town\nNew York\nLa Paz\n", {}, [[0, 1], [1, 0]]),
        ("town,y\nM\ufffdnster,0\n", {"target": "y"}, [[1]]),
    ],
)
def test_spaces_separate_cells_only_where_they_clearly_do(read, text, options, x):
    assert read(text, **options)["x"].tolist() == x


def test_json_lines_may_differ_in_their_keys(read):
    text = '{"a": 1, "note": {"by": 1}}\n\n{"b": [2, 3], "a": "4", "note": 5}\n'
    assert read(text, Dataset.from_jsonl, drop=["note"], missing=0)["x"].tolist() == [[1, 0, 0], [4, 2, 3]]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (Dataset.from_jsonl, '{"a": 1}\n{"a": \n', "line 2.*whole object"),
        (Dataset.from_jsonl, '[{"a": 1}]\n', "line 1: It is a list"),
        (Dataset.from_jsonl, '{"a": 1}\n\n{"a": null}\n', "line 3, column 'a'.*missing"),
        (Dataset.from_jsonl, '{"a": {"b": 1}}\n', "flat lists"),
        (Dataset.from_jsonl, '{"a": ' + "[" * 100_000 + "]" * 100_000 + "}\n", "line 1.*too deeply"),
        (Dataset.from_csv, "a," * 200_000 + "\n1\n", "line 1.*100000 columns"),
        (Dataset.from_csv, "a,b\n" + "1,2\n" * 50_000 + "3," * 500_000 + "\n", "line 50002.*500001 cells"),
    ],
    ids=["cut", "array", "null", "nested", "deep", "wide", "one wide row"],
)
def test_input_past_a_limit_is_refused(read, reader, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, reader)


def test_a_byte_that_is_not_of_the_encoding_is_named(tmp_path):
    (tmp_path / "table").write_bytes(b"a\nu\n\xe9\n")
    with pytest.raises(ValueError, match="line 3 is not utf-8"):
        Dataset.from_csv(tmp_path / "table", encoding="utf-8")


def test_parts_with_different_columns_are_refused(tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "1.parquet")
    pd.DataFrame({"a": [1], "b": [2]}).to_parquet(tmp_path / "2.parquet")
    with pytest.raises(ValueError, match=r"2\.parquet has the column 'b'"):
        Dataset.from_parquet(tmp_path)


def test_one_hot_columns_keep_to_mem_size(read):
    text = "item\n" + "".join(f"i{row % 1000:03}\n" for row in range(10_000))
    read(SHOPS)  # So that imports are not counted.
    tracemalloc.start()
    try:
        data = read(text, categorical=["item"], mem_size=2e6)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8e6  # "x" is 40 MB.
    assert np.flatnonzero(data[9_345]["x"]).tolist() == [345]


def test_a_wide_file_is_not_cut_into_more_chunks_than_a_narrow_one(tmp_path):
    (tmp_path / "table").write_text(",".join(f"c{n}" for n in range(200)) + "\n" + ("0.12345678," * 200 + "\n") * 900)
    table = csv_file.CsvFile(tmp_path / "table", [], None, None, None, None, None)
    assert len(list(table.chunks(["c0"]))) == 1
