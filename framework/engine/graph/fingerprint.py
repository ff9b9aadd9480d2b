"""A hash of what a graph computes.

It decides whether a compiled program can be used again, and whether a script is the one that saved a checkpoint. So it
holds nothing that an upgrade changes without changing the maths: no module's path, no version, no text of an error, no
order of nodes, and none of the sizes that PyTensor infers.
"""

import ast
import dataclasses
import hashlib
import inspect
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import singledispatch
from types import FunctionType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.compile.ops import FromFunctionOp, ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.type import Type
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Cast, ScalarOp, ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Join, Split
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.pad import Pad
from pytensor.tensor.sort import ArgSortOp, SortOp

from framework.engine import internals
from framework.engine.authors import Author, author_of_class

_PLAIN = (type(None), bool, int, float, complex, str, bytes)


class Fingerprint(NamedTuple):
    """`digest` is the same in any process.

    If `is_exact`, graphs with this digest have the same values and gradients. That cannot be known of a graph that
    runs a user's Python code, which may read anything. The digest then covers that code's source and settings.
    """

    digest: str
    is_exact: bool


@runtime_checkable
class InnerGraph(Protocol):
    """A closed graph that one of the library's Ops holds, such as the step of a recurrence."""

    inputs: Sequence[Variable]
    outputs: Sequence[Variable]


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable], *, with_types: bool = False) -> Fingerprint:
    """The fingerprint of `outputs`, as a function of `inputs` by position. Names and shared values do not count.

    Shared variables and other roots that are not among the inputs follow them, in the order in which they are met.
    `with_types` counts the inferred sizes and the dtypes of numbers too, by which rewrites and kernels are chosen.
    """
    hasher = _Hasher(with_types)
    return Fingerprint(hasher.graph(inputs, outputs), hasher.is_exact)


@singledispatch
def settings(op: Op) -> dict[str, Any]:
    """All that decides an Op's values and gradients, besides its class and its inner graph."""
    return {name: getattr(op, name) for name in getattr(op, "__props__", ())}


@settings.register(ViewOp)
def _gradient_marker_settings(op: ViewOp) -> dict[str, Any]:
    """PyTensor leaves the bounds of `grad_clip` and the factor of `grad_scale` out of `__props__`."""
    return internals.marker_settings(op)


@settings.register(CheckAndRaise)
@settings.register(Cast)
def _no_settings(op: Op) -> dict[str, Any]:
    """A check's message changes no result, and a cast's dtype is that of its output."""
    return {}


@settings.register(Scan)
def _scan_settings(op: Scan) -> dict[str, Any]:
    return {"info": op.info, "truncate_gradient": op.truncate_gradient}


@settings.register(FromFunctionOp)
def _wrapped_function_settings(op: FromFunctionOp) -> dict[str, Any]:
    return {"function": internals.wrapped_function(op)}


@settings.register(OpFromGraph)
def _op_from_graph_settings(op: OpFromGraph) -> dict[str, Any]:
    own = settings.dispatch(Op)(op) if isinstance(op, SymbolicOp) else {}
    return own | {"pullback": op.pullback_overrides, "pushforward": op.pushforward_overrides}


@settings.register(Pad)
def _pad_settings(op: Pad) -> dict[str, Any]:
    return {"mode": op.pad_mode, "reflect_type": op.reflect_type, "has_stat_length": op.has_stat_length}


@singledispatch
def results(op: Op, node: Apply) -> Sequence[Variable]:
    """A node's outputs, less those that only serve its gradient. Another release may save other values for that."""
    return node.outputs


def _settings_and_operands(node: Apply) -> tuple[dict[str, Any], list[Variable]]:
    """PyTensor 3.0 gives some Ops their axis as an input, and later versions as a setting. Here it is a setting."""
    own, operands = settings(node.op), list(node.inputs)
    if isinstance(node.op, Join | Split | SortOp | ArgSortOp) and "axis" not in own:
        position = 0 if isinstance(node.op, Join) else 1
        if isinstance(operands[position], Constant):
            own["axis"] = int(operands.pop(position).data) % node.outputs[0].ndim
    return own, operands


def _literal(variable: Variable) -> np.generic | None:
    """The value of a constant real number, through any casts and new axes."""
    node = variable.owner
    if node is None:
        if not isinstance(variable, Constant) or not isinstance(variable.type, TensorType | ScalarType):
            return None
        data = np.asarray(variable.data)
        return data.flat[0] if data.size == 1 and data.dtype.kind in "iuf" else None
    is_cast = isinstance(node.op, Elemwise) and isinstance(node.op.scalar_op, Cast)
    if not (is_cast or isinstance(node.op, DimShuffle)) or np.dtype(variable.type.dtype).kind not in "iuf":
        return None
    number = _literal(node.inputs[0])
    return None if number is None else number.astype(variable.type.dtype)


def _spelled(number: np.generic) -> str:
    """The same for 2 and 2.0 in any dtype, since versions of PyTensor give Python's numbers different dtypes."""
    value = number.item()
    return repr(float(value) if float(value) == value else value)


