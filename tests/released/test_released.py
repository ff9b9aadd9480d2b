"""Programs and files of each release keep working. Each folder here is a release, as `record.py` recorded it."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytensor
import pytest

from tests.released import programs

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/signatures.json"))
# Each has its upgrade step in the changelog.
REMOVED = {"Dataset.fingerprint"}
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def expected(release, prefix=""):
    with np.load(release / "expected.npz") as arrays:
        return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def unpickled(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def assert_close(actual, wanted, tolerance):
    assert list(actual) == list(wanted)
    for name, value in wanted.items():
        np.testing.assert_allclose(actual[name], value, atol=tolerance, rtol=tolerance, err_msg=name)


def test_every_name_takes_the_arguments_that_it_took(release):
    now = programs.signatures()
    for name, before in json.loads((release / "signatures.json").read_text()).items():
        if name.partition(":")[2] in REMOVED:
            continue
        assert name in now
        if before is not None:
            added = [argument for argument in now[name] if argument not in before]
            assert [argument for argument in now[name] if argument in before] == before, name
            assert all(kind == "KEYWORD_ONLY" and default is not None for _, kind, default in added), name


def test_the_same_seed_gives_the_same_first_weights(release):
    for model in (programs.Everything(), unpickled(release / "unbuilt.pickle.gz")):
        # An orthogonal matrix comes from LAPACK, whose last digit depends on the processor.
        assert_close(programs.values(model.build(programs.everything_data())), expected(release, "first/"), 1e-6)


def test_weights_open(release):
    model = programs.Everything().load(release / "weights.safetensors")
    np.testing.assert_allclose(model.predict(programs.everything_data()), expected(release)["output"], atol=1e-3)


def test_a_pickled_model_opens_with_its_noise_and_its_freezes(release):
    model, data = unpickled(release / "trained.pickle.gz"), programs.everything_data()
    np.testing.assert_allclose(model.predict(data), expected(release)["output"], atol=1e-3)
    np.testing.assert_allclose(model.predict(data, training=True), expected(release)["noisy output"], atol=1e-3)
    assert model.summary().splitlines()[-1] == programs.Everything().build(data).summary().splitlines()[-1]
    assert " 0 frozen" not in model.summary()
    assert " 0 frozen" in model.text.unfreeze().summary()
    assert " 0 frozen" in pickle.loads(pickle.dumps(model)).summary()


def test_a_pickled_model_that_holds_a_graph_opens(release):
    path = release / f"with-graph-{pytensor.__version__}.pickle.gz"
    if not path.exists():
        pytest.skip("PyTensor does not open the graphs that its other versions have pickled")
    model = unpickled(path)
    assert set(model.params) <= set(pytensor.graph.graph_inputs([model.last_output]))


def test_a_pickled_model_that_holds_its_training_goes_on(release):
    old, new = unpickled(release / "holder.pickle.gz"), programs.model_that_holds_its_training()
    assert_close(dict(old.history), dict(new.history), 1e-5)
    assert_close(dict(old.trainer.run()), dict(new.trainer.run()), 1e-5)


@pytest.mark.filterwarnings("ignore:The averaged weights")
def test_a_checkpoint_from_within_an_epoch_goes_on_to_the_same_end(release, tmp_path):
    shutil.copy(release / "step-000000015.safetensors", tmp_path)
    trainer = programs.trainer(checkpoint=tmp_path)
    with pytest.warns(UserWarning, match=r"saved: callbacks was [^;]*'Pause.0'[^;]*$"):
        history = trainer.run()
    assert_close(dict(history), expected(release, "history/"), 1e-3)
    np.testing.assert_allclose(history.by_step["valid_cost"], expected(release)["by step"], atol=1e-3)
    assert_close(programs.values(trainer.model), expected(release, "last/"), 1e-3)
