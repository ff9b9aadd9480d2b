from functools import partial

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from scipy import stats
from scipy.special import expit, log_softmax, softmax

from framework import Sequential, costs, function, metrics
from framework import layers as L
from framework.costs import binary_cross_entropy, cross_entropy, gaussian_kl, hinge, huber, mae, mse

rng = np.random.default_rng(0)
Z = rng.normal(size=(4, 5, 3)) * 2
LABELS = rng.integers(3, size=(4, 5))
TARGETS = rng.random((4, 5, 3))
MASK = np.arange(5) < np.array([[5], [2], [0], [3]])
WEIGHTS = np.array([1.0, 0.5, 2.0, 0.0])


def picked(z, labels):
    return np.take_along_axis(z, labels[..., None], -1)[..., 0]


def crammer_singer(y, z):
    return np.maximum(0, 1 + np.where(np.eye(3)[y] > 0, -np.inf, z).max(-1) - picked(z, y))


def huber_formula(y, z, delta=1.0):
    return np.where(abs(z - y) <= delta, (z - y) ** 2 / 2, delta * (abs(z - y) - delta / 2)).mean(-1)


CASES = [
    (cross_entropy, LABELS, lambda y, z: -picked(log_softmax(z, -1), y)),
    (cross_entropy, TARGETS / TARGETS.sum(-1, keepdims=True), lambda y, z: -(y * log_softmax(z, -1)).sum(-1)),
    (hinge, LABELS, crammer_singer),
    (hinge, np.eye(3)[LABELS], lambda y, z: crammer_singer(y.argmax(-1), z)),
    (binary_cross_entropy, TARGETS, lambda y, z: -(y * np.log(expit(z)) + (1 - y) * np.log(expit(-z))).mean(-1)),
    (mse, TARGETS, lambda y, z: ((z - y) ** 2).mean(-1)),
    (mae, TARGETS, lambda y, z: abs(z - y).mean(-1)),
    (huber, TARGETS, huber_formula),
    (costs.focal, LABELS, lambda y, z: -picked((1 - softmax(z, -1)) ** 2 * log_softmax(z, -1), y)),
    (partial(costs.focal, gamma=0), LABELS, lambda y, z: -picked(log_softmax(z, -1), y)),
    (costs.poisson, np.floor(TARGETS * 6), lambda y, z: -stats.poisson.logpmf(y, np.exp(z)).mean(-1)),
    (partial(costs.quantile, q=0.2), TARGETS, lambda y, z: np.maximum(0.2 * (y - z), 0.8 * (z - y)).mean(-1)),
    (partial(huber, delta=0.3), TARGETS, partial(huber_formula, delta=0.3)),
]
EVERY = [cross_entropy, binary_cross_entropy, mse, mae, huber, hinge]
EVERY += [metrics.accuracy, metrics.error_rate, metrics.binary_accuracy, metrics.top_k_accuracy(1)]


def fed(array):
    """A variable that holds `array`, with all sizes known but the first, as a dataset's field is."""
    array = np.asarray(array)
    return pytensor.shared(array, shape=(None, *array.shape[1:]))


def run(outputs):
    return function([], outputs)()


def test_every_cost_has_a_case():
    tested_apart = {"gaussian_kl", "gaussian_nll"}
    assert {getattr(cost, "func", cost).__name__ for cost, _, _ in CASES} | tested_apart == set(costs.__all__)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_one_value_per_example(dtype, tolerance):
    found = run([cost(fed(y), fed(Z.astype(dtype))) for cost, y, _ in CASES])
    for values, (_, y, formula) in zip(found, CASES, strict=True):
        assert values.dtype == dtype
        np.testing.assert_allclose(values, formula(y, Z).mean(1), rtol=tolerance)


def test_padding_may_hold_anything_and_gradients_match_finite_differences():
    weight = MASK * WEIGHTS[:, None]
    z, outputs = fed(np.where(MASK[..., None], Z, np.nan)), []
    for cost, y, _ in CASES:
        padded = np.where(MASK, y, -100) if y.ndim == 2 else np.where(MASK[..., None], y, np.nan)
        values, weights = cost(fed(padded), z, fed(MASK), fed(WEIGHTS))
        objective = (values * weights).sum() / weights.sum()
        outputs += [objective, pytensor.grad(objective, z)]
    found, direction = run(outputs), np.random.default_rng(1).normal(size=Z.shape) * 1e-6
    for value, grad, (_, y, formula) in zip(found[::2], found[1::2], CASES, strict=True):
        at, above, below = (np.average(formula(y, Z + k * direction), weights=weight) for k in (0, 1, -1))
        assert value == pytest.approx(at)
        assert (grad * direction).sum() == pytest.approx((above - below) / 2, rel=1e-6)
        assert not grad[~MASK].any()


