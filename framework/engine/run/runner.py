"""Running a graph once per call, on XLA as far as it allows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from framework._support.notices import warn
from framework.engine.authors import Author, author_of
from framework.engine.graph.graph import Graph
from framework.engine.graph.tracing import Trace, Untraceable, lower
from framework.engine.lowerings.foreign import lower_foreign
from framework.engine.programs.jitted import Jitted
from framework.engine.programs.key import Computation
from framework.engine.programs.shapes_seen import ShapesSeen
from framework.engine.run import memory
from framework.engine.types import Shared, Value, is_dense_array
from framework.errors import SlowPathWarning

_CHEAP = (Elemwise, DimShuffle, Subtensor, ScalarFromTensor, Shape, Shape_i, MakeVector, Reshape, SpecifyShape)
# A size that is an argument is compiled in, for this many of its values. Further ones run on the host.
_MOST_VARIANTS = 16
_ARRAY_LIKES = (jax.Array, np.generic)


@dataclass(frozen=True, eq=False)
class _Call(Computation):
    """One call of a graph. `sizes` has the position and the value of each argument that is compiled in."""

    graph: Graph
    narrow: bool
    sizes: tuple[tuple[int, int], ...]

    def trace(self, *arrays: Value) -> Any:
        """The outputs, and whether the checks held. That is None if there are no checks."""
        sizes = dict(self.sizes)
        values = [sizes.get(position, array) for position, array in enumerate(arrays)]
        results, ok = self.graph.trace(Trace(narrow=self.narrow), values)
        # A copy, since a result that is just an argument would share its memory.
        results = [
            jnp.array(result, None if self.narrow else variable.type.dtype, copy=True)
            for result, variable in zip(results, self.graph.outputs, strict=True)
        ]
        return results, None if ok is np.True_ else ok


class Runner:
    """Computes `outputs` as writable NumPy arrays, and gives each shared variable in `updates` its new value.

    With `narrow`, XLA computes float64 as float32. Unless it is `compiled`, NumPy computes everything.
    """

    graph_type: Callable[..., Graph] = Graph

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        updates: Mapping[Shared, Variable],
        *,
        narrow: bool = False,
        compiled: bool = True,
        shapes_seen: ShapesSeen | None = None,
    ) -> None:
        self._narrow = narrow
        self._output_count = len(outputs)
        self._updated = list(updates)
        self._shapes_seen = shapes_seen
        results = [*outputs, *updates.values()]
        # What the host computes first reaches the rest of the graph as further inputs.
        early = _computed_first(results)
        self._first = self.graph_type(inputs, early) if early else None
        stand_ins = [variable.type() for variable in early]
        if early:
            results = clone_replace(results, dict(zip(early, stand_ins, strict=True)))
        self._graph = self.graph_type([*inputs, *stand_ins], results)
        self._on_xla = compiled and all(map(is_dense_array, [*self._graph.sources, *results]))
        # A variable made by hand may change its shape, which would take another executable.
        self._has_fixed_shapes = self._on_xla and all(
            None not in variable.type.shape for variable in self._graph.shared
        )
        self._sizes: list[int] = []  # the positions of the arguments that are compiled in
        self._variants: dict[tuple[int, ...], Jitted] = {}  # by the values of those

    def __call__(self, values: list[Any], shared: list[jax.Array] | None = None) -> list[Any]:
        """With `shared`, from `read_shared`, several calls see the same weights although another thread trains."""
        return [np.array(x) if isinstance(x, _ARRAY_LIKES) else x for x in self._outputs(values, shared)]

    def in_place(self, values: list[Any]) -> list[np.ndarray]:
        """As a call, but the outputs stay in the device's memory, from where another call takes them with no copy."""
        return [memory.to_host(x) if isinstance(x, jax.Array) else np.asarray(x) for x in self._outputs(values, None)]

    def _outputs(self, values: list[Any], shared: list[jax.Array] | None) -> list[Any]:
        if self._first:
            values = [*values, *self._first.on_host(values)]
        results = self._run_on_xla(values, shared)
        if results is None:
            results = self._graph.on_host(values)
        if self._updated:
            apply_updates(self._updated, results[self._output_count :])
        return results[: self._output_count]

    @property
    def shared(self) -> list[Shared]:
        return self._graph.shared

    def on_xla(self, values: list[Any], shared: list[jax.Array]) -> list[np.ndarray]:
        """The outputs of a graph with no updates, for a caller that has its own fallback. Any failure is an error."""
        if self._first or not self._on_xla:
            raise Untraceable("a part of the graph runs on the host")
        results = self._call_program(values, shared)
        if results is None:
            raise ValueError("A run-time check has failed.")
        return [np.array(result) for result in results]

    def read_shared(self) -> list[jax.Array] | None:
        """The present values of the shared variables, unless a call changes some."""
        return memory.read_all(self._graph.shared) if self._on_xla and not self._updated else None

    def _run_on_xla(self, values: list[Any], shared: list[jax.Array] | None) -> list[Any] | None:
        """None if XLA cannot hold the graph, or if a check failed, whose error the host will raise."""
        while self._on_xla:
            try:
                return self._call_program(values, shared)
            except Untraceable as error:
                self._fall_back(error)
        return None

    def _call_program(self, values: list[Any], shared: list[jax.Array] | None) -> list[Any] | None:
        arrays = [*map(memory.to_device, values), *(shared or memory.read_all(self._graph.shared))]
        sizes = tuple([int(arrays[position]) for position in self._sizes])
        if sizes not in self._variants:
            if len(self._variants) >= _MOST_VARIANTS:
                return None
            call = _Call(self._graph, self._narrow, tuple(zip(self._sizes, sizes, strict=True)))
            self._variants[sizes] = Jitted(call, self._shapes_seen)
        results, ok = self._variants[sizes](*arrays, varying=values if self._has_fixed_shapes else None)
        return results if ok is None or np.asarray(ok) else None

    def _fall_back(self, error: Untraceable) -> None:
        """Compile in the whole numbers that the failing node depends on; if there are no more, leave XLA."""
        needed = set(ancestors(error.node.inputs)) if error.node else set()
        more = [
            position
            for position, variable in enumerate(self._graph.optimised.inputs)
            if variable in needed and position not in self._sizes and _is_count(variable)
        ]
        self._variants.clear()
        self._sizes += more
        if not more:
            self._on_xla = False
            warn(f"This function runs in Python, not XLA, because {error}.", SlowPathWarning)


