"""Costs that would train in silence on something else than was meant."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.shape import Shape, Shape_i

from framework.engine import ShapeProbe, Shared, Tensor, free_inputs, origin, shared_in
from framework.layers import Layer, attributes, describe, frozen_layers
from framework.model import fields
from framework.optimizers import Optimizer


class CrossedRowsError(ValueError):
    """Each row's output meets every row's target."""


def feeding(outputs: Sequence[Variable]) -> set[Variable]:
    """The variables whose values, and not only whose shapes, reach `outputs`."""
    return set(walk(outputs, lambda v: v.owner.inputs if v.owner and not _is_shape(v) else None))


def differentiable_in(cost: Tensor) -> set[Variable]:
    """The variables that reach `cost` through floats alone. Past an argmax or a comparison, the gradient is zero."""
    return set(walk([cost], lambda v: v.owner.inputs if v.owner and not _is_discrete(v) else None))


def _is_shape(variable: Variable) -> bool:
    return isinstance(variable.owner.op, Shape | Shape_i)


def _is_discrete(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith(("int", "uint", "bool"))


def refuse_crossed_rows(name: str, results: Sequence[Variable]) -> None:
    """Refuse (n, 1) against (n,), where one side comes from the weights and the other from the data alone."""
    for node in {variable.owner for variable in feeding(results) if variable.owner}:
        if not isinstance(node.op, Elemwise) or node.outputs[0].ndim < 2:
            continue
        by_axis = {axis: x for x in node.inputs if (axis := _batch_axis(x)) is not None}
        if len(by_axis) != 2 or not any(x.type.shape[-1] == 1 for x in by_axis.values()):
            continue
        roots = [[v for v in feeding([x]) if not v.owner and not isinstance(v, Constant)] for x in by_axis.values()]
        if not all(roots) or sum(any(isinstance(v, Shared) for v in side) for side in roots) != 1:
            continue
        if all(ShapeProbe().shape(x)[axis] is None for axis, x in by_axis.items()):
            shapes = " with ".join(str(x.type.shape[axis:]).replace("None", "n") for axis, x in by_axis.items())
            raise CrossedRowsError(
                f"{name} combines the shapes {shapes}, which sets each of the n rows against every other. Give both "
                f"the same shape, with [..., 0] or [..., None]; for all pairs, use T.broadcast_to. {origin(node)}"
            )


def _batch_axis(x: Tensor) -> int | None:
    """The first axis that does not broadcast, if its size is unknown."""
    axis = next((axis for axis, size in enumerate(x.type.shape) if size != 1), None)
    return axis if axis is not None and x.type.shape[axis] is None else None


def warn_of_padding(name: str, function: Callable[..., Any], batch: Mapping[str, Tensor], output: Any) -> None:
    if "mask" in batch and isinstance(output, Tensor) and "mask" not in fields.wanted(function, batch, skip=2):
        steps = batch["mask"].type.shape[1:]
        if steps and all(x.type.shape[1 : 1 + len(steps)] == steps for x in (batch["y"], output)):
            warnings.warn(
                f"{name} scores each step but has no argument `mask`, so padding counts. Take (y, y_pred, mask), "
                "and return (values, mask).",
                stacklevel=2,
            )


def warn_of_ignored(batch: Mapping[str, Tensor], used: Collection[str], trained_by: Sequence[Tensor]) -> None:
    weighing = feeding(trained_by)
    for name, variable in batch.items():
        if name == "weights" and variable not in weighing:
            warnings.warn("The cost does not use the field 'weights', so it has no effect on training.", stacklevel=2)
        elif name not in used and re.search("weight|mask", name):
            warnings.warn(
                f"Neither the model nor a cost names the field {name!r}, so it has no effect. The built-in layers and "
                "costs take 'mask' and 'weights'.",
                stacklevel=2,
            )


def warn_of_live_state(optimizer: Optimizer, state: Collection[str]) -> None:
    if state and optimizer.average is not None and optimizer.average_state is None:
        warnings.warn(
            f"The averaged weights will be scored with the layers' live statistics ({', '.join(list(state)[:4])}), "
            "which may not fit them. Give the optimizer average_state=True to average those too, or False.",
            stacklevel=2,
        )


def warn_of_trained_ties(model: Layer, trained: Mapping[str, Shared]) -> None:
    """A frozen layer still changes if its weight is an expression of another layer's."""
    paths = {param: path for path, param in trained.items()}
    for layer in frozen_layers(model):
        for name, value in attributes(layer).items():
            is_tie = isinstance(value, Tensor) and value.owner and not free_inputs([value])
            for source in filter(paths.get, shared_in([value]) if is_tie else ()):
                warnings.warn(
                    f"{describe(layer)} is frozen, but its {name} is tied to {paths[source]}, which is trained. "
                    f"To hold the layer still, freeze {paths[source]!r} too.",
                    stacklevel=2,
                )
