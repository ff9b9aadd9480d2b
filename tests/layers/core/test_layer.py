import pickle
import time

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Layer, Model, Sequential, function
from framework.initializers import normal
from framework.layers import Dense, Dropout, tied
from framework.layers.core import tree

X = np.sin(np.arange(24) ** 1.5).reshape(6, 4).astype("float32")


def matrix():
    return T.fmatrix("x", shape=(None, 4))


class Counter(Layer):
    def build(self, x):
        self.total = self.add_state((), init=1.0)

    def forward(self, x):
        self.updates = [(self.total, self.total * 2)]
        self.stats["seen"] = self.total
        return x + self.total


class Noisy(Layer):
    def forward(self, x):
        return x + self.rng.normal(x.shape)


class Holder(Model):
    def __init__(self, body, seed=None, **members):
        super().__init__(seed=seed)
        self.body = body
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.body(self, x)


def test_members_are_found_everywhere_and_named_by_path():
    class Net(Model):
        def __init__(self):  # and no super().__init__()
            self._first, self.named, self.later = Dense(4), {"a": (Dense(4),)}, []
            self.again = self._first
            self.gain, self.count = pytensor.shared(np.float32(2), name="mine"), pytensor.shared(0)
            self.params.append(self.gain)

        def forward(self, x):
            return self.later[0](self.named["a"][0](self._first(x))) * self.gain

    net = Net()
    net.later.append(Dense(2, bias=False))
    with pytest.raises(RuntimeError, match="not built"):
        net.params  # noqa: B018
    net.build(X)
    assert list(net.named_params()) == ["_first.W", "_first.b", "named.a.0.W", "named.a.0.b", "later.0.W", "gain"]
    assert set(net.named_variables()) - set(net.named_params()) == {"count"}
    assert net.layers == [net._first, net.named["a"][0], net.later[0]]
    assert net.gain.name == "mine"
    with pytest.raises(TypeError, match="freeze"):
        net.params.remove(net.gain)


def test_initial_values_follow_the_outermost_seed_and_the_path():
    class Early(Layer):
        def __init__(self):
            self.W = self.add_param(4, init=normal())

        def forward(self, x):
            return x * self.W

    def values(seed, inner):
        towers = {name: Sequential([Early(), Dense(4)], seed=inner) for name in "ab"}
        model = Holder(lambda m, x: m.a(x) + m.b(x), seed, **towers)
        before = model.a.layers[0].W.get_value()
        model.build(X)
        np.testing.assert_array_equal(before, model.a.layers[0].W.get_value())
        return [param.get_value() for name, param in model.named_params().items() if name.endswith("W")]

    first, same, other = values(1, 5), values(1, 6), values(2, 5)
    assert all(map(np.array_equal, first, same))
    assert not any(map(np.array_equal, first, other))
    assert not any(map(np.array_equal, first[:2], first[2:]))


def test_a_second_application_reads_what_the_first_wrote():
    model, x = (
        Holder(lambda m, x: m.inner(m.count(x)), count=(count := Counter()), inner=Sequential([count, count])),
        matrix(),
    )
    record = model.trace(x, training=True)
    output, seen = function([x], [record.output, record.stats["count.seen"]], updates=record.updates)(X)
    np.testing.assert_allclose(output, X + 1 + 2 + 4, rtol=1e-6)
    assert (count.total.get_value(), seen) == (8, pytest.approx(7 / 3))
    assert (count.updates, count.stats, count.training) == ([], {}, False)


def test_noise_is_fresh_at_each_draw_and_step():
    model, x = Holder(lambda m, x: [m.noisy(x), m.noisy(x)], noisy=Noisy()), matrix()
    record = model.trace(x, training=True)
    draw = function([x], record.output, updates=record.updates)
    assert len({array.tobytes() for array in [*draw(X), *draw(X)]}) == 4


def test_updates_inside_scan_are_refused():
    def body(m, x):
        return pytensor.scan(m.inner, sequences=x, return_updates=False)

    with pytest.raises(ValueError, match="inside the body of a scan"):
        Holder(body, inner=Counter()).build(X)


