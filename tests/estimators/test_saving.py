"""Estimators in files that open alone."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import framework
from framework import Sequential
from framework.estimators import NetClassifier, NetRegressor
from framework.layers import Dense
from tests.effort import if_thorough

ROWS = np.arange(48)
FRAME = pd.DataFrame(
    {
        "size": np.where(ROWS % 7, ROWS, np.nan),
        "code": ROWS % 3,
        "day": pd.date_range("2024-01-01", periods=48),
        "note": [f"{'very good' if row % 2 else 'quite bad'} item {row}" for row in ROWS],
    }
)
LABELS = pd.Series(np.where(ROWS % 2, "yes", "no"), name="liked")
CASES = {
    "options": (
        NetClassifier(
            categorical=FRAME.columns[1:2],
            text=["note"],
            class_weight=Counter(yes=2, no=1),
            random_state=np.random.RandomState(0),
        ),
        FRAME,
        LABELS,
    ),
    "several labels": (NetClassifier(), FRAME[["size"]], np.column_stack([ROWS % 2, ROWS > 9])),
    "offsets": (NetRegressor(), 1.7e9 + ROWS[:, None], np.column_stack([ROWS, 1.7e9 + ROWS])),
    "own model": (NetRegressor(model=Sequential([Dense(4, "relu"), Dense(1)])), FRAME[["size", "code"]], ROWS),
}


@pytest.mark.parametrize("case", ["options", *if_thorough("several labels", "offsets", "own model")])
def test_an_estimator_predicts_from_its_file_as_it_did(case, tmp_path):
    net, X, y = CASES[case]
    net = clone(net).set_params(epochs=2, members=2, hidden=(4,)).fit(X, y)
    net.save(tmp_path / "net")
    loaded = framework.load(tmp_path / "net")
    for method in ("predict", "predict_proba", "predict_interval"):
        if hasattr(net, method):
            np.testing.assert_array_equal(getattr(loaded, method)(X), getattr(net, method)(X), strict=True)
    assert vars(clone(loaded)).keys() == net.get_params(deep=False).keys()
    assert loaded.target_names_ == (["liked"] if y is LABELS else [])


def test_an_unfitted_estimator_is_not_saved(tmp_path):
    with pytest.raises(NotFittedError):
        NetRegressor().save(tmp_path / "net")


def test_the_file_of_version_1_opens():
    # It was saved by NetClassifier(members=2, hidden=(4,), random_state=0), after a fit to these two columns.
    net = framework.load(Path(__file__).parent.parent / "formats" / "estimator-1.safetensors")
    assert net.predict(FRAME[["note", "size"]]).tolist() == LABELS.tolist()
