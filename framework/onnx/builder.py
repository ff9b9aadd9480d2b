"""Putting an ONNX graph together from nodes, with arithmetic on its values. It knows nothing of PyTensor."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from framework.onnx.graphs import Graph, Node

_OPSET = 18
_IR_VERSION = 8
# A file that matches text against patterns needs these. The other operators are the same in both opsets.
_TEXT_OPSET = 20
_TEXT_IR_VERSION = 9
INT64 = np.dtype("int64")
BOOL = np.dtype("bool")
TEXT = np.dtype(object)
_GIVE_BOOL = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"}

Dimensions = Sequence[int | str | None]


def _operator(kind: str, function: Callable[..., Any], *, flipped: bool = False) -> Callable[["Value", Any], "Value"]:
    """A method that adds a node of this kind, or applies NumPy's `function` at once if both operands are constants."""

    def method(value: "Value", other: Any) -> "Value":
        operands = value.builder.alike(other, value) if flipped else value.builder.alike(value, other)
        if all(operand.array is not None for operand in operands):
            with np.errstate(all="ignore"):
                return value.builder.constant(function(*(operand.array for operand in operands)))
        return value.builder.op(kind, *operands)

    return method


@dataclass(eq=False)
class Value:
    """A tensor of the ONNX graph. `array` holds it, if it is the same for every input.

    Its methods are ONNX's operators as they are. Where those differ from NumPy's, the forms make up for it.
    """

    builder: "Builder"
    name: str
    dtype: np.dtype
    array: np.ndarray | None = None

    __add__ = __radd__ = _operator("Add", np.add)
    __mul__ = __rmul__ = _operator("Mul", np.multiply)
    __sub__ = _operator("Sub", np.subtract)
    __rsub__ = _operator("Sub", np.subtract, flipped=True)
    __truediv__ = _operator("Div", np.divide)
    __rtruediv__ = _operator("Div", np.divide, flipped=True)
    __floordiv__ = _operator("Div", np.floor_divide)  # Only for sizes: ONNX rounds a negative quotient up.
    __lt__ = _operator("Less", np.less)
    __le__ = _operator("LessOrEqual", np.less_equal)
    __gt__ = _operator("Greater", np.greater)
    __ge__ = _operator("GreaterOrEqual", np.greater_equal)
    __and__ = _operator("And", np.logical_and)
    __or__ = _operator("Or", np.logical_or)
    equals = _operator("Equal", np.equal)
    maximum = _operator("Max", np.maximum)
    minimum = _operator("Min", np.minimum)

    def __invert__(self) -> "Value":
        return self.then("Not") if self.array is None else self.builder.constant(~self.array)

    def __neg__(self) -> "Value":
        return self.then("Neg") if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.then("Abs")

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def then(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        """The output of an operator whose first input this is."""
        return self.builder.op(kind, self, *others, **attributes)

    def astype(self, dtype: Any) -> "Value":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.array is not None:
            with np.errstate(all="ignore"):
                return self.builder.constant(self.array.astype(dtype))
        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(dtype), dtype=dtype)

    def widened(self) -> "Value":
        """Whole numbers and booleans as int64, which every operator takes. A uint64 keeps its bits, not its order."""
        return self if self.is_float else self.astype(INT64)

    def shape(self, start: int = 0, end: int | None = None) -> "Value":
        if self.array is not None:
            return self.builder.constant(self.array.shape[start:end], INT64)
        return self.then("Shape", start=start, end=end, dtype=INT64)

    def size(self, axis: int) -> "Value":
        if self.array is not None:
            return self.builder.constant(self.array.shape[axis], INT64)
        return self.shape().take(axis)

    def take(self, indices: Any, axis: int = 0) -> "Value":
        return self.then("Gather", indices, axis=axis)

    def reshape(self, shape: Any) -> "Value":
        return self.then("Reshape", shape, allowzero=1)

    def expand(self, shape: Any) -> "Value":
        return self.then("Expand", shape)

    def transpose(self, order: Iterable[int]) -> "Value":
        order = list(order)
        return self if order == sorted(order) else self.then("Transpose", perm=order)

    def unsqueeze(self, *axes: int) -> "Value":
        return self.then("Unsqueeze", list(axes)) if axes else self

    def slice(self, start: Any, stop: Any = None, step: Any = 1, axis: int = 0) -> "Value":
        """As in Python, for a step above 0. The bounds may be values."""
        start = 0 if start is None else start
        stop = np.iinfo(INT64).max if stop is None else stop
        return self.then("Slice", *(self.builder.vector([part]) for part in (start, stop, axis, step)))

    def reduce(self, kind: str, axes: Sequence[int] | None = None, *, keep: bool = False) -> "Value":
        """`kind` is "Sum", "Prod", "Max" or "Min". By default it is taken over all axes."""
        if axes is None:
            return self.then(f"Reduce{kind}", keepdims=int(keep))
        return self.then(f"Reduce{kind}", list(axes), keepdims=int(keep)) if len(axes) else self


