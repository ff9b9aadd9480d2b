"""Choosing the next token from its logits. The settings are inputs of the graph, so all of them share one program."""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import count, positive, real
from framework.engine import Tensor, check_indices, noise, placeholder_for, repeat
from framework.generation.reading import Text
from framework.layers import chosen_by

Tokens: TypeAlias = int | Sequence[int] | None
# A list of tokens is padded to a multiple of this length, so that short lists share a program.
_LIST_LENGTH = 16


def checked_settings(
    *,
    temperature: float,
    top_k: int | None,
    top_p: float | None,
    repetition_penalty: float,
    suppress: Tokens,
    end: Tokens,
    seed: int | None,
) -> list[np.ndarray]:
    """The values of a `Sampler`'s inputs."""
    return [
        np.asarray(real(temperature, "generate: temperature", least=0)),
        np.asarray(np.inf if top_k is None else count(top_k, "generate: top_k"), "float64"),
        np.asarray(1.0 if top_p is None else positive(real(top_p, "generate: top_p", most=1), "generate: top_p")),
        np.asarray(positive(repetition_penalty, "generate: repetition_penalty")),
        _token_list(suppress, "generate: suppress"),
        _token_list(end, "generate: end"),
        noise.new_key(secrets.randbits(64) if seed is None else count(seed, "generate: seed", least=0)),
    ]


def _token_list(tokens: Tokens, what: str) -> np.ndarray:
    """The tokens, and then -1 as padding."""
    given = [] if tokens is None else [count(token, what, least=0) for token in np.ravel(tokens)]
    return np.array(given + [-1] * (_LIST_LENGTH - len(given) % _LIST_LENGTH), "int64")


class Sampler(NamedTuple):
    """The symbolic settings."""

    temperature: Tensor
    top_k: Tensor
    top_p: Tensor
    repetition_penalty: Tensor
    suppressed: Tensor
    ends: Tensor
    key: Tensor

    @classmethod
    def inputs(cls) -> "Sampler":
        numbers = [T.dscalar() for _ in range(4)]
        return cls._make([*numbers, T.lvector(), T.lvector(), T.tensor(dtype="uint64", shape=(2,))])

    def choose(self, logits: Tensor, text: Text, step: Tensor) -> Tensor:
        """A token for each row of `logits`, to follow `text`. `step` is the number of draws so far."""
        is_adjusted = T.neq(self.repetition_penalty, 1) | (self.suppressed[0] >= 0)
        logits = _only_if(is_adjusted, lambda given: self._adjusted(given, text), logits)
        logits = _only_if(self.temperature > 0, lambda given: self._drawn(given, step), logits)
        return T.argmax(logits, axis=1)

    def is_end(self, token: Tensor, vocabulary: Tensor) -> Tensor:
        """Whether each row's token finishes it."""
        return T.eq(token[:, None], _checked(self.ends, vocabulary, "generate: the end token")).any(axis=1)

    def _adjusted(self, logits: Tensor, text: Text) -> Tensor:
        """With the tokens of the text made less likely (Keskar et al., 2019), and the suppressed ones impossible."""
        rows, vocabulary = logits.shape
        # Padding marks a spare last column, and so does a token that the model reads and never writes.
        columns = T.switch(text.is_real(), T.minimum(text.tokens, vocabulary), vocabulary)
        is_repeat = T.zeros((rows, vocabulary + 1), "int8")[T.arange(rows)[:, None], columns].set(1)[:, :-1]
        penalty = self.repetition_penalty.astype(logits.dtype)
        logits = T.switch(is_repeat, T.switch(logits > 0, logits / penalty, logits * penalty), logits)

        suppressed = _checked(self.suppressed, vocabulary, "generate: the suppressed token")
        is_suppressed = T.zeros((vocabulary + 1,), "int8")[suppressed].set(1)[:-1]
        logits = T.switch(is_suppressed, T.constant(-np.inf, dtype=logits.dtype), logits)
        problem = "generate: suppress leaves no token that the model can write. Suppress fewer."
        return CheckAndRaise(ValueError, problem)(logits, ~T.isneginf(logits).all(axis=1).any())

    def _drawn(self, logits: Tensor, step: Tensor) -> Tensor:
        """Logits in which a token that is drawn at random is the highest."""
        temperature, top_k, top_p = (setting.astype(logits.dtype) for setting in self[:3])
        scores = (logits - logits.max(axis=1, keepdims=True)) / temperature
        scores = _highest(scores, T.ones_like(scores), top_k, top_k < scores.shape[1])
        scores = _highest(scores, T.special.softmax(scores, axis=1), top_p, top_p < 1)
        key = self.key + np.array([0, 1], "uint64") * step.astype("uint64")
        drawn = chosen_by(noise.uniform(key, scores.shape, scores.dtype), scores)
        return T.eq(T.arange(scores.shape[1]), drawn[:, None])


def _checked(tokens: Tensor, vocabulary: Tensor, what: str) -> Tensor:
    """A padded list of tokens, each of which must be in the vocabulary."""
    return T.switch(tokens < 0, tokens, check_indices(T.maximum(tokens, 0), vocabulary, what))


def _only_if(condition: Tensor, change: Callable[[Tensor], Tensor], value: Tensor) -> Tensor:
    """`change(value)` if the condition holds, and else `value`.

    It is a loop of one step or none, since a compiled `ifelse` computes both of its branches.
    """
    is_due, given = T.scalar(dtype="bool"), placeholder_for(value)
    return repeat(is_due, {is_due: (condition, T.constant(False)), given: (value, change(given))})[given]


def _highest(scores: Tensor, weights: Tensor, total: Tensor, is_wanted: Tensor) -> Tensor:
    """Keep the fewest highest scores of each row whose weights reach `total`, and those tied with them.

    The others become -inf. The lowest score to keep is found by bisection, so that nothing is sorted.
    """
    infinity = T.constant(np.inf, dtype=scores.dtype)
    lowest = T.switch(scores > -infinity, scores, infinity).min(axis=1)
    low, high = placeholder_for(lowest), placeholder_for(lowest)
    middle = low / 2 + high / 2
    is_above = scores >= T.switch(middle > low, middle, high)[:, None]
    is_enough = T.switch(is_above, weights, 0).sum(axis=1) >= total
    # Both bounds are always among the scores, so each step rules out at least one of those.
    raised = T.switch(is_enough, T.switch(is_above, scores, infinity).min(axis=1), low)
    lowered = T.switch(is_enough, high, T.switch(is_above, -infinity, scores).max(axis=1))
    found = repeat(is_wanted & T.any(low < high), {low: (lowest, raised), high: (scores.max(axis=1), lowered)})
    return T.switch(scores >= found[low][:, None], scores, -infinity)
