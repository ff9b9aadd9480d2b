"""Each scalar Op from ONNX's operators, by the name of its class. Its operands are all int64, or floats of one type."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from framework.onnx.builder import Value

Function = Callable[..., Value]


def _same(kind: str) -> Function:
    return lambda x, *others: x.then(kind, *others)


def _on_floats(function: Function) -> Function:
    """For rounding, which leaves whole numbers as they are."""
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _fold(function: Function) -> Function:
    return lambda *operands: reduce(function, operands)


def _is_infinite(x: Value) -> Value:
    return x.then("Abs").equals(math.inf)


def _log1p(x: Value) -> Value:
    """The factor x / (u - 1) undoes the rounding of u = 1 + x (Goldberg, 1991)."""
    rounded = x + 1
    corrected = rounded.then("Log") * (x / (rounded - 1))
    return x.builder.where(rounded.equals(1) | x.equals(math.inf), x, corrected)


def _expm1(x: Value) -> Value:
    return (x / 2).then("Tanh") * (x.then("Exp") + 1)


def _softplus(x: Value) -> Value:
    return x.maximum(0) + _log1p((-x.then("Abs")).then("Exp"))


def _log1mexp(x: Value) -> Value:
    return x.builder.where(x < math.log(0.5), _log1p(-x.then("Exp")), (-_expm1(x)).then("Log"))


def _modulo(x: Value, y: Value) -> Value:
    """With the sign of `y`, as in Python. On floats, ONNX has only the one with the sign of `x`."""
    if x.dtype.kind != "f":
        return x.then("Mod", y + y.equals(0).astype(y.dtype))  # NumPy gives 0 for a divisor of 0
    remainder = x.then("Mod", y, fmod=1)
    return x.builder.where(remainder.then("Sign") * y < 0, remainder + y, remainder)


def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return x.builder.where(y.equals(0), x / y, ((x - _modulo(x, y)) / y).then("Round"))
    return x.builder.where(y.equals(0), 0, (x - _modulo(x, y)) // (y + y.equals(0).astype(y.dtype)))


def _arctan2(y: Value, x: Value) -> Value:
    where = x.builder.where
    angle = where(y.equals(0), y, y / x).then("Atan")
    return where(x < 0, where(y < 0, angle - math.pi, angle + math.pi), angle)


def _away_from_zero(x: Value) -> Value:
    return x.then("Sign") * (x.then("Abs") + 0.5).then("Floor")


_RENAMED = {
    **{name: name for name in ("Abs", "Sign", "Neg", "Sqrt", "Log", "Exp", "Pow", "Sigmoid", "Erf", "Reciprocal")},
    **{name: name for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{f"Arc{name}": f"A{name.lower()}" for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{"AND": "BitwiseAnd", "OR": "BitwiseOr", "XOR": "BitwiseXor", "Invert": "BitwiseNot"},
}

FUNCTIONS: dict[str, Function] = {
    **{name: _same(kind) for name, kind in _RENAMED.items()},
    **dict.fromkeys(["Identity", "Real", "Conj"], lambda x: x),
    **dict.fromkeys(["Maximum", "ScalarMaximum"], _fold(Value.maximum)),
    **dict.fromkeys(["Minimum", "ScalarMinimum"], _fold(Value.minimum)),
    "Add": _fold(operator.add),
    "Mul": _fold(operator.mul),
    "Sub": operator.sub,
    "TrueDiv": operator.truediv,
    "IntDiv": _floor_divide,
    "Mod": _modulo,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": Value.equals,
    "NEQ": lambda x, y: ~x.equals(y),
    "IsNan": lambda x: x.astype("float32").then("IsNaN"),
    "IsInf": lambda x: _is_infinite(x if x.dtype.kind == "f" else x.astype("float32")),
    "Clip": lambda x, low, high: x.builder.where(x < low, low, x.builder.where(x > high, high, x)),
    "Ceil": _on_floats(_same("Ceil")),
    "Floor": _on_floats(_same("Floor")),
    "RoundHalfToEven": _on_floats(_same("Round")),
    "RoundHalfAwayFromZero": _on_floats(_away_from_zero),
    "Trunc": _on_floats(lambda x: x.then("Sign") * x.then("Abs").then("Floor")),
    "Sqr": lambda x: x * x,
    "Log2": lambda x: x.then("Log") / math.log(2),
    "Log10": lambda x: x.then("Log") / math.log(10),
    "Log1p": _log1p,
    "Exp2": lambda x: (x * math.log(2)).then("Exp"),
    "Expm1": _expm1,
    "Softplus": _softplus,
    "Log1mexp": _log1mexp,
    "Erfc": lambda x: 1 - x.then("Erf"),
    "ArcTan2": _arctan2,
    "Deg2Rad": lambda x: x * (math.pi / 180),
    "Rad2Deg": lambda x: x * (180 / math.pi),
}
ON_BOOLEANS: dict[str, Function] = {
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": _same("Xor"),
    "Invert": operator.invert,
}
