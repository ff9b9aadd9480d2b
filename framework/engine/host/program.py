"""Writes a graph as one Python function that calls a kernel for each node."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from framework.engine import internals
from framework.engine.authors import origin
from framework.engine.host.kernels import Kernel, kernel
from framework.engine.internals import IfElse
from framework.engine.types import is_dense_array


def branches(node: Apply) -> tuple[list[Variable], list[Variable]]:
    """What an `ifelse` gives if its condition holds, and if it does not."""
    return node.inputs[1 : 1 + node.op.n_outs], node.inputs[1 + node.op.n_outs :]


def always_needed(outputs: Sequence[Variable]) -> set[Apply]:
    """The nodes that `outputs` need whichever way each `ifelse` goes."""
    needed: set[Apply] = set()
    pending = list(outputs)
    while pending:
        node = pending.pop().owner
        if node is not None and node not in needed:
            needed.add(node)
            pending += node.inputs[:1] if isinstance(node.op, IfElse) else node.inputs
    return needed


def compute(variables: Sequence[Variable], known: dict[Variable, Any], run: Callable[..., Sequence[Any]]) -> list[Any]:
    """The values of `variables`, from `run(node, values)` for just the nodes that they need. It adds to `known`."""
    pending = list(reversed(variables))
    while pending:
        variable = pending[-1]
        if isinstance(variable, Constant):
            known[variable] = variable.data
        if variable in known:
            pending.pop()
            continue
        node, is_choice = variable.owner, isinstance(variable.owner.op, IfElse)
        needed = node.inputs
        if is_choice:
            needed = branches(node)[not known[needed[0]]] if needed[0] in known else needed[:1]
        if missing := [operand for operand in needed if operand not in known]:
            pending += missing[::-1]
        else:
            values = [known[operand] for operand in needed]
            known.update(zip(node.outputs, values if is_choice else run(node, values), strict=True))
    return [known[variable] for variable in variables]


def _broadcast_checks(node: Apply) -> list[tuple[Variable, Variable, int | None]]:
    """Pairs of operands that must have one size on an axis, or on all (None). NumPy would stretch a size of 1."""
    operands = [x for x in dict.fromkeys(node.inputs) if not all(x.type.broadcastable)]
    if len({x.type.broadcastable for x in operands}) == 1:
        return [(*pair, None) for pair in pairwise(operands)]
    axes = range(node.outputs[0].type.ndim)
    return [(*pair, axis) for axis in axes for pair in pairwise(x for x in operands if not x.type.broadcastable[axis])]


def _refuse_shapes(node: Apply, *values: Any) -> None:
    shapes = ", ".join(str(np.shape(value)) for value in values)
    internals.check_elemwise_broadcast(node, [np.array(value, ndmin=node.outputs[0].ndim) for value in values])
    raise ValueError(f"Input dimension mismatch: the shapes are {shapes}.")


def owned(value: Any, variable: Variable, is_new: bool = False) -> Any:
    """A result as an array that shares memory with nothing, if it is of a type of arrays."""
    if not hasattr(variable.type, "broadcastable"):
        return value
    if hasattr(variable.type, "format"):
        return value.copy()
    return np.asarray(value) if is_new else np.array(value)


class HostProgram:
    """`function(*inputs)` gives a tuple of the outputs, and changes no input.

    Each value is dropped after its last use, and where it can be, that use writes its result over it.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        nodes, needed = list(toposort(outputs, blockers=inputs)), always_needed(outputs)
        self._kernels = {node: kernel(node.op, node) for node in nodes if not isinstance(node.op, IfElse)}
        self._names = {variable: f"i{position}" for position, variable in enumerate(inputs)}
        self._globals: dict[str, Any] = {"refuse_shapes": _refuse_shapes}
        self._lines = [f"def function({', '.join(f'i{position}' for position in range(len(inputs)))}):"]
        self._node_at_line: dict[int, Apply] = {}

        steps = {node: self._operands(node, needed) for node in nodes if node in needed}
        self._uses = Counter([*outputs, *(operand for operands in steps.values() for operand in operands)])
        self._aliased = {x for node, operands in steps.items() if not self._is_new(node) for x in operands}
        if len(steps) < len(self._kernels) or any(isinstance(node.op, IfElse) for node in steps):
            self._lines.append("    known = {}")
        for node, operands in steps.items():
            self._write(node, operands)
        self._lines.append(f"    return ({''.join(f'{self._name(output)}, ' for output in outputs)})")
        exec(compile("\n".join(self._lines), "<graph>", "exec"), self._globals)
        self.function: Callable[..., tuple[Any, ...]] = self._globals["function"]
        self._outputs = list(outputs)
        self._is_new_output = [self._is_own(output) and list(outputs).count(output) == 1 for output in outputs]

    def __call__(self, *values: Any) -> list[Any]:
        """The outputs, which share memory with nothing. An error names the node that raised it."""
        try:
            with np.errstate(all="ignore"):
                results = self.function(*values)
        except Exception as error:
            self.explain(error)
            raise
        return list(map(owned, results, self._outputs, self._is_new_output))

    def explain(self, error: Exception) -> None:
        """Say in an error which node raised it."""
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_code is not self.function.__code__:
            traceback = traceback.tb_next
        if traceback is not None and (node := self._node_at_line.get(traceback.tb_lineno)):
            error.add_note(f"In {node.op}. {origin(node)}".strip())

    def _is_new(self, node: Apply | None) -> bool:
        return node in self._kernels and self._kernels[node].is_new

    def _is_own(self, variable: Variable) -> bool:
        """Whether nothing else refers to a value's memory."""
        return self._is_new(variable.owner) and variable not in self._aliased

    def _operands(self, node: Apply, needed: set[Apply]) -> list[Variable]:
        """A node's inputs. For an `ifelse`, all that its branches take from the work that is always done."""
        if not isinstance(node.op, IfElse):
            return list(node.inputs)
        found: dict[Variable, None] = {}
        pending = list(node.inputs)
        while pending:
            variable = pending.pop()
            if variable not in found and variable.owner is not None and variable.owner not in needed:
                pending += variable.owner.inputs
            found[variable] = None
        return [variable for variable in found if variable.owner is None or variable.owner in needed]

    def _global(self, value: Any) -> str:
        name = f"g{len(self._globals)}"
        self._globals[name] = value
        return name

    def _name(self, variable: Variable) -> str:
        if variable not in self._names:
            self._names[variable] = (
                self._global(variable.data) if isinstance(variable, Constant) else f"v{len(self._names)}"
            )
        return self._names[variable]

    def _write(self, node: Apply, operands: list[Variable]) -> None:
        start, arguments = len(self._lines), [self._name(operand) for operand in operands]
        self._uses.subtract(operands)
        if isinstance(node.op, IfElse):
            function, arguments = self._choice(node, operands), ["known", *arguments]
        else:
            function = self._kernels[node].function
            if isinstance(node.op, Elemwise):
                self._check_shapes(node, arguments)
                arguments = self._with_plain_scalars(node, arguments)
            arguments += self._overwritten(node, self._kernels[node])
        results = ", ".join(map(self._name, node.outputs))
        self._lines.append(f"    {results} = {self._global(function)}({', '.join(arguments)})")
        spent = [x for x in dict.fromkeys([*operands, *node.outputs]) if x.owner is not None and not self._uses[x]]
        if spent:
            self._lines.append(f"    del {', '.join(map(self._name, spent))}")
        self._node_at_line |= dict.fromkeys(range(start + 1, len(self._lines) + 1), node)

    def _check_shapes(self, node: Apply, arguments: list[str]) -> None:
        differences = []
        for first, second, axis in _broadcast_checks(node):
            size = ".shape" if axis is None else f".shape[{axis}]"
            differences.append(f"{self._name(first)}{size} != {self._name(second)}{size}")
        if differences:
            refusal = f"refuse_shapes({self._global(node)}, {', '.join(arguments)})"
            self._lines.append(f"    if {' or '.join(differences)}: {refusal}")

    def _with_plain_scalars(self, node: Apply, arguments: list[str]) -> list[str]:
        """NumPy is quicker with a constant of no axes than with one that it must broadcast."""
        are_single = [isinstance(x, Constant) and x.data.size == 1 for x in node.inputs]
        if all(are_single) or not self._is_new(node):
            return arguments
        described = zip(node.inputs, arguments, are_single, strict=True)
        return [self._global(x.data.reshape(())) if is_single else name for x, name, is_single in described]

    def _overwritten(self, node: Apply, chosen: Kernel) -> list[str]:
        output = node.outputs[0]
        for x in (node.inputs[position] for position in chosen.overwrites):
            is_spare = self._is_own(x) and not self._uses[x] and node.inputs.count(x) == 1
            if (
                is_spare
                and is_dense_array(x)
                and x.ndim
                and (x.dtype, x.broadcastable) == (output.dtype, output.broadcastable)
            ):
                return [f"out={self._name(x)}"]
        return []

    def _choice(self, node: Apply, operands: list[Variable]) -> Callable[..., Any]:
        def choose(known: dict[Variable, Any], *values: Any) -> Any:
            known.update(zip(operands, values, strict=True))
            results = compute(node.outputs, known, self._run)
            return results[0] if len(results) == 1 else results

        return choose

    def _run(self, node: Apply, values: list[Any]) -> Sequence[Any]:
        if isinstance(node.op, Elemwise):
            internals.check_elemwise_broadcast(node, values)
        results = self._kernels[node].function(*values)
        return [results] if len(node.outputs) == 1 else results
