"""Where a function runs, NumPy or XLA, and that it gives the same in both."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.ifelse import ifelse

from framework.compat import runner
from framework.engine.run.runner import Runner
from tests.effort import if_thorough

REFERENCE = Path(__file__).parents[1] / "reference"


@pytest.fixture
def xla_calls(monkeypatch):
    """The shape of the first argument in each call that goes to XLA."""
    shapes, run = [], Runner._run_on_xla
    monkeypatch.setattr(
        Runner, "_run_on_xla", lambda self, *given: shapes.append(given[0][0].shape) or run(self, *given)
    )
    return shapes


@pytest.fixture(params=["numpy", "xla"])
def anywhere(request, monkeypatch):
    monkeypatch.setattr(runner.TheanoRunner, "_is_worth_compiling", lambda self, shapes: request.param == "xla")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["programs", "idioms", *if_thorough("cases", "surface")])
def test_numpy_gives_the_results_that_were_recorded_from_theano(name, monkeypatch):
    monkeypatch.setattr(runner.TheanoRunner, "_run_on_xla", lambda self, values, shared: None)
    monkeypatch.syspath_prepend(REFERENCE)
    with theano.change_flags(floatX="float32"):
        assert importlib.import_module("compare").failures(name) == 0


def test_a_loop_is_compiled_only_for_a_length_that_keeps_coming(xla_calls):
    rng = np.random.RandomState(0)
    table, weights = rng.randn(20, 4), rng.randn(4, 4) / 2
    E, U, words = theano.shared(table), theano.shared(weights), T.lvector()
    states, _ = theano.scan(lambda e, h: T.tanh(e + T.dot(h, U)), E[words], T.zeros((4,), "float64"))
    cost = T.sqr(states).mean()
    step = theano.function([words], [cost, T.grad(cost, U)[0, 1]])

    def expected(sentence, nudge=0):
        state, total, nudged = np.zeros(4), 0.0, weights.copy()
        nudged[0, 1] += nudge
        for word in sentence:
            state = np.tanh(table[word] + state @ nudged)
            total += (state**2).mean()
        return total / len(sentence)

    for length in [*range(1, 31), *[7] * 31]:
        sentence = rng.randint(20, size=length)
        slope = (expected(sentence, 1e-6) - expected(sentence, -1e-6)) / 2e-6
        np.testing.assert_allclose(step(sentence), [expected(sentence), slope], atol=1e-8)
    assert set(xla_calls) == {(7,)}


def test_without_a_loop_the_first_shapes_are_compiled(xla_calls):
    x = T.dvector()
    total = theano.function([x], T.sqr(x).sum())
    assert [total(np.full(size, 2.0)) for size in (1, 2, 3, 4, 5, 2)] == [4, 8, 12, 16, 20, 8]
    assert xla_calls == [(1,), (2,), (3,), (2,)]


def test_a_call_changes_no_argument_and_its_results_share_no_memory(anywhere):
    x, W = T.dvector(), theano.shared(np.ones(2))
    given, doubled = np.ones(2), 2 * x
    outputs = [x, W, doubled, doubled, doubled[::-1], T.inc_subtensor(x[:1], 1)]
    results = theano.function([x], outputs, updates={W: doubled})(given)
    for result in results:
        result += 10
    assert [result[0] for result in results] == [11, 11, 12, 12, 12, 12]
    assert given.tolist() == [1, 1] and W.get_value().tolist() == [2, 2]


def test_a_size_of_one_is_not_stretched_unless_it_is_declared(anywhere):
    x, y = T.dvector(), T.dvector()
    with pytest.raises(ValueError, match="broadcast"):
        theano.function([x, y], x + y)([1], [1, 2])


def test_ifelse_skips_a_branch_that_could_not_be_computed(anywhere):
    project, x, W = T.iscalar(), T.dmatrix(), T.dmatrix()
    f = theano.function([project, x, W], ifelse(project, T.dot(x, W), x))
    rows, weights = np.arange(6.0).reshape(2, 3), np.arange(12.0).reshape(3, 4)
    assert (f(1, rows, weights) == rows @ weights).all() and (f(0, rows, weights.T) == rows).all()
    with pytest.raises(ValueError):
        f(1, rows, weights.T)
    largest = theano.function([x], ifelse(T.gt(x.shape[0], 0), x.max(), np.float64(-1)))
    assert largest(rows) == 5 and largest(rows[:0]) == -1


def test_ifelse_may_give_an_update_another_shape(anywhere):
    x, started, state = T.dmatrix(), theano.shared(np.int8(0)), theano.shared(np.zeros((5, 7)))
    new = ifelse(started, state + x, x)
    step = theano.function([x], new.sum(), updates=[(state, new), (started, np.int8(1))])
    assert [step(np.ones((2, 3))) for _ in range(3)] == [6, 12, 18]


def test_ifelse_runs_no_op_of_the_branch_that_it_leaves(anywhere):
    seen, x = [], T.dvector()
    noted = theano.as_op([T.dscalar], [T.dscalar])(lambda value: seen.append(float(value)) or value)
    picked, _ = theano.scan(lambda value: ifelse(value > 0, noted(value), -value), x)
    assert theano.function([x], picked)([-1, 2, -3]).tolist() == [1, 2, 3] and seen == [2]


def test_ifelse_guards_an_index(anywhere):
    i, x = T.lscalar(), T.dvector()
    f = theano.function([i, x], ifelse(i < x.shape[0], x[i], np.float64(0)))
    assert (f(1, [4, 5]), f(9, [4, 5])) == (5, 0)


@pytest.mark.parametrize(("border", "stride"), [("valid", (1, 1)), ("full", (2, 1))])
def test_a_float64_convolution_runs_in_numpy(xla_calls, border, stride):
    from scipy.signal import convolve

    rng = np.random.RandomState(0)
    images, filters, x, W = rng.randn(2, 3, 6, 5), rng.randn(4, 3, 3, 2), T.dtensor4(), T.dtensor4()
    maps = T.nnet.conv2d(x, W, border_mode=border, subsample=stride)
    f = theano.function([x, W], [maps, *T.grad(T.sqr(maps).sum() / 2, [x, W])])
    result, to_images, to_filters = f(images, filters)
    planes = [[sum(convolve(*pair, border) for pair in zip(a, b, strict=True)) for b in filters] for a in images]
    np.testing.assert_allclose(result, np.array(planes)[:, :, :: stride[0], :: stride[1]])
    # The maps are linear in each operand, so a gradient's product with a direction follows from that direction's maps.
    for gradient, change in ((to_images, lambda d: f(d, filters)), (to_filters, lambda d: f(images, d))):
        direction = rng.randn(*gradient.shape)
        np.testing.assert_allclose((gradient * direction).sum(), (change(direction)[0] * result).sum())
    assert not xla_calls


def scalar_op(code, **methods):
    """With a gradient that passes straight through to the first input."""
    methods["c_code"] = lambda self, node, name, inputs, outputs, sub: code.format(*inputs, z=outputs[0])
    methods["grad"] = lambda self, inputs, gradients: [gradients[0], 0 * gradients[0]]
    return T.Elemwise(type("Own", (theano.scalar.BinaryScalarOp,), methods)(theano.scalar.same_out_nocomplex))


def test_a_scalar_op_whose_c_code_is_one_expression_needs_no_impl(anywhere):
    values, x, k = np.array([-2.5, -0.5, 0.5, 1.75], "float32"), T.fvector(), T.bscalar()
    cases = {
        "{z} = round({0});": [-3, -1, 1, 2],
        "{z} = rintf({0}); // to even": [-2, 0, 0, 2],
        "{z} = {0} >= 0 && !({0} > 1) ? 1 : -{1};": [7, 7, 1, 7],
        "{z} = {1} / 2 + {1} % 4 * 100 + 1 / 2;": [-303] * 4,
        "{z} = (int) {0} + 1 / 2.f;": [-1.5, 0.5, 0.5, 1.5],
        "{z} = fmax(std::floor({0}), -1) * pow(2, {1} + 8);": [-2, -2, 0, 2],
    }
    results = [scalar_op(code)(x, k) for code in cases]
    *found, slope = theano.function([x, k], [*results, T.grad(T.sqr(results[0]).sum(), x)])(values, -7)
    assert [row.tolist() for row in found] == list(cases.values()) and slope.tolist() == [-6, -2, 2, 4]


@pytest.mark.filterwarnings("ignore::framework.errors.SlowPathWarning")
@pytest.mark.parametrize(
    ("code", "reason"),
    [("{z} = 0; {z} += {0};", "not one assignment"), ("{z} = 1 + own({0});", r"`own\(input0\)` is not known")],
)
def test_any_other_c_code_needs_an_impl(code, reason):
    x = T.dvector()
    assert scalar_op(code, impl=lambda self, a, b: a * b)(x, x).eval({x: [3]}) == 9
    with pytest.raises(NotImplementedError, match=f"Own needs an `impl`.*{reason}"):
        scalar_op(code)(x, x).eval({x: [3]})


def test_a_draw_from_before_a_scan_is_new_at_each_step_unless_it_is_passed_in(anywhere):
    streams, w = theano.tensor.shared_randomstreams.RandomStreams(1), theano.shared(2.0)
    free, passed = streams.uniform(()), streams.uniform(())
    rows, updates = theano.scan(lambda same: w * T.stack([free, same]), non_sequences=passed, n_steps=3)
    draw = theano.function([], [rows, T.grad(rows.sum(), w)], updates=updates)
    (first, slope), (second, _) = draw(), draw()
    assert [len(set(column)) for column in np.concatenate([first, second]).T] == [6, 2]
    assert slope == pytest.approx(first.sum() / 2)


def test_a_borrowed_array_is_read_anew_until_the_variable_is_set(anywhere):
    array = np.zeros(2)
    W = theano.shared(array, borrow=True)
    total, double = theano.function([], W.sum()), theano.function([], updates={W: 2 * W})
    assert total() == 0
    array += 1
    assert total() == 2
    double()
    assert total() == total() == 4
