"""Putting an ONNX graph together from nodes, with arithmetic on its values. It knows nothing of PyTensor."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = {"": 18, "ai.onnx.ml": 3}
_IR_VERSION = 8
INT64, BOOL, TEXT = np.dtype("int64"), np.dtype("bool"), np.dtype(object)
# ONNX Runtime has these for float32 alone.
_FLOAT32_ONLY = {
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool", "Erf"),
    *("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
}
_GIVE_BOOL = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"}

Dimensions = Sequence[int | str | None]


def _operator(kind: str, function: Callable[..., Any], *, flipped: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(value: "Value", other: Any) -> "Value":
        operands = value.builder.alike(*((other, value) if flipped else (value, other)))
        if all(operand.array is not None for operand in operands):
            with np.errstate(all="ignore"):
                return value.builder.constant(function(*(operand.array for operand in operands)))
        return value.builder.op(kind, *operands)

    return method


@dataclass(eq=False)
class Value:
    """A tensor of the ONNX graph. `array` holds it, if it is the same for every input."""

    builder: "Builder"
    name: str
    dtype: np.dtype
    array: np.ndarray | None = None

    __add__ = __radd__ = _operator("Add", np.add)
    __mul__ = __rmul__ = _operator("Mul", np.multiply)
    __sub__, __rsub__ = _operator("Sub", np.subtract), _operator("Sub", np.subtract, flipped=True)
    __truediv__, __rtruediv__ = _operator("Div", np.divide), _operator("Div", np.divide, flipped=True)
    __floordiv__ = _operator("Div", np.floor_divide)  # Only for sizes: ONNX rounds a negative quotient up.
    __lt__, __le__ = _operator("Less", np.less), _operator("LessOrEqual", np.less_equal)
    __gt__, __ge__ = _operator("Greater", np.greater), _operator("GreaterOrEqual", np.greater_equal)
    __and__, __or__ = _operator("And", np.logical_and), _operator("Or", np.logical_or)
    equals = _operator("Equal", np.equal)
    maximum, minimum = _operator("Max", np.maximum), _operator("Min", np.minimum)

    def __invert__(self) -> "Value":
        return self.then("Not")

    def __neg__(self) -> "Value":
        return self * -1

    def then(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """An operator whose first input this is."""
        return self.builder.op(kind, self, *others, **attributes)

    def astype(self, dtype: Any) -> "Value":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.array is not None:
            with np.errstate(over="ignore"):
                return self.builder.constant(self.array.astype(dtype))
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(dtype), dtype=dtype)

    def widened(self) -> "Value":
        """Whole numbers and booleans as int64, which every operator takes."""
        return self if self.dtype.kind == "f" else self.astype(INT64)

    def shape(self, start: int = 0, end: int | None = None) -> "Value":
        if self.array is not None:
            return self.builder.constant(np.array(self.array.shape[start:end], INT64))
        return self.then("Shape", start=start, end=end, dtype=INT64)

    def size(self, axis: int) -> "Value":
        if self.array is not None:
            return self.builder.constant(self.array.shape[axis])
        return self.shape().take(axis)

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.then("Gather", indices, axis=axis)

    def reshape(self, shape: Any) -> "Value":
        return self.then("Reshape", shape, allowzero=1)

    def transpose(self, order: Iterable[int]) -> "Value":
        order = list(order)
        return self if order == sorted(order) else self.then("Transpose", perm=order)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.then("Unsqueeze", list(axes)) if axes else self

    def slice(self, start: Any, stop: Any = None, step: Any = 1, axis: int = 0) -> "Value":
        """As in Python. The bounds may be values."""
        builder, limits = self.builder, np.iinfo(INT64)
        is_forward = builder.value(step) > 0
        start = builder.where(is_forward, 0, -1) if start is None else start
        stop = builder.where(is_forward, limits.max, limits.min) if stop is None else stop
        return self.then("Slice", *(builder.vector([part]) for part in (start, stop, axis, step)))

    def reduce(self, kind: str, axes: Sequence[int] | None = None, *, keep: bool = False) -> "Value":
        """`kind` is "Sum", "Prod", "Max" or "Min"."""
        if axes is not None and not len(axes):
            return self
        return self.then(f"Reduce{kind}", *([] if axes is None else [list(axes)]), keepdims=int(keep))


class Builder:
    """Gathers nodes and constants. `reserved` holds the names of the inputs and outputs."""

    def __init__(self, reserved: Iterable[str]) -> None:
        reserved = set(reserved)
        self._names = (name for name in map("v{}".format, itertools.count()) if name not in reserved)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: Any, shape: Dimensions) -> Value:
        value = Value(self, name, np.dtype(dtype))
        self._inputs.append(_described(value, shape))
        return value

    def output(self, name: str, value: Value, shape: Dimensions) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_described(Value(self, name, value.dtype), shape))

    def constant(self, array: Any, dtype: Any = None) -> Value:
        value = self._fresh((array := np.asarray(array, dtype)).dtype)
        value.array = self._constants[value.name] = array
        return value

    def value(self, given: Any) -> Value:
        """A value as it is, and Python's whole numbers, or a list of them, as int64."""
        return given if isinstance(given, Value) else self.constant(given, INT64)

    def alike(self, *operands: Any) -> list[Value]:
        """The operands, with Python's numbers in the dtype of the first value among them."""
        dtype = next((operand.dtype for operand in operands if isinstance(operand, Value)), INT64)
        return [operand if isinstance(operand, Value) else self.constant(operand, dtype) for operand in operands]

    def op(self, kind: str, *inputs: Any, dtype: Any = None, **attributes: Any) -> Value:
        """A node with one output, which by default has its first input's dtype."""
        values = [self.value(given) for given in inputs]
        if kind in _FLOAT32_ONLY and values[0].dtype != "float32":
            return self.op(kind, *(value.astype("float32") for value in values), **attributes).astype(values[0].dtype)
        own = BOOL if kind in _GIVE_BOOL else values[0].dtype
        return self.node(kind, values, [own if dtype is None else dtype], **attributes)[0]

    def node(self, kind: str, inputs: Sequence[Value], dtypes: Sequence[Any], **attributes: Any) -> list[Value]:
        outputs = [self._fresh(dtype) for dtype in dtypes]
        read, written = ([value.name for value in values] for values in (inputs, outputs))
        self._nodes.append(helper.make_node(kind, read, written, **attributes))
        return outputs

    def vector(self, scalars: Sequence[Any], dtype: Any = INT64) -> Value:
        values = [self.value(scalar).astype(dtype) for scalar in scalars]
        if all(value.array is not None for value in values):
            return self.constant([value.array for value in values], dtype)
        return self.concatenate([value.unsqueeze(0) for value in values])

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def arange(self, stop: Any) -> Value:
        return self.op("Range", 0, stop, 1)

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        yes, no = self.alike(yes, no)
        if condition.array is not None and yes.array is not None and no.array is not None:
            return self.constant(np.where(condition.array, yes.array, no.array))
        yes_wide, no_wide = yes.widened(), no.widened()
        return self.op("Where", condition, yes_wide, no_wide, dtype=yes_wide.dtype).astype(yes.dtype)

    def checked(self, value: Value, ok: Value, problem: str) -> Value:
        """`value`, but running the graph fails unless all of `ok` is true.

        ONNX has no assertion. So a failure picks an entry that does not exist, in a node whose name tells the problem.
        """
        failures = (~ok).astype(INT64).reduce("Sum")
        zero = self.op("Gather", [0], failures, name=f"{problem} ({next(self._names)})")
        return value.reshape(value.shape() + zero)

    def loop(
        self, steps: Value, state: Sequence[Value], body: Callable[[Value, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """Repeat `body(step, state)`, which gives the new state and then further values.

        Returns the last state, and then the further values of all steps, stacked.
        """
        step, going, inner = self._fresh(INT64), self._fresh(BOOL), [self._fresh(part.dtype) for part in state]
        inputs = [_described(step, ()), _described(going, ()), *map(_described, inner)]
        graph, results = self._subgraph(inputs, lambda: [going, *body(step, inner)])
        dtypes = [result.dtype for result in results[1:]]
        return self.node("Loop", [steps.astype(INT64), self.constant(True), *state], dtypes, body=graph)

    def branch(self, condition: Value, yes: Callable[[], list[Value]], no: Callable[[], list[Value]]) -> list[Value]:
        (first, results), (second, _) = self._subgraph([], yes), self._subgraph([], no)
        dtypes = [result.dtype for result in results]
        return self.node("If", [condition.astype(BOOL)], dtypes, then_branch=first, else_branch=second)

    def constant_bytes(self) -> int:
        read = _needed(self._nodes, self._outputs)[1]
        return sum(array.nbytes for name, array in self._constants.items() if name in read)

    def finish(self, title: str) -> onnx.ModelProto:
        """The model, without the nodes and constants that no output needs."""
        nodes, read = _needed(self._nodes, self._outputs)
        constants = [numpy_helper.from_array(array, name) for name, array in self._constants.items() if name in read]
        graph = helper.make_graph(nodes, title, self._inputs, self._outputs, constants)
        domains = {"", *(node.domain for node in nodes)}
        opsets = [helper.make_opsetid(domain, OPSETS[domain]) for domain in sorted(domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="framework")

    def _fresh(self, dtype: Any) -> Value:
        return Value(self, next(self._names), np.dtype(dtype))

    def _subgraph(
        self, inputs: list[onnx.ValueInfoProto], body: Callable[[], list[Value]]
    ) -> tuple[onnx.GraphProto, list[Value]]:
        outer, self._nodes = self._nodes, []
        results = [result.then("Identity") for result in body()]  # A subgraph's outputs must be made in it.
        inner, self._nodes = self._nodes, outer
        outputs = list(map(_described, results))
        return helper.make_graph(_needed(inner, outputs)[0], next(self._names), inputs, outputs), results


def _described(value: Value, shape: Dimensions | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _needed(nodes: list[onnx.NodeProto], outputs: list[onnx.ValueInfoProto]) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that lead to the outputs, and the names that they read."""
    kept, read = [], {output.name for output in outputs}
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            kept.append(node)
            read.update(_reads(node))
    return kept[::-1], read


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)
