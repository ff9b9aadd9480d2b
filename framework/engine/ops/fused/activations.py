"""GELU, its form with tanh, and SiLU, each as one Op that also adds the bias before it and applies a factor after."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.scalar as S
from numpy.polynomial import polynomial
from pytensor.graph.basic import Apply

from framework.engine.graph.patterns import elementwise, is_like, made_by, number, operand_of
from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.rewrites.zeros import chosen_gradient
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.native.terms import Term
from framework.engine.native.translation import Lazy, Values, is_floats, translate
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.fused.base import as_vector, checked, is_native, is_row
from framework.engine.types import Tensor, Value

# By the names of their handlers, and of their instructions in a task.
_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}
# Either GELU is x (1 + f(p(x))) / 2. For each f, the name and the coefficients of p.
_GELUS: dict[type, tuple[str, list[float]]] = {
    S.Erf: ("gelu", [0, math.sqrt(0.5)]),
    S.Tanh: ("gelu_tanh", [0, math.sqrt(2 / math.pi), 0, 0.044715 * math.sqrt(2 / math.pi)]),
}
_DEEPEST = 6  # of the nodes of a polynomial
_NO_FACTOR = np.zeros(0, "float32")


class _ActivationOp(XlaOp):
    __props__ = ("kind",)

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def _formula(self, x: Value, bias: Value, *factor: Value) -> Value:
        return reduce(jnp.multiply, factor, _FORMULAS[self.kind](x + bias))


class Activate(_ActivationOp):
    """activation(x + bias), times a third input in the shape of x if there is one, as in a gated unit."""

    stable_name = "activate"

    def make_node(self, x: Tensor, bias: Tensor, *factor: Tensor) -> Apply:
        return Apply(self, [x, bias, *factor], [x.type()])

    def shares(self, node: Apply) -> Shares:
        return Shares([0, *range(2, node.nin)])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, bias, *factor = _checked(*inputs)
        if is_native(trace, x):
            return library.call(self.kind, [x.shape], x, bias, *factor or [_NO_FACTOR])[0]
        return self._formula(x, bias, *factor)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        dx, *d_factor = ActivateGradient(self.kind)(cotangents[0].astype("float32"), *inputs, return_list=True)
        return [dx, dx.sum(tuple(range(dx.ndim - 1))), *d_factor]


class ActivateGradient(_ActivationOp):
    """From the output's gradient and the inputs of `Activate`, to the gradients of x and of the factor."""

    stable_name = "activate_gradient"

    def make_node(self, dy: Tensor, x: Tensor, bias: Tensor, *factor: Tensor) -> Apply:
        return Apply(self, [dy, x, bias, *factor], [each.type() for each in (x, *factor)])

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1, *range(3, node.nin)])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Any:
        x, bias, *factor = _checked(*inputs[1:])
        (dy,) = checked(x, inputs[:1])
        if is_native(trace, x):
            by = factor[0] if factor else _NO_FACTOR
            results = library.call(f"{self.kind}_gradient", [x.shape, by.shape], dy, x, bias, by, in_place={0: 0})
            return results[: node.nout]
        dx, _, *d_factor = jax.vjp(self._formula, x, bias, *factor)[1](dy)
        return [dx, *d_factor]


def _checked(x: Value, bias: Value, *factor: Value) -> list[Value]:
    if any(each.shape != x.shape for each in factor):
        raise ValueError(f"Shape mismatch: cannot multiply an activation of {x.shape} by {factor[0].shape}.")
    return [*checked(x, [x], [bias]), *factor]


def _terms(node: Apply, values: Values, position: int) -> list[Term] | None:
    """For an Op without a factor, whose x is at this position: the terms of the inputs before x, and x + bias."""
    *arrays, bias = node.inputs[: position + 2]
    shape = values.shape(arrays[-1])
    fits = {values.shape(x) for x in arrays} == {shape} and values.shape(bias) == shape[-1:]
    if node.nin > position + 2 or not fits or not is_floats(values, node.outputs[0], shape):
        return None
    *others, x, added = values.terms(node.inputs, shape)
    return [*others, x.apply("add", added)]


@translate.register(Activate)
def _activate_in_a_task(op: Activate, node: Apply, values: Values) -> Lazy | None:
    terms = _terms(node, values, 0)
    return Lazy(values.shape(node.inputs[0]), terms[0].apply(op.kind)) if terms else None


@translate.register(ActivateGradient)
def _gradient_in_a_task(op: ActivateGradient, node: Apply, values: Values) -> Lazy | None:
    terms = _terms(node, values, 1)
    if not terms:
        return None
    dy, biased = terms
    return Lazy(values.shape(node.inputs[1]), dy.apply("multiply", biased.apply(f"{op.kind}_slope")))


