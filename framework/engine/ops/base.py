"""The base of the Ops that PyTensor lacks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from framework.engine.graph import rows
from framework.engine.graph.tracing import Trace, Untraceable, is_static, lower
from framework.engine.programs.jitted import Jitted
from framework.engine.programs.key import Computation
from framework.engine.types import Value


class Shares(NamedTuple):
    """The positions of the inputs whose first axis can be cut, and of the outputs that are sums over that axis."""

    cut: Collection[int]
    summed: Collection[int] = ()


class XlaOp(Op):
    """An Op that is defined by its lowering. Plain PyTensor can run it too, as a small XLA program of its own."""

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]] | None:
        """For an Op that keeps rows apart: the batch axis of each leading input, and of each leading output.

        `predict` then may pad a batch that goes through it. The other inputs must not depend on the batch.
        """
        return None

    def shares(self, node: Apply) -> Shares | None:
        """How each of several devices can compute its own share of the rows. XLA cannot divide a kernel's call."""
        return None

    def lower_share(self, node: Apply, trace: Trace, devices: Sequence[str], *inputs: Value) -> list[Value]:
        """The outputs for one device's rows. `devices` names the axes over which the sums are then added up."""
        results, summed = _as_list(self.lower(node, trace, *inputs)), (self.shares(node) or Shares(())).summed
        return [jax.lax.psum(y, devices) if position in summed else y for position, y in enumerate(results)]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Any:
        """The output, or a list of them, from JAX arrays."""
        raise NotImplementedError

    def do_constant_folding(self, fgraph: Any, node: Apply) -> bool:
        return False

    def perform(self, node: Apply, inputs: list[Any], output_storage: list[list[Any]]) -> None:
        arrays = [np.asarray(value) for value in inputs]
        try:
            *results, ok = _run(node, arrays, {})
        except Untraceable:
            sizes = {i: array for i, array in enumerate(arrays) if array.dtype.kind in "iu" and array.ndim <= 1}
            *results, ok = _run(node, arrays, sizes)
        if not ok:
            raise ValueError(f"A run-time check failed inside {self}: an index is out of range or an assertion false.")
        for cell, result, variable in zip(output_storage, results, node.outputs, strict=True):
            cell[0] = np.array(result, variable.type.dtype)


@dataclass(frozen=True, eq=False)
class _OneNode(Computation):
    """A node by itself. `sizes` holds, by position, the operands that are compiled in."""

    digest = None  # the Op may be a user's

    node: Apply
    sizes: dict[int, np.ndarray]

    def trace(self, *arrays: Value) -> list[Value]:
        trace = Trace()
        operands = [self.sizes.get(position, array) for position, array in enumerate(arrays)]
        result, ok = trace.checked(self.node.op.lower, self.node, trace, *operands)
        return [*_as_list(result), jnp.asarray(ok)]


class _Variants(dict[Any, Jitted]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled graph compiles again."""
        return _Variants, ()


def _run(node: Apply, arrays: list[np.ndarray], sizes: dict[int, np.ndarray]) -> Any:
    """The node's outputs, and then whether its checks held."""
    variants = vars(node.tag).setdefault("variants", _Variants())
    variant = (node, *(size.tobytes() for size in sizes.values()))  # a clone of the node shares its tag's values
    if variant not in variants:
        variants[variant] = Jitted(_OneNode(node, {position: size.copy() for position, size in sizes.items()}))
    return variants[variant](*arrays)


@lower.register(XlaOp)
def _xla_op(op: XlaOp, node: Apply, trace: Trace, *inputs: Value) -> Any:
    mesh, shares = trace.mesh, op.shares(node)
    if mesh is None or shares is None:
        return op.lower(node, trace, *inputs)
    cut = [position for position in shares.cut if len(inputs[position]) != 1]  # the others are broadcast
    lengths = {len(inputs[position]) for position in cut}
    if len(lengths) != 1 or 0 in lengths or min(lengths) % mesh.size:
        return op.lower(node, trace, *inputs)
    divided, whole = PartitionSpec(mesh.axis_names), PartitionSpec()
    given = {position: x for position, x in enumerate(inputs) if position in cut or not is_static(x)}

    def on_one_device(parts: dict[int, Value]) -> list[Value]:
        alone = Trace(narrow=trace.narrow, is_bfloat16=trace.is_bfloat16)
        return op.lower_share(node, alone, mesh.axis_names, *(parts.get(i, x) for i, x in enumerate(inputs)))

    in_specs = {position: divided if position in cut else whole for position in given}
    out_specs = [whole if position in shares.summed else divided for position in range(node.nout)]
    return jax.shard_map(on_one_device, mesh=mesh, in_specs=(in_specs,), out_specs=out_specs, check_vma=False)(given)


def _as_list(result: Any) -> list[Value]:
    return list(result) if isinstance(result, list | tuple) else [result]


@rows.rule.register(XlaOp)
def _xla_op_rows(op: XlaOp, node: Apply, facts: list[rows.Fact], probe: object) -> list[rows.Rows]:
    declared = op.batch_axes(node)
    if declared is None:
        raise rows.MayMix
    inputs, outputs = ([rows.Rows(axis) for axis in axes] for axes in declared)
    rows.require(facts == inputs + [None] * (len(facts) - len(inputs)))
    return outputs
