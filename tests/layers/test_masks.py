import numpy as np
import pytest

from framework import Dataset, Sequential
from framework.layers import AveragePool1D, Conv1D, GlobalAveragePool, MaxPool1D

STACKS = {
    "valid": lambda: [Conv1D(3, 3, b=1.0), MaxPool1D(2)],
    "same": lambda: [Conv1D(3, 4, padding="same", b=1.0), Conv1D(3, 2, padding="causal", dilation=2)],
    "strided": lambda: [Conv1D(3, 3, stride=2, padding="full", b=-3.0), MaxPool1D(2, partial=True)],
    "average": lambda: [AveragePool1D(3, stride=2, padding=1), AveragePool1D(2, padding=1, count_padding=True)],
}


@pytest.mark.parametrize("name", STACKS)
def test_windows_along_time_give_what_they_would_without_padding(name):
    rows = [np.random.default_rng(steps).normal(size=(steps, 2)).astype("float32") for steps in (6, 9)]
    model = Sequential([*STACKS[name](), GlobalAveragePool()])
    alone = np.concatenate([model.predict(row[None]) for row in rows])
    padded = Dataset.from_sequences(rows, length=12, pad=99.0)
    np.testing.assert_allclose(model.predict(padded), alone, atol=1e-5)
