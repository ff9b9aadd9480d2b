import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.engine.ops.windowed.convolution import convolve
from framework.engine.ops.windowed.pooling import max_pool
from tests.effort import examples, thorough
from tests.engine.native import paths
from tests.engine.native.paths import assert_all_paths_agree, normal, poisons, seeds, widths

pytestmark = paths.needs_kernels


def random_windows(seed, largest_dilation):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel, stride, dilation = (rng.integers(1, most + 1, rank) for most in (6 - rank, 3, largest_dilation))
    spans = (kernel - 1) * dilation + 1
    padding = rng.integers(0, spans, (2, rank)).T * rng.integers(2)
    sizes = np.maximum(spans - padding.sum(1), 1) + rng.integers(0, 30 // rank**2 + 4, rank)
    return sizes.tolist(), kernel.tolist(), dilation.tolist(), {"stride": stride.tolist(), "padding": padding.tolist()}


plain = st.tuples(st.just(1), st.sampled_from([1, 3, 16, 35]), st.sampled_from([1, 5, 16, 35, 70]))
grouped = st.tuples(st.sampled_from([2, 5]), st.sampled_from([1, 8]), st.sampled_from([4, 19]))
depthwise = st.tuples(st.sampled_from([2, 16, 35]), st.just(1), st.just(1))


@examples(30)
@given(seeds, st.integers(1, 9), plain | grouped | depthwise, st.integers(1, 2))
def test_convolution(seed, rows, channels, largest_dilation):
    groups, inputs, filters = channels
    sizes, size, dilation, options = random_windows(seed, largest_dilation)
    arrays = normal(seed, (rows, *sizes, inputs * groups), (*size, inputs, filters * groups))
    assert_all_paths_agree(
        lambda x, w: convolve(x, w, dilation=dilation, groups=groups, **options), arrays, ["contract"]
    )


@examples(12)
@given(seeds, st.integers(14, 21), st.integers(14, 21), st.sampled_from([16, 33, 64]), widths, poisons)
def test_three_by_three_convolution_with_nan_and_infinity(seed, height, width, channels, filters, poison):
    padding = np.random.default_rng(seed).integers(0, 3, (2, 2)).tolist()
    arrays = [
        *normal(seed, (11, height, width, channels), poison=poison),
        *normal(seed, (3, 3, channels, filters + 24)),
    ]
    assert_all_paths_agree(lambda x, kernel: convolve(x, kernel, padding=padding), arrays, ["contract"])


@pytest.mark.parametrize(
    ("x", "kernel"), [pytest.param((37, 14, 14, 32), (5, 5, 32, 64), marks=thorough), ((2, 3000, 40), (7, 40, 300))]
)
def test_a_convolution_that_is_cut_into_uneven_parts(x, kernel):
    assert_all_paths_agree(convolve, normal(0, x, kernel), ["contract"])


@examples(10)
@given(seeds, st.integers(1, 80), widths, st.booleans())
def test_max_pooling_with_ties(seed, rows, channels, partial):
    sizes, size, _, options = random_windows(seed, 1)
    x = np.random.default_rng(seed).integers(-5, 0, (rows, *sizes, channels)).astype("float32")
    assert_all_paths_agree(lambda x: max_pool(x, size, partial=partial, **options), [x], ["maximum", "to_maxima"])


@pytest.mark.parametrize("build", paths.BUILDS)
def test_max_pooling_does_not_hide_nan(build):
    x = np.zeros((2, 2, 9), "float32")
    x[0, 0] = x[1, 1] = np.nan
    with paths.on(build) as used:
        assert np.isnan(paths.gradients_at(lambda x: max_pool(x, 2), [x])()[0]).all()
    assert "maximum" in used
