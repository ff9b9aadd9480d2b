"""How the library's Ops that read along time take padded sequences: see `graph.padding`."""

import pytensor.tensor as T
from pytensor.graph.basic import Apply

from framework.engine.graph.padding import Copy, Padder, require, rule
from framework.engine.ops.recurrent.gated import Gated
from framework.engine.ops.recurrent.recurrence import Recurrence
from framework.engine.ops.recurrent.steps import Step
from framework.engine.ops.windowed.convolution import Convolution


@rule.register(Convolution)
def _convolution(op: Convolution, node: Apply, padder: Padder) -> Copy:
    """If it keeps the length, zeros after the last step are what its own padding would have given."""
    x, kernel = node.inputs
    extent = kernel.type.shape[0]
    require(padder.axes_of(x) == {1} and not padder.axes_of(kernel) and op.sliding.stride[0] == 1 and extent)
    require(sum(op.sliding.margins(0, 1, extent)) == op.sliding.span(0, extent) - 1)
    cleared = padder.filled(x, [1], 0)
    padder.conditions.append(T.eq(cleared.shape[1], padder.size))  # one run, or a window would reach across padding
    return padder.rebuilt(node, [cleared, padder.copy_of(kernel)])[0], {1}


@rule.register(Gated)
def _gated(op: Gated, node: Apply, padder: Padder) -> list[Copy]:
    """Its own mask holds the state over the padding."""
    sequences, others = node.inputs[: 1 + op.masked], node.inputs[1 + op.masked :]
    require(all(padder.axes_of(x) == {0} for x in sequences) and not any(map(padder.axes_of, others)))
    xs, *masks = map(padder.copy_of, sequences)
    real = padder.is_real(xs.shape[0])[:, None]
    mask = real & masks[0] if masks else T.broadcast_to(real, (xs.shape[0], xs.shape[1]))
    inputs = [xs, mask, *map(padder.copy_of, others)]
    outputs = Gated(op.kind, op.reverse, True, tuple(x.type for x in inputs))(*inputs)
    # What is saved for the gradient differs from form to form, and a graph that predicts does not read it.
    results = [*outputs[: len(op.graphs.results)], *node.outputs[len(op.graphs.results) :]]
    return [(result, {0} if position == 0 else ()) for position, result in enumerate(results)]


@rule.register(Recurrence)
def _recurrence(op: Recurrence, node: Apply, padder: Padder) -> list[Copy]:
    """The step gets one more item, which says whether to hold the state."""
    count, sequences, initial, constants = op.split(node.inputs)
    require(padder.growing(count) and all(padder.axes_of(x) == {0} for x in sequences))
    require(not any(map(padder.axes_of, [*initial, *constants])))
    step, is_real = op.step, T.scalar(dtype="bool")
    held = [T.switch(is_real, new, old) for new, old in zip(step.new_state, step.state, strict=True)]
    masked = Recurrence(Step([is_real, *step.items], step.state, step.constants, held, step.emitted), op.reverse)
    size = padder.at_size(count)
    outputs = masked(size, padder.is_real(size), *map(padder.copy_of, node.inputs[1:]), return_list=True)
    return [(output, () if position < len(initial) else {0}) for position, output in enumerate(outputs)]
