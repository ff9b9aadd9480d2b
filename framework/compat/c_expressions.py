"""The C code of a scalar Op, if that is one expression, as maths on tensors. It keeps C's types and rounding."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pycparser import c_ast, c_generator, c_parser
from pytensor.scalar import upcast

from framework.engine import Tensor

_TYPES = {
    **{"float": "float32", "double": "float64", "int": "int32", "long": "int64", "bool": "bool"},
    **{f"npy_{name}": name for name in ("float32", "float64", "int8", "int16", "int32", "int64")},
}
_TYPEDEFS = "".join(f"typedef int {name};" for name in _TYPES if name == "bool" or name.startswith("npy_"))
_CONSTANTS = {"M_PI": np.float64(np.pi), "M_E": np.float64(np.e), "INFINITY": np.float32(np.inf)}
_OF_FLOATS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(pt, name) for name in ("ceil", "floor", "trunc", "sqrt", "pow", "isnan", "isinf", "erf", "erfc")},
    **{name: getattr(pt, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(pt, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(pt, f"arc{name}") for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"round": pt.round_half_away_from_zero, "rint": pt.round_half_to_even, "nearbyint": pt.round_half_to_even},
    "fabs": pt.abs,
    "fmax": lambda a, b: pt.switch((a > b) | pt.isnan(b), a, b),
    "fmin": lambda a, b: pt.switch((a < b) | pt.isnan(b), a, b),
    "fmod": lambda a, b: _remainder(a, b),
}


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    """It has the sign of `a`."""
    return pt.sign(a) * (abs(a) % abs(b))


def _quotient(a: Tensor, b: Tensor) -> Tensor:
    """That of integers is rounded toward 0."""
    return a / b if a.dtype.startswith("float") else (a - _remainder(a, b)) // b


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    **{"+": pt.add, "-": pt.sub, "*": pt.mul, "/": _quotient, "%": _remainder, "&": pt.and_, "|": pt.or_, "^": pt.xor},
    **{"<": pt.lt, "<=": pt.le, ">": pt.gt, ">=": pt.ge, "==": pt.eq, "!=": pt.neq},
    "&&": lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    "||": lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
}
_UNARY: dict[str, Callable[[Tensor], Tensor]] = {"-": pt.neg, "+": pt.identity, "!": lambda a: pt.eq(a, 0)}


def assigned_value(code: str, output: str, inputs: Mapping[str, Tensor]) -> Tensor:
    """What `code` assigns to the name `output`. For any other code than that, it raises NotImplementedError."""
    code = re.sub(r"//.*|/\*[\s\S]*?\*/|std::", "", code)
    try:
        statements = c_parser.CParser().parse(f"{_TYPEDEFS} void step() {{ {code} }}").ext[-1].body.block_items
    except c_parser.ParseError as error:
        raise NotImplementedError("it is not plain C") from error
    match statements:
        case [c_ast.Assignment(op="=", lvalue=c_ast.ID(name=name), rvalue=value)] if name == output:
            return _value(value, {name: pt.constant(number) for name, number in _CONSTANTS.items()} | dict(inputs))
    raise NotImplementedError("it is not one assignment")


def _value(node: Any, names: Mapping[str, Tensor]) -> Tensor:
    def operands(*nodes: Any) -> list[Tensor]:
        """In their common type: the widest float among them, or else an integer of at least 32 bits."""
        values = [_value(one, names) for one in nodes]
        floats = [value.dtype for value in values if value.dtype.startswith("float")]
        common = upcast(*(floats or ["int32", *(value.dtype for value in values)]))
        return [value.astype(common) for value in values]

    match node:
        case c_ast.ID(name=name) if name in names:
            return names[name]
        case c_ast.Constant(type="float" | "double" as kind, value=text):
            return pt.constant(np.array(float(text.rstrip("fF")), _TYPES[kind]))
        case c_ast.Constant(type="int", value=text) if re.fullmatch(r"0|[1-9]\d*", text):
            return pt.constant(np.array(int(text), "int32" if int(text) < 2**31 else "int64"))
        case c_ast.UnaryOp(op=op) if op in _UNARY:
            return _UNARY[op](*operands(node.expr))
        case c_ast.BinaryOp(op=op) if op in _BINARY:
            return _BINARY[op](*operands(node.left, node.right))
        case c_ast.TernaryOp():
            return pt.switch(pt.neq(_value(node.cond, names), 0), *operands(node.iftrue, node.iffalse))
        case c_ast.Cast(to_type=c_ast.Typename(type=c_ast.TypeDecl(type=c_ast.IdentifierType(names=[name])))):
            if name in _TYPES:
                return _value(node.expr, names).astype(_TYPES[name])
        case c_ast.FuncCall(name=c_ast.ID(name="abs"), args=c_ast.ExprList(exprs=[argument])):
            return abs(*operands(argument))
        case c_ast.FuncCall(name=c_ast.ID(name=name), args=c_ast.ExprList(exprs=arguments)):
            values = operands(*arguments)
            if name in _OF_FLOATS:
                return _OF_FLOATS[name](*(value.astype(upcast("float32", value.dtype)) for value in values))
            if name.endswith("f") and name[:-1] in _OF_FLOATS:
                return _OF_FLOATS[name[:-1]](*(value.astype("float32") for value in values))
    raise NotImplementedError(f"`{c_generator.CGenerator().visit(node)}` is not known")
