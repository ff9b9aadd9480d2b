"""Rates for each part, and freezing with batch norm."""

import numpy as np
import pytest

from framework import Dataset, Sequential, Trainer
from framework.costs import mse
from framework.layers import BatchNorm, Dense
from framework.optimizers import SGD

X = np.random.default_rng(0).normal(3, 2, size=(8, 3)).astype("float32")
DATA = Dataset(X, X[:, :2])


def changes_of_a_step(model, optimizer):
    before = {path: variable.get_value() for path, variable in model.build(X).named_variables().items()}
    Trainer(model, DATA, cost=mse, optimizer=optimizer, batch_size=8, epochs=1, progress=False).run()
    return {path: variable.get_value() - before[path] for path, variable in model.named_variables().items()}


def test_each_part_steps_and_decays_at_its_own_rate():
    def changes(**options):
        return changes_of_a_step(Sequential([Dense(4), Dense(2)]), SGD(lambda step: 0.01, weight_decay=0.5, **options))

    plain, scaled = changes(), changes(rate_factors={"layers.0": 0.5, "layers.1.W": 3, r"0\.b": 0})
    for path, factor in {"layers.0.W": 0.5, "layers.0.b": 0, "layers.1.W": 3, "layers.1.b": 1}.items():
        assert plain[path].all()
        np.testing.assert_allclose(scaled[path], factor * plain[path], atol=1e-6)
    with pytest.raises(ValueError, match="rate_factors: 'head' picks no param"):
        changes(rate_factors={"head": 2})
    with pytest.raises(TypeError, match="rate_factors="):
        SGD({"head": 0.1})


@pytest.mark.parametrize(
    ("freeze", "trains_gain", "holds_statistics"),
    [
        (lambda model: model.freeze("layers.0"), False, True),
        (lambda model: model.freeze("gamma|beta"), False, True),
        (lambda model: model.freeze("mean|variance"), True, True),
        (lambda model: model.freeze().unfreeze("gamma|W"), True, False),
    ],
)
def test_batch_norm_uses_its_running_statistics_exactly_when_it_holds_them(freeze, trains_gain, holds_statistics):
    model = freeze(Sequential([BatchNorm(), Dense(2)]))
    assert np.allclose(model.predict(X, training=True), model.predict(X)) == holds_statistics
    changes = changes_of_a_step(model, SGD(0.01))
    assert changes["layers.0.gamma"].any() == trains_gain
    assert changes["layers.0.mean"].any() != holds_statistics
