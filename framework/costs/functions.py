"""The built-in costs."""

from collections.abc import Sequence

import pytensor.tensor as T

from framework._support.arguments import positive, real
from framework.costs import targets
from framework.costs.class_weights import summed_over_classes
from framework.costs.declarations import built_in
from framework.costs.targets import Values
from framework.engine import Tensor, check_indices


@built_in(higher_is_better=False)
def cross_entropy(
    y: Tensor,
    y_pred: Tensor,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    label_smoothing: float = 0.0,
    class_weights: Sequence[float] | None = None,
    ignore: int | None = None,
) -> Values:
    """The negative log-probability of the true class: -Σ y · log softmax(y_pred).

    Args:
        y: Integer labels, one-hot rows or probabilities.
        y_pred: Logits, with the classes on the last axis. If it is a softmax, the logits under it are used.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        label_smoothing: The share of each target that is spread evenly over all classes. To give a Trainer this or
            another option, use `functools.partial(cross_entropy, label_smoothing=0.1)`.
        class_weights: A weight for each class. The figure is then a mean in which a row has its true class's weight.
        ignore: An integer label, such as -100, whose rows or steps count for nothing.

    Returns:
        One value for each example. With a mask, weights, class weights or an ignored label, the pair
        (values, weights), with a value for each weight.

    >>> from framework import function
    >>> y, logits = T.lvector(), T.fmatrix()
    >>> function([y, logits], cross_entropy(y, logits))([0, 1], [[0.0, 0.0], [0.0, 20.0]]).round(3)
    array([0.693, 0.   ], dtype=float32)
    """
    smoothing = real(label_smoothing, "cross_entropy: label_smoothing", least=0, most=1)
    weights = targets.weights_ignoring("cross_entropy", ignore, y, y_pred, weights)
    pair = targets.aligned_classes("cross_entropy", y, y_pred, mask, weights)
    surprise = -T.special.log_softmax(pair.y_pred, axis=-1)
    terms = _of_the_targets(pair.y, surprise)
    if smoothing:
        share, classes = T.constant(smoothing, dtype=surprise.dtype), surprise.shape[-1].astype(surprise.dtype)
        terms = (1 - share) * terms + share / classes * surprise
    return summed_over_classes("cross_entropy", pair, terms, class_weights, ignore)


def _of_the_targets(y: Tensor, terms: Tensor) -> Tensor:
    # Chosen, not multiplied: a class that is ruled out by a logit of -inf must not give 0 * inf.
    chosen = T.switch(T.neq(y, 0), terms, 0)
    return chosen if y.dtype == "bool" else y * chosen


@built_in(higher_is_better=False)
def focal(
    y: Tensor,
    y_pred: Tensor,
    mask: Tensor | None = None,
    weights: Tensor | None = None,
    *,
    gamma: float = 2.0,
    class_weights: Sequence[float] | None = None,
    ignore: int | None = None,
) -> Values:
    """Cross-entropy that spares easy rows: -(1 - p)^gamma · log p, for the true class's p (Lin et al., 2017).

    Args:
        y: Integer labels, one-hot rows or probabilities.
        y_pred: Logits, with the classes on the last axis, or a single logit. For several independent yes-or-no
            outputs, give each its own last axis: `y_pred[..., None]`.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        gamma: How much easy rows are spared. With 0 this is `cross_entropy`.
        class_weights: As for `cross_entropy`.
        ignore: As for `cross_entropy`.

    Returns:
        What `cross_entropy` returns.

    >>> focal([0], [[0.0, 0.0]]).eval(mode="FAST_COMPILE").astype(float).round(3).tolist()
    [0.173]
    """
    weights = targets.weights_ignoring("focal", ignore, y, y_pred, weights)
    pair = targets.aligned_classes("focal", y, y_pred, mask, weights)
    log_p = T.special.log_softmax(pair.y_pred, axis=-1)
    power = T.constant(real(gamma, "focal: gamma", least=0), dtype=log_p.dtype)
    # Where p rounds to 1 the cost is 0, and a power below 1 would have an infinite slope.
    doubt = T.switch(log_p < 0, -T.expm1(log_p), 1)
    surprise = _of_the_targets(pair.y, -log_p)
    terms = T.switch(log_p < 0, doubt**power, T.eq(power, 0)) * surprise
    return summed_over_classes("focal", pair, terms, class_weights, ignore)


@built_in(higher_is_better=False)
def binary_cross_entropy(
    y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None
) -> Values:
    """The mean over outputs of -y · log p - (1 - y) · log(1 - p), where p = sigmoid(y_pred).

    Args:
        y: Targets from 0 to 1, in the shape of `y_pred`.
        y_pred: A logit for each output. If it is a sigmoid, the logits under it are used.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> binary_cross_entropy([1, 1], [0.0, 20.0]).eval(mode="FAST_COMPILE").round(3).tolist()
    [0.693, 0.0]
    """
    pair = targets.aligned_binary("binary_cross_entropy", y, y_pred, mask, weights)
    return pair.result(T.softplus(pair.y_pred) - pair.y * pair.y_pred)


