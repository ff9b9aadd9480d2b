"""Rewriting the step of a `scan`, and taking work out of its loop."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.printing import Print
from pytensor.scan.op import Scan, ScanInfo
from pytensor.tensor.basic import AllocEmpty
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape
from pytensor.tensor.subtensor import IncSubtensor, Subtensor, indices_from_subtensor

from framework.engine.authors import Author, author_of
from framework.engine.graph.patterns import elementwise, is_like, is_product, made_by
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, applied_to, copied, rule
from framework.engine.graph.rewrites.zeros import is_gradient
from framework.engine.internals import IfElse

# PyTensor's kinds of output, in its order. It calls them mit-mot, mit-sot, sit-sot, nit-sot and untraced sit-sot.
_GRADIENT, _SEVERAL_TAPS, ONE_TAP, _COLLECTED, _LAST_ONLY = _KINDS = range(5)


@dataclass(eq=False)
class Output:
    """One output of a scan. `start` is its buffer, its first value, or the number of rows that it collects."""

    kind: int
    start: Variable
    reads: list[Variable]
    writes: list[Variable]
    result: Variable
    read_taps: tuple[int, ...] = ()
    written_taps: tuple[int, ...] = ()


@dataclass
class Loop:
    """A scan in pieces. `sequences` and `constants` map variables of the step to the outer ones that feed them."""

    steps: Variable
    sequences: dict[Variable, Variable]
    constants: dict[Variable, Variable]
    outputs: list[Output] = field(default_factory=list)
    until: list[Variable] = field(default_factory=list)
    truncate_gradient: int = -1

    @classmethod
    def of(cls, node: Apply) -> "Loop":
        """With a step of its own, since scans share the variables that stand for their inputs."""
        op, info = node.op, node.op.info
        inner = [x.type() for x in op.inner_inputs]
        reads = iter(inner[info.n_seqs :])
        writes = iter(copied(op.inner_outputs, dict(zip(op.inner_inputs, inner, strict=True))))
        results = iter(node.outputs)
        loop = cls(
            steps=node.inputs[0],
            sequences=dict(zip(op.inner_seqs(inner), op.outer_seqs(node.inputs), strict=True)),
            constants=dict(zip(op.inner_non_seqs(inner), op.outer_non_seqs(node.inputs), strict=True)),
            truncate_gradient=op.truncate_gradient,
        )

        def add(kind: int, start: Variable, read_taps: tuple[int, ...], written_taps: tuple[int, ...] = (0,)) -> None:
            own_reads = [next(reads) for _ in read_taps]
            own_writes = [next(writes) for _ in written_taps]
            loop.outputs.append(Output(kind, start, own_reads, own_writes, next(results), read_taps, written_taps))

        for start, *taps in zip(
            op.outer_mitmot(node.inputs), info.mit_mot_in_slices, info.mit_mot_out_slices, strict=True
        ):
            add(_GRADIENT, start, *taps)
        for start, read_taps in zip(op.outer_mitsot(node.inputs), info.mit_sot_in_slices, strict=True):
            add(_SEVERAL_TAPS, start, read_taps)
        for start, read_taps in zip(op.outer_sitsot(node.inputs), info.sit_sot_in_slices, strict=True):
            add(ONE_TAP, start, read_taps)
        for start in op.outer_nitsot(node.inputs):
            add(_COLLECTED, start, ())
        for start in op.outer_untraced_sit_sot(node.inputs):
            add(_LAST_ONLY, start, (-1,))
        loop.until = list(writes)
        return loop

    @property
    def reads(self) -> list[Variable]:
        return [*self.sequences, *(x for output in self.outputs for x in output.reads), *self.constants]

    @property
    def writes(self) -> list[Variable]:
        return [*(x for output in self.outputs for x in output.writes), *self.until]

    def set_writes(self, writes: list[Variable]) -> None:
        remaining = iter(writes)
        for output in self.outputs:
            output.writes = [next(remaining) for _ in output.writes]
        self.until = list(remaining)

    def built(self, rewriter: Rewriter) -> dict[Variable, Variable]:
        """The outputs of a new scan, by the `result` that each stands for."""
        results = rewriter.finished(self.node())
        return dict(zip((output.result for output in self.outputs), results, strict=True))

    def node(self) -> Apply:
        """A new scan, without the inputs that its step does not read. `outputs` is put in its order."""
        self.outputs.sort(key=lambda output: output.kind)
        used = set(ancestors(self.writes))
        self.sequences = {item: sequence for item, sequence in self.sequences.items() if item in used}
        self.constants = {inner: outer for inner, outer in self.constants.items() if inner in used}
        by_kind = [[output for output in self.outputs if output.kind == kind] for kind in _KINDS]
        info = ScanInfo(
            n_seqs=len(self.sequences),
            mit_mot_in_slices=tuple(output.read_taps for output in by_kind[_GRADIENT]),
            mit_mot_out_slices=tuple(output.written_taps for output in by_kind[_GRADIENT]),
            mit_sot_in_slices=tuple(output.read_taps for output in by_kind[_SEVERAL_TAPS]),
            sit_sot_in_slices=tuple(output.read_taps for output in by_kind[ONE_TAP]),
            n_nit_sot=len(by_kind[_COLLECTED]),
            n_untraced_sit_sot=len(by_kind[_LAST_ONLY]),
            n_non_seqs=len(self.constants),
            as_while=bool(self.until),
        )
        # Among the inputs, the last two kinds come the other way round.
        kinds = (_GRADIENT, _SEVERAL_TAPS, ONE_TAP, _LAST_ONLY, _COLLECTED)
        starts = [output.start for kind in kinds for output in by_kind[kind]]
        inputs = [self.steps, *self.sequences.values(), *starts, *self.constants.values()]
        op = Scan(self.reads, self.writes, info, truncate_gradient=self.truncate_gradient)
        return Apply(op, inputs, [output.result.type() for output in self.outputs])


@rule(Scan)
def rewrite_scan_step(node: Apply, rewriter: Rewriter) -> Replacement:
    """The step gets all of the rewrites that the graph around it does."""
    loop = Loop.of(node)
    is_backward = any(is_gradient(x, rewriter) for x in node.inputs)
    loop.set_writes(rewriter.rewrite_inner(loop.reads, loop.writes, loop.reads if is_backward else []))
    results = loop.built(rewriter)
    return [results[output] for output in node.outputs]


def with_true_step_counts(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """PyTensor's gradient of a scan with `until` counts a state's initial rows as steps, and so misreads sequences.

    This is no rule, since merging would join that count to other lengths of the same buffer, which are right.
    """
    nodes = list(toposort(outputs, blockers=inputs))
    lengths = [x for node in nodes if isinstance(node.op, Scan) for x in node.op.outer_nitsot(node.inputs)]
    excess = {length: rows for length in lengths if (rows := _initial_rows_in(length))}
    if not excess:
        return list(outputs)
    copies: dict[Variable, Variable] = {}
    for node in nodes:
        copy = applied_to(node, [copies.get(x, x) for x in node.inputs])
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            copies[old] = new - excess[old] if old in excess else new
    return [copies.get(x, x) for x in outputs]


def _initial_rows_in(length: Variable) -> int:
    """If it is the length of the first buffer of a scan with `until`, the rows of that which no step wrote."""
    if not (made_by(length, Subtensor) and made_by(length.owner.inputs[0], Shape)):
        return 0
    buffer = length.owner.inputs[0].owner.inputs[0]
    if not (made_by(buffer, Scan) and buffer.owner.op.info.as_while and buffer.index == 0):
        return 0
    info = buffer.owner.op.info
    return -min(next(iter(info.mit_sot_in_slices + info.sit_sot_in_slices), [0]))


def constant_index(node: Apply | None) -> int | slice | None:
    """The index of a node that reads or writes at constant places along the first axis alone."""
    if node is None or not isinstance(node.op, Subtensor | IncSubtensor):
        return None
    parts = node.inputs[1 if isinstance(node.op, Subtensor) else 2 :]
    if len(node.op.idx_list) != 1 or not all(isinstance(part, Constant) for part in parts):
        return None
    return indices_from_subtensor([int(part.data) for part in parts], node.op.idx_list)[0]


@rule(Subtensor)
def take_last_step(node: Apply, rewriter: Rewriter) -> Replacement:
    """`scan` gives its states as buffer[1:]. The last of them is the buffer's own last row, since there is a step."""
    states = node.inputs[0]
    if constant_index(node) != -1 or not made_by(states, Subtensor) or constant_index(states.owner) != slice(1, None):
        return None
    buffer = states.owner.inputs[0]
    is_state = made_by(buffer, Scan) and buffer in buffer.owner.op.outer_sitsot_outs(buffer.owner.outputs)
    return applied_to(node, [buffer, *node.inputs[1:]]).out if is_state else None


