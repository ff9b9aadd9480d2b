"""The kernels of Ops that hold a graph: `scan` and `OpFromGraph`."""

from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.scan.op import Scan

from framework.engine import internals
from framework.engine.host.kernels import Kernel, kernel
from framework.engine.host.program import HostProgram

# Theano refused a scan of no steps, but PyTensor's own Ops use them, as `pad` does for a width of 0.
_inside_an_op = ContextVar("inside_an_op", default=False)


def _inner_program(op: Any) -> HostProgram:
    return HostProgram(*internals.inner_graph(op))


@kernel.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply) -> Kernel:
    token = _inside_an_op.set(True)
    try:
        function = _inner_program(op).function
    finally:
        _inside_an_op.reset(token)
    return Kernel(function if len(node.outputs) > 1 else lambda *values: function(*values)[0])


def _step_loop(op: Scan, step: HostProgram) -> Any:
    """A function that takes the steps. Each output is a list of rows, so that no step copies anything.

    Its arguments are the number of steps, then the node's other inputs with a list in the place of each output's
    buffer. It returns the last values of the outputs that keep no rows, and the number of steps taken.
    """
    info, names = op.info, [f"a{position}" for position in range(1 + op.info.n_outer_inputs)]
    sequences, gradients, untraced = op.outer_seqs(names), op.outer_mitmot(names), op.outer_untraced_sit_sot(names)
    states, collected = [*op.outer_mitsot(names), *op.outer_sitsot(names)], op.outer_nitsot(names)
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]

    def at(offsets: Sequence[Sequence[int]]) -> list[str]:
        return [f"{rows}[t + {offset}]" for rows, own in zip(gradients, offsets, strict=True) for offset in own]

    reads = [
        *(f"{rows}[t]" for rows in sequences),
        *at(info.normalized_mit_mot_in_slices),
        *(f"{rows}[{tap}]" for rows, own in zip(states, taps, strict=True) for tap in own),
        *untraced,
        *op.outer_non_seqs(names)[: info.n_non_seqs],
    ]
    writes = [*at(info.normalized_mit_mot_out_slices), *(f"new_{rows}" for rows in (*states, *collected)), *untraced]
    lines = [
        f"def loop({', '.join(names[: info.n_outer_inputs])}):",
        "    t = -1",
        "    for t in range(a0):",
        f"        {', '.join(writes + ['stop'] * info.as_while)}, = step({', '.join(reads)})",
        *(f"        {rows}.append(new_{rows})" for rows in (*states, *collected)),
        *["        if stop: break"] * info.as_while,
        f"    return [{', '.join(untraced)}], t + 1",
    ]
    namespace = {"step": step.function}
    exec(compile("\n".join(lines), "<scan>", "exec"), namespace)
    return namespace["loop"]


def _stacked(rows: Sequence[Any], size: int | None, output: Variable) -> np.ndarray:
    """The last `size` rows, with zeros after them if there are fewer, as where a gradient is truncated."""
    if not rows:
        return np.zeros([0] * output.type.ndim, output.type.dtype)
    stack = np.array(rows, output.type.dtype)
    if size is None or len(stack) == size:
        return stack
    if len(stack) > size:
        return stack[len(stack) - size :]
    return np.concatenate([stack, np.zeros((size - len(stack), *stack.shape[1:]), stack.dtype)])


@kernel.register(Scan)
def _scan(op: Scan, node: Apply) -> Kernel:
    info, step = op.info, _inner_program(op)
    loop, positions = _step_loop(op, step), list(range(len(node.inputs)))
    sequences, gradients, collected = op.outer_seqs(positions), op.outer_mitmot(positions), op.outer_nitsot(positions)
    states = [*op.outer_mitsot(positions), *op.outer_sitsot(positions)]
    pasts = [-min(taps) for taps in (*info.mit_sot_in_slices, *info.sit_sot_in_slices)]
    least_steps = 0 if _inside_an_op.get() else 1

    def scan(*values: Any) -> Any:
        steps, arguments = int(values[0]), list(values)
        if steps < least_steps:
            raise ValueError(f"A scan needs at least one step, not {steps}. Is one of its sequences empty?")
        if any(len(values[position]) < steps for position in sequences):
            raise ValueError(f"A sequence is shorter than the {steps} steps of its scan.")
        sizes = [*(len(values[i]) for i in (*gradients, *states)), *(int(values[i]) for i in collected)]
        for position in gradients:
            arguments[position] = list(values[position])
        for position, past in zip(states, pasts, strict=True):
            arguments[position] = deque(values[position][:past], max(len(values[position]), past))
        for position in collected:
            arguments[position] = deque(maxlen=max(int(values[position]), 1))
        try:
            untraced, taken = loop(*arguments)
        except Exception as error:
            step.explain(error)
            raise
        described = zip((*gradients, *states, *collected), sizes, node.outputs, strict=False)
        results = [_stacked(arguments[i], size if taken == steps else None, output) for i, size, output in described]
        results += [np.array(x) if isinstance(x, np.ndarray) else x for x in untraced]
        return results if len(results) > 1 else results[0]

    return Kernel(scan, True)
