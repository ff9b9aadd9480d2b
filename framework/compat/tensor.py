"""The functions of `theano.tensor` that PyTensor dropped, or gave other arguments. `namespace` has the renamed."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import subtensor
from pytensor.tensor.special import Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor
from pytensor.tensor.type import discrete_dtypes

from framework.engine import Tensor

__all__ = [
    *("argtopk", "batched_dot", "batched_tensordot", "choose", "dot", "extract_constant", "flatten", "log", "mean"),
    *("repeat", "reshape", "split", "stack", "tile", "topk", "topk_and_argtopk", "unravel_index"),
    *("AdvancedIncSubtensor1", "AdvancedSubtensor1", "div_proxy"),
]

# After 3.0, PyTensor has no Ops of their own for the first axis.
AdvancedSubtensor1 = getattr(subtensor, "AdvancedSubtensor1", AdvancedSubtensor)
AdvancedIncSubtensor1 = getattr(subtensor, "AdvancedIncSubtensor1", subtensor.AdvancedIncSubtensor)


def log(x: Any) -> Tensor:
    """Theano kept the gradient of `log(softmax(x)[rows, labels])` finite. PyTensor does if the log comes first."""
    picked = getattr(x, "owner", None)
    if picked and isinstance(picked.op, AdvancedSubtensor):
        table, *indices = picked.inputs
        if table.owner and isinstance(table.owner.op, Softmax):
            return picked.op(pt.log(table), *indices)
    return pt.log(x)


def div_proxy(x: Any, y: Any) -> Tensor:
    """Python 2's `/`, which floors if both sides are integers."""
    x, y = pt.as_tensor_variable(x), pt.as_tensor_variable(y)
    return x // y if x.dtype in discrete_dtypes and y.dtype in discrete_dtypes else x / y


def xlogy0(x: Any, y: Any) -> Tensor:
    """`x * log(y)`, or 0 where `x` is 0."""
    return pt.special.xlogy(x, y)


def xlogx(x: Any) -> Tensor:
    return xlogy0(x, x)


def allclose_by_dtype(a: Any, b: Any, rtol: float | None = None, atol: float | None = None) -> bool:
    """`_allclose`, which compares arrays more loosely if one is float32."""
    is_narrow = any(np.asarray(value).dtype in ("float32", "complex64") for value in (a, b))
    usual_atol = 1e-5 if is_narrow else 1e-8
    return bool(np.allclose(a, b, 1e-5 if rtol is None else rtol, usual_atol if atol is None else atol))


def stack(*tensors: Any, **options: Any) -> Tensor:
    """Both `stack([a, b], axis)` and the older `stack(a, b)`."""
    if tensors and not isinstance(tensors[0], list | tuple):
        return pt.stack(list(tensors), **options)
    return pt.stack(*tensors, **options)


def flatten(x: Any, ndim: int | None = None, outdim: int | None = None) -> Tensor:
    if ndim is not None and outdim is not None:
        raise ValueError("flatten takes ndim or its old name outdim, not both.")
    return pt.flatten(x, next(count for count in (ndim, outdim, 1) if count is not None))


def reshape(x: Any, newshape: Any, ndim: int | None = None) -> Tensor:
    return pt.reshape(x, newshape, ndim=ndim)


def extract_constant(x: Any) -> Any:
    """The value of `x` if it is a constant scalar, or else `x`."""
    return pt.get_underlying_scalar_constant_value(x, raise_not_constant=False)


def unravel_index(indices: Any, dims: Any, order: str = "C", ndim: int | None = None) -> tuple[Tensor, ...]:
    return pt.unravel_index(indices, dims if ndim is None else pt.specify_shape(dims, [ndim]), order)


