"""Learned vectors for the places of the steps in a sequence."""

from types import SimpleNamespace

import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import count
from framework.engine import Tensor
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
        real = T.ones(x.shape[:2], "int64") if mask is None else real_steps(self, mask, x).astype("int64")
        counts = T.cumsum(real, axis=1)
        if cache is not None:
            (earlier,) = cache.read(self, [T.zeros(x.shape[:1], "int64")])
            counts += earlier[:, None]
            cache.write(self, [counts[:, -1]])
        return with_finite_padding(x, mask) + self.W[T.maximum(self._within_context(counts) - 1, 0)]

    def _within_context(self, counts: Tensor) -> Tensor:
        problem = (
            f"{describe(self)} has a context of {self.context_length} steps, and a sequence is longer than that. "
            "Shorten it, or cut it into windows."
        )
        return CheckAndRaise(ValueError, problem)(counts, T.all(counts <= self.context_length))
