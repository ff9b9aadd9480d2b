"""Every Op that XLA computes, against its Python code in PyTensor. A new lowering needs a case here.

A group yields expressions of constants that the engine cannot see. All of them are compiled as one function.
"""

import itertools
import warnings

import jax
import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import DeepCopyOp
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import Assert
from pytensor.tensor import extra_ops, special
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.shape import Shape_i
from pytensor.tensor.signal import convolve1d

from framework import Dataset, Sequential, Trainer, function
from framework.costs import mse
from framework.engine.graph.graph import Graph
from framework.engine.graph.tracing import Trace, lower
from framework.engine.internals import conditionals
from framework.engine.lowerings import foreign
from framework.engine.lowerings.scalars import FUNCTIONS
from framework.errors import SlowPathWarning
from framework.layers import Dense, Lambda
from framework.optimizers import SGD

L = T.linalg
EDGES = [-np.inf, -200, -3, -2.5, -1, -0.5, -1e-9, 0, 1e-9, 0.3, 0.5, 1, 1.5, 2.5, 7, 30, 200, np.inf, np.nan]
MATRIX = np.array([[5, 1.5, -1], [0.5, 6, 2], [0.25, -0.75, 4]])  # either triangle stands for a positive definite one


def given(value, dtype=None):
    return pytensor.shared(np.array(value, dtype))


def noise(*shape, dtype="float64"):
    return given(np.random.default_rng(shape).normal(size=shape) * 3, dtype)


def integers(dtype):
    if dtype == "bool":
        return given([0, 1, 1, 0, 1, 1, 0], dtype)
    info = np.iinfo(dtype)
    return given([max(info.min, -100), 0, 1, 3, 16, 70, min(info.max, 2**40 + 1)], dtype)


def with_gradient(y, *inputs):
    """`y`, and the gradients of a sum in which each of its entries has another weight."""
    weights = T.cos(T.arange(y.size)).reshape(y.shape, ndim=y.ndim).astype(y.dtype)
    return [y, *pytensor.grad((y * weights).sum(), list(inputs))]


def scalar_ops(arity):
    ops = {type(op): op for op in vars(scalar).values() if type(op) in FUNCTIONS}
    ops |= {type(op): op for op in (scalar.add, scalar.mul, scalar.maximum, scalar.minimum)}
    return [Elemwise(op) for op in ops.values() if (op.nin if op.nin > 0 else 2) == arity]


def wherever_defined(ops, *operands):
    for op in ops:
        try:
            yield op(*operands)
        except (TypeError, NotImplementedError):  # PyTensor does not take these dtypes
            continue


def elementwise():
    # At their poles, JAX and SciPy differ in which of NaN, inf and -inf they give.
    with_poles = [T.gammaln, T.psi, T.tri_gamma, T.gammainc, T.gammaincc, Elemwise(scalar.polygamma)]
    one, two = ([op for op in scalar_ops(arity) if op not in with_poles] for arity in (1, 2))
    for x in (given(EDGES, "float32"), integers("int64")):
        yield from wherever_defined(one, x)
    yield from wherever_defined([T.abs, T.sign, T.invert, T.sqr, T.sqrt, T.reciprocal, T.log1p], integers("uint8"))
    edges, small = given(EDGES), given([0, 1, 2, 3, 7, 70, 100], "int8")
    for x, y in [(edges, edges), (integers("uint8"), small), (integers("int64"), given([0.5, 2, -3], "float32"))]:
        yield from wherever_defined(two, x[:, None], y)
    x, share = given([0.1, 0.5, 2, 30]), given([0, 0.2, 0.9, 1])
    yield from (op(y) for op in with_poles[:3] for y in (x - 3.25, small[1:]))
    yield from (op(x[:, None], small) for op in with_poles[3:5])
    yield T.polygamma(given([0, 1, 2, 3])[:, None], x)
    yield T.betainc(x[:, None, None], x[:, None], share)
    yield T.clip(edges, share[:, None, None], share[:, None])
    yield T.switch(edges, integers("uint8")[:, None], given(-1, "int8"))
    yield from (T.cast(x, dtype) for dtype in ("bool", "int8", "uint16", "float16", "complex64"))
    yield from wherever_defined([T.real, T.imag, T.conj, T.angle, T.abs, T.exp, T.sqrt], given([1 + 2j, -3j, -1]))
    inner = scalar.float64()
    yield Elemwise(scalar.Composite([inner], [scalar.exp(inner) + scalar.identity(inner)]))(x)
    for op in (T.abs, T.sqrt, T.tanh, T.sigmoid, T.softplus, T.erf, T.gammaln, T.psi, T.log1p):
        yield from with_gradient(op(x), x)


