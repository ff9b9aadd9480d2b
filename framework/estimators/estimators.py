"""`NetClassifier` and `NetRegressor`: scikit-learn's interface, and the checks of what it is given."""

import copy
import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array, check_consistent_length, check_random_state, check_scalar, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from framework import Dataset, Model
from framework.datasets import is_frame, origins_of
from framework.errors import TableError
from framework.estimators.networks import Embedded, Features, FromOrigins, Members, TableModel
from framework.estimators.rows import Rows, merged
from framework.estimators.training import Settings, train_members, train_own
from framework.layers import RobustScale, Standardize

_LEAST_ROWS = 64  # Of an array to predict. XLA rounds a product of very few rows in another way.
_PREDICTED_VALUES = 1 << 22  # In a batch.

_ARGUMENTS = """Args:
    members: How many networks are trained side by side and averaged. Each holds out a fold of its own.
    hidden: The widths of each one's hidden layers.
    epochs: The most passes over the data. Each member keeps the one in which it did best on its fold.
    batch_size: By default from 64 to 256, by the number of rows.
    learning_rate: The highest rate of AdamW. By default 0.015, or 0.003 with `model`.
    weight_decay: AdamW's.
    categorical: The names of a frame's columns that are categories although they hold numbers, such as postcodes.
    max_categories: A column with more categories keeps only its commonest, and the rest count as one.
    model: A `Model` to train a copy of, in place of the members. It gets a matrix of scaled features, and gives a
        logit for each class or a value for each standardised target.
    random_state: A whole number makes a fit repeat exactly."""


def _with_arguments(kind: type) -> Any:
    kind.__doc__ = inspect.cleandoc(kind.__doc__ or "").replace("Args: ...", _ARGUMENTS)
    return kind


