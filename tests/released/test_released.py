"""Programs and files of each release keep working. Each folder here is a release, as `record.py` recorded it."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytensor
import pytest

from framework import Sequential, Trainer
from framework.costs import cross_entropy
from framework.layers import Dense, Flatten
from framework.optimizers import Adam
from framework.schedules import cosine
from framework.weights import read_file
from tests.released import programs, scripts

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/signatures.json"))
# Each has its upgrade step in the changelog.
REMOVED = {"Dataset.fingerprint"}
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)

# The changelog has a step for each of these.
GONE = (".can_wait", ".see_last_weights")
DEFAULT_NOW_NONE = {
    "framework.estimators:NetClassifier": ("epochs", "weight_decay"),
    "framework.estimators:NetRegressor": ("epochs", "weight_decay"),
    "framework.weights:import_weights": ("flip_kernels",),
    "framework:Trainer": ("batch_size", "shuffle"),
    "framework.trainers:Trainer": ("batch_size", "shuffle"),
}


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
        if name in DEFAULT_NOW_NONE:
            before = [[*one[:2], "None"] if one[0] in DEFAULT_NOW_NONE[name] else one for one in before]
        assert name in now or name.endswith(GONE), name
        if before is not None and name in now:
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
    # Those releases left the third batch's gradient in the optimizer, so the second run goes on as an unbroken one.
    model, data = Sequential([Flatten(), Dense(3)]), new.trainer.train
    whole = Trainer(model, data, cost=cross_entropy, optimizer=Adam(0.01, accumulate=2), epochs=6, progress=False).run()
    assert_close(dict(old.trainer.run()), {name: column[3:] for name, column in whole.items()}, 1e-5)


def test_a_checkpoint_from_within_an_epoch_goes_on_to_the_same_end(release, tmp_path):
    def resumed(**options):
        folder = tmp_path / str(options)
        folder.mkdir()
        shutil.copy(release / "step-000000015.safetensors", folder)
        trainer = programs.trainer(checkpoint=folder)
        trainer.optimizer = Adam(cosine(0.05, 30), average=0.5, accumulate=2, **options)
        return trainer.run(), trainer.model

    # Those releases scored the averages with the live statistics.
    history, model = resumed(average_state=False)
    assert_close(dict(history), expected(release, "history/"), 1e-3)
    np.testing.assert_allclose(history.by_step["valid_cost"], expected(release)["by step"], atol=1e-3)
    assert_close(programs.values(model), expected(release, "last/"), 1e-3)
    np.testing.assert_allclose(resumed()[0]["train_cost"], expected(release)["history/train_cost"], atol=1e-3)


@pytest.mark.parametrize("script", scripts.SCRIPTS + scripts.LATER_SCRIPTS, ids=lambda script: script.__name__)
def test_a_script_that_was_cut_off_ends_as_it_would_have(release, script, tmp_path, capsys):
    if not (path := release / "scripts" / f"{script.__name__}.safetensors").exists():
        pytest.skip("this release could not run it")
    run = read_file(path, "checkpoint")[2]
    shutil.copy(path, tmp_path / f"step-{run.get('run', run)['step']:09d}.safetensors")
    trainer = script(tmp_path, scripts.Cut())
    said = capsys.readouterr().err
    assert "Resuming from" in said and "Since it was saved" not in said
    with np.load(release / "scripts" / "ends.npz") as ends:
        wanted = {name.partition("/")[2]: ends[name] for name in ends if name.startswith(f"{script.__name__}/")}
    assert_close(programs.values(trainer.model), wanted, 1e-3 if script is scripts.every_layer else 1e-5)


def test_a_pickled_trainer_with_lbfgs_goes_on(release):
    if not (path := release / "scripts" / "lbfgs.pickle.gz").exists():
        pytest.skip("this release had no LBFGS")
    old, new = unpickled(path), scripts.lbfgs(None, scripts.Cut())
    old.epochs = new.epochs = 14
    assert_close(dict(old.run()), dict(new.run()), 1e-6)
