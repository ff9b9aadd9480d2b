"""Each Op's ONNX form, run by ONNX Runtime, against NumPy, SciPy or the Op as XLA computes it."""

import numpy as np
import onnx
import onnxruntime
import pytensor
import pytensor.tensor as T
import pytest
from pytensor import scalar
from scipy import special

from framework import function
from framework.engine.lowerings.control import conditionals
from framework.engine.ops.windowed.convolution import convolve, convolve_transposed
from framework.engine.ops.windowed.pooling import average_pool, max_pool, sum_pool
from framework.onnx.builder import Builder
from framework.onnx.forms.scalars import FUNCTIONS
from framework.onnx.translation import Translation

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3, 4, 5)).astype("float32")
I = RNG.integers(-3, 3, size=(3, 4))  # noqa: E741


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
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance, err_msg=str(name))


SPECIAL = {"sigmoid": special.expit, "softplus": lambda x: np.logaddexp(x, 0), "erf": special.erf, "erfc": special.erfc}
SPECIAL |= {
    "log1mexp": lambda x: np.log(-np.expm1(x)),
    "round_half_away_from_zero": lambda x: np.trunc(x + np.sign(x) / 2),
}
UNARY = """abs sqrt log exp reciprocal sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh
    isnan isinf ceil floor round trunc square log2 log10 log1p exp2 expm1 deg2rad rad2deg"""


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_one_number(dtype):
    x = np.array([-30, -2.5, -1.5, -0.5, -1e-6, 0, 1e-6, 0.3, 0.5, 1.5, 2.5, 30, np.inf, np.nan], dtype)
    references = {name: getattr(np, name) for name in UNARY.split()} | SPECIAL
    (symbol,) = like(x)
    actual = served([symbol], [getattr(T, name)(symbol) for name in references], narrow=False)(x)
    for (name, reference), got in zip(references.items(), actual, strict=True):
        # An absolute tolerance would hide a small result that has lost its digits.
        atol = 0 if name in ("log1p", "expm1", "softplus") else 1e-6
        np.testing.assert_allclose(got, reference(x), rtol=2e-5, atol=atol, err_msg=name)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float32", "int64", "int8", "uint8"])
def test_arithmetic_has_numpys_signs_and_overflow(dtype):
    x, y = (grid.astype(dtype) for grid in np.meshgrid([-100, -7, -1, 0, 5, 100], [-3, -1, 0, 2, 100]))

    def cases(np, x, y):
        results = [x + y, x - y, x * y, x // y, x % y, x < y, x <= y, x > y, x >= y, x * x * x, abs(x), np.sign(x)]
        results += [np.maximum(x, y), np.minimum(x, y), np.clip(x, 1, 6), np.where(x > y, x, y), (x > 0) ^ ~(y > 0)]
        return results + ([x / y, np.arctan2(x, y)] if dtype == "float32" else [x & y, x | y, x ^ y, ~x])

    symbols = like(x, y)
    expected = cases(np, x, y)
    assert_all_close(range(len(expected)), served(symbols, cases(T, *symbols))(x, y), expected)


def test_every_scalar_form_is_named_after_an_op():
    kinds = {kind.__name__ for kind in vars(scalar).values() if isinstance(kind, type)}
    assert set(FUNCTIONS) - kinds <= {"Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum", "Deg2Rad", "Rad2Deg"}


# Each is run with NumPy as `np`, and with PyTensor.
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
    x, i = like(X, I)
    actual = served([x, i], [eval(case, {"np": T, "x": x, "i": i}) for case in cases])(X, I)
    assert_all_close(cases, actual, [eval(case, {"np": np, "x": X, "i": I}) for case in cases])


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


@pytest.mark.parametrize(("rank", "dtype"), [(1, "float64"), (2, "float32"), (3, "float32")])
def test_windows_over_sizes_that_the_file_does_not_know(rank, dtype):
    x = T.tensor(dtype=dtype, shape=(None,) * (rank + 1) + (4,))
    kernel = T.constant(RNG.normal(size=(*(3, 2, 2)[:rank], 2, 4)).astype(dtype))
    outputs = [convolve(x, kernel, groups=2, stride=3, padding="same"), max_pool(x, 3, stride=2, padding="same")]
    outputs += [average_pool(x, 3, stride=2, padding=1, partial=True, count_padding=True)]
    if rank == 1:
        outputs += [convolve(x, kernel, groups=2, dilation=2, padding=name) for name in ("causal", "full", "half")]
        outputs += [max_pool(x, 2, stride=3, partial=True), average_pool(x, 4, stride=3, padding=1, partial=True)]
        outputs += [sum_pool(x, 2), max_pool(x, 7, partial=True), average_pool(x, 3, stride=1, padding="same")]
    for padding in ("same", 1)[: 3 - rank]:
        options = {"groups": 2, "stride": 2, "padding": padding}
        outputs.append(convolve_transposed(convolve(x, kernel, **options), kernel, [*x.shape[1:-1]], **options))
    in_onnx, in_xla = served([x], outputs, narrow=False), function([x], outputs)
    for sizes in [(5, 6, 3), (6, 4, 4), (7, 7, 7)][: 4 - rank]:
        value = RNG.normal(size=(2, *sizes[:rank], 4)).astype(dtype)
        assert_all_close(range(len(outputs)), in_onnx(value), in_xla(value), 1e-4)
