"""Each rule is reached, and keeps the values and gradients of the graph as it was written."""

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from pytensor.graph.traversal import toposort
from pytensor.tensor.special import softmax
from scipy import special

from framework import Dataset, Sequential, Trainer, function
from framework import layers as L
from framework.costs import mse
from framework.engine import Graph, before_grad, float_type, recur, simplified
from framework.engine.graph.rewrites import order
from framework.engine.graph.rewrites.rewriter import RULES
from framework.optimizers import SGD, Optimizer
from tests.engine.reference import as_written, assert_same
from tests.laws import test_graphs as law


def test_every_rule_has_its_place_in_the_order():
    sequences = (order.BEFORE_GRADIENT, order.FOR_XLA, order.FOR_HOST, order.FOR_EXPORT, order.FOR_STEP)
    assert {name for passes in sequences for rules in passes for name in rules} == set(RULES)


def test_every_rule_is_reached_and_keeps_values_and_gradients(monkeypatch):
    """Each link of the law alone, with NaN and without. On the host, since compiling them all would take minutes."""
    reached = set()

    def noting(name, function):
        return lambda *arguments: (found := function(*arguments), found is None or reached.add(name))[0]

    for name, rule in RULES.items():
        monkeypatch.setitem(RULES, name, rule._replace(function=noting(name, rule.function)))
    rng = np.random.default_rng(0)
    x, w, v = (
        pytensor.shared(rng.normal(size=shape).astype("float32"), shape=shape) for shape in [(8, 8), (8, 8), (8,)]
    )
    clean, rows = x.get_value(), pytensor.shared(np.array([3, 3, 0, 7, 3, 1, 1, 5]))
    chains = [[(name,)] for name in law.LINKS] + [[("cell", [("row",)])], [("scan", [("row",)], "last")]]
    chains += [[("until", [("row",)], reading, 2)] for reading in ("last", "extremes")]
    others = [T.linalg.slogdet(x)[1], x[w > 0].sum(), T.linalg.norm(x, axis=1), x.min(0)]

    def with_gradient(y):
        return [y, pytensor.grad(T.sin(y).sum(), x, disconnected_inputs="ignore")]

    with float_type("float32"):
        cases = [
            [with_gradient(law.Builder(w, v, rows, plain).chain(x, links)) for plain in (True, False)]
            for links in chains
        ]
        for written, graph in [*cases, *[([y], [y]) for y in others]]:
            host = Graph([], graph)
            Graph([], with_gradient(*before_grad(graph[:1]))).optimised  # noqa: B018
            for values in (clean, np.where(np.eye(8, k=6), np.float32("nan"), clean)):
                x.set_value(values)
                for position, pair in enumerate(zip(host.on_host([]), as_written(written), strict=True)):
                    assert_same(*pair, 1e-4, may_be_stabilised=position > 0)
        Graph([], cases[-1][1][:1]).optimised  # noqa: B018 (with no gradient, a scan that stops takes another rule)
    assert reached == set(RULES)


FAR = np.array([[-120, 0.5, 30, 150], [130, -20, 2, -110]])
LABELS, ROWS, PICKED = np.array([[1, 0, 1, 0], [0, 1, 1, 0]], "float32"), [0, 1], [0, 3]
CHOSEN = np.eye(4)[PICKED]
SOFTMAX, LOG_SOFTMAX = special.softmax(FAR, axis=1), special.log_softmax(FAR, axis=1)
UP, DOWN = special.expit(FAR), special.expit(-FAR)
LOG_UP, LOG_DOWN = special.log_expit(FAR), special.log_expit(-FAR)


def binary(p, labels=LABELS):
    return labels * T.log(p) + (1 - labels) * T.log(1 - p)


def logistic(x):
    return 1 / (1 + T.exp(-x))


def softmax_by_hand(x):
    return T.exp(x) / T.exp(x).sum(1, keepdims=True)


