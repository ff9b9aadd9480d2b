"""A user's own Ops, written against Theano's interface."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.compile import builders, ops
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import op
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorType

from framework.compat.broadcasting import static_shape
from framework.compat.debugging import get_test_value

Variables = Sequence[Variable]


class _AnyOp(type(op.Op)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, op.Op) if cls is Op else super().__instancecheck__(instance)


def _forgetting_sizes(make_node: Callable[..., Apply]) -> Callable[..., Apply]:
    """In Theano, an output made by `x.type()` did not promise to have the sizes of `x`."""

    @functools.wraps(make_node)
    def wrapped(*arguments: Any, **named: Any) -> Apply:
        node = make_node(*arguments, **named)
        for output in node.outputs:
            if isinstance(output.type, TensorType):
                output.type = output.type.clone(shape=static_shape(output.type.broadcastable))
        return node

    return wrapped


class Op(op.Op, metaclass=_AnyOp):
    """Answers PyTensor's `pullback` and `pushforward` with Theano's `grad`, `L_op` and `R_op`."""

    stable_name = "theano_op"

    def __init_subclass__(cls, **kwargs: Any) -> None:
        rule = vars(cls).get("infer_shape")
        if rule is not None and len(inspect.signature(rule).parameters) == 3:
            # Some versions of PyTensor pass the graph first.
            cls.infer_shape = lambda self, *arguments: rule(self, *arguments[-2:])
        folds = vars(cls).get("do_constant_folding")
        if folds is not None and len(inspect.signature(folds).parameters) == 2:
            cls.do_constant_folding = lambda self, fgraph, node: folds(self, node)
        if "make_node" in vars(cls):
            cls.make_node = _forgetting_sizes(vars(cls)["make_node"])
        super().__init_subclass__(**kwargs)

    _get_test_value = staticmethod(get_test_value)

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs a `perform` method: its C code is not compiled.")

    def pullback(self, inputs: Variables, outputs: Variables, cotangents: Variables) -> list[Variable]:
        return list(self.L_op(inputs, outputs, cotangents))

    def L_op(self, inputs: Variables, outputs: Variables, output_grads: Variables) -> list[Variable]:
        return self.grad(inputs, output_grads)

    def pushforward(self, inputs: Variables, outputs: Variables, tangents: Variables) -> list[Variable]:
        points = [None if isinstance(tangent.type, DisconnectedType) else tangent for tangent in tangents]
        return [disconnected_type() if result is None else result for result in self.R_op(inputs, points)]

    def R_op(self, inputs: Variables, eval_points: Sequence[Variable | None]) -> list[Variable | None]:
        raise NotImplementedError(f"{type(self).__name__} has no R_op method.")


class ViewOp(Op, ops.ViewOp):
    """The identity. Its subclasses clip, reverse or stop the gradient."""

    stable_name = "theano_view"
    perform = ops.ViewOp.perform

    def grad(self, inputs: Variables, output_grads: Variables) -> list[Variable]:
        return list(output_grads)

    def R_op(self, inputs: Variables, eval_points: Sequence[Variable | None]) -> list[Variable | None]:
        return list(eval_points)


def as_op(itypes: Any, otypes: Any, infer_shape: Callable[..., Any] | None = None) -> Callable[..., op.Op]:
    """Make an Op of a Python function."""
    return ops.wrap_py(itypes, otypes, None if infer_shape is None else lambda *arguments: infer_shape(*arguments[-2:]))


class OpFromGraph(builders.OpFromGraph):
    """Takes `grad_overrides(inputs, output_grads)` and `lop_overrides(inputs, outputs, output_grads)`."""

    stable_name = "theano_op_from_graph"

    def __init__(
        self, inputs: Variables, outputs: Variables, inline: bool = False, grad_overrides: Any = None, **options: Any
    ) -> None:
        if callable(grad_overrides):
            options["pullback"] = lambda inputs, outputs, cotangents: grad_overrides(inputs, cotangents)
        elif grad_overrides not in (None, "default"):
            raise NotImplementedError("grad_overrides must be one function of (inputs, output_grads).")
        if "lop_overrides" in options:
            options["pullback"] = options.pop("lop_overrides")
        super().__init__(list(inputs), list(outputs), inline=inline, **options)

    def pullback(self, inputs: Variables, outputs: Variables, cotangents: Variables) -> list[Variable]:
        """Before there were overrides, programs replaced `grad`, in a subclass or on the Op itself."""
        if getattr(self.grad, "__func__", None) is OpFromGraph.grad:
            return super().pullback(inputs, outputs, cotangents)
        return list(self.grad(inputs, cotangents))

    def grad(self, inputs: Variables, output_grads: Variables) -> list[Variable]:
        return super().pullback(inputs, self(*inputs, return_list=True), output_grads)
