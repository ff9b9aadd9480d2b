"""Schemas and pickles that release 0.1.0 wrote, by `record.py`."""

import gzip
import json
import pickle
from pathlib import Path

import pandas as pd
import pytest

from framework import Dataset

SCHEMAS = json.loads(Path(__file__).with_name("schemas.json").read_text())
PICKLES = pickle.loads(gzip.decompress(Path(__file__).with_name("datasets.pickle.gz").read_bytes()))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SCHEMAS["tables"])
def test_an_old_schema_reads_its_tables_as_it_did(tmp_path, name):
    case = SCHEMAS["tables"][name]
    (tmp_path / "table.csv").write_text(case["text"], "utf-8")
    data = Dataset.from_csv(tmp_path / "table.csv", like=case["schema"], **case["options"])
    assert {field: values.tolist() for field, values in data[:].items()} == case["fields"]
    assert data.schema == case["schema"]


def test_an_old_schema_takes_a_categorical_of_integers_as_numbers():
    frame = pd.DataFrame({"store": pd.Categorical([30, 10])})
    assert Dataset.from_frame(frame, like=SCHEMAS["frame"])["x"].tolist() == [[30], [10]]


def test_a_pickled_dataset_opens_with_its_replaced_values_and_its_splits(epoch):
    used, unused, whole, online = pickle.loads(PICKLES["opened"])
    assert whole["y"].tolist() == [0, 10, 2, 3, 40, 5]
    assert [epoch(part, 2)[0]["y"].tolist() for part in (used, unused)] == [[40, 10], [5, 40]]
    assert whole.static["table"].get_value().tolist() == [7, 8]
    whole.store.replace(y=range(6))
    assert (used["y"].tolist(), unused["y"].tolist()) == ([4, 1], [5, 4])
    assert epoch(online, 2)[0]["x"].tolist() == [[1, 2], [3, 0]]


@pytest.mark.parametrize("content", PICKLES["refused"], ids=["images", "sparse", "rows"])
def test_a_pickled_dataset_that_cannot_open_whole_is_refused(content):
    with pytest.raises(pickle.UnpicklingError, match="Make the Dataset again"):
        pickle.loads(content)
