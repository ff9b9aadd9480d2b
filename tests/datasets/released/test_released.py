"""Schemas and pickles that release 0.1.0 wrote, by `record.py`."""

import gzip
import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from framework import Dataset

SCHEMAS = json.loads(Path(__file__).with_name("schemas.json").read_text())
PICKLES = pickle.loads(gzip.decompress(Path(__file__).with_name("datasets.pickle.gz").read_bytes()))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [name for name in SCHEMAS["tables"] if name != "blank rows"])
def test_an_old_schema_reads_its_tables_as_it_did(tmp_path, name):
    case = SCHEMAS["tables"][name]
    (tmp_path / "table.csv").write_text(case["text"], "utf-8")
    data = Dataset.from_csv(tmp_path / "table.csv", like=case["schema"], **case["options"])
    assert {field: values.tolist() for field, values in data[:].items()} == case["fields"]
    assert data.schema == case["schema"]


def test_an_old_schema_keeps_the_row_of_gaps_that_its_release_dropped(tmp_path):
    case = SCHEMAS["tables"]["blank rows"]
    (tmp_path / "table.csv").write_text(case["text"], "utf-8")
    first, last = case["fields"]["x"]
    assert Dataset.from_csv(tmp_path / "table.csv", like=case["schema"])["x"].tolist() == [first, [0, 0], last]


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


@pytest.mark.parametrize(
    ("source", "x", "y"),
    [
        ("images", [[[[1, 2, 3]]], [[[4, 5, 6]]]], [0, 1]),
        ("sparse", [[0, 2], [3, 0]], [0, 1]),
        ("rows", [1, 3], [2, 4]),
        ("batches", [1, 2, 3], [0, 1, 1]),
        ("stream", [1, 2, 3], [0, 1, 1]),
    ],
)
def test_a_pickled_dataset_of_any_source_gives_its_rows(source, x, y, epoch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, colour in (("cats/a.png", (1, 2, 3)), ("dogs/b.png", (4, 5, 6))):
        Path(name).parent.mkdir()
        Image.new("RGB", (1, 1), colour).save(name)
    data = pickle.loads(pickle.dumps(pickle.loads(PICKLES["sources"][source])))
    for _ in range(2):
        batches = epoch(data, 2)
        assert [row for batch in batches for row in batch["x"].tolist()] == x
        assert [row for batch in batches for row in batch["y"].tolist()] == y
