from collections import Counter

import numpy as np
import pytensor.tensor as T
import pytest
from pytensor.graph import Apply, Op
from scipy.special import softmax

from framework import Layer, Model, Sequential, generate
from framework import layers as L
from framework.engine.programs import store
from framework.errors import SlowPathWarning
from framework.generation.reading import cached_reader

TOKENS = 11
RNG = np.random.default_rng(0)
PROMPTS = [RNG.integers(TOKENS, size=length) for length in (1, 37, 5)]


class RunningSum(Layer):
    def forward(self, x, cache=None):
        if cache is None:
            return T.sin(T.cumsum(x, axis=1))
        (before,) = cache.read(self, [T.zeros_like(x[:, 0])])
        sums = before[:, None] + T.cumsum(x * cache.mask[..., None], axis=1)
        cache.write(self, [sums[:, -1]])
        return T.sin(sums)


class Translator(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.embed, self.sums, self.out = L.Embedding(TOKENS, 8), RunningSum(), L.Dense(TOKENS)
        self.encoder, self.decoder = L.GRU(8, return_sequences=True), L.GRU(8, return_sequences=True)
        self.attention = L.MultiHeadAttention(2)

    def forward(self, x, source, cache=None):
        memory = self.encoder(source)
        h = self.decoder(self.embed(x), initial_state=memory[:, -1], cache=cache)
        return self.out(self.sums(h, cache=cache) + 0.02 * self.attention(h, memory=memory, cache=cache))


def chain(*middle, activation=None):
    return Sequential([L.Embedding(TOKENS, 8), *middle, L.Dense(TOKENS, activation)])


MODELS = {
    "attention": (chain(L.PositionEmbedding(48), L.Residual(L.MultiHeadAttention(2, causal=True))), True),
    "the last output of an LSTM, as probabilities": (chain(L.LSTM(8), activation="softmax"), True),
    "causal convolution": (chain(L.Conv1D(8, 3, "tanh", padding="causal")), False),
    "steps that are apart by their word or by proof": (
        chain(L.GRU(8, return_sequences=True), L.RMSNorm(), L.Lambda(T.sin)),
        True,
    ),
    "a function of earlier steps": (chain(L.Lambda(lambda x: T.sin(T.cumsum(x, axis=1)))), False),
    "own layers and a second input": (Translator(), True),
}


@pytest.mark.parametrize("name", MODELS)
def test_greedy_tokens_are_those_that_predict_ranks_first(name):
    (model, is_cached), steps, rng = MODELS[name], 9, np.random.default_rng(1)
    inputs = {"source": rng.normal(size=(3, 4, 2))} if isinstance(model, Translator) else {}
    model.build(np.zeros((3, 2), int), **inputs)
    for param in model.params:
        param.set_value(rng.normal(size=param.type.shape).astype("float32"))
    texts, scores = generate(model, PROMPTS, steps, temperature=0, inputs=inputs, scores=True)
    streamed = generate(model, PROMPTS, steps, temperature=0, inputs=inputs, stream=True)
    np.testing.assert_array_equal(np.transpose(list(streamed)), [text[-steps:] for text in texts])
    symbolic = {name: T.ftensor3(shape=(None, 4, 2)) for name in inputs}
    assert (cached_reader(model, symbolic, T.lscalar()) is not None) == is_cached
    assert len({token for text in texts for token in text[-steps:]}) > 2

    padded = np.stack([np.pad(text, (0, 46 - len(text))) for text in texts])
    for step in range(steps):
        lengths = np.array([len(prompt) + step for prompt in PROMPTS])
        logits = model.predict(padded, **(inputs or {"mask": np.arange(46) < lengths[:, None]}))
        last = logits if logits.ndim == 2 else logits[np.arange(3), lengths - 1]
        np.testing.assert_array_equal(padded[np.arange(3), lengths], last.argmax(axis=1))
        chances = last if "probabilities" in name else softmax(last, axis=1)
        np.testing.assert_allclose(np.exp(scores[:, step]), chances.max(axis=1), rtol=1e-4)
    assert [text[:-steps].tolist() for text in texts] == [prompt.tolist() for prompt in PROMPTS]


CHANCES = np.array([0.05, 0.4, 0.1, 0.25, 0.2, 0.0])


def dice():
    with np.errstate(divide="ignore"):
        return Sequential([L.Embedding(6, 6, W=np.tile(np.log(CHANCES), (6, 1)))])


def test_draws_follow_the_settings_and_all_share_one_program():
    model, prompts = dice(), np.zeros((100, 1), int)
    for settings, weights in [
        ({}, CHANCES),
        ({"temperature": 0.5}, CHANCES**2),
        ({"top_k": 2}, CHANCES * (CHANCES > 0.22)),
        ({"top_k": 100}, CHANCES),
        ({"top_p": 0.8}, CHANCES * (CHANCES > 0.15)),
        ({"top_k": 3, "top_p": 0.7}, CHANCES * (CHANCES > 0.22)),
        ({"top_p": 1e-6}, CHANCES == 0.4),
        ({"temperature": 0, "top_k": 3}, CHANCES == 0.4),
        ({"suppress": [1, 4], "top_k": 2}, CHANCES * np.isin(CHANCES, [0.1, 0.25])),
    ]:
        draws = generate(model, prompts, 100, seed=0, **settings)[:, 1:]
        shares = np.bincount(draws.ravel(), minlength=6) / draws.size
        np.testing.assert_allclose(shares, weights / weights.sum(), atol=0.02)
        np.testing.assert_array_equal(shares > 0, weights > 0)

    first = generate(model, prompts, 20, seed=1)
    np.testing.assert_array_equal(generate(model, prompts, 30, seed=1)[:, :21], first)
    assert len(set(map(bytes, first))) == 100
    assert (generate(model, np.zeros((100, 50), int), 20, seed=2)[:, -20:] != first[:, 1:]).any()
    assert (generate(model, prompts, 20) != generate(model, prompts, 20)).any()
    for settings in ({"end": 1}, {"end": [1, 2]}, {"end": []}, {"suppress": 1, "repetition_penalty": 2}):
        generate(model, prompts, 3, scores=True, **settings)
    assert len(store.entries) == 1


def test_repeats_are_penalised_and_scores_stay_the_models_own():
    table = np.random.default_rng(2).normal(size=(9, 8)).astype("float32")  # token 8 is read and never written
    model, prompts = Sequential([L.Embedding(9, 8, W=table)]), [[8, 3, 3], [5]]
    texts, scores = generate(model, prompts, 12, temperature=0, repetition_penalty=3, suppress=6, scores=True)
    for prompt, text, row_scores in zip(prompts, texts, scores, strict=True):
        for place, score in enumerate(row_scores, len(prompt)):
            logits = table[text[place - 1]].copy()
            assert score == pytest.approx(np.log(softmax(logits)[text[place]]), abs=1e-5)
            for token in set(text[:place]) - {8}:
                logits[token] = min(logits[token] / 3, logits[token] * 3)
            logits[6] = -np.inf
            assert text[place] == logits.argmax()


def test_a_stream_gives_the_same_draws_and_stops_at_the_end():
    model, options = dice(), {"seed": 4, "end": 0, "scores": True}
    text, scores = generate(model, [1], 100, **options)
    length = text[1:].tolist().index(0) + 1
    assert length > 5
    assert not scores[length:].any()
    first, second = (generate(model, [1], 100, stream=True, **options) for _ in range(2))
    expected = list(zip(text[1 : 1 + length], scores[:length], strict=True))
    assert list(zip(first, second, strict=True)) == list(zip(expected, expected, strict=True))
    assert list(generate(model, [1], 0, stream=True)) == []


RUNS = Counter()  # outside the model, which would count as edited


class Counted(Op):
    """Passes its input on, and counts its runs."""

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node, shapes):
        return shapes

    def perform(self, node, inputs, outputs):
        RUNS[self] += 1
        outputs[0][0] = inputs[0].copy()


