"""dropout(softmax(where(visible, queries keysᵀ + bias, hidden))) values, as one Op."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot
from pytensor.tensor.special import Softmax

from framework.engine.graph.patterns import elementwise, is_float, is_learned, is_like, made_by, number, scaled
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import attention as native
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.fused import attention_cudnn as cudnn
from framework.engine.ops.noise import dropped, unit_numbers
from framework.engine.types import Tensor, Value


class _AttentionOp(XlaOp):
    """The inputs begin with queries, keys and values, then `visible` if `hidden` is a number, then `bias` if biased.

    If `keep` is a number, the next is a key. The weights at which its uniform numbers are not below that are dropped.
    """

    __props__ = ("hidden", "is_biased", "keep")

    def __init__(self, hidden: float | None, is_biased: bool, keep: float | None) -> None:
        self.hidden, self.is_biased, self.keep = hidden, is_biased, keep

    def shares(self, node: Apply) -> Shares | None:
        # A weight's noise follows from its position in the whole batch.
        return Shares(range(node.nin)) if self.keep is None else None

    def _operands(self, trace: Trace, inputs: Sequence[Value]) -> native.Operands:
        """The arrays, checked: native code trusts their shapes."""
        queries, keys, values, *per_pair = map(jnp.asarray, inputs)
        dropout = None if self.keep is None else native.Dropout(per_pair.pop(), self.keep)
        pairs = (*queries.shape[:3], keys.shape[2])
        fits = keys.shape == (*pairs[:2], pairs[3], queries.shape[3]) and values.shape[:3] == keys.shape[:3]
        if not fits or any(size not in (1, full) for x in per_pair for size, full in zip(x.shape, pairs, strict=True)):
            shapes = ", ".join(str(x.shape) for x in inputs)
            raise ValueError(f"Shape mismatch: attention's queries, keys, values and masks have the shapes {shapes}.")
        visible = None if self.hidden is None else per_pair[0]
        bias = per_pair[-1] if self.is_biased else None
        return native.Operands(queries, keys, values, visible, bias, np.float32(self.hidden or 0), dropout)


def _formula(operands: native.Operands, trace: Trace) -> Value:
    def product(a: Value, b: Value) -> Value:
        return jnp.matmul(trace.factor(a), trace.factor(b), preferred_element_type="float32")

    if cudnn.covers(operands, trace):
        return cudnn.attend(operands)
    queries, keys, values, visible, bias, hidden, dropout = operands
    scores = product(queries, keys.mT) if bias is None else product(queries, keys.mT) + bias
    scores = scores if visible is None else jnp.where(visible, scores, hidden)
    weights = jax.nn.softmax(scores)
    if dropout is not None:
        positions = jnp.arange(weights.size, dtype="uint64").reshape(weights.shape)
        weights = jnp.where(unit_numbers(dropout.key, positions, "float32") < np.float32(dropout.keep), weights, 0)
    return product(weights, values)


class Attention(_AttentionOp):
    stable_name = "attention"

    def make_node(self, *inputs: Tensor) -> Apply:
        shape = (*inputs[0].type.shape[:3], inputs[2].type.shape[3])
        return Apply(self, list(inputs), [T.tensor(dtype="float32", shape=shape)])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        operands = self._operands(trace, inputs)
        if native.covers_few(operands, trace):
            return native.attend_few(operands)
        return native.attend(operands) if native.covers(operands, trace) else _formula(operands, trace)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[is_float(x)] for x in node.inputs]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        others = [
            grad_not_implemented(self, position, x) if is_float(x) else DisconnectedType()()
            for position, x in enumerate(inputs[3:], 3)
        ]
        return [*AttentionGradient(self.hidden, self.is_biased, self.keep)(*inputs, cotangents[0]), *others]


class AttentionGradient(_AttentionOp):
    """The last input is the output's gradient."""

    stable_name = "attention_gradient"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, [*inputs[:-1], inputs[-1].astype("float32")], [x.type() for x in inputs[:3]])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Any:
        operands = self._operands(trace, inputs[:-1])
        d_output = jnp.broadcast_to(inputs[-1], (*operands.queries.shape[:3], operands.values.shape[3]))
        if native.covers(operands, trace):
            return native.gradients(operands, d_output)

        def output(queries: Value, keys: Value, values: Value) -> Value:
            return _formula(operands._replace(queries=queries, keys=keys, values=values), trace)

        return jax.vjp(output, *operands[:3])[1](d_output)


@rule(Blockwise)
def fuse_attention(node: Apply, rewriter: Rewriter) -> Replacement:
    """Goes from the product with the values back to that of the queries, through values that nothing else needs."""
    is_private = rewriter.is_private
    output = node.outputs[0]
    if not _is_product(output) or output.ndim not in (3, 4):
        return None
    weights, values = node.inputs
    row_factors, dropping = [], None
    while is_private(weights):
        if dropping is None and (dropping := dropped(weights)):
            weights = dropping.x
        elif found := scaled(weights, slice(-1, None)):
            weights = found.x
            row_factors.append(found)
        else:
            break
    if not (made_by(weights, Softmax) and is_private(weights) and _is_over_keys(weights)):
        return None
    (scores,) = weights.owner.inputs
    hidden = visible = bias = None
    if is_private(scores) and (masking := _masked(scores)):
        scores, visible, hidden = masking
    if is_private(scores) and (biasing := _biased(scores)):
        scores, bias = biasing
    factors = []
    while is_private(scores) and (found := scaled(scores, slice(None))):
        scores = found.x
        factors.append(found.factor())
    if not (is_private(scores) and _is_product(scores)):
        return None
    queries, keys = scores.owner.inputs
    if len({x.type.broadcastable[:-2] for x in (queries, keys, values)}) > 1:
        return None
    inputs = [T.mul(queries, *factors), keys.mT, values, *(x for x in (visible, bias) if x is not None)]
    op = Attention(hidden, bias is not None, dropping.keep if dropping else None)
    key = [dropping.key] if dropping else []
    result = op(*inputs, *key) if output.ndim == 4 else op(*(x[:, None] for x in inputs), *key).squeeze(1)
    return reduce(operator.mul, (found.factor() for found in row_factors), result)


def _is_product(y: Tensor) -> bool:
    is_product = made_by(y, Blockwise) and isinstance(y.owner.op.core_op, Dot)
    return is_product and all(x.dtype == "float32" and x.ndim == y.ndim for x in y.owner.inputs)


def _is_over_keys(weights: Tensor) -> bool:
    return np.ravel(weights.owner.op.axis).tolist() in ([-1], [weights.ndim - 1])


def _masked(y: Tensor) -> tuple[Tensor, Tensor, float] | None:
    """The scores, where they are visible, and the number that `y` has elsewhere."""
    op, inputs = elementwise(y)
    if not isinstance(op, S.Switch):
        return None
    for test, scores, other in ((T.neq, *inputs[1:]), (T.eq, *inputs[:0:-1])):
        if is_like(scores, y) and not np.isnan(hidden := number(other)):
            return scores, test(inputs[0], 0), hidden
    return None


def _biased(y: Tensor) -> tuple[Tensor, Tensor] | None:
    """The scores, and what is added to them, if that follows from no variable that could be trained."""
    op, inputs = elementwise(y)
    if not isinstance(op, S.Add | S.Sub) or len(inputs) != 2:
        return None
    for scores, bias in [inputs, inputs[::-1]] if isinstance(op, S.Add) else [inputs]:
        if is_like(scores, y) and not is_learned(bias):
            bias = bias.astype("float32")
            return scores, bias if isinstance(op, S.Add) else -bias
    return None
