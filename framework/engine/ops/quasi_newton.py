"""One iteration of L-BFGS as an Op, which holds the graph of the cost so that its line search can evaluate it."""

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

from framework.engine.compile.graph import Graph
from framework.engine.compile.tracing import Trace
from framework.engine.ops.base import XlaOp
from framework.engine.ops.line_search import chosen, rounding, search
from framework.engine.types import Tensor, Value

_MOST_TRIALS = 25
# After this many iterations in a row that lower neither the cost nor the gradient, rounding is all that is left.
PATIENCE = 20


class Memory(NamedTuple):
    """What one iteration leaves for the next. Vectors hold all params, flattened and joined."""

    moves: Any  # a ring of the last steps
    changes: Any  # of the gradient, over each of them
    curvatures: Any  # the product of each move with its change
    pairs: Any  # how many have been stored since the ring was last emptied
    cost: Any  # where the last iteration ended
    gradient: Any
    least_cost: Any
    least_gradient: Any  # its norm, since the cost last fell
    stalls: Any
    converged: Any

    @classmethod
    def empty(cls, history: int, size: int, dtype: str) -> "Memory":
        def full(shape: tuple[int, ...], value: float) -> np.ndarray:
            return np.full(shape, value, dtype)

        ring, zero, most = full((history, size), 0), np.array(0, "int64"), full((), float(np.finfo(dtype).max))
        return cls(ring, ring, full((history,), 1), zero, most, full((size,), 0), most, most, zero, np.array(False))


@dataclass(frozen=True, eq=False)
class Landscape:
    """A closed graph from the params, and then whatever else it reads, to the cost and its gradients."""

    inputs: list[Variable]
    outputs: list[Tensor]

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.inputs, self.outputs)

    def __getstate__(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs}


def iteration(
    params: Sequence[Tensor], cost: Tensor, grads: Sequence[Tensor], rate: Tensor, memory: Memory, tolerance: float
) -> tuple[list[Tensor], Memory]:
    """What to add to each param, and the new memory."""
    roots = [root for root in graph_inputs([cost, *grads]) if not isinstance(root, Constant)]
    sources = list(dict.fromkeys([*params, *roots]))
    inner = [source.type() for source in sources]
    landscape = Landscape(inner, clone_replace([cost, *grads], dict(zip(sources, inner, strict=True))))
    results = LimitedMemoryStep(landscape, tolerance)(cost, rate, *memory, *sources)
    return results[: len(params)], Memory(*results[len(params) :])


class LimitedMemoryStep(XlaOp):
    __props__ = ("landscape", "tolerance")

    def __init__(self, landscape: Landscape, tolerance: float) -> None:
        self.landscape, self.tolerance = landscape, tolerance

    def __str__(self) -> str:
        return "LBFGS"

    def make_node(self, cost: Tensor, rate: Tensor, *rest: Tensor) -> Apply:
        memory, params, _ = self._parts(rest)
        return Apply(self, [cost, rate, *rest], [variable.type() for variable in (*params, *memory)])

    def _parts(self, rest: Sequence[Any]) -> tuple[Memory, Sequence[Any], Sequence[Any]]:
        first = len(Memory.__annotations__)
        last = first + len(self.landscape.outputs) - 1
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

        def evaluate(point: Value) -> tuple[Value, Value]:
            (cost, *grads), ok = self.landscape.graph.trace(trace, [*apart(point), *others])
            return jnp.where(ok, cost, jnp.nan).astype(dtype), joined(grads)

        cost, rate = (jnp.asarray(value, dtype) for value in inputs[:2])
        move, memory = _iterate(evaluate, joined(params), cost, rate, memory, self.tolerance)
        return [*apart(move), *memory]


