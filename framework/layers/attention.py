"""Multi-head attention."""

import math
import operator
from collections.abc import Sequence
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import count, fraction, positive
from framework.engine import Tensor, Zeros, attend, broadcast_to, built_once, check_indices, where_real, write_at
from framework.layers.cache import Cache, CannotCacheError, real_in
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.dense import GLOROT, Dense, Init
from framework.layers.inputs import real_steps, require_shape, sizes_agree
from framework.layers.noise import Dropout
from framework.layers.positions import RotaryPositions

_PROJECTIONS = ("query", "key", "value", "output")


class MultiHeadAttention(Layer):
    """softmax(Q Kᵀ / √head_size) V in each head, joined and projected to the width of `x` (Vaswani et al., 2017).

    Args:
        heads: The number of heads.
        head_size: The width of each head. By default it is the width of `x` over `heads`.
        causal: Whether to hide later keys from each query. The last query is aligned with the last real key.
        dropout: The probability that training drops an attention weight.
        bias: Whether the projections `query`, `key`, `value` and `output` have biases, or the names of those that do.
            The keys have one only under `rotary` or `key_norm`: otherwise it would change nothing.
        scale: The factor on Q Kᵀ, in place of 1 / √head_size.
        key_heads: Fewer heads for the keys and values, each of which serves a group of neighbouring heads of the
            queries (Ainslie et al., 2023). A cache is smaller in proportion.
        rotary: A `RotaryPositions`, which turns each head's queries and keys by their places.
        query_norm: A layer, such as `RMSNorm()`, for each head's queries before they are turned.
        key_norm: One for each head's keys.
        W: The initial weights of the four projections: a number or an initializer.

    >>> MultiHeadAttention(4, causal=True)(T.tensor3(shape=(None, 10, 32))).type.shape
    (None, 10, 32)
    """

    scale: float | None = None
    key_heads: int | None = None
    rotary: RotaryPositions | None = None
    query_norm: Layer | None = None
    key_norm: Layer | None = None
    _initial = SimpleNamespace(W=GLOROT)

    def __init__(
        self,
        heads: int,
        head_size: int | None = None,
        *,
        causal: bool = False,
        dropout: float = 0.0,
        bias: bool | Sequence[str] = True,
        scale: float | None = None,
        key_heads: int | None = None,
        rotary: RotaryPositions | None = None,
        query_norm: Layer | None = None,
        key_norm: Layer | None = None,
        W: Init = GLOROT,
    ) -> None:
        self.heads = count(heads, "MultiHeadAttention: heads")
        self.head_size = None if head_size is None else count(head_size, "MultiHeadAttention: head_size")
        self.dropout = Dropout(dropout) if fraction(dropout, "MultiHeadAttention: dropout") else None
        self.causal, self.bias = causal, bias
        self._initial = SimpleNamespace(W=W)
        if scale is not None:
            self.scale = positive(scale, "MultiHeadAttention: scale")
        if isinstance(bias, Sequence) and not set(bias) <= set(_PROJECTIONS):
            raise ValueError(f"MultiHeadAttention: bias is True, False or a list of {_PROJECTIONS}, not {bias!r}.")
        if key_heads is not None:
            self.key_heads = count(key_heads, "MultiHeadAttention: key_heads")
            if self.heads % self.key_heads:
                raise ValueError(
                    f"MultiHeadAttention: key_heads must divide the {heads} heads, as {key_heads} does not."
                )
        for name, layer in {"rotary": rotary, "query_norm": query_norm, "key_norm": key_norm}.items():
            if not isinstance(layer, Layer | None):
                raise TypeError(f"MultiHeadAttention: {name} takes a layer, not {layer!r}.")
            if layer is not None:
                setattr(self, name, layer)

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
        W = self._initial.W
        biased = set(self.bias if isinstance(self.bias, Sequence) else _PROJECTIONS if self.bias else ())
        if self.rotary is None and self.key_norm is None:
            biased.discard("key")  # it would add the same to each score of a query
        self.query = Dense(inner, bias="query" in biased, W=W)
        self.key = Dense(inner // self._group, bias="key" in biased, W=W)
        self.value = Dense(inner // self._group, bias="value" in biased, W=W)
        self.output = Dense(width, bias="output" in biased, W=W)

    @property
    def _group(self) -> int:
        """How many heads of the queries share a head of the keys."""
        return self.heads // (self.key_heads or self.heads)

    @property
    def _head_size(self) -> int:
        return self.query.units // self.heads

    def _width(self, x: Tensor, name: str) -> int:
        fits = x.ndim == 3 and x.type.shape[-1] is not None
        needed = f"{name} as (batch, time, features) with a known number of features"
        require_shape(self, x, fits, needed, "For one query a row, write x[:, None].")
        return x.type.shape[-1]

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        memory: Tensor | None = None,
        return_weights: bool = False,
        pairs: Tensor | None = None,
        cache: Cache | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Let each step of `x` attend to `x` itself, or to `memory`.

        Args:
            x: (batch, time, features), which gives the queries.
            mask: (batch, time), with 1 for the real steps of the sequence that gives the keys.
            memory: (batch, time, features), which gives the keys and the values. By default `x` gives them.
            return_weights: Whether to return the attention weights too.
            pairs: 1 where a query may see a key and 0 where not, as (queries, keys), (batch, queries, keys) or
                (batch, heads, queries, keys). What `mask` and `causal` hide stays hidden.
            cache: Holds the keys and values of the earlier pieces, to which causal self-attention adds those of `x`.
                There are then `cache.length` keys.

        Returns:
            The output, in the shape of `x`. With `return_weights`, the pair (output, weights), with the weights as
            (batch, heads, queries, keys), before dropout.
        """
        source = x if memory is None else T.as_tensor(memory)
        self._width(x, "x")
        self._width(source, "memory")
        mask = real_in(mask, cache) if memory is None else mask
        real = None if mask is None else real_steps(self, mask, source)
        if real is not None:  # a weight of 0 would not hide a NaN in the padding
            source = where_real(real, source, 0)
        queries = self._by_head(self.query(source if memory is None else x), self.query_norm)
        keys = self._by_head(self.key(source), self.key_norm)
        values = self._by_head(self.value(source))
        if self.rotary is not None:
            if memory is not None and memory is not x:
                raise ValueError(f"{describe(self)} has rotary positions, which a memory does not share with x.")
            queries, keys = self.rotary((queries, keys), mask, cache=cache)
        queries, keys, values = (part.swapaxes(1, 2) for part in (queries, keys, values))
        real_keys, first_query = real, None
        if cache is not None and memory is None:
            keys, values, real_keys, first_query = self._remembered(cache, keys, values, real, mask)
        elif cache is not None:
            self._note_memory(cache)
        elif self.causal and real is not None and memory is not None and memory is not x:
            first_query = self._place_in_memory(x, real)

        scale = np.asarray(self.scale or 1 / math.sqrt(self._head_size), queries.dtype)
        visible = self._visible(queries, keys, real_keys, pairs, first_query)
        mixed, weights = attend(self._grouped(queries * scale), keys, values, visible, self.dropout)
        output = self.output(_with_last_sizes(self._ungrouped(mixed, queries).swapaxes(1, 2), x, self.query.units))
        if real is not None and memory is None:
            output = where_real(real, output, 0)
        return (output, self._ungrouped(weights, queries)) if return_weights else output

    def _by_head(self, x: Tensor, norm: Layer | None = None) -> Tensor:
        """(batch, time, heads, head_size)."""
        x = _with_last_sizes(x, x, x.type.shape[-1] // self._head_size, self._head_size)
        return x if norm is None else norm(x)

    def _grouped(self, x: Tensor) -> Tensor:
        """(batch, heads, time, size) as (batch, key_heads, group · time, size), so that no key need be copied."""
        if self._group == 1:
            return x
        grouped = x.reshape((x.shape[0], self.key_heads, self._group * x.shape[2], x.shape[3]))
        return T.specify_shape(grouped, (x.type.shape[0], self.key_heads, None, x.type.shape[3]))

    def _ungrouped(self, x: Tensor, queries: Tensor) -> Tensor:
        if self._group == 1:
            return x
        apart = x.reshape((queries.shape[0], self.heads, queries.shape[2], x.shape[3]))
        return T.specify_shape(apart, (*queries.type.shape[:3], x.type.shape[3]))

    def _remembered(
        self, cache: Cache, keys: Tensor, values: Tensor, real: Tensor | None, mask: Tensor | None
    ) -> tuple[Tensor, ...]:
        """The keys, values and mask of all steps so far, in buffers of the cache's length; and where this piece is."""
        if not self.causal:
            raise CannotCacheError(
                f"{describe(self)} is not causal, so each new step changes the earlier ones, and it can use no cache. "
                "Make it with causal=True."
            )
        # Sized by the mask, the first buffers need none of the layers before this one to be traced.
        rows, steps = (keys if mask is None else T.as_tensor(mask)).shape[0], keys.shape[2]
        empty = Zeros(keys.dtype)(rows, self.heads // self._group, cache.length, self._head_size)
        initial = [empty, empty, Zeros("bool")(rows, cache.length), T.zeros((), "int64")]
        all_keys, all_values, all_real, first = cache.read(self, initial)
        problem = f"{describe(self)} has read more steps than its cache holds. Give the Cache a greater length."
        start = CheckAndRaise(ValueError, problem)(first, first + steps <= cache.length)
        state = (
            write_at(all_keys, keys, start, axis=2),
            write_at(all_values, values, start, axis=2),
            write_at(all_real, ~Zeros("bool")(rows, steps) if real is None else real, start, axis=1),
        )
        cache.write(self, [*state, first + steps])
        return (*state, first)

    def _place_in_memory(self, x: Tensor, real: Tensor) -> Tensor:
        """The key that each row's first query is aligned with, so that its last query meets the last real key."""
        queries, keys = x.shape[1], real.shape[1]
        ends = T.switch(real, T.arange(1, keys + 1), 0).max(axis=1)
        problem = (
            f"{describe(self)} is causal, and its memory is as long as its queries and padded at the end. The queries "
            "may be padded alike or not at all, which would align them differently. Give pairs= in place of causal."
        )
        ends = CheckAndRaise(ValueError, problem)(ends, T.neq(queries, keys) | T.all(T.eq(ends, keys) | T.eq(ends, 0)))
        return (ends - queries)[:, None, None]

    def _note_memory(self, cache: Cache) -> None:
        """Each piece sees all of a memory, so there is nothing to keep."""
        if self.causal:
            raise CannotCacheError(
                f"{describe(self)} is causal and has a memory, which a cache cannot align with a piece."
            )
        cache.write(self, cache.read(self, []))

    def _visible(
        self, queries: Tensor, keys: Tensor, real: Tensor | None, pairs: Tensor | None, first_query: Tensor | None
    ) -> Tensor | None:
        """Which keys each of the `_grouped` queries sees, or None for all of them."""
        conditions = [] if real is None else [real[:, None, None, :]]
        if self.causal:
            steps = T.arange(queries.shape[2])
            if self._group > 1:
                steps = broadcast_to(steps[None], (self._group, queries.shape[2])).flatten()
            places = steps + (keys.shape[2] - queries.shape[2] if first_query is None else first_query)
            conditions.append(T.arange(keys.shape[2]) <= places[..., None])
        if pairs is not None:
            pairs = self._checked_pairs(T.as_tensor(pairs), queries, keys)
            if self._group > 1:
                shape = (queries.shape[0], self.heads, queries.shape[2], keys.shape[2])
                pairs = self._grouped(broadcast_to(T.atleast_Nd(pairs, n=4), shape))
            conditions.append(pairs)
        return reduce(operator.and_, conditions) if conditions else None

    def _checked_pairs(self, pairs: Tensor, queries: Tensor, keys: Tensor) -> Tensor:
        scores = (*queries.type.shape[:3], keys.type.shape[2])
        needed = "pairs as (queries, keys), (batch, queries, keys) or (batch, heads, queries, keys)"
        fits = 2 <= pairs.ndim <= 4 and sizes_agree(pairs.type.shape[-2:], scores[-2:])
        require_shape(self, pairs, fits, needed, f"Its scores have the shape {scores}.")
        if pairs.dtype != "bool":  # a mask that is meant to be added, of 0 and -inf, would have the opposite effect
            pairs = T.neq(check_indices(pairs, 2, f"{describe(self)}: the entry of pairs"), 0)
        pairs = T.specify_shape(pairs, (*[None] * (pairs.ndim - 2), queries.shape[2], keys.shape[2]))
        return pairs[:, None] if pairs.ndim == 3 else pairs


@built_once
def _with_last_sizes(y: Tensor, x: Tensor, *sizes: int) -> Tensor:
    """`y` as (batch, time, *sizes), with the rows and the steps of `x`."""
    return T.specify_shape(y.reshape((x.shape[0], x.shape[1], *sizes)), (*x.type.shape[:2], *sizes))
