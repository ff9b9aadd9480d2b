"""Making a layer's variables, with initial values that follow from the model's seed and the layer's path."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor

from framework._support.limits import require_memory
from framework._support.selection import select
from framework.engine import Shared, Tensor, new_key, resident
from framework.layers.core.tree import (
    Node,
    Origin,
    core_of,
    describe,
    layers_in,
    needs_build,
    own_dtype,
    own_seed,
    params_in,
)

_only_shapes = ContextVar("only_shapes", default=False)


@dataclass(frozen=True, eq=False)
class Tie:
    source: Any
    transpose: bool


def tied(source: Any, *, transpose: bool = False) -> Tie:
    """In an initializer's place: use another layer's weight, which need not exist yet.

    Args:
        source: A layer, meaning its `W`, or a pattern that matches the path of one param of the model.
        transpose: Whether to swap the weight's last two axes.

    >>> from framework.layers import Dense
    >>> encoder = Dense(8)
    >>> decoder = Dense(20, W=tied(encoder, transpose=True))
    """
    return Tie(source, transpose)


def resolve_tie(layer: Node, tie: Tie, root: Node) -> Tensor:
    source, purpose = tie.source, f"The tied weight of {describe(layer)}"
    if isinstance(source, Node) and needs_build(source):
        raise ValueError(f"{purpose} belongs to {describe(source)}, which is not built yet. Call that layer first.")
    if isinstance(source, Node) and isinstance(getattr(source, "W", None), Tensor):
        source = source.W  # type: ignore[attr-defined]
    if not isinstance(source, Tensor):
        chosen = select(params_in(root), source, purpose)
        if len(chosen) > 1:
            raise ValueError(f"{purpose} could be any of {', '.join(chosen)}. Give a pattern that matches one.")
        (source,) = chosen.values()
    return source.mT if tie.transpose else source


def checked_shape(layer: Node, shape: int | Sequence[int | None]) -> tuple[int, ...]:
    sizes: tuple[Any, ...] = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise ValueError(
            f"{describe(layer)} cannot make a variable of the shape {sizes}: each size must be a known whole number. "
            "Take sizes from x.type.shape, and give inputs their sizes, as in T.matrix(shape=(None, 784))."
        )
    return tuple(int(size) for size in sizes)


def check_fit(layer: Node, variable: Tensor, shape: tuple[int, ...]) -> None:
    actual = variable.get_value(borrow=True).shape if isinstance(variable, Shared) else variable.type.shape
    if len(actual) != len(shape) or any(a not in (None, b) for a, b in zip(actual, shape, strict=True)):
        raise ValueError(f"{describe(layer)} needs a weight of the shape {shape} but was given {variable} of {actual}.")


@contextmanager
def shapes_only() -> Iterator[None]:
    """In here, new variables hold read-only zeros that take no memory, so that any sizes can be tried out."""
    token = _only_shapes.set(True)
    try:
        yield
    finally:
        _only_shapes.reset(token)


def make(layer: Node, shape: tuple[int, ...], init: Any, dtype: str) -> Shared:
    own = core_of(layer)
    if _only_shapes.get():
        own.made.append(pytensor.shared(np.broadcast_to(np.zeros((), dtype), shape), shape=shape, borrow=True))
        return own.made[-1]
    # Initializers draw in float64, and the variable gets a copy in its own dtype.
    what = f"A variable of the shape {shape} in {describe(layer)}"
    require_memory(math.prod(shape) * (8 + np.dtype(dtype).itemsize), what, "Make the layer, or its input, smaller.")
    value = _draw(layer, len(own.made), shape, init, dtype)
    variable = resident(pytensor.shared(value, shape=shape, allow_downcast=True, borrow=own.built_at is not None))
    if own.built_at is None:
        own.provisional.append((variable, init, value))
    own.made.append(variable)
    return variable


def _draw(layer: Node, index: int, shape: tuple[int, ...], init: Any, dtype: str) -> np.ndarray:
    origin = core_of(layer).origin
    if callable(init):
        init = init(shape, np.random.default_rng(new_key((origin.seed, origin.path, index))))
    value = np.asarray(init)
    if value.dtype.kind not in "biuf":
        raise TypeError(f"{describe(layer)}: an initial value is a number, an array or an initializer, not {init!r}.")
    if value.shape not in ((), shape):
        raise ValueError(f"{describe(layer)} needs an initial value of the shape {shape} but was given {value.shape}.")
    if not value.shape and value == 0:  # untouched zeros take no memory, so weights can be loaded beside them
        return np.zeros(shape, dtype)
    return np.broadcast_to(value, shape).astype(dtype)


def adopt(root: Node, *, outermost: bool = False) -> dict[str, Any]:
    """Give each layer below `root` its path, and the model's seed and dtype, from which its first values follow.

    Every pass does this. Call it yourself only to build a layer that you have added to a model outside a pass.

    Args:
        root: A model or a layer.
        outermost: Whether to forget any model further out that `root` was part of.

    Returns:
        The layers by path.

    >>> from framework import Sequential
    >>> from framework.layers import Dense
    >>> "layers.0" in adopt(Sequential([Dense(2)], seed=0))
    True
    """
    layers = layers_in(root)
    own = core_of(root).origin
    seed: int | None
    if own.path and not outermost:
        prefix, seed, dtype = own.path + ".", own.seed, own.dtype
    else:
        prefix, seed, dtype = "", own_seed(root), own_dtype(root) or own.dtype
    unseeded = 0 if own_dtype(root) else own.seed  # a layer outside of any model keeps the seed that it was made with
    seeds: dict[str, int | None] = {"": seed}
    for path, layer in layers.items():
        above = next((found for start, found in seeds.items() if found is not None and path.startswith(start)), None)
        seeds[path + "."] = seed = own_seed(layer) if above is None else above
        origin = Origin(unseeded if seed is None else seed, (prefix + path).rstrip("."), dtype)
        if origin != core_of(layer).origin:
            core_of(layer).origin = origin
            _redraw(layer)
    return layers


def _redraw(layer: Node) -> None:
    """Variables made in `__init__` were drawn before the seed and the path were known."""
    own = core_of(layer)
    for position, (variable, init, drawn) in enumerate(own.provisional):
        if np.array_equal(variable.get_value(borrow=True), drawn):
            value = _draw(layer, own.made.index(variable), drawn.shape, init, variable.type.dtype)
            variable.set_value(value)
            own.provisional[position] = (variable, init, value)
