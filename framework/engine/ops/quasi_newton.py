"""One iteration of L-BFGS as an Op, which holds the graph of the cost so that its line search can evaluate it.

A search ends with the cost and the gradient at the new weights. The next iteration starts from those if it has the
very same weights, and its caller says that all else is the same too. Otherwise it evaluates the graph first.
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

from framework.engine.graph.graph import Graph
from framework.engine.graph.tracing import Trace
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
    scales: Any  # the diagonal of the inverse curvature that the pairs correct, but for a factor
    point: Any  # where the last search ended
    is_known: Any  # whether there has been a search, so that the next three were measured there
    cost: Any
    gradient: Any
    extras: Any
    least_cost: Any
    least_gradient: Any  # its norm, since the cost last fell
    stalls: Any
    converged: Any

    @classmethod
    def declared(cls, history: int, size: int, extras: int, dtype: str) -> "Memory":
        """For each part, its shape, the number that fills it at first, and its dtype."""
        most = float(np.finfo(dtype).max)
        return cls(
            moves=((history, size), 0, dtype),
            changes=((history, size), 0, dtype),
            curvatures=((history,), 1, dtype),
            inverse=((history, history), 0, dtype),
            pairs=((), 0, "int64"),
            scales=((size,), 1, dtype),
            point=((size,), 0, dtype),
            is_known=((), False, "bool"),
            cost=((), most, dtype),
            gradient=((size,), 0, dtype),
            extras=((extras,), 0, dtype),
            least_cost=((), most, dtype),
            least_gradient=((), most, dtype),
            stalls=((), 0, "int64"),
            converged=((), False, "bool"),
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
    is_repeated: Tensor,
    memory: Memory,
    tolerance: float,
) -> tuple[list[Tensor], Tensor, Memory]:
    """What to add to each param, the value of the vector `extras` before that, and the new memory.

    `is_repeated` says that all that the graph reads, besides the params, is as it was in the last iteration.
    """
    outputs = [cost, extras, *grads]
    sources = list(dict.fromkeys([*params, *(x for x in graph_inputs(outputs) if not isinstance(x, Constant))]))
    inner = [source.type() for source in sources]
    landscape = Landscape(inner, clone_replace(outputs, dict(zip(sources, inner, strict=True))))
    known, *results = LimitedMemoryStep(landscape, tolerance)(cost, rate, is_repeated, *memory, *sources)
    return results[: len(params)], known, Memory(*results[len(params) :])


class LimitedMemoryStep(XlaOp):
    """Its first input is the cost, whose value it never reads: that keeps the cost's own checks in the outer graph."""

    stable_name = "lbfgs_step"
    __props__ = ("landscape", "tolerance")

    def __init__(self, landscape: Landscape, tolerance: float) -> None:
        self.landscape, self.tolerance = landscape, tolerance

    def __str__(self) -> str:
        return "LBFGS"

    def make_node(self, cost: Tensor, rate: Tensor, is_repeated: Tensor, *rest: Tensor) -> Apply:
        memory, params, _ = self._parts(rest)
        outputs = [variable.type() for variable in (memory.extras, *params, *memory)]
        return Apply(self, [cost, rate, is_repeated, *rest], outputs)

    def _parts(self, rest: Sequence[Any]) -> tuple[Memory, Sequence[Any], Sequence[Any]]:
        first = len(Memory.__annotations__)
        last = first + len(self.landscape.outputs) - 2
        return Memory(*rest[:first]), rest[first:last], rest[last:]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        _, rate, is_repeated, *rest = inputs
        memory, params, others = self._parts(rest)
        memory = Memory(*map(jnp.asarray, memory))
        dtype, ends = memory.cost.dtype, np.cumsum([param.size for param in params])

        def joined(parts: Sequence[Value]) -> Value:
            return jnp.concatenate([jnp.ravel(part).astype(dtype) for part in parts])

        def apart(vector: Value) -> list[Value]:
            pieces = zip(jnp.split(vector, ends[:-1]), params, strict=True)
            return [piece.reshape(param.shape).astype(param.dtype) for piece, param in pieces]

        def evaluate(point: Value) -> Measured:
            (cost, extras, *grads), ok = self.landscape.graph.trace(trace, [*apart(point), *others])
            cost = jnp.where(ok, cost, jnp.nan).astype(dtype)
            return Measured(point, cost, joined(grads), jnp.asarray(extras, dtype))

        memory = memory._replace(is_known=memory.is_known & is_repeated)
        move, extras, memory = _iterate(evaluate, joined(params), rate.astype(dtype), memory, self.tolerance)
        return [extras, *apart(move), *memory._replace(is_known=jnp.array(True))]