def topk_and_argtopk(
    x: Any, kth: Any, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> tuple[Tensor, Tensor]:
    """The `kth` largest values and their indices, or the smallest if `kth` is negative. They come in rising order."""
    x, axis = (pt.flatten(x), 0) if axis is None else (pt.as_tensor_variable(x), axis)
    start = pt.switch(pt.gt(kth, 0), x.shape[axis] - kth, 0)
    indices = pt.argsort(x, axis).take(start + pt.arange(abs(kth)), axis)
    return pt.take_along_axis(x, indices, axis), indices.astype(idx_dtype)


def topk(*arguments: Any, **named: Any) -> Tensor:
    return topk_and_argtopk(*arguments, **named)[0]


def argtopk(*arguments: Any, **named: Any) -> Tensor:
    return topk_and_argtopk(*arguments, **named)[1]


def split(x: Any, splits_size: Any, n_splits: int, axis: int = 0) -> list[Tensor]:
    return pt.split(x, splits_size, n_splits=n_splits, axis=axis)


def dot(a: Any, b: Any) -> Tensor:
    return pt.dot(a, b)


def mean(
    input: Any, axis: Any = None, dtype: Any = None, op: bool = False, keepdims: bool = False, acc_dtype: Any = None
) -> Tensor:
    return pt.mean(input, axis=axis, dtype=dtype, keepdims=keepdims, acc_dtype=acc_dtype)


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    return pt.repeat(x, repeats, axis)


def choose(a: Any, choices: Any, out: None = None, mode: str = "raise") -> Tensor:
    if isinstance(choices, list | tuple):  # XLA has no lists.
        a, *choices = pt.broadcast_arrays(*map(pt.as_tensor_variable, (a, *choices)))
        choices = pt.stack(choices)
    return pt.choose(a, choices, mode=mode)


def tile(x: Any, reps: Any, ndim: int | None = None) -> Tensor:
    x = pt.as_tensor_variable(x)
    if ndim is None:
        return pt.tile(x, reps)
    if ndim < x.ndim:
        raise ValueError(f"tile was given ndim={ndim}, but {x} has {x.ndim} axes already.")
    if getattr(reps, "ndim", None) == 1:
        padded = pt.concatenate([pt.ones(ndim, "int64"), reps])
        reps = [padded[axis - ndim] for axis in range(ndim)]
    return pt.tile(pt.atleast_Nd(x, n=ndim), reps)


def batched_tensordot(x: Any, y: Any, axes: Any = 2) -> Tensor:
    """`tensordot` of each pair along the first axis. `axes` counts that axis too."""
    x, y = pt.as_tensor_variable(x), pt.as_tensor_variable(y)
    if isinstance(axes, int):
        axes = (range(x.ndim - axes, x.ndim), range(1, axes + 1))
    x_summed, y_summed = (
        [axis % operand.ndim for axis in ([chosen] if isinstance(chosen, int) else chosen)]
        for operand, chosen in zip((x, y), axes, strict=True)
    )
    if 0 in x_summed + y_summed or len(x_summed) != len(y_summed):
        raise ValueError(f"The axes {axes} must pair up, and must not include the batch axis 0.")
    x_kept = [axis for axis in range(1, x.ndim) if axis not in x_summed]
    y_kept = [axis for axis in range(1, y.ndim) if axis not in y_summed]
    product = pt.matmul(_matrices(x, x_kept, x_summed), _matrices(y, y_summed, y_kept))
    return product.reshape([x.shape[0], *(x.shape[axis] for axis in x_kept), *(y.shape[axis] for axis in y_kept)])


def _matrices(x: Tensor, rows: list[int], columns: list[int]) -> Tensor:
    sizes = [pt.mul(1, *(x.shape[axis] for axis in group)) if group else 1 for group in (rows, columns)]
    return x.transpose([0, *rows, *columns]).reshape([x.shape[0], *sizes])


def batched_dot(a: Any, b: Any) -> Tensor:
    """`dot` of each pair along the first axis."""
    a, b = pt.as_tensor_variable(a), pt.as_tensor_variable(b)
    if a.ndim == 0 or b.ndim == 0:
        raise TypeError("Both arguments of batched_dot need a batch axis.")
    if a.ndim == 1 or b.ndim == 1:
        return pt.shape_padright(a, b.ndim - 1) * pt.shape_padright(b, a.ndim - 1)
    if a.ndim == b.ndim == 3:
        return pt.matmul(a, b)
    return batched_tensordot(a, b, [[a.ndim - 1], [max(1, b.ndim - 2)]])
