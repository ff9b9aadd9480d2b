import json

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import function
from framework.engine import fingerprint
from framework.optimizers import SGD, Adam, Optimizer
from framework.schedules import cosine, exponential, linear, step_decay

W = np.array([[3.0, -0.1], [4.0, 0.0]], "float32")
B = np.array([1.0, -2.0], "float32")


class Problem:
    """An optimizer on two params, with the gradients, the cost and the batch's weight as inputs."""

    def __init__(self, optimizer, two_calls=False):
        self.optimizer = optimizer
        self.params = {"out.W": pytensor.shared(W), "out.b": pytensor.shared(B)}
        inputs = dW, db, cost, weight = T.fmatrix(), T.fvector(), T.fscalar(), T.lscalar()
        make = optimizer.accumulation_updates if two_calls else optimizer.updates
        updates = make(self.params, [dW, db], cost=cost, weight=weight)
        self._step = function(list(inputs), updates=updates, on_unused_input="ignore", allow_input_downcast=True)

    def step(self, grad, cost=1.0, weight=1):
        grad = np.broadcast_to(grad, 6)
        self._step(grad[:4].reshape(2, 2), grad[4:], cost, weight)
        return self.values()

    def values(self):
        return np.concatenate([param.get_value().ravel() for param in self.params.values()])

    def state(self):
        return {name: variable.get_value().tolist() for name, variable in self.optimizer.named_state().items()}


START = np.concatenate([W.ravel(), B])
G = np.array([3.0, 0.0, -4.0, 0.0, 12.0, 0.0])
IS_W = np.arange(6) < 4


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_clipping_by_value():
    close(Problem(SGD(1, clip_value=3.5)).step(G), START - G.clip(-3.5, 3.5))


def test_clipping_by_joint_norm():
    problem = Problem(SGD(1, clip_norm=2))
    close(problem.step(0), START)
    close(problem.step(G / 13), START - G / 13)
    close(problem.step(G), START - 3 * G / 13)
    close(problem.step(G * 1e30), START - 5 * G / 13)
    assert np.isnan(problem.step(G + np.where(IS_W, 0, np.nan))[4:]).all()


def test_penalties_and_decay_on_chosen_params():
    optimizer = SGD(0.5, l1={r"\.W$": 0.1}, l2={"out": 0.2, "b$": 0.0}, weight_decay={"b$": 0.3})
    expected = START - 0.5 * (G + IS_W * (0.1 * np.sign(START) + 0.4 * START) + ~IS_W * 0.3 * START)
    close(Problem(optimizer).step(G), expected)


def test_penalties_are_clipped_with_the_gradient():
    close(Problem(SGD(1, l2=1.0, clip_value=1)).step(0), START - (2 * START).clip(-1, 1))


def test_max_norm_limits_each_units_weights_and_leaves_biases():
    close(Problem(SGD(1, max_norm=1)).step(0), [0.6, -0.1, 0.8, 0, 1, -2])


def test_accumulation_equals_one_large_batch():
    small, large = Problem(Adam(0.1, accumulate=3, clip_norm=5)), Problem(Adam(0.1, clip_norm=5))
    for grads in np.random.default_rng(0).normal(size=(3, 3, 6)) * 5:
        before = small.values()
        small.step(grads[0], weight=4)
        np.testing.assert_array_equal(small.step(grads[1], weight=4), before)
        close(small.step(grads[2], weight=1), large.step(np.average(grads, axis=0, weights=[4, 4, 1])))
    assert small.state()["steps"] == 3
    for _ in range(3):
        small.step(G, weight=0)
    close(small.values(), large.values())


def test_gradients_and_apply_as_two_calls():
    problem = Problem(SGD(1, momentum=0.5), two_calls=True)
    apply = function([], updates=problem.optimizer.apply_updates(problem.params))
    problem.step(G)
    np.testing.assert_array_equal(problem.step(3 * G), START)
    for _ in range(2):
        apply()
        close(problem.values(), START - 2 * G)
    problem.step(G)
    apply()
    close(problem.values(), START - 4 * G)


def test_skipping_holds_weights_and_all_state():
    problem = Problem(Adam(0.1, skip_below=0.5, weight_decay=0.1, max_norm=1, average=0.9))
    untouched = problem.state()
    np.testing.assert_array_equal(problem.step(G, cost=0.4), START)
    assert problem.state() == untouched
    assert (problem.step(G, cost=0.5) != START).any()
    assert np.isnan(problem.step(np.nan, cost=np.nan)).all()


def test_skipping_goes_by_the_mean_cost_of_accumulated_batches():
    problem = Problem(SGD(1, skip_below=0.5, accumulate=2))
    problem.step(G, cost=0.1)
    close(problem.step(G, cost=0.8), START)
    problem.step(1, cost=1.0)
    close(problem.step(1, cost=0.1), START - 1)


@pytest.mark.parametrize("decay", [0.5, 1.0])
def test_averaging(decay):
    problem = Problem(SGD(1, average=decay))
    with problem.optimizer.averaged():
        np.testing.assert_array_equal(problem.values(), START)
    path = [problem.step(G * k) for k in (1, 2, -5)]
    with pytest.raises(KeyError), problem.optimizer.averaged():
        close(problem.values(), np.average(path, axis=0, weights=[decay**2, decay, 1]))
        raise KeyError
    np.testing.assert_array_equal(problem.values(), path[-1])