@rule(Scan)
def lighten_scan(node: Apply, rewriter: Rewriter) -> Replacement:
    """Leave out what no one reads, and do before or after the loop what need not be done at each step."""
    loop = Loop.of(node)
    _drop_unread(loop, {output for output in node.outputs if rewriter.readers(output, shapes_too=True)})
    if not loop.outputs:
        return None
    only_last = [output for output in node.outputs if is_read_last(output, rewriter)]
    lasts = _keep_only_last(loop, only_last)
    products: dict[Variable, list[tuple[Variable, Variable]]] = {}
    move_constants_out(loop)
    if not (loop.until or _has_branches(loop)):
        products = _leave_products_for_later(loop)
        _move_items_out(loop)
    results = loop.built(rewriter)
    for total, factors in products.items():
        for left, right in factors:
            results[total] += T.tensordot(results[left], results[right], [[0, 2], [0, 1]])
    for output, last in lasts.items():
        # One row, in the type of the buffer that it stands for.
        row = results[last].dimshuffle("x", *range(last.ndim))
        results[output] = Apply(row.owner.op, row.owner.inputs, [_of_any_length(output)]).out
    return [results.get(output) for output in node.outputs]


def is_read_last(stack: Variable, rewriter: Rewriter) -> bool:
    """Whether nothing of it is read but its last row."""
    return all(constant_index(reader) == -1 for reader in rewriter.readers(stack, shapes_too=True))


