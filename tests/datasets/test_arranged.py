"""Several datasets in one run, and batches by length."""

import itertools

import numpy as np
import pytensor.tensor as T
import pytest

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import cross_entropy, mse
from framework.datasets import by_length, together
from framework.layers import Dense, Embedding, GlobalAveragePool
from framework.optimizers import SGD
from framework.trainers import NotFiniteError

rng = np.random.default_rng(0)
X, Y, MORE = rng.normal(size=(5, 2)), rng.normal(size=5), rng.normal(size=(11, 2))


class Pulled(Model):
    def __init__(self):
        super().__init__(dtype="float64")
        self.out = Dense(1, bias=False, W=1.0)

    def forward(self, x):
        return self.out(x)

    def costs(self, x, y, more_x=None):
        return {"fit": mse(y, self(x))} | ({} if more_x is None else {"pull": T.square(self(more_x))})


def pulled(more=MORE, mem_size=None, **options):
    data = together(Dataset(X, Y), more=Dataset(more, mem_size=mem_size), batch_sizes={"more": 3})
    return Trainer(Pulled(), data, optimizer=SGD(0.01), batch_size=2, progress=False, **options)


@pytest.mark.parametrize("options", [{"epochs": 500}, {"epochs": 2, "mem_size": 0}])
def test_each_step_has_a_batch_of_each_dataset(options):
    trainer, w = pulled(shuffle=False, valid=Dataset(X, Y), **options), np.ones(2)
    history = trainer.run()
    for _, step in itertools.product(range(options["epochs"]), range(4)):
        rows, more = np.arange(2 * step, 2 * step + 2) % 5, MORE[3 * step : 3 * step + 3]
        w = w - 0.01 * (X[rows].T @ (X[rows] @ w - Y[rows]) + 2 * more.T @ (more @ w) / len(more))
    np.testing.assert_allclose(trainer.model.predict(trainer.train)[:, 0], X @ w, rtol=1e-9)
    assert history["valid_cost"][-1] == pytest.approx(np.mean((X @ w - Y) ** 2))
    assert trainer.testing(X, Y, MORE)["pull"] == pytest.approx(np.mean((MORE @ w) ** 2))


def test_an_epoch_has_every_row_and_resumes_exactly(tmp_path):
    first, second = (list(pulled().train.windows(2, seed=0, epoch=epoch)) for epoch in (0, 1))
    assert sorted(row for window in first for row in window.source_rows[:, 2:].ravel()) == list(range(11))
    assert {row for window in first for row in window.source_rows[:, :2].ravel()} == set(range(5))
    assert (first[0].source_rows != second[0].source_rows).any()
    pulled(max_steps=6, checkpoint=tmp_path).run()
    assert dict(pulled(epochs=3, checkpoint=tmp_path).run()) == dict(pulled(epochs=3).run())


def test_a_bad_value_is_found_in_its_own_dataset():
    with pytest.raises(NotFiniteError, match="'more_x' holds nan in row 9 "):
        pulled(np.where(np.arange(11)[:, None] == 9, np.nan, MORE), epochs=1).run()


LENGTHS = np.minimum(rng.geometric(0.15, 100), 30)
TEXTS = [rng.integers(1, 9, length) for length in LENGTHS]
SEQUENCES = Dataset.from_sequences(TEXTS, [text[0] % 2 for text in TEXTS])


def test_buckets_have_every_row_whole_in_few_shapes_with_the_least_padding():
    data = by_length(SEQUENCES, 3)
    windows = list(data.windows(8, seed=1))
    assert sorted(row for window in windows for row in window.source_rows[0]) == list(range(100))
    for window in windows:
        for row, x, mask in zip(window.source_rows[0], window.data["x"], window.data["mask"], strict=True):
            assert x[mask > 0].tolist() == TEXTS[row].tolist()
    steps = [window.data["x"].shape[1] for window in windows]
    assert len({window.data["x"].shape for window in windows}) == 4 and steps != sorted(steps)
    assert [window.data["x"].shape[1] for window in data.windows(8, seed=1, start=5)] == steps[5:]
    choices = [np.array([*ends, LENGTHS.max()]) for ends in itertools.combinations(range(1, LENGTHS.max()), 2)]
    least = min(ends[np.searchsorted(ends, LENGTHS)].sum() for ends in choices)
    assert sum(window.data["x"].size for window in data.windows(1, seed=None)) == least


def test_buckets_change_no_figure_and_no_prediction():
    train, valid = by_length(SEQUENCES, 2).split(0.2)
    model = Sequential([Embedding(9, 3), GlobalAveragePool(), Dense(2)])
    trainer = Trainer(model, train, valid=valid, cost=cross_entropy, batch_size=10, epochs=2, progress=False)
    history, plain = trainer.run(), SEQUENCES.split(0.2)[1]
    assert history["train_cost"][1] < history["train_cost"][0]
    assert history["valid_cost"][1] == pytest.approx(trainer.evaluate(plain)["cost"], rel=1e-5)
    np.testing.assert_array_equal(model.predict(valid), model.predict(plain))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: together(Dataset(X), more=MORE), "must be a Dataset"),
        (lambda: together(Dataset(X), more=Dataset.from_stream([X])), "cannot be a stream"),
        (lambda: together(Dataset(X), more=Dataset(X), batch_sizes={"mroe": 2}), "the others are: more"),
        (lambda: together(Dataset({"a_x": X}), a=Dataset(X)), "two fields would be called 'a_x'"),
        (lambda: together(Dataset(X), more=Dataset(X)).split(0.4), "before you join them"),
        (lambda: by_length(Dataset(X)), "needs a field 'mask'"),
        (lambda: by_length(Dataset({"x": X, "mask": X})), "Name them"),
        (lambda: by_length(SEQUENCES, fields=["y"]), "'y' is not a field with the mask's"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
