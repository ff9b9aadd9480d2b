"""Metrics: functions of `(y, y_pred)`, like the costs, and figures that need a whole epoch.

They take the logits and labels that `cross_entropy` takes. A single logit predicts class 1 when it is above 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

import numpy as np
import pytensor.tensor as T

from framework._support.arguments import count
from framework.costs import (
    Aligned,
    Values,
    aligned_binary,
    aligned_classes,
    aligned_entries,
    built_in,
    checked_outputs,
    is_single,
    is_squashed,
    spread,
    total,
    weights_ignoring,
)
from framework.engine import Tensor, check_indices

__all__ = [
    "EpochMetric",
    "accuracy",
    "auc",
    "average_precision",
    "binary_accuracy",
    "error_rate",
    "f1",
    "precision",
    "r2",
    "recall",
    "top_k_accuracy",
]


@built_in(higher_is_better=True)
def accuracy(
    y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None, *, ignore: int | None = None
) -> Values:
    """1 where the best-scored class is the true one, else 0. Of equal scores, the first wins.

    Args:
        y: Integer labels, one-hot rows or probabilities.
        y_pred: Scores, with the classes on the last axis, or a single logit.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        ignore: An integer label whose rows or steps count for nothing.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> accuracy([0, 1], [[2.0, 0.0], [2.0, 0.0]]).eval(mode="FAST_COMPILE").tolist()
    [1.0, 0.0]
    """
    weights = weights_ignoring("accuracy", ignore, y, y_pred, weights)
    pair = aligned_classes("accuracy", y, y_pred, mask, weights, ranking_only=True)
    return pair.result(_hits(pair))


@built_in(higher_is_better=False)
def error_rate(
    y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None, *, ignore: int | None = None
) -> Values:
    """0 where the best-scored class is the true one, else 1: the complement of `accuracy`.

    Args:
        y: Integer labels, one-hot rows or probabilities.
        y_pred: Scores, with the classes on the last axis, or a single logit.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        ignore: An integer label whose rows or steps count for nothing.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> error_rate([0, 1], [[2.0, 0.0], [2.0, 0.0]]).eval(mode="FAST_COMPILE").tolist()
    [0.0, 1.0]
    """
    weights = weights_ignoring("error_rate", ignore, y, y_pred, weights)
    pair = aligned_classes("error_rate", y, y_pred, mask, weights, ranking_only=True)
    return pair.result(1 - _hits(pair))


@built_in(higher_is_better=True)
def binary_accuracy(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """The share of independent yes-or-no outputs that are right: the partner of `binary_cross_entropy`.

    Args:
        y: Targets from 0 to 1, in the shape of `y_pred`. One above 0.5 means yes.
        y_pred: A logit for each output. One above 0 means yes.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> binary_accuracy([[1, 0]], [[2.0, 2.0]]).eval(mode="FAST_COMPILE").tolist()
    [0.5]
    """
    pair = aligned_binary("binary_accuracy", y, y_pred, mask, weights)
    return pair.result(T.cast(T.eq(pair.y_pred > 0, pair.y > 0.5), pair.y_pred.dtype))


def top_k_accuracy(k: int) -> Callable[..., Values]:
    """Make a metric that is 1 where the true class is among the `k` best-scored, else 0.

    Args:
        k: How many of the best-scored classes count.

    Returns:
        A function with the arguments of `accuracy`. Its name in the history is like "top_5_accuracy".

    >>> top_k_accuracy(2)([1, 2], [[3.0, 2.0, 1.0], [3.0, 2.0, 1.0]]).eval(mode="FAST_COMPILE").tolist()
    [1.0, 0.0]
    """
    return _TopK(count(k, "top_k_accuracy: k"))


class _TopK:
    higher_is_better = True

    def __init__(self, k: int) -> None:
        self.k, self.__name__ = k, f"top_{k}_accuracy"

    def __call__(self, y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
        pair = aligned_classes(self.__name__, y, y_pred, mask, weights, ranking_only=True)
        scores, places = pair.y_pred, T.arange(pair.y_pred.shape[-1])
        label = pair.labels()[..., None]
        own = total(T.switch(T.eq(places, label), scores, 0), -1)[..., None]
        # Ties rank as in argmax, and a NaN counts against: neither may make a broken model look perfect.
        behind = (scores < own) | (T.eq(scores, own) & (places >= label))
        ahead = T.sum(~behind, axis=-1)
        return pair.result(T.cast((ahead < self.k) & ~T.isnan(own[..., 0]), scores.dtype))


class EpochMetric(ABC):
    """A figure that is no mean over examples: each batch gives sums, and a formula turns their totals into a number.

    Its name in the history is its `__name__`, which is the class's name in lower case unless you set it. If
    the class sets `gathers = True`, the batches' values are joined along their first axis instead of added, so that
    `finish` sees every row. Set `higher_is_better` to True or False, so that a callback can watch it.

    >>> class RMSE(EpochMetric):
    ...     def sums(self, y, y_pred):
    ...         return {"squares": T.square(y_pred - y).sum(), "count": y.size}
    ...
    ...     def finish(self, sums):
    ...         return float(np.sqrt(sums["squares"] / sums["count"]))
    >>> RMSE().__name__, RMSE().finish({"squares": 18.0, "count": 2})
    ('rmse', 3.0)
    """

    __name__: str
    gathers = False
    higher_is_better: bool | None = None

    def __getattr__(self, name: str) -> str:
        if name == "__name__":
            return type(self).__name__.lower()
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @abstractmethod
    def sums(self, y: Tensor, y_pred: Tensor) -> dict[str, Tensor]:
        """The symbolic sums over one batch. An override may name further arguments, which the dataset's fields fill.

        Args:
            y: The batch's targets.
            y_pred: The model's outputs for the batch.

        Returns:
            The sums by name. Unless the metric `gathers`, their shapes must not depend on the size of the batch.
        """

    @abstractmethod
    def finish(self, sums: Mapping[str, np.ndarray]) -> float:
        """The figure for the whole epoch, as a number.

        Args:
            sums: What the method `sums` gave, added up over all batches.
        """


class _ClassScore(EpochMetric):
    """hits / (a blend of the predicted and the true count), which is precision, recall or F1."""

    higher_is_better = True

    def __init__(self, name: str, predicted_share: float, label: int | None = None) -> None:
        self.__name__, self._predicted_share, self._label = name, predicted_share, label

    def for_class(self, label: int) -> EpochMetric:
        """The same figure for one class alone, as a metric that is named like "f1_3".

        Args:
            label: The class, counted from 0.
        """
        label = count(label, f"{self.__name__}.for_class: label", least=0)
        return _ClassScore(f"{self.__name__}_{label}", self._predicted_share, label)

    def sums(
        self, y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        """One batch's counts for each class, under the names "hits", "true" and "predicted".

        Args:
            y: Integer labels, one-hot rows or probabilities.
            y_pred: Scores, with the classes on the last axis, or a single logit.
            mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
            weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        """
        pair = aligned_classes(self.__name__, y, y_pred, mask, weights, ranking_only=True)
        scored = T.arange(pair.y_pred.shape[-1])
        label = 1 if self._label is None and is_single(T.as_tensor_variable(y_pred)) else self._label
        if label is not None:
            size = pair.y_pred.type.shape[-1]
            if size is not None and label >= size:
                raise ValueError(f"{self.__name__}: there is no class {label}, as the model scores {size} classes.")
            scored = check_indices(T.constant([label]), pair.y_pred.shape[-1], f"{self.__name__}: the class")
        true, predicted = (T.eq(x[..., None], scored) for x in (pair.labels(), T.argmax(pair.y_pred, axis=-1)))
        sums = {}
        for name, found in {"hits": true & predicted, "true": true, "predicted": predicted}.items():
            counts = T.cast(found, pair.y_pred.dtype)
            counts = counts if pair.weights is None else counts * spread(pair.weights, counts.ndim)
            sums[name] = total(counts, tuple(range(counts.ndim - 1)))
        return sums

    def finish(self, sums: Mapping[str, np.ndarray]) -> float:
        hits, true, predicted = (np.asarray(sums[name], np.float64) for name in ("hits", "true", "predicted"))
        chances = self._predicted_share * predicted + (1 - self._predicted_share) * true
        scores = np.divide(hits, chances, out=np.zeros_like(hits), where=chances > 0)
        seen = true + predicted > 0
        return float(scores[seen].mean()) if seen.any() else 0.0

    def __repr__(self) -> str:
        return self.__name__


precision = _ClassScore("precision", 1.0)
"""The share of a class's predictions that are right, over a whole epoch.

