"""`NetClassifier` and `NetRegressor`: scikit-learn's interface, and the checks of what it is given."""

import copy
import inspect
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils import check_array, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from framework import Dataset, Model, save
from framework._support.keywords import explain_keywords
from framework.datasets import is_frame, origins_of
from framework.estimators.calibration import calibrate
from framework.estimators.frames import Table, read_frame, read_like
from framework.estimators.networks import Features, FromOrigins, Members, TableModel, default_model
from framework.estimators.rows import Rows, merged
from framework.estimators.targets import check_like_y, checked_labels, checked_weights, class_weights, names_of, one_hot
from framework.estimators.teams import split_rows
from framework.estimators.training import Settings, train_members, train_own
from framework.layers import RobustScale, Standardize
from framework.model import storable

_LEAST_ROWS = 64  # Of an array to predict. XLA rounds a product of very few rows in another way.
_MOST_ROWS = 1024  # In a batch.
_PREDICTED_VALUES = 1 << 22  # In a batch.
_LONG_FIT = 2_000_000  # Rows in all epochs.
_EPSILON = 1e-15

_ARGUMENTS = """Args:
    members: How many networks are trained side by side. Every four are a team with settings of its own, of which each
        holds out a fold. The teams count by how well they do on those.
    hidden: The widths of each one's hidden layers.
    epochs: The most passes over the data, by default 16, or 48 with `model`. Each member keeps its best. A table
        of under eight batches is repeated in each pass.
    batch_size: By default from 256 to 1,024, by the number of rows, or a quarter of that with `model`.
    learning_rate: The highest rate, which is reached after a warm-up and then falls as a cosine. By default each
        team has its own for Muon, and `model` has 0.003 for AdamW.
    weight_decay: By default each team has its own, and `model` has 0.1.
    categorical: The names of a frame's columns that are categories although they hold numbers, such as postcodes.
    text: The names of a frame's columns of free text. Columns of sentences are found without it.
    max_categories: A column with more categories keeps only its commonest, and the rest count as one.
    model: A `Model` to train a copy of, in place of the members. It gets a matrix of scaled features, and gives a
        logit for each class or a value for each standardised target.
    max_seconds: A limit on the time of `fit`, to which the training is shortened. Reading and compiling count, but
        are not cut short, and 100 steps are always taken. Such a fit does not repeat exactly.
    progress: Whether to show a progress bar. By default, fits of two million rows in all their epochs do.
    random_state: A whole number makes a fit repeat exactly on the same machine, whatever the order of the rows."""


def _with_arguments(kind: type) -> Any:
    kind.__doc__ = inspect.cleandoc(kind.__doc__ or "").replace("Args: ...", _ARGUMENTS)
    return kind


