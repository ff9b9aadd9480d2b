"""Metrics: functions of `(y, y_pred)`, like the costs, and figures that need a whole epoch.

They take the logits and labels that `cross_entropy` takes. A single logit predicts class 1 when it is above 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.costs import targets
from framework.costs.targets import Aligned, Values
from framework.engine.ops.checks import check_indices
from framework.engine.types import Tensor

__all__ = ["EpochMetric", "accuracy", "binary_accuracy", "error_rate", "f1", "precision", "recall", "top_k_accuracy"]


def accuracy(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """1 where the best-scored class is the true one, else 0. Of equal scores, the first wins."""
    pair = targets.classes("accuracy", y, y_pred, mask, weights, ranking_only=True)
    return pair.result(_hits(pair))


def error_rate(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """1 - accuracy."""
    pair = targets.classes("error_rate", y, y_pred, mask, weights, ranking_only=True)
    return pair.result(1 - _hits(pair))


def binary_accuracy(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """The share of independent yes-or-no outputs that are right: the partner of `binary_cross_entropy`."""
    pair = targets.binary("binary_accuracy", y, y_pred, mask, weights)
    return pair.result(T.cast(T.eq(pair.y_pred > 0, pair.y > 0.5), pair.y_pred.dtype))


def top_k_accuracy(k: int) -> Callable[..., Values]:
    """A metric, named like "top_5_accuracy": 1 where the true class is among the `k` best-scored."""
    return _TopK(count(k, "top_k_accuracy: k"))


class _TopK:
    def __init__(self, k: int) -> None:
        self.k, self.__name__ = k, f"top_{k}_accuracy"

    def __call__(self, y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
        pair = targets.classes(self.__name__, y, y_pred, mask, weights, ranking_only=True)
        scores, places = pair.y_pred, T.arange(pair.y_pred.shape[-1])
        label = pair.labels()[..., None]
        own = targets.total(T.switch(T.eq(places, label), scores, 0), -1)[..., None]
        # Ties rank as in argmax, and a NaN counts against: neither may make a broken model look perfect.
        behind = (scores < own) | (T.eq(scores, own) & (places >= label))
        ahead = T.sum(~behind, axis=-1)
        return pair.result(T.cast((ahead < self.k) & ~T.isnan(own[..., 0]), scores.dtype))


class EpochMetric(ABC):
    """A figure that is no mean over examples: each batch gives sums, and a formula turns their totals into a number.

    Its name in the history is its `__name__`, which is the class's name in lower case unless you set it.
    """

    __name__: str

    def __getattr__(self, name: str) -> str:
        if name == "__name__":
            return type(self).__name__.lower()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @abstractmethod
    def sums(self, y: Tensor, y_pred: Tensor) -> dict[str, Tensor]:
        """Named sums over one batch, of a fixed shape. Further arguments are filled from the dataset, by name."""

    @abstractmethod
    def finish(self, sums: Mapping[str, np.ndarray]) -> float:
        """The figure, from the sums added up over all batches."""


class _ClassScore(EpochMetric):
    """hits / (a blend of the predicted and the true count), which is precision, recall or F1."""

    def __init__(self, name: str, predicted_share: float, label: int | None = None) -> None:
        self.__name__, self._predicted_share, self._label = name, predicted_share, label

    def for_class(self, label: int) -> EpochMetric:
        """The same figure for one class alone, named like "f1_3"."""
        label = count(label, f"{self.__name__}.for_class: label", least=0)
        return _ClassScore(f"{self.__name__}_{label}", self._predicted_share, label)

    def sums(
        self, y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        pair = targets.classes(self.__name__, y, y_pred, mask, weights, ranking_only=True)
        scored = T.arange(pair.y_pred.shape[-1])
        label = 1 if self._label is None and targets.is_single(T.as_tensor_variable(y_pred)) else self._label
        if label is not None:
            size = pair.y_pred.type.shape[-1]
            if size is not None and label >= size:
                raise ValueError(f"{self.__name__}: there is no class {label}, as the model scores {size} classes.")
            scored = check_indices(T.constant([label]), pair.y_pred.shape[-1], f"{self.__name__}: the class")
        true, predicted = (T.eq(x[..., None], scored) for x in (pair.labels(), T.argmax(pair.y_pred, axis=-1)))
        sums = {}
        for name, found in {"hits": true & predicted, "true": true, "predicted": predicted}.items():
            counts = T.cast(found, pair.y_pred.dtype)
            counts = counts if pair.weights is None else counts * targets.spread(pair.weights, counts.ndim)
            sums[name] = targets.total(counts, tuple(range(counts.ndim - 1)))
        return sums

    def finish(self, sums: Mapping[str, np.ndarray]) -> float:
        hits, true, predicted = (np.asarray(sums[name], np.float64) for name in ("hits", "true", "predicted"))
        chances = self._predicted_share * predicted + (1 - self._predicted_share) * true
        scores = np.divide(hits, chances, out=np.zeros_like(hits), where=chances > 0)
        seen = true + predicted > 0
        return float(scores[seen].mean()) if seen.any() else 0.0

    def __repr__(self) -> str:
        return self.__name__


# Each is for class 1 if the model has a single logit, and else the plain mean over the classes that occur.
precision = _ClassScore("precision", 1.0)
recall = _ClassScore("recall", 0.0)
f1 = _ClassScore("f1", 0.5)


def _hits(pair: Aligned) -> Tensor:
    best = T.argmax(pair.y_pred, axis=-1)
    return T.cast(T.eq(best, pair.labels()), pair.y_pred.dtype)
