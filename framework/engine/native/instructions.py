"""Compiling terms to a program for the machine in kernels/machine.h, which has one register."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from framework.engine.native.terms import Term, pending

# The stages that give a value for each entry, and those that only write a smaller result.
SOURCES = ("product", "spread", "noise", "added_rows", "row_sum", "row_maximum")
SINKS = ("first_column", "column_sums")
# The instruction to use when the register holds the right operand.
_MIRRORED = {
    "subtract": "subtract_from",
    "divide": "divide_into",
    "less": "greater",
    "greater": "less",
    "less_equal": "greater_equal",
    "greater_equal": "less_equal",
}


class Instruction(NamedTuple):
    """An instruction of the machine's with its operands, or a stage with its own term and then its operands."""

    name: str
    operands: tuple[Term, ...] = ()

    @property
    def is_stage(self) -> bool:
        return self.name in SOURCES or self.name in SINKS


def compiled(results: Sequence[Term]) -> list[Instruction]:
    """The instructions that compute `results`. Each of those is stored, as is whatever is needed twice."""
    return _Program(results).instructions


class _Program:
    def __init__(self, results: Sequence[Term]) -> None:
        terms = pending(results)
        uses = Counter(operand for term in terms for operand in term.operands)
        self.instructions: list[Instruction] = []
        self._kept = {term for term, count in uses.items() if count > 1} | set(results)
        self._stored: set[Term] = set()
        # A stage interrupts the program, so each comes as early as it can, and the sinks come last.
        for term in sorted((term for term in terms if term.name in SOURCES), key=lambda term: bool(term.operands)):
            self._stage(term)
        for term in results:
            self._store(term.operands[0] if term.name in SINKS else term)
        for term in results:
            if term.name in SINKS:
                self._stage(term)

    def _stage(self, term: Term) -> None:
        for operand in term.operands:
            self._store(operand)
        self._emit(term.name, term, *term.operands)
        self._stored.add(term)

    def _is_ready(self, term: Term) -> bool:
        return term.is_ready or term in self._stored

    def _emit(self, name: str, *operands: Term) -> None:
        self.instructions.append(Instruction(name, operands))

    def _store(self, term: Term) -> None:
        if not self._is_ready(term):
            self._kept.add(term)
            self._load(term)

    def _load(self, term: Term) -> None:
        if self._is_ready(term):
            if self.instructions[-1:] != [("store", (term,))]:
                self._emit("load", term)
            return
        if term.name == "select":
            self._select(*term.operands)
        elif term.name == "pass_if_positive":
            self._store(term.operands[1])
            self._load(term.operands[0])
            self._emit(term.name, term.operands[1])
        elif len(term.operands) == 1:
            self._load(term.operands[0])
            self._emit(term.name)
        else:
            self._fold(term.name, term.operands)
        if term in self._kept:
            self._emit("store", term)
            self._stored.add(term)

    def _select(self, test: Term, yes: Term, no: Term) -> None:
        self._store(test)
        name, in_register, other = ("load_if", no, yes) if self._is_ready(yes) else ("load_unless", yes, no)
        self._store(other)
        self._load(in_register)
        self._emit(name, other, test)

    def _fold(self, name: str, operands: Sequence[Term]) -> None:
        """One operand is computed in the register, and the others are applied to it from memory."""
        factors = [self._factors(x) if name == "add" else () for x in operands]
        first = min(range(len(operands)), key=lambda i: self._is_ready(operands[i]) or bool(factors[i]))
        others = [i for i in range(len(operands)) if i != first]
        for i in others:
            if not factors[i]:
                self._store(operands[i])
        self._load(operands[first])
        for i in others:
            if factors[i]:
                self._emit("add_product", *factors[i])
            else:
                self._emit(_MIRRORED.get(name, name) if i < first else name, operands[i])

    def _factors(self, term: Term) -> Sequence[Term]:
        """The two factors of a term, if they are in memory and nothing else needs their product."""
        is_product = term.name == "multiply" and len(term.operands) == 2
        is_private = not self._is_ready(term) and term not in self._kept
        return term.operands if is_product and is_private and all(map(self._is_ready, term.operands)) else ()
