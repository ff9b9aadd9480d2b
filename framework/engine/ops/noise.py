"""Random numbers as pure functions of a key, which is two uint64: a seed and a count of draws.

The generator is SplitMix64 (Steele, Lea and Flood, 2014), addressed by position. It is plain integer arithmetic, so XLA
fuses it into its consumer, and the numbers are the same on any device, any number of devices and any version of JAX.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.scalar as S
import pytensor.tensor as T
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply

from framework.engine.graph import rows
from framework.engine.graph.patterns import elementwise, is_like, made_by, number, operand_of
from framework.engine.graph.shapes import sizes_and_known
from framework.engine.graph.tracing import Trace, is_static, static
from framework.engine.host.kernels import Kernel, kernel
from framework.engine.native.terms import Extent, Term
from framework.engine.native.translation import Lazy, Values, is_floats, translate
from framework.engine.ops.base import XlaOp
from framework.engine.types import Shared, Tensor, Value

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
Shape: TypeAlias = int | Tensor | Sequence[int | Tensor]


def new_key(seed: object) -> np.ndarray:
    """A key for a seed: a whole number, or a tuple of numbers and strings."""
    seed = seed.item() if isinstance(seed, np.generic) else seed
    digest = hashlib.sha256(repr(seed).encode()).digest()
    return np.array([int.from_bytes(digest[:8], "little"), 0], "uint64")


def key_variable(seed: object, name: str | None = None) -> Shared:
    return mark_as_key(pytensor.shared(new_key(seed), name=name, shape=(2,)))


def mark_as_key(key: Shared) -> Shared:
    key.tag.is_key = True
    return key


def is_key(variable: Shared) -> bool:
    return getattr(variable.tag, "is_key", False)


def advance(key: Tensor, draws: int = 1) -> Tensor:
    return key + np.array([0, draws], "uint64")


def for_step(key: Tensor, step: Tensor) -> Tensor:
    """Another key for each step of a loop. The factor keeps the steps (0, 1) and (1, 0) of nested loops apart."""
    return key * np.array([_GOLDEN, 1], "uint64") + step.astype("uint64") * np.array([1, 0], "uint64")


def _mix(z: Value) -> Value:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _bits(key: Value, positions: Value) -> Value:
    start = _mix(key[0] ^ _mix((key[1] + np.uint64(1)) * _GOLDEN))
    return _mix(start + positions * _GOLDEN)


def unit_numbers(key: Value, positions: Value, dtype: str) -> Value:
    """A key's uniform numbers at these positions, from JAX arrays or NumPy arrays."""
    bits = _bits(key, positions)
    # The midpoints of 2**kept equal cells: never 0 or 1, so that a logarithm of them is finite.
    kept, whole, dtype = (52, "int64", "float64") if dtype == "float64" else (23, "int32", "float32")
    return ((bits >> np.uint64(64 - kept)).astype(whole).astype(dtype) + 0.5) * 2.0**-kept


class Noise(XlaOp):
    stable_name = "noise"
    __props__ = ("distribution", "dtype")

    def __init__(self, distribution: str, dtype: str) -> None:
        self.distribution, self.dtype = distribution, dtype

    def make_node(self, key: Tensor, *shape: Tensor) -> Apply:
        sizes, known = sizes_and_known(shape)
        return Apply(self, [T.as_tensor(key), *sizes], [T.tensor(dtype=self.dtype, shape=known)])

    def lower(self, node: Apply, trace: Trace, *inputs: Value) -> Value:
        key, shape = jnp.asarray(inputs[0]), [int(static(size)) for size in inputs[1:]]
        positions = jnp.arange(math.prod(shape), dtype="uint64").reshape(shape)
        if self.distribution == "bits":
            return _bits(key, positions)
        unit = unit_numbers(key, positions, trace.dtype(node.outputs[0]).name)
        return unit if self.distribution == "uniform" else math.sqrt(2) * jax.lax.erf_inv(2 * unit - 1)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [DisconnectedType()() for _ in inputs]


