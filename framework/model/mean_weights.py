"""Making a row's weight count against all other rows, and not only against those in its batch."""

from collections.abc import Mapping

import numpy as np
import pytensor
import pytensor.tensor as T
from pytensor.graph.replace import graph_replace

from framework.costs import ClassWeights
from framework.datasets import Dataset, MemoryStore
from framework.engine import Shared, Tensor, rows


class MeanWeights:
    """The mean of the training data's field "weights", over all entries and over those that "mask" leaves in.

    Likewise the mean of each cost's class weights, over the field "y".
    """

    def __init__(self) -> None:
        self._mean, self._masked_mean = (pytensor.shared(np.array(1.0), name="mean weight") for _ in range(2))
        self._measured: Dataset | None = None
        self._class_means: dict[ClassWeights, Shared] = {}
        self._labelled: Dataset | None = None

    def measure(self, data: Dataset) -> None:
        """Rows in memory are read each time, since `replace` may have changed them."""
        if data is not self._labelled or isinstance(data.store, MemoryStore):
            self._labelled = data if data.size is not None and "y" in data.fields else None
            self._measure_classes()
        if data.size is None or "weights" not in data.fields:
            self._measured = None
        elif data is not self._measured or isinstance(data.store, MemoryStore):
            weights = data["weights"].astype("float64")
            if (bad := np.argwhere(weights < 0)).size:
                raise ValueError(
                    f"The field 'weights' holds {weights[tuple(bad[0])]:g} in row {bad[0][0]} of the training data. "
                    "A weight below 0 would reward errors: mend it."
                )
            if not weights.any():
                raise ValueError(
                    "The field 'weights' is 0 in every row of the training data, so nothing would be learned."
                )
            weights[~np.isfinite(weights)] = 0  # the step that meets such a row names it
            self._mean.set_value(weights.mean())
            self._masked_mean.set_value(_masked_mean(weights, data["mask"]) if "mask" in data else weights.mean())
            self._measured = data

    def _measure_classes(self) -> None:
        if (data := self._labelled) is not None:
            for class_weights, mean in self._class_means.items():
                mean.set_value(class_weights.mean(*(data[name] for name in ("y", "mask") if name in data)))

    def _with_mean_class_weights(self, total_weight: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        means = {}
        for own in rows.value_ancestors([total_weight]) if self._labelled is not None else ():
            class_weights = getattr(own.tag, "class_weights", None)
            if class_weights and batch.get("y") in rows.value_ancestors([own]):
                if class_weights not in self._class_means:
                    self._class_means[class_weights] = pytensor.shared(np.array(1.0), name="mean class weight")
                    self._measure_classes()
                means[own] = T.ones_like(own) * self._class_means[class_weights].astype(own.dtype)
        return graph_replace(total_weight, means) if means else total_weight

    def expected(self, total_weight: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """A batch's total weight, if each of its rows had the mean weight. A stream has no known mean."""
        total_weight = self._with_mean_class_weights(total_weight, batch)
        presences = [x for x in rows.value_ancestors([total_weight]) if getattr(x.tag, "is_presence", False)]
        if presences:
            total_weight = graph_replace(total_weight, dict.fromkeys(presences, T.constant(np.True_)))
        sources = rows.value_ancestors([total_weight])
        if self._measured is None or batch.get("weights") not in sources:
            return total_weight
        weights = batch["weights"]
        mean = self._masked_mean if batch.get("mask") in sources else self._mean
        return graph_replace(total_weight, {weights: T.ones_like(weights)}) * mean.astype(total_weight.dtype)


def _masked_mean(weights: np.ndarray, mask: np.ndarray) -> float:
    axes = max(weights.ndim, mask.ndim)
    weights, mask = (x.reshape(x.shape + (1,) * (axes - x.ndim)) for x in (weights, mask))
    try:
        weights, mask = np.broadcast_arrays(weights, mask)
    except ValueError:  # so no cost multiplies the two
        return float(weights.mean())
    return float(np.average(weights, weights=mask)) if mask.any() else 1.0