@explain_keywords
class _Net(BaseEstimator):
    model_: TableModel | FromOrigins

    # What an estimator that was pickled by an earlier release lacks.
    text: Sequence[str] | None = None
    max_seconds: float | None = None
    progress: bool | None = None
    _is_multilabel = False

    def __init__(
        self,
        *,
        members: int = 8,
        hidden: Sequence[int] = (64, 64),
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        max_categories: int = 100,
        model: Model | None = None,
        max_seconds: float | None = None,
        progress: bool | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.members = members
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.categorical = categorical
        self.text = text
        self.max_categories = max_categories
        self.model = model
        self.max_seconds = max_seconds
        self.progress = progress
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.target_tags.multi_output = isinstance(self, RegressorMixin)
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None) -> Self:
        """Train a new model, which is then `model_`. `column_kinds_` then tells how each column was taken.

        Args:
            X: A frame of pandas, Polars or Arrow, as it is; or an array or a sparse matrix of numbers. NaN is a gap.
            y: For a classifier, a label for each row, or a matrix of 0 and 1 with a column for each of several labels.
                For a regressor, one target or a row of them.
            sample_weight: How many times each row counts.
            X_val: Rows that choose the epochs and calibrate the intervals, in place of folds of `X`. Nothing else is
                learned from them.
            y_val: Their labels or targets.

        Returns:
            The estimator itself.
        """
        self._check_params()
        deadline = None if self.max_seconds is None else time.monotonic() + self.max_seconds
        if hasattr(self, "model_"):  # After an error, the old model would not fit the new columns and classes.
            del self.model_
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val go together. Give both, or neither.")
        targets = self._targets(y, "y")
        weights = checked_weights(sample_weight, len(targets))
        factors = self._class_factors(targets, weights)
        weights = checked_weights(weights * factors(targets), len(targets))
        target_origins = origins_of(targets[weights > 0])
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        table, input_origins = self._read(X, _less(targets, target_origins), weights, seed)

        valid = None
        if X_val is not None:
            valid_targets = self._targets(y_val, "y_val")
            x = self._validation_inputs(X_val, table, input_origins)
            check_consistent_length(x, valid_targets)
            valid_weights = checked_weights(factors(valid_targets), len(valid_targets))
            valid = merged(x, _less(valid_targets, target_origins), valid_weights)

        trained = self._trained(table, valid, self._settings(len(table.rows.y), seed, deadline))
        model: TableModel | FromOrigins = trained
        if input_origins.any() or target_origins.any():
            model = FromOrigins(trained, input_origins, target_origins).build(np.zeros((1, len(input_origins))))
        model.schema = self._described(table.schema)
        self.column_kinds_ = table.column_kinds()
        self.target_names_ = names_of(y)
        self.model_ = model
        return self

    def _trained(self, table: Table, valid: Rows | None, settings: Settings) -> TableModel:
        rows = table.rows
        if self.model is None:
            split = split_rows(rows, self.members, settings.seed, shares_rows=not is_classifier(self))
            has_classes = is_classifier(self) and not self._is_multilabel
            model = default_model(table, split, tuple(self.hidden), has_classes, settings.seed)
        else:
            own = copy.deepcopy(self.model)
            model = TableModel(Features(table), RobustScale(), own, rows.y.shape[1], settings.seed)
        model.is_multilabel = self._is_multilabel
        if not is_classifier(self):
            model.targets = Standardize()
            model.targets.fit(Dataset({"x": rows.y.astype(model.targets.dtype), "weights": rows.weights}))
            offset, scale = model.targets.offset.get_value(), model.targets.scale.get_value()
            rows = rows._replace(y=(rows.y - offset) / scale)
            valid = valid and valid._replace(y=(valid.y - offset) / scale)
        if self.model is None:
            split = train_members(model, rows, valid, split, settings)
        else:
            split = train_own(model, rows, valid, settings)
        calibrate(model, valid or rows, split)
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted estimator as a file with no pickle in it, which `framework.load` opens.

        Args:
            path: The file. One that is there already is replaced whole or not at all.
        """
        check_is_fitted(self, "model_")
        save(self, path)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model as an ONNX file, with all of its preparation.

        Its inputs are the columns of the frame that was fitted, or else the matrix "x". A classifier's outputs are
        "label" and "probabilities", and a regressor's is "output", with a column for each target. With several labels
        to a row, "output" has their probabilities. A column of free text is refused.

        Args:
            path: The file.
        """
        check_is_fitted(self, "model_")
        self.model_.export_onnx(
            path, raw_columns=self._has_columns(), labels=is_classifier(self) and not self._is_multilabel
        )

    def _targets(self, y: Any, name: str) -> np.ndarray:
        """The argument "y", whose classes or shape are then kept, or "y_val": a column for each class or target."""
        raise NotImplementedError

    def _class_factors(self, targets: np.ndarray, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A function from targets to a further factor on each row's weight."""
        return lambda y: np.ones(len(y))

    def _described(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        return schema

    def _check_params(self) -> None:
        if isinstance(self.hidden, str) or np.ndim(self.hidden) != 1:
            raise TypeError(f"hidden is a list of widths, such as (64, 64), not {self.hidden!r}.")
        counts = {"members": self.members, "max_categories": self.max_categories}
        counts |= {f"hidden[{depth}]": width for depth, width in enumerate(self.hidden)}
        counts |= {name: value for name in ("epochs", "batch_size") if (value := getattr(self, name)) is not None}
        for name, value in counts.items():
            check_scalar(value, name, Integral, min_val=1)
        if self.weight_decay is not None:
            check_scalar(self.weight_decay, "weight_decay", Real, min_val=0)
        for name in ("learning_rate", "max_seconds"):
            if (value := getattr(self, name)) is not None:
                check_scalar(value, name, Real, min_val=0, include_boundaries="neither")
        if not isinstance(self.model, Model | None):
            raise TypeError(f"model is a Model, such as Sequential([...]), not {self.model!r}.")
        if self.model is not None and type(self.model).costs is not Model.costs:
            raise ValueError("An estimator has its own cost, and would not use that of model=. Train it by a Trainer.")

    def _settings(self, rows: int, seed: int, deadline: float | None) -> Settings:
        epochs = self.epochs or (16 if self.model is None else 48)
        if self.model is None:
            batch_size = 256 if rows < 32768 else 512 if rows < 131072 else 1024
        else:
            batch_size = 64 if rows < 8192 else 128 if rows < 32768 else 256
        return Settings(
            epochs=epochs,
            batch_size=self.batch_size or batch_size,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            seed=seed,
            deadline=deadline,
            progress=rows * epochs >= _LONG_FIT if self.progress is None else bool(self.progress),
        )

    def _dtype(self) -> str:
        return "float32" if self.model is None else self.model.dtype

    def _read(self, X: Any, y: np.ndarray, weights: np.ndarray, seed: int) -> tuple[Table, np.ndarray]:
        """The training rows, and the origin that was taken out of each feature. A schema has its own origins."""
        if is_frame(X):
            validate_data(self, X, skip_check_array=True)
            check_consistent_length(X, weights)
            is_binary = is_classifier(self) and y.shape[1] == 2 and not self._is_multilabel
            table = read_frame(
                X,
                y,
                weights,
                text_targets=slice(1, None) if is_binary else slice(None),
                seed=seed,
                categorical=() if self.categorical is None else self.categorical,
                text=() if self.text is None else self.text,
                max_categories=self.max_categories,
                dtype=self._dtype(),
            )
            return table, np.zeros(table.rows.x.shape[1])
        for option in ("categorical", "text"):
            if getattr(self, option) is not None:
                raise ValueError(f"{option}= names the columns of a frame, but X is no frame. Make it one.")
        x = self._matrix(X, reset=True)
        check_consistent_length(x, weights)
        origins = origins_of(x[weights > 0]) if self._dtype() == "float32" else np.zeros(x.shape[1])
        return Table(merged(_less(x, origins).astype(self._dtype(), copy=False), y, weights)), origins

    def _validation_inputs(self, X_val: Any, table: Table, origins: np.ndarray) -> Any:
        if table.schema is not None:
            return read_like(X_val if is_frame(X_val) else self._by_position(X_val, table.schema), table.schema)["x"]
        x = _less(self._matrix(X_val, reset=False), origins).astype(self._dtype(), copy=False)
        if sparse.issparse(table.rows.x):
            return sparse.csr_array(x)
        return x.toarray() if sparse.issparse(x) else x

    def _matrix(self, X: Any, *, reset: bool) -> Any:
        dtypes = ["float64", "float32"]  # Any other becomes the first.
        return validate_data(self, X, reset=reset, accept_sparse="csr", dtype=dtypes, ensure_all_finite="allow-nan")

    def _has_columns(self) -> bool:
        return "columns" in (self.model_.schema or {})

    def _predicted(self, X: Any, method: str = "forward") -> np.ndarray:
        """What this method of `model_` gives. The members run in NumPy, since compiling would take most of the time."""
        check_is_fitted(self, "model_")
        has_members = isinstance(self.model_.network, Members)
        if has_members:
            method = "in_float64" if method == "forward" else method
            predict = partial(self.model_.predict, method=method, compiled=False)
        elif is_classifier(self) and not self._is_multilabel:
            predict = partial(self.model_.predict_proba)
        else:
            predict = partial(self.model_.predict, method=method)
        batch_size = np.clip(_PREDICTED_VALUES // self.n_features_in_, _LEAST_ROWS, _MOST_ROWS)
        if self._has_columns():
            schema: Any = self.model_.schema
            table = X if is_frame(X) else read_like(self._by_position(X, schema), schema)
            return predict(table, batch_size=batch_size).astype("float64")
        x = self._matrix(X, reset=False)
        rows = x.shape[0]
        if rows < _LEAST_ROWS and not has_members:
            x = x[np.resize(np.arange(rows), _LEAST_ROWS)]
        return predict(x, batch_size=batch_size)[:rows].astype("float64")

    def _by_position(self, X: Any, schema: dict[str, Any]) -> dict[str, np.ndarray]:
        """An array as a table with the training frame's names. scikit-learn warns of that."""
        cells = X.toarray() if sparse.issparse(X) else np.array(X, object)
        cells = validate_data(self, cells, reset=False, dtype=None, ensure_all_finite=False)
        return dict(zip(getattr(self, "feature_names_in_", schema["columns"]), cells.T, strict=True))


@storable
@explain_keywords
@_with_arguments
class NetClassifier(ClassifierMixin, _Net):
    """A classifier for tables: an ensemble of small networks, which needs no preparation of the columns.

    Args: ...
        class_weight: A factor on the weights of each class's rows, by label. "balanced" gives all classes one weight.
            A row with several labels gets the mean of theirs.

    >>> import pandas as pd
    >>> fruit = pd.DataFrame({"colour": ["red", "green"] * 10, "grams": [180.0, None] * 10})
    >>> NetClassifier(random_state=0).fit(fruit, ["apple", "lime"] * 10).predict(fruit[:2]).tolist()
    ['apple', 'lime']
    """

    class_weight: Any = None

    def __init__(
        self,
        *,
        members: int = 8,
        hidden: Sequence[int] = (64, 64),
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        categorical: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        max_categories: int = 100,
        model: Model | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        max_seconds: float | None = None,
        progress: bool | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        super().__init__(
            members=members,
            hidden=hidden,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            categorical=categorical,
            text=text,
            max_categories=max_categories,
            model=model,
            max_seconds=max_seconds,
            progress=progress,
            random_state=random_state,
        )
        self.class_weight = class_weight

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probabilities, with a column for each of `classes_`.

        Args:
            X: As for `fit`. A frame's columns are matched by name, and others are passed over.
        """
        outputs = self._predicted(X)
        if self._is_multilabel:
            return outputs.clip(_EPSILON, 1 - _EPSILON)  # Rounding takes some to 0 and 1.
        probabilities = np.exp(outputs) if isinstance(self.model_.network, Members) else outputs
        return probabilities / probabilities.sum(axis=1, keepdims=True)  # They added up to 1 only in float32.

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label of each row. With several labels to a row, 1 for each that is likelier than not.

        Args:
            X: As for `predict_proba`.
        """
        probabilities = self.predict_proba(X)
        if self._is_multilabel:
            return (probabilities > 0.5).astype(self._label_dtype)
        return self.classes_[probabilities.argmax(axis=1)]

    def _targets(self, y: Any, name: str) -> np.ndarray:
        labels = checked_labels(y, name)
        if name == "y":
            self._is_multilabel = labels.ndim == 2
            self._label_dtype = labels.dtype.str
            self.classes_ = np.arange(labels.shape[1]) if self._is_multilabel else np.unique(labels)
            if len(self.classes_) < 2:
                only = self.classes_.tolist()[0]
                raise ValueError(f"y has only one class, {only!r}. A classifier needs two or more.")
        check_like_y(labels, self.classes_.shape if self._is_multilabel else ())
        return labels != 0 if self._is_multilabel else one_hot(labels, self.classes_)

    def _class_factors(self, targets: np.ndarray, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        if self.class_weight is None:
            return super()._class_factors(targets, weights)
        by_class = class_weights(self.class_weight, self.classes_, weights @ targets)
        # A row with several labels gets the mean of their weights, and one with none gets 1.
        return lambda y: np.where(y.any(axis=1), y @ by_class / y.sum(axis=1).clip(1), 1)

    def _described(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if self._is_multilabel:
            return schema
        names = self.classes_ if self.classes_.dtype.kind in "biuf" else self.classes_.astype(str)
        return (schema or {}) | {"classes": names.tolist()}


@storable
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
        return self._predicted(X).reshape(-1, *self._target_shape)

    def predict_quantiles(self, X: Any, quantiles: Sequence[float] | float) -> np.ndarray:
        """The values that each row's target falls below with these probabilities, as calibrated on held-out rows.

        Args:
            X: As for `predict`.
            quantiles: Numbers between 0 and 1.

        Returns:
            The shape that `predict` gives, with a last axis for a list of quantiles.
        """
        levels = np.asarray(quantiles)
        if levels.ndim > 1 or levels.dtype.kind != "f" or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"quantiles are numbers between 0 and 1, such as [0.1, 0.5, 0.9], not {quantiles!r}.")
        predicted = self._predicted(X)
        if self.model_.spread is None:
            raise ValueError("This estimator was fitted by an earlier release, which had no intervals. Fit it again.")
        spreads = self._predicted(X, "spreads")
        values = predicted[..., None] + spreads[..., None] * self.model_.spread.standard_errors(levels.ravel())
        return values.reshape(len(values), *self._target_shape, *levels.shape)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """A low and a high for each row, with the target as likely to be below the one as above the other.

        Args:
            X: As for `predict`.
            coverage: The share of rows whose target is to lie between them.

        Returns:
            (rows, 2), or (rows, targets, 2) if `fit` was given a matrix of targets.
        """
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ValueError(f"coverage is a share between 0 and 1, such as 0.9, not {coverage!r}.")
        return self.predict_quantiles(X, [(1 - coverage) / 2, (1 + coverage) / 2])

    def _targets(self, y: Any, name: str) -> np.ndarray:
        y = check_array(y, ensure_2d=False, dtype="float64", input_name=name)
        if name == "y":
            self._target_shape = y.shape[1:]
        check_like_y(y, self._target_shape)
        return y.reshape(len(y), -1)


def _less(matrix: Any, origins: np.ndarray) -> Any:
    """The matrix with each column counted from its origin. A sparse one stays sparse."""
    if not origins.any():
        return matrix
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix - sparse.csr_array(np.ones((matrix.shape[0], 1))) @ sparse.csr_array([origins]))
    return matrix - origins
