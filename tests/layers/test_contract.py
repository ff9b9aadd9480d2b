"""What every exported layer must do. A new layer needs a line in CASES."""

import copy
import inspect
import pickle
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import pytensor
import pytensor.tensor as T
import pytest

from framework import Layer, Model, function
from framework import layers as L
from framework.engine.graph.rows import stay_apart

ROW, STEPS, IMAGE = (4,), (5, 4), (6, 5, 4)


class Case(NamedTuple):
    layer: Layer
    given: tuple
    output: tuple
    tokens: bool = False


CASES = [
    Case(L.Activation("gelu"), ROW, ROW),
    Case(L.Dense(3, "tanh"), STEPS, (5, 3)),
    Case(L.Maxout(3, 2), ROW, (3,)),
    Case(L.PReLU(), IMAGE, IMAGE),
    Case(L.Highway("tanh"), ROW, ROW),
    Case(L.GatedMLP(3, bias=True), STEPS, STEPS),
    Case(L.Dropout(0.3), STEPS, STEPS),
    Case(L.GaussianNoise(0.1), ROW, ROW),
    Case(L.BatchNorm("tanh"), IMAGE, IMAGE),
    Case(L.LayerNorm(), STEPS, STEPS),
    Case(L.GroupNorm(2), IMAGE, IMAGE),
    Case(L.RMSNorm(), STEPS, STEPS),
    Case(L.Conv3D(2, 2, "tanh", stride=(1, 2, 1)), (3, *IMAGE), (2, 3, 4, 2)),
    Case(L.MaxPool3D(2), (3, *IMAGE), (1, 3, 2, 4)),
    Case(L.AveragePool3D(2, padding="same"), (3, *IMAGE), (2, 3, 3, 4)),
    Case(L.RBM(3, visible="gaussian", chains=2, momentum=0.5), ROW, (3,)),
    Case(L.Flatten(), IMAGE, (120,)),
    Case(L.Reshape((-1, 2)), STEPS, (10, 2)),
    Case(L.Lambda(L.activations.softplus), ROW, ROW),
    Case(L.Residual([L.Dense(2), L.Dropout(), L.Dense(4)]), ROW, ROW),
    Case(L.Parallel([L.Dense(2), [L.BatchNorm()]]), ROW, (6,)),
    Case(L.Conv1D(3, 2, padding="causal", dilation=2), STEPS, (5, 3)),
    Case(L.Conv2D(2, 3, "tanh", stride=2, padding="same", groups=2), IMAGE, (3, 3, 2)),
    Case(L.ConvTranspose1D(3, 3, stride=2), STEPS, (11, 3)),
    Case(L.ConvTranspose2D(3, 3, stride=2, padding="same"), IMAGE, (12, 10, 3)),
    Case(L.MultiscaleConv2D(3, 3), IMAGE, (6, 5, 3)),
    Case(L.MaxPool1D(3, stride=1), STEPS, (3, 4)),
    Case(L.MaxPool2D(2), IMAGE, (3, 2, 4)),
    Case(L.AveragePool1D(2), STEPS, (2, 4)),
    Case(L.AveragePool2D(3, stride=2, padding="same"), IMAGE, (3, 3, 4)),
    Case(L.GlobalAveragePool(), IMAGE, ROW),
    Case(L.GlobalMaxPool(), STEPS, ROW),
    Case(L.Upsample1D(2, mode="linear"), STEPS, (10, 4)),
    Case(L.Upsample2D(2), IMAGE, (12, 10, 4)),
    Case(L.SubpixelUpsample2D(2), IMAGE, (12, 10, 1)),
    Case(L.Embedding(7, 3), (5,), (5, 3), tokens=True),
    Case(L.PositionEmbedding(6), STEPS, STEPS),
    Case(L.MultiHeadAttention(2, causal=True, dropout=0.2), STEPS, STEPS),
    Case(L.RotaryPositions(slowing=[1, 2], gain=1.5), STEPS, STEPS),
    Case(L.MultiHeadAttention(4, 2, key_heads=2, rotary=L.RotaryPositions(), key_norm=L.RMSNorm()), STEPS, STEPS),
    Case(L.RNN(3, return_sequences=True), STEPS, (5, 3)),
    Case(L.GRU(3, reverse=True), STEPS, (3,)),
    Case(L.LSTM(3), STEPS, (3,)),
    Case(L.Recurrent(L.GRUCell(2), return_sequences=True), STEPS, (5, 2)),
    Case(L.Bidirectional(L.RNN(3)), STEPS, (6,)),
    Case(L.RNNCell(3), ROW, (3,)),
    Case(L.GRUCell(3), ROW, (3,)),
    Case(L.LSTMCell(3), ROW, (3,)),
    Case(L.Standardize(), IMAGE, IMAGE),
    Case(L.MinMax(), ROW, ROW),
    Case(L.RobustScale(), STEPS, STEPS),
    Case(L.PiecewiseLinear(3), ROW, (4, 3)),
    Case(L.MemberDense(3, 2, "tanh"), ROW, (2, 3)),
    Case(L.MemberDense(3, 5, shared=True), STEPS, (5, 3)),
    Case(L.ZCA(), STEPS, STEPS),
    Case(L.ScalePixels(), IMAGE, IMAGE),
    Case(L.NormalizeContrast(), IMAGE, IMAGE),
    Case(L.RandomFlip(), IMAGE, IMAGE),
    Case(L.RandomShift(1), IMAGE, IMAGE),
    Case(L.RandomCrop(3), IMAGE, (3, 3, 4)),
]
every_layer = pytest.mark.parametrize("case", CASES, ids=lambda case: type(case.layer).__name__)


