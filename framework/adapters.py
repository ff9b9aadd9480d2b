"""Low-rank adapters (Hu et al., 2022): fine-tuning dense layers through two thin matrices beside each weight."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pytensor.tensor as T
from pytensor.graph.traversal import graph_inputs

from framework._support.arguments import count, fraction, positive
from framework._support.files import PathLike
from framework._support.selection import select
from framework.errors import DamagedFileError
from framework.initializers import uniform
from framework.layers import Dense, Dropout, Layer, adopt
from framework.model import blueprint_of, differences
from framework.typing import Shared, Tensor
from framework.weights import assign, checksum, read_file, write_file

__all__ = ["adapters_off", "add_adapters", "load_adapters", "merge_adapters", "remove_adapters", "save_adapters"]

AnyModel = TypeVar("AnyModel", bound=Layer)


class LowRank(Layer):
    """What an adapted dense layer adds to x W: alpha / rank · x down up. `up` starts at 0."""

    def __init__(self, shape: tuple[int, int], rank: int, alpha: float, dropout: float) -> None:
        self.rank = count(rank, "An adapter's rank")
        self.alpha = positive(alpha, "An adapter's alpha")
        self.dropout = Dropout(dropout)
        self._shape = shape

    def build(self) -> None:
        inputs, units = self._shape
        limit = 1 / math.sqrt(inputs)
        self.down = self.add_param((inputs, self.rank), uniform(-limit, limit))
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
    dropout = fraction(dropout, "add_adapters: dropout")
    picked = select(_weights(model), layers, "add_adapters")
    dense = _dense_layers(model)
    chosen = {path: layer for path, layer in dense.items() if _stored_weight(layer) in picked.values()}
    if not chosen:
        raise ValueError(f"add_adapters: {layers!r} picks the W of no dense layer, only {', '.join(picked)}.")
    if adapted := [path for path, layer in chosen.items() if layer.adapter is not None]:
        raise ValueError(f"There are adapters already on {', '.join(adapted)}. Merge or remove them first.")
    if all(layer.adapter is None for layer in dense.values()):
        model.freeze()
    adapters = {path: LowRank(layer.W.type.shape, rank, alpha, dropout) for path, layer in chosen.items()}
    _attach(model, adapters)
    for adapter in adapters.values():
        adapter.unfreeze()
    return model


def save_adapters(model: Layer, path: PathLike) -> None:
    """Write the adapters, with any other params that are not frozen and their layers' state, as a safetensors file.

    Args:
        model: A model with adapters.
        path: The file. One that is there already is replaced whole or not at all.

    >>> from framework import Sequential
    >>> save_adapters(add_adapters(Sequential([Dense(4)]).build([[1.0] * 4]), "W"), "adapters.safetensors")
    """
    adapters = _adapters(model, "save_adapters")
    frozen = model.frozen_variables()
    values = _values(model.named_variables())
    base = _base_variables(model)
    left_out = {name: values.pop(name) for name, variable in base.items() if variable in frozen}
    settings = {
        name: {"rank": adapter.rank, "alpha": adapter.alpha, "dropout": adapter.dropout.drop_probability}
        for name, adapter in adapters.items()
    }
    header = {
        "adapters": settings,
        "base": checksum(left_out),
        "blueprint": blueprint_of(model),
        "schema": getattr(model, "schema", None),
    }
    write_file(path, "adapters", values, header)


def load_adapters(model: AnyModel, path: PathLike) -> AnyModel:
    """Give a model the adapters of a file, in place of any that it has. After an error the model is unchanged.

    Args:
        model: A built model, which is changed and returned. It must have the weights and the maths that the
            adapters were trained on. Any weights that an earlier file of adapters replaced are first put back.
        path: What `save_adapters` wrote.

    >>> from framework import Sequential
    >>> first, second = (Sequential([Dense(4)]).build([[1.0] * 4]) for _ in range(2))
    >>> save_adapters(add_adapters(first, "W"), "adapters.safetensors")
    >>> list(load_adapters(second, "adapters.safetensors").named_params())
    ['layers.0.W', 'layers.0.b', 'layers.0.adapter.down', 'layers.0.adapter.up']
    """
    _, arrays, header = read_file(path, "adapters")
    adapters = _adapters_in(header, arrays, model, path)
    base = _base_variables(model)
    restored = _values_to_restore(base, arrays, header.get("base"), path)
    schema = _schema_of_base(model)
    _swap_in(model, adapters, header, path)

    # Nothing can fail from here on.
    for name, variable in base.items():
        if name not in arrays:
            _forget_original(variable)
        elif _original(variable) is None:
            variable.tag.before_adapters = variable.get_value()
            variable.tag.schema_before_adapters = schema
    variables = model.named_variables()
    values = restored | arrays
    assign({name: variables[name] for name in values}, values, source=str(path))
    model.freeze()
    for adapter in adapters.values():
        adapter.unfreeze()
    if trained := [name for name in model.named_params() if name in arrays and name in base]:
        model.unfreeze(trained)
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
    adapters = _adapters(model, "merge_adapters")
    dense = _dense_layers(model)
    for name in adapters:
        if (quantized := dense[name].quantized) is not None:
            raise ValueError(
                f"The weight of {name} is in {quantized.precision}, which would round away much of its adapter. "
                "Keep the adapters unmerged, or train and merge them in float32, and then quantize the model."
            )
        _refuse_shared_weight(model, name)
    for name, adapter in adapters.items():
        change = adapter.down.get_value() @ adapter.up.get_value() * (adapter.alpha / adapter.rank)
        assign({name: dense[name].W}, {name: dense[name].W.get_value() + change}, source="The adapter")
        dense[name].adapter = None
    for variable in model.named_variables().values():  # The merged model is a base of its own.
        _forget_original(variable)
    return model


def remove_adapters(model: AnyModel) -> AnyModel:
    """Take the adapters out, and put back any weights and classes that `load_adapters` replaced.

    Other params that were trained beside the adapters stay as they are. What was frozen stays so until `unfreeze`.

    Args:
        model: A model with adapters, which is changed and returned.

    >>> from framework import Sequential
    >>> model = add_adapters(Sequential([Dense(4)]).build([[1.0] * 4]), "W")
    >>> list(remove_adapters(model).named_params())
    ['layers.0.W', 'layers.0.b']
    """
    _detach(model, "remove_adapters")
    for variable in model.named_variables().values():
        _forget_original(variable)
    return model


@contextmanager
def adapters_off(model: Layer) -> Iterator[None]:
    """Inside, the model is as after `remove_adapters`. Afterwards it has its adapters again.

    Args:
        model: A model with adapters.

    >>> from framework import Sequential
    >>> model = add_adapters(Sequential([Dense(1, W=2.0)]).build([[1.0]]), "W")
    >>> with adapters_off(model):
    ...     model.predict([[3.0]]).tolist()
    [[6.0]]
    """
    schema = getattr(model, "schema", None)
    tuned = {name: variable.get_value() for name, variable in _replaced(model).items()}
    adapters = _detach(model, "adapters_off")
    try:
        yield
    finally:
        dense = _dense_layers(model)
        for name, adapter in adapters.items():
            dense[name].adapter = adapter
        assign(_replaced(model), tuned, source="The adapters")
        vars(model)["schema"] = schema


def _detach(model: Layer, purpose: str) -> dict[str, LowRank]:
    """Take the adapters out and return them. What files of adapters replaced gets its original value."""
    adapters = _adapters(model, purpose)
    dense = _dense_layers(model)
    for name in adapters:
        dense[name].adapter = None
    for name, variable in _replaced(model).items():
        assign({name: variable}, {name: variable.tag.before_adapters}, source="The base model")
    vars(model)["schema"] = _schema_of_base(model)  # An original head needs the original names of its classes.
    return adapters


def _dense_layers(model: Layer) -> dict[str, Dense]:
    """Those that are built, and whose weight is a variable, or is quantized and under their own path."""
    layers = model.named_layers()
    return {
        path: layer
        for path, layer in layers.items()
        if isinstance(layer, Dense)
        and (isinstance(getattr(layer, "W", None), Shared) or f"{path}.quantized".lstrip(".") in layers)
    }


def _stored_weight(layer: Dense) -> Shared:
    return layer.W if layer.quantized is None else layer.quantized.codes


def _weights(model: Layer) -> dict[str, Shared]:
    """The params, and the codes of each quantized dense layer under the path that its `W` had."""
    own = {
        f"{path}.W".lstrip("."): layer for path, layer in _dense_layers(model).items() if layer.quantized is not None
    }
    return model.named_params() | {path: _stored_weight(layer) for path, layer in own.items()}


def _adapters(model: Layer, purpose: str) -> dict[str, LowRank]:
    """By the paths of their dense layers. There must be one."""
    dense = _dense_layers(model)
    adapters = {path: layer.adapter for path, layer in dense.items() if isinstance(layer.adapter, LowRank)}
    if not adapters:
        raise ValueError(f"{purpose}: the model has no adapters. Call add_adapters or load_adapters first.")
    return adapters


def _base_variables(model: Layer) -> dict[str, Shared]:
    """All but the adapters' own."""
    adapters = [layer for layer in model.named_layers().values() if isinstance(layer, LowRank)]
    own = {param for adapter in adapters for param in adapter.params}
    return {name: variable for name, variable in model.named_variables().items() if variable not in own}


