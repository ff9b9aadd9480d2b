"""Theano's broadcast patterns, on PyTensor's static shapes: an axis broadcasts if its size is known to be 1."""

from collections.abc import Callable, Iterable
from typing import Any

import pytensor.tensor as pt
from numpy.lib.array_utils import normalize_axis_tuple
from pytensor.graph.basic import Apply

from framework.engine import Tensor, XlaOp

__all__ = ["Rebroadcast", "TensorType", "addbroadcast", "patternbroadcast", "tensor", "unbroadcast"]


def static_shape(pattern: Iterable[Any]) -> tuple[int | None, ...]:
    return tuple(1 if flag else None for flag in pattern)


class StandsFor(type):
    """The metaclass of a Theano class whose instances include those of its `successor` in PyTensor."""

    successor: type

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.successor) or super().__instancecheck__(instance)


class TensorType(metaclass=StandsFor):
    """Makes PyTensor's own TensorType, which would read the 0 of a pattern `(0, 1)` as a size."""

    successor = pt.TensorType

    def __new__(
        cls, dtype: Any, broadcastable: Iterable[Any], name: str | None = None, sparse_grad: bool = False
    ) -> Any:
        return pt.TensorType(dtype, static_shape(broadcastable), name=name)


def tensor(dtype: Any, broadcastable: Iterable[Any], name: str | None = None) -> Tensor:
    return pt.TensorType(dtype, static_shape(broadcastable))(name)


class Unbroadcast(XlaOp):
    """The identity, with a type that forgets the sizes of some axes."""

    stable_name = "unbroadcast"
    __props__ = ("axes",)

    def __init__(self, axes: tuple[int, ...]) -> None:
        self.axes = axes

    def make_node(self, x: Tensor) -> Apply:
        shape = [None if axis in self.axes else size for axis, size in enumerate(x.type.shape)]
        return Apply(self, [x], [x.type.clone(shape=shape)()])

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [arguments[-1][0]]

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        output_storage[0][0] = inputs[0].copy()

    def lower(self, node: Apply, trace: Any, *inputs: Any) -> Any:
        return inputs[0]

    def pullback(self, inputs: list[Tensor], outputs: list[Tensor], cotangents: list[Tensor]) -> list[Tensor]:
        return [pt.specify_shape(cotangents[0], inputs[0].type.shape)]

    def pushforward(self, inputs: list[Tensor], outputs: list[Tensor], tangents: list[Tensor]) -> list[Tensor]:
        return [self(tangents[0])]


def with_type(x: Tensor, wanted: Any) -> Tensor:
    """`x`, without the sizes that PyTensor has inferred for it and the type `wanted` does not have."""
    if x.type == wanted or not isinstance(wanted, pt.TensorType):
        return x
    return Unbroadcast(tuple(axis for axis, size in enumerate(wanted.shape) if size is None))(x)


def addbroadcast(x: Any, *axes: int) -> Tensor:
    x = pt.as_tensor_variable(x)
    return x if all(x.broadcastable[axis] for axis in axes) else pt.specify_broadcastable(x, *axes)


def unbroadcast(x: Any, *axes: int) -> Tensor:
    x = pt.as_tensor_variable(x)
    known = tuple(axis for axis in normalize_axis_tuple(axes, x.ndim, allow_duplicate=True) if x.broadcastable[axis])
    return Unbroadcast(known)(x) if known else x


def patternbroadcast(x: Any, broadcastable: Iterable[Any]) -> Tensor:
    x, pattern = pt.as_tensor_variable(x), list(broadcastable)
    if len(pattern) > x.ndim:
        raise ValueError(f"The pattern {pattern} has {len(pattern)} entries, but {x} has {x.ndim} axes.")
    x = addbroadcast(x, *(axis for axis, flag in enumerate(pattern) if flag))
    return unbroadcast(x, *(axis for axis, flag in enumerate(pattern) if not flag))


def Rebroadcast(*axes: tuple[int, bool]) -> Callable[[Any], Tensor]:
    changes = dict(axes)
    return lambda x: patternbroadcast(x, [changes.get(axis, flag) for axis, flag in enumerate(x.broadcastable)])
