"""Laws 2 and 3 for ONNX files: a file computes and refuses what `predict` does, and in it a row is its own."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytensor
import pytensor.tensor as T
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from scipy.special import log_softmax

from framework import Dataset, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy
from framework.engine import conditionals
from framework.optimizers import SGD
from tests.effort import law

_errors = onnxruntime.capi.onnxruntime_pybind11_state
FAILURES = (_errors.Fail, _errors.InvalidArgument, _errors.RuntimeException)
seeds = st.integers(0, 2**32 - 1)


def exported(model, *example, **options):
    """A function that gives the file's first output, or None if the file refuses its inputs."""
    with tempfile.TemporaryDirectory() as folder:
        model.export_onnx(path := Path(folder) / "model.onnx", *example, **options)
        quiet = onnxruntime.SessionOptions()
        quiet.log_severity_level = 4
        session = onnxruntime.InferenceSession(path.read_bytes(), quiet)

    def serve(**inputs):
        try:
            return session.run(None, inputs)[0]
        except FAILURES:
            return None

    return serve


def predicted(model, **inputs):
    try:
        return model.predict(**inputs)
    except (ValueError, IndexError, TypeError, AssertionError):
        return None


def assert_same(served, expected):
    assert (served is None) == (expected is None), f"the file gives {served}, and predict {expected}"
    if expected is not None and expected.dtype.kind == "f":
        tolerance = 1e-3 if expected.dtype == "float32" else 1e-6
        np.testing.assert_allclose(served, expected, rtol=tolerance, atol=tolerance, strict=True)
    elif expected is not None:
        np.testing.assert_array_equal(served, expected, strict=True)


def running(step, x):
    by_time = x.swapaxes(0, 1)
    return pytensor.scan(step, by_time, by_time[0], return_updates=False).swapaxes(0, 1)


# From (batch, time, 2) to the like, with no rounding. So any of them may follow another, even a comparison.
EXACT = """
    x[:, ::-1]; x[:, -5::-2]; x[:, 2:]; x[:, :-3]; x[:, 3:-9:-1]; x[:, [0, 4, -2]]; x[:, T.arange(-2, 3)]; x[:, :30]
    x[:, 1::2].set(x[:, :1]); x[:, [1, 1, 0]].inc(x[:, :3]); T.concatenate([x, x[:, :1]], 1); T.roll(x, 2, 1)
    T.repeat(x, 2, 1); T.tile(x, (1, 2, 1)); T.diff(x, axis=1); x * x[..., ::-1]; x - x[:, -1:]; -x; abs(x); T.sign(x)
    x // x[..., ::-1]; x % x[..., ::-1]; T.maximum(x, x[..., ::-1]); T.minimum(x, x[:, :1]); T.where(x > x[:, :1], x, 1)
    T.clip(x, x[:, :1], x[:, -1:]); x.max(1, keepdims=True); x.min(1)[:, None] + x; x.sum(1, keepdims=True)
    x.cumsum(1); T.sort(x, 1); T.argsort(x, 1).astype(x.dtype); x.argmax(1)[:, None].astype(x.dtype); T.round(x)
    T.take_along_axis(x, x.argmin(1, keepdims=True), 1); x.astype('int8').astype(x.dtype); T.isnan(x).astype(x.dtype)
    (x > 0).any(1, keepdims=True).astype(x.dtype); running(T.maximum, x); running(T.add, x); x[:, : x.shape[1] // 2]
    ifelse(x.shape[1] > 7, x[:, ::-1], x); x.reshape((x.shape[0], -1, 2, 2))[:, :, 1]
    T.pad(x, [(0, 0), (1, 2), (0, 0)])
"""
ROUNDED = """
    x; T.log(T.erfc(x / 16)); T.log(T.sigmoid(x) + 1e-12); T.log(T.softplus(x / 2)); T.log1p(x); T.expm1(x / 8)
    T.special.softmax(x, axis=1); T.log(T.special.softmax(x, axis=-1)); T.logsumexp(x, axis=1); x.mean(1); x.std(1)
    T.arctan2(x[..., 0], x[..., 1]); T.arcsinh(x); T.erf(x); T.sqrt(x); 1 / (x + 0.25); T.einsum('btf,bsf->bts', x, x)
    (x / 8).prod(2); L.activations.gelu(x); L.activations.silu(x); L.activations.elu(x); T.linalg.norm(x, axis=2)
"""


def expressions(text):
    return st.sampled_from([case.strip() for line in text.strip().splitlines() for case in line.split(";")])


