"""An optimizer's named variables, and those of them that add up gradients."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor
import pytensor.tensor as T
from numpy.typing import ArrayLike

from framework.engine import Shared, Tensor, resident
from framework.optimizers.evaluation import Term
from framework.optimizers.transforms import like


def variable(name: str, value: ArrayLike, dtype: str) -> Shared:
    """A shared variable of a fixed shape, whose value stays on the device."""
    array = np.array(value, dtype)
    return resident(pytensor.shared(array, name=name, shape=array.shape, borrow=True))


def widest_dtype(params: Mapping[str, Shared]) -> str:
    return np.result_type(*(param.dtype for param in params.values())).name


def summed(terms: Sequence[Term]) -> Term:
    """One term in place of several."""
    if len(terms) == 1:
        return terms[0]
    grads = {param: T.add(*(term.grads[param] for term in terms)) for param in terms[0].grads}
    cost = T.add(*(term.cost for term in terms))
    weight = T.add(*(term.weight for term in terms))
    return Term(grads, cost, weight)


class Accumulator:
    """Weighted sums of one term's gradients and cost over several batches, whose mean is that of one large batch."""

    def __init__(self, params: Mapping[str, Shared], suffix: str) -> None:
        self.batches = variable(f"accumulated_batches{suffix}", 0, "int64")
        self.weight = variable(f"accumulated_weight{suffix}", 0, widest_dtype(params))
        self.cost = variable(f"accumulated_cost{suffix}", 0, widest_dtype(params))
        self.grads = {
            param: variable(f"{path}.accumulated{suffix}", np.zeros_like(param.get_value(borrow=True)), param.dtype)
            for path, param in params.items()
        }
        self.variables = [self.batches, self.weight, self.cost, *self.grads.values()]

    def plus(self, term: Term) -> dict[Shared, Tensor]:
        """The value of each of `variables`, once this batch's term has been added."""
        weight = T.cast(1 if term.weight is None else term.weight, self.weight.dtype)
        sums = {self.batches: self.batches + 1, self.weight: self.weight + weight, self.cost: self.cost}
        if term.cost is not None:
            sums[self.cost] = self.cost + weight * T.cast(term.cost, self.cost.dtype)
        for param, total in self.grads.items():
            sums[total] = total + T.cast(weight, total.dtype) * term.grads[param]
        return sums

    def mean(self, sums: Mapping[Shared, Tensor]) -> Term:
        """The term of the one large batch, if `variables` have these values."""
        weight = sums[self.weight]
        share = T.reciprocal(T.switch(weight > 0, weight, like(1, weight)))
        grads = {param: sums[total] * T.cast(share, total.dtype) for param, total in self.grads.items()}
        return Term(grads, sums[self.cost] * share, weight)