def test_a_mask_is_left_out_where_the_time_axis_is_gone():
    z, y = fed(Z[:, -1]), fed(TARGETS[:, -1])
    labelled, fitted = run([cross_entropy(fed(LABELS[:, -1]), z, fed(MASK)), mse(y, z, fed(MASK))])
    np.testing.assert_allclose(labelled, -picked(log_softmax(Z, -1), LABELS)[:, -1])
    np.testing.assert_allclose(fitted, ((Z - TARGETS) ** 2)[:, -1].mean(-1))


def test_a_mask_applies_to_one_output_per_step():
    y, z, mask = fed(TARGETS[..., 0]), fed(Z[..., :1]), fed(MASK)
    found = run([*mse(y, z, mask), *mse(y, z[..., 0], mask), *mse(y, z, mask[..., None])])
    for values, weights in zip(found[::2], found[1::2], strict=True):
        np.testing.assert_allclose(values, MASK * (Z - TARGETS)[..., 0] ** 2)
        np.testing.assert_array_equal(weights, MASK)


@pytest.mark.parametrize(
    "layers",
    [
        [L.GRU(2), L.Dense(5, "tanh")],
        [L.LSTM(5)],
        [L.Bidirectional(L.RNN(2), L.RNN(3, reverse=True))],
        [L.Dense(5), L.GlobalAveragePool()],
        [L.Dense(5), L.GlobalMaxPool()],
        [L.Dense(5), L.Lambda(lambda x: x[:, -1])],
    ],
)
def test_as_many_units_as_steps_is_refused_as_ambiguous(layers):
    with pytest.raises(ValueError, match="units, not steps"):
        mse(fed(TARGETS[..., 0]), Sequential(layers)(fed(Z), fed(MASK)), fed(MASK))


@pytest.mark.parametrize("squeeze", [L.Flatten(), L.Lambda(lambda x: x[..., 0]), L.Lambda(lambda x: x.sum(-1))])
def test_a_models_output_for_each_step_is_masked(squeeze):
    output = Sequential([L.RNN(2, return_sequences=True), L.Dense(1), squeeze])(fed(Z))
    _, weights = mse(fed(TARGETS[..., 0]), output, fed(MASK))
    assert weights.ndim == 2


def test_a_column_and_a_vector_are_the_same():
    y, z = np.array([1, 0, 0, 1]), Z[:, 0, 0]
    forms = [(y[:, None], z[:, None]), (y, z[:, None]), (y[:, None], z), (y, z)]
    found = np.reshape(run([f(fed(a), fed(b)) for a, b in forms for f in EVERY]), (len(forms), len(EVERY), 4))
    right, margin = (z > 0) == y, (2 * y - 1) * z
    log_loss = -np.log(expit(margin))
    expected = [log_loss, log_loss, (z - y) ** 2, abs(z - y), huber_formula(y[:, None], z[:, None])]
    expected += [np.maximum(0, 1 - margin), right, ~right, right, right]
    np.testing.assert_allclose(found, [expected] * len(forms))


@pytest.mark.parametrize("f", EVERY, ids=lambda f: f.__name__)
def test_other_mismatches_name_both_shapes(f):
    with pytest.raises(ValueError, match=rf"{f.__name__}: .*\(None, 2\).*\(None, 3\)"):
        f(fed(np.zeros((4, 2))), fed(Z[:, 0]))


@pytest.mark.parametrize(("y", "z"), [((4,), (4, 3)), ((4, 1), (4, 3)), ((4, 3), (4, 1)), ((1, 3), (4, 3))])
def test_nothing_broadcasts_when_sizes_are_known_only_at_run_time(y, z):
    with pytest.raises((ValueError, AssertionError), match="shape"):
        run(mse(pytensor.shared(np.zeros(y)), pytensor.shared(np.zeros(z))))


