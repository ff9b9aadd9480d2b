"""The whole sampling loop of a model, as one graph."""

from typing import Any

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.engine import Runner, Shared, check_indices, repeat
from framework.generation.reading import Rereading, Text, build_without_mask, cached_reader
from framework.generation.sampling import Sampler
from framework.layers import Layer, Traced, core_of, describe, tensors
from framework.model import Arguments


class SamplingLoop:
    """Only the number of rows and the width of the text's buffer are compiled in."""

    def __init__(self, model: Layer, arguments: Arguments, *, wants_cache: bool, is_first: bool) -> None:
        self.traced = Traced(model)
        with self.traced.tracing(is_first=is_first):
            _, named = arguments.symbolic()
            prompts, sampler = Text(T.lmatrix(), T.lvector()), Sampler.inputs()
            steps, ends = T.lscalar(), T.lvector()

            text, step, is_open = Text(T.lmatrix("tokens"), T.lvector()), T.lscalar(), T.vector(dtype="bool")
            build_without_mask(model, named)
            cached = cached_reader(model, named, prompts.tokens.shape[1]) if wants_cache else None
            self.uses_cache = cached is not None
            reader = cached or Rereading(model, named, text)
            logits = reader.logits
            is_sound = T.all(~T.isnan(logits).any(axis=1) & ~T.isinf(logits.max(axis=1)) | ~is_open)
            problem = f"generate: the logits of {describe(model)} are not finite. Check its weights and its inputs."
            token = CheckAndRaise(ValueError, problem)(sampler.choose(logits, step), is_sound)
            is_end = T.eq(token[:, None], check_indices(ends, logits.shape[1], "generate: the end token")).any(axis=1)
            goes_on = is_open & ~is_end
            is_next = T.eq(T.arange(text.tokens.shape[1]), text.lengths[:, None]) & is_open[:, None]

            state = {
                step: (T.constant(0), step + 1),
                is_open: (T.ones_like(prompts.lengths), goes_on),
                text.tokens: (prompts.tokens, T.switch(is_next, token[:, None], text.tokens)),
                text.lengths: (prompts.lengths, text.lengths + is_open),
            }
            final = repeat((step < steps) & is_open.any(), state | reader.state(prompts, token, goes_on))

            others = [variable for variable in tensors(named) if not isinstance(variable, Shared)]
            self._inputs = [*prompts, steps, ends, *sampler, *others]
            outputs = [final[text.tokens], final[text.lengths]]
            narrow, shapes_seen = model.dtype == "float32", core_of(model).traces.shapes_seen
            self._runner = Runner(self._inputs, outputs, {}, narrow=narrow, shapes_seen=shapes_seen)

    def run(self, *values: Any) -> list[np.ndarray]:
        """The text and its lengths, from the prompts and theirs, the steps, the end tokens and the other inputs."""
        pairs = zip(values, self._inputs, strict=True)
        return self._runner([np.asarray(value, variable.dtype) for value, variable in pairs])
