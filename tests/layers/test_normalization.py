import numpy as np
import pytensor.tensor as T
import pytest

from framework import Sequential, function
from framework.layers import BatchNorm, GroupNorm, LayerNorm, RMSNorm

rng = np.random.default_rng(0)
GAMMA, BETA = np.array([1.0, 2.0, -0.5]), np.array([0.0, 1.0, 0.3])


def compiled(layer, shape, *mask, training=True):
    x = T.tensor(shape=(None, *shape[1:]), dtype="float32")
    record = layer.trace(x, *mask, training=training)
    return function([x, *mask], record.output, updates=record.updates, on_unused_input="ignore")


def data(shape):
    return (rng.normal(size=shape) * [1, 2, 3] + [5, 0, -1]).astype("float32")


def normalized(x, mean, variance):
    return (x - mean) / np.sqrt(variance + 1e-5) * GAMMA + BETA


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def running(layer):
    return np.array([layer.mean.get_value(), layer.variance.get_value()])


@pytest.mark.parametrize("shape", [(6, 3), (2, 4, 5, 3), (1, 2, 2, 3)])
def test_batch_norm_in_training_then_testing(shape):
    layer, x = BatchNorm("relu", gamma=GAMMA, beta=BETA), data(shape)
    rows = x.reshape(-1, 3)
    close(compiled(layer, shape)(x), normalized(x, rows.mean(0), rows.var(0)).clip(0))
    close(running(layer), [0.1 * rows.mean(0), 0.9 + 0.1 * rows.var(0, ddof=1)])
    close(compiled(layer, shape, training=False)(x), normalized(x, *running(layer)).clip(0))


def test_a_large_mean_does_not_spoil_the_variance():
    x = data((50, 3)) + 1e4
    np.testing.assert_allclose(compiled(BatchNorm(), x.shape)(x).std(0), 1, rtol=1e-3)


@pytest.mark.parametrize(("rows", "frozen"), [(1, False), (6, True)])
def test_one_row_or_a_frozen_layer_uses_and_holds_the_running_statistics(rows, frozen):
    layer = BatchNorm(gamma=GAMMA, beta=BETA)
    compiled(layer, (6, 3))(data((6, 3)))
    before, x = running(layer), data((rows, 3))
    close(compiled(layer.freeze() if frozen else layer, x.shape)(x), normalized(x, *before))
    np.testing.assert_array_equal(running(layer), before)


def test_padding_never_enters_the_statistics():
    layer, x, mask = BatchNorm(gamma=GAMMA, beta=BETA), data((3, 4, 3)), np.arange(4) < np.array([[4], [1], [2]])
    run, real = compiled(layer, x.shape, T.matrix(dtype="bool")), x[mask]
    x[~mask] = np.nan
    for each in (mask, np.zeros_like(mask)):
        output = run(x, each)
        assert np.isfinite(output).all()
        close(output[each], normalized(x[each], real.mean(0), real.var(0)))
        close(running(layer), [0.1 * real.mean(0), 0.9 + 0.1 * real.var(0, ddof=1)])


def test_a_mask_over_an_axis_that_is_gone_is_left_out():
    x = data((6, 3))
    close(compiled(BatchNorm(), x.shape, T.matrix(dtype="bool"))(x, x > 0).mean(0), 0)
    with pytest.raises(ValueError, match=r"mask has the shape \(None, 5\)"):
        compiled(BatchNorm(), (2, 4, 3), T.matrix(shape=(None, 5)))


@pytest.mark.parametrize("kind", [BatchNorm, LayerNorm])
@pytest.mark.parametrize(("options", "params"), [({"gain": False}, ["beta"]), ({"bias": False}, ["gamma"])])
def test_gain_and_bias_are_optional(kind, options, params):
    layer = kind(**options)
    layer(T.tensor(shape=(None, 3), dtype="float32"))
    assert list(layer.named_params()) == params


def test_layer_norm():
    x = data((2, 4, 3))
    expected = normalized(x, x.mean(-1, keepdims=True), x.var(-1, keepdims=True))
    close(compiled(LayerNorm(gamma=GAMMA, beta=BETA), x.shape)(x), expected)


VOLUMES = np.random.default_rng(0).normal(size=(2, 5, 6, 7, 8)).astype("float32")


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_group_norm(groups):
    gamma, parts = rng.normal(size=8), np.split(VOLUMES.astype(float) + 100, groups, axis=-1)
    over = {"axis": (1, 2, 3, 4), "keepdims": True}
    expected = np.concatenate([(part - part.mean(**over)) / np.sqrt(part.var(**over) + 1e-5) for part in parts], -1)
    found = Sequential([GroupNorm(groups, gamma=gamma, beta=2.0)]).predict(VOLUMES + 100)
    np.testing.assert_allclose(found, expected * gamma + 2, atol=2e-4)


def test_groups_must_divide_the_channels():
    with pytest.raises(ValueError, match=r"groups \(3\) must divide"):
        Sequential([GroupNorm(3)]).build(VOLUMES)


def test_rms_norm():
    expected = 3 * VOLUMES / np.sqrt(np.linalg.norm(VOLUMES, axis=-1, keepdims=True) ** 2 / 8 + 1e-6)
    np.testing.assert_allclose(Sequential([RMSNorm(gamma=3.0)]).predict(VOLUMES), expected, rtol=1e-5)
