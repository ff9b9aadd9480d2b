"""Getting logits back from a model that ends in a softmax or a sigmoid, so that neither is ever applied twice."""

from typing import Literal

import pytensor.tensor as T
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import graph_replace
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Cast, Clip, Identity, ScalarMaximum, ScalarMinimum, Sigmoid
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from framework.engine import Tensor

_MOVES = (ViewOp, CheckAndRaise, SpecifyShape, Reshape, DimShuffle, Subtensor, AdvancedSubtensor)
_CLIPS = (Clip, ScalarMaximum, ScalarMinimum)


def class_logits(y_pred: Tensor, name: str, *, ranking_only: bool = False) -> Tensor:
    """Logits over the last axis. With `ranking_only`, any scores in the same order will do."""
    squashed, clipped = _squashed(y_pred)
    if squashed is None or ranking_only:
        return y_pred
    op, (scores, *_) = squashed.owner.op, squashed.owner.inputs
    if not isinstance(op, Softmax):
        raise _refusal(name, "a sigmoid", "If the labels are independent of each other, use binary_cross_entropy.")
    axes = tuple(range(scores.ndim)) if op.axis is None else op.axis
    if clipped or axes != (scores.ndim - 1,):
        raise _refusal(name, "a clipped softmax" if clipped else "a softmax that is not over the last axis alone")
    return scores if squashed is y_pred else graph_replace(y_pred, {squashed: T.special.log_softmax(scores, axis=-1)})


def binary_logits(y_pred: Tensor, name: str) -> Tensor:
    """One logit for each entry."""
    squashed, clipped = _squashed(y_pred)
    if squashed is None:
        return y_pred
    if isinstance(squashed.owner.op, Softmax):
        raise _refusal(name, "a softmax", "For one class out of several, use cross_entropy.")
    if clipped:
        raise _refusal(name, "a clipped sigmoid")
    scores = T.cast(squashed.owner.inputs[0], squashed.dtype)
    return scores if squashed is y_pred else graph_replace(y_pred, {squashed: scores})


def is_squashed(y_pred: Tensor) -> bool:
    """Whether the outputs are known to be probabilities."""
    return _squashed(y_pred)[0] is not None


def squashing_of(y_pred: Tensor) -> Literal["softmax", "sigmoid"] | None:
    """What `y_pred` ends in, if it is whole distributions over the last axis, or sigmoids, and is not clipped."""
    squashed, clipped = _squashed(y_pred)
    if squashed is None or clipped:
        return None
    op = squashed.owner.op
    if not isinstance(op, Softmax):
        return "sigmoid"
    is_whole = op.axis == (squashed.ndim - 1,) and y_pred.type.shape[-1:] == squashed.type.shape[-1:]
    return "softmax" if is_whole else None


def under_squashing(y_pred: Tensor) -> Tensor:
    """The input of the softmax or sigmoid that `y_pred` ends in, or `y_pred` itself if it ends in neither."""
    squashed, _ = _squashed(y_pred)
    return y_pred if squashed is None else squashed.owner.inputs[0]


def _squashed(x: Tensor) -> tuple[Tensor | None, bool]:
    """The softmax or sigmoid output that `x` only rearranges, if any, and whether it is clipped on the way."""
    clipped = False
    while x.owner is not None:
        op = getattr(x.owner.op, "scalar_op", x.owner.op)
        if isinstance(op, Softmax | Sigmoid):
            return x, clipped
        if not isinstance(op, (*_MOVES, *_CLIPS, Cast, Identity)):
            break
        clipped |= isinstance(op, _CLIPS)
        x = x.owner.inputs[0]
    return None, False


def _refusal(name: str, found: str, advice: str = "") -> ValueError:
    return ValueError(f"{name} takes logits, but the output is {found}. Take that off the last layer. {advice}".strip())
