"""What an optimizer is given for one step, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import pytensor.tensor as T

from framework.engine import Shared, Tensor, with_known


class Term(NamedTuple):
    """A part of the cost with its gradients. Both are means, and `weight` is the total weight that they are over."""

    grads: Mapping[Shared, Tensor]
    cost: Tensor | None
    weight: Tensor | None


@dataclass(frozen=True)
class Evaluation:
    """The symbolic cost of one batch and its gradients, at the present params.

    Args:
        params: The shared variables to train, by path.
        grads: The gradient of each of them.
        cost: The scalar cost.
        terms: The parts that add up to the cost, which `accumulate` adds up apart. By default there is one.
        layer_state: By path, each variable of the layers that a step updates, with its new value.
        reported: The scalars that the Trainer needs for its history. See `Change.known`.
        is_repeated: A symbolic boolean: whether all that the cost reads, but for the params, is as in the last step.

    >>> import pytensor
    >>> w = pytensor.shared(3.0)
    >>> evaluation = Evaluation({"w": w}, {w: 2 * w}, w**2)
    >>> float(evaluation.cost_after({w: -1.0}).eval(mode="FAST_COMPILE"))
    4.0
    """

    params: Mapping[str, Shared]
    grads: Mapping[Shared, Tensor]
    cost: Tensor | None
    _: KW_ONLY
    terms: Sequence[Term] = ()
    layer_state: Mapping[str, tuple[Shared, Tensor]] = field(default_factory=dict)
    reported: Sequence[Tensor] = ()
    is_repeated: Tensor = field(default_factory=lambda: T.constant(False))

    def cost_after(self, deltas: Mapping[Shared, Tensor]) -> Tensor:
        """The cost of the same batch at other params. Each call adds a forward pass to the step.

        Args:
            deltas: The amount to add to each param.
        """
        moved = {param: (param + delta).astype(param.dtype) for param, delta in deltas.items()}
        (cost,) = with_known([self.cost], moved)
        return cost


@dataclass(frozen=True)
class Change:
    """What one step of an optimizer does.

    Args:
        deltas: The amount to add to each param.
        state: The new value of each of the optimizer's own variables.
        known: For any of the evaluation's `reported`, an expression of the same value that takes no forward pass. An
            optimizer that remembers where its last search ended can save the Trainer a pass in this way.

    >>> import pytensor
    >>> w = pytensor.shared(3.0)
    >>> float(Change({w: -0.5 * w}).deltas[w].eval(mode="FAST_COMPILE"))
    -1.5
    """

    deltas: Mapping[Shared, Tensor]
    state: Mapping[Shared, Tensor] = field(default_factory=dict)
    known: Mapping[Tensor, Tensor] = field(default_factory=dict)
