import copy
import gc
import inspect
import pickle
import weakref

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Dataset, Layer, Model, Objective, Sequential, Trainer, function
from framework.costs import cross_entropy, mse
from framework.datasets import OnlineStore
from framework.engine.lowerings import foreign
from framework.layers import BatchNorm, Dense, Dropout
from framework.metrics import error_rate, f1
from framework.optimizers import SGD, Adam
from framework.trainers import EarlyStopping

pytestmark = pytest.mark.optimised

rng = np.random.default_rng(0)
X = rng.normal(size=(21, 4)).astype("float32")
LABELS, TARGETS = rng.integers(3, size=21), rng.normal(size=(21, 1)).astype("float32")


def trainer(model=None, data=None, **options):
    model = model or Sequential([Dense(5), BatchNorm("relu"), Dropout(0.2), Dense(3)])
    defaults = {"cost": cross_entropy, "batch_size": 8, "epochs": 2, "progress": False}
    return Trainer(model, Dataset(X, LABELS) if data is None else data, **defaults | options)


def weights(model):
    return {name: variable.get_value() for name, variable in model.named_variables().items()}


@pytest.mark.parametrize("kind", [SGD, Adam])
def test_run_follows_numpy_from_the_first_step(kind):
    model = Sequential([Dense(1, bias=False)]).build(X)
    W, m, v, t, costs = model.params[0].get_value().astype("float64"), 0, 0, 0, []
    for _ in range(2):
        costs.append(0)
        for x, y in zip(np.split(X, [8, 16]), np.split(TARGETS, [8, 16]), strict=True):
            costs[-1] += ((x @ W - y) ** 2).sum() / 21
            g, t = 2 * x.T @ (x @ W - y) / len(x), t + 1
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            W = W - 0.05 * (g if kind is SGD else m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8))
    history = trainer(model, Dataset(X, TARGETS), cost=mse, optimizer=kind(0.05), shuffle=False).run()
    np.testing.assert_allclose(model.params[0].get_value(), W, atol=1e-6)
    np.testing.assert_allclose(history["train_cost"], costs, rtol=1e-5)


def test_run_equals_training_batch_by_batch():
    whole, stepped = trainer(shuffle=False, epochs=1), trainer()
    history = whole.run()
    costs = [stepped.training(X[i : i + 8], LABELS[i : i + 8])["cost"] for i in (0, 8, 16)]
    assert history["train_cost"] == [pytest.approx(np.average(costs, weights=[8, 8, 5]))]
    np.testing.assert_equal(weights(whole.model), weights(stepped.model))


def test_both_stores_validation_and_going_on_give_the_same_run():
    first, online = trainer(epochs=3), Dataset(X, LABELS, mem_size=1)
    second = trainer(data=online, valid=Dataset(X, LABELS), epochs=None, max_steps=4)
    assert isinstance(online.store, OnlineStore)
    assert second.run().steps == [3, 4]
    second.model.predict(X[:4], training=True)
    second.epochs, second.max_steps = 3, None
    assert second.run()["train_cost"] == first.run()["train_cost"]
    np.testing.assert_equal(weights(first.model), weights(second.model))


def test_every_row_is_used_once_and_never_padded():
    class Tally(Layer):
        def build(self, x):
            self.seen, self.unused = self.add_state(21), self.add_param(())

        def forward(self, x):
            self.updates.append((self.seen, self.seen + x.sum(axis=0)))
            self.stats["rows"] = x.shape[0]
            return x * self.unused

    model = Sequential([Tally()])
    history = trainer(model, Dataset(np.eye(21), np.eye(21)), cost=mse).run()
    assert model.layers[0].seen.get_value().tolist() == [2] * 21
    assert history["train_layers.0.rows"] == [pytest.approx((64 + 64 + 25) / 21)] * 2


@pytest.mark.parametrize("batch_size", [1, 2, 3])
def test_figures_are_weighted_by_examples(batch_size):
    data = Dataset(X[:3], np.array([10.0, 10, 9]))
    scorer = trainer(Sequential([Dense(1)]), data, cost=lambda y, y_pred: y + 0 * y_pred, batch_size=batch_size)
    assert scorer.evaluate(data)["cost"] == pytest.approx(29 / 3)


def test_metrics_and_sample_weights_over_a_dataset():
    from sklearn.metrics import f1_score, log_loss

    w = np.arange(21.0)
    data = Dataset({"x": X, "y": LABELS, "weights": w})
    scorer = trainer(data=data, metrics=[error_rate, f1])
    scores, logits = scorer.evaluate(data), scorer.model.predict(X).astype("float64")
    assert scores == pytest.approx(
        {
            "cost": log_loss(LABELS, np.exp(logits) / np.exp(logits).sum(1, keepdims=True), sample_weight=w),
            "error_rate": np.average(logits.argmax(1) != LABELS, weights=w),
            "f1": f1_score(LABELS, logits.argmax(1), average="macro", sample_weight=w),
        },
        rel=1e-5,
    )


