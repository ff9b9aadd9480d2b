import os
import signal

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.compile import In, UnusedInputError
from pytensor.graph import Apply, Op
from pytensor.graph.utils import MissingInputError
from pytensor.raise_op import Assert
from pytensor.scan.utils import until

from framework import function
from framework.engine.lowerings import foreign
from framework.engine.ops import noise
from framework.engine.ops.checks import check_indices
from framework.engine.ops.windowed.convolution import convolve
from framework.errors import SlowPathWarning

pytestmark = pytest.mark.optimised

X = np.sin(np.arange(24.0) ** 1.5).reshape(6, 4)


def test_updates_are_simultaneous_and_do_not_alias():
    a, b = pytensor.shared(np.zeros(3)), pytensor.shared(np.ones(3))
    assert function([], updates={a: b, b: a})() is None
    assert (a.get_value().tolist(), b.get_value().tolist()) == ([1, 1, 1], [0, 0, 0])
    c = pytensor.shared(np.zeros(3))
    twice = a * 2
    function([], updates={b: a, c: a})()
    b.get_value(borrow=True)[0] = 5
    assert a.get_value()[0] == c.get_value()[0] == 1
    function([], updates={b: twice, c: twice})()
    b.get_value(borrow=True)[0] = 5
    assert c.get_value()[0] == 2


def test_shared_variables_stay_coherent_with_plain_pytensor():
    w = pytensor.shared(np.ones(3))
    plain = pytensor.function([], w.sum(), updates={w: w + 1}, mode="FAST_COMPILE")
    ours = function([], w.sum(), updates={w: w * 2})
    assert [ours(), plain(), ours(), plain()] == [3, 6, 9, 18]
    assert ours() == 21
    w.get_value()[:] = 0
    assert ours() == 42
    w.get_value(borrow=True)[:] = 1
    assert ours() == 3
    w.set_value(np.ones(5))
    assert ours() == 5


def test_call_semantics():
    x, y = T.fscalar("x"), T.lscalar("y")
    optional = In(y)
    optional.value = 2**40  # as Theano's In sets it; PyTensor's refuses the argument
    f = function([x, optional], {"sum": x + 1, "big": y + 1})
    assert f(1) == {"sum": 2, "big": 2**40 + 1}
    assert f(y=1, x=2)["big"] == 2
    assert f(1)["sum"].flags.writeable
    for args, kwargs, words in [((), {}, "Missing"), ((1, 2, 3), {}, "Too many"), ((1,), {"z": 1}, "Unknown")]:
        with pytest.raises(TypeError, match=words):
            f(*args, **kwargs)
    with pytest.raises(TypeError, match="Bad input argument y"):
        f(1, 0.5)
    with pytest.raises(UnusedInputError, match="y"):
        function([x, y], x * 2)
    with pytest.raises(MissingInputError, match="y"):
        function([x], x * y)


@pytest.mark.parametrize("rows", [1, 6])
def test_expressions_on_an_unknown_batch_size(rows):
    x = T.dmatrix()
    n, v = x.shape[0], X[:rows]
    pairs = [
        (x[: n - 1], v[:-1]),
        (T.einsum("bi,bj->bij", *[T.specify_shape(x, (None, 4))] * 2), v[:, :, None] * v[:, None]),
        (x.reshape((n * 2, -1)), v.reshape(rows * 2, -1)),
        (x[T.arange(n), T.argmax(x, axis=1)], v.max(axis=1)),
        (T.concatenate([x, T.ones((n, 1))], axis=1), np.c_[v, np.ones(rows)]),
        (T.eye(n) @ x / n, v / rows),
        (T.cumsum(x, axis=1), v.cumsum(axis=1)),
        (T.sort(x, axis=1), np.sort(v, axis=1)),
        (T.repeat(x, n + 1, axis=1), v.repeat(rows + 1, axis=1)),
        (T.split(x, [1, 3], n_splits=2, axis=1)[1], v[:, 1:]),
        (T.inc_subtensor(x[:, [0, 0]], 1), v + np.array([2, 0, 0, 0])),
        (T.log(T.special.softmax(1e5 * x, axis=1)).min(axis=1), 1e5 * (v.min(axis=1) - v.max(axis=1))),
        (T.softplus(x) * T.sigmoid(x), np.log1p(np.exp(v)) / (1 + np.exp(-v))),
        (pytensor.grad(T.dot(x.reshape((n, 2, 2)), X[:2]).sum(), x), np.tile(X[:2].sum(axis=1), (rows, 2))),
        (x[x > 0].sum(), v[v > 0].sum()),
    ]
    for result, (_, expected) in zip(function([x], [pair[0] for pair in pairs])(v), pairs, strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9)


def test_minibatch_slices_in_givens_stay_on_xla():
    data, i, x = pytensor.shared(X), T.lscalar(), T.dmatrix()
    f = function([i], x.mean(axis=0) * x.shape[0], givens={x: data[i * 4 : (i + 1) * 4]})
    np.testing.assert_allclose([f(0), f(1)], [X[:4].sum(axis=0), X[4:].sum(axis=0)])


def test_scan_and_its_gradient_with_taps():
    x = T.dmatrix()
    start = {"initial": T.ones((2, 4), "float64"), "taps": [-2, -1]}
    states = pytensor.scan(lambda v, a, b: T.tanh(v * a + b), sequences=x, outputs_info=start, return_updates=False)

    def reference(values):
        a = b = np.ones(4)
        total = 0
        for v in values:
            a, b = b, np.tanh(v * a + b)
            total += b.sum()
        return total

    value, gradient = function([x], [states.sum(), pytensor.grad(states.sum(), x)])(X)
    np.testing.assert_allclose(value, reference(X))
    steps = np.eye(24).reshape(24, 6, 4) * 1e-6
    np.testing.assert_allclose(
        gradient.ravel(), [(reference(X + h) - reference(X - h)) / 2e-6 for h in steps], atol=1e-7
    )


