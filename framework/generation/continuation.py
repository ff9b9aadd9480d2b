"""`generate`: checking what is asked, and finding the loop that does it."""

from collections.abc import Iterator, Mapping
from typing import Any

from framework._support.arguments import count
from framework.engine import BUILDING
from framework.errors import BadIndexError
from framework.generation.loop import Progress, SamplingLoop
from framework.generation.prompts import Prompts
from framework.generation.sampling import Tokens, checked_settings
from framework.layers import Layer, describe, kept_for, layers_in
from framework.model import Arguments

# The shortest buffers. With a cache, spare room costs little; without one, each step reads all of it.
_LEAST_WIDTH = {True: 128, False: 32}
# A stream takes this many steps at a time after its first, since each call of the loop copies the cache.
_STREAMED_STEPS = 4


def generate(
    model: Layer,
    tokens: Any,
    steps: int,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    repetition_penalty: float = 1.0,
    suppress: Tokens = None,
    end: Tokens = None,
    seed: int | None = None,
    mask: Any = None,
    inputs: Mapping[str, Any] | None = None,
    cache: bool = True,
    scores: bool = False,
    stream: bool = False,
) -> Any:
    """Continue prompts with a language model, a token at a time, in one compiled loop.

    Args:
        model: Its `forward` maps (batch, time) tokens to the logits of each next token. If it or a layer in it has a
            `context_length`, a longer text is an error.
        tokens: One prompt, or a batch of them as an array or as a list of lists, whose lengths may differ.
        steps: How many tokens to add to each.
        temperature: The logits are divided by it. 0 takes the likeliest token.
        top_k: Draw only among this many of the likeliest tokens.
        top_p: Then draw only among the fewest likeliest tokens whose probabilities add up to this.
        repetition_penalty: Above 1, it makes the tokens of the text so far less likely, the prompt's too. It divides
            their positive logits and multiplies their negative ones, before the temperature.
        suppress: A token, or several, never to write.
        end: A token, or several, after which a row is finished and only repeats it. The loop stops when all are.
        seed: Makes the draws repeatable. By default they differ from call to call.
        mask: For padded prompts: their shape, with 0 for padding, which may lie on either side.
        inputs: Further arguments of `forward` by name, such as a decoder's source. An array has a row for each prompt.
            What depends on them alone is computed once.
        cache: Whether to use a `Cache` if the model can. If not, each step reads the whole text again.
        scores: Whether to return the log-probability of each new token too. It is the model's own, whatever the other
            settings are, and 0 after a row's end.
        stream: Whether to return an iterator, which gives the new tokens as they are written: one, then four at a time.

    Returns:
        Each prompt followed by `steps` tokens, as an array; or as a list of arrays, if their lengths differ. With
        `scores`, a pair of that and the scores, as (batch, steps). A stream gives the token of each step, or an array
        of them for a batch, until all rows have ended; with `scores`, each comes in a pair with its score.

    >>> import numpy as np
    >>> from framework import Sequential
    >>> from framework.layers import Embedding
    >>> counter = Sequential([Embedding(5, 5, W=np.roll(np.eye(5), 1, axis=1))])
    >>> generate(counter, [[3], [0]], 4, temperature=0).tolist()
    [[3, 4, 0, 1, 2], [0, 1, 2, 3, 4]]
    >>> list(generate(counter, [1], 10, temperature=0, end=[0, 4], stream=True))
    [2, 3, 4]
    """
    if not isinstance(model, Layer):
        raise TypeError(f"generate takes a model first, as in generate(model, tokens, steps), not {model!r}.")
    prompts, steps = Prompts(tokens, mask), count(steps, "generate: steps", least=0)
    settings = checked_settings(
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        repetition_penalty=repetition_penalty,
        suppress=suppress,
        end=end,
        seed=seed,
    )
    arguments = Arguments(model.forward, (), dict(inputs or {}), model.dtype)
    if arguments.arrays and arguments.rows() != len(prompts.rows):
        raise ValueError(f"generate: there are {len(prompts.rows)} prompts, but inputs has {arguments.rows()} rows.")
    loop = _loop(model, arguments, bool(cache))
    width = _width(model, int(prompts.lengths.max()), steps, _LEAST_WIDTH[loop.uses_cache])
    stops = [*range(1, steps, _STREAMED_STEPS), steps] if stream else [steps]
    stages = loop.run(prompts.padded(width), prompts.lengths, settings, arguments.arrays, stops)
    if not loop.uses_cache:
        stages = _noting_padding(stages, width)
    if stream:
        return _streamed(prompts, stages, with_scores=scores)
    (progress,) = stages
    texts = prompts.continued(progress, steps)
    return (texts, prompts.scores(progress, steps)) if scores else texts


def _streamed(prompts: Prompts, stages: Iterator[Progress], *, with_scores: bool) -> Iterator[Any]:
    done = 0
    for progress in stages:
        for token, score in prompts.each_step(progress, range(done, progress.step)):
            yield (token, score) if with_scores else token
        done = int(progress.step)


def _noting_padding(stages: Iterator[Progress], width: int) -> Iterator[Progress]:
    try:
        yield from stages
    except BadIndexError as error:
        error.add_note(f"The text is padded to {width} steps. If the model takes fewer, set its context_length.")
        raise


def _width(model: Layer, longest: int, steps: int, least: int) -> int:
    """The length of the text's buffer: a power of two, so that there are few programs, or the model's context."""
    width = max(least, 1 << (longest + steps - 1).bit_length())
    for layer in layers_in(model).values():
        if getattr(layer, "context_length", None) is None:
            continue
        context = count(layer.context_length, f"{describe(layer)}: context_length")
        if longest + steps > context:
            raise ValueError(
                f"generate: a prompt of {longest} tokens and {steps} steps go past the context of {describe(layer)}, "
                f"which is {context} tokens. Ask for fewer steps, or give only the end of the prompt."
            )
        width = min(width, context)
    return width


def _loop(model: Layer, arguments: Arguments, wants_cache: bool) -> SamplingLoop:
    loops, key = kept_for(model, SamplingLoop), (wants_cache, arguments.signature)
    with BUILDING:
        earlier = loops.get(key)
        if earlier is None or not earlier.traced.is_current():
            loops[key] = SamplingLoop(model, arguments, wants_cache=wants_cache, is_first=earlier is None)
        return loops[key]
