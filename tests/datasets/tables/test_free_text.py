"""Columns of free text, against scikit-learn's TF-IDF."""

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from framework import Dataset, Sequential
from framework.datasets import tfidf
from framework.layers import Dense

NOTES = ["Too late, too late!", "not too LATE", "Schön; not bad", "", "schön not-bad at 10", "at 10 at 10", "unique"]


def test_the_features_are_the_tfidf_of_words_and_pairs_that_come_twice():
    frame = pd.DataFrame({"note": NOTES})
    data = Dataset.from_frame(frame, text=["Note"])
    peer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(NOTES)
    terms = data.schema["kinds"]["note"]["terms"]
    assert sorted(terms) == sorted(peer.vocabulary_)
    expected = peer.transform(NOTES).toarray()[:, [peer.vocabulary_[term] for term in terms]]
    np.testing.assert_allclose(data["x"], expected, atol=1e-4)
    np.testing.assert_allclose(tfidf(frame, "note", like=data).toarray(), expected, atol=1e-4)


def test_characters_are_words_in_scripts_without_spaces_and_the_commonest_terms_are_kept():
    frame = pd.DataFrame({"note": ["很好👍", "很好👍", "不好"]})
    kinds = Dataset.from_frame(frame, text=["note"], max_terms=4).schema["kinds"]
    assert kinds["note"]["terms"] == ["好", "好 👍", "很", "很 好"]


def word(number):
    return "".join("abcdefghij"[int(digit)] for digit in str(number))


SENTENCES = [f"we liked the {word(row)}" for row in range(400)]


@pytest.mark.parametrize(
    ("cells", "options", "kind"),
    [
        (SENTENCES, {}, "text"),
        (SENTENCES[:30] + [None] * 370, {}, "text"),
        (pd.Categorical(SENTENCES), {}, "text"),
        (SENTENCES[:200] * 5, {}, "text"),
        ([f"red {word(row)}" for row in range(400)], {}, "text"),
        (SENTENCES, {"categorical": ["a"]}, "category"),
        (SENTENCES[:50] * 8, {}, "category"),
        ([f"New {word(row % 150)}" for row in range(600)], {}, "category"),
        ([f"INV-2024-{row}-x{row}" for row in range(400)], {}, "category"),
        (pd.date_range("2024-01-01", periods=400).strftime("%d %b %Y"), {}, "date"),
    ],
)
def test_sentences_are_told_from_names_codes_and_dates(cells, options, kind):
    data = Dataset.from_frame(pd.DataFrame({"a": cells}), missing="flag", max_categories=100, max_terms=100, **options)
    assert data.schema["kinds"]["a"]["kind"] == kind


def test_text_is_refused_where_it_cannot_serve():
    frame = pd.DataFrame({"a": SENTENCES, "y": np.arange(400.0) % 2})
    with pytest.raises(ValueError, match=r"text=\['a'\] to learn from its words"):
        Dataset.from_frame(frame)
    with pytest.raises(ValueError, match="only be an input"):
        Dataset.from_frame(frame, target="a", text=["a"])
    with pytest.raises(ValueError, match="Choose one"):
        Dataset.from_frame(frame, text=["a"], categorical=["a"])


def test_a_table_with_terms_of_its_own_is_read_by_the_models():
    frame = pd.DataFrame({"a": SENTENCES, "y": np.arange(400.0) % 2})
    train = Dataset.from_frame(frame, target="y", text=["a"])
    other = Dataset.from_frame(frame.assign(a="it was so"), target="y", text=["a"])
    model = Sequential([Dense(1)]).build(train)
    np.testing.assert_allclose(model.predict(other), model.predict(frame.assign(a="it was so")))
