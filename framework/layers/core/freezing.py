"""Which variables `freeze` and `unfreeze` have left frozen."""

from typing import Any

from framework._support.selection import select
from framework.engine.types import Shared
from framework.layers.core.tree import Node, core, describe, layers_in, own_variables, variables_in


def frozen_variables(root: Node) -> set[Shared]:
    """The rules of every layer in the tree, applied in the order in which they were made."""
    rules = [(rule, layer) for layer in layers_in(root).values() for rule in core(layer).freezes]
    frozen: set[Shared] = set()
    for (_, choice, freeze), layer in sorted(rules, key=lambda entry: entry[0][0]):
        variables = chosen_variables(layer, choice)
        frozen = frozen | variables if freeze else frozen - variables
    return frozen


def chosen_variables(layer: Node, choice: Any) -> set[Shared]:
    if isinstance(choice, list | tuple):
        return {variable for part in choice for variable in chosen_variables(layer, part)}
    if isinstance(choice, Node):
        if not any(choice is member for member in layers_in(layer).values()):
            raise ValueError(f"freeze: {describe(choice)} is not a layer of {describe(layer)}.")
        return set(variables_in(choice).values())
    return set(select(variables_in(layer), choice, "freeze").values())


def is_frozen(layer: Node, frozen: set[Shared]) -> bool:
    """A layer is frozen when all of its own params are or, if it has none, all of its state."""
    variables = core(layer).params or own_variables(layer)
    return bool(variables) and frozen.issuperset(variables)
