"""Copying a graph node by node, while following which axes are padded.

A padded axis is made of runs of `size` entries, each of which begins with `length` real ones. It has one run, or one
for each row once (batch, time) has become one axis. The padding may hold anything. Every other entry of a copy, and
every number that follows from a shape, has the value that it has in the original.
"""

from collections.abc import Collection, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, ARange
from pytensor.tensor.shape import Reshape

from framework.engine.authors import Author, author_of
from framework.engine.graph import rows
from framework.engine.types import Tensor

Axes = frozenset[int]
Copy = tuple[Variable, Collection[int]]  # a variable of the new graph, and its padded axes


class CannotPad(Exception):
    """Raised by a rule that cannot keep the padding from the real entries."""


def require(condition: object) -> None:
    if not condition:
        raise CannotPad


class Padded(NamedTuple):
    """A graph over the inputs of the original and `length`, with the padded axes of each output."""

    length: Tensor
    outputs: list[Tensor]
    axes: list[Axes]


def padded(sequences: Sequence[Tensor], outputs: Sequence[Tensor]) -> Padded:
    """`outputs`, from `sequences` whose second axis is padded. Raises `CannotPad` if an Op on the way has no rule.

    Some of what the rules assume is known only from the sizes of a call. If that does not hold, a check fails.
    """
    padder = Padder(sequences)
    padder.follow(outputs)
    copies = [padder.copy_of(output) for output in outputs]
    if padder.conditions:
        check = CheckAndRaise(ValueError, "These inputs cannot be padded.")
        copies[0] = check(copies[0], T.all(T.stack(padder.conditions)))
    return Padded(padder.length, copies, [padder.axes_of(output) for output in outputs])


@singledispatch
def rule(op: Op, node: Apply, padder: "Padder") -> Copy | list[Copy]:
    """The copy of a node that reads a padded axis or its size. `rule.register(OpClass)` adds one.

    By default, the Op must treat the steps as it would treat rows that it keeps apart.
    """
    axes = [padder.axes_of(x) for x in node.inputs]
    if not any(axes):
        return [(output, ()) for output in padder.rebuilt(node)]
    require(not isinstance(op, HasInnerGraph) and max(map(len, axes)) == 1)
    walk = rows.Walk({x: rows.Rows(*own) for x, own in zip(node.inputs, axes, strict=True) if own})
    walk.visit(node)
    facts = [fact for output in node.outputs if isinstance(fact := walk.facts[output], rows.Rows)]
    require(len(facts) == len(node.outputs) and not walk.ordered)
    return [(output, {fact.axis}) for output, fact in zip(padder.rebuilt(node), facts, strict=True)]


