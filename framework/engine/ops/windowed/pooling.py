"""Max, average and sum pooling, channels-last, over any number of spatial axes, with gradients of any order."""

from collections.abc import Sequence
from itertools import pairwise
from types import ModuleType
from typing import Literal

import jax.numpy as jnp
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.tensor.type import discrete_dtypes

from framework.engine.graph.rewrites.rewriter import Replacement, Rewriter, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import pooling as native
from framework.engine.ops.base import Shares, XlaOp
from framework.engine.ops.windowed import monotonic, pooling_gpu, pooling_xla
from framework.engine.ops.windowed.convolution import size_inputs, sizes_of, spatial_rank, traced_sizes
from framework.engine.types import Tensor, Value
from framework.engine.windows import Ints, Padding, PerAxis, Sliding, Windows, per_axis


def max_pool(
    x: Tensor,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    partial: bool = False,
    ties: Literal["first", "all"] = "first",
) -> Tensor:
    """Each window's maximum. Its gradient goes to the first of equal maxima, or whole to all of them."""
    if ties not in ("first", "all"):
        raise ValueError(f"ties must be 'first' or 'all', not {ties!r}.")
    return MaxPool(*pooling_window(spatial_rank(x), size, stride, padding, partial), ties)(x)


def average_pool(
    x: Tensor,
    size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    partial: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """Each window's mean. Padding counts as zeros only with `count_padding`; a partial window's overhang never does."""
    x = T.as_tensor_variable(x)
    if x.dtype in discrete_dtypes:
        x = x.astype(jnp.promote_types(x.dtype, "float32").name)
    divisor = "padded" if count_padding else "input"
    return SumPool(*pooling_window(spatial_rank(x), size, stride, padding, partial), divisor)(x)


def sum_pool(
    x: Tensor, size: PerAxis, *, stride: PerAxis | None = None, padding: Padding = 0, partial: bool = False
) -> Tensor:
    x = T.as_tensor_variable(x)
    if x.dtype in discrete_dtypes:
        x = x.astype("int64")
    return SumPool(*pooling_window(spatial_rank(x), size, stride, padding, partial), "none")(x)


def pooling_window(
    rank: int, size: PerAxis, stride: PerAxis | None, padding: Padding, partial: bool
) -> tuple[Ints, Sliding]:
    """A pooling's arguments, checked and spelled out for each axis."""
    extents = per_axis(size, rank, "size")
    sliding = Sliding.of(rank, extents if stride is None else stride, padding, partial=partial)
    if any(max(sliding.margins(axis, 1, extent)) >= extent for axis, extent in enumerate(extents)):
        raise ValueError(f"padding {padding} must be less than size {extents}, or a window could hold only padding.")
    return extents, sliding


def _portable(trace: Trace) -> ModuleType:
    return pooling_xla if trace.platform == "cpu" else pooling_gpu


class _Pooling(XlaOp):
    """`mode` is `ties` for a maximum, and what to divide by for a sum."""

    __props__ = ("size", "sliding", "mode")

    def __init__(self, size: Ints, sliding: Sliding, mode: str) -> None:
        self.size, self.sliding, self.mode = size, sliding, mode

    def __str__(self) -> str:
        return f"{type(self).__name__}{self.size}"

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]]:
        return [0], [0]

    def _sibling(self, kind: type["_Pooling"]) -> "_Pooling":
        return kind(self.size, self.sliding, self.mode)

    def _pooled(self, x: Tensor) -> Tensor:
        batch, *sizes, channels = x.type.shape
        return T.tensor(dtype=x.dtype, shape=(batch, *self.sliding.counts(tuple(sizes), self.size), channels))

    def _windows(self, trace: Trace, x: Value) -> Windows:
        return self.sliding.over(x.shape[1:-1], self.size, trace.devices)


class MaxPool(_Pooling):
    stable_name = "max_pool"

    def make_node(self, x: Tensor) -> Apply:
        x = T.as_tensor_variable(x)
        return Apply(self, [x], [self._pooled(x)])

    def shares(self, node: Apply) -> Shares:
        return Shares([0])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x = jnp.asarray(inputs[0])
        return (native if native.covers(trace, x) else _portable(trace)).maximum(x, self._windows(trace, x))

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        return [self._sibling(ToMaxima)(inputs[0], cotangents[0])]


