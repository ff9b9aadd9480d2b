"""The checks and casts that the built-in layers make on their inputs and masks."""

from collections.abc import Sequence

import pytensor.tensor as T

from framework.engine import Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe


def floating(x: Tensor, dtype: str) -> Tensor:
    """`x` as it is if it holds floats, and else cast to `dtype`."""
    return x if x.dtype.startswith("float") else x.astype(dtype)


def sizes_agree(*shapes: Sequence[int | None]) -> bool:
    """Whether no known sizes differ, over the leading axes that all of the static shapes have."""
    return all(len(set(sizes) - {None}) <= 1 for sizes in zip(*shapes, strict=False))


def require_shape(layer: Layer, x: Tensor, fits: bool, needed: str, remedy: str = "") -> None:
    """Unless `x` fits, raise an error that names the layer, the input that it needs and the shape that it got."""
    if not fits:
        raise ValueError(f"{describe(layer)} needs {needed}, but gets the shape {x.type.shape}. {remedy}".strip())


def real_positions(layer: Layer, mask: Tensor, x: Tensor, axes: int) -> Tensor:
    """`mask` as booleans. It must have the first `axes` axes of `x`."""
    if not (mask.ndim == axes <= x.ndim and sizes_agree(mask.type.shape, x.type.shape)):
        wanted = "(batch, time)" if axes == 2 else x.type.shape[:axes]
        hint = " A recurrent layer before it needs return_sequences=True." if x.ndim == 2 == mask.ndim else ""
        raise ValueError(
            f"{describe(layer)} needs a mask of the shape {wanted}, with 1 for real positions and 0 for padding, "
            f"but the mask has the shape {mask.type.shape} and its input {x.type.shape}.{hint}"
        )
    return T.neq(mask, 0)


def real_steps(layer: Layer, mask: Tensor, x: Tensor) -> Tensor:
    """`mask` as booleans, held to the (batch, time) of the sequence `x` also when the graph runs."""
    return T.specify_shape(real_positions(layer, T.as_tensor(mask), x, 2), (x.shape[0], x.shape[1]))


def is_over(mask: object, x: object) -> bool:
    """Whether `mask` has the leading axes of `x`, and `x` has features after them."""
    if not (isinstance(mask, Tensor) and isinstance(x, Tensor)):
        return False
    return bool(mask.ndim < x.ndim) and sizes_agree(mask.type.shape, x.type.shape)


def without_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with zeros where the mask is 0, or as it is if the mask is not over it."""
    if mask is None or not is_over(mask, x):
        return x
    return T.switch(T.shape_padright(T.neq(mask, 0), x.ndim - mask.ndim), x, T.zeros((), x.dtype))


def with_finite_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    """`x` with 0 for each NaN or infinity under the mask. Even with a weight of 0, one would spoil a gradient."""
    if mask is None or not is_over(mask, x) or not x.dtype.startswith("float"):
        return x
    return T.switch(T.isnan(x) | T.isinf(x), without_padding(x, mask), x)
