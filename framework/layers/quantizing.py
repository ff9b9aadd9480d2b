"""`quantize`: finding the weights of a model that can be kept in fewer bits, and exchanging them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from pytensor.tensor.elemwise import DimShuffle

from framework.engine import Shared, Tensor, place, quantized, shared_in
from framework.layers.core.layer import Layer
from framework.layers.core.tree import attributes, core_of, describe, held_by
from framework.layers.core.variables import adopt
from framework.layers.quantized import Quantized, Widened, pieces

AnyModel = TypeVar("AnyModel", bound=Layer)
# For one variable, each layer that uses it, with the variable's axis that has that layer's outputs.
# The axis is None where the layer uses it in some other way than as a `W` that can be quantized.
Users = list[tuple[Layer, int | None]]


def quantize(model: AnyModel, precision: str, *, weights: Mapping[Layer, Any] | None = None) -> AnyModel:
    """Keep the `W` of a model's dense layers, embeddings and convolutions in fewer bits, where it is not trained.

    A weight stays as it is if it is too small to gain, or if another kind of layer uses it too.

    Args:
        model: A built model in float32, which is changed and returned.
        precision: "int8", with a scale for each 64 weights, or "bfloat16". "float32" only fills in `weights`.
        weights: For some layers, the values to take in place of their `W`'s, with the outputs on the first axis. Each
            is an array, or anything with a `shape` that gives arrays for slices of that axis, such as a file's reader.

    >>> from framework import Sequential
    >>> from framework.layers import Dense
    >>> model = quantize(Sequential([Dense(64), Dense(2)]).build(np.zeros((1, 64))), "int8")
    >>> list(model.named_params())
    ['layers.0.b', 'layers.1.W', 'layers.1.b']
    """
    if precision not in ("float32", "bfloat16", "int8"):
        raise ValueError(f"quantize: precision is 'float32', 'bfloat16' or 'int8', not {precision!r}.")
    if not isinstance(model, Layer):
        raise TypeError(f"quantize takes a model first, as in quantize(model, 'int8'), not {model!r}.")
    if model.dtype != "float32":
        raise ValueError(f"quantize takes a model in float32, and {describe(model)} is in {model.dtype}.")
    held = {layer.precision for layer in model.named_layers().values() if isinstance(layer, Quantized)}
    if held - {precision}:
        raise ValueError(f"{describe(model)} has weights in {held.pop()} already. Start from float32.")
    users = _users_of_params(model)
    given = _by_variable(weights or {}, users)

    for variable in list(users):
        own = users.pop(variable)  # and so each weight's memory is freed before the next is converted
        axis, *others = {axis for _, axis in own}
        values = variable.get_value(borrow=True)
        if axis is not None and not others and _gains(np.moveaxis(values, axis, 0).shape, precision):
            _exchange(variable, own, Quantized(given.get(variable, np.moveaxis(values, axis, 0)), precision))
        elif variable in given:
            _fill(variable, given[variable], _axis_of_owner(own))
    adopt(model)
    return model


def _users_of_params(model: Layer) -> dict[Shared, Users]:
    params = set(model.params)
    users: dict[Shared, Users] = defaultdict(list)
    for layer in model.named_layers().values():
        for name, tensor in held_by(layer, Tensor):
            for variable in params.intersection(shared_in([tensor])):
                users[variable].append((layer, _output_axis(layer) if name == "W" else None))
    return users


def _output_axis(layer: Any) -> int | None:
    """The axis that has the layer's outputs, in the variable that its `W` is or is the transpose of."""
    descriptor, W = getattr(type(layer), "W", None), layer.W
    if not isinstance(descriptor, Widened):
        return None
    if isinstance(W, Shared):
        return descriptor.output_axis % W.ndim
    is_transpose = isinstance(W.owner.op, DimShuffle) and tuple(W.owner.op.new_order) == (1, 0)
    return 1 - descriptor.output_axis % 2 if is_transpose and isinstance(W.owner.inputs[0], Shared) else None


def _axis_of_owner(users: Users) -> int:
    return next(axis for layer, axis in users if axis is not None and isinstance(attributes(layer)["W"], Shared))


def _by_variable(weights: Mapping[Any, Any], users: Mapping[Shared, Users]) -> dict[Shared, Any]:
    for layer, values in weights.items():
        variable = getattr(layer, "W", None)
        if not isinstance(variable, Shared) or variable not in users or (axis := _output_axis(layer)) is None:
            raise ValueError(f"quantize: weights has {layer!r}, which is no layer of the model with a W to quantize.")
        needed = np.moveaxis(variable.get_value(borrow=True), axis, 0).shape
        if tuple(values.shape) != needed:
            raise ValueError(f"quantize: the weights of {describe(layer)} need the shape {needed}, not {values.shape}.")
    return {layer.W: values for layer, values in weights.items()}


def _gains(shape: tuple[int, ...], precision: str) -> bool:
    """Whether a weight with the outputs on its first axis takes less memory, with the padding that it gets."""
    if precision == "float32":
        return False
    stored = quantized.storage(math.prod(shape[1:]), shape[0], precision)
    return sum(part.nbytes for part in stored) < 4 * math.prod(shape)


def _fill(variable: Shared, by_output: Any, output_axis: int) -> None:
    """Write straight into the memory that programs read, so that the weight is never held twice."""
    values = place(np.broadcast_to(np.float32(0), variable.type.shape))
    for outputs in pieces(by_output.shape):
        np.moveaxis(values, output_axis, 0)[outputs] = by_output[outputs]
    variable.set_value(values, borrow=True)


def _exchange(variable: Shared, users: Users, replacement: Quantized) -> None:
    for layer, _ in users:
        core = core_of(layer)
        core.params[:] = [param for param in core.params if param is not variable]
        core.made[:] = [made for made in core.made if made is not variable]
        del attributes(layer)["W"]
        attributes(layer)["quantized"] = replacement
