import numpy as np
import pytensor.tensor as T
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, signal

from framework import Dataset, Sequential, Trainer, costs, metrics
from framework.engine.run.function import function
from framework.layers import AveragePool3D, Conv3D, Dense, GroupNorm, MaxPool3D
from framework.layers.core.variables import tied
from framework.layers.spatial.convolution import Conv1D, Conv2D, ConvTranspose1D, ConvTranspose2D, MultiscaleConv2D
from framework.layers.spatial.pooling import AveragePool1D, GlobalAveragePool, GlobalMaxPool, MaxPool2D
from framework.layers.spatial.upsampling import SubpixelUpsample2D, Upsample1D, Upsample2D
from framework.optimizers import Adam

pytestmark = pytest.mark.optimised


def normal(*shape):
    # Rounded to what float32 params can hold.
    return np.round(np.random.default_rng(shape).normal(size=shape) * 64) / 64


def any_size(array):
    """An input that says nothing of its sizes but the channels."""
    return T.tensor(dtype="float64", shape=(*[None] * (array.ndim - 1), array.shape[-1]))


def run(layer, array):
    x = any_size(array)
    result = function([x], layer(x))(array)
    assert layer(T.tensor(dtype="float64", shape=(None, *array.shape[1:]))).type.shape == (None, *result.shape[1:])
    return result


def correlate(x, W):
    """Zero-padded to the size of x."""
    planes = [sum(signal.correlate2d(x[0, ..., c], W[..., c, f], "same") for c in range(x.shape[-1])) for f in range(3)]
    return np.stack(planes, -1)[None]


def test_conv2d_matches_scipy():
    x, W, b = normal(1, 7, 9, 2), normal(3, 5, 2, 3), normal(3)
    y = run(Conv2D(3, (3, 5), "tanh", stride=2, padding="same", W=W, b=b), x)
    np.testing.assert_allclose(y, np.tanh(correlate(x, W) + b)[:, ::2, ::2])


def test_causal_conv1d_sees_only_the_past():
    layer = Conv1D(1, 2, padding="causal", dilation=2, bias=False, W=np.reshape([10.0, 1.0], (2, 1, 1)))
    assert run(layer, np.arange(1.0, 6).reshape(1, 5, 1)).ravel().tolist() == [1, 2, 13, 24, 35]
    assert list(layer.named_params()) == ["W"]


def test_transposed_convolution_spreads_each_input_over_its_group():
    x, W = normal(2, 3, 4), normal(3, 2, 6)
    full = np.zeros((2, 10, 6))
    for step, tap, group in np.ndindex(3, 3, 2):
        filters = slice(3 * group, 3 * group + 3)
        full[:, 2 * step + 2 * tap, filters] += x[:, step, 2 * group : 2 * group + 2] @ W[tap, :, filters]
    layer = ConvTranspose1D(6, 3, stride=2, dilation=2, groups=2, padding=[(1, 0)], output_padding=1, W=W)
    np.testing.assert_allclose(run(layer, x), full[:, 1:])


def test_a_tied_transposed_convolution_is_the_adjoint():
    a, b = normal(2, 6, 8, 2), normal(2, 3, 4, 5)
    down = Conv2D(5, 3, stride=2, padding="same")
    up = ConvTranspose2D(2, 3, stride=2, padding="same", W=tied(down, transpose=True))
    assert (run(down, a) * b).sum() == pytest.approx((a * run(up, b)).sum())


