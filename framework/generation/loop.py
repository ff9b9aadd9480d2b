"""The sampling loop of a model, as two programs: one reads the prompts, and one adds tokens from where it is told."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.engine import Runner, Shared, Tensor, repeat
from framework.generation.reading import Caching, Rereading, Text, build_without_mask, cached_reader
from framework.generation.sampling import Sampler
from framework.layers import Layer, Traced, core_of, describe, tensors
from framework.model import Arguments


class Progress(NamedTuple):
    """How far the writing has come, as tensors or as arrays."""

    tokens: Any  # (batch, width): the prompts and what follows them, padded at the end
    lengths: Any  # how many tokens each row has
    scores: Any  # (batch, width): the log-probability of each new token, and 0 elsewhere
    is_open: Any  # whether each row has yet to draw an end token
    step: Any  # the number of draws so far


class SamplingLoop:
    """Only the number of rows and the width of the text's buffer are compiled in."""

    def __init__(self, model: Layer, arguments: Arguments, *, wants_cache: bool, is_first: bool) -> None:
        self.traced = Traced(model)
        with self.traced.tracing(is_first=is_first):
            _, named = arguments.symbolic()
            self._others = [variable for variable in tensors(named) if not isinstance(variable, Shared)]
            given, current = _progress(), _progress()
            text = Text(given.tokens, given.lengths)
            sampler, stop = Sampler.inputs(), T.lscalar()

            build_without_mask(model, named)
            cached = cached_reader(model, named, given.tokens.shape[1]) if wants_cache else None
            self.uses_cache = cached is not None
            reader = cached or Rereading(model, named, Text(current.tokens, current.lengths))

            following, token = _after_a_step(model, reader, sampler, current)
            state = dict(zip(current, zip(given, following, strict=True), strict=True))
            cache = {part: part.type() for part in reader.cache_parts}
            state |= reader.state(text, given.is_open, cache, token, following.is_open)
            final = repeat((current.step < stop) & current.is_open.any(), state)

            def runner(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Runner:
                narrow, shapes_seen = model.dtype == "float32", core_of(model).traces.shapes_seen
                return Runner([*inputs, *self._others], outputs, {}, narrow=narrow, shapes_seen=shapes_seen)

            self._read = runner(text, cached.cache_after(text)) if cached and cache else None
            self._write = runner([*given, *cache.values(), stop, *sampler], [final[x] for x in (*current, *cache)])
            self._score_dtype = given.scores.dtype

    def run(
        self, tokens: np.ndarray, lengths: np.ndarray, settings: list[np.ndarray], others: list[Any], stops: list[int]
    ) -> Iterator[Progress]:
        """The progress after each number of steps in `stops`, until all rows have ended.

        Args:
            tokens: The prompts, padded to the width of the buffer.
            lengths: The prompts' lengths.
            settings: The values of a `Sampler`.
            others: The model's further inputs.
            stops: Rising numbers of steps.
        """
        others = [np.asarray(value, variable.dtype) for value, variable in zip(others, self._others, strict=True)]
        cache = self._read.in_place([tokens, lengths, *others]) if self._read else []
        scores, is_open = np.zeros(tokens.shape, self._score_dtype), np.ones(len(tokens), bool)
        progress = Progress(tokens, lengths, scores, is_open, np.array(0, "int64"))
        for stop in stops:
            results = self._write.in_place([*progress, *cache, np.array(stop, "int64"), *settings, *others])
            progress, cache = Progress(*results[: len(progress)]), results[len(progress) :]
            yield progress
            if not progress.is_open.any():
                return


def _progress() -> Progress:
    return Progress(T.lmatrix("tokens"), T.lvector(), T.matrix(), T.vector(dtype="bool"), T.lscalar())


def _after_a_step(
    model: Layer, reader: Caching | Rereading, sampler: Sampler, now: Progress
) -> tuple[Progress, Tensor]:
    """The progress once each open row has one more token, and those tokens."""
    logits = reader.logits
    highest = logits.max(axis=1)
    # Not finite if any logit is NaN, or if the highest is infinite.
    log_total = highest + T.log(T.exp(logits - highest[:, None]).sum(axis=1, acc_dtype=logits.dtype))
    problem = f"generate: the logits of {describe(model)} are not finite. Check its weights and its inputs."
    token = sampler.choose(logits, Text(now.tokens, now.lengths), now.step)
    token = CheckAndRaise(ValueError, problem)(token, T.all(T.isfinite(log_total) | ~now.is_open))
    score = logits[T.arange(logits.shape[0]), token] - log_total

    is_next = T.eq(T.arange(now.tokens.shape[1]), now.lengths[:, None]) & now.is_open[:, None]
    following = Progress(
        tokens=T.switch(is_next, token[:, None], now.tokens),
        lengths=now.lengths + now.is_open,
        scores=T.switch(is_next, score[:, None], now.scores),
        is_open=now.is_open & ~sampler.is_end(token, logits.shape[1]),
        step=now.step + 1,
    )
    return following, token
