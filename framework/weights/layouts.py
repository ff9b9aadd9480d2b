"""Pairing the layers of a PyTorch or Keras model with ours, by name or in order, and converting each pair."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from framework.engine import Shared
from framework.weights.conversions import KINDS, Converted, Kind, keras_projection
from framework.weights.foreign_layers import Part, is_no_weight, joined, keras_name, keras_parts, torch_parts

Rename = Mapping[str, str | None] | Callable[[str], str | None]
_NUMBERED = re.compile(r"(\d+\.)*\d+(\.(query|key|value|output|forwards|backwards))?")
# In a weights file of Keras 3, a layer goes by its class and a count.
_BY_CLASS = re.compile(
    r"((?:layers\.\w+\.)*)layers\.(\w+?)(?:_\d+)?(?:\.(?:query|key|value|output|(?:for|back)wards))?"
)


@dataclass
class Plan:
    """The arrays by path, with where each came from and what was done to it; and what is left out on purpose."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    changes: dict[str, str] = field(default_factory=dict)
    needless: dict[str, str] = field(default_factory=dict)

    def add(self, path: str, value: np.ndarray, origin: str, change: str = "") -> None:
        if path in self.arrays:
            raise ValueError(f"Both {self.origins[path]!r} and {origin!r} would go to {path}. Rename one to None.")
        self.arrays[path], self.origins[path], self.changes[path] = value, origin, change


@dataclass
class _Target:
    """One of our layers that has variables of its own. `heads` is set for a projection of attention."""

    path: str
    layer: Any
    kind: Kind
    heads: int | None
    variables: list[str] = field(default_factory=list)


def planned(
    model: Any,
    found: Mapping[str, np.ndarray],
    layout: str,
    rename: Rename | None,
    *,
    in_order: bool | None,
    is_ordered: bool,
    strict: bool,
) -> Plan:
    plan, variables = Plan(), model.named_variables()
    targets = _targets(model, variables)
    owners = {joined(target.path, name): target for target in targets.values() for name in target.variables}
    tidy = keras_name if layout == "keras" else str
    renamed = _renamed(list(found), rename, tidy, variables)
    arrays: dict[str, tuple[str, np.ndarray]] = {}
    for origin, name in renamed.items():
        if is_no_weight(origin, layout):
            plan.needless[origin] = "it is the state of training, and no weight"
        elif name in variables and name not in owners:  # of a user's own layer, whose layout only the user knows
            plan.add(name, found[origin], origin)
        else:
            if name in owners:  # renamed to a variable, which tells the layer
                name = joined(owners[name].path, tidy(origin).rpartition(".")[2])
            if name in arrays:
                raise ValueError(f"Both {arrays[name][0]!r} and {origin!r} would go to {name}. Rename one to None.")
            arrays[name] = origin, found[origin]

    sources = _by_layer((torch_parts if layout == "torch" else keras_parts)(arrays))
    if in_order is None:
        is_renamed = any(name != tidy(origin) for origin, name in renamed.items())
        in_order = not is_renamed and _are_chains(sources, targets, is_ordered and layout == "keras")
    pairs = _in_order(sources, targets, is_ordered, strict) if in_order else {name: name for name in sources}
    for name, parts in sources.items():
        used = _convert(plan, parts, targets[pairs[name]], layout) if pairs.get(name) in targets else set()
        for part in parts.values():
            if part.origin not in used and part.origin not in plan.arrays:
                plan.add(part.origin, part.value, part.origin)
    return plan


def _renamed(
    names: list[str], rename: Rename | None, tidy: Callable[[str], str], variables: Mapping[str, Shared]
) -> dict[str, str]:
    """A key of a dict is an array's name, or a layer's, with which its arrays' names start. The longest counts."""
    if callable(rename):
        given = {name: new for name in names if (new := rename(name)) is not None}
        return {name: new if new in variables else tidy(new) for name, new in given.items()}
    table, renamed, used = {"": "", **(rename or {})}, {}, {""}
    for name in names:
        keys = [key for key in table if key in ("", name) or f"{tidy(name)}.".startswith(f"{key}.")]
        used.update(keys)
        key = name if name in table else max(keys, key=len)
        if (start := table[key]) is not None:
            renamed[name] = start if key == name else joined(start, tidy(name).removeprefix(key).lstrip("."))
    if unused := [key for key in table if key not in used]:
        raise ValueError(f"rename has {unused}, which are not in the source. It holds {list(map(tidy, names))}.")
    return renamed


def _by_layer(parts: Iterable[Part]) -> dict[str, dict[str, Part]]:
    layers: dict[str, dict[str, Part]] = {}
    for part in parts:
        if layers.setdefault(_plain(part.layer), {}).setdefault(part.role, part) is not part:
            raise ValueError(f"Two arrays would be the {part.role} of {part.layer}. Rename {part.origin!r} to None.")
    return layers


def _are_chains(sources: Mapping[str, Any], targets: Mapping[str, _Target], is_in_order_of_use: bool) -> bool:
    """Whether both models apply their layers in turn, and count them differently."""
    is_chain = is_in_order_of_use or any(all(map(form.fullmatch, sources)) for form in (_NUMBERED, _BY_CLASS))
    return is_chain and all(map(_NUMBERED.fullmatch, targets)) and sources.keys() != targets.keys()


