"""Layer normalization, and its form without a mean, as one Op."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.gradient import grad_not_implemented
from pytensor.graph.basic import Apply
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum

from framework.engine.graph.patterns import elementwise, factors, is_learned, is_like, made_by, squared
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.fused.base import ScaledAndShifted, as_vector, checked, is_native, is_row
from framework.engine.types import Tensor, Value


class _RowsOp(XlaOp):
    __props__ = ("is_centred",)

    def __init__(self, is_centred: bool) -> None:
        self.is_centred = is_centred

    def _formula(self, x: Value, settings: Value, scale: Value, shift: Value) -> Value:
        mean_divisor, variance_divisor, eps = settings
        distance = x - x.sum(-1, keepdims=True) / mean_divisor if self.is_centred else x
        variance = jnp.square(distance).sum(-1, keepdims=True) / variance_divisor
        return distance * jax.lax.rsqrt(variance + eps) * scale + shift


class NormalizeRows(_RowsOp, ScaledAndShifted):
    """Its inputs are those of `_formula`."""

    stable_name = "normalize_rows"

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, list(inputs), [inputs[0].type()])

    def shares(self, node: Apply) -> Shares:
        return Shares([0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, settings, *coefficients = inputs
        arrays = [x, settings, *checked(x, vectors=coefficients)]
        if is_native(trace, x):
            return library.call("normalize_rows", [x.shape], *arrays, centred=self.is_centred)[0]
        return self._formula(*arrays)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        dx, d_scale, d_shift = NormalizeRowsGradient(self.is_centred)(cotangents[0].astype("float32"), *inputs[:3])
        return [dx, grad_not_implemented(self, 1, inputs[1]), d_scale, d_shift]


class NormalizeRowsGradient(_RowsOp):
    """From the output's gradient, x, the settings and the scale, to the gradients of x, the scale and the shift."""

    stable_name = "normalize_rows_gradient"

    def make_node(self, dy: Tensor, x: Tensor, settings: Tensor, scale: Tensor) -> Apply:
        return Apply(self, [dy, x, settings, scale], [x.type(), scale.type(), scale.type()])

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1], summed=[1, 2])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Any:
        dy, x, settings, scale = inputs
        dy, scale = checked(x, [dy], [scale])
        if not is_native(trace, x):
            dx, _, *coefficients = jax.vjp(self._formula, x, settings, scale, scale)[1](dy)
            return [dx, *coefficients]
        shapes, arrays = [x.shape, (2, len(scale))], [dy, x, settings, scale]
        dx, coefficients = library.call("normalize_rows_gradient", shapes, *arrays, centred=self.is_centred)
        return [dx, *coefficients]


@rule(S.Mul, S.TrueDiv)
def fuse_normalization(node: Apply, rewriter: Rewriter) -> Replacement:
    """A product of distances, one over the root of their mean square plus eps, and any vectors."""
    y = node.outputs[0]
    if y.dtype != "float32" or y.ndim < 2 or y.type.broadcastable[-1]:
        return None
    parts = factors(y)
    varying = sorted((part for part in parts if not is_row(part.base)), key=lambda part: part.power)
    if [part.power for part in varying] != [-0.5, 1]:
        return None
    (op, terms), distance = elementwise(varying[0].base), varying[1].base
    if not isinstance(op, S.Add) or len(terms) != 2 or not is_like(distance, y):
        return None
    variance, eps = terms[::-1] if _is_setting(terms[0]) else terms
    squares, variance_divisor = _mean_of_rows(variance)
    other = None if squares is None else squared(squares)
    if other is None or not _is_setting(eps) or other is not distance:
        return None
    op, terms = elementwise(distance)
    summed, mean_divisor = _mean_of_rows(terms[1]) if isinstance(op, S.Sub) else (None, None)
    is_centred = summed is not None and summed is terms[0] and is_like(summed, y)
    x = summed if is_centred else distance
    settings: list[Tensor] = [mean_divisor if is_centred else T.ones(()), variance_divisor, eps]
    scale = as_vector(1.0, x)
    for part in parts:
        if is_row(part.base):
            vector = as_vector(part.base, x)
            scale *= vector if part.power == 1 else vector ** np.float32(part.power)
    stacked = T.stack([setting.squeeze().astype("float32") for setting in settings])
    return NormalizeRows(is_centred)(x, stacked, scale, as_vector(0.0, x))


def _is_setting(y: Tensor) -> bool:
    return all(y.type.broadcastable) and not is_learned(y)


def _mean_of_rows(y: Tensor) -> tuple[Tensor, Tensor] | tuple[None, None]:
    """z and d, for y = z.sum(-1, keepdims=True) / d."""
    divisors, expansions = [], 0
    while not made_by(y, Sum):
        op, inputs = elementwise(y)
        if isinstance(op, S.TrueDiv) and _is_setting(inputs[1]):
            divisors.append(inputs[1].squeeze())
        elif made_by(y, DimShuffle) and list(y.owner.op.new_order) == [*range(y.ndim - 1), "x"]:
            expansions += y.ndim - y.owner.inputs[0].ndim
        else:
            return None, None
        y = y.owner.inputs[0]
    is_over_rows = y.owner.op.axis == (y.ndim,) and expansions == 1 and y.owner.inputs[0].ndim == y.ndim + 1
    return (y.owner.inputs[0], T.mul(T.ones((), "float32"), *divisors)) if is_over_rows else (None, None)
