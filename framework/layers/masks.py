"""The masks that sequence layers take."""

import pytensor.tensor as T

from framework.engine.types import Tensor
from framework.layers.core.tree import Node, describe


def real_steps(layer: Node, mask: Tensor, x: Tensor) -> Tensor:
    """`mask` as booleans, held to the (batch, time) of the sequence `x`."""
    mask = T.as_tensor(mask)
    sizes = zip(mask.type.shape, x.type.shape, strict=False)
    if mask.ndim != 2 or x.ndim < 2 or any(None not in pair and pair[0] != pair[1] for pair in sizes):
        raise ValueError(
            f"{describe(layer)} needs a mask of the shape (batch, time), with 1 for real steps and 0 for padding, "
            f"but the mask has the shape {mask.type.shape} and its sequence {x.type.shape}."
            + (" A recurrent layer before it needs return_sequences=True." if x.ndim == 2 == mask.ndim else "")
        )
    return T.specify_shape(T.neq(mask, 0), (x.shape[0], x.shape[1]))
