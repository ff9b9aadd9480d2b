"""Frozen means still."""

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import Dense, tied

X = np.random.default_rng(0).normal(size=(12, 4)).astype("float32")


def test_a_whole_path_picks_one_layer():
    model = Sequential([Dense(4) for _ in range(12)]).build(X).freeze("layers.1")
    assert "220 trained, 20 frozen" in model.summary()


def test_frozen_is_not_an_attribute_to_set():
    with pytest.raises(AttributeError, match=r"freeze\(\)"):
        Dense(1).frozen = True


@pytest.mark.parametrize("transpose", [True, False])
@pytest.mark.parametrize("how", ["itself", "layer", "path", "weight"])
def test_a_layer_is_frozen_through_a_tie(how, transpose):
    encoder = Dense(4)
    decoder = Dense(4, W=tied(encoder, transpose=transpose), bias=False)
    model = Sequential([encoder, decoder])
    if how == "itself":
        decoder.freeze()
    else:
        model.freeze({"layer": decoder, "path": "layers.1", "weight": "layers.1.W"}[how])
    before = model.build(X).params[0].get_value()
    Trainer(model, Dataset(X, X), cost=mse, epochs=1, progress=False).run()
    assert np.array_equal(encoder.W.get_value(), before) and encoder.b.get_value().all()
    assert model.unfreeze(decoder).summary().endswith("20 trained, 0 frozen, 0 state")
