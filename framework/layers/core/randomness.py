"""A layer's source of noise."""

from typing import Any

import pytensor

from framework.engine.ops import noise
from framework.engine.types import Shared, Tensor
from framework.layers.core import passes
from framework.layers.core.tree import Node, describe, join, layers_in

_USES = ("training", "testing")


class Rng:
    """`layer.rng`: symbolic noise in the model's dtype, fresh at every draw and every step."""

    def __init__(self, layer: Node) -> None:
        self._layer = layer

    def uniform(self, shape: noise.Shape, low: Any = 0.0, high: Any = 1.0) -> Tensor:
        """Uniform between `low` and `high`."""
        return low + (high - low) * noise.uniform(self._key(), shape, self._layer._core.origin.dtype)

    def normal(self, shape: noise.Shape, mean: Any = 0.0, std: Any = 1.0) -> Tensor:
        """Normal, with the standard deviation `std`."""
        return mean + std * noise.normal(self._key(), shape, self._layer._core.origin.dtype)

    def bernoulli(self, p: Any, shape: noise.Shape) -> Tensor:
        """1 with the probability `p`, and otherwise 0."""
        if isinstance(p, int | float) and not 0 <= p <= 1:
            raise ValueError(f"{describe(self._layer)}: a probability lies between 0 and 1, and {p} does not.")
        dtype = self._layer._core.origin.dtype
        return (noise.uniform(self._key(), shape, dtype) < p).astype(dtype)

    def _key(self) -> Tensor:
        layer, walk = self._layer, passes.current.get()
        if walk is None:
            raise RuntimeError(
                f"{describe(layer)}.rng works only during a pass, which advances its key. "
                "Use it in forward, or run the method with predict(method=...) or trace(method=...)."
            )
        walk.require_held(layer, "random state")
        passes.refuse_in_loop(layer, "draws noise")
        use = "training" if walk.learning else "testing"
        key = _key(layer, use)
        if not key.get_value()[1]:  # unused so far, so it follows the layer into whichever model holds it now
            key.set_value(noise.new_key((layer._core.origin.seed, layer._core.origin.path, use)))
        walk.draws[key] += 1
        return noise.advance(key, walk.draws[key] - 1)


def _key(layer: Node, use: str) -> Shared:
    if use not in layer._core.keys:
        layer._core.keys[use] = pytensor.shared(noise.new_key(0), name=f"rng.{use}", shape=(2,))
    return layer._core.keys[use]


def named_keys(root: Node, wanted: Any = ()) -> dict[str, Shared]:
    """The keys of the layers below `root`, by path. Those `wanted` are made if they do not exist yet."""
    return {
        name: _key(layer, use)
        for path, layer in layers_in(root).items()
        for use in _USES
        if (name := join(path, "rng", use)) in wanted or use in layer._core.keys
    }