def rewritten_integers():
    """Expressions that PyTensor rewrites into others, which must not be computed in the operands' narrow type."""
    for dtype in ("uint8", "int8", "int64"):
        x = integers(dtype)
        yield from (x**2.0, x**-2.0, x**5.0, x ** np.int64(2), x * -1.0, 0.0 - x, 1.0 + x + x, 2.0 * x * x)
        yield from (T.log(1.0 + T.exp(x[:5])), 1 - T.sigmoid(x[:4]), T.exp(x[:5]) * T.exp(x[:5]))
        yield (x * 0.5).sum()


def reductions():
    for dtype in ("float32", "int8", "uint8", "bool"):
        x = given(np.arange(24).reshape(2, 3, 4) * 37 % 11 * 11, dtype)
        for op, axis in itertools.product((T.sum, T.prod, T.max, T.min, T.all, T.any, T.argmax), (None, (0, 2))):
            yield op(x, axis=axis)
        yield from (x.mean(1), x.var(1), x.argmin(-1))
    yield from (
        op(x, axis) for op in (T.cumsum, T.cumprod) for x in (noise(2, 3), integers("int32")) for axis in (0, None)
    )
    yield from (CAReduce(op, axis=0)(integers("uint8")[2:]) for op in (scalar.and_, scalar.or_, scalar.xor))
    cancelling = given([1e8, 1, -1e8, 1] * 3, "float32")
    yield from (cancelling.sum(acc_dtype="float64"), cancelling.mean(acc_dtype="float64"))
    yield given([0.5, 0.75, 1.5]).sum(dtype="int64", acc_dtype="float64")
    yield integers("uint8").sum(dtype="uint8")
    yield from (op(given([1, np.nan, 3])) for op in (T.max, T.min, T.argmax, T.argmin))
    yield from (op(noise(0, 2), axis=0) for op in (T.sum, T.prod, T.all, T.any))
    x = given([[2.0, 0, 3], [2, 0, 0], [2, 4, 4], [0, 0, 0]])
    for op in (T.prod, T.max, T.mean, T.cumsum, T.logsumexp, special.softmax, special.log_softmax):
        yield from with_gradient(op(x, axis=1), x)
    yield from (op(x, axis=axis) for op in (special.softmax, special.log_softmax) for axis in (None, 0))
    yield special.softmax(given([[0, -np.inf], [-np.inf, -np.inf], [np.nan, 1]]), axis=1)


