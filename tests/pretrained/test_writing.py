"""Text and chat from a tiny Llama, against the tokens that transformers wrote for the same prompts."""

import copy
import json

import numpy as np
import pytest
import tokenizers
from scipy.special import log_softmax

from framework.adapters import adapters_off, add_adapters, remove_adapters
from framework.pretrained import Tokenizer, load
from framework.pretrained.decoder import _Reader
from framework.pretrained.sampling import generation_options
from tests.effort import thorough
from tests.pretrained import tiny

GREEDY = tiny.recorded("llama greedy")
PROMPTS = [tiny.text_of(row[:6]) for row in GREEDY]
# The first row's last token to appear, and where it first does.
END = list(dict.fromkeys(GREEDY[0, 6:].tolist()))[-1]
STOP = 6 + GREEDY[0, 6:].tolist().index(END)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    first, last = (tiny.WORDS[token] for token in GREEDY[0, [0, 5]])
    template = "{{ bos_token }} {% for m in messages %}{{ m.content }} {% endfor %}"
    template += f"{{% if add_generation_prompt %}}{last}{{% endif %}}"
    files = {"generation_config": {"eos_token_id": [END]}}
    files["tokenizer_config"] = {"chat_template": template, "bos_token": first}
    return load(tiny.with_words(tiny.write(tmp_path_factory.mktemp("llama"), "llama"), **files))


def test_text_goes_on_to_the_end_token_and_streams_with_its_scores(model):
    assert STOP > 7
    text, scores = model.generate(PROMPTS[0], 34, scores=True)
    assert text == tiny.text_of(GREEDY[0, :STOP])
    assert len(scores) == STOP - 6 + 1
    assert scores[0] == pytest.approx(log_softmax(tiny.recorded("llama")[0, -1]).max(), abs=1e-4)
    assert PROMPTS[0] + "".join(model.generate(PROMPTS[0], 34, stream=True)) == text
    assert model.generate(PROMPTS[0], 34, end=[]) == tiny.text_of(GREEDY[0])
    assert model.generate(PROMPTS[0], 34, end=[], repetition_penalty=50) != tiny.text_of(GREEDY[0])


def test_a_list_of_prompts_gives_a_list(model):
    assert model.generate([PROMPTS[0], tiny.text_of(GREEDY[1, :9])], 31, end=[]) == [
        tiny.text_of(GREEDY[0, :37]),
        tiny.text_of(GREEDY[1]),
    ]


def test_chat_gives_the_reply_alone(model):
    messages = [{"role": "user", "content": tiny.text_of(part)} for part in (GREEDY[0, 1:3], GREEDY[0, 3:5])]
    reply = tiny.text_of(GREEDY[0, 6:STOP])
    assert model.chat(messages, 34) == reply
    assert "".join(model.chat(tiny.text_of(GREEDY[0, 1:5]), 34, stream=True)) == reply


def test_a_prompt_that_leaves_no_room_is_refused_or_cut(model):
    with pytest.raises(ValueError, match=r"has 7 tokens.*room for 6"):
        model.generate(f"aa {PROMPTS[0]}", 58)
    assert model.generate(f"aa {PROMPTS[0]}", 58, truncate="start") == f"aa {tiny.text_of(GREEDY[0, :STOP])}"


@thorough
def test_adapters_that_are_off_or_removed_write_nothing(model):
    adapted = add_adapters(copy.deepcopy(model), "down")
    adapted.blocks[1].mlp.down.adapter.up.set_value(np.random.default_rng(0).normal(0, 50, (8, 16)).astype("float32"))
    changed = adapted.generate(PROMPTS[0], 34, end=[])
    with adapters_off(adapted):
        assert adapted.generate(PROMPTS[0], 34, end=[]) == tiny.text_of(GREEDY[0]) != changed
    assert adapted.generate(PROMPTS[0], 34, end=[]) == changed
    assert remove_adapters(adapted).generate(PROMPTS[0], 34, end=[]) == tiny.text_of(GREEDY[0])


def test_a_stream_holds_back_part_of_a_character():
    pieces = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    files = {"vocab.json": json.dumps({piece: number for number, piece in enumerate(pieces)}), "merges.txt": ""}
    tokenizer = Tokenizer(files, {"tokenizer_class": "gpt2"})
    reader = _Reader(tokenizer, tokenizer.encode("5"))
    assert [reader.read([token]) for token in tokenizer.encode(" €!")] == [" ", "", "", "€", "!"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "has no chat template"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% if %}", "chat template fails"),
    ],
)
def test_a_template_that_fails_or_leaves_the_sandbox_is_an_error(template, message):
    with pytest.raises(ValueError, match=message):
        Tokenizer({}, {"chat_template": template}).chat_prompt("Hello")


def test_a_message_stays_text():
    tokenizer = Tokenizer({"chat_template.jinja": "{{ messages[0].content }} {{ tools | tojson }}"})
    assert tokenizer.chat_prompt("{{ 1 + 1 }} <b>", tools=["é<"]) == '{{ 1 + 1 }} <b> ["é<"]'


def test_generation_config_is_heeded_overruled_or_refused():
    def options(config, **given):
        return generation_options(config, given, 10, is_text=True)

    config = {"do_sample": True, "temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.1, "eos_token_id": [2, 50]}
    assert options(config) == {"temperature": 0.6, "top_k": 50, "top_p": 0.9, "repetition_penalty": 1.1, "end": [2]}
    assert options(config, temperature=0, end=[]).items() >= {"temperature": 0}.items()
    assert np.size(options(config, end=[])["end"]) == 0
    assert options({"temperature": 0.6, "min_p": 0.1})["temperature"] == 0
    for name, value in {"min_p": 0.1, "num_beams": 4, "no_repeat_ngram_size": 3}.items():
        with pytest.raises(ValueError, match=f"sets {name} to {value}"):
            options(config | {name: value})
