"""Checks, branches, inner graphs and loops."""

from collections.abc import Sequence
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from framework.engine import CheckIndices, Gated, Noise, Recurrence, conditionals
from framework.onnx.builder import BOOL, INT64, Value
from framework.onnx.translation import NoForm, Translation, form


@form.register(CheckAndRaise)
def _assertion(op: CheckAndRaise, node: Apply, translation: Translation, x: Value, *conditions: Value) -> Value:
    for condition in conditions:
        x = translation.builder.checked(x, condition.astype(BOOL), op.msg)
    return x


@form.register(CheckIndices)
def _check_indices(op: CheckIndices, node: Apply, translation: Translation, x: Value, size: Value) -> Value:
    whole = x.astype(INT64)
    is_valid = (whole >= 0) & (whole < size) & whole.astype(x.widened().dtype).equals(x.widened())
    return translation.builder.checked(whole, is_valid, f"{op.what} is negative, too large or not whole")


@form.register(Noise)
@form.register(RandomVariable)
def _noise(op: Any, node: Apply, translation: Translation, *inputs: Value) -> Value:
    raise NoForm("no file could draw the same noise. Draw it only if self.training, or take it as an input")


@form.register(conditionals.IfElse)
def _ifelse(op: Any, node: Apply, translation: Translation, condition: Value, *values: Value) -> list[Value]:
    return translation.builder.branch(condition, values[: op.n_outs], values[op.n_outs :])


def _lazy_ifelse(op: Any, node: Apply, translation: Translation, condition: Value, *values: Value) -> list[Value]:
    yes = _inner_graph(op.true_branch, translation, values)
    no = _inner_graph(op.false_branch, translation, values)
    return translation.builder.branch(condition, yes, no)


if hasattr(conditionals, "LazyIfElse"):
    form.register(conditionals.LazyIfElse, _lazy_ifelse)


@form.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply, translation: Translation, *inputs: Value) -> list[Value]:
    was_inside, translation.inside_an_op = translation.inside_an_op, True
    results = _inner_graph(op, translation, inputs)
    translation.inside_an_op = was_inside
    return results


def _inner_graph(op: Any, translation: Translation, inputs: Sequence[Value]) -> list[Value]:
    if hasattr(op.fgraph, "unfreeze"):  # Later versions of PyTensor have rewritten it along with the outer graph.
        return translation.run_as_it_is(op.fgraph.inputs, op.fgraph.outputs, inputs)
    return translation.run(op.inner_inputs, op.inner_outputs, inputs)


@form.register(Gated)
def _gated(op: Gated, node: Apply, translation: Translation, *inputs: Value) -> list[Value | None]:
    results = translation.run(op.graphs.inputs, op.graphs.results, inputs)
    return [*results, *[None] * (node.nout - len(results))]  # The rest is for the gradient, which has no form.


@form.register(Recurrence)
def _recurrence(op: Recurrence, node: Apply, translation: Translation, *inputs: Value) -> list[Value | None]:
    length, sequences, initial, constants = op.split(inputs)
    stacks = node.outputs[len(initial) :]
    emitted = {stack: inner for stack, inner in zip(stacks, op.step.emitted, strict=True) if stack in translation.read}

    def body(step: Value, state: list[Value]) -> list[Value]:
        time = length - 1 - step if op.reverse else step
        given = [*(sequence.take(time) for sequence in sequences), *state, *constants]
        return translation.run(op.step.inputs, [*op.step.new_state, *emitted.values()], given)

    if emitted:  # After no steps, ONNX Runtime does not know the shape of what a step would have emitted.
        length = translation.builder.checked(length, length > 0, "A recurrent layer gets a sequence of no steps")
    results = translation.builder.loop(length, initial, body)
    stacked = dict(zip(emitted, results[len(initial) :], strict=True))
    if op.reverse:
        times = length - 1 - translation.builder.arange(length)
        stacked = {stack: rows.take(times) for stack, rows in stacked.items()}
    return [*results[: len(initial)], *map(stacked.get, stacks)]


@form.register(Scan)
def _scan(op: Scan, node: Apply, translation: Translation, *inputs: Value) -> list[Value]:
    """The loop's state is a queue of past values for each recurrent output, then the outputs that keep no past."""
    builder, info, outer = translation.builder, op.info, list(inputs)
    if info.as_while or info.n_mit_mot:
        raise NoForm("it stops with `until`, or is the gradient of a scan")
    steps = outer[0]
    if not translation.inside_an_op:  # PyTensor's own Ops, such as `pad`, may take no step
        steps = builder.checked(steps, steps > 0, "A scan needs at least one step")
    buffers = [*op.outer_mitsot(outer), *op.outer_sitsot(outer)]
    taps = [*info.mit_sot_in_slices, *info.sit_sot_in_slices]
    starts = [buffer.slice(0, -min(offsets)) for buffer, offsets in zip(buffers, taps, strict=True)]
    first = [*starts, *op.outer_untraced_sit_sot(outer)]

    def body(step: Value, state: list[Value]) -> list[Value]:
        queues, untraced = state[: len(starts)], state[len(starts) :]
        items = [sequence.take(step) for sequence in op.outer_seqs(outer)]
        past = [queue.take(offset) for queue, offsets in zip(queues, taps, strict=True) for offset in offsets]
        results = _inner_graph(op, translation, [*items, *past, *untraced, *op.outer_non_seqs(outer)])
        recurrent = [*op.inner_mitsot_outs(results), *op.inner_sitsot_outs(results)]
        rows = [row.astype(queue.dtype) for queue, row in zip(queues, recurrent, strict=True)]
        moved = [builder.concatenate([old.slice(1), row.unsqueeze(0)]) for old, row in zip(queues, rows, strict=True)]
        return [*moved, *op.inner_untraced_sit_sot_outs(results), *rows, *op.inner_nitsot_outs(results)]

    results = builder.loop(steps, first, body)
    untraced = results[len(starts) : len(first)]
    stacks = results[len(first) :]
    # A recurrent output begins with its initial values.
    whole = [builder.concatenate(pair) for pair in zip(starts, stacks, strict=False)] + stacks[len(starts) :]
    # PyTensor may have shortened the buffer of an output of which only the last rows are read.
    lengths = [*(buffer.size(0) for buffer in buffers), *op.outer_nitsot(outer)]
    kept = [rows.slice(-length.astype(INT64)) for rows, length in zip(whole, lengths, strict=True)]
    return [*kept, *untraced]
