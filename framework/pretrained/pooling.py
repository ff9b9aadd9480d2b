"""One vector for a text, from those of its tokens."""

from typing import Literal, TypeAlias

import numpy as np
import pytensor.tensor as T

from framework.layers import Layer
from framework.typing import Tensor

# As sentence-transformers names them, and in the order in which it joins several.
Pooling: TypeAlias = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


class TextPool(Layer):
    """What a head reads of a text. Any token equal to `skip` counts as padding."""

    def __init__(self, mode: Pooling, *, skip: int | None = None) -> None:
        self.mode = mode
        self.skip = skip

    def forward(self, x: Tensor, mask: Tensor | None, tokens: Tensor) -> Tensor:
        if self.skip is not None:
            mask = T.neq(tokens, self.skip) if mask is None else T.neq(tokens, self.skip) & T.neq(mask, 0)
        return pooled(x, mask, self.mode)


def pooled(x: Tensor, mask: Tensor | None, mode: Pooling) -> Tensor:
    """(batch, features) from the real steps of (batch, time, features), wherever the padding lies."""
    # `T.ones(x.shape[:2])` would infer shapes through the whole model, which for six blocks takes minutes.
    real = T.ones_like(x[:, :, 0]) if mask is None else T.neq(mask, 0).astype(x.dtype)
    if mode == "max":
        return T.switch(real[..., None], x, np.finfo(x.dtype).min).max(axis=1)
    places = T.cumsum(real, axis=1)
    length = real.sum(axis=1, keepdims=True)
    shares = {"cls": T.eq(places, 1), "lasttoken": T.eq(places, length), "weightedmean": places}
    weights = real * shares.get(mode, 1)
    total = T.maximum(weights.sum(axis=1, keepdims=True), 1)
    return (x * weights[..., None]).sum(axis=1) / (T.sqrt(total) if mode == "mean_sqrt_len_tokens" else total)