@translate.register(Noise)
def _noise_in_a_task(op: Noise, node: Apply, values: Values) -> Lazy | None:
    key, *sizes = values.arrays(*node.inputs)
    if op.distribution != "uniform" or not sizes or not all(map(is_static, sizes)):
        return None
    shape = tuple(map(int, sizes))
    if min(shape) < 1 or not is_floats(values, node.outputs[0], shape):
        return None
    return Lazy(shape, Term("noise", Extent.of(shape), arrays=(key,), work=32))


@kernel.register(Noise)
def _noise_on_host(op: Noise, node: Apply) -> Kernel:
    from scipy.special import erfinv  # which takes a tenth of a second to import

    def draw(key: np.ndarray, *sizes: Any) -> np.ndarray:
        shape = tuple(map(int, sizes))  # In their own dtype, which may be int8, their product would overflow.
        positions = np.arange(math.prod(shape), dtype="uint64").reshape(shape)
        if op.distribution == "bits":
            return np.asarray(_bits(key, positions))
        unit = unit_numbers(key, positions, op.dtype)
        return np.asarray(unit if op.distribution == "uniform" else math.sqrt(2) * erfinv(2 * unit - 1), op.dtype)

    return Kernel(draw, True)


@rows.rule.register(Noise)
def _noise_rows(op: Noise, node: Apply, facts: list[rows.Fact], walk: rows.Walk) -> rows.Rows:
    """Each row gets noise of its own."""
    rows.require(facts[0] is None)
    return rows.Rows(rows.batch_axis(facts[1:]))


class Dropping(NamedTuple):
    """`x` where the `draws`, which are one for each of its entries, are below `keep`, and 0 elsewhere."""

    x: Tensor
    draws: Tensor
    keep: float

    @property
    def key(self) -> Tensor:
        return self.draws.owner.inputs[0]


def dropped(y: Tensor) -> Dropping | None:
    """`y` as dropout in float32, whether a switch spells it or a product with the mask."""
    op, operands = elementwise(y)
    if isinstance(op, S.Switch) and number(operands[2]) == 0:
        orders = [operands[:2]]
    else:
        orders = [operands, operands[::-1]] if isinstance(op, S.Mul) and len(operands) == 2 else []
    for mask, x in orders:
        uncast = operand_of(mask, S.Cast)
        test, compared = elementwise(mask if uncast is None else uncast)
        if not isinstance(test, S.LT) or any(each.dtype != "float32" for each in (y, *compared)):
            continue
        draws, keep = _unscaled(compared[0]), number(compared[1])
        is_uniform = made_by(draws, Noise) and draws.owner.op.distribution == "uniform"
        if is_uniform and is_like(draws, y) and is_like(x, y) and keep > 0:
            return Dropping(x, draws, keep)
    return None


def _unscaled(y: Tensor) -> Tensor:
    """`rng.uniform` spells its default range as 0 + 1 * draws."""
    for kind, neutral in ((S.Add, 0), (S.Mul, 1)):
        op, operands = elementwise(y)
        if isinstance(op, kind) and len(operands) == 2 and number(operands[0]) == neutral:
            y = operands[1]
    return y


def _sizes(shape: Any) -> list[Any]:
    if isinstance(shape, Tensor):
        return [shape] if shape.ndim == 0 else [shape[i] for i in range(T.get_vector_length(shape))]
    sizes = [shape] if isinstance(shape, int | np.integer) else list(shape)
    if any(size is None for size in sizes):
        raise ValueError(f"The shape of noise, {shape}, has an unknown size. Use x.shape, not x.type.shape.")
    return sizes


def uniform(key: Tensor, shape: Shape, dtype: str) -> Tensor:
    """Uniform between 0 and 1, both left out."""
    return Noise("uniform", str(dtype))(key, *_sizes(shape))


def bits(key: Tensor, shape: Shape, dtype: str) -> Tensor:
    """Any value of an unsigned dtype, all equally likely."""
    return Noise("bits", dtype)(key, *_sizes(shape))


def normal(key: Tensor, shape: Shape, dtype: str) -> Tensor:
    return Noise("normal", str(dtype))(key, *_sizes(shape))
