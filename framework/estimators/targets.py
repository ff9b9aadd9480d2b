"""The checks of labels and of weights."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from framework._support.frames import column_names, is_frame


def checked_labels(y: Any, name: str) -> np.ndarray:
    """A label for each row, or a matrix of 0 and 1 with a column for each of several labels."""
    y = y.toarray() if sparse.issparse(y) else y
    cells = np.asarray(y, object)
    if cells.ndim == 2 and cells.shape[1] > 1:
        y = check_array(y, dtype=None, input_name=name)
        if len(wrong := np.argwhere((y != 0) & (y != 1))):
            raise ValueError(
                f"{name} has a column for each of several labels, and so holds only 0 and 1, but row {wrong[0, 0]} has "
                f"{y[tuple(wrong[0])]}. For several targets that have classes of their own, use MultiOutputClassifier."
            )
        return y
    if cells.ndim == 1 and len(cells) and isinstance(cells[0], list | tuple | set):
        raise ValueError(f"{name} holds lists of labels. Make them a matrix of 0 and 1, as MultiLabelBinarizer does.")
    y = column_or_1d(y, warn=True)
    if gaps := [row for row, label in enumerate(y.astype(str)) if _is_gap(y[row], label)]:
        raise ValueError(f"{name} has no label in row {gaps[0]}, but a gap such as None or NaN. Leave out such rows.")
    y = check_array(y, ensure_2d=False, dtype=None, input_name=name)
    check_classification_targets(y)
    return y


def _is_gap(label: Any, text: str) -> bool:
    """None, NaN, and pandas' NA and NaT, but not text that is spelt like them."""
    return not isinstance(label, str) and text in ("None", "nan", "<NA>", "NaT")


def names_of(y: Any) -> list[str]:
    """The name of a series, or those of a frame's columns. An array has none."""
    if is_frame(y):
        return column_names(y) or []
    name = getattr(y, "name", None)
    return [name] if name and isinstance(name, str) else []


def check_like_y(y_val: np.ndarray, shape: tuple[int, ...]) -> None:
    if y_val.shape[1:] != shape:
        raise ValueError(f"A row of y_val has the shape {y_val.shape[1:]}, but one of y has {shape}. Make them alike.")


def one_hot(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """(rows, classes). Only validation rows can have a label that is none of the classes."""
    codes = {label: code for code, label in enumerate(classes.tolist())}
    found = np.array([codes.get(label, -1) for label in labels.tolist()])
    if (found < 0).any():
        row = found.argmin()
        raise ValueError(f"y_val has the label {labels.tolist()[row]!r} in row {row}, which y lacks. Leave it out.")
    return found[:, None] == np.arange(len(classes))


def class_weights(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The option `class_weight` as a number for each class. `totals` has the weight of each one's rows."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
    if not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight is 'balanced' or a dict from labels to weights, not {class_weight!r}.")
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    # A fold of cross-validation may lack a class. But beside a class with no weight, it is likely a misspelling.
    if unknown and not all(label in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the classes {labels!r:.300}.")
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 <= float(weight) < np.inf):
            raise ValueError(f"class_weight gives {label!r} the weight {weight!r}. Weights are numbers from 0 up.")
    return np.array([class_weight.get(label, 1) for label in labels], "float64")


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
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
