"""Describing some terms to kernels/tasks.cc, which computes them all in one call."""

import ctypes
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import groupby
from math import prod
from typing import NamedTuple

from framework.engine.native import library
from framework.engine.native.instructions import SINKS, SOURCES, Instruction, compiled
from framework.engine.native.terms import Extent, Term
from framework.engine.types import Value

_WORK_OF_AN_INSTRUCTION, _WORK_OF_A_FUNCTION = 2, 16  # for each entry, in multiply-adds
_QUICK = ("square", "rectify", "abs", "negate")  # of the instructions that have no operand
_ROWS_OF_A_PART = 12  # with fewer, a thread would spend its time packing a product's right operand


class Vocabulary(NamedTuple):
    """The numbers by which the kernel knows its instructions, its kinds of slot and its stages."""

    instructions: dict[str, int]
    slots: dict[str, int]
    stages: dict[str, int]


@cache
def vocabulary(build: ctypes.CDLL) -> Vocabulary:
    build.task_vocabulary.restype = ctypes.c_char_p
    lines = build.task_vocabulary().decode().splitlines()
    return Vocabulary(*({name: number for number, name in enumerate(line.split())} for line in lines))


def compute(tasks: Sequence[Sequence[Term]], replaced: Mapping[Term, Term]) -> None:
    """Give each term of each task its value. The terms of a task have one extent, and two tasks share none.

    A term in `replaced` takes the memory of the given term that it maps to, which no other task may read.
    """
    call = _Call(replaced)
    for results in tasks:
        call.add(results)
    shapes = [(term.size or prod(term.extent),) for term in call.results]
    for position, result in call.in_place.items():
        shapes[result] = call.arguments[position].shape
    summed = [index for index, term in enumerate(call.results) if term.name == "column_sums"]
    scalars = [number for pair in call.scalars for number in pair]
    description = [call.work, call.most_parts, len(summed), *summed, len(scalars), *scalars, *call.numbers]
    values = library.call("tasks", shapes, *call.arguments, in_place=call.in_place, description=description)
    for term, value in zip(call.results, values, strict=True):
        term.value = value