def _values(variables: Mapping[str, Shared]) -> dict[str, np.ndarray]:
    return {name: variable.get_value(borrow=True) for name, variable in variables.items()}


def _attach(model: Layer, adapters: dict[str, LowRank]) -> None:
    dense = _dense_layers(model)
    for path, adapter in adapters.items():
        dense[path].adapter = adapter
    adopt(model)  # Their first values follow from the model's seed and their paths.
    for adapter in adapters.values():
        adapter(T.matrix(dtype=model.dtype))  # The first call builds it.


def _adapters_in(
    header: dict[str, Any], arrays: dict[str, np.ndarray], model: Layer, path: PathLike
) -> dict[str, LowRank]:
    """A file's adapters, not yet built, once each of its arrays is known to fit the model."""
    try:
        settings = {name: (own["rank"], own["alpha"], own["dropout"]) for name, own in header["adapters"].items()}
    except (AttributeError, KeyError, TypeError):
        settings = {}
    if not settings or not isinstance(header.get("schema"), dict | None):
        raise DamagedFileError(f"{path} is damaged: its header does not describe adapters. Restore it from a copy.")
    dense = _dense_layers(model)
    types = {name: (values.dtype.name, values.shape) for name, values in _values(_base_variables(model)).items()}
    adapters = {}
    for name, (rank, alpha, dropout) in settings.items():
        if name not in dense:
            raise ValueError(f"{path} is for another model: it adapts {name}, which is no dense layer of this one.")
        inputs, units = dense[name].W.type.shape
        prefix = f"{name}.adapter" if name else "adapter"
        needed = {f"{prefix}.down": (model.dtype, (inputs, rank)), f"{prefix}.up": (model.dtype, (rank, units))}
        if not needed.keys() <= arrays.keys():
            raise DamagedFileError(f"{path} is damaged: it lacks the weights of {prefix}. Restore it from a copy.")
        types |= needed
        adapters[name] = LowRank((inputs, units), rank, alpha, dropout)
    for name, array in arrays.items():
        held = f"{path} is for another model: it holds {name} as {array.shape} of {array.dtype}"
        if name not in types:
            raise ValueError(f"{held}, and the model has no place for it.")
        dtype, shape = types[name]
        if (dtype, shape) != (array.dtype.name, array.shape):
            raise ValueError(f"{held}, and the model needs {shape} of {dtype}.")
    return adapters


