"""What a GPU is given. Programs are lowered for CUDA, which needs none, and its forms of the maths run on the CPU."""

import re
from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytensor.tensor as T
import pytest
from jax._src.cudnn import fused_attention_stablehlo
from pytensor.tensor.special import softmax

from framework import Dataset, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy
from framework.engine import backend
from framework.engine.graph.graph import Graph
from framework.engine.graph.rewrites.order import before_grad
from framework.engine.graph.tracing import Trace
from framework.engine.ops.fused import attention_cudnn
from framework.engine.programs.key import Computation, Key

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Trace, "platform", "gpu")
    monkeypatch.setattr(attention_cudnn, "_is_ampere_or_later", lambda: True)
    monkeypatch.setattr(fused_attention_stablehlo, "cuda_versions", SimpleNamespace(cudnn_get_version=lambda: 91200))


def step_for_cuda(monkeypatch, layers, x, precision):
    """The text of a Trainer's program."""

    class Lowered(Exception):
        pass

    def lower(traced, lower=jax.stages.Traced.lower):
        raise Lowered(lower(traced, lowering_platforms=("cuda",)).as_text())

    trainer = Trainer(Sequential(layers), Dataset(x, np.arange(len(x)) % 3), cost=cross_entropy, precision=precision)
    trainer.setup()
    monkeypatch.setattr(jax.stages.Traced, "lower", lower)
    with pytest.raises(Lowered) as caught:
        trainer.training(x, np.arange(len(x)) % 3)
    return str(caught.value)


def lines(text, operation):
    return [line for line in text.splitlines() if f"stablehlo.{operation}" in line]


@pytest.mark.parametrize(("precision", "operand"), [(None, "f32"), ("bfloat16", "bf16")])
def test_convolution_and_pooling_are_xlas_own(monkeypatch, precision, operand):
    stages = [L.Conv2D(16, 3), L.BatchNorm("relu"), L.MaxPool2D(3, stride=2), L.Conv2D(16, 3, groups=16, padding=1)]
    layers = [*stages, L.AveragePool2D(2), L.ConvTranspose2D(8, 2, stride=2), L.Flatten(), L.Dense(3)]
    text = step_for_cuda(monkeypatch, layers, RNG.random((4, 12, 12, 3), "float32"), precision)
    convolutions = lines(text, "convolution")
    assert len(convolutions) == 3 * 3 - 1  # the data has no gradient
    assert all(re.search(rf": \(tensor<[\dx]+{operand}>, tensor<[\dx]+{operand}>\)", line) for line in convolutions)
    assert len(lines(text, "dot_general")) == 3 and lines(text, "select_and_scatter")
    assert not lines(text, "custom_call")


@pytest.mark.parametrize("precision", [None, "bfloat16"])
def test_attention_in_bfloat16_goes_to_cudnn_and_nothing_to_a_cpu_kernel(monkeypatch, precision):
    attending = [L.LayerNorm(), L.MultiHeadAttention(2, causal=True), L.Dense(16, "gelu")]
    layers = [L.Embedding(9, 16), *attending, L.LSTM(8), L.Dense(3)]
    text = step_for_cuda(monkeypatch, layers, RNG.integers(9, size=(4, 6)), precision)
    targets = set(re.findall(r'custom_call @"?([\w$]+)', text))
    fused = {"__cudnn$fmhaScaleBiasSoftmax", "__cudnn$fmhaScaleBiasSoftmaxBackward"}
    assert targets - {"CustomSPMDPartitioning"} == (fused if precision else set()), targets


@jax.enable_x64(True)  # as when a program is traced
def test_what_cudnn_is_asked_for_is_the_attention_that_was_written(monkeypatch):
    asked, attend = [], partial(jax.nn.dot_product_attention, implementation="xla")
    monkeypatch.setattr(
        jax.nn, "dot_product_attention", lambda *xs, scale, **_: asked.append(1) or attend(*xs, scale=scale)
    )
    visible = RNG.random((2, 1, 4, 6)) < 0.6
    visible[0, 0, 1] = False
    arrays = [RNG.normal(size=(2, 3, length, 8)).astype("float32") for length in (4, 6, 6)]
    q, k, v = inputs = [T.tensor(dtype="float32", shape=x.shape) for x in arrays]
    scores = T.switch(visible, q @ k.mT / 4 + RNG.random((4, 6), "float32"), np.float32(-1e9))
    (y,) = before_grad([softmax(scores, axis=-1) @ v])
    graph = Graph(inputs, [y, *T.grad(T.sin(y).sum(), inputs)])
    exact, fused = (
        graph.trace(Trace(is_bfloat16=low), list(map(jax.numpy.asarray, arrays)))[0] for low in (False, True)
    )
    assert len(asked) == 2
    for result, reference in zip(fused, exact, strict=True):
        np.testing.assert_allclose(result, reference, atol=0.03)


@pytest.mark.parametrize(("setting", "asked"), [("", True), ("0", False)])
def test_a_gpu_is_asked_to_be_deterministic(monkeypatch, setting, asked):
    lowered = jax.jit(lambda x: 2 * x).lower(1.0)
    monkeypatch.setattr(backend, "platform", lambda: "gpu")
    monkeypatch.setenv("FRAMEWORK_DETERMINISTIC", setting)
    options = dict(Key.of(Computation(), [], None).options)
    lowered.compile(options)  # XLA refuses an option that it does not know
    assert options == ({"xla_gpu_deterministic_ops": True} if asked else {})