It is class 1's figure for a single logit, and else the plain mean over the classes that occur.

>>> precision.finish({"hits": [3], "true": [12], "predicted": [4]})
0.75
"""

recall = _ClassScore("recall", 0.0)
"""The share of a class's examples that are found, over a whole epoch.

It is class 1's figure for a single logit, and else the plain mean over the classes that occur.

>>> recall.finish({"hits": [3], "true": [12], "predicted": [4]})
0.25
"""

f1 = _ClassScore("f1", 0.5)
"""The harmonic mean of precision and recall, over a whole epoch.

It is class 1's figure for a single logit, and else the plain mean over the classes that occur.

>>> f1.finish({"hits": [3], "true": [12], "predicted": [4]})
0.375
"""


def _as_rows(pair: Aligned, columns: bool) -> dict[str, Tensor]:
    """A row for each example or step, with its weight. Without `columns`, each entry is a row of its own."""
    y, y_pred = (x if columns else x[..., None] for x in (pair.y, pair.y_pred))
    weights = T.ones((), y_pred.dtype) if pair.weights is None else pair.weights
    rows = {"y": y.astype(y_pred.dtype), "y_pred": y_pred, "weights": spread(weights, y_pred.ndim)}
    return {name: T.broadcast_to(x, y_pred.shape).reshape((-1, y_pred.shape[-1])) for name, x in rows.items()}


def _has_columns(pair: Aligned) -> bool:
    """Whether the last axis counts outputs, and not examples or the steps that a mask is over."""
    return bool(pair.y_pred.ndim > (1 if pair.weights is None else pair.weights.ndim))


class _Gathering(EpochMetric):
    """The mean of a score over the columns of the outputs. A column that has no score is left out."""

    gathers = True
    higher_is_better = True

    def __init__(self, name: str, score: Callable[[np.ndarray, np.ndarray, np.ndarray], float | None]) -> None:
        self.__name__, self._score = name, score

    def sums(
        self, y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        """One batch's rows, as matrices under the names "y", "y_pred" and "weights".

        Args:
            y: The targets.
            y_pred: The model's outputs.
            mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
            weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        """
        pair = aligned_entries(self.__name__, y, y_pred, mask, weights)
        is_over_steps = mask is not None and not _has_columns(pair)
        return _as_rows(pair, pair.y_pred.ndim > 1 and not is_over_steps)

    def finish(self, sums: Mapping[str, np.ndarray]) -> float:
        y, y_pred, weights = (np.asarray(sums[name], np.float64).T for name in ("y", "y_pred", "weights"))
        if np.isnan(y_pred).any() or np.isnan(y).any():
            return float("nan")
        if (weights < 0).any():
            raise ValueError(f"{self.__name__} has a weight below 0. Mend the weights or the mask.")
        columns = [(a[c > 0], b[c > 0], c[c > 0]) for a, b, c in zip(y, y_pred, weights, strict=True) if c.any()]
        scores = [score for column in columns if (score := self._score(*column)) is not None]
        return float(np.mean(scores)) if scores else float("nan")

    def __repr__(self) -> str:
        return self.__name__


class _Ranking(_Gathering):
    """A score of how each class's rows are ranked against the rest."""

    def sums(
        self, y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
    ) -> dict[str, Tensor]:
        y, y_pred = T.as_tensor_variable(y), checked_outputs(self.__name__, y_pred)
        if is_single(y_pred) or (y.ndim == y_pred.ndim and y.type.shape[-1] != 1):
            rows = super().sums(y, y_pred, mask, weights)
            rows["y"] = check_indices(rows["y"], 2, f"{self.__name__}: the label")
        else:
            rows = _as_rows(aligned_classes(self.__name__, y, y_pred, mask, weights, ranking_only=True), True)
        return rows if is_squashed(y_pred) else {"logits": rows.pop("y_pred"), **rows}

    def finish(self, sums: Mapping[str, np.ndarray]) -> float:
        y, weights = np.asarray(sums["y"]), np.asarray(sums["weights"])
        scores = np.asarray(sums["logits"] if "logits" in sums else sums["y_pred"], np.float64)
        is_one_of_several = y.shape[1] > 1 and (y[weights.any(axis=1)].sum(axis=1) == 1).all()
        if is_one_of_several and "logits" in sums:
            scores = _log_odds(scores)
        if is_one_of_several and y.shape[1] == 2:  # the question is whether a row is of class 1
            y, scores, weights = y[:, 1:], scores[:, 1:], weights[:, 1:]
        return super().finish({"y": y, "y_pred": scores, "weights": weights})


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Scores in the order of each class's probability, which itself would round to 1 and so make ties."""
    logits = logits - logits.max(axis=1, keepdims=True)
    ordered = np.sort(logits, axis=1)  # so that rounding does not depend on the classes' order, and ties stay ties
    with np.errstate(divide="ignore"):
        others = np.log(np.exp(ordered).sum(axis=1, keepdims=True) - np.exp(logits))
    is_sole_top = logits > ordered[:, -2:-1]
    return logits - np.where(is_sole_top, np.logaddexp.reduce(ordered[:, :-1], axis=1, keepdims=True), others)


