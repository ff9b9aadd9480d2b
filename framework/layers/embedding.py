"""The table that turns token numbers into vectors."""

from types import SimpleNamespace
from typing import Any

from framework._support.arguments import count
from framework.engine import Tensor, check_indices, where_real
from framework.initializers import normal
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.dense import Init
from framework.layers.inputs import real_steps
from framework.layers.quantized import Quantized, Widened

_NORMAL = normal(std=0.1)


class Embedding(Layer):
    """A learned table that turns each token number i into row i of `W`, which has the shape (vocabulary, size).

    Args:
        vocabulary: The number of different tokens. A token outside 0 .. vocabulary - 1 is an error.
        size: The length of each token's vector.
        W: The initial table: a number, an array, an initializer, an existing variable or `tied(...)`.

    >>> import pytensor.tensor as T
    >>> Embedding(100, 16)(T.imatrix()).type.shape
    (None, None, 16)
    """

    step_by_step = True

    quantized: Quantized | None = None
    """What `quantize` has put in the place of `W`, if anything."""

    W: Any = Widened(output_axis=0)

    def __init__(self, vocabulary: int, size: int, *, W: Init = _NORMAL) -> None:
        self.vocabulary = count(vocabulary, "Embedding: vocabulary")
        self.size = count(size, "Embedding: size")
        self._initial = SimpleNamespace(W=W)

    def build(self) -> None:
        """Make `W`."""
        self.W = self.add_param((self.vocabulary, self.size), self._initial.W, stacked=1)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Look up each token's vector.

        Args:
            x: Token numbers, in any shape.
            mask: (batch, time), with 0 for padding. Padding may hold any number, and gives a vector of zeros.

        Returns:
            The shape of `x`, with a new last axis of `size`.
        """
        real = None if mask is None else real_steps(self, mask, x)
        tokens = x if real is None else where_real(real, x, 0)
        tokens = check_indices(tokens, self.vocabulary, f"{describe(self)}: the token")
        vectors = self.W[tokens] if self.quantized is None else self.quantized.look_up(tokens)
        return vectors if real is None else where_real(real, vectors, 0)
