"""Padding changes nothing: neither what it holds, nor how much there is. Whatever takes a mask needs a case here."""

import copy
import inspect

import numpy as np
import pytensor
import pytensor.tensor as T
import pytest

from framework import Layer, Model, Sequential, costs, function, metrics
from framework import layers as L
from framework.engine.graph.rows import stay_apart
from tests.effort import if_thorough

LENGTHS, STEPS = (4, 7), 9


def fitted(layer):
    return layer.fit(np.random.default_rng(0).normal(size=(20, 2)))


def tokens(x):
    return T.switch(T.isnan(x[..., 0]), -100, abs(x[..., 0]) * 2).astype("int64")


def masked_sum(x, mask=None):
    return (x if mask is None else T.switch(mask[..., None], x, 0)).sum(axis=1)


# Each is called with the mask, and not by a container that clears the padding first.
ALONE = [
    L.Conv1D(2, 4, padding="same", b=1.0),
    L.ConvTranspose1D(2, 3, stride=2, b=1.0),
    L.Upsample1D(2, mode="linear"),
    L.MaxPool1D(3, stride=2, partial=True),
    L.AveragePool1D(3, stride=2, padding=1, partial=True, count_padding=True),
    L.GlobalAveragePool(),
    L.GlobalMaxPool(),
    L.BatchNorm(),
    L.GroupNorm(1),
    L.MultiHeadAttention(2, causal=True),
    L.RNN(2, return_sequences=True),
    L.GRU(2, reverse=True),
    L.LSTM(2),
    L.Recurrent(L.RNNCell(2)),
    L.Bidirectional(L.RNN(2)),
    L.Embedding(9, 2),
    L.PositionEmbedding(16),
    L.RotaryPositions(),
    fitted(L.Standardize()),
    fitted(L.MinMax()),
    fitted(L.RobustScale()),
    fitted(L.PiecewiseLinear(2)),
    L.Lambda(masked_sum),
    L.Residual([L.Dense(2), L.LayerNorm()]),
    L.Parallel([L.Dense(2), L.Conv1D(1, 2, padding="causal")]),
]
CHAINED = [
    Sequential([L.Dense(2, "tanh"), L.BatchNorm(), L.Conv1D(2, 3, stride=2, padding="full"), L.GlobalAveragePool()]),
    Sequential([Sequential([L.MaxPool1D(2)]), L.Upsample1D(2), L.ConvTranspose1D(2, 2), L.GlobalAveragePool()]),
    Sequential([L.Residual(L.Conv1D(2, 2, stride=2), shortcut=L.AveragePool1D(2)), L.BatchNorm(), L.GlobalMaxPool()]),
    Sequential([L.Parallel([L.Conv1D(1, 3), L.MaxPool1D(3, stride=1)]), L.GlobalAveragePool()]),
    Sequential([L.GlobalMaxPool(), L.Reshape((2, 1)), L.Upsample1D(2), L.Flatten()]),
]


def padded(rows, steps, filling, *, before=0):
    """The rows as one batch, and its mask."""
    x, mask = np.full((len(rows), steps, *rows[0].shape[1:]), filling, "float32"), np.zeros((len(rows), steps), "int8")
    for number, row in enumerate(rows):
        x[number, before : before + len(row)], mask[number, before : before + len(row)] = row, 1
    return x, mask


def sequences(lengths):
    return [np.random.default_rng(length).normal(size=(length, 2)).astype("float32") for length in lengths]


def variable(value):
    return pytensor.shared(value, shape=(None, *value.shape[1:]))


def with_mask(functions):
    return {item for item in functions if "mask" in inspect.signature(getattr(item, "forward", item)).parameters}


class Host(Model):
    def __init__(self, layer):
        super().__init__()
        self.layer = copy.deepcopy(layer)

    def forward(self, x, mask=None):
        return self.layer(tokens(x) if isinstance(self.layer, L.Embedding) else x, mask=mask)


def name_of(layer):
    return "-".join(type(member).__name__ for member in getattr(layer, "layers", [layer]))


def test_every_layer_that_takes_a_mask_has_a_case():
    exported = [item for item in map(vars(L).get, L.__all__) if isinstance(item, type) and issubclass(item, Layer)]
    assert with_mask(exported) - {type(layer) for layer in ALONE} == {L.ZCA}  # which has a weight for each step


