"""Ops with no lowering here: through PyTensor's own where that is known to be right, else by calling Python."""

import importlib
import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as T
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.printing import Print
from pytensor.tensor.basic import Nonzero
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.extra_ops import Unique

from framework._support.notices import warn
from framework.engine.authors import Author, author_of_class
from framework.engine.graph.tracing import Trace, Untraceable, is_static, lower, static
from framework.engine.host.kernels import perform
from framework.engine.types import Value
from framework.errors import SlowPathWarning

_announced: set[type] = set()

# The Ops whose JAX lowering in PyTensor the tests compare with their Python code, each with the options that it serves.
# Some of the others ignore an option, so an Op that is not listed runs its Python code.
VERIFIED: dict[str, Callable[[Any], bool]] = {
    "BlockDiagonal": lambda op: True,
    "Cholesky": lambda op: True,
    "CholeskySolve": lambda op: True,
    "Det": lambda op: True,
    "Eig": lambda op: True,
    "Expm": lambda op: True,
    "ExtractDiag": lambda op: True,
    "LU": lambda op: not op.p_indices,
    "LUFactor": lambda op: True,
    "PivotToPermutations": lambda op: True,
    "QR": lambda op: op.mode != "raw" and not op.pivoting,
    "SLogDet": lambda op: True,
    "SVD": lambda op: True,
    "MatrixInverse": lambda op: True,
    "SolveTriangular": lambda op: True,
}


@cache
def _jax_funcify() -> Any:
    # Importing PyTensor's JAX lowerings sets jax_enable_x64 for the whole process.
    before = jax.enable_x64.get_global()
    module = importlib.import_module("pytensor.link.jax.dispatch")
    jax.config.update("jax_enable_x64", before)
    return module.jax_funcify


@lower.register(Op)
def lower_foreign(op: Op, node: Apply, trace: Trace, *inputs: Value) -> Any:
    if not all(hasattr(variable.type, "dtype") for variable in node.outputs):
        raise Untraceable(f"{op} works on something other than arrays, such as a NumPy generator")
    if isinstance(op, Nonzero | Unique) or getattr(op, "host_only", False):
        if not all(map(is_static, inputs)):
            raise Untraceable(f"the result of {op} has a size that is known only at run time")
        return perform(node, inputs)
    if not _has_jax_lowering(op):
        return call_python(node, trace, inputs)
    try:
        function = _jax_funcify()(op, node=node)
    except NotImplementedError:
        return call_python(node, trace, inputs)
    if type(op).__name__ in VERIFIED:
        return function(*map(jnp.asarray, as_result_floats(node, trace, inputs)))
    # Such lowerings expect a constant scalar, such as an axis, to be a Python number.
    return function(
        *(value.item() if is_static(value) and np.ndim(value) == 0 and value is not None else value for value in inputs)
    )


def is_lowered(op: Op) -> bool:
    """Whether XLA computes an Op, and not its Python code."""
    return lower.dispatch(type(op)) is not lower_foreign or _has_jax_lowering(op)


def _has_jax_lowering(op: Op) -> bool:
    """Whether PyTensor has a verified one, or the author of an Op has registered one with PyTensor."""
    kind = type(op.scalar_op if isinstance(op, Elemwise) else op)
    if author_of_class(kind) is Author.PYTENSOR:
        wraps_jax = kind.__name__ == "JAXOp"
        return wraps_jax or (kind.__name__ in VERIFIED and VERIFIED[kind.__name__](op))
    own_bases = [base for base in kind.__mro__[:-1] if author_of_class(base) is not Author.PYTENSOR]
    return any(base in _jax_funcify().registry for base in own_bases)


def as_result_floats(node: Apply, trace: Trace, inputs: tuple[Value, ...]) -> list[Value]:
    """The operands in the dtype of the results, if those are floats. JAX would take int32 and int64 as float32."""
    dtypes = [trace.dtype(output) for output in node.outputs if trace.dtype(output).kind in "fc"]
    if not dtypes:
        return list(inputs)
    return [value.astype(np.result_type(np.finfo(dtypes[0]).dtype, _if_inexact(value))) for value in inputs]


