import jax
import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework.engine.ops.windowed import convolution_xla
from framework.engine.ops.windowed.convolution import convolve, convolve_transposed, kernel_gradient
from framework.engine.run.function import function
from framework.engine.windows import Sliding

pytestmark = pytest.mark.optimised

# input, kernel, stride, padding, dilation, groups
CASES = [
    ((2, 7, 3), (3, 3, 4), (1,), ((2, 0),), (2,), 1),
    ((2, 6, 7, 2), (4, 3, 2, 3), (1, 1), ((0, 0), (0, 0)), (1, 1), 1),
    ((1, 8, 7, 4), (3, 2, 2, 6), (2, 3), ((1, 2), (0, 3)), (1, 2), 2),
    ((3, 5, 7, 3), (2, 2, 1, 6), (2, 2), ((0, 0), (1, 0)), (1, 1), 3),
    ((2, 5, 4, 6), (3, 3, 6, 5), (1, 1), ((1, 1), (3, 0)), (1, 1), 1),
    ((2, 9, 10), (3, 5, 4), (1,), ((2, 1),), (2,), 2),
    ((2, 5, 4, 3), (3, 2, 1, 3), (1, 1), ((1, 1), (0, 2)), (1, 1), 3),
    ((2, 5, 5, 2), (1, 1, 2, 3), (3, 2), ((2, 2), (0, 0)), (1, 1), 1),
    ((2, 4, 3, 5, 2), (2, 2, 3, 2, 2), (1, 1, 2), ((1, 0), (0, 0), (1, 1)), (2, 1, 1), 1),
    ((4, 5, 4, 6), (3, 2, 6, 5), (1, 1), ((1, 1), (3, 0)), (1, 2), 1),
    ((5, 9, 7), (3, 7, 2), (1,), ((0, 2),), (3,), 1),
    ((4, 3, 4, 2, 5), (2, 3, 1, 5, 3), (1, 1, 1), ((0, 0), (1, 0), (0, 1)), (1, 1, 1), 1),
]


def reference(x, kernel, stride, padding, dilation, groups):
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    spans = (np.array(kernel.shape[:-2]) - 1) * dilation + 1
    counts = (np.array(x.shape[1:-1]) - spans) // stride + 1
    y = np.zeros((len(x), *counts, kernel.shape[-1]))
    for place in np.ndindex(*counts):
        for tap in np.ndindex(kernel.shape[:-2]):
            pixel = x[:, *(np.multiply(place, stride) + np.multiply(tap, dilation))]
            pairs = zip(np.split(pixel, groups, axis=1), np.split(kernel[tap], groups, axis=1), strict=True)
            y[:, *place] += np.hstack([channels @ weights for channels, weights in pairs])
    return y


def unknown(ndim, dtype="float64"):
    return T.tensor(dtype=dtype, shape=(None,) * ndim)


def check_against_reference(case):
    x_shape, kernel_shape, *geometry = case
    rng = np.random.default_rng(0)
    a, w = rng.normal(size=x_shape), rng.normal(size=kernel_shape)
    expected = reference(a, w, *geometry)
    weights = rng.normal(size=expected.shape)
    x, kernel = unknown(a.ndim), unknown(a.ndim)
    y = convolve(x, kernel, **dict(zip(("stride", "padding", "dilation", "groups"), geometry, strict=True)))
    output, dx, dw = function([x, kernel], [y, *T.grad((y * weights).sum(), [x, kernel])])(a, w)
    np.testing.assert_allclose(output, expected, atol=1e-12)
    # The cost is linear in each argument, so the gradient along a direction is the cost of that direction.
    u, v = rng.normal(size=x_shape), rng.normal(size=kernel_shape)
    assert (dx * u).sum() == pytest.approx((reference(u, w, *geometry) * weights).sum())
    assert (dw * v).sum() == pytest.approx((reference(a, v, *geometry) * weights).sum())


@pytest.mark.parametrize("case", CASES)
def test_output_and_gradients_match_numpy(case):
    check_against_reference(case)


@pytest.mark.parametrize(("limit", "size"), [("PIECE_BYTES", 6500), ("EXAMPLE_BYTES", 0)])
def test_large_inputs_take_other_routes_to_the_same_result(monkeypatch, limit, size):
    monkeypatch.setattr(convolution_xla, limit, size)
    check_against_reference(((5, 8, 7, 4), *CASES[2][1:]))


def test_the_form_for_a_batch_divided_among_devices_gives_the_same():
    rng = np.random.default_rng(0)
    windows = Sliding.of(2, 2, 1).over((6, 5), (3, 3), devices=2)
    problem = convolution_xla.Problem(windows, 4, 2, 3, 1, "float32")
    shapes = problem.input_shape, problem.kernel_shape, problem.output_shape
    x, kernel, y = (rng.normal(size=shape).astype("float32") for shape in shapes)

    def results(form):
        return jax.jit(lambda: (form.output(x, kernel), form.input_gradient(y, kernel), form.kernel_gradient(x, y)))()

    for pair in zip(results(convolution_xla.Products(problem)), results(convolution_xla.Native(problem)), strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)


