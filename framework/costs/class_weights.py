"""Weighing each row by its class."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import real
from framework.costs import targets
from framework.costs.targets import Aligned, Values
from framework.engine import Tensor


@dataclass(frozen=True)
class ClassWeights:
    """The `tag.class_weights` of the tensor that holds each row's weight. The Trainer measures their mean with it."""

    values: tuple[float, ...]
    ignore: int | None
    has_labels: bool  # and not probabilities
    is_single: bool  # whether each target is the probability of class 1 alone

    def mean(self, y: np.ndarray, mask: np.ndarray | None = None) -> float:
        """The mean weight of the targets `y`. A bad one is left out, for the step that meets it to report."""
        values = np.array(self.values)
        if self.has_labels:
            counted = np.isin(y, np.arange(len(values))) & (y != self.ignore)
            weights = values[np.where(counted, y, 0).astype(int)]
        elif self.is_single:
            counted = (y >= 0) & (y <= 1) & (y != self.ignore)
            weights = values[0] + y * (values[1] - values[0])
        else:
            counted, weights = np.isclose(y.sum(-1), 1, atol=0.01), y @ values
        if mask is not None and mask.size == counted.size:
            counted &= mask.reshape(counted.shape) != 0
        return float(weights[counted].mean()) if weights[counted].any() else 1.0


def summed_over_classes(
    name: str, pair: Aligned, terms: Tensor, class_weights: Sequence[float] | None, ignore: int | None
) -> Values:
    """A cost's result, from its terms for each class."""
    if class_weights is None:
        return pair.result(targets.total(terms, -1))
    values, classes = _checked(name, class_weights), pair.y_pred.type.shape[-1]
    if classes not in (len(values), None):
        raise ValueError(f"{name}: class_weights has {len(values)} entries, but the model scores {classes} classes.")
    by_class = T.constant(np.array(values, terms.dtype))
    terms = T.specify_shape(terms, (*terms.type.shape[:-1], len(values)))
    own = targets.total(pair.y * by_class, -1)
    own.tag.class_weights = ClassWeights(values, ignore, pair.given_labels is not None, pair.is_single)
    weights = own if pair.weights is None else own * targets.spread(pair.weights, own.ndim)
    return replace(pair, weights=weights).result(targets.total(terms * by_class, -1) / T.switch(own > 0, own, 1))


def _checked(name: str, class_weights: Sequence[float]) -> tuple[float, ...]:
    if np.ndim(class_weights) != 1:
        raise TypeError(f"{name}: class_weights is a list with a number for each class, not {class_weights!r}.")
    values = tuple(real(one, f"{name}: each class weight", least=0) for one in np.asarray(class_weights).tolist())
    if not any(values):
        raise ValueError(f"{name}: every class weight is 0, so nothing would be learned.")
    return values