@pytest.mark.parametrize("layer", ALONE + if_thorough(*CHAINED), ids=name_of)
def test_padding_changes_no_output_gradient_or_statistic(layer):
    model, rows = Host(layer), sequences(LENGTHS)
    x, mask = T.tensor(dtype="float32", shape=(None, None, 2)), T.bmatrix()
    training, testing = model.trace(x, mask, training=True), model.trace(x, mask).output
    alone = model.trace(x, None).output
    # The cost reads the first two steps, which are real in every row.
    y = training.output
    real = T.ones_like(y) if y.ndim == 2 else T.shape_padright(T.arange(y.shape[1]), y.ndim - 2) < 2
    gradients = pytensor.grad(T.switch(real, T.sin(y), 0).sum(), [x, *model.params], disconnected_inputs="ignore")
    run = function([x, mask], [testing, *gradients, *(new for _, new in training.updates)])

    short, long = run(*padded(rows, max(LENGTHS), 3)), run(*padded(rows, STEPS + 1, np.nan))
    for first, second in zip(short[2:], long[2:], strict=True):
        np.testing.assert_allclose(first, second, atol=1e-5, equal_nan=False)
    np.testing.assert_allclose(short[1], long[1][:, : max(LENGTHS)], atol=1e-5, equal_nan=False)
    expected = function([x], alone)(rows[0][None])[0]
    np.testing.assert_allclose(long[0][0, : len(expected)], expected, atol=1e-5, equal_nan=False)
    assert np.isfinite(long[0]).all()


@pytest.mark.parametrize("layer", ALONE + CHAINED, ids=name_of)
def test_rows_are_known_to_stay_apart_with_a_mask(layer):
    x, mask = T.tensor(dtype="float32", shape=(None, STEPS, 2)), T.tensor(dtype="int8", shape=(None, STEPS))
    assert stay_apart([x, mask], [Host(layer).trace(x, mask).output])


def windowed_layers():
    for size, stride, padding in [(2, 2, 0), (3, 2, 1), (2, 3, 1), (3, 1, 0), (3, 2, "causal")]:
        yield L.AveragePool1D(size, stride=stride, padding=padding, partial=True, count_padding=True)
    for stride, padding in [(1, "full"), (2, "half"), (2, "valid")]:
        yield L.Conv1D(1, 2, stride=stride, padding=padding, b=1.0)
        yield L.ConvTranspose1D(1, 2, stride=stride, padding=padding, output_padding=stride - 1, b=1.0)
    yield L.ConvTranspose1D(1, 3, stride=2, padding="same", dilation=2)
    yield L.AveragePool1D(3, stride=2, padding=1)
    yield L.Conv1D(1, 4, stride=3, padding="same", b=1.0)
    yield L.Upsample1D(3, mode="linear")


def test_windows_give_the_steps_of_the_unpadded_row():
    """Also where padding comes first."""
    rows, ours, expected = sequences((2, 5)), [], []
    x, mask = map(variable, padded(rows, 12, np.nan, before=5))
    for layer in windowed_layers():
        y = layer(x, mask=mask)
        ours += [y, layer.mask_after_windows(mask, y)]
        expected += [layer(variable(row[None])) for row in rows]
    ours, expected = iter(function([], ours)()), iter(function([], expected)())
    for y, real in zip(ours, ours, strict=True):
        assert not y[~real].any()
        for number in range(len(rows)):
            np.testing.assert_allclose(y[number, real[number]], next(expected)[0], atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    "first", [L.BatchNorm(), L.Dense(2), L.ZCA().fit(np.stack(sequences([STEPS] * 2)))], ids=name_of
)
def test_what_padding_holds_does_not_reach_a_weight_for_each_step(first):
    model, rows = Sequential([first, L.Flatten(), L.Dense(1)]), sequences(LENGTHS)
    outputs = [model.predict(*padded(rows, STEPS, filling)) for filling in (0, 50, np.nan)]
    np.testing.assert_allclose(outputs[1:], outputs[:1] * 2, equal_nan=False)


@pytest.mark.parametrize(
    "layers",
    [
        [L.NormalizeContrast()],
        [L.Reshape((STEPS, 2, 1)), L.Conv2D(1, 1)],
        [L.Residual(L.Lambda(lambda x: x)), L.Lambda(lambda x: x.mean(axis=1))],
        [L.Residual(lambda x: x[:, -1], shortcut=L.GlobalMaxPool())],
    ],
)
def test_a_layer_that_cannot_keep_to_the_mask_refuses_padding(layers):
    model, (x, mask) = Sequential(layers), padded(sequences(LENGTHS), STEPS, 0)
    np.testing.assert_allclose(model.predict(x, np.ones_like(mask)), model.predict(x, None), rtol=1e-6)
    with pytest.raises(ValueError, match="would read the padding"):
        model.predict(x, mask)