def awkward(rng, dtype, shape):
    """Small whole numbers and halves, with some of the dtype's extremes among them."""
    if np.dtype(dtype).kind == "f":
        plain, extremes = rng.integers(-12, 13, shape) / 2, [np.nan, np.inf, -np.inf, -20, 70]
    else:
        limits = np.iinfo(dtype)
        plain = rng.integers(max(limits.min, -6), 7, shape)
        extremes = [limits.min, limits.max, limits.max // 2 + 6, limits.max // 1024 + 2]
    return np.where(rng.random(shape) < 0.08, rng.choice(np.array(extremes, dtype), shape), plain.astype(dtype))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@law(6)
@given(
    steps=st.lists(expressions(EXACT), min_size=1, max_size=4),
    last=expressions(ROUNDED),
    dtype=st.sampled_from(["float32", "float32", "float64", "int64", "uint64", "int32"]),
    lengths=st.lists(st.sampled_from([1, 2, 3, 5, 8, 41]), min_size=2, max_size=2, unique=True),
    seed=seeds,
)
def test_a_file_computes_and_refuses_what_predict_does(steps, last, dtype, lengths, seed):
    def forward(x):
        for step in [*steps, last] if dtype.startswith("float") else steps:
            x = eval(step, {"x": x, "T": T, "L": L, "running": running, "ifelse": conditionals.ifelse})
        return x

    rng = np.random.default_rng(seed)
    model = Sequential([L.Lambda(forward)], dtype="float64" if dtype == "float64" else "float32")
    example = rng.integers(1, 5, (2, 12, 2)).astype(dtype)
    if predicted(model, x=example) is None:
        reject()
    serve = exported(model, example)
    for length in [12, *lengths]:
        x = awkward(rng, dtype, (4, length, 2))
        expected = predicted(model, x=x)
        assert_same(serve(x=x), expected)
        if expected is not None:
            assert_same(serve(x=x[2:3]), expected[2:3])


sizes = st.integers(1, 4)
flags = st.booleans()
activations = st.sampled_from([None, "relu", "tanh", "gelu", "sigmoid"])
paddings = st.sampled_from(["valid", "half", "causal", "full"])
OVER_STEPS = st.one_of(
    st.builds(L.Dense, sizes, activations),
    st.builds(L.Conv1D, sizes, sizes, activations, stride=sizes, padding=paddings, dilation=st.integers(1, 2)),
    st.builds(L.Conv1D, sizes, sizes, padding=st.just("same")),
    st.builds(L.ConvTranspose1D, sizes, sizes, stride=st.integers(1, 3)),
    st.builds(L.MaxPool1D, sizes, stride=sizes, partial=flags),
    st.builds(L.AveragePool1D, st.just(3), padding=st.integers(0, 2), partial=flags, count_padding=flags),
    st.builds(L.Upsample1D, st.just(2), mode=st.sampled_from(["nearest", "linear"])),
    st.builds(L.MultiHeadAttention, st.just(2), head_size=sizes, causal=flags),
    st.builds(L.PositionEmbedding, st.just(40)),
    *(st.builds(kind, sizes, reverse=flags, return_sequences=st.just(True)) for kind in (L.RNN, L.GRU, L.LSTM)),
    st.builds(L.BatchNorm),
    st.builds(L.RMSNorm),
    st.builds(L.Dropout, st.just(0.3)),
)
SUMMARIES = st.one_of(
    st.builds(L.GlobalMaxPool),
    st.builds(L.GlobalAveragePool),
    st.builds(L.Bidirectional, st.builds(L.GRU, sizes)),
)


@law(4)
@given(
    layers=st.lists(OVER_STEPS, min_size=1, max_size=3),
    summary=SUMMARIES,
    dtype=st.sampled_from(["float32", "float32", "float64"]),
    is_masked=flags,
    length=st.sampled_from([1, 2, 5, 19, 50]),
    seed=seeds,
)
def test_a_file_gives_the_figure_that_was_scored_and_each_row_is_its_own(
    layers, summary, dtype, is_masked, length, seed
):
    rng = np.random.default_rng(seed)

    def sequences(rows, length):
        x = rng.normal(size=(rows, length, 3)).astype(dtype)
        mask = np.arange(length) < rng.integers((length + 1) // 2, length + 1, (rows, 1))
        return {"x": x, "mask": mask.astype(dtype)} if is_masked else {"x": x}

    model = Sequential([*layers, summary, L.Dense(3)], seed=0, dtype=dtype)
    inputs, y = sequences(8, 12), rng.integers(3, size=8)
    if predicted(model, **inputs) is None:
        reject()
    data = Dataset(inputs | {"y": y})
    trainer = Trainer(model, data, valid=data, cost=cross_entropy, optimizer=SGD(0.1), epochs=2, progress=False)
    scored = trainer.run()["valid_cost"][-1]
    serve = exported(model)
    assert -log_softmax(serve(**inputs), axis=1)[np.arange(8), y].mean() == pytest.approx(scored, rel=1e-3)

    other = sequences(8, length)
    other["x"][0, 0, 0] = np.nan
    if is_masked:
        other["x"][other["mask"] == 0] = 1e4
    expected = predicted(model, **other)
    assert_same(serve(**other), expected)
    if expected is not None:
        steps = int(other["mask"][1].sum()) if is_masked else length
        alone = serve(**{name: array[1:2, :steps] for name, array in other.items()})
        if alone is not None:  # without its padding, a row may be shorter than a window
            assert_same(alone, expected[1:2])
