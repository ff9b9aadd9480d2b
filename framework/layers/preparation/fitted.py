"""Layers whose state is fitted to the training data once, before training, and saved with the weights."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
import pytensor.tensor as T
from numpy.lib.array_utils import normalize_axis_tuple
from pytensor.graph import Variable
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import positive, real
from framework.engine import Shared, Tensor
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe
from framework.layers.inputs import floating, require_shape, with_finite_padding, without_padding
from framework.layers.preparation.moments import Moments
from framework.layers.preparation.precision import is_constant, refuse_if_rounded_away

_BATCH_VALUES = 1 << 22
_MOST_ZCA_VALUES = 16384

# Arrays by field, and the numbers of their rows in the data.
Batches = Generator[tuple[dict[str, np.ndarray], np.ndarray], None, None]

# While a model is traced for fitting, each fitted layer adds (itself, its input, its mask) to this list.
applications: ContextVar[list[tuple["Fitted", Tensor, Tensor | None]] | None] = ContextVar("applications", default=None)


class Fitted(Layer):
    """The base of the layers that are fitted to data.

    The state `count`, the weight of the values that each statistic was taken over, is 0 until the layer is fitted.
    """

    _covariance = False

    def build(self, x: Tensor) -> None:
        """Make the state that fitting fills.

        Args:
            x: The first input, whose shape gives that of the state.
        """
        require_shape(self, x, x.ndim >= 1, "a row for each example")
        self.count = self.add_state((), 0.0)
        self._make_state(x.type.shape[1:])

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x` as floats, transformed by the fitted statistics. Running this graph before fitting is an error.

        Args:
            x: (batch, ...).
            mask: Has the leading axes of `x`, and is 0 for the steps that fitting leaves out.
        """
        if (seen := applications.get()) is not None:
            seen.append((self, x, mask))
        return self._transform(self._once_fitted(self._cleared(floating(x, self.dtype), mask)))

    @property
    def fitted(self) -> bool:
        """Whether the layer has been fitted, or loaded from a file in which it was."""
        return hasattr(self, "count") and bool(self.count.get_value())

    def fit(self, data: Any, field: str = "x") -> Self:
        """Fit the layer in one pass over data that is its input as it stands.

        Inside a model this is seldom needed: the Trainer and `model.prepare` fit each layer to whatever reaches it.

        Args:
            data: An array or a Dataset. The steps where a Dataset's field `mask` is 0 are left out, and each row
                counts as often as its field `weights` says.
            field: The field of a Dataset to fit to.

        Returns:
            The layer itself.
        """
        moments = self.start_fitting()
        with closing(_batches(data, field)) as batches:
            for batch, rows in batches:
                if not moments.count:
                    self(T.tensor(dtype=self.dtype, shape=(None, *batch[field].shape[1:])))
                self.add_fitting_batch(moments, batch[field], batch.get("mask"), rows, weights=batch.get("weights"))
        self.finish_fitting(moments)
        return self

    def start_fitting(self) -> Moments:
        """Empty moments for one pass over the data: the first of the three steps of `fit` and `model.prepare`."""
        return Moments(self._covariance)

    def add_fitting_batch(
        self,
        moments: Moments,
        x: np.ndarray,
        mask: np.ndarray | None,
        rows: np.ndarray,
        *,
        weights: np.ndarray | None = None,
    ) -> None:
        """Add one batch of the layer's input to the moments.

        Args:
            moments: What `start_fitting` gave.
            x: The batch. A value that is neither finite nor masked is an error.
            mask: 0 for the steps to leave out, or None.
            rows: Each row's number in the data, for errors.
            weights: How many times each row counts, or None. A row of weight 0 is left out.
        """
        counts = _row_counts(weights, x, rows)
        kept = np.broadcast_to(counts > 0, x.shape).copy()
        if mask is not None and mask.ndim <= x.ndim and mask.shape == x.shape[: mask.ndim]:
            kept &= mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)) != 0
        if (bad := kept & ~np.isfinite(x)).any():
            row = np.argwhere(bad)[0, 0]
            where = f"row {rows[row]}" if len(rows) == len(x) else f"the batch from row {rows[0]}"
            raise ValueError(f"{describe(self)} cannot be fitted: {where} holds {x[bad][0]}. Mend or drop that row.")
        samples, kept = self._samples(x), self._samples(kept)
        whole = kept.all(axis=1)
        if (kept.any(axis=1) & ~whole).any():
            raise ValueError(f"{describe(self)} keeps statistics for each step, so it cannot leave out masked steps.")
        # Each row gives as many samples as any other, and they stand together.
        counts = np.repeat(counts.ravel(), len(samples) // max(len(x), 1))
        moments.add(samples if whole.all() else samples[whole], counts[whole])

    def finish_fitting(self, moments: Moments) -> None:
        """Set the layer's state from the moments.

        Args:
            moments: What `start_fitting` gave, with every batch added.
        """
        if not moments.count:
            raise ValueError(
                f"{describe(self)} cannot be fitted: the data has no rows that are not masked or of weight 0."
            )
        if self.dtype == "float32":
            refuse_if_rounded_away(describe(self), moments, self._spread(moments))
        for variable, value in self._statistics(moments).items():
            variable.set_value(np.asarray(value, variable.dtype).reshape(variable.type.shape))
        self.count.set_value(np.array(moments.count, self.count.dtype))

    def _cleared(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return with_finite_padding(x, mask)

    def _once_fitted(self, x: Tensor) -> Tensor:
        return CheckAndRaise(RuntimeError, self._unfitted())(x, self.count > 0)

    def _unfitted(self) -> str:
        return f"{describe(self)} is not fitted. Train the model, load it, or call model.prepare(train)."

    def _spread(self, moments: Moments) -> np.ndarray:
        """The change of each feature that the layer makes into a change of about 1."""
        return np.sqrt(moments.variance)

    def _make_state(self, row: tuple[int | None, ...]) -> None:
        raise NotImplementedError

    def _samples(self, x: np.ndarray) -> np.ndarray:
        """`x` as a matrix with a column for each statistic."""
        raise NotImplementedError

    def _statistics(self, moments: Moments) -> dict[Shared, float | np.ndarray]:
        raise NotImplementedError

    def _transform(self, x: Tensor) -> Tensor:
        raise NotImplementedError


class _Rescaling(Fitted):
    """(x - offset) / scale."""

    def __init__(self, *, shared_axes: int | Sequence[int] | None = None) -> None:
        self.shared_axes = shared_axes

    def inverse(self, y: np.ndarray | Tensor) -> np.ndarray | Tensor:
        """Undo the layer, as for targets that were scaled for training: y · scale + offset.

        Args:
            y: An array or a symbolic tensor.

        Returns:
            An array or a tensor, as `y` is.
        """
        if isinstance(y, Variable) and hasattr(self, "count"):
            return self._once_fitted(y) * self.scale + self.offset
        if not self.fitted:
            raise RuntimeError(self._unfitted())
        return np.asarray(y) * self.scale.get_value() + self.offset.get_value()

    def _pooled(self, ndim: int) -> tuple[int, ...]:
        shared = range(1, ndim - 1) if self.shared_axes is None else self.shared_axes
        return tuple(sorted({0, *normalize_axis_tuple(shared, ndim, "shared_axes")}))

    def _make_state(self, row: tuple[int | None, ...]) -> None:
        pooled = self._pooled(len(row) + 1)
        first = next((axis for axis in range(len(row) + 1) if axis not in pooled), len(row) + 1)
        shape = [1 if axis in pooled else size for axis, size in enumerate(row, 1) if axis >= first]
        self.offset, self.scale = self.add_state(shape, 0.0), self.add_state(shape, 1.0)

    def _samples(self, x: np.ndarray) -> np.ndarray:
        pooled = self._pooled(x.ndim)
        return np.moveaxis(x, pooled, range(len(pooled))).reshape(math.prod(x.shape[axis] for axis in pooled), -1)

    def _unless_constant(self, moments: Moments, spread: np.ndarray) -> np.ndarray:
        """`spread`, but 1 for a constant feature, or as much more as keeps its rounding errors below 1."""
        return np.where(is_constant(moments, self.dtype), np.maximum(moments.high - moments.low, 1), spread)

    def _transform(self, x: Tensor) -> Tensor:
        return (x - self.offset) / self.scale


class Standardize(_Rescaling):
    """(x - mean) / standard deviation, of the training data. A feature that is constant is only centred.

    Args:
        shared_axes: The axes, beside the batch axis, that the statistics are taken over. By default these are all but
            the last, so each feature or channel has its own; with () each pixel has its own.

    >>> layer = Standardize().fit(np.array([[1.0, 10], [3, 30]]))
    >>> layer.offset.get_value(), layer.scale.get_value()
    (array([ 2., 20.], dtype=float32), array([ 1., 10.], dtype=float32))
    """

    def _statistics(self, moments: Moments) -> dict[Shared, float | np.ndarray]:
        return {self.offset: moments.mean, self.scale: self._unless_constant(moments, self._spread(moments))}


class MinMax(_Rescaling):
    """Map each feature's least and greatest training value to `low` and `high`, linearly and without clipping.

    Args:
        low: What the least value becomes. A feature that never varies goes here too.
        high: What the greatest value becomes.
        shared_axes: The axes, beside the batch axis, that the statistics are taken over. By default these are all but
            the last, so each feature or channel has its own; with () each pixel has its own.

    >>> MinMax(-1, 1).fit(np.array([[10.0], [30.0]])).inverse([[-1.0], [0.0], [1.0]]).tolist()
    [[10.0], [20.0], [30.0]]
    """

    def __init__(self, low: float = 0.0, high: float = 1.0, *, shared_axes: int | Sequence[int] | None = None) -> None:
        super().__init__(shared_axes=shared_axes)
        self.low, self.high = real(low, "MinMax: low"), real(high, "MinMax: high")
        if self.low >= self.high:
            raise ValueError(f"MinMax: low must be below high, but they are {low} and {high}.")

    def _spread(self, moments: Moments) -> np.ndarray:
        return np.subtract(moments.high, moments.low)

    def _statistics(self, moments: Moments) -> dict[Shared, float | np.ndarray]:
        scale = self._unless_constant(moments, self._spread(moments)) / (self.high - self.low)
        return {self.offset: moments.low - self.low * scale, self.scale: scale}


class ZCA(Fitted):
    """(x - mean) · U (Λ + eps)^(-1/2) Uᵀ over each whole row, where U Λ Uᵀ is the training data's covariance.

    Of all whitenings this stays closest to its input (Bell and Sejnowski, 1997).

    Args:
        eps: Keeps directions that hardly vary from being magnified. Images need much more than the default, such as 0.1
            after `NormalizeContrast`.

    >>> layer = ZCA().fit(np.array([[2.0, 4.0], [2.0, -4.0], [-2.0, 4.0], [-2.0, -4.0]]))
    >>> layer.whitening.get_value().diagonal().round(3).tolist()
    [0.5, 0.25]
    """

    _covariance = True

    def __init__(self, eps: float = 1e-5) -> None:
        self.eps = positive(eps, "ZCA: eps")

    def _make_state(self, row: tuple[int | None, ...]) -> None:
        size = math.prod(length or 0 for length in row)
        if size > _MOST_ZCA_VALUES:
            raise ValueError(
                f"{describe(self)} needs a matrix of {size} x {size} for rows of the shape {row}. It takes rows of up "
                f"to {_MOST_ZCA_VALUES} values: shrink them first, or use Standardize."
            )
        self.mean, self.whitening = self.add_state(row, 0.0), self.add_state((size, size), 0.0)

    def _samples(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), -1)

    def _cleared(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return without_padding(x, mask)  # whitening mixes all steps

    def _spread(self, moments: Moments) -> np.ndarray:
        return np.sqrt(moments.variance.diagonal() + self.eps)

    def _statistics(self, moments: Moments) -> dict[Shared, float | np.ndarray]:
        values, vectors = np.linalg.eigh(moments.variance)
        return {self.mean: moments.mean, self.whitening: vectors / np.sqrt(values.clip(0) + self.eps) @ vectors.T}

    def _transform(self, x: Tensor) -> Tensor:
        flat = (x - self.mean).reshape((x.shape[0], self.whitening.type.shape[0]))
        return (flat @ self.whitening).reshape((x.shape[0], *self.mean.type.shape))


def _row_counts(weights: np.ndarray | None, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How many times each row of `x` counts, in a shape that broadcasts with it.

    Weights for each step or output are those of the targets, and say nothing of how often an input comes.
    """
    shape = (len(x),) + (1,) * (x.ndim - 1)
    if weights is None or weights.shape not in [(len(x),), (len(x), 1)]:
        return np.ones(shape)
    counts = weights.astype("float64").ravel()
    if (is_bad := ~np.isfinite(counts) | (counts < 0)).any():
        row = rows[is_bad.argmax()]
        raise ValueError(f"The field 'weights' holds {counts[is_bad][0]} in row {row}. A weight is a number from 0 up.")
    return counts.reshape(shape)


def rows_per_batch(shapes: Sequence[Sequence[int | None]]) -> int:
    """How many rows of these shapes to read at once for fitting."""
    values = sum(math.prod(length or 1 for length in shape) for shape in shapes)
    return min(max(_BATCH_VALUES // values, 1), 4096)


def dataset_batches(data: Any, fields: Sequence[str], size: int) -> Batches:
    """Some fields of a Dataset in its own order. Layers do not import the datasets, so the type is not named."""
    if hasattr(data, "in_stored_order"):  # its windows are arranged in another
        for batch, numbers in data.in_stored_order(size):
            yield {name: batch[name] for name in fields if name in batch}, numbers
        return
    with closing(data.windows(size, seed=None)) as windows:
        for window in windows:
            for rows, numbers in zip(window.rows, window.source_rows, strict=True):
                yield {name: window.data[name][rows] for name in fields if name in window.data}, numbers


def _batches(data: Any, field: str) -> Batches:
    if hasattr(data, "windows"):
        if field not in data.fields:
            known = ", ".join(data.fields)
            raise ValueError(f"The dataset has no field {field!r} to fit to. Pass field= one of: {known}.")
        yield from dataset_batches(data, [field, "mask", "weights"], rows_per_batch([data.fields[field].shape]))
        return
    # An array on disk is read a batch at a time; a list or a pandas object is converted first.
    data = data if hasattr(data, "dtype") and not hasattr(data, "iloc") else np.asarray(data)
    step = rows_per_batch([data.shape[1:]])
    for start in range(0, len(data), step):
        x = np.asarray(data[start : start + step])
        yield {field: x}, start + np.arange(len(x))