class Builder:
    """Gathers nodes and constants. `reserved` holds the names of the inputs and outputs."""

    def __init__(self, reserved: Iterable[str]) -> None:
        reserved = set(reserved)
        self._names = (name for name in map("v{}".format, itertools.count()) if name not in reserved)
        self._main = Graph("main", inputs=[], outputs=[], nodes=[])
        self._current = self._main  # the graph that new nodes go into
        self._constants: dict[str, np.ndarray] = {}

    def input(self, name: str, dtype: Any, shape: Dimensions) -> Value:
        value = Value(self, name, np.dtype(dtype))
        self._main.inputs.append(_described(value, shape))
        return value

    def output(self, name: str, value: Value, shape: Dimensions | None) -> None:
        self._main.nodes.append(Node("Identity", [value.name], [name], {}))
        self._main.outputs.append(_described(Value(self, name, value.dtype), shape))

    def constant(self, array: Any, dtype: Any = None) -> Value:
        array = np.asarray(array, dtype)
        value = self._fresh(array.dtype)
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
        if dtype is None:
            dtype = BOOL if kind in _GIVE_BOOL else values[0].dtype
        return self.node(kind, values, [dtype], **attributes)[0]

    def node(self, kind: str, inputs: Sequence[Value], dtypes: Sequence[Any], **attributes: Any) -> list[Value]:
        """A node with an output for each of `dtypes`."""
        outputs = [self._fresh(dtype) for dtype in dtypes]
        node = Node(kind, [value.name for value in inputs], [value.name for value in outputs], attributes)
        self._current.nodes.append(node)
        return outputs

    def vector(self, scalars: Sequence[Any], dtype: Any = INT64) -> Value:
        values = [self.value(scalar).astype(dtype) for scalar in scalars]
        if all(value.array is not None for value in values):
            return self.constant([value.array for value in values], dtype)
        return self.concatenate([value.unsqueeze(0) for value in values])

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Value:
        return self.op("Concat", *parts, axis=axis)

    def arange(self, stop: Any) -> Value:
        return self.range(0, stop, 1)

    def range(self, start: Any, stop: Any, step: Any) -> Value:
        """Whole numbers, as from Python's `range`."""
        # ONNX Runtime turns a Gather of a Range into a Slice, for which -1 and places beyond the end mean something
        # else. A maximum that changes nothing keeps the two apart.
        return self.op("Range", start, stop, step).maximum(np.iinfo(INT64).min)

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        yes, no = self.alike(yes, no)
        if condition.array is not None and yes.array is not None and no.array is not None:
            return self.constant(np.where(condition.array, yes.array, no.array))
        wide = yes.widened()
        return self.op("Where", condition, wide, no.widened(), dtype=wide.dtype).astype(yes.dtype)

    def checked(self, value: Value, ok: Value, problem: str) -> Value:
        """`value`, but running the graph fails unless all of `ok` is true.

        ONNX has no assertion. So a failure picks an entry that does not exist, in a node whose name tells the problem.
        """
        if ok.array is not None and ok.array.all():
            return value
        failures = (~ok).astype(INT64).reduce("Sum")
        zero = self.op("Gather", [0], failures, name=f"{problem} ({next(self._names)})")
        return value.reshape(value.shape() + zero)

    def loop(
        self, steps: Value, state: Sequence[Value], body: Callable[[Value, list[Value]], Sequence[Value]]
    ) -> list[Value]:
        """Repeat `body(step, state)`, which gives the new state and then further values.

        Returns the last state, and then the further values of all steps, stacked.
        """
        step = self._fresh(INT64)
        goes_on = self._fresh(BOOL)
        inner_state = [self._fresh(part.dtype) for part in state]
        inputs = [_described(step, ()), _described(goes_on, ()), *map(_described, inner_state)]
        graph, results = self._subgraph(inputs, lambda: [goes_on, *body(step, inner_state)])
        dtypes = [result.dtype for result in results[1:]]
        return self.node("Loop", [steps.astype(INT64), self.constant(True), *state], dtypes, body=graph)

    def branch(self, condition: Value, yes: Sequence[Value], no: Sequence[Value]) -> list[Value]:
        """`yes` if the scalar condition holds, else `no`. What only the other one needs is not computed."""
        then_branch, _ = self._subgraph([], lambda: yes)
        else_branch, _ = self._subgraph([], lambda: no)
        dtypes = [value.dtype for value in yes]
        return self.node("If", [condition.astype(BOOL)], dtypes, then_branch=then_branch, else_branch=else_branch)

    def constant_bytes(self) -> int:
        return sum(array.nbytes for array in self._needed_constants().values())

    def finish(self, title: str) -> onnx.ModelProto:
        """The model, without the nodes and constants that no output needs."""
        constants = [numpy_helper.from_array(array, name) for name, array in self._needed_constants().items()]
        self._main.name = title
        reads_text = any(node.kind == "RegexFullMatch" for node in self._main.all_nodes())
        return helper.make_model(
            self._main.proto(constants),
            opset_imports=[helper.make_opsetid("", _TEXT_OPSET if reads_text else _OPSET)],
            ir_version=_TEXT_IR_VERSION if reads_text else _IR_VERSION,
            producer_name="framework",
        )

    def _needed_constants(self) -> dict[str, np.ndarray]:
        self._main.tidy()
        read = self._main.reads()
        return {name: array for name, array in self._constants.items() if name in read}

    def _fresh(self, dtype: Any) -> Value:
        return Value(self, next(self._names), np.dtype(dtype))

    def _subgraph(
        self, inputs: list[onnx.ValueInfoProto], body: Callable[[], Sequence[Value]]
    ) -> tuple[Graph, list[Value]]:
        """The graph of the nodes that `body` makes, and its outputs."""
        outer = self._current
        graph = self._current = Graph(next(self._names), inputs, outputs=[], nodes=[])
        results = [result.then("Identity") for result in body()]  # A subgraph's outputs must be made in it.
        self._current = outer
        graph.outputs = [_described(result) for result in results]
        graph.tidy()
        return graph, results


def _described(value: Value, shape: Dimensions | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
