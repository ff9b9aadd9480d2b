"""Making a graph that was written without weights compute what it would on repeated rows.

Wherever rows meet in a sum, each is multiplied by its weight. A maximum leaves out the rows of weight 0, and the number
of rows becomes the sum of their weights. So a mean, a variance or a correlation comes out weighted. A mask is a weight
of 0 or 1 for each step. Rows that meet in any other way are reported as `Mixed`.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import groupby
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Cast, TrueDiv
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import All, Dot, Max, Min, Prod, Sum
from pytensor.tensor.math import Any as AnyOp
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import Subtensor

from framework.engine.graph.rows.rules import constant, inlined, rows_of
from framework.engine.graph.rows.walk import Fact, MayMix, Mixed, Rows, Sizes, Walk, require
from framework.engine.graph.shapes import ShapeProbe, broadcast_to
from framework.engine.graph.tracing import perform
from framework.engine.internals import inner_graph
from framework.engine.types import Tensor


class Obstacle(NamedTuple):
    """Where the entries of a level meet in a way that cannot be weighted."""

    level: int
    where: Mixed


class Weighting:
    """Rewrites graphs so that the entries of some leading axes count by their weights.

    The leading axes are called levels: level 0 is the batch, level 1 the steps of a sequence, and so on.

    Args:
        factors: For each level, floats with the shape of all levels up to it. An entry's weight is their product.
        sources: The variables that the graphs start from, with a fact for each level.
        hides_uncounted: Whether the sources may hold anything, such as NaN or a label of -100, where the weight is 0.
    """

    def __init__(
        self,
        factors: Sequence[Tensor],
        sources: Mapping[Variable, Sequence[Fact]],
        *,
        hides_uncounted: bool = False,
    ) -> None:
        self._factors = factors
        probe = ShapeProbe()
        self._walks = [
            Walk({x: facts[level] for x, facts in sources.items()}, factor.type.shape[level], probe)
            for level, factor in enumerate(factors)
        ]
        self.copies: dict[Variable, Variable] = {}
        """The weighted form of each variable that has changed."""
        # What has been made from sums over the batch, and what has been divided by such a sum or by a count.
        # Each has the deepest level that was summed.
        self._totals: dict[Variable, int] = {}
        self._ratios: dict[Variable, int] = {}
        for source in sources if hides_uncounted else ():
            self._hide_uncounted(source)

    def rewritten(self, outputs: Sequence[Variable]) -> list[Variable]:
        """The weighted form of each output. It stands for nothing unless `mixed` gives None."""
        for node in toposort(outputs, blockers=self._walks[0].facts):
            self._visit(node)
        return [self._output(x) for x in outputs]

    def mixed(self, x: Variable) -> Obstacle | None:
        """What keeps `x` from having a weighted form, if anything does."""
        for level, fact in enumerate(self._facts(x)):
            if isinstance(fact, Mixed):
                return Obstacle(level, fact)
        return None

    def obstacle(self, x: Variable) -> Obstacle | None:
        """What keeps `x` from having a weighted form whose entries each have a weight, if anything does."""
        if (mixed := self.mixed(x)) is not None:
            return mixed
        if self.is_ordered(x, 0):  # a repeated row would move those after it
            return Obstacle(0, Mixed(x.owner))
        if self.has_entries(x) and self.weights_of(x) is None:
            return Obstacle(len(self._factors) - 1, Mixed(x.owner))
        return None

    def is_ordered(self, x: Variable, level: int) -> bool:
        """Whether the entries of `x` depend on their places along this level."""
        return x in self._walks[level].ordered

    def weights_of(self, x: Variable) -> Tensor | None:
        """The weight of each entry of `x`, with its number of axes. None if it has no rows, or they cannot be told."""
        try:
            levels = self._levels(x)
            return self._spread(self._product(levels), x) if levels else None
        except MayMix:
            return None

    def has_entries(self, x: Variable) -> bool:
        """Whether `x` still has rows or steps."""
        return any(isinstance(fact, Rows) for fact in self._facts(x))

    def weight_behind(self, x: Variable) -> Tensor | None:
        """For a mean or another ratio of sums over the batch: the weight of all that was summed."""
        return self._product(range(self._ratios[x] + 1)).sum() if x in self._ratios else None

    def _hide_uncounted(self, x: Variable) -> None:
        """Put a copy of an entry that counts in the place of each that does not. Zeros could fail a check or a log."""
        facts = [fact for fact in self._facts(x) if fact is not None]
        if not facts or facts != [Rows(level) for level in range(len(facts))]:
            return
        weights = self._spread(self._product(range(len(facts))), x)
        is_counted = T.neq(weights, 0)
        first = T.argmax(is_counted)
        places: list[Tensor] = []
        for axis in reversed(range(len(facts))):
            first, place = first // weights.shape[axis], first % weights.shape[axis]
            places.insert(0, place)
        self.copies[x] = T.switch(is_counted, x, disconnected_grad(x[tuple(places)]))

    def _facts(self, x: Variable) -> list[Fact]:
        return [walk.facts.get(x) for walk in self._walks]

    def _copy(self, x: Variable) -> Variable:
        return self.copies.get(x, x)

    def _is_count(self, x: Variable) -> bool:
        return any(isinstance(fact, Sizes) for fact in self._facts(x))

    def _output(self, x: Variable) -> Variable:
        if self._is_count(x) and not self.mixed(x):
            try:
                self.copies[x] = self._count(x, beside=None, is_divisor=False)
            except MayMix:
                self._walks[0].facts[x] = Mixed(x.owner)
        return self._copy(x)

    def _visit(self, node: Apply) -> None:
        for walk in self._walks:
            walk.visit(node)
        for known in (self._totals, self._ratios):
            if levels := [known[x] for x in node.inputs if x in known and not isinstance(node.op, Shape)]:
                known.update(dict.fromkeys(node.outputs, max(levels)))
        first = node.outputs[0]
        meets_here = Mixed(node) in self._facts(first)
        # To a walk, the product of a total and a size is only another size.
        uses_count = first in self._totals and self._is_count(first)
        if (meets_here or uses_count) and not any(map(self.mixed, node.inputs)):
            try:
                self._weigh(node)
            except MayMix:
                if uses_count:
                    self._walks[0].facts[first] = Mixed(node)
        elif any(x in self.copies for x in node.inputs) and not self._is_count(first):
            self._rebuild(node, [self._copy(x) for x in node.inputs])
        if isinstance(getattr(node.op, "scalar_op", None), TrueDiv) and node.inputs[1] in self._totals:
            self._ratios[first] = max(self._totals[node.inputs[1]], self._ratios.get(first, 0))

    def _rebuild(self, node: Apply, inputs: Sequence[Variable]) -> None:
        """A weighted count is no whole number, so it can no longer serve as a size or an index."""
        changed = [(old, new) for old, new in zip(node.inputs, inputs, strict=True) if new is not old]
        if all(old.type.dtype == new.type.dtype for old, new in changed):
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        elif isinstance(node.op, Sum):
            results = [inputs[0].sum(node.op.axis)]
        elif isinstance(node.op, Elemwise | DimShuffle | CheckAndRaise):
            results = node.op(*inputs, return_list=True)
        else:
            self._walks[0].facts.update(dict.fromkeys(node.outputs, Mixed(node)))
            return
        for old, new in zip(node.outputs, results, strict=True):
            self._replace(old, new)

    def _replace(self, old: Variable, new: Variable) -> None:
        is_float = getattr(old.type, "dtype", "").startswith("float")
        self.copies[old] = new.astype(old.dtype) if is_float else new

    def _weigh(self, node: Apply) -> None:
        """Find the weighted form of a node at which rows or steps meet."""
        if isinstance(node.op, OpFromGraph):  # such as a softmax over steps
            results = inlined(*inner_graph(node.op), node.inputs)
            for output, result, new in zip(node.outputs, results, self.rewritten(results), strict=True):
                self._replace(output, new)
                self._settle(output, self._facts(result))
        elif isinstance(node.op, Elemwise):
            self._use_counts(node)
        elif isinstance(node.op, CAReduce):
            self._reduce(node)
        else:
            self._contract(node)

    def _settle(self, x: Variable, facts: Sequence[Fact]) -> None:
        for walk, fact in zip(self._walks, facts, strict=True):
            walk.facts[x] = fact

    def _levels(self, x: Variable) -> range:
        """The levels that `x` still has. Steps without the rows that they belong to have no weights."""
        facts = self._facts(x)
        levels = range(sum(fact is not None for fact in facts))
        require(all(isinstance(facts[level], Rows) for level in levels))
        return levels

    def _summed(self, node: Apply, x: Variable, axes: Sequence[int]) -> Tensor:
        """The weights by which `node` adds up these axes of `x`. The output's facts are settled."""
        levels, output = self._levels(x), node.outputs[0]
        summed = [level for level in levels if rows_of(self._facts(x)[level]).axis in axes]
        require(summed and summed == list(levels[summed[0] :]))
        facts = [None if level in summed else fact for level, fact in enumerate(self._facts(output))]
        require(not any(isinstance(fact, Mixed) for fact in facts))
        weights = self._spread(self._product(summed), x)
        self._settle(output, facts)
        if summed[0] == 0:
            self._totals[output] = max(summed[-1], self._totals.get(output, 0))
        return weights

    def _reduce(self, node: Apply) -> None:
        require(isinstance(node.op, Sum | Max | Min | All | AnyOp))
        x = node.inputs[0]
        axes = range(x.ndim) if node.op.axis is None else node.op.axis
        weights, x = self._summed(node, x, axes), self._copy(x)
        if isinstance(node.op, Sum):
            self._replace(node.outputs[0], _times(x, weights).sum(node.op.axis))
        else:
            neutral = _neutral(node.op, x.dtype)
            self._replace(node.outputs[0], node.op(T.switch(T.eq(weights, 0), neutral, x)))

    def _contract(self, node: Apply) -> None:
        """A product that sums over the rows of both operands, such as x.T @ x."""
        require(isinstance(getattr(node.op, "core_op", node.op), Dot) and node.outputs[0].ndim == 2)
        left, right = node.inputs
        levels = self._levels(right)
        require(self._levels(left) == levels)
        for level in levels:
            on_the_right = rows_of(self._facts(right)[level])
            require(on_the_right.axis == 0 and self._facts(left)[level] == Rows(1, on_the_right.repeats))
        weights = self._summed(node, right, [0])
        counted = T.switch(T.eq(weights.T, 0), 0, self._copy(left))
        self._replace(node.outputs[0], T.dot(counted, _times(self._copy(right), weights)))

    def _use_counts(self, node: Apply) -> None:
        """Arithmetic between values and the number of rows or steps, as in the division of a mean."""
        counts = [x for x in node.inputs if self._is_count(x)]
        values = [x for x in node.inputs if x not in counts and self.has_entries(x)]
        require(counts and all(self._facts(x) == self._facts(values[0]) for x in values))
        output, beside = node.outputs[0], values[0] if values else None
        # Beside a constant alone, as in T.ones(3) / steps, nothing tells whose number of steps is meant.
        require(values or output in self._totals or all(self._facts(x)[0] for x in counts))
        divisor = node.inputs[1] if isinstance(node.op.scalar_op, TrueDiv) else None
        inputs = [self._count(x, beside, x is divisor) if x in counts else self._copy(x) for x in node.inputs]
        self._settle(output, [None] * len(self._walks) if beside is None else self._facts(beside))
        self._replace(output, node.op(*inputs))
        if not values or any(self._facts(x)[0] for x in counts):
            deepest = max(level for x in counts for level, fact in enumerate(self._facts(x)) if fact)
            self._ratios[output] = max(deepest, self._ratios.get(output, 0))

    def _count(self, x: Variable, beside: Variable | None, is_divisor: bool) -> Tensor:
        """The weighted value of `x`, one number that follows from shapes. Beside rows, each has its own steps."""
        require(all(x.type.broadcastable))
        counted = [level for level, fact in enumerate(self._facts(x)) if fact]
        first = counted[0] if beside is not None else 0
        shares = {}
        for level in counted:
            share = self._share(first, level, is_divisor)
            shares[level] = self._spread(share, beside) if first else share
        value = self._entries(x, shares).item()
        return T.shape_padleft(value, x.ndim - value.ndim)

    def _share(self, first: int, level: int, is_divisor: bool) -> Tensor:
        """The weight of a level over its size, on average within each entry of the levels before `first`."""
        weights = self._product(range(first, level + 1))
        total = weights.sum(tuple(range(first, level + 1)))
        whole = weights.shape[level].astype(total.dtype)
        if level > first:
            whole = whole * self._product(range(first, level)).sum(tuple(range(first, level)))
        # Where nothing counts, a mean is 0 / 1 and not 0 / 0.
        is_empty = T.eq(total, 0)
        return T.switch(is_empty, 1 if is_divisor else 0, total / T.switch(is_empty, 1, whole))

    def _entries(self, x: Variable, shares: Mapping[int, Tensor]) -> np.ndarray:
        """Repeat arithmetic on shapes entry by entry, with each level's size multiplied by its share."""
        if not self._is_count(x):
            require(None not in x.type.shape)
            return _objects([self._copy(x)[index] for index in np.ndindex(x.type.shape)], x.type.shape)
        op, operands = x.owner.op, x.owner.inputs
        if isinstance(op, Shape):
            sizes = [x[axis] for axis in range(operands[0].ndim)]
            for level, fact in enumerate(self._facts(operands[0])):
                if isinstance(fact, Rows) and level in shares:
                    sizes[fact.axis] = sizes[fact.axis].astype(shares[level].dtype) * shares[level]
            return _objects(sizes, x.type.shape)
        entries = self._entries(operands[0], shares)
        if isinstance(op, Subtensor):
            positions = perform(x.owner, [np.arange(entries.size).reshape(entries.shape), *map(constant, operands[1:])])
            return _objects(entries.ravel()[np.ravel(positions[0])], np.shape(positions[0]))
        if isinstance(op, DimShuffle):
            return entries.reshape(x.type.shape)
        if isinstance(op, Prod):
            return _objects([reduce(mul, entries.flat)], ())
        require(isinstance(op, Elemwise))
        if isinstance(op.scalar_op, Cast):
            return entries
        arguments = np.broadcast(entries, *(self._entries(operand, shares) for operand in operands[1:]), 0)
        return _objects([op(*each[:-1]) for each in arguments], x.type.shape)

    def _product(self, levels: Sequence[int]) -> Tensor:
        """The product of these levels' factors, with the axes of the deepest."""
        return reduce(mul, [T.shape_padright(self._factors[level], levels[-1] - level) for level in levels])

    def _spread(self, weights: Tensor, x: Variable) -> Tensor:
        """`weights`, which have an axis for each of the first levels, in a shape that broadcasts against `x`."""
        facts = [rows_of(fact) for fact in self._facts(x)[: weights.ndim]]
        # A reshape may have joined neighbouring levels, and later axes with them, into one axis.
        groups = [list(group) for _, group in groupby(range(weights.ndim), lambda level: facts[level].axis)]
        axes = [facts[group[0]].axis for group in groups]
        require(len(set(axes)) == len(axes))
        for group in groups:
            for level in group:
                require(facts[level].repeats == prod(self._walks[outer].rows for outer in range(group[0], level)))
        sizes = [reduce(mul, [weights.shape[level] for level in group]) for group in groups]
        # Each weight is repeated for the entries that the later axes bring.
        repeats = [x.shape[axis] // size for axis, size in zip(axes, sizes, strict=True)]
        weights = T.expand_dims(weights.reshape(sizes), tuple(range(1, 2 * len(axes), 2)))
        weights = broadcast_to(weights, [n for pair in zip(sizes, repeats, strict=True) for n in pair])
        weights = weights.reshape([x.shape[axis] for axis in axes])
        return weights.dimshuffle([axes.index(axis) if axis in axes else "x" for axis in range(x.ndim)])


def _times(x: Tensor, weights: Tensor) -> Tensor:
    """An entry of weight 0 may hold anything, and 0 · NaN is NaN."""
    return T.switch(T.eq(weights, 0), 0, x) * weights


def _neutral(op: CAReduce, dtype: str) -> np.ndarray:
    """The value that changes no result of a Max, Min, All or Any."""
    wants_least = isinstance(op, Max | AnyOp)
    if dtype == "bool" or isinstance(op, All | AnyOp):
        return np.array(not wants_least, dtype)
    limits: Any = np.finfo(dtype) if dtype.startswith("float") else np.iinfo(dtype)
    return np.array(limits.min if wants_least else limits.max, dtype)


def _objects(items: Any, shape: Sequence[int]) -> np.ndarray:
    """An array of tensors. Left to itself, NumPy would look inside them."""
    return np.fromiter(items, object).reshape(shape)
