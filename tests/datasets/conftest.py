import threading

import numpy as np
import pytest


@pytest.fixture
def epoch():
    """The batches of one epoch, as a Trainer would gather them."""

    def batches(dataset, batch_size, seed=None, **options):
        return [
            {name: values[rows] for name, values in window.data.items()} | {"rows": source_rows}
            for window in dataset.windows(batch_size, seed=seed, **options)
            for rows, source_rows in zip(window.rows, window.source_rows, strict=True)
        ]

    return batches


@pytest.fixture
def xy():
    return np.arange(103 * 4, dtype="float32").reshape(103, 4), np.arange(103, dtype="int16")


@pytest.fixture(autouse=True)
def no_reader_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("framework-reader")]
