"""The places of the steps in a sequence, as learned vectors or as rotations."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import count, positive
from framework.engine import Tensor, broadcast_to
from framework.initializers import normal
from framework.layers.cache import Cache, real_in
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.dense import Init
from framework.layers.inputs import floating, real_steps, require_shape, with_finite_padding

_NORMAL = normal(std=0.02)


class PositionEmbedding(Layer):
    """Adds row i of `W`, which has the shape (context_length, features), to the i-th real step of each sequence.

    Args:
        context_length: The most steps that a sequence may have. More are an error.
        W: The initial table: a number, an array, an initializer, an existing variable or `tied(...)`.

    >>> PositionEmbedding(128)(T.tensor3(shape=(None, 10, 32))).type.shape
    (None, 10, 32)
    """

    causal = True

    def __init__(self, context_length: int, *, W: Init = _NORMAL) -> None:
        self.context_length = count(context_length, "PositionEmbedding: context_length")
        self._initial = SimpleNamespace(W=W)

    def build(self, x: Tensor) -> None:
        """Make `W`.

        Args:
            x: The first input, whose last size is the width of `W`.
        """
        require_shape(self, x, x.ndim == 3, "(batch, time, features)", "Put an Embedding before it.")
        self.W = self.add_param((self.context_length, x.type.shape[-1]), self._initial.W, stacked=1)

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """`x` with the vector of each step's place added.

        Args:
            x: (batch, time, features).
            mask: (batch, time), with 0 for padding, which takes up no place wherever it lies.
            cache: Counts the steps of the earlier pieces.
        """
        x, mask = floating(x, self.dtype), real_in(mask, cache)
        if mask is None and cache is None:
            return x + self.W[T.arange(self._within_context(x.shape[1]))]
        counts = _real_steps_so_far(self, x, mask, cache)
        return with_finite_padding(x, mask) + self.W[T.maximum(self._within_context(counts) - 1, 0)]

    def _within_context(self, counts: Tensor) -> Tensor:
        problem = (
            f"{describe(self)} has a context of {self.context_length} steps, and a sequence is longer than that. "
            "Shorten it, or cut it into windows."
        )
        return CheckAndRaise(ValueError, problem)(counts, T.all(counts <= self.context_length))


class RotaryPositions(Layer):
    """Turns pairs of features by angles in proportion to the step's place (Su et al., 2021). It has no params.

    Of 2n features, i and i + n are turned by place / base^(i / n) radians. The product of two turned vectors then
    depends only on how far apart they are. Give one to `MultiHeadAttention` as `rotary`.

    Args:
        base: The greater it is, the more slowly the last pairs turn.
        slowing: What the angles are divided by, to stretch a context: one number, or one for each pair.
        gain: A factor on the output.

    >>> x = T.constant([[[1.0, 0.0], [1.0, 0.0]]])
    >>> RotaryPositions()(x).eval(mode="FAST_COMPILE").round(2).tolist()
    [[[1.0, 0.0], [0.54, 0.84]]]
    """

    causal = True

    def __init__(self, base: float = 10_000.0, *, slowing: float | Sequence[float] = 1.0, gain: float = 1.0) -> None:
        self.base = positive(base, "RotaryPositions: base")
        self.slowing = tuple(positive(factor, "RotaryPositions: slowing") for factor in np.ravel(slowing).tolist())
        self.gain = positive(gain, "RotaryPositions: gain")

    def forward(
        self, x: Tensor | tuple[Tensor, ...], mask: Tensor | None = None, *, cache: Cache | None = None
    ) -> Tensor | tuple[Tensor, ...]:
        """`x`, turned.

        Args:
            x: (batch, time, ..., features), or a tuple of those with the same steps and features.
            mask: (batch, time), with 0 for padding, which takes up no place wherever it lies.
            cache: Counts the steps of the earlier pieces.
        """
        parts = [floating(part, self.dtype) for part in (x if isinstance(x, tuple) else [x])]
        first = parts[0]
        features = first.type.shape[-1]
        fits = first.ndim >= 3 and features is not None and features % 2 == 0
        require_shape(self, first, fits, "(batch, time, ..., features)", "The features must be known, and even.")
        pairs = features // 2
        if len(self.slowing) not in (1, pairs):
            raise ValueError(f"{describe(self)} turns {pairs} pairs, but slowing has {len(self.slowing)} numbers.")
        rates = self.base ** -(np.arange(pairs) / pairs) / self.slowing

        mask = real_in(mask, cache)
        if mask is None and cache is None:
            places = T.arange(first.shape[1])[None]
        else:
            places = _real_steps_so_far(self, first, mask, cache) - 1
        angles = places.astype(first.dtype)[..., None] * rates.astype(first.dtype)
        gain = np.asarray(self.gain, first.dtype)
        cos, sin = gain * T.cos(angles), gain * T.sin(angles)
        if isinstance(x, tuple):
            return tuple(_turned(part, cos, sin, pairs) for part in parts)
        return _turned(with_finite_padding(first, mask), cos, sin, pairs)


def _turned(x: Tensor, cos: Tensor, sin: Tensor, pairs: int) -> Tensor:
    between = tuple(range(2, x.ndim - 1))  # such as the axis of the heads
    cos, sin = T.expand_dims(cos, between), T.expand_dims(sin, between)
    first, second = x[..., :pairs], x[..., pairs:]
    turned = T.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return T.specify_shape(turned, x.type.shape)


def _real_steps_so_far(layer: Layer, x: Tensor, mask: Tensor | None, cache: Cache | None) -> Tensor:
    """(batch, time): the real steps up to and including each, with those of the earlier pieces."""
    if mask is None:
        counts = broadcast_to(1 + T.arange(x.shape[1])[None], (x.shape[0], x.shape[1]))
    else:
        counts = T.cumsum(real_steps(layer, mask, x).astype("int64"), axis=1)
    if cache is not None:
        # Sized by the mask, the first count needs none of the layers before this one to be traced.
        rows = (x if mask is None else T.as_tensor(mask)).shape[0]
        (earlier,) = cache.read(layer, [broadcast_to(T.constant(np.zeros(1, "int64")), (rows,))])
        counts += earlier[:, None]
        cache.write(layer, [counts[:, -1]])
    return counts
