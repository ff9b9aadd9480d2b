"""A loop over time as one Op, whose gradient is the same Op run backwards.

The backward loop reads the forward loop's activations instead of computing them again, and leaves each weight's
gradient to one large product after the loop. Being a `Recurrence` itself, it has gradients in turn.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType, disconnected_type, grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from framework.engine.graph import rows
from framework.engine.graph.rewrites.order import FOR_STEP, FOR_STEP_GRADIENT, rewrite
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace, static
from framework.engine.ops.base import XlaOp
from framework.engine.ops.recurrent import steps
from framework.engine.ops.recurrent.steps import Step, is_float
from framework.engine.types import Tensor

StepFunction = Callable[[Tensor, tuple[Tensor, ...]], tuple[Tensor, Sequence[Tensor]]]


class Recurrence(XlaOp):
    """(length, *sequences, *initial state, *constants) -> (*final state, *emitted values stacked over time)."""

    stable_name = "recurrence"
    __props__ = ("step", "reverse")

    def __init__(self, step: Step, reverse: bool) -> None:
        self.step, self.reverse = step, reverse

    def __str__(self) -> str:
        return "Recurrence{reverse}" if self.reverse else "Recurrence"

    def make_node(self, *inputs: Variable) -> Apply:
        sequences = self.split(inputs)[1]
        length = sequences[0].type.shape[0] if sequences else None
        stacks = [T.tensor(dtype=value.dtype, shape=(length, *value.type.shape)) for value in self.step.emitted]
        return Apply(self, list(inputs), [*(part.type() for part in self.step.state), *stacks])

    def split(self, inputs: Sequence[Any]) -> tuple[Any, list[Any], list[Any], list[Any]]:
        first = 1 + len(self.step.items)
        last = first + len(self.step.state)
        return inputs[0], list(inputs[1:first]), list(inputs[first:last]), list(inputs[last:])

    def lower(self, node: Apply, trace: Trace, *inputs: Any) -> list[Any]:
        length, sequences, initial, constants = self.split(inputs)
        length, graph = int(static(length)), self.step.graph.optimised

        def body(state: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
            values = trace.run(graph.inputs, graph.outputs, [*items, *state, *constants])
            for index, (old, new) in enumerate(zip(state, values, strict=False)):
                if old.shape != new.shape:
                    raise ValueError(
                        f"Part {index} of a recurrent state has shape {old.shape} before a step and {new.shape} after "
                        "it. Give an initial state of the shape that the cell returns."
                    )
            return list(values[: len(state)]), list(values[len(state) :])

        initial = [jnp.asarray(part) for part in initial]
        final, stacks = trace.scan(body, initial, sequences, length=length, reverse=self.reverse)
        return [*final, *stacks]

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        """Step by step on the host, which runs what XLA cannot, and where a failed check raises its own error."""
        length, sequences, state, constants = self.split(inputs)
        if length == 0:
            return super().perform(node, inputs, output_storage)
        emitted = {}
        for time in range(length)[:: -1 if self.reverse else 1]:
            values = self.step.graph.on_host([*(sequence[time] for sequence in sequences), *state, *constants])
            state, emitted[time] = values[: len(state)], values[len(state) :]
        stacks = zip(*(emitted[time] for time in range(length)), strict=True)
        for cell, result in zip(output_storage, [*map(np.array, state), *map(np.stack, stacks)], strict=True):
            cell[0] = result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[is_float(source) and is_float(result) for result in node.outputs] for source in node.inputs]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Any]:
        step, count = self.step, len(self.step.state)
        length, sequences, _, constants = self.split(inputs)
        # The backward loop reads stored values, which would hide log(sigmoid(x)) and its kind from later rewrites.
        stable = rewrite(FOR_STEP, step.inputs, step.outputs)
        # All that the backward loop may read at a step, by its variable in the forward step.
        stacks = dict(zip([*stable[count:], *step.items], [*outputs[count:], *sequences], strict=True))
        read = {value: value.type() for value in stacks}
        fed = {read[value]: stack for value, stack in stacks.items()}

        # `known_grads` would override the gradient of an output that the step also uses, hence the copies.
        known, carried = {}, {}
        for index, (value, cotangent) in enumerate(zip(stable, cotangents, strict=True)):
            given = not isinstance(cotangent.type, DisconnectedType)
            if is_float(value) and index < count:
                known[value.copy()] = part = step.state[index].type()
                carried[step.state[index]] = part, cotangent if given else T.zeros_like(outputs[index])
            elif is_float(value) and given:
                known[value.copy()] = item = value.type()
                fed[item] = cotangent.astype(value.dtype)
        floats = [variable for variable in step.inputs if is_float(variable)]
        found = grad(None, floats, known_grads=known, disconnected_inputs="ignore")
        # Merging finds the stored values in the gradient, which builds `tanh(x)` anew for the slope of `tanh(x)`.
        slopes = list(known.values())
        merged = rewrite(FOR_STEP_GRADIENT, [*step.inputs, *slopes], [*read, *found], gradients=slopes)
        found = merged[len(read) :]
        read = dict(zip(merged, read.values(), strict=False))
        outer = dict(zip(step.constants, constants, strict=True))
        gradients = dict(zip(floats, steps.substitute(found, read | outer), strict=True))

        state = {part: (start, gradients[source]) for source, (part, start) in carried.items()}
        emitted = [gradients[item] for item in step.items if item in gradients]
        totals: dict[Variable, list[Tensor]] = {constant: [] for constant in step.constants if constant in gradients}
        products = []
        for constant, parts in totals.items():
            for term in steps.summands(gradients[constant]):
                if steps.is_product(term.owner):
                    factors = steps.transposed(term.owner.inputs[0]), term.owner.inputs[1]
                    products.append((constant, *factors))
                    emitted += factors
                else:
                    parts.append(total := constant.type())
                    state[total] = T.zeros_like(outer[constant]), total + term
        final, stacked = loop(length, fed, state, emitted, reverse=not self.reverse)

        results = {item: stacked[gradients[item]] for item in step.items if item in gradients}
        results |= {source: final[part] for source, (part, _) in carried.items()}
        terms = {constant: [final[total] for total in parts] for constant, parts in totals.items()}
        for constant, left, right in products:
            terms[constant].append(T.dot(steps.merge_time(stacked[left]).T, steps.merge_time(stacked[right])))
        results |= {constant: sum(parts[1:], parts[0]) for constant, parts in terms.items()}
        return [
            _conform(results[inner], source) if inner in results else disconnected_type()
            for inner, source in zip([None, *step.inputs], inputs, strict=True)
        ]


@rows.rule.register(Recurrence)
def _recurrence_rows(op: Recurrence, node: Apply, facts: list[rows.Fact], walk: rows.Walk) -> list[rows.Fact]:
    """Rows stay apart if they do in one step, and the state has them on the same axis after it."""
    length, sequence_facts, state, _ = op.split(facts)
    rows.require(length is None)
    for fact in sequence_facts:
        rows.without_axes(fact, [0])  # the loop must not run over the rows
    _, sequences, initial, constants = op.split(node.inputs)
    values = [*(sequence[0] for sequence in sequences), *initial, *constants]
    results = rows.one_step(op.step.inputs, op.step.outputs, values, walk)
    rows.require(results[: len(state)] == state)
    return [*state, *(rows.with_leading_axis(fact) for fact in results[len(state) :])]


def _conform(value: Tensor, like: Tensor) -> Tensor:
    return like.type.filter_variable(value.astype(like.dtype))


def loop(
    length: Tensor,
    sequences: Mapping[Tensor, Tensor],
    state: Mapping[Tensor, tuple[Tensor, Tensor]],
    emitted: Sequence[Tensor],
    *,
    reverse: bool,
    stay_inside: Sequence[Tensor] = (),
) -> tuple[dict[Tensor, Tensor], dict[Tensor, Tensor]]:
    """Build a `Recurrence` from expressions over placeholders and any outer variables.

    `sequences` maps a placeholder to its sequence, and `state` to its (initial value, value after the step).
    What is the same at every step is computed before the loop, unless it follows from one of `stay_inside`.
    Gives the final state by placeholder, and the values over time by emitted expression.
    """
    fresh = [value for value in dict.fromkeys(emitted) if value not in sequences]
    outputs = [*(_conform(new, part) for part, (_, new) in state.items()), *fresh]
    outputs, extended = steps.hoist_products(outputs, sequences, [*state, *stay_inside])
    used = set(ancestors(outputs))
    items = [item for item in extended if item in used]
    outputs, constants = steps.capture(outputs, [*items, *state, *stay_inside])
    wanted = outputs[len(state) :]
    kept = list(dict.fromkeys([*wanted, *state, *steps.worth_keeping(outputs, [*items, *state])]))

    step = Step(items, list(state), list(constants), outputs[: len(state)], kept)
    initial = [_conform(start, part) for part, (start, _) in state.items()]
    inputs = [length, *(extended[item] for item in items), *initial, *constants.values()]
    results = Recurrence(step, reverse)(*inputs, return_list=True)
    stacked = {value: results[len(state) + kept.index(inner)] for value, inner in zip(fresh, wanted, strict=True)}
    return dict(zip(state, results, strict=False)), {**sequences, **stacked}


def recur(
    step: StepFunction, xs: Tensor, mask: Tensor | None, initial: Sequence[Tensor], *, reverse: bool = False
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Run `step(x, state) -> (output, state)` over time-major `xs`.

    Where the boolean (time, batch) `mask` is false the state is held and the output is zero.
    Gives the outputs over time, each row's last real output, and the final state.
    """
    x, state = steps.item_of(xs), tuple(part.type() for part in initial)
    output, new_state = step(x, state)
    sequences, held, shown = {x: xs}, list(new_state), output
    if mask is not None:
        real = steps.item_of(mask)
        # Padding is cleared first: a NaN there would reach the gradient even through the branch not taken.
        sequences = {x: where_real(mask, xs, 0), real: mask}
        held = [where_real(real, new, old) for new, old in zip(new_state, state, strict=True)]
        shown = where_real(real, output, 0)
    changes = dict(zip(state, zip(initial, held, strict=True), strict=True))
    clipped = steps.clipped_in_step([output, *new_state], x)
    final, stacked = loop(xs.shape[0], sequences, changes, [shown], reverse=reverse, stay_inside=clipped)

    outputs = T.specify_shape(stacked[shown], xs.type.shape[:2] + (None,) * (output.ndim - 1))
    if output in new_state:
        last = final[state[list(new_state).index(output)]]
    elif mask is None:
        last = outputs[0 if reverse else -1]
    else:
        time = T.argmax(mask, axis=0) if reverse else xs.shape[0] - 1 - T.argmax(mask[::-1], axis=0)
        last = outputs[time, T.arange(xs.shape[1])]
    return outputs, last, list(final.values())


def where_real(mask: Tensor, value: Tensor, other: Tensor | int) -> Tensor:
    """`value` where the boolean `mask` over its leading axes is true, else `other`."""
    return T.switch(T.shape_padright(mask, value.ndim - mask.ndim), value, other).astype(value.dtype)


@rule(Recurrence)
def drop_unread_stacks(node: Apply, rewriter: Rewriter) -> Replacement:
    """A step offers every activation to its gradient; stack only those that something reads."""
    step, count = node.op.step, len(node.op.step.state)
    stacks = zip(node.outputs[count:], step.emitted, strict=True)
    read = {stack: value for stack, value in stacks if rewriter.readers(stack, shapes_too=True)}
    if len(read) == len(step.emitted):
        return None
    lean = Step(step.items, step.state, step.constants, step.new_state, list(read.values()))
    results = rewriter.finished(Recurrence(lean, node.op.reverse).make_node(*node.inputs))
    replacements = dict(zip([*node.outputs[:count], *read], results, strict=True))
    return [replacements.get(output) for output in node.outputs]
