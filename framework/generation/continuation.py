"""`generate`: checking what is asked, and finding the loop that does it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framework._support.arguments import count
from framework.engine import BUILDING
from framework.errors import BadIndexError
from framework.generation.loop import SamplingLoop
from framework.generation.prompts import Prompts
from framework.generation.sampling import checked_settings
from framework.layers import Layer, describe, kept_for, layers_in
from framework.model import Arguments

# The shortest buffers. With a cache, spare room costs little; without one, each step reads all of it.
_LEAST_WIDTH = {True: 128, False: 32}


def generate(
    model: Layer,
    tokens: Any,
    steps: int,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    end: int | Sequence[int] | None = None,
    seed: int | None = None,
    mask: Any = None,
    inputs: Mapping[str, Any] | None = None,
    cache: bool = True,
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
        end: A token, or several, after which a row is finished and only repeats it. The loop stops when all are.
        seed: Makes the draws repeatable. By default they differ from call to call.
        mask: For padded prompts: their shape, with 0 for padding, which may lie on either side.
        inputs: Further arguments of `forward` by name. An array has a row for each prompt.
        cache: Whether to use a `Cache` if the model can. If not, each step reads the whole text again.

    Returns:
        Each prompt followed by `steps` tokens, as an array; or as a list of arrays, if their lengths differ.

    >>> from framework import Sequential
    >>> from framework.layers import Embedding
    >>> counter = Sequential([Embedding(5, 5, W=np.roll(np.eye(5), 1, axis=1))])
    >>> generate(counter, [[3], [0]], 4, temperature=0).tolist()
    [[3, 4, 0, 1, 2], [0, 1, 2, 3, 4]]
    """
    if not isinstance(model, Layer):
        raise TypeError(f"generate takes a model first, as in generate(model, tokens, steps), not {model!r}.")
    prompts, steps = Prompts(tokens, mask), count(steps, "generate: steps", least=0)
    settings = checked_settings(temperature, top_k, top_p, seed)
    ends = [] if end is None else [count(token, "generate: end", least=0) for token in np.ravel(end)]
    arguments = Arguments(model.forward, (), dict(inputs or {}), model.dtype)
    if arguments.arrays and arguments.rows() != len(prompts.rows):
        raise ValueError(f"generate: there are {len(prompts.rows)} prompts, but inputs has {arguments.rows()} rows.")
    loop = _loop(model, arguments, bool(cache))
    width = _width(model, int(prompts.lengths.max()), steps, _LEAST_WIDTH[loop.uses_cache])
    try:
        text, lengths = loop.run(prompts.padded(width), prompts.lengths, steps, ends, *settings, *arguments.arrays)
    except BadIndexError as error:
        if not loop.uses_cache:
            error.add_note(f"The text is padded to {width} steps. If the model takes fewer, set its context_length.")
        raise
    return prompts.continued(text, lengths, steps)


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
