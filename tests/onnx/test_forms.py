"""Each Op's ONNX form, run by ONNX Runtime, against NumPy, SciPy or the Op as XLA computes it."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytensor
import pytensor.tensor as T
import pytest
from pytensor import scalar
from scipy import special

from framework import function
from framework.engine.internals import conditionals
from framework.engine.ops.windowed.convolution import convolve, convolve_transposed
from framework.engine.ops.windowed.pooling import average_pool, max_pool, sum_pool
from framework.onnx.builder import Builder
from framework.onnx.forms.scalars import FUNCTIONS
from framework.onnx.translation import Translation

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4, 5)).astype("float32")
I = RNG.integers(-3, 3, size=(3, 4))  # noqa: E741
Failure = onnxruntime.capi.onnxruntime_pybind11_state.InvalidArgument


def served(inputs, outputs, *, narrow=True):
    """A function that runs the graph in ONNX Runtime. No size is known to the file unless a type has it."""
    builder = Builder(names := [f"in{n}" for n in range(len(inputs))])
    values = [builder.input(name, x.dtype, x.type.shape) for name, x in zip(names, inputs, strict=True)]
    for n, value in enumerate(Translation(builder, narrow=narrow).run(inputs, outputs, values)):
        builder.output(f"out{n}", value, [None] * outputs[n].ndim)
    onnx.checker.check_model(model := builder.finish("test"), full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def like(*arrays):
    return [T.tensor(dtype=array.dtype.name, shape=(None,) * array.ndim) for array in arrays]


def assert_all_close(names, actual, expected, tolerance=2e-5):
    for name, got, wanted in zip(names, actual, expected, strict=True):
        assert got.shape == np.shape(wanted), name
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=str(name))
        else:
            assert got.tolist() == np.asarray(wanted).tolist(), name


SPECIAL = {"sigmoid": special.expit, "softplus": lambda x: np.logaddexp(x, 0), "erf": special.erf, "erfc": special.erfc}
SPECIAL |= {
    "log1mexp": lambda x: np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    "round_half_away_from_zero": lambda x: np.where(abs(x) % 1 == 0.5, x + np.sign(x) / 2, np.round(x)),
}
UNARY = """abs sqrt log exp reciprocal sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    isnan isinf ceil floor round trunc square log2 log10 log1p exp2 expm1 deg2rad rad2deg"""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-11)])
def test_functions_of_one_number_keep_their_digits_in_the_tails(dtype, tolerance):
    near = [np.nextafter(np.array(edge, dtype), side) for edge in (0.5, 1) for side in (0, 2)]
    sizes = [0, *near, *np.arange(0.25, 30, 0.25), *10.0 ** np.arange(-30, 31, 2), 80, 89, 2**23 + 1, np.inf, np.nan]
    x = np.array([sizes, np.negative(sizes)], dtype)
    references = {name: getattr(np, name) for name in UNARY.split()} | SPECIAL
    (symbol,) = like(x)
    actual = served([symbol], [getattr(T, name)(symbol) for name in references], narrow=False)(x)
    for (name, reference), got in zip(references.items(), actual, strict=True):
        expected = reference(x.astype("float64")).astype(dtype)
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=np.finfo(dtype).tiny, err_msg=name)


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        return np.array([-100, -7, -1, -0.0, 0, 1, 2, 5.5, np.inf, -np.inf, np.nan], dtype)
    limits = np.iinfo(dtype)
    small = [number for number in (-100, -7, -1, 0, 1, 2, 5, 101) if number >= limits.min]
    return np.array([*small, limits.min, limits.max, limits.max // 2 + 6, limits.max // 1024 + 2], dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint64", "int8", "uint8"])
def test_arithmetic_has_numpys_signs_and_overflow(dtype):
    x, y = np.meshgrid(awkward(dtype), awkward(dtype))
    cases = "x + y; x - y; x * y; x // y; x % y; x < y; x <= y; x > y; x >= y; x * x * x; abs(x); np.sign(x); -x"
    cases += "; np.maximum(x, y); np.minimum(x, y); np.where(x > y, x, y); (x > 0) ^ ~(y > 0)"
    cases += "; x / y; np.arctan2(x, y); x ** y" if dtype == "float32" else "; x & y; x | y; x ^ y; ~x; x ** z"
    assert_as_in_numpy(cases.split("; "), x=x, y=y, z=np.maximum(y, 0))


def assert_as_in_numpy(cases, **arrays):
    """Each case is run with NumPy as `np`, and with PyTensor. Whole numbers must be exact."""
    symbols = dict(zip(arrays, like(*arrays.values()), strict=True))
    run = served(list(symbols.values()), [eval(case, {"np": T, **symbols}) for case in cases])
    assert_all_close(cases, run(*arrays.values()), [eval(case, {"np": np, **arrays}) for case in cases])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint64"])
def test_work_along_an_axis_heeds_nan_and_large_integers(dtype):
    x = np.random.default_rng(0).choice(awkward(dtype), (40, 4))
    cases = "x.sum(1); x.prod(1); x.max(1); x.min(1); x.max(0); x.min(); x.argmax(1); x.argmax(0); x.argmax()"
    cases += "; x.cumsum(1); x.cumprod(1); x.T @ x; np.sort(x, 0); np.argsort(x, 0, kind='stable'); x[:, :0].sum(1)"
    cases += "; np.searchsorted(np.sort(x[:, 0]), x); np.searchsorted(np.sort(x[:, 0]), x, side='right')"
    assert_as_in_numpy(cases.split("; "), x=x)


def test_a_long_sum_keeps_its_digits():
    (x,) = like(tenths := np.full((200_000, 2), 0.1, "float32"))
    np.testing.assert_allclose(served([x], [x.sum(0), x.cumsum(0)[-1]])(tenths), 20_000, rtol=1e-6)


def test_floats_become_integers_as_in_xla():
    (x,) = like(values := np.array([np.nan, np.inf, -np.inf, 3e9, -3e9, -1.5, 300.7, 1e30], "float32"))
    outputs = [x.astype(dtype) for dtype in ("int64", "uint64", "int32", "int8", "uint8", "bool")]
    assert_all_close(range(6), served([x], outputs)(values), function([x], outputs)(values))


def test_slices_and_ranges_with_any_bounds():
    x, bounds = T.lvector(), T.lvector()
    start, stop, step = bounds[0], bounds[1], bounds[2]
    run = served([x, bounds], [x[start:stop:step], x[start::step], x[:stop:step], x[start:stop:-1], x[start:stop]])
    values = np.arange(4)
    for a, b, c in itertools.product([-6, -4, -1, 0, 2, 4, 2**31 - 1], [-6, -4, -1, 0, 3, 2**31 - 1], [-3, -1, 2]):
        expected = [values[a:b:c], values[a::c], values[:b:c], values[a:b:-1], values[a:b]]
        assert_all_close([(a, b, c)] * 5, run(values, np.array([a, b, c])), expected)
    picked = served([x, bounds], [x[T.arange(start, stop, step)]])
    assert picked(values, np.array([-3, 1, 1]))[0].tolist() == [1, 2, 3, 0]
    with pytest.raises(Failure):
        picked(values, np.array([0, 5, 1]))


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda x: x[:, 4:].max(1), "maximum of no entries"),
        (lambda x: T.specify_shape(x, (None, 6, None)), "Axis 1"),
        (lambda x: x[x[:2, 0, 0] > 0], "boolean index"),
        (lambda x: x.shape[0] ** (3 - x.shape[1]), "negative power"),
        (lambda x: max_pool(x, 5), "window of 5"),
        (lambda x: average_pool(x, 6, stride=4), "window of 6"),
        (lambda x: convolve(x.astype("int64"), T.ones((5, 5, 1), "int64"), stride=3), "window of 5"),
        (lambda x: pytensor.scan(T.mul, x[3:], x[0], return_updates=False), "at least one step"),
    ],
)
def test_what_numpy_or_the_engine_refuses_fails_in_a_node_that_says_why(make, problem):
    (x,) = like(X)
    with pytest.raises(Failure, match=problem):
        served([x], [make(x)])(X)


def test_every_scalar_form_is_named_after_an_op():
    kinds = {kind.__name__ for kind in vars(scalar).values() if isinstance(kind, type)}
    assert set(FUNCTIONS) - kinds <= {"Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum", "Deg2Rad", "Rad2Deg"}


AS_IN_NUMPY = """
    x.sum((0, 2)); x.mean(); x.prod(1); x.max(-1); x.min((0, 1)); x.std(1); (x > 0).any(1); (x > -1).all((0, 2))
    (x > 0).sum(0); x.argmax(1); x.argmin(); x.cumsum(1); x.cumprod(2); np.cumsum(x); i.max(0); i.prod(1)
    np.sort(x, 1); np.argsort(x, 2); np.searchsorted(np.sort(x[0, 0]), x); x @ x[0].T; x @ x.transpose(0, 2, 1)
    np.dot(x[0, 0], x[1, 1]); i @ i.T; np.einsum("abc,adc->abd", x, x); np.einsum("abc,ab->c", x, x[..., 0])
    np.tensordot(x, x, [[0, 1], [0, 1]]); np.outer(x[0, 0], x[0, :, 0]); x.reshape((-1, 2)); x.flatten(); x[:, None].T
    np.concatenate([x, x[:1]]); np.stack([i, i > 0], 1); np.tile(i, (2, 3)); np.repeat(x, 2, 1); np.roll(x, 2, 2)
    np.repeat(i[0], abs(i[1])); np.ones_like(x); np.eye(x.shape[1], x.shape[2], 1); np.arange(1, x.shape[2], 2)
    np.tril(x[0]); np.diagonal(x, 1, 0, 2); np.diag(x[0, 0]); np.pad(x, 1); np.pad(x[0], 2, mode="edge")
    np.pad(x[0], 2, mode="reflect"); np.diff(x); np.take_along_axis(x, i[..., None], 2); np.nonzero(i)[1]
    x[1]; x[:, -1, ::2]; x[::-1, 3:0:-2, -2:]; x[:, : x.shape[0]]; x[i]; x[:, i[0]]; x[:, i, i]; x[i, :, i]; x[0, :, i]
    x[i[0], 1:, 2]; x[i > 0]; x[:, x[0] > 0]; x[:, i[0, 0]]; x[:, 9:]
