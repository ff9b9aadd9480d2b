"""The schemas, table models and estimators of each release, as `record_tables.py` recorded them."""

import json

import numpy as np
import pytensor
import pytest

import framework
from framework import Dataset
from tests.released import record_tables
from tests.released.test_released import RELEASES, unpickled

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
TRAIN = record_tables.table(36, seed=0)
LATER = record_tables.table(8, seed=1)


def recorded(release):
    return json.loads((release / "tables.json").read_text())


def test_a_schema_gives_the_fields_that_it_gave(release):
    for name, old in recorded(release)["schemas"].items():
        columns, _ = record_tables.SCHEMAS[name]
        fields = Dataset.from_frame(LATER[[*columns, "y"]], like=old["schema"])[:]
        assert {key: values.tolist() for key, values in fields.items()} == old["fields"], name


def test_weights_and_pickles_predict_as_they_did(release, tmp_path):
    outputs = recorded(release)["outputs"]
    if len(outputs) > 1 and not pytensor.__version__.startswith("3.0."):
        pytest.skip("The estimators' pickles hold Ops, which PyTensor's other versions do not open")
    pickled = unpickled(release / "tables.pickle.gz")
    loaded = record_tables.network().load(release / "table-weights.safetensors")
    for model in (loaded, pickled["model"]):
        np.testing.assert_allclose(model.predict(LATER), outputs["model"], atol=1e-5)
    np.testing.assert_allclose(loaded.predict(pickled["dataset"]), loaded.predict(TRAIN), atol=1e-5)
    loaded.export_onnx(tmp_path / "old.onnx", LATER, raw_columns=True)  # It checks the file against `predict`.

    inputs = record_tables.estimator_inputs(LATER)
    assert pickled.get("estimators", {}).keys() == outputs.keys() - {"model"}
    for name, net in pickled.get("estimators", {}).items():
        predict = getattr(net, "predict_proba", net.predict)
        np.testing.assert_allclose(predict(inputs[name]), outputs[name], rtol=1e-5, atol=1e-5, err_msg=name)
        framework.save(net, tmp_path / name)
        again = getattr(framework.load(tmp_path / name), predict.__name__)
        np.testing.assert_array_equal(again(inputs[name]), predict(inputs[name]), err_msg=name)
