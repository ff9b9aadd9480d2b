"""Every optimizer against its paper's formula in NumPy, and the contract that all of them keep."""

import copy
import json
import pickle

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from pytensor.graph.traversal import ancestors

from framework import function, optimizers
from framework.optimizers import SGD, Adadelta, AdaGrad, Adam, Adamax, AdamW, RMSprop

RATE = 0.05


def sgd(mu=0.0, nesterov=False, share=1.0):
    def step(w, g, a, b, t):
        a = mu * a + share * g
        return share * g + mu * a if nesterov else a, a, b

    return step


def adagrad(w, g, a, b, t):
    return g / np.sqrt(a + g**2 + 1e-6), a + g**2, b


def rmsprop(w, g, a, b, t):
    a = 0.9 * a + 0.1 * g**2
    return g / np.sqrt(a + 1e-6), a, b


def adadelta(w, g, a, b, t):
    a = 0.95 * a + 0.05 * g**2
    d = g * np.sqrt(b + 1e-6) / np.sqrt(a + 1e-6)
    return d, a, 0.95 * b + 0.05 * d**2


def adam(scale, decay=0.0, beta1=0.9):
    def step(w, g, m, v, t):
        m, v = beta1 * m + (1 - beta1) * g, 0.999 * v + 0.001 * g**2
        return m / (1 - beta1**t) / scale(v, 1 - 0.999**t) + decay * w, m, v

    return step


def adamax(corrected):
    def step(w, g, m, u, t):
        m, u = 0.9 * m + 0.1 * g, np.maximum(0.999 * u, abs(g))
        return m / (1 - 0.9**t if corrected else 1) / (u + 1e-8), m, u

    return step


CASES = [
    (SGD, {}, sgd()),
    (SGD, {"momentum": 0.9}, sgd(0.9)),
    (SGD, {"momentum": 0.9, "nesterov": True}, sgd(0.9, nesterov=True)),
    (SGD, {"momentum": np.float64(0.9), "dampened": True}, sgd(0.9, share=0.1)),
    (AdaGrad, {}, adagrad),
    (RMSprop, {}, rmsprop),
    (Adadelta, {}, adadelta),
    (Adam, {}, adam(lambda v, c: np.sqrt(v / c) + 1e-8)),
    (Adam, {"beta1": 0.0}, adam(lambda v, c: np.sqrt(v / c) + 1e-8, beta1=0.0)),
    (Adam, {"eps": 0.1}, adam(lambda v, c: np.sqrt(v / c) + 0.1)),
    (Adam, {"eps": 0.1, "eps_mode": "inside_root"}, adam(lambda v, c: np.sqrt(v / c + 0.1))),
    (Adam, {"eps": 0.1, "eps_mode": "uncorrected"}, adam(lambda v, c: (np.sqrt(v) + 0.1) / np.sqrt(c))),
    (AdamW, {}, adam(lambda v, c: np.sqrt(v / c) + 1e-8, decay=0.01)),
    (Adamax, {}, adamax(True)),
    (Adamax, {"bias_correction": False}, adamax(False)),
]
rng = np.random.default_rng(0)
START = rng.normal(size=(2, 3)) / 10
GRADS = rng.normal(size=(6, 2, 3)) * [1, 1e-3, 0]


class Bank:
    """All the cases, each on a param of its own, in one compiled function."""

    def __init__(self, dtype):
        self.dtype, grad = dtype, T.matrix(dtype=dtype)
        self.params = [pytensor.shared(START.astype(dtype)) for _ in CASES]
        self.optimizers = [kind(np.float64(RATE), **options) for kind, options, _ in CASES]
        self.updates = [o.updates({"layer.W": w}, [grad]) for o, w in zip(self.optimizers, self.params, strict=True)]
        self.step = function([grad], updates=[pair for updates in self.updates for pair in updates])

    def restart(self):
        for optimizer, param in zip(self.optimizers, self.params, strict=True):
            optimizer.reset()
            optimizer.learning_rate = RATE
            param.set_value(START.astype(self.dtype))
        return self

    def run(self, grads):
        for grad in grads:
            self.step(grad.astype(self.dtype))
        return np.array([param.get_value() for param in self.params])


