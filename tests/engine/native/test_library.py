import ctypes
import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework import layers as L
from framework.costs import cross_entropy
from framework.engine.native import library
from framework.engine.ops.windowed.convolution import convolve
from framework.engine.ops.windowed.pooling import max_pool
from tests.effort import if_thorough
from tests.engine.native import paths
from tests.engine.native.paths import gradients_at, normal

pytestmark = pytest.mark.optimised
installed_build = pytest.mark.skipif(paths.IS_SANITIZED, reason="tests how the installed build is found")

ONES = [np.ones((1, 3, 1), "float32"), np.ones((3, 1, 1), "float32")]


@paths.needs_kernels
def test_results_repeat_bit_for_bit_whichever_threads_do_the_work():
    arrays = normal(0, (33, 10, 10, 64), (3, 3, 64, 24))

    def repeat(f):
        return {b"".join(result.tobytes() for result in f()) for _ in range(20)}

    with paths.on(paths.BUILDS[0]) as used, ThreadPoolExecutor(3) as pool:
        functions = [gradients_at(lambda x, kernel: max_pool(convolve(x, kernel), 2), arrays) for _ in range(3)]
        assert len(set.union(*pool.map(repeat, functions))) == 1
    assert "contract" in used


@pytest.mark.filterwarnings("ignore:.*max_steps was 2")
@pytest.mark.parametrize("build", [*paths.BUILDS[:1], *if_thorough(None)])
def test_a_resumed_run_is_exact_on_either_path(build, tmp_path):
    rng = np.random.default_rng(0)
    data = Dataset(rng.integers(30, size=(96, 18)), rng.integers(3, size=96))

    def train(steps, checkpoint):
        windows = [L.Conv1D(16, 3), L.BatchNorm("relu"), L.MaxPool1D(2)]
        sequences = [L.MultiHeadAttention(2), L.LayerNorm(), L.Dense(16, "gelu"), L.GRU(16)]
        model = Sequential([L.Embedding(30, 16), *windows, *sequences, L.Dense(3)])
        options = {"batch_size": 32, "max_steps": steps, "checkpoint": checkpoint, "progress": False}
        Trainer(model, data, cost=cross_entropy, **options).run()
        return [param.get_value().tobytes() for param in model.params]

    with paths.on(build) as used:
        assert train(2, tmp_path) != train(5, tmp_path) == train(5, None)
    built_in = {"contract", "moments", "affine", "maximum", "attend", "normalize_rows", "recur", "tasks"}
    assert built_in <= set(used) if build else not used


@paths.needs_kernels
@pytest.mark.parametrize(("dtype", "groups"), [("float64", 1), ("float32", 2)])
def test_a_case_that_no_kernel_serves_goes_to_xla(dtype, groups):
    arrays = [np.ones((1, 3, 2 * groups), dtype), np.ones((3, 2, 2), dtype)]
    with paths.on(paths.BUILDS[0]) as used:
        assert gradients_at(lambda x, w: convolve(x, w, groups=groups), arrays)()[0].tolist() == [[[6, 6]]]
    assert not used


@installed_build
def test_without_kernels_everything_works_after_one_notice(monkeypatch, caplog):
    monkeypatch.delenv(library.SWITCH, raising=False)
    monkeypatch.setattr(library, "_load", lambda name: None)
    library.kernels.cache_clear()
    try:
        results = gradients_at(convolve, ONES)()
    finally:
        library.kernels.cache_clear()
    assert [result.sum() for result in results] == pytest.approx([3, 3 * np.sin(1), 3 * np.sin(1)])
    (notice,) = [record.message for record in caplog.records if record.levelno == logging.WARNING]
    assert "were not built" in notice and "g++" in notice


@paths.needs_kernels
@installed_build
def test_kernels_that_cannot_be_loaded_leave_the_work_to_xla(monkeypatch, caplog):
    def on_an_older_system(name):
        raise OSError("version GLIBCXX_3.4.30 not found")

    monkeypatch.delenv(library.SWITCH, raising=False)
    monkeypatch.setattr(ctypes, "CDLL", on_an_older_system)
    library.kernels.cache_clear()
    try:
        assert gradients_at(convolve, ONES)()[0].sum() == 3
    finally:
        library.kernels.cache_clear()
    assert "cannot be loaded (version GLIBCXX_3.4.30 not found)" in caplog.text


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv(library.SWITCH, "off")
    with pytest.raises(ValueError, match="FRAMEWORK_KERNELS must be 0"):
        gradients_at(convolve, ONES)()
