"""Writes the files beside it. Run it with release 0.1.0 (5473ce0) on the path."""

import contextlib
import gzip
import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from PIL import Image

from framework import Dataset
from tests.datasets.released.two_batches import TwoBatches

# The training table and its options, then a later table and its options.
TABLES = {
    "plain": ("a,city,y\n1.5,Köln,u\n,NA,v\n4,Bonn,u\n", {"missing": "mean"}, "city;a\nNA;2,5\nBonn;\n", {}),
    "decimal comma": ("a\ty\n0,5\t0\n1.200,5\t1\n", {}, "a\ty\n1.500\t0\n", {}),
    "repeated header": ("cap,y\nflat,u\ncap,y\nbell,v\n", {}, "cap,y\nbell,u\ncap,y\n", {}),
    "totals": ("shop,a,y\nn,1,2\ns,2,3\ne,4,4\nTotal,7,9\n", {}, "shop,a,y\nn,1,2\ns,2,3\ne,4,4\nTotal,7,9\n", {}),
    "codes": ("a,y\n1,0\n2,1\n", {"categorical": ["a"]}, "a,y\n2.0,0\n1,1\n", {"unknown": "ignore"}),
    "dates": ("a,y\n2024-01-01,0\n2024-01-02,1\n", {"categorical": ["a"]}, "a,y\n2024-01-02,0\n", {}),
    "long ids": ("id,a,y\n1234567890123456789,1,0\n", {"separate": ["id"]}, "id,a\n1234567890123456790,1\n", {}),
    "blank rows": ("a,b,y\n1,2,0\n3,4,1\n", {"missing": 0}, "a,b\n1,2\n,\n3,\n", {}),
}


def tables(folder):
    def read(text, **options):
        (folder / "table.csv").write_text(text, "utf-8")
        return Dataset.from_csv(folder / "table.csv", **options)

    for name, (first, first_options, text, options) in TABLES.items():
        schema = read(first, target="y", **first_options).schema
        fields = {field: values.tolist() for field, values in read(text, like=schema, **options)[:].items()}
        yield name, {"schema": schema, "text": text, "options": options, "fields": fields}


def datasets(folder):
    whole = Dataset(np.arange(6.0), np.arange(6), static={"table": np.zeros(2)})
    used, unused = whole.subset([4, 1]), whole.subset([5, 4])
    used.store.replace(y=[40, 10], table=[7, 8])
    online = Dataset.from_sequences([[1, 2], [3]], mem_size=0)
    assert online.store
    for name, colour in (("cats/a.png", (1, 2, 3)), ("dogs/b.png", (4, 5, 6))):
        (folder / name).parent.mkdir()
        Image.new("RGB", (1, 1), colour).save(folder / name)
    stream = Dataset.from_stream([(np.array([1.0, 2.0]), np.array([0, 1])), (np.array([3.0]), np.array([1]))])
    list(stream.store._source.windows(1 << 20, 0, 0, (0, 1)))  # one that is yet to be read holds a lock
    with contextlib.chdir(folder):
        sources = {
            "images": Dataset.from_images("."),
            "sparse": Dataset(scipy.sparse.csr_matrix([[0, 2.0], [3, 0]]), [0, 1]),
            "rows": Dataset.from_rows([(1, 2), (3, 4)]),
            "batches": Dataset.from_rows(TwoBatches()),
            "stream": stream,
        }
    sources = {name: pickle.dumps(data) for name, data in sources.items()}
    return {"opened": pickle.dumps((used, unused, whole, online)), "sources": sources}


if __name__ == "__main__":
    here = Path(__file__).parent
    with tempfile.TemporaryDirectory() as scratch:
        frame = pd.DataFrame({"store": pd.Categorical([30, 10]), "y": [0, 1]})
        record = {"tables": dict(tables(Path(scratch))), "frame": Dataset.from_frame(frame, target="y").schema}
        (Path(scratch) / "table.csv").unlink()
        (here / "schemas.json").write_text(json.dumps(record) + "\n")
        (here / "datasets.pickle.gz").write_bytes(gzip.compress(pickle.dumps(datasets(Path(scratch))), mtime=0))
