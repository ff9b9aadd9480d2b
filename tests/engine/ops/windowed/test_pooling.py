import numpy as np
import pytensor.tensor as T
import pytest
from pytensor.graph.traversal import toposort

from framework.engine.graph.rewrites.order import before_grad
from framework.engine.graph.tracing import Trace
from framework.engine.ops.windowed.pooling import MaxPool, average_pool, max_pool, sum_pool
from framework.engine.run.function import function
from framework.layers.activations import elu, leaky_relu, relu, silu

pytestmark = pytest.mark.optimised

# input, size, stride, padding, partial, output's spatial sizes
CASES = [
    ((2, 5, 6, 3), (2, 2), (2, 2), ((0, 0), (0, 0)), False, (2, 3)),
    ((2, 5, 7, 3), (2, 3), (2, 3), ((0, 0), (1, 0)), True, (3, 3)),
    ((1, 7, 6, 2), (3, 4), (2, 1), ((1, 2), (0, 1)), True, (4, 4)),
    ((2, 9, 2), (2,), (4,), ((0, 0),), True, (3,)),
    ((2, 9, 7, 2), (6, 5), (2, 3), ((1, 0), (0, 2)), False, (3, 2)),
    ((1, 30, 2), (26,), (26,), ((0, 0),), True, (2,)),
    ((2, 2, 2), (3,), (2,), ((0, 0),), True, (1,)),
    ((1, 4, 3, 5, 2), (2, 2, 2), (1, 2, 2), ((0, 0), (1, 1), (0, 0)), False, (3, 2, 2)),
]


def reference(x, size, stride, padding, counts):
    """The maximum, the sum, and the means without and with padding."""
    padded = np.pad(x, [(0, 0), *padding, (0, 0)], constant_values=np.nan)
    results = np.zeros((4, len(x), *counts, x.shape[-1]))
    for place in np.ndindex(counts):
        window = padded[:, *(slice(i * s, i * s + k) for i, s, k in zip(place, stride, size, strict=True))]
        window = window.reshape(len(x), -1, x.shape[-1])
        total = np.nansum(window, 1)
        results[:, :, *place] = np.nanmax(window, 1), total, np.nanmean(window, 1), total / window.shape[1]
    return results


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(("shape", "size", "stride", "padding", "partial", "counts"), CASES)
def test_outputs_and_gradients_match_numpy(shape, size, stride, padding, partial, counts, platform, monkeypatch):
    monkeypatch.setattr(Trace, "platform", platform)
    rng = np.random.default_rng(0)
    a, direction = rng.normal(size=(2, *shape)) - 2
    expected = reference(a, size, stride, padding, counts)
    weights = rng.normal(size=expected.shape[1:])
    x = T.tensor(dtype="float64", shape=(None,) * a.ndim)
    options = {"size": size, "stride": stride, "padding": padding, "partial": partial}
    pooled = [pool(x, **options) for pool in (max_pool, sum_pool, average_pool)]
    pooled.append(average_pool(x, **options, count_padding=True))
    results = function([x], pooled + [T.grad((y * weights).sum(), x) for y in pooled])(a)
    np.testing.assert_allclose(results[:4], expected)
    slopes = (reference(a + 1e-7 * direction, size, stride, padding, counts) - expected) / 1e-7
    for gradient, slope in zip(results[4:], slopes, strict=True):
        assert (gradient * direction).sum() == pytest.approx((slope * weights).sum(), rel=1e-5)


def test_second_gradients_match_finite_differences():
    a, direction = np.random.default_rng(1).normal(size=(2, 2, 7, 2))
    x = T.dtensor3()
    score = T.sin(max_pool(x, 3, stride=2, padding=1) * average_pool(x, 3, stride=2, padding=1)).sum()
    penalty = (T.grad(score, x) ** 2).sum()
    f = function([x], [penalty, T.grad(penalty, x)])
    slope = (f(a + 1e-6 * direction)[0] - f(a - 1e-6 * direction)[0]) / 2e-6
    assert (f(a)[1] * direction).sum() == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize(
    ("stride", "to_first", "to_all"), [(3, [1, 0, 0, 1, 0], [1, 1, 0, 1, 1]), (1, [1, 0, 1, 2, 0], [1, 1, 1, 2, 1])]
)
def test_ties_and_padding(stride, to_first, to_all):
    x = T.ftensor3()
    gradients = [
        T.grad(max_pool(x, 3, stride=stride, padding=((1, 0),), ties=ties).sum(), x) for ties in ("first", "all")
    ]
    first, every = function([x], gradients)(np.float32([-np.inf, -np.inf, 1, 5, 5]).reshape(1, 5, 1))
    assert first.ravel().tolist() == to_first
    assert every.ravel().tolist() == to_all


def test_nan_is_not_hidden():
    x = T.ftensor3()
    pooled = function([x], max_pool(x, 2))(np.float32([np.nan, 1, 1, np.nan, 1, 2]).reshape(1, 6, 1))
    np.testing.assert_array_equal(pooled.ravel(), [np.nan, np.nan, 2])


def test_integers_do_not_overflow():
    x = T.tensor(dtype="int8", shape=(None, 3, 1))
    f = function([x], [pool(x, 2, partial=True) for pool in (max_pool, sum_pool, average_pool)])
    assert [y.ravel().tolist() for y in f(np.int8([[[127], [126], [-5]]]))] == [[127, -5], [253, -5], [126.5, -5]]


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [(2, {"padding": 2}, "must be less than size"), (5, {}, "does not fit"), (2, {"ties": "last"}, "ties must be")],
)
def test_bad_arguments(size, options, message):
    with pytest.raises(ValueError, match=message):
        max_pool(T.tensor(shape=(None, 4, 4, 1)), size, **options)


def test_pooling_moves_before_just_those_functions_that_never_decrease():
    x, b, image = T.dtensor3(), T.dvector(), T.dmatrix()
    rising = [f(x + b) for f in (relu, leaky_relu, elu, T.tanh, T.sigmoid, T.softplus)]
    others = [silu(x), leaky_relu(x, -0.5), x * b, x + image, T.switch(x > 1, x, 0), T.switch(x > 0, 2 - x, x)]
    others += [T.maximum(x, 0), T.switch(x > 0, x, 0)]  # one has a slope at its kink, and the other clears NaN
    pooled = [max_pool(y, 2) for y in rising + others]
    moved = [before_grad([y])[0] for y in pooled]  # one by one, since a sum that several read is not moved
    pools = [next(node for node in toposort([y]) if isinstance(node.op, MaxPool)) for y in moved]
    assert [node.inputs[0] is x for node in pools] == [True] * len(rising) + [False] * len(others)

    costs = [sum((y**2).sum() for y in outputs) for outputs in (pooled, moved)]
    f = function([x, b, image], [gradient for cost in costs for gradient in (cost, *T.grad(cost, [x, b]))])
    rng = np.random.default_rng(0)
    results = f(rng.normal(size=(3, 6, 4)), rng.normal(size=4), rng.normal(size=(6, 4)))
    for before, after in zip(results[:3], results[3:], strict=True):
        np.testing.assert_allclose(after, before)