@pytest.mark.parametrize("schedule", [linear(1.0, 0.0, 4), lambda step: T.maximum(1 - step / 4, 0)])
def test_schedules_start_at_step_zero(schedule):
    problem = Problem(SGD(schedule))
    close(problem.step(1), START - 1)
    problem.optimizer.rate_scale = 0.5
    assert problem.optimizer.current_rate() == 0.375
    close(problem.step(1), START - 1.375)
    assert "0x" not in json.dumps(problem.optimizer.settings())
    with pytest.raises(ValueError, match="Set rate_scale"):
        problem.optimizer.learning_rate = 0.1


def test_a_schedule_of_the_same_kind_has_the_same_graph_and_can_take_its_place():
    def digest(schedule):
        return fingerprint([], [value for _, value in SGD(schedule).updates([w], [w])]).digest

    assert digest(cosine(0.1, 100)) == digest(cosine(0.5, 7, warmup=2, floor=0.1)) != digest(linear(0.1, 0, 100))
    assert digest(exponential(0.1, 0.5)) == digest(step_decay(1.0, 0.9, every=3))
    problem = Problem(SGD(cosine(1.0, 100)))
    problem.step(1)
    problem.optimizer.learning_rate = cosine(3.0, 9, warmup=4)
    close(problem.step(1), START - 1 - 1.5)


class Signum(Optimizer):
    def __init__(self, learning_rate, *, beta=0.9, **options):
        super().__init__(learning_rate, **options)
        self.beta = beta

    def initial_state(self, value):
        return {"m": np.zeros(value.shape)}

    def rule(self, param, grad, state, rate, step):
        m = self.beta * state["m"] + grad
        return -rate * T.sign(m), {"m": m}


def test_a_users_rule_gets_the_options_and_named_state():
    problem = Problem(Signum(0.5, weight_decay=0.2))
    close(problem.step(G), 0.9 * START - 0.5 * np.sign(G))
    assert problem.optimizer.named_state()["out.b.m"].dtype == "float32"
    assert problem.optimizer.settings()["beta"] == 0.9


def test_params_in_a_list_get_distinct_names_and_keep_their_state():
    params = [pytensor.shared(B, name=name) for name in ("W", "W", "b", None)]
    optimizer = SGD(momentum=0.9, l2={params[2]: 0.1})
    first = dict(optimizer.updates(params, params))
    assert dict(optimizer.updates(params[::-1], params[::-1])).keys() == first.keys()
    assert {"W#0.u", "W#1.u", "b.u", "param#3.u"} < optimizer.named_state().keys()
    assert optimizer.settings()["l2"] == [["b", 0.1]]


def test_params_of_two_dtypes_keep_them():
    params = [pytensor.shared(B), pytensor.shared(B.astype("float64"))]
    updates = Adam(accumulate=2, clip_norm=1, average=0.9).updates(params, params)
    assert all(variable.dtype == value.dtype for variable, value in updates)


w, b = pytensor.shared(W, name="w"), pytensor.shared(B, name="b")


class Forgetful(Signum):
    def __init__(self):
        pass


def used(optimizer):
    optimizer.updates([w], [w])
    return optimizer


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Adam(-1), "learning_rate must be at least 0"),
        (lambda: Adam("1e-3"), "learning_rate must be a number"),
        (lambda: Adam(beta2=1), "beta2 must be at least 0 and below 1"),
        (lambda: Adam(clipnorm=1), "clipnorm"),
        (lambda: Adam(eps_mode="root"), "eps_mode must be one of"),
        (lambda: SGD(nesterov=True), "momentum=0.9"),
        (lambda: SGD(l2={"*.W": 0.1}), "not a regular expression"),
        (lambda: SGD(l2={"hidden": 0.1}).updates([w], [w]), "picks no param"),
        (lambda: SGD(max_norm=1).updates([b], [b]), "2 axes or more"),
        (lambda: SGD(skip_below=1).updates([w], [w]), "cost=cost"),
        (lambda: Forgetful().updates([w], [w]), "must call super"),
        (lambda: SGD().updates([], []), "no params"),
        (lambda: SGD().updates([w, b], [w]), "2 params but 1 gradients"),
        (lambda: SGD().updates([w, b], [b, w]), r"w has shape \(2, 2\)"),
        (lambda: SGD().updates([w, w], [w, w]), "one variable"),
        (lambda: SGD().updates([w], w.sum()), r"use pytensor\.grad"),
        (lambda: SGD().updates([w.T], [w]), "only a shared variable"),
        (lambda: used(SGD()).updates([b], [b]), "a new optimizer for each set"),
        (lambda: setattr(used(Adam()), "beta1", 0.5), "would not reach the step"),
        (lambda: setattr(Adam(), "l2", 0.5), "when the optimizer is made"),
        (lambda: SGD(accumulate=2).accumulation_updates([w], [w]), "Leave out accumulate"),
    ],
)
def test_mistakes_are_named(act, message):
    with pytest.raises((TypeError, ValueError, AttributeError), match=message):
        act()
