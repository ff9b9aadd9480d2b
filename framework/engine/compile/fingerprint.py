"""A hash of what a graph computes: its structure, constants and types, with inputs and shared variables by position.

It decides whether a program can be used again, and whether a script is the one that saved a checkpoint.
"""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import ScalarOp, ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType
from pytensor.tensor.type_other import NoneTypeT

_PLAIN = (type(None), bool, int, float, str, slice, np.generic, np.dtype, TensorType, ScalarType)
_KNOWN_PACKAGES = ("pytensor", "framework", "builtins")


class Fingerprint(NamedTuple):
    """`digest` is the same in any process. It is not exact if the graph holds a user's Op, whose code it misses."""

    digest: str
    is_exact: bool


def fingerprint(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Fingerprint:
    describer = _Describer()
    return Fingerprint(describer.graph(inputs, outputs), describer.is_exact)


class _Describer:
    def __init__(self) -> None:
        self.is_exact = True

    def graph(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> str:
        roots = list(dict.fromkeys([*inputs, *graph_inputs(outputs, blockers=inputs)]))
        positions = {root: position for position, root in enumerate(roots)}
        lines: list[Any] = [len(inputs)]
        lines += [self.value([root.type, root.data] if isinstance(root, Constant) else root.type) for root in roots]
        for node in toposort(outputs, blockers=inputs):
            operands = [positions[variable] for variable in node.inputs]
            lines.append((self.op(node.op), operands, [self.value(output.type) for output in node.outputs]))
            positions.update({output: position for position, output in enumerate(node.outputs, len(positions))})
        lines.append([positions[output] for output in outputs])
        return hashlib.sha256(repr(lines).encode()).hexdigest()

    def op(self, op: Op) -> Any:
        settings = [self.value(getattr(op, name)) for name in getattr(op, "__props__", ())]
        if isinstance(op, HasInnerGraph):
            self.is_exact &= isinstance(op, Scan | OpFromGraph)
            settings += [self.value(getattr(op, "info", None)), self.graph(op.inner_inputs, op.inner_outputs)]
        else:
            # The class of a scalar Op, with the types of its node, says all about it.
            self.is_exact &= hasattr(op, "__props__") or isinstance(op, ScalarOp)
        return self.value(type(op)), settings

    def value(self, value: Any) -> Any:
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, NoneTypeT):
            return "NoneType"
        if isinstance(value, type):
            self.is_exact &= value.__module__.partition(".")[0] in _KNOWN_PACKAGES
            return f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, np.ndarray):
            return value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
        if isinstance(value, tuple | list | Mapping):
            return [self.value(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        if isinstance(value, Op):
            return self.op(value)
        if dataclasses.is_dataclass(value):
            fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
            if hasattr(value, "inputs") and hasattr(value, "outputs"):  # one step of a recurrence
                return [len(field) for field in fields], self.graph(value.inputs, value.outputs)
            return self.value([type(value), *fields])
        self.is_exact = False
        return type(value).__qualname__