"""


def test_arrays_as_in_numpy():
    cases = [case.strip() for line in AS_IN_NUMPY.strip().splitlines() for case in line.split(";")]
    assert_as_in_numpy(cases, x=X, i=I)


def test_writing_to_entries():
    x, i = like(X, I)
    indices = ["1", ":, ::2", "::-1, 0", "i[0]", ":, i, i", "x > 0"]
    outputs, expected = [], []
    for index in indices:
        outputs += [(part := eval(f"x[{index}]", {"x": x, "i": i})).set(7.0), part.inc(part)]
        key, written, added = eval(f"s[{index}]", {"s": np.s_, "i": I, "x": X}), X.copy(), X.copy()
        written[key] = 7
        np.add.at(added, key, X[key])
        expected += [written, added]
    assert_all_close(np.repeat(indices, 2), served([x, i], outputs)(X, I), expected)


def test_softmax_and_what_pytensor_stabilises():
    (x,) = like(large := X * 200)
    outputs = [T.special.softmax(x, axis=axis) for axis in (1, (0, 2), None)]
    outputs += [T.log(T.special.softmax(x, axis=-1)), T.logsumexp(x, axis=1), T.log(T.sigmoid(x))]
    expected = [special.softmax(large, axis) for axis in (1, (0, 2), None)]
    expected += [special.log_softmax(large, -1), special.logsumexp(large, 1), special.log_expit(large)]
    assert_all_close(range(6), served([x], outputs)(large), expected)


def test_scans_and_branches():
    (x,) = like(X)

    def scan(step, **options):
        return pytensor.scan(step, return_updates=False, **options)

    sums, doubled = scan(lambda row, total: (total + row, 2 * row), sequences=x, outputs_info=[x[0] * 0, None])
    series = scan(lambda a, b: a + b, outputs_info={"initial": x[:2], "taps": [-2, -1]}, n_steps=x.shape[1])
    last = scan(lambda row, total: total * row, sequences=x, outputs_info=x[0], go_backwards=True)[-1]
    branches = [conditionals.ifelse(x.sum() * sign > 0, x, x[:1]) for sign in (1, -1)]
    a, b, _ = X
    expected = [X.cumsum(0), 2 * X, np.stack([a + b, a + 2 * b, 2 * a + 3 * b, 3 * a + 5 * b]), a * X.prod(0)]
    expected += [X, X[:1]] if X.sum() > 0 else [X[:1], X]
    assert_all_close(range(6), served([x], [sums, doubled, series, last, *branches])(X), expected)


def test_only_the_branch_that_is_taken_runs():
    (x,) = like(X)
    inner = conditionals.ifelse(x.shape[1] > 8, x[:, 8], x[:, 3] * 2)
    run = served([x], [conditionals.ifelse(x.shape[1] > 3, inner, x[:, 0])])
    assert_all_close(range(2), [*run(X), *run(X[:, :2])], [X[:, 3] * 2, X[:, 0]])


@pytest.mark.parametrize(("rank", "dtype"), [(1, "float32"), (2, "float64"), (3, "float32")])
def test_windows_over_sizes_that_the_file_does_not_know(rank, dtype):
    x = T.tensor(dtype=dtype, shape=(None,) * (rank + 1) + (4,))
    kernel = T.constant(RNG.normal(size=(*(3, 2, 2)[:rank], 2, 4)).astype(dtype))
    outputs = [convolve(x, kernel, groups=2, stride=3, padding="same"), max_pool(x, 3, stride=2, padding="same")]
    outputs += [average_pool(x, 3, stride=2, padding=1, partial=True, count_padding=True)]
    if rank == 1:
        outputs += [convolve(x, kernel, groups=2, dilation=2, padding=name) for name in ("causal", "full", "half")]
        outputs += [max_pool(x, 2, stride=3, partial=True), average_pool(x, 4, stride=3, padding=1, partial=True)]
        outputs += [sum_pool(x, 2), max_pool(x, 7, partial=True), average_pool(x, 3, stride=1, padding="same")]
    for padding in ("same", 1)[: 4 - rank]:
        options = {"groups": 2, "stride": 2, "padding": padding}
        outputs.append(convolve_transposed(convolve(x, kernel, **options), kernel, [*x.shape[1:-1]], **options))
    in_onnx, in_xla = served([x], outputs, narrow=False), function([x], outputs)
    for sizes in [(5, 6, 3), (6, 4, 4), (7, 7, 7)][: 4 - rank]:
        value = RNG.normal(size=(2, *sizes[:rank], 4)).astype(dtype)
        value[1, 2, ..., 0], value[1, :3, ..., 1] = np.nan, -np.inf
        tolerance = 1e-4 if dtype == "float32" else 1e-12
        assert_all_close(range(len(outputs)), in_onnx(value), in_xla(value), tolerance)