def test_the_gradient_of_a_gradient_penalty_matches_finite_differences():
    rng = np.random.default_rng(1)
    x, kernel = unknown(4), unknown(4)
    score = T.tanh(convolve(x, kernel, stride=2, padding="same", groups=2)).sum()
    penalty = sum((gradient**2).sum() for gradient in T.grad(score, [x, kernel]))
    f = function([x, kernel], [penalty, *T.grad(penalty, [x, kernel])])
    (a, u), (w, v) = rng.normal(size=(2, 2, 5, 4, 2)), rng.normal(size=(2, 3, 3, 1, 2))
    _, dx, dw = f(a, w)
    assert (dx * u).sum() == pytest.approx((f(a + 1e-6 * u, w)[0] - f(a - 1e-6 * u, w)[0]) / 2e-6, rel=1e-6)
    assert (dw * v).sum() == pytest.approx((f(a, w + 1e-6 * v)[0] - f(a, w - 1e-6 * v)[0]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize(
    ("padding", "size", "stride", "expected"),
    [("same", 8, 1, (3, 3)), ("same", 8, 2, (2, 3)), ("same", 9, 2, (3, 3)), ("same", 16, 8, (0, 0)),
     ("causal", 8, 1, (6, 0)), ("half", 8, 1, (3, 3)), ("full", 8, 1, (6, 6)), ("valid", 8, 1, (0, 0))],
)  # fmt: skip
def test_named_paddings(padding, size, stride, expected):
    assert Sliding.of(1, stride, padding, 2).over((size,), (4,)).padding == (expected,)


def test_static_shapes_and_the_float_dtype_are_kept():
    x, kernel = T.tensor(dtype="int64", shape=(None, 9, None, 4)), T.tensor(dtype="float32", shape=(3, 3, 2, 6))
    y = convolve(x, kernel, stride=2, groups=2)
    assert (y.dtype, y.type.shape) == ("float32", (None, 4, None, 6))
    assert convolve_transposed(y, kernel, (10, x.shape[2]), stride=2, groups=2).type.shape == (None, 10, None, 4)
    assert kernel_gradient(x, y, (3, 3), stride=2, groups=2).type.shape == (3, 3, 2, 6)


def test_plain_pytensor_runs_it_too():
    y, kernel = unknown(3), unknown(3)
    f = pytensor.function([y, kernel], convolve_transposed(y, kernel, [y.shape[1] * 2], stride=2), mode="FAST_COMPILE")
    assert f([[[1.0], [2.0]]], [[[1.0]], [[10.0]]]).ravel().tolist() == [1, 10, 2, 20]


def test_an_empty_batch():
    x, kernel = unknown(4, "float32"), unknown(4, "float32")
    y = convolve(x, kernel, padding=1)
    f = function([x, kernel], [y, *T.grad(y.sum(), [x, kernel])])
    output, dx, dw = f(np.ones((0, 4, 4, 2), "float32"), np.ones((3, 3, 2, 5), "float32"))
    assert (output.shape, dx.shape) == ((0, 4, 4, 5), (0, 4, 4, 2))
    np.testing.assert_array_equal(dw, np.zeros((3, 3, 2, 5)))


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        ((3, 3, 2, 4), {}, "has 4 channels, but the kernel"),
        ((7, 3, 4, 4), {}, "window of 7 does not fit along spatial axis 0"),
        ((3, 3, 2, 5), {"groups": 2}, "2 groups must divide"),
        ((3, 4, 4), {}, "takes arrays of 4 axes"),
        ((3, 3, 4, 4), {"stride": 0}, "stride must be at least 1"),
        ((3, 3, 4, 4), {"dilation": (1, 1, 1)}, "dilation must be one integer or a sequence of 2"),
        ((3, 3, 4, 4), {"padding": "SAME"}, "padding must be one of"),
        ((3, 3, 4, 4), {"padding": -1}, "padding must be at least 0"),
    ],
)
def test_bad_arguments(kernel, options, message):
    with pytest.raises(ValueError, match=message):
        convolve(T.tensor(shape=(None, 6, 6, 4)), T.tensor(shape=kernel), **options)


def test_sizes_that_are_known_only_when_called_are_checked_then():
    y, kernel = unknown(3), unknown(3)
    with pytest.raises(ValueError, match=r"gives \(1, 7, 1\), but the array given is \(1, 5, 1\)"):
        function([y, kernel], convolve_transposed(y, kernel, [9]))(np.ones((1, 5, 1)), np.ones((3, 1, 1)))
