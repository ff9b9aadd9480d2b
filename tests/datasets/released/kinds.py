"""A dataset of each kind. With b583f3c on the path, running this file records them in `b583f3c.pickle.gz`."""

import contextlib
import gzip
import pickle
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from PIL import Image

from framework.datasets import Dataset, by_length, together
from tests.datasets.released.two_batches import TwoBatches

X = np.arange(200.0).reshape(100, 2)
Y = np.arange(100) % 3


class Squares:
    """A field that gives one row at a time."""

    def __len__(self):
        return 100

    def __getitem__(self, row):
        return row * row


def write_pictures():
    for name, colour in (("cats/a.png", (1, 2, 3, 255)), ("dogs/b.png", (4, 5, 6, 0))):
        Path(name).parent.mkdir()
        Image.new("RGBA", (1, 1), colour).save(name)


def datasets():
    """The pictures must be in the working folder."""
    sequences = Dataset.from_sequences([[1], [2, 3, 4], [5], [6, 7, 8], [9, 9]], ["a", "b", "a", "b", "b"])
    replaced = Dataset(X, Y, static={"table": np.zeros(2)}).subset([4, 1, 7])
    replaced.store.replace(y=[40, 10, 70], table=[7, 8])
    return {
        "arrays": Dataset(X, Y, static={"table": [1, 2]}),
        "online": Dataset(X, Y, mem_size=400),
        "split": Dataset(X, Y).split(0.5)[0].split(0.2)[1],
        "online split": Dataset(X, Y, mem_size=1000).split(0.2)[0],
        "replaced": replaced,
        "sparse": Dataset(scipy.sparse.csr_matrix(X % 5), Y),
        "one row at a time": Dataset(Squares(), Y),
        "sequences": sequences,
        "images": Dataset.from_images("."),
        "some images": Dataset.from_images(".", size=(2, 2)).subset([1]),
        "rows": Dataset.from_rows([(1, 2), (3, 4), (5, 6)]),
        "batches": Dataset.from_rows(TwoBatches()),
        "by length": by_length(sequences, 2),
        "some by length": by_length(sequences, 2).subset([0, 1, 4]),
        "together": together(Dataset(X[:5], Y[:5]), more=Dataset(X[:9], static={"a": [1]}), batch_sizes={"more": 4}),
        "stream": Dataset.from_stream([(X[:2], Y[:2]), (X[2:3], Y[2:3])]),
    }


def shuffled_epoch(data):
    """Each field's batches, as lists."""
    batches = {name: [] for name in data.fields}
    for window in data.windows(2, seed=5):
        for name, values in window.data.items():
            start, stop = (getattr(window, "columns", None) or {}).get(name, (0, None))
            batches[name] += values[window.rows[:, start:stop]].tolist()
    return batches


def record():
    unused = {name: pickle.dumps(data) for name, data in datasets().items() if name != "stream"}
    for name, data in datasets().items():
        facts = {"epoch": shuffled_epoch(data), "hashes": (data.fingerprint(), data.checksum())}
        facts |= {"shuffling": data.shuffling(2), "schema": data.schema, "static": list(data.static)}
        # A stream that is yet to be read holds a generator, which cannot be pickled.
        used = pickle.dumps(data)
        yield name, facts | {"used": used, "unused": unused.get(name, used)}


if __name__ == "__main__":
    from tests.datasets.released import kinds  # so that pickles name this module, and not __main__

    path = Path(__file__).absolute().with_name("b583f3c.pickle.gz")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_pictures()
        path.write_bytes(gzip.compress(pickle.dumps(dict(kinds.record())), mtime=0))
