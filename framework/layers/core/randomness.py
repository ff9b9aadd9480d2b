"""A layer's source of noise."""

from collections.abc import Callable, Collection
from typing import Any

import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework.engine import Shared, Tensor, noise, resident
from framework.layers.core import passes
from framework.layers.core.tree import Node, core_of, describe, join, layers_in

_USES = ("training", "testing")


class Rng:
    """`layer.rng`: symbolic noise in the model's dtype, fresh at every draw and every step."""

    def __init__(self, layer: Node) -> None:
        self._layer = layer

    def uniform(self, shape: noise.Shape, low: Any = 0.0, high: Any = 1.0) -> Tensor:
        """Uniform between `low` and `high`."""
        return low + (high - low) * self._draw(noise.uniform, shape)

    def normal(self, shape: noise.Shape, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
        """Normal, with the standard deviation `std`."""
        return mean + std * self._draw(noise.normal, shape)

    def bernoulli(self, p: Any, shape: noise.Shape) -> Tensor:
        """1 with the probability `p`, and otherwise 0."""
        if isinstance(p, int | float) and not 0 <= p <= 1:
            raise ValueError(f"{describe(self._layer)}: a probability lies between 0 and 1, and {p} does not.")
        draws = self._draw(noise.uniform, shape)
        return (draws < p).astype(draws.dtype)

    def integers(self, shape: noise.Shape, low: Any, high: Any = None) -> Tensor:
        """Whole numbers from `low` up to but not including `high`, as int64. With one bound, from 0 up to that."""
        low, high = map(T.as_tensor, (0, low) if high is None else (low, high))
        if not all(bound.dtype.startswith(("int", "uint")) for bound in (low, high)):
            raise TypeError(f"{describe(self._layer)}: integers needs whole bounds, not {low.dtype} and {high.dtype}.")
        count = high.astype("int64") - low.astype("int64")
        problem = f"{describe(self._layer)}: integers needs a high that is above low."
        count = CheckAndRaise(ValueError, problem)(count, T.all(count > 0))
        # Of 2**64 equal chances, so that no remainder is likelier than another by more than count / 2**64.
        bits = self._draw(noise.bits, shape, "uint64")
        return low.astype("int64") + (bits % count.astype("uint64")).astype("int64")

    def categorical(self, logits: Tensor) -> Tensor:
        """For each row, an index into the last axis, with the probabilities softmax(logits). -inf is never drawn."""
        logits = T.as_tensor(logits)
        if not logits.ndim:
            raise ValueError(f"{describe(self._layer)}: categorical needs logits with the choices on the last axis.")
        return chosen_by(self._draw(noise.uniform, logits.shape), logits)

    def _draw(self, distribution: Callable[..., Tensor], shape: noise.Shape, dtype: str | None = None) -> Tensor:
        layer, active = self._layer, passes.current.get()
        if active is None:
            raise RuntimeError(
                f"{describe(layer)}.rng works only during a pass, which advances its key. "
                "Use it in forward, or run the method with predict(method=...) or trace(method=...)."
            )
        active.require_held(layer, "random state")
        use, origin = "training" if active.learning else "testing", core_of(layer).origin
        key = _key(layer, use)
        _, draws_so_far = key.get_value()
        if not draws_so_far:  # so it follows the layer into whichever model holds it now
            key.set_value(noise.new_key((origin.seed, origin.path, use)))
        return distribution(active.draw(layer, key), shape, dtype or origin.dtype)


def chosen_by(uniform: Tensor, logits: Tensor) -> Tensor:
    """A categorical draw, from a uniform number for each logit: the largest once Gumbel noise is added."""
    return T.argmax(logits - T.log(-T.log(uniform)), axis=-1)


def _key(layer: Node, use: str) -> Shared:
    keys = core_of(layer).keys
    if use not in keys:
        keys[use] = resident(noise.key_variable(0, f"rng.{use}"))
    return keys[use]


def named_keys(root: Node, wanted: Collection[str] = ()) -> dict[str, Shared]:
    """The keys of the layers below `root`, by path. Those `wanted` are made if they do not exist yet."""
    return {
        name: _key(layer, use)
        for path, layer in layers_in(root).items()
        for use in _USES
        if (name := join(path, "rng", use)) in wanted or use in core_of(layer).keys
    }