def test_the_first_step_is_real_only_if_padding_comes_last():
    model, rows = Sequential([L.Lambda(lambda x: x[:, 0])]), sequences(LENGTHS)
    np.testing.assert_array_equal(model.predict(*padded(rows, STEPS, 0)), [row[0] for row in rows])
    with pytest.raises(ValueError, match="Put the padding at the end"):
        model.predict(*padded(rows, STEPS, 0, before=1))


class OwnAttention(Layer):
    causal = True

    def forward(self, x):
        return T.tril(x @ x.mT) @ x


def test_a_layer_that_says_that_it_is_causal_is_taken_at_its_word():
    model, rows = Sequential([OwnAttention(), L.GlobalAveragePool()]), sequences(LENGTHS)
    np.testing.assert_allclose(
        model.predict(*padded(rows, STEPS, 0))[:1], model.predict(rows[0][None], None), rtol=1e-5
    )


def test_a_skip_connection_around_a_stride_refuses_to_slip():
    model = Sequential([L.Residual([L.MaxPool1D(2), L.Upsample1D(2)])])
    assert model.predict(*padded(sequences([4]), 8, 0, before=2)).shape == (1, 8, 2)
    with pytest.raises(ValueError, match="no longer line up"):
        model.predict(*padded(sequences([4]), 8, 0, before=1))


def test_a_model_that_was_trained_with_a_mask_must_be_told_that_there_is_none():
    model, (x, _) = Sequential([L.Dense(1)]), padded(sequences(LENGTHS), STEPS, 0)
    unmasked = model.predict(x)
    model.trace(T.ftensor3(shape=(None, None, 2)), T.bmatrix(), training=True)
    with pytest.raises(ValueError, match="mask=None"):
        model.predict(x[:1], training=True)
    np.testing.assert_array_equal(model.predict(x, mask=None), unmasked)


BY_CLASS = [costs.cross_entropy, costs.hinge, metrics.accuracy, metrics.error_rate, metrics.top_k_accuracy(1)]
BY_CLASS += [metrics.precision.sums, metrics.recall.sums, metrics.f1.sums]
BY_ENTRY = [costs.mse, costs.mae, costs.huber, costs.binary_cross_entropy, metrics.binary_accuracy]
BY_CLASS += [costs.focal, costs.gaussian_nll]
BY_ENTRY += [costs.quantile, costs.poisson]
GATHERED = [metrics.auc.sums, metrics.average_precision.sums, metrics.r2.sums]  # in trainers/test_whole_metrics.py


def test_every_cost_and_metric_that_takes_a_mask_has_a_case():
    exported = [getattr(module, name) for module in (costs, metrics) for name in module.__all__]
    assert with_mask(filter(callable, (getattr(item, "sums", item) for item in exported))) <= {
        *BY_CLASS,
        *BY_ENTRY,
        *GATHERED,
    }


def test_padding_changes_no_cost_or_metric():
    scores = sequences(LENGTHS)
    shares = [1 / (1 + np.exp(row[::-1])) for row in scores]
    columns = [scores, shares, [row.argmax(axis=1) for row in shares], [row[:, 0] for row in shares]]

    def figures(y_pred, entries, labels, weights, mask):
        for score in BY_CLASS + BY_ENTRY:
            result = score(labels if score in BY_CLASS else entries, y_pred, mask, weights)
            if isinstance(result, dict):
                yield from result.values()
                continue
            figure = (result[0] * result[1]).sum() / result[1].sum()
            yield from (figure, T.square(pytensor.grad(figure, y_pred, disconnected_inputs="ignore")).sum())

    with_padding = [variable(padded(rows, STEPS, np.nan)[0]) for rows in columns]
    mask = variable(padded(scores, STEPS, 0)[1])
    only_real = [variable(np.concatenate(rows)) for rows in columns]
    ours, expected = (function([], list(figures(*given)))() for given in ([*with_padding, mask], [*only_real, None]))
    np.testing.assert_allclose(np.hstack(ours), np.hstack(expected), rtol=1e-5, equal_nan=False)