def shapes_and_indices():
    x, rows, byte = noise(4, 5), given([3, -1, 0, 3]), given([200, 3], "uint8")
    for index in [np.s_[1], np.s_[::-2, 1:], np.s_[9:], rows, (rows, rows), (slice(1, None), rows), (rows[0], None)]:
        yield from with_gradient(x[index], x)
    for index in [np.s_[1], np.s_[1:3], np.s_[::-2, 1:], rows[:3:2], (slice(None), rows[:3:2]), np.eye(4, 5) > 0]:
        yield from (T.set_subtensor(x[index], 2), T.inc_subtensor(x[index], x[index] ** 2))
    yield from (T.inc_subtensor(x[rows], 1, ignore_duplicates=ignore) for ignore in (False, True))
    yield from (noise(300)[byte], T.inc_subtensor(noise(300)[byte], 1), T.inc_subtensor((x > 0)[rows], x[0] > 0))
    yield from (T.take(x, rows * 3, axis=1, mode=mode) for mode in ("clip", "wrap"))
    for y in (
        T.split_dims(T.join_dims(x, 0, 2), (2, x.shape[0] * x.shape[1] // 2), 0),
        x.reshape((2, -1)).T,
        T.concatenate([x, x[:, :2]], -1),
        T.repeat(x, [1, 0, 2, 1], axis=0),
        T.diag(x[0]),
    ):
        yield from with_gradient(y, x)
    yield from (T.tile(x, (2, 1)), T.roll(x, -2, 1), T.tril(x, 1), T.broadcast_to(x, (2, 4, 5)), T.zeros_like(x))
    yield from (T.eye(x.shape[0], 6, -1) * x[0, 0], T.arange(1, x.shape[0], 0.5), T.stack([x[0, 0], byte[0]]))
    yield from (*T.split(x, [1, 0, 4], n_splits=3, axis=-1), T.specify_shape(x, (4, None)), Shape_i(1)(x), x.shape)
    yield from (T.empty((2, x.shape[0]))[:0], T.as_tensor(T.scalar_from_tensor(x[0, 0]) * 2), DeepCopyOp()(x))
    yield from (extra_ops.cpu_contiguous(x), T.concatenate([byte, given([-1], "int8")]))
    yield from (T.diagonal(noise(2, 3, 4), offset, 2, 0) for offset in (-1, 0, 1))
    yield from (T.fill_diagonal(y, 7) for y in (x, x.T, noise(2, 2, 2)))
    for order in "CF":
        yield from T.unravel_index(given([1, 5, 11], "int8"), (3, 4), order=order)
        yield T.ravel_multi_index((given([60, 3], "int8"),) * 2, (70, 300), order=order)
        yield from (T.ravel_multi_index((rows, rows * 2), (3, 4), mode, order) for mode in ("wrap", "clip"))


def sorting():
    ties = given(np.arange(80).reshape(2, 40) * 7 % 3, "uint8")
    yield from (T.argsort(ties, axis, kind) for axis in (0, -1, None) for kind in ("stable", "mergesort"))
    x, edges = noise(3, 4), given(EDGES[::-1])
    yield from (*with_gradient(T.sort(x, axis=0), x), T.sort(edges), T.argsort(edges))
    for side in ("left", "right"):
        yield T.searchsorted(given(EDGES), edges, side)
        yield T.searchsorted(edges, x, side, sorter=T.argsort(edges))
        yield T.searchsorted(given([2**24, 2**24 + 1, 2**24 + 2]), given([2**24], "float32"), side)


def padding():
    x = noise(3)
    for mode in ("constant", "edge", "linear_ramp", "mean", "maximum", "wrap", "symmetric", "reflect"):
        yield T.pad(x, (0, 4), mode=mode)
    yield from with_gradient(T.pad(x, (2, 0), mode="symmetric"), x)


def products():
    x, y, whole = noise(2, 3, 4), noise(2, 4, 2), given([[100, 120], [-90, 7]], "int8")
    for product in (x @ y, x[0] @ y, x[0, 0] @ y[0], T.einsum("bij,bjk->ik", x, y), BatchedDot()(x, y)):
        yield from with_gradient(product, x, y)
    yield from (whole @ whole, whole @ noise(2, 2, dtype="float32"), L.kron(whole, x[0]), L.block_diag(whole, x[0]))
    for mode in ("full", "valid", "same"):
        yield from (convolve1d(x, y[0, 0], mode), convolve1d(y[0, 0], x[0, 0], mode))
        yield convolve1d(given([2**60 + 1, 3, 5]), whole[0] // 50, mode)
    yield from with_gradient(convolve1d(x[0, 0], y[0, 0]), x, y)


def linear_algebra():
    a, b, tall = given(MATRIX), noise(3, 2), noise(4, 3)
    for is_lower in (True, False):
        values, vectors = L.eigh(a, lower=is_lower)
        yield from (*with_gradient(values, a), vectors**2, L.eigvalsh(a, lower=is_lower))
        yield from (L.cholesky(a, lower=is_lower), L.cho_solve((a, is_lower), b))
        # A matrix each, since PyTensor takes what is assumed of one to hold in the whole graph.
        yield from (L.solve(given(MATRIX), b, assume_a=kind, lower=is_lower) for kind in ("sym", "her", "pos"))
        for unit, trans in ((False, 0), (True, 1)):
            yield L.solve_triangular(a, b[:, 0], lower=is_lower, unit_diagonal=unit, trans=trans)
    yield from (L.solve(given(MATRIX), b, assume_a=kind) for kind in ("tridiagonal", "banded", "diagonal"))
    yield from with_gradient(L.solve(a, b), a, b)
    for y in (L.inv(a), L.det(a), L.pinv(a), L.cholesky(a @ a.T), L.svd(a, compute_uv=False), L.norm(a)):
        yield from with_gradient(y, a)
    for x in (given(MATRIX * 4, "int32"), given([MATRIX, -MATRIX.T], "float32")):
        yield from (L.inv(x), L.det(x), L.solve(x, b), L.eigh(x)[0], L.svd(x, compute_uv=False), L.pinv(x))
    yield from (L.pinv(a, hermitian=True), L.pinv(given(np.diag([1, 3e-15]))), L.expm(a / 4))
    yield from (*L.summary.SLogDet()(-a), T.sort(abs(L.eig(a)[0])))
    yield from (*L.lu(a[::-1]), *L.lu(a[::-1], permute_l=True), L.lu_solve(L.lu_factor(a[[1, 2, 0]]), b))
    yield from (*L.qr(tall, mode="full"), *L.qr(tall, mode="economic"), L.qr(tall, mode="r"))
    yield from (part**2 for full in (True, False) for part in L.svd(tall, full_matrices=full))


def control():
    x, w = noise(4), given(0.5)

    def scan(step, start, **options):
        return pytensor.scan(step, x, start, return_updates=False, **options)

    totals, squares = scan(lambda value, total: [total * w + value, total**2], [w, None])
    yield from with_gradient(totals[-1] + squares, x, w)
    for index in (np.s_[-6:], np.s_[-6:-1], np.s_[:6], np.s_[-3], np.s_[-1]):
        # A scan each, since PyTensor fits a scan to the rows that are read.
        start = given(1.0)
        yield from (rows[index] for rows in scan(lambda value, total: [total + value, total**2], [start, None]))
    yield from with_gradient(scan(lambda v, a, b: T.tanh(v * a + b), {"initial": x[:3], "taps": [-3, -1]}), x)
    yield from with_gradient(scan(lambda v, h: T.sin(v + h * w), w, truncate_gradient=2, go_backwards=True), x, w)
    yield from (conditionals.ifelse(w > limit, T.exp(x + limit), T.cos(x + limit)) for limit in (0, 1))
    yield conditionals.ifelse(w > 0, x, given([1.0, 2, 3, 4]))
    yield Assert()(x, w > 0)
    inner = T.dvector()
    yield from with_gradient(OpFromGraph([inner], [T.sin(inner)])(x), x)


def in_python():
    """Options and Ops that XLA does not serve."""
    a, x = given(MATRIX), given([0.1, 0.5, 0.9])
    yield from (*L.qr(a, pivoting=True), *L.lu(a[::-1], p_indices=True), L.eigvalsh(a, a.T @ a))
    yield from (*L.schur(a - 5 * T.eye(3), sort="lhp"), T.hyp2f1(2.5, 3, 1.5, -9 * x), T.erfcx(x))


GROUPS = [elementwise, rewritten_integers, reductions, shapes_and_indices, sorting, padding, products]
GROUPS += [linear_algebra, control]


def by_python(outputs):
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytensor.function([], outputs, mode=Mode("py", None))()


def differences(outputs):
    """A description of each output on which the engine and PyTensor's Python code disagree."""
    found = []
    for output, ours, theirs in zip(outputs, function([], outputs)(), by_python(outputs), strict=True):
        tolerance = {"float16": 1e-3, "float32": 1e-4}.get(output.dtype, 1e-7)
        try:
            assert (ours.dtype, ours.shape) == (output.dtype, np.shape(theirs))
            if ours.dtype.kind in "fc":
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance / 100)
            else:
                np.testing.assert_array_equal(ours, theirs)
        except AssertionError as error:
            found.append(f"{pytensor.dprint(output, depth=3, print_type=True, file='str')}{error}")
    return found


def test_every_lowering_has_a_case_and_agrees_with_python(monkeypatch):
    seen, dispatch, apply = set(), lower.dispatch, Trace._apply

    def noting(trace, node, inputs):
        op = getattr(node.op, "core_op", node.op)
        seen.update({type(node.op), type(op), type(getattr(op, "scalar_op", op))})
        return apply(trace, node, inputs)

    monkeypatch.setattr(Trace, "_apply", noting)
    monkeypatch.setattr(foreign, "_announced", set())  # so that a case which leaves XLA warns, and fails
    found = [difference for group in GROUPS for difference in differences(list(group()))]
    assert not found, "\n\n".join(found)

    x = T.fmatrix()  # later versions of PyTensor rewrite every Shape, so this one is traced as it stands
    assert Trace().run([x], [x.shape], [jax.numpy.ones((2, 3))])[0].tolist() == [2, 3]

    used = {dispatch(kind) for kind in seen if issubclass(kind, Op)}
    kinds = [kind for kind in lower.registry if kind.__module__.startswith("pytensor.")]
    assert not [kind for kind in kinds if dispatch(kind) not in used]
    assert not set(FUNCTIONS) - seen
    assert not set(foreign.VERIFIED) - {kind.__name__ for kind in seen}


def test_the_host_pads_by_a_width_of_zero_too():
    x = given([1.0, 2.0, 3.0], "float64")
    padded = T.pad(x, (2, 0), mode="symmetric")
    results = Graph([], [padded, pytensor.grad(padded.sum(), x)]).on_host([])
    assert [y.tolist() for y in results] == [[2, 1, 1, 2, 3], [2, 2, 1]]


def test_what_is_not_verified_runs_in_python(monkeypatch):
    monkeypatch.setattr(foreign, "_announced", set())
    with pytest.warns(SlowPathWarning):
        assert not differences(list(in_python()))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_logsumexp_of_integers_does_not_wrap_round(dtype):
    values = np.array([0, 1, 5, 3], dtype)
    found = function([], T.logsumexp(given(values, dtype)))()
    assert found == pytest.approx(np.log(np.exp(values.astype(float)).sum()), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_of_huge_products(dtype):
    x = noise(5, 7, dtype=dtype)
    huge, values = x * np.array(1e30, dtype), x.get_value()
    outputs = [special.softmax(huge, axis=1), T.exp(special.log_softmax(huge, axis=1)), T.logsumexp(huge, axis=1)]
    *shares, total = function([], outputs)()
    np.testing.assert_array_equal(shares, [np.eye(7)[values.argmax(1)]] * 2)
    np.testing.assert_allclose(total, values.max(1) * 1e30, rtol=1e-6)


def test_integers_are_widened_inside_a_scan_too():
    pixels = given([3, 16, 200], "uint8")
    moved_out = pytensor.scan(lambda value: value**2.0, pixels, return_updates=False)
    inside = pytensor.scan(lambda value, last: [value, last**2.0], pixels, [pixels[0], None], return_updates=False)[1]
    np.testing.assert_array_equal(function([], [moved_out, inside])(), [[9, 256, 40000], [9, 9, 256]])


def test_a_float32_model_adds_up_in_float32():
    x = T.fvector()
    graph = Graph([x], [x.sum(), x.mean()])
    with jax.enable_x64(True):
        assert "f64" not in str(
            jax.make_jaxpr(lambda v: graph.trace(Trace(narrow=True), [v])[0])(np.ones(3, "float32"))
        )


def test_indices_out_of_range_are_errors():
    i, x = T.lvector(), T.dvector()
    for output in (T.unravel_index(i, (3, 4))[0], T.ravel_multi_index((i, i), (3, 4))):
        with pytest.raises(ValueError, match=r"out of bounds|invalid entry"):
            function([i], output)([12])
    with pytest.raises(IndexError):
        function([x], pytensor.scan(T.square, x, return_updates=False)[5])([1, 2, 3, 4])


def test_a_scan_whose_last_state_alone_is_read_keeps_no_other():
    x, w = T.dmatrix(), T.dmatrix()
    states = pytensor.scan(lambda row, h: T.tanh(h @ w + row), x, x[0], return_updates=False)
    graph = Graph([x, w], [states[-1]]).optimised
    assert [node.op.info.n_untraced_sit_sot for node in toposort(graph.outputs) if hasattr(node.op, "info")] == [1]


def test_training_through_a_norm_along_an_axis():
    x = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
    model = Sequential([Dense(3, bias=False, W=np.eye(3)), Lambda(lambda h: L.norm(h, axis=1))])
    Trainer(model, Dataset(x, np.zeros(4)), cost=mse, optimizer=SGD(0.1), epochs=1, progress=False).run()
    np.testing.assert_allclose(model.layers[0].W.get_value(), np.eye(3) - 0.1 * 2 * x.T @ x / 4, atol=1e-6)
