import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import function
from framework.engine.ops.recurrent.gated import gated
from tests.engine.native import paths

pytestmark = [paths.needs_kernels, pytest.mark.optimised]


def random_case(kind, seed, time=None, rows=None, units=None):
    rng = np.random.default_rng([seed, len(kind)])
    time, rows, units = time or rng.integers(2, 12), rows or rng.integers(2, 40), units or rng.integers(2, 90)
    inputs, parts, width = rng.integers(1, 40), 2 if kind == "lstm" else 1, units * (4 if kind == "lstm" else 3)
    weights = [(inputs, width), (units, width), (width,), (units,)][: 5 - parts]
    values = [rng.normal(size=shape) for shape in [(time, rows, inputs), *[(rows, units)] * parts]]
    values += [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in weights]
    return [value.astype("float32") for value in values], rng.random((time, rows)) < 0.7


def on_each_path(kind, values, mask, reverse, second_order=False):
    """Outputs, final state and every input's gradient: by each build of the kernels, then by the portable lowering."""
    inputs = [T.tensor(dtype="float32", shape=value.shape) for value in values]
    parts = 2 if kind == "lstm" else 1
    mask = None if mask is None else T.as_tensor(mask)
    outputs, _, final = gated(kind, inputs[0], mask, inputs[1 : 1 + parts], inputs[1 + parts :], reverse=reverse)
    gradients = pytensor.grad(sum(T.sin(result + i).sum() for i, result in enumerate([outputs, *final])), inputs)
    if second_order:
        gradients = pytensor.grad((gradients[0] ** 2).sum(), inputs)

    results = []
    for build in [*paths.BUILDS, None]:
        with paths.on(build) as used:
            results.append(function(inputs, [outputs, *final, *gradients])(*values))
        assert {"recur", "recur_gradient"} <= set(used) if build else not used
    return results


def assert_agree(*results):
    assert all(np.isfinite(expected).all() for expected in results[-1])
    for native in results[:-1]:
        paths.assert_close(native, results[-1])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(
    ("seed", "sizes"),
    [(0, {}), (1, {}), (2, {"time": 9, "rows": 37, "units": 75}), (3, {"time": 1, "rows": 1, "units": 1})],
)
def test_outputs_and_each_gradient_match_the_portable_lowering(kind, seed, sizes):
    values, mask = random_case(kind, seed, **sizes)
    if seed % 3:
        values[0][~mask] = np.nan
    assert_agree(*on_each_path(kind, values, mask if seed % 3 else None, reverse=seed % 2 == 1))


def test_a_gradient_penalty_matches():
    values, mask = random_case("lstm", 4, time=3, rows=5, units=6)
    assert_agree(*on_each_path("lstm", values, mask, reverse=False, second_order=True))


def test_saturated_gates_stay_finite_and_a_nan_reaches_only_its_row():
    values, _ = random_case("lstm", 5, time=3, rows=4, units=20)
    values[0][:, 0] *= 1e6
    values[0][1, 1] = np.nan
    *natives, portable = on_each_path("lstm", values, None, reverse=False)
    for native in natives:
        assert np.isnan(native[0]).any(axis=(0, 2)).tolist() == [False, True, False, False]
        np.testing.assert_allclose(native[0], portable[0], atol=1e-5)