class Tallied(Model):
    def __init__(self):
        super().__init__(seed=0)
        self.embed, self.encode, self.out = L.Embedding(5, 4), L.Dense(4), L.Dense(5)
        self.of_source, self.of_logits = Counted(), Counted()

    def forward(self, x, source):
        return self.of_logits(self.out(self.embed(x)) + self.of_source(self.out(self.encode(source)))[:, None])


@pytest.mark.filterwarnings("ignore::framework.errors.SlowPathWarning")
def test_the_model_runs_once_for_each_token_and_on_other_inputs_once_in_all():
    model, options = Tallied(), {"top_k": 3, "top_p": 0.9, "inputs": {"source": np.ones((1, 3))}}
    generate(model, [1], 6, **options)
    assert (RUNS[model.of_source], RUNS[model.of_logits]) == (1, 6)


def counter():
    return Sequential([L.Embedding(5, 5, W=np.roll(np.eye(5), 1, axis=1))])


def test_the_forms_of_prompts_the_end_token_and_an_edited_model():
    model = counter()

    def greedy(*arguments, **options):
        return generate(model, *arguments, temperature=0, **options).tolist()

    assert greedy([[3], [0]], 4, end=0) == [[3, 4, 0, 0, 0], [0, 1, 2, 3, 4]]
    assert greedy([[-1, 1], [2, 99]], 2, mask=[[0, 1], [1, 0]]) == [[-1, 1, 2, 3], [2, 99, 3, 4]]
    assert greedy([1, 2], 3, end=[4, 0]) == [1, 2, 3, 4, 4]
    assert greedy([1, 2], 3, end=[]) == [1, 2, 3, 4, 0]
    assert greedy([[3], [0]], 0) == [[3], [0]]
    model.layers.append(L.Dense(5, W=np.roll(np.eye(5), 1, axis=1)))
    assert greedy([[3], [0]], 2) == [[3, 0, 2], [0, 2, 4]]


