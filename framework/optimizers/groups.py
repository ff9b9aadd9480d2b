"""Several optimizers in one step, each with its own share of the params."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from framework._support.selection import select
from framework.engine import Shared, Tensor
from framework.optimizers.base import Optimizer
from framework.optimizers.evaluation import Change, Evaluation
from framework.optimizers.line_search import LineSearch


@dataclass(frozen=True)
class Groups:
    """Pairs of a choice of params and an optimizer. A param goes to the first choice that picks it."""

    pairs: tuple[tuple[Any, Optimizer], ...]

    @classmethod
    def of(cls, given: Optimizer | Mapping[Any, Optimizer]) -> "Groups":
        """From an `optimizer=` argument. A lone optimizer has the choice None, which picks all params."""
        if isinstance(given, Optimizer):
            return cls(((None, given),))
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"An optimizer is an object such as Adam(1e-3), or a dict of them, not {given!r}.")
        for choice, optimizer in given.items():
            if choice is None:
                raise TypeError(
                    "optimizer: a key is a path pattern, a layer or a param, not None. For all, write '.*'."
                )
            if not isinstance(optimizer, Optimizer):
                raise TypeError(f"optimizer[{choice!r}] must be an object such as Adam(1e-3), not {optimizer!r}.")
            if isinstance(optimizer, LineSearch):
                raise ValueError(
                    f"optimizer[{choice!r}]: the search of {type(optimizer).__name__} holds the other params still, "
                    "so it cannot share a step. Pass it alone, or let it take turns in objectives=."
                )
        return cls(tuple(given.items()))

    def as_given(self) -> Optimizer | dict[Any, Optimizer]:
        choice, first = self.pairs[0]
        return first if choice is None else dict(self.pairs)

    @property
    def optimizers(self) -> list[Optimizer]:
        """Each once, though it may stand under several choices."""
        return list(dict.fromkeys(optimizer for _, optimizer in self.pairs))

    def change(self, evaluation: Evaluation, all_params: Mapping[str, Shared]) -> Change:
        """One step of them all, from one evaluation. `all_params` also has the params that are not trained."""
        deltas: dict[Shared, Tensor] = {}
        state: dict[Shared, Tensor] = {}
        known: dict[Tensor, Tensor] = {}
        for optimizer, params in self._shares(evaluation.params, all_params).items():
            change = optimizer.change(_restricted(evaluation, params))
            deltas.update(change.deltas)
            state.update(change.state)
            known.update(change.known)
        return Change(deltas, state, known)

    def _shares(
        self, trained: Mapping[str, Shared], all_params: Mapping[str, Shared]
    ) -> dict[Optimizer, dict[str, Shared]]:
        """The trained params of each optimizer. One whose params are all frozen is left out."""
        owners: dict[str, Optimizer] = {}
        for choice, optimizer in self.pairs:
            picked = all_params if choice is None else select(all_params, choice, "optimizer")
            if picked.keys() <= owners.keys():
                raise ValueError(
                    f"optimizer: {choice!r} gets no param, since earlier keys have taken {', '.join(picked)}. "
                    "The first match wins, so put the narrower keys first."
                )
            owners = dict.fromkeys(picked, optimizer) | owners
        if unmatched := [path for path in trained if path not in owners]:
            raise ValueError(
                f"optimizer: no key matches {', '.join(unmatched)}. Add a last key '.*' for the rest, or freeze() them."
            )
        shares: dict[Optimizer, dict[str, Shared]] = {}
        for path, param in trained.items():
            shares.setdefault(owners[path], {})[path] = param
        return shares


def _restricted(evaluation: Evaluation, params: Mapping[str, Shared]) -> Evaluation:
    def own(grads: Mapping[Shared, Tensor]) -> dict[Shared, Tensor]:
        return {param: grads[param] for param in params.values()}

    terms = [term._replace(grads=own(term.grads)) for term in evaluation.terms]
    return replace(evaluation, params=params, grads=own(evaluation.grads), terms=terms)