def _original(variable: Shared) -> np.ndarray | None:
    """The value that a variable of the base had before a file of adapters replaced it, as with a head of its own."""
    return getattr(variable.tag, "before_adapters", None)


def _replaced(model: Layer) -> dict[str, Shared]:
    """The variables that have such an original."""
    return {name: variable for name, variable in model.named_variables().items() if _original(variable) is not None}


def _schema_of_base(model: Layer) -> dict[str, Any] | None:
    """The schema that goes with the originals."""
    for variable in _replaced(model).values():
        return getattr(variable.tag, "schema_before_adapters", None)
    return getattr(model, "schema", None)


def _forget_original(variable: Shared) -> None:
    vars(variable.tag).pop("before_adapters", None)
    vars(variable.tag).pop("schema_before_adapters", None)


def _values_to_restore(
    base: Mapping[str, Shared], arrays: Mapping[str, np.ndarray], wanted: object, path: PathLike
) -> dict[str, np.ndarray]:
    """The originals to put back, so that the weights that a file does not hold have the checksum that it `wanted`."""
    relied_on = {name: variable for name, variable in base.items() if name not in arrays}
    present = _values(relied_on)
    originals = {name: value for name, variable in relied_on.items() if (value := _original(variable)) is not None}
    if checksum(present | originals) == wanted:
        return originals
    if originals and checksum(present) == wanted:  # The file was trained on top of the earlier one's weights.
        return {}
    raise ValueError(
        f"The adapters in {path} were trained on other weights than this model's, so it would not predict as the saved "
        "model did. Load the original weights first, with no adapters merged into them."
    )


def _swap_in(model: Layer, adapters: dict[str, LowRank], header: dict[str, Any], path: PathLike) -> None:
    """Give the model these adapters and the file's schema, unless it would then differ from the saved one."""
    dense = _dense_layers(model)
    earlier = {name: layer.adapter for name, layer in dense.items()}
    earlier_schema = getattr(model, "schema", None)
    try:
        for layer in dense.values():
            layer.adapter = None
        _attach(model, adapters)
        vars(model)["schema"] = header.get("schema")
        # Files of 0.1.0 have no blueprint.
        if "blueprint" in header and (found := differences(model, header["blueprint"])):
            listing = "".join(f"\n  {difference}" for difference in found)
            raise ValueError(f"{path} is for another model:{listing}\nMake the model as that one was.")
    except BaseException:
        for name, layer in dense.items():
            layer.adapter = earlier[name]
        vars(model)["schema"] = earlier_schema
        raise


def _refuse_shared_weight(model: Layer, path: str) -> None:
    layers = model.named_layers()
    weight = _dense_layers(model)[path].W
    for other_path, other in layers.items():
        tensors = [value for value in vars(other).values() if isinstance(value, Tensor)]
        if other_path != path and weight in graph_inputs(tensors):
            raise ValueError(
                f"{other_path or type(other).__name__} shares the weight of {path}, so merging that adapter would "
                "change it too. Keep the adapters unmerged."
            )