def activated(kind: str, x: Tensor) -> Tensor:
    """The Op on a float32 array of rows. It takes in a bias that has just been added."""
    op, terms = elementwise(x)
    if isinstance(op, S.Add) and len(terms) == 2 and is_like(terms[0], x) and is_row(terms[1]):
        return Activate(kind)(terms[0], as_vector(terms[1], terms[0]))
    return Activate(kind)(x, as_vector(0.0, x))


@rule(S.Mul, S.TrueDiv)
def fuse_activation(node: Apply, rewriter: Rewriter) -> Replacement:
    """x sigmoid(x), or either form of GELU, with the factors in any order."""
    y = node.outputs[0]
    if y.dtype != "float32" or y.ndim < 2:
        return None
    if isinstance(node.op.scalar_op, S.Mul) and node.nin == 2:
        for x, gate in (node.inputs, node.inputs[::-1]):
            if operand_of(gate, S.Sigmoid) is x and is_like(x, y):
                return activated("silu", x)
    operands = _operands_within(y, 3)
    for gate in operands:
        term = _added_to_one(gate)
        op, arguments = (None, []) if term is None else elementwise(term)
        if type(op) not in _GELUS:
            continue
        kind, coefficients = _GELUS[type(op)]
        for x in operands:
            if is_like(x, y) and _is_polynomial(arguments[0], x, coefficients) and _is_half_product(y, x, gate):
                return activated(kind, x)
    return None


@rule(S.Mul)
def take_in_gate(node: Apply, rewriter: Rewriter) -> Replacement:
    for y, factor in [node.inputs, node.inputs[::-1]] if node.nin == 2 else []:
        is_open = made_by(y, Activate) and y.owner.nin == 2 and rewriter.is_private(y)
        if is_open and is_like(y, node.outputs[0]) and is_like(factor, y):
            return y.owner.op(*y.owner.inputs, factor)
    return None


@rule(ActivateGradient)
def keep_zero_slopes(node: Apply, rewriter: Rewriter) -> Replacement:
    """As `keep_zero_gradients` does for the products that the Op stands for."""
    choice = chosen_gradient(node.inputs[0], rewriter)
    if choice is None:
        return None
    return [choice.of(y) for y in node.op(choice.value, *node.inputs[1:], return_list=True)]


def _operands_within(y: Tensor, depth: int) -> list[Tensor]:
    """The operands of a product or a quotient, and theirs if they are such too."""
    op, operands = elementwise(y)
    if not depth or not isinstance(op, S.Mul | S.TrueDiv):
        return []
    return [each for x in operands for each in (x, *_operands_within(x, depth - 1))]


def _added_to_one(y: Tensor) -> Tensor | None:
    op, terms = elementwise(y)
    others = [term for term in terms if number(term) != 1]
    return others[0] if isinstance(op, S.Add) and len(terms) == 2 and len(others) == 1 else None


def _is_half_product(y: Tensor, x: Tensor, gate: Tensor) -> bool:
    """Whether y is x * gate / 2: it is of the first degree in each, with the other taken for 1."""
    line, one = np.array([0.0, 1]), np.ones(1)
    both = [_coefficients(y, known, _DEEPEST) for known in ({x: line, gate: one}, {x: one, gate: line})]
    return all(found is not None and found.tolist() == [0, 0.5] for found in both)


def _is_polynomial(y: Tensor, x: Tensor, coefficients: Sequence[float]) -> bool:
    """Whether y is this polynomial of x, to float32's precision."""
    found = _coefficients(y, {x: np.array([0.0, 1])}, _DEEPEST)
    return found is not None and len(found) == len(coefficients) and np.allclose(found, coefficients, 3e-7, 0)


def _coefficients(y: Tensor, known: dict[Tensor, np.ndarray], depth: int) -> np.ndarray | None:
    """Those of `y` as a polynomial, from the lowest power up, if it is made of numbers and the `known` ones."""
    if y in known:
        return known[y]
    if np.isfinite(number(y)):
        return np.array([number(y)])
    op, operands = elementwise(y)
    if not depth or not isinstance(op, S.Add | S.Mul | S.Sqr | S.TrueDiv | S.Pow):
        return None
    parts = [part for x in operands if (part := _coefficients(x, known, depth - 1)) is not None]
    if len(parts) < len(operands):
        return None
    if isinstance(op, S.TrueDiv):
        return parts[0] / number(operands[1]) if abs(number(operands[1])) > 0 else None
    if isinstance(op, S.Pow):
        return polynomial.polypow(parts[0], 3) if number(operands[1]) == 3 else None
    combine = polynomial.polyadd if isinstance(op, S.Add) else polynomial.polymul
    return reduce(combine, parts * 2 if isinstance(op, S.Sqr) else parts)