@built_in(higher_is_better=False)
def mse(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """The mean squared error: the mean over outputs of (y_pred - y)².

    Args:
        y: The targets, in the shape of `y_pred`. A last axis of size 1 may be missing from either.
        y_pred: The model's outputs, (batch, ...).
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> mse([[0.0, 0.0]], [[1.0, -3.0]]).eval(mode="FAST_COMPILE").tolist()
    [5.0]
    """
    pair = targets.aligned_entries("mse", y, y_pred, mask, weights)
    return pair.result(T.square(pair.y_pred - pair.y))


@built_in(higher_is_better=False)
def mae(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """The mean absolute error: the mean over outputs of |y_pred - y|.

    Args:
        y: The targets, in the shape of `y_pred`. A last axis of size 1 may be missing from either.
        y_pred: The model's outputs, (batch, ...).
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> mae([[0.0, 0.0]], [[1.0, -3.0]]).eval(mode="FAST_COMPILE").tolist()
    [2.0]
    """
    pair = targets.aligned_entries("mae", y, y_pred, mask, weights)
    return pair.result(abs(pair.y_pred - pair.y))


@built_in(higher_is_better=False)
def huber(
    y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None, *, delta: float = 1.0
) -> Values:
    """The mean over outputs of e² / 2 where the error |e| is at most `delta`, else of delta · (|e| - delta / 2).

    See Huber (1964).

    Args:
        y: The targets, in the shape of `y_pred`. A last axis of size 1 may be missing from either.
        y_pred: The model's outputs, (batch, ...).
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.
        delta: The error at which the cost turns from a parabola into a line. To give a Trainer another, use
            `functools.partial(huber, delta=2.0)`.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> huber([0.0, 0.0], [0.5, 3.0]).eval(mode="FAST_COMPILE").tolist()
    [0.125, 2.5]
    """
    pair = targets.aligned_entries("huber", y, y_pred, mask, weights)
    limit = T.constant(positive(delta, "huber: delta"), dtype=pair.y.dtype)
    error = abs(pair.y_pred - pair.y)
    inner = T.switch(error < limit, error, limit)
    return pair.result(inner * (error - inner / 2))


@built_in(higher_is_better=False)
def hinge(y: Tensor, y_pred: Tensor, mask: Tensor | None = None, weights: Tensor | None = None) -> Values:
    """max(0, 1 - the true class's score + the best other score) (Crammer and Singer, 2001).

    With a single output z this is max(0, 1 - z) for the label 1, and max(0, 1 + z) for the label 0 or -1.

    Args:
        y: Integer labels or one-hot rows.
        y_pred: Scores, with the classes on the last axis.
        mask: (batch, time), with 0 for padding. It is used only if the outputs still have the time axis.
        weights: A weight for each example, step or entry: it has the leading axes of the outputs.

    Returns:
        One value for each example. With a mask or weights, the pair (values, weights), with a value for each weight.

    >>> hinge([0, 1], [[2.0, 0.0], [2.0, 0.0]]).eval(mode="FAST_COMPILE").tolist()
    [0.0, 3.0]
    """
    y, y_pred = T.as_tensor_variable(y), T.as_tensor_variable(y_pred)
    if targets.is_single(y_pred):
        y = T.switch(T.eq(y, -1), 0, y)
    pair = targets.aligned_classes("hinge", y, y_pred, mask, weights)
    true = pair.y if pair.y.dtype == "bool" else check_indices(pair.y, 2, "hinge: the one-hot entry")
    best_other = T.max(T.switch(true, -T.constant(float("inf"), dtype=pair.y_pred.dtype), pair.y_pred), axis=-1)
    shortfall = 1 + best_other - targets.total(T.switch(true, pair.y_pred, 0), -1)
    return pair.result(T.switch(shortfall < 0, 0, shortfall))


def gaussian_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """KL(N(mean, variance) ‖ N(0, 1)) for each example: sum(mean² + variance - log_variance - 1) / 2.

    See Kingma and Welling (2014).

    Args:
        mean: The means, (batch, ...).
        log_variance: The logarithms of the variances, with the axes of `mean`.

    Returns:
        One value for each example. Unlike the other costs it is a sum, over all axes but the first.

    >>> gaussian_kl([[0.0, 0.0], [1.0, 2.0]], [[0.0, 0.0], [0.0, 0.0]]).eval(mode="FAST_COMPILE").tolist()
    [0.0, 2.5]
    """
    mean, log_variance = T.as_tensor_variable(mean), T.as_tensor_variable(log_variance)
    if mean.ndim != log_variance.ndim:
        raise ValueError(
            f"gaussian_kl: the mean has shape {mean.type.shape} and the log-variance {log_variance.type.shape}. "
            "Give them the same axes."
        )
    terms = T.square(mean) + T.expm1(log_variance) - log_variance
    return targets.total(terms, tuple(range(1, terms.ndim))) / 2
