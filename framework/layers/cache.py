"""What layers remember of the earlier steps of a sequence that is read in pieces."""

from collections.abc import Sequence

import pytensor.tensor as T

from framework._support.arguments import count
from framework.engine import Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe

State = tuple[Tensor, ...]


class CannotCacheError(ValueError):
    """A layer that reads later steps was given a cache."""


class Cache:
    """Lets a model read a sequence piece by piece: attention keeps its keys and values here, and recurrence its state.

    One `Cache` serves one call of a model, on one piece. `generate` makes them, and passes them as `cache`.

    Args:
        length: The most steps that will be read in all, padding included.
        mask: (batch, time), with 0 for the padding in this piece. A layer that is given no mask uses this one.

    >>> from framework.layers import MultiHeadAttention
    >>> attention, x = MultiHeadAttention(2, causal=True), T.tensor3(shape=(None, 6, 8))
    >>> cache = Cache(6)
    >>> first_five = attention(x[:, :5], cache=cache)
    >>> sixth = attention(x[:, 5:], cache=cache.next())  # as in attention(x), and only this step is projected
    """

    def __init__(self, length: int | Tensor, mask: Tensor | None = None) -> None:
        self.length = length if isinstance(length, Tensor) else count(length, "Cache: length")
        self.mask = None if mask is None else T.as_tensor(mask)
        # For each layer by id, a state for each time that it is applied to the piece.
        self._before: dict[int, list[State]] | None = None
        self._after: dict[int, list[State]] = {}

    def next(self, mask: Tensor | None = None) -> "Cache":
        """The cache for the following piece, which starts from what was written to this one.

        Args:
            mask: (batch, time), with 0 for the padding in that piece.
        """
        following = Cache(self.length, mask)
        following._before = self._after
        return following

    def read(self, layer: Layer, initial: Sequence[Tensor]) -> State:
        """What `layer` wrote after the piece before this one.

        Args:
            layer: The layer that asks, usually `self`.
            initial: The tensors to start from in the first piece, each with the batch axis first.
        """
        if self._before is None:
            return tuple(initial)
        states, turn = self._before.get(id(layer), []), len(self._after.get(id(layer), []))
        if turn >= len(states):
            raise ValueError(
                f"{describe(layer)} reads the cache more often than it wrote to it in the piece before. "
                "Apply the same layers to each piece, and take cache.next() for each new one."
            )
        return states[turn]

    def write(self, layer: Layer, state: Sequence[Tensor]) -> None:
        """Keep `state` for the next piece. Each `read` needs one `write` after it.

        Args:
            layer: The layer that has read.
            state: Tensors of the shapes that it read. Padding must leave no trace in them.
        """
        self._after.setdefault(id(layer), []).append(tuple(state))


def real_in(mask: Tensor | None, cache: Cache | None) -> Tensor | None:
    """The mask that a layer was given, or else the cache's."""
    return cache.mask if mask is None and cache is not None else mask