# Each formula, its true value at FAR, and the gradient of its sum. As written, float32 would give neither.
BINARY = (LABELS * LOG_UP + (1 - LABELS) * LOG_DOWN, LABELS * DOWN - (1 - LABELS) * UP)
PICKED_LOGS = (LOG_SOFTMAX[ROWS, PICKED], CHOSEN - SOFTMAX)
STABLE = {
    "log(1 + x)": (lambda x: T.log(1 + x * 1e-20), FAR * 1e-20, 1e-20),
    "exp(x) - 1": (lambda x: T.exp(x * 1e-20) - 1, FAR * 1e-20, 1e-20),
    "log(1 - p + eps)": (lambda x: T.log(1 - T.tanh(x * x * 200) + 1e-20), np.log(1e-20), 0),
    "log(1 + exp)": (lambda x: T.log(1 + T.exp(x)), -LOG_DOWN, UP),
    "log1p(exp)": (lambda x: T.log1p(T.exp(x)), -LOG_DOWN, UP),
    "log(sigmoid)": (lambda x: T.log(T.sigmoid(x)), LOG_UP, DOWN),
    "log1p(-sigmoid)": (lambda x: T.log1p(-T.sigmoid(x)), LOG_DOWN, -UP),
    "1 - sigmoid": (lambda x: 1 - T.sigmoid(x), DOWN, -UP * DOWN),
    "logit(sigmoid)": (lambda x: T.log(T.sigmoid(x) / (1 - T.sigmoid(x))), FAR, 1),
    "binary": (lambda x: binary(T.sigmoid(x)), *BINARY),
    "binary, flattened": (lambda x: binary(T.sigmoid(x).ravel(), LABELS.ravel()).reshape((2, 4)), *BINARY),
    "binary, by hand": (lambda x: binary(logistic(x)), *BINARY),
    "binary, by a switch": (lambda x: T.switch(LABELS, T.log(T.sigmoid(x)), T.log(1 - T.sigmoid(x))), *BINARY),
    "exp / (1 + exp)": (lambda x: T.log(T.exp(x) / (1 + T.exp(x))), LOG_UP, DOWN),
    "log(softmax)": (lambda x: T.log(softmax(x, axis=1)), LOG_SOFTMAX, 1 - 4 * SOFTMAX),
    "log(softmax)[labels]": (lambda x: T.log(softmax(x, axis=1))[ROWS, PICKED], *PICKED_LOGS),
    "log(softmax[labels])": (lambda x: T.log(softmax(x, axis=1)[ROWS, PICKED]), *PICKED_LOGS),
    "log(flat softmax[labels])": (lambda x: T.log(softmax(x, axis=1).ravel()[[0, 7]]), *PICKED_LOGS),
    "softmax by hand": (lambda x: softmax_by_hand(x)[:, 3], SOFTMAX[:, 3], SOFTMAX[:, 3:] * (np.eye(4)[3] - SOFTMAX)),
    "log(softmax by hand)": (lambda x: T.log(softmax_by_hand(x))[ROWS, PICKED], *PICKED_LOGS),
    "log(sum(exp))": (lambda x: T.log(T.exp(x).sum(1)), special.logsumexp(FAR, 1), SOFTMAX),
    "log(mean(exp))": (lambda x: T.log(T.exp(x).mean(1)), special.logsumexp(FAR, 1) - np.log(4), SOFTMAX),
    "log(exp + exp)": (lambda x: T.log(T.exp(x[0]) + T.exp(x[1])), np.logaddexp(*FAR), special.softmax(FAR, axis=0)),
    "exp * exp": (lambda x: T.exp(x) * T.exp(1 - 2 * x + x), np.e, 0),
    "log of a normal tail": (
        lambda x: T.log((1 + T.erf(x / 8)) / 2),
        special.log_ndtr(FAR / 8 * np.sqrt(2)),
        1 / (4 * np.sqrt(np.pi) * special.erfcx(-FAR / 8)),
    ),
    "guarded root": (lambda x: T.switch(x > 0, T.sqrt(x), 0), np.sqrt(FAR.clip(0)), (FAR > 0) / 2 / np.sqrt(abs(FAR))),
    "guarded exp": (
        lambda x: T.switch(x > 0, x, T.exp(x)),
        np.where(FAR > 0, FAR, np.exp(FAR)),
        np.exp(FAR.clip(max=0)),
    ),
    "missing targets": (
        lambda x: T.switch(LABELS, (x - np.where(LABELS, LABELS, np.nan)) ** 2, 0),
        LABELS * (FAR - 1) ** 2,
        LABELS * 2 * (FAR - 1),
    ),
    "compared root": (lambda x: x * (T.sqrt(x * LABELS) > 1), FAR * (FAR * LABELS > 1), FAR * LABELS > 1),
    "zero_grad of a root": (lambda x: x + 0 * zero_grad(T.sqrt(x * x * LABELS).sum(0)), FAR, 1),
    "squared distance": (lambda x: T.sqrt(x * x * LABELS) ** 2, FAR**2 * LABELS, 2 * FAR * LABELS),
}


