"""Comparing what lies between the layers with weights: activations, pooling, reshaping, and which layer feeds which.

Two models may write that in many ways, as `Dense(4, "relu")` or as a layer of its own. So it is computed. In both, each
layer with weights is made to give the same random numbers. Then the next such layers must get the same inputs.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from framework.engine import Tensor, float_type, function, shared_in, substitute
from framework.weights import keras_steps
from framework.weights.keras_models import KerasLayer, KerasModel
from framework.weights.keras_settings import OVER_SEQUENCES, Pair, padding_layer
from framework.weights.model_graph import ModelGraph, built_in_classes, tensors_in

# The settings that a message shows of a layer.
_TELLING = ("activation", "negative_slope", "max_value", "pool_size", "strides", "padding", "scale", "go_backwards")
# Narrow layers need many rows to show every difference, and images cannot afford them.
_MOST_ROWS = 64
_ENTRIES = 1 << 20
# Keras 3 records the steps that make a mask as if they were layers.
_MAKE_MASKS = ("NotEqual", "Any")


class _Flow(NamedTuple):
    """A tensor of the Keras model, with the layers that made it from random numbers."""

    values: np.ndarray | None
    """None after a step whose maths is not known."""
    route: tuple[KerasLayer, ...]


def differences(
    keras_model: KerasModel, graph: ModelGraph, pairs: Sequence[Pair], array_names: Collection[str]
) -> Iterator[str]:
    """Each place where the models differ, or may. What comes from weights that are not paired is left out."""
    yield from _mask_differences(keras_model, graph, pairs)
    trial = _Trial(keras_model, graph, pairs, set(map(keras_model.owner, array_names)))
    places = [(place, flow, trial.ours(tensor)) for place, flow, tensor in trial.places() if flow is not None]
    places = [(place, flow, tensor) for place, flow, tensor in places if not shared_in([tensor])]
    if not places:
        return
    results = trial.run([tensor for _, _, tensor in places])
    for (place, flow, _), values in zip(places, results, strict=True):
        route = ", then ".join(map(_described, flow.route))
        if flow.values is None:
            yield f"{place} comes from {route} in Keras. Not all of that is known here, so compare some predictions"
        elif values.shape != flow.values.shape or not np.allclose(values, flow.values, rtol=1e-4, atol=1e-4):
            yield f"{place} comes from {route} in Keras, and by other activations or steps here"


def _described(layer: KerasLayer) -> str:
    shown = {key: layer.settings[key] for key in _TELLING if layer.settings.get(key)}
    return f"{layer.name} ({', '.join([layer.kind, *(f'{key}={value!r}' for key, value in shown.items())])})"


def _mask_differences(keras_model: KerasModel, graph: ModelGraph, pairs: Sequence[Pair]) -> Iterator[str]:
    """Keras hands a mask on by itself. Here a layer has one only if it is given one."""
    masked: dict[KerasLayer, KerasLayer] = {}  # for each layer that gives a masked sequence, the one that made the mask
    for layer in keras_model.layers:
        makers = [masked[source] for source in layer.inputs or () if source in masked]
        if layer.settings.get("mask_zero") or layer.kind == "Masking":
            masked[layer] = layer
        elif makers and "strides" not in layer.settings and layer.kind not in ("Flatten", "Reshape"):
            masked[layer] = makers[0]
    if any(_has_mask(call) for calls in graph.calls.values() for call in calls):
        return
    readers = [pair.theirs for pair in pairs if OVER_SEQUENCES.intersection(built_in_classes(pair.ours))]
    readers += [layer for layer in keras_model.layers if layer.kind == "GlobalAveragePooling1D"]
    for reader in [reader for reader in readers if reader in masked][:1]:
        yield f"{reader} gets a mask in Keras, from {masked[reader]} by mask_zero or Masking, and none here"


def _has_mask(call: Any) -> bool:
    """Whether a call has a sequence, and after it a tensor of (batch, time)."""
    if len(call.arguments) < 2 or call.arguments[0].ndim < 3:
        return False
    return any(other.ndim == 2 for other in call.arguments[1:])


class _Trial:
    """Both models, cut at their layers with weights."""

    def __init__(
        self, keras_model: KerasModel, graph: ModelGraph, pairs: Sequence[Pair], with_weights: Collection[object]
    ) -> None:
        self._keras_model = keras_model
        self._graph = graph
        self._rng = np.random.default_rng(0)
        self._pairs = [pair for pair in pairs if self._can_be_cut(pair, pairs)]
        self._rows = self._row_count()
        self._flows: dict[KerasLayer, _Flow] = {}
        self._cuts: dict[Tensor, Tensor] = {}
        # Inputs that Keras's model has no match for are masks, or lead to nothing that is compared.
        self._given = {tensor: np.ones(self._shape(tensor), tensor.dtype) for tensor in graph.inputs}
        self._match_input()
        for pair in self._pairs:
            self._cut(pair)
        for layer in keras_model.layers:
            if layer not in with_weights and layer.kind not in _MAKE_MASKS:
                self._follow(layer)

    def places(self) -> Iterator[tuple[str, _Flow | None, Tensor]]:
        """What can be compared: its description, its value in Keras if that is known, and our tensor."""
        for pair in self._pairs:
            (call,) = self._graph.calls[pair.path]
            sources = (padding_layer(pair.theirs, pair.ours) or pair.theirs).inputs
            if sources:
                yield f"The input of {pair.title}", self._flows.get(sources[0]), call.arguments[0]
            if sources and len(sources) > 1 and pair.theirs.kind == "MultiHeadAttention":
                memory = next((x for x in call.arguments[1:] if x.ndim == 3), call.arguments[0])
                for source in sources[1:3]:
                    yield f"What {pair.title} attends to", self._flows.get(source), memory
        outputs = self._keras_model.outputs
        if outputs and len(outputs) == len(self._graph.outputs) == 1 and self._graph.outputs[0].ndim:
            yield "The output", self._flows.get(outputs[0]), self._graph.outputs[0]

    def ours(self, tensor: Tensor) -> Tensor:
        return substitute([tensor], self._cuts)[0]

    def run(self, tensors: list[Tensor]) -> list[np.ndarray]:
        return function(list(self._given), tensors, on_unused_input="ignore")(*self._given.values())

    def _can_be_cut(self, pair: Pair, pairs: Sequence[Pair]) -> bool:
        """Whether each layer is called once, on whole rows, and ours does no more than Keras's."""
        calls = self._graph.calls.get(pair.path, [])
        is_built_in = built_in_classes(pair.ours)[0] == type(pair.ours).__name__ != "Maxout"
        is_only_pair = sum(other.theirs is pair.theirs for other in pairs) == 1
        has_plain_activation = not hasattr(getattr(pair.ours, "activation", None), "named_variables")
        if not (len(calls) == 1 and calls[0].arguments and is_built_in and is_only_pair and has_plain_activation):
            return False
        output = self._output(pair)
        has_batch_first = self._graph.shape(output)[:1] == self._graph.shape(self._graph.inputs[0])[:1]
        return output in self._graph.computed and has_batch_first

    def _output(self, pair: Pair) -> Tensor:
        return tensors_in(self._graph.calls[pair.path][0].output)[0]

    def _row_count(self) -> int:
        entries = sum(math.prod(self._graph.shape(self._output(pair))[1:]) for pair in self._pairs)
        return min(_ENTRIES // (entries + 1) + 1, _MOST_ROWS)

    def _shape(self, tensor: Tensor) -> tuple[int, ...]:
        shape = self._graph.shape(tensor)
        has_any_rows = self._graph.inputs[0].type.shape[:1] == (None,)  # unless it was built by a call on an array
        return (self._rows, *shape[1:]) if shape and has_any_rows else shape

    def _draw(self, tensor: Tensor) -> np.ndarray:
        if not tensor.dtype.startswith("float"):  # with no 0, which might be masked
            return self._rng.integers(1, 3, self._shape(tensor)).astype(tensor.dtype)
        return 3 * self._rng.standard_normal(self._shape(tensor), "float32").astype(tensor.dtype)

    def _match_input(self) -> None:
        """Several inputs might be in another order in each model, so only a single one is matched."""
        inputs = [layer for layer in self._keras_model.layers if layer.kind == "InputLayer"]
        if len(inputs) != 1:
            return
        tensor, settings = self._graph.inputs[0], inputs[0].settings
        shape = settings.get("batch_shape") or settings.get("batch_input_shape") or [None] * tensor.ndim
        ours = self._shape(tensor)
        if len(shape) == len(ours) and all(size in (None, own) for size, own in zip(shape[1:], ours[1:], strict=True)):
            self._given[tensor] = self._draw(tensor)
            self._flows[inputs[0]] = _Flow(self._given[tensor].astype("float32"), (inputs[0],))

    def _cut(self, pair: Pair) -> None:
        """The random numbers stand for a layer's result before its activation."""
        output, settings = self._output(pair), pair.theirs.settings
        stand_in = output.type()
        values = self._given[stand_in] = self._draw(output)
        with float_type(output.dtype):
            activated = pair.ours.activation(stand_in) if hasattr(pair.ours, "activation") else stand_in
        self._cuts[output] = activated.astype(output.dtype)
        if "go_backwards" in settings:  # a recurrent layer, whose activation is within it
            # Keras gives the steps in the order in which it took them.
            is_reversed = settings["go_backwards"] and settings.get("return_sequences")
            self._flows[pair.theirs] = _Flow(values[:, ::-1] if is_reversed else values, (pair.theirs,))
        else:
            self._flows[pair.theirs] = _Flow(keras_steps.activated(settings, values), (pair.theirs,))

    def _follow(self, layer: KerasLayer) -> None:
        flows = [self._flows.get(source) for source in layer.inputs or ()]
        known = [flow for flow in flows if flow is not None]
        if not flows or len(known) < len(flows):
            return
        route = [step for flow in known for step in flow.route] + [layer] * (layer.kind != "Identity")
        values = keras_steps.result(layer.kind, layer.settings, [flow.values for flow in known])
        self._flows[layer] = _Flow(values, tuple(dict.fromkeys(route)))
