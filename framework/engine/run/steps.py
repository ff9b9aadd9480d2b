"""What XLA computes in a call of a `Loop`: a number of steps, each on its own batch.

Nothing here knows a shared variable. The program takes the values of the loop's variables by position, the state first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from framework.engine.graph.graph import Graph
from framework.engine.graph.tracing import Trace
from framework.engine.native import copies
from framework.engine.native.fusion import traced_step
from framework.engine.programs.key import Computation
from framework.engine.run.devices import Layout
from framework.engine.run.finite import stayed_finite
from framework.engine.types import Value

_MOST_RESULTS = 1 << 20  # the results of a call have a fixed size, so that any number of steps runs one program


@jax.tree_util.register_static
class Shapes(tuple[tuple[int, ...], ...]):
    """The shapes of a step's outputs. JAX keeps them with an executable, so they are known without tracing."""


class Fetching(NamedTuple):
    """How a program takes a batch from the data, as `Batches` describes it."""

    own_rows: bool
    columns: tuple[tuple[int, int], ...] | None

    def rows_by_field(self, data: Sequence[Any], rows: Any) -> list[tuple[Any, Any]]:
        """Each field, with the numbers of the rows that a batch takes from it."""
        if self.columns is None:
            return [(values, rows) for values in data]
        return [(values, rows[start:stop]) for values, (start, stop) in zip(data, self.columns, strict=True)]


class WiredGraph(NamedTuple):
    """The graph of one kind of step, and the positions of the variables that it `reads` and `writes`.

    It takes a batch and then what it reads. It gives the step's outputs and then what it writes.
    """

    graph: Graph
    reads: tuple[int, ...]
    writes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Steps(Computation):
    """Takes a count of steps, their plan, the values of the variables, and the data.

    Args:
        branches: The kinds of step. The plan says which one each step takes.
        state_count: How many of the variables, from the first on, some step writes.
        variable_count: How many there are.
        fetching: How a step takes its batch.
        layout: The devices.
        narrow: Compute float64 as float32.
        is_bfloat16: As for `Trace`.
        is_guarded: Whether to check that the state stays finite.
        names: Of the variables.
    """

    is_training = True

    branches: tuple[WiredGraph, ...]
    state_count: int
    variable_count: int
    fetching: Fetching
    layout: Layout
    narrow: bool
    is_bfloat16: bool
    is_guarded: bool
    names: tuple[str, ...] = field(compare=False)

    @property
    def sharding(self) -> jax.sharding.Sharding | None:
        return self.layout.sharding

    def trace(self, *arrays: Value) -> Any:
        """What `take` gives, and whether the state stayed finite."""
        count, plan, *others = arrays
        first = others[: self.state_count]
        own_state = copies.writable(Trace(mesh=self.layout.mesh), first)  # the steps write in place
        last, results, shapes = self.take(count, plan, *own_state, *others[self.state_count :])
        is_finite = stayed_finite(first, last, self.layout.mesh) if self.is_guarded else jnp.array(True)
        return last, results, shapes, is_finite

    def take(self, count: Value, plan: Value, *arrays: Value) -> Any:
        """The last state, a row of results for each step, and the shapes of the outputs in such a row.

        A row begins with whether the step's checks held.
        """
        first = list(arrays[: self.state_count])
        constants = list(arrays[self.state_count : self.variable_count])
        data = arrays[self.variable_count :]

        def fetch(index: Value) -> tuple[Value, list[Value]]:
            entry = jax.lax.dynamic_index_in_dim(plan, index, keepdims=False, allow_negative_indices=False)
            fields = self.fetching.rows_by_field(data, entry[1:])
            return entry[0], [self.layout.batch(values, rows, self.fetching.own_rows) for values, rows in fields]

        @jax.jit  # so that it is traced once, for both the width of the results and the loop
        def step(state: list[Value], turn: Value, batch: list[Value]) -> tuple[list[Value], Value, Shapes]:
            branches = [partial(self._step, branch, constants) for branch in self.branches]
            return branches[0](state, batch) if len(branches) == 1 else jax.lax.switch(turn, branches, state, batch)

        # Each step fetches the next one's batch. Were the rows gathered within the step, XLA would fuse that into the
        # maths, and its rounding would then depend on the size of the store.
        def advance(index: Value, carried: Any) -> Any:
            state, (turn, batch), results = carried
            state, row, _ = step(state, turn, batch)
            results = jax.lax.dynamic_update_index_in_dim(results, row, index, 0, allow_negative_indices=False)
            return state, fetch(index + 1), results

        opening = fetch(np.int32(0))
        _, row, shapes = step.eval_shape(first, *opening)
        most_steps = min(len(plan), max(_MOST_RESULTS // row.size, 1))
        empty = jnp.zeros((most_steps, row.size), row.dtype)
        count = jnp.minimum(count, most_steps)
        last, _, results = jax.lax.fori_loop(np.int32(0), count, advance, (first, opening, empty))
        return last, results, shapes

    def _step(self, branch: WiredGraph, constants: list[Value], state: list[Value], batch: list[Value]) -> Any:
        values = [*state, *constants]
        trace = Trace(narrow=self.narrow, mesh=self.layout.mesh, is_bfloat16=self.is_bfloat16)
        outputs, written, ok = _traced(trace, branch, batch, values)
        for position, new in zip(branch.writes, written, strict=True):
            old = values[position]
            if new.shape != old.shape:
                raise ValueError(
                    f"An update changes the shape of {self.names[position]} from {old.shape} to {new.shape}. State "
                    "must keep its shape, also for a short last batch."
                )
            values[position] = jnp.asarray(new, old.dtype)
        row = jnp.concatenate([jnp.ravel(value).astype("float64") for value in (ok, *outputs)])
        return values[: self.state_count], row, Shapes(output.shape for output in outputs)


def _traced(
    trace: Trace, branch: WiredGraph, batch: list[Value], values: list[Value]
) -> tuple[list[Value], list[Value], Value]:
    """A step's outputs, the new values of what it writes, and whether its checks held."""
    inputs, results = branch.graph.optimised
    arguments = [*batch, *(values[position] for position in branch.reads)]
    count = len(results) - len(branch.writes)
    input_at = dict(zip(branch.reads, inputs[len(batch) :], strict=True))
    updates = list(zip(map(input_at.get, branch.writes), results[count:], strict=True))
    traced, ok = trace.checked(traced_step, trace, dict(zip(inputs, arguments, strict=True)), results[:count], updates)
    return traced[:count], traced[count:], ok
