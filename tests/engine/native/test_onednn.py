import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import cross_entropy
from framework.engine.native import library
from framework.engine.ops.windowed.convolution import convolve
from framework.engine.ops.windowed.pooling import max_pool
from framework.engine.run.function import function
from framework.layers import Conv2D, Flatten, MaxPool2D
from framework.optimizers import Adam

pytestmark = pytest.mark.skipif(library.installed() is None, reason="needs framework[onednn]")


@pytest.fixture
def calls(monkeypatch):
    """The handlers that have been put into programs."""
    monkeypatch.delenv(library.SWITCH, raising=False)
    made, call = [], library.call
    monkeypatch.setattr(library, "call", lambda *args, **named: made.append(args[1]) or call(*args, **named))
    return made


def compiled(operation, arrays):
    """A function for the output and the gradient for each array."""
    inputs = [T.tensor(dtype=array.dtype.name, shape=array.shape) for array in arrays]
    y = operation(*inputs)
    weights = np.random.default_rng(0).normal(size=y.type.shape).astype(y.dtype)
    return function(inputs, [y, *T.grad(None, inputs, known_grads={y: T.constant(weights)})])


def assert_same_as_portable(monkeypatch, calls, operation, arrays, handlers):
    results = compiled(operation, arrays)(*arrays)
    monkeypatch.setenv(library.SWITCH, "0")
    for result, expected in zip(results, compiled(operation, arrays)(*arrays), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5 * np.abs(expected).max())
    assert sorted(calls) == handlers