def _iterate(
    evaluate: Callable[[Value], Measured], point: Value, rate: Value, memory: Memory, tolerance: float
) -> tuple[Value, Value, Memory]:
    # Measuring afresh is a search of one trial that goes nowhere, so that the graph is compiled only once.
    def phase(number: Value, carried: tuple[Measured, Measured, Value]) -> tuple[Measured, Measured, Value]:
        here, is_fresh = carried[1], number == 0
        direction = jnp.where(is_fresh, 0, _direction(memory, here.gradient))
        # With no curvature to go by, the first step changes the weights by 1 in all, at most.
        length = rate * jnp.where(memory.pairs == 0, jnp.minimum(1, 1 / jnp.abs(here.gradient).sum()), 1)
        goes_down = (here.gradient @ direction < 0) & (jnp.abs(here.gradient).max() > tolerance)
        trials = jnp.where(is_fresh | goes_down, _MOST_TRIALS, 0)
        length, there = search(lambda move: evaluate(point + move), direction, here, length, trials, is_fresh)
        return here, there, jnp.where(length > 0, length * direction, 0)

    known = Measured(memory.point, memory.cost, memory.gradient, memory.extras)
    is_known = memory.is_known & jnp.all(point == known.point)
    opening = known, known, jnp.zeros_like(point)
    here, there, move = jax.lax.fori_loop(is_known.astype("int32"), np.int32(2), phase, opening)
    memory = _with_pair(memory, move, there.gradient - here.gradient)._replace(**there._asdict())
    # A gradient that is not finite must reach the weights, where the Trainer's guard finds it.
    move = jnp.where(jnp.isfinite(here.gradient), move, jnp.nan)
    return move, here.extras, _with_progress(memory, here.cost, known.cost, tolerance)


def _direction(memory: Memory, gradient: Value) -> Value:
    """The two-loop recursion (Nocedal, 1980), with each loop as a product (Byrd, Nocedal and Schnabel, 1994)."""
    newest = (memory.pairs - 1) % len(memory.moves)
    move, change, scales = memory.moves[newest], memory.changes[newest], memory.scales
    # The geometric mean of the two factors that fit the newest pair (Barzilai and Borwein, 1988).
    factor = jnp.sqrt(move @ (move / scales)) / jnp.sqrt(change @ (change * scales))
    shares = memory.inverse @ (memory.moves @ gradient)
    scaled = jnp.where(memory.pairs > 0, factor * scales, 1) * (gradient - shares @ memory.changes)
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
    scales = jnp.where(is_curved, _with_curvature(memory.scales, move, change), memory.scales)
    inverse, scales, pairs = chosen(move.any(), (inverse, scales, memory.pairs + is_curved), (0, 1, 0))
    return memory._replace(
        moves=moves, changes=changes, curvatures=curvatures, inverse=inverse, scales=scales, pairs=pairs
    )


def _with_curvature(scales: Value, move: Value, change: Value) -> Value:
    """The diagonal of a BFGS update of the diagonal matrix (Gilbert and Lemaréchal, 1989)."""
    move, change = move / jnp.abs(move).max(), change / jnp.abs(change).max()  # only their directions matter
    along_move, along_change = move * move / scales, change * change * scales
    scales = scales / (1 - along_move / along_move.sum() + along_change / along_change.sum())
    least = jnp.finfo(scales.dtype).eps
    return jnp.clip(scales, least, 1 / least)


def _with_progress(memory: Memory, cost_before: Value, last_cost: Value, tolerance: float) -> Memory:
    """`cost_before` is where this search began, and `last_cost` where the one before it ended."""
    norm, slack = jnp.linalg.norm(memory.gradient), rounding(memory.cost)
    is_other_problem = cost_before > last_cost + slack
    has_fallen = is_other_problem | (memory.cost < memory.least_cost - slack)
    has_gained = has_fallen | (norm < memory.least_gradient)
    stalls = jnp.where(has_gained, 0, memory.stalls + 1)
    return memory._replace(
        least_cost=jnp.where(has_fallen, memory.cost, memory.least_cost),
        least_gradient=jnp.where(has_gained, norm, memory.least_gradient),
        stalls=stalls,
        converged=(jnp.abs(memory.gradient).max() <= tolerance) | (stalls >= PATIENCE),
    )
