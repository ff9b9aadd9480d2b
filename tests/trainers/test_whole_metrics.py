"""Metrics that gather an epoch's rows, against scikit-learn's; and several validation sets."""

import numpy as np
import pytensor.tensor as T
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import binary_cross_entropy
from framework.layers import Dense
from framework.metrics import auc, average_precision, r2
from framework.trainers import EarlyStopping, ValidateEvery

rng = np.random.default_rng(0)
Z = rng.integers(-2, 3, (90, 3)).astype("float32")  # full of ties
LABELS, WEIGHTS = (Z + rng.normal(size=Z.shape) * 2).argmax(1), rng.integers(4, size=90).astype("float32")
ONE_HOT, SEVERAL = np.eye(3)[LABELS], (Z + rng.normal(size=Z.shape) > 0).astype(int)
P = softmax(Z.astype(float), axis=1).round(12)


class Given(Model):
    def __init__(self, function=lambda x: x):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def scores(metrics, function=lambda x: x, **fields):
    data = Dataset(fields)

    def nothing(y, y_pred, mask=None, weights=None):
        return T.isnan(y_pred).mean() if weights is None else (weights, weights)

    found = Trainer(Given(function), data, cost=nothing, metrics=metrics, batch_size=16).evaluate(data)
    return [found[metric.__name__] for metric in metrics]


@pytest.mark.parametrize(
    ("x", "y", "function", "peer_y", "peer_scores"),
    [
        (Z[:, :1], SEVERAL[:, 0], lambda x: x * 50, SEVERAL[:, 0], Z[:, 0]),
        (Z[:, 0], SEVERAL[:, 0], T.sigmoid, SEVERAL[:, 0], expit(Z[:, 0])),
        (Z[:, :2], SEVERAL[:, 1], lambda x: x * 50, SEVERAL[:, 1], Z[:, 1] - Z[:, 0]),
        (Z, LABELS, lambda x: x, ONE_HOT, P),
        (Z, ONE_HOT, lambda x: x, ONE_HOT, P),
        (Z, SEVERAL, lambda x: x, SEVERAL, Z),
    ],
)
def test_rankings_equal_scikit_learns(x, y, function, peer_y, peer_scores):
    expected = [peer(peer_y, peer_scores, sample_weight=WEIGHTS) for peer in (roc_auc_score, average_precision_score)]
    assert scores([auc, average_precision], function, x=x, y=y, weights=WEIGHTS) == pytest.approx(expected, abs=1e-12)


def test_r2_equals_scikit_learns_far_from_zero():
    y, x = (values.astype("float32") + 1e5 for values in (Z, Z + rng.normal(size=Z.shape)))
    y[:, 2] = 7
    assert scores([r2], x=x, y=y) == pytest.approx([r2_score(y.astype(float), x.astype(float))], abs=1e-12)


def test_padding_counts_for_nothing():
    real = rng.random(Z.shape) < 0.7
    found = scores([auc, average_precision, r2], x=np.where(real, Z, np.nan), y=np.where(real, SEVERAL, -1), mask=real)
    peers = (roc_auc_score, average_precision_score, r2_score)
    assert found == pytest.approx([peer(SEVERAL[real], Z[real].astype(float)) for peer in peers], abs=1e-12)


def test_one_class_has_no_auc_and_a_bad_label_is_an_error():
    assert np.isnan(scores([auc], x=Z[:, 0], y=np.ones(90))[0])
    with pytest.raises(ValueError, match="auc: the label 2"):
        scores([auc], x=Z[:, 0], y=LABELS)


SETS = {"near": Dataset(Z[:40], SEVERAL[:40, 0]), "far": Dataset(-Z[40:], SEVERAL[40:, 0])}


def trainer(**options):
    options |= {"cost": binary_cross_entropy, "metrics": [auc], "batch_size": 40, "progress": False}
    return Trainer(Sequential([Dense(1)]), Dataset(Z, SEVERAL[:, 0]), valid=SETS, **options)


def test_named_validation_sets_in_one_call_and_resumed_within_an_epoch(tmp_path):
    whole = trainer(epochs=500)
    history = whole.run()
    for name, data in SETS.items():
        assert history[f"valid_{name}_auc"][-1] == pytest.approx(roc_auc_score(data["y"], whole.model.predict(data)))
    trainer(max_steps=5, checkpoint=tmp_path).run()
    callbacks = [ValidateEvery(6), EarlyStopping("valid_far_auc", restore=False)]
    resumed = trainer(epochs=3, checkpoint=tmp_path, callbacks=callbacks).run()
    assert dict(resumed) == {name: values[:3] for name, values in history.items()}
    assert resumed.by_step["valid_far_cost"] == history["valid_far_cost"][1:2]
