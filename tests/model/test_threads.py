"""One model, used from several threads.

The threads meet at fixed points. Each wait there ends by itself, so a library that makes threads take turns passes.
"""

import threading
import time

import numpy as np
import pytensor
import pytest
from pytensor.graph import Apply, Op

from framework import Dataset, Layer, Sequential, Trainer
from framework.costs import mse
from framework.layers import BatchNorm, Dense, Dropout
from framework.optimizers import SGD
from framework.trainers import Callback

X = np.random.default_rng(0).normal(size=(32, 3)).astype("float32")
Y = X.sum(axis=1, keepdims=True)


@pytest.fixture(autouse=True)
def own_float_type():
    """Whatever the threads do to PyTensor's floatX stays within the test."""
    with pytensor.config.change_flags(floatX=pytensor.config.floatX):
        yield


class Job(threading.Thread):
    def __init__(self, work):
        super().__init__(daemon=True)
        self.work, self.value, self.error = work, None, None

    def run(self):
        try:
            self.value = self.work()
        except Exception as error:
            self.error = error

    def result(self):
        self.join(60)
        assert not self.is_alive(), "the thread hangs"
        if self.error:
            raise self.error
        return self.value

    def cut_in(self):
        """Start, if not yet started, and hold the calling thread until the work is done or has had its chance."""
        if self.ident is None:
            self.start()
            self.join(1)


def pause_in_training_graph(job):
    class Pause(Layer):
        def forward(self, x):
            if self.training and job is not None:
                job.cut_in()
            return x

    return Pause()


class AddOneInTraining(Layer):
    def forward(self, x):
        return x + (1 if self.training else 0)


def test_mode_stays_with_its_thread():
    """predict(training=True) is in training mode throughout, though another thread predicts in testing mode."""
    other = Job(lambda: model.predict(X))
    model = Sequential([pause_in_training_graph(other), AddOneInTraining()])
    output = model.predict(X, training=True)
    np.testing.assert_allclose(other.result(), X)
    np.testing.assert_allclose(output, X + 1, rtol=1e-6)


class SlowToBuild(Layer):
    def build(self, x):
        time.sleep(0.2)
        self.gain = self.add_param(x.type.shape[-1:], init=2.0)

    def forward(self, x):
        return x * self.gain


def test_first_predict_from_several_threads():
    """Threads that make a model's first predictions at once all get the right values, from one set of params."""
    model = Sequential([SlowToBuild(), Dense(2)])
    jobs = [Job(lambda: model.predict(X)) for _ in range(4)]
    for job in jobs:
        job.start()
    for job in jobs:
        job.join(60)
    assert [job.error for job in jobs] == [None] * 4
    assert list(model.named_params()) == ["layers.0.gain", "layers.1.W", "layers.1.b"]
    gain, W, b = (param.get_value() for param in model.params)
    for job in jobs:
        np.testing.assert_allclose(job.value, X * gain @ W + b, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*XLA")
def test_set_value_during_training():
    """A value that another thread sets in mid-step is trained on from there."""
    armed, other = threading.Event(), Job(lambda: counter.count.set_value(np.array(1000, "float32")))

    class Meet(Op):
        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            if armed.is_set():
                other.cut_in()
            outputs[0][0] = inputs[0].copy()

    class Counter(Layer):
        def build(self, x):
            self.count = self.add_state((), 0.0)

        def forward(self, x):
            if self.training:
                self.updates.append((self.count, self.count + 1))
            return Meet()(x)

    class Arm(Callback):
        def on_epoch_end(self, trainer):
            armed.set()

    counter = Counter()
    model = Sequential([counter, Dense(1)])
    Trainer(model, Dataset(X, Y), cost=mse, batch_size=8, epochs=3, callbacks=[Arm()], progress=False).run()
    other.result()
    assert 1000 <= counter.count.get_value() <= 1008


def test_predict_leaves_a_training_run_alone():
    """A run ends with the same weights and statistics whether or not another thread predicts meanwhile."""

    def trained(disturbed):
        other = Job(lambda: model.predict(X)) if disturbed else None
        model = Sequential([Dense(4), pause_in_training_graph(other), BatchNorm(), Dropout(0.5), Dense(1)]).build(X)
        Trainer(model, Dataset(X, Y), cost=mse, optimizer=SGD(0.05), batch_size=8, epochs=2, progress=False).run()
        if other:
            other.result()
        return {name: variable.get_value() for name, variable in model.named_variables().items()}

    expected, actual = trained(False), trained(True)
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=1e-6, err_msg=name)


def test_a_thread_trains_on_after_the_main_thread_has_ended(start):
    script = """
import threading
from tests.model.test_threads import *
def work():
    threading.main_thread().join()
    print(Trainer(Sequential([Dense(1)]), Dataset(X, Y), cost=mse, epochs=2, progress=False).run().steps)
threading.Thread(target=work).start()
"""
    assert start("-c", script).communicate()[0] == "[1, 2]\n"
