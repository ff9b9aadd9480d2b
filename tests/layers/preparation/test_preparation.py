import numpy as np
import pytensor.tensor as T
import pytest
import scipy.linalg

from framework import Dataset, function
from framework.layers import ZCA, Flatten, Lambda, MinMax, NormalizeContrast, ScalePixels, Standardize
from framework.layers.preparation.moments import Moments
from framework.model import Model, Sequential
from framework.model.fitting import fit_layers

RNG = np.random.default_rng(0)
TABLE = (RNG.normal(size=(5000, 3)) @ RNG.normal(size=(3, 3)) * [1, 10, 0.1] + [0, 100, -3]).astype("float32")
IMAGES = RNG.integers(0, 256, (20, 4, 5, 3), dtype="uint8")


def close(actual, expected, tolerance=2e-4):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_moments_keep_a_small_spread_far_from_zero():
    x = 1e9 + np.random.default_rng(1).normal(size=(100, 2))
    plain, joint = Moments(False), Moments(True)
    for part in np.split(x, [1, 1, 40]):
        plain.add(part, np.ones(len(part)))
        joint.add(part, np.ones(len(part)))
    close(plain.variance, x.var(axis=0), 1e-6)
    close(joint.variance, np.cov(x.T, bias=True), 1e-6)


@pytest.mark.parametrize("data", [TABLE, Dataset(TABLE), Dataset(TABLE, mem_size=0)])
def test_standardize_fits_arrays_and_either_store(data):
    layer = Standardize().fit(data)
    close(layer.offset.get_value(), TABLE.mean(axis=0, dtype="float64"), 1e-6)
    close(layer.scale.get_value(), TABLE.std(axis=0, dtype="float64"), 1e-6)


def test_statistics_are_by_channel_unless_asked_otherwise():
    close(Standardize().fit(IMAGES).scale.get_value(), IMAGES.std(axis=(0, 1, 2)))
    close(Standardize(shared_axes=()).fit(IMAGES).scale.get_value(), IMAGES.std(axis=0))
    close(Standardize(shared_axes=(2, 3)).fit(IMAGES).offset.get_value(), IMAGES.mean((0, 2, 3))[:, None, None])


def test_rescaling_and_its_inverse():
    x = np.array([[1.0, 5, 0.1], [3, -5, 0.1], [2, 0, 0.1]], "float32")
    standard, minmax, v = Standardize().fit(x), MinMax(-1, 3).fit(x), T.fmatrix(shape=(None, 3))
    a, b, back = function([v], [standard(v), minmax(v), minmax.inverse(minmax(v))])(x)
    close(a, np.array([[-1, 1, 0], [1, -1, 0], [0, 0, 0]]) * 1.5**0.5)
    close(b, [[-1, 3, -1], [3, -1, -1], [1, 1, -1]])
    close(back, x)
    close(standard.inverse(a), x)
    close(Standardize().fit([1.0, 3.0]).inverse([0, 2]), [2, 4])


def test_zca_is_the_inverse_root_of_the_covariance():
    x = TABLE.astype("float64")
    expected = (x - x.mean(axis=0)) @ np.linalg.inv(scipy.linalg.sqrtm(np.cov(x.T, bias=True) + 0.01 * np.eye(3)))
    close(Sequential([ZCA(0.01).fit(TABLE[:, :, None])]).predict(TABLE[:256, :, None])[..., 0], expected[:256], 1e-3)


