"""The base of the Ops that PyTensor lacks."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from framework.engine.compile import rows
from framework.engine.compile.program import Program
from framework.engine.compile.tracing import Trace, Untraceable, lower
from framework.engine.types import Value


class XlaOp(Op):
    """An Op that is defined by its lowering. Plain PyTensor can run it too, as a small XLA program of its own."""

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]] | None:
        """For an Op that keeps rows apart: the batch axis of each leading input, and of each leading output.

        `predict` then may pad a batch that goes through it. The other inputs must not depend on the batch.
        """
        return None

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Any:
        """The output, or a list of them, from JAX arrays."""
        raise NotImplementedError

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        arrays = [np.asarray(value) for value in inputs]
        try:
            *results, ok = self._program(node, arrays, {})
        except Untraceable:
            sizes = {i: array for i, array in enumerate(arrays) if array.dtype.kind in "iu" and array.ndim <= 1}
            *results, ok = self._program(node, arrays, sizes)
        if not ok:
            raise ValueError(f"A run-time check failed inside {self}: an index is out of range or an assertion false.")
        for cell, result, variable in zip(output_storage, results, node.outputs, strict=True):
            cell[0] = np.array(result, variable.type.dtype)

    def _program(self, node: Apply, arrays: list[np.ndarray], fixed: dict[int, np.ndarray]) -> Any:
        def body(*values: Value) -> list[Value]:
            trace = Trace()
            result, ok = trace.checked(self.lower, node, trace, *(fixed.get(i, v) for i, v in enumerate(values)))
            return [*(result if isinstance(result, list | tuple) else [result]), jnp.asarray(ok)]

        programs = node.tag.__dict__.setdefault("programs", _Programs())
        key = (node, *(array.tobytes() for array in fixed.values()))
        if key not in programs:
            programs[key] = Program(body)
        return programs[key](*arrays)


class _Programs(dict[Any, Program]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled graph compiles again."""
        return _Programs, ()


@lower.register(XlaOp)
def _xla_op(op: XlaOp, node: Apply, trace: Trace, *inputs: Value) -> Any:
    return op.lower(node, trace, *inputs)


@rows.rule.register(XlaOp)
def _xla_op_rows(op: XlaOp, node: Apply, facts: list[rows.Fact], probe: object) -> list[rows.Rows]:
    declared = op.batch_axes(node)
    if declared is None:
        raise rows.MayMix
    inputs, outputs = ([rows.Rows(axis) for axis in axes] for axes in declared)
    rows.require(facts == inputs + [None] * (len(facts) - len(inputs)))
    return outputs