class Forgetful(Model):
    def __init__(self):
        self.embed, self.gru = L.Embedding(5, 5), L.GRU(5, return_sequences=True)

    def forward(self, x, cache=None):
        return self.gru(self.embed(x))


def test_a_model_that_does_not_pass_its_cache_on_is_read_whole():
    model = Forgetful()
    with pytest.warns(SlowPathWarning, match="outside of the cache"):
        text = generate(model, [1, 3], 6, temperature=0)
    assert text[2:].tolist() == model.predict(text[None])[0, 1:-1].argmax(axis=1).tolist()


class LastStep(Forgetful):
    def forward(self, x):
        return super().forward(x)[:, -1]


@pytest.mark.parametrize(
    ("model", "tokens", "options", "message"),
    [
        (chain(L.PositionEmbedding(4)), [1, 2], {}, "2 tokens and 3 steps go past the context .* 4 tokens"),
        (counter(), [[1], []], {}, "prompt 1 is empty"),
        (counter(), "Once upon", {}, "Encode text first"),
        (counter(), [0.5], {}, "whole token numbers"),
        (counter(), [[1, 2]], {"mask": [[1]]}, "the mask has the shape"),
        (counter(), [[1, 2], [1, 7]], {}, "token 7 in row 1"),
        (counter(), [1], {"end": 5}, "the end token 5"),
        (counter(), [1], {"suppress": [1, 5]}, "the suppressed token 5"),
        (counter(), [1], {"suppress": range(5)}, "leaves no token"),
        (counter(), [1], {"repetition_penalty": 0}, "repetition_penalty must be"),
        (counter(), [1], {"temperature": -1}, "temperature must be at least 0"),
        (counter(), [1], {"top_k": 0}, "top_k must be at least 1"),
        (counter(), [1], {"top_p": 1.5}, "top_p must be at most 1"),
        (Sequential([L.Embedding(5, 5, W=np.nan)]), [1], {"top_k": 2}, "not finite"),
        (LastStep(), [1], {}, "an argument named mask"),
        (Sequential([L.Embedding(5, 5), L.Lambda(lambda x: x[:, -1])]), [1], {}, "read the padding"),
    ],
)
def test_mistakes_are_named(model, tokens, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        generate(model, tokens, 3, **options)
