import pickle

import numpy as np
import pytensor.tensor as T
import pytest
from sklearn import metrics as sklearn

from framework import function
from framework.metrics import EpochMetric, accuracy, error_rate, f1, precision, recall, top_k_accuracy

rng = np.random.default_rng(0)
Z = (rng.normal(size=(60, 5)) - [0, 0, 0, 50, 60]).astype("float32")
LABELS = rng.integers(4, size=60)  # class 3 is never predicted, and class 4 never occurs
WEIGHTS = rng.random(60)
y, z, weights = T.lvector(), T.tensor(shape=(None, 5), dtype="float32"), T.dvector()


def over_an_epoch(chosen, y_pred, labels):
    sums = [metric.sums(y, y_pred, weights=weights) for metric in chosen]
    batch = function([y, z, weights], [value for each in sums for value in each.values()])
    batches = [batch(labels[rows], Z[rows], WEIGHTS[rows]) for rows in np.split(np.arange(60), 3)]
    totals = (sum(parts) for parts in zip(*batches, strict=True))
    return [metric.finish({name: next(totals) for name in each}) for metric, each in zip(chosen, sums, strict=True)]


def test_precision_recall_and_f1_are_those_of_the_whole_epoch():
    scores = sklearn.precision_recall_fscore_support(
        LABELS, Z.argmax(1), sample_weight=WEIGHTS, average=None, zero_division=0
    )[:3]
    found = over_an_epoch([precision, recall, f1, f1.for_class(2)], z, LABELS)
    np.testing.assert_allclose(found, [*np.mean(scores, axis=1), scores[2][2]], rtol=1e-5)


def test_a_single_logit_scores_the_positive_class():
    scores = sklearn.precision_recall_fscore_support(LABELS % 2, Z[:, 0] > 0, sample_weight=WEIGHTS, average="binary")
    np.testing.assert_allclose(over_an_epoch([precision, recall, f1], z[:, :1], LABELS % 2), scores[:3], rtol=1e-5)


def test_accuracy_with_every_form_of_label():
    forms = [y, y[:, None], T.eye(5)[y]]
    outputs = [f(form, z) for form in forms for f in (accuracy, error_rate, top_k_accuracy(2))]
    right, among_two = Z.argmax(1) == LABELS, (np.argsort(-Z)[:, :2] == LABELS[:, None]).any(1)
    np.testing.assert_array_equal(function([y, z], outputs)(LABELS, Z), [right, ~right, among_two] * 3)


def test_ties_and_nan_do_not_flatter_top_k():
    top_two = function([y, z], top_k_accuracy(2)(y, z))
    np.testing.assert_array_equal(top_two(np.arange(5), np.zeros((5, 5), "float32")), [1, 1, 0, 0, 0])
    assert not top_two(np.arange(5), np.full((5, 5), np.nan, "float32")).any()


def test_names():
    class Correlation(EpochMetric):
        sums = finish = None

    named = pickle.loads(pickle.dumps([top_k_accuracy(5), f1, recall.for_class(3)]))
    assert [metric.__name__ for metric in [*named, Correlation()]] == [
        "top_5_accuracy",
        "f1",
        "recall_3",
        "correlation",
    ]
    with pytest.raises(ValueError, match="no class 5"):
        f1.for_class(5).sums(y, z)
