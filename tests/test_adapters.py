import copy
from pathlib import Path

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.adapters import adapters_off, add_adapters, load_adapters, merge_adapters, remove_adapters, save_adapters
from framework.costs import mse
from framework.errors import DamagedFileError
from framework.layers import BatchNorm, Dense, tied
from framework.layers.activations import relu
from framework.optimizers import Adam
from framework.weights import read_arrays, read_file, write_file

X = np.random.default_rng(0).normal(size=(16, 5)).astype("float32")


def base(units=6):
    return Sequential([Dense(units, "tanh", b=0.3), BatchNorm(), Dense(2)], seed=0).build(X)


def values(model):
    return {path: variable.get_value() for path, variable in model.named_variables().items()}


def train(model, epochs, **options):
    data, optimizer = Dataset(X, X[:, :2]), Adam(0.03, rate_factors={"adapter": 2})
    return Trainer(model, data, cost=mse, optimizer=optimizer, epochs=epochs, progress=False, **options).run()


def test_adapters_train_alone_resume_save_alone_and_merge(tmp_path):
    def adapted():
        return add_adapters(base(), "layers.0", rank=2, alpha=3, dropout=0.1).unfreeze("layers.2")

    model, before = adapted(), values(base())
    np.testing.assert_allclose(model.predict(X), base().predict(X), atol=1e-6)
    history = train(model, 30)
    assert history["train_cost"][-1] < history["train_cost"][0] / 3
    p, output = values(model), model.predict(X)
    assert {path for path in before if (before[path] != p[path]).any()} == {"layers.2.W", "layers.2.b"}
    weight = p["layers.0.W"] + 1.5 * p["layers.0.adapter.down"] @ p["layers.0.adapter.up"]
    hidden = np.tanh(X @ weight + 0.3) / np.sqrt(1 + 1e-5)
    np.testing.assert_allclose(output, hidden @ p["layers.2.W"] + p["layers.2.b"], atol=1e-5)

    train(adapted(), 10, checkpoint=tmp_path / "run")
    train(resumed := adapted(), 30, checkpoint=tmp_path / "run")
    np.testing.assert_equal(values(resumed), p)

    save_adapters(model, tmp_path / "adapters")
    assert len(read_arrays(tmp_path / "adapters")) == 4
    for other in (base(), add_adapters(base(), "W", rank=1)):
        np.testing.assert_equal(values(load_adapters(other, tmp_path / "adapters")), p)
        assert other.summary().splitlines()[-1] == model.summary().splitlines()[-1]

    merge_adapters(model).save(tmp_path / "merged")
    np.testing.assert_allclose(model.predict(X), output, atol=1e-5)
    np.testing.assert_allclose(base().load(tmp_path / "merged").predict(X), output, atol=1e-5)
    with pytest.raises(ValueError, match="trained on other weights"):
        load_adapters(model, tmp_path / "adapters")


def shifted(model, amount):
    """The model with all of its trained params moved, as if by training."""
    for param in set(model.params) - model.frozen_variables():
        param.set_value(param.get_value() + amount)
    return model


def test_swapping_adapters_leaves_nothing_behind(tmp_path):
    tuned = {
        "head": shifted(add_adapters(base(), "layers.0").unfreeze("layers.2"), 1),
        "norm": shifted(add_adapters(base(), "layers.2", alpha=3).unfreeze("layers.[12]"), 2),
        "plain": shifted(add_adapters(base(), "layers.0", rank=2), 3),
    }
    tuned["head"].schema = {"classes": ["no", "yes"]}
    for name, model in tuned.items():
        save_adapters(model, tmp_path / name)
    served = base()
    for name in ("head", "norm", "plain", "norm", "head", "head", "plain"):
        served = load_adapters(copy.deepcopy(served), tmp_path / name)
        np.testing.assert_equal(values(served), values(tuned[name]))
        assert (served.schema, served.summary()) == (tuned[name].schema, tuned[name].summary())


