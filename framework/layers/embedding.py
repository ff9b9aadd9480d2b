"""The table that turns token numbers into vectors."""

from types import SimpleNamespace
from typing import Any

from framework._support.arguments import count
from framework.engine.ops.checks import check_indices
from framework.engine.ops.recurrent.recurrence import where_real
from framework.engine.types import Tensor
from framework.initializers import normal
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.masks import real_steps

_NORMAL = normal(std=0.1)


class Embedding(Layer):
    """Row i of `W`, (vocabulary, size), for each token number i of the input, which may have any shape.

    A number outside 0 .. vocabulary - 1 is an error. With `layer(x, mask)`, padding may hold any and gives zeros.

    >>> import pytensor.tensor as T
    >>> Embedding(100, 16)(T.imatrix()).type.shape
    (None, None, 16)
    """

    def __init__(self, vocabulary: int, size: int, *, W: Any = _NORMAL) -> None:
        self.vocabulary = count(vocabulary, "Embedding: vocabulary")
        self.size = count(size, "Embedding: size")
        self._initial = SimpleNamespace(W=W)

    def build(self) -> None:
        self.W = self.add_param((self.vocabulary, self.size), self._initial.W)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        real = None if mask is None else real_steps(self, mask, x)
        tokens = x if real is None else where_real(real, x, 0)
        vectors = self.W[check_indices(tokens, self.vocabulary, f"{describe(self)}: the token")]
        return vectors if real is None else where_real(real, vectors, 0)
