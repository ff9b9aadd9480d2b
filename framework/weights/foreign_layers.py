"""Sorting the arrays of PyTorch or Keras into layers, under the names that our layers would have."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

_TORCH_RECURRENT = re.compile(r"(\w+_[ih]h)_l(\d+)(_reverse)?")
_PROJECTIONS = ("query", "key", "value")
_KERAS_PARTS = {
    r"(query|key|value|output)_dense": r"\1",
    r"attention_output": "output",
    r"forward_(layer|(lstm|gru|simple_rnn)(_\d+)?)": "forwards",
    r"backward_(layer|(lstm|gru|simple_rnn)(_\d+)?)": "backwards",
    r"((lstm|gru|simple_rnn)_)?cell(_\d+)?|vars": "",
}


class Part(NamedTuple):
    """An array of a layer: `role` says which, and `origin` is its name in the source."""

    layer: str
    role: str
    value: np.ndarray
    origin: str


def joined(*names: str) -> str:
    return ".".join(filter(None, names))


def is_no_weight(name: str, layout: str) -> bool:
    """Whether the array is only bookkeeping of the other library's training."""
    if layout == "torch":
        return name.endswith("num_batches_tracked")
    return bool(re.match(r"(optimizer|optimizer_weights|metrics)[./]|.*\bseed_generator", name))


def torch_parts(arrays: Mapping[str, tuple[str, np.ndarray]]) -> Iterator[Part]:
    """`arrays` holds each name's origin and value. Attention and stacked recurrence come apart into several layers."""
    roles = defaultdict(list)
    for name in arrays:
        module, _, role = name.rpartition(".")
        roles[module].append(role)
    for name, (origin, value) in arrays.items():
        module, _, role = name.rpartition(".")
        parent, _, last = module.rpartition(".")
        if match := _TORCH_RECURRENT.fullmatch(role):
            siblings = list(filter(None, map(_TORCH_RECURRENT.fullmatch, roles[module])))
            depth = match[2] if len({other[2] for other in siblings}) > 1 else ""
            is_two_way = len({other[3] for other in siblings}) > 1
            direction = ("backwards" if match[3] else "forwards") if is_two_way else ""
            yield Part(joined(module, depth, direction), match[1], value, origin)
        elif role in ("in_proj_weight", "in_proj_bias") and value.ndim:
            for projection, third in zip(_PROJECTIONS, np.array_split(value, 3), strict=True):
                yield Part(joined(module, projection), role.removeprefix("in_proj_"), third, origin)
        elif role in ("q_proj_weight", "k_proj_weight", "v_proj_weight"):
            yield Part(joined(module, _PROJECTIONS["qkv".index(role[0])]), "weight", value, origin)
        elif last == "out_proj" and {"in_proj_weight", "q_proj_weight"} & set(roles.get(parent, ())):
            yield Part(joined(parent, "output"), role, value, origin)
        else:
            yield Part(module, role, value, origin)


def keras_parts(arrays: Mapping[str, tuple[str, np.ndarray]]) -> Iterator[Part]:
    """Like `torch_parts`, for names that `keras_name` has given."""
    for name, (origin, value) in arrays.items():
        layer, _, role = name.rpartition(".")
        yield Part(layer, role, value, origin)


def keras_name(name: str) -> str:
    """The layer and the role of an array, as in `lstm.kernel`, from its name in any of Keras's formats."""
    *path, role = re.split(r"[./]", re.sub(r"^model_weights[./]|:0$", "", name))
    if not path:
        return role
    if path[0] in path[1:] and path[0] != "layers" and path[-1] != "vars":  # the older format repeats the layer's name
        path = path[path.index(path[0], 1) :]
    role = {f"{path[-1]}_W": "kernel", f"{path[-1]}_b": "bias"}.get(role, role)  # as Keras 1 names them
    return joined(path[0], *map(_our_part, path[1:]), role)


def _our_part(part: str) -> str:
    for theirs, ours in _KERAS_PARTS.items():
        if match := re.fullmatch(theirs, part):
            return match.expand(ours)
    return part