class Host(Model):
    def __init__(self, case, seed=0, dtype="float32"):
        super().__init__(seed, dtype)
        self.layer = copy.deepcopy(case.layer)

    def forward(self, x):
        if not isinstance(self.layer, L.Cell):
            return self.layer(x)
        state = (T.sin(x[:, :3]),) * (2 if isinstance(self.layer, L.LSTMCell) else 1)
        return self.layer(x, state)[0]

    def twice(self, first, second):
        return self.forward(first), self.forward(second)


def example(case, dtype, rng):
    value = rng.integers(7, size=(3, *case.given)) if case.tokens else rng.normal(size=(3, *case.given)).astype(dtype)
    return pytensor.shared(value, name="x", shape=(None, *case.given))


def disturb(model, rng):
    """Move every variable off its initial value, where a zero or a one could hide a fault."""
    for variable in model.named_variables().values():
        value = variable.get_value()
        variable.set_value(value + rng.uniform(0, 0.3, value.shape).astype(value.dtype))


def test_every_exported_layer_has_a_case():
    exported = {item for item in map(vars(L).get, L.__all__) if isinstance(item, type) and issubclass(item, Layer)}
    assert exported - {type(case.layer) for case in CASES} == {Layer, L.Cell}


@every_layer
def test_shapes_dtype_copies_and_a_second_application(case, tmp_path):
    rng, model = np.random.default_rng(0), Host(case)
    x = example(case, "float32", rng)
    training = model.trace(x, training=True)
    params = model.named_params()
    disturb(model, rng)
    model.save(tmp_path / "model.safetensors")
    twins = [Host(case, seed=1).load(tmp_path / "model.safetensors"), copy.deepcopy(model)]
    twins.append(pickle.loads(pickle.dumps(model)))

    testing = model.trace(x, x[1:2], method="twice")
    assert model.named_params() == params
    assert not testing.updates
    for output in (training.output, testing.output[0]):
        assert (output.dtype, output.type.shape) == ("float32", (None, *case.output))
    assert {variable.dtype for variable in model.named_variables().values()} <= {"float32"}
    for twin in twins:
        assert twin.named_variables().keys() == model.named_variables().keys()
        assert not set(twin.named_variables().values()) & set(model.named_variables().values())

    whole, one_row, *copied = function([], [*testing.output, *(twin.trace(x).output for twin in twins)])()
    assert (whole.dtype, whole.shape) == ("float32", (3, *case.output))
    np.testing.assert_allclose(one_row, whole[1:2], rtol=1e-4, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(copied, [whole] * len(twins), rtol=1e-6, atol=1e-6)


@every_layer
def test_gradients_of_two_applications_match_finite_differences(case):
    rng, model = np.random.default_rng(0), Host(case, dtype="float64")
    x = example(case, "float64", rng)
    outputs = model.trace(x, x[:0:-1], method="twice", training=True).output
    assert {variable.dtype for variable in (*outputs, *model.params)} == {"float64"}
    disturb(model, rng)
    cost = (T.concatenate(outputs) * rng.normal(size=(5, *case.output))).sum()
    variables = model.named_params() | ({} if case.tokens else {"the input": x})
    # Without the updates, the noise is the same at every call.
    run = function([], [cost, *pytensor.grad(cost, list(variables.values()))])
    for (name, variable), grad in zip(variables.items(), run()[1:], strict=True):
        start, costs = variable.get_value(), []
        direction = rng.normal(size=start.shape)
        for step in (1e-6, -1e-6):
            variable.set_value(start + step * direction)
            costs.append(run()[0])
        variable.set_value(start)
        assert (grad * direction).sum() == pytest.approx((costs[0] - costs[1]) / 2e-6, rel=1e-5, abs=1e-7), name


@every_layer
def test_rows_are_known_to_stay_apart_in_testing(case):
    """So that predict needs only a few sizes of batch."""
    x = T.tensor(dtype="int64" if case.tokens else "float32", shape=(None, *case.given))
    assert stay_apart([x], [Host(case).trace(x).output])


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.layer.step_by_step or (case.layer.causal and len(case.output) > 1)],
    ids=lambda case: type(case.layer).__name__,
)
def test_what_a_layer_says_of_its_steps_is_true(case):
    """Masks and the generation cache take it at its word."""
    rng, model = np.random.default_rng(0), Host(case)
    given = case.given if len(case.given) > 1 or case.tokens else STEPS
    x = example(case._replace(given=given), "float32", rng)
    changed = T.set_subtensor(x[:, 2], (3 * x[:, 2] + 1) % 7)
    outputs = model.trace(x, changed, method="twice").output
    disturb(model, rng)
    before, after = function([], outputs)()
    assert not np.allclose(before[:, 2], after[:, 2])
    untouched = [0, 1, 3, 4] if model.layer.step_by_step else [0, 1]
    np.testing.assert_allclose(after[:, untouched], before[:, untouched], rtol=1e-5, atol=1e-6)


class MaskedHost(Host):
    def forward(self, x, mask):
        return self.layer(x, mask=mask)


@every_layer
def test_onnx_runtime_gives_what_predict_gives(case, tmp_path):
    """With a mask, for a sequence layer that takes one. The export's own check adds other sizes on the free axes."""
    is_masked = case.given == STEPS and "mask" in inspect.signature(case.layer.forward).parameters
    rng, model = np.random.default_rng(0), (MaskedHost if is_masked else Host)(case)
    inputs = {"x": example(case, "float32", rng).get_value()}
    if is_masked:
        inputs["mask"] = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0], [0, 0, 1, 1, 1]], "float32")
    disturb(model.build(inputs), rng)
    model.export_onnx(path := str(tmp_path / "model.onnx"), inputs)
    onnx.checker.check_model(path, full_check=True)
    (served,) = onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_allclose(served, model.predict(inputs), rtol=1e-4, atol=1e-4, equal_nan=False, strict=True)
