"""A user's own Ops, written against Theano's interface."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from pytensor.compile import builders
from pytensor.compile.ops import wrap_py
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph import op
from pytensor.graph.basic import Variable

Variables = Sequence[Variable]


class _AnyOp(type(op.Op)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, op.Op) if cls is Op else super().__instancecheck__(instance)


class Op(op.Op, metaclass=_AnyOp):
    """Answers PyTensor's `pullback` and `pushforward` with Theano's `grad`, `L_op` and `R_op`."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        rule = vars(cls).get("infer_shape")
        if rule is not None and len(inspect.signature(rule).parameters) == 3:
            # Some versions of PyTensor pass the graph first.
            cls.infer_shape = lambda self, *arguments: rule(self, *arguments[-2:])
        super().__init_subclass__(**kwargs)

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


def as_op(itypes: Any, otypes: Any, infer_shape: Callable[..., Any] | None = None) -> Callable[..., op.Op]:
    """Make an Op of a Python function."""
    return wrap_py(itypes, otypes, None if infer_shape is None else lambda *arguments: infer_shape(*arguments[-2:]))


class OpFromGraph(builders.OpFromGraph):
    """Takes `grad_overrides(inputs, output_grads)` and `lop_overrides(inputs, outputs, output_grads)`."""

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
