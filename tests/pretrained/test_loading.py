"""Tiny models give what transformers and timm give. Nothing here reaches a network."""

import gzip
import json
import pickle
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants

from framework.pretrained import load
from tests.pretrained import tiny


def assert_recorded(actual, key):
    np.testing.assert_allclose(actual, tiny.recorded(key), atol=1e-4, rtol=1e-4)


def test_gpt2_predicts_and_generates_as_transformers_does(tmp_path):
    assert_recorded(load(tiny.write(tmp_path, "gpt2")).predict(tiny.TOKENS), "gpt2")
    model = load(tiny.write(tmp_path, "other gpt2"))
    assert_recorded(model.predict(tiny.TOKENS), "other gpt2")
    greedy = tiny.recorded("other gpt2 greedy")
    assert len(np.unique(greedy[:, 6:])) > 3
    np.testing.assert_array_equal(model.generate(tiny.TOKENS, 34, temperature=0), greedy)
    short, long = model.generate([greedy[0, :7], greedy[1, :35]], 5, temperature=0)
    assert (short.tolist(), long.tolist()) == (greedy[0, :12].tolist(), greedy[1].tolist())
    with pytest.raises(ValueError, match="past the context of GPT2, which is 40 tokens"):
        model.generate(tiny.TOKENS, 35)


def test_bert_gives_the_hidden_states_of_transformers_under_old_names_too(tmp_path):
    def under_old_names(arrays):
        return {
            f"bert.{name}".replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): a
            for name, a in arrays.items()
        }

    model = load(tiny.write(tmp_path, "bert", edit=under_old_names))
    assert_recorded(model.predict(tiny.TOKENS, tiny.MASK, tiny.SEGMENTS), "bert")
    assert "pooler.dense.weight" in model.load_report.skipped


def test_resnets_give_the_logits_features_and_preparation_of_timm(tmp_path):
    assert_recorded(load(tiny.write(tmp_path, "other resnet")).predict(tiny.IMAGES), "other resnet")
    model = pickle.loads(pickle.dumps(load(tiny.write(tmp_path, "resnet"))))
    assert_recorded(model.predict(tiny.IMAGES), "resnet")
    assert_recorded(model.preparation.apply([tiny.PHOTO, tiny.PHOTO.swapaxes(0, 1)]), "photos")
    assert_recorded(model.new_head(0).predict(tiny.IMAGES), "resnet features")
    assert model.freeze().new_head(3).summary().splitlines()[-1].startswith("99 trained")
    with pytest.raises(TypeError, match=r"preparation\.normalize"):
        model.predict(tiny.PHOTO[None])


@pytest.mark.parametrize("name", tiny.VARIANTS)
def test_the_variants_of_resnet_give_the_logits_of_timm(tmp_path, name):
    assert_recorded(load(tiny.write(tmp_path, name)).predict(tiny.SQUARE), name)


def without(name):
    return lambda arrays: {key: array for key, array in arrays.items() if key != name}


@pytest.mark.parametrize(
    ("name", "settings", "edit", "message"),
    [
        ("gpt2", {"model_type": "mamba"}, None, "architecture 'mamba'.*families are"),
        ("resnet", {"architecture": "resnet51q"}, None, "architecture 'resnet51q'"),
        ("bert", {"model_type": None}, None, 'names no architecture.*add "model_type"'),
        ("resnet", {"model_args": {"output_stride": 8}}, None, "sets output_stride to 8"),
        ("resnet", {"global_pool": "max"}, None, 'sets global_pool to "max"'),
        ("bert", {"position_embedding_type": "relative_key"}, None, "sets position_embedding_type"),
        ("bert", {"is_decoder": True}, None, "sets is_decoder to true"),
        ("gpt2", {"activation_function": "mish"}, None, 'sets activation_function to "mish"'),
        ("gpt2", {"n_layer": 0}, None, "sets n_layer to 0.*>= 1"),
        ("gpt2", {"n_layer": 1}, None, r"hold h\.1\..*no place"),
        ("gpt2", {"vocab_size": 24}, None, r"wte .* \(23, 8\), but .* W \(24, 8\)"),
        ("gpt2", {}, without("transformer.h.1.ln_2.bias"), r"lack the tensor h\.1\.ln_2\.bias"),
        ("other gpt2", {"tie_word_embeddings": True}, None, r"lm_head\.weight differs"),
    ],
)
def test_what_cannot_be_loaded_is_named(tmp_path, name, settings, edit, message):
    with pytest.raises(ValueError, match=message):
        load(tiny.write(tmp_path, name, settings, edit))


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no folder"):
        load(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        load(tmp_path)
    (tiny.write(tmp_path, "gpt2") / "model.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match=r"has no model\.safetensors or"):
        load(tmp_path)
    assert load(tmp_path, weights=False).tokens.W.get_value().std() == pytest.approx(0.02, rel=0.2)


def test_a_name_is_fetched_shard_by_shard(tmp_path, monkeypatch):
    arrays = safetensors.numpy.load_file(tiny.write(tmp_path, "gpt2") / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    places = {name: f"{index % 2}.safetensors" for index, name in enumerate(arrays)}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))

    def download(name, revision, allow_patterns, **options):
        assert name == "someone/tiny"
        revisions.append(revision)
        for file in set(allow_patterns) & set(places.values()):
            safetensors.numpy.save_file({key: arrays[key] for key in arrays if places[key] == file}, tmp_path / file)
        return str(tmp_path)

    revisions = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    model = load("someone/tiny", revision="v2")
    np.testing.assert_array_equal(model.blocks[1].hidden.W.get_value(), arrays["transformer.h.1.mlp.c_fc.weight"])
    assert (revisions[0], set(revisions[1:])) == ("v2", {tmp_path.name})  # all of the commit that was found first


def test_no_network_is_said(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ConnectionError, match="has not been downloaded, and the hub cannot be reached"):
        load("timm/resnet18.a1_in1k")


def test_the_pickles_of_the_last_release_predict_as_they_did():
    file = Path(__file__).parent.parent / "released/b583f3c/published.pickle.gz"
    for model, x, expected in pickle.loads(gzip.decompress(file.read_bytes())):
        np.testing.assert_allclose(model.predict(x), expected, atol=1e-6)


@pytest.mark.parametrize("file", ["model.safetensors", "config.json", "tokenizer_config.json"])
def test_a_download_that_broke_off_is_named(tmp_path, file):
    path = tiny.with_words(tiny.write(tmp_path, "distilbert"), tokenizer_config={"do_lower_case": True}) / file
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=file):
        load(tmp_path)
