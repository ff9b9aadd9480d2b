import numpy as np
import pytensor.tensor as T
import pytest

from framework import Model, function
from framework.layers import Dropout, GaussianNoise

X = np.ones((40, 20, 30), "float32")


def compiled(layer):
    """A function that gives the layer's output in training and in testing."""
    x = T.tensor(shape=(None, *X.shape[1:]), dtype="float32")
    training = layer.trace(x, training=True)
    return function([x], [training.output, layer.trace(x).output * 1], updates=training.updates)


@pytest.mark.parametrize(("inverted", "kept", "tested"), [(True, 1.25, 1), (False, 1, 0.8)])
def test_dropout_keeps_the_expectation(inverted, kept, tested):
    run = compiled(Dropout(0.2, inverted=inverted))
    training, testing = run(X)
    assert set(np.unique(training)) == {0, kept}
    assert (training == 0).mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_allclose(testing, tested)
    assert ((run(X)[0] == 0) & (training == 0)).mean() == pytest.approx(0.2**2, abs=0.005)


@pytest.mark.parametrize(("axes", "constant"), [(1, [1]), ((0, -1), [0, 2])])
def test_dropout_shares_its_mask(axes, constant):
    training, _ = compiled(Dropout(shared_axes=axes))(X)
    assert [axis for axis in range(3) if not np.ptp(training, axis).any()] == constant


def test_gaussian_noise():
    training, testing = compiled(GaussianNoise(0.3))(X)
    assert (training.mean(), training.std()) == pytest.approx((1, 0.3), abs=0.006)
    np.testing.assert_array_equal(testing, X)


def test_bad_arguments():
    for probability in (1, -0.1, 50):
        with pytest.raises(ValueError, match="drop_probability must be at least 0 and below 1"):
            Dropout(probability)
    with pytest.raises(ValueError, match="shared_axes"):
        Dropout(shared_axes=2)(T.matrix())


def test_categorical_draws_follow_the_softmax_of_each_row():
    class Choose(Model):
        def forward(self, x):
            return self.rng.categorical(x)

    chances = np.array([[0.7, 0.2, 0.1, 0.0], [0.0, 0.05, 0.45, 0.5]])
    with np.errstate(divide="ignore"):
        logits = np.tile(np.log(chances) + 5, (8000, 1, 1))
    draws = Choose().predict(logits, batch_size=8000)
    shares = (draws[..., None] == np.arange(4)).mean(axis=0)
    np.testing.assert_allclose(shares, chances, atol=0.02)
    assert not shares[chances == 0].any()
