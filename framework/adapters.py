"""Low-rank adapters (Hu et al., 2022): fine-tuning dense layers through two thin matrices beside each weight."""

import math
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeVar

import pytensor.tensor as T

from framework._support.arguments import count, fraction, positive
from framework._support.files import PathLike
from framework._support.selection import select
from framework.engine import Shared, Tensor, shared_in
from framework.initializers import uniform
from framework.layers import (
    Dense,
    Dropout,
    Layer,
    adopt,
    describe,
    frozen_variables,
    is_frozen,
    join,
    layers_in,
    own_variables,
)
from framework.weights import assign, format

__all__ = ["add_adapters", "load_adapters", "merge_adapters", "save_adapters"]

AnyModel = TypeVar("AnyModel", bound=Layer)


class LowRank(Layer):
    """What an adapted dense layer adds to x W: alpha / rank · x down up. `up` starts at 0."""

    def __init__(self, shape: tuple[int, int], rank: int, alpha: float, dropout: float) -> None:
        self.rank, self.alpha, self.dropout = rank, alpha, Dropout(dropout)
        self._shape = shape

    def build(self) -> None:
        inputs, units = self._shape
        self.down = self.add_param((inputs, self.rank), uniform(-1 / math.sqrt(inputs), 1 / math.sqrt(inputs)))
        self.up = self.add_param((self.rank, units), 0.0)

    def forward(self, x: Tensor) -> Tensor:
        return T.dot(T.dot(self.dropout(x), self.down) * (self.alpha / self.rank), self.up)


def add_adapters(
    model: AnyModel, layers: Any, *, rank: int = 8, alpha: float | None = None, dropout: float = 0.0
) -> AnyModel:
    """Give the chosen dense layers an adapter each, and freeze all else. The model's output is at first unchanged.

    A layer's x W becomes x W + alpha / rank · x down up, with the params `adapter.down` and `adapter.up`.

    Args:
        model: A built model, which is changed and returned.
        layers: A pattern of paths, a layer or a list of them. Each `Dense` whose `W` they pick is adapted.
        rank: The number of columns of `down`.
        alpha: By default, the rank.
        dropout: The probability that training drops an entry of an adapter's input.

    >>> from framework import Sequential
    >>> model = Sequential([Dense(100), Dense(2)]).build([[1.0] * 100])
    >>> add_adapters(model, "layers.0", rank=2).summary().splitlines()[-1]
    '400 trained, 10,302 frozen, 0 state'
    """
    rank = count(rank, "add_adapters: rank")
    alpha = positive(rank if alpha is None else alpha, "add_adapters: alpha")
    settings = {"rank": rank, "alpha": alpha, "dropout": fraction(dropout, "add_adapters: dropout")}
    picked = select(model.named_params(), layers, "add_adapters")
    chosen = [path for path, layer in _dense_layers(model).items() if layer.W in picked.values()]
    if not chosen:
        raise ValueError(f"add_adapters: {layers!r} picks the W of no dense layer, only {', '.join(picked)}.")
    _attach(model, dict.fromkeys(chosen, settings))
    return model


def save_adapters(model: Layer, path: PathLike) -> None:
    """Write the adapters, with any other params that are not frozen and their layers' state, as a safetensors file.

    Args:
        model: A model with adapters.
        path: The file. One that is there already is replaced whole or not at all.

    >>> from framework import Sequential
    >>> save_adapters(add_adapters(Sequential([Dense(4)]).build([[1.0] * 4]), "W"), "adapters.safetensors")
    """
    adapters, frozen = _adapters(model, "save_adapters"), frozen_variables(model)
    live = [layer for layer in layers_in(model).values() if not is_frozen(layer, frozen)]
    kept = {variable for layer in live for variable in own_variables(layer)} | set(model.params)
    kept = (kept - frozen).union(*(adapter.params for adapter in adapters.values()))
    variables = {name: variable for name, variable in model.named_variables().items() if variable in kept}
    settings = {
        name: {"rank": adapter.rank, "alpha": adapter.alpha, "dropout": adapter.dropout.drop_probability}
        for name, adapter in adapters.items()
    }
    header = {"adapters": settings, "base": _base_checksum(model, variables), "schema": getattr(model, "schema", None)}
    format.write(path, "adapters", format.values_of(variables), header)