class Padder:
    """The copy so far. Its methods take variables of the original, unless they say otherwise, and give new ones.

    Attributes:
        length: The number of real steps, which is known only at run time.
        size: The number of steps with the padding, which is known while tracing.
        conditions: Boolean scalars that must hold.
        cleared: The pairs of a variable and one of its axes whose padding is known to be zero.
    """

    def __init__(self, sequences: Sequence[Tensor]) -> None:
        self.length = T.lscalar("length")
        self.size = sequences[0].shape[1]
        self.conditions: list[Tensor] = []
        self.cleared: set[tuple[Variable, int]] = set()
        self._copies: dict[Variable, Variable] = {}
        self._axes: dict[Variable, Axes] = dict.fromkeys(sequences, frozenset({1}))
        # For numbers that follow from the length: how they grow with it, and their values at the padded size.
        self._growth: dict[Variable, rows.Sizes] = {}
        self._at_size: dict[Variable, Variable] = {}

    def follow(self, outputs: Sequence[Variable]) -> None:
        """Copy all the nodes that lead to `outputs`."""
        for node in toposort(outputs, blockers=[*self._copies, *self._growth]):
            require(author_of(node.op) is not Author.USER)  # which may count its calls
            is_padded = any(x in self._axes for x in node.inputs)
            has_sizes = any(x in self._growth for x in node.inputs)
            if is_padded and rows.is_shape(node.op):
                self._copy_shape(node)
            elif has_sizes and not is_padded and self._copy_arithmetic(node):
                continue
            elif is_padded or has_sizes:
                self._note(node, rule(node.op, node, self))
            else:
                self._copies.update(zip(node.outputs, self.rebuilt(node), strict=True))

    def copy_of(self, x: Variable) -> Any:
        if x in self._growth and x not in self._copies:  # most sizes only shape other arrays, and need no such copy
            at_size, is_padded = self._at_size[x], self._growth[x].powers != 0
            if rows.is_shape(x.owner.op):
                self._copies[x] = T.switch(is_padded, self.real_size(at_size), at_size)
            else:
                (self._copies[x],) = self.rebuilt(x.owner)
        return self._copies.get(x, x)

    def axes_of(self, x: Variable) -> Axes:
        return self._axes.get(x, frozenset())

    def at_size(self, sizes: Variable) -> Any:
        """A size or a shape as it is with the padding, for an Op that makes an array of that shape."""
        return self._at_size[sizes] if sizes in self._growth else self.copy_of(sizes)

    def growing(self, sizes: Variable) -> list[int]:
        """Which entries of a size or a shape are multiples of the length. No other may depend on it."""
        powers = np.ravel(self._growth[sizes].powers) if sizes in self._growth else np.zeros(0)
        require(np.isin(powers, (0, 1)).all())
        return np.flatnonzero(powers).tolist()

    def rebuilt(self, node: Apply, inputs: Sequence[Variable] | None = None) -> list[Any]:
        """The outputs of the node's Op, for these new inputs or else for the copies of its own."""
        inputs = [self.copy_of(x) for x in node.inputs] if inputs is None else list(inputs)
        return node.outputs if inputs == node.inputs else node.clone_with_new_inputs(inputs, strict=False).outputs

    def filled(self, x: Variable, axes: Collection[int], value: Any) -> Tensor:
        """The copy of `x`, with `value` in the padding of any of these axes."""
        copy = self.copy_of(x)
        for axis in sorted(self.axes_of(x).intersection(axes)):
            if value != 0 or (x, axis) not in self.cleared:
                real = T.shape_padright(self.is_real(copy.shape[axis]), x.ndim - axis - 1)
                copy = T.switch(real, copy, T.constant(np.array(value).astype(x.dtype), dtype=x.dtype))
        return copy

    # These take and give variables of the new graph.

    def is_real(self, size: Tensor) -> Tensor:
        """For each entry of a padded axis of this size, whether it is real."""
        return T.arange(size) % self.size < self.length

    def real_size(self, size: Tensor) -> Tensor:
        return size // self.size * self.length

    def real_place(self, place: Tensor) -> Tensor:
        """Where an entry of a padded axis would lie without the padding."""
        return place // self.size * self.length + place % self.size

    def padded_place(self, place: Tensor) -> Tensor:
        """The inverse of `real_place`."""
        return place // self.length * self.size + place % self.length

    def _note(self, node: Apply, result: Copy | list[Copy]) -> None:
        for output, (copy, axes) in zip(node.outputs, result if isinstance(result, list) else [result], strict=True):
            require(all(output.type.shape[axis] is None for axis in axes))
            # With the sizes that were known of the original, so that later nodes are copied and not made anew.
            self._copies[output] = output.type.filter_variable(copy)
            if axes:
                self._axes[output] = frozenset(axes)

    def _note_sizes(self, x: Variable, growth: rows.Sizes | None, at_size: Variable) -> None:
        if growth is None:
            self._copies[x] = at_size
        else:
            self._growth[x], self._at_size[x] = growth, at_size

    def _copy_shape(self, node: Apply) -> None:
        (x,), (output,) = node.inputs, node.outputs
        powers = np.array([axis in self._axes[x] for axis in range(x.ndim)], float)
        growth = rows.rules.as_sizes(powers if output.ndim else powers[node.op.i])
        self._note_sizes(output, growth, *self.rebuilt(node))

    def _copy_arithmetic(self, node: Apply) -> bool:
        """Copy a node that computes sizes from sizes. False if it is no such node."""
        if isinstance(node.op, Alloc | ARange | Reshape | HasInnerGraph) or len(node.outputs) > 1:
            return False
        walk = rows.Walk({x: self._growth.get(x) for x in node.inputs})
        walk.visit(node)
        (output,) = node.outputs
        growth = walk.facts[output]
        if not isinstance(growth, rows.Sizes | None):
            return False
        if isinstance(node.op, CheckAndRaise):  # it must hold of the real sizes, even if only the padded ones are read
            self.conditions += [T.as_tensor(self.copy_of(x)).astype("bool") for x in node.inputs[1:]]
            self._note_sizes(output, growth, self.at_size(node.inputs[0]))
        else:
            self._note_sizes(output, growth, *self.rebuilt(node, [self.at_size(x) for x in node.inputs]))
        return True