class _Net(BaseEstimator):
    model_: TableModel | FromOrigins

    def __init__(
        self,
        *,
        members: int = 8,
        hidden: Sequence[int] = (64, 64),
        epochs: int = 48,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.1,
        categorical: Sequence[str] | None = None,
        max_categories: int = 100,
        model: Model | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.members = members
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.categorical = categorical
        self.max_categories = max_categories
        self.model = model
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train a new model, which is then `model_`.

        Args:
            X: A frame of pandas, Polars or Arrow, as it is; or an array or a sparse matrix of numbers. NaN is a gap.
            y: A label for each row, or for a regressor one target or a row of them.
            sample_weight: How many times each row counts.

        Returns:
            The estimator itself.
        """
        self._check_params()
        if hasattr(self, "model_"):  # After an error, the old model would not fit the new columns and classes.
            del self.model_
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        targets = self._targets(y)
        weights = _checked_weights(sample_weight, len(targets))
        x, schema = self._training_inputs(X, weights)

        dtype = self._dtype()
        input_origins = origins_of(x[weights > 0]) if dtype == "float32" else np.zeros(x.shape[1])
        target_origins = origins_of(targets[weights > 0])
        x = _less(x, input_origins).astype(dtype, copy=False)
        trained = self._trained(merged(x, _less(targets, target_origins), weights), schema)
        model: TableModel | FromOrigins = trained
        if input_origins.any() or target_origins.any():
            model = FromOrigins(trained, input_origins, target_origins).build(np.zeros((1, x.shape[1])))
        model.schema = self._described(schema)
        self.model_ = model
        return self

    def _trained(self, rows: Rows, schema: dict[str, Any] | None) -> TableModel:
        settings = self._settings(len(rows.y))
        model = self._new_model(Features(rows.x, rows.weights, schema), rows.y.shape[1], settings.seed)
        if not is_classifier(self):
            model.targets = Standardize()
            model.targets.fit(Dataset({"x": rows.y.astype(model.targets.dtype), "weights": rows.weights}))
            rows = rows._replace(y=(rows.y - model.targets.offset.get_value()) / model.targets.scale.get_value())
        model.prepare(Dataset({"x": rows.x, "weights": rows.weights}))
        (train_members if self.model is None else train_own)(model, rows, settings)
        return model

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as an ONNX file, with all of its preparation.

        Its inputs are the columns of the frame that was fitted, or else the matrix "x". A classifier's outputs are
        "label" and "probabilities", and a regressor's is "output", with a column for each target.

        Args:
            path: The file.
        """
        check_is_fitted(self, "model_")
        self.model_.export_onnx(path, raw_columns=self._has_columns(), labels=is_classifier(self))

    def _targets(self, y: Any) -> np.ndarray:
        """`y` as a matrix with a column for each class or target."""
        raise NotImplementedError

    def _described(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        return schema

    def _check_params(self) -> None:
        if isinstance(self.hidden, str) or np.ndim(self.hidden) != 1:
            raise TypeError(f"hidden is a list of widths, such as (64, 64), not {self.hidden!r}.")
        counts = {"members": self.members, "epochs": self.epochs, "max_categories": self.max_categories}
        counts |= {f"hidden[{depth}]": width for depth, width in enumerate(self.hidden)}
        counts |= {} if self.batch_size is None else {"batch_size": self.batch_size}
        for name, value in counts.items():
            check_scalar(value, name, Integral, min_val=1)
        check_scalar(self.weight_decay, "weight_decay", Real, min_val=0)
        if self.learning_rate is not None:
            check_scalar(self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither")
        if not isinstance(self.model, Model | None):
            raise TypeError(f"model is a Model, such as Sequential([...]), not {self.model!r}.")
        if self.model is not None and type(self.model).costs is not Model.costs:
            raise ValueError("An estimator has its own cost, and would not use that of model=. Train it by a Trainer.")

    def _new_model(self, features: Features, outputs: int, seed: int) -> TableModel:
        if self.model is not None:
            return TableModel(features, RobustScale(), copy.deepcopy(self.model), outputs, seed)
        embedded = Embedded(features)
        members = Members(embedded.sources, tuple(self.hidden), outputs, self.members)
        return TableModel(features, embedded, members, outputs, seed)

    def _settings(self, rows: int) -> Settings:
        batch_size = self.batch_size or (64 if rows < 8192 else 128 if rows < 32768 else 256)
        rate = self.learning_rate or (0.015 if self.model is None else 0.003)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return Settings(self.epochs, batch_size, rate, self.weight_decay, seed)

    def _dtype(self) -> str:
        return "float32" if self.model is None else self.model.dtype

    def _training_inputs(self, X: Any, weights: np.ndarray) -> tuple[Any, dict[str, Any] | None]:
        """A matrix of numbers, and the schema if it was made of a frame."""
        if not is_frame(X):
            if self.categorical is not None:
                raise ValueError("categorical= names the columns of a frame, but X is no frame. Make it one.")
            x = self._matrix(X, reset=True)
            check_consistent_length(x, weights)
            return x, None
        validate_data(self, X, skip_check_array=True)
        check_consistent_length(X, weights)
        with _advising("categorical"):
            data = Dataset.from_frame(
                X,
                weights=weights,
                missing="flag",
                categorical=() if self.categorical is None else self.categorical,
                max_categories=self.max_categories,
                dtype="float32" if self._dtype() == "float32" else "float64",
            )
        return data["x"], data.schema

    def _matrix(self, X: Any, *, reset: bool) -> Any:
        dtypes = ["float64", "float32"]  # Any other becomes the first.
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtypes, ensure_all_finite="allow-nan")

    def _has_columns(self) -> bool:
        return "columns" in (self.model_.schema or {})

    def _predicted(self, X: Any, method: str) -> np.ndarray:
        check_is_fitted(self, "model_")
        predict = getattr(self.model_, method)
        batch_size = max(_PREDICTED_VALUES // max(self.n_features_in_, 512), _LEAST_ROWS)
        if self._has_columns():
            return predict(X if is_frame(X) else self._by_position(X), batch_size=batch_size).astype("float64")
        x = self._matrix(X, reset=False)
        padded = x if x.shape[0] >= _LEAST_ROWS else x[np.resize(np.arange(x.shape[0]), _LEAST_ROWS)]
        return predict(padded, batch_size=batch_size)[: x.shape[0]].astype("float64")

    def _by_position(self, X: Any) -> Dataset:
        """An array as a table with the training frame's names. scikit-learn warns of that."""
        cells = X.toarray() if sparse.issparse(X) else np.array(X, object)
        cells = validate_data(self, cells, reset=False, dtype=None, ensure_all_finite=False)
        names: Any = getattr(self, "feature_names_in_", self.model_.schema["columns"])  # type: ignore[index]
        with _advising():
            return Dataset.from_frame(dict(zip(names, cells.T, strict=True)), like=self.model_, unknown="ignore")


@_with_arguments
class NetClassifier(ClassifierMixin, _Net):
    """A classifier for tables: an ensemble of small networks, which needs no preparation of the columns.

    Args: ...

    >>> import pandas as pd
    >>> fruit = pd.DataFrame({"colour": ["red", "green"] * 10, "grams": [180.0, None] * 10})
    >>> NetClassifier(random_state=0).fit(fruit, ["apple", "lime"] * 10).predict(fruit[:2]).tolist()
    ['apple', 'lime']
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities, with a column for each of `classes_`.

        Args:
            X: As for `fit`. A frame's columns are matched by name, and others are passed over.
        """
        probabilities = self._predicted(X, "predict_proba")
        return probabilities / probabilities.sum(axis=1, keepdims=True)  # They added up to 1 only in float32.

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row.

        Args:
            X: As for `predict_proba`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _targets(self, y: Any) -> np.ndarray:
        y = column_or_1d(y, warn=True)
        if gaps := [row for row, label in enumerate(y.astype(str)) if _is_gap(y[row], label)]:
            raise ValueError(f"y has no label in row {gaps[0]}, but a gap such as None or NaN. Leave out such rows.")
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_.tolist()[0]!r}. A classifier needs two or more.")
        return codes[:, None] == np.arange(len(self.classes_))

    def _described(self, schema: dict[str, Any] | None) -> dict[str, Any]:
        names = self.classes_ if self.classes_.dtype.kind in "biuf" else self.classes_.astype(str)
        return (schema or {}) | {"classes": names.tolist()}


@_with_arguments
class NetRegressor(RegressorMixin, _Net):
    """A regressor for tables, of one target or several: an ensemble of small networks that needs no preparation.

    Args: ...

    >>> x = np.linspace(0, 1, 200)[:, None]
    >>> NetRegressor(random_state=0).fit(x, 8 * x[:, 0] ** 2).predict([[0.5]]).round().tolist()
    [2.0]
    """

    def predict(self, X: Any) -> np.ndarray:
        """The targets, in the shape that `fit` was given them in.

        Args:
            X: As for `fit`. A frame's columns are matched by name, and others are passed over.
        """
        return self._predicted(X, "predict").reshape(-1, *self._target_shape)

    def _targets(self, y: Any) -> np.ndarray:
        y = check_array(y, ensure_2d=False, dtype="float64", input_name="y")
        self._target_shape = y.shape[1:]
        return y.reshape(len(y), -1)


@contextmanager
def _advising(*options: str) -> Iterator[None]:
    """Of a reader's options, an error is to advise only those that an estimator has."""
    try:
        yield
    except TableError as error:
        raise error.advising(options) from None


def _less(matrix: Any, origins: np.ndarray) -> Any:
    """The matrix with each column counted from its origin. A sparse one stays sparse."""
    if not origins.any():
        return matrix
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix - sparse.csr_array(np.ones((matrix.shape[0], 1))) @ sparse.csr_array([origins]))
    return matrix - origins


def _is_gap(label: Any, text: str) -> bool:
    """None, NaN, and pandas' NA and NaT, but not text that is spelt like them."""
    return not isinstance(label, str) and text in ("None", "nan", "<NA>", "NaT")


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    given = 1.0 if sample_weight is None else sample_weight
    weights = np.full(rows, given) if isinstance(given, Real) else given
    weights = check_array(weights, ensure_2d=False, dtype="float64", input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight needs one number for each of {rows} rows, but has the shape {weights.shape}.")
    if (weights < 0).any():
        raise ValueError(f"sample_weight is negative in row {(weights < 0).argmax()}. Weights are 0 or more.")
    if not weights.any():
        raise ValueError("Every sample_weight is zero, so there is nothing to learn from.")
    # Folds are dealt a unit of weight at a time, so shares that add up to 1 have to become counts.
    return weights / min(weights[weights > 0].mean(), 1)