def test_deltas_are_what_a_step_adds_and_setup_is_idempotent():
    one = trainer(Sequential([Dense(3)]), optimizer=SGD(np.float64(0.1)), data=Dataset(X.astype("float64"), LABELS))
    one.setup()
    params, deltas, before = one.params, one.deltas, weights(one.model)
    one.setup()
    assert (one.params, one.deltas) == (params, deltas)
    expected = function(list(one.inputs.values()), deltas)(X.astype("float64"), LABELS)
    one.training(X, y=LABELS)
    for (name, value), delta in zip(weights(one.model).items(), expected, strict=True):
        assert value.dtype == delta.dtype == "float32"
        np.testing.assert_allclose(value - before[name], delta, atol=1e-6)


def test_hand_made_variables_and_a_python_op(monkeypatch):
    from pytensor.compile.ops import wrap_py

    monkeypatch.setattr(foreign, "_announced", set())
    double = wrap_py([T.fmatrix], [T.fmatrix])(lambda x: 2 * x)

    class Old(Model):
        def __init__(self):
            self.W, self.calls = pytensor.shared(np.zeros((4, 1))), pytensor.shared(0)
            self.params = [self.W]

        def forward(self, x):
            self.updates = [(self.calls, self.calls + 1)] if self.training else []
            return T.dot(double(x), self.W)

    model = Old()
    with pytest.warns(foreign.SlowPathWarning):
        trainer(model, Dataset(X, X[:, 0]), cost=mse, optimizer=SGD(0.1), batch_size=21, epochs=60).run()
    np.testing.assert_allclose(model.W.get_value().ravel(), [0.5, 0, 0, 0], atol=1e-4)
    assert model.calls.get_value() == 60


class Pair(Model):
    def __init__(self):
        super().__init__()
        self.a, self.b = Dense(1, W=0.0), Dense(1, W=0.0)

    def costs(self, x):
        return {"up": -self.a(x * 0).mean() - self.b(x * 0).mean(), "down": self.b(x * 0)[:, 0]}


def test_objectives_take_turns_and_leave_other_params_alone():
    model = Pair()
    objectives = [Objective("up", model.a, SGD(1.0), turns=2), Objective("down", r"^b\.", SGD(0.5))]
    history = trainer(model, Dataset(X), cost=None, objectives=objectives, epochs=None, max_steps=7).run()
    assert (model.a.b.get_value().item(), model.b.b.get_value().item()) == pytest.approx((5, -1))
    assert history["train_cost"] == pytest.approx(np.add(history["train_up"], history["train_down"]))


def test_cost_weights_change_the_sum_and_not_the_terms():
    model = Pair()
    model.cost_weights = {"down": 3}
    one = trainer(model, Dataset(X), cost=None, optimizer=SGD(1.0))
    one.training(X)
    assert one.testing(X) == pytest.approx({"cost": -5, "up": 1, "down": -2})


def test_freezing_holds_params_and_statistics():
    one = trainer()
    one.model.freeze().unfreeze(r"layers\.3")
    one.setup()
    before = weights(one.model)
    one.run()
    changed = [name for name, value in weights(one.model).items() if not np.array_equal(value, before[name])]
    assert changed == ["layers.3.W", "layers.3.b"]
    one.model.unfreeze()
    one.optimizer, one.epochs = Adam(), 3
    one.run()
    assert not any(
        np.array_equal(value, before[name]) for name, value in weights(one.model).items() if name != "layers.0.b"
    )


def test_layer_stats_on_request():
    model = Sequential([Dense(1, W=2.0)])
    figures = trainer(model, Dataset(X, TARGETS), cost=mse, layer_stats=True).training(X, TARGETS)
    output = 2 * X.sum(axis=1, keepdims=True)
    assert figures["layers.0.W.rms"] == pytest.approx(2)
    assert figures["layers.0.output_std"] == pytest.approx(output.std(), rel=1e-5)
    assert figures["layers.0.b.grad_rms"] == pytest.approx(abs(2 * (output - TARGETS).mean()), rel=1e-5)


def test_progress_in_a_log_file_is_whole_lines(capsys):
    trainer(progress=True).run()
    log = capsys.readouterr().err
    assert "\r" not in log
    assert [line.split()[:3] for line in log.splitlines()] == [["epoch", f"{i}/2", "train_cost"] for i in (1, 2)]
    assert "steps/s" in log and "left" in log


class Unreached(Model):
    def __init__(self, stray=None):
        self.used, self.idle, self.get_stray = Dense(3), Dense(2), lambda: stray

    def forward(self, x):
        stray = self.get_stray()
        return self.used(x + self.idle(x).shape[0] if stray is None else self.idle(x @ stray.W))


