"""Strings in and answers out. The words stand for the tokens on which transformers' results were recorded."""

import json
import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax

from framework.pretrained import Tokenizer, load
from tests.effort import if_thorough, thorough
from tests.pretrained import tiny

ROWS = [tiny.TOKENS[0], tiny.TOKENS[1, :4]]  # as the mask has them
TEXTS = [tiny.text_of(row) for row in ROWS]
PAIRS = [(tiny.text_of(row[:3]), tiny.text_of(row[3:])) for row in ROWS]
LABELS = np.array(["poor", "fair", "good"])


def loaded(folder, name, settings=None, **files):
    return load(tiny.with_words(tiny.write(folder, name, settings), **files))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=1e-4)


def test_pairs_are_scored_and_labelled_in_their_own_order(tmp_path):
    model = pickle.loads(pickle.dumps(loaded(tmp_path, "bert for texts")))
    order = [1, 0, 1]
    pairs, logits = [PAIRS[row] for row in order], tiny.recorded("bert for texts")[order]
    assert_close(model.predict(pairs, batch_size=2), logits)
    assert_close(model.predict_proba(np.array(pairs), batch_size=2), softmax(logits, axis=1))
    assert model.predict_labels(pairs, batch_size=2).tolist() == LABELS[logits.argmax(axis=1)].tolist()
    assert model.predict([]).shape == (0, 3)


def test_several_labels_have_a_probability_each(tmp_path):
    model = loaded(tmp_path, "bert for texts", {"problem_type": "multi_label_classification"})
    assert_close(model.predict_proba(PAIRS), expit(tiny.recorded("bert for texts")))
    with pytest.raises(ValueError, match="any number of labels"):
        model.predict_labels(PAIRS)


def test_each_token_is_labelled_and_no_padding_is(tmp_path):
    long, short = loaded(tmp_path, "bert for tokens").predict_labels(PAIRS)
    expected = LABELS[tiny.recorded("bert for tokens").argmax(axis=2)]
    assert (long.tolist(), short.tolist()) == (expected[0].tolist(), expected[1, :4].tolist())


POOLINGS = {
    "mean_tokens": lambda states: states.mean(axis=0),
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(axis=0),
    "lasttoken": lambda states: states[-1],
    "mean_sqrt_len_tokens": lambda states: states.sum(axis=0) / len(states) ** 0.5,
    "weightedmean_tokens": lambda states: np.average(states, axis=0, weights=1 + np.arange(len(states))),
}


def embedder(folder, pooling, modules=("Normalize",), **files):
    kinds = {"Transformer": "", "Pooling": "1_Pooling"} | dict.fromkeys(modules, "2")
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in kinds.items()]
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    return loaded(folder, "distilbert", modules=listed, **files)


@pytest.mark.parametrize("pooling", ["mean_tokens", *if_thorough(*list(POOLINGS)[1:])])
def test_embeddings_are_pooled_normalised_prompted_and_limited_as_the_files_say(tmp_path, pooling):
    states = tiny.recorded("distilbert")
    expected = np.array([POOLINGS[pooling](states[0]), POOLINGS[pooling](states[1, :4])])
    is_normalised = pooling == "mean_tokens"
    if is_normalised:
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    first, rest = TEXTS[0].split(" ", 1)
    files = {"config_sentence_transformers": {"prompts": {"query": f"{first} "}}}
    files["tokenizer_config"] = {"model_max_length": 6}
    model = embedder(tmp_path, pooling, ["Normalize"] if is_normalised else [], **files)

    assert_close(model.encode(TEXTS), expected)
    assert_close(model.encode([rest, rest], prompt="query")[0], expected[0])
    too_long = [TEXTS[1], f"{TEXTS[0]} aa"]
    with pytest.raises(ValueError, match=r"Text 1 has 7 tokens.*room for 6.*truncate=True"):
        model.encode(too_long)
    assert_close(model.encode(too_long, truncate=True), expected[::-1])
    assert_close(model.encode([f"aa {TEXTS[0]}", TEXTS[1]], truncate="start"), expected)


def test_a_step_of_an_embedding_that_is_not_built_is_named(tmp_path):
    with pytest.raises(ValueError, match=r'sets modules to .*"Dense"'):
        embedder(tmp_path, "cls_token", ["Dense"]).encode(TEXTS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["aa"], "takes a list of texts"),
        ([("aa", "bb")], "one pair or two texts"),
        ([["aa", None]], "Row 1 is None"),
        ([["aa", ("aa", "bb")]], "Row 1 is .* among rows of text that are strings"),
        ([np.array([NotImplemented, "aa"])], "Row 0 is NotImplemented"),
        ([["aa \ud83d"]], "which is no character"),
        ([[5, 7, 9]], r"tokens as \(batch, time\)"),
        ([["aa", ""]], "Text 1 is '', which has no tokens"),
        ([["aa " * 13]], "Text 0 has 13 tokens"),
        ([["aa"], ["bb"]], "For pairs, pass one list"),
    ],
)
def test_bad_texts_are_named(tmp_path, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        load(tiny.with_words(tiny.write(tmp_path, "bert for texts")), weights=False).predict(*given)


def test_a_tokenizer_that_is_missing_or_broken_is_named(tmp_path):
    folder = tiny.write(tmp_path, "bert for texts")
    with pytest.raises(ValueError, match=r"has no tokenizer.*tokenizer\.json"):
        load(folder).predict(TEXTS)
    (folder / "tokenizer.json").write_text('{"version": "1.0", "trunc')
    with pytest.raises(ValueError, match=r"cannot be made from tokenizer\.json.*fetch them again"):
        load(folder).predict(TEXTS)


def test_older_vocabularies_follow_their_settings():
    pieces = {"vocab.txt": "[PAD]\n[UNK]\n[CLS]\n[SEP]\ncafe\nCafé\n##s\n"}
    assert Tokenizer(pieces).encode(("Cafés", "tea")) == [2, 4, 6, 3, 1, 3]
    assert Tokenizer(pieces, {"do_lower_case": False}).pieces("Cafés") == ["[CLS]", "Café", "##s", "[SEP]"]
    [row] = Tokenizer(pieces, {"truncation_side": "left"}).rows(["tea cafe"], 3, True)
    assert row.tokens.tolist() == [2, 4, 3]

    numbers = {piece: number for number, piece in enumerate(["<s>", "</s>", "a", "b", "Ġ", "ab", "Ġab"])}
    pairs = {"vocab.json": json.dumps(numbers), "merges.txt": "#version: 0.2\na b\nĠ ab\n"}
    assert Tokenizer(pairs, {"tokenizer_class": "GPT2Tokenizer"}).encode("ab ab a") == [5, 6, 4, 2]
    assert Tokenizer(pairs, {"tokenizer_class": "roberta", "add_prefix_space": True}).encode("ab") == [0, 6, 1]


@thorough
def test_a_decoder_classifies_by_its_last_real_token(tmp_path):
    model = loaded(tmp_path, "gpt2 for texts")
    together = model.predict([TEXTS[0], TEXTS[1]])
    assert_close(together[0], tiny.recorded("gpt2 for texts")[0])
    assert_close(together[1], model.predict(ROWS[1][None])[0])
    with pytest.raises(TypeError, match="cannot write"):
        model.generate("aa", 3)