def test_another_alpha_or_activation_is_refused(tmp_path):
    model = shifted(add_adapters(base(), "layers.0", rank=2, alpha=16), 1)
    model.save(tmp_path / "weights")
    with pytest.raises(ValueError, match=r"alpha was 16\.0 and is 2\.0"):
        add_adapters(base(), "layers.0", rank=2).load(tmp_path / "weights")
    save_adapters(model, tmp_path / "adapters")
    other = add_adapters(base(), "layers.2")
    other.layers[0].activation = relu
    before = values(other)
    with pytest.raises(ValueError, match="activation was tanh and is relu"):
        load_adapters(other, tmp_path / "adapters")
    np.testing.assert_equal(values(other), before)


@pytest.mark.parametrize("adapters", [None, {"layers.0": 3}, {"layers.2": {"rank": 10**9, "alpha": 1, "dropout": 0}}])
def test_a_crafted_header_is_damage(adapters, tmp_path):
    save_adapters(add_adapters(base(), "layers.0"), tmp_path / "adapters")
    _, arrays, header = read_file(tmp_path / "adapters", "adapters")
    write_file(tmp_path / "adapters", "adapters", arrays, header | {"adapters": adapters})
    with pytest.raises(DamagedFileError):
        load_adapters(base(), tmp_path / "adapters")


@pytest.mark.parametrize("version", [1, 2])
def test_adapters_of_each_format_version_open(version):
    model = Sequential([Dense(2, W=1.0)]).build(X)
    load_adapters(model, Path(__file__).parent / "formats" / f"adapters-{version}.safetensors")
    # The file has rank 2 and alpha 3, and is 0.5 throughout.
    np.testing.assert_array_equal(merge_adapters(model).params[0].get_value(), np.full((5, 2), 1.75))


def test_mistakes_are_named_and_change_nothing(tmp_path):
    model, other = add_adapters(base(), "layers.0"), base(units=7)
    save_adapters(model, tmp_path / "adapters")
    with pytest.raises(ValueError, match=r"another model: it holds layers\.0\.adapter\.up as \(8, 6\)"):
        load_adapters(other, tmp_path / "adapters")
    assert other.summary() == base(units=7).summary()
    with pytest.raises(ValueError, match="load_adapters"):
        other.load(tmp_path / "adapters")
    with pytest.raises(ValueError, match=r"adapters already on layers\.0"):
        add_adapters(model, "W")
    with pytest.raises(ValueError, match="the W of no dense layer"):
        add_adapters(other, "gamma")
    with pytest.raises(ValueError, match="has no adapters"):
        merge_adapters(other)
    encoder = Dense(3)
    autoencoder = Sequential([encoder, Dense(5, W=tied(encoder, transpose=True))]).build(X)
    with pytest.raises(ValueError, match="shares the weight"):
        merge_adapters(add_adapters(autoencoder, encoder))


def test_adapters_are_turned_off_and_removed_with_the_head_that_their_file_brought(tmp_path):
    tuned = add_adapters(base(), "layers.0", rank=2).unfreeze("layers.2")
    tuned.schema = {"classes": ["cat", "dog"]}
    tuned.layers[0].adapter.up.set_value(np.ones((2, 6), "float32"))
    tuned.layers[2].b.set_value(np.float32([3, 4]))
    save_adapters(tuned, tmp_path / "adapters")
    model = base()
    model.schema = {"classes": ["no", "yes"]}
    plain = model.predict(X)

    load_adapters(model, tmp_path / "adapters")
    with pytest.raises(KeyError, match="inside"), adapters_off(model):
        np.testing.assert_array_equal(model.predict(X), plain)
        assert model.schema["classes"] == ["no", "yes"]
        raise KeyError("inside")
    np.testing.assert_array_equal(model.predict(X), tuned.predict(X))
    assert model.schema == tuned.schema

    np.testing.assert_equal(values(remove_adapters(model)), values(base()))
    np.testing.assert_array_equal(model.predict(X), plain)
    assert model.schema["classes"] == ["no", "yes"]
    with pytest.raises(ValueError, match="remove_adapters: the model has no adapters"):
        remove_adapters(model)
