"""The element-wise end of a training step, where the optimizer's rule is, as one pass over all the state.

XLA would pass over a param once for each array that the rule keeps, and over a table of zeros for an embedding's
gradient. Here any rule is compiled to a program for the machine in kernels/updates.cc, which works in place.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
import pytensor.scalar as S
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import DimShuffle

from framework.engine.graph.patterns import added_rows, elementwise
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.types import Tensor, Value


class Code(IntEnum):
    """What an instruction does to the register, with up to two operands."""

    LOAD, STORE, ADD, SUBTRACT, SUBTRACT_FROM, MULTIPLY, DIVIDE, DIVIDE_INTO, MAXIMUM, MINIMUM = range(10)
    ADD_PRODUCT, LOAD_IF, SQUARE, SQRT, ABS, NEGATE = range(10, 16)


class Kind(IntEnum):
    """Where an operand is."""

    ARGUMENT, RESULT, SCALAR, TEMPORARY, ROWS = range(5)


class Instruction(NamedTuple):
    code: Code
    operands: tuple[Tensor, ...] = ()


_UNARY = {S.Sqr: Code.SQUARE, S.Sqrt: Code.SQRT, S.Abs: Code.ABS, S.Neg: Code.NEGATE}
# With the register on the left, and on the right.
_BINARY = {
    S.Add: (Code.ADD, Code.ADD),
    S.Sub: (Code.SUBTRACT, Code.SUBTRACT_FROM),
    S.Mul: (Code.MULTIPLY, Code.MULTIPLY),
    S.TrueDiv: (Code.DIVIDE, Code.DIVIDE_INTO),
    type(S.maximum): (Code.MAXIMUM, Code.MAXIMUM),
    type(S.minimum): (Code.MINIMUM, Code.MINIMUM),
}


def in_one_pass(trace: Trace, known: Mapping[Tensor, Value], updates: Mapping[Tensor, Tensor]) -> dict[Tensor, Value]:
    """The new values of those variables in `updates` that the kernel can update.

    `known` has the traced value of everything in the graph. XLA drops those that are then no longer needed.
    """
    graph = _Elementwise(trace, known)
    # One value cannot be made in the place of two variables.
    sole = {new: old for old, new in updates.items() if graph.can_compute(new) and known[new].shape == known[old].shape}
    call = _Call(graph)
    for group in graph.groups(sole):
        call.add(group)
    return call.results()


@dataclass
class _Group:
    """Updates, from new value to variable, that have arrays in common."""

    updates: dict[Tensor, Tensor]
    arrays: set[Tensor]


class _Elementwise:
    """The part of a traced graph that the machine can compute."""

    def __init__(self, trace: Trace, known: Mapping[Tensor, Value]) -> None:
        self.trace, self.known = trace, known

    def value(self, x: Tensor) -> Value:
        return x.data if isinstance(x, Constant) else self.known[x]

    def is_scalar(self, x: Tensor) -> bool:
        return self.value(x).size == 1

    def can_compute(self, x: Tensor) -> bool:
        op, inputs = elementwise(x)
        if isinstance(op, S.Switch) and self.is_scalar(inputs[0]):
            inputs = inputs[1:]
        elif type(op) not in _UNARY and type(op) not in _BINARY:
            return False
        arrays = [self.value(each) for each in inputs if not self.is_scalar(each)]
        is_plain = bool(arrays) and all(array.shape == self.known[x].shape for array in arrays)
        return is_plain and library.usable(self.trace, self.known[x], *arrays)

    def operands(self, x: Tensor) -> list[Tensor]:
        return list(x.owner.inputs) if self.can_compute(x) else []

    def uses(self, results: Sequence[Tensor]) -> Counter[Tensor]:
        """How often each value on the way to `results` is an operand, or one of them."""
        uses, waiting = Counter[Tensor](), list(results)
        while waiting:
            x = waiting.pop()
            uses[x] += 1
            if uses[x] == 1:
                waiting += self.operands(x)
        return uses

    def groups(self, updates: Mapping[Tensor, Tensor]) -> list[_Group]:
        groups: list[_Group] = []
        for new, old in updates.items():
            group = _Group({new: old}, {old, *(x for x in self.uses([new]) if not self.is_scalar(x))})
            for other in [other for other in groups if other.arrays & group.arrays]:
                groups.remove(other)
                group = _Group(other.updates | group.updates, other.arrays | group.arrays)
            groups.append(group)
        return groups


class _Program:
    """The instructions that compute `results`. Each is stored, as is whatever is needed twice."""

    def __init__(self, graph: _Elementwise, results: Sequence[Tensor]) -> None:
        self.graph, self.instructions = graph, list[Instruction]()
        self._kept = {x for x, uses in graph.uses(results).items() if uses > 1} | set(results)
        self._stored: set[Tensor] = set()
        for result in results:
            self._store(result)

    def _is_ready(self, x: Tensor) -> bool:
        return x in self._stored or not self.graph.can_compute(x)

    def _emit(self, code: Code, *operands: Tensor) -> None:
        self.instructions.append(Instruction(code, operands))

    def _store(self, x: Tensor) -> None:
        if not self._is_ready(x):
            self._kept.add(x)
            self._load(x)

    def _load(self, x: Tensor) -> None:
        if self._is_ready(x):
            if self.instructions[-1:] != [(Code.STORE, (x,))]:
                self._emit(Code.LOAD, x)
            return
        self._compute(*elementwise(x))
        if x in self._kept:
            self._emit(Code.STORE, x)
            self._stored.add(x)

    def _compute(self, op: S.ScalarOp, inputs: Sequence[Tensor]) -> None:
        if type(op) in _UNARY:
            self._load(inputs[0])
            self._emit(_UNARY[type(op)])
        elif isinstance(op, S.Switch):
            self._store(inputs[1])
            self._load(inputs[2])
            self._emit(Code.LOAD_IF, inputs[1], inputs[0])
        else:
            self._fold(op, inputs)

    def _fold(self, op: S.ScalarOp, inputs: Sequence[Tensor]) -> None:
        """One operand is computed in the register, and the others are applied to it from memory."""
        factors = [self._factors(x) if isinstance(op, S.Add) else () for x in inputs]
        first = min(range(len(inputs)), key=lambda i: self._is_ready(inputs[i]) or bool(factors[i]))
        others = [i for i in range(len(inputs)) if i != first]
        for i in others:
            if not factors[i]:
                self._store(inputs[i])
        self._load(inputs[first])
        for i in others:
            if factors[i]:
                self._emit(Code.ADD_PRODUCT, *factors[i])
            else:
                self._emit(_BINARY[type(op)][i < first], inputs[i])

    def _factors(self, x: Tensor) -> Sequence[Tensor]:
        """The two factors of `x`, if they are in memory and nothing else needs their product."""
        op, inputs = elementwise(x)
        is_product = isinstance(op, S.Mul) and len(inputs) == 2 and not self._is_ready(x) and x not in self._kept
        return inputs if is_product and all(map(self._is_ready, inputs)) else ()


@dataclass
class _Call:
    """The arguments and the programs of the kernel, for one group after another."""

    graph: _Elementwise
    arguments: list[Value] = field(default_factory=list)
    scalars: dict[Tensor, int] = field(default_factory=dict)
    updated: dict[Tensor, int] = field(default_factory=dict)  # the position of each among the arguments
    numbers: list[int] = field(default_factory=list)

    def add(self, group: _Group) -> None:
        instructions = _Program(self.graph, list(group.updates)).instructions
        slots: list[tuple[Kind, int]] = []
        places: dict[Tensor, int] = {}
        for new, old in group.updates.items():
            places[old] = len(slots)
            slots.append((Kind.RESULT, len(self.updated)))
            self.updated[old] = self._argument(self.graph.value(old))
            stored = instructions.index(Instruction(Code.STORE, (new,)))
            if any(old in later.operands for later in instructions[stored:]):
                instructions += [Instruction(Code.LOAD, (new,)), Instruction(Code.STORE, (old,))]
            else:
                places[new] = places[old]
        for x in (x for instruction in instructions for x in instruction.operands):
            if x not in places:
                places[x] = len(slots)
                slots.append(self._slot(x, has_rows=any(kind == Kind.ROWS for kind, _ in slots)))
        self.numbers += [self.graph.value(old).size, len(slots), *(number for slot in slots for number in slot)]
        self.numbers.append(len(instructions))
        for code, operands in instructions:
            self.numbers += [code, *(places[x] for x in operands), 0, 0][:3]

    def results(self) -> dict[Tensor, Value]:
        if not self.updated:
            return {}
        scalars = jnp.array([jnp.asarray(self.graph.value(x), "float32").reshape(()) for x in self.scalars], "float32")
        shapes = [self.arguments[position].shape for position in self.updated.values()]
        in_place = {1 + position: result for result, position in enumerate(self.updated.values())}
        values = library.call("update", shapes, scalars, *self.arguments, in_place=in_place, programs=self.numbers)
        return dict(zip(self.updated, values, strict=True))

    def _argument(self, value: Value) -> int:
        self.arguments.append(value)
        return len(self.arguments) - 1

    def _slot(self, x: Tensor, has_rows: bool) -> tuple[Kind, int]:
        if self.graph.can_compute(x):
            return Kind.TEMPORARY, 0
        if self.graph.is_scalar(x):
            while x.owner and isinstance(x.owner.op, DimShuffle):
                x = x.owner.inputs[0]
            return Kind.SCALAR, self.scalars.setdefault(x, len(self.scalars))
        table = self.graph.value(x)
        if not has_rows and (found := added_rows(x)):
            numbers, rows = map(self.graph.value, found)
            if rows.shape == numbers.shape + table.shape[1:] and library.usable(self.graph.trace, rows):
                numbers = numbers.astype("int32")
                position = self._argument(jnp.where(numbers < 0, numbers + len(table), numbers))
                self._argument(rows)
                return Kind.ROWS, position
        return Kind.ARGUMENT, self._argument(table)