def _has_branches(loop: Loop) -> bool:
    """What an `ifelse` does not choose must not be computed, so nothing may leave such a step."""
    return any(isinstance(inner.op, IfElse) for inner in toposort(loop.writes))


def _of_any_length(stack: Variable) -> Variable:
    return stack.type.clone(shape=(None, *stack.type.shape[1:]))()


def _drop_unread(loop: Loop, read: set[Variable]) -> None:
    kept = [output for output in loop.outputs if output.result in read]
    while True:
        used = set(ancestors([*loop.until, *(x for output in kept for x in output.writes)]))
        more = [output for output in loop.outputs if output not in kept and not used.isdisjoint(output.reads)]
        if not more:
            break
        kept += more
    loop.outputs = [output for output in loop.outputs if output in kept]


def _keep_only_last(loop: Loop, only_last: list[Variable]) -> dict[Variable, Variable]:
    """Keep no past of these states. Gives the new result that stands for the last row of each old one."""
    lasts = {}
    for position, output in enumerate(loop.outputs):
        if output.kind == ONE_TAP and output.result in only_last:
            (read,), (write,) = output.reads, output.writes
            last = lasts[output.result] = read.type()
            start = _first_row(output.start)
            loop.outputs[position] = replace(
                output, kind=_LAST_ONLY, start=start, writes=[write.astype(read.dtype)], result=last
            )
    return lasts


def _first_row(buffer: Variable) -> Variable:
    """Without making the buffer, if it is the empty one into which `scan` writes the initial state."""
    if (
        made_by(buffer, IncSubtensor)
        and buffer.owner.op.set_instead_of_inc
        and constant_index(buffer.owner) == slice(None, 1)
    ):
        empty, start = buffer.owner.inputs[:2]
        if made_by(empty, AllocEmpty) and (start.dtype, start.ndim) == (buffer.dtype, buffer.ndim):
            return start[0]
    return buffer[0]