@pytest.mark.parametrize("size", [(3, 3), (5, 1)])
def test_multiscale_convolution_is_one_large_sparse_kernel(size):
    x, W, coefficients = normal(1, 13, 13, 2), normal(*size, 2, 3), normal(4, 3)
    layer = MultiscaleConv2D(3, size, scales=(0, 2, 3), W=W)
    layer(any_size(x))
    np.testing.assert_array_equal(layer.coefficients.get_value(), np.full((4, 3), 0.25))
    layer.coefficients.set_value(coefficients)
    large = np.zeros((13, 13, 2, 3))
    for scale, coefficient in zip((1, 0, 2, 3), coefficients, strict=True):
        for tap in np.ndindex(size):
            large[*(6 + (tap - np.array(size) // 2) * scale)] += W[tap] * coefficient / (1 if scale else np.prod(size))
    np.testing.assert_allclose(run(layer, x), correlate(x, large), atol=1e-5)


def test_pooling_layers():
    x = normal(2, 4, 7, 3)
    np.testing.assert_array_equal(run(MaxPool2D((2, 3)), x), x[:, :, :6].reshape(2, 2, 2, 2, 3, 3).max((2, 4)))
    steps = np.array([2.0, 4, 8]).reshape(1, 3, 1)
    assert run(AveragePool1D(2, padding="same"), steps).ravel().tolist() == [3, 8]
    assert run(AveragePool1D(2, padding="same", count_padding=True), steps).ravel().tolist() == [3, 4]


def test_global_pooling():
    x = normal(2, 3, 4, 5)
    np.testing.assert_allclose(run(GlobalAveragePool(), x), x.mean((1, 2)))
    np.testing.assert_array_equal(run(GlobalMaxPool(), x), x.max((1, 2)))


def test_global_pooling_looks_only_at_real_steps():
    x, mask = T.tensor3(shape=(None, None, 1)), T.matrix()
    mean, top = GlobalAveragePool()(x, mask), GlobalMaxPool()(x, mask)
    f = function([x, mask], [mean, top, T.grad(top.sum(), x)])
    results = f(np.array([[-4, -1, -1, np.nan], [1, 2, 3, 4]])[..., None], [[1, 1, 1, 0], [0, 0, 0, 0]])
    assert [each.ravel().tolist() for each in results] == [[-2, 0], [-1, 0], [0, 1, 0, 0, 0, 0, 0, 0]]


def test_upsampling_matches_numpy_and_scipy():
    x = normal(2, 3, 4, 2)
    np.testing.assert_array_equal(run(Upsample1D(3), x[0]), x[0].repeat(3, 1))
    expected = ndimage.zoom(x, (1, 2, 3, 1), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(run(Upsample2D((2, 3), mode="linear"), x), expected, atol=1e-12)


def test_subpixel_upsampling():
    x = normal(2, 3, 4, 12)
    y = run(SubpixelUpsample2D((2, 3)), x)
    for p, q in np.ndindex(2, 3):
        np.testing.assert_array_equal(y[:, p::2, q::3], x[..., (p * 3 + q) * 2 :][..., :2])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Conv1D(4, 3), r"needs \(batch, time, channels\)"),
        (lambda: Conv2D(4, 9), "window of 9 does not fit"),
        (lambda: Conv2D(4, (3, 3, 3)), "kernel_size must be one integer or a sequence of 2"),
        (lambda: Conv2D(4, 3, groups=3), "must divide filters"),
        (lambda: Conv2D(4, 3, groups=2), "must divide the input's 3 channels"),
        (lambda: ConvTranspose2D(4, 3, output_padding=1), "must be less than stride"),
        (lambda: ConvTranspose2D(4, 3, stride=2, padding="same", output_padding=1), "cannot go with"),
        (lambda: ConvTranspose2D(4, 1, padding=4), "does not fit"),
        (lambda: MultiscaleConv2D(4, 2), "must be odd"),
        (lambda: MultiscaleConv2D(4, 3, scales=(1, 2)), "leave out 1"),
        (lambda: Upsample2D(2, mode="cubic"), "mode must be"),
        (lambda: SubpixelUpsample2D(2), "multiple of 4 channels, but gets 3"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()(T.tensor4(shape=(None, 8, 8, 3)))


VOLUMES = np.random.default_rng(0).normal(size=(2, 5, 6, 7, 8)).astype("float32")


def test_conv3d_is_scipys_correlation():
    kernel = normal(3, 2, 3, 8, 2)
    found = Sequential([Conv3D(2, (3, 2, 3), stride=(1, 2, 1), padding=(1, 0, 0), W=kernel, b=0.5)]).predict(VOLUMES)
    padded = np.pad(VOLUMES, [(0, 0), (1, 1), (0, 0), (0, 0), (0, 0)])
    expected = np.concatenate([signal.correlate(padded, kernel[None, ..., i], "valid") for i in range(2)], axis=-1)
    np.testing.assert_allclose(found, expected[:, :, ::2] + 0.5, atol=1e-4)


@pytest.mark.parametrize(("kind", "reduce"), [(MaxPool3D, np.max), (AveragePool3D, np.mean)])
def test_pooling_reduces_each_window(kind, reduce):
    windows = sliding_window_view(VOLUMES, (2, 3, 2), axis=(1, 2, 3))[:, ::2, ::2, ::2]
    found = Sequential([kind((2, 3, 2), stride=2)]).predict(VOLUMES)
    np.testing.assert_allclose(found, reduce(windows, axis=(-3, -2, -1)), atol=1e-6)


def test_a_3d_net_tells_which_way_a_dot_moves():
    y, clips = np.arange(64) % 2, np.zeros((64, 4, 6, 6, 1), "float32")
    for clip, label, (row, start) in zip(clips, y, np.random.default_rng(0).integers(3, size=(64, 2)), strict=True):
        clip[np.arange(4), row, start + np.arange(4)[:: 1 - 2 * label]] = 1
    model = Sequential(
        [Conv3D(8, 2), GroupNorm(2, "relu"), MaxPool3D((1, 2, 2), partial=True), GlobalMaxPool(), Dense(2)]
    )
    options = {"cost": costs.cross_entropy, "metrics": [metrics.accuracy], "optimizer": Adam(0.03), "progress": False}
    assert Trainer(model, Dataset(clips, y), epochs=40, **options).run()["train_accuracy"][-1] == 1