def in_a_scan(formula, x):
    return pytensor.scan(formula, x[None], return_updates=False)[0]


@pytest.mark.parametrize("route", ["function", "trainer", "host", "scan", "export"])
def test_stabilisations(route):
    x, outputs = T.fmatrix(), []
    with float_type("float32"):
        for formula, *_ in STABLE.values():
            y = in_a_scan(formula, x) if route == "scan" else formula(x)
            (y,) = before_grad([y]) if route == "trainer" else [y]
            outputs += [y, pytensor.grad(y.sum(), x)]
    far = FAR.astype("float32")
    if route == "export":
        results = as_written(simplified([x], outputs).outputs, {x: far})
    else:
        results = Graph([x], outputs).on_host([far]) if route in ("host", "scan") else function([x], outputs)(far)
    for (name, (_, value, slope)), found, gradient in zip(STABLE.items(), results[::2], results[1::2], strict=True):
        np.testing.assert_allclose(found, value, rtol=1e-4, atol=1e-35 if "tail" not in name else 1e-7, err_msg=name)
        np.testing.assert_allclose(gradient, slope, rtol=1e-3, atol=1e-6, err_msg=name)


def test_sums_of_exponentials_at_infinity():
    x = T.dmatrix()
    values = np.array([[-np.inf, -np.inf], [np.inf, 0], [-np.inf, 1], [np.nan, 0]])
    for found in function([x], [T.log(T.exp(x).sum(1)), T.log(T.exp(x[:, 0]) + T.exp(x[:, 1]))])(values):
        np.testing.assert_array_equal(found, [-np.inf, np.inf, 1, np.nan])


