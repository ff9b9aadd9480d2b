"""A dataset of each kind, against what b583f3c pickled, hashed and shuffled."""

import contextlib
import gzip
import pickle
from pathlib import Path

import pytest

from framework import Dataset
from framework._migrations.datasets import released_hashes
from framework.datasets import by_length
from tests.datasets.released import kinds

RECORDED = pickle.loads(gzip.decompress(Path(__file__).with_name("b583f3c.pickle.gz").read_bytes()))


@pytest.fixture(scope="module", autouse=True)
def among_the_pictures(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("pictures")):
        kinds.write_pictures()
        yield


@pytest.mark.parametrize("name", RECORDED)
def test_it_gives_the_batches_and_the_old_hashes_that_it_gave(name):
    recorded = RECORDED[name]
    made = kinds.datasets()[name]
    opened = [pickle.loads(recorded[when]) for when in ("unused", "used")]
    for data in (made, *opened, pickle.loads(pickle.dumps(opened[1]))):
        assert type(data) is Dataset
        assert kinds.shuffled_epoch(data) == recorded["epoch"]
        assert [data.shuffling(2), data.schema, list(data.static)] == [
            recorded[fact] for fact in ("shuffling", "schema", "static")
        ]
        assert data.checksum() == made.checksum()
        assert released_hashes(data) == recorded["hashes"]


def test_an_opened_dataset_can_be_split_and_bucketed():
    train, valid = by_length(pickle.loads(RECORDED["sequences"]["used"])).split(2, seed=None)
    assert kinds.shuffled_epoch(valid)["y"] == [[1, 1]]
    assert train["y"].tolist() == [0, 1, 0]
    assert len(pickle.loads(RECORDED["split"]["used"]).split(3)[0]) == 7
