"""Following the axes of a graph's tensors through its Ops, to find those whose entries must be in one order.

The columns of a dense layer's input and the rows of its matrix are such axes, and so are the operands' axes in a sum.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import singledispatchmethod
from typing import Any, NamedTuple

import pytensor.tensor as T
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from framework.engine import Convolution, Gated, InputGradient, MaxPool, Spread, SumPool
from framework.weights.model_graph import ModelGraph

Axis = tuple[Variable, int]


def axis_of(variable: Variable, position: int) -> Axis:
    return variable, position % variable.type.ndim


class Partition:
    """Things in groups that can be united (union-find). A group goes by one of its members."""

    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def group(self, member: Hashable) -> Hashable:
        while (parent := self._parents.get(member, member)) != member:
            self._parents[member] = self._parents.get(parent, parent)
            member = parent
        return member

    def unite(self, first: Hashable, second: Hashable) -> None:
        self._parents[self.group(first)] = self.group(second)


class Merge(NamedTuple):
    """A reshape that makes the axis `whole` of several `parts`, or those of it."""

    node: Apply
    whole: Axis
    parts: list[Axis]


class Axes:
    """What the Ops of a graph say about its axes."""

    def __init__(self, graph: ModelGraph) -> None:
        self._graph = graph
        self.same_order = Partition()
        self.same_kind = Partition()
        """Coarser: channels are still channels after some are cut off, or others joined to them."""
        self.merges: list[Merge] = []
        self.joins: list[tuple[Axis, list[Axis]]] = []
        """Each concatenated axis, with its pieces."""
        self.channels: list[Axis] = []
        self.features: list[Axis] = []
        """The last axes of sequences that a channels-first library keeps last too, as in a recurrent layer."""
        self.pinned: list[tuple[Axis, str]] = []
        """Axes whose order matters to something that cannot be reordered with them, and what that is."""
        for node in graph.nodes:
            self._follow(node.op, node)
            for constant in (variable for variable in node.inputs if isinstance(variable, Constant)):
                self._pin(constant, "a constant")
        self._unite_what_is_merged_again()
        for variable in graph.inputs:
            self._pin(variable, "an input of the model")
        for variable in graph.outputs:
            self._pin(variable, "an output of the model")

    def size(self, axis: Axis) -> int:
        variable, position = axis
        return variable.type.shape[position] or self._graph.shape(variable)[position]

    def _unite(self, first: Axis, second: Axis) -> None:
        if self.size(first) == self.size(second) > 1:  # an axis of size 1 is broadcast, and has no order
            self.same_order.unite(first, second)
            self.same_kind.unite(first, second)

    def _unite_last(self, first: Variable, second: Variable, count: int | None = None) -> None:
        """Unite the last `count` axes, or else as many as both have."""
        count = min(_ndim(first), _ndim(second)) if count is None else count
        for position in range(-count, 0):
            self._unite(axis_of(first, position), axis_of(second, position))

    def _pin(self, variable: Variable, reason: str) -> None:
        self.pinned += [((variable, position), reason) for position in range(_ndim(variable))]

    def _unite_what_is_merged_again(self) -> None:
        """An axis that is split, as into groups or heads, and put together again is still in the order that it had."""
        wholes: dict[tuple[Hashable, ...], Axis] = {}
        for merge in self.merges:
            parts = tuple(map(self.same_order.group, merge.parts))
            self._unite(wholes.setdefault(parts, merge.whole), merge.whole)

    @singledispatchmethod
    def _follow(self, op: Op, node: Apply) -> None:
        self._unknown(node)

    def _unknown(self, node: Apply) -> None:
        """Nothing is known of this Op, but that channels are likely to stay last."""
        for variable in (*node.inputs, *node.outputs):
            self._pin(variable, f"the Op {node.op}")
        for variable in node.inputs:
            if _ndim(variable) > 2 and _ndim(node.outputs[0]) > 2:
                self.same_kind.unite(axis_of(variable, -1), axis_of(node.outputs[0], -1))

    @_follow.register
    def _shape(self, op: Shape, node: Apply) -> None:
        pass

    @_follow.register
    def _elemwise(self, op: Elemwise, node: Apply) -> None:
        for variable in node.inputs:
            self._unite_last(variable, node.outputs[0])

    @_follow.register
    def _like_first_input(
        self, op: SpecifyShape | CheckAndRaise | TypeCastingOp | Alloc | Softmax | LogSoftmax, node: Apply
    ) -> None:
        self._unite_last(node.inputs[0], node.outputs[0])

    @_follow.register
    def _dimshuffle(self, op: DimShuffle, node: Apply) -> None:
        for position, source in enumerate(op.new_order):
            if source != "x":
                self._unite((node.inputs[0], source), (node.outputs[0], position))

    @_follow.register
    def _reduce(self, op: CAReduce, node: Apply) -> None:
        (x,), (y,) = node.inputs, node.outputs
        kept = [] if op.axis is None else [position for position in range(x.ndim) if position not in op.axis]
        for position, source in enumerate(kept):
            self._unite((x, source), (y, position))
        if x.ndim > 2 and kept == list(range(x.ndim - 1)):  # as in LayerNorm
            self.features.append(axis_of(x, -1))

    @_follow.register
    def _product(self, op: Dot | Blockwise, node: Apply) -> None:
        if not isinstance(getattr(op, "core_op", op), Dot) or min(map(_ndim, node.inputs)) < 2:
            self._unknown(node)
            return
        (x, matrix), (y,) = node.inputs, node.outputs
        self._unite(axis_of(x, -1), axis_of(matrix, -2))
        self._unite(axis_of(matrix, -1), axis_of(y, -1))
        for position in range(y.ndim - 1):
            self._unite((x, position), (y, position))
        for position in range(y.ndim - 2):
            self._unite((matrix, position), (y, position))
        # A dense layer merges the batch with the steps before it multiplies.
        if y.ndim > 2 or any(merge.whole == (x, 0) for merge in self.merges):
            self.features.append(axis_of(y, -1))

    @_follow.register
    def _recurrent(self, op: Gated, node: Apply) -> None:
        input_weights = node.inputs[-4 if op.kind == "gru" else -3]
        self._unite(axis_of(node.inputs[0], -1), (input_weights, 0))
        for output in node.outputs:
            self._pin(output, "the state of a recurrent layer")
        self.features.append(axis_of(node.outputs[0], -1))

    @_follow.register
    def _convolution(self, op: Convolution | InputGradient, node: Apply) -> None:
        given, kernel = node.inputs[:2]
        result = node.outputs[0]
        x, y = (given, result) if isinstance(op, Convolution) else (result, given)
        self._note_maps(x, y)
        if op.groups == 1:
            self._unite(axis_of(x, -1), axis_of(kernel, -2))
            self._unite(axis_of(y, -1), axis_of(kernel, -1))
        else:
            self.pinned += [(axis_of(maps, -1), "a convolution in groups") for maps in (x, y)]

    @_follow.register
    def _pooling(self, op: MaxPool | SumPool | Spread, node: Apply) -> None:
        self._note_maps(node.inputs[0], node.outputs[0])
        self._unite_last(node.inputs[0], node.outputs[0], 1)

    def _note_maps(self, *tensors: Variable) -> None:
        for maps in tensors:
            self.channels.append(axis_of(maps, -1))
            self.pinned += [((maps, position), "a sliding window") for position in range(1, maps.type.ndim - 1)]

    @_follow.register
    def _join(self, op: Join, node: Apply) -> None:
        # The axis is an input in PyTensor 3.0, and later a property of the Op.
        pieces, (y,) = node.inputs[not hasattr(op, "axis") :], node.outputs
        joined = axis_of(y, int(op.axis if hasattr(op, "axis") else T.get_scalar_constant_value(node.inputs[0])))[1]
        for piece in pieces:
            self._unite_last(piece, y)  # which leaves out the joined axis, since the sizes differ there
            self.same_kind.unite((piece, joined), (y, joined))
        if len(pieces) > 1:
            self.joins.append(((y, joined), [(piece, joined) for piece in pieces]))

    @_follow.register
    def _index(self, op: Subtensor | AdvancedSubtensor, node: Apply) -> None:
        x, (y,) = node.inputs[0], node.outputs
        index = [*op.idx_list, *[slice(None)] * (x.ndim - len(op.idx_list))]
        picked = [position for position, part in enumerate(index) if not isinstance(part, slice)]
        # Slices after the last pick are counted from the end, and those before the first from the start.
        for position, part in enumerate(index):
            if isinstance(part, slice) and (not picked or not picked[0] < position < picked[-1]):
                kept = axis_of(y, position - x.ndim if picked and position > picked[-1] else position)
                self.same_kind.unite((x, position), kept)
                if part == slice(None):
                    self._unite((x, position), kept)
                    continue
                self.pinned.append((kept, "a slice"))
            self.pinned.append(((x, position), "an index"))
        if x.ndim == 2 < y.ndim:  # an embedding
            self.features.append(axis_of(y, -1))

    @_follow.register
    def _reshape(self, op: Reshape, node: Apply) -> None:
        for before, after in self._matching(node.inputs[0], node.outputs[0]):
            if len(before) == len(after) == 1:
                self._unite(before[0], after[0])
            elif len(after) == 1:
                self.merges.append(Merge(node, after[0], before))
            elif len(before) == 1:
                self.merges.append(Merge(node, before[0], after))
            else:  # as if they were merged into an axis of a tensor in between, and split again
                between = (node.outputs[0].type.clone(shape=(self._product_of(before),))(), 0)
                self.merges += [Merge(node, between, before), Merge(node, between, after)]

    def _product_of(self, axes: Sequence[Axis]) -> int:
        return math.prod(map(self.size, axes))

    def _matching(self, x: Variable, y: Variable) -> Iterator[tuple[list[Axis], list[Axis]]]:
        """The shortest runs of axes that hold as many entries before a reshape as after it."""
        waiting = [[axis for axis in _axes_of(tensor) if self.size(axis) > 1] for tensor in (x, y)]
        while waiting[0] and waiting[1]:
            before, after = [waiting[0].pop(0)], [waiting[1].pop(0)]
            while self._product_of(before) != self._product_of(after):
                if self._product_of(before) < self._product_of(after):
                    before.append(waiting[0].pop(0))
                else:
                    after.append(waiting[1].pop(0))
            yield before, after


def _ndim(variable: Any) -> int:
    """0 for what is no tensor."""
    return getattr(variable.type, "ndim", 0)


def _axes_of(variable: Variable) -> list[Axis]:
    return [(variable, position) for position in range(_ndim(variable))]
