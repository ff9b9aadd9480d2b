"""Training with no cost: k-means against scikit-learn's, and the RBM against the exact likelihood of a tiny one."""

import itertools

import numpy as np
import pytensor.tensor as T
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework.layers import RBM, BatchNorm, Dense, Dropout
from framework.optimizers import SGD
from framework.trainers import EarlyStopping

rng = np.random.default_rng(0)
POINTS = rng.normal(size=(120, 2)) + np.tile([[0, 0], [3, 0], [0, 3]], (40, 1))
PATTERNS = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 0, 1, 1, 1]])
BITS = (PATTERNS[(rng.random(600) < 0.3).astype(int)] ^ (rng.random((600, 6)) < 0.05)).astype("float32")


class Lloyd(Layer):
    def build(self, x):
        self.centres = self.add_param((3, 2), POINTS[[0, 3, 6]])

    def forward(self, x):
        distances = T.square(x[:, None] - self.centres).sum(-1)
        nearest = T.eq(distances.argmin(1)[:, None], T.arange(3))
        self.stats["error"] = distances.min(1).mean()
        if self.training:
            self.updates.append((self.centres, T.dot(nearest.T, x) / nearest.sum(0)[:, None]))
        return distances


@pytest.mark.parametrize("early", [True, False])
def test_k_means_equals_scikit_learns(early):
    layer, data = Lloyd(), Dataset(POINTS)
    options = (
        {"callbacks": [EarlyStopping("valid_layers.0.error", mode="min")]}
        if early
        else {"epochs": 500, "layer_stats": True}
    )
    trainer = Trainer(Sequential([layer]), data, valid=data, progress=False, **options)
    history = trainer.run()
    peer = KMeans(3, init=POINTS[[0, 3, 6]], tol=0).fit(POINTS)
    np.testing.assert_allclose(layer.centres.get_value(), peer.cluster_centers_, atol=1e-5)
    assert history["valid_layers.0.error"][-1] == pytest.approx(peer.inertia_ / 120, rel=1e-5)
    assert trainer.params == [layer.centres] and not {"train_cost", "learning_rate"} & set(history)


@pytest.mark.parametrize(
    ("layers", "options"),
    [
        ([Dense(2)], {}),
        ([Dense(2), BatchNorm(), Dropout()], {}),
        ([RBM(2).freeze()], {}),
        ([RBM(2)], {"optimizer": SGD(1)}),
    ],
)
def test_a_forgotten_cost_is_an_error(layers, options):
    with pytest.raises(ValueError, match="Pass cost="):
        Trainer(Sequential(layers), Dataset(BITS), **options)


def test_a_param_that_nothing_trains_is_named():
    with pytest.raises(ValueError, match=r"nothing would train layers\.1\.W"):
        Trainer(Sequential([RBM(2), Dense(1)]), Dataset(BITS))


def states(units):
    return np.array(list(itertools.product([0.0, 1.0], repeat=units)))


def log_probability(rbm, x):
    """From the energy of every joint state."""
    W, b, a = (variable.get_value().astype(float) for variable in (rbm.W, rbm.b, rbm.visible_bias))
    hidden = states(rbm.units)
    if rbm.visible == "gaussian":  # a mixture with a normal for each hidden state
        means = a + hidden @ W.T
        shares = hidden @ b + (means**2).sum(1) / 2
        parts = np.array([multivariate_normal(mean).logpdf(x) for mean in means]).T
        return logsumexp(parts + shares - logsumexp(shares), axis=1)

    def unnormalized(v):
        return logsumexp(v @ W @ hidden.T + (v @ a)[:, None] + hidden @ b, axis=1)

    return unnormalized(x) - logsumexp(unnormalized(states(len(a))))


class Machine(Model):
    def __init__(self, **options):
        super().__init__(seed=0)
        self.rbm = RBM(3, **options)

    def forward(self, x):
        return self.rbm(x)

    def probe(self, x):
        return self.rbm.free_energy(x), self.rbm.gibbs(x, 2)


@pytest.mark.parametrize(
    "options", [{"k": 3, "learning_rate": 0.2}, {"chains": 50, "learning_rate": 0.03, "momentum": 0.5, "l2": 1e-5}]
)
def test_a_binary_rbm_reaches_the_likelihood_of_the_datas_source_and_samples_from_itself(options):
    model = Machine(**options)
    Trainer(model, Dataset(BITS), batch_size=20, epochs=100, progress=False).run()
    flips = (BITS[:, None] != PATTERNS).sum(-1)
    source = np.log((0.05**flips * 0.95 ** (6 - flips)) @ [0.7, 0.3]).mean()
    assert log_probability(model.rbm, BITS).mean() > source - 0.2  # independent units are 2 below it

    exact = log_probability(model.rbm, states(6))
    p = np.exp(exact)
    start = states(6)[rng.choice(64, 20000, p=p)]
    energy, samples = model.predict(np.concatenate([states(6), start]), method="probe", batch_size=30000)
    assert np.ptp(energy[:64] + exact) < 1e-4
    # Gibbs steps move the chains, and leave them with the model's distribution.
    shares = np.bincount((samples[64:] @ 2 ** np.arange(5, -1, -1)).astype(int), minlength=64) / 20000
    assert abs(shares - p).sum() < 0.04 and (samples[64:] != start).any(axis=1).mean() > 0.2


def test_a_gaussian_rbm_reaches_the_likelihood_of_the_datas_source():
    x = rng.normal(size=(600, 2)) + np.tile([[2, -1], [-2, 1]], (300, 1))
    model = Machine(visible="gaussian", k=2, learning_rate=0.02)
    Trainer(model, Dataset(x), batch_size=20, epochs=60, progress=False).run()
    source = np.log(sum(multivariate_normal(mean).pdf(x) / 2 for mean in ([2, -1], [-2, 1]))).mean()
    exact = log_probability(model.rbm, x)
    assert exact.mean() > source - 0.1
    assert np.ptp(model.predict(x, method="probe")[0] + exact) < 1e-4
    np.testing.assert_allclose(Sequential([model.rbm.as_dense()]).predict(x), model.predict(x), atol=1e-6)


def test_an_rbm_resumes_exactly_and_checks_its_input(tmp_path):
    def run(data=BITS, **options):
        model = Machine(chains=5, momentum=0.5)
        history = Trainer(model, Dataset(data), batch_size=200, progress=False, **options).run()
        return dict(history), model.rbm.W.get_value().tolist()

    run(max_steps=4, checkpoint=tmp_path)
    assert run(epochs=3, checkpoint=tmp_path) == run(epochs=3)
    with pytest.raises(ValueError, match="needs inputs from 0 to 1"):
        run(BITS * 255, epochs=1)
