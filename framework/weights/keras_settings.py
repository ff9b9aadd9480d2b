"""Comparing the settings that Keras has recorded for a layer with those of the layer that gets its weights."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as T

from framework.engine import Convolution, InputGradient, Sliding, function
from framework.weights import keras_steps
from framework.weights.conversions import KINDS
from framework.weights.keras_models import KerasLayer, KerasModel
from framework.weights.model_graph import built_in_classes, graph_of, layer_at, parent_of

OVER_SEQUENCES = {"Recurrent", "Bidirectional", "MultiHeadAttention"}
# Settings that no layer here has, each with the values at which it changes nothing.
_NOT_BUILT: dict[str, list[Any]] = {
    "data_format": ["channels_last", None],
    "dim_ordering": ["tf"],
    "recurrent_activation": ["sigmoid"],
    "inner_activation": ["sigmoid"],
    "reset_after": [True],
    "stateful": [False],
    "time_major": [False],
    "merge_mode": ["concat"],
    "rms_scaling": [False],
    "attention_axes": [None, [1]],
    "sliding_window": [None],
}


class Pair(NamedTuple):
    """A layer of Keras, and the layer of ours that gets its weights."""

    theirs: KerasLayer
    ours: Any
    path: str

    @property
    def title(self) -> str:
        return f"{self.path} ({type(self.ours).__name__})".strip()


def pairs_in(keras_model: KerasModel, model: Any, origins: Mapping[str, tuple[str, ...]]) -> list[Pair]:
    """`origins` has the names in the source of each variable that is imported."""
    found = {}
    for variable, names in origins.items():
        path = parent_of(variable)
        theirs = keras_model.owner(names[0]) if names else None
        if theirs is None or not KINDS.keys() & set(built_in_classes(layer_at(model, path))):
            continue
        # What is one layer in Keras may hold several here.
        while path and OVER_SEQUENCES & set(built_in_classes(layer_at(model, parent_of(path)))):
            path = parent_of(path)
        found[theirs, path] = Pair(theirs, layer_at(model, path), path)
    return list(found.values())


def differences(pair: Pair) -> Iterator[str]:
    """Each setting in which two layers differ, apart from the activation after them."""
    for difference in _differences(pair.theirs, pair.ours):
        yield f"{pair.theirs} and {pair.title}: {difference}"


def _differences(theirs: KerasLayer, ours: Any) -> Iterator[str]:
    for key, harmless in _NOT_BUILT.items():
        if theirs.settings.get(key, harmless[0]) not in harmless:
            yield f"Keras has {key}={theirs.settings[key]!r}, and this library only {harmless[0]!r}"
    classes = built_in_classes(ours)
    if "Bidirectional" in classes and theirs.kind == "Bidirectional":
        yield from _differences(theirs.wrapped("layer"), ours.forwards)
        if "backward_layer" in theirs.settings:
            yield from _differences(theirs.wrapped("backward_layer"), ours.backwards)
    elif "Recurrent" in classes:
        yield from _unequal(theirs, "return_sequences", "return_sequences", ours.return_sequences)
        yield from _unequal(theirs, "go_backwards", "reverse", ours.reverse)
        yield from _cell_differences(theirs.wrapped("cell") if theirs.kind == "RNN" else theirs, ours.cell)
    elif "Cell" in classes:
        yield from _cell_differences(theirs, ours)
    elif "MultiHeadAttention" in classes:
        yield from _attention_differences(theirs, ours)
    elif _is_another_kind(theirs, ours):
        yield "they are layers of different kinds"
    elif "epsilon" in theirs.settings and hasattr(ours, "eps"):
        yield from _norm_differences(theirs, ours)
    elif "strides" in theirs.settings:
        yield from _window_differences(theirs, ours)


def _unequal(theirs: KerasLayer, key: str, our_key: str, value: Any) -> Iterator[str]:
    if theirs.settings.get(key, value) != value:
        yield f"{key} is {theirs.settings[key]!r} in Keras, and {our_key} is {value!r} here"


def _is_another_kind(theirs: KerasLayer, ours: Any) -> bool:
    """Whether Keras's layer is of a class that goes to another class of ours."""
    name = theirs.kind.removesuffix("Cell").lower()
    fitting = {our_name for our_name, kind in KINDS.items() if re.fullmatch(kind.keras_classes.replace("_", ""), name)}
    return bool(fitting) and fitting.isdisjoint(built_in_classes(ours))


def _cell_differences(theirs: KerasLayer, cell: Any) -> Iterator[str]:
    if _is_another_kind(theirs, cell):
        yield "they are layers of different kinds"
    their_activation = keras_steps.activation({"activation": theirs.settings.get("activation", "tanh")})
    x, values = T.fmatrix(), np.linspace(-8, 8, 32, dtype="float32")[None]
    our_values = function([x], cell.activation(x))(values) if hasattr(cell, "activation") else np.tanh(values)
    if their_activation is None or not np.allclose(their_activation(values), our_values, atol=1e-4):
        yield f"the activation is {theirs.settings.get('activation')!r} in Keras, and another here"