def _plain(path: str) -> str:
    """A layer's path, less the parts that only this library's paths have."""
    return re.sub(r"(^|\.)cell$", "", re.sub(r"(^|(?<=\.))layers\.(?=\d+(\.|$))", "", path))


def _targets(model: Any, variables: Mapping[str, Shared]) -> dict[str, _Target]:
    targets: dict[str, _Target] = {}
    for variable in variables:
        path, _, name = variable.rpartition(".")
        layer, parent = _at(model, path), _at(model, path.rpartition(".")[0])
        if kind := next(filter(None, map(KINDS.get, _classes(layer))), None):
            heads = parent.heads if "MultiHeadAttention" in _classes(parent) else None
            targets.setdefault(_plain(path), _Target(path, layer, kind, heads)).variables.append(name)
    return targets


def _at(holder: Any, path: str) -> Any:
    for key in filter(None, path.split(".")):
        if isinstance(holder, dict):
            holder = {str(name): item for name, item in holder.items()}.get(key)
        else:
            holder = holder[int(key)] if key.isdecimal() and holder is not None else getattr(holder, key, None)
    return holder


def _classes(layer: Any) -> list[str]:
    return [kind.__name__ for kind in type(layer).__mro__ if kind.__module__.startswith("framework.")]


def _in_order(
    sources: Mapping[str, Any], targets: Mapping[str, _Target], is_ordered: bool, strict: bool
) -> dict[str, str]:
    names = list(sources)
    if len(names) > len(targets) or (strict and len(names) < len(targets)):
        raise ValueError(
            f"The layers cannot be paired in order: the source has {len(names)} with weights ({', '.join(names)}), "
            f"and the model {len(targets)} ({', '.join(target.path for target in targets.values())}). Give rename."
        )
    if all(map(_BY_CLASS.fullmatch, names)):
        return _by_class(names, targets)
    if all(map(_NUMBERED.fullmatch, names)):
        parts = ["query", "key", "value", "output", "forwards", "backwards"]
        names.sort(key=lambda name: [int(key) if key.isdecimal() else parts.index(key) for key in name.split(".")])
    elif not is_ordered:
        raise ValueError(f"The file does not record the order of its layers ({', '.join(names)}). Give rename.")
    return dict(zip(names, targets, strict=False))


def _by_class(names: list[str], targets: Mapping[str, _Target]) -> dict[str, str]:
    """Such a file orders only the layers of one class within one model."""
    waiting: dict[tuple[str, str], list[str]] = {}
    for name in names:
        match = _BY_CLASS.fullmatch(name)
        assert match
        waiting.setdefault((match[1], match[2]), []).append(name)
    pairs = {}
    for path, target in targets.items():
        container = "bidirectional" if path.endswith("wards") else "multi_head_attention" if target.heads else None
        fitting = [key for key in waiting if re.fullmatch(container or target.kind.keras_classes, key[1])]
        if len(fitting) > 1:
            rivals = " and ".join(f"{model}layers.{kind}" for model, kind in fitting)
            raise ValueError(f"The file does not record the order of {rivals}. Give rename, or use a .keras archive.")
        if fitting and waiting[fitting[0]]:
            pairs[waiting[fitting[0]].pop(0)] = path
    return pairs


def _convert(plan: Plan, parts: dict[str, Part], target: _Target, layout: str) -> set[str]:
    """Add the variables of one layer to the plan. Gives the origins of the arrays that were used."""
    is_key = bool(target.heads) and target.path.rpartition(".")[2] == "key"
    try:
        if all(map(str.isdecimal, parts)):
            parts = _with_keras_roles(parts, target, is_key)
        arrays = {role: part.value for role, part in parts.items()}
        if layout == "keras" and target.heads:
            converted = keras_projection(target.layer, arrays, target.heads, target.path.endswith("output"))
        else:
            converted = getattr(target.kind, layout)(target.layer, arrays)
    except (ValueError, IndexError) as error:
        shapes = ", ".join(f"{part.origin} {part.value.shape}" for part in parts.values())
        raise ValueError(f"{target.path} ({type(target.layer).__name__}) cannot take {shapes}: {error}.") from None
    used = {parts[role].origin for one in converted.values() for role in one.roles}
    if is_key and "b" in converted:
        del converted["b"]
        plan.needless[f"{parts['bias'].origin} of the keys"] = "it would add the same to each score, and change nothing"
    if "U" in converted and not any("bias" in role for role in parts):  # our cells always have biases
        for name in {"b", "b_hidden"} & set(target.variables):
            converted[name] = Converted(np.zeros(getattr(target.layer, name).type.shape, "float32"), (), "zeros")
    for name, (value, roles, change) in converted.items():
        origin = " and ".join(parts[role].origin for role in roles) or "nothing"
        plan.add(joined(target.path, name), value, origin, change)
    return used


def _with_keras_roles(parts: dict[str, Part], target: _Target, is_key: bool) -> dict[str, Part]:
    held = [*target.variables, *(["b"] if is_key else [])]
    roles = [role for name, role in target.kind.keras_roles.items() if name in held]
    lacks_bias = len(parts) == len(roles) - 1 and roles[-1] == "bias"
    if len(parts) != len(roles) and not lacks_bias:
        raise ValueError(f"it has {', '.join(roles)}")
    return dict(zip(roles, (parts[number] for number in sorted(parts, key=int)), strict=False))
