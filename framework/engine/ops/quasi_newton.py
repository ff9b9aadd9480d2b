"""One iteration of L-BFGS as an Op, which holds the graph of the cost so that its line search can evaluate it.

A search ends with the cost and the gradient at the new weights. The next iteration starts from those if a checksum
shows that nothing they depend on has changed, so most iterations evaluate the graph once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs

from framework.engine.compile.fingerprint import fingerprint
from framework.engine.compile.graph import Graph
from framework.engine.compile.tracing import Trace
from framework.engine.ops.base import XlaOp
from framework.engine.ops.line_search import Measured, chosen, rounding, search
from framework.engine.types import Tensor, Value

_MOST_TRIALS = 25
# After this many iterations in a row that lower neither the cost nor the gradient, rounding is all that is left.
PATIENCE = 20


class Memory(NamedTuple):
    """What one iteration leaves for the next. Vectors hold all params, flattened and joined."""

    moves: Any  # a ring of the last steps
    changes: Any  # of the gradient, over each of them
    curvatures: Any  # the product of each move with its change
    inverse: Any  # of the triangle of each move's products with its own and later changes, in the ring's order
    pairs: Any  # how many have been stored since the ring was last emptied
    checksum: Any  # of all that the graph read, where the last iteration ended
    cost: Any  # there
    gradient: Any
    extras: Any
    least_cost: Any
    least_gradient: Any  # its norm, since the cost last fell
    stalls: Any
    converged: Any

    @classmethod
    def empty(cls, history: int, size: int, extras: int, dtype: str) -> "Memory":
        most, zero = np.array(np.finfo(dtype).max), np.array(0, "int64")
        return cls(
            moves=np.zeros((history, size), dtype),
            changes=np.zeros((history, size), dtype),
            curvatures=np.ones(history, dtype),
            inverse=np.zeros((history, history), dtype),
            pairs=zero,
            checksum=np.array(-1, "int64"),
            cost=most,
            gradient=np.zeros(size, dtype),
            extras=np.zeros(extras, dtype),
            least_cost=most,
            least_gradient=most,
            stalls=zero,
            converged=np.array(False),
        )


@dataclass(frozen=True, eq=False)
class Landscape:
    """A closed graph from the params, and then whatever else it reads, to the cost, the extras and the gradients."""

    inputs: list[Variable]
    outputs: list[Tensor]

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.inputs, self.outputs)

    def __getstate__(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs}


def iteration(
    params: Sequence[Tensor],
    cost: Tensor,
    grads: Sequence[Tensor],
    extras: Tensor,
    rate: Tensor,
    memory: Memory,
    tolerance: float,
) -> tuple[list[Tensor], Tensor, Memory]:
    """What to add to each param, the value of the vector `extras` before that, and the new memory."""
    outputs = [cost, extras, *grads]
    sources = list(dict.fromkeys([*params, *(x for x in graph_inputs(outputs) if not isinstance(x, Constant))]))
    inner = [source.type() for source in sources]
    landscape = Landscape(inner, clone_replace(outputs, dict(zip(sources, inner, strict=True))))
    known, *results = LimitedMemoryStep(landscape, tolerance)(cost, rate, *memory, *sources)
    return results[: len(params)], known, Memory(*results[len(params) :])


class LimitedMemoryStep(XlaOp):
    """Its first input is the cost, whose value it never reads: that keeps the cost's own checks in the outer graph."""

    __props__ = ("landscape", "tolerance")

    def __init__(self, landscape: Landscape, tolerance: float) -> None:
        self.landscape, self.tolerance = landscape, tolerance

    def __str__(self) -> str:
        return "LBFGS"

    def make_node(self, cost: Tensor, rate: Tensor, *rest: Tensor) -> Apply:
        memory, params, _ = self._parts(rest)
        return Apply(self, [cost, rate, *rest], [variable.type() for variable in (memory.extras, *params, *memory)])

    def _parts(self, rest: Sequence[Any]) -> tuple[Memory, Sequence[Any], Sequence[Any]]:
        first = len(Memory.__annotations__)
        last = first + len(self.landscape.outputs) - 2
        return Memory(*rest[:first]), rest[first:last], rest[last:]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        memory, params, others = self._parts(inputs[2:])
        memory = Memory(*map(jnp.asarray, memory))
        dtype, ends = memory.cost.dtype, np.cumsum([param.size for param in params])

        def joined(parts: Sequence[Value]) -> Value:
            return jnp.concatenate([jnp.ravel(part).astype(dtype) for part in parts])

        def apart(vector: Value) -> list[Value]:
            pieces = zip(jnp.split(vector, ends[:-1]), params, strict=True)
            return [piece.reshape(param.shape).astype(param.dtype) for piece, param in pieces]

        def evaluate(point: Value) -> Measured:
            (cost, extras, *grads), ok = self.landscape.graph.trace(trace, [*apart(point), *others])
            return Measured(jnp.where(ok, cost, jnp.nan).astype(dtype), joined(grads), jnp.asarray(extras, dtype))

        setting = np.uint32(int(fingerprint(self.landscape.inputs, self.landscape.outputs).digest[:8], 16))
        setting, point = _checksum(setting, others), joined(params)
        is_same = _checksum(setting, [point]) == memory.checksum
        move, extras, memory = _iterate(evaluate, point, is_same, inputs[1].astype(dtype), memory, self.tolerance)
        return [extras, *apart(move), *memory._replace(checksum=_checksum(setting, [point + move]).astype("int64"))]