def test_the_logarithm_of_a_determinant_that_overflows():
    x = T.fmatrix()
    sign, log = T.linalg.slogdet(x)
    results = function([x], [sign, log, pytensor.grad(log, x)])(100 * np.eye(40, dtype="float32"))
    for found, expected in zip(results, [1, 40 * np.log(100), np.eye(40) / 100], strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_zero_times_nan_is_nan_in_what_a_user_writes():
    x, y = T.dvector(), T.dvector()
    outputs = [T.switch(x > 0, x, 0) * y, T.zeros_like(x) * y, 0 * y, x / x, y - y]
    assert np.isnan(function([x, y], outputs)([0], [np.nan])).all()


def test_running_totals_of_small_integers_are_right_or_refused():
    mask, pixels = T.vector(dtype="bool"), T.vector(dtype="uint8")
    counts = T.cumsum(mask)
    found = function([mask], [counts.astype("int64"), counts / 2, counts > 1, counts - 1])([True] * 3)
    assert [x.tolist() for x in found] == [[1, 2, 3], [0.5, 1, 1.5], [False, True, True], [0, 1, 2]]
    total = function([pixels], T.cumsum(pixels))
    assert total([200, 55]).tolist() == [200, 255]
    for call in (lambda: total([200, 56]), lambda: function([mask], counts)([True, True])):
        with pytest.raises(ValueError, match="does not fit its dtype"):
            call()


def test_the_minimum_of_integers_can_be_the_lowest_of_their_type():
    x = T.bmatrix()
    found = function([x], [x.min(1), x.min(1, keepdims=True)])(np.array([[5, -128], [1, 2]], "int8"))
    assert [y.tolist() for y in found] == [[-128, 1], [[-128], [1]]]


def test_a_mask_that_follows_from_constants_and_shapes_can_index():
    x = T.dmatrix()
    f = function([x], [x[T.tri(x.shape[0]) > 0], x[T.nonzero(T.eye(2))]])
    assert [y.tolist() for y in f([[1, 2], [3, 4]])] == [[1, 3, 4], [1, 4]]


def test_the_work_of_rewriting_grows_with_the_graph_and_no_faster():
    x = y = z = T.fvector()
    for _ in range(10):
        y, z = y * y / T.sigmoid(y), T.exp(z + z) / (1 + T.exp(z + z))
    outputs = [T.log(y * z), pytensor.grad(T.log(y * z).sum(), x)]
    assert len(list(toposort(Graph([x], outputs).optimised.outputs))) < 3 * len(list(toposort(outputs)))


def marked(z):
    """Its slope at z = 1 is 0.25 - 1.5 + 0.125 + 0.0625 + 1."""
    log = T.log1p(z)
    scaled = grad_scale(log, 0.5) + grad_scale(log, -3.0)
    clipped = T.log1p(grad_clip(z, -1, 0.125)) + T.log1p(grad_clip(z, -1, 0.0625))
    return scaled + clipped + zero_grad(log) + z + disconnected_grad(T.round(z) - z)


class MarkedCell(L.Cell):
    def forward(self, x, state):
        h = state[0] + marked(x)
        return h, (h,)


@pytest.mark.parametrize("place", ["model", "cell", "scan", "inner graph", "recomputed"])
def test_gradient_markers_keep_their_settings(place):
    inner = T.ftensor3()
    layer = {
        "model": L.Lambda(marked),
        "cell": L.Recurrent(MarkedCell(1)),
        "scan": L.Lambda(lambda x: pytensor.scan(marked, x, return_updates=False)),
        "inner graph": L.Lambda(pytensor.OpFromGraph([inner], [marked(inner)])),
        "recomputed": L.recomputed(L.Lambda(marked)),
    }[place]
    model = Sequential([L.Dense(1, W=1.0, bias=False), layer, L.Lambda(lambda y: y.reshape((-1, 1)))])
    data = Dataset(np.ones((1, 1, 1), "float32"), np.zeros((1, 1), "float32"))
    Trainer(model, data, cost=lambda y, y_pred: y_pred[:, 0], optimizer=SGD(1.0), epochs=1, progress=False).run()
    assert 1 - model.params[0].get_value().item() == pytest.approx(-0.0625, abs=1e-6)


def test_a_weight_is_clipped_at_each_step_or_once_as_it_was_written():
    xs, w = T.dtensor3(), T.dmatrix()
    before = grad_clip(w, -1, 1)

    def gradient(weights):
        outputs, _, _ = recur(lambda x, state: (x @ weights(), state), xs, None, [T.zeros_like(xs[0])])
        return pytensor.grad(outputs.sum(), w)

    gradients = function([xs, w], [gradient(lambda: grad_clip(w, -1, 1)), gradient(lambda: before)])
    found = gradients(np.reshape([5, 0.5, 3], (3, 1, 1)), [[1]])
    assert [x.item() for x in found] == [2.5, 1]


@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        (lambda g: g / abs(g), [-1, 0]),
        (lambda g: T.log(1 + T.exp(-g)), [200, np.log(2)]),
    ],
)
def test_an_optimizers_rule_is_stabilised_too(direction, expected):
    class Rule(Optimizer):
        def rule(self, param, grad, state, rate, step):
            return rate * direction(grad), {}

    model, data = Sequential([L.Dense(1, W=0.0, bias=False)]), Dataset([[1.0, 0.0]], [100.0])  # the gradient is -200, 0
    Trainer(model, data, cost=mse, optimizer=Rule(1.0), epochs=1, progress=False).run()
    np.testing.assert_allclose(model.layers[0].W.get_value().ravel(), expected, rtol=1e-6)