def test_a_size_that_is_an_argument_is_compiled_in():
    k = T.iscalar()
    powers = pytensor.scan(lambda p: p * 2, outputs_info=T.ones(()), n_steps=k, return_updates=False)
    f = function([k], powers)
    assert (f(2).tolist(), f(3).tolist()) == ([2, 4], [2, 4, 8])


def test_what_xla_cannot_hold_runs_on_the_host():
    x, count = T.dvector(), pytensor.shared(0)
    doubled = pytensor.scan(
        lambda p: (p * 2, until(p * 2 > x.sum())), outputs_info=T.ones(()), n_steps=99, return_updates=False
    )
    f = function([x], [x[x > 0], doubled], updates={count: count + 1})
    with pytest.warns(SlowPathWarning, match="runs in Python"):
        positive, powers = f([-1, 2, 5])
    assert (positive.tolist(), powers.tolist(), count.get_value()) == ([2, 5], [2, 4, 8], 1)


def test_failed_checks_raise_and_change_nothing():
    i, label, v, count = T.lvector(), T.dvector(), T.dscalar(), pytensor.shared(0)
    outputs = [T.constant(X)[i], check_indices(label, 3, "label"), Assert("needs a positive v")(v, v > 0)]
    f = function([i, label, v], outputs, updates={count: count + 1})
    assert f([-6], [2], 1)[1].tolist() == [2]
    with pytest.raises(IndexError, match="6"):
        f([6], [2], 1)
    for bad in (3, -1, 0.5, np.nan):
        with pytest.raises(ValueError, match=f"label {float(bad)} in row 1"):
            f([0], [0, bad], 1)
    with pytest.raises(AssertionError, match="positive v"):
        f([0], [2], -1)
    assert count.get_value() == 1


class Thirds(Op):
    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        if inputs[0][0] < 0:
            raise KeyError("mine")
        output_storage[0][0] = inputs[0][1:] / 3


def test_a_python_op_runs_in_full_precision_with_one_notice(monkeypatch):
    monkeypatch.setattr(foreign, "_announced", set())
    x = T.dvector()
    f = function([x], Thirds()(x) + 1)
    with pytest.warns(SlowPathWarning, match="Thirds"):
        assert f([1, 1]).tolist() == [1 + 1 / 3]
    assert f([1, 3, 6]).tolist() == [2, 3]
    with pytest.raises(KeyError, match="mine"):
        f([-1, 1])


@pytest.mark.filterwarnings("ignore::framework.engine.lowerings.foreign.SlowPathWarning")
def test_ctrl_c_within_a_python_op_is_a_keyboard_interrupt():
    class Interrupted(Thirds):
        def perform(self, node, inputs, output_storage):
            os.kill(os.getpid(), signal.SIGINT)
            output_storage[0][0] = inputs[0]

    x = T.vector(shape=(2,))
    f = function([x], Interrupted()(x) + 1)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        with pytest.raises(KeyboardInterrupt):
            f([1, 1])
    finally:
        signal.signal(signal.SIGINT, before)


def test_noise_has_its_distribution_and_depends_on_the_key_alone():
    from scipy import stats

    key = pytensor.shared(noise.new_key(0))
    draws = [noise.uniform(key, (20000,), "float32"), noise.normal(noise.advance(key), (100, 200), "float64")]
    f = function([], draws, updates={key: noise.advance(key, 2)})
    (u, n), (u2, _) = f(), f()
    assert stats.kstest(u, "uniform").pvalue > 0.01
    assert stats.kstest(n.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef([u, u2, n.ravel(), np.roll(u, 1)]) - np.eye(4)).max() < 0.03
    key.set_value(noise.new_key(0))
    np.testing.assert_array_equal(pytensor.function([], draws[0], mode="FAST_COMPILE")(), u)


def test_a_vectorised_jacobian_through_an_engine_op():
    x, kernel = T.dtensor3(), T.dtensor3()
    jacobian = pytensor.gradient.jacobian(convolve(x, kernel).ravel(), kernel, vectorize=True)
    result = function([x, kernel], jacobian)(np.arange(4.0).reshape(1, 4, 1), np.ones((2, 1, 1)))
    assert result.squeeze().tolist() == [[0, 1], [1, 2], [2, 3]]


def test_an_op_that_reads_a_stream_loses_no_batch():
    batches = iter(X)

    class Feed(Op):
        def make_node(self):
            return Apply(self, [], [T.dvector()])

        def do_constant_folding(self, graph, node):
            return False

        def perform(self, node, inputs, outputs):
            outputs[0][0] = next(batches)

    doubled = function([], 2 * Feed()())
    np.testing.assert_array_equal([doubled() for _ in X], 2 * X)


def test_a_scan_of_no_steps_is_refused():
    x = T.dvector()
    sums = pytensor.scan(lambda value, total: total + value, x, T.zeros((), "float64"), return_updates=False)
    with pytest.raises(ValueError, match="at least one step"):
        function([x], sums)([])


def test_reading_back_what_was_written_to_a_repeated_row_gives_one_value():
    x, y, rows = T.dvector(), T.dvector(), T.lvector()
    first, second, third = function([x, y, rows], x[rows].set(y)[rows])([0, 0], [1, 2, 3], [1, 0, 1])
    assert (first, second) == (third, 2)
