"""A user's own scalar Ops, whose output type Theano took from a function given to the constructor."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.utils import MethodNotDefined

from framework.compat.c_expressions import assigned_value
from framework.engine import Tensor

__all__ = [
    *("BinaryScalarOp", "ScalarOp", "UnaryScalarOp", "same_out", "same_out_float_only", "same_out_nocomplex"),
    *("upcast_out", "upgrade_to_float", "upgrade_to_float_no_complex"),
]


def upcast_out(*types: ps.ScalarType) -> tuple[ps.ScalarType]:
    return (ps.get_scalar_type(ps.upcast(*(given.dtype for given in types))),)


def upgrade_to_float(*types: ps.ScalarType) -> tuple[ps.ScalarType]:
    return upcast_out(ps.float32, *types)


same_out = same_out_float_only = same_out_nocomplex = upcast_out
upgrade_to_float_no_complex = upgrade_to_float


class ScalarOp(ps.ScalarOp):
    def __init__(self, output_types_preference: Callable[..., Any] = upcast_out, name: str | None = None) -> None:
        self.output_types_preference, self.name = output_types_preference, name

    def make_node(self, *inputs: Any) -> Apply:
        scalars = [ps.as_scalar(value) for value in inputs]
        return Apply(self, scalars, [kind() for kind in self.output_types([value.type for value in scalars])])

    def output_types(self, types: Sequence[ps.ScalarType]) -> Sequence[ps.ScalarType]:
        return self.output_types_preference(*types)

    def impl(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs an `impl` method: its C code is not compiled.")

    def on_tensors(self, *inputs: Tensor) -> Tensor | None:
        """The Op's value by its C code, which the engine then computes in its place. None leaves that to `impl`."""
        node = self.make_node(*(ps.get_scalar_type(x.dtype)() for x in inputs))
        names = [f"input{position}" for position in range(len(inputs))]
        try:
            if node.nout > 1:
                raise NotImplementedError("it has several outputs")
            code = self.c_code(node, "node", names, ["output"], {"fail": "return;"})
            value = assigned_value(code, "output", dict(zip(names, inputs, strict=True)))
        except (NotImplementedError, MethodNotDefined) as error:
            if type(self).impl is not ScalarOp.impl:
                return None
            problem = (
                f"{type(self).__name__} needs an `impl` method. Its C code can be used only if it is one expression"
            )
            raise NotImplementedError(f"{problem}, and {error}.") from error
        return pt.broadcast_arrays(value.astype(node.out.type.dtype), *inputs)[0]

    def pullback(self, inputs: Sequence[Variable], outputs: Sequence[Variable], cotangents: Sequence[Variable]) -> Any:
        return self.L_op(inputs, outputs, cotangents)

    def L_op(self, inputs: Sequence[Variable], outputs: Sequence[Variable], output_grads: Sequence[Variable]) -> Any:
        return self.grad(inputs, output_grads)


class UnaryScalarOp(ScalarOp):
    nin = 1


class BinaryScalarOp(ScalarOp):
    nin = 2
