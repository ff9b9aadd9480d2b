"""Tracing in which the program computes only the branch of an `ifelse` that it takes."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from framework.engine import IfElse, Trace, Untraceable, Value, branches


def _outside_branches(nodes: list[Apply], outputs: Sequence[Variable]) -> list[Apply]:
    """The nodes, in their order, less those that just one branch of one `ifelse` needs."""
    users: dict[Apply | None, set[Any]] = {output.owner: {None} for output in outputs}
    outside = []
    for node in reversed(nodes):
        user = next(iter(users[node])) if len(users[node]) == 1 else None
        if user is None:
            outside.append(node)
        for position, variable in enumerate(node.inputs):
            opens_branch = user is None and isinstance(node.op, IfElse) and position > 0
            users.setdefault(variable.owner, set()).add((node, position <= node.op.n_outs) if opens_branch else user)
    return outside[::-1]


class LazyTrace(Trace):
    """Work that several branches share is done before them, whether or not one of them is taken."""

    def extend(self, known: dict[Variable, Value], outputs: Sequence[Variable]) -> None:
        waiting: list[Variable] = []
        for node in _outside_branches(list(toposort(outputs, blockers=known)), outputs):
            if isinstance(node.op, IfElse):
                super().extend(known, waiting)
                waiting = []
                known.update(zip(node.outputs, self._choose(known, node), strict=True))
            else:
                waiting += node.outputs
        super().extend(known, waiting)

    def _choose(self, known: dict[Variable, Value], node: Apply) -> list[Value]:
        def compute(variables: list[Variable]) -> list[Value]:
            local = dict(known)
            self.extend(local, variables)
            return [self.value(local, variable) for variable in variables]

        condition = self.value(known, node.inputs[0])
        yes, no = branches(node)
        try:
            return self.branch(condition, lambda: compute(yes), lambda: compute(no))
        except (TypeError, ValueError, IndexError) as error:
            failure = Untraceable("the branches of an ifelse do not both fit these shapes, or give different ones")
            failure.node = node
            raise failure from error
