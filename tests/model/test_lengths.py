"""`predict` pads sequences to a few lengths, and gives what it would have given without."""

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer, costs
from framework import layers as L
from framework.engine.graph.padding import CannotPad, padded
from framework.engine.host.program import HostProgram
from framework.engine.programs import store
from framework.engine.run import lengths
from framework.model import prediction

rng = np.random.default_rng(0)
TABLE = rng.normal(size=(9, 3))

EXACT = {
    "mean": lambda x: x.mean(axis=1),
    "spread": lambda x: x - x.std(axis=(0, 1)),
    "extremes": lambda x: x.max(axis=1) * x.min() * x.prod(axis=1),
    "argmax": lambda x: x.argmax(axis=1),
    "all": lambda x: T.all(x > -1, axis=1) | T.any(x > 1, axis=1),
    "last": lambda x: x[:, -1] + x[:, 0],
    "backwards": lambda x: T.cumsum(x[:, ::-1], axis=1),
    "attention": lambda x: T.special.softmax(x @ x.mT / x.shape[1], axis=-1) @ x,
    "pairs": lambda x: T.special.log_softmax(x @ x.mT, axis=1),
    "places": lambda x: x * T.arange(x.shape[1])[:, None] + T.constant(TABLE)[: x.shape[1]],
    "as rows": lambda x: T.cumsum(x.reshape((-1, 3)), axis=0) @ TABLE.T,
    "and back": lambda x: T.tanh(x.reshape((-1, 3))).reshape(x.shape),
    "picked": lambda x: x[T.arange(x.shape[0]), x[..., 0].argmax(axis=1)],
    "ones": lambda x: T.ones(x.shape[:2]).sum(axis=1) + x.size,
}
INEXACT = {
    "sorted": lambda x: T.sort(x, axis=1),
    "shifted": lambda x: x[:, 1:],
    "flat": lambda x: x.reshape((x.shape[0], -1)),
    "joined": lambda x: T.concatenate([x, x], axis=1),
    "of one length": lambda x: x + TABLE[:5],
}


@pytest.mark.parametrize("formula", EXACT.values(), ids=EXACT)
def test_nothing_in_the_padding_reaches_a_real_entry(formula):
    x = T.tensor(shape=(None, None, 3), dtype="float64")
    graph = padded([x], [formula(x)])
    plain, with_padding = HostProgram([x], [formula(x)]), HostProgram([x, graph.length], graph.outputs)
    for length in (1, 5, 8):
        values = np.full((2, 8, 3), np.nan)
        values[:, :length] = rng.normal(size=(2, length, 3))
        with np.errstate(all="ignore"):
            (result,) = with_padding(values, np.array(length))
        for axis in graph.axes[0]:
            result = result.compress(np.arange(result.shape[axis]) % 8 < length, axis)
        np.testing.assert_allclose(result, plain(values[:, :length])[0], equal_nan=False, strict=True)


@pytest.mark.parametrize("formula", INEXACT.values(), ids=INEXACT)
def test_a_graph_that_padding_would_change_is_not_padded(formula):
    x = T.tensor(shape=(None, None, 3), dtype="float64")
    with pytest.raises(CannotPad):
        padded([x], [formula(x)])


def test_many_lengths_take_one_program_and_a_mistake_keeps_its_error(monkeypatch):
    body = [L.Embedding(7, 4), L.PositionEmbedding(20), L.MultiHeadAttention(2), L.LayerNorm(), L.GlobalAveragePool()]
    model = Sequential(body).build(np.zeros((1, 2), int))
    rows = [rng.integers(7, size=(1, length)) for length in range(3, 21)]
    results = [model.predict(row) for row in rows]
    assert len(store.entries) == 1
    with pytest.raises(IndexError, match="7"):
        model.predict(np.full((1, 5), 7))
    with pytest.raises((ValueError, IndexError), match="20"):
        model.predict(np.zeros((1, 21), int))
    monkeypatch.setattr(prediction, "_has_new_length", lambda *_: False)
    np.testing.assert_allclose(results[4], model.predict(rows[4], batch_size=1), rtol=1e-4, atol=1e-6)


def test_a_sequence_is_cut_into_halves_at_its_true_middle():
    def halves(x):
        return x.reshape((x.shape[0], 2, -1, 3)).max(axis=2)

    model, x = Sequential([L.Lambda(halves)]).build(np.ones((1, 4, 3))), rng.normal(size=(2, 10, 3))
    np.testing.assert_allclose(model.predict(x), halves(x), rtol=1e-6)


def test_a_length_that_is_used_much_gets_a_program_without_padding(monkeypatch):
    monkeypatch.setattr(lengths, "_MOST_WASTED_STEPS", 40)
    model, x = Sequential([L.GlobalAveragePool()]).build(np.ones((1, 2, 3))), rng.normal(size=(1, 5, 3))
    for _ in range(2):
        np.testing.assert_allclose(model.predict(x), x.mean(axis=1), rtol=1e-5)
    assert sorted(key.arguments[0][0][1] for key in store.entries) == [5, 32]


def test_code_that_reads_the_length_in_python_is_told_it():
    class FirstHalf(Model):
        def forward(self, x):
            length = x.type.shape[1]
            return x[:, : length and length // 2].sum(axis=1)

    assert FirstHalf().build(np.ones((1, 2, 1))).predict(np.ones((1, 6, 1))).item() == 3


def test_a_new_shape_makes_no_known_one_trace_again(monkeypatch):
    model = Sequential([L.Lambda(lambda x: x[:, 1:].sum(axis=1)), L.Dense(1)])
    trainer = Trainer(model, Dataset(np.ones((2, 2, 1)), np.ones(2)), cost=costs.mse)

    def use(length):
        trainer.testing(np.ones((1, length, 1)), np.ones(1))
        model.predict(np.ones((1, length, 1)))

    for length in (2, 2, 3):
        use(length)
    monkeypatch.delattr(L.Dense, "_check")
    use(2)
    use(3)