def _attention_differences(theirs: KerasLayer, ours: Any) -> Iterator[str]:
    is_causal = bool(theirs.arguments.get("use_causal_mask"))
    if theirs.inputs is not None and is_causal != ours.causal:
        yield f"use_causal_mask is {is_causal} in Keras, and causal is {ours.causal} here"
    if ours.scale is not None and not math.isclose(ours.scale, (ours.query.units / ours.heads) ** -0.5, rel_tol=1e-5):
        yield f"the scale is 1 / sqrt(key_dim) in Keras, and {ours.scale} here"
    for name in ("rotary", "query_norm", "key_norm"):
        if getattr(ours, name) is not None:
            yield f"there is no {name} in Keras, and there is one here"


def _norm_differences(theirs: KerasLayer, ours: Any) -> Iterator[str]:
    if not math.isclose(theirs.settings["epsilon"], ours.eps, rel_tol=1e-3):
        yield f"epsilon is {theirs.settings['epsilon']} in Keras, and eps is {ours.eps} here"
    yield from _unequal(theirs, "scale", "gain", ours.gamma is not None)
    yield from _unequal(theirs, "center", "bias", ours.beta is not None)
    if hasattr(ours, "groups") and theirs.settings.get("groups") != -1:
        yield from _unequal(theirs, "groups", "groups", ours.groups)
    if (graph := graph_of(ours)) is None:
        return
    shape = graph.shape(graph.inputs[0])
    if theirs.settings.get("groups") == -1 and ours.groups != shape[-1]:
        yield f"groups is -1 in Keras, for a group for each channel, and {ours.groups} here"
    if [axis % len(shape) for axis in np.atleast_1d(theirs.settings.get("axis", -1))] != [len(shape) - 1]:
        yield f"axis is {theirs.settings['axis']} in Keras, and the last one here"


def padding_layer(theirs: KerasLayer, ours: Any) -> KerasLayer | None:
    """The `ZeroPadding` layer before a convolution of Keras, if our convolution does that padding itself."""
    before = theirs.inputs[0] if theirs.inputs else None
    if before is None or not before.kind.startswith("ZeroPadding") or theirs.settings.get("padding") != "valid":
        return None
    graph = graph_of(ours)
    paddings = [node.op.sliding.padding for node in (graph.nodes if graph else ()) if isinstance(node.op, Convolution)]
    return before if paddings and (isinstance(paddings[0], str) or np.any(paddings[0])) else None


def _window_differences(theirs: KerasLayer, ours: Any) -> Iterator[str]:
    """Paddings of different names may be the same, so what is compared is where the windows lie."""
    graph = graph_of(ours)
    nodes = [node for node in (graph.nodes if graph else ()) if isinstance(node.op, Convolution | InputGradient)]
    if graph is None or len(nodes) != 1:
        return
    op, settings = nodes[0].op, theirs.settings
    sliding, extents = op.sliding, graph.shape(nodes[0].inputs[1])[:-2]
    sizes, new_sizes = (graph.shape(maps)[1:-1] for maps in (nodes[0].inputs[0], nodes[0].outputs[0]))
    wrong = [
        *_unequal(theirs, "strides", "stride", list(sliding.stride)),
        *_unequal(theirs, "dilation_rate", "dilation", list(sliding.dilation)),
    ]
    if wrong:
        yield from wrong
        return
    zeros = padding_layer(theirs, ours)
    padding = keras_steps.pairs(zeros.settings["padding"]) if zeros else settings["padding"]
    for axis, (size, new_size, extent) in enumerate(zip(sizes, new_sizes, extents, strict=True)):
        if isinstance(op, Convolution):
            their_sliding = Sliding.of(sliding.rank, sliding.stride, padding, sliding.dilation)
            agree = _lie_alike(sliding, their_sliding, axis, size, extent)
        else:
            our_cut = sliding.margins(axis, new_size, extent)[0]
            agree = (our_cut, new_size) == _transposed_result(settings, axis, size, sliding.span(axis, extent))
        if not agree:
            extra = f" with output_padding {settings['output_padding']}" if settings.get("output_padding") else ""
            yield (
                f"padding {padding!r}{extra} in Keras puts the windows elsewhere, or gives another size, than padding "
                f"{sliding.padding!r} and any output_padding here"
            )
            return


def _lie_alike(ours: Sliding, theirs: Sliding, axis: int, size: int, extent: int) -> bool:
    """Whether the first window starts at the same place, and there are as many windows."""

    def start_and_count(sliding: Sliding) -> tuple[int, int]:
        before, after = sliding.margins(axis, size, extent)
        return before, (before + size + after - sliding.span(axis, extent)) // sliding.stride[axis]

    return start_and_count(ours) == start_and_count(theirs)


def _transposed_result(settings: Mapping[str, Any], axis: int, size: int, span: int) -> tuple[int, int]:
    """How many entries Keras cuts from the start of a transposed convolution's full result, and how many it keeps."""
    stride, extra = settings["strides"][axis], settings.get("output_padding")
    extra = extra[axis] if isinstance(extra, list) else extra
    reach = (size - 1) * stride
    if settings["padding"] == "valid":
        return 0, reach + (max(span, stride) if extra is None else span + extra)
    new_size = size * stride if extra is None else reach + span % 2 + extra
    return max(reach + span - new_size, 0) // 2, new_size
