import pickle

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import function, schedules
from framework.schedules import cosine, exponential, linear, step_decay

t = np.arange(30)
CASES = [
    (cosine(0.1, 20), 0.05 * (1 + np.cos(np.pi * np.minimum(t, 20) / 20))),
    (
        cosine(2.0, 20, warmup=4, floor=0.5),
        np.where(t < 4, (t + 1) / 2, 0.5 + 0.75 * (1 + np.cos(np.pi * np.minimum(t - 4, 16) / 16))),
    ),
    (exponential(0.1, 0.5, every=3, floor=0.001), np.maximum(0.1 * 0.5 ** (t / 3), 0.001)),
    (step_decay(0.1, 0.3, every=7), 0.1 * 0.3 ** (t // 7)),
    (linear(1.0, 0.2, 10), np.interp(t, [0, 10], [1.0, 0.2])),
]


@pytest.mark.parametrize(("schedule", "expected"), CASES, ids=lambda case: repr(case)[:12])
def test_plain_steps_and_copies(schedule, expected):
    for copy in (schedule, pickle.loads(pickle.dumps(schedule)), eval(repr(schedule), vars(schedules))):
        np.testing.assert_allclose([copy(step) for step in t], expected, atol=1e-15)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-6), ("float64", 1e-12)])
def test_symbolic_steps(dtype, tolerance):
    step = T.lscalar()
    with pytensor.config.change_flags(floatX=dtype):
        values = function([step], T.stack([schedule(step) for schedule, _ in CASES]))
    found = np.stack([values(step) for step in t], axis=1)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, [expected for _, expected in CASES], rtol=tolerance, atol=1e-15)


def test_steps_beyond_the_integers_of_float32():
    step, far = T.lscalar(), 2**33
    with pytensor.config.change_flags(floatX="float32"):
        made = [step_decay(1.0, 0.5, every=far), exponential(1.0, 1 - 1e-10), cosine(1.0, far)]
        values = function([step], T.stack([schedule(step) for schedule in made]))
    np.testing.assert_allclose(values(far - 1), [1, np.exp(-far * 1e-10), (np.pi / 2 / far) ** 2], rtol=1e-5)
    assert values(far)[0] == pytest.approx(0.5)


def test_drives_a_shared_scalar():
    ramp = linear(0.0, 1.0, 4)
    weight, steps = pytensor.shared(np.float32(ramp(0))), pytensor.shared(np.int64(0))
    step = function([], weight * 1, updates=ramp.updates(weight, steps))
    assert [float(step()) for _ in range(6)] == [0, 0.25, 0.5, 0.75, 1, 1]
    with pytest.raises(TypeError, match="Make it int64"):
        ramp.updates(weight, weight)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cosine(0.1, 10, warmup=10), "includes the warm-up"),
        (lambda: cosine(1000, 0.001), "steps must be an integer"),
        (lambda: cosine(0.1, 10, floor=1), "floor must be at most 0.1"),
        (lambda: exponential(0.1, 1.5), "factor must be at most 1"),
        (lambda: step_decay(0.1, 0.5, every=0), "every must be at least 1"),
        (lambda: linear(0, 1, 5)(-1), "step must be at least 0"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
