import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.graph import Apply, Op

from framework import Dataset, Layer, Model, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy
from framework.onnx.forms.scalars import FUNCTIONS

RNG = np.random.default_rng(0)
Failure = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def shapes(path):
    graph = onnx.load(path).graph
    sides = (graph.input, graph.output)
    return [
        {v.name: [d.dim_param or d.dim_value for d in v.type.tensor_type.shape.dim] for v in side} for side in sides
    ]


def serve(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


class Tagger(Model):
    def __init__(self):
        super().__init__()
        self.embed, self.attend = L.Embedding(9, 4), L.MultiHeadAttention(2, causal=True)
        self.recur, self.out = L.GRU(3, reverse=True, return_sequences=True), L.Dense(2)

    def forward(self, words, mask, extra, scale=1):
        steps = self.recur(self.attend(self.embed(words), mask), mask)
        return {"tags": steps * scale, "extra": self.out(extra)}


def test_names_free_axes_and_bad_tokens(path):
    def batch(rows, length):
        mask = (np.arange(length) < RNG.integers(1, length + 1, (rows, 1))).astype("float32")
        return {"words": RNG.integers(9, size=(rows, length)), "mask": mask, "extra": np.ones((rows, 5), "float32")}

    model = Tagger().build(batch(2, 5))
    summary = model.summary()
    model.export_onnx(path, scale=3)
    inputs, outputs = shapes(path)
    assert inputs == {"words": ["batch", "words_length"], "mask": ["batch", "words_length"], "extra": ["batch", 5]}
    assert list(outputs) == ["tags", "output_extra"] and outputs["output_extra"] == ["batch", 2]
    assert model.summary() == summary
    other = batch(1, 13)
    np.testing.assert_allclose(serve(path, **other)[0], model.predict(other, scale=3)["tags"], atol=1e-5)
    with pytest.raises(Failure, match="negative, too large or not whole"):
        serve(path, **other | {"words": -other["words"]})
    with pytest.raises(Failure, match="'words' and 'mask' differ in the size of axis 1"):
        serve(path, **other | {"mask": other["mask"][:, :1]})
    with pytest.raises(Failure, match="'words' and 'extra' differ in the size of axis 0"):
        serve(path, **batch(3, 4) | {"extra": other["extra"]})


class Positions(Layer):
    def build(self, x):
        self.table = self.add_param((6, 2))

    def forward(self, x):
        return x + self.table[: x.shape[1]]


@pytest.mark.parametrize(
    ("layers", "length"),
    [
        ([Positions()], "x_length"),
        ([L.Flatten(), L.Dense(1)], 6),
        ([L.Lambda(lambda x: sum(x[:, step] for step in range(x.type.shape[1])))], 6),
        ([L.Lambda(lambda x: x[:, -1] / (x.type.shape[1] or x.shape[1]))], "x_length"),
        ([L.Lambda(lambda x: x[:, :500] if (x.type.shape[1] or 0) > 500 else x)], 6),
        ([L.Lambda(lambda x: x * (2 if (x.type.shape[1] or 0) % 2 else 3))], 6),
        ([L.PositionEmbedding(50), L.Lambda(lambda x: -x if (x.type.shape[1] or 0) > 40 else x)], 6),
    ],
)
def test_the_sequence_axis_is_free_only_where_the_model_allows(layers, length, path):
    Sequential(layers).export_onnx(path, RNG.normal(size=(1, 6, 2)))
    assert shapes(path)[0] == {"x": ["batch", length, 2]}


def test_windows_between_two_transposes_survive_the_runtimes_optimiser(path):
    x = np.random.default_rng(0).normal(size=(2, 12, 3)).astype("float32")
    model = Sequential([L.ConvTranspose1D(1, 3, stride=2), L.AveragePool1D(3), L.Bidirectional(L.GRU(3))])
    model.export_onnx(path, x)
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, {"x": x})[0], model.predict(x), atol=1e-5)


def test_a_length_of_one_is_refused_if_the_model_treats_it_apart(path):
    Sequential([L.Lambda(lambda x: x.squeeze())]).export_onnx(path, np.ones((2, 6, 2)))
    assert serve(path, x=np.ones((2, 2, 2), "float32"))[0].shape == (2, 2, 2)
    with pytest.raises(Failure, match="Axis 1 of 'x' needs a size above 1"):
        serve(path, x=np.ones((2, 1, 2), "float32"))


def test_a_row_with_nan_gets_no_label(path):
    Sequential([L.Dense(2, W=np.eye(2))]).export_onnx(path, np.ones((1, 2)), labels=True)
    assert serve(path, x=np.array([[1, 2], [2, 1]], "float32"))[0].tolist() == [1, 0]
    with pytest.raises(Failure, match="no label: its output is NaN"):
        serve(path, x=np.array([[1, 2], [np.nan, 1]], "float32"))


def test_another_method_with_a_tuple_of_state_in_float64(path):
    class Stepper(Model):
        def __init__(self):
            super().__init__(dtype="float64")
            self.cell = L.LSTMCell(2)

        def step(self, x, state):
            return self.cell(x, state)

    model, (x, h, c) = Stepper(), RNG.normal(size=(3, 4, 2))
    model.export_onnx(path, x, (h, c), method="step")
    assert [list(side) for side in shapes(path)] == [
        ["x", "state_0", "state_1"],
        ["output_0", "output_1_0", "output_1_1"],
    ]
    expected = model.predict(x, (h, c), method="step")[1][1]
    np.testing.assert_allclose(serve(path, x=x, state_0=h, state_1=c)[2], expected, atol=1e-7, strict=True)


