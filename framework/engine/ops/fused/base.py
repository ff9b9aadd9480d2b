"""What the fused Ops over an array's last axis share."""

from collections.abc import Sequence

import jax.numpy as jnp
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.graph.basic import Apply

from framework.engine.graph.patterns import is_like, is_zeros, made_by, scaled
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.base import XlaOp
from framework.engine.types import Tensor, Value

ROWS = slice(None, -1)


class ScaledAndShifted(XlaOp):
    """An Op whose last two inputs multiply each row of its output, and are then added to it.

    So it can take in a later product or sum with a vector.
    """

    is_rectified = False


def is_native(trace: Trace, x: Value) -> bool:
    # The kernels take a vector of the last axis at a time.
    return x.shape[-1] >= 8 and library.usable(trace, x)


def checked(x: Value, arrays: Sequence[Value] = (), vectors: Sequence[Value] = ()) -> list[Value]:
    """`arrays` in the shape of x, and `vectors` in that of its rows, or an error. Native code trusts their shapes."""
    return [*(jnp.broadcast_to(y, x.shape) for y in arrays), *(jnp.broadcast_to(y, x.shape[-1:]) for y in vectors)]


def is_row(y: Tensor) -> bool:
    """Whether it is the same for all rows of what it is broadcast against."""
    return all(y.type.broadcastable[ROWS])


def as_vector(y: Tensor | float, x: Tensor) -> Tensor:
    """`y`, which is the same for all rows of x, with an entry for each place on x's last axis."""
    y = T.as_tensor(y).astype("float32")
    y = y.dimshuffle(y.ndim - 1) if y.ndim else y
    is_whole = y.ndim == 1 and y.type.broadcastable == x.type.broadcastable[-1:]
    return y if is_whole else T.alloc(y, x.type.shape[-1] or x.shape[-1])


def vector_type(x: Tensor) -> Tensor:
    return T.tensor(dtype="float32", shape=x.type.shape[-1:])


def can_grow(rewriter: Rewriter, y: Tensor, kind: type = ScaledAndShifted, uses: int = 1) -> bool:
    return made_by(y, kind) and not y.owner.op.is_rectified and len(rewriter.readers(y)) == uses


@rule(S.Mul, S.TrueDiv)
def take_in_scale(node: Apply, rewriter: Rewriter) -> Replacement:
    found = scaled(node.outputs[0], ROWS)
    if not found or not can_grow(rewriter, y := found.x) or not is_zeros(y.owner.inputs[-1]):
        return None
    *first, scale, shift = y.owner.inputs
    return y.owner.op(*first, scale * as_vector(found.factor(), first[0]), shift)


@rule(S.Add)
def take_in_shift(node: Apply, rewriter: Rewriter) -> Replacement:
    for y, term in [node.inputs, node.inputs[::-1]] if len(node.inputs) == 2 else []:
        if can_grow(rewriter, y) and is_like(y, node.outputs[0]) and is_row(term):
            *first, shift = y.owner.inputs
            return y.owner.op(*first, shift + as_vector(term, first[0]))
    return None
