"""Theano's two kinds of random streams, on the engine's keys. The distributions are the same, the numbers are not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad, disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.raise_op import Assert
from pytensor.scalar import upcast

from framework.engine import Shared, Tensor, noise

_NORMAL_WITHIN_TWO = 0.9544997361036416  # erf(2 / sqrt(2))
_TRUNCATED_STD = 0.87962566103423978  # of a standard normal that is cut at -2 and 2


class NumpyDraw(Op):
    """Counts, which have no closed form in uniform numbers, drawn by NumPy. They have the last argument's shape."""

    stable_name = "theano_draw"
    __props__ = ("distribution",)

    def __init__(self, distribution: str) -> None:
        self.distribution = distribution

    def make_node(self, key: Tensor, *arguments: Tensor) -> Apply:
        return Apply(self, [key, *arguments], [arguments[-1].type.clone(dtype="int64")()])

    def perform(self, node: Apply, inputs: list[np.ndarray], output_storage: list[list[Any]]) -> None:
        key, *arguments = (np.asarray(value) for value in inputs)
        if self.distribution == "multinomial":  # In float32 the probabilities may add up to a little more than 1.
            total = arguments[-1].sum(axis=-1, keepdims=True, dtype="float64")
            arguments[-1] = arguments[-1] / np.where(abs(total - 1) < 1e-4, total, 1)
        output_storage[0][0] = np.asarray(getattr(np.random.default_rng(key), self.distribution)(*arguments), "int64")

    def infer_shape(self, *arguments: Any) -> list[Any]:
        return [arguments[-1][-1]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False] for _ in node.inputs]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [disconnected_type() for _ in inputs]


def _shape(size: Any, ndim: int | None, *parameters: Any) -> list[Any]:
    """The sizes of a draw: those given, or else those of its parameters broadcast together."""
    if size is None:
        return list(pt.broadcast_shape(*map(pt.as_tensor_variable, parameters))) if parameters else []
    if isinstance(size, Tensor) and size.ndim == 1:
        return [size[axis] for axis in range(pt.get_vector_length(size) if ndim is None else ndim)]
    sizes = list(size) if isinstance(size, Sequence) or np.ndim(size) else [size]
    if any(isinstance(count, int | np.integer) and count < 0 for count in sizes):
        raise ValueError(f"The size of a draw, {size}, must not be negative.")
    return sizes


def _float_type(dtype: Any, *parameters: Any) -> str:
    if dtype is not None:
        return pt.TensorType(dtype, ()).dtype
    return upcast(pytensor.config.floatX, *(pt.as_tensor_variable(value).dtype for value in parameters))


def _is_one(n: Any) -> bool:
    return isinstance(n, int | np.integer) and n == 1


class _AnyKey(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Shared) and noise.is_key(instance)


class RandomStateSharedVariable(metaclass=_AnyKey):
    """Libraries tell the state of a draw from a param with `isinstance`."""