class _Hasher:
    """Describes graphs and settings by plain values, and notes whether it has met anything that it cannot see into."""

    def __init__(self, with_types: bool) -> None:
        self.is_exact = True
        self._with_types = with_types
        self._ops: dict[int, tuple[Op, str]] = {}  # by id, since equal Ops may differ in what `settings` adds

    def graph(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> str:
        """Each variable's hash follows from those of its operands, so a repeated part counts like a shared one."""
        hashes = {variable: self._root(variable, position) for position, variable in enumerate(inputs)}
        signature = list(hashes.values())
        roots = len(inputs)
        waiting = list(reversed(outputs))
        while waiting:
            variable = waiting.pop()
            if variable in hashes:
                continue
            if not self._with_types and (number := _literal(variable)) is not None:
                hashes[variable] = _hashed(_spelled(number), variable.type.ndim)
            elif isinstance(variable, Constant):
                hashes[variable] = _hashed(self._type(variable.type), self.value(variable.data))
            elif variable.owner is None:
                hashes[variable] = self._root(variable, roots)
                roots += 1
            elif missing := [operand for operand in variable.owner.inputs if operand not in hashes]:
                waiting += [variable, *reversed(missing)]
            else:
                node = self._node(variable.owner, hashes)
                for position, output in enumerate(variable.owner.outputs):
                    hashes.setdefault(output, f"{node}.{position}")
        return _hashed(signature, [(hashes[output], self._type(output.type)) for output in outputs])

    def _root(self, variable: Variable, position: int) -> str:
        return _hashed(position, self._type(variable.type))

    def _node(self, node: Apply, hashes: Mapping[Variable, str]) -> str:
        types = [self._type(output.type) for output in results(node.op, node)]
        if self._with_types:  # it names a program of this release, and may describe each Op just once
            if id(node.op) not in self._ops:
                self._ops[id(node.op)] = node.op, _hashed(self._op(node.op, settings(node.op)))
            return _hashed(self._ops[id(node.op)][1], [hashes[operand] for operand in node.inputs], types)
        own, operands = _settings_and_operands(node)
        return _hashed(self._op(node.op, own), [hashes[operand] for operand in operands], types)

    def _type(self, kind: Type) -> Any:
        sizes = getattr(kind, "shape" if self._with_types else "broadcastable", None)
        return type(kind).__name__, getattr(kind, "dtype", None), sizes

    def _op(self, op: Op, own: dict[str, Any]) -> Any:
        kind = type(op)
        description = [vars(kind).get("stable_name", kind.__name__), self._options(own)]
        if author_of_class(kind) is Author.USER:
            self.is_exact = False
            attributes = {name: value for name, value in vars(op).items() if not name.startswith("_")}
            description += [self._options(attributes), list(map(self._function, _methods(kind)))]
        elif not hasattr(op, "__props__") and not isinstance(op, ScalarOp | Scan | OpFromGraph):
            self.is_exact = False  # it does not say what its settings are
        # The class and settings of one of PyTensor's symbolic Ops say what it is, however a version spells it out.
        is_named = isinstance(op, SymbolicOp | Pad) and author_of_class(kind) is Author.PYTENSOR
        if isinstance(op, HasInnerGraph) and not is_named:
            description.append(self.graph(op.inner_inputs, op.inner_outputs))
        return description

    def _options(self, options: Mapping[str, Any]) -> Any:
        """An option that is off is left out, so that a new option does not change the digest of an old graph."""
        chosen = {name: value for name, value in options.items() if value is not None and value is not False}
        return [(name, self.value(chosen[name])) for name in sorted(chosen)]

    def value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, np.dtype):
            return value.name
        if isinstance(value, slice):
            return "slice", self.value([value.start, value.stop, value.step])
        if isinstance(value, tuple | list | Mapping):
            return [self.value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        if isinstance(value, Type):
            return self._type(value)
        if isinstance(value, Op):
            return self._op(value, settings(value))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._record(value)
        self.is_exact = False
        return self._function(value) if isinstance(value, FunctionType) else type(value).__name__

    def _record(self, record: Any) -> Any:
        fields = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
        if isinstance(record, InnerGraph):
            # Its fields are the groups into which its inputs and outputs fall.
            return [len(group) for group in fields.values()], self.graph(record.inputs, record.outputs)
        return self._options(fields)

    def _function(self, function: FunctionType) -> Any:
        """Its source, and the numbers and words that it has captured."""
        captured = inspect.getclosurevars(function).nonlocals
        return _source(function), self._options({name: x for name, x in captured.items() if isinstance(x, _PLAIN)})


def _methods(kind: type) -> Iterator[FunctionType]:
    """The methods that a user has written for an Op's class and its bases."""
    for base in kind.__mro__:
        if issubclass(base, Op) and author_of_class(base) is Author.USER:
            for _, member in sorted(vars(base).items()):
                function = inspect.unwrap(member) if isinstance(member, FunctionType) else None
                # PyTensor adds methods of its own to a class that has `__props__`.
                if function is not None and function.__module__ == base.__module__:
                    yield function


def _source(function: FunctionType) -> str:
    """Without its comments and layout. Only the name, where Python has not kept the source."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, SyntaxError):
        return function.__name__


def _hashed(*description: Any) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