def load_adapters(model: AnyModel, path: PathLike) -> AnyModel:
    """Give a model the adapters of a file, in place of any that it has. After an error the model is unchanged.

    Args:
        model: A built model, which is changed and returned. If its weights are not those that the adapters were
            trained on, there is a warning.
        path: What `save_adapters` wrote.

    >>> from framework import Sequential
    >>> first, second = (Sequential([Dense(4)]).build([[1.0] * 4]) for _ in range(2))
    >>> save_adapters(add_adapters(first, "W"), "adapters.safetensors")
    >>> list(load_adapters(second, "adapters.safetensors").named_params())
    ['layers.0.W', 'layers.0.b', 'layers.0.adapter.down', 'layers.0.adapter.up']
    """
    _, arrays, header = format.read(Path(path).expanduser(), "adapters")
    variables, dense = model.named_variables(), _dense_layers(model)
    shapes = {name: variable.get_value(borrow=True).shape for name, variable in variables.items()}
    shapes = {name: shape for name, shape in shapes.items() if not _is_of_adapter(name)}
    for name in header["adapters"].keys() & dense.keys():
        (inputs, units), rank = dense[name].W.type.shape, header["adapters"][name]["rank"]
        shapes |= {join(name, "adapter.down"): (inputs, rank), join(name, "adapter.up"): (rank, units)}
    for name, array in arrays.items():
        if shapes.get(name) != array.shape:
            need = f"the model needs {shapes[name]}" if name in shapes else "the model has no place for it"
            raise ValueError(f"{path} is for another model: it holds {name} as {array.shape}, and {need}.")
    if header["base"] != _base_checksum(model, arrays):
        warnings.warn(
            f"The adapters in {path} were trained on other weights than those of {describe(model)}, so it will not "
            "predict as the saved model did. Load the original weights first, with no adapters merged into them.",
            stacklevel=2,
        )
    for layer in dense.values():
        layer.adapter = None
    _attach(model, header["adapters"])
    variables = model.named_variables()
    assign({name: variables[name] for name in arrays}, arrays, source=str(path))
    if trained := [name for name in model.named_params() if name in arrays and not _is_of_adapter(name)]:
        model.unfreeze(trained)
    if header["schema"] is not None:
        vars(model)["schema"] = header["schema"]
    return model


def merge_adapters(model: AnyModel) -> AnyModel:
    """Add each adapter's product to its layer's `W`, and take it out. What was frozen stays so until `unfreeze`.

    Args:
        model: A model with adapters, which is changed and returned. It then has the params that it had at first.

    >>> from framework import Sequential
    >>> model = add_adapters(Sequential([Dense(4)]).build([[1.0] * 4]), "W")
    >>> list(merge_adapters(model).named_params())
    ['layers.0.W', 'layers.0.b']
    """
    adapters, dense = _adapters(model, "merge_adapters"), _dense_layers(model)
    for name in adapters:
        _refuse_shared_weight(model, dense[name])
    for name, adapter in adapters.items():
        change = adapter.down.get_value() @ adapter.up.get_value() * (adapter.alpha / adapter.rank)
        assign({name: dense[name].W}, {name: dense[name].W.get_value() + change}, source="The adapter")
        dense[name].adapter = None
    return model


def _base_checksum(model: Layer, saved: Collection[str]) -> str:
    """Of the variables that an adapters file relies on, and does not hold."""
    variables = model.named_variables().items()
    base = {name: variable for name, variable in variables if name not in saved and not _is_of_adapter(name)}
    return format.checksum(format.values_of(base))


def _is_of_adapter(path: str) -> bool:
    return path.split(".")[-2:] in (["adapter", "down"], ["adapter", "up"])


def _dense_layers(model: Layer) -> dict[str, Dense]:
    """Those that are built, and have a variable for their weight."""
    layers = layers_in(model).items()
    return {path: one for path, one in layers if isinstance(one, Dense) and isinstance(getattr(one, "W", None), Shared)}


def _adapters(model: Layer, purpose: str) -> dict[str, LowRank]:
    adapters = {
        path: layer.adapter for path, layer in _dense_layers(model).items() if isinstance(layer.adapter, LowRank)
    }
    if not adapters:
        raise ValueError(f"{purpose}: {describe(model)} has no adapters. Call add_adapters or load_adapters first.")
    return adapters


def _attach(model: Layer, settings: dict[str, Any]) -> None:
    dense = _dense_layers(model)
    if adapted := [path for path in settings if dense[path].adapter is not None]:
        raise ValueError(f"There are adapters already on {', '.join(adapted)}. Call merge_adapters first.")
    if all(layer.adapter is None for layer in dense.values()):
        model.freeze()
    adapters = {path: LowRank(dense[path].W.type.shape, **own) for path, own in settings.items()}
    for path, adapter in adapters.items():
        dense[path].adapter = adapter
    adopt(model)
    for adapter in adapters.values():
        adapter(T.matrix(dtype=model.dtype))  # builds it
        adapter.unfreeze()


def _refuse_shared_weight(model: Layer, layer: Dense) -> None:
    for other in layers_in(model).values():
        tensors = [value for value in vars(other).values() if isinstance(value, Tensor)]
        if other is not layer and layer.W in shared_in(tensors):
            raise ValueError(
                f"{describe(other)} shares the weight of {describe(layer)}, so merging that adapter would change it "
                "too. Keep the adapters unmerged."
            )
