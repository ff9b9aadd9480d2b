import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Layer, Sequential, Trainer
from framework import optimizers as O
from framework.costs import cross_entropy
from framework.layers import Dense, Embedding, Flatten
from tests.engine.native import paths

pytestmark = paths.needs_kernels


class Swapping(O.Optimizer):
    """Each array's new value needs another's old one, so none can be overwritten as soon as it is known."""

    def initial_state(self, value):
        return {"a": np.ones_like(value), "b": value.copy()}

    def rule(self, param, grad, state, rate, step):
        a, b = T.minimum(state["b"] - grad, param), T.abs(state["a"]) / (2 + T.square(state["b"]))
        return rate * (-grad - T.tanh(a) * b), {"a": a, "b": b}


class CountsFromTheEnd(Layer):
    def build(self, x):
        self.table = self.add_param((50, 7))

    def forward(self, x):
        return self.table[x - 50]


def trained(build, first, optimizer):
    rng = np.random.default_rng(0)
    data = Dataset(rng.integers(50, size=(100, 6)), rng.integers(3, size=100))
    model, optimizer = Sequential([first(), Flatten(), Dense(131, "tanh"), Dense(3)]), optimizer()
    with paths.on(build) as used:
        Trainer(model, data, cost=cross_entropy, optimizer=optimizer, batch_size=20, epochs=1, progress=False).run()
    assert ("tasks" in used) == bool(build)
    return [variable.get_value() for variable in [*model.params, *optimizer.named_state().values()]]


@pytest.mark.parametrize(
    ("first", "optimizer"),
    [
        (lambda: Embedding(3000, 33), lambda: O.Adam(0.01, eps=1e-4)),
        (lambda: Embedding(50, 1), lambda: O.SGD(0.1, momentum=0.9, nesterov=True, weight_decay=0.1, average=0.9)),
        (lambda: Embedding(50, 16), lambda: O.RMSprop(0.01, eps=1e-4, accumulate=2, clip_norm=0.5, l2=0.01)),
        (CountsFromTheEnd, lambda: Swapping(0.1)),
    ],
)
def test_one_pass_over_the_state_gives_what_xla_does(first, optimizer):
    references = trained(None, first, optimizer)
    for build in paths.BUILDS:
        paths.assert_close(trained(build, first, optimizer), references)
