import pickle

import numpy as np
import pytest

from framework import initializers as init

KERNEL = (3, 5, 40, 60)
FAN_IN, FAN_OUT = 15 * 40, 15 * 60


def draw(initializer, shape=KERNEL, seed=0):
    return initializer(shape, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("initializer", "mean", "variance", "bounded"),
    [
        (init.normal(0.3, mean=2), 2, 0.09, False),
        (init.uniform(-1, 3), 1, 16 / 12, True),
        (init.glorot_uniform(), 0, 2 / (FAN_IN + FAN_OUT), True),
        (init.glorot_normal(3), 0, 18 / (FAN_IN + FAN_OUT), False),
        (init.he_uniform(0.5), 0, 0.5 / FAN_IN, True),
        (init.he_normal(), 0, 2 / FAN_IN, False),
    ],
    ids=repr,
)
def test_moments(initializer, mean, variance, bounded):
    value = draw(initializer)
    assert value.shape == KERNEL
    assert value.mean() == pytest.approx(mean, abs=0.02 * variance**0.5)
    assert value.var() == pytest.approx(variance, rel=0.03)
    assert (abs(value - mean).max() <= (3 * variance) ** 0.5) == bounded


@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (5, 5), (3, 3, 2, 6)])
def test_orthogonal(shape):
    matrix = draw(init.orthogonal(2), shape).reshape(-1, shape[-1])
    gram = matrix.T @ matrix if matrix.shape[0] >= matrix.shape[1] else matrix @ matrix.T
    np.testing.assert_allclose(gram, 4 * np.eye(min(matrix.shape)), atol=1e-12)


def test_orthogonal_favours_no_sign():
    corners = [draw(init.orthogonal(), (3, 3), seed)[0, 0] for seed in range(200)]
    assert 70 < np.sum(np.array(corners) > 0) < 130


def test_identity_stands_at_the_centre_of_a_kernel():
    np.testing.assert_array_equal(draw(init.identity(2), (2, 3)), [[2, 0, 0], [0, 2, 0]])
    kernel = draw(init.identity(), (3, 5, 2, 2))
    np.testing.assert_array_equal(kernel[1, 2], np.eye(2))
    assert kernel.sum() == 2


@pytest.mark.parametrize("name", sorted(set(init.__all__) - {"Initializer"}))
def test_repr_and_pickle_give_the_same_initializer(name):
    made = getattr(init, name)(*([1.5] if name == "constant" else []))
    for copy in (pickle.loads(pickle.dumps(made)), eval(repr(made), vars(init))):
        np.testing.assert_array_equal(draw(copy, (3, 4)), draw(made, (3, 4)))


def test_bad_input():
    with pytest.raises(ValueError, match=r"he_normal needs a shape.*\(5,\)"):
        draw(init.he_normal(), (5,))
    with pytest.raises(ValueError, match="high must be at least 1"):
        init.uniform(1, 0)
    with pytest.raises(TypeError, match="gain must be a number"):
        draw(init.glorot_uniform((3, 4)))