class _Call:
    """The arguments and the numbers of the kernel, for one task after another."""

    def __init__(self, replaced: Mapping[Term, Term]) -> None:
        self.arguments: list[Value] = []
        self.results: list[Term] = []
        self.in_place: dict[int, int] = {}
        self.numbers: list[int] = []
        self.scalars: dict[tuple[bool, int], int] = {}  # by whether an argument holds one, and its position or bits
        self.work = 0
        self.most_parts = 1
        self._replaced = replaced
        self._positions: dict[int, int] = {}  # of the arguments that are only read, by their identity
        self._names = vocabulary(library.kernels())

    def add(self, results: Sequence[Term]) -> None:
        instructions = compiled(results)
        slots: list[list[int]] = []
        places: dict[Term, int] = {}
        for term in results:
            if term.name not in SINKS:
                self._place_result(term, instructions, slots, places)
        stages = _in_stages(instructions)
        for term, users in _stages_using(stages).items():
            if term not in places and term.name not in SINKS:
                places[term] = len(slots)
                slots.append(self._slot(term, is_shared=len(users) > 1 or term.name in SOURCES))

        rows, columns = _extent_for(results[0].extent, instructions)
        has_product = any(instruction.name == "product" for instruction in instructions)
        numbers = [rows, columns, has_product, len(slots)]
        for slot in slots:
            numbers += slot
        numbers.append(len(stages))
        for stage in stages:
            numbers += self._stage(stage[0], places) if stage[0].is_stage else self._program(stage, places)
        self.numbers += [len(numbers), *numbers]
        # A small product pays for a second thread later than other work, since both must read its right operand.
        self.work += rows * columns * sum(map(_work, instructions)) // (2 if has_product else 1)
        self.most_parts = max(self.most_parts, rows // _ROWS_OF_A_PART if has_product else rows)

    def _place_result(
        self, term: Term, instructions: list[Instruction], slots: list[list[int]], places: dict[Term, int]
    ) -> None:
        """Have a term written straight to its result, or else copied there at the end."""
        slot = len(slots)
        slots.append([self._names.slots["result"], len(self.results)])
        old = self._replaced.get(term)
        if old is None:
            # The other stages write past the end of a row.
            is_direct = term.name == "product" or term.name not in SOURCES
        else:
            self.in_place[len(self.arguments)] = len(self.results)
            self.arguments.append(old.value)
            places[old] = slot
            store = Instruction("store", (term,))
            later = instructions[instructions.index(store) :] if store in instructions else None
            is_direct = later is not None and not any(old in instruction.operands for instruction in later)
        self.results.append(term)
        target = term if is_direct else Term("result", term.extent)
        places[target] = slot
        if not is_direct:
            instructions += [Instruction("load", (term,)), Instruction("store", (target,))]

    def _argument(self, array: Value) -> int:
        if id(array) not in self._positions:
            self._positions[id(array)] = len(self.arguments)
            self.arguments.append(array)
        return self._positions[id(array)]

    def _slot(self, term: Term, is_shared: bool) -> list[int]:
        kinds = self._names.slots
        if term.value is not None:
            return [kinds["argument"], self._argument(term.value)]
        if term.is_number:
            scalar = (True, self._argument(term.arrays[0])) if term.arrays else (False, term.numbers[0])
            return [kinds["number"], self.scalars.setdefault(scalar, len(self.scalars))]
        return [kinds["piece" if is_shared else "block"]]

    def _stage(self, stage: Instruction, places: Mapping[Term, int]) -> list[int]:
        term, *operands = stage.operands
        if stage.name in SINKS:
            self.results.append(term)
        target = len(self.results) - 1 if stage.name in SINKS else places[term]
        sources = [*(places[x] for x in operands), *map(self._argument, term.arrays)]
        return [self._names.stages[stage.name], target, *sources, *term.numbers]

    def _program(self, instructions: Sequence[Instruction], places: Mapping[Term, int]) -> list[int]:
        joined = _joined(instructions)
        numbers = [self._names.stages["program"], len(joined)]
        for name, *terms in joined:
            numbers += [self._names.instructions[name], *(0 if term is None else places[term] + 1 for term in terms)]
        return numbers


class _Joined(NamedTuple):
    """An operation with the load before it and the store after it, which the machine takes as one instruction."""

    name: str = "keep"
    source: Term | None = None
    a: Term | None = None
    b: Term | None = None
    target: Term | None = None


def _joined(instructions: Sequence[Instruction]) -> list[_Joined]:
    joined: list[_Joined] = []
    for name, operands in instructions:
        is_open = bool(joined) and joined[-1].target is None
        if name == "load":
            joined.append(_Joined(source=operands[0]))
        elif name == "store":
            joined.append((joined.pop() if is_open else _Joined())._replace(target=operands[0]))
        else:
            source = joined.pop().source if is_open and joined[-1].name == "keep" else None
            joined.append(_Joined(name, source, *operands))
    return joined


def _in_stages(instructions: Sequence[Instruction]) -> list[list[Instruction]]:
    """Each run of the machine's instructions is one stage."""
    runs = groupby(instructions, lambda instruction: instruction if instruction.is_stage else None)
    return [list(run) for _, run in runs]


def _stages_using(stages: Sequence[Sequence[Instruction]]) -> dict[Term, set[int]]:
    users = defaultdict(set)
    for index, stage in enumerate(stages):
        for instruction in stage:
            for term in instruction.operands:
                users[term].add(index)
    return users


def _extent_for(extent: Extent, instructions: Sequence[Instruction]) -> Extent:
    """Where no stage knows of rows, the work can be cut anywhere."""
    has_rows = any(instruction.is_stage for instruction in instructions)
    return extent if has_rows else Extent(prod(extent), 1)


def _work(instruction: Instruction) -> int:
    if instruction.is_stage:
        return instruction.operands[0].work
    return _WORK_OF_AN_INSTRUCTION if instruction.operands or instruction.name in _QUICK else _WORK_OF_A_FUNCTION