def random_windows(rng, largest_dilation):
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel, stride, dilation = (rng.integers(1, most + 1, rank) for most in (6 - rank, 3, largest_dilation))
    spans = (kernel - 1) * dilation + 1
    padding = rng.integers(0, spans, (2, rank)).T
    sizes = np.maximum(spans - padding.sum(1), 1) + rng.integers(0, 30 // rank**2 + 4, rank)
    return sizes.tolist(), kernel.tolist(), dilation.tolist(), {"stride": stride.tolist(), "padding": padding.tolist()}


@pytest.mark.parametrize("seed", range(24))
def test_convolution_agrees_with_the_portable_path(monkeypatch, calls, seed):
    rng = np.random.default_rng(seed)
    sizes, kernel, dilation, options = random_windows(rng, 1 + seed % 2)
    groups = int(rng.choice([1, 1, 1, 2, 8]))
    inputs, filters = rng.choice([1, 3, 8, 16, 35] if groups == 1 else [1, 8], 2)
    shapes = (rng.integers(1, 10), *sizes, inputs * groups), (*kernel, inputs, filters * groups)
    arrays = [rng.normal(size=shape).astype("float32") for shape in shapes]

    def operation(x, kernel):
        return convolve(x, kernel, dilation=dilation, groups=groups, **options)

    assert_same_as_portable(monkeypatch, calls, operation, arrays, ["input_gradient", "kernel_gradient", "output"])


@pytest.mark.parametrize("seed", range(12))
def test_gradients_that_are_mostly_zeros_agree_with_the_portable_path(monkeypatch, calls, seed):
    rng = np.random.default_rng(seed)
    sizes, size, dilation, options = random_windows(rng, 1 + seed % 2)
    channels = 8 * (16 // math.prod(size) + rng.integers(1, 4))
    x, kernel = T.tensor(dtype="float32", shape=(None, *sizes, channels)), (*size, channels, rng.integers(1, 20))
    kernel = T.tensor(dtype="float32", shape=kernel)
    y = convolve(x, kernel, dilation=dilation, **options)
    rows = (2 + 300 // math.prod(y.type.shape[1:-1])) * os.cpu_count() + 1
    inputs = [x, kernel, y.type()]
    arrays = [rng.normal(size=[n or rows for n in each.type.shape]).astype("float32") for each in inputs]
    arrays[2][rng.random(arrays[2].shape) > 0.1] = arrays[2][0] = 0
    gradients = T.grad(None, [x, kernel], known_grads={y: inputs[2]})

    # The dense kernels would multiply this row by its zeros, and give NaN.
    poisoned = np.concatenate([np.full_like(arrays[0][:1], np.inf), arrays[0][1:]])
    results = function(inputs, gradients)(poisoned, *arrays[1:])
    monkeypatch.setenv(library.SWITCH, "0")
    for result, expected in zip(results, function(inputs, gradients)(*arrays), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5 * np.abs(expected).max())
    assert {"input_gradient", "kernel_gradient"} <= set(calls)


def test_a_batch_that_is_cut_into_uneven_parts(monkeypatch, calls):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in [(37, 14, 14, 32), (3, 3, 32, 64)]]
    assert_same_as_portable(monkeypatch, calls, convolve, arrays, ["input_gradient", "kernel_gradient", "output"])


@pytest.mark.parametrize("seed", range(10))
def test_max_pooling_agrees_with_the_portable_path(monkeypatch, calls, seed):
    rng = np.random.default_rng(seed)
    sizes, size, _, options = random_windows(rng, 1)
    # Few values, so that there are ties.
    x = rng.integers(-5, 0, (rng.integers(1, 80), *sizes, rng.integers(8, 40))).astype("float32")

    def operation(x):
        return max_pool(x, size, partial=seed % 2 == 1, **options)

    assert_same_as_portable(monkeypatch, calls, operation, [x], ["maximum", "to_maxima"])


def test_max_pooling_does_not_hide_nan(calls):
    x = np.zeros((2, 2, 9), "float32")
    x[0, 0] = x[1, 1] = np.nan
    assert np.isnan(compiled(lambda x: max_pool(x, 2), [x])(x)[0]).all()
    assert calls


@pytest.mark.parametrize(("dtype", "rank", "padding"), [("float64", 1, 0), ("float32", 4, 0), ("float32", 1, 2)])
def test_other_cases_take_the_portable_path(calls, dtype, rank, padding):
    arrays = [np.ones((1, *[2] * rank, 1), dtype), np.ones((*[2] * rank, 1, 1), dtype)]
    assert compiled(lambda x, kernel: convolve(x, kernel, padding=padding), arrays)(*arrays)[0].max() == 2**rank
    assert not calls


@pytest.mark.parametrize("channels", [16, 64], ids=["dense", "sparse"])
def test_results_repeat_bit_for_bit_whichever_threads_do_the_work(calls, channels):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in [(33, 10, 10, channels), (3, 3, channels, 24)]]
    functions = [compiled(lambda x, kernel: max_pool(convolve(x, kernel), 2), arrays) for _ in range(3)]

    def repeat(f):
        return {b"".join(result.tobytes() for result in f(*arrays)) for _ in range(20)}

    with ThreadPoolExecutor(3) as pool:
        assert len(set.union(*pool.map(repeat, functions))) == 1
    assert "kernel_gradient" in calls


@pytest.mark.filterwarnings("ignore:.*max_steps was 2")
def test_a_resumed_run_is_exact(calls, tmp_path):
    rng = np.random.default_rng(0)
    data = Dataset(rng.normal(size=(96, 10, 10, 16)).astype("float32"), rng.integers(3, size=96))

    def train(steps, checkpoint):
        model = Sequential([Conv2D(16, 3, "relu"), MaxPool2D(2), Conv2D(3, 4), Flatten()])
        options = {"batch_size": 32, "max_steps": steps, "checkpoint": checkpoint, "progress": False}
        Trainer(model, data, cost=cross_entropy, optimizer=Adam(), **options).run()
        return [param.get_value().tobytes() for param in model.params]

    assert train(2, tmp_path) != train(5, tmp_path) == train(5, None)
    assert set(calls) == {"output", "input_gradient", "kernel_gradient", "maximum", "to_maxima"}


def test_processes_that_start_together_compile_once(tmp_path):
    source, log = tmp_path / "answer.cc", tmp_path / "log"
    source.write_text('extern "C" __attribute__((visibility("default"))) int answer() { return 42; }')
    compiler = f"""sh -c 'echo run >> {log}; sleep 1; exec {os.environ.get("CXX") or "g++"} "$@"' sh"""
    script = (
        "import ctypes, pathlib, sys; from framework.engine.native import library\n"
        "print(ctypes.CDLL(library.build(pathlib.Path(sys.argv[1]), *library.installed())).answer())"
    )
    settings = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "CXX": compiler}

    def start(_):
        return subprocess.check_output([sys.executable, "-c", script, source], env=settings, text=True)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(start, range(2))) == ["42\n", "42\n"]
    assert log.read_text() == "run\n"


def test_without_a_compiler_it_warns_and_takes_the_portable_path(monkeypatch, calls, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    arrays = [np.ones((1, 3, 1), "float32"), np.ones((3, 1, 1), "float32")]
    with pytest.warns(RuntimeWarning, match=r"could not be built.*g\+\+"):
        assert compiled(convolve, arrays)(*arrays)[0].item() == 3
    assert not calls


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv(library.SWITCH, "off")
    arrays = [np.ones((1, 3, 1), "float32"), np.ones((3, 1, 1), "float32")]
    with pytest.raises(ValueError, match="FRAMEWORK_ONEDNN must be 0"):
        compiled(convolve, arrays)(*arrays)
