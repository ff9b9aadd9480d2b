"""Ops that the engine does not know: through PyTensor's own JAX lowering if there is one, else by calling Python."""

import importlib
import inspect
import warnings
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
from pytensor.tensor.exceptions import ShapeError
from pytensor.tensor.extra_ops import Unique

from framework.engine.compile.tracing import Trace, Untraceable, is_static, lower, perform, static
from framework.engine.types import Value

_announced: set[type] = set()


class SlowPathWarning(UserWarning):
    """Part of a graph runs outside XLA. The results are the same."""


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
    try:
        function = _jax_funcify()(op, node=node)
    except (NotImplementedError, AttributeError):  # the second: NumPy has the function and JAX has not
        return _call_python(node, trace, inputs)
    # Those lowerings expect a constant scalar, such as an axis, to be a Python number.
    return function(
        *(value.item() if is_static(value) and np.ndim(value) == 0 and value is not None else value for value in inputs)
    )


def _call_python(node: Apply, trace: Trace, inputs: tuple[Value, ...]) -> list[Value]:
    shapes = _output_shapes(node, trace, inputs)
    dtypes = [np.dtype(variable.type.dtype) for variable in node.outputs]
    layouts = [
        (value.shape, value.dtype, variable.type.dtype) for value, variable in zip(inputs, node.inputs, strict=True)
    ]
    if type(node.op) not in _announced:
        _announced.add(type(node.op))
        message = (
            f"{node.op} has no XLA lowering, so each step calls its Python code. That is slower, and just as right."
        )
        warnings.warn(message, SlowPathWarning, stacklevel=2)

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
    ok, *raw = jax.pure_callback(callback, expected, *(jnp.ravel(value).view(np.uint8) for value in inputs))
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
