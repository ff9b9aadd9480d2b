"""Each scalar Op from ONNX's operators, by the name of its class. Its operands are all int64, uint64 or floats."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from framework.onnx.builder import Value
from framework.onnx.forms import functions

Function = Callable[..., Value]


def cast(x: Value, dtype: np.dtype) -> Value:
    """As in XLA, a float that is too large for an integer type becomes its nearest number, and NaN becomes 0."""
    if not x.is_float or dtype.kind not in "iu":
        return x.astype(dtype)
    where, limits = x.builder.where, np.iinfo(dtype)
    x = x.astype(np.result_type(x.dtype, "float32"))
    result = where(x >= float(limits.max), limits.max, x.astype(dtype))
    result = where(x <= float(limits.min), limits.min, result)
    return where(x.then("IsNaN"), 0, result)


def _operator(kind: str) -> Function:
    return lambda x, *others: x.then(kind, *others)


def _fold(function: Function) -> Function:
    return lambda *operands: reduce(function, operands)


def _rounding(function: Function) -> Function:
    """Whole numbers are left as they are."""
    return lambda x: function(x) if x.is_float else x


def _truncate(x: Value) -> Value:
    return x.then("Sign") * abs(x).then("Floor")


def _round_half_away(x: Value) -> Value:
    """Not floor(x + 0.5), since that sum is itself rounded."""
    whole = _truncate(x)
    return x.builder.where(abs(x - whole) >= 0.5, whole + x.then("Sign"), whole)


def _as_float(x: Value) -> Value:
    return x if x.is_float else x.astype("float32")


def _clip(x: Value, low: Value, high: Value) -> Value:
    return x.builder.where(x < low, low, x.builder.where(x > high, high, x))


def _divide(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient rounded down, and the remainder with the sign of `y`, as in NumPy. ONNX rounds towards 0."""
    where = x.builder.where
    if x.is_float:
        remainder = x.then("Mod", y, fmod=1)
        quotient = where(y.equals(0), x / y, ((x - remainder) / y).then("Round"))
    else:
        # The processor traps a division by 0, and one of the lowest integer by -1. NumPy gives 0 for the first.
        is_trivial = abs(y).equals(1) | y.equals(0)
        quotient = where(is_trivial, x * y, x.then("Div", where(is_trivial, 1, y)))
        remainder = where(is_trivial, 0, x - quotient * y)
    signs_differ = ((remainder < 0) & (y > 0)) | ((remainder > 0) & (y < 0))
    return where(signs_differ, quotient - 1, quotient), where(signs_differ, remainder + y, remainder)


def _power(x: Value, y: Value) -> Value:
    """Whole numbers are raised by squaring, since ONNX Runtime would round them to floats."""
    if x.is_float:
        return x.then("Pow", y)
    bits = 64 if y.array is None else int(y.array.max(initial=1)).bit_length()
    y = x.builder.checked(y, y >= 0, "An integer is raised to a negative power")
    result = x.builder.constant(1, x.dtype)
    for _ in range(bits):
        half = y // 2
        result = x.builder.where(y > half * 2, result * x, result)
        x = x * x
        y = half
    return result


_SAME_NAME = ("Abs", "Sign", "Sqrt", "Log", "Exp", "Reciprocal", "Sin", "Cos", "Tanh")

FUNCTIONS: dict[str, Function] = {
    **{name: _operator(name) for name in _SAME_NAME},
    **dict.fromkeys(["Identity", "Real", "Conj"], lambda x: x),
    **dict.fromkeys(["Maximum", "ScalarMaximum"], _fold(Value.maximum)),
    **dict.fromkeys(["Minimum", "ScalarMinimum"], _fold(Value.minimum)),
    "Add": _fold(operator.add),
    "Mul": _fold(operator.mul),
    "Sub": operator.sub,
    "Neg": operator.neg,
    "Sqr": lambda x: x * x,
    "TrueDiv": operator.truediv,
    "IntDiv": lambda x, y: _divide(x, y)[0],
    "Mod": lambda x, y: _divide(x, y)[1],
    "Pow": _power,
    "AND": _operator("BitwiseAnd"),
    "OR": _operator("BitwiseOr"),
    "XOR": _operator("BitwiseXor"),
    "Invert": _operator("BitwiseNot"),
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
    "EQ": Value.equals,
    "NEQ": lambda x, y: ~x.equals(y),
    "IsNan": lambda x: _as_float(x).then("IsNaN"),
    "IsInf": lambda x: abs(_as_float(x)).equals(math.inf),
    "Clip": _clip,
    "Ceil": _rounding(_operator("Ceil")),
    "Floor": _rounding(_operator("Floor")),
    "RoundHalfToEven": _rounding(_operator("Round")),
    "RoundHalfAwayFromZero": _rounding(_round_half_away),
    "Trunc": _rounding(_truncate),
    "Log2": lambda x: x.then("Log") * (1 / math.log(2)),
    "Log10": lambda x: x.then("Log") * (1 / math.log(10)),
    "Exp2": lambda x: x.builder.constant(2, x.dtype).then("Pow", x),
    "Deg2Rad": lambda x: x * (math.pi / 180),
    "Rad2Deg": lambda x: x * (180 / math.pi),
    "Log1p": functions.log1p,
    "Expm1": functions.expm1,
    "Sigmoid": functions.sigmoid,
    "Softplus": functions.softplus,
    "Log1mexp": functions.log1mexp,
    "Erf": functions.erf,
    "Erfc": functions.erfc,
    "Tan": functions.tan,
    "Sinh": functions.sinh,
    "Cosh": functions.cosh,
    "ArcSin": functions.arcsin,
    "ArcCos": functions.arccos,
    "ArcTan": functions.arctan,
    "ArcTan2": functions.arctan2,
    "ArcSinh": functions.arcsinh,
    "ArcCosh": functions.arccosh,
    "ArcTanh": functions.arctanh,
}
ON_BOOLEANS: dict[str, Function] = {
    "AND": operator.and_,
    "OR": operator.or_,
    "XOR": _operator("Xor"),
    "Invert": operator.invert,
}
