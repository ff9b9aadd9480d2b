"""`fit_table`: from a file to a fitted estimator, and a score that says whether it is any good."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn import metrics
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from framework._support.files import PathLike
from framework._support.views import text_table
from framework.datasets import read_examples
from framework.estimators.estimators import NetClassifier, NetRegressor

_MOST_CODES = 10  # Whole numbers with so few values are taken for classes.
_HELD_OUT_EVERY = 5
_MOST_CLASSES_SHOWN = 12


@dataclass(frozen=True, repr=False)
class TableFit:
    """What `fit_table` gives. It prints as a report.

    Args:
        estimator: It has been fitted on all the rows that have a target.
        rows: How many those are.
        unlabelled: How many rows were left out for want of a target.
        held_out: How many rows the scores are of. They are those of a like estimator that never saw them.
        scores: By name: accuracy and log loss, or RMSE, MAE and R2.
        baseline: The same scores for the shares of the classes, or for the mean of the target.

    >>> fit = TableFit(NetRegressor(), 50, 0, 10, {"MAE": 1.0}, {"MAE": 4.0})
    >>> fit.scores["MAE"] < fit.baseline["MAE"]
    True
    """

    estimator: Any
    rows: int
    unlabelled: int
    held_out: int
    scores: dict[str, float]
    baseline: dict[str, float]

    def __repr__(self) -> str:
        net = self.estimator
        task = "as a number"
        if is_classifier(net):
            shown = ", ".join(map(str, net.classes_[:_MOST_CLASSES_SHOWN]))
            rest = ", ..." if len(net.classes_) > _MOST_CLASSES_SHOWN else ""
            task = f"as one of {len(net.classes_)} classes: {shown}{rest}"
        lead = f"Fitted on {self.rows:,} rows, to predict {net.target_names_[0]!r} {task}."
        if self.unlabelled:
            lead += f"\nRows left out for want of a target: {self.unlabelled:,}."
        kinds = [(name, "id, not used" if kind == "id" else kind) for name, kind in net.column_kinds_.items()]
        scores = [(name, _rounded(score), _rounded(self.baseline[name])) for name, score in self.scores.items()]
        note = (
            f"The scores are on {self.held_out:,} held-out rows, of a fit without them. "
            f"The baseline knows only the {'shares of the classes' if is_classifier(net) else 'mean'}."
        )
        tables = text_table([("Column", "Read as"), *kinds]), text_table([("", "Model", "Baseline"), *scores], [1, 2])
        return "\n\n".join([lead, *tables, note])


def _rounded(score: float) -> str:
    return np.format_float_positional(score, precision=4, fractional=False, trim="-")


def fit_table(
    path: PathLike,
    target: str,
    *,
    task: Literal["classify", "regress"] | None = None,
    max_seconds: float | None = None,
    random_state: int = 0,
    **options: Any,
) -> TableFit:
    r"""Fit an estimator on a file. Fit another without a random fifth of the rows, and score it on those.

    Args:
        path: A table in any format that `Dataset` reads.
        target: The column to predict. Rows that have none are left out.
        task: By default, text and whole numbers with at most ten values are classes.
        max_seconds: A limit on the two fits together.
        random_state: The seed.
        **options: As for the file's reader, such as `Dataset.from_csv`: `categorical`, `text`, `drop`, `dates`,
            `skip`, `totals`, `decimal`, and those of its layout.

    >>> from pathlib import Path
    >>> _ = Path("fruit.csv").write_text("grams;fruit\n" + "180,5;apple\n70,25;lime\n" * 10)
    >>> fit = fit_table("fruit.csv", "fruit")
    >>> fit.scores["accuracy"], fit.baseline["accuracy"]
    (1.0, 0.5)
    """
    if task not in ("classify", "regress", None):
        raise ValueError(f"task is 'classify' or 'regress', not {task!r}.")
    X, y, name, unlabelled = read_examples(path, target, **options)
    if task == "regress" and y.dtype == object:
        raise ValueError(f"{path}: the target {name!r} holds classes such as {y[0]!r}, so it cannot be regressed.")
    classifies = task == "classify" if task else _are_classes(y)
    y = _as_labels(y) if classifies else y
    is_held = _held_out(y if classifies else np.zeros(len(y)), random_state)
    if is_held.sum() < 2:
        raise ValueError(f"{path} has too few rows to score a fit: {len(y)} with a target, and {len(set(y))} values.")
    if len(set(y)) < 2:
        raise ValueError(f"{path}: the target {name!r} is {y[0]} in every row, so there is nothing to learn.")

    declared = {option: list(filter(None, map(X.find, options.get(option, ())))) for option in ("categorical", "text")}
    kind = NetClassifier if classifies else NetRegressor
    net = kind(max_seconds=max_seconds and max_seconds / 2, random_state=random_state)
    net.set_params(**{option: names for option, names in declared.items() if names}).fit(X, y)
    net.feature_names_in_ = np.array(X.names, object)
    net.target_names_ = [name]

    # A part of a column may look like numbers where the whole does not.
    categories = [column for column, read_as in net.column_kinds_.items() if read_as == "category"]
    trial = clone(net).set_params(categorical=categories).fit(X.at(X.places[~is_held]), y[~is_held])
    baseline = (DummyClassifier() if classifies else DummyRegressor()).fit(y[~is_held], y[~is_held])
    scores = _scores(trial, X.at(X.places[is_held]), y[is_held])
    return TableFit(net, len(y), unlabelled, int(is_held.sum()), scores, _scores(baseline, y[is_held], y[is_held]))


def _are_classes(y: np.ndarray) -> bool:
    return y.dtype == object or (not (y % 1).any() and len(np.unique(y)) <= min(_MOST_CODES, len(y) // 2))


def _as_labels(y: np.ndarray) -> np.ndarray:
    """scikit-learn takes no fractions for classes."""
    if y.dtype.kind != "f":
        return y
    return y.astype(str) if (y % 1).any() else y.astype("int64")


def _held_out(classes: np.ndarray, seed: int) -> np.ndarray:
    """Every fifth row of each class, in a random order. The first of a class never is, so training sees them all."""
    shuffled = np.random.default_rng(seed).permutation(len(classes))
    order = shuffled[np.argsort(classes[shuffled], kind="stable")]
    is_first = np.append(True, classes[order][1:] != classes[order][:-1])
    is_fifth = np.arange(1, len(order) + 1) % _HELD_OUT_EVERY == 0
    return np.isin(np.arange(len(order)), order[is_fifth & ~is_first])


def _scores(estimator: Any, X: Any, y: np.ndarray) -> dict[str, float]:
    predicted = estimator.predict(X)
    if is_classifier(estimator):
        loss = metrics.log_loss(y, estimator.predict_proba(X), labels=estimator.classes_)
        return {"accuracy": float(metrics.accuracy_score(y, predicted)), "log loss": float(loss)}
    functions = {"RMSE": metrics.root_mean_squared_error, "MAE": metrics.mean_absolute_error, "R2": metrics.r2_score}
    return {name: float(function(y, predicted)) for name, function in functions.items()}
