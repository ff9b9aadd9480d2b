"""The restricted Boltzmann machine, which trains itself by its updates."""

from types import SimpleNamespace
from typing import Literal

import pytensor.tensor as T
from pytensor.raise_op import CheckAndRaise

from framework._support.arguments import count, fraction, real
from framework.engine import Tensor
from framework.initializers import normal
from framework.layers.core.layer import Layer
from framework.layers.core.tree import describe, needs_build
from framework.layers.dense import Dense, Init
from framework.layers.inputs import floating, require_shape

_SMALL = normal(0.01)


class RBM(Layer):
    """A restricted Boltzmann machine with binary hidden units. It gives their probabilities, sigmoid(x W + b).

    Each training step moves `W`, `b` and `visible_bias` by contrastive divergence (Hinton, 2002), or with `chains` by
    its persistent form (Tieleman, 2008). So a Trainer needs no cost for it. It reports the stats
    `reconstruction_error` and `free_energy`.

    Args:
        units: The number of hidden units.
        visible: "binary" for inputs from 0 to 1, or "gaussian" for standardized ones, whose noise has a variance of 1.
        k: The Gibbs steps in each training step.
        chains: The number of persistent chains. By default a chain starts at each row of the batch.
        learning_rate: The size of a step.
        momentum: The share of each step that the next one keeps.
        l2: Add the gradient of l2 · sum(W²).
        W: The initial weights, (inputs, units), in any form that `Dense` takes.

    >>> import numpy as np
    >>> from framework import Dataset, Sequential, Trainer
    >>> model, rows = Sequential([RBM(4, learning_rate=0.5)]), np.tile([[1, 1, 0, 0], [0, 0, 1, 1]], (50, 1))
    >>> history = Trainer(model, Dataset(rows), batch_size=10, epochs=30, progress=False).run()
    >>> history["train_layers.0.reconstruction_error"][-1] < 0.05
    True
    """

    def __init__(
        self,
        units: int,
        *,
        visible: Literal["binary", "gaussian"] = "binary",
        k: int = 1,
        chains: int | None = None,
        learning_rate: float = 0.05,
        momentum: float = 0.0,
        l2: float = 0.0,
        W: Init = _SMALL,
    ) -> None:
        if visible not in ("binary", "gaussian"):
            raise ValueError(f"RBM: visible is 'binary' or 'gaussian', not {visible!r}.")
        self.units, self.visible, self.k = count(units, "RBM: units"), visible, count(k, "RBM: k")
        self.chains = None if chains is None else count(chains, "RBM: chains")
        self.learning_rate = real(learning_rate, "RBM: learning_rate", least=0)
        self.momentum, self.l2 = fraction(momentum, "RBM: momentum"), real(l2, "RBM: l2", least=0)
        self._initial = SimpleNamespace(W=W)

    def build(self, x: Tensor) -> None:
        """Make the params `W` and `b`, and the state: `visible_bias`, and any `particles` and `velocities`.

        Args:
            x: The first input, (batch, inputs).
        """
        require_shape(self, x, x.ndim == 2, "rows of features", "Put a Flatten() before it.")
        inputs = x.type.shape[1]
        self.W, self.b = self.add_param((inputs, self.units), self._initial.W), self.add_param(self.units)
        self.visible_bias = self.add_state((inputs,))
        self.particles = self.add_state((self.chains, inputs)) if self.chains else None
        moved = (self.W, self.b, self.visible_bias) if self.momentum else ()
        self.velocities = [self.add_state(variable.type.shape) for variable in moved]

    def forward(self, x: Tensor) -> Tensor:
        """The probability of each hidden unit, (batch, units).

        Args:
            x: (batch, inputs).
        """
        x = floating(x, self.dtype)
        hidden = self.hidden_mean(x)
        if not self.frozen:
            self.stats["reconstruction_error"] = T.square(self.visible_mean(hidden) - x).mean()
            self.stats["free_energy"] = self.free_energy(x).mean()
            if self.training:
                self._learn(x, hidden)
        return hidden

    def hidden_mean(self, x: Tensor) -> Tensor:
        """The probability of each hidden unit, with no learning.

        Args:
            x: Visible units, (batch, inputs).
        """
        return T.sigmoid(T.dot(x, self.W) + self.b)

    def visible_mean(self, hidden: Tensor) -> Tensor:
        """The mean of each visible unit.

        Args:
            hidden: Hidden units, (batch, units).
        """
        drive = T.dot(hidden, self.W.T) + self.visible_bias
        return T.sigmoid(drive) if self.visible == "binary" else drive

    def free_energy(self, x: Tensor) -> Tensor:
        """-log p(x) for each row, but for a constant that is the same for all rows.

        Args:
            x: Visible units, (batch, inputs).
        """
        own = -x * self.visible_bias if self.visible == "binary" else T.square(x - self.visible_bias) / 2
        return own.sum(axis=1) - T.softplus(T.dot(x, self.W) + self.b).sum(axis=1)

    def gibbs(self, x: Tensor, steps: int = 1) -> Tensor:
        """A sample of the visible units after some Gibbs steps. Call it in a method of a model, as it draws noise.

        Args:
            x: Where the chains start, (batch, inputs).
            steps: How many steps. Each adds to the graph, so for a long chain call the method again and again.
        """
        for _ in range(count(steps, "RBM.gibbs: steps")):
            hidden = self.hidden_mean(x)
            mean = self.visible_mean(self.rng.bernoulli(hidden, hidden.shape))
            is_binary = self.visible == "binary"
            x = self.rng.bernoulli(mean, mean.shape) if is_binary else self.rng.normal(mean.shape, mean)
        return x

    def as_dense(self) -> Dense:
        """A `Dense` layer that starts from this one's weights and gives the same output, to train with a cost."""
        if needs_build(self):
            raise RuntimeError(f"{describe(self)} has no weights yet. Train it before you call as_dense().")
        return Dense(self.units, "sigmoid", W=self.W.get_value(), b=self.b.get_value())

    def _learn(self, x: Tensor, hidden: Tensor) -> None:
        if self.visible == "binary":
            problem = (
                f"{describe(self)} needs inputs from 0 to 1. Scale them, or standardize them for visible='gaussian'."
            )
            x = CheckAndRaise(ValueError, problem)(x, ~T.any((x < 0) | (x > 1)))
        dreamt = self.gibbs(x if self.particles is None else self.particles, self.k)
        if self.particles is not None:
            self.updates.append((self.particles, dreamt))
        slopes = [
            seen - other
            for seen, other in zip(_means(x, hidden), _means(dreamt, self.hidden_mean(dreamt)), strict=True)
        ]
        slopes[0] -= 2 * self.l2 * self.W
        if self.velocities:
            slopes = [self.momentum * old + new for old, new in zip(self.velocities, slopes, strict=True)]
            self.updates += zip(self.velocities, slopes, strict=True)
        for variable, slope in zip((self.W, self.b, self.visible_bias), slopes, strict=True):
            self.updates.append((variable, variable + self.learning_rate * slope))


def _means(x: Tensor, hidden: Tensor) -> list[Tensor]:
    """What the energy's slopes for the weights, the hidden biases and the visible biases are the means of."""
    return [T.dot(x.T, hidden) / x.shape[0].astype(x.dtype), hidden.mean(axis=0), x.mean(axis=0)]
