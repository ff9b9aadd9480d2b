"""Datasets under a Trainer."""

import itertools

import h5py
import jax
import numpy as np
import pytest

from framework import Dataset, Model, Sequential, Trainer
from framework.costs import mse
from framework.datasets import OnlineStore
from framework.layers import Dense, Standardize
from framework.optimizers import SGD

X = np.random.default_rng(0).normal(size=(40, 3)).astype("float32")
Y = X @ np.float32([[1], [2], [3]])


def trainer(data, model=None, batch_size=4, **options):
    model = model or Sequential([Dense(1, bias=False, W=0.0)])
    return Trainer(model, data, cost=mse, optimizer=SGD(0.05), batch_size=batch_size, progress=False, **options)


def weights(trained):
    trained.run()
    return trained.params[0].get_value()


def descend(batches):
    w = np.zeros((3, 1))
    for rows in batches:
        w -= 0.05 * 2 * X[rows].T @ (X[rows] @ w - Y[rows]) / len(rows)
    return w


def test_both_stores_train_to_the_same_weights():
    stored, online = (weights(trainer(Dataset(X[:38], Y[:38], mem_size=size), epochs=2)) for size in (None, 600))
    np.testing.assert_array_equal(stored, online)


def test_the_online_store_feeds_the_trainer_through_its_op(monkeypatch):
    perform, asked = OnlineStore.perform, []

    def doubling(self, node, inputs, outputs):
        perform(self, node, inputs, outputs)
        asked.extend(inputs[0].tolist())
        outputs[1][0] *= 2

    run = trainer(Dataset(X, Y, mem_size=600), epochs=1, shuffle=False)
    run.setup()
    monkeypatch.setattr(OnlineStore, "perform", doubling)
    np.testing.assert_allclose(weights(run), 2 * descend(np.arange(40).reshape(10, 4)), rtol=1e-5)
    assert asked == list(range(40))


def test_a_block_shuffle_resumes_exactly(tmp_path, epoch):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["x"], file["y"] = X, Y
    data = Dataset.from_hdf5(tmp_path / "data.h5", mem_size=600)
    assert isinstance(data.store, OnlineStore)
    trainer(data, max_steps=3, checkpoint=tmp_path / "run").run()
    expected = descend(batch["rows"] for number in range(2) for batch in epoch(data, 4, 0, epoch=number))
    resumed = weights(trainer(data, epochs=2, checkpoint=tmp_path / "run"))
    np.testing.assert_allclose(resumed, expected, rtol=1e-5)


def test_an_endless_generator_trains_by_max_steps_and_goes_on():
    batches = np.arange(40).reshape(8, 5)
    run = trainer(Dataset((X[rows], Y[rows]) for rows in itertools.cycle(batches)), batch_size=5, max_steps=3)
    np.testing.assert_allclose(weights(run), descend(batches[:3]), rtol=1e-5)
    run.max_steps = 7
    np.testing.assert_allclose(weights(run), descend(batches[:7]), rtol=1e-5)


def test_a_sources_error_ends_the_run_as_itself():
    def failing():
        yield X[:4], Y[:4]
        raise ConnectionResetError("the source's own")

    with pytest.raises(ConnectionResetError, match="the source's own"):
        trainer(Dataset(failing), epochs=1).run()


def test_replaced_fields_and_tables_compile_nothing(caplog):
    class Lookup(Model):
        def __init__(self):
            self.out = Dense(1, bias=False, W=1.0)

        def forward(self, x, table):
            return self.out(table[x])

    data = Dataset(np.arange(40), Y, static={"table": X})
    run = trainer(data, Lookup())
    with jax.log_compiles():
        assert run.evaluate(data)["cost"] == pytest.approx(np.mean((X.sum(axis=1, keepdims=True) - Y) ** 2))
        assert "Compiling" in caplog.text
        caplog.clear()
        data.store.replace(table=np.ones((40, 3)), y=np.full((40, 1), 5))
        assert run.evaluate(data)["cost"] == 4
    assert "Compiling" not in caplog.text


def test_a_loaded_model_predicts_from_a_raw_table(tmp_path):
    def make():
        return Sequential([Standardize(), Dense(1)])

    (tmp_path / "train.csv").write_text("size,city,price\n100,b,1.5\n300,a,2.5\n,a,2\n200,c,3\n")
    (tmp_path / "new.csv").write_text("City;Size\na;\nb;100\n")
    model, data = make(), Dataset.from_csv(tmp_path / "train.csv", target="price", missing="mean")
    trainer(data, model, epochs=1).run()
    model.save(tmp_path / "model.safetensors")
    loaded, x = make().load(tmp_path / "model.safetensors"), data["x"]
    expected = (x - x.mean(axis=0)) / x.std(axis=0) @ model.layers[1].W.get_value() + model.layers[1].b.get_value()
    predicted = loaded.predict(Dataset.from_csv(tmp_path / "new.csv", like=loaded))
    np.testing.assert_allclose(predicted, expected[[2, 0]], rtol=1e-5, atol=1e-6)
    with pytest.raises(ValueError, match="like="):
        loaded.predict(Dataset.from_csv(tmp_path / "new.csv", missing=0))
