"""Planning an import: which array of the source goes to which variable, and in what form. Nothing is set here."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from framework.engine import Shared
from framework.weights.contents import Contents
from framework.weights.conversions import Converted, keras_projection
from framework.weights.foreign_layers import Part, is_no_weight, joined, keras_name, keras_parts, torch_parts
from framework.weights.model_graph import ModelGraph
from framework.weights.pairing import Target, is_by_class, is_numbered, paired_in_order, plain, targets_in

Rename = Mapping[str, str | None] | Callable[[str], str | None]
Layers = dict[str, dict[str, Part]]  # The arrays of the source, by layer and role.


@dataclass
class Plan:
    """The arrays by path, with where each came from and what was done to it; and what is left out on purpose."""

    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    origins: dict[str, tuple[str, ...]] = field(default_factory=dict)
    changes: dict[str, list[str]] = field(default_factory=dict)
    needless: dict[str, str] = field(default_factory=dict)

    def add(self, path: str, value: np.ndarray, *origins: str, change: str = "") -> None:
        if path in self.arrays:
            first, second = (" and ".join(names) for names in (self.origins[path], origins))
            raise ValueError(f"Both {first!r} and {second!r} would go to {path}. Rename one of them to None.")
        self.arrays[path] = value
        self.origins[path] = origins
        self.changes[path] = [change] if change else []

    def change(self, path: str, value: np.ndarray, what: str) -> None:
        self.arrays[path] = value
        self.changes[path].append(what)

    def fitting(self, variables: Mapping[str, Shared]) -> dict[str, Shared]:
        """The variables that get an array of their shape."""
        return {
            path: variable
            for path, variable in variables.items()
            if path in self.arrays and self.arrays[path].shape == variable.get_value(borrow=True).shape
        }


def plan_as_they_are(arrays: Mapping[str, np.ndarray], rename: Rename | None, title: str) -> Plan:
    """Each array goes to the path that `rename` gives it."""
    if isinstance(rename, Mapping) and (unknown := [name for name in rename if name not in arrays]):
        raise ValueError(f"rename has {unknown}, which are not in the source. {title} holds {list(arrays)}.")
    plan = Plan()
    for name, array in arrays.items():
        path = rename(name) if callable(rename) else (rename or {}).get(name, name)
        if path is not None:
            plan.add(path, array, name)
    return plan


class Planner:
    """Plans an import from PyTorch or Keras, whose layers are paired with ours and converted pair by pair."""

    def __init__(self, model: Any, source: Contents, layout: str, rename: Rename | None) -> None:
        self._source = source
        self._layout = layout
        self._variables = model.named_variables()
        self._targets = targets_in(model, self._variables)
        self._tidy: Callable[[str], str] = keras_name if layout == "keras" else str
        self._bookkeeping = [name for name in source.arrays if is_no_weight(name, layout)]
        renamed = _renamed(list(source.arrays), rename, self._tidy, self._variables)
        self._renamed = {origin: name for origin, name in renamed.items() if not is_no_weight(origin, layout)}
        # Only the user knows the layout of a variable of their own layer.
        owners = {joined(target.path, name): target for target in self._targets.values() for name in target.variables}
        own = self._variables.keys() - owners.keys()
        self._copied = {origin: name for origin, name in self._renamed.items() if name in own}
        self._layers = self._by_layer(
            # Renaming an array to a variable tells the layer.
            (origin, joined(owners[name].path, self._role(origin)) if name in owners else name)
            for origin, name in self._renamed.items()
            if origin not in self._copied
        )

    def plan(self, graph: ModelGraph | None, *, in_order: bool | None, strict: bool) -> Plan:
        if not (self._are_chains() if in_order is None else in_order):
            return self._converted({name: name for name in self._layers})
        # A layer that `rename` leaves out may keep its place.
        every_layer = self._by_layer(
            (origin, name) for origin, name in self._with_left_out().items() if origin not in self._copied
        )
        left_out = every_layer.keys() - self._layers.keys()
        as_used, as_declared = (
            paired_in_order(list(every_layer), targets, left_out, is_ordered=self._source.is_ordered, strict=strict)
            for targets in (self._in_order_of_use(graph), self._targets)
        )
        if as_used == as_declared:
            return self._converted(as_used)
        # A chain's layers are in the order of their use. A module of PyTorch lists them as they were declared.
        is_chain = self._layout == "keras" or is_numbered(self._layers)
        plans = [plan for plan in map(self._if_it_fits, (as_used, as_declared)) if plan is not None]
        if len(plans) > 1 and not is_chain:
            name = next(name for name in as_used if as_used[name] != as_declared[name])
            raise ValueError(
                f"The model uses its layers in another order than it declares them, and the source fits either: its "
                f"{name} could be {as_used[name]} or {as_declared[name]}. Give rename in place of in_order."
            )
        return plans[0] if plans else self._converted(as_used if is_chain else as_declared)

    def _role(self, origin: str) -> str:
        return self._tidy(origin).rpartition(".")[2]

    def _with_left_out(self) -> dict[str, str]:
        weights = [origin for origin in self._source.arrays if not is_no_weight(origin, self._layout)]
        return {origin: self._renamed.get(origin, self._tidy(origin)) for origin in weights}

    def _by_layer(self, names: Iterable[tuple[str, str]]) -> Layers:
        """From the origin and the new name of each array."""
        arrays: dict[str, tuple[str, np.ndarray]] = {}
        for origin, name in names:
            if name in arrays:
                raise ValueError(f"Both {arrays[name][0]!r} and {origin!r} would go to {name}. Rename one to None.")
            arrays[name] = origin, self._source.arrays[origin]
        layers: Layers = {}
        for part in (torch_parts if self._layout == "torch" else keras_parts)(arrays):
            if layers.setdefault(plain(part.layer), {}).setdefault(part.role, part) is not part:
                raise ValueError(
                    f"Two arrays would be the {part.role} of {part.layer}. Rename {part.origin!r} to None."
                )
        return layers

    def _are_chains(self) -> bool:
        """Whether both models apply their layers in turn, and count them differently, and `rename` moves nothing."""
        if any(name != self._tidy(origin) for origin, name in self._renamed.items()):
            return False
        is_in_order_of_use = self._layout == "keras" and self._source.is_ordered
        is_chain = is_in_order_of_use or is_numbered(self._layers) or is_by_class(self._layers)
        return is_chain and is_numbered(self._targets) and self._layers.keys() != self._targets.keys()

    def _in_order_of_use(self, graph: ModelGraph | None) -> dict[str, Target]:
        """Layers that are never called come last."""
        rank = {path: number for number, path in enumerate(graph.calls if graph else ())}
        return dict(sorted(self._targets.items(), key=lambda item: rank.get(item[1].path, len(rank))))

    def _if_it_fits(self, pairs: Mapping[str, str]) -> Plan | None:
        try:
            plan = self._converted(pairs)
        except ValueError:
            return None
        return plan if len(plan.fitting(self._variables)) == len(plan.arrays) else None

    def _converted(self, pairs: Mapping[str, str]) -> Plan:
        plan = Plan(needless=dict.fromkeys(self._bookkeeping, "it is the state of training, and no weight"))
        for origin, path in self._copied.items():
            plan.add(path, self._source.arrays[origin], origin)
        for name, parts in self._layers.items():
            is_paired = pairs.get(name) in self._targets
            used = _convert(plan, parts, self._targets[pairs[name]], self._layout) if is_paired else set()
            for part in parts.values():  # What is left over keeps its name, and is reported as having no variable.
                if part.origin not in used and part.origin not in plan.arrays:
                    plan.add(part.origin, part.value, part.origin)
        return plan


def _renamed(
    names: list[str], rename: Rename | None, tidy: Callable[[str], str], variables: Mapping[str, Shared]
) -> dict[str, str]:
    """The new name of each array that is not left out.

    A key of a dict is an array's name, or a layer's, with which its arrays' names start. The longest counts.
    """
    if callable(rename):
        given = {name: new for name in names if (new := rename(name)) is not None}
        return {name: new if new in variables else tidy(new) for name, new in given.items()}
    table = {"": "", **(rename or {})}
    renamed = {}
    used = {""}
    for name in names:
        keys = [key for key in table if key in ("", name) or f"{tidy(name)}.".startswith(f"{key}.")]
        used.update(keys)
        key = name if name in table else max(keys, key=len)
        if (start := table[key]) is not None:
            renamed[name] = start if key == name else joined(start, tidy(name).removeprefix(key).lstrip("."))
    if unused := [key for key in table if key not in used]:
        raise ValueError(f"rename has {unused}, which are not in the source. It holds {list(map(tidy, names))}.")
    return renamed


def _convert(plan: Plan, parts: dict[str, Part], target: Target, layout: str) -> set[str]:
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
        plan.add(joined(target.path, name), value, *(parts[role].origin for role in roles), change=change)
    return used


def _with_keras_roles(parts: dict[str, Part], target: Target, is_key: bool) -> dict[str, Part]:
    """Keras 3 only numbers a layer's arrays. What they are follows from the variables that our layer has."""
    held = [*target.variables, *(["b"] if is_key else [])]
    roles = [role for name, role in target.kind.keras_roles.items() if name in held]
    lacks_bias = len(parts) == len(roles) - 1 and roles[-1] == "bias"
    if len(parts) != len(roles) and not lacks_bias:
        raise ValueError(f"it has {', '.join(roles)}")
    return dict(zip(roles, (parts[number] for number in sorted(parts, key=int)), strict=False))