def _if_inexact(value: Value) -> np.dtype:
    return value.dtype if value.dtype.kind in "fc" else np.dtype("bool")


def call_python(node: Apply, trace: Trace, inputs: tuple[Value, ...], *, is_expected: bool = False) -> list[Value]:
    """A node's results from its Op's Python code, which XLA calls. Unless that `is_expected`, there is a notice."""
    shapes = _output_shapes(node, trace, inputs)
    dtypes = [np.dtype(variable.type.dtype) for variable in node.outputs]
    layouts = [
        (value.shape, value.dtype, variable.type.dtype) for value, variable in zip(inputs, node.inputs, strict=True)
    ]
    if not is_expected and type(node.op) not in _announced:
        _announced.add(type(node.op))
        message = (
            f"{node.op} has no XLA lowering, so each step calls its Python code. That is slower, and just as right."
        )
        warn(message, SlowPathWarning)

    # Arrays cross as bytes, because the callback's thread has 64-bit types turned off and JAX would narrow them.
    def callback(*raw: Any) -> list[np.ndarray]:
        arrays = [
            np.array(data).reshape(-1).view(dtype).reshape(shape).astype(declared)
            for data, (shape, dtype, declared) in zip(raw, layouts, strict=True)
        ]
        try:
            results = [np.asarray(r, dtype) for r, dtype in zip(perform(node, arrays), dtypes, strict=True)]
            ok = [result.shape for result in results] == shapes
        except Exception:  # raised again, as itself, when the failed call is repeated on the host
            ok = False
        if not ok:
            results = [np.zeros(shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
        return [np.array(ok), *(np.ascontiguousarray(result).reshape(-1).view(np.uint8) for result in results)]

    sizes = [int(np.prod(shape)) * dtype.itemsize for shape, dtype in zip(shapes, dtypes, strict=True)]
    expected = [jax.ShapeDtypeStruct((), bool), *(jax.ShapeDtypeStruct((size,), np.uint8) for size in sizes)]
    as_bytes = [jnp.ravel(value).view(np.uint8) for value in inputs]
    ok, *raw = jax.pure_callback(callback, expected, *as_bytes, vmap_method="sequential")
    trace.require(ok)
    return [data.view(dtype).reshape(shape) for data, dtype, shape in zip(raw, dtypes, shapes, strict=True)]


def _output_shapes(node: Apply, trace: Trace, inputs: tuple[Value, ...]) -> list[tuple[int, ...]]:
    """From the Op's `infer_shape` if it has one, and otherwise from a trial on ones."""
    if not all(hasattr(variable.type, "broadcastable") for variable in (*node.inputs, *node.outputs)):
        raise Untraceable(f"{node.op} works on something other than dense arrays")
    if isinstance(node.op, Print):
        return [inputs[0].shape]
    if all(None not in variable.type.shape for variable in node.outputs):
        return [variable.type.shape for variable in node.outputs]
    if infer := getattr(node.op, "infer_shape", None):
        given = [tuple(T.constant(size, dtype="int64") for size in value.shape) for value in inputs]
        graph_first = [None] * (len(inspect.signature(infer).parameters) - 2)
        try:
            inferred = [[T.as_tensor(size) for size in shape] for shape in infer(*graph_first, node, given)]
            return [tuple(int(static(n)) for n in trace.run(node.inputs, shape, inputs)) for shape in inferred]
        except (ShapeError, NotImplementedError):
            pass
    trial = [
        np.array(value, variable.type.dtype) if is_static(value) else np.ones(value.shape, variable.type.dtype)
        for value, variable in zip(inputs, node.inputs, strict=True)
    ]
    try:
        with np.errstate(all="ignore"):
            return [np.shape(result) for result in perform(node, trial)]
    except Exception as error:
        raise Untraceable(f"the shapes of {node.op} are unknown: give it an infer_shape method") from error
