"""Which variables `freeze` and `unfreeze` have left frozen."""

from typing import Any

from framework._support.selection import select
from framework.engine import Shared, Tensor, free_inputs, shared_in
from framework.layers.core.tree import (
    Node,
    core_of,
    describe,
    held_by,
    is_param,
    join,
    layers_in,
    own_variables,
    variables_in,
)


def frozen_variables(root: Node) -> set[Shared]:
    frozen: set[Shared] = set()
    for layer, choice, freeze in _rules(root):
        variables = chosen_variables(layer, choice)
        frozen = frozen | variables if freeze else frozen - variables - _state_beside(layer, variables)
    return frozen


def _state_beside(root: Node, params: set[Shared]) -> set[Shared]:
    """The state of the layers that own one of these params: once a layer trains again, its statistics move again."""
    owners = [layer for layer in layers_in(root).values() if not params.isdisjoint(core_of(layer).params)]
    return {variable for layer in owners for variable in _own_state(layer)}


def _own_state(layer: Node) -> set[Shared]:
    return {variable for variable in own_variables(layer) if not is_param(variable)} - set(core_of(layer).params)


def _rules(root: Node) -> list[tuple[Node, Any, bool]]:
    """Each call of `freeze` and `unfreeze` in the tree, in the order in which they were made."""
    rules = [(*rule, layer) for layer in layers_in(root).values() for rule in core_of(layer).freezes]
    return [(layer, choice, freeze) for _, choice, freeze, layer in sorted(rules, key=lambda rule: rule[0])]


def chosen_variables(layer: Node, choice: Any) -> set[Shared]:
    """The variables that `choice` picks in `layer`. A tied weight stands for the variables that it is made from."""
    if isinstance(choice, list | tuple):
        return {variable for part in choice for variable in chosen_variables(layer, part)}
    if isinstance(choice, Node):
        if not any(choice is member for member in layers_in(layer).values()):
            raise ValueError(f"freeze: {describe(choice)} is not a layer of {describe(layer)}.")
        return set(shared_in(list(_weights_by_every_path(choice).values())))
    return set(shared_in(list(select(_weights_by_every_path(layer), choice, "freeze").values())))


def _weights_by_every_path(root: Node) -> dict[str, Tensor]:
    """The variables, and also each tie under the path of the layer that uses it, such as a transposed `W`."""
    weights: dict[str, Tensor] = dict(variables_in(root))
    for path, layer in layers_in(root).items():
        for name, value in held_by(layer, Tensor):
            if isinstance(value, Tensor) and not free_inputs([value]) and shared_in([value]):
                weights.setdefault(join(path, name), value)
    return weights


def is_frozen(layer: Node, frozen: set[Shared]) -> bool:
    """A layer is frozen when all of its own params are, or all of its state: what it holds still, it must also use."""
    groups = [set(core_of(layer).params), _own_state(layer), set(own_variables(layer))]
    return any(group and group <= frozen for group in groups)
