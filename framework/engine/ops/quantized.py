"""Matrices that are kept in int8 or bfloat16: how they are stored, their products, and their columns as floats.

A matrix of (depth, columns) is padded to multiples of 64. Its `codes` are (panels of 64 columns, steps down the depth,
64, the entries that fill 32 bits), which is the order in which native/kernels/quantized.cc reads them. In bfloat16 they
are each entry's bits.

In int8, an entry is mean + deviation · scale · (code - 128). Each column has a scale for each group of 64 entries, in
`scales` of (panels, groups, 64), and each row has its mean and standard deviation, in `moments` of (2, depth).
Transformers have a few inputs a hundred times the size of the rest, and those meet rows that hardly vary. A product
multiplies each input by its row's deviation before rounding it, so that such inputs do not swamp their groups.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as T
from pytensor.gradient import disconnected_type
from pytensor.graph.basic import Apply

from framework.engine.graph.padding import Copy, Padder, require, rule
from framework.engine.graph.tracing import Trace
from framework.engine.native import library
from framework.engine.ops.base import XlaOp
from framework.engine.types import Tensor, Value

PANEL = 64
_GROUP = 64


def storage(depth: int, columns: int, precision: str) -> list[np.ndarray]:
    """Zeros that take no memory, in the shapes and types of a matrix's codes and, for int8, its scales and moments."""
    panels, groups = math.ceil(columns / PANEL), math.ceil(depth / _GROUP)
    if precision == "bfloat16":
        return [np.broadcast_to(np.uint16(0), (panels, groups * _GROUP // 2, PANEL, 2))]
    codes = np.broadcast_to(np.uint8(0), (panels, groups * _GROUP // 4, PANEL, 4))
    return [
        codes,
        *(np.broadcast_to(np.float32(0), shape) for shape in [(panels, groups, PANEL), (2, groups * _GROUP)]),
    ]


@np.errstate(invalid="ignore")  # an entry that is not finite reaches the results through its moments
def moments_of(pieces: Iterable[np.ndarray]) -> np.ndarray:
    """The `moments` of a matrix, from pieces whose rows are its columns."""
    counts, means, variances = zip(*((len(x), x.mean(axis=0), x.var(axis=0)) for x in pieces), strict=True)
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(np.square(means - mean) + variances, axis=0, weights=counts)
    return np.pad([mean, np.sqrt(variance)], [(0, 0), (0, -len(mean) % _GROUP)]).astype("float32")


def packed_bfloat16(columns: np.ndarray) -> np.ndarray:
    """The codes of some columns, which are given as the rows of an array."""
    return _by_panel(_padded(columns).astype(jnp.bfloat16).view("uint16"))


@np.errstate(invalid="ignore")
def packed_int8(columns: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes and the scales of some columns, which are given as the rows of an array."""
    padded, (mean, deviation) = _padded(columns), moments
    padded[: len(columns)] -= mean
    padded /= np.where(deviation > 0, deviation, np.inf)
    codes, scales = _rounded(np, padded, abs(padded))
    codes += 128
    by_panel = _by_panel(codes.astype("uint8").reshape(padded.shape))
    return by_panel, scales.reshape(-1, PANEL, scales.shape[1]).swapaxes(1, 2)


def _padded(columns: np.ndarray) -> np.ndarray:
    count, depth = columns.shape
    padded = np.zeros((count + -count % PANEL, depth + -depth % _GROUP), "float32")
    padded[:count, :depth] = columns
    return padded


def _by_panel(codes: np.ndarray) -> np.ndarray:
    words = codes.view("uint32").reshape(len(codes) // PANEL, PANEL, -1)
    return words.swapaxes(1, 2).copy()[..., None].view(codes.dtype)


def _rounded(module: Any, rows: Value, sizes: Value) -> tuple[Value, Value]:
    """Each group of each row as whole numbers, and their scale, in which the greatest of the group's `sizes` is 127."""
    shape = (len(rows), rows.shape[1] // _GROUP, _GROUP)
    scales = sizes.reshape(shape).max(axis=2, keepdims=True) / np.float32(127)
    return module.rint(rows.reshape(shape) / module.where(scales > 0, scales, np.float32(1))), scales


def _rounded_input(rows: Value) -> Value:
    """As the kernel rounds them, which needs the sum of each pair of entries to fit a byte too."""
    pair_sums = jnp.repeat(rows[:, ::2] + rows[:, 1::2], 2, axis=1)
    codes, scales = _rounded(jnp, rows, jnp.maximum(abs(rows), abs(pair_sums)))
    return (codes * scales).reshape(rows.shape)


def _widened(codes: Value, scales: Value | None = None) -> Value:
    """(..., steps, the entries of a word) of some columns and their (..., groups) scales, as (..., depth) floats."""
    *first, steps, entries = codes.shape
    if scales is None:
        return jax.lax.bitcast_convert_type(codes, jnp.bfloat16).astype("float32").reshape(*first, steps * entries)
    groups = codes.reshape(*scales.shape, _GROUP).astype("float32") - 128
    return (groups * scales[..., None]).reshape(*first, steps * entries)


def _all_columns(*by_panel: Value) -> Value:
    """(columns, depth) with the padding, from the codes and any scales. In int8 they are still standardised."""
    panels = _widened(*(jnp.swapaxes(part, 1, 2) for part in by_panel))
    return panels.reshape(-1, panels.shape[2])


def _unstandardised(columns: Value, moments: Value | None = None) -> Value:
    return columns if moments is None else moments[0] + moments[1] * columns


class _OfStored(XlaOp):
    """An Op whose last inputs are the codes of a matrix, and any scales and moments. Those have no gradient."""

    __props__ = ("depth", "columns")

    def __init__(self, depth: int, columns: int) -> None:
        self.depth, self.columns = depth, columns

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Sequence[Tensor], outputs: Any, cotangents: Any) -> list[Any]:
        return [disconnected_type() for _ in inputs]


class Dequantize(_OfStored):
    """(*stored) -> the matrix transposed, in float32."""

    stable_name = "dequantize"

    def make_node(self, *stored: Tensor) -> Apply:
        return Apply(self, list(stored), [T.tensor(dtype="float32", shape=(self.columns, self.depth))])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        return _unstandardised(_all_columns(*inputs[:2]), *inputs[2:])[: self.columns, : self.depth]


class QuantizedLookup(_OfStored):
    """(indices, *stored) -> those columns, along a new last axis. The indices must have been checked."""

    stable_name = "quantized_lookup"

    def make_node(self, indices: Tensor, *stored: Tensor) -> Apply:
        return Apply(self, [indices, *stored], [T.tensor(dtype="float32", shape=(*indices.type.shape, self.depth))])

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]]:
        return [0], [0]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        indices, *stored = map(jnp.asarray, inputs)
        panel, place = jnp.divmod(indices, PANEL)
        columns = _widened(*(part[panel, :, place] for part in stored[:2]))
        return _unstandardised(columns, *stored[2:])[..., : self.depth]


class QuantizedProduct(_OfStored):
    """(x, bias, *stored) -> x W + bias, over the last axis of x.

    In int8, x is rounded to bytes too, in groups within each row. The gradient passes straight through that.
    """

    stable_name = "quantized_product"

    def make_node(self, x: Tensor, bias: Tensor, *stored: Tensor) -> Apply:
        inputs = [x.astype("float32"), bias.astype("float32"), *stored]
        return Apply(self, inputs, [T.tensor(dtype="float32", shape=(*x.type.shape[:-1], self.columns))])

    def batch_axes(self, node: Apply) -> tuple[list[int], list[int]]:
        return [0], [0]

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        x, bias, *stored = map(jnp.asarray, inputs)
        if x.shape[-1] != self.depth:
            raise ValueError(f"Shape mismatch: a matrix of {self.depth} rows cannot multiply the shape {x.shape}.")
        rows = jnp.pad(x.reshape(-1, self.depth), [(0, 0), (0, -self.depth % _GROUP)])
        is_int8 = stored[0].dtype == np.uint8
        if library.usable(trace, rows):
            handler = "int8_product" if is_int8 else "bfloat16_product"
            (y,) = library.call(handler, [(len(rows), self.columns)], rows, bias, *stored)
        elif is_int8:
            mean, deviation = stored[2]
            y = (_rounded_input(rows * deviation) @ _all_columns(*stored[:2]).T)[:, : self.columns]
            y += (rows @ mean)[:, None] + bias
        else:
            y = (rows @ _all_columns(*stored).T)[:, : self.columns] + bias
        return y.reshape(*x.shape[:-1], self.columns)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[position < 2] for position in range(node.nin)]

    def pullback(self, inputs: Sequence[Tensor], outputs: Any, cotangents: Sequence[Tensor]) -> list[Any]:
        x, _, *stored = inputs
        dy = cotangents[0].reshape((-1, self.columns))
        dx = T.dot(dy, Dequantize(self.depth, self.columns)(*stored)).reshape(x.shape)
        return [T.specify_shape(dx, x.type.shape), dy.sum(axis=0), *super().pullback(stored, outputs, cotangents)]


@rule.register(QuantizedLookup)
@rule.register(QuantizedProduct)
def _with_padded_steps(op: _OfStored, node: Apply, padder: Padder) -> Copy:
    """Each step is its own, on whichever axis the steps lie."""
    axes, *others = map(padder.axes_of, node.inputs)
    require(not any(others) and node.outputs[0].ndim - 1 not in axes)
    return padder.rebuilt(node)[0], axes