def _checksum(start: Value, arrays: Sequence[Value]) -> Value:
    """32 bits, which change with any entry or with their order."""
    for array in arrays:
        flat = jnp.ravel(array)
        words = flat.view("uint32") if flat.dtype.itemsize >= 4 else flat.astype("float32").view("uint32")
        words = (words ^ (words >> 15)) * np.uint32(0x85EBCA6B) + jnp.arange(len(words), dtype="uint32")
        words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
        start = jnp.uint32(start) * np.uint32(0x9E3779B1) + jnp.sum(words ^ (words >> 16), dtype="uint32")
    return start


def _iterate(
    evaluate: Callable[[Value], Measured], point: Value, is_same: Value, rate: Value, memory: Memory, tolerance: float
) -> tuple[Value, Value, Memory]:
    # Measuring afresh is a search of one trial that goes nowhere, so that the graph is compiled only once.
    def phase(number: Value, carried: tuple[Measured, Measured, Value]) -> tuple[Measured, Measured, Value]:
        here, is_fresh = carried[1], number == 0
        direction = jnp.where(is_fresh, 0, _direction(memory, here.gradient))
        # With no curvature to go by, the first step changes the weights by 1 in all, at most.
        length = rate * jnp.where(memory.pairs == 0, jnp.minimum(1, 1 / jnp.abs(here.gradient).sum()), 1)
        goes_down = (here.gradient @ direction < 0) & (jnp.abs(here.gradient).max() > tolerance)
        trials = jnp.where(is_fresh | goes_down, _MOST_TRIALS, 0)
        length, there = search(lambda t: evaluate(point + t * direction), direction, here, length, trials, is_fresh)
        return here, there, jnp.where(length > 0, length * direction, 0)

    known = Measured(memory.cost, memory.gradient, memory.extras)
    opening = known, known, jnp.zeros_like(point)
    here, there, move = jax.lax.fori_loop(is_same.astype("int32"), np.int32(2), phase, opening)
    memory = _with_pair(memory, move, there.gradient - here.gradient)._replace(**there._asdict())
    # A gradient that is not finite must reach the weights, where the Trainer's guard finds it.
    move = jnp.where(jnp.isfinite(here.gradient), move, jnp.nan)
    return move, here.extras, _with_progress(memory, here.cost, is_same, tolerance)


def _direction(memory: Memory, gradient: Value) -> Value:
    """The two-loop recursion (Nocedal, 1980), with each loop as a product (Byrd, Nocedal and Schnabel, 1994)."""
    newest = (memory.pairs - 1) % len(memory.moves)
    scale = jnp.where(memory.pairs > 0, memory.curvatures[newest] / jnp.square(memory.changes[newest]).sum(), 1)
    shares = memory.inverse @ (memory.moves @ gradient)
    scaled = scale * (gradient - shares @ memory.changes)
    return -scaled - ((memory.curvatures * shares - memory.changes @ scaled) @ memory.inverse) @ memory.moves


def _with_pair(memory: Memory, move: Value, change: Value) -> Memory:
    """A pair that shows no curvature is left out. After a search that found nothing, all are forgotten."""
    curvature, place = move @ change, memory.pairs % len(memory.moves)
    is_curved = curvature > jnp.finfo(move.dtype).eps * jnp.linalg.norm(move) * jnp.linalg.norm(change)
    is_curved &= jnp.isfinite(1 / curvature)
    # The oldest pair's row and column go, and the new pair's column comes.
    is_new = jnp.arange(len(memory.moves)) == place
    inverse = jnp.where(is_new | is_new[:, None], 0, memory.inverse)
    column = jnp.where(is_new, 1, -inverse @ (memory.moves @ change)) / curvature
    inverse = jnp.where(is_curved, jnp.where(is_new, column[:, None], inverse), memory.inverse)
    rings = memory.moves, memory.changes, memory.curvatures
    entries = chosen(is_curved, (move, change, curvature), tuple(ring[place] for ring in rings))
    moves, changes, curvatures = (
        jax.lax.dynamic_update_index_in_dim(ring, entry, place, 0) for ring, entry in zip(rings, entries, strict=True)
    )
    inverse, pairs = chosen(move.any(), (inverse, memory.pairs + is_curved), (0, 0))
    return memory._replace(moves=moves, changes=changes, curvatures=curvatures, inverse=inverse, pairs=pairs)


def _with_progress(memory: Memory, cost_before: Value, is_same: Value, tolerance: float) -> Memory:
    norm, slack = jnp.linalg.norm(memory.gradient), rounding(memory.cost)
    is_other_problem = ~is_same & (cost_before > memory.least_cost + slack)
    has_fallen = is_other_problem | (memory.cost < memory.least_cost - slack)
    has_gained = has_fallen | (norm < memory.least_gradient)
    stalls = jnp.where(has_gained, 0, memory.stalls + 1)
    return memory._replace(
        least_cost=jnp.where(has_fallen, memory.cost, memory.least_cost),
        least_gradient=jnp.where(has_gained, norm, memory.least_gradient),
        stalls=stalls,
        converged=(jnp.abs(memory.gradient).max() <= tolerance) | (stalls >= PATIENCE),
    )