class RandomStreams:
    """Each draw has a key of its own, a shared variable that advances at every call of a function that uses it."""

    def __init__(self, seed: Any = None) -> None:
        self.default_instance_seed = seed
        self.state_updates: list[tuple[Shared, Tensor]] = []
        self.seed(seed)

    def seed(self, seed: Any = None) -> None:
        """Start every draw again, as if the streams had been made with this seed."""
        seed = self.default_instance_seed if seed is None else seed
        self._seed = np.random.SeedSequence().entropy if seed is None else tuple(np.ravel(seed).tolist())
        for position, (key, _) in enumerate(self.state_updates):
            key.set_value(noise.new_key((self._seed, position)))

    def updates(self) -> list[tuple[Shared, Tensor]]:
        return list(self.state_updates)

    def __getitem__(self, key: Shared) -> np.ndarray:
        return key.get_value()

    def __setitem__(self, key: Shared, value: np.ndarray) -> None:
        key.set_value(value)

    def _key(self) -> Shared:
        key = noise.key_variable((self._seed, len(self.state_updates)))
        key.default_update = noise.advance(key)
        self.state_updates.append((key, key.default_update))
        return key

    def _sample(self, value: Tensor, dtype: Any) -> Tensor:
        """Finish the latest draw, with the attributes by which old code reaches its state."""
        value = value.astype(pt.TensorType(dtype, ()).dtype)
        value.update = self.state_updates[-1]
        value.rng = value.rstate = value.update[0]
        return value

    def _unit(self, shape: Sequence[Any], dtype: str | None = None) -> Tensor:
        return noise.uniform(self._key(), shape, dtype or pytensor.config.floatX)

    def uniform(
        self, size: Any = None, low: Any = 0.0, high: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Tensor:
        dtype = _float_type(dtype, low, high)
        start, end = pt.cast(low, dtype), pt.cast(high, dtype)
        return self._sample(start + (end - start) * self._unit(_shape(size, ndim, low, high), dtype), dtype)

    def normal(
        self, size: Any = None, avg: Any = 0.0, std: Any = 1.0, ndim: int | None = None, dtype: Any = None
    ) -> Tensor:
        dtype = _float_type(dtype, avg, std)
        standard = noise.normal(self._key(), _shape(size, ndim, avg, std), dtype)
        return self._sample(pt.cast(avg, dtype) + pt.cast(std, dtype) * standard, dtype)

    def binomial(
        self,
        size: Any = None,
        n: Any = 1,
        p: Any = 0.5,
        ndim: int | None = None,
        dtype: Any = "int64",
        prob: Any = None,
    ) -> Tensor:
        p = pt.as_tensor_variable(p if prob is None else prob)
        shape = _shape(size, ndim, n, p)
        if _is_one(n):
            return self._sample(self._unit(shape) < p, dtype)
        return self._sample(NumpyDraw("binomial")(self._key(), pt.cast(n, "int64"), pt.broadcast_to(p, shape)), dtype)

    def poisson(self, size: Any = None, lam: Any = 1.0, ndim: int | None = None, dtype: Any = "int64") -> Tensor:
        return self._sample(NumpyDraw("poisson")(self._key(), pt.broadcast_to(lam, _shape(size, ndim, lam))), dtype)

    def random_integers(
        self, size: Any = None, low: Any = 0, high: Any = 1, ndim: int | None = None, dtype: Any = "int64"
    ) -> Tensor:
        """Both ends are included."""
        steps = self._unit(_shape(size, ndim, low, high), "float64") * (pt.cast(high, "int64") - low + 1)
        return self._sample(low + steps.astype("int64"), dtype)

    def permutation(self, size: Any = None, n: Any = 1, ndim: int | None = None, dtype: Any = "int64") -> Tensor:
        return self._sample(pt.argsort(self._unit([*_shape(size, ndim), n], "float64")), dtype)

    def shuffle_row_elements(self, input: Tensor) -> Tensor:
        order = self.permutation(list(input.shape)[:-1], input.shape[-1])
        shuffled = pt.take_along_axis(input, order, axis=-1)
        shuffled.permutation = order
        return shuffled

    def multinomial(
        self, size: Any = None, n: Any = 1, pvals: Any = (0.5, 0.5), ndim: int | None = None, dtype: Any = "int64"
    ) -> Tensor:
        p = pt.as_tensor_variable(pvals)
        shape = _shape(size, ndim, n, p[..., 0])
        if _is_one(n):
            return self._sample(pt.eq(self._category(p, shape)[..., None], pt.arange(p.shape[-1])), dtype)
        spread = pt.broadcast_to(p, [*shape, p.shape[-1]])
        return self._sample(NumpyDraw("multinomial")(self._key(), pt.cast(n, "int64"), spread), dtype)

    def choice(
        self,
        size: Any = None,
        a: Any = 2,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
    ) -> Tensor:
        a, shape = pt.as_tensor_variable(a), _shape(size, ndim)
        count = a if a.ndim == 0 else a.shape[0]
        weights = pt.ones([count]) if p is None else pt.specify_shape(p, [count])
        if replace and p is None:
            chosen = self.random_integers(shape, 0, count - 1)
        elif replace:
            chosen = pt.searchsorted(pt.cumsum(weights) / weights.sum(), self._unit(shape)).clip(0, count - 1)
        else:
            chosen = self._distinct(weights, pt.prod(shape, dtype="int64")).reshape(shape)
        return self._sample(chosen if a.ndim == 0 else a[chosen], dtype)

    def _category(self, p: Tensor, shape: list[Any]) -> Tensor:
        passed = pt.cumsum(p, axis=-1)[..., :-1] < self._unit(shape)[..., None]
        return passed.sum(axis=-1, dtype="int64")

    def _distinct(self, p: Tensor, count: Any) -> Tensor:
        """Draws without replacement: the first of exponential clocks with the rates `p` to ring."""
        order = pt.argsort(-pt.log(self._unit(p.shape, "float64")) / disconnected_grad(p))
        enough = Assert("Cannot draw more samples without replacement than there are to choose from.")
        return enough(order, pt.le(count, p.shape[-1]))[..., :count]


class MRG_RandomStreams(RandomStreams):
    """The same streams. `nstreams` and `use_cuda` tuned the MRG31k3p generator, and have no effect."""

    def __init__(self, seed: Any = 12345, use_cuda: bool | None = None) -> None:
        super().__init__(seed)

    @property
    def rstate(self) -> np.ndarray:
        """What the keys of later draws follow from. Programs keep it, to put it back."""
        return np.array(self._seed)

    @rstate.setter
    def rstate(self, state: Any) -> None:
        self._seed = tuple(np.ravel(state).tolist())

    def uniform(self, *arguments: Any, nstreams: int | None = None, **named: Any) -> Tensor:
        return super().uniform(*arguments, **named)

    def binomial(self, *arguments: Any, nstreams: int | None = None, **named: Any) -> Tensor:
        return super().binomial(*arguments, **named)

    def multinomial(self, *arguments: Any, nstreams: int | None = None, **named: Any) -> Tensor:
        return super().multinomial(*arguments, **named)

    def normal(  # type: ignore[override]
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
        truncate: bool = False,
    ) -> Tensor:
        if not truncate:
            return super().normal(size, avg, std, ndim, dtype)
        dtype = _float_type(dtype, avg, std)
        noise = 2**0.5 * pt.erfinv(super().uniform(size, -_NORMAL_WITHIN_TWO, _NORMAL_WITHIN_TWO, ndim, dtype))
        return self._sample(avg + std * noise, dtype)

    def truncated_normal(
        self,
        size: Any,
        avg: Any = 0.0,
        std: Any = 1.0,
        ndim: int | None = None,
        dtype: Any = None,
        nstreams: int | None = None,
    ) -> Tensor:
        """Cut at two standard deviations, and widened so that `std` is that of the result."""
        return self.normal(size, avg, std / _TRUNCATED_STD, ndim, _float_type(dtype, avg, std), truncate=True)

    def choice(
        self,
        size: Any = 1,
        a: Any = None,
        replace: bool = True,
        p: Any = None,
        ndim: int | None = None,
        dtype: Any = "int64",
        nstreams: int | None = None,
    ) -> Tensor:
        """`size` different columns for each row of the probabilities `p`."""
        if replace or a is not None or p is None or np.ndim(p) != 2:
            raise NotImplementedError("MRG_RandomStreams.choice takes a matrix p, with replace=False and no a.")
        return self._sample(self._distinct(pt.as_tensor_variable(p), size), dtype)

    def multinomial_wo_replacement(self, size: None = None, n: Any = 1, pvals: Any = None, **named: Any) -> Tensor:
        return self.choice(n, None, False, pvals, **named)