def _feed_from_outside(loop: Loop, moved: dict[Variable, Variable], fed: dict[Variable, Variable]) -> None:
    """Replace each of these values of the step by a new input, and add that to `fed` with its outer variable."""
    placeholders = {inner: inner.type() for inner in moved if inner.owner is not None}
    loop.set_writes(copied(loop.writes, placeholders))
    fed.update({placeholder: moved[inner] for inner, placeholder in placeholders.items()})


def move_constants_out(loop: Loop) -> None:
    """Compute once what is the same at every step. A user's Op may give another value each time.

    A gradient marker stays: inside, `grad_clip` clips the gradient of each step, and outside it would clip their sum.
    """
    if _has_branches(loop):
        return
    same = dict(loop.constants)
    for node in toposort(loop.writes):
        is_pure = author_of(node.op) is not Author.USER and not isinstance(node.op, Print | ViewOp)
        if is_pure and all(x in same or isinstance(x, Constant) for x in node.inputs):
            outer = applied_to(node, [same.get(x, x) for x in node.inputs])
            same.update(zip(node.outputs, outer.outputs, strict=True))
    _feed_from_outside(loop, same, loop.constants)


def _move_items_out(loop: Loop) -> None:
    """Compute for all steps at once the element-wise maths on sequences, if it takes no more room than they do."""
    stacks = {item: sequence[: loop.steps] for item, sequence in loop.sequences.items()}
    for node in toposort(loop.writes):
        if not all(x in stacks or x in loop.constants or isinstance(x, Constant) for x in node.inputs):
            continue
        op, operands = elementwise(node.outputs[0])
        is_maths = isinstance(node.op, Elemwise) and op is not None and not isinstance(op, S.Second) and node.nout == 1
        has_room = is_maths and any(x in stacks and x.broadcastable == node.out.broadcastable for x in operands)
        is_view = (
            isinstance(node.op, DimShuffle | Subtensor) and [x for x in node.inputs if x in stacks] == node.inputs[:1]
        )
        if has_room or is_view:
            outer = {x: stacks.get(x, loop.constants.get(x)) for x in node.inputs if not isinstance(x, Constant)}
            stacks[node.out] = vectorize_graph(node.out, outer)
    _feed_from_outside(loop, stacks, loop.sequences)


def _leave_products_for_later(loop: Loop) -> dict[Variable, list[tuple[Variable, Variable]]]:
    """The gradient of a weight adds up a small product at each step, where one large product would do.

    The loop collects the factors instead. Gives, for the result of each such total, the results of its factors.
    """
    uses = Counter([*loop.writes, *(x for node in toposort(loop.writes) for x in node.inputs)])
    products: dict[Variable, list[tuple[Variable, Variable]]] = {}

    def collected(value: Variable) -> Variable:
        stack = T.tensor(dtype=value.dtype, shape=(None, *value.type.shape))
        loop.outputs.append(Output(_COLLECTED, loop.steps, [], [value], stack))
        return stack

    def can_wait(term: Variable) -> bool:
        if term.owner is None or not is_product(term.owner) or term.ndim != 2 or uses[term] > 1:
            return False
        return not any(x in loop.constants or isinstance(x, Constant) for x in term.owner.inputs)

    for output in [output for output in loop.outputs if output.kind == _LAST_ONLY]:
        (total,), (new_total,) = output.reads, output.writes
        terms = _terms(new_total, uses)
        later = list(filter(can_wait, terms))
        if later and total in terms and uses[total] == uses[new_total] == 1:
            products[output.result] = [(collected(x.owner.inputs[0]), collected(x.owner.inputs[1])) for x in later]
            rest = [term for term in terms if term not in later]
            output.writes = [T.add(*rest) if rest[1:] else total]
    return products


def _terms(total: Variable, uses: Counter[Variable]) -> list[Variable]:
    """The terms of a sum, through partial sums that nothing else needs."""
    terms, waiting = [], [total]
    while waiting:
        op, operands = elementwise(term := waiting.pop())
        if isinstance(op, S.Add) and uses[term] == 1 and all(is_like(x, total) for x in operands):
            waiting += operands
        else:
            terms.append(term)
    return terms
