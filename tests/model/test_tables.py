"""Predicting from frames and files, as probabilities and as labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit, softmax

from framework import Dataset, Sequential
from framework.layers import Dense

TRAIN = pd.DataFrame(
    {"size": [1.0, 2, None, 5], "colour": ["red", "green", "red", "red"], "shape": list("abab"), "kind": list("zyxz")}
)
NEW = pd.DataFrame(
    {"id": ["p", "q", "r"], "shape": list("bab"), "Colour": ["green", "red", "red"], "size": [4, None, -9]}
)
X = np.array([[4, 1, 0, 0, 1], [8 / 3, 0, 1, 1, 0], [-9, 0, 1, 0, 1]])
W = np.random.default_rng(0).normal(size=(5, 3))


@pytest.fixture(scope="module")
def model():
    return Sequential([Dense(3, W=W)]).build(Dataset.from_frame(TRAIN, "kind", missing="mean"))


@pytest.mark.parametrize(
    "name", ["pandas", "polars", "new.csv", "new.csv.gz", "new.parquet", "new.jsonl", "new.json", "new.xlsx"]
)
def test_columns_are_matched_by_name_and_rows_keep_their_order(name, model, tmp_path):
    frame, path = NEW.assign(kind=["unheard of", None, "x"]).set_axis([7, 1, 3]), tmp_path / name
    if ".csv" in name:
        frame.to_csv(path, index=False, sep=";", decimal=",")
    elif name == "new.parquet":
        frame.to_parquet(path)
    elif ".json" in name:
        frame.to_json(path, orient="records", lines=name == "new.jsonl")
    elif name == "new.xlsx":
        frame.to_excel(path)
    source = {"pandas": frame, "polars": pl.from_pandas(frame), "new.csv": str(path)}.get(name, path)
    np.testing.assert_allclose(model.predict(source), X @ W, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(source), softmax(X @ W, axis=1), atol=1e-6)
    assert model.predict_labels(source).tolist() == ["xyz"[best] for best in (X @ W).argmax(axis=1)]


def test_a_missing_column_is_named(model):
    with pytest.raises(ValueError, match="lacks the columns 'size', 'shape'"):
        model.predict(NEW.drop(columns=["size", "shape"]))


def test_unseen_categories_count_as_none(model):
    output = model.predict(NEW.assign(Colour=["blue", "RED", "blue"], shape="c"), batch_size=2)
    np.testing.assert_allclose(output, X[:, :1] @ W[:1] + [[0], [1], [0]] * W[2], atol=1e-5)


def test_a_model_that_was_trained_on_a_frame_of_numbers(tmp_path):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [30.0, 40.0]})
    model, new = Sequential([Dense(1, W=W[:2, :1])]).build(Dataset(frame)), frame[["b", "a"]].assign(id=[1, 2])
    new.to_csv(tmp_path / "new.csv", index=False)
    for source in (new, tmp_path / "new.csv"):
        np.testing.assert_allclose(model.predict(source), frame @ W[:2, :1], rtol=1e-5)
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        model.predict(frame[["a"]])
    with pytest.raises(ValueError, match="lacks the columns 'a', 'b'"):
        model.predict(frame.set_axis(["c", "d"], axis=1))


@pytest.mark.parametrize(("units", "activation"), [(1, None), (1, "sigmoid"), (3, "softmax")])
def test_a_last_activation_is_not_applied_twice(units, activation):
    model, logits = Sequential([Dense(units, activation, W=W[:, :units])]), X @ W[:, :units]
    expected = softmax(logits, axis=1) if units > 1 else expit(np.hstack([-logits, logits]))
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert model.predict_labels(X).tolist() == expected.argmax(axis=1).tolist()


def test_what_gives_no_labels(model):
    with pytest.raises(ValueError, match="Row 1 has no label"):
        model.predict_labels(X * [[1], [np.nan], [1]])
    with pytest.raises(ValueError, match="scores 4 classes, but its training data has 3"):
        Sequential([Dense(4)]).build(Dataset.from_frame(TRAIN, "kind", missing=0)).predict_proba(NEW)
    with pytest.raises(ValueError, match="not on a column of classes"):
        Sequential([Dense(1)]).build(Dataset.from_frame(TRAIN.assign(kind=0.5), "kind", missing=0)).predict_proba(NEW)