def _by_threshold(y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weight of the positive rows and of the negative ones at each distinct score, from the highest down."""
    _, place = np.unique(-scores, return_inverse=True)
    return np.bincount(place, weights * y), np.bincount(place, weights * (1 - y))


def _area_under_roc(y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float | None:
    positive, negative = _by_threshold(y, scores, weights)
    pairs = positive.sum() * negative.sum()
    return float((np.cumsum(positive) - positive / 2) @ negative / pairs) if pairs else None


def _average_precision(y: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float | None:
    positive, negative = _by_threshold(y, scores, weights)
    precisions = np.cumsum(positive) / np.cumsum(positive + negative)
    return float(precisions @ positive / positive.sum()) if positive.any() else None


def _explained(y: np.ndarray, y_pred: np.ndarray, weights: np.ndarray) -> float:
    error = weights @ np.square(y - y_pred)
    if y.min() == y.max():
        return float(error == 0)
    return float(1 - error / (weights @ np.square(y - np.average(y, weights=weights))))


auc = _Ranking("auc", _area_under_roc)
"""The area under the ROC curve over a whole epoch, with ties counted as halves.

With two classes it is class 1's figure. With more, or with several yes-or-no outputs, it is the plain mean of each
one's figure against the rest, over those that occur. It is NaN if all rows have the same label.

>>> auc.finish({"y": [[0], [1], [1]], "y_pred": [[0.2], [0.2], [0.9]], "weights": [[1], [1], [1]]})
0.75
"""

average_precision = _Ranking("average_precision", _average_precision)
"""The mean, over the positive rows of a whole epoch, of the precision at each one's score. Classes count as in `auc`.

>>> average_precision.finish({"y": [[0], [1]], "y_pred": [[0.9], [0.2]], "weights": [[1], [1]]})
0.5
"""

r2 = _Gathering("r2", _explained)
"""R², 1 - the squared error over the targets' variance, over a whole epoch. Of several outputs, the plain mean.

>>> r2.finish({"y": [[0], [2]], "y_pred": [[0], [1]], "weights": [[1], [1]]})
0.5
"""


def _hits(pair: Aligned) -> Tensor:
    best = T.argmax(pair.y_pred, axis=-1)
    return T.cast(T.eq(best, pair.labels()), pair.y_pred.dtype)
