"""Law 5, for models: a row of weight 0 is absent and one of weight 2 is there twice, in training and in scoring."""

import copy
from functools import partial

import numpy as np
import pytensor.tensor as T
import pytest
from hypothesis import given, note
from hypothesis import strategies as st

from framework import Dataset, Model, Sequential, Trainer, costs, metrics
from framework import layers as L
from framework.optimizers import SGD
from tests.effort import law
from tests.laws import stacks
from tests.laws.stacks import WIDTH, drawn, flag, pick


def squared_error(y, y_pred):
    return T.square(y - y_pred).mean(axis=-1)


def mean_error(y, y_pred):
    return T.sqrt(1 + T.square(y - y_pred)).mean()


def theano_nll(y, y_pred):
    labels, scores = y.flatten(), y_pred.reshape((-1, WIDTH))
    return -T.log(T.special.softmax(scores, axis=-1))[T.arange(labels.shape[0]), labels].mean()


def wrapped_entropy(y, y_pred, mask=None):
    return costs.cross_entropy(y, y_pred, mask)


def hits(y, y_pred):
    return T.eq(y_pred.argmax(axis=-1), y).mean()


class Rmse(metrics.EpochMetric):
    def sums(self, y, y_pred):
        return {"squares": T.square(y_pred - y).sum(), "count": y.size}

    def finish(self, sums):
        return float(np.sqrt(sums["squares"] / sums["count"]))


# The costs, and then the metrics.
FOR_VALUES = [costs.mse, costs.huber, squared_error, mean_error], [costs.mae, metrics.r2, Rmse(), costs.quantile]
FOR_LABELS = (
    [costs.cross_entropy, partial(costs.focal, gamma=1), theano_nll, wrapped_entropy],
    [metrics.accuracy, metrics.f1, metrics.top_k_accuracy(2), costs.hinge, hits],
)


class WithOwnCosts(Model):
    """Its costs name no weights."""

    def __init__(self, body, cost):
        super().__init__()
        self.body, self.cost = body, cost

    def forward(self, x):
        return self.body(x)

    def costs(self, x, y):
        output = self.body(x)
        return {"error": self.cost(y, output), "activity": 0.1 * T.square(output).mean()}


@law(3)
@given(st.integers(0, 2**32))
def test_training_and_scoring_with_weights_is_that_on_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    kind, rows = pick(rng, "rows", "images", "sequences", "steps"), 8
    fields = {"x": rng.normal(size=(rows, *{"rows": (), "images": (6, 6)}.get(kind, ()), WIDTH)).astype("float32")}
    layers = []
    if kind == "images":
        layers = [*drawn(rng, [*stacks.FEATURES, *stacks.IMAGES * 2]), L.GlobalAveragePool()]
    elif kind != "rows":
        sequences = [rng.normal(size=(length, WIDTH)).astype("float32") for length in rng.integers(2, 6, rows)]
        fields["x"], fields["mask"] = stacks.padded(rng, sequences, pick(rng, 0, 9), at_the_start=flag(rng))
        layers = drawn(rng, [*stacks.FEATURES, *stacks.SEQUENCES * 2])
        layers += drawn(rng, stacks.SUMMARIES, most=1) if kind == "sequences" else []
    layers += drawn(rng, stacks.FEATURES if kind == "steps" else [*stacks.FEATURES, *stacks.ROWS])
    model = Sequential([*stacks.nested(rng, layers), L.Dense(WIDTH)], seed=seed)

    scored = fields["x"].shape[:2] if kind == "steps" else (rows,)
    possible_costs, possible_metrics = scorers = pick(rng, FOR_VALUES, FOR_LABELS)
    values = rng.normal(size=(*scored, WIDTH)).astype("float32")
    fields["y"] = values if scorers is FOR_VALUES else values.argmax(axis=-1)
    cost = pick(rng, *possible_costs)
    chosen_metrics = [possible_metrics[index] for index in rng.permutation(len(possible_metrics))[:2]]
    if "mask" not in fields and rng.random() < 0.3:
        model, cost = WithOwnCosts(model, cost), None
    weights = rng.permutation([0, 0, 1, 1, 1, 2, 2, 3])
    weighted = Dataset(fields | {"weights": weights.astype(pick(rng, "float32", "int64"))})
    repeated = Dataset({name: np.repeat(field, weights, axis=0) for name, field in fields.items()})
    stacks.disturbed(model.build(repeated), rng)
    note(f"{kind} {cost} {chosen_metrics}\n{model.summary()}")

    # A step sees all rows, at once or by accumulating them. Statistics of the batch need them at once.
    has_statistics = any(isinstance(layer, L.BatchNorm | stacks.Centre) for layer in model.named_layers().values())
    parts = 1 if has_statistics else pick(rng, 1, 2)
    options = {"momentum": pick(rng, 0.0, 0.5), "clip_norm": pick(rng, None, 0.5), "accumulate": parts}
    results = []
    for data in (weighted, repeated):
        twin = copy.deepcopy(model)
        trainer = Trainer(
            twin,
            data,
            cost=cost,
            metrics=chosen_metrics,
            optimizer=SGD(0.02, **options),
            batch_size=data.size // parts,
            epochs=2,
            progress=False,
        )
        history = {name: values[-1] for name, values in trainer.run().items() if name.startswith("train_")}
        results.append((history | trainer.evaluate(data), twin.named_variables()))
    (figures, variables), (expected_figures, expected_variables) = results
    assert figures == pytest.approx(expected_figures, rel=2e-3, abs=2e-4)
    for path, variable in variables.items():
        expected = expected_variables[path].get_value()
        np.testing.assert_allclose(variable.get_value(), expected, rtol=2e-3, atol=2e-4, err_msg=path)
