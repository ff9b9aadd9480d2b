"""Pairing the layers of a PyTorch or Keras model with ours in order, where their names do not pair them."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from framework.weights.conversions import KINDS, Kind
from framework.weights.model_graph import built_in_classes, layer_at, parent_of

# The layers within attention and within a bidirectional layer, in the order of their use.
_PARTS = ("query", "key", "value", "output", "forwards", "backwards")
_PART = rf"(?:\.(?:{'|'.join(_PARTS)}))?"
_NUMBERED = re.compile(rf"(?:\d+\.)*\d+{_PART}")
# In a weights file of Keras 3, a layer goes by its class and a count.
_BY_CLASS = re.compile(rf"(?P<model>(?:layers\.\w+\.)*)layers\.(?P<kind>\w+?)(?:_\d+)?{_PART}")


class Target(NamedTuple):
    """One of our layers that has variables of its own, and their names."""

    path: str
    layer: Any
    kind: Kind
    heads: int | None
    """The number of heads, if the layer is a projection of attention."""
    variables: list[str]


def plain(path: str) -> str:
    """A layer's path, less the parts that only this library's paths have: `layers.0.cell` is `0`."""
    return re.sub(r"(^|\.)cell$", "", re.sub(r"(^|(?<=\.))layers\.(?=\d+(\.|$))", "", path))


def targets_in(model: Any, variables: Collection[str]) -> dict[str, Target]:
    """The layers that arrays can be converted for, by plain path, in the order of their declaring."""
    targets: dict[str, Target] = {}
    for variable in variables:
        path, _, name = variable.rpartition(".")
        layer, parent = layer_at(model, path), layer_at(model, parent_of(path))
        if kinds := [KINDS[name] for name in built_in_classes(layer) if name in KINDS]:
            heads = parent.heads if "MultiHeadAttention" in built_in_classes(parent) else None
            targets.setdefault(plain(path), Target(path, layer, kinds[0], heads, [])).variables.append(name)
    return targets


def is_numbered(names: Collection[str]) -> bool:
    """Whether these are the layers of a `Sequential`, of any library."""
    return all(map(_NUMBERED.fullmatch, names))


def is_by_class(names: Collection[str]) -> bool:
    return all(map(_BY_CLASS.fullmatch, names))


def paired_in_order(
    names: Sequence[str], targets: dict[str, Target], left_out: Collection[str], *, is_ordered: bool, strict: bool
) -> dict[str, str]:
    """The target of each of the source's layers. `names` includes those that are `left_out`."""
    if is_numbered(names):
        names = sorted(names, key=_numbered_order)
    kept = [name for name in names if name not in left_out]
    # A layer that is left out keeps its place if the model has another one there, as a new head or input layer.
    counted = names if len(names) == len(targets) else kept
    leaves_a_gap = len(counted) < len(targets) and kept != list(names[: len(kept)])
    if len(counted) > len(targets) or (len(counted) < len(targets) and (strict or leaves_a_gap)):
        raise ValueError(
            f"The layers cannot be paired in order: the source has {len(kept)} with weights ({', '.join(kept)}), "
            f"and the model {len(targets)} ({', '.join(target.path for target in targets.values())}). Give rename."
        )
    if is_by_class(counted):
        return _paired_by_class(counted, targets)
    if not is_numbered(counted) and not is_ordered:
        raise ValueError(f"The file does not record the order of its layers ({', '.join(kept)}). Give rename.")
    return dict(zip(counted, targets, strict=False))


def _numbered_order(name: str) -> list[int]:
    return [int(key) if key.isdecimal() else _PARTS.index(key) for key in name.split(".")]


def _paired_by_class(names: Sequence[str], targets: dict[str, Target]) -> dict[str, str]:
    """Such a file orders only the layers of one class within one model."""
    waiting: dict[tuple[str, str], list[str]] = {}
    for match in filter(None, map(_BY_CLASS.fullmatch, names)):
        waiting.setdefault((match["model"], match["kind"]), []).append(match[0])
    pairs = {}
    for path, target in targets.items():
        fitting = [(model, kind) for model, kind in waiting if re.fullmatch(_keras_classes(path, target), kind)]
        if len(fitting) > 1:
            rivals = " and ".join(f"{model}layers.{kind}" for model, kind in fitting)
            raise ValueError(f"The file does not record the order of {rivals}. Give rename, or use a .keras archive.")
        if fitting and waiting[fitting[0]]:
            pairs[waiting[fitting[0]].pop(0)] = path
    return pairs


def _keras_classes(path: str, target: Target) -> str:
    if path.endswith(("forwards", "backwards")):
        return "bidirectional"
    return "multi_head_attention" if target.heads else target.kind.keras_classes
