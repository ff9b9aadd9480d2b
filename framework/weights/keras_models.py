"""The configuration that Keras saves with a model: its layers, their settings, and what each is called on."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class KerasLayer:
    """One layer. An inner model stands for its output, and is of the kind "Identity", as its inputs are."""

    name: str
    kind: str
    """The name of its class."""
    settings: dict[str, Any]
    inputs: Sequence["KerasLayer"] | None = None
    """The layers whose outputs it is called on. None if that is not known, as for a layer that is called twice."""
    arguments: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the call."""
    inner: dict[str, "KerasLayer"] = field(default_factory=dict)
    """The layers of an inner model, by name."""

    def __str__(self) -> str:
        return f"{self.name} ({self.kind})"

    def wrapped(self, key: str) -> "KerasLayer":
        """The layer that a wrapper such as `Bidirectional` holds in one of its settings."""
        entry = self.settings[key]
        return KerasLayer(self.name, _kind(entry), entry["config"], self.inputs, self.arguments)


class KerasModel:
    """Read from the JSON of a `.keras` archive, or of an `.h5` file of any version of Keras."""

    def __init__(self, entry: dict[str, Any]) -> None:
        self._top, self.outputs = _read_model(entry, given=None)
        self.layers = list(_with_inner(self._top))
        """All layers, each after those that it is called on."""

    def owner(self, array_name: str) -> KerasLayer | None:
        """The layer that an array belongs to. Its name has the names of the models around it, and then the layer's."""
        owner, layers = None, self._top
        for part in re.split(r"[./]", array_name):
            if part in layers:
                owner = layers[part]
                layers = owner.inner
        return owner


def layer_entries(model: dict[str, Any]) -> list[dict[str, Any]]:
    """The JSON of a model's layers. There is none for a model that is written as a subclass, or for a layer."""
    config = model["config"]
    return config if isinstance(config, list) else config.get("layers", [])


def _kind(entry: dict[str, Any]) -> str:
    return entry["class_name"].rpartition(">")[2]  # after the package that a custom class was registered in


def _with_inner(layers: dict[str, KerasLayer]) -> Iterator[KerasLayer]:
    for layer in layers.values():
        yield from _with_inner(layer.inner)
        yield layer


def _read_model(
    model: dict[str, Any], given: KerasLayer | None
) -> tuple[dict[str, KerasLayer], Sequence[KerasLayer] | None]:
    """The layers by name, and those that give the outputs. `given` is the call of an inner model."""
    entries, is_chain = layer_entries(model), _kind(model) == "Sequential"
    if is_chain and not any(_kind(entry) == "InputLayer" for entry in entries):
        entries = [{"class_name": "InputLayer", "config": {"name": "the input"}}, *entries]
    has_one_input = sum(_kind(entry) == "InputLayer" for entry in entries) == 1
    layers: dict[str, KerasLayer] = {}
    previous: list[KerasLayer] = []
    for entry in entries:
        settings = entry["config"] if isinstance(entry["config"], dict) else {}
        layer = KerasLayer(str(settings.get("name", len(layers))), _kind(entry), settings)
        calls = entry.get("inbound_nodes") or []
        if layer.kind == "InputLayer" and given is not None:
            layer.kind = "Identity"
            layer.inputs = given.inputs if has_one_input else None
        elif is_chain:
            layer.inputs = previous
        elif len(calls) == 1:
            layer.inputs = _sources(calls[0], layers)
            layer.arguments = _keywords(calls[0])
        if layer_entries(entry):
            layer.inner, outputs = _read_model(entry, layer)
            layer.kind = "Identity"
            layer.inputs = outputs if outputs and len(outputs) == 1 else None
        elif layer.kind == "TimeDistributed" and _kind(settings["layer"]) == "Dense":  # which acts on each step anyway
            layer = layer.wrapped("layer")
        layers[layer.name] = layer
        previous = [layer]
    return layers, previous if is_chain else _sources(model["config"].get("output_layers"), layers)


def _sources(value: Any, layers: dict[str, KerasLayer]) -> list[KerasLayer] | None:
    """The layers whose first outputs are named in some JSON. None if it names any other tensor, such as a state."""
    tensors = list(_tensors(value))
    if not all(name in layers and position == 0 for name, position in tensors):
        return None
    return [layers[name] for name, _ in tensors]


def _tensors(value: Any) -> Iterator[tuple[str, int]]:
    """Every version writes a tensor as a list of a layer's name, the number of its call and that of its output."""
    if isinstance(value, dict):
        for item in value.values():
            yield from _tensors(item)
    elif isinstance(value, list) and [type(item) for item in value[:3]] == [str, int, int]:
        yield value[0], value[2]
        yield from _tensors(value[3:])
    elif isinstance(value, list):
        for item in value:
            yield from _tensors(item)


def _keywords(call: Any) -> dict[str, Any]:
    """Keras 3 writes a call as a dict. Keras 2 writes a list of tensors, each with the keywords after it."""
    if isinstance(call, dict):
        return call.get("kwargs", {})
    first = call[0] if call and isinstance(call[0], list) else call
    return next((item for item in first if isinstance(item, dict)), {})
