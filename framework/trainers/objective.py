"""What an optimizer minimises, and over which params."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from framework._support.arguments import count
from framework._support.selection import Choice
from framework.optimizers import Groups, Optimizer


@dataclass(frozen=True, eq=False)
class Objective:
    """One of a Trainer's `objectives`: `optimizer` lowers the named cost by changing `params`.

    Args:
        cost: A key of what `Model.costs` returns, a list of keys to sum, or "cost" for the sum of all.
        params: A layer, a param, a path pattern, a list of those, or None for all.
        optimizer: An optimizer that no other objective has, or a dict of them as for `Trainer`.
        turns: How many batches in a row the objective takes.

    >>> from framework.optimizers import Adam
    >>> Objective("critic_cost", "^critic", Adam(1e-4), turns=5).turns
    5
    """

    cost: str | Sequence[str]
    params: "Choice | None"
    optimizer: Optimizer | Mapping[Any, Optimizer]
    _: KW_ONLY
    turns: int = 1

    def __post_init__(self) -> None:
        count(self.turns, "Objective: turns")
        Groups.of(self.optimizer)
        if not isinstance(self.cost, str | list | tuple):
            raise TypeError(f"Objective takes the name of a cost that Model.costs returns, not {self.cost!r}.")

    @property
    def optimizers(self) -> list[Optimizer]:
        """The optimizer, or each of those in its dict."""
        return Groups.of(self.optimizer).optimizers


def cost_names(objective: Objective, terms: Mapping[str, object]) -> list[str]:
    names = [objective.cost] if isinstance(objective.cost, str) else list(objective.cost)
    if names == ["cost"]:
        return list(terms)
    if not names or not set(names) <= set(terms):
        raise ValueError(f"An objective asks for the cost {objective.cost!r}, but the costs are: {', '.join(terms)}.")
    return names