def test_a_layer_that_the_model_does_not_hold_is_named():
    with pytest.raises(ValueError, match=r"Dense that it does not hold.*W, b"):
        Holder(lambda m, x: Dense(3)(x)).build(X)


def test_lost_sizes_are_recovered_for_build():
    def body(m, x):
        return m.out(T.concatenate([x, x[:, : x.shape[1] - 1]], axis=1).reshape((x.shape[0], -1)))

    assert Holder(body, out=Dense(2)).build(X).out.W.get_value().shape == (7, 2)


@pytest.mark.parametrize("source", [lambda encoder: encoder, lambda encoder: r"0\.W"])
def test_tied_weights(source):
    encoder = Dense(3)
    model = Sequential([encoder, Dense(4, W=tied(source(encoder), transpose=True))])
    output, W = model.predict(X), encoder.W.get_value()
    assert list(model.named_params()) == ["layers.0.W", "layers.0.b", "layers.1.b"]
    np.testing.assert_allclose(output, X @ W @ W.T, atol=1e-6)


def test_a_layer_alone_builds_itself_and_keeps_its_updates():
    layer, x = Counter(), matrix()
    function([x], layer(x), updates=layer.updates)(X)
    assert layer.total.get_value() == 2


def test_a_width_that_would_broadcast_is_refused():
    class Shift(Layer):
        def build(self, x):
            self.shift = self.add_param(x.type.shape[-1:])

        def forward(self, x):
            return x + self.shift

    with pytest.raises(ValueError, match=r"layers.0 \(Shift\).* 4 wide.* 1 wide"):
        Sequential([Shift()]).build(X).predict(X[:, :1])


def test_the_order_of_freezes_does_not_depend_on_the_clock(monkeypatch):
    model = Sequential([Dense(2)]).build(X).freeze()
    monkeypatch.setattr(time, "time_ns", lambda: 0)
    model.layers[0].unfreeze()
    assert " 0 frozen" in model.summary()


@pytest.mark.filterwarnings("ignore:Setting default_update")
def test_a_count_in_uint64_is_state_and_not_noise():
    class Tally(Layer):
        def build(self, x):
            self.calls = self.add_state(2, 0, dtype="uint64")
            self.calls.default_update = self.calls + np.uint64(1)

        def forward(self, x):
            return x + self.calls[0].astype("float32")

    model = Sequential([Tally()])
    model.predict(X, training=True)
    assert model.layers[0].calls.get_value().tolist() == [0, 0]


def test_a_pickle_from_a_later_release_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tree, "PICKLE_VERSION", 99)
        pickled = pickle.dumps(Dense(2))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        pickle.loads(pickled)


class Replaces(Layer):
    def __init__(self, what):
        self.what, self.mean = what, self.add_state(4)

    def forward(self, x):
        if self.what == "mean":
            self.mean = 0.9 * self.mean + 0.1 * x.mean(axis=0)
            return x - self.mean
        self.inner = [Dense(4)]
        return self.inner[0](x)


@pytest.mark.parametrize(("what", "advice"), [("mean", "self.updates"), ("inner", "__init__")])
def test_forward_may_not_replace_what_a_layer_holds(what, advice):
    with pytest.raises(RuntimeError, match=f"replaces self.{what} in forward.*{advice}"):
        Sequential([Replaces(what), Dense(1)]).build(X).build(X)


def test_the_mode_is_an_attribute_and_no_argument():
    with pytest.raises(TypeError, match=r"self\.training"):
        type("Noisy", (Layer,), {"forward": lambda self, x, training=False: x})
    model = Sequential([Dropout(0.5)])
    model.training = True
    model(T.fmatrix(shape=(None, 4)))
    assert model.training and len(model.updates) == 1


def test_a_built_layer_is_traced_on_stand_ins_if_it_is_given_no_inputs():
    layer = Dense(2)
    layer(T.tensor(dtype="float32", shape=(None, 5, 3)))
    assert layer.trace().output.type.shape == (None, 5, 2)