@pytest.fixture(scope="module", params=["float32", "float64"])
def compiled(request):
    # The other dtype as floatX: neither may leak into the step.
    with pytensor.config.change_flags(floatX="float64" if request.param == "float32" else "float32"):
        return Bank(request.param)


@pytest.fixture
def bank(compiled):
    return compiled.restart()


def reference(rates, first=1):
    results = []
    for _, _, step in CASES:
        w, a, b = START, 0.0, 0.0
        for t, (g, rate) in enumerate(zip(GRADS, rates, strict=False), first):
            direction, a, b = step(w, g, a, b, t)
            w = w - rate * direction
        results.append(w)
    return np.array(results)


def assert_matches(found, expected):
    tolerance = 3e-7 if found.dtype == "float32" else 1e-14
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def test_every_rule_has_a_case():
    public = [getattr(optimizers, name) for name in optimizers.__all__]
    with_rules = {
        kind for kind in public if getattr(kind, "rule", optimizers.Optimizer.rule) is not optimizers.Optimizer.rule
    }
    with_own_files = {optimizers.Muon, optimizers.ScheduleFreeAdamW}
    assert {kind for kind, _, _ in CASES} == with_rules - with_own_files


def test_each_step_follows_the_formula(bank):
    for steps in range(1, len(GRADS) + 1):
        assert_matches(bank.run(GRADS[steps - 1 : steps]), reference([RATE] * steps))


def test_reset_forgets_everything(bank):
    first = bank.run(GRADS)
    np.testing.assert_array_equal(bank.restart().run(GRADS), first)


def test_rate_changes_without_recompiling(bank):
    bank.run(GRADS[:2])
    for optimizer in bank.optimizers:
        optimizer.learning_rate, optimizer.rate_scale = 0.02, 0.5
        assert optimizer.current_rate() == 0.01
    assert_matches(bank.run(GRADS[2:4]), reference([RATE, RATE, 0.01, 0.01]))


def test_named_state_is_all_that_is_needed_to_go_on(bank):
    weights = bank.run(GRADS[:3])
    saved = [{name: v.get_value() for name, v in optimizer.named_state().items()} for optimizer in bank.optimizers]
    unbroken = bank.run(GRADS[3:])
    bank.restart()
    for optimizer, state, param, value in zip(bank.optimizers, saved, bank.params, weights, strict=True):
        param.set_value(value)
        for name, variable in optimizer.named_state().items():
            variable.set_value(state[name])
    np.testing.assert_array_equal(bank.run(GRADS[3:]), unbroken)
    assert set(saved[7]) == {"steps", "learning_rate", "rate_scale", "layer.W.m", "layer.W.v"}


def test_steps_are_counted_beyond_float32_and_int32(bank):
    far = 2**32 + 1
    for optimizer in bank.optimizers:
        optimizer.named_state()["steps"].set_value(far)
    assert_matches(bank.run(GRADS[:2]), reference([RATE] * 2, first=far + 1))
    assert {int(optimizer.named_state()["steps"].get_value()) for optimizer in bank.optimizers} == {far + 2}


def test_nothing_is_computed_in_another_float_dtype(bank):
    values = [value for updates in bank.updates for _, value in updates]
    assert {v.dtype for v in ancestors(values) if getattr(v.type, "shape", ()) == (2, 3)} == {bank.dtype}


def test_options_that_are_off_add_nothing_to_the_graph(bank):
    operations = {str(v.owner.op) for v in ancestors([value for _, value in bank.updates[0]]) if v.owner}
    assert {name for name in operations if not name.startswith(("Cast", "ExpandDims"))} == {"Add", "Mul", "Neg"}


def test_copies_keep_settings_and_state(bank):
    bank.run(GRADS[:1])
    settings = [json.dumps(optimizer.settings()) for optimizer in bank.optimizers]
    assert len(set(settings)) == len(CASES)
    for optimizer, written in zip(bank.optimizers, settings, strict=True):
        for twin in (copy.deepcopy(optimizer), pickle.loads(pickle.dumps(optimizer))):
            assert json.dumps(twin.settings()) == written
            twin.reset()
            assert optimizer.named_state()["steps"].get_value() == 1
