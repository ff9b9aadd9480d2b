"""The activations and costs of `theano.tensor.nnet`."""

from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.tensor import special

from framework.compat.broadcasting import StandsFor
from framework.compat.tensor import log
from framework.engine import Tensor, check_indices

__all__ = [
    *("binary_crossentropy", "categorical_crossentropy", "confusion_matrix", "crossentropy_categorical_1hot"),
    *("crossentropy_softmax_1hot", "crossentropy_softmax_1hot_with_bias", "elu", "h_softmax", "hard_sigmoid"),
    *("logsoftmax", "relu", "selu", "sigmoid_binary_crossentropy", "softmax", "softmax_graph"),
    *("softmax_with_bias", "softsign", "ultra_fast_sigmoid", "LogSoftmax", "ScalarSigmoid", "Softmax"),
    *("crossentropy_softmax_argmax_1hot_with_bias", "logsoftmax_op", "softmax_op"),
]

ScalarSigmoid = type(ps.sigmoid)


def _rows(x: Any, what: str) -> Tensor:
    x = pt.as_tensor_variable(x)
    if x.ndim not in (1, 2) or not x.dtype.startswith("float"):
        raise ValueError(f"{what} takes a 1-d or 2-d tensor of floats, not {x.type}. Reshape it to (rows, classes).")
    return pt.atleast_2d(x)


def softmax(c: Any) -> Tensor:
    """Over each row. As in Theano, a vector gives a matrix of one row."""
    return special.softmax(_rows(c, "softmax"), axis=-1)


def logsoftmax(c: Any) -> Tensor:
    return special.log_softmax(_rows(c, "logsoftmax"), axis=-1)


# Costs found their logits by asking `isinstance(y.owner.op, Softmax)`.
class Softmax(metaclass=StandsFor):
    successor = special.Softmax
    __call__ = staticmethod(softmax)


class LogSoftmax(metaclass=StandsFor):
    successor = special.LogSoftmax
    __call__ = staticmethod(logsoftmax)


softmax_op, logsoftmax_op = Softmax(), LogSoftmax()


def softmax_graph(c: Any) -> Tensor:
    return special.softmax(c, axis=-1)


def softmax_with_bias(x: Any, b: Any) -> Tensor:
    return softmax(pt.add(x, b))


def relu(x: Any, alpha: Any = 0) -> Tensor:
    """Theano's formula, whose gradient at 0 is the mean of the two slopes."""
    if isinstance(alpha, int | float) and alpha == 0:
        return 0.5 * (x + abs(x))
    alpha = pt.as_tensor_variable(alpha)
    return 0.5 * (1 + alpha) * x + 0.5 * (1 - alpha) * abs(x)


def elu(x: Any, alpha: Any = 1) -> Tensor:
    # The inner switch keeps an overflow in the unused branch out of the gradient.
    return pt.switch(x > 0, x, alpha * pt.expm1(pt.switch(x > 0, 0, x)))


def selu(x: Any) -> Tensor:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def softsign(x: Any) -> Tensor:
    return x / (1 + abs(x))


def hard_sigmoid(x: Any) -> Tensor:
    dtype = pt.sigmoid(x).dtype
    return pt.clip(x * pt.constant(0.2, dtype=dtype) + pt.constant(0.5, dtype=dtype), 0, 1)


def ultra_fast_sigmoid(x: Any) -> Tensor:
    """Theano's approximation in three pieces."""
    half = abs(x) / 2
    line = pt.switch(half < 3, 0.935409070603099 + 0.0458812946797165 * (half - 1.7), 0.99505475368673)
    tanh = pt.sign(x) * pt.switch(half < 1.7, 1.5 * half / (1 + half), line)
    return ((tanh + 1) / 2).astype(pt.sigmoid(x).dtype)


def binary_crossentropy(output: Any, target: Any) -> Tensor:
    return -(target * pt.log(output) + (1.0 - target) * pt.log(1.0 - output))


def sigmoid_binary_crossentropy(output: Any, target: Any) -> Tensor:
    """Takes logits."""
    return pt.softplus(output) - output * target


def _pick(rows: Tensor, labels: Any) -> Tensor:
    labels = pt.as_tensor_variable(labels)
    if rows.ndim != 2 or labels.ndim != 1 or "int" not in labels.dtype:
        raise TypeError(f"A matrix and an integer vector of labels are needed, not {rows.type} and {labels.type}.")
    labels = pt.specify_shape(labels, [rows.shape[0]])
    return rows[pt.arange(rows.shape[0]), check_indices(labels, rows.shape[1], "label")]


def crossentropy_categorical_1hot(coding_dist: Any, true_one_of_n: Any) -> Tensor:
    return -log(_pick(pt.as_tensor_variable(coding_dist), true_one_of_n))


def categorical_crossentropy(coding_dist: Any, true_dist: Any) -> Tensor:
    """Takes probabilities, and either distributions or integer labels."""
    if true_dist.ndim == coding_dist.ndim:
        return -pt.sum(true_dist * pt.log(coding_dist), axis=-1)
    if true_dist.ndim == coding_dist.ndim - 1:
        return crossentropy_categorical_1hot(coding_dist, true_dist)
    raise TypeError(f"rank mismatch between coding and true distributions: {coding_dist.ndim} and {true_dist.ndim}.")


def crossentropy_softmax_1hot(x: Any, y_idx: Any) -> list[Tensor]:
    return [-_pick(logsoftmax(x), y_idx), softmax(x)]


def crossentropy_softmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Tensor]:
    return crossentropy_softmax_1hot(pt.add(x, b), y_idx)


def crossentropy_softmax_argmax_1hot_with_bias(x: Any, b: Any, y_idx: Any) -> list[Tensor]:
    logits = pt.add(x, b)
    return [*crossentropy_softmax_1hot(logits, y_idx), logits.argmax(axis=1).astype(y_idx.dtype)]


def h_softmax(
    x: Tensor,
    batch_size: Any,
    n_outputs: Any,
    n_classes: Any,
    n_outputs_per_class: Any,
    W1: Tensor,
    b1: Tensor,
    W2: Tensor,
    b2: Tensor,
    target: Tensor | None = None,
) -> Tensor:
    """Two-level softmax: the probability of every output, or only of each row's `target`."""
    of_class = softmax(pt.dot(x, W1) + b1)
    if target is None:
        within_class = special.softmax(pt.tensordot(x, W2, (1, 1)) + b2, axis=-1)
        return (of_class[:, :, None] * within_class).reshape((batch_size, -1))[:, :n_outputs]
    group, member = target.flatten() // n_outputs_per_class, target.flatten() % n_outputs_per_class
    within_class = softmax((x[:, :, None] * W2[group]).sum(axis=1) + b2[group])
    return _pick(of_class, group) * _pick(within_class, member)


def confusion_matrix(actual: Tensor, pred: Tensor) -> list[Tensor]:
    """The counts, with a row for each actual label, and the labels in their order."""
    if actual.ndim != 1 or pred.ndim != 1:
        raise ValueError(f"confusion_matrix takes two vectors, not {actual.type} and {pred.type}.")
    labels = pt.unique(pt.concatenate([actual, pred]))
    rows, columns = (pt.eq(given[:, None], labels).astype("int64") for given in (actual, pred))
    return [pt.dot(rows.T, columns), labels]