def test_masks_and_weights_must_fit():
    with pytest.raises(ValueError, match=r"mask has shape \(None, 4\).*\(None, 5, 3\)"):
        cross_entropy(fed(LABELS), fed(Z), fed(MASK[:, :4]))
    with pytest.raises(ValueError, match=r"weights has shape \(None, 3\)"):
        cross_entropy(fed(LABELS[:, 0]), fed(Z[:, 0]), weights=fed(Z[:, 0]))


@pytest.mark.parametrize("f", [cross_entropy, metrics.accuracy, hinge])
def test_bad_labels_give_value_and_row(f):
    y = T.dvector()
    compiled = function([y], f(y, fed(Z[:, 0])))
    for bad in (3.0, -1.0, 0.5, np.nan):
        with pytest.raises(ValueError, match=f"label {bad} in row 2"):
            compiled([0, 1, bad, 2])


def test_targets_that_are_no_probabilities_are_refused():
    with pytest.raises(ValueError, match=r"label -1\.0 in row 1"):
        run(binary_cross_entropy(fed([1, -1, 1, 1]), fed(Z[:, 0, 0])))
    with pytest.raises(ValueError, match="binary_accuracy"):
        run(metrics.accuracy(fed(np.ones((4, 3))), fed(Z[:, 0])))


def test_hinge_takes_minus_one_for_the_negative_class():
    np.testing.assert_allclose(run(hinge(fed([-1, 1, -1]), fed([0.5, 0.25, -3.0]))), [1.5, 0.75, 0])


def test_extreme_logits():
    z = fed(np.array([[1e4, -1e4, -np.inf], [1e4, -1e4, -np.inf]], "float32"))
    labelled, binary = cross_entropy(fed([0, 1]), z), binary_cross_entropy(fed([[1, 0], [0, 1]]), z[:, :2])
    found = run([labelled, binary, pytensor.grad(labelled.sum() + binary.sum(), z)])
    np.testing.assert_allclose(found[:2], [[0, 2e4], [0, 1e4]])
    np.testing.assert_allclose(found[2], [[0, 0, 0], [1.5, -1.5, 0]])


def test_softmax_and_sigmoid_are_never_applied_twice():
    z, labels, y = fed(Z * 400), fed(LABELS), fed(TARGETS)
    softmax, sigmoid = T.special.softmax(z, axis=-1), T.sigmoid(z)
    pairs = [
        (cross_entropy(labels, softmax), cross_entropy(labels, z)),
        (cross_entropy(labels[:, -1], softmax[:, -1]), cross_entropy(labels[:, -1], z[:, -1])),
        (binary_cross_entropy(y.flatten(2), sigmoid.flatten(2)), binary_cross_entropy(y, z)),
        (metrics.accuracy(labels[:, 0] % 2, sigmoid[:, 0, 0]), metrics.accuracy(labels[:, 0] % 2, z[:, 0, 0])),
    ]
    found = run([value for pair in pairs for value in pair])
    np.testing.assert_allclose(found[::2], found[1::2], equal_nan=False)
    for cost, target, output, message in [
        (cross_entropy, labels, sigmoid, "a sigmoid"),
        (cross_entropy, labels, T.clip(softmax, 1e-7, 1), "clipped"),
        (cross_entropy, labels, T.special.softmax(z, axis=1), "last axis"),
        (binary_cross_entropy, y, softmax, "a softmax"),
    ]:
        with pytest.raises(ValueError, match=f"takes logits.*{message}"):
            cost(target, output)


def test_swapped_arguments_are_noticed():
    with pytest.raises(TypeError, match="swapped"):
        cross_entropy(fed(Z), fed(LABELS))


def test_gaussian_kl_equals_the_integral():
    mean, log_variance, x = Z[:, 0], TARGETS[:, 0] - 0.5, np.linspace(-20, 20, 4001)[:, None, None]
    log_q = -((x - mean) ** 2 / np.exp(log_variance) + log_variance + np.log(2 * np.pi)) / 2
    integral = (np.exp(log_q) * (log_q + (x**2 + np.log(2 * np.pi)) / 2)).sum(axis=(0, 2)) * 0.01
    np.testing.assert_allclose(run(gaussian_kl(fed(mean), fed(log_variance))), integral)
