"""Two conversions that work on arrays and on symbolic variables alike."""

import numpy as np
import pytensor
import pytensor.tensor as T
from numpy.typing import ArrayLike
from pytensor.graph import Variable

from framework._support.arguments import count
from framework.engine import Tensor, check_indices

__all__ = ["as_floatX", "one_hot"]


def as_floatX(x: ArrayLike | Tensor) -> np.ndarray | Tensor:
    """Cast to the dtype `pytensor.config.floatX`, which inside a layer's `forward` is the model's dtype.

    Args:
        x: A symbolic tensor, or anything that NumPy takes as an array.

    Returns:
        A tensor for a tensor, and else an array.

    >>> as_floatX([1, 2]).dtype == pytensor.config.floatX
    True
    """
    dtype = pytensor.config.floatX
    return T.cast(x, dtype) if isinstance(x, Variable) else np.asarray(x, dtype)


def one_hot(labels: ArrayLike | Tensor, classes: int, *, dtype: str = "float32") -> np.ndarray | Tensor:
    """Turn each label into a row that is 1 at the label and 0 elsewhere.

    Args:
        labels: An array or a symbolic tensor of whole numbers from 0 to classes - 1. Any other value is an error.
        classes: The length of each row.
        dtype: The dtype of the result.

    Returns:
        The shape of `labels` with a new last axis: a tensor for a tensor, and else an array.

    >>> one_hot([2, 0], 3)
    array([[0., 0., 1.],
           [1., 0., 0.]], dtype=float32)
    """
    places = np.arange(count(classes, "one_hot: classes"))
    if isinstance(labels, Variable):
        return T.cast(T.eq(check_indices(labels, classes, "one_hot: the label")[..., None], places), dtype)
    array = np.asarray(labels)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"one_hot: the labels must be numbers, not {array.dtype}.")
    found = array[..., None] == places
    if len(missed := np.argwhere(~np.atleast_1d(found.any(axis=-1)))):
        value = np.atleast_1d(array)[tuple(missed[0])]
        raise ValueError(f"one_hot: the label {value} in row {missed[0][0]} is not an integer from 0 to {classes - 1}.")
    return found.astype(dtype)
