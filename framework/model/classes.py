"""From a classifier's output to probabilities, and to labels by their names."""

from typing import Any

import numpy as np
import pytensor.tensor as T

from framework.costs import binary_logits, class_logits, is_single
from framework.datasets import has_numeric_target
from framework.engine import Tensor
from framework.layers import Layer, describe


def names_of(model: Layer) -> np.ndarray | None:
    names = (getattr(model, "schema", None) or {}).get("classes")
    return None if names is None else np.array(names)


def probabilities(model: Layer, output: Any) -> Tensor:
    """(..., classes), from logits or from what a softmax or a sigmoid has made of them."""
    _check_is_classifier(model, output)
    if is_single(output):
        logits = binary_logits(output, "predict_proba")
        logits = logits[:, None] if logits.ndim == 1 else logits
        result = T.sigmoid(T.concatenate([-logits, logits], axis=-1))
    else:
        result = T.special.softmax(class_logits(output, "predict_proba"), axis=-1)
    names, width = names_of(model), result.type.shape[-1]
    if names is not None and width not in (None, len(names)):
        raise ValueError(
            f"{describe(model)} scores {width} classes, but its training data has {len(names)}. "
            "Give its last layer a unit for each class."
        )
    return result


def labels(model: Layer, scores: np.ndarray) -> np.ndarray:
    if (undefined := np.isnan(scores)).any():
        raise ValueError(f"Row {np.argwhere(undefined)[0, 0]} has no label: its output is NaN. Is its input finite?")
    names, best = names_of(model), scores.argmax(axis=-1)
    return best if names is None else names[best]


def _check_is_classifier(model: Layer, output: Any) -> None:
    if not isinstance(output, Tensor):
        raise TypeError(f"{describe(model)} gives several outputs. Pass method= one that gives only the logits.")
    schema = getattr(model, "schema", None) or {}
    if has_numeric_target(schema):
        target = schema["target"]
        raise ValueError(
            f"{describe(model)} was trained on the numbers in {target!r}, not on a column of classes. Use predict or, "
            "if they are classes, name the column in categorical= when reading the training data."
        )
