import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Dataset, Sequential, Trainer, function
from framework.costs import cross_entropy
from framework.engine.native import library
from framework.engine.ops.recurrent.gated import gated
from framework.layers import GRU, LSTM, Dense

pytestmark = pytest.mark.skipif(library.installed() is None, reason="needs the onednn extra")


def random_case(kind, seed, time=None, rows=None, units=None):
    rng = np.random.default_rng([seed, len(kind)])
    time, rows, units = time or rng.integers(2, 12), rows or rng.integers(2, 40), units or rng.integers(2, 90)
    inputs, parts, width = rng.integers(1, 40), 2 if kind == "lstm" else 1, units * (4 if kind == "lstm" else 3)
    weights = [(inputs, width), (units, width), (width,), (units,)][: 5 - parts]
    values = [rng.normal(size=shape) for shape in [(time, rows, inputs), *[(rows, units)] * parts]]
    values += [rng.normal(size=shape) / np.sqrt(shape[0]) for shape in weights]
    return [value.astype("float32") for value in values], rng.random((time, rows)) < 0.7


def both_ways(monkeypatch, kind, values, mask, reverse, second_order=False):
    """Outputs, final state and every input's gradient: by oneDNN, then by the portable lowering."""
    inputs = [T.tensor(dtype="float32", shape=value.shape) for value in values]
    parts = 2 if kind == "lstm" else 1
    mask = None if mask is None else T.as_tensor(mask)
    outputs, _, final = gated(kind, inputs[0], mask, inputs[1 : 1 + parts], inputs[1 + parts :], reverse=reverse)
    gradients = pytensor.grad(sum(T.sin(result + i).sum() for i, result in enumerate([outputs, *final])), inputs)
    if second_order:
        gradients = pytensor.grad((gradients[0] ** 2).sum(), inputs)

    calls, call, results = [], library.call, []
    monkeypatch.setattr(library, "call", lambda *args, **kwargs: calls.append(args[1]) or call(*args, **kwargs))
    for setting, handlers in [("1", {"forward", "backward"}), ("0", set())]:
        monkeypatch.setenv(library.SWITCH, setting)
        calls.clear()
        run = function(inputs, [outputs, *final, *gradients])
        results.append(run(*values))
        assert set(calls) == handlers
        for first, again in zip(results[-1], run(*values), strict=True):
            np.testing.assert_array_equal(first, again)
    return results


def assert_agree(native, portable):
    for got, expected in zip(native, portable, strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(
    ("seed", "sizes"),
    [(0, {}), (1, {}), (2, {"time": 9, "rows": 37, "units": 75}), (3, {"time": 1, "rows": 1, "units": 1})],
)
def test_outputs_and_each_gradient_match_the_portable_lowering(monkeypatch, kind, seed, sizes):
    values, mask = random_case(kind, seed, **sizes)
    if seed % 3:
        values[0][~mask] = np.nan
    assert_agree(*both_ways(monkeypatch, kind, values, mask if seed % 3 else None, reverse=seed % 2 == 1))


def test_a_gradient_penalty_matches(monkeypatch):
    values, mask = random_case("lstm", 4, time=3, rows=5, units=6)
    assert_agree(*both_ways(monkeypatch, "lstm", values, mask, reverse=False, second_order=True))


def test_saturated_gates_stay_finite_and_a_nan_reaches_only_its_row(monkeypatch):
    values, _ = random_case("lstm", 5, time=3, rows=4, units=20)
    values[0][:, 0] *= 1e6
    values[0][1, 1] = np.nan
    native, portable = both_ways(monkeypatch, "lstm", values, None, reverse=False)
    assert np.isnan(native[0]).any(axis=(0, 2)).tolist() == [False, True, False, False]
    np.testing.assert_allclose(native[0], portable[0], atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*max_steps was 2")
def test_a_resumed_run_ends_with_the_same_bits(monkeypatch, tmp_path):
    monkeypatch.setenv(library.SWITCH, "1")
    rng = np.random.default_rng(0)
    data = Dataset({"x": rng.normal(size=(96, 9, 5)), "mask": rng.random((96, 9)) < 0.8, "y": rng.integers(2, size=96)})

    def train(steps, checkpoint):
        model = Sequential([GRU(64, return_sequences=True), LSTM(64), Dense(2)])
        options = {"batch_size": 32, "max_steps": steps, "checkpoint": checkpoint, "progress": False}
        Trainer(model, data, cost=cross_entropy, **options).run()
        return [param.get_value() for param in model.params]

    halfway = train(2, tmp_path)
    for resumed, unbroken, earlier in zip(train(5, tmp_path), train(5, None), halfway, strict=True):
        np.testing.assert_array_equal(resumed, unbroken)
        assert (resumed != earlier).any()