def _is_count(variable: Variable) -> bool:
    return bool(variable.type.ndim == 0 and variable.type.dtype.startswith(("int", "uint")))


def _computed_first(outputs: Sequence[Variable]) -> list[Variable]:
    """What the host computes before XLA starts: host-only Ops, feeders, and slices of the data with run-time bounds."""
    early: list[Variable] = []
    by_shape: set[Variable] = set()  # known once the shapes are
    costly: set[Variable] = set()
    for node in toposort(outputs):
        known = [isinstance(variable, Constant) or variable in by_shape for variable in node.inputs]
        if all(known) or isinstance(node.op, Shape | Shape_i):
            by_shape.update(node.outputs)
        if not isinstance(node.op, _CHEAP) or not costly.isdisjoint(node.inputs):
            costly.update(node.outputs)
        cheap = costly.isdisjoint(node.inputs)
        if getattr(node.op, "host_only", False) or (cheap and (_slices_late(node, known) or _feeds(node))):
            early += node.outputs
    return early


def _feeds(node: Apply) -> bool:
    """A user's Op that makes arrays from scalars or nothing may be reading a stream: it must be called just once."""
    if author_of(node.op) is not Author.PYTENSOR and lower.dispatch(type(node.op)) is lower_foreign:
        return all(getattr(variable.type, "ndim", 1) == 0 for variable in node.inputs)
    return False


def _slices_late(node: Apply, known: list[bool]) -> bool:
    if not isinstance(node.op, Subtensor):
        return False
    bounds = [b for part in node.op.idx_list if isinstance(part, slice) for b in (part.start, part.stop, part.step)]
    return not all(known[1 + position] for position in bounds if position is not None)


def apply_updates(variables: list[Shared], values: list[Any]) -> None:
    """Store new values, each in its variable's own dtype and declared shape."""
    for i, (variable, value) in enumerate(zip(variables, values, strict=True)):
        if is_dense_array(variable) and value.dtype != variable.type.dtype:
            values[i] = np.array(value, variable.type.dtype)
    memory.write(variables, values)
