"""GELU with the exact normal distribution function, as one Op that also adds the bias before it."""

import math
from collections.abc import Sequence

import jax
import pytensor.scalar as S
from pytensor.graph.basic import Apply

from framework.engine.graph.patterns import elementwise, factors, is_like, number
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.fused.base import as_vector, checked, is_native, is_row
from framework.engine.types import Tensor, Value


def _formula(x: Value) -> Value:
    return jax.nn.gelu(x, approximate=False)


class Gelu(XlaOp):
    stable_name = "gelu"
    __props__ = ()

    def make_node(self, x: Tensor, bias: Tensor) -> Apply:
        return Apply(self, [x, bias], [x.type()])

    def shares(self, node: Apply) -> Shares:
        return Shares([0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, bias = checked(inputs[0], inputs[:1], inputs[1:])
        return library.call("gelu", [x.shape], x, bias)[0] if is_native(trace, x) else _formula(x + bias)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        dx = GeluGradient()(cotangents[0].astype("float32"), *inputs)
        return [dx, dx.sum(tuple(range(dx.ndim - 1)))]


class GeluGradient(XlaOp):
    stable_name = "gelu_gradient"
    __props__ = ()

    def make_node(self, dy: Tensor, x: Tensor, bias: Tensor) -> Apply:
        return Apply(self, [dy, x, bias], [x.type()])

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        dy, x, bias = checked(inputs[1], inputs[:2], inputs[2:])
        if is_native(trace, x):
            return library.call("gelu_gradient", [x.shape], dy, x, bias, in_place={0: 0})[0]
        return jax.vjp(_formula, x + bias)[1](dy)[0]


@rule(S.Mul, S.TrueDiv)
def fuse_gelu(node: Apply, rewriter: Rewriter) -> Replacement:
    """x (1 + erf(x / √2)) / 2, with its factors in any order."""
    y = node.outputs[0]
    if y.dtype != "float32" or y.ndim < 2:
        return None
    pair = _multiplied(y, 0.5)
    for x, other in [pair, pair[::-1]] if len(pair) == 2 else []:
        if is_like(x, y) and _is_one_plus_erf(other, x):
            return Gelu()(*_with_bias(x))
    return None


def _multiplied(y: Tensor, constant: float) -> list[Tensor]:
    """The other factors of `y`, if its numbers come to this constant, to float32's precision."""
    parts = factors(y)
    others = [part for part in parts if not number(part.base) > 0]
    product = math.prod(number(part.base) ** part.power for part in parts if number(part.base) > 0)
    fits = math.isclose(product, constant, rel_tol=2e-7) and all(part.power == 1 for part in others)
    return [part.base for part in others] if fits else []


def _is_one_plus_erf(y: Tensor, x: Tensor) -> bool:
    op, terms = elementwise(y)
    others = [term for term in terms if number(term) != 1]
    if not isinstance(op, S.Add) or len(terms) != 2 or len(others) != 1:
        return False
    op, arguments = elementwise(others[0])
    return isinstance(op, S.Erf) and _multiplied(arguments[0], math.sqrt(0.5)) == [x]


def _with_bias(y: Tensor) -> tuple[Tensor, Tensor]:
    op, terms = elementwise(y)
    if isinstance(op, S.Add) and len(terms) == 2 and is_like(terms[0], y) and is_row(terms[1]):
        return terms[0], as_vector(terms[1], terms[0])
    return y, as_vector(0.0, y)
