"""Finding where a step's NaN or infinity arose, by running its batch again with every value kept.

A graph may hold such values on purpose, as a mask of -inf or the unused side of a switch. So the search follows the
values that reach the failed result, and does not take the first that it meets.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytensor
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scalar import Switch
from pytensor.tensor.elemwise import Elemwise

from framework.engine import Runner, Shared, Tensor, float_type
from framework.layers import core_of, describe, layers_in, variables_in
from framework.model import Model
from framework.trainers.step import differentiable_in

_LIBRARIES = [Path(__file__).parent.parent, Path(pytensor.__file__).parent]


class _Source(NamedTuple):
    """The variable that first held the value, and whether that only hands on an infinite constant."""

    variable: Variable
    is_deliberate: bool = False


class Replay:
    """One batch, from the weights that the model holds now."""

    def __init__(self, model: Model, batch: Mapping[Tensor, np.ndarray]) -> None:
        self._model = model
        self._batch = batch
        self._values: dict[Variable, np.ndarray] = dict(batch)

    def explain(self, cost: Tensor, params: Sequence[Shared], updates: Mapping[Shared, Tensor]) -> Tensor | str | None:
        """The field that holds the value, or else in words where it arose. None if it does not arise again.

        `updates` are those that failed, and are empty if the cost did. `params` are the ones that the cost trains.
        """
        with float_type(self._model.dtype), np.errstate(all="ignore"):
            if not updates:
                return self._forward([cost], "the cost")
            failed = [param for param in params if param in updates]
            if failed and (found := self._backward(cost, failed)):
                return found
            return self._forward(list(updates.values()), "the optimizer's update")

    def _evaluate(self, variables: Iterable[Variable]) -> None:
        wanted = [x for x in dict.fromkeys(variables) if isinstance(x, Tensor) and x not in self._values]
        for leaf in (x for x in wanted if x.owner is None):
            self._values[leaf] = np.asarray(leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True))
        if computed := [x for x in wanted if x.owner]:
            run = Runner(list(self._batch), computed, {}, narrow=self._model.dtype == "float32")
            self._values.update(zip(computed, run(list(self._batch.values())), strict=True))

    def _bad(self, variable: Variable | None) -> np.ndarray:
        """Where its value is NaN or, if that is nowhere, infinite."""
        value = self._values.get(variable, np.zeros(()))
        if value.dtype.kind != "f":
            return np.zeros((), bool)
        value = value.astype(self._model.dtype, copy=False)
        return np.isnan(value) if np.isnan(value).any() else np.isinf(value)

    def _forward(self, results: Sequence[Tensor], outside: str) -> Tensor | str | None:
        nodes = list(toposort(results))
        self._evaluate([*results, *(x for node in nodes for x in node.inputs if _is_float(x) or _is_switch(node))])
        sources: dict[Variable, _Source] = {}
        for node in nodes:
            for output in (x for x in node.outputs if self._bad(x).any()):
                found = [sources.get(x, _Source(x, isinstance(x, Constant))) for x in self._suspects(node, output)]
                is_handed_on = bool(found) and not np.isnan(self._values[output]).any()
                own = _Source(output, is_deliberate=is_handed_on)
                earlier = [source for source in found if source.variable.owner and is_handed_on]
                sources[output] = next((source for source in found if not source.is_deliberate), [*earlier, own][0])
        origin = next((sources[result].variable for result in results if result in sources), None)
        if origin is None or origin in self._batch:
            return origin
        if origin.owner is None:
            paths = {variable: path for path, variable in variables_in(self._model).items()}
            return f"The variable {paths.get(origin, origin)} held {self._first_bad(origin)} before the step. "
        place = self._place(origin.owner, nodes, outside)
        what = f"{_operation(origin.owner)} gave {self._first_bad(origin)}{self._operands(origin.owner)}"
        return f"It arose going forward, in {place}, where {what}.{_users_line(origin)}"

    def _suspects(self, node: Apply, output: Variable) -> list[Variable]:
        """The inputs that may have made the output not finite, those with NaN first."""
        suspects = [x for x in node.inputs if self._bad(x).any()]
        if isinstance(node.op, Elemwise):
            reaches = {x: self._bad(output) for x in suspects}
            if _is_switch(node):
                taken = self._values[node.inputs[0]] != 0
                sides = zip(node.inputs[1:], (taken, ~taken), strict=True)
                reaches = {x: self._bad(output) & side for x, side in sides if x in suspects}
            suspects = [x for x, where in reaches.items() if (where & ~np.isfinite(self._narrowed(x))).any()]
        return sorted(suspects, key=lambda x: not np.isnan(self._values[x]).any())

    def _backward(self, cost: Tensor, params: Sequence[Shared]) -> Tensor | str | None:
        nodes, smooth, trained = list(toposort([cost])), differentiable_in(cost), dict.fromkeys(params)
        clients: dict[Variable, list[Variable]] = defaultdict(list)
        for node in nodes:
            if any(x in trained for x in node.inputs):
                trained |= dict.fromkeys(x for x in node.outputs if x in smooth and _is_float(x))
            for x in node.inputs:
                clients[x] += [output for output in node.outputs if output in trained]
        slopes = pytensor.grad(cost, list(trained), disconnected_inputs="ignore", return_disconnected="none")
        grads = {x: grad for x, grad in zip(trained, slopes, strict=True) if grad is not None}
        self._evaluate([*grads.values(), *(x for node in nodes for x in node.inputs if _is_float(x))])
        variable = next((param for param in params if self._bad(grads.get(param)).any()), None)
        if variable is None:
            return None
        while later := [output for output in clients[variable] if self._bad(grads.get(output)).any()]:
            variable = later[-1]
        output = self._guilty_client(variable, {x: grads[x] for x in clients[variable] if x in grads})
        # A value that the cost leaves out, such as padding, still ruins a gradient that is multiplied by it.
        if bad_inputs := [x for x in output.owner.inputs if self._bad(x).any() and not isinstance(x, Constant)]:
            return self._forward(bad_inputs, "the cost")
        what = f"the gradient of {_operation(output.owner)} gave {self._first_bad(grads[variable])}"
        place = self._place(output.owner, nodes, "the cost")
        return f"It arose going backward, in {place}, where {what}{self._operands(output.owner)}.{_users_line(output)}"

    def _guilty_client(self, variable: Variable, grads: Mapping[Variable, Tensor]) -> Variable:
        """Of the results that are computed from `variable`, the first whose share of its gradient is not finite."""
        shares = {}
        for output, grad in grads.items() if len(grads) > 1 else ():
            shares[output] = pytensor.grad(None, variable, known_grads={output: grad}, disconnected_inputs="ignore")
        self._evaluate(shares.values())
        return next((output for output, share in shares.items() if self._bad(share).any()), next(iter(grads)))

    def _place(self, node: Apply, nodes: Sequence[Apply], outside: str) -> str:
        """A node that a rewrite has made belongs to the first layer that reads its result."""
        reached = {node}
        for later in nodes[nodes.index(node) :]:
            if later is node or any(x.owner in reached for x in later.inputs):
                reached.add(later)
                if (layer := layers_in(self._model).get(getattr(later.tag, "layer_path", None))) is not None:  # type: ignore[arg-type]
                    return f"the layer {describe(layer)}" if core_of(layer).origin.path else describe(layer)
        return outside

    def _narrowed(self, variable: Variable) -> np.ndarray:
        return self._values[variable].astype(self._model.dtype, copy=False)

    def _first_bad(self, variable: Variable) -> str:
        return str(self._narrowed(variable)[self._bad(variable)].flat[0])

    def _operands(self, node: Apply) -> str:
        arrays = [self._values[x] for x in node.inputs if _is_float(x) and x in self._values and self._values[x].size]
        ranges = [" to ".join(dict.fromkeys([f"{np.min(x):.3g}", f"{np.max(x):.3g}"])) for x in arrays[:3]]
        return f" for inputs of {' and '.join(ranges)}" if ranges else ""


def _is_float(variable: Variable) -> bool:
    return isinstance(variable, Tensor) and variable.dtype.startswith("float")


def _is_switch(node: Apply) -> bool:
    return isinstance(getattr(node.op, "scalar_op", None), Switch)


def _operation(node: Apply) -> str:
    op = getattr(node.op, "core_op", node.op)
    return str(getattr(op, "scalar_op", op) if isinstance(op, Elemwise) else op).partition("{")[0]


def _users_line(variable: Variable) -> str:
    """The innermost line outside the libraries, of those that PyTensor noted when the variable was made."""
    frames = [frame for stack in getattr(variable.tag, "trace", [])[:1] for frame in stack]
    for file, number, function, text in reversed(frames):
        if not any(map(Path(file).is_relative_to, _LIBRARIES)):
            return f'\n  File "{file}", line {number}, in {function}\n    {text or ""}\n'
    return " "
