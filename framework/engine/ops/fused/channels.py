"""Batch normalization, as the two passes over an array that it needs: its moments, and an affine map of each channel.

What lies between the two is maths on vectors, and stays as it was written.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.tensor.math import Sum

from framework.engine.graph.patterns import elementwise, is_like, made_by, number, scaled, squared
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.fused.base import (
    ROWS,
    ScaledAndShifted,
    as_vector,
    can_grow,
    checked,
    is_native,
    is_row,
    vector_type,
)
from framework.engine.types import Tensor, Value


class Moments(XlaOp):
    """For each channel, the sum of its values, and that of their squared distances from their mean."""

    stable_name = "moments"
    __props__ = ()

    def make_node(self, x: Tensor) -> Apply:
        return Apply(self, [x], [vector_type(x), vector_type(x)])

    def shares(self, node: Apply) -> Shares:
        return Shares([0], summed=[0, 1])

    def lower_share(self, node: Apply, trace: Trace, devices: Sequence[str], *inputs: Value) -> list[Value]:
        """Each share's squares are about its own mean. In float64 they can be moved to zero and back, to be added."""
        own_total, own_squares = (y.astype("float64") for y in self.lower(node, trace, *inputs))
        rows = inputs[0].size // max(own_total.size, 1)
        total, squares = jax.lax.psum(jnp.stack([own_total, own_squares + own_total**2 / rows]), devices)
        return [total, jnp.maximum(squares - total**2 / (rows * jax.lax.axis_size(devices)), 0)]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        x = jnp.asarray(inputs[0])
        if is_native(trace, x):
            return list(library.call("moments", [(2, x.shape[-1])], x)[0])
        total = _by_channel(x)
        return [total, _by_channel(jnp.square(x - total / (x.size // max(total.size, 1))))]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        (x,) = inputs
        d_total, d_squares = (as_vector(0.0, x) if isinstance(d.type, DisconnectedType) else d for d in cotangents)
        return [Affine(False)(x, outputs[0] / _count(x), 2 * d_squares, d_total)]


class _AffineOp(XlaOp):
    """Its inputs are `arrays` of one shape, and then vectors with an entry for each channel."""

    __props__ = ("is_rectified",)
    arrays = 2

    def __init__(self, is_rectified: bool) -> None:
        self.is_rectified = is_rectified

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, [x.astype("float32") for x in inputs], self._outputs(inputs[self.arrays - 1]))

    def _outputs(self, x: Tensor) -> list[Tensor]:
        return [x.type()]

    def _checked(self, inputs: Sequence[Value]) -> list[Value]:
        return checked(inputs[self.arrays - 1], inputs[: self.arrays], inputs[self.arrays :])

    def _call(self, handler: str, shape: Sequence[int], inputs: Sequence[Value]) -> Value:
        arrays = [*inputs[: self.arrays], jnp.stack(inputs[self.arrays :])]
        return library.call(handler, [shape], *arrays, rectified=self.is_rectified)[0]

    def _passed(self, value: Value, x: Value, coefficients: Sequence[Value]) -> Value:
        return jnp.where(_affine(x, coefficients[:3]) <= 0, 0, value) if self.is_rectified else value


class Affine(_AffineOp, ScaledAndShifted):
    """(x - centre) * scale + shift, and zero where that is negative if it is rectified."""

    stable_name = "affine"
    arrays = 1

    def shares(self, node: Apply) -> Shares:
        return Shares([0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, *coefficients = self._checked(inputs)
        if is_native(trace, x):
            return self._call("affine", x.shape, [x, *coefficients])
        return self._passed(_affine(x, coefficients), x, coefficients)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        d_scale, d_shift = CoefficientGradients(self.is_rectified)(*cotangents, *inputs)
        return [InputGradient(self.is_rectified)(*cotangents, *inputs), -inputs[2] * d_shift, d_scale, d_shift]


class CoefficientGradients(_AffineOp):
    """The gradients of the scale and the shift, from the output's gradient and the inputs of `Affine`."""

    stable_name = "affine_coefficient_gradients"

    def _outputs(self, x: Tensor) -> list[Tensor]:
        return [vector_type(x), vector_type(x)]

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1], summed=[0, 1])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> list[Value]:
        dy, x, *coefficients = self._checked(inputs)
        if is_native(trace, x):
            return list(self._call("affine_coefficient_gradients", (2, x.shape[-1]), [dy, x, *coefficients]))
        passed = self._passed(dy, x, coefficients)
        return [_by_channel(passed * (x - coefficients[0])), _by_channel(passed)]


class InputGradient(_AffineOp):
    """The gradient of x, from the same. Three more coefficients give a second affine map of x, which is added."""

    stable_name = "affine_input_gradient"

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        dy, x, *coefficients = self._checked(inputs)
        if is_native(trace, x):
            return self._call("affine_input_gradient", x.shape, [dy, x, *coefficients])
        dx = self._passed(dy, x, coefficients) * coefficients[1]
        return dx + _affine(x, coefficients[3:]) if coefficients[3:] else dx


@rule(Sum)
def share_moments(node: Apply, rewriter: Rewriter) -> Replacement:
    """Σ (x - centre)² and Σ x, over all rows, both follow from one pass over x."""
    if not _sums_rows(node):
        return None
    (summed,) = node.inputs
    distance = squared(summed)
    if distance is not None and (found := _centred(distance)):
        x, centre = found
        total, squares = Moments()(x)
        count = _count(x)
        return squares + count * T.square(total / count - centre)
    return Moments()(summed)[0] if _has_variance(summed, rewriter) else None


def _has_variance(x: Tensor, rewriter: Rewriter) -> bool:
    """Whether Σ (x - centre)² comes later in the graph."""

    def results_from(y: Tensor) -> list[Tensor]:
        return [reader.outputs[0] for reader in rewriter.readers(y) if reader is not None]

    distances = [y for y in results_from(x) if _centred(y)]
    squares = [y for distance in distances for y in results_from(distance) if squared(y) is distance]
    return any(_sums_rows(y.owner) for square in squares for y in results_from(square))


@rule(S.Mul, S.TrueDiv)
def fuse_affine(node: Apply, rewriter: Rewriter) -> Replacement:
    found = scaled(node.outputs[0], ROWS)
    if not found or not _is_per_channel(found.by) or not (centring := _centred(found.x)):
        return None
    x, centre = centring
    return Affine(False)(x, centre, as_vector(found.factor(), x), as_vector(0.0, x))


@rule(S.Switch)
def fuse_rectifier(node: Apply, rewriter: Rewriter) -> Replacement:
    """Only switch(y <= 0, 0, y). The other spellings differ from it in their slope at zero, or at NaN."""
    test, below, y = node.inputs
    op, compared = elementwise(test)
    is_rectifier = isinstance(op, S.LE) and compared[0] is y and number(compared[1]) == number(below) == 0
    if is_rectifier and is_like(y, node.outputs[0]) and can_grow(rewriter, y, Affine, uses=2):
        return Affine(True)(*y.owner.inputs)
    return None


@rule(S.Add)
def join_input_gradients(node: Apply, rewriter: Rewriter) -> Replacement:
    """The gradient of x through the map, and that through the moments, are made in one pass."""
    for first in node.inputs:
        if not made_by(first, InputGradient) or len(first.owner.inputs) > 5 or len(rewriter.readers(first)) > 1:
            continue
        for second in node.inputs:
            if can_grow(rewriter, second, Affine) and second.owner.inputs[0] is first.owner.inputs[1]:
                both = first.owner.op(*first.owner.inputs, *second.owner.inputs[1:])
                others = [term for term in node.inputs if term is not first and term is not second]
                return T.add(both, *others) if others else both
    return None


def _centred(y: Tensor) -> tuple[Tensor, Tensor] | None:
    """x, and the vector that is subtracted from each of its rows to give `y`."""
    op, inputs = elementwise(y)
    if isinstance(op, S.Sub) and y.dtype == "float32" and is_like(inputs[0], y) and _is_per_channel(inputs[1]):
        return inputs[0], as_vector(inputs[1], inputs[0])
    return None


def _is_per_channel(y: Tensor) -> bool:
    return y.ndim > 1 and is_row(y) and not y.type.broadcastable[-1]


def _sums_rows(node: Apply) -> bool:
    is_sum = type(node.op) is Sum and node.outputs[0].dtype == "float32"
    return is_sum and node.op.axis == tuple(range(node.inputs[0].ndim - 1))


def _count(x: Tensor) -> Tensor:
    return T.maximum(T.prod(x.shape[ROWS]), 1).astype("float32")


def _affine(x: Value, coefficients: Sequence[Value]) -> Value:
    centre, scale, shift = coefficients
    return (x - centre) * scale + shift


def _by_channel(x: Value) -> Value:
    return x.sum(tuple(range(x.ndim - 1)))
