"""A step whose nodes have been gathered into tasks, against the same step as XLA computes it node by node."""

from functools import partial

import jax
import numpy as np
import pytensor
import pytensor.tensor as T
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from framework import Dataset, Layer, Sequential, Trainer, costs
from framework import layers as L
from framework import optimizers as O
from framework.engine import Graph, before_grad, float_type
from framework.engine.graph.rewrites.rewriter import RULES
from framework.engine.graph.tracing import Trace
from framework.engine.native import fusion, tasks
from framework.engine.native.terms import Extent, Term
from framework.engine.ops import noise
from tests.effort import examples, if_thorough
from tests.engine.native import paths
from tests.engine.reference import as_written
from tests.laws import test_graphs as law

pytestmark = paths.needs_kernels


def computed(make, *arrays):
    """In each build, the value of the term that `make` gives for these arrays."""

    def body(*arrays):
        term = make(*arrays)
        tasks.compute([[term]], {})
        return term.value

    for build in paths.BUILDS:
        with paths.on(build), jax.enable_x64(True):
            yield np.asarray(jax.jit(partial(body))(*arrays))


FUNCTIONS = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "softplus": partial(np.logaddexp, 0),
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "silu": lambda x: x * special.expit(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_right_to_a_few_roundings_over_the_whole_range(name):
    sizes = np.concatenate([np.geomspace(1e-30, 1e38, 500), np.linspace(0, 80, 2001), [88.7, 88.8, np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype("float32")
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype("float64")).astype("float32")
    for result in computed(lambda x: Term("argument", Extent(1, x.size), value=x).apply(name), x):
        np.testing.assert_allclose(result, expected, rtol=5e-7, atol=1e-35)


def test_noise_is_the_same_bit_for_bit():
    key, extent = np.array([2**63 + 12345, 7], "uint64"), Extent(2001, 37)
    with np.errstate(over="ignore"):
        expected = noise.unit_numbers(key, np.arange(2001 * 37, dtype="uint64"), "float32")
    for result in computed(lambda key: Term("noise", extent, arrays=(key,), work=32), key):
        np.testing.assert_array_equal(result, expected)


def assert_computed_as_written(links):
    """Law 1, for a graph that is traced as a step is, with a product before each link to draw it into a task."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape).astype("float32") for shape in [(8, 8), (8, 8), (8,)]]
    x, w, v = params = [pytensor.shared(array, shape=array.shape) for array in arrays]
    rows = T.constant(np.array([3, 3, 0, 7, 3, 1, 1, 5]))
    with float_type("float32"):
        ys = [law.LINKS[name](x @ w / 3 + v, law.Parts(x, w, v, rows)) for name in links]
        cost = T.add(*(T.sin(y).mean() for y in ys)).astype("float32")
        written, graph = ([y, *pytensor.grad(y, params)] for y in (cost, *before_grad([cost])))
        graph = Graph([], graph)

    def step(*values):
        inputs, (cost, *gradients) = graph.optimised
        arguments = dict(zip(inputs, values, strict=True))
        return fusion.traced_step(Trace(narrow=True), arguments, [cost], [(None, y) for y in gradients])

    with paths.on(paths.BUILDS[0]) as used, jax.enable_x64(True):
        results = jax.device_get(jax.jit(step)(*(variable.get_value() for variable in graph.shared)))
    assert "tasks" in used
    paths.assert_close(results, as_written(written), 1e-4)


@examples(15)
@given(st.lists(st.sampled_from(list(law.LINKS)), min_size=3, max_size=3))
def test_any_maths_is_computed_as_written(links):
    assert_computed_as_written(links)


def trained(build, layers, data, cost, optimizer, batch_size):
    """The costs and the state after an epoch, and the handlers of its programs."""
    model, optimizer = Sequential(layers(), seed=0), optimizer()
    options = {"cost": cost, "optimizer": optimizer, "batch_size": batch_size, "epochs": 1, "progress": False}
    with paths.on(build) as used:
        history = Trainer(model, data, **options).run()
    state = [variable.get_value() for variable in [*model.params, *optimizer.named_state().values()]]
    return [np.array(history["train_cost"]), *state], used


def assert_trains_alike(*arguments):
    references, _ = trained(None, *arguments)
    for build in paths.BUILDS:
        results, used = trained(build, *arguments)
        assert "tasks" in used
        paths.assert_close(results, references)


def made_up(rows, row_shape, kind, outputs):
    """Data and a cost for a model whose output has the shape `outputs` in each row."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, *row_shape)).astype("float32")
    if kind == "squares":
        return Dataset(x, rng.normal(size=(rows, *outputs)).astype("float32")), costs.mse
    if kind == "flags":
        return Dataset(x, rng.integers(2, size=(rows, *outputs)).astype("float32")), costs.binary_cross_entropy
    fields = {"x": x, "y": rng.integers(outputs[-1], size=(rows, *outputs[:-1]))}
    if kind == "classes":
        return Dataset(fields), costs.cross_entropy
    return Dataset(fields | {"weights": rng.integers(3, size=rows)}), partial(costs.cross_entropy, label_smoothing=0.1)


ACTIVATIONS = ["relu", "leaky_relu", "elu", "gelu", "gelu_tanh", "sigmoid", "silu", "softplus", "tanh", T.sin]
OPTIMIZERS = [
    lambda: O.Adam(0.01, eps=1e-3),
    lambda: O.AdamW(0.01, eps=1e-3, clip_norm=0.3),
    lambda: O.SGD(0.1, momentum=0.9, nesterov=True, average=0.9),
]


@examples(12)
@given(
    st.lists(st.tuples(st.sampled_from([1, 3, 10, 17, 50, 131]), st.sampled_from(ACTIVATIONS)), min_size=2, max_size=2),
    st.sampled_from(["dense", "steps", "members", "shared"]),
    st.sampled_from(["classes", "smoothed", "squares", "flags"]),
    st.sampled_from(OPTIMIZERS),
    st.sampled_from([1, 5, 37, 300]),
    st.sampled_from([0, 0.3]),
)
def test_dense_models_of_awkward_widths(hidden, form, kind, optimizer, batch_size, dropout):
    def layer(units, activation=None):
        if form in ("dense", "steps"):
            return L.Dense(units, activation)
        return L.MemberDense(units, 3, activation, shared=form == "shared")

    def layers():
        return [layer(*hidden[0]), L.Dropout(dropout), layer(*hidden[1]), layer(7)]

    data, cost = made_up(
        2 * batch_size, (3, 21) if form == "steps" else (21,), kind, (7,) if form == "dense" else (3, 7)
    )
    assert_trains_alike(layers, data, cost, optimizer, batch_size)


@pytest.mark.optimised
def test_a_dense_step_is_six_calls_and_repeats_bit_for_bit_on_several_threads():
    def layers():
        return [L.Dense(131, "relu"), L.Dropout(0.2), L.Dense(67, "silu"), L.Dense(10)]

    arguments = (layers, *made_up(360, (105,), "classes", (10,)), OPTIMIZERS[0], 120)
    (first, used), (second, _) = (trained(paths.BUILDS[0], *arguments) for _ in range(2))
    assert [x for x in used if x not in ("copy_rows", "copy_all", "stayed_finite")] == ["tasks"] * 6
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]
    paths.assert_close(first, trained(None, *arguments)[0])


class Square(Layer):
    """Its weights' gradient is a product with those weights, and reads another param, while both are overwritten."""

    def build(self, x):
        self.scale = self.add_param(x.type.shape[1], 1.0)
        self.W = self.add_param((x.type.shape[1],) * 2)

    def forward(self, x):
        return x @ (self.W @ self.W * self.scale)


class Mixing(O.Optimizer):
    def rule(self, param, grad, state, rate, step):
        return -rate * (grad + (param @ param if param.ndim == 2 else param)), {}


@pytest.mark.parametrize("optimizer", [partial(Mixing, 0.1), *if_thorough(partial(O.SGD, 0.1))])
def test_what_is_updated_in_place_is_read_as_it_was(optimizer):
    assert_trains_alike(lambda: [Square()], *made_up(16, (100,), "squares", (100,)), optimizer, 8)


def test_the_layers_of_a_language_model_get_their_kernels():
    def layers():
        attention = L.MultiHeadAttention(4, 5, causal=True, dropout=0.2, key_heads=2)
        return [attention, L.GatedMLP(19), L.Dense(21, "gelu_tanh"), L.Dense(7)]

    arguments = (layers, *made_up(3, (9, 21), "classes", (9, 7)), partial(O.SGD, 0.1), 3)
    with pytest.MonkeyPatch.context() as patch:  # the reference has no fused Op at all
        for name in ("attend_by_name", "fuse_attention", "fuse_activation"):
            patch.setitem(RULES, name, RULES[name]._replace(kinds=()))
        references, _ = trained(None, *arguments)
    with pytest.MonkeyPatch.context() as patch:  # as for large arrays, which no task takes in
        patch.setattr(fusion, "_MOST_ENTRIES", 0)
        patch.setitem(RULES, "fuse_attention", RULES["fuse_attention"]._replace(kinds=()))
        results, used = trained(paths.BUILDS[0], *arguments)
    assert {f"{name}{way}" for name in ("attend", "silu", "gelu_tanh") for way in ("", "_gradient")} <= set(used)
    paths.assert_close(results, references)


def test_a_long_chain_of_maths_is_cut_into_several_tasks():
    def chain(x):
        for _ in range(60):
            x = T.tanh(x)
        return x

    assert_trains_alike(lambda: [L.Dense(3, chain)], *made_up(4, (5,), "squares", (3,)), partial(O.SGD, 0.1), 4)
