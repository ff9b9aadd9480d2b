"""Multi-head attention."""

import math

import numpy as np
import pytensor.tensor as T
from pytensor.tensor.special import softmax

from framework._support.arguments import count, fraction
from framework.engine.ops.recurrent.recurrence import where_real
from framework.engine.types import Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.dense import Dense
from framework.layers.inputs import real_steps, require_shape
from framework.layers.noise import Dropout


class MultiHeadAttention(Layer):
    """softmax(Q Kᵀ / √head_size) V in each head, joined and projected to the width of `x` (Vaswani et al., 2017).

    Args:
        heads: The number of heads.
        head_size: The width of each head. By default it is the width of `x` over `heads`.
        causal: Whether to hide later keys from each query. The last query is aligned with the last key.
        dropout: The probability that training drops an attention weight.
        bias: Whether the projections `query`, `value` and `output` have biases.

    >>> MultiHeadAttention(4, causal=True)(T.tensor3(shape=(None, 10, 32))).type.shape
    (None, 10, 32)
    """

    def __init__(
        self, heads: int, head_size: int | None = None, *, causal: bool = False, dropout: float = 0.0, bias: bool = True
    ) -> None:
        self.heads = count(heads, "MultiHeadAttention: heads")
        self.head_size = None if head_size is None else count(head_size, "MultiHeadAttention: head_size")
        self.dropout = Dropout(dropout) if fraction(dropout, "MultiHeadAttention: dropout") else None
        self.causal, self.bias = causal, bias

    def build(self, x: Tensor) -> None:
        """Make the dense layers `query`, `key`, `value` and `output`.

        Args:
            x: The first input, whose last size is the output's width.
        """
        width = self._width(x, "x")
        if self.head_size is None and width % self.heads:
            raise ValueError(
                f"{describe(self)} cannot divide {width} features among {self.heads} heads. "
                "Change the number of heads, or give head_size."
            )
        inner = width if self.head_size is None else self.heads * self.head_size
        self.query = Dense(inner, bias=self.bias)
        self.key = Dense(inner, bias=False)  # a bias would add the same to each score of a query, and change nothing
        self.value = Dense(inner, bias=self.bias)
        self.output = Dense(width, bias=self.bias)

    def _width(self, x: Tensor, name: str) -> int:
        fits = x.ndim == 3 and x.type.shape[-1] is not None
        needed = f"{name} as (batch, time, features) with a known number of features"
        require_shape(self, x, fits, needed, "For one query a row, write x[:, None].")
        return x.type.shape[-1]

    def forward(
        self, x: Tensor, mask: Tensor | None = None, *, memory: Tensor | None = None, return_weights: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Let each step of `x` attend to `x` itself, or to `memory`.

        Args:
            x: (batch, time, features), which gives the queries.
            mask: (batch, time), with 1 for the real steps of the sequence that gives the keys.
            memory: (batch, time, features), which gives the keys and the values. By default `x` gives them.
            return_weights: Whether to return the attention weights too.

        Returns:
            The output, in the shape of `x`. With `return_weights`, the pair (output, weights), with the weights as
            (batch, heads, queries, keys), before dropout.
        """
        source = x if memory is None else T.as_tensor(memory)
        self._width(x, "x")
        self._width(source, "memory")
        real = None if mask is None else real_steps(self, mask, source)
        if real is not None:  # a weight of 0 would not hide a NaN in the padding
            source = where_real(real, source, 0)
        queries = self._by_head(self.query(source if memory is None else x))
        keys, values = self._by_head(self.key(source)), self._by_head(self.value(source))

        scale = np.asarray(1 / math.sqrt(self.query.units // self.heads), queries.dtype)
        weights = self._weights((queries * scale) @ keys.mT, real)
        mixed = (weights if self.dropout is None else self.dropout(weights)) @ values
        joined = mixed.swapaxes(1, 2).reshape((x.shape[0], x.shape[1], self.query.units))
        output = self.output(T.specify_shape(joined, (*x.type.shape[:2], self.query.units)))
        if real is not None and memory is None:
            output = where_real(real, output, 0)
        return (output, weights) if return_weights else output

    def _by_head(self, x: Tensor) -> Tensor:
        sizes = (self.heads, self.query.units // self.heads)
        return T.specify_shape(x.reshape((x.shape[0], x.shape[1], *sizes)), (*x.type.shape[:2], *sizes)).swapaxes(1, 2)

    def _weights(self, scores: Tensor, real: Tensor | None) -> Tensor:
        visible = None if real is None else real[:, None, None, :]
        if self.causal:
            queries, keys = scores.shape[2], scores.shape[3]
            past = T.arange(keys) <= (T.arange(queries) + keys - queries)[:, None]
            visible = past if visible is None else visible & past
        if visible is None:
            return softmax(scores, axis=-1)
        # Finite, so that a query with nothing to see gets weights of 0 and not NaN.
        hidden = np.finfo(scores.dtype).min / 2
        weights = softmax(T.switch(visible, scores, T.constant(hidden, dtype=scores.dtype)), axis=-1)
        return weights * visible.any(axis=-1, keepdims=True)
