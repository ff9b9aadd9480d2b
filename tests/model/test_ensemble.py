import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax

from framework import Dataset, Ensemble, Model, Sequential
from framework.layers import Dense

X = np.sin(np.arange(20) ** 1.5).reshape(5, 4)


def members(units=3):
    return [Sequential([Dense(units)], seed=seed) for seed in range(3)]


@pytest.mark.parametrize(
    ("average", "units", "squash"),
    [("outputs", 3, np.asarray), ("probabilities", 3, lambda x: softmax(x, axis=-1)), ("probabilities", 1, expit)],
)
def test_the_mean_of_the_members_is_predicted_saved_and_loaded(average, units, squash, tmp_path):
    models = members(units)
    expected = np.mean([squash(model.predict(3 * X)) for model in models], axis=0)
    ensemble = Ensemble(models, average=average)
    ensemble.save(tmp_path / "before")
    output = ensemble.predict(Dataset(3 * X, np.zeros(5)))
    np.testing.assert_allclose(squash(output), expected, atol=1e-6)
    ensemble.save(tmp_path / "after")
    copies = [Ensemble(members(units)[::-1], average=average).load(tmp_path / name) for name in ("before", "after")]
    for copy in (*copies, pickle.loads(pickle.dumps(ensemble))):
        np.testing.assert_array_equal(copy.predict(3 * X), output)


class BySchema(Model):
    def build(self, tokens):
        self.out = Dense(len(self.schema["classes"]))

    def forward(self, tokens, shift):
        return {"scores": self.out(tokens + shift)}


def test_members_keep_their_arguments_outputs_and_schema(tmp_path):
    data = Dataset({"tokens": X, "shift": X, "y": list("ababc")})
    models = [BySchema(seed).build(data) for seed in range(2)]
    expected = np.mean([model.predict(data)["scores"] for model in models], axis=0)
    Ensemble(models).save(tmp_path / "both")
    loaded = Ensemble([BySchema(), BySchema()]).load(tmp_path / "both")
    np.testing.assert_allclose(loaded.predict(data)["scores"], expected, atol=1e-6)
    assert loaded.schema["classes"] == list("abc")
    with pytest.raises(ValueError, match=r"member 1 .* has the classes"):
        Ensemble([models[0], BySchema().build(Dataset({"tokens": X, "shift": X, "y": list("ababd")}))])


def test_members_with_other_outputs_are_refused():
    with pytest.raises(ValueError, match=r"Member 1 gives the shapes \(None, 1\)"):
        Ensemble([*members(3)[:1], *members(1)]).predict(X)


def test_a_subclass_may_combine_the_members_otherwise():
    class Second(Ensemble):
        def forward(self, x):
            return self.members[1](x)

    models = [model.build(X) for model in members()]
    np.testing.assert_array_equal(Second(models).predict(X), models[1].predict(X))
