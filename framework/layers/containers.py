"""Layers made of other layers, or of a plain function."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import pytensor.tensor as T

from framework.engine import Tensor
from framework.layers.activations import ActivationLike, resolve
from framework.layers.branches import (
    Branch,
    apply_branch,
    guarded,
    has_padding,
    merged,
    steps_of,
    takes_mask,
    through,
)
from framework.layers.cache import Cache
from framework.layers.core import passes
from framework.layers.core.layer import Layer
from framework.layers.core.padding import refusing_own_padding
from framework.layers.core.tree import describe
from framework.layers.inputs import sizes_agree

__all__ = ["Lambda", "Parallel", "Residual", "apply_branch"]

Merge: TypeAlias = Literal["concatenate", "add", "multiply", "mean"] | Callable[[list[Tensor]], Any]
_MERGES = ("concatenate", "add", "multiply", "mean")


def _checked(branch: Branch, what: str) -> Branch:
    for step in steps_of(branch):
        if not callable(step) or isinstance(step, type):
            raise TypeError(f"{what} must be a layer, such as Dense(8), or a list of layers, not {step!r}.")
    return branch


def _require_same_shapes(layer: Layer, outputs: Sequence[Tensor], remedy: str, *, but_last: bool = False) -> None:
    shapes = [output.type.shape for output in outputs]
    compared = [shape[:-1] for shape in shapes] if but_last else shapes
    if len(set(map(len, shapes))) > 1 or not sizes_agree(*compared):
        raise ValueError(f"{describe(layer)} cannot join the shapes {' and '.join(map(str, shapes))}. {remedy}")


class Lambda(Layer):
    """A layer made from a function of one tensor.

    The layer can be pickled if the function can: one defined with `def` at the top of a module, not a `lambda`.

    Args:
        function: Takes the layer's input, and also its mask if it has an argument named `mask`.

    >>> Lambda(lambda x: x.mean(axis=1))(T.tensor3(shape=(None, 7, 3))).type.shape
    (None, 3)
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"Lambda needs a function of a tensor, not {function!r}.")
        self.function = function

    def forward(self, x: Any, mask: Tensor | None = None) -> Any:
        """What the function returns for `x`.

        Args:
            x: The function's first argument.
            mask: Given to the function if it has a `mask` argument.
        """
        if mask is not None and takes_mask(self.function):
            y = self.function(x, mask=mask)
            active = passes.current.get()
            return y if active is None else refusing_own_padding(active, describe(self), x, mask, y)
        y = self.function(x)
        return guarded(describe(self), [x], mask, y) if has_padding(x, mask) else y


class Residual(Layer):
    """A skip connection: activation(body(x) + shortcut(x)) (He et al., 2016).

    Args:
        body: A layer, or a list of layers that are applied in turn.
        shortcut: Likewise. The default, an empty list, passes on `x` itself.
        activation: A function of a tensor, the name of one in `framework.layers.activations`, or None for the identity.

    >>> from framework.layers import Dense
    >>> Residual([Dense(16, "relu"), Dense(4)])(T.matrix(shape=(None, 4))).type.shape
    (None, 4)
    """

    def __init__(self, body: Branch, *, shortcut: Branch = (), activation: ActivationLike = None) -> None:
        self.body, self.shortcut = _checked(body, "Residual: body"), _checked(shortcut, "Residual: shortcut")
        self.activation = resolve(activation)

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Tensor:
        """The activation of the sum of the body's and the shortcut's outputs, which must have one shape.

        Args:
            x: The input of both the body and the shortcut.
            mask: (batch, time), with 0 for padding. It is given to each layer or function that has a `mask` argument.
            cache: It is given to each layer that has a `cache` argument.
        """
        results = [through(self.body, x, mask, cache), through(self.shortcut, x, mask, cache)]
        return merged(self, self._merge, results)

    def _merge(self, outputs: list[Tensor]) -> Tensor:
        _require_same_shapes(self, outputs, "Keep the shape in the body, or give a shortcut= that changes it.")
        change, kept = outputs
        return self.activation(change + kept)


class Parallel(Layer):
    """Apply each branch to the same input, and merge their outputs.

    Args:
        branches: Each is a layer or a list of layers that are applied in turn. The empty list passes the input on.
        merge: "concatenate" (along the last axis), "add", "multiply", "mean", or a function of the list of outputs,
            such as `tuple` to keep them apart.

    >>> from framework.layers import Dense
    >>> Parallel([Dense(2), []])(T.matrix(shape=(None, 4))).type.shape
    (None, 6)
    """

    def __init__(self, branches: Sequence[Branch], *, merge: Merge = "concatenate") -> None:
        if not isinstance(branches, Sequence) or not branches:
            raise TypeError(f"Parallel needs a list of one branch or more, not {branches!r}.")
        if not callable(merge) and merge not in _MERGES:
            raise ValueError(f"Parallel: merge must be a function or one of {', '.join(_MERGES)}, not {merge!r}.")
        self.branches, self.merge = [_checked(branch, "Parallel: each branch") for branch in branches], merge

    def forward(self, x: Tensor, mask: Tensor | None = None, *, cache: Cache | None = None) -> Any:
        """The branches' outputs, merged.

        Args:
            x: The input of every branch.
            mask: (batch, time), with 0 for padding. It is given to each layer or function that has a `mask` argument.
            cache: It is given to each layer that has a `cache` argument.
        """
        results = [through(branch, x, mask, cache) for branch in self.branches]
        return merged(self, self._merge, results)

    def _merge(self, outputs: list[Tensor]) -> Any:
        if callable(self.merge):
            return self.merge(outputs)
        if self.merge == "concatenate":
            _require_same_shapes(self, outputs, "They may differ only in the last axis.", but_last=True)
            return T.concatenate(outputs, axis=-1)
        _require_same_shapes(self, outputs, f"To {self.merge} them, make them equal.")
        total = functools.reduce(operator.mul if self.merge == "multiply" else operator.add, outputs)
        return total / len(outputs) if self.merge == "mean" else total
