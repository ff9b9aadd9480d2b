"""Assertions, branches, inner graphs and `scan`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan

from framework.engine import internals
from framework.engine.graph.tracing import Trace, Untraceable, is_static, lower, static
from framework.engine.ops.precision import InFloat32
from framework.engine.types import Value


@lower.register(CheckAndRaise)
def _assertion(op: CheckAndRaise, node: Apply, trace: Trace, x: Value, *conditions: Value) -> Value:
    for condition in conditions:
        if not is_static(condition):
            trace.require(condition)
        elif not condition:
            raise op.exc_type(op.msg)
    return x


def _choose(condition: Value, yes: Sequence[Value], no: Sequence[Value]) -> list[Value]:
    if is_static(condition):
        return list(yes if condition else no)
    if any(a.shape != b.shape for a, b in zip(yes, no, strict=True)):
        raise Untraceable("the branches of an ifelse have different shapes")
    return [jnp.where(condition, a, b) for a, b in zip(yes, no, strict=True)]


@lower.register(internals.IfElse)
def _ifelse(op: Any, node: Apply, trace: Trace, condition: Value, *values: Value) -> list[Value]:
    return _choose(condition, values[: op.n_outs], values[op.n_outs :])


def _lazy_ifelse(op: Any, node: Apply, trace: Trace, condition: Value, *values: Value) -> list[Value]:
    (yes, yes_ok), (no, no_ok) = (
        trace.checked(_op_from_graph, branch, node, trace, *values) for branch in (op.true_branch, op.false_branch)
    )
    trace.require(jnp.where(condition, yes_ok, no_ok))
    return _choose(condition, yes, no)


if internals.LazyIfElse:
    lower.register(internals.LazyIfElse, _lazy_ifelse)


@lower.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    outer, trace.inside_an_op = trace.inside_an_op, True
    try:
        return trace.run(*internals.inner_graph(op), inputs)
    finally:
        trace.inside_an_op = outer


@lower.register(InFloat32)
def _in_float32(op: InFloat32, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    outer, trace.is_bfloat16 = trace.is_bfloat16, False
    try:
        return _op_from_graph(op, node, trace, *inputs)
    finally:
        trace.is_bfloat16 = outer


@lower.register(Scan)
def _scan(op: Scan, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
    """Recurrent outputs are carried as a short queue of past values; gradient buffers (mit-mot) are carried whole."""
    info, outer = op.info, list(inputs)
    steps, graph = int(static(outer[0])), internals.inner_graph(op)
    # Theano refused a scan of no steps, but PyTensor's own Ops use them, as `pad` does for a width of 0.
    if steps < (0 if trace.inside_an_op else 1):
        raise ValueError(f"A scan needs at least one step, not {steps}. Is one of its sequences empty?")
    sequences = op.outer_seqs(outer)
    if any(len(sequence) < steps for sequence in sequences):
        raise ValueError(f"A sequence is shorter than the {steps} steps of its scan.")
    if info.as_while and info.n_untraced_sit_sot == len(node.outputs):
        return _last_states(op, trace, steps, outer)
    if info.as_while and trace.steps_to_stop is None:
        raise Untraceable("a scan that stops with `until` has a length that is known only at run time")
    buffers = [*op.outer_mitsot(outer), *op.outer_sitsot(outer)]
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    starts = [buffer[: -min(tap)] for buffer, tap in zip(buffers, taps, strict=True)]

    def step(carry: Any, slices: list[Value]) -> Any:
        t, whole, queues, untraced = carry
        reads = zip(whole, info.normalized_mit_mot_in_slices, strict=True)
        arguments = [
            *slices,
            *(buffer[t + offset] for buffer, offsets in reads for offset in offsets),
            *(queue[offset] for queue, offsets in zip(queues, taps, strict=True) for offset in offsets),
            *untraced,
            *op.outer_non_seqs(outer),
        ]
        results = [jnp.asarray(result) for result in trace.run(*graph, arguments)]
        written = []
        for buffer, offsets, rows in zip(
            whole, info.normalized_mit_mot_out_slices, op.inner_mitmot_outs_grouped(results), strict=True
        ):
            for offset, row in zip(offsets, rows, strict=True):
                buffer = jax.lax.dynamic_update_index_in_dim(buffer, row.astype(buffer.dtype), t + offset, 0)
            written.append(buffer)
        recurrent = [*op.inner_mitsot_outs(results), *op.inner_sitsot_outs(results)]
        recurrent = [row.astype(queue[0].dtype) for queue, row in zip(queues, recurrent, strict=True)]
        queues = [[*queue[1:], row] for queue, row in zip(queues, recurrent, strict=True)]
        kept = list(op.inner_untraced_sit_sot_outs(results))
        if [row.shape for row in kept] != [row.shape for row in untraced]:
            raise Untraceable("a value that a scan carries changes its shape from step to step")
        return (t + 1, written, queues, kept), (recurrent, op.inner_nitsot_outs(results))

    first = (np.int64(0), list(op.outer_mitmot(outer)), [list(start) for start in starts])
    (_, whole, _, untraced), (recurrent, collected) = trace.scan(
        step, (*first, list(op.outer_untraced_sit_sot(outer))), [rows[:steps] for rows in sequences], length=steps
    )
    outputs = [
        *whole,
        *(
            _fit(jnp.concatenate([start, rows]), len(buffer))
            for start, rows, buffer in zip(starts, recurrent, buffers, strict=True)
        ),
        *(_fit(rows, int(static(size))) for rows, size in zip(collected, op.outer_nitsot(outer), strict=True)),
        *untraced,
    ]
    if info.as_while:  # only the shapes are wanted
        return [rows[: len(rows) - steps + min(steps, trace.steps_to_stop or 0)] for rows in outputs]
    return outputs


def _last_states(op: Scan, trace: Trace, steps: int, outer: list[Value]) -> list[Value]:
    """A scan with `until` that keeps no rows."""
    sequences = list(map(jnp.asarray, op.outer_seqs(outer)))

    def step(carry: Any) -> Any:
        t, states, _, _ = carry
        arguments = [*(rows[t] for rows in sequences), *states, *op.outer_non_seqs(outer)]
        (*new_states, stops), ok = trace.checked(trace.run, *internals.inner_graph(op), arguments)
        if [row.shape for row in new_states] != [row.shape for row in states]:
            raise Untraceable("a value that a scan carries changes its shape from step to step")
        return t + 1, new_states, (stops == 0) & (t + 1 < steps) & ok, ok

    first = (np.int64(0), list(op.outer_untraced_sit_sot(outer)), np.True_, np.True_)
    _, states, _, ok = jax.lax.while_loop(lambda carry: carry[2], step, first)
    trace.require(ok)
    return states


def _fit(rows: Value, size: int) -> Value:
    """A scan's output has its buffer's length: the last rows of a longer one, or zeros after a truncated gradient."""
    if len(rows) >= size:
        return rows[len(rows) - size :]
    return jnp.concatenate([rows, jnp.zeros((size - len(rows), *rows.shape[1:]), rows.dtype)])
