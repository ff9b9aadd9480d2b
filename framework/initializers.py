"""Initial values for params.

An initializer is any callable `f(shape, rng) -> array`, where `rng` is a `numpy.random.Generator`. The layer casts the
result to its dtype. Weights are laid out as (*spatial, inputs, outputs).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from framework._support.arguments import real

__all__ = [
    "Initializer",
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "identity",
    "normal",
    "orthogonal",
    "uniform",
]

Shape: TypeAlias = tuple[int, ...]
Initializer: TypeAlias = Callable[[Shape, np.random.Generator], np.ndarray]
"""A function from a shape and a NumPy generator to an array of that shape.

>>> def signs(shape, rng):
...     return rng.choice([-1.0, 1.0], shape)
>>> abs(signs((3,), np.random.default_rng(0)))
array([1., 1., 1.])
"""


@dataclass(frozen=True)
class _Recipe:
    """A drawing function with its arguments: unlike a closure it pickles, compares and prints as it was written."""

    draw: Callable[..., np.ndarray]
    arguments: tuple[float, ...]

    def __call__(self, shape: Shape, rng: np.random.Generator) -> np.ndarray:
        return self.draw(tuple(shape), rng, *self.arguments)

    def __repr__(self) -> str:
        return f"{self.draw.__name__.lstrip('_')}({', '.join(map(repr, self.arguments))})"


def recipe_of(value: object) -> tuple[str, tuple[float, ...]] | None:
    """The name and the arguments of a built-in initializer, by which a file keeps it. None for anything else."""
    return (value.draw.__name__.lstrip("_"), value.arguments) if isinstance(value, _Recipe) else None


def constant(value: float) -> Initializer:
    """An initializer that sets every entry to one value. A plain number in an initializer's place does the same.

    Args:
        value: The value.

    >>> constant(0.5)((3,), np.random.default_rng(0))
    array([0.5, 0.5, 0.5])
    """
    return _Recipe(_constant, (real(value, "constant: value"),))


def normal(std: float = 0.01, mean: float = 0.0) -> Initializer:
    """An initializer that draws each entry from N(mean, std²).

    Args:
        std: The standard deviation.
        mean: The mean.

    >>> print(normal(std=2.0)((100, 100), np.random.default_rng(0)).std().round(1))
    2.0
    """
    return _Recipe(_normal, (real(std, "normal: std", least=0), real(mean, "normal: mean")))


def uniform(low: float = -0.05, high: float = 0.05) -> Initializer:
    """An initializer that draws each entry from U(low, high).

    Args:
        low: The least value.
        high: The greatest value.

    >>> values = uniform(2, 3)((1000,), np.random.default_rng(0))
    >>> print(values.min().round(1), values.max().round(1))
    2.0 3.0
    """
    low = real(low, "uniform: low")
    return _Recipe(_uniform, (low, real(high, "uniform: high", least=low)))


def glorot_uniform(gain: float = 1.0) -> Initializer:
    """An initializer of uniform entries with variance gain² · 2 / (fan_in + fan_out) (Glorot and Bengio, 2010).

    Each fan of a kernel is its number of channels times its spatial size.

    Args:
        gain: A factor on every entry.

    >>> glorot_uniform()((3, 3, 16, 32), np.random.default_rng(0)).std().round(2)
    np.float64(0.07)
    """
    return _Recipe(_glorot_uniform, (real(gain, "glorot_uniform: gain", least=0),))


def glorot_normal(gain: float = 1.0) -> Initializer:
    """An initializer of normal entries with variance gain² · 2 / (fan_in + fan_out) (Glorot and Bengio, 2010).

    Args:
        gain: A factor on every entry.

    >>> print(glorot_normal()((150, 50), np.random.default_rng(0)).var().round(3))
    0.01
    """
    return _Recipe(_glorot_normal, (real(gain, "glorot_normal: gain", least=0),))


def he_uniform(gain: float = 1.0) -> Initializer:
    """An initializer of uniform entries with variance gain² · 2 / fan_in (He et al., 2015).

    Args:
        gain: A factor on every entry. 1 suits ReLU.

    >>> print(he_uniform()((200, 50), np.random.default_rng(0)).var().round(3))
    0.01
    """
    return _Recipe(_he_uniform, (real(gain, "he_uniform: gain", least=0),))


def he_normal(gain: float = 1.0) -> Initializer:
    """An initializer of normal entries with variance gain² · 2 / fan_in (He et al., 2015).

    Args:
        gain: A factor on every entry. 1 suits ReLU.

    >>> print(he_normal()((200, 50), np.random.default_rng(0)).var().round(3))
    0.01
    """
    return _Recipe(_he_normal, (real(gain, "he_normal: gain", least=0),))


def orthogonal(gain: float = 1.0) -> Initializer:
    """An initializer of a random matrix with orthonormal columns, or rows if it is wide (Saxe et al., 2014).

    A kernel counts as a matrix with one column per output.

    Args:
        gain: A factor on every entry.

    >>> W = orthogonal()((5, 3), np.random.default_rng(0))
    >>> np.allclose(W.T @ W, np.eye(3))
    True
    """
    return _Recipe(_orthogonal, (real(gain, "orthogonal: gain"),))


def identity(gain: float = 1.0) -> Initializer:
    """An initializer of the identity matrix. In a kernel it stands at the centre, so the convolution copies its input.

    Args:
        gain: A factor on every entry.

    >>> identity(2.0)((2, 3), np.random.default_rng(0))
    array([[2., 0., 0.],
           [0., 2., 0.]])
    """
    return _Recipe(_identity, (real(gain, "identity: gain"),))


def _constant(shape: Shape, rng: np.random.Generator, value: float) -> np.ndarray:
    return np.full(shape, value)


def _normal(shape: Shape, rng: np.random.Generator, std: float, mean: float = 0.0) -> np.ndarray:
    return rng.normal(mean, std, shape)


def _uniform(shape: Shape, rng: np.random.Generator, low: float, high: float) -> np.ndarray:
    return rng.uniform(low, high, shape)


def _glorot_uniform(shape: Shape, rng: np.random.Generator, gain: float) -> np.ndarray:
    return gain * math.sqrt(6 / sum(_fans(shape, "glorot_uniform"))) * rng.uniform(-1, 1, shape)


def _glorot_normal(shape: Shape, rng: np.random.Generator, gain: float) -> np.ndarray:
    return _normal(shape, rng, gain * math.sqrt(2 / sum(_fans(shape, "glorot_normal"))))


def _he_uniform(shape: Shape, rng: np.random.Generator, gain: float) -> np.ndarray:
    return gain * math.sqrt(6 / _fans(shape, "he_uniform")[0]) * rng.uniform(-1, 1, shape)


def _he_normal(shape: Shape, rng: np.random.Generator, gain: float) -> np.ndarray:
    return _normal(shape, rng, gain * math.sqrt(2 / _fans(shape, "he_normal")[0]))


def _orthogonal(shape: Shape, rng: np.random.Generator, gain: float) -> np.ndarray:
    rows, columns = _fans(shape, "orthogonal")[0], shape[-1]
    q, r = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # QR's choice of signs would bias the draw
    return gain * (q if rows >= columns else q.T).reshape(shape)


def _identity(shape: Shape, rng: np.random.Generator, gain: float) -> np.ndarray:
    _fans(shape, "identity")
    value = np.zeros(shape)
    value[tuple((size - 1) // 2 for size in shape[:-2])] = gain * np.eye(shape[-2], shape[-1])
    return value


def _fans(shape: Shape, name: str) -> tuple[int, int]:
    if len(shape) < 2 or 0 in shape:
        raise ValueError(
            f"{name} needs a shape (..., inputs, outputs) with no empty axis, not {shape}. "
            "For a vector or a scalar give a number, normal() or uniform()."
        )
    field = math.prod(shape[:-2])
    return field * shape[-2], field * shape[-1]