def test_each_layer_is_fitted_to_what_reaches_it_and_is_saved(tmp_path):
    def make():
        return Sequential([ScalePixels(), Standardize(), Flatten(), MinMax()])

    model = make()
    fit_layers(model, "forward", Dataset(IMAGES))
    close(model.layers[1].offset.get_value(), IMAGES.mean(axis=(0, 1, 2)) / 127.5 - 1)
    model.save(tmp_path / "model.safetensors")
    loaded = make().load(tmp_path / "model.safetensors")
    fit_layers(loaded, "forward", Dataset(IMAGES // 2))
    flat = IMAGES.reshape(20, -1)
    close(loaded.predict(IMAGES, batch_size=20), (flat - flat.min(axis=0)) / np.ptp(flat, axis=0))


def test_independent_layers_share_one_pass():
    class Two(Model):
        def build(self):
            self.first, self.second = Standardize(), MinMax()

        def forward(self, x, y):
            return self.first(x), self.second(y)

    passes = []

    def batches():
        passes.append(1)
        return iter([(TABLE[:10], TABLE[:10, 0]), (TABLE[10:30], TABLE[10:30, 0]), (TABLE, TABLE[:, 0])])

    model, stream = Two(), Dataset(batches)
    with pytest.raises(ValueError, match="batches=100"):
        fit_layers(model, "forward", stream)
    fit_layers(model, "forward", stream, batches=2)
    assert len(passes) == 1
    close(model.first.offset.get_value(), TABLE[:30].mean(axis=0))
    close(model.second.offset.get_value(), TABLE[:30, 0].min())


def test_padding_stays_out_of_the_statistics():
    data = Dataset.from_sequences([[[1.0], [2.0], [3.0]], [[6.0]]], pad=np.nan)
    model = Sequential([Standardize()])
    fit_layers(model, "forward", data)
    assert model.layers[0].offset.get_value() == Standardize().fit(data).offset.get_value() == 3
    with pytest.raises(ValueError, match="masked steps"):
        ZCA().fit(data)


def test_an_unfitted_layer_does_not_pass_for_fitted():
    with pytest.raises(RuntimeError, match=r"layers.0 \(Standardize\) is not fitted"):
        Sequential([Standardize()]).predict(TABLE[:4])
    with pytest.raises(RuntimeError, match="not fitted"):
        MinMax().inverse([1.0])


def test_bad_data_is_refused_by_row():
    x = TABLE.copy()
    x[4500, 1] = np.nan
    with pytest.raises(ValueError, match="row 4500 holds nan"):
        Standardize().fit(Dataset(x))
    with pytest.raises(ValueError, match="150528 x 150528"):
        ZCA().fit(np.zeros((1, 224, 224, 3), "uint8"))


def test_pixels_go_to_the_unit_range_and_back():
    pixels, lab = np.arange(256, dtype="uint8")[None], np.array([[0, -127, -128], [100, 128, 127]], "float32")
    p, q, rgb, space = T.matrix(dtype="uint8"), T.fmatrix(), ScalePixels(), ScalePixels("lab")
    scaled, back, unit = function([p, q], [rgb(p), rgb.inverse(rgb(p) * 1.001), space(q)])(pixels, lab)
    close(scaled, (pixels - 127.5) / 127.5, 1e-6)
    assert (scaled.dtype, back.dtype) == ("float32", "uint8")
    np.testing.assert_array_equal(back, pixels)
    assert rgb.inverse([-3, 3, 0.002]).tolist() == [0, 255, 128]
    close(unit, [[-1, -1, -1], [1, 1, 1]])
    close(space.inverse(unit), lab)
    with pytest.raises(ValueError, match="last axis"):
        space.inverse(np.ones((2, 1)))


def test_contrast_is_normalized_for_each_example():
    x = IMAGES.astype("float32")
    x[0] = 0.7
    v, axes = T.tensor(dtype="float32", shape=(None, 4, 5, 3)), (1, 2, 3)
    plain, biased = function([v], [NormalizeContrast()(v), NormalizeContrast(55, bias=10)(v)])(x)
    centred, variance = x[1:] - x[1:].mean(axes, keepdims=True), x[1:].var(axes, keepdims=True)
    close(plain[1:], centred / variance**0.5)
    close(biased[1:], 55 * centred / (10 + variance) ** 0.5)
    assert not plain[0].any()


@pytest.mark.parametrize("kind", [Standardize, MinMax])
@pytest.mark.parametrize("value", [0.3, -3e-20, 3e9])
def test_a_feature_that_varies_by_rounding_alone_counts_as_constant(kind, value):
    column = np.array([[value], [np.nextafter(np.float32(value), np.float32(0))]] * 4, "float32")
    layer = kind().fit(column)
    assert layer.scale.get_value() == max(1, np.ptp(column))


@pytest.mark.parametrize("kind", [Standardize, MinMax, ZCA])
@pytest.mark.parametrize("apart", [1, 100])
def test_timestamps_are_prepared_in_float64_and_refused_in_float32(kind, apart):
    seconds = 1.7e9 + apart * np.arange(32.0)[:, None]
    for fit in (kind().fit, Sequential([Lambda(lambda x: x[:, :1]), kind()]).prepare):
        with pytest.raises(ValueError, match="float32 loses"):
            fit(seconds)
    expected = np.linspace(0, 1, 32)[:, None] if kind is MinMax else (seconds - seconds.mean()) / seconds.std()
    output = Sequential([kind()], dtype="float64").prepare(seconds).predict(seconds)
    np.testing.assert_allclose(output, expected, atol=1e-6)


def test_a_small_feature_is_no_constant():
    assert Standardize().fit(np.array([[1e-20], [3e-20]])).scale.get_value() == pytest.approx(1e-20, abs=0)