def test_any_op_may_work_on_weights_alone_and_a_tied_weight_is_kept_once(path):
    class Rotation(Layer):
        def build(self, x):
            self.W, self.V = self.add_param((3, 3)), self.add_param((3, 1000))

        def forward(self, x):
            return T.tanh(x @ T.linalg.qr(self.W)[0] @ self.V) @ self.V.T

    model, x = Sequential([Rotation()]), RNG.normal(size=(2, 3)).astype("float32")
    model.export_onnx(path, x)
    np.testing.assert_allclose(serve(path, x=x)[0], model.predict(x), atol=1e-5)
    assert path.stat().st_size < 2 * 3 * 1000 * 4


class Cube(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] ** 3


class Around(Layer):
    """Applies a function before a layer of its own, which must not be blamed."""

    def __init__(self, function):
        self.function, self.inner = function, L.Dense(2)

    def forward(self, x):
        return self.inner(self.function(self, x))


class Counting(Layer):
    def build(self, x):
        self.calls = self.add_state(())

    def forward(self, x):
        self.updates.append((self.calls, self.calls + 1))
        return x + self.calls


@pytest.mark.filterwarnings("ignore:.*Cube")
@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Around(lambda _, x: Cube()(x)), r"layers\.1 \(Around\) uses the Op Cube"),
        (Around(lambda _, x: T.gammaln(x)), r"layers\.1 \(Around\) uses the Op GammaLn"),
        (Around(lambda _, x: x @ T.linalg.inv(x.T @ x)), r"layers\.1 \(Around\) uses the Op (Solve|MatrixInverse)"),
        (Around(lambda own, x: x + own.rng.normal(x.shape)), r"layers\.1 \(Around\) uses the Op Noise.*self.training"),
        (
            Around(lambda _, x: T.random.normal(x, rng=pytensor.shared(RNG), return_next_rng=True)[1]),
            r"layers\.1 \(Around\) uses the Op NormalRV",
        ),
        (Counting(), r"changes layers\.1\.calls when it predicts"),
    ],
)
def test_what_has_no_form_is_named_and_leaves_the_folder_as_it_was(layer, message, path):
    path.write_text("earlier")
    with pytest.raises(NotImplementedError, match=message):
        Sequential([L.Dense(2), layer, L.Dense(1)]).export_onnx(path, np.ones((3, 2)))
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


def test_a_file_that_differs_from_predict_is_not_written(path, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "Tanh", lambda x: x.then("Tanh") + 3e-4)
    with pytest.raises(ValueError, match="where predict gives"):
        Sequential([L.Dense(2, "tanh")]).export_onnx(path, np.ones((1, 2)))
    assert not path.exists()


def test_a_model_that_is_not_ready(path):
    with pytest.raises(ValueError, match="Pass an example"):
        Sequential([L.Dense(2)]).export_onnx(path)
    with pytest.raises(RuntimeError, match="not fitted"):
        Sequential([L.Standardize()]).export_onnx(path, np.ones((1, 2)))
    with pytest.raises(ValueError, match="not trained on a table"):
        Sequential([L.Dense(2)]).export_onnx(path, raw_columns=True)


class Shop(Model):
    def __init__(self):
        super().__init__()
        self.scale, self.embed, self.out = L.Standardize(), L.Embedding(2, 2), L.Dense(2)

    def forward(self, x, shop):
        return self.out(self.scale(x)) + self.embed(shop)


def test_raw_columns_are_prepared_inside_the_file(path):
    frame = pd.DataFrame(
        {
            "size (m)": [1.5, None, 3.0, 4.0],
            "colour": ["red", "blå", None, "red"],
            "floor": pd.Categorical([1, 2, 2, 1]),
            "day": pd.to_datetime(["2024-01-01", "2024-03-01", None, "2024-02-01"]),
            "pair": [[1, 2], [3, 4], [5, 6], [7, 9]],
            "shop": ["a", "b", "a", "b"],
            "weights": [1.0, 2.0, 1.0, 1.0],
            "sold": ["no", "yes", "yes", "no"],
        }
    )
    data, model = Dataset.from_frame(frame, "sold", missing="flag", separate=["shop", "weights"]), Shop()
    Trainer(model, data, cost=cross_entropy, progress=False).setup()
    model.export_onnx(path, raw_columns=True, labels=True)
    columns = {
        "size (m)": np.array([np.nan, 2.0, 9.0]),
        "colour": np.array(["blå", "NA", "new"], object),
        "floor": np.array(["2.0", "1", "2"], object),
        "day": np.array([1706745600.0, np.nan, 1709294400.0]),
        "pair": np.array([[1.0, 1], [2, 2], [3, 3]]),
        "shop": np.array(["b", "a", "a"], object),
    }
    new = pd.DataFrame(columns | {"pair": list(columns["pair"]), "day": pd.to_datetime(columns["day"], unit="s")})
    expected = model.predict_labels(new), model.predict_proba(new)
    labels, probabilities = serve(path, **columns)
    assert labels.tolist() == expected[0].tolist()
    np.testing.assert_allclose(probabilities, expected[1], atol=1e-5)
    assert json.loads(onnx.load(path).metadata_props[0].value) == model.schema
    with pytest.raises(Failure, match="Column 'shop' has a gap, or a category that the training data lacked"):
        serve(path, **columns | {"shop": columns["colour"]})
    with pytest.raises(Failure, match=r"Column 'size \(m\)' has an infinity"):
        serve(path, **columns | {"size (m)": np.full(3, np.inf)})

    model.export_onnx(path, frame)
    assert shapes(path)[0] == {"x": ["batch", 11], "shop": ["batch"]}