def _iterate(
    evaluate: Callable[[Value], tuple[Value, Value]],
    point: Value,
    cost: Value,
    rate: Value,
    memory: Memory,
    tolerance: float,
) -> tuple[Value, Memory]:
    # The last search ended with the gradient here, unless the batch, the weights or the cost have changed since. A
    # change too slight to show in the cost spoils one search at most, since a stall is followed by a fresh gradient.
    is_same = jnp.abs(cost - memory.cost) <= np.sqrt(np.finfo(cost.dtype).eps) * jnp.abs(cost)
    is_known = is_same & (memory.stalls == 0) & ~memory.converged

    # Getting a fresh gradient is a search of one trial that goes nowhere, so that the cost is compiled only once.
    def phase(number: Value, carried: Any) -> Any:
        _, _, cost, gradient, _ = carried
        is_fresh = number == 0
        direction = jax.lax.cond(is_fresh, jnp.zeros_like, lambda one: _direction(memory, one), gradient)
        # With no curvature to go by, the first step changes the weights by 1 in all, at most.
        length = rate * jnp.where(memory.pairs == 0, jnp.minimum(1, 1 / jnp.abs(gradient).sum()), 1)
        goes_down = (gradient @ direction < 0) & (jnp.abs(gradient).max() > tolerance)
        trials = jnp.where(is_fresh, 1, jnp.where(goes_down, _MOST_TRIALS, 0))
        found, new_gradient = search(
            lambda length: evaluate(point + length * direction),
            direction,
            jnp.where(is_fresh, jnp.inf, cost),
            jnp.where(is_fresh, 0, gradient),
            length,
            trials,
        )
        # A gradient that is not finite here must reach the weights, where the Trainer's guard finds it.
        new_gradient = jnp.where(jnp.isfinite(found.cost), new_gradient, jnp.nan)
        return cost, gradient, found.cost, new_gradient, found.length * direction

    zeros = jnp.zeros_like(point)
    opening = (cost, zeros, memory.cost, jnp.where(is_known, memory.gradient, 1), zeros)
    cost, gradient, new_cost, new_gradient, move = jax.lax.fori_loop(
        is_known.astype("int32"), np.int32(2), phase, opening
    )
    memory = _with_pair(memory, move, new_gradient - gradient)
    memory = _with_progress(memory._replace(cost=new_cost, gradient=new_gradient), cost, is_same, tolerance)
    return move, memory


def _direction(memory: Memory, gradient: Value) -> Value:
    """The two-loop recursion (Nocedal, 1980), with the scale of the newest pair."""
    size = len(memory.moves)
    kept = jnp.minimum(memory.pairs, size)

    def pair(age: Value) -> tuple[Value, Value, Value]:
        place = (memory.pairs - 1 - age) % size
        return memory.moves[place], memory.changes[place], memory.curvatures[place]

    def backwards(age: Value, carried: Any) -> Any:
        vector, shares = carried
        move, change, curvature = pair(age)
        share = move @ vector / curvature
        return vector - share * change, shares.at[age].set(share)

    def forwards(number: Value, vector: Value) -> Value:
        age = kept - 1 - number
        move, change, curvature = pair(age)
        return vector + (shares[age] - change @ vector / curvature) * move

    vector, shares = jax.lax.fori_loop(0, kept, backwards, (-gradient, jnp.zeros_like(memory.curvatures)))
    _, change, curvature = pair(0)
    return jax.lax.fori_loop(0, kept, forwards, vector * jnp.where(kept > 0, curvature / (change @ change), 1))


def _with_pair(memory: Memory, move: Value, change: Value) -> Memory:
    """A pair that shows no curvature is left out. After a search that found nothing, all are forgotten."""
    curvature, place = move @ change, memory.pairs % len(memory.moves)
    is_curved = curvature > jnp.finfo(move.dtype).eps * jnp.linalg.norm(move) * jnp.linalg.norm(change)
    rings = memory.moves, memory.changes, memory.curvatures
    entries = chosen(is_curved, (move, change, curvature), tuple(ring[place] for ring in rings))
    moves, changes, curvatures = (
        jax.lax.dynamic_update_index_in_dim(ring, entry, place, 0) for ring, entry in zip(rings, entries, strict=True)
    )
    pairs = jnp.where(move.any(), memory.pairs + is_curved, 0)
    return memory._replace(moves=moves, changes=changes, curvatures=curvatures, pairs=pairs)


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
