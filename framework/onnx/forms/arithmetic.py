"""Element-wise maths and products."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape

from framework.engine import Author, author_of
from framework.onnx.builder import BOOL, INT64, Value
from framework.onnx.forms.scalars import FUNCTIONS, ON_BOOLEANS, cast
from framework.onnx.translation import NoForm, Translation, form


@form.register(Elemwise)
@form.register(scalar.ScalarOp)
def _elemwise(op: Any, node: Apply, translation: Translation, *inputs: Value) -> Any:
    op = getattr(op, "scalar_op", op)
    dtype = translation.dtype(node.outputs[0])
    if isinstance(op, scalar.Cast):
        return cast(inputs[0], dtype)
    if isinstance(op, scalar.Second):
        return inputs[1].expand(inputs[0].shape())
    if isinstance(op, scalar.Switch):
        condition, yes, no = inputs
        return translation.builder.where(condition.astype(BOOL), yes.astype(dtype), no.astype(dtype))
    if isinstance(op, scalar.Composite):
        return translation.run_as_it_is(op.inputs, op.outputs, inputs)
    name = type(op).__name__
    if name not in FUNCTIONS or author_of(op) is not Author.PYTENSOR:
        raise NoForm
    if dtype == BOOL and name in ON_BOOLEANS:
        return ON_BOOLEANS[name](*inputs)
    common = _working_dtype([dtype, *(value.dtype for value in inputs)], translation)
    return FUNCTIONS[name](*(value.astype(common) for value in inputs))


def _working_dtype(dtypes: Sequence[np.dtype], translation: Translation) -> np.dtype:
    """NumPy's promotion of the operands and the result, widened to a type that every operator takes."""
    common = np.result_type(*dtypes)
    if any(dtype.kind == "f" for dtype in dtypes):
        return np.result_type("float32", translation.narrowed(common.name))
    # NumPy compares uint64 with int64 as float64.
    return common if common.itemsize == 8 else INT64


@form.register(Dot)
@form.register(BatchedDot)
def _dot(op: Any, node: Apply, translation: Translation, x: Value, y: Value) -> Value:
    dtype = translation.dtype(node.outputs[0])
    return x.astype(dtype).widened().then("MatMul", y.astype(dtype).widened())


@form.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply, translation: Translation, *inputs: Value) -> Any:
    depth = op.batch_ndim(node)
    is_matmul = isinstance(op.core_op, Dot) and all(len(core) == 2 for core in op.inputs_sig)
    if is_matmul or not depth:
        return form(op.core_op, node, translation, *inputs)
    if isinstance(op.core_op, Reshape) and all(node.inputs[1].type.broadcastable[:depth]):  # einsum makes these
        x, shape = inputs
        return x.reshape(translation.builder.concatenate([x.shape(0, depth), shape.astype(INT64).reshape([-1])]))
    raise NoForm
