"""Values that a native task is to compute, as a graph of the machine's instructions and the task's stages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from framework.engine.types import Value
from framework.engine.windows import Ints


class Extent(NamedTuple):
    """An array as rows along its last axis."""

    rows: int
    columns: int

    @classmethod
    def of(cls, shape: Ints) -> "Extent":
        return cls(prod(shape[:-1]), shape[-1])


@dataclass(eq=False)
class Term:
    """One operation on all the entries of an extent. Truth values are 1 and 0.

    Args:
        name: That of an instruction in kernels/machine.h, of a stage or a slot in kernels/stages.h, or "select".
        extent: That of its operands too.
        operands: The terms that it is computed from.
        arrays: What a stage or a slot reads from memory.
        numbers: A stage's settings, or a constant's bits.
        work: What a stage takes for each entry, in multiply-adds.
        size: The entries of its result, for a stage that sums.
        value: Its result, once a call has given it or if it was given. It is then only read.
    """

    name: str
    extent: Extent
    operands: tuple["Term", ...] = ()
    arrays: tuple[Value, ...] = ()
    numbers: tuple[int, ...] = ()
    work: int = 4
    size: int | None = None
    value: Value | None = None
    users: list["Term"] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.depth: int = 1 + max((x.depth for x in self.operands if not x.is_ready), default=0)
        for operand in self.operands:
            operand.users.append(self)

    @property
    def is_number(self) -> bool:
        """Whether it is the same in all entries."""
        return self.name in ("scalar", "constant")

    @property
    def is_zero(self) -> bool:
        return self.name == "constant" and self.numbers == (0,)

    @property
    def is_ready(self) -> bool:
        """Whether an instruction can read it as it is."""
        return self.is_number or self.value is not None

    def apply(self, name: str, *others: "Term") -> "Term":
        """An operation on this term and the others. Asking for it again gives the same term."""
        operands = (self, *others)
        rarest = min(operands, key=lambda x: len(x.users))
        equal = (x for x in rarest.users if x.name == name and x.operands == operands)
        return next(equal, None) or Term(name, self.extent, operands)


def pending(roots: Iterable[Term]) -> list[Term]:
    """What must be computed to give the roots, with each term after its operands."""
    found: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if not term.is_ready and term not in found:
            for operand in term.operands:
                visit(operand)
            found[term] = None

    for root in roots:
        visit(root)
    return list(found)


def connected(starts: Iterable[Term], is_link: Callable[[Term], bool]) -> list[list[Term]]:
    """The groups of terms that are joined to the starts, as operands or users, through terms that pass a test."""
    seen: set[Term] = set()
    groups = []
    for start in starts:
        if start in seen:
            continue
        seen.add(start)
        group = [start]
        for term in group:
            operands = () if term.is_ready else term.operands
            found = dict.fromkeys(x for x in (*operands, *term.users) if x not in seen and is_link(x))
            seen.update(found)
            group += found
        groups.append(group)
    return groups
