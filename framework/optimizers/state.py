"""An optimizer's named variables, and the part of them that adds up gradients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pytensor
import pytensor.tensor as T
from numpy.typing import ArrayLike

from framework.engine import Shared, Tensor, resident
from framework.optimizers.constraints import like

Updates: TypeAlias = list[tuple[Shared, Tensor]]


def variable(name: str, value: ArrayLike, dtype: str) -> Shared:
    array = np.array(value, dtype)
    return resident(pytensor.shared(array, name=name, shape=array.shape, borrow=True))


def widest_dtype(named: Mapping[str, Shared]) -> str:
    return np.result_type(*(param.dtype for param in named.values())).name


@dataclass
class Batch:
    """Gradients with the cost and total weight of the rows that they are a mean over."""

    grads: dict[Shared, Tensor]
    cost: Tensor | None
    weight: Tensor | None


def summed(terms: Sequence[Batch]) -> Batch:
    """The batch of a cost that is the sum of these terms."""
    if len(terms) == 1:
        return terms[0]
    grads = {param: T.add(*(term.grads[param] for term in terms)) for param in terms[0].grads}
    return Batch(grads, T.add(*(term.cost for term in terms)), T.add(*(term.weight for term in terms)))


class Accumulator:
    """Weighted sums of several batches' gradients and costs, whose mean is that of one large batch."""

    def __init__(self, named: Mapping[str, Shared], suffix: str) -> None:
        self.batches = variable(f"accumulated_batches{suffix}", 0, "int64")
        self.weight = variable(f"accumulated_weight{suffix}", 0, widest_dtype(named))
        self.cost = variable(f"accumulated_cost{suffix}", 0, widest_dtype(named))
        self.grads = {
            param: variable(f"{path}.accumulated{suffix}", np.zeros_like(param.get_value(borrow=True)), param.dtype)
            for path, param in named.items()
        }
        self.variables = [self.batches, self.weight, self.cost, *self.grads.values()]

    def plus(self, batch: Batch) -> dict[Shared, Tensor]:
        """The sums with `batch` added."""
        weight = T.cast(1 if batch.weight is None else batch.weight, self.weight.dtype)
        sums = {self.batches: self.batches + 1, self.weight: self.weight + weight, self.cost: self.cost}
        if batch.cost is not None:
            sums[self.cost] = self.cost + weight * T.cast(batch.cost, self.cost.dtype)
        for param, total in self.grads.items():
            sums[total] = total + T.cast(weight, total.dtype) * batch.grads[param]
        return sums

    def mean(self, sums: Mapping[Shared, Tensor]) -> Batch:
        weight = sums[self.weight]
        share = T.reciprocal(T.switch(weight > 0, weight, like(1, weight)))
        grads = {param: sums[total] * T.cast(share, total.dtype) for param, total in self.grads.items()}
        return Batch(grads, sums[self.cost] * share, weight)
