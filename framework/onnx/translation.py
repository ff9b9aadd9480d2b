"""Walking a PyTensor graph, and writing each node in its ONNX form."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle

from framework.engine import Author, Trace, author_of, perform, shared_in, simplified
from framework.onnx.builder import Builder, Value


class NoForm(Exception):
    """An Op cannot be written in ONNX. `nodes` has its node, and then those of the loops around it."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)
        self.nodes: list[Apply] = []


@singledispatch
def form(op: Op, node: Apply, translation: "Translation", *inputs: Value) -> Any:
    """The value of a node, or a list of them. `form.register(OpClass)` adds an Op."""
    raise NoForm


class Translation:
    """What the forms share while one file is written. With `narrow`, float64 is computed as float32, as XLA does."""

    def __init__(self, builder: Builder, *, narrow: bool) -> None:
        self.builder = builder
        trace = Trace(narrow=narrow)
        self.dtype = trace.dtype
        self.narrowed = trace.narrowed
        self.inside_an_op = False  # true while the inner graph of an OpFromGraph is written
        self.read: set[Variable] = set()  # A form may give None for an output that is not among these.

    def run(self, inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[Value]) -> list[Value]:
        """The values of `outputs`, from a graph that is first simplified and stabilised as it is for `predict`."""
        shared = shared_in(outputs)
        graph = simplified([*inputs, *shared], outputs)
        weights = [self._constant(variable, variable.get_value(borrow=True)) for variable in shared]
        return self.run_as_it_is(graph.inputs, graph.outputs, [*values, *weights])

    def run_as_it_is(self, inputs: Sequence[Variable], outputs: Sequence[Variable], values: Sequence[Any]) -> list[Any]:
        known = {variable: self._cast(variable, value) for variable, value in zip(inputs, values, strict=True)}

        def value_of(variable: Variable) -> Any:
            return self._constant(variable, variable.data) if isinstance(variable, Constant) else known[variable]

        nodes = list(toposort(outputs, blockers=inputs))
        self.read.update(outputs, *(node.inputs for node in nodes))
        for node in nodes:
            try:
                results = self._apply(node, list(map(value_of, node.inputs)))
            except NoForm as error:
                error.nodes.append(node)
                raise
            known.update({out: self._cast(out, result) for out, result in zip(node.outputs, results, strict=True)})
        return list(map(value_of, outputs))

    def size(self, variable: Variable, value: Value, axis: int) -> Value:
        """The size of an axis, as a constant if the variable's type has it."""
        declared = variable.type.shape[axis]
        return value.size(axis) if declared is None else self.builder.value(declared)

    def _apply(self, node: Apply, inputs: list[Any]) -> Sequence[Any]:
        if any(np.dtype(getattr(v.type, "dtype", "int8")).kind == "c" for v in (*node.inputs, *node.outputs)):
            raise NoForm("ONNX has no arithmetic on complex numbers")
        arrays = _computed_now(node, inputs)
        # A transposed or repeated weight stays a node, or the file would hold its numbers twice.
        is_copy = isinstance(node.op, Alloc) or (isinstance(node.op, DimShuffle) and len(node.op.shuffle) > 1)
        if arrays is not None and not is_copy:
            return list(map(self._constant, node.outputs, arrays))
        result = form(node.op, node, self, *inputs)
        if arrays is not None:
            result.array = np.asarray(arrays[0], result.dtype)
        return result if isinstance(result, list | tuple) else [result]

    def _constant(self, variable: Variable, data: Any) -> Any:
        """None for what is no array: a size that is left out, or a random generator."""
        return self.builder.constant(data).astype(self.dtype(variable)) if hasattr(variable.type, "dtype") else None

    def _cast(self, variable: Variable, value: Value | None) -> Value | None:
        return None if value is None else value.astype(self.dtype(variable))


def _computed_now(node: Apply, inputs: list[Any]) -> list[Any] | None:
    """The outputs of one of PyTensor's own Ops on weights and constants alone, which thus needs no form."""
    is_plain = author_of(node.op) is Author.PYTENSOR and not isinstance(node.op, HasInnerGraph | OpFromGraph)
    if not is_plain or hasattr(node.op, "n_outs") or any(value is None or value.array is None for value in inputs):
        return None
    arrays = [np.array(value.array, variable.type.dtype) for variable, value in zip(node.inputs, inputs, strict=True)]
    are_tensors = [hasattr(variable.type, "broadcastable") for variable in node.inputs]
    return perform(node, [a if is_tensor else a[()] for a, is_tensor in zip(arrays, are_tensors, strict=True)])
