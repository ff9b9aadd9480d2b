"""The parts of the default model: who holds out what, the teams' shares, their optimizer and the embedding."""

import numpy as np
import pytensor
import pytest

from framework import Sequential
from framework.estimators import NetRegressor
from framework.estimators.embedding import Embedding
from framework.estimators.rows import merged
from framework.estimators.teams import Pace, PacedMuon, split_rows, team_shares
from tests.effort import thorough


@pytest.mark.parametrize(("members", "teams", "folds"), [(1, 1, 1), (3, 1, 3), (7, 1, 7), (8, 2, 4), (13, 3, 4)])
def test_every_team_has_a_member_for_each_fold(members, teams, folds):
    x = np.arange(56.0)[:, None]
    split = split_rows(merged(x, x, np.ones(56)), members, 0, shares_rows=False)
    assert set(zip(split.teams, split.folds, strict=True)) == set(np.ndindex(teams, folds))
    assert split.held.sum(axis=0).tolist() == [56 / max(folds, 4)] * folds
    by_team = split.by_team((10 * split.teams + split.folds)[None, :, None])
    assert by_team[:, 0, :, 0].tolist() == np.add.outer(10 * np.arange(teams), np.arange(folds)).tolist()


@pytest.mark.parametrize("task", ["targets", "labels", "classes"])
def test_the_shares_are_those_of_the_best_mixture(task):
    """One team is always sure of the first output, and the other of the second. Their rows weigh 3 to 1."""
    outputs = np.repeat(np.eye(2)[:, None], 2, axis=1)
    assert team_shares(outputs, np.eye(2), np.array([3.0, 1]), task).tolist() == [0.75, 0.25]


def test_each_member_has_its_own_rate_and_decay():
    param = pytensor.shared(np.array([5.0, 5.0]), name="b")
    pace = Pace(rate=np.array([1.0, 3.0]), decay=np.array([0.5, 0.0]), rest=1.0)
    (delta,), _ = PacedMuon(0.1, {param: pace}).deltas([param], [param])
    np.testing.assert_allclose(delta.eval(mode="FAST_COMPILE"), [-0.1 - 0.1 * 0.5 * 4, -0.3], rtol=1e-6)


def test_the_embedding_can_make_any_curve_of_a_few_values_and_is_bounded():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.choice([0, 1, 2, 50, 51], 500), rng.normal(size=500), np.ones(500)]).astype("float32")
    embedding = Embedding(x, np.zeros((500, 1)), np.ones(500), numeric=[0, 1])
    assert np.bincount(embedding.sources, embedding.is_ramp).tolist() == [4, 32, 0]
    model = Sequential([embedding])
    embedded = model.predict(x, compiled=False)
    np.testing.assert_allclose(embedded.mean(axis=0), 0, atol=1e-5)
    ramps = embedded[:, embedding.is_ramp & (embedding.sources == 0)]
    np.testing.assert_allclose(ramps - ramps.min(axis=0), x[:, :1] > [0, 1, 2, 50], atol=1e-6)
    assert abs(model.predict(np.full((1, 3), 3e38, "float32"), compiled=False)).max() < 4


def test_a_number_that_names_a_customer_gets_a_peak_for_each_and_a_smooth_one_gets_none():
    rng = np.random.default_rng(0)
    x = rng.integers(50, size=(1000, 2))
    y = rng.normal(size=50)[x[:, :1]] + x[:, 1:] / 10 + rng.normal(size=(1000, 1))
    embedding = Embedding(x.astype("float32"), y, np.ones(1000), numeric=[0, 1])
    peaks = Sequential([embedding]).predict(x.astype("float32"), compiled=False)[:, embedding.is_peak]
    np.testing.assert_allclose(peaks - peaks.min(axis=0), x[:, :1] == np.arange(50), atol=1e-6)


@thorough
def test_a_threshold_is_found_among_useless_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 20))
    clean = 1.0 * (x[:, 0] > 0.3) * (x[:, 1] < 0.8)
    net = NetRegressor(random_state=0).fit(x[:2000], clean[:2000] + rng.normal(0, 0.3, 2000))
    line = np.linalg.lstsq(x - x.mean(axis=0), clean - clean.mean(), rcond=None)[0]
    assert np.std(net.predict(x[2000:]) - clean[2000:]) < 0.6 * np.std(x @ line - clean)
    np.testing.assert_allclose(net.model_.predict(x[2000:])[:, 0], net.predict(x[2000:]), atol=1e-5)
