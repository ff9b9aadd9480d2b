import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.graph.traversal import toposort

from framework import function
from framework.engine.graph.graph import Graph
from framework.engine.ops.recurrent.gated import gated
from framework.engine.ops.recurrent.recurrence import Recurrence, recur
from framework.engine.ops.recurrent.steps import is_product

pytestmark = pytest.mark.optimised

MASK = np.array([[1, 1, 0], [1, 0, 0], [0, 1, 0], [1, 0, 0]], bool)


def check_two_orders(build, shapes, batched):
    """Each input's gradient, and that of a penalty on all the gradients, against central differences."""
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape) for shape in shapes]
    free = [(None, None, *shapes[0][2:]), *((None, *shape[1:]) for shape in shapes[1:batched]), *shapes[batched:]]
    inputs = [T.tensor(dtype="float64", shape=shape) for shape in free]
    outputs, last, final = build(*inputs)
    cost = sum(T.sin(result).sum() for result in [outputs, last, *final] if result.dtype == "float64")
    first = pytensor.grad(cost, inputs)
    penalty = sum((gradient**2).sum() for gradient in first)
    run = function(inputs, [cost, penalty, *first, *pytensor.grad(penalty, inputs)])
    gradients = run(*values)[2:]
    for index, value in enumerate(values):
        direction = rng.normal(size=value.shape)
        up, down = (run(*values[:index], value + by * direction, *values[index + 1 :]) for by in (1e-6, -1e-6))
        for order in (0, 1):
            slope = (gradients[order * len(values) + index] * direction).sum()
            assert abs(slope) > 1e-4
            assert slope == pytest.approx((up[order] - down[order]) / 2e-6, rel=1e-5)


def test_gradients_of_a_step_that_reuses_weights_and_counts_in_integers():
    def build(xs, h, memory, W, U, gain):
        def step(x, state):
            old, clock = state
            attended = (T.special.softmax((memory * old[:, None]).sum(2), axis=1)[..., None] * memory).sum(1)
            new = T.tanh(x @ W + T.dot(T.tanh(old @ U), U.T) + attended * (2 * gain)) + 0.1 * clock[:, None]
            return new[:, :1] * x, (new, clock + 1)

        return recur(step, xs, T.as_tensor(MASK), [h, T.zeros(xs.shape[1], "int32")], reverse=True)

    check_two_orders(build, [(4, 3, 5), (3, 2), (3, 6, 2), (5, 2), (2, 2), ()], batched=3)


def test_gradients_of_an_lstm():
    def build(xs, h, c, *weights):
        return gated("lstm", xs, None, [h, c], weights, reverse=False)

    check_two_orders(build, [(4, 3, 5), (3, 2), (3, 2), (5, 8), (2, 8), (8,)], batched=3)


def test_gradients_of_a_masked_gru_in_reverse():
    def build(xs, h, *weights):
        return gated("gru", xs, T.as_tensor(MASK), [h], weights, reverse=True)

    check_two_orders(build, [(4, 3, 5), (3, 2), (5, 6), (2, 6), (6,), (2,)], batched=2)


def test_each_loop_keeps_only_the_product_that_depends_on_the_step_before():
    xs, h, W, U = T.tensor3(), T.matrix(), T.matrix(), T.matrix()

    def step(x, state):
        new = T.tanh(x @ W + state[0] @ U)
        return new, (new,)

    gradients = pytensor.grad(recur(step, xs, None, [h])[1].sum(), [W, U])
    graph = Graph([xs, h, W, U], gradients).optimised
    forward, backward = (node.op.step for node in toposort(graph.outputs) if isinstance(node.op, Recurrence))
    assert [sum(map(is_product, toposort(step.outputs))) for step in (forward, backward)] == [1, 1]
    assert not any("Tanh" in str(node.op) for node in toposort(backward.outputs))


def test_the_gradient_of_a_log_probability_in_a_step_stays_finite():
    xs, total = T.tensor3(dtype="float32"), T.matrix(dtype="float32")

    def step(x, state):
        new = state[0] + T.log(T.sigmoid(x))
        return new, (new,)

    cost = recur(step, xs, None, [total])[1].sum()
    run = function([xs, total], [cost, pytensor.grad(cost, xs)])
    value, gradient = run(np.full((2, 1, 1), -200, "float32"), np.zeros((1, 1), "float32"))
    assert value == -400
    np.testing.assert_array_equal(gradient, 1)


def test_one_loop_nests_in_another_and_runs_in_plain_pytensor():
    xs = T.tensor3(dtype="float64")

    def inner(x, state):
        return state[0] * x, (state[0] * x,)

    def outer(x, state):
        product = recur(inner, x.T, None, [state[0]])[1]
        return product, (product,)

    last = recur(outer, xs, None, [T.ones(xs.shape[1], "float64")])[1]
    data = np.random.default_rng(0).uniform(0.5, 2, (3, 2, 4))
    expected = data.prod(axis=(0, 2))
    run = pytensor.function([xs], [last, pytensor.grad(last.sum(), xs)], mode="FAST_COMPILE")
    for result, wanted in zip(run(data), [expected, expected[:, None] / data], strict=True):
        np.testing.assert_allclose(result, wanted)


@pytest.mark.parametrize(("wrong", "message"), [(1, "state and the weights"), (3, "the weights"), (6, "were given")])
def test_shapes_are_checked_before_any_kernel_reads_them(wrong, message):
    shapes = [(4, 3, 5), (3, 2), (5, 6), (2, 6), (6,), (2,), (4, 3, 2)]
    inputs = [T.tensor(dtype="float32", shape=(None,) * len(shape)) for shape in shapes]
    inputs[1] = T.matrix(dtype="float32", shape=(None, 2))
    outputs = gated("gru", inputs[0], None, inputs[1:2], inputs[2:6], reverse=False)[0]
    run = function(inputs, pytensor.grad(None, inputs[0], known_grads={outputs: inputs[6]}))
    shapes[wrong] = (shapes[wrong][0] - 1, *shapes[wrong][1:])
    with pytest.raises(ValueError, match=message):
        run(*(np.ones(shape, "float32") for shape in shapes))
