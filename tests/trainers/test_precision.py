"""`precision="bfloat16"` rounds the operands of the layers' products, and nothing else."""

import ml_dtypes
import numpy as np
import pytensor.tensor as T
import pytest
from scipy.signal import correlate

from framework import Dataset, Layer, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy, mse
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.fused import attention_cudnn
from framework.optimizers import LBFGS, SGD, Optimizer
from tests.engine.native import paths

RNG = np.random.default_rng(0)
X, W, Y = (RNG.normal(size=shape).astype("float32") for shape in [(6, 5), (5, 4), (6, 4)])


@pytest.fixture(autouse=True)
def as_on_a_gpu(request, monkeypatch):
    """Where every product gains from bfloat16, and XLA computes them all."""
    if "on_a_cpu" not in request.node.name:
        monkeypatch.setattr(Trace, "platform", "gpu")
        monkeypatch.setattr(attention_cudnn, "_is_ampere_or_later", lambda: False)


def rounded(x):
    return np.asarray(x, "float32").astype(ml_dtypes.bfloat16).astype("float64")


class Own(Layer):
    def build(self, x):
        self.W = self.add_param(W.shape, W)

    def forward(self, x):
        return T.dot(x, self.W)


def one_step(layer, x, y, cost=mse, optimizer=None):
    model = Sequential([layer])
    trainer = Trainer(model, Dataset(x, y), cost=cost, optimizer=optimizer or SGD(1.0), precision="bfloat16")
    return trainer.training(x, y)["cost"], layer.W.get_value(), trainer


def test_a_users_product_and_its_gradient_have_rounded_operands_and_exact_sums():
    cost, weights, trainer = one_step(Own(), X, Y)
    error = rounded(X) @ rounded(W) - Y
    assert cost == pytest.approx(np.mean(error**2), rel=1e-6) and cost != pytest.approx(np.mean((X @ W - Y) ** 2), 1e-5)
    np.testing.assert_allclose(weights, W - rounded(X).T @ rounded(2 * error / error.size), atol=1e-6)
    assert weights.dtype == "float32"
    assert trainer.testing(X, Y)["cost"] == pytest.approx(np.mean((X @ weights - Y) ** 2), rel=1e-6)


@paths.needs_kernels
@pytest.mark.parametrize("is_faster", [False, True])
def test_on_a_cpu_large_products_are_rounded_where_that_is_faster(monkeypatch, is_faster):
    x, weights = paths.normal(0, (200, 150), (150, 170))
    monkeypatch.setattr(library, "has_fast_bfloat16", lambda: is_faster)
    with paths.on(paths.BUILDS[-1]):  # which emulates the instruction
        cost, _, _ = one_step(L.Dense(170, W=weights), x, x @ weights)
    error = rounded(x) @ rounded(weights) - x @ weights
    assert cost == pytest.approx(np.mean(error**2) if is_faster else 0, rel=1e-3, abs=1e-9)


def test_a_convolution_too():
    x, kernel = RNG.normal(size=(1, 9, 1)).astype("float32"), RNG.normal(size=(3, 1, 1)).astype("float32")
    cost, weights, _ = one_step(L.Conv1D(1, 3, bias=False, W=kernel), x, np.zeros((1, 7, 1)))
    output = correlate(rounded(x).ravel(), rounded(kernel).ravel(), "valid")
    assert cost == pytest.approx(np.mean(output**2), rel=1e-6)
    gradient = correlate(rounded(x).ravel(), rounded(2 * output / 7), "valid")
    np.testing.assert_allclose(weights.ravel(), kernel.ravel() - gradient, atol=1e-6)


def test_the_products_of_the_cost_and_of_the_optimizer_are_not_rounded():
    mixing = RNG.normal(size=(4, 4)).astype("float32")

    class Preconditioned(Optimizer):
        def rule(self, param, grad, state, rate, step):
            return -rate * grad @ mixing, {}

    cost, _, _ = one_step(Own(), X, Y, cost=lambda y, y_pred: T.square((y_pred - y) @ mixing).mean())
    error = rounded(X) @ rounded(W) - Y
    assert cost == pytest.approx(np.mean((error @ mixing) ** 2), rel=1e-6)
    _, weights, _ = one_step(Own(), X, Y, optimizer=Preconditioned(1.0))
    np.testing.assert_allclose(weights, W - rounded(X).T @ rounded(2 * error / error.size) @ mixing, atol=1e-5)


class Turning(L.Cell):
    def forward(self, x, state):
        h = T.dot(state[0] + x, TURN)
        return h, (h,)


TURN = RNG.normal(size=(4, 4)).astype("float32")


@pytest.mark.parametrize(
    ("layer", "exact"),
    [
        (lambda: L.Lambda(lambda h: h @ TURN), lambda h: h @ TURN),
        (lambda: L.Lambda(lambda h: h @ h.T @ h), lambda h: h @ h.T @ h),
        (lambda: L.recomputed(L.Residual(L.Lambda(lambda h: T.einsum("ij,jk", h, TURN)))), lambda h: h + h @ TURN),
        (lambda: Sequential([L.Reshape((1, 4)), L.Recurrent(Turning(4))]), lambda h: h @ TURN),
    ],
)
def test_a_layers_product_without_a_weight_is_not_rounded(layer, exact):
    trainer = Trainer(Sequential([Own(), layer()]), Dataset(X, Y), cost=mse, precision="bfloat16")
    expected = np.mean((exact(rounded(X) @ rounded(W)) - Y) ** 2)
    assert trainer.training(X, Y)["cost"] == pytest.approx(expected, rel=1e-5)


def sequence_trainer(epochs, **options):
    model = Sequential([L.Conv1D(8, 2), L.BatchNorm(), L.MultiHeadAttention(2), L.GRU(8), L.Dropout(0.1), L.Dense(2)])
    x = np.random.default_rng(0).normal(size=(32, 6, 3))
    data = Dataset(x, x.mean(axis=(1, 2)) > 0)
    return Trainer(model, data, cost=cross_entropy, batch_size=8, epochs=epochs, progress=False, **options)


def test_a_run_stays_near_float32_resumes_exactly_and_tells_of_another_precision(tmp_path, capsys):
    exact, whole = (sequence_trainer(4, precision=name).run()["train_cost"] for name in ("float32", "bfloat16"))
    assert whole == pytest.approx(exact, rel=0.02) and whole != pytest.approx(exact, rel=1e-6)
    sequence_trainer(2, precision="bfloat16", checkpoint=tmp_path).run()
    assert sequence_trainer(4, precision="bfloat16", checkpoint=tmp_path).run()["train_cost"] == whole
    sequence_trainer(5, checkpoint=tmp_path).run()
    assert "precision was 'bfloat16' and is now None" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("dtype", "options", "words"),
    [
        ("float32", {"precision": "float16"}, "'bfloat16', 'float32' or None"),
        ("float64", {"precision": "bfloat16"}, "this one is float64"),
        ("float32", {"precision": "bfloat16", "optimizer": LBFGS()}, "line search"),
    ],
)
def test_what_cannot_work_is_refused(dtype, options, words):
    with pytest.raises(ValueError, match=words):
        Trainer(Sequential([Own()], dtype=dtype), Dataset(X, Y), cost=mse, **options)
