"""Choosing the next token from its logits. The settings are inputs of the graph, so all of them share one program."""

import secrets
from typing import NamedTuple

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count, positive, real
from framework.engine import Tensor, noise, placeholder_for, repeat
from framework.layers import chosen_by


def checked_settings(temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> list[np.ndarray]:
    """The values of a `Sampler`'s inputs."""
    return [
        np.asarray(real(temperature, "generate: temperature", least=0)),
        np.asarray(np.inf if top_k is None else count(top_k, "generate: top_k"), "float64"),
        np.asarray(1.0 if top_p is None else positive(real(top_p, "generate: top_p", most=1), "generate: top_p")),
        noise.new_key(secrets.randbits(64) if seed is None else count(seed, "generate: seed", least=0)),
    ]


class Sampler(NamedTuple):
    """The symbolic settings."""

    temperature: Tensor
    top_k: Tensor
    top_p: Tensor
    key: Tensor

    @classmethod
    def inputs(cls) -> "Sampler":
        return cls(T.dscalar(), T.dscalar(), T.dscalar(), T.tensor(dtype="uint64", shape=(2,)))

    def choose(self, logits: Tensor, step: Tensor) -> Tensor:
        """A token for each row of `logits`. `step` is the number of draws so far."""
        temperature, top_k, top_p = (setting.astype(logits.dtype) for setting in self[:3])
        is_random = temperature > 0
        scores = (logits - logits.max(axis=1, keepdims=True)) / T.switch(is_random, temperature, 1)
        scores = _highest(scores, T.ones_like(scores), top_k, is_random & (top_k < scores.shape[1]))
        scores = _highest(scores, T.special.softmax(scores, axis=1), top_p, is_random & (top_p < 1))
        key = self.key + np.array([0, 1], "uint64") * step.astype("uint64")
        drawn = chosen_by(noise.uniform(key, scores.shape, scores.dtype), scores)
        return T.switch(is_random, drawn, T.argmax(logits, axis=1))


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
