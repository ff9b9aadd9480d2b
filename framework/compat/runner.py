"""Chooses, for each call of a Theano function, between XLA and NumPy.

XLA is faster, but takes a second or more to compile each new set of shapes. The choice follows from the graph and from
counts of calls, never from a clock, so a program that is run again rounds in the same way.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.printing import Print
from pytensor.scan.op import Scan

from framework.compat.lazy import LazyTrace
from framework.engine import (
    Author,
    Convolution,
    Graph,
    IfElse,
    InputGradient,
    KernelGradient,
    Runner,
    Shared,
    Trace,
    Untraceable,
    Value,
    XlaOp,
    always_needed,
    author_of,
    kernel,
)

# Without a loop, this many shapes are compiled on sight: a full batch, a last one, and one for validation.
_FIRST_SHAPES = 3
# Any shape is compiled once it has had this many calls, if those are most of the function's calls.
_STEADY_CALLS = 20
# And in any case after this many, which have then taken longer than compiling does.
_MANY_CALLS = 2000


class LazyGraph(Graph):
    """On XLA too, it skips the branches of an `ifelse` that it does not take."""

    def trace(self, trace: Trace, values: Sequence[Value]) -> tuple[list[Value], Value]:
        return super().trace(LazyTrace(), values)


def _all_nodes(outputs: Sequence[Variable]) -> Iterator[Apply]:
    for node in toposort(outputs):
        yield node
        if isinstance(node.op, HasInnerGraph):
            yield from _all_nodes(node.op.inner_outputs)


def _may_have_effects(node: Apply) -> bool:
    return isinstance(node.op, Print) or author_of(node.op) is Author.USER


def _guards_effects(outputs: Sequence[Variable]) -> bool:
    """Whether an `ifelse` decides if an Op that prints, or a user's Op, is run."""
    always = always_needed(outputs)
    for node in toposort(outputs):
        inner = node.op.inner_outputs if isinstance(node.op, HasInnerGraph) else []
        if inner and _guards_effects(inner):
            return True
        if node not in always and any(map(_may_have_effects, [node, *_all_nodes(inner)])):
            return True
    return False


def _is_faster_in_numpy(node: Apply) -> bool:
    """XLA's float64 convolutions on a CPU are slower than the matrix products of NumPy's BLAS.

    For a scan with `until`, XLA makes room for `n_steps`, which programs set far higher than they expect to reach.
    """
    if isinstance(node.op, Scan):
        return node.op.info.as_while
    is_convolution = isinstance(node.op, Convolution | InputGradient | KernelGradient)
    return is_convolution and node.outputs[0].dtype == "float64" and node.op.groups == 1 and Trace().platform == "cpu"


def _needs_xla(node: Apply) -> bool:
    has_kernel = kernel.dispatch(type(node.op)) is not kernel.dispatch(object)
    return isinstance(node.op, XlaOp) and not has_kernel and type(node.op).perform is XlaOp.perform


class TheanoRunner(Runner):
    graph_type: Callable[..., Graph] = LazyGraph
    _graph: LazyGraph

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable], updates: Mapping[Shared, Variable]):
        super().__init__(inputs, outputs, updates)
        nodes = list(_all_nodes(self._graph.outputs))
        self._has_branches = any(isinstance(node.op, IfElse) for node in nodes)
        self._always_compiles = any(map(_needs_xla, nodes))
        if self._has_branches and _guards_effects([*outputs, *updates.values()]):
            # Nothing may be computed ahead of its branch, as the engine would do for an Op that reads a stream.
            self._first, self._graph, self._on_xla = None, LazyGraph(inputs, [*outputs, *updates.values()]), False
        if not self._always_compiles and any(map(_is_faster_in_numpy, nodes)):
            self._on_xla = False
        # A loop mostly runs over a sequence, whose length may be new at every call.
        has_loop = any(isinstance(node.op, Scan) and not node.op.info.as_while for node in nodes)
        self._first_shapes = 0 if has_loop else _FIRST_SHAPES
        self._calls: Counter[Any] = Counter()
        self._call_count = 0
        self._is_compiled: dict[Any, bool] = {}
        if has_loop and not self._always_compiles:
            _ = self._graph.host_program  # The work is done where Theano did it, and not in the first call.

    def _run_on_xla(self, values: list[Any], shared: list[Any] | None) -> list[Any] | None:
        if not self._on_xla:
            return None
        shapes = self._shapes(values)
        if not self._is_compiled.get(shapes) and not self._is_worth_compiling(shapes):
            return None
        try:
            results = super()._run_on_xla(values, shared)
        except Exception:
            if not self._has_branches:
                raise
            # XLA needs branches to fit even if they are not taken. NumPy raises the error again if it is a true one.
            self._is_compiled[shapes] = False
            return None
        if shapes not in self._is_compiled:
            self._is_compiled[self._shapes(values)] = True  # It may have learnt of more sizes among the arguments.
        return results

    def _shapes(self, values: list[Any]) -> tuple[Any, ...]:
        """All that decides which of XLA's programs a call takes."""
        arrays = [*values, *[variable.container.storage[0] for variable in self._graph.shared]]
        return *[array.shape for array in arrays], *[int(arrays[position]) for position in self._sizes]

    def _is_worth_compiling(self, shapes: tuple[Any, ...]) -> bool:
        if shapes in self._is_compiled:
            return False
        self._calls[shapes] += 1
        self._call_count += 1
        calls = self._calls[shapes]
        is_steady = calls >= _STEADY_CALLS and 2 * calls > self._call_count
        return self._always_compiles or len(self._is_compiled) < self._first_shapes or is_steady or calls >= _MANY_CALLS

    def _fall_back(self, error: Untraceable) -> None:
        if error.node is not None and isinstance(error.node.op, IfElse):
            raise error
        super()._fall_back(error)
