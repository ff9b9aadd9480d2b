"""Attention as a layer asks for it: by name, so that no change of spelling can cost it the kernel."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.tensor as T
from pytensor.compile.builders import SymbolicOp
from pytensor.graph.basic import Apply
from pytensor.tensor.special import softmax

from framework.engine.graph.patterns import made_by, scaled
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, copied, rule
from framework.engine.graph.templates import built_once
from framework.engine.ops.fused.attention import Attention
from framework.engine.ops.noise import Noise, dropped
from framework.engine.types import Tensor


class Attend(SymbolicOp):
    """It holds its plain maths, which serve other dtypes, gradients of any order, ONNX and plain PyTensor.

    The inputs are queries, keys and values, then `visible` if it is masked, then uniform draws if `keep` is a number.
    """

    stable_name = "attend"
    __props__ = ("is_masked", "keep")
    inline = True
    is_masked: bool
    keep: float | None

    def build_inner_graph(self, queries: Tensor, keys: Tensor, values: Tensor, *others: Tensor) -> list[Tensor]:
        weights = _weights(queries, keys, others[0] if self.is_masked else None)
        if self.keep is not None:
            weights = T.switch(others[-1] < np.float32(self.keep), weights, 0)
        return [weights @ values]


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    visible: Tensor | None = None,
    dropout: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """softmax(queries keysᵀ) values, and those weights, which are computed only if something reads them.

    Args:
        queries: (batch, heads, queries, size), already scaled.
        keys: (batch, heads, keys, size).
        values: (batch, heads, keys, any size).
        visible: Booleans that broadcast to the weights. A query that sees no key gets zeros.
        dropout: What is done to the weights before they meet the values.
    """
    visible = None if visible is None else T.atleast_Nd(visible, n=4)
    weights = _weights(queries, keys, visible)
    used = weights if dropout is None else dropout(weights)
    if used is weights:
        return _by_name(queries, keys, values, visible, None, None), weights
    dropping = dropped(used)
    scaling = scaled(dropping.x, slice(None)) if dropping else None
    if dropping is None or scaling is None or scaling.x is not weights:  # not what `Dropout` does in float32
        return used @ values, weights
    mixed = _by_name(queries, keys, values, visible, dropping.draws, dropping.keep)
    return mixed * scaling.factor(), weights


@built_once
def _by_name(
    queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor | None, draws: Tensor | None, keep: float | None
) -> Tensor:
    others = [x for x in (visible, draws) if x is not None]
    return Attend(is_masked=visible is not None, keep=keep)(queries, keys, values, *others)


def _hidden(dtype: str) -> float:
    """The score of a hidden key. It is finite, so that a query with nothing to see gets weights of 0 and not NaN."""
    return float(np.finfo(dtype).min / 2)


@built_once
def _weights(queries: Tensor, keys: Tensor, visible: Tensor | None) -> Tensor:
    scores = queries @ keys.mT
    if visible is None:
        return softmax(scores, axis=-1)
    hidden = T.constant(_hidden(scores.dtype), dtype=scores.dtype)
    return softmax(T.switch(visible, scores, hidden), axis=-1) * visible.any(axis=-1, keepdims=True)


@rule(Attend)
def attend_by_name(node: Apply, rewriter: Rewriter) -> Replacement:
    op = node.op
    arrays, masks, draws = node.inputs[:3], node.inputs[3 : 3 + op.is_masked], node.inputs[3 + op.is_masked :]
    if not _are_plain(arrays) or not all(made_by(x, Noise) for x in draws):
        return copied(op.inner_outputs, dict(zip(op.inner_inputs, node.inputs, strict=True)))
    fused = Attention(_hidden("float32") if masks else None, False, op.keep)
    mixed = fused(*arrays, *masks, *(x.owner.inputs[0] for x in draws))
    return mixed * masks[0].any(axis=-1, keepdims=True) if masks else mixed


def _are_plain(arrays: Sequence[Tensor]) -> bool:
    """Whether they are float32, and none is broadcast against another."""
    return all(x.dtype == "float32" for x in arrays) and len({x.type.broadcastable[:2] for x in arrays}) == 1
