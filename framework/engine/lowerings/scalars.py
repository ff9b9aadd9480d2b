"""The JAX function of each scalar Op. Its operands all have one dtype. An Op that is not here runs its Python code."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from pytensor import scalar
from pytensor.scalar import basic, math

from framework.engine.graph.tracing import is_static
from framework.engine.types import Value


def _round_half_away(x: Value) -> Value:
    return jax.lax.round(x, jax.lax.RoundingMethod.AWAY_FROM_ZERO)


def _floor_divide(x: Value, y: Value) -> Value:
    """NumPy's results for a divisor of 0, where JAX gives NaN for floats and -1 or -2 for integers."""
    by_zero = x / y if x.dtype.kind == "f" else jnp.zeros((), x.dtype)
    return jnp.where(y == 0, by_zero, jnp.floor_divide(x, y))


def _power(x: Value, y: Value) -> Value:
    if x.dtype.kind not in "iu":
        return jnp.power(x, y)
    # By squaring. JAX reads only the lowest six bits of an integer exponent.
    bits = int(y.max(initial=1)).bit_length() if is_static(y) else 8 * y.dtype.itemsize
    result, x = jnp.ones((), x.dtype), jnp.asarray(x)
    for bit in range(bits):
        result, x = jnp.where((y >> bit) & 1, result * x, result), x * x
    return result


def _log1mexp(x: Value) -> Value:
    return jnp.where(x < np.log(0.5), jnp.log1p(-jnp.exp(x)), jnp.log(-jnp.expm1(x)))


def _polygamma(order: Value, x: Value) -> Value:
    return jnp.where(order == 0, special.digamma(x), jax.lax.polygamma(*jnp.broadcast_arrays(order, x)))


# Those that JAX has under NumPy's name for them.
_AS_IN_NUMPY = """
    LT GT LE GE EQ NEQ IsNan IsInf Invert OR XOR AND Abs Sign Ceil Floor Trunc RoundHalfToEven Neg Reciprocal Sub
    TrueDiv Mod Sqr Sqrt Log Log2 Log10 Log1p Exp Exp2 Expm1 Cos ArcCos Sin ArcSin Tan ArcTan ArcTan2 Cosh ArcCosh
    Sinh ArcSinh Tanh ArcTanh Real Imag Conj Deg2Rad Rad2Deg Angle
"""
# Later versions of PyTensor build the last three from other Ops.
_KINDS = [vars(basic)[name] for name in _AS_IN_NUMPY.split() if name in vars(basic)]

FUNCTIONS: dict[type, Callable[..., Value]] = {
    **{kind: getattr(jnp, kind.nfunc_spec[0]) for kind in _KINDS},
    scalar.Identity: lambda x: x,
    scalar.Clip: lambda x, low, high: jnp.where(x < low, low, jnp.where(x > high, high, x)),
    scalar.RoundHalfAwayFromZero: _round_half_away,
    scalar.IntDiv: _floor_divide,
    scalar.Pow: _power,
    math.Sigmoid: jax.lax.logistic,
    math.Softplus: lambda x: jnp.logaddexp(x, 0),
    math.Log1mexp: _log1mexp,
    math.Erf: jax.lax.erf,
    math.Erfc: jax.lax.erfc,
    math.Erfinv: special.erfinv,
    math.Gamma: special.gamma,
    math.GammaLn: special.gammaln,
    math.Psi: special.digamma,
    math.TriGamma: lambda x: special.polygamma(1, x),
    math.PolyGamma: _polygamma,
    math.GammaInc: special.gammainc,
    math.GammaIncC: special.gammaincc,
    math.BetaInc: special.betainc,
    math.I0: special.i0,
    math.I1: special.i1,
}
