"""The linear algebra for which PyTensor's own JAX lowering reads the wrong entries or takes other tolerances."""

from typing import Any

import jax
import jax.numpy as jnp
from pytensor.graph.basic import Apply
from pytensor.tensor.linalg.decomposition.eigen import Eigh, Eigvalsh
from pytensor.tensor.linalg.inverse import MatrixPinv
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.signal.conv import Convolve1d

from framework.engine.graph.tracing import Trace, lower, static
from framework.engine.lowerings.foreign import as_result_floats, call_python
from framework.engine.types import Value

# The share of the largest singular value below which NumPy's `pinv` takes one for 0. JAX's is far larger.
_NUMPY_CUTOFF = 1e-15


def _from_triangle(a: Value, is_lower: bool, *, conjugate: bool = True) -> Value:
    """The symmetric or Hermitian matrix that one triangle of `a` stands for. JAX would average the two."""
    mirrored = a.T.conj() if conjugate else a.T
    below = jnp.tri(len(a), dtype=bool)
    return jnp.where(below if is_lower else below.T, a, mirrored)


@lower.register(Eigh)
@lower.register(Eigvalsh)
def _eigh(op: Eigh | Eigvalsh, node: Apply, trace: Trace, *inputs: Value) -> Any:
    if len(inputs) > 1:  # JAX has no generalized problem
        return call_python(node, trace, inputs)
    (a,) = as_result_floats(node, trace, inputs)
    values, vectors = jnp.linalg.eigh(_from_triangle(a, op.lower))
    return [values, vectors][: len(node.outputs)]


@lower.register(MatrixPinv)
def _pinv(op: MatrixPinv, node: Apply, trace: Trace, *inputs: Value) -> Value:
    (a,) = as_result_floats(node, trace, inputs)
    matrix = _from_triangle(a, is_lower=True) if op.hermitian else a
    # That cutoff is below the rounding errors of float32, which it would then invert.
    is_double = jnp.finfo(a.dtype).bits == 64
    return jnp.linalg.pinv(matrix, rtol=_NUMPY_CUTOFF if is_double else None)


@lower.register(Solve)
def _solve(op: Solve, node: Apply, trace: Trace, *inputs: Value) -> Any:
    a, b = as_result_floats(node, trace, inputs)
    if op.assume_a in ("sym", "her", "pos"):
        a = _from_triangle(a, op.lower, conjugate=op.assume_a != "sym")
    elif op.assume_a == "tridiagonal":
        a = jnp.triu(jnp.tril(a, 1), -1)
    elif op.assume_a not in ("gen", "banded"):
        return call_python(node, trace, inputs)
    return jax.scipy.linalg.solve(a, b, assume_a="pos" if op.assume_a == "pos" else "gen")


@lower.register(Convolve1d)
def _convolve(op: Convolve1d, node: Apply, trace: Trace, x: Value, kernel: Value, is_full: Value) -> Any:
    dtype = trace.dtype(node.outputs[0])
    x, kernel, mode = x.astype(dtype), kernel.astype(dtype), "full" if static(is_full) else "valid"
    if dtype.kind in "fc":
        return jnp.convolve(x, kernel, mode=mode)
    # JAX would convolve integers as floats, which do not hold them all.
    short, long = sorted((x, kernel), key=len)
    padded = jnp.pad(long, len(short) - 1 if mode == "full" else 0)
    windows = jnp.arange(len(padded) - len(short) + 1)[:, None] + jnp.arange(len(short))
    return padded[windows] @ short[::-1]
