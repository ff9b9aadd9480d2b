"""What an optimizer minimises, and over which params."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from framework._support.arguments import count
from framework._support.selection import Choice
from framework.optimizers import Optimizer


@dataclass(frozen=True, eq=False)
class Objective:
    """One of a Trainer's `objectives`: `optimizer` lowers the named cost by changing `params`.

    Args:
        cost: A key of what `Model.costs` returns, a list of keys to sum, or "cost" for the sum of all.
        params: A layer, a param, a path pattern, a list of those, or None for all.
        optimizer: An optimizer that no other objective has.
        turns: How many batches in a row the objective takes.

    >>> from framework.optimizers import Adam
    >>> Objective("critic_cost", "^critic", Adam(1e-4), turns=5).turns
    5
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
