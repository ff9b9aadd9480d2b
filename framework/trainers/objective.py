"""What an optimizer minimises, and over which params."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from framework._support.arguments import count
from framework._support.selection import Choice, select
from framework.engine.types import Shared
from framework.layers.core.freezing import frozen_variables
from framework.layers.core.tree import describe, layers_in, needs_build
from framework.model import Model
from framework.optimizers import Optimizer


@dataclass(frozen=True, eq=False)
class Objective:
    """One of a Trainer's `objectives`: `optimizer` lowers the named cost by changing `params`.

    `cost` is a key of what `Model.costs` returns, a list of keys to sum, or "cost" for the sum of all. `params` is a
    layer, a param, a path pattern, a list of those, or None for all. The objective takes `turns` batches in a row.
    """

    cost: str | Sequence[str]
    params: "Choice | None"
    optimizer: Optimizer
    _: KW_ONLY
    turns: int = 1

    def __post_init__(self) -> None:
        count(self.turns, "Objective: turns")
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError(f"An optimizer is an object such as Adam(1e-3), not {self.optimizer!r}.")
        if not isinstance(self.cost, str | list | tuple):
            raise TypeError(f"Objective takes the name of a cost that Model.costs returns, not {self.cost!r}.")


def cost_names(objective: Objective, terms: Mapping[str, object]) -> list[str]:
    names = [objective.cost] if isinstance(objective.cost, str) else list(objective.cost)
    if names == ["cost"]:
        return list(terms)
    if not names or not set(names) <= set(terms):
        raise ValueError(f"An objective asks for the cost {objective.cost!r}, but the costs are: {', '.join(terms)}.")
    return names


def trained_params(objective: Objective, model: Model) -> dict[str, Shared]:
    named, frozen = model.named_params(), frozen_variables(model)
    if not named:
        raise ValueError(
            f"{describe(model)} has no params to train (its state: {', '.join(model.named_variables()) or 'none'}). "
            "Make them with add_param, or list hand-made shared variables in self.params."
        )
    if objective.params is not None:
        named = select(named, objective.params, f"The objective {objective.cost!r}")
    elif idle := [describe(layer) for layer in layers_in(model).values() if needs_build(layer)]:
        warnings.warn(f"The cost never calls {', '.join(idle)}, which will not be trained.", stacklevel=2)
    if frozen.issuperset(named.values()):
        raise ValueError(f"There is nothing to train: {', '.join(named)} are all frozen. Call unfreeze() on some.")
    return {path: param for path, param in named.items() if param not in frozen}
