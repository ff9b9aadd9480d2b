"""Functions of floats that ONNX Runtime lacks, has for float32 alone, or computes with too few digits in a tail."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from framework.onnx.builder import Value

_LOG_2 = math.log(2)
_ERFC_UNDERFLOWS = 26.5  # in float64
# Above this, 1 is lost beside x² in float64.
_LARGE = 1e9


def log1p(x: Value) -> Value:
    """The factor x / (u - 1) undoes the rounding of u = 1 + x (Goldberg, 1991)."""
    rounded = x + 1
    corrected = rounded.then("Log") * (x / (rounded - 1))
    return x.builder.where(rounded.equals(1) | x.equals(math.inf), x, corrected)


def expm1(x: Value) -> Value:
    return (x / 2).then("Tanh") * (x.then("Exp") + 1)


def sigmoid(x: Value) -> Value:
    """ONNX Runtime's own gives 0 from -18 down."""
    return 1 / (1 + (-x).then("Exp"))


def softplus(x: Value) -> Value:
    return x.maximum(0) + log1p((-abs(x)).then("Exp"))


def log1mexp(x: Value) -> Value:
    return x.builder.where(x < -_LOG_2, log1p(-x.then("Exp")), (-expm1(x)).then("Log"))


def tan(x: Value) -> Value:
    return x.then("Sin") / x.then("Cos")


def cosh(x: Value) -> Value:
    root = (abs(x) / 2).then("Exp")  # exp(x) itself overflows a little before cosh(x) does
    return root / 2 * root + 0.5 / root / root


def sinh(x: Value) -> Value:
    return x.then("Tanh") * cosh(x)


def arcsinh(x: Value) -> Value:
    size = abs(x)
    square = size * size
    exact = log1p(size + square / (1 + (1 + square).then("Sqrt")))
    return x.then("Sign") * x.builder.where(size > _LARGE, size.then("Log") + _LOG_2, exact)


def arccosh(x: Value) -> Value:
    excess = x - 1
    exact = log1p(excess + excess.then("Sqrt") * (x + 1).then("Sqrt"))
    return x.builder.where(x > _LARGE, x.then("Log") + _LOG_2, exact)


def arctanh(x: Value) -> Value:
    size = abs(x)
    return x.then("Sign") * log1p(2 * size / (1 - size)) / 2


def arctan(x: Value) -> Value:
    """In float64, the float32 angle is corrected by the tangent of its error, which is as good as the error itself."""
    angle = x.astype("float32").then("Atan").astype(x.dtype)
    if x.dtype == "float32":
        return angle
    slope = x.maximum(-1e30).minimum(1e30)
    sine = angle.then("Sin")
    cosine = angle.then("Cos")
    return angle + (slope * cosine - sine) / (cosine + slope * sine)


def arcsin(x: Value) -> Value:
    return arctan(x / ((1 - x) * (1 + x)).then("Sqrt"))


def arccos(x: Value) -> Value:
    return 2 * arctan(((1 - x) / (1 + x)).then("Sqrt"))


def arctan2(y: Value, x: Value) -> Value:
    where = x.builder.where
    # 0 / 0 and inf / inf are NaN, but the angles of those points are defined.
    are_zero = x.equals(0) & y.equals(0)
    slope = where(abs(y).equals(abs(x)), (~are_zero).astype(x.dtype), abs(y) / abs(x))
    angle = arctan(slope)
    angle = where(_has_minus_sign(x), math.pi - angle, angle)
    return where(_has_minus_sign(y), -angle, angle)


def _has_minus_sign(x: Value) -> Value:
    """True of -0.0 too."""
    return (x < 0) | (1 / x < 0)


def erf(x: Value) -> Value:
    if x.dtype == "float32":
        return x.then("Erf")
    near_zero = x * _interpolated(_erf_over_x, x * x, low=0, high=0.25)
    return x.builder.where(abs(x) < 0.5, near_zero, x.then("Sign") * (1 - erfc(abs(x))))


def erfc(x: Value) -> Value:
    """1 - erf(x) would be 0 from 4 on. But erfc(x) · exp(x²) is close to a polynomial in t = 2 / (2 + x)."""
    size = abs(x)
    t = 2 / (2 + size)
    ratio = _interpolated(_scaled_erfc_over_t, t, low=2 / (2 + _ERFC_UNDERFLOWS), high=1)
    tail = t * ratio * (-size * size).then("Exp")
    return x.builder.where(x < 0, 2 - tail, tail)


def _erf_over_x(square: float) -> float:
    x = math.sqrt(square)
    return math.erf(x) / x


def _scaled_erfc_over_t(t: float) -> float:
    x = 2 / t - 2
    return math.erfc(x) * math.exp(x * x) / t


def _interpolated(function: Callable[[float], float], x: Value, *, low: float, high: float) -> Value:
    """A smooth function between `low` and `high`, as a polynomial that has about as many digits as `x`."""
    degree = 10 if x.dtype == "float32" else 22
    *lower, highest = _coefficients(function, low, high, degree)
    centred = (2 * x - (low + high)) / (high - low)
    result = x.builder.constant(highest, x.dtype)
    for coefficient in reversed(lower):
        result = result * centred + coefficient
    return result


@cache
def _coefficients(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """Of the polynomial through the Chebyshev points, in a variable that runs from -1 at `low` to 1 at `high`."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, domain=[low, high])
    return [float(number) for number in series.convert(kind=Polynomial, domain=[low, high]).coef]
