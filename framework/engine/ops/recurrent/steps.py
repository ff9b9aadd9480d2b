"""The graph of one step of a recurrence, and the surgery that moves work out of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as T
from pytensor.compile.ops import ViewOp
from pytensor.gradient import GradClip
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape

from framework.engine import internals
from framework.engine.authors import Author, author_of
from framework.engine.graph.graph import Graph
from framework.engine.types import Tensor

_ARITHMETIC = (ps.Add, ps.Sub, ps.Mul, ps.Neg, ps.Sqr, ps.Switch, ps.Cast, ps.Identity, ps.Second)


@dataclass(frozen=True, eq=False)
class Step:
    """A closed graph from (items, state, constants) to (new_state, emitted)."""

    items: list[Tensor]
    state: list[Tensor]
    constants: list[Variable]
    new_state: list[Tensor]
    emitted: list[Tensor]

    @property
    def inputs(self) -> list[Variable]:
        return [*self.items, *self.state, *self.constants]

    @property
    def outputs(self) -> list[Tensor]:
        return [*self.new_state, *self.emitted]

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.inputs, self.outputs)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "graph"}


def is_float(variable: Variable) -> bool:
    return isinstance(variable.type, T.TensorType) and variable.type.dtype.startswith("float")


def item_of(sequence: Tensor) -> Tensor:
    """A placeholder for one step of a time-major sequence."""
    return T.tensor(dtype=sequence.dtype, shape=sequence.type.shape[1:])


def merge_time(sequence: Tensor) -> Tensor:
    """(time, rows, width) as (time * rows, width)."""
    return sequence.reshape((sequence.shape[0] * sequence.shape[1], sequence.shape[2]))


def is_product(node: Apply | None) -> bool:
    """Whether the node multiplies two matrices, as either `dot` or `@` writes it."""
    if node is None:
        return False
    core = node.op.core_op if isinstance(node.op, Blockwise) else node.op
    return isinstance(core, Dot) and node.outputs[0].ndim == 2


def transposed(matrix: Tensor) -> Tensor:
    node = matrix.owner
    if node is not None and isinstance(node.op, DimShuffle) and tuple(node.op.new_order) == (1, 0):
        return node.inputs[0]
    return matrix.T


def summands(total: Tensor) -> list[Tensor]:
    """The terms of a sum of matrix products, or else the expression itself."""
    node = total.owner
    if node is not None and isinstance(node.op, SpecifyShape):
        terms = summands(node.inputs[0])
    elif node is not None and isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, ps.Add):
        if any(term.type.broadcastable != total.type.broadcastable for term in node.inputs):
            return [total]
        terms = [part for term in node.inputs for part in summands(term)]
    else:
        return [total]
    return terms if any(is_product(term.owner) for term in terms) else [total]


def dependents(outputs: Sequence[Variable], roots: Iterable[Variable]) -> set[Variable]:
    """The roots, and every variable on the way to `outputs` that is computed from one."""
    found = set(roots)
    for node in toposort(outputs):
        if not found.isdisjoint(node.inputs):
            found.update(node.outputs)
    return found


def substitute(outputs: Sequence[Variable], replacements: Mapping[Variable, Variable]) -> list[Variable]:
    """`outputs` with the replacements made. Nodes that they do not reach are kept, not copied."""
    new = dict(replacements)
    for node in toposort(outputs, blockers=list(replacements)):
        if any(variable in new for variable in node.inputs):
            copy = node.clone_with_new_inputs([new.get(variable, variable) for variable in node.inputs])
            for old, copied in zip(node.outputs, copy.outputs, strict=True):
                new.setdefault(old, copied)
    return [new.get(variable, variable) for variable in outputs]


def clipped_in_step(outputs: Sequence[Tensor], item: Tensor) -> list[Tensor]:
    """Values that must stay in the loop even if they never change, since their gradient is not linear.

    `grad_clip(weights)` in a step clips the gradient of each step. Made before the step, it clips their sum. A user's
    own marker may do the like. `item` is a placeholder that was made just before the step.
    """
    return [
        output
        for node in toposort(outputs)
        if isinstance(node.op, GradClip) or (isinstance(node.op, ViewOp) and author_of(node.op) is Author.USER)
        for output in node.outputs
        if internals.is_made_after(output, item)
    ]


def hoist_products(
    outputs: Sequence[Tensor], sequences: Mapping[Tensor, Tensor], per_step: Sequence[Tensor]
) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
    """Turn each `item @ constant` into an item of a new sequence, computed by one large product before the loop."""
    varying = dependents(outputs, [*sequences, *per_step])
    replacements, extended = {}, dict(sequences)
    for node in toposort(outputs):
        if is_product(node) and node.inputs[0] in sequences and node.inputs[1] not in varying:
            sequence, weights = sequences[node.inputs[0]], node.inputs[1]
            item = replacements[node.outputs[0]] = node.outputs[0].type()
            product = T.dot(merge_time(sequence), weights)
            extended[item] = product.reshape((sequence.shape[0], sequence.shape[1], weights.shape[1]))
    return substitute(outputs, replacements), extended


def capture(outputs: Sequence[Tensor], placeholders: Sequence[Tensor]) -> tuple[list[Tensor], dict[Variable, Variable]]:
    """Close a graph: all that is the same at every step is computed outside, and enters through a new placeholder."""
    varying = dependents(outputs, placeholders)
    nodes = list(toposort(outputs))
    used = [*(variable for node in nodes if node.outputs[0] in varying for variable in node.inputs), *outputs]
    # Literals stay inside, where rewrites can see their values.
    leaves = [v for v in [*(v for node in nodes for v in node.inputs), *outputs] if v.owner is None]
    live = dependents(outputs, [leaf for leaf in leaves if not isinstance(leaf, Constant)])
    inner = {variable: variable.type() for variable in used if variable in live and variable not in varying}
    return substitute(outputs, inner), {placeholder: outer for outer, placeholder in inner.items()}


def worth_keeping(outputs: Sequence[Tensor], placeholders: Sequence[Tensor]) -> list[Tensor]:
    """The values of a step that the backward pass should read back rather than compute again."""
    varying = dependents(outputs, placeholders)
    return [
        variable
        for node in toposort(outputs)
        if not isinstance(node.op, DimShuffle | Join | Reshape | SpecifyShape)
        and not (isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, _ARITHMETIC))
        for variable in node.outputs
        if variable in varying and is_float(variable)
    ]
