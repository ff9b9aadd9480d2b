"""From strings and labels to a classifier."""

import numpy as np
import pytensor
import pytest

import framework
from framework import Dataset, Sequential, Trainer
from framework.adapters import add_adapters
from framework.costs import cross_entropy, mse
from framework.layers import Dense
from framework.metrics import accuracy
from framework.optimizers import Adam
from framework.pretrained import load
from tests.effort import if_thorough, thorough
from tests.pretrained import tiny

# The first word gives the label.
NAMES = ["spam", "news", "chat"]
TEXTS = [tiny.text_of([5 + row % 3] + [10 + row % 7] * (1, 6)[row % 2]) for row in range(48)]
LABELS = [NAMES[row % 3] for row in range(48)]


def untrained(folder, name="distilbert"):
    return load(tiny.with_words(tiny.write(folder, name)), weights=False)


@pytest.mark.parametrize("name", ["distilbert", *if_thorough("bert for texts", "roberta for texts", "qwen3")])
def test_the_score_of_a_run_on_strings_is_that_of_the_labels_that_it_then_gives(tmp_path, name):
    model = untrained(tmp_path, name).new_head(NAMES)
    texts, labels = TEXTS[1:48:6] + TEXTS[3:48:6], ["news"] * 8 + ["news"] * 4 + ["spam"] * 4  # 4 are wrong
    options = {"metrics": [accuracy], "optimizer": Adam(0.02), "batch_size": 24, "epochs": 60, "progress": False}
    history = Trainer(model, Dataset(TEXTS, LABELS), valid=Dataset(texts, labels), cost=cross_entropy, **options).run()
    model.save(tmp_path / "tuned.safetensors")
    model = framework.load(tmp_path / "tuned.safetensors")
    assert model.schema["classes"] == NAMES
    assert model.predict_labels(TEXTS, batch_size=48).tolist() == LABELS
    assert history["valid_accuracy"][-1] == 0.75


@thorough
def test_a_run_on_strings_resumes_as_the_unbroken_run(tmp_path):
    def costs(epochs, **options):
        train, valid = Dataset(TEXTS, LABELS).split(12, stratify="y")
        model = untrained(tmp_path).new_head(3)
        trainer = Trainer(model, train, valid=valid, cost=cross_entropy, epochs=epochs, progress=False, **options)
        return trainer.run()["valid_cost"]

    costs(1, checkpoint=tmp_path / "run")
    assert costs(3, checkpoint=tmp_path / "run") == costs(3)


def test_batches_hold_texts_of_like_length(tmp_path):
    train, _ = Dataset(TEXTS * 2, LABELS * 2).split(0.5, seed=None)
    trainer = Trainer(untrained(tmp_path).new_head(3), train, cost=cross_entropy)
    windows = list(trainer.train.windows(8, seed=0))
    assert sorted(window.data["x"].shape[1] for window in windows) == [2, 2, 2, 7, 7, 7]
    assert all(window.data["mask"].all() for window in windows)


def test_a_long_text_is_refused_before_training_unless_the_model_truncates(tmp_path):
    model, data = untrained(tmp_path, "bert for texts"), Dataset(["aa", "bb " * 20], [0, 1])
    with pytest.raises(ValueError, match=r"Text 1 has 20 tokens.*model\.truncate = True"):
        Trainer(model, data, cost=cross_entropy)
    model.truncate = True
    assert Trainer(model, data, cost=cross_entropy).train["x"].shape == (2, 12)


def test_text_is_refused_for_a_model_of_numbers():
    with pytest.raises(TypeError, match="'x' holds text, not numbers"):
        Trainer(Sequential([Dense(1)]), Dataset(["1", "2"], np.ones(2)), cost=mse)


def test_a_checksum_follows_the_texts():
    checksums = [Dataset(texts).checksum() for texts in (["a", "bc"], np.array(["a", "bc"]), ["ab", "c"])]
    assert checksums[0] == checksums[1] != checksums[2]


@pytest.mark.parametrize("is_adapted", [False, *if_thorough(True)])
def test_by_default_a_loaded_body_trains_more_slowly_than_what_is_new(tmp_path, is_adapted):
    """Adam's first step moves each weight by its rate."""
    model = load(tiny.with_words(tiny.write(tmp_path, "distilbert"))).new_head(3)
    rates = {"blocks.0.hidden.W": 5e-5, "head.W": 1e-3}
    if is_adapted:
        add_adapters(model, "value")
        rates = {"blocks.0.hidden.W": 0, "blocks.0.attention.value.adapter.up": 1e-3}
    before = {path: model.named_params()[path].get_value() for path in rates}
    Trainer(model, Dataset(TEXTS, LABELS), cost=cross_entropy, batch_size=24, max_steps=1, progress=False).run()
    moved = {path: np.abs(model.named_params()[path].get_value() - before[path]).max() for path in rates}
    assert moved == pytest.approx(rates, rel=0.02)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_the_body_trains_slowly_after_saving_and_inside_another_model(tmp_path, is_frozen):
    load(tiny.write(tmp_path, "distilbert")).new_head(3).save(tmp_path / "saved.safetensors")
    model = Sequential([framework.load(tmp_path / "saved.safetensors"), Dense(2)])
    if is_frozen:
        model.freeze("layers.0")
    optimizer = model.default_optimizer()
    model.build(tiny.TOKENS)
    rates = {"layers.0.blocks.0.hidden.W": 5e-5, "layers.0.head.W": 1e-3, "layers.1.W": 1e-3}
    rates = {"layers.1.W": 1e-3} if is_frozen else rates
    params = {path: model.named_params()[path] for path in rates}
    before = {path: param.get_value() for path, param in params.items()}
    grads = {path: param.ones_like() for path, param in params.items()}
    pytensor.function([], updates=optimizer.updates(params, grads), mode="FAST_COMPILE")()
    moved = {path: np.abs(param.get_value() - before[path]).max() for path, param in params.items()}
    assert moved == pytest.approx(rates, rel=0.02)
