"""Tracing a step so that what lies around its products, and the optimizer's rule, come to a few native calls.

XLA would make a kernel for each bias, activation and sum, which on small arrays cost more to start than to run. It
would pass over a param once for each array that the rule keeps. So a node that a task can compute is not lowered when
its turn comes, but is left pending. When nothing else can go on, the pending nodes that are in the way are computed
together, with whatever they lead to. The new values of the state are the last, and are written in place.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from math import prod

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.elemwise import Elemwise

from framework.engine.graph.patterns import reads_values
from framework.engine.graph.tracing import Trace
from framework.engine.native import library, tasks
from framework.engine.native.terms import Term, connected, pending
from framework.engine.native.translation import MustWaitError, Values, translate
from framework.engine.types import Value

# Of an array that is not part of an update. In larger ones, starting XLA's kernels costs next to nothing, and a task
# would keep more of them for the gradient.
_MOST_ENTRIES = 1 << 19
_MOST_KEPT_ENTRIES = 1 << 16  # of a weight gradient's operands, which cost nothing to keep until the update
# With none of these, XLA does as well, and can fuse the nodes with their neighbours.
_WORTH_A_CALL = ("product", "row_maximum")
# XLA's time to compile a call grows with the cube of the number of arrays that it writes in place.
_MOST_UPDATES_IN_A_CALL = 32


def traced_step(
    trace: Trace,
    arguments: Mapping[Variable, Value],
    outputs: Sequence[Variable],
    updates: Sequence[tuple[Variable | None, Variable]],
) -> list[Value]:
    """The values of `outputs`, and then the new values of `updates`.

    An update is a pair of the argument that holds the old value, if the step reads that, and the new value.
    """
    results = [*outputs, *(new for _, new in updates)]
    if not library.usable(trace):
        return trace.run(list(arguments), results, list(arguments.values()))
    known = trace.all_values(list(arguments), [], list(arguments.values()))
    _Schedule(Values(trace, known), outputs, updates).run()
    return [trace.value(known, x) for x in results]


class _Schedule:
    def __init__(
        self, values: Values, outputs: Sequence[Variable], updates: Sequence[tuple[Variable | None, Variable]]
    ) -> None:
        self._values, self._outputs, self._updates = values, outputs, updates
        self._results = {*outputs, *(new for _, new in updates)}
        self._nodes = list(toposort([*outputs, *(new for _, new in updates)], blockers=values.known))
        self._readers: dict[Variable, list[int]] = defaultdict(list)
        for index, node in enumerate(self._nodes):
            for x in node.inputs:
                self._readers[x].append(index)
        self._places = {y: index for index, node in enumerate(self._nodes) for y in node.outputs}
        self._missing = [sum(x in self._places for x in node.inputs) for node in self._nodes]
        self._done: set[int] = set()
        self._final = self._only_for_updates()
        self._variables: dict[Term, list[Variable]] = defaultdict(list)  # those that each term is the result of

    def _only_for_updates(self) -> set[int]:
        """The nodes whose values reach nothing but the new state, and that through element-wise maths alone."""
        final: set[int] = set()
        for index, node in reversed(list(enumerate(self._nodes))):
            readers = [reader for y in node.outputs for reader in self._readers[y]]
            is_elementwise = all(i in final and isinstance(self._nodes[i].op, Elemwise) for i in readers)
            if is_elementwise and not any(y in self._outputs for y in node.outputs):
                final.add(index)
        return final

    def run(self) -> None:
        ready = [index for index, count in enumerate(self._missing) if not count]
        while ready:
            blocked: list[int] = []
            wanted: list[Variable] = []
            while ready:
                index = heapq.heappop(ready)
                if waiting := self._take(index):
                    blocked.append(index)
                    wanted += waiting
                    continue
                self._done.add(index)
                for reader in (reader for y in self._nodes[index].outputs for reader in self._readers[y]):
                    self._missing[reader] -= 1
                    if not self._missing[reader]:
                        heapq.heappush(ready, reader)
            self._compute_some(wanted)
            ready = sorted(blocked)
        while wanted := list(filter(self._values.is_pending, self._outputs)):
            self._compute_some(wanted)
        self._update()

    def _take(self, index: int) -> Sequence[Variable]:
        """Leave a node pending, or lower it. If it can be neither yet, gives the inputs that it waits for."""
        node, values = self._nodes[index], self._values
        try:
            lazy = translate(node.op, node, values)
        except MustWaitError as error:
            return error.args
        may_wait = _may_wait_for_update if index in self._final else _is_small
        if lazy is not None and may_wait(lazy.result):
            values.lazy[node.outputs[0]] = lazy
            self._variables[lazy.result].append(node.outputs[0])
            self._settle([lazy.result])
            return ()
        waiting = [x for position, x in enumerate(node.inputs) if values.is_pending(x) and reads_values(node, position)]
        if not waiting:
            self._lower(node)
        return waiting

    def _lower(self, node: Apply) -> None:
        values = self._values
        own = {x: values.stand_in(x) for x in node.inputs if values.is_pending(x)}
        values.known.update(own)
        try:
            values.trace.evaluate(values.known, node)
        finally:
            for x in own:
                del values.known[x]

    def _compute_some(self, wanted: Iterable[Variable]) -> None:
        """Compute some of these pending variables. XLA's share comes first, since more may then join the tasks."""
        by_result = defaultdict(list)
        for x in wanted:
            by_result[self._values.lazy[x].result].append(x)
        native, plain = [], []
        for group in connected(by_result, lambda term: not term.is_ready):
            roots = [term for term in group if term in by_result or (term.size and self._is_awaited(term))]
            variables = self._pending_up_to([x for term in roots for x in by_result.get(term, ())])
            if any(term.name in _WORTH_A_CALL for term in pending(self._values.lazy[x].result for x in variables)):
                native.append(self._with_awaited(roots))
            else:
                plain += variables
        for x in filter(self._values.is_pending, plain):
            self._leave_to_xla(x)
        if native and not plain:
            self._call(native, {})

    def _is_awaited(self, term: Term) -> bool:
        """Whether a node that has not had its turn, or the caller, will read a term."""
        return any(x in self._results or not self._done.issuperset(self._readers[x]) for x in self._variables[term])

    def _with_awaited(self, roots: Collection[Term]) -> list[Term]:
        """The roots, and whatever else on the way to them will be needed again."""
        inside = dict.fromkeys(pending(roots))

        def is_needed(term: Term) -> bool:
            # A sum that is not among the roots is needed only within the task.
            outside = [user for user in term.users if user not in inside and not user.size and not user.is_ready]
            return term.name != "spread" and (bool(outside) or self._is_awaited(term))

        return [term for term in inside if term in roots or is_needed(term)]

    def _pending_up_to(self, ends: Sequence[Variable]) -> list[Variable]:
        """These variables and the pending ones whose values they need, in the order of the graph."""

        def inputs(x: Variable) -> list[Variable]:
            read = (y for position, y in enumerate(x.owner.inputs) if reads_values(x.owner, position))
            return list(filter(self._values.is_pending, read))

        return sorted(walk(ends, inputs), key=self._places.__getitem__)

    def _leave_to_xla(self, x: Variable) -> None:
        self._lower(x.owner)
        result = self._values.lazy[x].result
        if result.value is None:
            result.value = self._values.known[x].astype("float32")
            self._settle([result])

    def _call(self, groups: Sequence[Sequence[Term]], replaced: Mapping[Term, Term]) -> None:
        tasks.compute(groups, replaced)
        self._settle(term for group in groups for term in group)

    def _settle(self, terms: Iterable[Term]) -> None:
        """Give their values to the variables that stand for those terms that have been computed."""
        values = self._values
        for term in terms:
            if term.value is None:
                continue
            for x in filter(values.is_pending, self._variables[term]):
                values.known[x] = term.value.reshape(values.lazy[x].shape).astype(values.trace.dtype(x))

    def _update(self) -> None:
        values = self._values
        roots = {values.lazy[new].result: old for old, new in self._updates if values.is_pending(new)}
        replaced = {}
        for term, old in roots.items():
            given = [x for x in values.given(old) if x.extent == term.extent]
            if len(given) == 1 and term.size is None:
                replaced[term] = given[0]
        links = {*pending(roots), *replaced.values()}
        groups = connected(roots, links.__contains__)
        # Only the task that reads an old value can write over it.
        task_of = {term: index for index, group in enumerate(groups) for term in group}
        replaced = {term: old for term, old in replaced.items() if task_of.get(old) == task_of[term]}
        results = [[term for term in group if term in roots] for group in groups]
        for start in range(0, len(results), _MOST_UPDATES_IN_A_CALL):
            self._call(results[start : start + _MOST_UPDATES_IN_A_CALL], replaced)


def _may_wait_for_update(term: Term) -> bool:
    """Not so a product whose operands would take more memory until then than its result."""
    return term.name != "product" or sum(x.size for x in term.arrays) <= max(prod(term.extent), _MOST_KEPT_ENTRIES)


def _is_small(term: Term) -> bool:
    return prod(term.extent) <= _MOST_ENTRIES and term.name != "added_rows"
