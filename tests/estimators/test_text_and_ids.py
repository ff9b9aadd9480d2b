"""Free text and ids among an estimator's columns."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline

from framework.estimators import NetClassifier, NetRegressor

SMALL = {"members": 2, "hidden": (), "epochs": 6, "random_state": 0}
LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))
WORDS = np.array(["".join(word) for word in np.random.default_rng(0).choice(LETTERS, (1500, 6))])
TONES = np.random.default_rng(1).normal(size=len(WORDS))


def reviews(rows, seed):
    """Texts, and their tone. Each word adds to it, and "not" turns "good" and "bad" around."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.arange(10, len(WORDS) + 10)
    chosen = rng.choice(len(WORDS), (rows, 12), p=shares / shares.sum())
    verdicts = rng.integers(4, size=rows)
    endings = np.array(["Good!", "not bad.", "Bad!", "not good."])[verdicts]
    texts = [f"{' '.join(words)}, {ending}" for words, ending in zip(WORDS[chosen], endings, strict=True)]
    return pd.DataFrame({"review": texts}), TONES[chosen].sum(axis=1) + np.where(verdicts < 2, 2, -2)


TRAIN, TONE = reviews(1200, seed=2)
NEW, NEW_TONE = reviews(1000, seed=3)


@pytest.fixture(scope="module")
def classifier():
    return NetClassifier(epochs=6, random_state=0).fit(TRAIN, TONE > 0)


@pytest.mark.filterwarnings("ignore:'C' was deprecated")  # for an alpha that earlier releases lack
def test_sentences_are_learned_as_well_as_by_tfidf_and_logistic_regression(classifier):
    peer = make_pipeline(TfidfVectorizer(ngram_range=(1, 2)), LogisticRegression(C=10)).fit(TRAIN["review"], TONE > 0)
    expected = roc_auc_score(NEW_TONE > 0, peer.predict_proba(NEW["review"])[:, 1])
    probabilities = classifier.predict_proba(NEW)[:, 1]
    assert classifier.column_kinds_ == {"review": "text"}
    assert roc_auc_score(NEW_TONE > 0, probabilities) > expected - 0.01 > 0.8
    # It is no surer of new rows than it has reason to be.
    sureness = np.maximum(probabilities, 1 - probabilities).mean()
    assert sureness == pytest.approx(classifier.score(NEW, NEW_TONE > 0), abs=0.05)


def test_text_is_kept_in_a_pickle_and_refused_by_name_in_onnx(classifier, tmp_path):
    later = pd.DataFrame({"review": [NEW["review"][0].upper(), None, "wholly unknown"]})
    probabilities = pickle.loads(pickle.dumps(classifier)).predict_proba(later)
    np.testing.assert_allclose(probabilities[0], classifier.predict_proba(NEW)[0], atol=1e-6)
    np.testing.assert_allclose(probabilities[1], probabilities[2], atol=1e-6)
    with pytest.raises(ValueError, match="Column 'review' holds free text"):
        classifier.export_onnx(tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def test_text_joins_other_columns_and_its_weights_are_repeats():
    frame = TRAIN[:600].assign(size=np.arange(600) % 7.0, note=["so so", None] * 300)
    weights = np.arange(600) % 3
    repeated = np.repeat(np.arange(600), weights)[::-1]
    y = TONE[:600] + 2 * frame["size"].to_numpy()
    later = NEW.assign(size=np.arange(1000) % 7.0, note=None)
    net = NetRegressor(**SMALL, learning_rate=0.05, text=["note"])
    expected = net.fit(pl.from_pandas(frame.iloc[repeated]), y[repeated]).predict(later)
    np.testing.assert_allclose(net.fit(frame, y, weights).predict(later), expected, atol=1e-3)
    assert net.column_kinds_ == {"review": "text", "size": "number", "note": "text"}
    assert np.corrcoef(expected - 2 * later["size"], NEW_TONE)[0, 1] > 0.4  # From 400 texts.


def test_ids_do_no_harm_even_in_a_table_that_is_sorted_by_its_target():
    y = np.sort(np.random.default_rng(0).normal(size=90))
    frame = pd.DataFrame({"size": y + np.resize([-1, 0, 1], 90), "Order ID": range(90), "code": WORDS[:90]})
    net = NetRegressor(**SMALL, learning_rate=0.05).fit(frame, y, sample_weight=3)
    assert net.column_kinds_ == {"size": "number", "Order ID": "id", "code": "id"}
    assert np.array_equal(net.predict(frame.assign(**{"Order ID": 5000, "code": "new"})), net.predict(frame))
    assert net.score(frame, y) > 0.4