def built():
    return Sequential([Dense(4)]).build(X).layers[0]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: trainer(Sequential([Dropout(0.1)])), "Sequential has no params"),
        (lambda: trainer(data=Dataset({"tokens": X, "y": LABELS})), "forward needs 'x'.*'tokens', 'y'"),
        (lambda: trainer(data=Dataset(X)), "needs the targets 'y'"),
        (lambda: trainer(valid=Dataset(X[:, :3], LABELS)), r"layers.0 \(Dense\).*4 wide.*3 wide"),
        (lambda: trainer(Unreached()), "does not depend on idle.W, idle.b"),
        (lambda: trainer(Unreached(built())), "layers.0.W, of a layer that Unreached does not hold"),
        (lambda: trainer(Sequential([Dense(3)]).freeze("nope")), "'nope' picks no param"),
        (lambda: trainer(cost=error_rate), r"no gradient for layers\.0\.W"),
        (lambda: trainer(epochs=None), "Nothing would end this run"),
        (lambda: trainer(cost=None), "Pass cost="),
        (lambda: trainer(optimizer=Adam), "the class Adam"),
        (lambda: trainer(data=X), "must be a Dataset"),
        (lambda: trainer(batch_size=0), "batch_size must be at least 1"),
        (lambda: trainer(metrics=[error_rate, error_rate]), "named 'error_rate'"),
        (lambda: trainer(devices=64), "devices=64"),
        (lambda: trainer(cost=lambda y, y_pred: y_pred[y_pred > 0].std()), "cannot be compiled"),
    ],
)
def test_mistakes_are_named(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make().run()


def test_a_copy_goes_on_by_itself_as_the_original_does():
    one = trainer(epochs=1)
    one.model.trainer = one
    one.run()
    twins = [one, copy.deepcopy(one), pickle.loads(pickle.dumps(one))]
    for twin in twins:
        twin.epochs = 2
        assert twin.step == 3
        assert twin.run() == one.history
        np.testing.assert_equal(weights(twin.model), weights(one.model))


def test_a_subclass_extends_setup_once_and_has_the_real_signature():
    class Mine(Trainer):
        setups = 0

        def setup(self):
            super().setup()
            self.setups += 1

    one = Mine(Sequential([Dense(3)]), Dataset(X, LABELS), valid=Dataset(X, LABELS), cost=cross_entropy, epochs=2)
    one.run(), one.evaluate(one.train), one.training(X, LABELS)
    assert one.setups == 1
    assert list(inspect.signature(Mine).parameters)[:3] == ["model", "train", "valid"]


def test_no_part_holds_its_trainer(tmp_path):
    one = trainer(valid=Dataset(X, LABELS), checkpoint=tmp_path, callbacks=[EarlyStopping()])
    one.run()
    gone = weakref.ref(one)
    gc.collect()  # the frames of exceptions that were caught on the way
    gc.disable()  # so that a cycle would keep it
    try:
        del one
        assert gone() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("name", ["step", "epoch", "history"])
def test_a_graph_may_not_read_the_runs_progress(name):
    def cost(y, y_pred):
        return cross_entropy(y, y_pred) * (2 if getattr(one, name) else 1)

    one = trainer(cost=cost)
    with pytest.raises(ValueError, match=f"trainer.{name} is read.*add_state"):
        one.run()


@pytest.mark.parametrize("chosen", [{"batch_size": 4}, {"shuffle": True}])
def test_a_setting_that_a_stream_would_ignore_is_refused(chosen):
    options = {"cost": cross_entropy, "epochs": 1, "progress": False}
    model, stream = Sequential([Dense(3)]), Dataset.from_stream([(X, LABELS)])
    with pytest.raises(ValueError, match=f"{next(iter(chosen))}=.* cannot apply"):
        Trainer(model, stream, **options, **chosen)
    for fitting in ({}, {"batch_size": 21, "shuffle": False}):
        assert Trainer(model, stream, **options, **fitting).run().steps == [1]


def test_a_frozen_model_is_scored_but_not_trained():
    one = trainer(Sequential([Dense(1, W=0.5)]).freeze(), Dataset(X, TARGETS), cost=mse)
    assert one.evaluate(one.train)["cost"] == pytest.approx(np.mean((X.sum(axis=1) / 2 - TARGETS[:, 0]) ** 2))
    with pytest.raises(ValueError, match="all frozen"):
        one.run()


def test_progress_leaves_the_start_method_of_processes_open(start):
    script = """
import multiprocessing
from framework.trainers.display import say
say("a line")
multiprocessing.set_start_method("spawn")
"""
    assert start("-c", script).communicate()[0] == "a line\n"


def test_a_whole_table_is_scored_with_the_features_of_its_training_part():
    whole = Dataset.from_frame({"size": [1, 3, None, 20], "y": [0.0] * 4}, target="y", missing="mean")
    train, _ = whole.split(1, seed=None)
    one = Trainer(Sequential([Dense(1, W=1.0)]), train, valid=whole, cost=mse, progress=False)
    expected = pytest.approx((1 + 3**2 + 2**2 + 20**2) / 4)
    assert one.evaluate(whole)["cost"] == expected and one.validate()["valid_cost"] == expected
