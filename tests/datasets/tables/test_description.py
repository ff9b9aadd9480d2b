"""What is fitted to a table, how a later table takes it, and what an error may advise."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from framework import Dataset, Sequential
from framework.datasets.tables import survey, table
from framework.errors import TableError
from framework.layers import Dense

FLOWERS = "length,count,city,species\n5.1,1200,Zürich,setosa\n-0.25,35,Köln,virginica\n1500.75,7,Zürich,setosa\n"
VISITS = pd.DataFrame(
    {
        "age": [20, None, 40, 90],
        "town": ["Ulm", "Bonn", "Ulm", "Aachen"],
        "day": pd.to_datetime(["2024-01-05", "2024-01-06", "2024-01-07", "2024-01-01"]),
        "y": ["b", "c", "b", "a"],
    }
)


def test_a_second_file_takes_the_first_ones_meaning(read):
    schema = json.loads(json.dumps(read(FLOWERS, target="species", missing="mean").schema))
    valid = read("Species;CITY;count;length\nvirginica;Zürich;;2,5\n", like=schema)
    assert (valid["x"].tolist(), valid["y"].tolist()) == ([[2.5, 414, 0, 1]], [1])
    assert list(read("city,count,length\nKöln,1,2\n", like=valid).fields) == ["x"]
    assert read("city,count,length\nRome,1,2\n", like=valid, unknown="ignore")["x"].tolist() == [[2, 1, 0, 0]]
    for text, message in [
        ("city,count,length\nRome,1,2\n", "line 2, column 'city': 'Rome'.*unknown="),
        ("city,count,length,species\nKöln,1,2,rose\n", "line 2, column 'species': 'rose'"),
        ("city,count\nKöln,1\n", "no column 'length'"),
        ("city,count,length,id\nKöln,1,2,3\n", r"drop=\['id'\]"),
        ("city,count,length\nKöln,many,2\n", "line 2, column 'count': 'many'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(text, like=valid)


def test_a_misspelt_option_is_refused(read):
    with pytest.raises(TypeError, match="no option 'categorial'"):
        read(FLOWERS, categorial=["city"])
    with pytest.raises(ValueError, match="no column 'town'"):
        read(FLOWERS, drop=["town"])


def test_a_schema_of_a_later_release_is_refused(read):
    with pytest.raises(ValueError, match="version 99"):
        read(FLOWERS, like=read(FLOWERS).schema | {"version": 99})


def test_an_error_advises_only_the_options_of_its_caller(read, tmp_path):
    def advised(attempt):
        with pytest.raises(TableError) as caught:
            attempt()
        return set(re.findall(r"(\w+)=", str(pickle.loads(pickle.dumps(caught.value)))))

    text = "city,y\nNA,1\n"
    assert advised(lambda: read(text, target="y")) == {"missing", "skip"}
    assert advised(lambda: read(text + "Ulm,0\n", target="y")) == {"missing", "categorical", "skip"}
    train = read("city,y\nUlm,1\n", target="y")
    assert advised(lambda: read(text, like=train)) == {"missing", "skip"}
    assert advised(lambda: Sequential([Dense(1)]).build(train).predict(tmp_path / "table")) == set()


def test_a_split_is_fitted_to_its_training_part_but_keeps_the_classes():
    whole = Dataset.from_frame(VISITS, target="y", missing="mean")
    train, valid = whole.split(1, seed=None)
    assert train["x"].tolist() == [[20, 0, 1, 0], [30, 1, 0, 1], [40, 0, 1, 2]]
    assert (valid["x"].tolist(), valid["y"].tolist()) == ([[90, 0, 0, -4]], [0])
    assert train.schema == valid.schema != whole.schema
    assert pickle.loads(pickle.dumps(whole)).split(1, seed=None)[0].schema == train.schema


def test_what_was_fitted_elsewhere_is_not_fitted_again():
    train, valid = Dataset.from_frame(VISITS, target="y", missing="mean").split(2, seed=None)
    assert valid.split(1)[0].schema == train.schema
    assert Dataset.from_frame(VISITS, like=train, unknown="ignore").split(1)[0].schema == train.schema


def test_a_model_of_a_part_scores_the_whole_table_and_a_later_one_by_its_own_schema():
    whole = Dataset.from_frame(VISITS, target="y", missing="mean")
    model = Sequential([Dense(1, W=1.0)]).build(whole.split(1, seed=None)[0])
    assert model.predict(whole).tolist() == model.predict(VISITS).tolist() == [[21], [32], [43], [86]]
    later = Dataset.from_frame(VISITS.assign(day=VISITS["day"] + pd.Timedelta(days=100)), target="y", missing="mean")
    assert model.predict(later.subset([3, 0])).tolist() == [[186], [121]]
    with pytest.raises(ValueError, match=r"has the classes.*like="):
        model.predict(Dataset.from_frame(VISITS[:3], target="y", missing="mean"))


def test_a_large_table_keeps_float64_only_where_a_part_may_need_it(monkeypatch):
    monkeypatch.setattr(survey, "_SMALL_TABLE", 0)
    monkeypatch.setattr(table, "_CHUNK_CELLS", 100)
    monkeypatch.setattr(table, "_LEAST_ROWS", 1)
    noise = np.random.default_rng(0).normal(size=200)
    time = np.append(1.7e9 + np.arange(100), noise[100:])
    whole = Dataset.from_frame(pd.DataFrame({"noise": noise, "time": time}), mem_size=0)
    kept = whole.source.records.take(np.arange(2), ["noise", "time"])
    assert (kept["noise"].dtype, kept["time"].dtype) == ("float32", "float64")
    expected = np.column_stack([noise[:100], np.arange(100)]).astype("float32")
    np.testing.assert_array_equal(whole.split(100, seed=None)[0]["x"], expected, strict=True)


def test_weights_are_checked_and_follow_their_rows():
    data = Dataset.from_frame({"a": [1, None, 4, 9]}, weights=[2, 1, 1, 5], skip=[3], missing="mean")
    assert (data["x"].tolist(), data["weights"].tolist()) == ([[1], [2], [4]], [2, 1, 1])
    with pytest.raises(ValueError, match=r"-1\.0 in row 1"):
        Dataset.from_frame({"a": [1, 2]}, weights=[1, -1])
