"""Comparing a graph that was traced for unknown sizes with one that was traced for known ones. Nothing is computed."""

from collections.abc import Mapping, Sequence

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import clone_replace
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Cast
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import SpecifyShape

from framework.engine import Gated, Recurrence, ShapeProbe, Tensor, Untraceable
from framework.model.onnx.call import Shapes

# What an Op raises for operands of shapes that it does not take.
_SHAPE_ERRORS = (TypeError, ValueError, IndexError, AssertionError)


class SizedGraph:
    """A graph that was traced for unknown sizes, as it runs on inputs of these `shapes`."""

    def __init__(self, inputs: Mapping[str, Tensor], outputs: Sequence[Tensor], shapes: Shapes) -> None:
        self._inputs = {name: variable.type.clone(shape=shapes[name])() for name, variable in inputs.items()}
        self._probe = ShapeProbe()
        self._outputs: list[Tensor] | None
        try:
            self._outputs = clone_replace(outputs, {inputs[name]: sized for name, sized in self._inputs.items()})
        except _SHAPE_ERRORS:
            self._outputs = None

    def runs(self) -> bool:
        """Whether every Op takes the shapes that reach it."""
        if self._outputs is None:
            return False
        try:
            for output in self._outputs:
                self._probe.traced(output)
        except (*_SHAPE_ERRORS, Untraceable):
            return False
        return True

    def agrees_with(self, inputs: Mapping[str, Tensor], outputs: Sequence[Tensor]) -> bool:
        """Whether this gives no other result than a graph that was traced for the known sizes.

        They must have the same Ops, apart from those that work out numbers from sizes. Or this one must fail.
        """
        if self._outputs is None:
            return True
        if len(outputs) != len(self._outputs):
            return False
        seen = {(self._inputs[name], variable) for name, variable in inputs.items()}
        waiting = list(zip(self._outputs, outputs, strict=True))
        while waiting:
            own, other = map(_without_declarations, waiting.pop())
            if own is other or (own, other) in seen:
                continue
            seen.add((own, other))
            if _have_same_op(own, other):
                waiting += zip(own.owner.inputs, other.owner.inputs, strict=True)
            elif not self._have_same_value(own, other):
                return False
        return True

    def _have_same_value(self, own: Variable, other: Variable) -> bool:
        """Whether the sizes alone decide both variables, and alike: as they do `x.shape[1]` and `x.type.shape[1]`."""
        if isinstance(own, Constant) and isinstance(other, Constant):
            return own.equals(other) or _are_equal(own.data, other.data)
        try:
            values = self._probe.traced(own), self._probe.traced(other)
        except Untraceable:
            return False
        except _SHAPE_ERRORS:
            # The file fails at these sizes, so how it works out a size does not matter. But a difference in what has
            # the batch axis is one in the maths, and may begin at a size that the file does take.
            return None not in own.type.shape
        return _are_equal(*values)


def _without_declarations(variable: Variable) -> Variable:
    """Looks through what comes and goes with the knowledge of sizes, and changes no value."""
    while variable.owner and _only_declares(variable.owner):
        variable = variable.owner.inputs[0]
    return variable


def _only_declares(node: Apply) -> bool:
    # Dividing by an unknown size gives float64, which a layer casts back. Dividing by a number does not.
    if isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Cast):
        return node.inputs[0].dtype == "float64" and node.outputs[0].dtype == "float32"
    return isinstance(node.op, SpecifyShape | CheckAndRaise)


def _have_same_op(own: Variable, other: Variable) -> bool:
    if own.owner is None or other.owner is None or (own.index, own.owner.nin) != (other.index, other.owner.nin):
        return False
    op, other_op = own.owner.op, other.owner.op
    # Each trace makes its own loops and inner graphs. What they read from outside is among their inputs.
    if isinstance(op, HasInnerGraph | Recurrence | Gated):
        return type(op) is type(other_op)
    return op == other_op


def _are_equal(own: object, other: object) -> bool:
    """Whether both are arrays that are known, and hold the same numbers."""
    are_known = isinstance(own, np.ndarray | np.generic) and isinstance(other, np.ndarray | np.generic)
    return are_known and np.array_equal(np.asarray(own), np.asarray(other), equal_nan=True)