class _AtMaxima(_Pooling):
    """Linear in the second input. The first only says where the maxima are, so its gradient is zero."""

    def _operands(self, x: Tensor, values: Tensor) -> list[Tensor]:
        return [x.astype(values.dtype) if x.dtype in discrete_dtypes else x, values]

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        transpose = self._sibling(FromMaxima if isinstance(self, ToMaxima) else ToMaxima)
        return [inputs[0].zeros_like(), transpose(inputs[0], cotangents[0])]


class ToMaxima(_AtMaxima):
    stable_name = "to_maxima"

    def make_node(self, x: Tensor, y: Tensor) -> Apply:
        return Apply(self, self._operands(x, y), [T.tensor(dtype=y.dtype, shape=x.type.shape)])

    def shares(self, node: Apply) -> Shares:
        return Shares([0, 1])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, y = map(jnp.asarray, inputs)
        if self.mode == "first" and native.covers(trace, x, y):
            return native.to_maxima(x, y, self._windows(trace, x))
        if self.mode == "first" and trace.platform != "cpu":
            return pooling_gpu.to_maxima(x, y, self._windows(trace, x))
        return pooling_xla.to_maxima(x, y, self._windows(trace, x), self.mode == "first")


class FromMaxima(_AtMaxima):
    stable_name = "from_maxima"

    def make_node(self, x: Tensor, values: Tensor) -> Apply:
        return Apply(self, self._operands(x, values), [self._pooled(x.astype(values.dtype))])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, values = map(jnp.asarray, inputs)
        return pooling_xla.from_maxima(x, values, self._windows(trace, x), self.mode == "first")


class SumPool(_Pooling):
    stable_name = "sum_pool"

    def make_node(self, x: Tensor) -> Apply:
        return Apply(self, [x], [self._pooled(x)])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        return _portable(trace).total(jnp.asarray(inputs[0]), self._windows(trace, inputs[0]), self.mode)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        return [self._sibling(Spread)(cotangents[0], *sizes_of(inputs[0], slice(1, -1)))]


class Spread(_Pooling):
    """The transpose of `SumPool`. The inputs after the first are the spatial sizes to give."""

    stable_name = "spread"

    def make_node(self, y: Tensor, *sizes: int | Tensor) -> Apply:
        scalars, known = size_inputs(sizes, self.sliding.rank)
        return Apply(self, [y, *scalars], [T.tensor(dtype=y.dtype, shape=(y.type.shape[0], *known, y.type.shape[-1]))])

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position == 0] for position in range(len(node.inputs))]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        windows = self.sliding.over(traced_sizes(inputs[1:]), self.size, trace.devices)
        return _portable(trace).spread(jnp.asarray(inputs[0]), windows, self.mode)

    def pullback(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list:
        return [self._sibling(SumPool)(cotangents[0]), *(DisconnectedType()() for _ in inputs[1:])]


@rule(MaxPool)
def pool_before_activation(node: Apply, rewriter: Rewriter) -> Replacement:
    """max(f(x)) = f(max(x)) where f never decreases, so activation and bias, and their gradients, see fewer values."""
    (y,) = node.inputs
    # With ties="all", the ties that f makes would each have drawn a gradient.
    if node.op.mode != "first":
        return None
    chain, uses = [y], 1
    # Anything else that read a value on the way would have it computed at full size after all.
    while len(rewriter.readers(last := chain[-1])) <= uses and not _same_everywhere(last):
        argument = monotonic.increasing_argument(last, _same_everywhere)
        if argument is None or argument.type != y.type:
            break
        chain.append(argument)
        uses = monotonic.uses(last, argument, _same_everywhere)
    if len(chain) == 1:
        return None
    (result,) = rewriter.finished(node.op.make_node(chain[-1]))
    for argument, value in pairwise(reversed(chain)):
        result = monotonic.applied(value, argument, result, _same_everywhere)
    return result


def _same_everywhere(x: Tensor) -> bool:
    return all(x.type.broadcastable[1:-1])
